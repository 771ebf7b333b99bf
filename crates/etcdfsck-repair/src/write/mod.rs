//! The one writer. A [`Directory`] is locked before it is read; a plan for it becomes a [`Job`], which is then run.

mod draft;
pub(crate) mod edits;
mod elsewhere;
mod in_place;
pub(crate) mod journal;
mod room;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcdfsck_source::interrupt;
use serde::{Deserialize, Serialize};

use self::journal::{Journal, Phase};
pub use self::room::Room;
use crate::error::{Error, Result};
use crate::files::{self, Mount, tree};
use crate::layout::Layout;
use crate::locks::Locks;
use crate::loss::Loss;
use crate::plan::{Change, Plan};
use crate::refusal::{Refusal, RefusalKind};

/// Judges a complete staged data directory, and says what is wrong with it.
pub type Verify<'v> = &'v dyn Fn(&Layout) -> Result<(), String>;

/// The command on whose behalf a write is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Such as `repair` or `member solo`.
    pub command: String,
    /// A digest of its arguments, to tell a second attempt from a new wish.
    arguments: u32,
}

impl Request {
    pub fn new(command: &str, arguments: impl Iterator<Item = OsString>) -> Self {
        let words: Vec<_> = arguments.map(OsString::into_encoded_bytes).collect();
        Self { command: command.to_owned(), arguments: crc32fast::hash(&words.join(&0)) }
    }

    pub(crate) fn is_undo(&self) -> bool {
        self.command == "undo"
    }
}

/// A write that was stopped on its way.
pub struct Interrupted {
    pub request: Request,
    /// Whether it had passed its point of no return, so that the files may be a mixture until it is finished.
    pub is_committed: bool,
    /// Whether it keeps etcd from starting.
    pub is_fenced: bool,
}

/// Where the result and the old files go.
#[derive(Clone, Debug)]
pub enum Destination {
    InPlace {
        undo_dir: PathBuf,
    },
    InPlaceWithoutUndo,
    /// A new data directory; the old one is left alone.
    Elsewhere(PathBuf),
}

/// What a finished write has left for the operator.
#[derive(Debug, Default)]
pub struct Applied {
    pub undo_record: Option<PathBuf>,
    pub losses_file: Option<PathBuf>,
}

/// A data directory that no etcd is using, and none can use until this is dropped.
pub struct Directory {
    layout: Layout,
    locks: Locks,
    seen: Vec<Sighting>,
}

/// Path, inode, length and modification time of a file that etcd reads.
type Sighting = (PathBuf, u64, u64, (i64, i64));

