//! What comes of replaying the log beside a backend that has applied it.

use std::ops::Range;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::Request;

use super::logged_puts::LoggedPuts;
use super::old_rows::verify_old_rows;
use super::walk::{Observer, Walk};
use super::weight::{Scales, Weight, creation, is_object};
use super::{State, origin};
use crate::backend::{Backend, History, Records};
use crate::log::Log;
use crate::{Bitmap, Version};

/// The rows and records to compare with.
#[derive(Clone, Copy)]
pub struct StoredState<'a> {
    pub history: &'a History<'a>,
    pub records: &'a Records,
    pub version: Version,
    /// Rows are known to be missing, so a replay that starts from the remaining ones can be mistaken about any key.
    pub has_holes: bool,
    /// Where the backend skipped or repeated a write, follow it, so that one fault makes one discrepancy.
    pub follows_drift: bool,
}

impl<'a> StoredState<'a> {
    pub fn of(backend: &'a Backend<'a>, version: Version) -> Self {
        let has_holes = !backend.holes().is_empty();
        Self { history: &backend.history, records: &backend.records, version, has_holes, follows_drift: true }
    }

    pub(super) fn revision(&self) -> i64 {
        self.history.revision(self.records.compacted())
    }

    /// The origin that takes the whole backend as it is.
    pub(super) fn end(&self) -> Origin {
        Origin::Anchor { index: self.records.consistent_index, revision: self.revision() }
    }
}

/// A disagreement between log and backend. `position` is a row of the backend's history.
#[derive(Clone, Copy, Debug)]
pub enum Discrepancy<'a> {
    Differs {
        index: u64,
        position: usize,
        logged: Row<'a>,
    },
    /// The backend has the revision, or later ones, but not this row.
    RowMissing {
        index: u64,
        logged: Row<'a>,
    },
    /// The last write of a key before the compaction point has no row; its revision is not known.
    KeyMissing {
        index: u64,
        key: &'a [u8],
    },
    /// The backend went on as if the entry had written nothing.
    Skipped {
        index: u64,
        logged: Row<'a>,
    },
    Unexplained {
        position: usize,
    },
}

/// Where the exact comparison begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// At the first entry ever, with an empty store: the result owes nothing to the backend.
    Beginning,
    /// After `index`, with the backend's own rows up to `revision`.
    Anchor { index: u64, revision: i64 },
}

pub struct Replay<'a> {
    pub origin: Origin,
    /// After the last committed entry that could be reached. From the origin on, the log has the last word in it.
    pub state: State<'a>,
    pub discrepancies: Vec<Discrepancy<'a>>,
    /// The backend's rows whose content the log confirms.
    pub verified: Bitmap,
    /// The entry that wrote the backend's newest revision.
    pub last_stored_write: Option<u64>,
    /// The first entry that writes a revision beyond it.
    pub first_unstored_write: Option<u64>,
    /// The backend's rows beyond what the log reaches.
    pub beyond: Range<usize>,
    /// Entries whose outcome depended on a guess that the backend could not confirm.
    pub undecided: Vec<u64>,
    /// The revisions that writes would have taken which were only guessed to be refused, where no row shows that.
    pub perhaps_taken: Vec<i64>,
    /// Committed writes that the users and roles allow, and that this member refused all the same.
    pub dropped: Vec<u64>,
    /// Entries that hold no known request.
    pub undecodable: Vec<u64>,
    /// Whether the backend's revisions are out of step with the log's.
    pub has_drifted: bool,
    /// Whether an entry in doubt had no row to be held against.
    pub(super) has_taken_chances: bool,
    /// Whether it had to be guessed which of two entries wrote a revision, and later rows do not bear that out.
    pub(super) has_chosen_a_writer: bool,
}

impl<'a> Replay<'a> {
    /// Compares as much of the log as can be.
    pub fn run(log: &'a Log<'a>, stored: StoredState<'a>) -> Self {
        origin::replay_from_best(log, stored)
    }

    /// Replays from a known origin, and checks the rows before it as far as they can be.
    pub fn from(log: &'a Log<'a>, stored: StoredState<'a>, origin: Origin) -> Self {
        let exact = || Self::after(log, stored, origin, None);
        let Origin::Anchor { index, revision } = origin else { return exact() };
        let index = index.min(log.state.commit.max(stored.records.consistent_index));
        let mut verified = Bitmap::new(stored.history.rows().len());
        let (mut replay, earlier) =
            rayon::join(exact, || verify_old_rows(log, &stored, index, revision, &mut verified));
        replay.verified.insert_all(&verified);
        replay.discrepancies.splice(..0, earlier);
        replay
    }

    /// Replays only what comes after the origin.
    pub(crate) fn after(
        log: &'a Log<'a>,
        stored: StoredState<'a>,
        origin: Origin,
        observer: Option<Observer<'_, 'a>>,
    ) -> Self {
        let mut walk = Walk::new(log, stored, origin);
        walk.go(i64::MAX, observer);
        walk.finish()
    }

    /// How many applied entries put keys, if none of them could be matched to a row. The backend is then simply trusted.
    pub fn unmatched_puts(&self, log: &Log<'_>) -> usize {
        let Origin::Anchor { index, .. } = self.origin else { return 0 };
        if self.verified.count() > 0 {
            return 0;
        }
        log.entries(1..=index).filter(|logged| !logged.puts().is_empty()).count()
    }

    /// Whether one of the last rows that it confirmed has a put that no other entry repeats. Otherwise they might fit
    /// earlier entries as well.
    pub fn has_unique_match(&self, log: &Log<'_>, history: &History<'_>) -> bool {
        const ROWS: usize = 4096;
        let Origin::Anchor { revision, .. } = self.origin else { return true };
        let confirmed = (history.end_of(revision)..history.rows().len()).filter(|at| self.verified.contains(*at));
        let values = confirmed.map(|at| history.row(at)).filter(|row| !row.tombstone);
        let puts = LoggedPuts::new(log);
        values.rev().take(ROWS).any(|row| puts.of_both(row.key, row.value).len() == 1)
    }

    /// Whether one of those puts cannot have failed, or is an API server's that nothing in the backend makes fail.
    pub fn has_unmatched_sure_put(&self, log: &Log<'_>, stored: StoredState<'_>) -> bool {
        let Origin::Anchor { index, .. } = self.origin else { return true };
        let scales = Scales::new(log, &stored);
        for logged in log.entries(1..=index) {
            let envelope = logged.request().unwrap_or_default();
            let created = if let Request::Txn(txn) = &envelope.request { creation(txn) } else { None };
            if created.is_some_and(|put| stored.history.newest(put.key).is_some()) {
                continue;
            }
            let weight = scales.weigh(logged.index, &envelope);
            let is_sure =
                |put| weight == Weight::Sure || (weight == Weight::Telling && is_object(put, &scales.kubernetes));
            if logged.puts().iter().any(is_sure) {
                return true;
            }
        }
        false
    }

    /// Whether no lease was granted or revoked under an alarm or a user that had to be guessed.
    pub fn is_certain_of_leases(&self) -> bool {
        !self.state.guessed.grants
    }

    /// Whether the backend's rows are exactly those of the entries up to `index`.
    pub fn fits_index(&self, index: u64) -> bool {
        self.last_stored_write.is_none_or(|last| last <= index)
            && self.first_unstored_write.is_none_or(|first| first > index)
    }
}
