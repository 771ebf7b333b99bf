//! `prune`, `shrink` and `space`.

mod distributions;
mod prune;
mod shrink;
mod space;

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Result, files};

/// Makes `member` a directory with a `snapshot save` file for its backend, as a script that copies `db` would leave.
fn copy_from_backup(backup: &Path, member: &Path) -> Result<()> {
    let db = member.join("snap/db");
    fs::create_dir_all(member.join("snap"))?;
    files::sparse_copy(backup, &db)?;
    files::truncate(&db, backup.metadata()?.len() - 32)
}

/// Writes a small file that is not etcd's, with the directories above it.
fn touch(path: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().expect("it is in scratch space"))?;
    Ok(fs::write(path, "made up\n")?)
}
