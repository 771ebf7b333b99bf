//! Checks rows that are older than the start of an exact replay.
//!
//! Compaction has thinned them out, so their entries cannot be counted off. But each is the last write of its key in
//! that stretch, and if its entry is in the log, a put there has the same key and value. A row without such a put is
//! called wrong only where the log is shown to cover it.

use std::collections::BTreeMap;

use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::request::{AuthChange, Delete, Operand, Operation, Put, Request, Topic};
use foldhash::{HashMap, HashSet};

use super::align::could_put;
use super::{Discrepancy, Guide};
use crate::Bitmap;
use crate::log::{Log, Logged};

/// A failed transaction can match an old row by chance. This many matches in the right order, all older than a row,
/// show that the log covers it: few if it differs from a logged put by one bit, more otherwise.
const WITNESSES_FOR_A_FLIP: usize = 3;
const WITNESSES_FOR_ANY_CHANGE: usize = 24;
/// The log's first rows have few witnesses or none. A failed put seldom comes close to a value of this length.
const LONG_VALUE: usize = 64;
/// This many keys that the log creates, never deletes, and the backend lacks, are no accident.
const VANISHED_CREATIONS: usize = 12;

/// Marks the rows before `revision` that entries up to `index` confirm, and returns those that they contradict.
pub(super) fn attest<'a>(
    log: &'a Log<'a>,
    guide: &Guide<'a>,
    index: u64,
    revision: i64,
    verified: &mut Bitmap,
) -> Vec<Discrepancy<'a>> {
    let end = guide.history.end_of(revision);
    // The first record behind damage has no checksum to continue, so it may confirm a row but not contradict one.
    let unproven = u64::from(log.faults().any(|(.., fault)| fault.mended.is_none() && fault.resumes.is_some()));
    let run = log.runs().into_iter().find(|run| run.contains(&index));
    let unbroken_from = run.map_or(u64::MAX, |run| run.start().saturating_add(unproven));
    let entries = || log.entries(1..=index).rev().filter(|logged| logged.topic.may_write_rows());
    let has_no_gates = has_no_gates(log, guide);
    let mut pass = Pass { guide, end, verified, oldest_possible: revision, has_no_gates, seen: Seen::default() };
    entries().for_each(|logged| pass.visit(&logged, logged.index >= unbroken_from));
    let mut seen = pass.seen;
    seen.confirm_valueless(guide, end, verified);

    let witness = |count: usize| seen.witnesses.len().checked_sub(count).map_or(i64::MAX, |at| seen.witnesses[at]);
    let certain_from = seen.covered_from.unwrap_or(i64::MAX);
    let (flip_from, any_from) =
        (witness(WITNESSES_FOR_A_FLIP).min(certain_from), witness(WITNESSES_FOR_ANY_CHANGE).min(certain_from));
    for (position, puts) in std::mem::take(&mut seen.lookalikes) {
        let row = guide.history.row(position);
        let flipped = puts.iter().find(|(_, put)| differ_by_one_bit(put.value, row.value));
        let only = puts.first().filter(|_| puts.len() == 1 && row.revision.main > flip_from);
        if let Some(&(index, put)) = flipped.or(only)
            && !verified.contains(position)
            && !seen.copies_value.contains(put.key)
        {
            seen.contradicted.entry(position).or_insert((index, put));
        }
    }
    let is_open = |position: &usize| {
        !verified.contains(*position) && !seen.copies_value.contains(guide.history.rows()[*position].key())
    };
    let suspects =
        (guide.history.end_of(flip_from).min(end)..end).filter(is_open).chain(seen.contradicted.keys().copied());
    let is_put = |position: &usize| !guide.history.rows()[*position].is_tombstone();
    // With keys gone that should be there, any unverified row may be one of them under a changed name.
    let renamed = (0..if seen.missing.is_empty() { 0 } else { end }).filter(|position| !verified.contains(*position));
    let mut suspects: BTreeMap<usize, bool> =
        renamed.map(|at| (at, false)).chain(suspects.map(|at| (at, true))).collect();
    suspects.retain(|position, _| is_put(position));
    let twins = find_twins(guide, &suspects, &seen.missing, entries().filter(|logged| logged.index >= unbroken_from));

    let mut found = Vec::new();
    let mut missing = seen.missing;
    for (position, is_covered) in suspects {
        let stored = guide.history.row(position);
        let differs = |(index, put): (u64, Put<'a>)| Discrepancy::Differs {
            index,
            position,
            logged: Row { key: put.key, value: put.value, lease: put.lease, ..stored },
        };
        if let Some(twin) = twins.get(&position) {
            missing.remove(twin.1.key);
            found.push(differs(*twin));
        } else if let Some(last_put) = seen.contradicted.get(&position) {
            found.push(differs(*last_put));
        } else if is_covered
            && stored.revision.main > any_from
            && guide.history.next(position).is_none_or(|next| next >= end)
        {
            found.push(Discrepancy::Unexplained { position });
        }
    }
    let absent =
        |index, put: Put<'a>, is_certain| Discrepancy::KeyMissing { index, key: put.key, value: put.value, is_certain };
    let likely = seen.likely_missing.into_values().filter(|(_, put, _)| !missing.contains_key(put.key));
    let likely: Vec<_> = likely.collect();
    // A create leaves its key in place whether or not it succeeds. Only an unseen lease can still have taken one away.
    let is_proof = has_no_gates && likely.iter().filter(|(.., was_created)| *was_created).count() >= VANISHED_CREATIONS;
    let reported = likely.into_iter().filter(|(.., was_created)| guide.has_holes || (is_proof && *was_created));
    found.extend(reported.map(|(index, put, _)| absent(index, put, !guide.has_holes)));
    found.extend(missing.into_values().map(|(index, put)| absent(index, put, true)));
    found
}

