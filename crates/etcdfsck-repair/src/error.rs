use std::io;
use std::path::{Path, PathBuf};

use nix::libc;

use crate::refusal::{Refusal, RefusalKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a write did not happen. The directory is as it was, except after [`Error::Unfinished`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is in use by a running etcd or another tool; stop it first", .0.display())]
    InUse(PathBuf),
    #[error("{} is in use by another run of etcdfsck; wait until that run has ended", .0.display())]
    Busy(PathBuf),
    #[error("the write was interrupted and cancelled; it changed nothing")]
    Interrupted,
    #[error("{}: {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
    #[error("{}", .0.reason)]
    Refused(Refusal),
    #[error(transparent)]
    Source(#[from] etcdfsck_source::SourceError),
    #[error("{0}. The write is unfinished, and etcd will refuse to start: fix the cause and run this command again")]
    Unfinished(Box<Error>),
}

impl Error {
    pub(crate) fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.into() }
    }

    /// A disk that fills up before anything has changed is the same refusal as one that was full from the start.
    pub(crate) fn full_disk_as_refusal(self) -> Self {
        match &self {
            Self::Io { cause, .. }
                if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                Self::Refused(Refusal::new(RefusalKind::NoSpace, format!("The disk is full: {self}.")))
            }
            _ => self,
        }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => "; run this as root, or as the owner of the files and in their group",
        Some(libc::EIO | libc::EROFS) => "; write the result to another disk with --out",
        _ => "",
    }
}

/// Names the operation and the file in an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
