//! The prefixes under which API servers keep their objects: the usual ones, and any other `--etcd-prefix`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{Encoding, Keyring, ObjectKey, decode};

/// Kubernetes' own prefix, and OpenShift's two.
const USUAL: [&str; 3] = ["/registry", "/kubernetes.io", "/openshift.io"];
/// Below its prefix, every cluster has these keys.
const MARKERS: [&str; 2] = ["/namespaces/default", "/namespaces/kube-system"];
const LEASED_RESOURCES: [&str; 3] = ["events", "masterleases", "peerserverleases"];
/// Bounds the search for the prefix of one key.
const LONGEST: usize = 256;

/// The prefixes of one store. The default has only the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Prefixes {
    /// Without a final slash, so that `--etcd-prefix=/` is the empty one.
    unusual: BTreeSet<Vec<u8>>,
}

impl Prefixes {
    /// Whether [`Self::find`] has a use for this key.
    #[inline]
    pub fn is_marker(key: &[u8]) -> bool {
        MARKERS.iter().any(|marker| key.ends_with(marker.as_bytes()))
    }

    /// The keys that every cluster under `prefix` has.
    pub fn markers(prefix: &[u8]) -> [Vec<u8>; 2] {
        MARKERS.map(|marker| [prefix, marker.as_bytes()].concat())
    }

    /// From the keys and values of a store's markers. Other software has keys of these names too, so the values decide.
    pub fn find<'a>(markers: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut unusual = BTreeSet::new();
        let mut encrypted: BTreeMap<&[u8], BTreeSet<&[u8]>> = BTreeMap::new();
        for (key, value) in markers {
            let Some(prefix) = MARKERS.iter().find_map(|marker| key.strip_suffix(marker.as_bytes())) else { continue };
            if prefix.len() > LONGEST || !key.starts_with(b"/") || unusual.contains(prefix) {
                continue;
            }
            let is_proven = if let Encoding::Encrypted(_) = Encoding::of(value) {
                // One alone may be a Secret in a namespace that is called `namespaces`.
                let seen = encrypted.entry(prefix).or_default();
                seen.insert(key);
                seen.len() == MARKERS.len()
            } else {
                is_stored_namespace(key, value)
            };
            if is_proven {
                unusual.insert(prefix.to_vec());
            }
        }
        unusual.retain(|prefix| !USUAL.iter().any(|usual| usual.as_bytes() == prefix));
        Self { unusual }
    }

    pub fn add(&mut self, other: Self) {
        self.unusual.extend(other.unusual);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        USUAL.iter().map(|prefix| prefix.as_bytes()).chain(self.unusual.iter().map(Vec::as_slice))
    }

    /// The parts of a key that an API server could have written.
    pub fn parse<'a>(&self, key: &'a [u8]) -> Option<ObjectKey<'a>> {
        let path = self.path_of(key)?;
        ObjectKey::split(str::from_utf8(key).ok()?, str::from_utf8(path).ok()?)
    }

    /// Whether the API server writes this key with an etcd lease, and relies on it to expire.
    #[inline]
    pub fn needs_lease(&self, key: &[u8]) -> bool {
        // This runs on every key, and most fail the first test.
        let Some(path) = self.path_of(key) else { return false };
        LEASED_RESOURCES.iter().any(|resource| path.starts_with(resource.as_bytes()))
            && self.parse(key).is_some_and(|key| key.group.is_none() && LEASED_RESOURCES.contains(&key.resource))
    }

    /// [`Self::needs_lease`] in a store that has only the usual prefixes.
    #[inline]
    pub fn usually_needs_lease(key: &[u8]) -> bool {
        static USUAL_ONLY: Prefixes = Prefixes { unusual: BTreeSet::new() };
        USUAL_ONLY.needs_lease(key)
    }

    pub fn are_usual(&self) -> bool {
        self.unusual.is_empty()
    }

    pub fn cover(&self, key: &[u8]) -> bool {
        self.path_of(key).is_some()
    }

    /// What follows the prefix and its slash. The longest prefix counts, as in `/registry/cluster-a`.
    #[inline]
    fn path_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let usual = USUAL.iter().find_map(|prefix| key.strip_prefix(prefix.as_bytes())?.strip_prefix(b"/"));
        if self.unusual.is_empty() {
            return usual;
        }
        let mut shortest_path = usual;
        for (at, byte) in key.iter().enumerate().take(LONGEST + 1) {
            if *byte == b'/' && self.unusual.contains(&key[..at]) {
                let path = &key[at + 1..];
                shortest_path = shortest_path.filter(|other| other.len() < path.len()).or(Some(path));
            }
        }
        shortest_path
    }
}

/// A manifest that someone keeps in etcd has no UID, and an export has a `resourceVersion`.
fn is_stored_namespace(key: &[u8], value: &[u8]) -> bool {
    let Ok(object) = decode(key, value, &Keyring::default()) else { return false };
    let has = |field| object.json.pointer(field).and_then(Value::as_str).is_some_and(|text| !text.is_empty());
    (object.api_version(), object.kind()) == ("v1", "Namespace")
        && has("/metadata/uid")
        && !has("/metadata/resourceVersion")
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default","uid":"1"}}"#;
    const ENCRYPTED: &str = "k8s:enc:aesgcm:v1:key:0123456789abcdef0123456789abcdef";

    fn find(markers: &[(&str, &str)]) -> Prefixes {
        Prefixes::find(markers.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes())))
    }

    #[test]
    fn the_longest_prefix_that_has_a_namespace_counts() {
        let prefixes = find(&[
            ("/registry/a/namespaces/default", STORED),
            ("/namespaces/default", STORED),
            ("/sealed/namespaces/default", ENCRYPTED),
            ("/sealed/namespaces/kube-system", ENCRYPTED),
        ]);
        for prefix in ["/registry/a", "/registry", "", "/sealed"] {
            let key = format!("{prefix}/events/shop/web");
            let object = prefixes.parse(key.as_bytes()).unwrap();
            assert_eq!((object.prefix, object.resource, object.namespace), (prefix, "events", Some("shop")));
            assert!(prefixes.needs_lease(key.as_bytes()));
            assert!(!prefixes.needs_lease(format!("{prefix}/eventsources/shop/web").as_bytes()));
        }
    }

    #[test]
    fn other_data_under_the_same_names_is_not_kubernetes() {
        let values = [
            "plain text",
            r#"{"name":"default"}"#,
            r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default"}}"#,
            r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"uid":"1","resourceVersion":"5"}}"#,
            r#"{"apiVersion":"a.test/v1","kind":"Namespace","metadata":{"uid":"1"}}"#,
            ENCRYPTED,
        ];
        for value in values {
            let prefixes = find(&[("/app/namespaces/default", value), ("/app/namespaces/default", value)]);
            assert!(!prefixes.cover(b"/app/events/a/b"), "{value}");
        }
    }
}
