//! When each revision was written. etcd stores no clock, but the objects of Kubernetes carry times.

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Encoding, Keyring, Prefixes};
use foldhash::HashMap;
use jiff::Timestamp;
use rayon::prelude::*;

use super::clocks::{Reading, believe};
use super::readings::{self, LAG, Write};
use super::{Certainty, Journal, KeyVersion};
use crate::Member;

/// How long after its last time a copy is still taken to be current. A kubelet renews its lease every ten seconds.
const GRACE: i64 = 15;

/// Empty for a store that Kubernetes has not written.
#[derive(Default)]
pub struct Timeline {
    /// A revision was written no earlier than the time of any of these up to it.
    readings: Vec<Reading>,
    /// Those that also show by when.
    fresh: Vec<Reading>,
    /// The index and revision of each entry whose revision is known.
    entries: Vec<(u64, i64)>,
    newest: i64,
    deletions: HashMap<Vec<u8>, Vec<Deletion>>,
}

/// The times between which something happened. Either can be unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub earliest: Option<Timestamp>,
    pub latest: Option<Timestamp>,
}

/// What a time means in revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    /// The newest that is known to be from before that time.
    pub revision: i64,
    /// The newest that can be.
    pub last_possible: i64,
    /// A write up to this many seconds before the time may come after `revision`.
    pub uncertainty: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlocated {
    NoTimes,
    /// It lies before the first known time, which is this.
    Before(Timestamp),
    /// It lies after the last.
    After(Timestamp),
}

/// An object was marked for deletion. A namespace then stays `Terminating` while its content is removed.
#[derive(Clone, Copy, Debug)]
pub struct Deletion {
    /// The oldest surviving version that has the mark.
    pub revision: i64,
    /// Whether that is the write which set it.
    pub is_start: bool,
    /// By the clock of the API server.
    pub asked: Timestamp,
    /// The revision at which an object of that name was made again.
    pub recreated: Option<i64>,
}

impl Timeline {
    /// `later` is a member whose log goes on from the journal's, which is then a backup.
    pub fn of<'a>(journal: &Journal<'a>, later: Option<&'a Member<'a>>, keyring: &Keyring) -> Self {
        let member = journal.member;
        let mut gathered = Gathered::new(member);
        if !gathered.has_objects(member) && !later.is_some_and(|later| gathered.has_objects(later)) {
            return Self::default();
        }
        let (entries, mut complete_from) = gathered.add_member(journal);
        if let Some(later) = later {
            let (mut state, start) = (member.served(), gathered.newest);
            state.act_as_writer_of(&later.log);
            state.apply_all(later.log.entries_after(state.index, later.last_to_apply()));
            state.keys.written().iter().for_each(|(row, _)| gathered.add(row, false));
            let (_, theirs) = gathered.add_member(&Journal::of(later));
            let are_joined = theirs <= start.max(state.keys.revision()).saturating_add(1);
            complete_from = if are_joined { complete_from.min(theirs) } else { theirs };
        }
        let Gathered { mut writes, newest, .. } = gathered;
        // The sort is stable, so of two copies of a write the better known one stays.
        writes.sort_by_key(|write| (write.revision, write.key));
        writes.dedup_by_key(|write| (write.revision, write.key));
        let (readings, deletions) = readings::read(&writes, complete_from, keyring);
        drop(writes);
        Self { entries, deletions, ..Self::from_readings(&readings, newest) }
    }

    /// Makes the timeline while `other` walks the same journal.
    pub fn beside<'a, T>(journal: &Journal<'a>, keyring: &Keyring, other: impl FnOnce() -> T) -> (Self, T) {
        std::thread::scope(|scope| {
            let timeline = scope.spawn(|| Self::of(journal, None, keyring));
            let other = other();
            (timeline.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
        })
    }

    fn from_readings(readings: &[Reading], newest: i64) -> Self {
        let readings = believe(readings);
        let fresh = readings.iter().filter(|reading| reading.is_fresh).copied().collect();
        Self { readings, fresh, newest, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.readings.is_empty()
    }

    pub fn span(&self, revision: i64) -> Span {
        self.span_between(Some(revision), Some(revision))
    }

    fn span_between(&self, first: Option<i64>, last: Option<i64>) -> Span {
        let after = |last| self.fresh.get(self.fresh.partition_point(|reading| reading.revision < last));
        let latest = last.and_then(after).map(|reading| timestamp(reading.time + LAG));
        Span { earliest: first.and_then(|first| self.floor(first)).map(timestamp), latest }
    }

    /// Also for an entry that made no revision, or an unknown one.
    pub fn span_of_entry(&self, index: u64) -> Span {
        let (earlier, rest) = self.entries.split_at(self.entries.partition_point(|(other, _)| *other < index));
        let before = rest.first().filter(|(other, _)| *other == index).or(earlier.last());
        self.span_between(before.map(|(_, revision)| *revision), rest.first().map(|(_, revision)| *revision))
    }

    /// For a version of a v3 key.
    pub fn span_of_version(&self, version: &KeyVersion<'_>) -> Span {
        match (version.revision, version.log_index()) {
            (Some(revision), _) => self.span(revision.main),
            (None, Some(index)) => self.span_of_entry(index),
            (None, None) => Span::default(),
        }
    }

    /// Errs towards the past: what was written after `time` is left out, also within the same second.
    pub fn locate(&self, time: Timestamp) -> Result<Located, Unlocated> {
        let time = time.as_second();
        let (Some(first), Some(last)) = (self.fresh.first(), self.readings.last()) else {
            return Err(Unlocated::NoTimes);
        };
        if time > last.time + GRACE {
            return Err(Unlocated::After(timestamp(last.time)));
        }
        let before = self.fresh[..self.fresh.partition_point(|reading| reading.time < time)].last();
        let revision = before.ok_or(Unlocated::Before(timestamp(first.time)))?.revision;
        let after = self.readings.get(self.readings.partition_point(|reading| reading.time <= time));
        let next_write = self.floor(revision.saturating_add(1)).unwrap_or(time);
        Ok(Located {
            revision,
            last_possible: after.map_or(self.newest, |after| after.revision - 1).max(revision),
            uncertainty: (time - next_write).max(0) + LAG,
        })
    }

    /// The times that an object was marked for deletion, oldest first.
    pub fn deletions(&self, key: &[u8]) -> &[Deletion] {
        self.deletions.get(key).map_or(&[], Vec::as_slice)
    }

    fn floor(&self, revision: i64) -> Option<i64> {
        let up_to = self.readings.partition_point(|reading| reading.revision <= revision);
        self.readings[..up_to].last().map(|reading| reading.time)
    }
}

/// [`etcdfsck_kube::Stamps`] has only times that fit.
pub(super) fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

struct Gathered<'a> {
    prefixes: Prefixes,
    writes: Vec<Write<'a>>,
    newest: i64,
}

