//! The keys at a revision that is compacted, from the log and the rows that have outlasted compaction.
//!
//! A key had the value of its last logged put up to then. If the log has none, the key either still has a row from
//! before, or was created later, or had a value that is older than the log and has been compacted away. Only a freed page
//! can still hold that.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::request::{Operation, Request, Txn};

use super::number::deleted_ranges;
use super::versions::{freed_rows, written_key};
use super::{Certainty, Journal, Step};
use crate::Member;
use crate::replay::Keyspace;

#[derive(Default)]
pub struct Earlier<'a> {
    /// In the order of their keys. A revision or version that is not known is 0.
    pub rows: Vec<Row<'a>>,
    /// Keys that were there, or may have been, and whose value is lost.
    pub lost: Vec<&'a [u8]>,
    /// Keys whose last put or delete may have failed.
    pub doubtful: Vec<&'a [u8]>,
    /// Whether the start of the log is gone, so that the effects of its entries were inferred.
    pub is_inferred: bool,
    /// The first later entry that deleted a range, in which there may have been keys that nothing names.
    pub blind_delete: Option<u64>,
    /// The same for the end of a lease that is older than the log.
    pub blind_expiry: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfReach {
    /// The log goes back to this revision, if it goes behind the compaction at all.
    TooOld(Option<i64>),
    /// The log has it, but which entry made it is not known. These are the nearest revisions that can be read.
    Between(i64, i64),
}

/// What one entry did to one key.
#[derive(Clone, Copy)]
struct Change<'a> {
    index: u64,
    row: Row<'a>,
    certainty: Certainty,
    /// The key's `mod_revision` before it; 0 if it was not there.
    replaced: Option<i64>,
}

impl<'a> Change<'a> {
    fn unknown(index: u64, key: &'a [u8]) -> Self {
        Self { index, row: Row::deletion(Default::default(), key), certainty: Certainty::Unknown, replaced: None }
    }

    /// A write that fits into the count of revisions has surely taken place.
    fn is_confirmed(&self) -> bool {
        self.row.revision.main != 0
    }

    fn is_creation(&self) -> bool {
        !self.row.tombstone && (self.row.version == 1 || (self.replaced == Some(0) && self.is_confirmed()))
    }
}

/// What one pass over the log finds.
#[derive(Default)]
struct Survey<'a> {
    changes: BTreeMap<&'a [u8], Vec<Change<'a>>>,
    /// Each revision with the entry that made it.
    revisions: Vec<(i64, u64)>,
    /// The writes since the last of those that inference takes to have failed. The count has yet to bear that out.
    failed: Vec<Change<'a>>,
    blind_deletes: Vec<u64>,
    blind_expiries: Vec<u64>,
    granted: BTreeSet<i64>,
    is_inferred: bool,
}

impl<'a> Earlier<'a> {
    /// `now` is what `member` serves. `is_wanted` narrows `range` further.
    pub fn at(
        member: &'a Member<'a>,
        now: &Keyspace<'a>,
        revision: i64,
        range: KeyRange<'_>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Self, OutOfReach> {
        let is_wanted = |key: &[u8]| range.contains(key) && is_wanted(key);
        let journal = Journal::of(member);
        let run = journal.anchored_run().ok_or(OutOfReach::TooOld(None))?;
        let mut survey = Survey::default();
        journal.walk_applied(&mut |step| {
            if run.contains(&step.logged.index) {
                survey.add(step, range, &is_wanted);
            }
        });
        let last_entry = survey.last_entry_of(revision, now.compacted())?;
        let is_from_birth = journal.anchor() == Some((0, 1));
        if !is_from_birth {
            for row in now.range_at(range, now.compacted()).filter(|row| is_wanted(row.key)) {
                survey.changes.entry(row.key).or_default();
            }
        }

        let mut earlier = Self { is_inferred: survey.is_inferred, ..Self::default() };
        // By key: the revision of a value that is gone from the tree.
        let mut sought = BTreeMap::new();
        for (key, changes) in &survey.changes {
            let (before, after) = changes.split_at(changes.partition_point(|change| change.index <= last_entry));
            let survivor = now.get_at(key, now.compacted());
            if let Some(row) = survivor.filter(|row| row.mod_revision <= revision && !is_from_birth) {
                earlier.rows.push(row);
            } else if let Some(last) = before.last() {
                if last.certainty == Certainty::Unknown {
                    earlier.lost.push(key);
                } else if !last.row.tombstone {
                    earlier.rows.push(with_counts(before, after, survivor));
                    earlier.doubtful.extend((!last.is_confirmed()).then_some(key));
                } else if !last.is_confirmed() && last.replaced.is_some() {
                    earlier.doubtful.push(key);
                }
            } else if let Some(row) = now.get_at(key, revision).filter(|_| !is_from_birth) {
                earlier.rows.push(row);
            } else if !is_from_birth && !was_created_later(after.first(), survivor) {
                earlier.lost.push(key);
                sought.extend(after.first().filter(|it| it.is_confirmed()).and_then(|it| Some((*key, it.replaced?))));
            }
        }
        earlier.take_from_freed_pages(member, sought);
        // Nothing is unnamed where one key is asked for and accounted for.
        if !range.end.is_empty() || survey.changes.is_empty() {
            earlier.blind_delete = survey.blind_deletes.into_iter().find(|index| *index > last_entry);
            earlier.blind_expiry = survey.blind_expiries.into_iter().find(|index| *index > last_entry);
        }
        Ok(earlier)
    }