struct Pass<'p, 'a> {
    guide: &'p Guide<'a>,
    end: usize,
    verified: &'p mut Bitmap,
    /// The revision of the current entry if every entry since had written one.
    oldest_possible: i64,
    has_no_gates: bool,
    seen: Seen<'a>,
}

/// What the entries after the current one have shown.
#[derive(Default)]
struct Seen<'a> {
    /// By a key's newest row: the older row to look for next.
    awaited: HashMap<usize, Option<usize>>,
    /// Revisions of matched rows, descending.
    witnesses: Vec<i64>,
    /// The oldest row that was certainly written by an entry of the log.
    covered_from: Option<i64>,
    /// Keys with a put that takes its value from an earlier one.
    copies_value: HashSet<&'a [u8]>,
    /// Rows of such puts, newest first, each with the row that it took its value from.
    copies: Vec<(usize, usize)>,
    revoked: HashSet<i64>,
    leases_of_copies: HashSet<(&'a [u8], i64)>,
    /// Keys that may have been deleted, and ranges by their start.
    deleted: HashSet<&'a [u8]>,
    deleted_ranges: BTreeMap<&'a [u8], KeyRange<'a>>,
    /// Newest rows that differ from a put which certainly ran, and keys without any row despite one.
    contradicted: BTreeMap<usize, (u64, Put<'a>)>,
    missing: BTreeMap<&'a [u8], (u64, Put<'a>)>,
    /// Newest rows with a long value, and the puts of another value of that length which could have written their revision.
    lookalikes: BTreeMap<usize, Vec<(u64, Put<'a>)>>,
    /// Keys without a row after a compare-and-swap, with whether the log has shown the key's creation yet.
    likely_missing: BTreeMap<&'a [u8], (u64, Put<'a>, bool)>,
}

