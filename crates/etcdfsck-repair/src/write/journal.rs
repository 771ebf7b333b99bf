//! The swap, and how it survives being stopped at any point.
//!
//! 1. The journal is written as `intent`. It lists all that will be made, so a later run can sweep it away.
//! 2. New files are staged and old ones saved. The directory is still wholly old.
//! 3. The fence goes up: an entry in the WAL directory that every etcd takes for a segment and cannot open.
//! 4. The journal becomes `committed`. From here the only way is forward, and every action can be repeated.
//! 5. The journal becomes `done`, the fence comes down and the rest is swept away.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Request;
use crate::error::{During, Error, Result};
use crate::files::{self, sealed::Sealed, stored::StoredPath, tree};
use crate::layout::Layout;
use crate::locks::{Locks, is_locked_by_etcd};

/// Too short to hold bbolt's magic number, yet not empty, which bbolt would take for a new database.
const SPOILED_DB_LENGTH: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Intent,
    Committed,
    Done,
}

impl Phase {
    fn file(self, layout: &Layout) -> PathBuf {
        work_dir(layout).join(match self {
            Self::Intent => "intent",
            Self::Committed => "committed",
            Self::Done => "done",
        })
    }
}

/// etcd ignores whatever else is in `member`.
pub(crate) fn work_dir(layout: &Layout) -> PathBuf {
    layout.member().join("etcdfsck.work")
}

