//! Volumes and stores that the real etcd-manager and Gardener wrote. `testdata/specimens/README.md` says what each is.

mod copies;
mod gardener;
pub mod manager;
mod repair;
mod restore;
mod stores;
mod verify;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use etcdfsck_testkit::fixtures::testdata;
use etcdfsck_testkit::{KeyValue, Result, output, scratch};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::run::Run;

/// The cluster from which the `manager-one` family of specimens descends.
pub const FIRST_TOKEN: &str = "vqojFjWQRxwit4NZ6A1e9Q";

pub struct Specimen {
    root: PathBuf,
    _scratch: TempDir,
}

impl Specimen {
    pub fn unpack(name: &str) -> Result<Self> {
        // The tar crate does not know this form of sparse files.
        let (scratch, archive) = (scratch()?, testdata(&format!("specimens/{name}.tar.xz")));
        output(Command::new("tar").args(["--no-same-owner", "-xf"]).arg(archive).current_dir(scratch.path()))?;
        Ok(Self { root: scratch.path().join(name), _scratch: scratch })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn volume(&self) -> PathBuf {
        self.path("vol-a")
    }

    pub fn volumes(&self) -> [PathBuf; 3] {
        ["vol-a", "vol-b", "vol-c"].map(|name| self.path(name))
    }

    pub fn store(&self) -> PathBuf {
        self.path("store")
    }

    /// The folder of etcd-manager's first backup at this time of day.
    pub fn backup(&self, time: &str) -> PathBuf {
        let mut folders: Vec<_> = fs::read_dir(self.store()).unwrap().map(|entry| entry.unwrap().path()).collect();
        folders.sort();
        folders.into_iter().find(|path| path.to_string_lossy().contains(&format!("T{time}Z"))).expect(time)
    }

    /// What the real server served.
    pub fn expected(&self) -> Result<Vec<String>> {
        lines(&self.path("expected-keys.txt"))
    }
}

pub fn lines(file: &Path) -> Result<Vec<String>> {
    Ok(fs::read_to_string(file)?.lines().map(str::to_owned).collect())
}

/// As in `expected-keys.txt`.
pub fn listed(keys: &[KeyValue]) -> Vec<String> {
    let line = |KeyValue { key, value, create_revision, mod_revision, version, lease }: &KeyValue| {
        let hash: String = Sha256::digest(value)[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("\"{}\" {hash} c={create_revision} m={mod_revision} v={version} l={lease:x}", key.escape_ascii())
    };
    keys.iter().filter(|row| row.key != b"/write-probe").map(line).collect()
}

/// The names of the keys in all losses of a plan.
pub fn lost_keys(run: &Run) -> Vec<String> {
    let plan = run.json();
    let keys = plan["losses"].as_array().unwrap().iter().flat_map(|loss| loss["keys"].as_array().unwrap());
    keys.map(|key| key["key"].as_str().unwrap().to_owned()).collect()
}