impl<'a> Pass<'_, 'a> {
    fn visit(&mut self, logged: &Logged<'a>, is_unbroken: bool) {
        let request = logged.request().unwrap_or_default().request;
        let is_plain = |put: &Put<'_>| put.lease == 0 && !put.ignore_value && !put.ignore_lease;
        let always_runs = match &request {
            Request::Put(put) => is_plain(put),
            Request::Txn(txn) => {
                txn.compares.is_empty()
                    && txn.failure.is_empty()
                    && txn.success.iter().all(|op| matches!(op, Operation::Put(put) if is_plain(put)))
            }
            _ => false,
        };
        request.for_each_operation(|operation| match operation {
            Operation::Put(put) => {
                self.put(logged.index, put, is_unbroken, always_runs && is_unbroken && self.has_no_gates)
            }
            Operation::Delete(delete) => self.seen.delete(delete.range),
            _ => {}
        });
        if let Request::LeaseRevoke(lease) = request {
            self.seen.revoked.insert(lease);
        }
        if is_unbroken {
            self.follow_swaps(logged.index, &request);
        }
        self.oldest_possible -= 1;
    }

    /// Kubernetes writes only by compare-and-swap. A key without a row whose last entry is such a put has most likely
    /// lost it, unless the put came after a delete and so failed.
    fn follow_swaps(&mut self, index: u64, request: &Request<'a>) {
        let (Request::Txn(txn), seen) = (request, &mut self.seen) else { return };
        match (&txn.compares[..], &txn.success[..]) {
            ([compare], [Operation::Put(put)])
                if compare.range == KeyRange::single(put.key)
                    && !put.ignore_value
                    && self.guide.history.newest_before(put.key, self.end).is_none()
                    && !seen.may_be_deleted(put.key) =>
            {
                let creates = matches!(
                    compare.operand,
                    Operand::ModRevision(0) | Operand::CreateRevision(0) | Operand::Version(0)
                );
                seen.likely_missing.entry(put.key).or_insert((index, *put, false)).2 |= creates;
            }
            (_, [Operation::Delete(Delete { range, .. })])
                if seen.likely_missing.get(range.key).is_some_and(|put| !put.2) =>
            {
                seen.likely_missing.remove(range.key);
            }
            _ => {}
        }
    }

    fn put(&mut self, index: u64, put: &Put<'a>, is_unbroken: bool, is_certain: bool) {
        let (history, seen) = (self.guide.history, &mut self.seen);
        let is_value = |position: &usize| !history.rows()[*position].is_tombstone();
        let value_from = |from: Option<usize>| std::iter::successors(from, |at| history.previous(*at)).find(is_value);
        let newest = history.newest_before(put.key, self.end);
        if newest.is_none() && put.lease != 0 {
            seen.deleted.insert(put.key);
        }
        if put.ignore_value {
            seen.copies_value.insert(put.key);
            seen.leases_of_copies.insert((put.key, put.lease));
            // Where the row before it survives, the copy is checked against that, and that against its own put.
            if let Some(newest) = newest
                && let Some(copy) = seen.awaited.get(&newest).copied().unwrap_or_else(|| value_from(Some(newest)))
                && let Some(original) = history.previous(copy).filter(is_value)
                && history.row(original).value == history.row(copy).value
            {
                seen.copies.push((copy, original));
                seen.awaited.insert(newest, Some(original));
            }
            return;
        }
        let Some(newest) = newest else {
            if is_certain && !seen.may_be_deleted(put.key) {
                seen.missing.entry(put.key).or_insert((index, *put));
            }
            // A later row that continues the key shows that it had one here.
            let later =
                || std::iter::successors(history.newest_before(put.key, usize::MAX), |at| history.previous(*at));
            if self.guide.has_holes
                && is_unbroken
                && !seen.likely_missing.contains_key(put.key)
                && later().last().is_some_and(|first| !history.rows()[first].is_first_version())
            {
                seen.likely_missing.insert(put.key, (index, *put, true));
            }
            return;
        };
        let Some(position) = seen.awaited.get(&newest).copied().unwrap_or_else(|| value_from(Some(newest))) else {
            return;
        };
        let row = history.row(position);
        if seen.contradicted.contains_key(&newest) {
            return;
        }
        let is_match = could_put(put, &row);
        if is_match {
            self.verified.insert(position);
            seen.awaited.insert(newest, value_from(history.previous(position)));
            let is_in_order = seen.witnesses.last().is_none_or(|later| row.revision.main < *later);
            if is_unbroken && is_in_order && row.revision.main >= self.oldest_possible {
                seen.witnesses.push(row.revision.main);
            }
        } else if put.value == row.value && seen.leases_of_copies.contains(&(put.key, row.lease)) {
            // A later put kept this value and changed only the lease.
            self.verified.insert(position);
            seen.awaited.insert(newest, value_from(history.previous(position)));
        }
        if is_certain && position == newest && is_match {
            seen.covered_from = Some(row.revision.main.min(seen.covered_from.unwrap_or(i64::MAX)));
        } else if is_certain && position == newest && !seen.copies_value.contains(put.key) {
            seen.contradicted.insert(newest, (index, *put));
        }
        let may_be_its_row = is_unbroken && position == newest && row.revision.main >= self.oldest_possible - 1;
        let has_same_shape = (put.value.len(), put.lease) == (row.value.len(), row.lease);
        if may_be_its_row && has_same_shape && row.value.len() >= LONG_VALUE && !is_match {
            seen.lookalikes.entry(newest).or_default().push((index, *put));
        }
    }
}

