//! The rows of the `key` bucket in revision order, with an index by key.
//!
//! Keys and values stay in the file. A row costs 48 bytes of heap, whatever its size.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_kube::Prefixes;
use rayon::prelude::*;

use super::tree::warm;
use crate::Bitmap;

/// Seeded anew in each run, so that no file can be made of colliding keys.
static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

const TOMBSTONE: u32 = 1 << 31;
const FIRST_VERSION: u32 = 1 << 30;
const LEASED: u32 = 1 << 29;
/// Noted while the key is in the cache, which saves a pass over all keys.
const KUBERNETES_MARKER: u32 = 1 << 28;
const SUB: u32 = KUBERNETES_MARKER - 1;

/// A row that is known to decode.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoredRow<'a> {
    stored: &'a [u8],
    main: i64,
    /// The sub-revision and the flags above.
    sub: u32,
    hash: u32,
}

/// Why a row of the `key` bucket is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowFlaw {
    #[error("is not stored under a revision")]
    RowKey,
    #[error("does not decode")]
    Undecodable,
    #[error("has fields that etcd does not write")]
    Foreign,
    #[error("has revisions or a version that contradict its place")]
    Contradictory,
    #[error("lies on a sector that cannot be read")]
    Unreadable,
}

impl<'a> StoredRow<'a> {
    /// From a key and a value of the `key` bucket.
    #[inline]
    pub fn new(row_key: &[u8], stored: &'a [u8]) -> Result<Self, RowFlaw> {
        let (revision, tombstone) = Revision::decode(row_key).ok_or(RowFlaw::RowKey)?;
        let sub = u32::try_from(revision.sub).ok().filter(|sub| *sub <= SUB).ok_or(RowFlaw::RowKey)?;
        let row = Row::decode(revision, tombstone, stored).map_err(|_| RowFlaw::Undecodable)?;
        if row.encoded_len() != stored.len() || Row::key_of(stored).len() != row.key.len() {
            return Err(RowFlaw::Foreign);
        }
        let is_coherent = if tombstone {
            row == Row::deletion(revision, row.key)
        } else {
            row.mod_revision == revision.main && row.version >= 1 && (1..=revision.main).contains(&row.create_revision)
        };
        if !(is_coherent && !row.key.is_empty() || row.is_bump()) {
            return Err(RowFlaw::Contradictory);
        }
        let flag = |flag, set: bool| if set { flag } else { 0 };
        let is_first = row.version == 1 && row.create_revision == revision.main;
        let sub = sub | flag(TOMBSTONE, tombstone) | flag(FIRST_VERSION, is_first) | flag(LEASED, row.lease != 0);
        let sub = sub | flag(KUBERNETES_MARKER, !tombstone && Prefixes::is_marker(row.key));
        Ok(Self { stored, main: revision.main, sub, hash: hash(row.key) })
    }

    #[inline]
    pub fn row(&self) -> Row<'a> {
        Row::decode(self.revision(), self.is_tombstone(), self.stored).unwrap_or_default()
    }

    /// The `KeyValue` message as it lies in the file.
    pub fn stored(&self) -> &'a [u8] {
        self.stored
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        Row::key_of(self.stored)
    }

    #[inline]
    pub fn main(&self) -> i64 {
        self.main
    }

    #[inline]
    pub fn revision(&self) -> Revision {
        Revision { main: self.main, sub: (self.sub & SUB).into() }
    }

    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.sub & TOMBSTONE != 0
    }

    /// Whether it creates its key.
    #[inline]
    pub fn is_first_version(&self) -> bool {
        self.sub & FIRST_VERSION != 0
    }

    #[inline]
    pub fn is_bump(&self) -> bool {
        self.stored.is_empty()
    }
}

#[inline]
fn hash(key: &[u8]) -> u32 {
    (HASHER.hash_one(key) >> 32) as u32
}

/// Rows are named by their position in [`Self::rows`].
#[derive(Clone, Default)]
pub struct History<'a> {
    rows: Vec<StoredRow<'a>>,
    /// Key hash above position, sorted: a key's rows lie together, oldest first.
    by_key: Vec<u64>,
    /// The position, plus one, of the same key's row before and after each row.
    previous: Vec<u32>,
    next: Vec<u32>,
    continues: Bitmap,
    newest_in_key_order: OnceLock<Vec<u32>>,
    by_lease: OnceLock<Vec<(i64, u32)>>,
    kubernetes_markers: OnceLock<Vec<usize>>,
}

