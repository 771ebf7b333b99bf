//! Finds pages that nothing points to: freed ones, and those cut off by damage.

use etcdfsck_format::bolt::{Geometry, Header, Page, PageKind};
use etcdfsck_format::schema::bucket;
use rayon::prelude::*;

use super::StoredRow;
use crate::Bitmap;

/// Rows of the `key` bucket on one page. They were neighbours when it was written.
pub struct CarvedLeaf<'a> {
    /// Where it lies, which after a misdirected write is not the page that it claims to be.
    pub position: u64,
    /// Those that still decode, in order.
    pub rows: Vec<StoredRow<'a>>,
    /// Whether all of them do. A freed page's overflow may have been reused, which spoils its later rows.
    pub is_whole: bool,
}

/// Every leaf of the `key` bucket that starts on a page outside `used`.
///
/// A row never changes once written and names its own revision, so it is genuine wherever it is found. But it may have
/// been compacted away since, or stem from a commit that never finished.
pub fn carve_leaves<'a>(file: &'a [u8], geometry: Geometry, used: &Bitmap) -> Vec<CarvedLeaf<'a>> {
    unused_positions(file, geometry, used)
        .filter_map(|position| {
            let (page, is_complete) = leaf_at(file, geometry, used, position)?;
            let element = |at| page.leaf_element(at).filter(|element| !element.is_bucket);
            let mut rows: Vec<_> = (0..page.count())
                .filter_map(|at| element(at).and_then(|row| StoredRow::new(row.key, row.value).ok()))
                .collect();
            rows.dedup_by(|next, last| next.revision() <= last.revision());
            let is_whole = is_complete && rows.len() == page.count();
            (!rows.is_empty()).then_some(CarvedLeaf { position, rows, is_whole })
        })
        .collect()
}

/// The pages that are or once were the root of the file, which lists the buckets.
pub fn carve_roots(file: &[u8], geometry: Geometry) -> Vec<u64> {
    let is_root = |position: &u64| {
        let page = Page::at(geometry, file, *position).ok().filter(|page| page.kind == PageKind::Leaf);
        page.is_some_and(|page| {
            let mut buckets =
                (0..page.count()).map_while(|at| page.leaf_element(at).filter(|element| element.is_bucket));
            buckets.any(|element| element.key == bucket::KEY)
        })
    };
    // A root with many inline buckets is a branch over two or three leaves.
    let is_root_branch = |position: &u64| {
        let page = Page::at(geometry, file, *position).ok().filter(|page| page.kind == PageKind::Branch);
        page.and_then(|page| page.branch_element(0)).is_some_and(|(key, _)| key == bucket::ALARM)
    };
    let nothing = Bitmap::default();
    unused_positions(file, geometry, &nothing)
        .filter(|position| is_root(position) || is_root_branch(position))
        .collect()
}

/// For a file without a valid meta page: the layout in which most pages name their own position.
pub fn guess_geometry(file: &[u8]) -> Geometry {
    const SAMPLE: u64 = 4096;
    let score = |geometry: &Geometry| (2..SAMPLE).filter(|id| Page::at(*geometry, file, *id).is_ok()).count();
    let all =
        Geometry::page_sizes().flat_map(|page_size| [true, false].map(|big_endian| Geometry { page_size, big_endian }));
    all.chain([Geometry::default()]).max_by_key(score).unwrap_or_default()
}

fn unused_positions<'b>(
    file: &[u8],
    geometry: Geometry,
    used: &'b Bitmap,
) -> impl ParallelIterator<Item = u64> + use<'b> {
    (2..file.len() / geometry.page_size)
        .into_par_iter()
        .filter(|position| !used.contains(*position))
        .map(|position| position as u64)
}

/// The leaf at `position`, cut where its overflow pages have been taken over by another; and whether it is uncut.
fn leaf_at<'a>(file: &'a [u8], geometry: Geometry, used: &Bitmap, position: u64) -> Option<(Page<'a>, bool)> {
    let bytes = file.get(geometry.offset(position) as usize..)?;
    let header = Header::decode(geometry, bytes).filter(|header| header.kind() == Some(PageKind::Leaf))?;
    let (pages, claimed) = ((file.len() / geometry.page_size) as u64, u64::from(header.overflow) + 1);
    let is_taken = |id: u64| id >= pages || used.contains(id as usize) || Page::at(geometry, file, id).is_ok();
    let own = 1 + (1..claimed).take_while(|extra| !is_taken(position + extra)).count() as u64;
    let page = Page::unplaced(geometry, bytes.get(..geometry.offset(own) as usize)?).ok()?;
    (header.id >= 2).then_some((page, own == claimed))
}