impl Directory {
    /// Takes etcd's locks. It writes nothing.
    pub fn hold(layout: Layout) -> Result<Self> {
        let locks = Locks::take(&layout)?;
        Ok(Self { seen: sightings(&layout)?, layout, locks })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Keeps etcd off a file of another directory as well.
    pub(crate) fn lock_too(&mut self, path: &Path) -> Result<()> {
        self.locks.add(path)
    }

    /// Writes to another directory instead, which need not exist. The first stays locked.
    pub(crate) fn move_to(&mut self, layout: Layout) -> Result<()> {
        if layout != self.layout {
            self.locks.add_directory(&layout)?;
            self.seen = sightings(&layout)?;
            self.layout = layout;
        }
        Ok(())
    }

    /// Keeps etcd and other runs off a whole other directory as well.
    pub(crate) fn lock_directory_too(&mut self, dir: &Path) -> Result<()> {
        self.locks.add_directory(&Layout::new(dir, None)?)
    }

    /// Continues with the separate WAL directory that an earlier write used, if none was named this time.
    pub(crate) fn remember_wal_of(&mut self, earlier: &Layout) -> Result<()> {
        self.layout = self.layout.remembering_wal_of(earlier);
        self.locks.add_member(&self.layout)?;
        self.seen = sightings(&self.layout)?;
        Ok(())
    }

    /// The write that an earlier run did not see through. It writes nothing.
    pub fn interrupted(&self) -> Result<Option<Interrupted>> {
        let Some((journal, phase)) = Journal::find(&self.layout)? else { return Ok(None) };
        let is_fenced = journal.is_fenced()?;
        let interrupted = Interrupted { request: journal.request, is_committed: phase != Phase::Intent, is_fenced };
        Ok((phase != Phase::Done || is_fenced).then_some(interrupted))
    }

    /// Finishes a write that was stopped after its point of no return, or sweeps away one that was stopped before.
    pub fn recover(&mut self) -> Result<Applied> {
        let Some((journal, phase)) = Journal::find(&self.layout)? else {
            if files::exists(&journal::fence(&self.layout))? {
                let problem = "marks an unfinished write, but that write's journal is not in this data directory";
                return Err(Error::unusable(&journal::fence(&self.layout), problem));
            }
            tree::remove(&journal::work_dir(&self.layout))?;
            return Ok(Applied::default());
        };
        if phase == Phase::Committed {
            interrupt::defer();
            if !journal.is_fenced()? {
                let problem = "is gone although its write is unfinished, so etcd may have run on a mix of old and new \
                               files. If the WAL's disk is mounted and etcd has not run, create this directory again \
                               and retry";
                return Err(Error::unusable(&journal::fence(&journal.layout), problem));
            }
            let finished = journal.lock_incoming(&mut self.locks).and_then(|()| journal.roll_forward(&mut self.locks));
            finished.map_err(|error| Error::Unfinished(error.into()))?;
        }
        journal.sweep()?;
        self.remember_wal_of(&journal.layout)?;
        if phase == Phase::Intent {
            return Ok(Applied::default());
        }
        let losses_file = in_place::saved_losses(&journal);
        Ok(Applied { undo_record: journal.publish.map(|(_, record)| record.0), losses_file })
    }

    /// `DIR.undo`, unless that is on another file system, such as a pod's own disk, which may not outlive the run.
    pub fn default_undo_dir(&self) -> Result<Option<PathBuf>> {
        let dir = self.layout.default_undo_dir();
        Ok((Mount::of(&files::resolve(&dir)?)? == Mount::of(self.layout.data())?).then_some(dir))
    }

    /// Works out what `plan` takes and moves its changes into a job. It writes nothing.
    pub fn prepare<'a>(&self, plan: &mut Plan<'a>, request: Request, destination: &Destination) -> Result<Job<'a>> {
        let edits = edits::resolve(std::mem::take(&mut plan.changes), &self.layout)?;
        let losses = losses_document(&plan.losses);
        let is_lossy = losses.is_some();
        let undo_dir = match destination {
            Destination::Elsewhere(out) => {
                let job = elsewhere::Job::new(Some(&self.layout), edits, losses, out)?;
                return Job::new(Work::Elsewhere(job), is_lossy);
            }
            Destination::InPlace { undo_dir } => Some(files::resolve(undo_dir)?),
            Destination::InPlaceWithoutUndo => None,
        };
        let order = in_place::Order { request, voters: plan.voters, losses, undo_dir, undoing: plan.undoing.take() };
        Job::new(Work::InPlace(Box::new(in_place::Job::new(&self.layout, edits, order)?)), is_lossy)
    }

    /// Carries out a job. The old `db` may be truncated, so whatever maps it must not be read afterwards.
    pub fn run(mut self, job: Job, accept_loss: bool, verify: Verify) -> Result<Applied> {
        if let Some(refusal) = job.refusal(accept_loss) {
            return Err(Error::Refused(refusal));
        }
        match job.work {
            Work::InPlace(job) => job.run(&mut self, verify),
            Work::Elsewhere(job) => job.run(Some(&self), verify),
        }
    }

    /// Other programs ignore the locks, and with a file missing there is nothing to keep a starting etcd from work.
    fn require_unchanged(&self) -> Result<()> {
        let mut now = sightings(&self.layout)?;
        let db = self.layout.db();
        // It makes an empty `db` where there is none, and then stops at the locked WAL.
        if self.seen.iter().all(|(path, ..)| *path != db) {
            now.retain(|(path, ..)| *path != db);
        }
        let problem = "changed while it was being read; stop etcd or whatever else writes to it, and try again";
        if now == self.seen { Ok(()) } else { Err(Error::unusable(self.layout.data(), problem)) }
    }
}

