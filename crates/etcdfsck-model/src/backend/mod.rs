//! The bbolt backend, read as far as it can be.

mod arena;
mod carve;
mod history;
mod key_index;
mod links;
mod readable;
mod records;
mod rules;
mod stored_row;
mod tree;

use std::ops::RangeInclusive;

pub use arena::Arena;
pub use carve::{CarvedLeaf, carve_leaves, carve_roots, guess_geometry};
use etcdfsck_format::bolt::{BucketValue, Geometry, Meta, Metas, PageError, PageKind};
use etcdfsck_format::crc::Crc;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::schema::bucket;
pub use history::History;
pub use links::{Link, LinkKind};
use rayon::prelude::*;
pub use records::{BadRecord, Buckets, Records};
pub use rules::{RowFault, is_schedule_wrong, row_faults};
pub use stored_row::{RowFlaw, StoredRow};
pub use tree::{Bounds, PageFault, Problem};
use tree::{Node, Walker};

use crate::Bitmap;
use crate::warm::warm_heads;

/// The bucket under which faults of the freelist page are filed.
pub const FREELIST: &[u8] = b"freelist";

pub struct Backend<'a> {
    pub file: &'a [u8],
    pub metas: Metas,
    /// The commit that was read. `None`: no meta page is valid, and everything below is empty.
    pub meta: Option<Meta>,
    pub history: History<'a>,
    /// Has an empty entry for `key`, if that bucket exists.
    pub buckets: Buckets<'a>,
    pub records: Records,
    /// The top page of the `key` bucket, unless that is small enough to lie within the root.
    pub key_root: Option<u64>,
    /// The pages that the tree and the freelist take.
    pub used: Bitmap,
    /// The stored freelist, if there is one and it can be read.
    pub free_pages: Option<Vec<u64>>,
    pub page_faults: Vec<PageFault<'a>>,
    pub bad_rows: Vec<BadRow<'a>>,
    pub bad_records: Vec<BadRecord<'a>>,
    /// The ranges of the file that the disk did not deliver, in order.
    pub unreadable: &'a [std::ops::Range<usize>],
}

/// A row that is left out of the history.
#[derive(Clone, Copy, Debug)]
pub struct BadRow<'a> {
    pub page: u64,
    pub row_key: &'a [u8],
    pub stored: &'a [u8],
    pub flaw: RowFlaw,
    /// The keys between which its page lies.
    pub bounds: Bounds<'a>,
}

impl<'a> Backend<'a> {
    /// The commit that etcd would open.
    pub fn read(file: &'a [u8]) -> Self {
        let metas = Metas::decode(file);
        metas.current().map_or_else(|| Self::empty(file), |meta| Self::read_commit(file, meta))
    }

    /// The tree under any meta: the older one, or one made up for a root that was found.
    pub fn read_commit(file: &'a [u8], meta: Meta) -> Self {
        Self::walk(file, meta, true)
    }

    /// All but the `key` bucket, which is quick whatever the size of the file.
    pub fn read_records(file: &'a [u8], meta: Meta) -> Self {
        Self::walk(file, meta, false)
    }

    pub fn empty(file: &'a [u8]) -> Self {
        let (history, buckets, records, used, page_faults, bad_rows, bad_records) = Default::default();
        let metas = Metas::decode(file);
        Self {
            file,
            metas,
            meta: None,
            history,
            buckets,
            records,
            key_root: None,
            used,
            free_pages: None,
            page_faults,
            bad_rows,
            bad_records,
            unreadable: &[],
        }
    }

    pub fn geometry(&self) -> Geometry {
        self.meta.map_or_else(|| guess_geometry(self.file), |meta| meta.geometry)
    }

    /// The current revision, without the log's unapplied tail.
    pub fn revision(&self) -> i64 {
        self.history.revision(self.records.compacted())
    }

    /// The bytes that its pages take; the file may be longer.
    pub fn size(&self) -> u64 {
        self.meta.map_or(0, |meta| meta.geometry.offset(meta.high_water))
    }

    /// Whether every page, row and record could be read.
    pub fn is_whole(&self) -> bool {
        self.has_all_records() && self.holes().is_empty()
    }

