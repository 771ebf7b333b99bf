//! Gardener's etcd-backup-restore: full snapshots, and deltas that hold the watch events since.

use base64::Engine;
use serde::{Deserialize, Deserializer};
use sha2::{Digest, Sha256};

/// Gardener starts a new delta at 10 MiB by default.
pub const MAX_DELTA_LEN: u64 = 1 << 30;

/// `<Full or Incr>-<first>-<last>-<unix>`, then perhaps a compression suffix and `.final`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotName {
    pub is_delta: bool,
    pub first: i64,
    /// In a full snapshot's name this can be below the revision inside.
    pub last: i64,
    pub created: i64,
}

impl SnapshotName {
    pub fn parse(file: &str) -> Option<Self> {
        let file = file.strip_suffix(".final").unwrap_or(file);
        let stem = [".gz", ".zlib", ".Z"].iter().find_map(|suffix| file.strip_suffix(suffix)).unwrap_or(file);
        let [kind @ ("Full" | "Incr"), first, last, created] = stem.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (first, last, created) = (first.parse().ok()?, last.parse().ok()?, created.parse().ok()?);
        Some(Self { is_delta: kind == "Incr", first, last, created })
    }

    /// Gardener restores from the last full snapshot in this order, and the deltas after it.
    pub fn order(&self) -> (i64, i64, bool) {
        (self.last, self.created, self.is_delta)
    }
}

/// One put or delete, with the row as etcd stored it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Change {
    #[serde(skip)]
    pub is_delete: bool,
    #[serde(deserialize_with = "from_base64")]
    pub key: Vec<u8>,
    #[serde(deserialize_with = "from_base64")]
    pub value: Vec<u8>,
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

/// Why a delta cannot be replayed. No message quotes its content.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeltaFault {
    #[error("The delta does not match its SHA-256: it is truncated or corrupt")]
    Checksum,
    #[error("The delta is not a list of events (at byte {0})")]
    Syntax(usize),
    #[error("The delta goes from revision {0} to {1}")]
    Jump(i64, i64),
    #[error("The delta ends at revision {found}, but its name says {named}")]
    Misnamed { found: i64, named: i64 },
}

/// Verifies and decodes an uncompressed delta. Its revisions follow each other without a gap.
pub fn decode_delta(bytes: &[u8], name: Option<&SnapshotName>) -> Result<Vec<Change>, DeltaFault> {
    #[derive(Deserialize)]
    struct Element {
        #[serde(rename = "etcdEvent")]
        event: Event,
    }
    #[derive(Deserialize)]
    struct Event {
        #[serde(default, rename = "type")]
        kind: u8,
        kv: Change,
    }

    let (json, digest) = bytes.split_last_chunk::<32>().ok_or(DeltaFault::Checksum)?;
    if Sha256::digest(json)[..] != digest[..] {
        return Err(DeltaFault::Checksum);
    }
    let elements: Vec<Element> = serde_json::from_slice(json).map_err(|error| DeltaFault::Syntax(error.column()))?;
    let changes: Vec<_> =
        elements.into_iter().map(|Element { event }| Change { is_delete: event.kind == 1, ..event.kv }).collect();
    let mut revisions = changes.iter().map(|change| change.mod_revision);
    let mut last = revisions.next().filter(|first| *first > 0).ok_or(DeltaFault::Syntax(0))?;
    for revision in revisions {
        if !matches!(revision.checked_sub(last), Some(0 | 1)) {
            return Err(DeltaFault::Jump(last, revision));
        }
        last = revision;
    }
    match name {
        Some(name) if name.last != last => Err(DeltaFault::Misnamed { found: last, named: name.last }),
        _ => Ok(changes),
    }
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    base64::prelude::BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(second_revision: i64) -> Vec<u8> {
        let put = r#"{"key":"YQ==","create_revision":7,"mod_revision":7,"version":1,"value":"Yg==","lease":9007199254740993}"#;
        let json = format!(
            r#"[{{"etcdEvent":{{"kv":{put}}},"time":"2019-05-07T18:28:01Z"}},
                {{"etcdEvent":{{"type":1,"kv":{{"key":"YQ==","mod_revision":{second_revision}}}}}}}]"#
        );
        [json.as_bytes(), &Sha256::digest(&json)].concat()
    }

    #[test]
    fn a_delta_keeps_every_bit_of_a_lease() {
        let changes = decode_delta(&sealed(8), SnapshotName::parse("Incr-00000007-00000008-1.Z").as_ref()).unwrap();
        let seen: Vec<_> = changes.iter().map(|change| (change.is_delete, &change.value[..], change.lease)).collect();
        assert_eq!(seen, [(false, &b"b"[..], 9_007_199_254_740_993), (true, b"", 0)]);
    }

    #[test]
    fn faults_are_told_apart() {
        let name = SnapshotName::parse("Incr-00000007-00000009-1");
        assert_eq!(decode_delta(&sealed(8)[1..], None).unwrap_err(), DeltaFault::Checksum);
        assert_eq!(decode_delta(&sealed(9), None).unwrap_err(), DeltaFault::Jump(7, 9));
        assert_eq!(decode_delta(&sealed(8), name.as_ref()).unwrap_err(), DeltaFault::Misnamed { found: 8, named: 9 });
    }
}
