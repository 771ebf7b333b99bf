//! Why a path could not be looked at. Damage is never one of these.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: not an etcd data directory, db, WAL or backup", .0.display())]
    NotEtcd(PathBuf),
    #[error("{}: in use by a running etcd; stop it first", .0.display())]
    InUse(PathBuf),
    #[error("{}: it changes too fast to be read while etcd runs; try again, or name its endpoint", .0.display())]
    Restless(PathBuf),
    #[error("{}: holds {count} backups or data directories ({examples}); unpack it and name one", path.display())]
    Several { path: PathBuf, count: usize, examples: String },
    #[error("{}: holds the snapshots of several clusters; name the directory of one cluster", .0.display())]
    SeveralClusters(PathBuf),
}

impl SourceError {
    pub fn io(path: &Path, error: io::Error) -> Self {
        Self::Io { path: path.to_owned(), error }
    }
}
