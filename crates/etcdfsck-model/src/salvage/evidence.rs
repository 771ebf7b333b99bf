//! What the pages prove, before the log is asked: which rows were compacted away, which revisions hide nothing, and
//! how late each row is known to have been there.
//!
//! Rows are only appended, and only compaction removes them. So a page that has two rows side by side proves that
//! all between them were removed. Absence from a damaged tree or an old commit proves nothing.

use std::ops::Range;

use etcdfsck_format::bolt::PageError;
use etcdfsck_format::mvcc::Revision;
use foldhash::HashMap;

use super::commits::{self, Age, Commit, Reached, Start, Trees};
use super::coverage::Coverage;
use super::pool::{OtherBackend, Place, Pool, Tie};
use super::requests::Requests;
use super::scan::{Condition, Run, scan};
use crate::Member;
use crate::backend::{Arena, Backend, History, Problem, RowFault};

/// All that survives of a member's history.
pub struct Evidence<'a> {
    /// The best copy of every row, also of those that were removed.
    pub history: History<'a>,
    /// By position in `history`.
    pub(super) facts: Vec<Facts>,
    /// Stretches in which every row that was not compacted away is known.
    pub(super) covered: Coverage,
    /// The highest compaction that any of the pages has seen.
    pub(super) compacted: i64,
    pub(super) commits: Vec<Commit<'a>>,
    pub(super) marks: Vec<Mark>,
    pub(super) ties: Vec<Tie>,
    pub(super) requests: Requests<'a>,
    /// Nothing suggests a lost write, so what the tree leads to is current.
    pub is_calm: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub condition: Condition,
    pub place: Place,
    /// The member's file has it, whether or not another backend does too.
    pub is_own: bool,
    pub is_disputed: bool,
    /// No tombstone up to this revision can have been compacted away without taking the row along.
    pub current_at: i64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Kept,
    /// Passed over by a page that may not be what it seems.
    ProbablyRemoved,
    Removed,
}

/// A commit's word that the store had this revision after this entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub index: u64,
    pub revision: i64,
    /// Whether it can be believed with nothing else to confirm it.
    pub is_trusted: bool,
}

/// That no row lies between two others.
#[derive(Clone, Copy)]
struct Claim {
    after: Revision,
    before: Revision,
    witness: Witness,
}

impl Claim {
    /// Whether the two can be neighbours in a history that was never compacted.
    fn skips_nothing(self) -> bool {
        let last = self.before.before();
        last == self.after || (last.main == self.after.main.max(1) && last.sub >= i64::MAX - 1)
    }
}

#[derive(Clone, Copy)]
enum Witness {
    /// One page of a leaf, which a disk writes whole.
    Page,
    /// One page, with no header.
    Fragment,
    /// Several pages of one commit, or another backend, in which a compaction up to this revision had begun.
    Commit(i64),
    /// The same for the rows before a tree's first, which a stale top page would claim as well.
    Start(i64),
    /// Several pages that no commit leads to.
    Orphan,
}

