//! The result of an audit.

use std::collections::BTreeSet;

use etcdfsck_source::container::Format;
use etcdfsck_source::store::{Distribution, Name};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::traits::Traits;
use crate::{Finding, Findings, Severity};

/// Which backups in a store can be restored.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Audit {
    /// The directory or URL.
    pub store: String,
    /// When the audit began.
    #[serde(serialize_with = "rfc3339")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The best backup of the cluster with the most usable backups.
    pub best: Option<String>,
    /// The encryption keys that an API server needs to read that backup, as provider:name.
    pub encryption_keys: BTreeSet<String>,
    /// One for each cluster.
    pub sets: Vec<Set>,
    /// By set, oldest first.
    pub targets: Vec<Backup>,
    /// The findings that are not about a single backup.
    pub findings: Findings,
    /// The files that are not backups.
    pub other_files: Vec<OtherFile>,
}

impl Audit {
    /// Before anything is known of the store.
    pub fn new(store: String, time: Timestamp) -> Self {
        let (encryption_keys, sets, targets, findings, other_files) = Default::default();
        Self { store, time, best: None, encryption_keys, sets, targets, findings, other_files }
    }

    pub fn worst(&self) -> Option<Severity> {
        self.all_findings().map(|finding| finding.severity).max()
    }

    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.targets.iter().flat_map(|backup| backup.findings.iter()))
    }

    pub fn backups_of<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = &'a Backup> + Clone {
        let start = self.targets.partition_point(|backup| backup.set < set.path);
        self.targets.iter().skip(start).take(set.backups)
    }

    pub fn best_of<'a>(&'a self, set: &'a Set) -> Option<&'a Backup> {
        self.backups_of(set).find(|backup| Some(&backup.path) == set.best.as_ref())
    }
}

/// The backups of one cluster.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "audit.set")]
pub struct Set {
    /// The name of the set.
    pub path: String,
    /// How many backups the set has.
    pub backups: usize,
    /// How many of them can be restored.
    pub usable: usize,
    /// The best backup to restore.
    pub best: Option<String>,
    /// The encryption keys that an API server needs to read that backup, as provider:name.
    pub encryption_keys: BTreeSet<String>,
    /// When the newest data that can be restored was saved.
    #[serde(serialize_with = "rfc3339")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub newest: Option<Timestamp>,
    /// Whether `newest` is older than `--max-age`.
    pub stale: bool,
}

/// One backup. The fields about its content are absent if nothing could be read.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "audit.backup")]
pub struct Backup {
    /// Where it is.
    pub path: String,
    /// The path relative to the root of the store.
    pub key: String,
    /// The path of its set.
    pub set: String,
    /// The detected kind of backup.
    pub kind: BackupKind,
    /// Whether it is healthy, has keys and belongs to this cluster, so that restoring it brings the cluster back.
    pub usable: bool,
    /// From its name, or else its modification time.
    #[serde(serialize_with = "rfc3339")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Bytes as stored.
    pub size: u64,
    /// The distribution whose naming scheme it follows.
    pub distribution: Option<Distribution>,
    /// The compression and archive formats that it is packed in.
    pub containers: Vec<Format>,
    #[serde(flatten)]
    pub summary: Option<Summary>,
    /// Whether the verdict comes from an earlier run.
    pub cached: bool,
    /// Worst first.
    pub findings: Findings,
    #[serde(skip)]
    pub(super) name: Name,
    #[serde(skip)]
    pub(super) modified: Timestamp,
    #[serde(skip)]
    pub(super) doubt: Option<Doubt>,
    #[serde(skip)]
    pub(super) traits: Option<Traits>,
    #[serde(skip)]
    pub(super) is_compacted_by_gardener: bool,
    /// None of its members is in the cluster's backup before it.
    #[serde(skip)]
    pub(super) has_new_members: bool,
    /// It is the first after a restore of this cluster's data.
    #[serde(skip)]
    pub(super) follows_restore: bool,
}

impl Backup {
    pub(super) fn reject(&mut self, finding: Finding) {
        self.usable = false;
        self.findings.push(finding);
    }

    pub(super) fn suspect(&mut self, doubt: Doubt, finding: Finding) {
        self.doubt = self.doubt.max(Some(doubt));
        self.findings.push(finding);
    }

    pub(super) fn has_keys(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.keys != Some(0))
    }

    pub(super) fn shares_data_with(&self, other: &Self) -> bool {
        self.traits.as_ref().zip(other.traits.as_ref()).is_some_and(|(own, theirs)| own.shares_data_with(theirs))
    }

    /// The summary of a full backup that can be believed.
    pub(super) fn sound_summary(&self) -> Option<&Summary> {
        self.summary.as_ref().filter(|_| self.kind != BackupKind::Delta && !self.findings.has_errors())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BackupKind {
    /// A snapshot, or a copy of `db`.
    Backup,
    DataDir,
    Delta,
    /// Missing, unfinished, unreadable or unrecognisable.
    Unknown,
}

/// Why a usable backup is a poorer choice than an older one, least reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    /// The distribution's own restore would not take it.
    Incomplete,
    /// It holds nothing newer than an earlier backup.
    NotNewer,
    /// The API server cannot read one of its objects.
    Undecodable,
    Collapsed,
}

/// The facts about a backup that are needed to compare it with others.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Its revision.
    pub revision: i64,
    /// For a delta, the first revision in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_revision: Option<i64>,
    /// Live keys, v2 keys included. Unknown for a delta.
    #[schemars(extend("nullable" = true))]
    pub keys: Option<u64>,
    /// How many of the keys have a lease.
    #[schemars(extend("nullable" = true))]
    pub leased_keys: Option<u64>,
    /// The last entry that it has applied.
    #[schemars(extend("nullable" = true))]
    pub raft_index: Option<u64>,
    /// The minor version of etcd that wrote it.
    #[schemars(extend("nullable" = true))]
    pub etcd_version: Option<String>,
    /// The members that it lists.
    #[schemars(with = "Vec<crate::Hex>")]
    pub member_ids: BTreeSet<String>,
    /// The encryption keys in use, as `provider:name`. For a delta, those of its whole chain.
    pub encryption_keys: BTreeSet<String>,
}

/// Something in the store that is not a backup.
#[derive(Debug, Serialize, JsonSchema)]
pub struct OtherFile {
    /// Where it is.
    pub path: String,
    /// What it is.
    pub description: String,
    /// Whether it belongs to a distribution's layout.
    pub expected: bool,
}

fn rfc3339<S: Serializer>(time: &(impl Into<Option<Timestamp>> + Copy), serializer: S) -> Result<S::Ok, S::Error> {
    (*time).into().map(|time| format!("{time:.0}")).serialize(serializer)
}
