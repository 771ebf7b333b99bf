//! File operations that keep what matters about a file, and say which one failed.

pub mod attributes;
pub mod contents;
pub mod sealed;
pub mod stored;
pub mod tree;
pub mod write_behind;

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, StatxFlags};

use crate::error::{During, Result};

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Describes the entry itself, not what a link points to. Unlike `Path::exists`, an I/O error is no absence.
pub fn status(path: &Path) -> Result<Option<Metadata>> {
    if_present(fs::symlink_metadata(path)).during("examine", path)
}

pub fn exists(path: &Path) -> Result<bool> {
    Ok(status(path)?.is_some())
}

/// The entries of a directory in name order; none if it is missing.
pub fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(dir)).during("list", dir)?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().during("list", dir)?;
    paths.sort();
    Ok(paths)
}

pub fn parent(path: &Path) -> &Path {
    // The parent of a bare name is the empty path, which cannot be opened.
    path.parent().map_or(path, |parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}

pub fn name(path: &Path) -> &Path {
    Path::new(path.file_name().unwrap_or_default())
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut longer = path.as_os_str().to_owned();
    longer.push(suffix);
    longer.into()
}

/// `root.join(relative)`, without the trailing slash that an empty `relative` would leave.
pub fn below(root: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { root.to_owned() } else { root.join(relative) }
}

/// An absolute path with the links resolved in as much of it as exists.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).during("resolve", path)?;
    for ancestor in path.ancestors() {
        if let Some(real) = if_present(fs::canonicalize(ancestor)).during("resolve", ancestor)? {
            return Ok(below(&real, path.strip_prefix(ancestor).unwrap_or(&path)));
        }
    }
    Ok(path)
}

/// The directories that must be made for `dir` to exist, outermost first.
pub fn missing_dirs(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut missing = Vec::new();
    for ancestor in dir.ancestors() {
        if exists(ancestor)? {
            break;
        }
        missing.insert(0, ancestor.to_owned());
    }
    Ok(missing)
}

pub fn nearest_existing(path: &Path) -> Result<PathBuf> {
    Ok(missing_dirs(path)?.first().map_or(path, |outermost| parent(outermost)).to_owned())
}

/// Identifies a mount. Two bind mounts of one device differ, and nothing can be renamed between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mount {
    device: u64,
    id: Option<u64>,
}

impl Mount {
    /// The mount that holds `path`, or would hold it once made.
    pub fn of(path: &Path) -> Result<Self> {
        let path = nearest_existing(path)?;
        let device = fs::symlink_metadata(&path).during("examine", &path)?.dev();
        let id = match rustix::fs::statx(CWD, &path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID) {
            Ok(status) => (status.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(status.stx_mnt_id),
            Err(rustix::io::Errno::NOSYS) => None,
            Err(error) => return Err(error).during("examine", &path),
        };
        Ok(Self { device, id })
    }
}

pub fn options_without_following() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).mode(0o600).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed());
    options
}

pub fn open(path: &Path) -> Result<File> {
    options_without_following().open(path).during("open", path)
}

pub fn create(path: &Path) -> Result<File> {
    options_without_following().write(true).create_new(true).open(path).during("create", path)
}

pub fn create_with(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = create(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).during("write", path)?;
    sync_dir(parent(path))
}

/// Makes a directory and its missing parents, durably and for their owner alone.
pub fn create_private_dirs(dir: &Path) -> Result<()> {
    for missing in missing_dirs(dir)? {
        DirBuilder::new().mode(0o700).create(&missing).during("create", &missing)?;
        sync_dir(parent(&missing))?;
    }
    Ok(())
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).during("rename", from)?;
    sync_dir(parent(to))?;
    if parent(from) == parent(to) { Ok(()) } else { sync_dir(parent(from)) }
}

pub fn remove_dir_if_empty(dir: &Path) -> Result<()> {
    match if_present(fs::remove_dir(dir)) {
        Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(error).during("remove", dir),
        _ => Ok(()),
    }
}

pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).during("sync", dir)
}