impl<'a> Evidence<'a> {
    pub fn gather(member: &'a Member<'a>, others: &[OtherBackend<'a>], arena: &'a Arena) -> Self {
        let (own, mut requests) = (&member.backend, Requests::default());
        let (runs, mut pool) = rayon::in_place_scope(|scope| {
            scope.spawn(|_| requests = Requests::of(member));
            let mut runs = scan(own, arena);
            let pool = Pool::of(own, &mut runs);
            (runs, pool)
        });
        for (number, other) in others.iter().enumerate() {
            pool.add(number, other, &requests);
        }
        let facts = pool.rows.iter().map(|found| Facts {
            condition: found.condition,
            place: found.place,
            is_own: false,
            is_disputed: found.is_disputed,
            current_at: 0,
            fate: Fate::Kept,
        });
        let commits = commits::find(member);
        let mut evidence = Self {
            facts: facts.collect(),
            history: History::new(pool.rows.iter().map(|found| found.row).collect()),
            covered: Coverage::default(),
            compacted: commits.iter().map(|commit| commit.records.compacted()).max().unwrap_or(0),
            commits,
            marks: Vec::new(),
            ties: pool.ties,
            requests,
            is_calm: false,
        };
        drop(pool.rows);
        evidence.survey(member, others, &runs);
        evidence
    }

    /// Whether the tree leads to a row that its own compaction has removed. Its page is then from an earlier moment,
    /// and may also have the rows of keys that were deleted since.
    pub fn has_stale_pages(&self, member: &Member<'_>) -> bool {
        let finished = member.backend.records.finished_compaction.unwrap_or(0);
        (0..self.facts.len()).any(|at| self.facts[at].place == Place::Tree && self.spent_at(at) < finished)
    }

    /// The newest revision that has a row.
    pub(super) fn top(&self) -> i64 {
        self.history.revision(0)
    }

    fn survey(&mut self, member: &Member<'a>, others: &[OtherBackend<'a>], runs: &[Run<'a>]) {
        let trees = Trees::new(&member.backend, runs);
        let own = &member.backend;
        let previous_top = own.metas.previous().and_then(|meta| Backend::read_records(own.file, meta).key_root);
        trees.disown_false_tops(&mut self.commits, previous_top);
        let reached = trees.reached(&self.commits);
        let is_tree_false = self.commits.first().is_none_or(|commit| commit.has_lost_its_tree);
        self.is_calm = (!is_tree_false || own.history.rows().is_empty()) && self.shows_no_lost_write(member);

        // Without meta pages, the newest commit that is left has nothing to agree with.
        let start = trees.first_row(&self.commits);
        let start = start.map(|start| Start { is_agreed: start.is_agreed || own.meta.is_none(), ..start });
        let mut claims = self.claims_of_own_tree(member);
        claims.extend(start.and_then(|start| self.claim_of_start(start)));
        // One bad page, or the loss of the meta pages, is no reason to doubt the inner pages of every long value.
        let is_one_fault = own.page_faults.len() <= 1 && !self.has_stale_pages(member);
        for run in runs {
            self.hear_run(run, &reached, &mut claims);
            if is_one_fault && run.leaf.is_some_and(|leaf| reached.contains_key(&leaf)) {
                self.trust_inner_pages(run);
            }
        }
        for seam in trees.seams() {
            let left = &runs[seam.left];
            let after = left.rows.last().map_or(seam.right, |last| last.row.revision());
            let witness = self.witness(left, reached.get(&seam.branch));
            claims.extend(witness.map(|witness| Claim { after, before: seam.right, witness }));
        }
        for tie in self.ties.clone() {
            self.hear_other(&others[tie.other], tie, &mut claims);
        }
        self.note_marks(member, &trees);

        // A page can be newer than every root that is left, but not than the log's compactions.
        let limit = match self.requests.last_compaction {
            None if self.commits.is_empty() => i64::MAX,
            logged => self.compacted.max(logged.unwrap_or(0)),
        };
        for claim in claims {
            let is_own_tree = self.is_calm && matches!(claim.witness, Witness::Commit(_));
            if claim.skips_nothing() || claim.before.before().main <= limit || (is_own_tree && limit == 0) {
                self.weigh(claim, member);
            }
        }
        if self.is_calm && has_lost_only_branches(own) {
            self.retire_rows_of_old_leaves(runs, own.records.finished_compaction.unwrap_or(0));
        }
        self.covered.finish(&self.history);
        self.drop_contradicted_untied_rows();
        // Compaction takes a key's rows oldest first.
        for position in (0..self.facts.len()).rev() {
            if let Some(previous) = self.history.previous(position) {
                self.facts[previous].fate = self.facts[previous].fate.max(self.facts[position].fate);
            }
        }
    }

    /// A row that may be of a fork only fills a hole, and never outranks what the member's own pages say.
    fn drop_contradicted_untied_rows(&mut self) {
        let (mut rows, mut facts) = (Vec::new(), Vec::new());
        for (position, row) in self.history.rows().iter().enumerate() {
            let outlasted = |previous: usize| self.facts[previous].current_at >= row.main();
            let is_contradicted =
                self.facts[position].fate != Fate::Kept || self.history.previous(position).is_some_and(outlasted);
            if !(is_contradicted && matches!(self.facts[position].place, Place::Untied(_))) {
                rows.push(*row);
                facts.push(self.facts[position]);
            }
        }
        if rows.len() < self.facts.len() {
            (self.history, self.facts) = (History::new(rows), facts);
        }
    }

    /// Whether the tree's damage, if any, is plain absence, and none of its rows should be gone by its own account.
    fn shows_no_lost_write(&self, member: &Member<'_>) -> bool {
        let own = &member.backend;
        let is_absence = |problem| matches!(problem, Problem::Page(PageError::Zeroed | PageError::BeyondFile));
        let holes = own.holes();
        let is_sign = |fault: &RowFault| match *fault {
            RowFault::Gap { first, position } => {
                let gap = first..own.history.rows()[position].revision();
                !holes.iter().any(|hole| *hole.start() < gap.end && gap.start <= *hole.end())
            }
            RowFault::BrokenChain { .. } => holes.is_empty(),
            RowFault::Uncompacted { .. } => true,
        };
        own.page_faults.iter().all(|fault| is_absence(fault.problem))
            && !member.row_faults().iter().any(is_sign)
            && !self.has_stale_pages(member)
    }

    /// The lowest compaction that removes this row, as far as its key's later rows are known.
    fn spent_at(&self, position: usize) -> i64 {
        let rows = self.history.rows();
        match self.history.next(position).filter(|next| !matches!(self.facts[*next].place, Place::Untied(_))) {
            _ if rows[position].is_bump() => i64::MAX,
            _ if rows[position].is_tombstone() => rows[position].main(),
            Some(next) => rows[next].main(),
            None => i64::MAX,
        }
    }

    fn positions(&self, run: &Run<'_>) -> impl Iterator<Item = usize> {
        run.rows.iter().filter_map(|sighting| self.history.position_of(sighting.row.revision()))
    }

    /// Whether a run has a row that a finished compaction at this revision would have taken.
    fn is_older_than(&self, run: &Run<'_>, finished: i64) -> bool {
        self.positions(run).any(|position| self.spent_at(position) < finished)
    }

    /// What a claim is worth that joins a run to another page. `None`: the run is older than what points at it.
    fn witness(&self, run: &Run<'_>, reached: Option<&Reached>) -> Option<Witness> {
        match reached.map(|reached| reached.newest) {
            Some(Age { finished, begun }) => (!self.is_older_than(run, finished)).then_some(Witness::Commit(begun)),
            None => (!self.is_older_than(run, self.compacted)).then_some(Witness::Orphan),
        }
    }

    fn claim_of_start(&self, Start { row, age, is_lowest, is_agreed }: Start) -> Option<Claim> {
        let witness = if is_agreed { Witness::Commit(age.begun) } else { Witness::Start(age.begun) };
        let claim = Claim { after: Revision::default(), before: row, witness };
        let mut earlier = self.between(claim);
        // The rows of the first leaf that are known to be spent show why other branches begin earlier.
        let is_explained =
            if earlier.is_empty() { is_lowest } else { earlier.all(|at| self.spent_at(at) <= self.compacted) };
        (is_agreed || is_explained).then_some(claim)
    }

    /// With only branches lost, every current leaf is still there. A row that only older leaves have is then gone.
    fn retire_rows_of_old_leaves(&mut self, runs: &[Run<'a>], finished: i64) {
        let mut is_on_new_leaf = vec![false; self.facts.len()];
        for run in runs.iter().filter(|run| !self.is_older_than(run, finished)) {
            self.positions(run).for_each(|position| is_on_new_leaf[position] = true);
        }
        for (position, facts) in self.facts.iter_mut().enumerate() {
            let is_loose = matches!(facts.place, Place::Leaf | Place::Fragment) && facts.current_at < finished;
            if is_loose && !is_on_new_leaf[position] && self.history.rows()[position].main() <= finished {
                facts.fate = facts.fate.max(Fate::ProbablyRemoved);
            }
        }
    }

    fn claims_of_own_tree(&mut self, member: &Member<'_>) -> Vec<Claim> {
        let (own, mut claims) = (&member.backend, Vec::new());
        if !self.is_calm {
            return claims;
        }
        let (holes, begun) = (own.holes(), own.records.compacted());
        let mut after = Revision::default();
        for before in own.history.rows().iter().map(|row| row.revision()) {
            let next_hole = holes.get(holes.partition_point(|hole| *hole.end() < after));
            if next_hole.is_none_or(|hole| *hole.start() > before) {
                let witness = if after == Revision::default() { Witness::Start(begun) } else { Witness::Commit(begun) };
                claims.push(Claim { after, before, witness });
            }
            after = before;
        }
        for facts in self.facts.iter_mut().filter(|facts| facts.place == Place::Tree) {
            facts.current_at = own.records.finished_compaction.unwrap_or(0);
            if facts.condition == Condition::Unsure {
                facts.condition = Condition::Whole;
            }
        }
        claims
    }

    fn hear_run(&mut self, run: &Run<'a>, reached: &HashMap<u64, Reached>, claims: &mut Vec<Claim>) {
        let reached = run.leaf.and_then(|leaf| reached.get(&leaf));
        let across_pages = self.witness(run, reached);
        for pair in run.rows.windows(2) {
            let witness = match run.leaf {
                _ if pair[0].crosses_page => across_pages,
                Some(_) => Some(Witness::Page),
                None => Some(Witness::Fragment),
            };
            let (after, before) = (pair[0].row.revision(), pair[1].row.revision());
            claims.extend(witness.map(|witness| Claim { after, before, witness }));
        }
        for sighting in &run.rows {
            let revision = sighting.row.revision();
            self.covered.add(revision..=revision);
            let Some(position) = self.history.position_of(revision) else { continue };
            let facts = &mut self.facts[position];
            facts.is_own = true;
            let Some(reached) = reached else { continue };
            if across_pages.is_some() {
                facts.current_at = facts.current_at.max(reached.newest.finished);
            }
            // A leaf that has outlasted a compaction was on the disk long before any outage.
            if sighting.condition == Condition::Unsure && reached.oldest.finished < reached.newest.finished {
                facts.condition = Condition::Whole;
            }
        }
    }

    fn trust_inner_pages(&mut self, run: &Run<'a>) {
        for position in self.positions(run).collect::<Vec<_>>() {
            if self.facts[position].condition == Condition::Unsure {
                self.facts[position].condition = Condition::Whole;
            }
        }
    }

    fn hear_other(&mut self, other: &OtherBackend<'a>, tie: Tie, claims: &mut Vec<Claim>) {
        let (theirs, begun) = (&other.backend.history, other.backend.records.compacted());
        // A compaction after the last shared row may have served another history's deletes.
        let is_witness = begun <= tie.through;
        let mut after = Revision::default();
        for row in &theirs.rows()[..theirs.end_of(tie.through)] {
            let before = row.revision();
            if let Some(position) = self.history.position_of(before) {
                self.facts[position].current_at = self.facts[position].current_at.max(tie.through);
            }
            self.covered.add(before..=before);
            claims.extend(is_witness.then_some(Claim { after, before, witness: Witness::Commit(begun) }));
            after = before;
        }
        if is_witness {
            let before = Revision { main: tie.through, sub: i64::MAX };
            claims.push(Claim { after, before, witness: Witness::Commit(begun) });
            self.compacted = self.compacted.max(begun);
        }
        let (index, revision) = (other.backend.records.consistent_index, other.backend.revision());
        if other.shares_log {
            self.marks.push(Mark { index, revision, is_trusted: tie.through == revision });
        }
    }

    fn note_marks(&mut self, member: &Member<'_>, trees: &Trees<'_, '_>) {
        let own = &member.backend;
        let has_top = own.holes().last().is_none_or(|hole| *hole.end() != Revision::LAST);
        for (number, commit) in self.commits.iter().enumerate().filter(|(_, commit)| commit.has_all_records) {
            let is_current = number == 0 && own.meta.is_some();
            let last = match trees.last_row(commit) {
                Some(last) => last.main,
                None if is_current && has_top && commit.key_root.is_none() && !commit.has_lost_its_tree => {
                    own.revision()
                }
                None => continue,
            };
            let revision = last.max(commit.records.compacted());
            let is_trusted = number == 0 && (self.is_calm || own.meta.is_none()) && revision >= self.top();
            self.marks.push(Mark { index: commit.records.consistent_index, revision, is_trusted });
            // A commit holds whole revisions.
            if let Some(top) = self.history.rows().last().map(|top| top.revision()).filter(|top| top.main == last) {
                self.covered.add(top..=if is_trusted { Revision { sub: i64::MAX, ..top } } else { top });
            }
        }
    }

    fn between(&self, claim: Claim) -> Range<usize> {
        let rows = self.history.rows();
        let start = rows.partition_point(|row| row.revision() <= claim.after);
        start..start + rows[start..].iter().take_while(|row| row.revision() < claim.before).count()
    }

    fn weigh(&mut self, claim: Claim, member: &Member<'_>) {
        let passed_over = self.between(claim);
        // A row that a commit of the same age or later leads to outweighs all but a single page.
        let outweighs = |facts: &Facts| match claim.witness {
            Witness::Page => false,
            Witness::Fragment => facts.place == Place::Tree,
            Witness::Commit(begun) | Witness::Start(begun) => facts.current_at > 0 && facts.current_at >= begun,
            Witness::Orphan => facts.current_at > 0 || facts.place == Place::Tree,
        };
        let is_needed = |position: usize| self.spent_at(position) > self.compacted;
        let is_refuted = |position: usize| {
            let is_uncompacted = matches!(claim.witness, Witness::Commit(0) | Witness::Start(0));
            let facts = &self.facts[position];
            (facts.is_own || facts.place == Place::Tree) && is_needed(position) && (is_uncompacted || outweighs(facts))
        };
        if passed_over.clone().any(is_refuted) {
            return;
        }
        let fate = match claim.witness {
            Witness::Start(_) | Witness::Orphan => Fate::ProbablyRemoved,
            _ => Fate::Removed,
        };
        for position in passed_over.clone() {
            let facts = &mut self.facts[position];
            // The free pages of a backup can be newer than the backup, and of the cluster that it was taken from.
            if facts.place == Place::Tree && self.is_calm && member.log.is_born_from_restore() {
                facts.is_disputed = true;
            } else {
                facts.fate = facts.fate.max(fate);
                self.compacted = self.compacted.max(self.history.rows()[position].main());
            }
        }
        if !matches!(claim.witness, Witness::Orphan) {
            // A branch names the first row of a leaf, which may be lost itself.
            let is_known = claim.before.sub == i64::MAX || self.history.position_of(claim.before).is_some();
            self.covered.add(claim.after..=if is_known { claim.before } else { claim.before.before() });
        }
        if matches!(claim.witness, Witness::Page | Witness::Fragment) && !claim.skips_nothing() {
            self.compacted = self.compacted.max(claim.before.before().main);
        }
    }
}

/// Whether each fault of the tree is in the place of a branch, and no other page is zeroed or missing.
fn has_lost_only_branches(backend: &Backend<'_>) -> bool {
    let (Some(meta), faults) = (backend.meta, &backend.page_faults) else { return false };
    let pages = (0..meta.high_water).zip(backend.file.chunks(meta.geometry.page_size));
    let written = || pages.filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0)).count();
    !faults.is_empty()
        && faults.iter().all(|fault| fault.was_branch)
        && (written() + faults.len()) as u64 == meta.high_water
}
