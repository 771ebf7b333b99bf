//! The rows among themselves: no revision missing since the compaction, and each key's versions in step.

use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::request::{Request, Topic};
use etcdfsck_model::Member;
use etcdfsck_model::backend::{History, Records};
use rayon::prelude::*;

use super::{at_row, capitalise, in_backend};
use crate::Findings;
use crate::catalogue::backend as codes;
use crate::words::{quote, span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFault {
    /// Rows are missing from `first` up to the row at `position`.
    Gap { first: Revision, position: usize },
    /// The row does not follow from the same key's row before it.
    BrokenChain { position: usize },
    /// A finished compaction should have removed the row.
    Uncompacted { position: usize },
}

pub(crate) fn survey(member: &Member<'_>) -> Vec<RowFault> {
    faults(&member.backend.history, &member.backend.records)
}

/// Every breach of the rules that hold between rows.
pub fn faults(history: &History<'_>, records: &Records) -> Vec<RowFault> {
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
    (0..history.rows().len()).into_par_iter().with_min_len(4096).filter_map(faults_of).collect()
}

/// `etcdctl migrate` filled a new backend with one first version of each v2 key, at that key's v2 index.
fn migrated_rows(history: &History<'_>, compacted: i64) -> usize {
    let is_alone =
        |position: &usize| history.previous(*position).is_none() && history.rows()[*position].revision().sub == 0;
    let is_version_one =
        |position: &usize| history.rows()[*position].is_first_version() || history.row(*position).version == 1;
    let leading = (0..history.rows().len())
        .take_while(|position| compacted == 0 && is_alone(position) && is_version_one(position))
        .count();
    // The v2 index also counted the writes that set the cluster up, so these rows never begin at revision 2.
    let begins_late = history.rows().first().is_some_and(|row| row.main() > 2);
    let has_gaps = (1..leading)
        .any(|position| gap_before(history, position, 0).is_some() || !history.rows()[position].is_first_version());
    if begins_late && has_gaps { leading } else { 0 }
}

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
pub fn is_schedule_wrong(member: &Member<'_>) -> bool {
    let (log, records) = (&member.log, &member.backend.records);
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
    let has_rows = member.backend.history.rows().last().is_some_and(|last| last.main() >= scheduled);
    let would_be_logged = || is_unbroken && records.finished_compaction.is_some_and(is_logged);
    member.backend.is_whole() && !is_logged(scheduled) && (would_be_logged() || (!has_rows && records.term.is_some()))
}

pub(crate) fn check(member: &Member<'_>, faults: &[RowFault], findings: &mut Findings) {
    let (history, records) = (&member.backend.history, &member.backend.records);
    // What follows from a bad page is told with that page.
    for fault in faults.iter().filter(|_| member.backend.is_whole()) {
        findings.push(match *fault {
            RowFault::Gap { first, position } => {
                let next = history.rows()[position].revision();
                let last = if next.sub == 0 { next.main - 1 } else { next.main };
                let revisions = capitalise(&span("revision", "revisions", first.main, last));
                let message = format!(
                    "{revisions}: rows are missing, though nothing after {} was compacted",
                    records.compacted()
                );
                in_backend(member, &codes::DB_REVISION_GAP, message).revisions(first.main, last)
            }
            RowFault::BrokenChain { position } => {
                let row = history.row(position);
                let was = match history.previous(position).map(|previous| history.row(previous)) {
                    Some(old) if !old.tombstone => {
                        format!("version {} created at revision {}", old.version, old.create_revision)
                    }
                    _ => "no earlier version".to_owned(),
                };
                let is = if row.tombstone {
                    "a delete".to_owned()
                } else {
                    format!("version {} created at revision {}", row.version, row.create_revision)
                };
                at_row(
                    member,
                    position,
                    &codes::DB_KEY_HISTORY,
                    format!("Key {} at revision {}: {is} follows {was}", quote(row.key), row.revision),
                )
            }
            RowFault::Uncompacted { position } => {
                let row = history.row(position);
                let message = format!(
                    "Key {} has a row at revision {} that compaction removed long ago",
                    quote(row.key),
                    row.revision
                );
                at_row(member, position, &codes::DB_KEY_HISTORY, message)
            }
        });
    }
    match (records.finished_compaction, records.scheduled_compaction) {
        (_, Some(scheduled)) if is_schedule_wrong(member) => {
            let message = format!("A compaction up to revision {scheduled} is scheduled that nobody asked for");
            findings.push(
                in_backend(member, &codes::DB_STATE_DIFFERS, message).detail("etcd would drop that history at start."),
            );
        }
        (finished, Some(scheduled)) if finished < Some(scheduled) => {
            findings.push(in_backend(
                member,
                &codes::DB_COMPACTION_UNFINISHED,
                format!("Compaction up to revision {scheduled} has not finished"),
            ));
        }
        (finished, scheduled) if finished > scheduled && member.backend.has_all_records() => {
            findings.push(in_backend(
                member,
                &codes::DB_BUCKET,
                "A compaction is recorded as finished that was never scheduled",
            ));
        }
        _ => {}
    }
}
