//! Holds a finished result against all that can be read, without knowing how it was made.

use std::collections::BTreeSet;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Operation, Request, Topic};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::evidence::{Evidence, Fate};
use super::pool::Place;
use super::requests::Citation;
use super::scan::Condition;
use crate::backend::{History, Records};
use crate::key_ranges::KeyRanges;
use crate::log::Log;

/// A backend that a repair means to write.
#[derive(Clone, Copy)]
pub struct Candidate<'c> {
    pub history: &'c History<'c>,
    pub records: &'c Records,
    /// A sound backend of the same history that it was built on. That settles all that came before its revision.
    pub foundation: Option<(&'c History<'c>, i64)>,
}

/// What the log did to a key last.
#[derive(Clone, Copy)]
enum Last<'a> {
    Put(&'a [u8]),
    Delete,
    /// It depends on a guard, or on entries that are gone.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct RangeDelete {
    index: u64,
    is_sure: bool,
}

/// What the entries up to the candidate's index say, read as text and not run.
#[derive(Default)]
struct Transcript<'a> {
    /// Each with the entry that did it. A range that was deleted later overrules this.
    last: HashMap<&'a [u8], (u64, Last<'a>)>,
    /// Keys whose value a put may have carried over.
    touched: HashSet<&'a [u8]>,
    /// Each with the last entry that may delete it.
    deleted_keys: HashMap<&'a [u8], u64>,
    deleted_ranges: KeyRanges<'a, RangeDelete>,
    /// Rows that a transaction was guarded by, and by nothing else, when it changed their key.
    replaced: HashSet<Citation<'a>>,
}

/// The keys whose state in the candidate the evidence contradicts, or does not support.
pub fn unaccounted(log: &Log<'_>, evidence: &Evidence<'_>, candidate: Candidate<'_>) -> BTreeSet<Vec<u8>> {
    let transcript = Transcript::of(log, evidence, candidate.records);
    let (result, found) = (candidate.history, &evidence.history);
    let is_unfounded = |row: &Row<'_>| {
        transcript.replaced.contains(&Citation { key: row.key, revision: row.mod_revision })
            || !is_supported(*row, evidence, &transcript, candidate)
    };
    let live = result.par_positions(|position| result.is_live(position)).map(|position| result.row(position));
    let newest = found.par_positions(|position| found.next(position).is_none());
    let neglected = newest.filter(|position| is_neglected(*position, log, evidence, &transcript, candidate));
    let rows = live.filter(is_unfounded).chain(neglected.map(|position| found.row(position)));
    let mut keys: BTreeSet<Vec<u8>> = rows.map(|row| row.key.to_vec()).collect();
    for (key, &(index, last)) in &transcript.last {
        let last = match transcript.deleted_ranges.last(key).filter(|delete| delete.index > index) {
            Some(delete) if delete.is_sure => Last::Delete,
            Some(_) => Last::Unknown,
            None => last,
        };
        let value = result.newest(key).filter(|row| !row.tombstone);
        let is_honoured = match (last, value) {
            (Last::Put(logged), Some(row)) => row.value == logged,
            (Last::Put(_), None) | (Last::Delete, Some(_)) => false,
            (Last::Delete, None) | (Last::Unknown, _) => true,
        };
        if !is_honoured {
            keys.insert(key.to_vec());
        }
    }
    keys
}

/// Whether a value was ever written, as far as a sound copy shows, and no page shows that it was removed since.
fn is_supported(row: Row<'_>, evidence: &Evidence<'_>, transcript: &Transcript<'_>, candidate: Candidate<'_>) -> bool {
    if candidate
        .foundation
        .is_some_and(|(sound, _)| sound.position_of(row.revision).is_some_and(|at| is_same(sound.row(at), row)))
    {
        return true;
    }
    let found = evidence.history.position_of(row.revision).filter(|at| is_same(evidence.history.row(*at), row));
    let facts = found.map(|position| evidence.facts[position]);
    if facts.is_some_and(|facts| facts.fate != Fate::Kept) {
        return false;
    }
    facts.is_some_and(|facts| facts.condition == Condition::Whole && !facts.is_disputed)
        || evidence.requests.puts(row.key, row.value)
        || transcript.touched.contains(row.key)
}

/// Most rows of a candidate lie where the evidence found them, so their values need not be read.
fn is_same(left: Row<'_>, right: Row<'_>) -> bool {
    let has_same_value = std::ptr::eq(left.value, right.value) || left.value == right.value;
    has_same_value && Row { value: &[], ..left } == Row { value: &[], ..right }
}

