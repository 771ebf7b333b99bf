//! Private directories for unpacked and downloaded copies, which hold a cluster's secrets.
//!
//! A directory goes away when it is dropped, when the program is told to stop ([`crate::interrupt`]), or, after a
//! `kill -9`, the next time that the same user needs one.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

const PREFIX: &str = ".etcdfsck-scratch-";

/// A directory is locked just after it is made, so a young one may be in use although nobody holds it.
const GRACE: Duration = Duration::from_secs(60);

/// Left free on the scratch file system, which etcd may be sharing.
const RESERVE: u64 = 128 << 20;

/// Smaller copies are not worth refusing, and fit where the whole file system is smaller than the reserve.
pub(crate) const SMALL: u64 = 16 << 20;

static IN_USE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A directory of mode 0700 that is removed with everything in it when dropped.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Makes one under `TMPDIR`.
    pub fn new() -> io::Result<Self> {
        static SWEEP: Once = Once::new();
        let parent = std::env::temp_dir();
        SWEEP.call_once(|| remove_abandoned(&parent));
        Self::create(&parent)
    }

    /// Makes one in `parent`, from where finished work can be renamed into place.
    pub fn inside(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        Self::create(parent)
    }

    fn create(parent: &Path) -> io::Result<Self> {
        let mut in_use = in_use();
        let dir =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let lock = File::open(dir.path())?;
        // Where a file system cannot lock, the sweep cannot either, and leaves the directory alone.
        let _ = lock.try_lock();
        let path = dir.keep();
        in_use.push(path.clone());
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        in_use().retain(|path| *path != self.path);
    }
}

/// Fails unless `file` can grow by `bytes` without taking the last of its file system.
pub(crate) fn require_reserve(file: &File, bytes: u64) -> io::Result<()> {
    let space = rustix::fs::fstatvfs(file)?;
    if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < RESERVE.saturating_add(bytes) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the file system is nearly full"));
    }
    Ok(())
}

/// The same, for a new copy of `bytes`.
pub fn require_room(file: &File, bytes: u64) -> io::Result<()> {
    if bytes > SMALL { require_reserve(file, bytes) } else { Ok(()) }
}

/// Removes every one in use. No thread can make another while the result is held.
pub(crate) fn remove_all() -> impl Sized {
    let in_use = in_use();
    for path in in_use.iter() {
        // Another thread may still be adding files.
        let _ = (0..8).find(|_| fs::remove_dir_all(path).is_ok());
    }
    in_use
}

fn in_use() -> MutexGuard<'static, Vec<PathBuf>> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_old_and_ours = || {
            entry.metadata().is_ok_and(|meta| {
                meta.is_dir()
                    && meta.uid() == rustix::process::geteuid().as_raw()
                    && meta.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
            })
        };
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && is_old_and_ours()
            && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn is_private_and_goes_when_dropped() {
        let scratch = Scratch::new().unwrap();
        let path = scratch.path().to_owned();
        fs::write(path.join("db"), "secret").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o700);
        drop(scratch);
        assert!(!path.exists());
    }

    #[test]
    fn only_what_a_killed_run_left_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let held = Scratch::inside(parent.path()).unwrap();
        let [abandoned, young, unrelated] =
            [format!("{PREFIX}old"), format!("{PREFIX}young"), "other".into()].map(|name| parent.path().join(name));
        for dir in [&abandoned, &young, &unrelated] {
            fs::create_dir(dir).unwrap();
        }
        for dir in [held.path(), &abandoned, &unrelated] {
            File::open(dir).unwrap().set_modified(SystemTime::now() - 2 * GRACE).unwrap();
        }
        Scratch::inside(parent.path()).unwrap();
        assert!(!abandoned.exists());
        assert!(held.path().exists() && young.exists() && unrelated.exists());
    }
}
