//! What the log's requests say about revisions, without running them.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Compare, Operand, Operation, Relation, Request};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::backend::{Backend, History};
use crate::hashed::Hashed;
use crate::key_ranges::KeyRanges;
use crate::log::{Log, Logged};
use crate::{End, Member};

/// The least that a disk loses.
const SECTOR: usize = 512;

/// A client's belief that a key was last written at a revision, as the guard of a transaction states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Citation<'a> {
    pub key: &'a [u8],
    pub revision: i64,
}

impl<'a> Citation<'a> {
    pub fn of(compare: &Compare<'a>) -> Option<Self> {
        match (compare.relation, compare.operand, compare.range.end) {
            (Relation::Equal, Operand::ModRevision(revision @ 1..), []) => {
                Some(Self { key: compare.range.key, revision })
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Requests<'a> {
    /// The stretches of entries that can be believed, in order.
    pub runs: Vec<RangeInclusive<u64>>,
    /// The last entry that is known to have been applied, or that a restart would apply.
    pub last: u64,
    /// The entries among `runs` that can take a revision.
    writes: Vec<u64>,
    /// By key, in order of revision.
    citations: HashMap<&'a [u8], Vec<Cited>>,
    /// By the hash of the value, the key, and then the entry.
    puts: Vec<Asked<'a>>,
    deletes: Deletes<'a>,
    pub last_compaction: Option<i64>,
}

/// A revision that guards cite, and the first entry that does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cited {
    revision: i64,
    index: u64,
}

/// An entry that may put a key and value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Asked<'a> {
    pub value: Hashed<'a>,
    pub key: &'a [u8],
    pub index: u64,
}

/// The last entry that may delete each key, range and lease.
#[derive(Default)]
struct Deletes<'a> {
    keys: HashMap<&'a [u8], u64>,
    ranges: KeyRanges<'a, u64>,
    leases: HashMap<i64, u64>,
}

impl<'a> Requests<'a> {
    pub fn of(member: &'a Member<'a>) -> Self {
        let log = &member.log;
        let last = match member.log_end() {
            End::Torn { .. } => log.reach_from(member.committed()).min(member.last_to_apply()),
            _ => member.last_to_apply(),
        };
        let mut requests = Self { last, ..Self::default() };
        let mut previous = None;
        for logged in log.entries(1..=last) {
            let follows_damage = previous.replace(logged.index).is_some_and(|previous| previous + 1 != logged.index);
            if logged.is_decodable() && !(follows_damage && has_lost_a_sector(&logged)) {
                requests.add(&logged);
            }
        }
        for cited in requests.citations.values_mut() {
            cited.sort_unstable();
            cited.dedup_by_key(|it| it.revision);
        }
        Self { puts: sorted_puts(log, &requests.runs), ..requests }
    }

    fn add(&mut self, logged: &Logged<'a>) {
        match self.runs.last_mut() {
            Some(run) if *run.end() + 1 == logged.index => *run = *run.start()..=logged.index,
            _ => self.runs.push(logged.index..=logged.index),
        }
        if logged.topic.may_write_rows() {
            self.writes.push(logged.index);
        }
        let request = logged.request().unwrap_or_default().request;
        request.for_each_operation(|operation| match operation {
            Operation::Delete(delete) if delete.range.end.is_empty() => {
                self.deletes.keys.insert(delete.range.key, logged.index);
            }
            Operation::Delete(delete) => self.deletes.ranges.insert(delete.range, logged.index),
            _ => {}
        });
        match request {
            Request::Txn(txn) => {
                for Citation { key, revision } in txn.compares.iter().filter_map(Citation::of) {
                    self.citations.entry(key).or_default().push(Cited { revision, index: logged.index });
                }
            }
            Request::LeaseRevoke(lease) => _ = self.deletes.leases.insert(lease, logged.index),
            Request::Compact(revision) => self.last_compaction = self.last_compaction.max(Some(revision)),
            _ => {}
        }
    }

    /// How many known entries from `first` up to `end`, which is left out, can take a revision.
    pub fn writes_between(&self, first: u64, end: u64) -> i64 {
        let before = |index: u64| self.writes.partition_point(|write| *write < index);
        before(end).saturating_sub(before(first)) as i64
    }

    /// The stretches of entries among these that are missing or cannot be believed.
    pub fn gaps(&self, indexes: RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        let (mut next, last, mut gaps) = (*indexes.start(), *indexes.end(), Vec::new());
        for run in self.runs.iter().filter(|run| *run.start() <= last) {
            if *run.start() > next {
                gaps.push(next..=*run.start() - 1);
            }
            next = next.max(run.end().saturating_add(1));
        }
        gaps.extend((next <= last).then_some(next..=last));
        gaps
    }

