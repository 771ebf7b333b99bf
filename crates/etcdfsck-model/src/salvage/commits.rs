//! The commits that can still be found in a backend file, and which leaves each of them leads to.
//!
//! bbolt never overwrites a page in use, so old roots and branches lie in the file until their pages are taken again.
//! A link is followed only where the child begins with the very key under which its parent lists it.

use std::cmp::Reverse;

use etcdfsck_format::bolt::{Geometry, Meta, Page, PageKind};
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::schema::bucket;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::scan::Run;
use crate::backend::{Backend, Buckets, Records, carve_roots};
use crate::{End, Member};

/// No tree of rows on a real disk is deeper.
const MAX_DEPTH: usize = 16;
/// Each takes a walk of its small buckets.
const MAX_COMMITS: usize = 256;

/// All of one commit but its rows.
#[derive(Clone)]
pub(super) struct Commit<'a> {
    pub records: Records,
    pub buckets: Buckets<'a>,
    pub has_all_records: bool,
    /// `None` if the rows lie within the root, or the page is no longer this tree's.
    pub key_root: Option<u64>,
    pub has_lost_its_tree: bool,
}

impl<'a> Commit<'a> {
    pub fn of(backend: &Backend<'a>) -> Self {
        let has_buckets = [bucket::KEY, bucket::META].iter().all(|name| backend.buckets.contains_key(name));
        Self {
            records: backend.records.clone(),
            buckets: backend.buckets.clone(),
            has_all_records: backend.has_all_records() && has_buckets,
            key_root: backend.key_root,
            has_lost_its_tree: !backend.buckets.contains_key(bucket::KEY),
        }
    }

    fn age(&self) -> Age {
        Age { finished: self.records.finished_compaction.unwrap_or(0), begun: self.records.compacted() }
    }
}

/// The commit that etcd would open, if any, and then the others of this member's history, newest first.
pub(super) fn find<'a>(member: &Member<'a>) -> Vec<Commit<'a>> {
    let (own, geometry) = (&member.backend, member.backend.geometry());
    let high_water = (own.file.len() / geometry.page_size) as u64;
    let mut commits = Vec::new();
    for root in carve_roots(own.file, geometry).into_iter().take(MAX_COMMITS) {
        let meta = Meta { geometry, root, freelist: None, high_water, transaction: 0 };
        let commit = Commit::of(&Backend::read_records(own.file, meta).without(own.unreadable));
        if own.meta.is_none_or(|meta| meta.root != root) && is_of_this_log(&commit, member) {
            commits.push(commit);
        }
    }
    commits.sort_by_key(|commit| Reverse((commit.records.consistent_index, commit.age())));
    if own.meta.is_some() && !member.has_blank_backend() {
        commits.insert(0, Commit::of(own));
    }
    commits
}

/// A restored file still holds commits of the cluster that it came from, whose indexes count another log.
fn is_of_this_log(commit: &Commit<'_>, member: &Member<'_>) -> bool {
    let (records, log, own) = (&commit.records, &member.log, &member.backend.records);
    let index = records.consistent_index;
    let members = &records.membership.members;
    let knows_member = members.is_empty() || member.id().is_none_or(|id| members.contains_key(&id));
    let same_term = records.term.zip(log.term_at(index)).is_none_or(|(stored, logged)| stored == logged);
    let has_own_index = member.backend.has_all_records() && member.backend.metas.previous().is_some();
    let may_be_beyond_log = !log.is_born_from_restore()
        && (!has_own_index || member.log_end() != End::Clean)
        && records.compacted() >= own.compacted();
    // Without a log, nothing can show that a higher index than the tree's is a later one.
    let is_checked = log.first_index().is_some() || !has_own_index || index <= own.consistent_index;
    knows_member
        && same_term
        && is_checked
        && (index <= log.last_index().max(own.consistent_index) || may_be_beyond_log)
}

/// The highest consistent index of any commit of this history in the member's own file.
pub fn highest_stored_index(member: &Member<'_>) -> u64 {
    let whole = find(member).into_iter().filter(|commit| commit.has_all_records);
    whole.map(|commit| commit.records.consistent_index).max().unwrap_or(0)
}