pub(crate) fn fence(layout: &Layout) -> PathBuf {
    layout.wal().join(etcdfsck_source::FENCE)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Journal {
    pub request: Request,
    pub layout: Layout,
    pub actions: Vec<Action>,
    /// The undo record under construction, and its name once whole.
    pub publish: Option<(StoredPath, StoredPath)>,
    /// The undo record that this write uses up, and its name while it is deleted.
    pub retire: Option<(StoredPath, StoredPath)>,
    /// Removed at the end, whichever way it went.
    pub scratch: Vec<StoredPath>,
    /// Directories to remove at the end if they are empty, outermost first.
    pub spare_dirs: Vec<StoredPath>,
}

impl Sealed for Journal {
    const KIND: &str = "etcdfsck-journal";
    const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Replace { target: StoredPath, with: StoredPath, old_inode: Option<u64> },
    MoveAway { target: StoredPath, to: StoredPath },
    Delete { target: StoredPath },
}

impl Action {
    pub fn target(&self) -> &Path {
        let (Self::Replace { target, .. } | Self::MoveAway { target, .. } | Self::Delete { target }) = self;
        target
    }

    fn is_pending(&self) -> Result<bool> {
        let Self::Replace { target, with, old_inode } = self else { return files::exists(self.target()) };
        if files::exists(with)? {
            return Ok(true);
        }
        // An etcd that ran into the fence may have set aside a damaged `.snap` that `undo` had just put back.
        let arrived = match files::status(target)? {
            Some(status) => Some(status.ino()) != *old_inode,
            None => files::exists(&files::with_suffix(target, ".broken"))?,
        };
        if arrived { Ok(false) } else { Err(Error::unusable(with, "this staged file is gone; is its disk mounted?")) }
    }

    fn perform(&self) -> Result<()> {
        match self {
            Self::Replace { target, with, .. } => files::rename(with, target),
            Self::MoveAway { target, to } => files::rename(target, to),
            Self::Delete { target } => tree::remove(target),
        }
    }
}

impl Journal {
    /// What an earlier run has left, with its paths as they are today.
    pub fn find(layout: &Layout) -> Result<Option<(Self, Phase)>> {
        for phase in [Phase::Committed, Phase::Done, Phase::Intent] {
            let path = phase.file(layout);
            if files::exists(&path)? {
                return match Self::read(&path)? {
                    Some(journal) => Ok(Some((journal.relocated(layout)?, phase))),
                    // Nothing is made until the intent is whole.
                    None if phase == Phase::Intent => Ok(None),
                    None => Err(Error::unusable(&path, "the journal of an unfinished write is damaged")),
                };
            }
        }
        Ok(None)
    }

    fn relocated(mut self, layout: &Layout) -> Result<Self> {
        let layout = layout.remembering_wal_of(&self.layout);
        let mut paths: Vec<&mut StoredPath> = self.scratch.iter_mut().chain(&mut self.spare_dirs).collect();
        paths.extend(self.publish.iter_mut().chain(&mut self.retire).flat_map(|(from, to)| [from, to]));
        for action in &mut self.actions {
            match action {
                Action::Replace { target, with: other, .. } | Action::MoveAway { target, to: other } => {
                    paths.extend([target, other]);
                }
                Action::Delete { target } => paths.push(target),
            }
        }
        paths.into_iter().try_for_each(|path| layout.relocate(path, &self.layout))?;
        Ok(Self { layout, ..self })
    }

    /// For each file of the member and each target, where its future content is now, if it has any.
    pub fn outcome(&self) -> Result<BTreeMap<PathBuf, Option<PathBuf>>> {
        let mut outcome: BTreeMap<_, _> =
            self.layout.member_files()?.into_iter().map(|path| (path.clone(), Some(path))).collect();
        for action in &self.actions {
            let source = if let Action::Replace { with, .. } = action { Some(with.to_path_buf()) } else { None };
            outcome.insert(action.target().to_owned(), source);
        }
        Ok(outcome)
    }

    pub fn begin(&self) -> Result<()> {
        files::create_private_dirs(&work_dir(&self.layout))?;
        self.write(&Phase::Intent.file(&self.layout))
    }

    pub fn is_fenced(&self) -> Result<bool> {
        files::exists(&fence(&self.layout))
    }

    pub fn raise_fence(&self) -> Result<()> {
        files::create_private_dirs(&fence(&self.layout))
    }

    /// Locks each new file that etcd would lock, so that none is ever in place unlocked.
    pub fn lock_incoming(&self, locks: &mut Locks) -> Result<()> {
        for action in &self.actions {
            if let Action::Replace { target, with, .. } = action
                && is_locked_by_etcd(&self.layout, target)
                && files::exists(with)?
            {
                locks.add(with)?;
            }
        }
        Ok(())
    }

    /// The point of no return. On an error it has not been passed.
    pub fn commit(&self) -> Result<()> {
        let intent = Phase::Intent.file(&self.layout);
        fs::rename(&intent, Phase::Committed.file(&self.layout)).during("rename", &intent)
    }

    pub fn roll_forward(&self, locks: &mut Locks) -> Result<()> {
        files::sync_dir(&work_dir(&self.layout))?;
        let db = self.layout.db();
        let mut pending = Vec::new();
        for action in &self.actions {
            if action.is_pending()? {
                pending.push(action);
            }
        }
        // The backend goes first and comes back last, so that an etcd started in between stops before it touches a file.
        pending.sort_by_key(|action| action.target() == db);
        if pending.last().is_some_and(|action| action.target() == db) {
            spoil(&db, locks)?;
        }
        pending.into_iter().try_for_each(Action::perform)?;
        for (from, to) in self.publish.iter().chain(&self.retire) {
            if files::exists(from)? {
                files::rename(from, to)?;
            }
        }
        files::rename(&Phase::Committed.file(&self.layout), &Phase::Done.file(&self.layout))
    }

    pub fn lower_fence(&self) -> Result<()> {
        tree::remove(&fence(&self.layout))
    }

    /// Removes every trace of a write that is done or was never committed.
    pub fn sweep(&self) -> Result<()> {
        self.lower_fence()?;
        self.scratch.iter().try_for_each(|path| tree::remove(path))?;
        let remove_spare_dirs = || self.spare_dirs.iter().rev().try_for_each(|dir| files::remove_dir_if_empty(dir));
        remove_spare_dirs()?;
        tree::remove(&work_dir(&self.layout))?;
        // The journal may have been all that kept a new `member` from being empty.
        remove_spare_dirs()
    }
}

/// An etcd that started meanwhile has the old `db` open and waits for its lock. A rename does not reach it: it would
/// serve the old file beside the new log. So the old inode is made into something that bbolt rejects, in one call.
fn spoil(db: &Path, locks: &mut Locks) -> Result<()> {
    let file = files::options_without_following().write(true).create(true).open(db).during("open", db)?;
    locks.add(db)?;
    file.set_len(SPOILED_DB_LENGTH).during("truncate", db)
}
