//! The rows of the `key` bucket in revision order, with an index by key.
//!
//! Keys and values stay in the file. A row costs 48 bytes of heap, whatever its size.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::OnceLock;

use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_kube::Prefixes;
use rayon::prelude::*;

use super::StoredRow;
use super::key_index::{KeyIndex, Links};
use crate::warm::{HANDFUL, warm_ends, warm_heads};

/// Rows are named by their position in [`Self::rows`].
#[derive(Clone, Default)]
pub struct History<'a> {
    rows: Vec<StoredRow<'a>>,
    by_key: KeyIndex,
    links: Links,
    newest_in_key_order: OnceLock<Vec<u32>>,
    by_lease: OnceLock<Vec<(i64, u32)>>,
    kubernetes_markers: OnceLock<Vec<usize>>,
}

impl<'a> History<'a> {
    /// Indexes rows that are in ascending order of revision.
    pub fn new(mut rows: Vec<StoredRow<'a>>) -> Self {
        rows.truncate(u32::MAX as usize - 1);
        let (by_key, links) = KeyIndex::of(&rows);
        Self { rows, by_key, links, ..Self::default() }
    }

    #[inline]
    pub fn rows(&self) -> &[StoredRow<'a>] {
        &self.rows
    }

    #[inline]
    pub fn row(&self, position: usize) -> Row<'a> {
        self.rows.get(position).map(StoredRow::row).unwrap_or_default()
    }

    pub fn decoded(&self) -> impl Iterator<Item = Row<'a>> {
        self.positions(self.rows.len(), |_| true).map(|position| self.row(position))
    }

    /// The puts that pass [`Prefixes::is_marker`].
    pub(crate) fn kubernetes_markers(&self) -> impl Iterator<Item = Row<'a>> {
        let is_marker = |row: &StoredRow<'_>| row.is_notable() && Prefixes::is_marker(row.key());
        let find = || (0..self.rows.len()).filter(|position| is_marker(&self.rows[*position])).collect();
        self.kubernetes_markers.get_or_init(find).iter().map(|position| self.row(*position))
    }

    /// The same key's row before this one.
    #[inline]
    pub fn previous(&self, position: usize) -> Option<usize> {
        (*self.links.previous.get(position)? as usize).checked_sub(1)
    }

    #[inline]
    pub fn next(&self, position: usize) -> Option<usize> {
        (*self.links.next.get(position)? as usize).checked_sub(1)
    }

    /// Whether this row is the next version of the put before it: one higher, and created at the same revision.
    #[inline]
    pub fn is_next_version(&self, position: usize) -> bool {
        self.links.continues.contains(position)
    }

    /// Whether this row is the current value of its key.
    #[inline]
    pub fn is_live(&self, position: usize) -> bool {
        self.next(position).is_none()
            && self.rows.get(position).is_some_and(|row| !row.is_tombstone() && !row.is_bump())
    }

    pub fn live_positions(&self) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(|position| self.is_live(*position))
    }

    /// The store's revision, given its compaction point, which may have taken the newest rows.
    pub fn revision(&self, compacted: i64) -> i64 {
        self.rows.last().map_or(1, StoredRow::main).max(compacted).max(1)
    }

    /// The number of rows up to and including revision `main`.
    pub fn end_of(&self, main: i64) -> usize {
        self.rows.partition_point(|row| row.main <= main)
    }

    /// The rows of revision `main`.
    pub fn positions_of(&self, main: i64) -> Range<usize> {
        self.end_of(main.saturating_sub(1))..self.end_of(main)
    }

    pub fn position_of(&self, revision: Revision) -> Option<usize> {
        self.rows.binary_search_by_key(&revision, StoredRow::revision).ok()
    }

    pub fn newest(&self, key: &[u8]) -> Option<Row<'a>> {
        self.newest_before(key, usize::MAX).map(|position| self.row(position))
    }

    /// The last row of `key` among the first `end` rows.
    pub fn newest_before(&self, key: &[u8], end: usize) -> Option<usize> {
        self.by_key.before(key, end).find(|position| self.rows[*position].key() == key)
    }

    /// The first row of `key` from position `start` on.
    pub fn oldest_from(&self, key: &[u8], start: usize) -> Option<usize> {
        self.by_key.from(key, start).find(|position| self.rows[*position].key() == key)
    }

    /// The positions that pass `is_wanted`, for work on all cores. Their keys are fetched into the cache just before.
    pub fn par_positions(
        &self,
        is_wanted: impl Fn(usize) -> bool + Sync + Send,
    ) -> impl ParallelIterator<Item = usize> {
        self.par_handfuls().flat_map_iter(move |positions| self.fetch(positions, &is_wanted, Part::Head))
    }

    /// The same for work on the values.
    pub fn par_rows(&self, is_wanted: impl Fn(usize) -> bool + Sync + Send) -> impl ParallelIterator<Item = Row<'a>> {
        let positions =
            self.par_handfuls().flat_map_iter(move |positions| self.fetch(positions, &is_wanted, Part::Ends));
        positions.map(|position| self.row(position))
    }

    /// [`Self::par_positions`] on one core, and only before `end`.
    pub fn positions(&self, end: usize, is_wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        let starts = (0..end).step_by(HANDFUL);
        starts.flat_map(move |start| self.fetch(start..end.min(start + HANDFUL), &is_wanted, Part::Head))
    }

    fn par_handfuls(&self) -> impl ParallelIterator<Item = Range<usize>> {
        let handfuls = self.rows.par_chunks(HANDFUL).enumerate().with_min_len(HANDFUL);
        handfuls.map(|(number, rows)| number * HANDFUL..number * HANDFUL + rows.len())
    }

    #[inline]
    fn fetch(&self, positions: Range<usize>, is_wanted: &impl Fn(usize) -> bool, part: Part) -> Handful {
        let mut handful = Handful { start: positions.start, members: 0 };
        for position in positions {
            handful.members |= u32::from(is_wanted(position)) << (position - handful.start);
        }
        let rows = handful.clone().map(|position| self.rows[position].stored);
        match part {
            Part::Head => warm_heads(rows),
            Part::Ends => warm_ends(rows),
        }
        handful
    }

    /// Puts `row` in the place of one that has the same key, revisions and lease.
    pub(crate) fn replace_value(&mut self, position: usize, row: StoredRow<'a>) {
        self.rows[position] = row;
    }

    /// Every key in `range` that has a row, deleted or not, in order, with its newest row. The first call sorts.
    pub fn keys(&self, range: KeyRange<'_>) -> impl Iterator<Item = (&'a [u8], usize)> {
        let sorted = self.newest_in_key_order.get().unwrap_or_else(|| {
            let newest = (0..self.rows.len()).into_par_iter().filter(|position| self.next(*position).is_none());
            let mut keys: Vec<(&[u8], u32)> =
                newest.map(|position| (self.rows[position].key(), position as u32)).collect();
            keys.par_sort_unstable();
            self.newest_in_key_order.get_or_init(|| keys.into_iter().map(|(_, position)| position).collect())
        });
        let keyed = |position: &u32| (self.rows[*position as usize].key(), *position as usize);
        let start = sorted.partition_point(|position| keyed(position).0 < range.key);
        sorted[start..].iter().map(keyed).take_while(move |(key, _)| range.contains(key))
    }

    /// The lease and position of every row that names one, in that order.
    pub fn leased(&self) -> &[(i64, u32)] {
        self.by_lease.get_or_init(|| {
            let leased = self.rows.iter().zip(0..).filter(|(row, _)| row.has_lease());
            let mut by_lease: Vec<_> = leased.map(|(row, position)| (row.row().lease, position)).collect();
            by_lease.sort_unstable();
            by_lease
        })
    }
}

enum Part {
    Head,
    Ends,
}

/// Some of [`HANDFUL`] positions in a row.
#[derive(Clone)]
struct Handful {
    start: usize,
    members: u32,
}

impl Iterator for Handful {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lowest = NonZeroU32::new(self.members)?.trailing_zeros();
        self.members &= self.members - 1;
        Some(self.start + lowest as usize)
    }
}
