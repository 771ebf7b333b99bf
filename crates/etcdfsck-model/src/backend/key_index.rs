//! Finds the rows of a key by its hash, and joins them.

use etcdfsck_format::mvcc::Row;
use rayon::prelude::*;

use super::StoredRow;
use crate::Bitmap;
use crate::warm::{HANDFUL, warm_heads};

/// The rows are dealt into parts by the top of their hash, so that each part is sorted within the processor's cache.
const PART_BITS: u32 = 10;
const PARTS: usize = 1 << PART_BITS;
/// Fewer rows than this are not worth a second core.
const ROWS_PER_TASK: usize = 1 << 16;

#[inline]
pub(super) fn key_hash(key: &[u8]) -> u32 {
    (crate::hashed::hash(key) >> 32) as u32
}

#[derive(Clone, Default)]
pub(super) struct KeyIndex {
    /// Sorted, so that a key's rows lie together, oldest first.
    items: Vec<Item>,
    /// Where each part begins among them, and where the last ends.
    starts: Vec<u32>,
}

/// The hash of a row's key, above its position.
type Item = u64;

fn position(item: &Item) -> usize {
    *item as u32 as usize
}

fn hash(item: &Item) -> u32 {
    (item >> 32) as u32
}

fn part_of(hash: u32) -> usize {
    (hash >> (u32::BITS - PART_BITS)) as usize
}

#[derive(Clone, Default)]
pub(super) struct Links {
    /// The position, plus one, of the same key's row before and after each row.
    pub previous: Vec<u32>,
    pub next: Vec<u32>,
    /// The rows that are the next version of the one before.
    pub continues: Bitmap,
}

struct Link {
    earlier: u32,
    later: u32,
    is_next_version: bool,
}

impl KeyIndex {
    pub fn of(rows: &[StoredRow<'_>]) -> (Self, Links) {
        let (mut items, starts) = deal(rows);
        let mut rest = &mut items[..];
        let parts =
            Vec::from_iter(starts.windows(2).filter_map(|part| rest.split_off_mut(..(part[1] - part[0]) as usize)));
        let sort_and_link = |mut links, part: &mut [Item]| {
            part.sort_unstable();
            link(rows, part, &mut links);
            links
        };
        let parts = parts.into_par_iter().with_min_len(if rows.len() < PARTS { PARTS } else { 16 });
        let found: Vec<Vec<Link>> = parts.fold(Vec::new, sort_and_link).collect();
        let mut links =
            Links { previous: vec![0; rows.len()], next: vec![0; rows.len()], continues: Bitmap::new(rows.len()) };
        for Link { earlier, later, is_next_version } in found.into_iter().flatten() {
            (links.previous[later as usize], links.next[earlier as usize]) = (earlier + 1, later + 1);
            if is_next_version {
                links.continues.insert(later as usize);
            }
        }
        (Self { items, starts }, links)
    }

    /// The positions before `end` whose key has the hash of `key`, newest first.
    pub fn before(&self, key: &[u8], end: usize) -> impl Iterator<Item = usize> {
        let (sought, (before, _)) = self.split(key, end);
        before.iter().rev().take_while(move |item| hash(item) == sought).map(position)
    }

    /// The others, oldest first.
    pub fn from(&self, key: &[u8], start: usize) -> impl Iterator<Item = usize> {
        let (sought, (_, after)) = self.split(key, start);
        after.iter().take_while(move |item| hash(item) == sought).map(position)
    }

    fn split(&self, key: &[u8], position: usize) -> (u32, (&[Item], &[Item])) {
        let hash = key_hash(key);
        let part = match self.starts.get(part_of(hash)..) {
            Some([start, end, ..]) => &self.items[*start as usize..*end as usize],
            _ => &[],
        };
        let limit = u64::from(hash) << 32 | position.min(u32::MAX as usize) as u64;
        (hash, part.split_at(part.partition_point(|item| *item < limit)))
    }
}

/// The items of each part together, and where each part begins.
fn deal(rows: &[StoredRow<'_>]) -> (Vec<Item>, Vec<u32>) {
    let share = rows.len().div_ceil(rayon::current_num_threads()).max(ROWS_PER_TASK);
    let count = |rows: &[StoredRow<'_>]| {
        let mut lengths = vec![0; PARTS];
        rows.iter().for_each(|row| lengths[part_of(row.hash)] += 1);
        lengths
    };
    let lengths: Vec<Vec<usize>> = rows.par_chunks(share).map(count).collect();

    // Each task has a place of its own in each part.
    let (mut items, mut starts) = (vec![0; rows.len()], vec![0]);
    let (mut rest, mut places) = (&mut items[..], Vec::from_iter(lengths.iter().map(|_| Vec::with_capacity(PARTS))));
    for part in 0..PARTS {
        for (places, lengths) in places.iter_mut().zip(&lengths) {
            places.push(rest.split_off_mut(..lengths[part]).unwrap_or_default().iter_mut());
        }
        starts.push((rows.len() - rest.len()) as u32);
    }
    rows.par_chunks(share).zip(places).enumerate().for_each(|(task, (rows, mut places))| {
        for (row, position) in rows.iter().zip(task * share..) {
            if let Some(item) = places[part_of(row.hash)].next() {
                *item = u64::from(row.hash) << 32 | position as u64;
            }
        }
    });
    (items, starts)
}

/// Joins the rows of each key in a sorted part. They lie far apart, so all that is needed of them is taken in one visit.
fn link(rows: &[StoredRow<'_>], part: &[Item], links: &mut Vec<Link>) {
    let repeated = part.chunk_by(|left, right| hash(left) == hash(right)).filter(|same_hash| same_hash.len() > 1);
    let repeated = Vec::from_iter(repeated.flatten().map(|item| (*item, rows[position(item)])));
    // Of one hash: nearly always a single key, and a few more where hashes collide.
    let (mut newest, mut current): (Vec<(u32, Row<'_>)>, _) = (Vec::new(), 0);
    for handful in repeated.chunks(HANDFUL) {
        warm_heads(handful.iter().map(|(_, stored)| stored.stored));
        for (item, stored) in handful {
            if std::mem::replace(&mut current, hash(item)) != hash(item) {
                newest.clear();
            }
            let (later, row) = (*item as u32, stored.row());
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
