//! Where the parts of one data directory are.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use etcdfsck_source::{Files, SourceError};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files::{self, stored::StoredPath};

/// Where a change happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A name in `member/snap`.
    Snap(OsString),
    /// A name in the WAL directory, wherever that is.
    Wal(OsString),
    /// Any other path: absolute, or relative to the data directory.
    Other(PathBuf),
}

impl Place {
    pub fn db() -> Self {
        Self::snap("db")
    }

    pub fn snap(name: impl Into<OsString>) -> Self {
        Self::Snap(name.into())
    }

    pub fn wal(name: impl Into<OsString>) -> Self {
        Self::Wal(name.into())
    }
}

/// Absolute paths with their links resolved. Any but the data directory may be missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    data: StoredPath,
    member: StoredPath,
    snap: StoredPath,
    wal: StoredPath,
}

impl Layout {
    /// `dir` is a data directory or its `member`.
    pub fn new(dir: &Path, wal_dir: Option<&Path>) -> Result<Self> {
        let dir = files::resolve(dir)?;
        let holds = |name| files::exists(&dir.join(name));
        let is_member = !holds("member")? && (holds("snap")? || holds("wal")?);
        let member = if is_member { dir.clone() } else { files::resolve(&dir.join("member"))? };
        let data = if is_member && dir.ends_with("member") { files::parent(&dir) } else { &dir };
        Ok(Self {
            data: data.into(),
            snap: StoredPath(files::resolve(&member.join("snap"))?),
            wal: StoredPath(files::resolve(wal_dir.unwrap_or(&member.join("wal")))?),
            member: StoredPath(member),
        })
    }

    /// The usual layout, for a directory yet to be made.
    pub(crate) fn under(data: &Path) -> Self {
        let at = |relative| StoredPath(data.join(relative));
        Self { data: data.into(), member: at("member"), snap: at("member/snap"), wal: at("member/wal") }
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    pub fn member(&self) -> &Path {
        &self.member
    }

    pub fn snap(&self) -> &Path {
        &self.snap
    }

    pub fn wal(&self) -> &Path {
        &self.wal
    }

    pub fn db(&self) -> PathBuf {
        self.snap.join("db")
    }

    pub fn open(&self) -> Result<Files, SourceError> {
        Files::open(self.data(), Some(self.wal()))
    }

    pub fn default_undo_dir(&self) -> PathBuf {
        files::with_suffix(&self.data, ".undo")
    }

    pub(crate) fn path_of(&self, place: &Place) -> Result<PathBuf> {
        let path = match place {
            Place::Snap(name) => self.snap.join(name),
            Place::Wal(name) => self.wal.join(name),
            Place::Other(path) => self.data.join(path),
        };
        let name = path.file_name().ok_or_else(|| Error::unusable(&path, "not the name of a file"))?;
        Ok(files::resolve(files::parent(&path))?.join(name))
    }

    /// Whether `path` lies directly in the snap or the WAL directory.
    pub(crate) fn is_member_file(&self, path: &Path) -> bool {
        [self.snap(), self.wal()].contains(&files::parent(path))
    }

    /// Whether what etcd serves can depend on this file.
    pub(crate) fn is_read_by_etcd(&self, path: &Path) -> bool {
        let name = files::name(path).as_os_str().as_bytes();
        let dir = files::parent(path);
        (dir == self.wal() && name.ends_with(b".wal"))
            || (dir == self.snap() && (name == b"db" || name.ends_with(b".snap") || name.ends_with(b".snap.db")))
    }

    /// The regular files and links in the snap and WAL directories.
    pub(crate) fn member_files(&self) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in [files::children(self.snap())?, files::children(self.wal())?].concat() {
            if files::status(&path)?.is_some_and(|status| status.is_file() || status.is_symlink()) {
                found.push(path);
            }
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// Where the same path lies in `other`, if it is inside this layout.
    pub(crate) fn counterpart(&self, path: &Path, other: &Self) -> Option<PathBuf> {
        [(&self.wal, &other.wal), (&self.snap, &other.snap), (&self.member, &other.member), (&self.data, &other.data)]
            .into_iter()
            .find_map(|(from, to)| Some(files::below(to, path.strip_prefix(&**from).ok()?)))
    }

    /// This layout, with the separate WAL directory that `earlier` had if none is named now.
    pub(crate) fn remembering_wal_of(&self, earlier: &Self) -> Self {
        let forgotten = self.data == earlier.data && *self.wal == *self.member.join("wal");
        Self { wal: if forgotten { &earlier.wal } else { &self.wal }.clone(), ..self.clone() }
    }

    /// Finds today's place for a path that was recorded under `earlier`: a directory may be moved, copied or mounted
    /// elsewhere between two runs. A copy must never reach into the original's surroundings.
    pub(crate) fn relocate(&self, path: &mut StoredPath, earlier: &Self) -> Result<()> {
        if path.components().any(|component| component == Component::ParentDir) {
            return Err(Error::unusable(path, "not a path that etcdfsck records"));
        }
        if let Some(moved) = earlier.counterpart(path, self) {
            path.0 = moved;
        } else if let Ok(relative) = path.strip_prefix(earlier.default_undo_dir()) {
            path.0 = files::below(&self.default_undo_dir(), relative);
        } else if self.data != earlier.data {
            let problem = format!(
                "belongs to a write that was made at {}; move the directory back there",
                earlier.data.display()
            );
            return Err(Error::unusable(path, problem));
        }
        Ok(())
    }
}
