//! The directories in `testdata`, which real servers wrote. Using them needs no server.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use liblzma::read::XzDecoder;
use tempfile::TempDir;

use crate::{Series, Served, scratch};

/// The path of a file or directory under `testdata`.
pub fn testdata(relative: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in crates/");
    workspace.join("testdata").join(relative)
}

/// Unpacks a `.tar.xz` under `testdata` into scratch space, owned by the present user.
pub fn unpack(relative: &str) -> Result<TempDir> {
    let (archive, target) = (testdata(relative), scratch()?);
    let file = File::open(&archive).with_context(|| archive.display().to_string())?;
    tar::Archive::new(XzDecoder::new(file)).unpack(target.path())?;
    Ok(target)
}

/// Unpacks `openshift3`, `bootstrap`, `migration` or `etcd2`, into a subdirectory of that name.
/// `testdata/README.md` says what they hold.
pub fn sample(name: &str) -> Result<TempDir> {
    unpack(&format!("samples/{name}.tar.xz"))
}

/// A private copy of a cleanly stopped sole voter, with what it served.
#[derive(Debug)]
pub struct Fixture {
    pub series: Series,
    pub data_dir: PathBuf,
    /// A `snapshot save` of the final state.
    pub backup: PathBuf,
    /// A `snapshot save` from midway, older than the newest raft snapshot.
    pub earlier_backup: PathBuf,
    pub served: Served,
    root: TempDir,
}

impl Fixture {
    /// A mixed workload with leases, users (auth is off), a compaction and raft snapshots; the log is whole.
    pub fn whole_log(series: Series) -> Result<Self> {
        Self::open(series, "whole-log")
    }

    /// The same with the first segment purged, so that the oldest rows have no entry: the usual production directory.
    pub fn purged_log(series: Series) -> Result<Self> {
        Self::open(series, "purged-log")
    }

    /// A path beside the data directory, for the test's own files.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn open(series: Series, shape: &str) -> Result<Self> {
        let root = unpack(&format!("recorded/{series}-{shape}.tar.xz"))?;
        let path = |name| root.path().join(name);
        let served = serde_json::from_slice(&fs::read(path("served.json"))?)?;
        Ok(Self {
            series,
            data_dir: path("data"),
            backup: path("backup.db"),
            earlier_backup: path("earlier.db"),
            served,
            root,
        })
    }
}
