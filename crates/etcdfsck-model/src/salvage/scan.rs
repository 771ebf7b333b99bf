//! Finds every row in a backend file by its own bytes, whatever points at it.
//!
//! A leaf stores each row as its revision and a message that states the same revision again. That is signature enough
//! to find rows behind a lost page header, and on pages that were freed long ago.

use std::ops::Range;

use etcdfsck_format::bolt::{Geometry, Header, Page, PageKind};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::bucket;
use memchr::memmem;
use rayon::prelude::*;

use crate::backend::{Arena, Backend, StoredRow};

/// The separator in a row key, and the high bytes of the sub-revision. The revision's 8 bytes come before it.
const SIGNATURE: &[u8] = b"_\0\0\0\0";
/// The least that a disk loses.
const SECTOR: usize = 512;
/// A value that ends in so many zeros may end in the padding of another page.
const ZERO_TAIL: usize = 8;
/// The page header, and each element after it.
const SLOT: usize = 16;

/// How far the value of a row can be believed. A row has no checksum, but one that lies on several pages shows
/// whether they belong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    /// Its key and revisions are known, and its value is not.
    Torn,
    /// It has marks of damage that a real value can also have.
    Suspect,
    /// Both ends are right, and nothing vouches for a page between them.
    Unsure,
    Whole,
}

#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub row: StoredRow<'a>,
    pub condition: Condition,
    /// It ends on a later page than it begins on, so what follows it may be of another write.
    pub crosses_page: bool,
}

/// Rows that lie one after the other. They were neighbours when they were written.
pub(super) struct Run<'a> {
    pub rows: Vec<Sighting<'a>>,
    /// The leaf whose first row begins it. `None` behind a lost header or a torn row.
    pub leaf: Option<u64>,
    /// Whether it has all the rows that the leaf lists.
    pub is_complete: bool,
}

pub(super) fn scan<'a>(backend: &Backend<'a>, arena: &'a Arena) -> Vec<Run<'a>> {
    let scanner = Scanner { backend, file: backend.file, geometry: backend.geometry() };
    let (finder, mut runs, mut from) = (memmem::Finder::new(SIGNATURE), Vec::new(), 0_usize);
    while let Some(found) = scanner.file.get(from.saturating_add(8)..).and_then(|rest| finder.find(rest)) {
        let start = from + found;
        let (run, end) = scanner.run_at(start, arena);
        if !run.rows.is_empty() {
            runs.push(run);
        }
        from = end.max(start + 1);
    }
    runs.par_iter_mut().flat_map_iter(|run| &mut run.rows).for_each(|sighting| {
        if sighting.condition != Condition::Torn {
            sighting.condition = scanner.condition_of_value(sighting);
        }
    });
    runs
}

struct Scanner<'s, 'a> {
    backend: &'s Backend<'a>,
    file: &'a [u8],
    geometry: Geometry,
}

/// A row as its first bytes describe it.
struct Outline<'a> {
    /// Without its value.
    head: Row<'a>,
    row_key: &'a [u8],
    /// Where its message lies, or would if the file were long enough.
    message: Range<usize>,
}

