//! Walks a bucket's pages level by level, trusting nothing that they say.

use etcdfsck_format::bolt::{BucketValue, Geometry, Page, PageError, PageKind};
use rayon::prelude::*;

use crate::Bitmap;
use crate::warm::{HANDFUL, warm_heads};

/// Two children a branch make a tree of this depth larger than any disk.
const MAX_DEPTH: usize = 64;
/// So many pages of a level are read on all cores before they are looked at.
const PAGES_AT_ONCE: usize = 1 << 14;

/// The keys that a page's parent allows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds<'a> {
    /// Empty for no bound.
    pub lower: &'a [u8],
    pub upper: Option<&'a [u8]>,
}

impl Bounds<'_> {
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        key >= self.lower && self.upper.is_none_or(|upper| key < upper)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PageFault<'a> {
    /// Empty for the root bucket, which lists the others.
    pub bucket: &'a [u8],
    pub page: u64,
    pub problem: Problem,
    /// The keys that may be lost with it.
    pub bounds: Bounds<'a>,
    /// Whether the other pages of its level show that it was a branch. The leaves under it may then be unharmed.
    pub was_branch: bool,
}

impl<'a> PageFault<'a> {
    pub(super) fn new(bucket: &'a [u8], page: u64, problem: Problem, bounds: Bounds<'a>) -> Self {
        Self { bucket, page, problem, bounds, was_branch: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Page(#[from] PageError),
    #[error("is outside the pages in use")]
    Unallocated,
    #[error("is referenced twice")]
    ReachedTwice,
    #[error("is a leaf or branch on the wrong level")]
    WrongLevel,
    #[error("has keys that are out of order or belong elsewhere")]
    Order,
    #[error("is empty")]
    Empty,
    /// Reads work, but bbolt finds a page in its parent by this key when it next rewrites it.
    #[error("does not begin with the key under which its parent lists it")]
    LooseBound,
}

impl Problem {
    pub fn may_lose_rows(self) -> bool {
        self != Self::LooseBound
    }
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    /// For an inline bucket, the page that holds it.
    pub id: u64,
    pub page: Page<'a>,
    pub bounds: Bounds<'a>,
}

impl<'a> Node<'a> {
    /// Visits the leaf's elements that lie in order and in bounds, and says what was wrong with any other.
    #[inline]
    pub fn for_each_element(&self, mut visit: impl FnMut(bool, &'a [u8], &'a [u8])) -> Option<Problem> {
        let (mut problem, mut previous) = (None, None);
        let last_fits = self.page.count().checked_sub(1).and_then(|last| self.page.leaf_element(last));
        let last_fits = last_fits.map(|last| last.key).filter(|last| self.bounds.contains(last));
        for position in 0..self.page.count() {
            let Some(element) = self.page.leaf_element(position) else {
                problem = Some(Problem::Page(PageError::BadElement));
                continue;
            };
            let ascends =
                previous.map_or_else(|| element.key >= self.bounds.lower, |previous| is_below(previous, element.key));
            if !ascends
                || !last_fits.map_or_else(|| self.bounds.contains(element.key), |last| !is_below(last, element.key))
            {
                problem = Some(Problem::Order);
                continue;
            }
            if position == 0 && !self.bounds.lower.is_empty() && element.key != self.bounds.lower {
                problem = Some(Problem::LooseBound);
            }
            previous = Some(element.key);
            visit(element.is_bucket, element.key, element.value);
        }
        problem
    }
}

/// `left < right`, without a call for the row keys that make up nearly all of a file.
#[inline]
fn is_below(left: &[u8], right: &[u8]) -> bool {
    match (left.split_first_chunk::<16>(), right.split_first_chunk::<16>()) {
        (Some((left, _)), Some((right, _))) if left != right => {
            u128::from_be_bytes(*left) < u128::from_be_bytes(*right)
        }
        (Some((_, left)), Some((_, right))) => left.iter().lt(right),
        _ => left < right,
    }
}

pub(super) struct Walker<'a> {
    pub file: &'a [u8],
    pub geometry: Geometry,
    pub high_water: u64,
    pub used: Bitmap,
    pub faults: Vec<PageFault<'a>>,
}

impl<'a> Walker<'a> {
    pub fn new(file: &'a [u8], geometry: Geometry, high_water: u64) -> Self {
        Self { file, geometry, high_water, used: Bitmap::new(file.len() / geometry.page_size), faults: Vec::new() }
    }

    /// The leaves of a bucket in key order. `holder` is the page on which its value lies.
    pub fn leaves(&mut self, bucket: &'a [u8], value: BucketValue<'a>, holder: u64) -> Vec<Node<'a>> {
        let mut level = match value {
            BucketValue::Inline(page) => return vec![Node { id: holder, page, bounds: Bounds::default() }],
            BucketValue::Root(root) => vec![(root, Bounds::default())],
        };
        for depth in 0.. {
            let earlier_faults = self.faults.len();
            let mut nodes = self.visit(bucket, &level, depth);
            // All pages of a level are of one kind; the majority says which.
            let is_bottom = depth == MAX_DEPTH
                || 2 * nodes.iter().filter(|node| node.page.kind == PageKind::Leaf).count() >= nodes.len();
            nodes.retain(|node| {
                let fits = (node.page.kind == PageKind::Leaf) == is_bottom;
                if !fits {
                    self.report(bucket, node, Problem::WrongLevel);
                }
                fits
            });
            if is_bottom {
                return nodes;
            }
            level.clear();
            for node in &nodes {
                if let Some(problem) = add_children(node, &mut level) {
                    self.report(bucket, node, problem);
                }
            }
            self.faults[earlier_faults..].iter_mut().for_each(|fault| fault.was_branch = true);
        }
        Vec::new()
    }

    pub fn report(&mut self, bucket: &'a [u8], node: &Node<'a>, problem: Problem) {
        self.faults.push(PageFault::new(bucket, node.id, problem, node.bounds));
    }

    fn visit(&mut self, bucket: &'a [u8], level: &[(u64, Bounds<'a>)], depth: usize) -> Vec<Node<'a>> {
        let mut nodes = Vec::with_capacity(level.len());
        for stretch in level.chunks(PAGES_AT_ONCE) {
            self.visit_stretch(bucket, stretch, depth, &mut nodes);
        }
        nodes
    }

    fn visit_stretch(
        &mut self,
        bucket: &'a [u8],
        level: &[(u64, Bounds<'a>)],
        depth: usize,
        nodes: &mut Vec<Node<'a>>,
    ) {
        let start = |id: u64| self.file.get(self.geometry.offset(id) as usize..);
        let read = |(number, (id, _)): (usize, &(u64, Bounds<'a>))| {
            if number % HANDFUL == 0 {
                warm_heads(level[number..].iter().take(HANDFUL).filter_map(|(id, _)| start(*id)));
            }
            self.page(*id)
        };
        let pages: Vec<_> = level.par_iter().enumerate().with_min_len(16 * HANDFUL).map(read).collect();
        for (&(id, bounds), page) in level.iter().zip(pages) {
            let page = page.and_then(|page| match page.kind {
                PageKind::Meta | PageKind::Freelist => Err(PageError::WrongType(page.header.flags).into()),
                _ if page.count() == 0 && (depth > 0 || page.kind == PageKind::Branch) => Err(Problem::Empty),
                _ => Ok(page),
            });
            match page {
                Ok(page) => {
                    let (node, was_used) = (Node { id, page, bounds }, self.used.contains(id as usize));
                    if !self.claim(&page) {
                        self.report(bucket, &node, Problem::ReachedTwice);
                    }
                    // A leaf that overlaps another may be the rightful owner, and reading it cannot loop.
                    if !was_used {
                        nodes.push(node);
                    }
                }
                Err(problem) => self.faults.push(PageFault::new(bucket, id, problem, bounds)),
            }
        }
    }

    pub fn page(&self, id: u64) -> Result<Page<'a>, Problem> {
        if !(2..self.high_water).contains(&id) {
            return Err(Problem::Unallocated);
        }
        let page = Page::at(self.geometry, self.file, id)?;
        if u64::from(page.header.overflow) < self.high_water - id { Ok(page) } else { Err(Problem::Unallocated) }
    }

    /// Marks a page and its overflow as used, stopping at the first that already was.
    pub fn claim(&mut self, page: &Page<'_>) -> bool {
        let first = page.header.id as usize;
        (first..=first + page.header.overflow as usize).all(|id| self.used.insert(id))
    }
}

/// Appends a branch's children if it is sound; a damaged one cannot be trusted for any of them.
fn add_children<'a>(branch: &Node<'a>, level: &mut Vec<(u64, Bounds<'a>)>) -> Option<Problem> {
    let children: Option<Vec<_>> =
        (0..branch.page.count()).map(|position| branch.page.branch_element(position)).collect();
    let Some(children) = children else { return Some(PageError::BadElement.into()) };
    if !children.is_sorted_by(|left, right| left.0 < right.0)
        || !children.iter().all(|(key, _)| branch.bounds.contains(key))
    {
        return Some(Problem::Order);
    }
    let uppers = children.iter().skip(1).map(|(key, _)| Some(*key)).chain([branch.bounds.upper]);
    level.extend(children.iter().zip(uppers).map(|(&(lower, child), upper)| (child, Bounds { lower, upper })));
    let is_loose =
        !branch.bounds.lower.is_empty() && children.first().is_some_and(|(key, _)| *key != branch.bounds.lower);
    is_loose.then_some(Problem::LooseBound)
}