    pub fn cites(&self, key: &[u8], revision: i64) -> bool {
        self.cites_any(key, revision..=revision)
    }

    /// Whether the first guard that cites this comes after entry `index`.
    pub fn will_cite(&self, key: &[u8], revision: i64, index: u64) -> bool {
        self.first_cited_from(key, revision).is_some_and(|cited| cited.revision == revision && cited.index > index)
    }

    pub fn cites_any(&self, key: &[u8], revisions: RangeInclusive<i64>) -> bool {
        !revisions.is_empty()
            && self.first_cited_from(key, *revisions.start()).is_some_and(|cited| cited.revision <= *revisions.end())
    }

    fn first_cited_from(&self, key: &[u8], revision: i64) -> Option<Cited> {
        let cited = self.citations.get(key)?;
        cited.get(cited.partition_point(|it| it.revision < revision)).copied()
    }

    /// Each with the first entry that makes it, in no order.
    fn citations(&self) -> impl Iterator<Item = (Citation<'a>, u64)> {
        let of_key = |key, cited: &Cited| (Citation { key, revision: cited.revision }, cited.index);
        self.citations.iter().flat_map(move |(key, all)| all.iter().map(move |cited| of_key(*key, cited)))
    }

    /// Whether an entry puts this very value, or a guard cites this very row.
    pub fn knows(&self, row: Row<'_>) -> bool {
        !row.tombstone && (self.cites(row.key, row.revision.main) || self.puts(row.key, row.value))
    }

    pub fn puts(&self, key: &[u8], value: &[u8]) -> bool {
        self.first_put(key, value).is_some()
    }

    pub fn first_put(&self, key: &[u8], value: &[u8]) -> Option<u64> {
        self.writers(key, value).first().map(|asked| asked.index)
    }

    /// The entries that may put this key and value, in order.
    pub fn writers(&self, key: &[u8], value: &[u8]) -> &[Asked<'a>] {
        let sought = (Hashed::new(value), key);
        let puts = &self.puts[self.puts.partition_point(|it| (it.value, it.key) < sought)..];
        &puts[..puts.partition_point(|it| (it.value, it.key) == sought)]
    }

    /// Whether a known entry after `index` may have deleted the key of this row.
    pub fn may_delete_after(&self, index: u64, row: Row<'_>) -> bool {
        let Deletes { keys, ranges, leases } = &self.deletes;
        keys.get(row.key).max(leases.get(&row.lease)).copied().max(ranges.last(row.key)) > Some(index)
    }

    /// Whether many of the guards after a backend's last entry cite what its keys never were, or no longer were.
    pub fn contradict(&self, backend: &Backend<'_>) -> bool {
        let (history, mut agreeing, mut differing) = (&backend.history, 0_usize, 0_usize);
        for (citation, index) in self.citations() {
            if index > backend.records.consistent_index && citation.revision <= backend.revision() {
                let agrees = history.newest(citation.key).is_some_and(|row| row.mod_revision == citation.revision);
                let is_mere_conflict =
                    self.cites_any(citation.key, citation.revision.saturating_add(1)..=backend.revision());
                agreeing += usize::from(agrees);
                differing += usize::from(!agrees && !is_mere_conflict);
            }
        }
        differing > 1 && differing > agreeing / 4
    }

    /// The revision from which most guards cite other keys than a history has there. Busy keys agree by chance.
    pub fn fork_of(&self, history: &History<'_>, after: i64) -> Option<i64> {
        let (mut agreeing, mut differing) = (Vec::new(), Vec::new());
        for (citation, _) in self.citations().filter(|(citation, _)| citation.revision > after) {
            let mut positions = history.positions_of(citation.revision);
            if positions.is_empty() {
                continue;
            }
            let agrees = positions.any(|position| history.rows()[position].key() == citation.key);
            if agrees { &mut agreeing } else { &mut differing }.push(citation.revision);
        }
        let first = *differing.iter().min()?;
        agreeing.retain(|revision| *revision > first);
        (differing.len() > agreeing.len().max(1)).then_some(first)
    }
}

fn sorted_puts<'a>(log: &'a Log<'a>, runs: &[RangeInclusive<u64>]) -> Vec<Asked<'a>> {
    let puts = runs.iter().flat_map(|run| log.hashed_puts(run.clone()));
    let mut puts = Vec::from_iter(puts.map(|it| Asked { value: it.value(), key: it.put.key, index: it.index }));
    puts.shrink_to_fit();
    puts.par_sort_unstable();
    puts
}

/// A record's checksum goes on from the one before, so the first after damage has none that can be checked.
fn has_lost_a_sector(logged: &Logged<'_>) -> bool {
    let data = logged.entry().data;
    data.split(|byte| *byte != 0).any(|zeros| zeros.len() >= SECTOR) || data.ends_with(&[0; 8])
}