/// How far compaction had come at a commit. Only compaction removes rows, so this is the clock that matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Age {
    pub finished: i64,
    pub begun: i64,
}

/// The oldest and the newest commit that lead to a page.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reached {
    pub oldest: Age,
    pub newest: Age,
}

/// A branch says that no row lay between the last of one leaf and the first of the next.
pub(super) struct Seam {
    pub branch: u64,
    /// The run before it.
    pub left: usize,
    pub right: Revision,
}

/// Where a tree begins.
pub(super) struct Start {
    pub row: Revision,
    pub age: Age,
    /// No branch in the file lists an earlier row.
    pub is_lowest: bool,
    /// Another commit has another top page, which begins there too.
    pub is_agreed: bool,
}

pub(super) struct Trees<'t, 'a> {
    file: &'a [u8],
    geometry: Geometry,
    runs: &'t [Run<'a>],
    run_of_leaf: HashMap<u64, usize>,
    /// The children of every branch in the file, whatever points at it.
    branches: Vec<(u64, Vec<Child>)>,
}

/// A page, and the revisions that its parent allows it.
#[derive(Clone, Copy)]
struct Child {
    page: u64,
    first: Option<Revision>,
    before: Revision,
}

impl Child {
    fn top(page: u64) -> Self {
        Self { page, first: None, before: Revision::LAST }
    }
}

