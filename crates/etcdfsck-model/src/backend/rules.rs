//! The rules that hold between rows: no revision missing since the compaction, and each key's versions in step.

use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::request::{Request, Topic};
use rayon::prelude::*;

use super::{Backend, History, Records};
use crate::log::Log;

const ROWS_PER_TASK: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFault {
    /// Rows are missing from `first` up to the row at `position`.
    Gap { first: Revision, position: usize },
    /// The row does not follow from the same key's row before it.
    BrokenChain { position: usize },
    /// A finished compaction should have removed the row.
    Uncompacted { position: usize },
}

/// Every breach of the rules that hold between rows.
pub fn row_faults(history: &History<'_>, records: &Records) -> Vec<RowFault> {
    let (compacted, finished) = (records.compacted(), records.finished_compaction.unwrap_or(0));
    let migrated = migrated_rows(history, compacted);
    let faults_of = |position: usize| {
        let gap = gap_before(history, position, compacted).filter(|_| position >= migrated);
        let gap = gap.map(|first| RowFault::Gap { first, position });
        let chain = (position >= migrated && !follows_its_key(history, position, compacted))
            .then_some(RowFault::BrokenChain { position });
        let row = &history.rows()[position];
        let is_spent = row.is_tombstone() && row.main() < finished;
        let is_superseded =
            history.next(position).is_some_and(|next| history.rows()[next].main() < finished) && !row.is_bump();
        gap.or(chain).or((is_spent || is_superseded).then_some(RowFault::Uncompacted { position }))
    };
    let (rows, tasks) = (history.rows().len(), history.rows().len().div_ceil(ROWS_PER_TASK));
    let task = |task: usize| Vec::from_iter((task * ROWS_PER_TASK..rows).take(ROWS_PER_TASK).filter_map(faults_of));
    (0..tasks).into_par_iter().flat_map_iter(task).collect()
}

/// `etcdctl migrate` filled a new backend with one first version of each v2 key, at that key's v2 index.
fn migrated_rows(history: &History<'_>, compacted: i64) -> usize {
    let is_alone =
        |position: &usize| history.previous(*position).is_none() && history.rows()[*position].revision().sub == 0;
    let is_version_one =
        |position: &usize| history.rows()[*position].is_first_version() || history.row(*position).version == 1;
    // The v2 index also counted the writes that set the cluster up, so these rows never begin at revision 2.
    if history.rows().first().is_none_or(|row| row.main() <= 2) {
        return 0;
    }
    let leading = (0..history.rows().len())
        .take_while(|position| compacted == 0 && is_alone(position) && is_version_one(position))
        .count();
    let has_gaps = (1..leading)
        .any(|position| gap_before(history, position, 0).is_some() || !history.rows()[position].is_first_version());
    if has_gaps { leading } else { 0 }
}

#[inline]
fn gap_before(history: &History<'_>, position: usize, compacted: i64) -> Option<Revision> {
    let revision = history.rows()[position].revision();
    let before = position
        .checked_sub(1)
        .map(|before| history.rows()[before].revision())
        .filter(|before| before.main > compacted);
    let expected = match before {
        Some(before) if before.main == revision.main => Revision { sub: before.sub + 1, ..before },
        _ => Revision { main: before.map_or(compacted.max(1), |before| before.main).saturating_add(1), sub: 0 },
    };
    (revision.main > compacted && revision != expected).then_some(expected)
}

#[inline]
fn follows_its_key(history: &History<'_>, position: usize, compacted: i64) -> bool {
    let (stored, previous) = (&history.rows()[position], history.previous(position));
    // Compaction deletes in batches, so under its point any earlier row may be gone.
    if stored.main() <= compacted || stored.is_bump() {
        return true;
    }
    match previous.filter(|previous| !history.rows()[*previous].is_tombstone()) {
        None => stored.is_first_version(),
        Some(_) => stored.is_tombstone() || history.is_next_version(position),
    }
}

/// An unfinished compaction still has rows up to its point, and its entry is newer than the last finished one's.
pub fn is_schedule_wrong(backend: &Backend<'_>, log: &Log<'_>) -> bool {
    let records = &backend.records;
    let Some(scheduled) =
        records.scheduled_compaction.filter(|scheduled| Some(*scheduled) > records.finished_compaction)
    else {
        return false;
    };
    let is_logged = |point: i64| {
        let mut compactions = log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Compaction);
        compactions.any(|logged| logged.request().is_ok_and(|envelope| envelope.request == Request::Compact(point)))
    };
    let is_unbroken =
        log.runs().len() == 1 && records.consistent_index <= log.last_index() && !log.is_born_from_restore();
    let has_rows = backend.history.rows().last().is_some_and(|last| last.main() >= scheduled);
    let would_be_logged = || is_unbroken && records.finished_compaction.is_some_and(is_logged);
    backend.is_whole() && !is_logged(scheduled) && (would_be_logged() || (!has_rows && records.term.is_some()))
}
