//! Whether two members, or a member and a copy, are one history.
//!
//! A cluster that is restored under its old names has the old IDs, counts its entries from 1 again, and shares every
//! row of the backup with the history that it left. So only what was written since then can tie two of them together.

use etcdfsck_format::Few;
use etcdfsck_format::mvcc::Row;
use etcdfsck_format::raft::EntryType;
use etcdfsck_format::request::{Operation, Put, Request, Topic};

use super::{End, Member};
use crate::log::{EntryId, JointLog, Logged};
use crate::replay::Keyspace;
use crate::{Pair, pair_rows};

/// How many of a log's last entries with puts are looked for among rows, and how many of those must be found.
const PUTS_SOUGHT: usize = 16;
const PUTS_NEEDED: usize = 4;
/// Of the last entries, how many are searched for puts that nothing deletes, and how many of those cannot all have failed.
const LAST_ENTRIES: usize = 256;
const LASTING_PUTS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    Shown,
    /// Nothing speaks for it or against it, as when logs are purged and rows compacted since they last met.
    Unproven,
    /// They have run as two clusters.
    Broken,
}

/// What the two have in common, and what not.
#[derive(Clone, Copy, Debug, Default)]
struct Signs {
    entries_differ: bool,
    /// A request carries an ID, so one equal entry shows a common past.
    share_a_request: bool,
    /// Their terms, revisions or last rows cannot both be of one history.
    contradict: bool,
    /// The last writes of the one that is behind are in the other.
    share_last_writes: bool,
}

impl Signs {
    /// Entries outrank rows: members of one history whose backends have diverged still share their log.
    fn judge(self) -> Tie {
        match self {
            Self { entries_differ: true, .. } => Tie::Broken,
            Self { share_a_request: true, .. } => Tie::Shown,
            Self { contradict: true, .. } => Tie::Broken,
            Self { share_last_writes: true, .. } => Tie::Shown,
            _ => Tie::Unproven,
        }
    }
}

impl Member<'_> {
    pub fn tie_to(&self, other: &Member<'_>) -> Tie {
        let mut signs = Signs {
            entries_differ: JointLog::new(&[&self.log, &other.log], None).fork().is_some(),
            share_a_request: share_a_request(self, other),
            ..Signs::default()
        };
        if !signs.entries_differ && !signs.share_a_request {
            let (ours, theirs) = (Side::of(self), Side::of(other));
            let (behind, ahead) = if ours.index <= theirs.index { (&ours, &theirs) } else { (&theirs, &ours) };
            signs.contradict = terms_contradict(self, other)
                || was_restored_without(self, other)
                || was_restored_without(other, self)
                || revisions_contradict(behind, ahead)
                || last_rows_differ(&ours.keys, &theirs.keys)
                || self.has_applied_other_puts_than(other)
                || other.has_applied_other_puts_than(self);
            signs.share_last_writes = has_last_row(ahead, behind)
                || has_logged_last_row(ahead.member, behind.member)
                || has_last_puts(ahead, behind.member);
        }
        signs.judge()
    }

    /// Whether its backend shows none of the last puts that it should have applied from the log of `logger`, and has a
    /// newest row that this log never put. `logger` needs no backend, and may be the member itself.
    pub fn has_applied_other_puts_than(&self, logger: &Member<'_>) -> bool {
        let (backend, records) = (&self.backend, &self.backend.records);
        let Some(newest) = backend.history.rows().iter().rfind(|row| !row.is_tombstone()) else { return false };
        let (newest, applied) = (newest.row(), records.consistent_index);
        // Compaction may have taken the puts of a log that ends earlier, and left a newest row of any age.
        let is_in_log = applied <= logger.committed() && logger.log.entry(applied).is_some();
        let would_show = records.compacted() <= 0 || (is_in_log && newest.revision.main > records.compacted());
        // Under an alarm etcd refuses every put.
        if !would_show || !backend.is_whole() || !records.alarms.is_empty() {
            return false;
        }
        let may_be_newest = |put: Put<'_>| put.key == newest.key && (put.ignore_value || put.value == newest.value);
        if logger.log.entries(1..=u64::MAX).rev().flat_map(|logged| logged.puts()).any(may_be_newest) {
            return false;
        }
        let entries = last_puts(logger, applied.min(logger.committed()));
        let keys = Keyspace::new(&backend.history, backend.revision(), records.compacted());
        let is_stored = |put: &Put<'_>| keys.versions(put.key).iter().any(|row| wrote(put, row));
        entries.len() >= PUTS_NEEDED && !entries.iter().flatten().any(is_stored) && self.row_faults().is_empty()
    }

    /// Whether the backend has none of the last puts of its own log, though nothing can have taken their rows.
    pub(super) fn lacks_its_last_puts(&self) -> bool {
        let (backend, compacted) = (&self.backend, self.backend.records.compacted());
        let entries = || self.log.entries(1..=self.committed()).rev();
        let is_its_compaction = |logged: Logged<'_>| {
            logged.topic == Topic::Compaction
                && logged.request().is_ok_and(|it| it.request == Request::Compact(compacted))
        };
        // A compaction after the end of the log may have followed any delete.
        let has_gates = backend.records.auth.enabled || !backend.records.alarms.is_empty();
        if has_gates || (compacted > 0 && !entries().any(is_its_compaction)) {
            return false;
        }
        let (mut deleted, mut lasting) = (Vec::new(), Vec::new());
        for logged in entries().take(LAST_ENTRIES) {
            logged.request().unwrap_or_default().request.for_each_operation(|operation| match operation {
                Operation::Delete(delete) if deleted.len() < LAST_ENTRIES * LASTING_PUTS => deleted.push(delete.range),
                Operation::Put(put) if put.lease == 0 && !put.ignore_value && lasting.len() < LASTING_PUTS => {
                    lasting.extend((!deleted.iter().any(|range| range.contains(put.key))).then_some(*put));
                }
                _ => {}
            });
        }
        let keys = Keyspace::new(&backend.history, backend.revision(), compacted);
        lasting.len() == LASTING_PUTS
            && !lasting.iter().any(|put| keys.versions(put.key).iter().any(|row| wrote(put, row)))
    }

    /// Whether it has no request and no row, by which it could be tied to anything.
    pub fn is_blank(&self) -> bool {
        self.backend.history.rows().is_empty() && !self.log.entries(1..=u64::MAX).any(|logged| is_request(&logged))
    }
}

