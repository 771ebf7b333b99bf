//! The prefix to delete if a store is flooded. Whether its keys are rubbish, only a person can say.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdfsck_format::schema::Alarm;
use etcdfsck_model::replay::State;
use etcdfsck_source::Files;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Command, Key};

/// Fewer keys are no flood, unless they have raised NOSPACE.
const FEWEST_KEYS: usize = 1000;

/// Keys that take less than one part in this many of the backend have not raised NOSPACE: history or free pages have.
const SMALLEST_SHARE: u64 = 4;

/// The longest prefix, up to a slash, that holds over half of the live data, or otherwise over half of the keys.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "space.flood")]
pub struct Flood {
    /// What to give to edit `--delete-prefix`.
    #[serde(flatten)]
    pub prefix: Key,
    /// The live keys under it.
    pub keys: usize,
    /// The bytes of their names and values.
    pub bytes: u64,
    /// The command that shows the plan for deleting them; null unless the target is a data directory.
    pub command: Option<Command>,
}

#[derive(Clone, Copy)]
struct Weighed<'a> {
    key: &'a [u8],
    bytes: u64,
}

impl Flood {
    /// Never all keys, nor more than one Kubernetes resource.
    pub fn find(state: &State<'_>, backend_size: u64, files: &Files, wal_dir: Option<&Path>) -> Option<Self> {
        let live = state.keys.live();
        let all: Vec<_> =
            live.map(|row| Weighed { key: row.key, bytes: (row.key.len() + row.value.len()) as u64 }).collect();
        let has_nospace = state.alarms.iter().any(|alarm| alarm.kind == Alarm::NOSPACE);
        let kubernetes = state.keys.kubernetes_prefixes();
        let measures: [fn(&Weighed<'_>) -> u64; 2] = [|it| it.bytes, |_| 1];
        for measure in measures {
            let (prefix, under) = majority(&all, measure);
            let is_above_its_resource =
                |it: &Weighed<'_>| kubernetes.parse(it.key).is_some_and(|key| key.resource_prefix.len() > prefix.len());
            let is_too_wide = under.len() == all.len() || under.iter().any(is_above_its_resource);
            let bytes = under.iter().map(|it| it.bytes).sum();
            let has_raised_nospace = has_nospace && bytes >= backend_size / SMALLEST_SHARE;
            if !is_too_wide && (has_raised_nospace || under.len() >= FEWEST_KEYS) {
                let edit = Command::new(["edit"]).with_path(&files.name).with_option("--wal-dir", wal_dir);
                return Some(Self {
                    prefix: Key(prefix.to_vec()),
                    keys: under.len(),
                    bytes,
                    command: files.is_writable_member().then(|| deleting(edit, prefix)),
                });
            }
        }
        None
    }
}

fn deleting(edit: Command, prefix: &[u8]) -> Command {
    match str::from_utf8(prefix) {
        Ok(text) if !text.starts_with('-') && !text.contains('\0') => edit.with("--delete-prefix").with(text),
        _ => edit.with("--key-base64").with("--delete-prefix").with(BASE64_STANDARD.encode(prefix)),
    }
}

/// Goes down one directory at a time, for as long as one holds over half of the whole. Gives it and its keys.
fn majority<'a>(all: &[Weighed<'a>], measure: fn(&Weighed<'_>) -> u64) -> (&'a [u8], Vec<Weighed<'a>>) {
    let half = all.iter().map(measure).sum::<u64>() / 2;
    let (mut prefix, mut under): (&[u8], _) = (&[], all.to_vec());
    loop {
        // A first slash alone is no directory.
        let (known, start) = (prefix.len(), prefix.len().max(1));
        let directory = |key: &'a [u8]| key.get(..=start + memchr::memchr(b'/', key.get(start..)?)?);
        let is_same =
            |one: Option<&[u8]>, other: Option<&[u8]>| one.map(|it| &it[known..]) == other.map(|it| &it[known..]);
        // Boyer and Moore's vote: only the one that is left can have a majority.
        let (mut leader, mut lead) = (None, 0);
        for it in &under {
            let (own, weight) = (directory(it.key), measure(it));
            if is_same(own, leader) {
                lead += weight;
            } else if weight > lead {
                (leader, lead) = (own, weight - lead);
            } else {
                lead -= weight;
            }
        }
        let is_inside = |it: &Weighed<'a>| is_same(directory(it.key), leader);
        match leader {
            Some(longer) if under.iter().filter(|it| is_inside(it)).map(measure).sum::<u64>() > half => {
                under.retain(is_inside);
                prefix = longer;
            }
            _ => return (prefix, under),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_directory_with_over_half_is_found() {
        for (keys, expected, count) in [
            (&[("/a/x/1", 30), ("/b/1", 40), ("/a/x/2", 30), ("/a/y/1", 10)][..], "/a/x/", 2),
            (&[("/a/x/1", 30), ("/b/1", 40), ("/a/y/1", 30)], "/a/", 2),
            (&[("/a/1", 50), ("/b/1", 50)], "", 2),
            (&[("/large", 90), ("/a/1", 10)], "", 2),
            (&[("a/1", 9), ("a", 1), ("/", 1)], "a/", 1),
            (&[], "", 0),
        ] {
            let all: Vec<_> = keys.iter().map(|(key, bytes)| Weighed { key: key.as_bytes(), bytes: *bytes }).collect();
            let (prefix, under) = majority(&all, |it| it.bytes);
            assert_eq!((prefix, under.len()), (expected.as_bytes(), count), "{keys:?}");
        }
    }
}