    /// Whether every bucket but `key` could be read.
    pub fn has_all_records(&self) -> bool {
        let is_elsewhere =
            |fault: &PageFault<'_>| matches!(fault.bucket, bucket::KEY | FREELIST) || !fault.problem.may_lose_rows();
        self.meta.is_some() && self.bad_records.is_empty() && self.page_faults.iter().all(is_elsewhere)
    }

    /// The stretches of history, in order, in which damage may have taken rows.
    pub fn holes(&self) -> Vec<RangeInclusive<Revision>> {
        let lost_everything =
            self.meta.is_none() || (!self.buckets.contains_key(bucket::KEY) && !self.page_faults.is_empty());
        let pages =
            self.page_faults.iter().filter(|fault| fault.bucket == bucket::KEY && fault.problem.may_lose_rows());
        let pages = pages
            .map(|fault| fault.bounds)
            .chain(lost_everything.then(Bounds::default))
            .map(|bounds| bounds.revisions());
        let rows = self.bad_rows.iter().map(|bad| match Revision::decode(bad.row_key) {
            Some((revision, _)) if bad.flaw != RowFlaw::Contradictory => revision..=revision,
            _ => bad.bounds.revisions(),
        });
        merge_holes(pages.chain(rows).collect())
    }

    /// Where a slice of this file begins.
    pub fn offset_of(&self, part: &[u8]) -> Option<u64> {
        let offset = part.as_ptr().addr().checked_sub(self.file.as_ptr().addr())?;
        (offset <= self.file.len()).then_some(offset as u64)
    }

    /// The hash that `etcdutl snapshot status` prints.
    pub fn status_hash(&self) -> u32 {
        let (mut crc, mut row_key) = (Crc::resume(0), Vec::new());
        for (name, rows) in &self.buckets {
            crc.add(name);
            rows.iter().flat_map(|(key, value)| [key, value]).for_each(|bytes| crc.add(bytes));
            for stored in self.history.rows().iter().take_while(|_| *name == bucket::KEY) {
                stored.row().encode_key(&mut row_key);
                crc.add(&row_key);
                crc.add(stored.stored());
            }
        }
        crc.value()
    }

    fn walk(file: &'a [u8], meta: Meta, with_keys: bool) -> Self {
        let mut backend = Self { meta: Some(meta), ..Self::empty(file) };
        let mut walker = Walker::new(file, meta.geometry, meta.high_water);
        let mut found = Vec::new();
        for leaf in walker.leaves(b"", BucketValue::Root(meta.root), meta.root) {
            let mut stray = None;
            let problem =
                leaf.for_each_element(|is_bucket, name, value| match BucketValue::decode(meta.geometry, value) {
                    Ok(value) if is_bucket => found.push((name, value, leaf.id)),
                    value => stray = Some(value.err().unwrap_or(PageError::BadElement).into()),
                });
            stray.or(problem).into_iter().for_each(|problem| walker.report(b"", &leaf, problem));
        }
        // The large bucket goes last, so that a page claimed twice is held against it and not against the records.
        found.sort_by_key(|(name, ..)| *name == bucket::KEY);
        for (name, value, holder) in found {
            let rows = backend.buckets.entry(name).or_default();
            if let (bucket::KEY, BucketValue::Root(page)) = (name, value) {
                backend.key_root = Some(page);
            }
            if name != bucket::KEY {
                for leaf in walker.leaves(name, value, holder) {
                    let problem = leaf.for_each_element(|_, key, value| rows.push((key, value)));
                    problem.into_iter().for_each(|problem| walker.report(name, &leaf, problem));
                }
            } else if with_keys {
                let leaves = walker.leaves(name, value, holder);
                backend.read_rows(leaves, &mut walker);
            }
        }
        backend.free_pages = meta.freelist.and_then(|page| read_freelist(&mut walker, page));
        (backend.records, backend.bad_records) = Records::decode(&backend.buckets);
        Self { used: walker.used, page_faults: walker.faults, ..backend }
    }

