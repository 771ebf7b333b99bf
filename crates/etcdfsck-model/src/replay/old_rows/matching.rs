//! Goes through the old entries from the newest backward, and marks each row that a put confirms.

use std::collections::BTreeMap;

use etcdfsck_format::request::{Operation, Put, Request};
use etcdfsck_kube::Prefixes;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Stretch;
use crate::Bitmap;
use crate::backend::History;
use crate::key_ranges::KeyRanges;
use crate::log::Logged;
use crate::replay::align::could_put;
use crate::replay::logged_puts::LoggedPut;
use crate::replay::weight::{Scales, Weight, is_object};

/// Each share of the keys goes through all entries, so more cores gain little.
const MOST_SHARES: usize = 4;

/// A row that agrees with an entry of some weight.
#[derive(Clone, Copy)]
pub(super) struct Match {
    pub position: usize,
    /// How many entries after that one, up to the end of the stretch, can take a revision.
    pub writes_after: i64,
    /// How many puts were met before this one.
    rank: u64,
}

/// What the entries show. Nothing here is a verdict yet.
#[derive(Default)]
pub(super) struct Matches<'a> {
    /// Newest first.
    pub weighty: Vec<Match>,
    /// By the newest row of a key: the last put of that key that cannot have failed.
    pub sure_puts: HashMap<usize, LoggedPut<'a>>,
    /// Keys without a row that a put left in place, and that nothing can have deleted since.
    pub missing: BTreeMap<&'a [u8], LoggedPut<'a>>,
    /// Keys with a put that takes its value from an earlier one.
    pub copying: HashSet<&'a [u8]>,
}

struct Matcher<'m, 'a> {
    history: &'a History<'a>,
    kubernetes: &'m Prefixes,
    end: usize,
    verified: Bitmap,
    found: Matches<'a>,
    writes_after: i64,
    rank: u64,
    searches: HashMap<&'a [u8], Option<Search>>,
    /// Newest first.
    copies: Vec<CopiedValue>,
    leases_of_copies: HashSet<(&'a [u8], i64)>,
    later: Deletions<'a>,
}

/// How far the rows of one key have been found. Keys without a row have none.
#[derive(Clone, Copy)]
struct Search {
    newest: usize,
    /// The row to look for next.
    awaited: Option<usize>,
    has_moved_on: bool,
    has_sure_put: bool,
}

/// The row of a put that kept the value, and the row before it.
struct CopiedValue {
    copy: usize,
    original: usize,
}

/// What the entries after the current one may have deleted.
#[derive(Default)]
struct Deletions<'a> {
    keys: HashSet<&'a [u8]>,
    ranges: KeyRanges<'a, ()>,
    revoked: HashSet<i64>,
}

/// What becomes of a key's puts depends on no other key's, so the keys are shared out among the cores.
pub(super) fn find<'a>(stretch: &Stretch<'a>, verified: &mut Bitmap) -> Matches<'a> {
    let &Stretch { log, history, index, end, unbroken_from, ref scales, .. } = stretch;
    let shares = rayon::current_num_threads().min(MOST_SHARES);
    let match_share = |share: usize| {
        let mut matcher = Matcher::new(history, &scales.kubernetes, end);
        for logged in log.entries(1..=index).rev().filter(|logged| logged.topic.may_write_rows()) {
            let scales = Some(scales).filter(|_| logged.index >= unbroken_from);
            matcher.visit(&logged, scales, |key| share_of(key) % shares == share);
        }
        matcher
    };
    let whole = (0..shares).into_par_iter().map(match_share).reduce_with(Matcher::merge);
    let Some(mut matcher) = whole else { return Matches::default() };
    matcher.found.weighty.sort_by_key(|found| found.rank);
    matcher.confirm_rows_without_a_logged_value();
    verified.insert_all(&matcher.verified);
    matcher.found
}

/// Names differ at their ends.
fn share_of(key: &[u8]) -> usize {
    key.iter().rev().take(4).map(|byte| usize::from(*byte)).sum()
}

impl<'m, 'a> Matcher<'m, 'a> {
    fn new(history: &'a History<'a>, kubernetes: &'m Prefixes, end: usize) -> Self {
        let (found, searches, copies, leases_of_copies, later) = Default::default();
        let verified = Bitmap::new(end);
        Self {
            history,
            kubernetes,
            end,
            verified,
            found,
            writes_after: 0,
            rank: 0,
            searches,
            copies,
            leases_of_copies,
            later,
        }
    }

    /// Each has seen every delete.
    fn merge(mut self, other: Self) -> Self {
        self.verified.insert_all(&other.verified);
        self.copies.extend(other.copies);
        self.found.weighty.extend(other.found.weighty);
        self.found.sure_puts.extend(other.found.sure_puts);
        self.found.missing.extend(other.found.missing);
        self.found.copying.extend(other.found.copying);
        self
    }

    /// Without `scales` the entry has no weight.
    fn visit(&mut self, logged: &Logged<'a>, scales: Option<&Scales<'_>>, is_own: impl Fn(&[u8]) -> bool) {
        let (index, envelope) = (logged.index, logged.request().unwrap_or_default());
        // A transaction may delete what it has put, so its deletes count as later ones.
        self.later.add(&envelope.request);
        let mut weight = None;
        envelope.request.for_each_operation(|operation| {
            let Operation::Put(put) = *operation else { return };
            self.rank += 1;
            if !is_own(put.key) {
                return;
            }
            // A creation has no other put.
            if scales.is_some_and(|scales| scales.sure_creation(index, &envelope).is_some()) {
                self.visit_creation(LoggedPut { index, put });
            }
            let weigh = || scales.map_or(Weight::Nothing, |scales| scales.weigh(index, &envelope));
            self.visit_put(LoggedPut { index, put }, *weight.get_or_insert_with(weigh));
        });
        self.writes_after += 1;
    }

