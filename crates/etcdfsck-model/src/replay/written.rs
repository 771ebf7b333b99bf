//! The rows that a replay adds to those of a backend, by key.

use std::collections::BTreeSet;

use etcdfsck_format::Few;
use etcdfsck_format::mvcc::{Revision, Row};
use foldhash::HashMap;

use crate::backend::History;

#[derive(Clone, Default)]
pub(super) struct Written<'a> {
    /// In order, each with the raft index that wrote it.
    pub rows: Vec<(Row<'a>, u64)>,
    by_key: HashMap<&'a [u8], Versions>,
    in_order: BTreeSet<&'a [u8]>,
}

#[derive(Clone)]
struct Versions {
    /// Among `rows`.
    positions: Few<usize>,
    /// The key's first row in the base that had not been reached when the last of them was added.
    next_stored: Option<usize>,
    /// Whether the last of them is newer than all rows of the base that had been reached.
    is_newest: bool,
}

impl<'a> Written<'a> {
    /// `cursor` is how many rows of `base` have been reached.
    pub fn add(&mut self, row: Row<'a>, index: u64, base: &History<'_>, cursor: usize) {
        let versions = self.by_key.entry(row.key).or_insert_with(|| {
            self.in_order.insert(row.key);
            let next_stored = if cursor < base.rows().len() { base.oldest_from(row.key, cursor) } else { None };
            Versions { positions: Few::Empty, next_stored, is_newest: false }
        });
        while let Some(reached) = versions.next_stored.filter(|position| *position < cursor) {
            versions.next_stored = base.next(reached);
        }
        versions.is_newest = base.rows()[..cursor].last().is_none_or(|last| last.revision() < row.revision);
        versions.positions.push(self.rows.len());
        // This is the largest thing in a salvage, so it does not double.
        if self.rows.len() == self.rows.capacity() {
            self.rows.reserve_exact(self.rows.len() / 4 + 4);
        }
        self.rows.push((row, index));
    }

    /// Its rows stay in [`Self::rows`].
    pub fn hide(&mut self, key: &[u8]) {
        self.by_key.remove(key);
        self.in_order.remove(key);
    }

    #[inline]
    pub fn has(&self, key: &[u8]) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn keys(&self) -> &BTreeSet<&'a [u8]> {
        &self.in_order
    }

    pub fn versions(&self, key: &[u8]) -> impl Iterator<Item = Row<'a>> {
        let positions = self.by_key.get(key).map_or(&[][..], |versions| &versions.positions);
        positions.iter().map(|position| self.rows[*position].0)
    }

    /// The last row of `key` up to `revision`.
    #[inline]
    pub fn newest_at(&self, key: &[u8], revision: i64) -> Option<Row<'a>> {
        let (positions, limit) = (&self.by_key.get(key)?.positions, Revision { main: revision, sub: i64::MAX });
        let last = self.rows[*positions.last()?].0;
        if last.revision <= limit {
            return Some(last);
        }
        let earlier = &positions[..positions.partition_point(|position| self.rows[*position].0.revision <= limit)];
        earlier.last().map(|position| self.rows[*position].0)
    }

    /// The last row of `key`, if no row of the base before `cursor` can be newer. That saves looking there.
    #[inline]
    pub fn surely_newest(&self, key: &[u8], cursor: usize) -> Option<Row<'a>> {
        let versions = self.by_key.get(key)?;
        let is_sure = versions.is_newest && versions.next_stored.is_none_or(|position| position >= cursor);
        versions.positions.last().filter(|_| is_sure).map(|position| self.rows[*position].0)
    }
}
