//! The keys at one revision: a backend's rows up to a cursor, and the rows that replay adds to them.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::ops::Range;

use etcdfsck_format::crc::Crc;
use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::schema::bucket;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::live_keys::LiveKeys;
use super::written::Written;
use crate::backend::{History, StoredRow};

#[derive(Clone)]
pub struct Keyspace<'a> {
    base: &'a History<'a>,
    /// The base's rows before this position count, but for the rejected ones.
    cursor: usize,
    rejected: HashSet<usize>,
    /// Rows that the base lacks.
    written: Written<'a>,
    /// With the base's rows from `lease_floors` on, these are all the keys that may have each lease.
    leased: BTreeSet<(i64, &'a [u8])>,
    lease_floors: HashMap<i64, LeaseFloor>,
    live_keys: LiveKeys<'a>,
    revision: i64,
    compacted: i64,
}

#[derive(Clone, Copy, Default)]
struct LeaseFloor {
    position: usize,
    /// How many keys had the lease then.
    keys: usize,
}

impl<'a> Keyspace<'a> {
    /// The base as of `revision`.
    pub fn new(base: &'a History<'a>, revision: i64, compacted: i64) -> Self {
        let (rejected, written, leased, lease_floors, live_keys) = Default::default();
        let cursor = base.end_of(revision);
        Self { base, cursor, rejected, written, leased, lease_floors, live_keys, revision, compacted }
    }

    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// The oldest revision that can be read; 0 before the first compaction.
    pub fn compacted(&self) -> i64 {
        self.compacted
    }

    /// Drops the versions that no read at or after `revision` can see.
    pub fn compact(&mut self, revision: i64) {
        self.compacted = self.compacted.max(revision);
    }

