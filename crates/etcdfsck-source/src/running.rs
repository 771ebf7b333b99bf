//! Whether an etcd holds a file. Neither probe waits, and the two kinds of lock cannot see each other.

use std::fs::{File, TryLockError};

/// bbolt's lock on `db`, and etcd 2.3's on its segments. Readers share it, and so does our own writer.
pub(crate) fn is_flocked(file: &File) -> bool {
    let probe = file.try_lock_shared();
    if probe.is_ok() {
        // Closing the file would release it too.
        let _ = file.unlock();
    }
    matches!(probe, Err(TryLockError::WouldBlock))
}

/// etcd 3's lock on its segments. This only asks; it takes nothing.
pub(crate) fn is_write_locked(file: &File) -> bool {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    matches!(fcntl_getlk(file, &Flock::from(FlockType::ReadLock)), Ok(Some(_)))
}