/// Whether a write to this data directory has begun, and has not been seen through.
pub(crate) fn has_journal(data_dir: &Path) -> bool {
    journal::work_dir(&Layout::under(data_dir)).exists()
}

fn sightings(layout: &Layout) -> Result<Vec<Sighting>> {
    let mut seen = Vec::new();
    for path in layout.member_files()?.into_iter().filter(|path| layout.is_read_by_etcd(path)) {
        if let Some(status) = files::status(&path)? {
            seen.push((path, status.ino(), status.len(), (status.mtime(), status.mtime_nsec())));
        }
    }
    Ok(seen)
}

/// A write that is ready to run.
pub struct Job<'a> {
    work: Work<'a>,
    rooms: Vec<Room>,
    is_lossy: bool,
}

enum Work<'a> {
    InPlace(Box<in_place::Job<'a>>),
    Elsewhere(elsewhere::Job<'a>),
}

impl<'a> Job<'a> {
    fn new(work: Work<'a>, is_lossy: bool) -> Result<Self> {
        let needs = match &work {
            Work::InPlace(job) => job.needs()?,
            Work::Elsewhere(job) => job.needs()?,
        };
        Ok(Self { work, rooms: needs.into_rooms(), is_lossy })
    }

    pub fn rooms(&self) -> &[Room] {
        &self.rooms
    }

    /// No job that loses data runs without consent, and none without room on every file system.
    pub fn refusal(&self, accept_loss: bool) -> Option<Refusal> {
        if self.is_lossy && !accept_loss {
            return Some(Refusal::new(
                RefusalKind::NeedsAcceptLoss,
                "This plan loses data, so it needs --accept-loss.",
            ));
        }
        room::lack(&self.rooms)
    }

    /// What the operator should know about where the files go.
    pub fn notes(&self) -> Vec<String> {
        match &self.work {
            Work::InPlace(_) => Vec::new(),
            Work::Elsewhere(job) => job.notes(),
        }
    }
}

/// Writes a new data directory at `out`, which must be missing or empty, from the puts among `changes`.
pub fn create(changes: Vec<Change>, out: &Path, verify: Verify) -> Result<Applied> {
    let edits = edits::resolve(changes, &Layout::under(&files::resolve(out)?))?;
    let job = elsewhere::Job::new(None, edits, None, out)?;
    room::lack(&job.needs()?.into_rooms()).map_or_else(|| job.run(None, verify), |refusal| Err(Error::Refused(refusal)))
}

/// Refuses with `no-space` unless a new file of this size fits in `directory`.
pub(crate) fn require_room_at(directory: &Path, bytes: u64) -> Result<()> {
    let mut needs = room::Needs::default();
    needs.add(directory, bytes)?;
    room::lack(&needs.into_rooms()).map_or(Ok(()), |refusal| Err(Error::Refused(refusal)))
}

fn losses_document(losses: &[Loss]) -> Option<Vec<u8>> {
    (!losses.is_empty()).then(|| format!("{:#}\n", serde_json::json!({"format": 1, "losses": losses})).into_bytes())
}

/// Between the long steps before the point of no return.
fn require_uninterrupted() -> Result<()> {
    if interrupt::is_pending() { Err(Error::Interrupted) } else { Ok(()) }
}

fn require_sound(staged: &Layout, verify: Verify) -> Result<()> {
    verify(staged).map_err(|problem| {
        let reason = format!("The result was built but did not pass the check, so it was discarded: {problem}");
        Error::Refused(
            Refusal::unrepairable(reason)
                .instead("Restore a backup with `etcdfsck restore`, or replace this member from its cluster."),
        )
    })
}
