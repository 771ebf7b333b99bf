//! Where the API server stores an object: `<prefix>/[<group>/]<resource>/[<namespace>/]<name>`.

use crate::Prefixes;

/// Directories that are not named after their resource.
const ALIASES: [(&str, &str); 10] = [
    ("services/specs", "services"),
    ("services/endpoints", "endpoints"),
    ("minions", "nodes"),
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
    ("podsecuritypolicy", "podsecuritypolicies"),
    ("oauth/accesstokens", "oauthaccesstokens"),
    ("oauth/authorizetokens", "oauthauthorizetokens"),
    ("oauth/clientauthorizations", "oauthclientauthorizations"),
    ("oauth/clients", "oauthclients"),
];

/// The parts of a key that an API server could have written.
///
/// Other software uses `/registry` too. [`Prefixes::markers`] tell a real cluster's store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectKey<'a> {
    /// Such as `/registry`.
    pub prefix: &'a str,
    /// Only custom resources and a few built-in types have their group in the key.
    pub group: Option<&'a str>,
    /// As `kubectl` spells it: `nodes` for the directory `minions`.
    pub resource: &'a str,
    /// The start of the key that all objects of this resource share, such as `/registry/services/specs/`.
    pub resource_prefix: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> ObjectKey<'a> {
    /// Where the API server's compactor notes a revision that it has seen.
    pub const COMPACTION: &'static [u8] = b"compact_rev_key";

    /// Knows only the usual prefixes. Where the store is at hand, use [`Prefixes::parse`].
    pub fn parse(key: &'a [u8]) -> Option<Self> {
        Prefixes::default().parse(key)
    }

    /// `path` is the end of `key`, after the prefix and its slash.
    pub(crate) fn split(key: &'a str, path: &'a str) -> Option<Self> {
        let prefix = key.strip_suffix(path)?.strip_suffix('/')?;
        let (group, resource, rest) = match ALIASES.iter().find_map(|(dir, name)| Some((*name, below(path, dir)?))) {
            Some((resource, rest)) => (None, resource, rest),
            None => match path.split_once('/')? {
                (group, rest) if group.contains('.') => {
                    let (resource, rest) = rest.split_once('/')?;
                    (Some(group), resource, rest)
                }
                (resource, rest) => (None, resource, rest),
            },
        };
        let (namespace, name) = match rest.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, rest),
        };
        if resource.is_empty() || name.is_empty() || namespace == Some("") || name.contains('/') {
            return None;
        }
        Some(Self { prefix, group, resource, resource_prefix: key.strip_suffix(rest)?, namespace, name })
    }

    /// Whether the object lies in `namespace`, or is that namespace.
    pub fn belongs_to(&self, namespace: &str) -> bool {
        self.namespace == Some(namespace) || (self.is_namespace() && self.name == namespace)
    }

    /// The key of the namespace that the object lies in, or is.
    pub fn namespace_key(&self) -> Option<String> {
        let name = if self.is_namespace() { self.name } else { self.namespace? };
        Some(format!("{}/namespaces/{name}", self.prefix))
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_none() && self.namespace.is_none() && self.resource == "namespaces"
    }
}

fn below<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    path.strip_prefix(directory)?.strip_prefix('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(key: &str) -> Option<(Option<&str>, &str, Option<&str>, &str)> {
        ObjectKey::parse(key.as_bytes()).map(|key| (key.group, key.resource, key.namespace, key.name))
    }

    #[test]
    fn splits_every_layout() {
        assert_eq!(parts("/registry/pods/shop/web.1"), Some((None, "pods", Some("shop"), "web.1")));
        assert_eq!(parts("/registry/minions/node-1"), Some((None, "nodes", None, "node-1")));
        assert_eq!(parts("/kubernetes.io/services/specs/shop/web"), Some((None, "services", Some("shop"), "web")));
        assert_eq!(parts("/registry/a.test/widgets/shop/w"), Some((Some("a.test"), "widgets", Some("shop"), "w")));
        assert_eq!(parts("/registry/a.test/planets/mars"), Some((Some("a.test"), "planets", None, "mars")));
        assert_eq!(parts("/registry/ingressclasses/nginx"), Some((None, "ingressclasses", None, "nginx")));
        let endpoints = ObjectKey::parse(b"/registry/services/endpoints/shop/web").unwrap();
        assert_eq!(endpoints.resource_prefix, "/registry/services/endpoints/");
    }

    #[test]
    fn rejects_other_keys() {
        for key in ["compact_rev_key", "/registry/health", "/registryx/a/b", "/registry/a/", "/registry/a/b/c/d"] {
            assert_eq!(parts(key), None, "{key}");
        }
    }

    #[test]
    fn a_namespace_belongs_to_itself() {
        let belongs = |key: &str| ObjectKey::parse(key.as_bytes()).unwrap().belongs_to("shop");
        assert!(belongs("/registry/namespaces/shop") && belongs("/registry/pods/shop/a"));
        assert!(!belongs("/registry/minions/shop") && !belongs("/registry/pods/shop2/shop"));
    }
}