    fn visit_creation(&mut self, logged: LoggedPut<'a>) {
        let key = logged.put.key;
        // If it failed, the key may have had a lease. An API server gives one to all objects of a kind, or to none.
        let may_have_expired = !self.later.revoked.is_empty() && !is_object(&logged.put, self.kubernetes);
        if !may_have_expired && self.history.newest_before(key, self.end).is_none() && !self.later.may_delete(key) {
            self.found.missing.entry(key).or_insert(logged);
        }
    }

    fn visit_put(&mut self, logged: LoggedPut<'a>, weight: Weight) {
        let put = &logged.put;
        if put.ignore_value {
            self.found.copying.insert(put.key);
            self.leases_of_copies.insert((put.key, put.lease));
        }
        let Some(mut search) = self.search_for(put.key) else {
            if put.lease != 0 {
                self.later.keys.insert(put.key);
            } else if weight == Weight::Sure && !self.later.may_delete(put.key) {
                self.found.missing.entry(put.key).or_insert(logged);
            }
            return;
        };
        let is_first_sure_put = weight == Weight::Sure && !search.has_sure_put;
        match search.awaited {
            Some(position) if put.ignore_value => self.match_copy(&mut search, position),
            Some(position) => self.match_value(&mut search, position, put, weight),
            None if !is_first_sure_put => return,
            None => {}
        }
        if is_first_sure_put {
            search.has_sure_put = true;
            self.found.sure_puts.insert(search.newest, logged);
            // No earlier put can have written the newest row, so the search goes on with the one before.
            if !search.has_moved_on && search.awaited == Some(search.newest) && !self.found.copying.contains(put.key) {
                let before = self.value_before(search.newest);
                search.move_on(before);
            }
        }
        self.searches.insert(put.key, Some(search));
    }

    fn search_for(&mut self, key: &'a [u8]) -> Option<Search> {
        if let Some(search) = self.searches.get(key) {
            return *search;
        }
        let search = self.history.newest_before(key, self.end).map(|newest| {
            let awaited =
                if self.history.rows()[newest].is_tombstone() { self.value_before(newest) } else { Some(newest) };
            Search { newest, awaited, has_moved_on: false, has_sure_put: false }
        });
        self.searches.insert(key, search);
        search
    }

    fn match_value(&mut self, search: &mut Search, position: usize, put: &Put<'a>, weight: Weight) {
        let row = self.history.row(position);
        let is_match = could_put(put, &row);
        // A later put may have kept the value and changed only the lease.
        if is_match || (self.leases_of_copies.contains(&(put.key, row.lease)) && put.value == row.value) {
            self.verified.insert(position);
            search.move_on(self.value_before(position));
        }
        if is_match && weight > Weight::Nothing {
            self.found.weighty.push(Match { position, writes_after: self.writes_after, rank: self.rank });
        }
    }

    /// Where the row before it survives, a copy is checked against that, and that against its own put.
    fn match_copy(&mut self, search: &mut Search, copy: usize) {
        let Some(original) = self.history.previous(copy) else { return };
        let before = self.history.row(original);
        if !before.tombstone && before.value == self.history.row(copy).value {
            self.copies.push(CopiedValue { copy, original });
            search.move_on(Some(original));
        }
    }

    fn value_before(&self, position: usize) -> Option<usize> {
        let mut versions = std::iter::successors(self.history.previous(position), |at| self.history.previous(*at));
        versions.find(|at| !self.history.rows()[*at].is_tombstone())
    }

    /// Copies of a confirmed row, and deletes that an entry accounts for. An unfinished compaction leaves many.
    fn confirm_rows_without_a_logged_value(&mut self) {
        let history = self.history;
        for CopiedValue { copy, original } in self.copies.iter().rev() {
            if self.verified.contains(*original) {
                self.verified.insert(*copy);
            }
        }
        let oldest = (0..self.end).find(|position| self.verified.contains(*position)).unwrap_or(self.end);
        for position in (oldest..self.end).filter(|position| history.rows()[*position].is_tombstone()) {
            let lease = history.previous(position).map(|put| history.row(put).lease);
            if lease.is_some_and(|lease| self.later.revoked.contains(&lease))
                || self.later.may_delete(history.rows()[position].key())
            {
                self.verified.insert(position);
            }
        }
    }
}

impl Search {
    fn move_on(&mut self, awaited: Option<usize>) {
        (self.awaited, self.has_moved_on) = (awaited, true);
    }
}

impl<'a> Deletions<'a> {
    fn add(&mut self, request: &Request<'a>) {
        if let Request::LeaseRevoke(lease) = request {
            self.revoked.insert(*lease);
        }
        request.for_each_operation(|operation| {
            let Operation::Delete(delete) = operation else { return };
            let range = delete.range;
            if range.end.is_empty() {
                self.keys.insert(range.key);
            } else {
                self.ranges.insert(range, ());
            }
        });
    }

    fn may_delete(&self, key: &'a [u8]) -> bool {
        self.keys.contains(key) || self.ranges.last(key).is_some()
    }
}