struct Side<'a> {
    member: &'a Member<'a>,
    /// How far it has come, by its log or its backend.
    index: u64,
    keys: Keyspace<'a>,
}

impl<'a> Side<'a> {
    fn of(member: &'a Member<'a>) -> Self {
        let backend = &member.backend;
        // Entries on top of a damaged backend would make up rows that nobody ever had.
        let keys = if backend.is_whole() {
            member.state_at(member.committed()).keys
        } else {
            Keyspace::new(&backend.history, backend.revision(), backend.records.compacted())
        };
        Self { member, index: member.committed().max(backend.records.consistent_index), keys }
    }
}

/// A new leader's empty entry and a change of members come out alike in every cluster of the same names.
fn is_request(logged: &Logged<'_>) -> bool {
    let entry = logged.entry();
    entry.kind == EntryType::Normal && !entry.data.is_empty()
}

fn share_a_request(one: &Member<'_>, other: &Member<'_>) -> bool {
    let Some(first) = other.log.first_index() else { return false };
    let mut requests = one.log.entries(first..=other.log.last_index()).rev().filter(is_request);
    requests.any(|own| other.log.entry(own.index).is_some_and(|theirs| theirs.entry() == own.entry()))
}

/// In one history the term never falls as the index rises.
fn terms_contradict(one: &Member<'_>, other: &Member<'_>) -> bool {
    let theirs = committed_points(other);
    committed_points(one).iter().any(|a| {
        theirs.iter().any(|b| (a.index <= b.index && a.term > b.term) || (b.index <= a.index && b.term > a.term))
    })
}

fn committed_points(member: &Member<'_>) -> Vec<EntryId> {
    let (log, committed) = (&member.log, member.log.state.commit.min(member.log.last_index()));
    let mut points = Vec::new();
    for index in [log.first_index().unwrap_or(0), log.snapshot_index(), committed] {
        if let Some(term) = log.term_at(index).filter(|_| (1..=committed).contains(&index)) {
            points.push(EntryId { term, index });
        }
    }
    points
}

/// Whether the log of `restored` begins with a restore, and that of `other` with the founding of a cluster.
fn was_restored_without(restored: &Member<'_>, other: &Member<'_>) -> bool {
    let log = &other.log;
    let is_founded = log.first_index() == Some(1) && !log.is_born_from_restore() && log.faults().next().is_none();
    restored.log.is_born_from_restore() && is_founded && log.state.term > 1
}

