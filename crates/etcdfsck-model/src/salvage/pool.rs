//! The best copy of each row that survives, in the member's own file or in another backend of its history.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_kube::Encoding;

use super::requests::Requests;
use super::scan::{Condition, Run};
use crate::backend::{Backend, StoredRow};

/// A sound backend from elsewhere: a backup, a peer's, or a stray copy.
pub struct OtherBackend<'a> {
    pub backend: Backend<'a>,
    /// Whether its consistent index counts the entries of the member's log, as far as members and terms can show.
    pub shares_log: bool,
    /// Whether the operator or a leader gave it, so that it may count as the member's past where no row can show that.
    pub is_vouched_for: bool,
}

/// Where a row was found, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// In this other backend, after the last row that ties it to the member.
    Untied(usize),
    /// In the own file, with no page header to say that it is a row.
    Fragment,
    /// On a leaf that the tree does not lead to.
    Leaf,
    Other(usize),
    Tree,
}

#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    pub row: StoredRow<'a>,
    pub condition: Condition,
    pub place: Place,
    /// Another copy of the row differs, and nothing shows which has decayed.
    pub is_disputed: bool,
}

/// How far another backend is known to be of the member's history. A row never changes, so one that both have ties
/// all that came before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tie {
    pub other: usize,
    pub through: i64,
}

pub(super) struct Pool<'a> {
    /// In order of revision.
    pub rows: Vec<Found<'a>>,
    pub ties: Vec<Tie>,
}

impl<'a> Pool<'a> {
    /// Takes the runs that are of another history out of `runs`: a restored file can hold such leaves.
    pub fn of(own: &Backend<'a>, runs: &mut Vec<Run<'a>>) -> Self {
        let mut copies = copies_in_order(own, runs);
        let mut foreign = BTreeSet::new();
        for same in copies.chunk_by(|left, right| left.found.row.revision() == right.found.row.revision()) {
            let best = same[0].found.row;
            foreign.extend(same[1..].iter().filter(|copy| !is_twin(best, copy.found.row)).map(|copy| copy.run));
        }
        copies.retain(|copy| copy.found.place == Place::Tree || !foreign.contains(&copy.run));
        let mut numbers = 0..;
        runs.retain(|_| numbers.next().is_some_and(|number| !foreign.contains(&number)));

        let same_revision = copies.chunk_by(|left, right| left.found.row.revision() == right.found.row.revision());
        Self { rows: same_revision.map(best_of).collect(), ties: Vec::new() }
    }

    /// Adds the rows of another backend as far as they are of this history.
    pub fn add(&mut self, number: usize, other: &OtherBackend<'a>, requests: &Requests<'_>) {
        let history = &other.backend.history;
        let before = |fork: Option<i64>| &history.rows()[..history.end_of(fork.map_or(i64::MAX, |fork| fork - 1))];
        let differs = |row: &&StoredRow<'a>| self.find(row.revision()).is_some_and(|own| !is_twin(own.row, **row));
        let mut fork = history.rows().iter().find(differs).map(StoredRow::main);
        let is_shared = |row: &&StoredRow<'a>| match self.find(row.revision()) {
            Some(own) => !matches!(own.place, Place::Untied(_)) && own.row.stored() == row.stored(),
            None => false,
        };
        let last_shared = before(fork).iter().rfind(is_shared).map(StoredRow::main);
        // A copy from before a restore may have writes that the restore threw away, where no own row is left to show it.
        if !other.shares_log || other.backend.records.consistent_index > requests.last {
            fork = fork.into_iter().chain(requests.fork_of(history, last_shared.unwrap_or(0))).min();
        }
        let theirs = before(fork);
        let is_refuted = requests.contradict(&other.backend);
        let last_logged = theirs.iter().rfind(|row| !is_refuted && requests.knows(row.row())).map(StoredRow::main);

        let (revision, index) = (other.backend.revision(), other.backend.records.consistent_index);
        let is_trusted = other.is_vouched_for && other.shares_log && fork.is_none() && !is_refuted;
        let may_stand_in = is_trusted && self.rows.first().is_none_or(|first| first.row.main() > revision);
        let leads_into_log = requests.runs.iter().any(|run| run.contains(&index.saturating_add(1)));
        let own_top = self.rows.last().map_or(0, |last| last.row.main());
        let through = match last_shared.max(last_logged) {
            Some(through) if is_trusted && through >= own_top => revision,
            tied if may_stand_in && (tied.is_some() || leads_into_log) => revision,
            Some(through) if theirs.last().is_some_and(|last| last.main() == through) && fork.is_none() => revision,
            Some(through) => through,
            None if may_stand_in => 0,
            None => return,
        };
        self.ties.push(Tie { other: number, through });