    fn read_rows(&mut self, leaves: Vec<Node<'a>>, walker: &mut Walker<'a>) {
        const LEAVES_PER_TASK: usize = 512;
        let count = |leaves: &[Node<'_>]| leaves.iter().map(|leaf| leaf.page.count()).sum::<usize>();
        let mut rows: Vec<_> = rayon::iter::repeat_n(StoredRow::default(), count(&leaves)).collect();
        let mut rest = &mut rows[..];
        let tasks: Vec<_> = leaves
            .chunks(LEAVES_PER_TASK)
            .filter_map(|task| Some((task, rest.split_off_mut(..count(task))?)))
            .collect();
        let results: Vec<_> = tasks.into_par_iter().map(|(leaves, slots)| decode_leaves(leaves, slots)).collect();
        let mut has_unfilled_slots = false;
        for (problems, bad_rows) in results {
            has_unfilled_slots |= !problems.is_empty() || !bad_rows.is_empty();
            problems.into_iter().for_each(|(leaf, problem)| walker.report(bucket::KEY, leaf, problem));
            self.bad_rows.extend(bad_rows);
        }
        drop(leaves);
        if has_unfilled_slots {
            rows.retain(|row| row.main() != 0);
        }
        self.history = History::new(rows);
    }
}

/// Sorts stretches of history, and joins those that overlap.
pub fn merge_holes(mut holes: Vec<RangeInclusive<Revision>>) -> Vec<RangeInclusive<Revision>> {
    holes.sort_by_key(|hole| *hole.start());
    holes.dedup_by(|next, last| {
        (next.start() <= last.end()).then(|| *last = *last.start()..=*last.end().max(next.end())).is_some()
    });
    holes
}

impl Bounds<'_> {
    /// These bounds in the `key` bucket.
    pub fn revisions(&self) -> RangeInclusive<Revision> {
        let first = Revision::decode(self.lower).map(|(revision, _)| revision).unwrap_or_default();
        first..=self.upper.and_then(Revision::decode).map_or(Revision::LAST, |(upper, _)| upper.before())
    }
}

fn decode_leaves<'n, 'a>(
    leaves: &'n [Node<'a>],
    slots: &mut [StoredRow<'a>],
) -> (Vec<(&'n Node<'a>, Problem)>, Vec<BadRow<'a>>) {
    const LEAVES_AHEAD: usize = 16;
    let (mut problems, mut bad_rows, mut slots) = (Vec::new(), Vec::new(), slots.iter_mut());
    for (number, leaf) in leaves.iter().enumerate() {
        if number % LEAVES_AHEAD == 0 {
            warm_rows(&leaves[number..leaves.len().min(number + LEAVES_AHEAD)]);
        }
        let mut holds_bucket = false;
        let problem = leaf.for_each_element(|is_bucket, row_key, stored| {
            holds_bucket |= is_bucket;
            match StoredRow::new(row_key, stored) {
                Ok(row) => slots.next().into_iter().for_each(|slot| *slot = row),
                Err(flaw) => bad_rows.push(BadRow { page: leaf.id, row_key, stored, flaw, bounds: leaf.bounds }),
            }
        });
        problems
            .extend(holds_bucket.then_some(PageError::BadElement.into()).or(problem).map(|problem| (leaf, problem)));
    }
    (problems, bad_rows)
}

/// A leaf of many rows is read from end to end, which the processor foresees by itself.
fn warm_rows(leaves: &[Node<'_>]) {
    const FEW_ROWS: usize = 8;
    let sparse = || leaves.iter().map(|leaf| leaf.page).filter(|page| page.count() <= FEW_ROWS);
    // The first pass brings in the tables that the second needs.
    warm_heads(sparse().filter_map(|page| page.leaf_element(0)).map(|element| element.key));
    warm_heads(
        sparse().flat_map(|page| (0..page.count()).filter_map(move |at| page.leaf_element(at))).map(|it| it.value),
    );
}

fn read_freelist(walker: &mut Walker<'_>, id: u64) -> Option<Vec<u64>> {
    let free = walker.page(id).and_then(|page| match page.kind {
        PageKind::Freelist if walker.claim(&page) => Ok(page.free_pages().ok_or(PageError::BadElement)?.collect()),
        PageKind::Freelist => Err(Problem::ReachedTwice),
        _ => Err(PageError::WrongType(page.header.flags).into()),
    });
    free.inspect_err(|&problem| walker.faults.push(PageFault::new(FREELIST, id, problem, Bounds::default()))).ok()
}