impl<'t, 'a> Trees<'t, 'a> {
    pub fn new(backend: &Backend<'a>, runs: &'t [Run<'a>]) -> Self {
        let run_of_leaf = runs.iter().enumerate().filter_map(|(at, run)| Some((run.leaf?, at))).collect();
        let (file, geometry) = (backend.file, backend.geometry());
        let trees = Self { file, geometry, runs, run_of_leaf, branches: Vec::new() };
        let pages = (2..(file.len() / geometry.page_size) as u64).into_par_iter();
        let branches = pages.map(|page| (page, trees.children(Child::top(page))));
        Self { branches: branches.filter(|(_, children)| !children.is_empty()).collect(), ..trees }
    }

    /// Every leaf and branch that a commit leads to.
    pub fn reached(&self, commits: &[Commit<'_>]) -> HashMap<u64, Reached> {
        let mut tops: Vec<_> = commits.iter().filter_map(|commit| Some((commit.age(), commit.key_root?))).collect();
        tops.sort_unstable();
        let oldest = self.first_to_reach(tops.iter());
        let newest = self.first_to_reach(tops.iter().rev());
        let both = |(page, newest): (u64, Age)| {
            (page, Reached { oldest: oldest.get(&page).copied().unwrap_or(newest), newest })
        };
        newest.into_iter().map(both).collect()
    }

    fn first_to_reach<'c>(&self, tops: impl Iterator<Item = &'c (Age, u64)>) -> HashMap<u64, Age> {
        let mut ages = HashMap::default();
        for &(age, top) in tops {
            let mut pending = vec![Child::top(top)];
            while let Some(child) = pending.pop() {
                if ages.contains_key(&child.page) {
                    continue;
                }
                let children = self.children(child);
                if !children.is_empty() || self.leaf(child).is_some() {
                    ages.insert(child.page, age);
                }
                pending.extend(children);
            }
        }
        ages
    }

    pub fn seams(&self) -> Vec<Seam> {
        let mut seams = Vec::new();
        for (branch, children) in &self.branches {
            for child in children.iter().filter(|child| child.before != Revision::LAST) {
                seams.extend(self.last_leaf(*child).map(|left| Seam { branch: *branch, left, right: child.before }));
            }
        }
        seams
    }

    /// Takes its tree from each commit whose top page is not a top. Once freed, that page may have become any other,
    /// and after a lost write it may still be. It would pass for a whole tree that begins late or ends early.
    pub fn disown_false_tops(&self, commits: &mut [Commit<'_>], previous_top: Option<u64>) {
        let children = self.branches.iter().flat_map(|(_, children)| children);
        let listed: HashSet<u64> =
            children.filter(|child| self.first_under(**child).is_some()).map(|child| child.page).collect();
        let deepest = self.branches.iter().map(|(page, _)| self.depth(Child::top(*page))).max().unwrap_or(0);
        let shape = |top: u64| (self.depth(Child::top(top)), self.first_under(Child::top(top)));
        // A tree that has shrunk leaves deeper ones behind, so the two meta pages are believed where they agree.
        let agreed = commits
            .first()
            .and_then(|current| current.key_root)
            .filter(|top| previous_top.map(shape) == Some(shape(*top)));
        for commit in commits {
            let Some(top) = commit.key_root else { continue };
            let compacted = commit.records.compacted();
            let begins_in_time = |first: Revision| first.main <= compacted.max(1).saturating_add(1);
            let is_top = !listed.contains(&top)
                && (self.depth(Child::top(top)) >= deepest || agreed.map(shape) == Some(shape(top)))
                && self.first_under(Child::top(top)).is_some_and(begins_in_time);
            if !is_top {
                (commit.key_root, commit.has_lost_its_tree) = (None, true);
            }
        }
    }

    /// How many levels of branches lie from here down, by the child that has most.
    fn depth(&self, top: Child) -> usize {
        let (mut level, mut depth) = (self.children(top), 0);
        while !level.is_empty() && depth < MAX_DEPTH {
            level = level.iter().map(|child| self.children(*child)).find(|below| !below.is_empty()).unwrap_or_default();
            depth += 1;
        }
        depth
    }

    /// Where the newest tree begins.
    pub fn first_row(&self, commits: &[Commit<'_>]) -> Option<Start> {
        let commit = commits.iter().find(|commit| commit.key_root.is_some())?;
        let row = self.first_under(Child::top(commit.key_root?))?;
        let is_lowest =
            self.branches.iter().all(|(_, children)| children.first().is_none_or(|it| it.first >= Some(row)));
        let mut other_tops =
            commits.iter().filter_map(|other| other.key_root).filter(|top| Some(*top) != commit.key_root);
        let is_agreed = other_tops.any(|top| self.first_under(Child::top(top)) == Some(row));
        Some(Start { row, age: commit.age(), is_lowest, is_agreed })
    }

    fn first_under(&self, child: Child) -> Option<Revision> {
        match self.leaf(child) {
            Some(run) => self.runs[run].rows.first().map(|first| first.row.revision()),
            None => self.children(child).first()?.first,
        }
    }

    /// The last row that a commit leads to.
    pub fn last_row(&self, commit: &Commit<'_>) -> Option<Revision> {
        let run = self.last_leaf(Child::top(commit.key_root?))?;
        self.runs[run].rows.last().map(|last| last.row.revision())
    }

    fn last_leaf(&self, mut child: Child) -> Option<usize> {
        for _ in 0..MAX_DEPTH {
            match self.children(child).pop() {
                Some(last) => child = last,
                None => break,
            }
        }
        self.leaf(child).filter(|run| self.runs[*run].is_complete)
    }

    fn leaf(&self, child: Child) -> Option<usize> {
        let run = *self.run_of_leaf.get(&child.page)?;
        let rows = &self.runs[run].rows;
        let (first, last) = (rows.first()?.row.revision(), rows.last()?.row.revision());
        (child.first.is_none_or(|listed| listed == first) && last < child.before).then_some(run)
    }

    /// Empty unless the page is a branch of the `key` bucket that fits its place.
    fn children(&self, parent: Child) -> Vec<Child> {
        let page = Page::at(self.geometry, self.file, parent.page).ok().filter(|page| page.kind == PageKind::Branch);
        let Some(page) = page else { return Vec::new() };
        let mut children: Vec<Child> = Vec::new();
        for position in 0..page.count() {
            let element = page.branch_element(position);
            let Some(((first, _), id)) = element.and_then(|(key, id)| Some((Revision::decode(key)?, id))) else {
                return Vec::new();
            };
            let fits = match children.last_mut() {
                Some(previous) => {
                    previous.before = first;
                    previous.first < Some(first)
                }
                None => parent.first.is_none_or(|listed| listed == first),
            };
            if !fits || first >= parent.before {
                return Vec::new();
            }
            children.push(Child { page: id, first: Some(first), before: parent.before });
        }
        children
    }
}
