//! etcd's two locks: `flock` on `db`, and open-file-description locks on WAL segments (`flock` in 2.3).
//!
//! They are held shared. That keeps etcd out, since it needs them exclusively, and lets our own readers in.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::error::{During, Error, Result};
use crate::files;
use crate::layout::Layout;

/// Released when dropped.
pub(crate) struct Locks {
    held: Vec<File>,
    dirs: Vec<PathBuf>,
}

impl Locks {
    pub fn take(layout: &Layout) -> Result<Self> {
        let mut locks = Self { held: vec![exclude_other_runs(layout.data())?], dirs: vec![layout.data().to_owned()] };
        locks.add_member(layout)?;
        Ok(locks)
    }

    /// A further data directory, which need not exist.
    pub fn add_directory(&mut self, layout: &Layout) -> Result<()> {
        if files::exists(layout.data())? && self.dirs.iter().all(|dir| dir != layout.data()) {
            self.held.push(exclude_other_runs(layout.data())?);
            self.dirs.push(layout.data().to_owned());
        }
        self.add_member(layout)
    }

    pub fn add_member(&mut self, layout: &Layout) -> Result<()> {
        let files = layout.member_files()?;
        files
            .iter()
            .filter(|path| is_locked_by_etcd(layout, path) && path.is_file())
            .try_for_each(|path| self.add(path))
    }

    /// Takes both kinds of lock, which follow the file through a rename.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let file = files::open(&files::resolve(path)?)?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(path.to_owned())),
            other => other.during("lock", path)?,
        }
        let whole_file =
            libc::flock { l_type: libc::F_RDLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file)) {
            // Where the kernel lacks these locks, etcd falls back to `flock`.
            Ok(_) | Err(Errno::EINVAL) => {}
            Err(Errno::EAGAIN | Errno::EACCES) => return Err(Error::InUse(path.to_owned())),
            Err(error) => return Err(error).during("lock", path),
        }
        self.held.push(file);
        Ok(())
    }
}

/// There can be more `.snap` files than a process may have open.
pub(crate) fn is_locked_by_etcd(layout: &Layout, path: &Path) -> bool {
    layout.is_read_by_etcd(path) && path.extension().is_none_or(|extension| extension != "snap")
}

/// A lock on the directory itself, which etcd ignores. It lasts until the file is closed.
pub(crate) fn exclude_other_runs(dir: &Path) -> Result<File> {
    let file = files::open(dir)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::Busy(dir.to_owned())),
        other => other.during("lock", dir).map(|()| file),
    }
}
