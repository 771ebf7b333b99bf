//! Keys as operators name them: by prefix, by namespace, or as `kind/name`. And the names that are near a wrong one.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::OnceLock;

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_kube::{Keyring, Kind, ObjectKey, Prefixes, decode};
use etcdfsck_model::Member;
use etcdfsck_model::past::known_keys;

use crate::words::{escape, quote};

const SUGGESTIONS: usize = 5;
/// How many slips of the finger a name may be from another.
const MOST_EDITS: usize = 3;
/// Of the part in which two names differ. Comparing costs its square.
const LONGEST_DIFFERENCE: usize = 64;

/// The keys of which some members have any trace. They are gathered on first use.
pub struct Names<'a> {
    members: Vec<&'a Member<'a>>,
    pub prefixes: Prefixes,
    keys: OnceLock<Vec<&'a [u8]>>,
}

/// A `kind/name` that fits several keys.
#[derive(Debug)]
pub struct Ambiguous(Vec<String>);

impl fmt::Display for Ambiguous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "that name matches several objects; give one of their keys: {}", self.0.join(", "))
    }
}

impl<'a> Names<'a> {
    pub fn of(members: impl IntoIterator<Item = &'a Member<'a>>, prefixes: Prefixes) -> Self {
        Self { members: members.into_iter().collect(), prefixes, keys: OnceLock::new() }
    }

    fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.keys.get_or_init(|| self.members.iter().flat_map(|member| known_keys(member)).collect()).iter().copied()
    }

    fn objects(&self) -> impl Iterator<Item = (&'a [u8], ObjectKey<'a>)> {
        self.keys().filter_map(|key| Some((key, self.prefixes.parse(key)?)))
    }

    /// The key of the object that `given` names as `kind/name`, or else `given` itself. A key of just that name wins.
    pub fn key(&self, given: &[u8], namespace: Option<&str>) -> Result<Vec<u8>, Ambiguous> {
        let is_stored = self.members.iter().any(|member| member.backend.history.newest(given).is_some());
        let object = if is_stored { None } else { self.object(given, namespace, |key| key == given)? };
        Ok(object.unwrap_or(given).to_vec())
    }

    /// The keys under the prefix `given`, or the one object that it names.
    pub fn select(&self, given: &[u8], namespace: Option<&str>, kinds: &[String]) -> Result<Selection, Ambiguous> {
        let (start, end) = match self.object(given, namespace, |key| key.starts_with(given))? {
            Some(key) => return Ok(Selection::single(key)),
            None => (given.to_vec(), KeyRange::prefix_end(given)),
        };
        let kinds = kinds.iter().map(|kind| self.kind(kind)).collect();
        Ok(Selection { start, end, namespace: namespace.map(str::to_owned), kinds, prefixes: self.prefixes.clone() })
    }

    fn object(
        &self,
        given: &[u8],
        namespace: Option<&str>,
        is_literal: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<&'a [u8]>, Ambiguous> {
        let Some((kind, name)) = kind_and_name(given).filter(|_| !self.keys().any(is_literal)) else { return Ok(None) };
        let (kind, namespace) = (self.kind(kind), namespace.unwrap_or("default"));
        let (mut built_in, mut custom) = (BTreeSet::new(), BTreeSet::new());
        for (key, object) in self.objects() {
            if object.name == name && object.namespace.is_none_or(|own| own == namespace) && kind.covers(&object) {
                _ = if object.group.is_none() { built_in.insert(key) } else { custom.insert(key) };
            }
        }
        // As for kubectl, a built-in kind hides a custom one of its name.
        let found = if built_in.is_empty() { custom } else { built_in };
        match found.len() {
            0 | 1 => Ok(found.first().copied()),
            _ => Err(Ambiguous(found.into_iter().take(SUGGESTIONS).map(quote).collect())),
        }
    }

    /// Only its definition tells the short names of a custom kind, or an irregular plural.
    fn kind(&self, text: &str) -> Kind {
        let kind = Kind::parse(text);
        if self.objects().any(|(_, object)| kind.covers(&object)) {
            return kind;
        }
        let is_definition =
            |key: &[u8]| self.prefixes.parse(key).is_some_and(|it| it.resource == "customresourcedefinitions");
        for member in &self.members {
            for row in member.served().keys.live_where(is_definition) {
                let definition = decode(row.key, row.value, &Keyring::default());
                if let Some(defined) = definition.ok().and_then(|definition| kind.defined_by(&definition)) {
                    return defined;
                }
            }
        }
        kind
    }

    /// "did you mean …?", for a key, an object or a namespace of which there is no trace.
    pub fn suggest(&self, given: &[u8], namespace: Option<&str>) -> Option<String> {
        let mut near = BTreeSet::new();
        if let Some((kind, name)) = kind_and_name(given) {
            self.near_objects(&self.kind(kind), name, namespace.unwrap_or("default"), &mut near);
        } else if let Some(namespace) = namespace.filter(|_| given.is_empty()) {
            let all: BTreeSet<_> = self.objects().filter_map(|(_, object)| object.namespace_key()).collect();
            for other in all.iter().filter_map(|key| key.rsplit('/').next()) {
                near.extend(edits(namespace, other).map(|edits| (edits, format!("-n {}", escape(other.as_bytes())))));
            }
        }
        if near.is_empty() && !given.is_empty() {
            let given = String::from_utf8_lossy(given);
            for key in self.keys().filter(|key| key.len().abs_diff(given.len()) <= MOST_EDITS) {
                near.extend(edits(&given, &String::from_utf8_lossy(key)).map(|edits| (edits, quote(key))));
            }
        }
        // At no distance it is there, and the name is not what is wrong.
        let is_wrong = near.first().is_some_and(|(edits, _)| *edits > 0);
        let names: Vec<_> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect();
        is_wrong.then(|| format!("did you mean {}?", names.join(" or ")))
    }

    /// One of kind, namespace and name may be another altogether, or the name a little off.
    fn near_objects(&self, kind: &Kind, name: &str, namespace: &str, near: &mut BTreeSet<(usize, String)>) {
        for (_, object) in self.objects() {
            let is_in_place = object.namespace.is_none_or(|own| own == namespace);
            let distance = match (kind.covers(&object), is_in_place, object.name == name) {
                (true, true, _) if object.name != name && object.name.starts_with(name) => Some(MOST_EDITS),
                (true, true, _) => edits(name, object.name),
                (true, false, true) => Some(1),
                (false, true, true) => Some(2),
                _ => None,
            };
            if let Some(distance) = distance {
                let place = object.namespace.map(|own| format!(" -n {own}")).unwrap_or_default();
                near.insert((distance, escape(format!("{}/{}{place}", object.resource, object.name).as_bytes())));
            }
        }
    }
}

