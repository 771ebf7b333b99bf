//! Copies a bbolt file that is being written.
//!
//! bbolt never writes to a page of the current tree, but the commit after next may. No large file can be read between two
//! commits, so the copy is made in three steps:
//!
//! 1. All of it is copied, which takes many commits.
//! 2. Between two commits, the pages that have visibly changed are copied again.
//! 3. Every other page of that tree is read once more. A page that is the same before and after step 2 was the same during
//!    it, since rows are only ever appended and removed. If one is not, it goes back to step 2.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Range;

use etcdfsck_format::bolt::{BucketValue, Meta, Metas, Page, PageKind};
use etcdfsck_format::schema::{bucket, name};

use super::copy::{Original, PrivateCopy};
use crate::Blob;

/// Both meta pages, at the largest page size.
const HEAD: usize = 2 << 16;

pub(super) struct BackendCopy {
    original: Original,
    copy: PrivateCopy,
    metas: Metas,
    /// The pages of step 2.
    fresh: HashSet<u64>,
    /// The consistent index.
    pub applied: u64,
}

/// What a page belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Buckets,
    /// The bucket of the consistent index.
    Meta,
    /// The right edge of the rows, where each write lands. Its pages take turns, so a parent can look unchanged.
    NewestRows,
    Rows,
    Other,
}

/// A walk over the pages of a tree that may be damaged.
struct Walk {
    meta: Meta,
    pending: Vec<(u64, Part)>,
    seen: HashSet<u64>,
    applied: u64,
}

impl BackendCopy {
    pub fn begin(db: &Blob) -> io::Result<Self> {
        let mut original = Original::of(db)?;
        let (end, length) = (original.data_end()?, original.len()?);
        let copy = PrivateCopy::take(&mut original, end, length)?;
        Ok(Self { metas: Metas::decode(copy.bytes()), original, copy, fresh: HashSet::new(), applied: 0 })
    }

    pub fn is_of(&self, db: &Blob) -> bool {
        self.original.is(db)
    }

    pub fn has_both_metas(&self) -> bool {
        self.metas.previous().is_some()
    }

    /// Step 2. It counts only if [`Self::is_current`] holds afterwards.
    pub fn follow(&mut self) -> io::Result<()> {
        let head = self.original.read(0..HEAD)?.to_vec();
        self.metas = Metas::decode(&head);
        self.copy.grow(self.original.len()?)?;
        let Some(meta) = self.metas.current() else { return Ok(()) };
        self.copy.put(0, &head[..head.len().min(2 * meta.geometry.page_size)])?;

        let mut walk = Walk::new(meta);
        while let Some((id, part)) = walk.next() {
            let first = walk.first_page(id);
            let mut has_changed = self.copy.refresh(&mut self.original, first.clone())?;
            let rest = first.end..walk.extent(self.copy.bytes(), id).end;
            has_changed |= self.copy.refresh(&mut self.original, rest)?;
            if has_changed || part != Part::Rows {
                walk.enter(self.copy.bytes(), id, part);
            }
        }
        (self.fresh, self.applied) = (walk.seen, walk.applied);
        Ok(())
    }

    /// Whether nothing was committed since [`Self::follow`] began.
    pub fn is_current(&mut self) -> io::Result<bool> {
        Ok(Metas::decode(self.original.read(0..HEAD)?) == self.metas)
    }

    /// Step 3.
    pub fn verify(&mut self) -> io::Result<bool> {
        let Some(meta) = self.metas.current() else { return Ok(true) };
        let (mut walk, mut extents) = (Walk::new(meta), Vec::new());
        while let Some((id, part)) = walk.next() {
            if !self.fresh.contains(&id) {
                extents.push(walk.extent(self.copy.bytes(), id));
            }
            walk.enter(self.copy.bytes(), id, part);
        }
        extents.sort_unstable_by_key(|extent| extent.start);
        extents.dedup_by(|next, last| {
            let is_adjacent = next.start <= last.end;
            if is_adjacent {
                last.end = last.end.max(next.end);
            }
            is_adjacent
        });
        let mut has_changed = false;
        for extent in extents {
            has_changed |= self.copy.refresh(&mut self.original, extent)?;
        }
        Ok(!has_changed)
    }

    pub fn into_file(self) -> File {
        self.copy.into_file()
    }
}

impl Walk {
    fn new(meta: Meta) -> Self {
        let mut pending = vec![(meta.root, Part::Buckets)];
        pending.extend(meta.freelist.map(|id| (id, Part::Other)));
        Self { meta, pending, seen: HashSet::new(), applied: 0 }
    }

    fn next(&mut self) -> Option<(u64, Part)> {
        while let Some((id, part)) = self.pending.pop() {
            if (2..self.meta.high_water).contains(&id) && self.seen.insert(id) {
                return Some((id, part));
            }
        }
        None
    }

    fn offset(&self, id: u64) -> usize {
        usize::try_from(self.meta.geometry.offset(id)).unwrap_or(usize::MAX)
    }

    fn first_page(&self, id: u64) -> Range<usize> {
        self.offset(id)..self.offset(id.saturating_add(1))
    }

    /// The page with its overflow pages, if it is believable.
    fn extent(&self, file: &[u8], id: u64) -> Range<usize> {
        let overflow = Page::at(self.meta.geometry, file, id).map_or(0, |page| page.header.overflow);
        self.offset(id)..self.offset(id.saturating_add(1).saturating_add(overflow.into()))
    }

    fn enter(&mut self, file: &[u8], id: u64, part: Part) {
        if let Ok(page) = Page::at(self.meta.geometry, file, id) {
            self.read(&page, part);
        }
    }

    fn read(&mut self, page: &Page<'_>, part: Part) {
        let positions = 0..page.count();
        match (page.kind, part) {
            (PageKind::Branch, _) => {
                for position in positions {
                    let is_inside = part == Part::NewestRows && position + 1 < page.count();
                    let part = if is_inside { Part::Rows } else { part };
                    self.pending.extend(page.branch_element(position).map(|(_, child)| (child, part)));
                }
            }
            (PageKind::Leaf, Part::Buckets) => {
                for element in positions.filter_map(|position| page.leaf_element(position)) {
                    let part = match element.key {
                        bucket::KEY => Part::NewestRows,
                        bucket::META => Part::Meta,
                        _ => Part::Other,
                    };
                    match BucketValue::decode(self.meta.geometry, element.value) {
                        Ok(BucketValue::Root(root)) => self.pending.push((root, part)),
                        Ok(BucketValue::Inline(leaf)) => self.read(&leaf, part),
                        Err(_) => {}
                    }
                }
            }
            (PageKind::Leaf, Part::Meta) => {
                for element in positions.filter_map(|position| page.leaf_element(position)) {
                    if let (name::CONSISTENT_INDEX, Ok(index)) = (element.key, element.value.try_into()) {
                        self.applied = u64::from_be_bytes(index);
                    }
                }
            }
            _ => {}
        }
    }
}