impl<'a> Seen<'a> {
    /// Confirms the rows whose entry holds no value: copies of a confirmed row, and deletes within the log's reach.
    /// An unfinished compaction leaves many of them.
    fn confirm_valueless(&self, guide: &Guide<'a>, end: usize, verified: &mut Bitmap) {
        let history = guide.history;
        for &(copy, original) in self.copies.iter().rev() {
            if verified.contains(original) {
                verified.insert(copy);
            }
        }
        let oldest = (0..end).find(|position| verified.contains(*position)).unwrap_or(end);
        for position in (oldest..end).filter(|position| history.rows()[*position].is_tombstone()) {
            let was_revoked =
                || history.previous(position).is_some_and(|put| self.revoked.contains(&history.row(put).lease));
            if self.may_be_deleted(history.rows()[position].key()) || was_revoked() {
                verified.insert(position);
            }
        }
    }

    fn delete(&mut self, range: KeyRange<'a>) {
        if range.end.is_empty() {
            self.deleted.insert(range.key);
        } else {
            let widest = self.deleted_ranges.entry(range.key).or_insert(range);
            if range.end == [0] || (widest.end != [0] && range.end > widest.end) {
                *widest = range;
            }
        }
    }

    fn may_be_deleted(&self, key: &'a [u8]) -> bool {
        self.deleted.contains(key) || self.deleted_ranges.range(..=key).rev().any(|(_, range)| range.contains(key))
    }
}

/// For each suspect, a logged put that differs from it by one bit of the key or the value.
fn find_twins<'a>(
    guide: &Guide<'a>,
    suspects: &BTreeMap<usize, bool>,
    missing: &BTreeMap<&'a [u8], (u64, Put<'a>)>,
    entries: impl Iterator<Item = Logged<'a>>,
) -> HashMap<usize, (u64, Put<'a>)> {
    const MOST_OF_ONE_SIZE: usize = 64;
    let mut by_size: HashMap<(usize, usize), Vec<(usize, Row<'a>)>> = HashMap::default();
    for position in suspects.keys().rev() {
        let row = guide.history.row(*position);
        by_size.entry((row.key.len(), row.value.len())).or_default().push((*position, row));
    }
    let mut twins = HashMap::default();
    for logged in entries.take_while(|_| !by_size.is_empty()) {
        logged.request().unwrap_or_default().request.for_each_operation(|operation| {
            let Operation::Put(put) = operation else { return };
            for (position, row) in
                by_size.get(&(put.key.len(), put.value.len())).into_iter().flatten().take(MOST_OF_ONE_SIZE)
            {
                let is_flipped_value = || put.key == row.key && differ_by_one_bit(put.value, row.value);
                let is_flipped_key = || differ_by_one_bit(put.key, row.key) && put.value == row.value;
                // Short values are alike by chance, and an old row need not be in the log at all.
                let is_telling = suspects[position] || (missing.contains_key(put.key) && put.value.len() >= 16);
                if is_telling && put.lease == row.lease && (is_flipped_value() || is_flipped_key()) {
                    twins.entry(*position).or_insert((logged.index, *put));
                }
            }
        });
    }
    twins
}

/// Whether neither an alarm nor authentication can have refused anything in the log.
fn has_no_gates(log: &Log<'_>, guide: &Guide<'_>) -> bool {
    let is_gate = |logged: Logged<'_>| {
        matches!(logged.topic, Topic::Alarm | Topic::Auth)
            && matches!(
                logged.request().unwrap_or_default().request,
                Request::AlarmSet(_) | Request::AlarmClear(_) | Request::Auth(AuthChange::Enable | AuthChange::Disable)
            )
    };
    guide.records.alarms.is_empty() && !guide.records.auth.enabled && !log.entries(1..=u64::MAX).any(is_gate)
}
