//! The files of a running member as they were at one instant: what `kill -9` would have left then.
//!
//! No lock is taken. etcd writes in place only to `db` and to the last segment, so those two are copied; its other files
//! never change, and outlast a purge by being open.

mod backend;
mod copy;
mod tail;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use etcdfsck_format::snap;

use self::backend::BackendCopy;
use self::tail::Tail;
use crate::{Blob, Files, SourceError, running};

/// How long one of etcd's steps may take, such as starting a segment. What looks half done for longer is left for the
/// check to judge.
const LONGEST_STEP: Duration = Duration::from_secs(5);
/// A temporary file that was written to this recently is in use, and no leftover.
const RECENT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);
/// It gives up when both are spent.
const MOST_TIME: Duration = Duration::from_secs(120);
const MOST_TRIES: usize = 50;

pub(crate) fn open(path: &Path, wal_dir: Option<&Path>) -> Result<Files, SourceError> {
    let (mut capture, start) = (Capture::default(), Instant::now());
    let look = || look(path, wal_dir);
    for tries in 1.. {
        if tries > MOST_TRIES && start.elapsed() > MOST_TIME {
            break;
        }
        let before = look()?;
        let io_error = |error| SourceError::io(path, error);
        if !capture.catch_up(&before).map_err(io_error)? {
            continue;
        }
        let mut files = look()?;
        if have_same_ends(&before, &files) && capture.confirm(&mut files).map_err(io_error)? {
            return capture.into_files(files).map_err(io_error);
        }
    }
    Err(SourceError::Restless(path.to_owned()))
}

/// A file can be purged or renamed between being listed and being opened.
fn look(path: &Path, wal_dir: Option<&Path>) -> Result<Files, SourceError> {
    for _ in 0..3 {
        match Files::open_unprobed(path, wal_dir) {
            Err(SourceError::Io { error, .. }) if error.kind() == ErrorKind::NotFound => {}
            opened => return opened,
        }
    }
    Files::open_unprobed(path, wal_dir)
}

/// Whether nothing was purged, no segment begun and `db` not replaced.
fn have_same_ends(before: &Files, after: &Files) -> bool {
    fn ends(files: &Files) -> [Option<&Blob>; 4] {
        let [first, last] = [files.segments.first(), files.segments.last()].map(|segment| Some(&segment?.blob));
        [files.db.as_ref(), first, last, files.snaps.first()]
    }
    ends(before).into_iter().zip(ends(after)).all(|pair| match pair {
        (Some(before), Some(after)) => before.is_same_file(after),
        (before, after) => before.is_none() && after.is_none(),
    })
}

#[derive(Default)]
struct Capture {
    backend: Option<BackendCopy>,
    tail: Option<Tail>,
    is_running: bool,
    /// Since when etcd has been seen in the middle of a step.
    step_began: Option<Instant>,
}

impl Capture {
    /// Whether the backend's copy and the end of the log are now of one instant, with no commit in between.
    fn catch_up(&mut self, files: &Files) -> io::Result<bool> {
        self.is_running = files.segments.iter().filter_map(|segment| segment.blob.file()).any(running::is_write_locked);
        match &files.db {
            Some(db) if self.backend.as_ref().is_some_and(|backend| backend.is_of(db)) => {}
            db => self.backend = db.as_ref().map(BackendCopy::begin).transpose()?,
        }
        match files.segments.last() {
            Some(last) if self.tail.as_ref().is_some_and(|tail| tail.is_of(last)) => {}
            last => self.tail = last.map(Tail::begin).transpose()?,
        }
        if let Some(backend) = &mut self.backend {
            backend.follow()?;
        }
        if let Some(tail) = &mut self.tail {
            tail.follow()?;
        }
        self.backend.as_mut().map_or(Ok(true), BackendCopy::is_current)
    }

    /// Whether that instant will do. `files` were listed just after it.
    fn confirm(&mut self, files: &mut Files) -> io::Result<bool> {
        if self.is_running {
            self.leave_out_work_in_progress(files);
        }
        if !self.is_running || !self.is_in_mid_step(files) {
            self.step_began = None;
        } else if self.step_began.get_or_insert_with(Instant::now).elapsed() < LONGEST_STEP {
            sleep(PAUSE);
            if let Some(tail) = &mut self.tail {
                tail.pass_damage()?;
            }
            return Ok(false);
        }
        self.backend.as_mut().map_or(Ok(true), BackendCopy::verify)
    }

    fn leave_out_work_in_progress(&self, files: &mut Files) {
        let snap_dir = &files.snap_dir;
        files.others.retain(|path| path.parent() != Some(snap_dir) || !is_being_written(path));
        // etcd writes a `.snap` file first, and then its record.
        if let Some(tail) = &self.tail {
            files.snaps.retain(|blob| unrecorded_index(blob, tail).is_none_or(|index| index < tail.first_index()));
        }
    }

    fn is_in_mid_step(&self, files: &Files) -> bool {
        let is_writing_meta = self.backend.as_ref().is_some_and(|backend| !backend.has_both_metas());
        let Some(tail) = &self.tail else { return is_writing_meta };
        // A follower applies committed entries while it logs them.
        let has_outrun_log = self.backend.as_ref().is_some_and(|backend| backend.applied > tail.last_index());
        // The record of such a snapshot is in the segment before, or still to come.
        let may_be_recording = files.snaps.iter().any(|blob| unrecorded_index(blob, tail).is_some());
        is_writing_meta || has_outrun_log || may_be_recording || tail.is_full()
    }

    fn into_files(self, mut files: Files) -> io::Result<Files> {
        if let Some((db, backend)) = files.db.as_mut().zip(self.backend) {
            db.read_from(backend.into_file())?;
        }
        if let Some((last, tail)) = files.segments.last_mut().zip(self.tail) {
            let patience = if self.is_running { LONGEST_STEP } else { Duration::ZERO };
            last.blob.read_from(tail.into_copy(last.blob.len(), patience)?)?;
        }
        Ok(Files { is_running: self.is_running, ..files })
    }
}

/// The index of a new `.snap` file, if it is later than any that the last segment records.
fn unrecorded_index(blob: &Blob, tail: &Tail) -> Option<u64> {
    let (_, index) = snap::parse_name(blob.name())?;
    (index > tail.snapshot_index() && is_younger(blob.path(), LONGEST_STEP * 2)).then_some(index)
}

/// A defragmentation's new backend, or the one that a leader is sending.
fn is_being_written(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with("db.tmp") || name.starts_with("tmp") || name.ends_with(".snap.db")) && is_younger(path, RECENT)
}

/// Also if it is gone.
fn is_younger(path: &Path, age: Duration) -> bool {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    !modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}