impl<'a> Scanner<'_, 'a> {
    /// The rows from `start` on, and where to search next.
    fn run_at(&self, start: usize, arena: &'a Arena) -> (Run<'a>, usize) {
        let leaf = self.leaf_beginning_with(start);
        let position = (start / self.geometry.page_size) as u64;
        let mut run = Run { rows: Vec::new(), leaf: leaf.map(|_| position), is_complete: false };
        // The pages after a leaf that was written to the wrong place need not be its own.
        let header = Header::decode(self.geometry, &self.file[start - start % self.geometry.page_size..]);
        let is_misplaced = leaf.is_some() && header.is_some_and(|header| header.id != position);
        let mut at = start;
        while let Some(Outline { head, row_key, message }) = self.outline(at) {
            let is_in_order = run.rows.last().is_none_or(|last| last.row.revision() < head.revision);
            // A branch's keys look like the empty row of a bump.
            if !is_in_order || (head.is_bump() && leaf.is_none() && run.rows.is_empty()) {
                break;
            }
            let crosses_page = self.page_after(at) < message.end;
            let listed = leaf.and_then(|leaf| leaf.leaf_element(run.rows.len()));
            let is_sound = listed.is_none_or(|listed| listed.value.len() == message.len())
                && (!crosses_page || (!is_misplaced && self.pages_belong_together(at..message.end, head.revision)));
            let stored = self.file.get(message.clone()).filter(|stored| is_sound && self.backend.is_readable(stored));
            let Some(row) = stored.and_then(|stored| StoredRow::new(row_key, stored).ok()) else {
                // Only a put states its revision after its key, and so shows that the key is whole.
                let row = arena.store(&head).filter(|_| !head.tombstone && !head.is_bump());
                run.rows.extend(row.map(|row| Sighting { row, condition: Condition::Torn, crosses_page }));
                return (run, message.start);
            };
            run.rows.push(Sighting { row, condition: Condition::Whole, crosses_page });
            run.is_complete = leaf.is_some_and(|leaf| leaf.count() == run.rows.len());
            if crosses_page && self.may_end_in_foreign_padding(row) && self.outline(message.end).is_none() {
                return (run, self.page_after(at));
            }
            at = message.end;
            if run.is_complete {
                break;
            }
        }
        (run, at)
    }

    /// Its later pages may then be those of another leaf, with rows of their own.
    fn may_end_in_foreign_padding(&self, row: StoredRow<'a>) -> bool {
        let tree = &self.backend.history;
        row.stored().last_chunk::<ZERO_TAIL>().is_some_and(|tail| is_zero(tail))
            && tree.position_of(row.revision()).is_none_or(|listed| tree.rows()[listed].stored() != row.stored())
    }

    fn outline(&self, at: usize) -> Option<Outline<'a>> {
        let rest = self.file.get(at..)?;
        let key_length = Revision::ENCODED + usize::from(rest.get(Revision::ENCODED) == Some(&b't'));
        let (row_key, rest) = rest.split_at_checked(key_length)?;
        let (revision, tombstone) = Revision::decode(row_key)?;
        let (head, length) = Row::measure(revision, tombstone, rest).ok()?;
        let is_put = head.mod_revision == revision.main && head.version > 0;
        let is_row = head.is_bump() || (!head.key.is_empty() && (tombstone || is_put));
        let start = at + key_length;
        (is_row && revision.main > 0).then(|| Outline { head, row_key, message: start..start.saturating_add(length) })
    }

    fn leaf_beginning_with(&self, row: usize) -> Option<Page<'a>> {
        let start = row - row % self.geometry.page_size;
        let page = Page::unplaced(self.geometry, &self.file[start..]).ok()?;
        (page.kind == PageKind::Leaf && start + SLOT * (page.count() + 1) == row).then_some(page)
    }

    fn page_after(&self, at: usize) -> usize {
        (at / self.geometry.page_size + 1) * self.geometry.page_size
    }

    /// No page of the row may begin anything else, and what follows it has to be the next row or the leaf's padding.
    fn pages_belong_together(&self, row: Range<usize>, revision: Revision) -> bool {
        let Some(after) = self.file.get(row.end..) else { return false };
        for start in (self.page_after(row.start)..row.end).step_by(self.geometry.page_size) {
            let header = Header::decode(self.geometry, &self.file[start..]);
            if header.is_some_and(|header| self.geometry.offset(header.id) == start as u64 && header.kind().is_some()) {
                return false;
            }
        }
        let padding = after.get(..self.page_after(row.end - 1) - row.end).unwrap_or(after);
        match after.get(..Revision::ENCODED).and_then(Revision::decode) {
            Some((next, _)) => next > revision,
            // A `key` bucket that lies within the root is followed by the next bucket's name.
            None => is_zero(padding) || after.starts_with(bucket::LEASE),
        }
    }

    fn condition_of_value(&self, sighting: &Sighting<'a>) -> Condition {
        let value = sighting.row.row().value;
        let Some(start) = self.backend.offset_of(value).filter(|_| !value.is_empty()) else { return Condition::Whole };
        let (start, page_size) = (start as usize, self.geometry.page_size);
        let aligned = |size: usize| value.get(start.next_multiple_of(size) - start..).unwrap_or_default();
        let mut is_suspect = aligned(SECTOR).chunks_exact(SECTOR).any(is_zero);
        let mut has_inner_page = false;
        if sighting.crosses_page {
            let later = aligned(page_size);
            is_suspect |= later.last_chunk::<ZERO_TAIL>().is_some_and(|tail| is_zero(tail));
            has_inner_page = later.len() >= page_size;
        }
        if !sighting.crosses_page && !is_suspect {
            return Condition::Whole;
        }
        match (etcdfsck_kube::verify(value).is_ok(), is_suspect) {
            (false, true) => Condition::Torn,
            (false, false) | (true, true) => Condition::Suspect,
            (true, false) if has_inner_page => Condition::Unsure,
            (true, false) => Condition::Whole,
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}
