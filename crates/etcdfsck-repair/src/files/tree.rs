//! A file, or a directory with all that is in it. No function here follows a link or crosses a mount point.

use std::fs::{self, Metadata};
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::contents::{self, Digest};
use super::stored::StoredPath;
use super::{Mount, below};
use crate::error::{During, Error, Result};

/// What one more directory entry may cost.
pub const BLOCK: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the root of the tree, whose own path is empty.
    pub path: StoredPath,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    File(Digest),
    Directory,
    Link(StoredPath),
}

/// Relative paths, each directory before its contents.
pub fn walk(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mount = Mount::of(super::parent(root))?;
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let path = below(root, &relative);
        let status = path.symlink_metadata().during("examine", &path)?;
        if status.is_dir() {
            if Mount::of(&path)? != mount {
                return Err(Error::unusable(&path, "is a mount point"));
            }
            pending.extend(super::children(&path)?.iter().rev().map(|child| relative.join(super::name(child))));
        }
        found.push((relative, status));
    }
    Ok(found)
}

pub fn describe(root: &Path) -> Result<Vec<Entry>> {
    let describe_one = |(relative, status): (PathBuf, Metadata)| {
        let path = below(root, &relative);
        let kind = if status.is_file() { Kind::File(contents::digest(&path)?) } else { other_kind(&path, &status)? };
        Ok(Entry { path: StoredPath(relative), kind, attributes: Attributes::of(&path)? })
    };
    walk(root)?.into_iter().map(describe_one).collect()
}

fn other_kind(path: &Path, status: &Metadata) -> Result<Kind> {
    if status.is_dir() {
        Ok(Kind::Directory)
    } else if status.is_symlink() {
        Ok(Kind::Link(StoredPath(fs::read_link(path).during("read", path)?)))
    } else {
        Err(Error::unusable(path, "not a file, a directory or a link"))
    }
}

/// Copies the contents and describes the original; [`restore_attributes`] does the rest.
pub fn copy(from: &Path, to: &Path) -> Result<Vec<Entry>> {
    let copy_one = |(relative, status): (PathBuf, Metadata)| {
        let (from, to) = (below(from, &relative), below(to, &relative));
        let kind = if status.is_file() { Kind::File(contents::copy(&from, &to)?) } else { other_kind(&from, &status)? };
        match &kind {
            Kind::File(_) => {}
            Kind::Directory => super::create_private_dirs(&to)?,
            Kind::Link(target) => symlink(&**target, &to).during("create", &to)?,
        }
        super::sync_dir(super::parent(&to))?;
        Ok(Entry { path: StoredPath(relative), kind, attributes: Attributes::of(&from)? })
    };
    walk(from)?.into_iter().map(copy_one).collect()
}

pub fn restore_attributes(root: &Path, entries: &[Entry]) -> Result<()> {
    entries.iter().rev().try_for_each(|Entry { path, kind, attributes }| {
        let path = below(root, path);
        match kind {
            Kind::Link(_) => {
                lchown(&path, Some(attributes.uid), Some(attributes.gid)).during("set the owner of", &path)
            }
            _ => attributes.give_to(&super::open(&path)?, &path),
        }
    })
}

/// Whether `root` holds these names and bytes, and no others.
pub fn matches(root: &Path, entries: &[Entry]) -> Result<bool> {
    let contents = |entry: &Entry| (entry.path.clone(), entry.kind.clone());
    Ok(super::exists(root)? && describe(root)?.iter().map(contents).eq(entries.iter().map(contents)))
}

/// The room that [`copy`] needs at most.
pub fn copied_size(root: &Path) -> Result<u64> {
    walk(root)?.iter().try_fold(0u64, |total, (relative, status)| {
        let size = if status.is_file() { contents::copied_size(&below(root, relative))? } else { 0 };
        Ok(total.saturating_add(size).saturating_add(BLOCK))
    })
}

/// Removes whatever is at `root`, if anything.
pub fn remove(root: &Path) -> Result<()> {
    match super::status(root)? {
        None => return Ok(()),
        Some(status) if status.is_dir() => {
            walk(root)?;
            fs::remove_dir_all(root).during("remove", root)?;
        }
        Some(_) => fs::remove_file(root).during("remove", root)?,
    }
    super::sync_dir(super::parent(root))
}
