//! When each revision was written. etcd stores no clock, but the objects of Kubernetes carry times.

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Encoding, Keyring, Prefixes, Stamps};
use foldhash::HashMap;
use jiff::Timestamp;
use rayon::prelude::*;

use super::clocks::{Clock, Reading, believe};
use super::{Certainty, Journal, KeyVersion};
use crate::Member;

/// Seconds from a stored time to its write, at most: the fraction that was cut off, and the way to etcd.
const LAG: i64 = 2;
/// How long after its last time a copy is still taken to be current. A kubelet renews its lease every ten seconds.
const GRACE: i64 = 15;
/// Objects are read on all cores, this many at a time.
const BATCH: usize = 1 << 14;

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

/// A put of an object.
#[derive(Clone, Copy)]
struct Write<'a> {
    revision: i64,
    key: &'a [u8],
    value: &'a [u8],
    is_creation: bool,
}

impl Timeline {
    /// `later` is a member whose log goes on from `member`, which is then a backup.
    pub fn of<'a>(member: &'a Member<'a>, later: Option<&'a Member<'a>>, keyring: &Keyring) -> Self {
        let mut gathered = Gathered::new(member);
        if !gathered.has_objects(member) && !later.is_some_and(|later| gathered.has_objects(later)) {
            return Self::default();
        }
        let (entries, mut complete_from) = gathered.add_member(member);
        if let Some(later) = later {
            let (mut state, start) = (member.served(), gathered.newest);
            state.act_as_writer_of(&later.log);
            state.apply_all(later.log.entries_after(state.index, later.last_to_apply()));
            state.keys.written().iter().for_each(|(row, _)| gathered.add(row, false));
            let (_, theirs) = gathered.add_member(later);
            let are_joined = theirs <= start.max(state.keys.revision()).saturating_add(1);
            complete_from = if are_joined { complete_from.min(theirs) } else { theirs };
        }
        let Gathered { mut writes, newest, .. } = gathered;
        // The sort is stable, so of two copies of a write the better known one stays.
        writes.par_sort_by_key(|write| (write.revision, write.key));
        writes.dedup_by_key(|write| (write.revision, write.key));

        let mut reader = Reader { complete_from, ..Reader::default() };
        for batch in writes.chunks(BATCH) {
            let stamps: Vec<_> = batch.par_iter().map(|write| Stamps::of(write.key, write.value, keyring)).collect();
            for (write, stamps) in batch.iter().zip(stamps) {
                reader.read(write, stamps.unwrap_or_default());
            }
        }
        Self { entries, deletions: reader.deletions, ..Self::from_readings(&reader.readings, newest) }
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
        let after = self.fresh.get(self.fresh.partition_point(|reading| reading.revision < revision));
        Span { earliest: self.floor(revision).map(timestamp), latest: after.map(|it| timestamp(it.time + LAG)) }
    }

    /// Also for an entry that made no revision, or an unknown one.
    pub fn span_of_entry(&self, index: u64) -> Span {
        let before = self.entries[..self.entries.partition_point(|(other, _)| *other <= index)].last();
        let after = self.entries.get(self.entries.partition_point(|(other, _)| *other < index));
        Span {
            earliest: before.and_then(|(_, revision)| self.span(*revision).earliest),
            latest: after.and_then(|(_, revision)| self.span(*revision).latest),
        }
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

/// [`Stamps`] has only times that fit.
fn timestamp(second: i64) -> Timestamp {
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
        if !row.tombstone && self.is_object(row.key, row.value) {
            let is_creation = row.version == 1 || is_guarded_by_absence;
            self.writes.push(Write { revision: row.revision.main, key: row.key, value: row.value, is_creation });
        }
    }

    /// Gives the revisions of its entries, and the revision from which on it has every write.
    fn add_member(&mut self, member: &'a Member<'a>) -> (Vec<(u64, i64)>, i64) {
        member.backend.history.decoded().chain(member.delta_rows()).for_each(|row| self.add(&row, false));
        let (journal, mut entries) = (Journal::of(member), Vec::new());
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

/// The times in the last version of a key that was seen.
#[derive(Clone, Copy)]
struct Seen {
    created: Option<i64>,
    changed: Option<i64>,
    reported: Option<i64>,
    is_being_deleted: bool,
}

/// Goes through the writes in order, and tells the times that were taken for a write from those that it carries along.
#[derive(Default)]
struct Reader<'a> {
    /// Every write from this revision on is known.
    complete_from: i64,
    /// The API server's first fresh time among those.
    complete_since: Option<i64>,
    seen: HashMap<&'a [u8], Seen>,
    clocks: HashMap<Vec<u8>, usize>,
    readings: Vec<Reading>,
    deletions: HashMap<Vec<u8>, Vec<Deletion>>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, write: &Write<'a>, stamps: Stamps) {
        let Write { revision, key, is_creation, .. } = *write;
        let (created, changed) = (stamps.created, stamps.changed());
        let reported = stamps.report.as_ref().map(|report| report.time);
        let now = Seen { created, changed, reported, is_being_deleted: stamps.deletion_asked.is_some() };
        let before = self.seen.insert(key, now).filter(|before| before.created == created && !is_creation);
        let is_complete = revision >= self.complete_from;
        // Compaction leaves the last version before it, and in a log it is there or older than all of the log.
        let follows_on = before.is_some() && is_complete;
        let complete_since = self.complete_since;
        let is_new = |time: i64| is_creation || follows_on || complete_since.is_some_and(|since| time > since + LAG);
        let is_renewal = stamps.report.as_ref().is_some_and(|report| report.is_renewal);

        if let Some(time) = changed.filter(|_| before.is_none_or(|before| before.changed != changed)) {
            // An object that is created with a later change has been copied from another store.
            let is_copy = is_creation && created.is_some_and(|created| time > created + LAG);
            let is_renewed = is_renewal && reported.is_some_and(|renewed| (renewed - time).abs() <= LAG);
            let is_fresh = (is_new(time) || is_renewed) && !is_copy;
            self.readings.push(Reading { revision, time, clock: Clock::ApiServer, is_fresh });
            if is_fresh && is_complete {
                self.complete_since.get_or_insert(time);
            }
        }
        if let Some(report) = stamps.report.filter(|_| before.is_none_or(|before| before.reported != reported)) {
            let clock = match report.node {
                Some(node) => Clock::Node(self.number_of(node.into_bytes())),
                None => Clock::Client(self.number_of(key.to_vec())),
            };
            let is_fresh = is_renewal || is_creation || follows_on;
            self.readings.push(Reading { revision, time: report.time, clock, is_fresh });
        }
        match stamps.deletion_asked {
            Some(asked) if before.is_none_or(|before| !before.is_being_deleted) => {
                let deletion = Deletion { revision, is_start: is_new(asked), asked: timestamp(asked), recreated: None };
                self.deletions.entry(key.to_vec()).or_default().push(deletion);
            }
            Some(_) => {}
            None => {
                if let Some(last) = self.deletions.get_mut(key).and_then(|all| all.last_mut()) {
                    last.recreated.get_or_insert(revision);
                }
            }
        }
    }

    fn number_of(&mut self, name: Vec<u8>) -> usize {
        let next = self.clocks.len();
        *self.clocks.entry(name).or_insert(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
