//! The store of kOps' etcd-manager: its backups, and the small files that steer it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Object, Store, join_key, split_key};

pub const DATA_FILE: &str = "etcd.backup.gz";
pub const META_FILE: &str = "_etcd_backup.meta";
pub const MARKER: &str = "control/etcd-cluster-created";
pub const SPEC: &str = "control/etcd-cluster-spec";
/// A real meta or control file takes a few hundred bytes.
pub const MAX_RECORD_LEN: u64 = 1 << 20;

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
    #[serde(flatten)]
    pub spec: Spec,
}

/// The cluster that is wanted. In a meta file, the version is the one that wrote the backup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub member_count: usize,
    pub etcd_version: String,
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

/// One cluster's store, as etcd-manager reads it when it starts.
pub struct ManagerStore {
    /// As the operator named it.
    pub name: PathBuf,
    /// The size of the marker that the cluster exists, if it is there.
    pub marker: Option<u64>,
    pub spec: Option<Spec>,
    /// Oldest first.
    pub commands: Vec<Command>,
    /// Oldest first.
    pub backups: Vec<Backup>,
    store: Box<dyn Store>,
}

pub struct Command {
    pub key: String,
    /// `None` if the file cannot be understood.
    pub restores: Option<String>,
}

pub struct Backup {
    /// Of its directory.
    pub name: String,
    pub has_data: bool,
    meta: Option<Object>,
}

impl ManagerStore {
    /// `None` if there are files in it, and none of them is etcd-manager's.
    pub fn open(location: &Path) -> io::Result<Option<Self>> {
        let store = super::open(location)?;
        let mut listing = store.list()?;
        if let Some((key, reason)) = listing.unreadable.iter().find(|(key, _)| key.starts_with("control")) {
            return Err(io::Error::other(format!("{key}: {reason}")));
        }
        listing.objects.sort_by(|a, b| a.key.cmp(&b.key));
        let (name, commands, backups) = (location.to_owned(), Vec::new(), Vec::new());
        let mut found = Self { name, marker: None, spec: None, commands, backups, store };
        let mut is_managed = listing.objects.is_empty();
        for object in listing.objects {
            is_managed |= found.add(object)?;
        }
        Ok(is_managed.then_some(found))
    }

    /// Whether the object is one of this cluster's.
    fn add(&mut self, object: Object) -> io::Result<bool> {
        match object.key.split('/').collect::<Vec<_>>()[..] {
            _ if object.key == MARKER => self.marker = Some(object.size),
            _ if object.key == SPEC => self.spec = self.record(&object)?.map(|record| record.spec),
            ["control", _, "_command.json"] => {
                let restores = self.record(&object)?.and_then(|record| record.restore_backup).map(|it| it.backup);
                self.commands.push(Command { key: object.key, restores });
            }
            [name, file @ (DATA_FILE | META_FILE)] => {
                let known = self.backups.pop_if(|backup| backup.name == name);
                let mut backup = known.unwrap_or(Backup { name: name.to_owned(), has_data: false, meta: None });
                if file == DATA_FILE {
                    backup.has_data = true;
                } else {
                    backup.meta = Some(object);
                }
                self.backups.push(backup);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn record(&self, object: &Object) -> io::Result<Option<Record>> {
        let mut bytes = Vec::new();
        self.store.read(object)?.take(MAX_RECORD_LEN).read_to_end(&mut bytes)?;
        Ok(Record::parse(&bytes))
    }

    /// The release that wrote a backup. `None` if its meta file is missing or does not say.
    pub fn version_of(&self, backup: &Backup) -> io::Result<Option<String>> {
        let Some(meta) = &backup.meta else { return Ok(None) };
        Ok(self.record(meta)?.map(|record| record.spec.etcd_version).filter(|version| !version.is_empty()))
    }

    pub fn is_empty(&self) -> bool {
        self.marker.is_none() && self.spec.is_none() && self.backups.is_empty()
    }

    pub fn upload(&self, key: &str, file: &Path) -> io::Result<()> {
        self.store.upload(key, file)
    }

    pub fn path_of(&self, backup: &Backup) -> PathBuf {
        self.locate(&join_key(&backup.name, DATA_FILE))
    }

    pub fn locate(&self, key: &str) -> PathBuf {
        self.store.locate(key).into()
    }
}