/// In one history the revision never falls, and rises by one for an entry at most.
fn revisions_contradict(behind: &Side<'_>, ahead: &Side<'_>) -> bool {
    let is_exact = |member: &Member<'_>| {
        member.id().is_some()
            && member.backend.is_whole()
            && member.log_end() == End::Clean
            && member.log.reach_from(member.backend.records.consistent_index) >= member.committed()
    };
    if !is_exact(behind.member) || !is_exact(ahead.member) {
        return false;
    }
    let may_be_bumped = ahead.member.log.begun_anew_at().is_some();
    match u64::try_from(ahead.keys.revision().saturating_sub(behind.keys.revision())) {
        Ok(revisions) => revisions > ahead.index.saturating_sub(behind.index) && !may_be_bumped,
        Err(_) => true,
    }
}

/// One wrong row may be damage. Several, with no equal one after them, are a fork.
fn last_rows_differ(ours: &Keyspace<'_>, theirs: &Keyspace<'_>) -> bool {
    let mut differing = 0_usize;
    for pair in pair_rows(ours.rows(), theirs.rows()) {
        match pair {
            Pair::Equal(_) => differing = 0,
            Pair::Differing { .. } => differing += 1,
            Pair::OnlyOurs(_) | Pair::OnlyTheirs(_) => {}
        }
    }
    differing > 1
}

fn has_last_row(ahead: &Side<'_>, behind: &Side<'_>) -> bool {
    let (log, Some(last)) = (&behind.member.log, behind.keys.rows().last()) else { return false };
    // A row that came with a restore is in the history from before it too.
    let may_be_inherited = if behind.member.id().is_none() {
        u64::try_from(last.revision.main).is_ok_and(|revision| revision > behind.index)
    } else {
        log.is_born_from_restore() && !is_put_by(behind.member, behind.index, &last)
    };
    behind.member.backend.is_whole() && !may_be_inherited && ahead.keys.versions(last.key).contains(&last)
}

/// Whether the log of `ahead` has, just where the backend of `behind` stands, the entry that put its newest value.
fn has_logged_last_row(ahead: &Member<'_>, behind: &Member<'_>) -> bool {
    let (history, applied) = (&behind.backend.history, behind.backend.records.consistent_index);
    let newest = history.rows().iter().rfind(|row| !row.is_tombstone());
    newest.is_some_and(|newest| is_put_by(ahead, applied, &newest.row()))
}

fn is_put_by(member: &Member<'_>, index: u64, row: &Row<'_>) -> bool {
    last_puts(member, index).iter().flatten().any(|put| wrote(put, row))
}

/// Whether the rows of `ahead` hold the values that the log of `behind` put last, in the same order.
fn has_last_puts(ahead: &Side<'_>, behind: &Member<'_>) -> bool {
    let entries = last_puts(behind, behind.committed());
    let (mut found, mut before) = (0, i64::MAX);
    for puts in &entries {
        let mut newest = None;
        for put in puts {
            let versions = ahead.keys.versions(put.key);
            let row = versions.iter().rfind(|row| row.revision.main < before && wrote(put, row));
            newest = newest.max(row.map(|row| row.revision.main));
        }
        if let Some(revision) = newest {
            (found, before) = (found + 1, revision);
        }
    }
    // Some may have been refused or compacted, but a few equal values prove nothing.
    found >= PUTS_NEEDED && found * 2 > entries.len()
}

/// The puts of each of the last entries up to `index` that have any, newest first.
fn last_puts<'a>(member: &'a Member<'a>, index: u64) -> Vec<Few<Put<'a>>> {
    let puts = member.log.entries(1..=index).rev().map(|logged| logged.puts());
    puts.filter(|puts| !puts.is_empty()).take(PUTS_SOUGHT).collect()
}

fn wrote(put: &Put<'_>, row: &Row<'_>) -> bool {
    !row.tombstone && put.key == row.key && put.value == row.value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_outrank_rows_and_silence_proves_nothing() {
        let none = Signs::default();
        for (signs, tie) in [
            (none, Tie::Unproven),
            (Signs { share_last_writes: true, ..none }, Tie::Shown),
            (Signs { share_last_writes: true, contradict: true, ..none }, Tie::Broken),
            (Signs { share_a_request: true, contradict: true, ..none }, Tie::Shown),
            (Signs { share_a_request: true, entries_differ: true, ..none }, Tie::Broken),
        ] {
            assert_eq!(signs.judge(), tie, "{signs:?}");
        }
    }
}