fn kind_and_name(given: &[u8]) -> Option<(&str, &str)> {
    let (kind, name) = str::from_utf8(given).ok()?.split_once('/')?;
    (!kind.is_empty() && !name.is_empty() && !name.contains('/')).then_some((kind, name))
}

/// How many edits make one name of the other, if they are few for its length.
fn edits(given: &str, other: &str) -> Option<usize> {
    let equal = |(left, right): &(char, char)| left == right;
    let start: usize = given.chars().zip(other.chars()).take_while(equal).map(|(own, _)| own.len_utf8()).sum();
    let (left, right) = (&given[start..], &other[start..]);
    let end: usize = left.chars().rev().zip(right.chars().rev()).take_while(equal).map(|(own, _)| own.len_utf8()).sum();
    let (left, right) = (&left[..left.len() - end], &right[..right.len() - end]);
    if left.len().abs_diff(right.len()) > MOST_EDITS || left.len() > LONGEST_DIFFERENCE {
        return None;
    }
    Some(strsim::osa_distance(left, right)).filter(|edits| *edits <= (given.len() / 3).clamp(1, MOST_EDITS))
}

/// The keys that a command looks at.
pub struct Selection {
    start: Vec<u8>,
    /// Empty for a single key.
    end: Vec<u8>,
    namespace: Option<String>,
    kinds: Vec<Kind>,
    prefixes: Prefixes,
}

impl Selection {
    pub fn single(key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: Vec::new(), namespace: None, kinds: Vec::new(), prefixes: Prefixes::default() }
    }

    /// It holds all that is selected.
    pub fn range(&self) -> KeyRange<'_> {
        KeyRange { key: &self.start, end: &self.end }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        let is_selected = |object: ObjectKey<'_>| {
            self.namespace.as_ref().is_none_or(|name| object.belongs_to(name)) && self.has_kind_of(&object)
        };
        let is_narrowed = self.namespace.is_some() || !self.kinds.is_empty();
        self.range().contains(key) && (!is_narrowed || self.prefixes.parse(key).is_some_and(is_selected))
    }

    fn has_kind_of(&self, object: &ObjectKey<'_>) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|kind| kind.covers(object))
    }

    /// Whether it can hold keys that an API server under one of `prefixes` lets expire.
    pub(crate) fn may_hold_expiring(&self, prefixes: &Prefixes) -> bool {
        let namespace = self.namespace.as_deref().unwrap_or("default");
        let sample = |prefix: &[u8]| [prefix, b"/events/", namespace.as_bytes(), b"/any"].concat();
        let starts_among_them =
            prefixes.needs_lease(&self.start) || prefixes.needs_lease(&[&self.start, &b"x"[..]].concat());
        starts_among_them || prefixes.iter().any(|prefix| self.contains(&sample(prefix)))
    }
}

#[cfg(test)]
mod tests {
    use super::edits;

    #[test]
    fn a_short_name_allows_fewer_slips() {
        for (given, other, expected) in [
            ("web", "web", Some(0)),
            ("wbe", "web", Some(1)),
            ("web", "db", None),
            ("setings", "settings", Some(1)),
            ("/app/ordres/é1", "/app/orders/è1", Some(2)),
            ("aa", "aaa", Some(1)),
            ("settings", "secrets", None),
        ] {
            assert_eq!(edits(given, other), expected, "{given} {other}");
        }
    }
}