    fn take_from_freed_pages(&mut self, member: &'a Member<'a>, mut sought: BTreeMap<&'a [u8], i64>) {
        if sought.is_empty() {
            return;
        }
        let mut found = BTreeSet::new();
        for (_, stored) in freed_rows(member) {
            if !stored.is_tombstone() && sought.get(stored.key()) == Some(&stored.main()) {
                sought.remove(stored.key());
                found.insert(stored.key());
                self.rows.push(stored.row());
            }
        }
        self.lost.retain(|key| !found.contains(key));
        self.rows.sort_by_key(|row| row.key);
    }
}

impl<'a> Survey<'a> {
    fn add(&mut self, step: &Step<'_, 'a>, range: KeyRange<'_>, is_wanted: &impl Fn(&[u8]) -> bool) {
        let (index, certainty, request) = (step.logged.index, step.certainty, &step.envelope.request);
        if let Some(revision) = step.revision() {
            if self.revisions.last().is_some_and(|(last, _)| *last == revision - 1) {
                self.failed.clear();
            }
            self.doubt_failures();
            self.revisions.push((revision, index));
        }
        for row in step.effect.rows.iter().filter(|row| is_wanted(row.key)) {
            let change = Change { index, row: *row, certainty, replaced: step.guard_of(row.key) };
            self.changes.entry(row.key).or_default().push(change);
        }
        if certainty == Certainty::Exact {
            return;
        }
        if step.effect.rows.is_empty() && (step.effect.refusal.is_some() || step.effect.succeeded == Some(false)) {
            request.for_each_operation(|operation| {
                let key = written_key(operation).filter(|key| is_wanted(key));
                self.failed.extend(key.map(|key| Change::unknown(index, key)));
            });
        }
        if step.effect.refusal.is_some() {
            return;
        }
        self.is_inferred |= step.logged.topic.may_write_rows();
        match request {
            Request::LeaseGrant(lease) => _ = self.granted.insert(lease.id),
            Request::LeaseRevoke(id) if !self.granted.contains(id) => self.blind_expiries.push(index),
            _ => {}
        }
        // The count of revisions bears out neither the value that a put keeps, nor which of two branches wrote.
        let is_choice = matches!(request, Request::Txn(txn) if writes_either_way(txn));
        request.for_each_operation(|operation| {
            let is_unproven = is_choice || matches!(operation, Operation::Put(put) if put.ignore_value);
            if let Some(key) = written_key(operation).filter(|key| is_unproven && is_wanted(key)) {
                self.changes.entry(key).or_default().push(Change::unknown(index, key));
            }
        });
        for deleted in deleted_ranges(request, step.effect) {
            let doubt = |key| Change::unknown(index, key);
            if deleted.end.is_empty() {
                let is_unexplained = certainty == Certainty::Unknown || !self.changes.contains_key(deleted.key);
                if is_unexplained && is_wanted(deleted.key) {
                    self.changes.entry(deleted.key).or_default().push(doubt(deleted.key));
                }
            } else if deleted.contains(range.key) || range.contains(deleted.key) {
                self.blind_deletes.push(index);
                if certainty == Certainty::Unknown {
                    let covered = self.changes.range_mut(deleted.key..).take_while(|(key, _)| deleted.contains(key));
                    covered.for_each(|(key, changes)| changes.push(doubt(key)));
                }
            }
        }
    }

    fn doubt_failures(&mut self) {
        for change in self.failed.drain(..) {
            let changes = self.changes.entry(change.row.key).or_default();
            changes.insert(changes.partition_point(|other| other.index < change.index), change);
        }
    }

    /// The last entry after which the store was at `revision`.
    fn last_entry_of(&self, revision: i64, compacted: i64) -> Result<u64, OutOfReach> {
        let (up_to, later) = self.revisions.split_at(self.revisions.partition_point(|(made, _)| *made <= revision));
        match (up_to.last(), later.first()) {
            (_, Some((next, index))) if next - 1 == revision => Ok(index - 1),
            (Some((made, index)), _) if *made == revision => Ok(*index),
            (Some((made, _)), next) => Err(OutOfReach::Between(*made, next.map_or(compacted, |(next, _)| next - 1))),
            (None, next) => Err(OutOfReach::TooOld(next.map(|(next, _)| next - 1).filter(|first| *first < compacted))),
        }
    }
}

fn writes_either_way(txn: &Txn<'_>) -> bool {
    let writes = |branch: &[Operation<'_>]| branch.iter().any(|operation| !matches!(operation, Operation::Get(_)));
    !txn.compares.is_empty() && writes(&txn.success) && writes(&txn.failure)
}

/// For a key of which nothing is known up to the revision. `first` is its first change after that.
fn was_created_later(first: Option<&Change<'_>>, survivor: Option<Row<'_>>) -> bool {
    let Some(first) = first else { return false };
    first.is_creation() || survivor.is_some_and(|row| row.create_revision == first.row.revision.main)
}

/// The row of the last change in `before`. Inference does not count versions, so they are counted here: on from the
/// key's creation, or back from the row that compaction has left.
fn with_counts<'a>(before: &[Change<'a>], after: &[Change<'a>], survivor: Option<Row<'a>>) -> Row<'a> {
    let row = before.last().map(|change| change.row).unwrap_or_default();
    let is_put = |change: &&Change<'a>| !change.row.tombstone && change.is_confirmed();
    if row.version > 0 {
        return row;
    }
    for (change, version) in before.iter().rev().take_while(is_put).zip(1..) {
        if change.is_creation() {
            return Row { create_revision: change.row.revision.main, version, ..row };
        }
    }
    let Some(survivor) = survivor else { return row };
    for (change, later) in before.last().into_iter().chain(after).take_while(is_put).zip(0..) {
        if change.row.revision.main == survivor.mod_revision && survivor.version > later {
            return Row { create_revision: survivor.create_revision, version: survivor.version - later, ..row };
        }
    }
    row
}