impl<'a> Gathered<'a> {
    fn new(member: &Member<'_>) -> Self {
        Self { prefixes: member.backend.history.kubernetes_prefixes(), writes: Vec::new(), newest: 0 }
    }

    fn is_object(&self, key: &[u8], value: &[u8]) -> bool {
        self.prefixes.cover(key) || Encoding::of(value).is_distinctive()
    }

    fn has_objects(&self, member: &Member<'_>) -> bool {
        let logged = || member.log.entries(1..=u64::MAX).flat_map(|logged| logged.puts());
        member.backend.history.rows().par_iter().any(|row| self.prefixes.cover(row.key()))
            || member.delta_rows().iter().any(|row| self.prefixes.cover(row.key))
            || logged().any(|put| self.is_object(put.key, put.value))
    }

    fn add(&mut self, row: &Row<'a>, is_guarded_by_absence: bool) {
        self.newest = self.newest.max(row.revision.main);
        self.writes.extend(self.write_of(row, is_guarded_by_absence));
    }

    fn write_of(&self, row: &Row<'a>, is_guarded_by_absence: bool) -> Option<Write<'a>> {
        let is_creation = row.version == 1 || is_guarded_by_absence;
        let write = Write { revision: row.revision.main, key: row.key, value: row.value, is_creation };
        (!row.tombstone && self.is_object(row.key, row.value)).then_some(write)
    }

    /// Gives the revisions of its entries, and the revision from which on it has every write.
    fn add_member(&mut self, journal: &Journal<'a>) -> (Vec<(u64, i64)>, i64) {
        let (member, history) = (journal.member, &journal.member.backend.history);
        let stored =
            history.par_positions(|_| true).filter_map(|position| self.write_of(&history.row(position), false));
        let mut stored = stored.collect();
        self.writes.append(&mut stored);
        self.newest = self.newest.max(history.rows().last().map_or(0, |last| last.main()));
        member.delta_rows().iter().for_each(|row| self.add(row, false));
        let mut entries = Vec::new();
        journal.walk_applied(&mut |step| {
            let Some(revision) = step.revision().filter(|_| step.certainty != Certainty::Unknown) else { return };
            entries.push((step.logged.index, revision));
            step.effect.rows.iter().for_each(|row| self.add(row, step.guard_of(row.key) == Some(0)));
        });
        let run = journal.anchored_run().or_else(|| member.log.runs().pop().filter(|_| member.backend_file.is_none()));
        let logged = run.and_then(|run| entries.iter().find(|(index, _)| run.contains(index)).map(|entry| entry.1));
        let stored = member.backend_file.map(|_| member.backend.records.compacted().saturating_add(1));
        (entries, logged.into_iter().chain(stored).min().unwrap_or(i64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::past::clocks::Clock;

    fn timeline(readings: &[(i64, i64, bool)], newest: i64) -> Timeline {
        let reading = |&(revision, time, is_fresh)| Reading { revision, time, clock: Clock::ApiServer, is_fresh };
        Timeline::from_readings(&readings.iter().map(reading).collect::<Vec<_>>(), newest)
    }

    #[test]
    fn a_time_means_the_last_revision_that_is_surely_before_it() {
        let timeline = timeline(&[(10, 100, true), (11, 500, true), (15, 600, false), (20, 700, true)], 22);
        let located = |revision, last_possible, uncertainty| Ok(Located { revision, last_possible, uncertainty });
        for (time, expected) in [
            (100, Err(Unlocated::Before(timestamp(100)))),
            // Nothing was written in between, so a long silence costs nothing.
            (400, located(10, 10, 2)),
            (500, located(10, 14, 2)),
            (510, located(11, 14, 12)),
            (650, located(11, 19, 152)),
            (705, located(20, 22, 7)),
            (716, Err(Unlocated::After(timestamp(700)))),
        ] {
            assert_eq!(timeline.locate(timestamp(time)), expected, "{time}");
        }
        assert_eq!(Timeline::default().locate(timestamp(1)), Err(Unlocated::NoTimes));
    }

    #[test]
    fn a_time_that_may_be_old_bounds_a_write_only_from_below() {
        let timeline = timeline(&[(10, 100, true), (15, 600, false), (20, 700, true)], 22);
        let seconds = |revision| {
            let Span { earliest, latest } = timeline.span(revision);
            [earliest, latest].map(|time| time.map(Timestamp::as_second))
        };
        assert_eq!(seconds(9), [None, Some(102)]);
        assert_eq!(seconds(10), [Some(100), Some(102)]);
        assert_eq!(seconds(15), [Some(600), Some(702)]);
        assert_eq!(seconds(21), [Some(700), None]);
    }
}
