//! Ties entries to revisions. The log has no revisions and rows have no index, so content has to do it.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Operation, Request, Topic};
use foldhash::HashMap;
use rayon::prelude::*;

use super::evidence::Evidence;
use super::requests::{Asked, Citation};
use super::scan::Condition;
use crate::log::Log;
use crate::rising::longest_rising;

/// So many pins against a commit's index show that the index is wrong.
const PINS_AGAINST_A_MARK: usize = 3;

/// An entry, and the revision that it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pin {
    pub index: u64,
    pub revision: i64,
}

pub(super) struct Pins {
    /// From a key and value that one entry puts and one row holds. They agree with each other.
    sure: Vec<Pin>,
    /// From a guard that cites the revision of a key's last logged put. A client that was out of date makes a wrong one.
    hints: Vec<Pin>,
}

impl Pins {
    pub fn find(log: &Log<'_>, evidence: &Evidence<'_>) -> Self {
        let (mut last_put, mut hints) = (HashMap::default(), Vec::new());
        let entries = evidence.requests.runs.iter().flat_map(|run| log.entries(run.clone()));
        for logged in entries.filter(|logged| logged.topic == Topic::Keys) {
            let request = logged.request().unwrap_or_default().request;
            for Citation { key, revision } in citations(&request) {
                hints.extend(last_put.get(key).map(|&index| Pin { index, revision }));
            }
            request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    last_put.insert(put.key, logged.index);
                }
            });
        }
        hints.sort_unstable();

        let (history, facts) = (&evidence.history, &evidence.facts);
        let is_value = |at: usize| facts[at].condition != Condition::Torn && !history.rows()[at].is_tombstone();
        let rows =
            history.par_positions(is_value).map(|at| history.row(at)).filter(|row| last_put.contains_key(row.key));
        let only_writer = |row: Row<'_>| {
            let writers = evidence.requests.writers(row.key, row.value);
            let (first, last) = (writers.first()?, writers.last()?);
            (first.index == last.index).then_some((*first, row.revision.main))
        };
        let mut matches: Vec<(Asked<'_>, i64)> = rows.filter_map(only_writer).collect();
        matches.par_sort_unstable_by_key(|(asked, _)| (asked.index, asked.key, asked.value.bytes));
        let mut sure = Vec::new();
        for of_entry in matches.chunk_by(|(left, _), (right, _)| left.index == right.index) {
            let index = of_entry[0].0.index;
            let request = log.entry(index).and_then(|logged| logged.request().ok()).unwrap_or_default().request;
            let after = citations(&request).map(|cited| cited.revision).max().unwrap_or(0);
            // Only a key and value that one row alone holds.
            let mut unique = of_entry.chunk_by(|(left, _), (right, _)| left == right).filter(|rows| rows.len() == 1);
            sure.extend(unique.find(|rows| rows[0].1 > after).map(|rows| Pin { index, revision: rows[0].1 }));
        }
        Self { sure: consistent(sure, evidence), hints }
    }

    /// The first pin at or after an entry.
    pub fn from(&self, index: u64) -> Option<Pin> {
        self.sure.get(self.sure.partition_point(|pin| pin.index < index)).copied()
    }

    pub fn sure_in(&self, run: &RangeInclusive<u64>) -> &[Pin] {
        within(&self.sure, run)
    }

    pub fn hints_in(&self, run: &RangeInclusive<u64>) -> &[Pin] {
        within(&self.hints, run)
    }
}

/// The rows that the guards of a request cite.
pub(super) fn citations<'a>(request: &Request<'a>) -> impl Iterator<Item = Citation<'a>> {
    let compares = if let Request::Txn(txn) = request { &txn.compares[..] } else { &[] };
    compares.iter().filter_map(Citation::of)
}

fn within<'p>(pins: &'p [Pin], run: &RangeInclusive<u64>) -> &'p [Pin] {
    let rest = &pins[pins.partition_point(|pin| pin.index < *run.start())..];
    &rest[..rest.partition_point(|pin| pin.index <= *run.end())]
}

/// Leaves out the pins that join an entry to an earlier write of the same value.
fn consistent(mut pins: Vec<Pin>, evidence: &Evidence<'_>) -> Vec<Pin> {
    for mark in evidence.marks.iter().filter(|mark| mark.is_trusted) {
        let is_against = |pin: &Pin| pin.index > mark.index && pin.revision <= mark.revision;
        let against = agreeing(&pins.iter().copied().filter(is_against).collect::<Vec<_>>());
        if against.len() < PINS_AGAINST_A_MARK {
            pins.retain(|pin| !is_against(pin));
        }
    }
    agreeing(&pins)
}

/// The most pins in which the revision rises with the index.
fn agreeing(pins: &[Pin]) -> Vec<Pin> {
    let pins = longest_chain(pins, |earlier, later| earlier.revision < later.revision);
    // Nor can the revision rise faster than the index.
    let slack = |pin: Pin| i128::from(pin.index) - i128::from(pin.revision);
    longest_chain(&pins, |earlier, later| slack(earlier) <= slack(later))
}

/// The longest subsequence in which each pin may follow the one before. `may_follow` has to be an order.
fn longest_chain(pins: &[Pin], may_follow: impl Fn(Pin, Pin) -> bool) -> Vec<Pin> {
    longest_rising(pins, |earlier, later| may_follow(*earlier, *later)).into_iter().map(|at| pins[at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_that_goes_back_in_time_is_left_out() {
        let pins: Vec<_> =
            [10, 11, 3, 13, 90, 15, 16].into_iter().zip(1..).map(|(revision, index)| Pin { index, revision }).collect();
        let chain = longest_chain(&pins, |earlier, later| earlier.revision < later.revision);
        assert_eq!(chain.iter().map(|pin| pin.revision).collect::<Vec<_>>(), [10, 11, 13, 15, 16]);
    }
}