        let top = if may_stand_in { revision } else { own_top };
        let mut added = Vec::new();
        for &row in theirs.iter().take_while(|row| row.main() <= through || (fork.is_none() && row.main() <= top)) {
            let place = if row.main() <= through { Place::Other(number) } else { Place::Untied(number) };
            let found = Found { row, condition: Condition::Whole, place, is_disputed: false };
            match self.position_of(row.revision()) {
                Some(position) => self.rows[position] = reconcile(self.rows[position], found),
                None => added.push(found),
            }
        }
        self.rows.append(&mut added);
        self.rows.sort_by_key(|found| found.row.revision());
    }

    fn position_of(&self, revision: Revision) -> Option<usize> {
        self.rows.binary_search_by_key(&revision, |found| found.row.revision()).ok()
    }

    fn find(&self, revision: Revision) -> Option<&Found<'a>> {
        self.position_of(revision).map(|position| &self.rows[position])
    }
}

/// One of perhaps several copies of a row in the own file.
struct Duplicate<'a> {
    found: Found<'a>,
    run: usize,
    crosses_page: bool,
}

/// By revision, and within one the most credible first.
fn copies_in_order<'a>(own: &Backend<'a>, runs: &[Run<'a>]) -> Vec<Duplicate<'a>> {
    let mut copies = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        for sighting in &run.rows {
            let (row, condition) = (sighting.row, sighting.condition);
            let listed = own.history.position_of(row.revision()).map(|position| own.history.rows()[position]);
            let place = match run.leaf {
                _ if listed.is_some_and(|listed| std::ptr::eq(listed.stored(), row.stored())) => Place::Tree,
                Some(_) => Place::Leaf,
                None => Place::Fragment,
            };
            let found = Found { row, condition, place, is_disputed: false };
            copies.push(Duplicate { found, run: number, crosses_page: sighting.crosses_page });
        }
    }
    // The empty row of a bump has no signature, and is found only at the start of a leaf or after another row.
    for &row in own.history.rows().iter().filter(|row| row.is_bump()) {
        let found = Found { row, condition: Condition::Whole, place: Place::Tree, is_disputed: false };
        copies.push(Duplicate { found, run: usize::MAX, crosses_page: false });
    }
    copies.sort_by_key(|copy| (copy.found.row.revision(), Reverse(copy.found.place)));
    copies
}

fn best_of<'a>(copies: &[Duplicate<'a>]) -> Found<'a> {
    let mut best = &copies[0];
    for copy in copies {
        let differs = !std::ptr::eq(copy, best) && copy.found.row.stored() != best.found.row.stored();
        let is_well_formed = |copy: &Duplicate<'_>| {
            etcdfsck_kube::verify(copy.found.row.row().value).is_ok_and(|it| !matches!(it, Encoding::Other))
        };
        let is_as_good = copy.found.condition == best.found.condition;
        if copy.found.condition > best.found.condition
            || (is_as_good && differs && is_well_formed(copy) && !is_well_formed(best))
        {
            best = copy;
        }
    }
    let mut found = Found { place: copies[0].found.place, ..best.found };
    for other in copies.iter().filter(|other| !std::ptr::eq(*other, best) && other.found.condition > Condition::Torn) {
        if other.found.row.stored() == found.row.stored() {
            // Damage does not do the same thing twice.
            return Found { condition: Condition::Whole, is_disputed: false, ..found };
        }
        found.is_disputed |= other.found.condition == Condition::Whole && (best.crosses_page || !other.crosses_page);
    }
    found
}

/// A sound backend's copy of a row outranks that of a damaged file.
fn reconcile<'a>(known: Found<'a>, other: Found<'a>) -> Found<'a> {
    if known.row.stored() == other.row.stored() {
        let place = if known.place == Place::Tree { known.place } else { known.place.max(other.place) };
        return Found { condition: Condition::Whole, place, is_disputed: false, ..known };
    }
    Found { is_disputed: known.condition == Condition::Whole, ..other }
}

/// Whether two rows of one revision can be one write, of which a copy has decayed or lost its value.
fn is_twin(left: StoredRow<'_>, right: StoredRow<'_>) -> bool {
    if std::ptr::eq(left.stored(), right.stored()) || left.stored() == right.stored() {
        return true;
    }
    let (left, right) = (left.row(), right.row());
    let head = |row: Row<'_>| (row.tombstone, row.create_revision, row.version);
    let has_lost_value = left.value.is_empty() || right.value.is_empty();
    let has_same_key = left.key == right.key && (has_lost_value || left.value.len() == right.value.len());
    let has_same_value = left.key.len() == right.key.len() && !has_lost_value && left.value == right.value;
    (has_same_key && head(left) == head(right))
        || (has_same_value && (left.key == right.key || head(left) == head(right)))
}