/// Whether the newest row that any page has of a key is newer than the candidate's, with nothing to explain that.
fn is_neglected(
    position: usize,
    log: &Log<'_>,
    evidence: &Evidence<'_>,
    transcript: &Transcript<'_>,
    candidate: Candidate<'_>,
) -> bool {
    let (row, facts) = (evidence.history.row(position), evidence.facts[position]);
    let kept = candidate.history.newest(row.key);
    let revision = candidate.history.revision(candidate.records.compacted());
    let is_settled = candidate.foundation.is_some_and(|(_, through)| row.revision.main <= through);
    let may_be_foreign =
        matches!(facts.place, Place::Untied(_)) || (log.is_born_from_restore() && facts.place != Place::Tree);
    let unapplied = log.last_index().saturating_sub(candidate.records.consistent_index);
    let is_still_to_come = row.revision.main <= revision.saturating_add_unsigned(unapplied);
    if row.is_bump() || is_settled || kept.is_some_and(|kept| kept.revision >= row.revision) {
        return false;
    }
    if row.revision.main > revision {
        return !may_be_foreign && !is_still_to_come;
    }
    // The log may have given this revision to the key under its undamaged name.
    let is_corrected = candidate.history.position_of(row.revision).is_some_and(|at| {
        let other = candidate.history.row(at);
        evidence.requests.puts(other.key, other.value) || (other.tombstone && row.tombstone)
    });
    if is_corrected || matches!(facts.place, Place::Untied(_)) {
        return false;
    }
    if kept.is_some_and(|kept| !kept.tombstone) {
        return true;
    }
    let has_lost_its_lease = row.lease != 0 && !candidate.records.leases.contains_key(&row.lease);
    !(row.tombstone || facts.fate != Fate::Kept || has_lost_its_lease || transcript.may_delete(row, evidence))
}

impl<'a> Transcript<'a> {
    fn of(log: &'a Log<'a>, evidence: &Evidence<'_>, records: &Records) -> Self {
        let (mut transcript, index) = (Self::default(), records.consistent_index);
        // Under authentication or an alarm, etcd may have refused any request.
        let mut may_refuse = records.auth.enabled || !records.alarms.is_empty();
        let mut reached = 0;
        for run in evidence.requests.runs.iter().filter(|run| *run.start() <= index) {
            transcript.last.clear();
            for logged in log.entries(*run.start()..=index.min(*run.end())) {
                match logged.topic {
                    Topic::Keys => transcript.read(logged.index, &logged.request().unwrap_or_default().request),
                    Topic::Alarm | Topic::Auth => may_refuse = true,
                    _ => {}
                }
                reached = logged.index;
            }
        }
        let has_later_rows = evidence.top() > 1 && reached < index;
        if may_refuse || has_later_rows {
            transcript.last.clear();
        }
        if may_refuse {
            transcript.replaced.clear();
        }
        transcript
    }

    fn read(&mut self, index: u64, request: &Request<'a>) {
        let is_plain = !matches!(request, Request::Txn(_));
        request.for_each_operation(|operation| match *operation {
            Operation::Put(put) => {
                self.touched.extend(put.ignore_value.then_some(put.key));
                let is_sure = is_plain && put.lease == 0 && !put.ignore_value && !put.ignore_lease;
                self.last.insert(put.key, (index, if is_sure { Last::Put(put.value) } else { Last::Unknown }));
            }
            Operation::Delete(delete) => {
                let (range, last) = (delete.range, if is_plain { Last::Delete } else { Last::Unknown });
                if range.end.is_empty() {
                    self.deleted_keys.insert(range.key, index);
                    self.last.insert(range.key, (index, last));
                } else {
                    self.deleted_ranges.insert(range, RangeDelete { index, is_sure: is_plain });
                }
            }
            _ => {}
        });
        if let Request::Txn(txn) = request
            && let [guard] = &txn.compares[..]
            && let Some(citation) = Citation::of(guard)
        {
            let changes_it = match &txn.success[..] {
                [Operation::Put(put)] => put.key == citation.key && put.lease == 0,
                [Operation::Delete(delete)] => delete.range.contains(citation.key),
                _ => false,
            };
            self.replaced.extend(changes_it.then_some(citation));
        }
    }

    fn may_delete(&self, row: Row<'_>, evidence: &Evidence<'_>) -> bool {
        let put = evidence.requests.first_put(row.key, row.value).filter(|_| !row.value.is_empty()).unwrap_or(0);
        self.deleted_keys.get(row.key).is_some_and(|index| *index >= put)
            || self.deleted_ranges.last(row.key).is_some_and(|delete| delete.index >= put)
    }
}