    /// The current value of a key.
    pub fn get(&self, key: &[u8]) -> Option<Row<'a>> {
        self.get_at(key, i64::MAX)
    }

    pub fn get_at(&self, key: &[u8], revision: i64) -> Option<Row<'a>> {
        self.newest_at(key, revision).filter(is_value)
    }

    /// The current keys of a range, in order.
    pub fn range(&self, range: KeyRange<'_>) -> impl Iterator<Item = Row<'a>> {
        self.range_at(range, i64::MAX)
    }

    pub fn range_at(&self, range: KeyRange<'_>, revision: i64) -> impl Iterator<Item = Row<'a>> {
        let single = range.end.is_empty().then(|| self.get_at(range.key, revision)).flatten();
        let is_several = !range.end.is_empty();
        let live = self.live_keys.set.as_ref().filter(|_| is_several && revision >= self.revision);
        let listed = live.map(|keys| range.select(keys).filter_map(move |key| self.get_at(key, revision)));
        let walked = (is_several && live.is_none()).then(|| self.walk_range(range, revision));
        single.into_iter().chain(listed.into_iter().flatten()).chain(walked.into_iter().flatten())
    }

    /// Looks at every key that has a row in the range.
    fn walk_range(&self, range: KeyRange<'_>, revision: i64) -> impl Iterator<Item = Row<'a>> {
        let end = self.end_at(revision);
        let stored = self.base.keys(range).map(|(key, newest)| (key, Some(newest)));
        let written = range.select(self.written.keys()).map(|key| (key, None));
        merge(stored, written, |(key, _)| *key).filter_map(move |(key, newest)| {
            let stored =
                newest.and_then(|newest| if newest < end { Some(newest) } else { self.base.newest_before(key, end) });
            let row = self.newer_of(stored, key, revision).filter(is_value);
            if row.is_none() {
                self.live_keys.note_wasted_step();
            }
            row
        })
    }

    /// The current keys in no particular order, which saves sorting them.
    pub fn live(&self) -> impl Iterator<Item = Row<'a>> {
        let stored = self.base.positions(self.cursor, |at| self.is_newest_stored(at)).map(|at| self.base.row(at));
        let untouched = stored.filter(|row| !self.written.has(row.key)).filter(is_value);
        untouched.chain(self.written.keys().iter().filter_map(|key| self.get(key)))
    }

    /// The current keys that pass a test, in no particular order. It looks at names alone, on all cores.
    pub fn live_where(&self, test: impl Fn(&[u8]) -> bool + Sync) -> Vec<Row<'a>> {
        self.live_among(|_| true, test)
    }

    /// The same, looking only at the base's rows that `may_pass`.
    pub(crate) fn live_among(
        &self,
        may_pass: impl Fn(&StoredRow<'a>) -> bool + Sync,
        test: impl Fn(&[u8]) -> bool + Sync,
    ) -> Vec<Row<'a>> {
        let rows = self.base.rows();
        let current =
            self.base.par_positions(|at| may_pass(&rows[at]) && at < self.cursor && self.is_newest_stored(at));
        let stored = current.filter(|at| test(rows[*at].key())).map(|at| self.base.row(at));
        let mut rows: Vec<_> = stored.filter(|row| is_value(row) && !self.written.has(row.key)).collect();
        rows.extend(self.written.keys().iter().filter(|key| test(key)).filter_map(|key| self.get(key)));
        rows
    }

    /// How many keys there are, without touching a value.
    pub fn count(&self) -> usize {
        let is_value =
            |position: usize| !self.base.rows()[position].is_tombstone() && !self.base.rows()[position].is_bump();
        let stored =
            (0..self.cursor).filter(|position| self.is_newest_stored(*position) && is_value(*position)).count();
        self.written.keys().iter().fold(stored, |count, key| {
            let was = self.unrejected(self.base.newest_before(key, self.cursor)).is_some_and(is_value);
            count - usize::from(was) + usize::from(self.get(key).is_some())
        })
    }

    /// The versions of a key that compaction has left, tombstones included, oldest first.
    pub fn versions(&self, key: &[u8]) -> Vec<Row<'a>> {
        let newest = self.unrejected(self.base.newest_before(key, self.cursor));
        let stored = std::iter::successors(newest, |position| self.unrejected(self.base.previous(*position)));
        let written = self.written.versions(key).map(|row| (row, None));
        let all = stored.map(|position| (self.base.row(position), Some(position))).chain(written);
        let mut versions: Vec<_> =
            all.filter(|(row, position)| self.survives(row, *position)).map(|(row, _)| row).collect();
        versions.sort_by_key(|row| row.revision);
        versions
    }

    /// The `key` bucket as etcd would hold it once compaction has finished.
    pub fn rows(&self) -> impl Iterator<Item = Row<'a>> {
        let adopted = self.base.positions(self.cursor, |at| !self.rejected.contains(&at));
        let stored = adopted.map(|at| (self.base.row(at), Some(at)));
        let written = self.written.rows.iter().map(|(row, _)| (*row, None));
        let all = merge(stored, written, |(row, _)| row.revision);
        all.filter(|(row, position)| self.survives(row, *position)).map(|(row, _)| row)
    }

    /// The rows that came from the log and not from the base, each with its raft index.
    pub fn written(&self) -> &[(Row<'a>, u64)] {
        &self.written.rows
    }

    /// etcd's HashKV at `revision`; `None` if that is compacted or yet to come.
    pub fn hash_kv(&self, revision: i64) -> Option<u32> {
        if revision < self.compacted || revision > self.revision {
            return None;
        }
        let is_kept = |row: &Row<'_>| {
            !row.tombstone && self.newest_at(row.key, revision).is_some_and(|newest| newest.revision == row.revision)
        };
        let rows = || self.rows().take_while(|row| row.revision.main <= revision);
        let keeps_any = rows().any(|row| is_kept(&row));
        let (mut crc, mut bytes) = (Crc::resume(0), Vec::new());
        crc.add(bucket::KEY);
        for row in
            rows().filter(|row| row.revision.main > self.compacted || (!row.tombstone && (!keeps_any || is_kept(row))))
        {
            row.encode_key(&mut bytes);
            crc.add(&bytes);
            row.encode_value(&mut bytes);
            crc.add(&bytes);
        }
        Some(crc.value())
    }

    /// The current keys that are attached to a lease, in order.
    pub fn keys_of_lease(&self, lease: i64) -> Vec<&'a [u8]> {
        let stored = self.stored_with_lease(lease).iter().map(|(_, position)| *position as usize);
        let stored = stored.filter(|position| self.is_newest_stored(*position));
        let keys: BTreeSet<_> =
            stored.map(|position| self.base.rows()[position].key()).chain(self.noted_with_lease(lease)).collect();
        keys.into_iter().filter(|key| self.get(key).is_some_and(|row| row.lease == lease)).collect()
    }

    /// Forgets the keys that no longer have this lease, so that [`Self::keys_of_lease`] does not look at them again.
    pub(super) fn tidy_lease(&mut self, lease: i64) {
        let keys = self.keys_of_lease(lease);
        for key in Vec::from_iter(self.noted_with_lease(lease)) {
            self.leased.remove(&(lease, key));
        }
        self.leased.extend(keys.iter().map(|key| (lease, *key)));
        if !self.stored_with_lease(lease).is_empty() {
            self.lease_floors.insert(lease, LeaseFloor { position: self.cursor, keys: keys.len() });
        }
    }

    /// Whether more rows have named the lease since it was tidied than it had keys then.
    pub(super) fn is_lease_untidy(&self, lease: i64) -> bool {
        self.stored_with_lease(lease).len() > self.lease_floor(lease).keys
    }

    fn lease_floor(&self, lease: i64) -> LeaseFloor {
        self.lease_floors.get(&lease).copied().unwrap_or_default()
    }

    fn stored_with_lease(&self, lease: i64) -> &'a [(i64, u32)] {
        let (all, floor) = (self.base.leased(), self.lease_floor(lease).position);
        let before = |end: usize| all.partition_point(|(other, position)| (*other, *position as usize) < (lease, end));
        &all[before(floor)..before(self.cursor)]
    }

    fn noted_with_lease(&self, lease: i64) -> impl Iterator<Item = &'a [u8]> {
        let from_lease = self.leased.range((lease, &[][..])..);
        from_lease.take_while(move |(other, _)| *other == lease).map(|(_, key)| *key)
    }

    /// Call it between entries.
    #[inline]
    pub(super) fn speed_up_ranges(&mut self) {
        if self.live_keys.is_due(self.base.rows().len() + self.written.rows.len()) {
            self.live_keys.set = Some(self.live().map(|row| row.key).collect());
        }
    }

    /// After a row of `key` has begun to count.
    fn update_live_keys(&mut self, key: &'a [u8]) {
        let is_live = self.live_keys.set.is_some() && self.get(key).is_some();
        if let Some(keys) = &mut self.live_keys.set {
            _ = if is_live { keys.insert(key) } else { keys.remove(key) };
        }
    }

    /// After a row of `key` has ceased to count, which may bring an older one back.
    fn uncover(&mut self, key: &'a [u8]) {
        self.update_live_keys(key);
        let leased = self.get(key).filter(|row| row.lease != 0);
        self.leased.extend(leased.map(|row| (row.lease, key)));
    }

    /// Adds the rows of one revision, which must be above the current one. `index` is the raft index to remember.
    pub fn write(&mut self, rows: &[Row<'a>], index: u64) {
        rows.iter().for_each(|row| self.add(*row, index));
        self.revision = rows.last().map_or(self.revision, |row| row.revision.main);
    }

    /// [`Self::get`] for the key that the row at `sub` of the next revision is about to write. Where the base has that
    /// row already, its link saves the search.
    #[inline]
    pub(super) fn get_for_write(&self, key: &[u8], sub: usize) -> Option<Row<'a>> {
        let ahead = self.cursor + sub;
        let is_hint = self.base.rows().get(ahead).is_some_and(|row| row.key() == key);
        match self.base.previous(ahead) {
            previous if is_hint && previous.is_none_or(|at| at < self.cursor) => {
                self.newer_of(previous, key, i64::MAX).filter(is_value)
            }
            _ => self.get(key),
        }
    }

    /// The base's rows of the next revision.
    #[inline]
    pub(crate) fn ahead(&self) -> Range<usize> {
        let rows = self.base.rows()[self.cursor..].iter();
        self.cursor..self.cursor + rows.take_while(|row| Some(row.main()) == self.revision.checked_add(1)).count()
    }

    /// Whether it is just the base's rows so far.
    pub(super) fn is_as_stored(&self) -> bool {
        self.rejected.is_empty() && self.written.rows.is_empty()
    }

    pub(crate) fn base(&self) -> &'a History<'a> {
        self.base
    }

    pub(crate) fn cursor(&self) -> usize {
        self.cursor
    }

    /// Takes the base's rows up to `revision` as they are, but for those that were rejected.
    pub fn adopt_up_to(&mut self, revision: i64) {
        let (rows, start) = (self.base.rows(), self.cursor);
        self.cursor += rows[start..].iter().take_while(|row| row.main() <= revision).count();
        self.revision = self.revision.max(revision);
        if self.live_keys.set.is_some() {
            rows[start..self.cursor].iter().for_each(|row| self.update_live_keys(row.key()));
        }
    }

    /// The positions of the base's rows that count.
    pub(crate) fn adopted(&self) -> impl Iterator<Item = usize> {
        (0..self.cursor).filter(|position| !self.rejected.contains(position))
    }

    pub(crate) fn reject(&mut self, position: usize) {
        if self.rejected.insert(position) && position < self.cursor {
            self.uncover(self.base.rows()[position].key());
        }
    }

    pub(crate) fn add(&mut self, row: Row<'a>, index: u64) {
        self.written.add(row, index, self.base, self.cursor);
        if row.lease != 0 {
            self.leased.insert((row.lease, row.key));
        }
        self.update_live_keys(row.key);
    }

    /// Hides the rows that were added for a key from all reads. [`Self::written`] still lists them.
    pub(crate) fn unwrite(&mut self, key: &'a [u8]) {
        self.written.hide(key);
        self.uncover(key);
    }

    /// Whether a compaction at `compacted` leaves this row, tombstones aside.
    pub(super) fn outlasts(&self, row: &Row<'_>, compacted: i64) -> bool {
        row.revision.main > compacted
            || self.newest_at(row.key, compacted).is_some_and(|newest| newest.revision == row.revision)
    }

    /// Newer releases keep a tombstone at the compaction point itself; it stays if the base has it.
    fn survives(&self, row: &Row<'_>, position: Option<usize>) -> bool {
        if row.revision.main > self.compacted {
            return true;
        }
        if row.tombstone && !(position.is_some() && row.revision.main == self.compacted) {
            return false;
        }
        match position {
            // The base's links save a search by key.
            Some(at) if !self.written.has(row.key) => self.is_newest_at(at, self.compacted),
            _ => self.outlasts(row, self.compacted),
        }
    }

    fn end_at(&self, revision: i64) -> usize {
        if revision >= self.revision { self.cursor } else { self.base.end_of(revision) }
    }

    fn newest_at(&self, key: &[u8], revision: i64) -> Option<Row<'a>> {
        if let Some(row) = self.written.surely_newest(key, self.cursor).filter(|row| row.revision.main <= revision) {
            return Some(row);
        }
        self.newer_of(self.base.newest_before(key, self.end_at(revision)), key, revision)
    }

    #[inline]
    fn newer_of(&self, stored: Option<usize>, key: &[u8], revision: i64) -> Option<Row<'a>> {
        let stored = self.unrejected(stored).map(|position| self.base.row(position));
        match self.written.newest_at(key, revision) {
            Some(written) if stored.is_none_or(|stored| stored.revision <= written.revision) => Some(written),
            _ => stored,
        }
    }

    #[inline]
    fn unrejected(&self, position: Option<usize>) -> Option<usize> {
        std::iter::successors(position, |at| self.base.previous(*at)).find(|at| !self.rejected.contains(at))
    }

    #[inline]
    fn is_newest_stored(&self, position: usize) -> bool {
        self.is_newest_at(position, self.revision)
    }

    #[inline]
    fn is_newest_at(&self, position: usize, revision: i64) -> bool {
        let counts =
            |at: &usize| *at < self.cursor && (revision >= self.revision || self.base.rows()[*at].main() <= revision);
        let later = std::iter::successors(self.base.next(position), |at| self.base.next(*at));
        !self.rejected.contains(&position) && later.take_while(counts).all(|at| self.rejected.contains(&at))
    }
}

fn is_value(row: &Row<'_>) -> bool {
    !row.tombstone && !row.key.is_empty()
}

/// Merges two ascending sequences; of two equal items the first sequence's stays.
fn merge<T, K: Ord>(
    first: impl Iterator<Item = T>,
    second: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let (mut first, mut second): (Peekable<_>, Peekable<_>) = (first.peekable(), second.peekable());
    std::iter::from_fn(move || match (first.peek().map(&key), second.peek().map(&key)) {
        (Some(left), Some(right)) if right < left => second.next(),
        (Some(left), right) => {
            second.next_if(|_| right == Some(left));
            first.next()
        }
        (None, _) => second.next(),
    })
}

#[cfg(test)]
mod tests;
