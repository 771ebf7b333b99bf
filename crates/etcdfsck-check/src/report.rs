//! What `check` says about one target. Text and JSON are both rendered from this.

use std::path::PathBuf;

use etcdfsck_source::Kind;
use serde::{Serialize, Serializer};

use crate::Findings;
use crate::outline::{PageMap, Timeline};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub kind: Kind,
    pub restart: Restart,
    /// What etcd would log as it fails, or what it would silently do wrong.
    pub restart_message: Option<String>,
    pub assumed_version: String,
    pub member: Option<MemberSummary>,
    pub log: Option<LogSummary>,
    pub backend: Option<BackendSummary>,
    pub coverage: Option<Coverage>,
    pub findings: Findings,
    #[serde(skip)]
    pub timeline: Timeline,
    #[serde(skip)]
    pub page_map: Option<PageMap>,
}

/// For a lone backend or backup: what a member restored from it would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    Starts,
    /// Boots, but serves wrong data or drops writes.
    WrongData,
    Refuses,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct MemberSummary {
    pub id: Hex,
    pub cluster_id: Hex,
    pub name: Option<String>,
    pub voters: usize,
    pub sole_voter: bool,
    pub v2_keys: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct LogSummary {
    pub term: u64,
    pub snapshot_index: u64,
    pub first_index: Option<u64>,
    pub commit_index: u64,
    pub last_index: u64,
}

/// `revision` and `keys` are as etcd would serve them, with the log's unapplied tail.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BackendSummary {
    pub consistent_index: u64,
    pub revision: i64,
    pub compact_revision: i64,
    pub keys: usize,
    pub rows: usize,
    pub size: u64,
}

/// Of the values that are current in the backend.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Coverage {
    pub live_values: usize,
    /// Equal to a second copy, in the log or in `--from`.
    pub verified: usize,
    pub unverified: usize,
}

/// A member, cluster or lease ID. JSON numbers cannot hold one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hex(pub u64);

impl std::fmt::Display for Hex {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn lossy<S: Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
