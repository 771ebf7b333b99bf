//! The small files that kops's etcd-manager keeps beside its backups.

use serde::Deserialize;

use super::split_key;

pub const DATA_FILE: &str = "etcd.backup.gz";
pub const META_FILE: &str = "_etcd_backup.meta";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// The wanted size and version of the cluster.
    Spec,
    /// Without this marker, etcd-manager replaces the cluster with an empty one.
    Created,
    /// A command that is yet to be carried out.
    Command,
}

impl Control {
    pub(super) fn of(key: &str) -> Option<Self> {
        let (directory, file) = split_key(key);
        let (above, parent) = split_key(directory);
        match (split_key(above).1, parent, file) {
            (_, "control", "etcd-cluster-spec") => Some(Self::Spec),
            (_, "control", "etcd-cluster-created") => Some(Self::Created),
            ("control", _, "_command.json") => Some(Self::Command),
            _ => None,
        }
    }
}

/// The fields that matter in a meta or control file. All are JSON objects.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub restore_backup: Option<RestoreBackup>,
}

#[derive(Debug, Deserialize)]
pub struct RestoreBackup {
    /// The name of the backup's directory.
    #[serde(default)]
    pub backup: String,
}

impl Record {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}
