//! The keys that mention an address, which is where a removed node lingers.

use etcdfsck_kube::Encoding;
use etcdfsck_model::Member;
use memchr::memmem::Finder;
use rayon::prelude::*;

use crate::Key;

#[derive(Debug, Default, serde::Serialize, schemars::JsonSchema)]
pub struct Mentions {
    /// Live keys with the address in their value or their name, in order.
    pub keys: Vec<Key>,
    /// The v2 keys with the address in their value or their name.
    pub v2_keys: Vec<Key>,
    /// Values that the Kubernetes API server has encrypted, and that could not be searched.
    pub encrypted: usize,
}

pub fn find_address(member: &Member<'_>, address: &str) -> Mentions {
    let finder = Finder::new(address);
    let is_in = |text: &[u8]| finder.find_iter(text).any(|start| stands_alone(text, start, address.as_bytes()));
    // The uncommitted tail counts: a recovery keeps it.
    let state = member.logged();
    let rows: Vec<_> = state.keys.live().map(|row| (row.key, row.value)).collect();
    let found = rows.par_iter().filter(|(key, value)| is_in(key) || is_in(value));
    let mut keys: Vec<_> = found.map(|(key, _)| Key(key.to_vec())).collect();
    keys.sort();
    let v2_keys = member.cluster.store.keys().filter(|(key, node)| {
        is_in(key.as_bytes()) || node.value.as_ref().is_some_and(|value| is_in(value.as_bytes()))
    });
    Mentions {
        keys,
        v2_keys: v2_keys.map(|(key, _)| Key(key.into())).collect(),
        encrypted: rows.iter().filter(|(_, value)| matches!(Encoding::of(value), Encoding::Encrypted { .. })).count(),
    }
}

/// `10.0.0.9` is not in `10.0.0.91`, nor `node-1` in `node-12`.
fn stands_alone(text: &[u8], start: usize, address: &[u8]) -> bool {
    let before = start.checked_sub(1).and_then(|at| text.get(at));
    // In protobuf a string follows its tag and length, and the next field's tag can look like a digit.
    let is_whole_field = before.is_some_and(|length| usize::from(*length) == address.len())
        && start.checked_sub(2).and_then(|at| text.get(at)).is_some_and(|tag| tag & 7 == 2);
    let continues = |edge: Option<&u8>, neighbour: Option<&u8>| {
        edge.zip(neighbour).is_some_and(|(edge, neighbour)| {
            edge.is_ascii_alphanumeric()
                && (neighbour.is_ascii_digit() || (edge.is_ascii_alphabetic() && neighbour.is_ascii_alphabetic()))
        })
    };
    is_whole_field
        || !(continues(address.first(), before) || continues(address.last(), text.get(start + address.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_not_found_inside_a_longer_one() {
        let is_found = |text: &[u8]| {
            memchr::memmem::find(text, b"10.0.0.9").is_some_and(|start| stands_alone(text, start, b"10.0.0.9"))
        };
        assert!(is_found(b"https://10.0.0.9:2380") && is_found(b"10.0.0.9") && is_found(b"*\x0810.0.0.92\x03abc"));
        assert!(!is_found(b"https://10.0.0.91:2380") && !is_found(b"110.0.0.9"));
    }
}
