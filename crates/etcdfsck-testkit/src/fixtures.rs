//! The directories in `testdata`, which real servers wrote. Using them needs no server.

use std::fmt;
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

/// How a recorded member lived. See the constructors of [`Fixture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    WholeLog,
    PurgedLog,
    Cluster,
}

/// One archive in `testdata/recorded`. `Display` gives its name, such as `3.5-purged-log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recording {
    pub series: Series,
    pub shape: Shape,
}

impl Recording {
    pub const CLUSTER_SERIES: [Series; 3] = [Series::V3_4, Series::V3_5, Series::V3_6];

    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for series in Series::ALL {
            all.push(Self { series, shape: Shape::WholeLog });
            all.push(Self { series, shape: Shape::PurgedLog });
            if Self::CLUSTER_SERIES.contains(&series) {
                all.push(Self { series, shape: Shape::Cluster });
            }
        }
        all
    }

    /// Its path under `testdata`.
    pub fn archive(self) -> String {
        format!("recorded/{self}.tar.xz")
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = match self.shape {
            Shape::WholeLog => "whole-log",
            Shape::PurgedLog => "purged-log",
            Shape::Cluster => "cluster",
        };
        write!(formatter, "{}-{shape}", self.series)
    }
}

/// A private copy of a cleanly stopped member, with what it served.
#[derive(Debug)]
pub struct Fixture {
    pub series: Series,
    pub data_dir: PathBuf,
    /// A `snapshot save` of the final state.
    pub backup: PathBuf,
    /// A `snapshot save` from midway, older than the newest raft snapshot.
    pub earlier_backup: PathBuf,
    pub served: Served,
    /// `None` for a sole voter.
    pub peers: Option<Peers>,
    root: TempDir,
}

/// The other two voters, which took a few more writes after member 0 had stopped.
#[derive(Debug)]
pub struct Peers {
    /// Of members 1 and 2.
    pub data_dirs: [PathBuf; 2],
    /// A `snapshot save` of their final state.
    pub later_backup: PathBuf,
    /// The same after a compaction at the newest revision, which `data_dirs` have not seen.
    pub compacted_backup: PathBuf,
    pub served: Served,
}

impl Fixture {
    /// A sole voter after a mixed workload with leases, users (auth is off), a compaction and raft snapshots.
    /// The log is whole.
    pub fn whole_log(series: Series) -> Result<Self> {
        Self::open(Recording { series, shape: Shape::WholeLog })
    }

    /// The same with the first segment purged, so that the oldest rows have no entry: the usual production directory.
    pub fn purged_log(series: Series) -> Result<Self> {
        Self::open(Recording { series, shape: Shape::PurgedLog })
    }

    /// Member 0 of three voters, each with a purged log. Only for [`Recording::CLUSTER_SERIES`].
    pub fn one_of_three(series: Series) -> Result<Self> {
        Self::open(Recording { series, shape: Shape::Cluster })
    }

    pub fn open(recording: Recording) -> Result<Self> {
        Self::at(recording, unpack(&recording.archive())?)
    }

    /// Takes over the directory in which the archive of `recording` lies unpacked.
    pub fn at(recording: Recording, root: TempDir) -> Result<Self> {
        let path = |name| root.path().join(name);
        let mut data_dir = path("data");
        let mut peers = None;
        if recording.shape == Shape::Cluster {
            data_dir = path("member-0");
            peers = Some(Peers {
                data_dirs: [path("member-1"), path("member-2")],
                later_backup: path("later.db"),
                compacted_backup: path("compacted.db"),
                served: read_served(&path("served-later.json"))?,
            });
        }
        Ok(Self {
            series: recording.series,
            data_dir,
            backup: path("backup.db"),
            earlier_backup: path("earlier.db"),
            served: read_served(&path("served.json"))?,
            peers,
            root,
        })
    }

    /// A path beside the data directory, for the test's own files.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }
}

fn read_served(file: &Path) -> Result<Served> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}
