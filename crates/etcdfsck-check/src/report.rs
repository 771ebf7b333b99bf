//! What `check` says about one target. Text and JSON are both rendered from this.

use std::path::PathBuf;

use etcdfsck_source::Kind;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::outline::{PageMap, Timeline};
use crate::{Advice, Command, Finding, Findings, Subject};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "check.target")]
pub struct Report {
    /// The path or endpoint, as given.
    #[serde(serialize_with = "crate::json::lossy_path")]
    pub path: PathBuf,
    /// The detected kind of target.
    pub kind: Kind,
    /// What etcd would do. For a backup, what a member restored from it would do.
    pub restart: Restart,
    /// What etcd would log as it fails, or what it would silently do wrong.
    pub restart_message: Option<String>,
    /// The release of etcd that the verdict is for.
    pub assumed_version: String,
    /// Null if no file names the member.
    pub member: Option<MemberSummary>,
    /// Null if there is no WAL.
    pub log: Option<LogSummary>,
    /// Null if there is no db that can be opened.
    pub backend: Option<BackendSummary>,
    /// Null unless the db is missing, or has lost pages, key versions or records.
    pub salvageable: Option<Salvageable>,
    /// Null if there are no values to verify.
    pub coverage: Option<Coverage>,
    /// Whether it was read while etcd ran. `restart` is then for its next start.
    pub running: bool,
    /// Only with `--encryption-config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Readability>,
    /// Worst first.
    pub findings: Findings,
    /// What to run next. Empty if no action is needed, or if a person must decide or act.
    pub next: Vec<Command>,
    #[serde(skip)]
    pub subject: Subject,
    #[serde(skip)]
    pub timeline: Timeline,
    #[serde(skip)]
    pub page_map: Option<PageMap>,
}

impl Report {
    /// The finding that has to be dealt with first.
    pub fn most_urgent(&self) -> Option<&Finding> {
        crate::advice::most_urgent(&self.findings)
    }

    pub fn advice(&self) -> Option<Advice> {
        self.subject.advise(&self.findings)
    }

    pub fn is_damaged(&self) -> bool {
        self.findings.iter().any(Finding::is_damage)
    }

    /// Adds findings, and keeps `next` in step with them.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        self.next = self.advice().map(|advice| advice.commands()).unwrap_or_default();
    }
}

/// What etcd would do at start. For a single db file or a backup: what a member restored from it would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["starts", "wrong-data", "refuses", "unknown"]))]
pub enum Restart {
    Starts,
    /// etcd starts, but serves wrong data or drops writes.
    WrongData,
    Refuses,
    Unknown,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.member_summary")]
pub struct MemberSummary {
    /// The member's ID.
    pub id: Hex,
    /// The ID of its cluster.
    pub cluster_id: Hex,
    /// Its name.
    pub name: Option<String>,
    /// How many voting members the cluster has.
    pub voters: usize,
    /// Whether this member is the only voting member.
    pub sole_voter: bool,
    /// How many keys the v2 store has.
    pub v2_keys: usize,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.log_summary")]
pub struct LogSummary {
    /// The newest raft term.
    pub term: u64,
    /// The newest raft snapshot.
    pub snapshot_index: u64,
    /// The oldest entry; null if there is none.
    pub first_index: Option<u64>,
    /// The last entry known to be committed.
    pub commit_index: u64,
    /// The last entry.
    pub last_index: u64,
}

/// `revision` and `keys` are as etcd would serve them, including the WAL entries that are not yet applied.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.backend_summary")]
pub struct BackendSummary {
    /// The last entry that the db has applied.
    pub consistent_index: u64,
    /// The revision, as served after a restart.
    pub revision: i64,
    /// 0 if never compacted.
    pub compact_revision: i64,
    /// Live keys, as served after a restart.
    pub keys: usize,
    /// Stored versions, tombstones included.
    pub rows: usize,
    /// Bytes of pages, used or free.
    pub size: u64,
}

/// What the member's own files still hold, in the tree, on other pages and in the WAL.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.salvageable")]
pub struct Salvageable {
    /// The newest revision.
    pub revision: i64,
    /// Live keys. `repair` says which of them are in doubt.
    pub keys: usize,
}

/// How many of the current values in the db are verified.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.coverage")]
pub struct Coverage {
    /// The number of current values in the db.
    pub live_values: usize,
    /// The values that equal a second copy, in the WAL or in `--from`.
    pub verified: usize,
    /// The values that no second copy confirms.
    pub unverified: usize,
}

/// Whether an API server with the given encryption configuration can read the current objects.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "common.readability")]
pub struct Readability {
    /// The number of objects.
    pub objects: usize,
    /// The objects that the API server cannot decrypt or decode.
    pub unreadable: usize,
    /// The objects that only a key management service can decrypt.
    pub untried: usize,
}

/// A member, cluster or lease ID in hexadecimal, without leading zeros. JSON numbers cannot hold one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(rename = "common.id", extend("pattern" = "^[0-9a-f]{1,16}$"))]
pub struct Hex(#[schemars(with = "String")] pub u64);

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