impl<'a> History<'a> {
    /// Indexes rows that are in ascending order of revision.
    pub fn new(mut rows: Vec<StoredRow<'a>>) -> Self {
        rows.truncate(u32::MAX as usize - 1);
        let by_key = index_by_key(&rows);
        let links: Vec<Vec<Link>> = by_key
            .par_chunk_by(|left, right| left >> 32 == right >> 32)
            .filter(|same_hash| same_hash.len() > 1)
            .fold(Vec::new, |mut links, same_hash| {
                link(&rows, same_hash, &mut links);
                links
            })
            .collect();
        let (mut previous, mut next, mut continues) =
            (vec![0; rows.len()], vec![0; rows.len()], Bitmap::new(rows.len()));
        for Link { earlier, later, is_next_version } in links.into_iter().flatten() {
            (previous[later as usize], next[earlier as usize]) = (earlier + 1, later + 1);
            if is_next_version {
                continues.insert(later as usize);
            }
        }
        Self { rows, by_key, previous, next, continues, ..Self::default() }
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
        self.rows.iter().map(StoredRow::row)
    }

    /// The puts that pass [`Prefixes::is_marker`].
    pub(crate) fn kubernetes_markers(&self) -> impl Iterator<Item = Row<'a>> {
        let find =
            || (0..self.rows.len()).filter(|position| self.rows[*position].sub & KUBERNETES_MARKER != 0).collect();
        self.kubernetes_markers.get_or_init(find).iter().map(|position| self.row(*position))
    }

    /// The same key's row before this one.
    #[inline]
    pub fn previous(&self, position: usize) -> Option<usize> {
        (*self.previous.get(position)? as usize).checked_sub(1)
    }

    #[inline]
    pub fn next(&self, position: usize) -> Option<usize> {
        (*self.next.get(position)? as usize).checked_sub(1)
    }

    /// Whether this row is the next version of the put before it: one higher, and created at the same revision.
    #[inline]
    pub fn is_next_version(&self, position: usize) -> bool {
        self.continues.contains(position)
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
        let hash = u64::from(hash(key));
        let limit = hash << 32 | end.min(self.rows.len()) as u64;
        let earlier = self.by_key[..self.by_key.partition_point(|item| *item < limit)].iter().rev();
        let mut positions = earlier.take_while(|item| *item >> 32 == hash).map(|item| *item as u32 as usize);
        positions.find(|position| self.rows[*position].key() == key)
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
            let leased = self.rows.iter().zip(0..).filter(|(row, _)| row.sub & LEASED != 0);
            let mut by_lease: Vec<_> = leased.map(|(row, position)| (row.row().lease, position)).collect();
            by_lease.sort_unstable();
            by_lease
        })
    }
}

struct Link {
    earlier: u32,
    later: u32,
    is_next_version: bool,
}

/// Joins the rows of each key. They lie far apart in the file, so all that is needed of them is taken in one visit.
fn link(rows: &[StoredRow<'_>], same_hash: &[u64], links: &mut Vec<Link>) {
    const BATCH: usize = 16;
    let stored = |item: &u64| &rows[*item as u32 as usize];
    // Nearly always a single key; a few more where hashes collide.
    let mut newest: Vec<(u32, Row<'_>)> = Vec::with_capacity(1);
    for batch in same_hash.chunks(BATCH) {
        warm(batch.iter().map(|item| stored(item).stored));
        for item in batch {
            let (later, row) = (*item as u32, stored(item).row());
            match newest.iter_mut().find(|(_, old)| old.key == row.key) {
                Some((earlier, old)) => {
                    let is_next_version =
                        row.create_revision == old.create_revision && Some(row.version) == old.version.checked_add(1);
                    links.push(Link { earlier: *earlier, later, is_next_version });
                    (*earlier, *old) = (later, row);
                }
                None => newest.push((later, row)),
            }
        }
    }
}

/// Deals the rows into parts by the top of their hash, so that each part is sorted within the processor's cache.
fn index_by_key(rows: &[StoredRow<'_>]) -> Vec<u64> {
    const BITS: u32 = 10;
    let part_of = |row: &StoredRow<'_>| (row.hash >> (u32::BITS - BITS)) as usize;
    let mut lengths = [0; 1 << BITS];
    rows.iter().for_each(|row| lengths[part_of(row)] += 1);
    let mut by_key = vec![0; rows.len()];
    let mut rest = &mut by_key[..];
    let mut parts = lengths.map(|length| (rest.split_off_mut(..length).unwrap_or_default(), 0));
    for (at, row) in rows.iter().enumerate() {
        let (part, filled) = &mut parts[part_of(row)];
        part[*filled] = u64::from(row.hash) << 32 | at as u64;
        *filled += 1;
    }
    parts.par_iter_mut().for_each(|(part, _)| part.sort_unstable());
    by_key
}
