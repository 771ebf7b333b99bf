//! Ties entries to revisions. The log has no revisions and rows have no index, so content has to do it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use etcdfsck_format::request::{Operation, Request, Topic};

use super::evidence::Evidence;
use super::requests::Citation;
use super::scan::Condition;
use crate::log::Log;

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

/// The entries and rows that have one key and value.
#[derive(Default)]
struct Matches {
    index: u64,
    entries: usize,
    /// The highest revision that the entry's guard cites.
    after: i64,
    revision: i64,
    rows: usize,
}

impl Pins {
    pub fn find(log: &Log<'_>, evidence: &Evidence<'_>) -> Self {
        let mut puts: HashMap<(&[u8], &[u8]), Matches, foldhash::fast::RandomState> = HashMap::default();
        let (mut last_put, mut hints) = (HashMap::new(), Vec::new());
        let entries = evidence.requests.runs.iter().flat_map(|run| log.entries(run.clone()));
        for logged in entries.filter(|logged| logged.topic == Topic::Keys) {
            let request = logged.request().unwrap_or_default().request;
            let mut after = 0;
            if let Request::Txn(txn) = &request {
                for Citation { key, revision } in txn.compares.iter().filter_map(Citation::of) {
                    hints.extend(last_put.get(key).map(|&index| Pin { index, revision }));
                    after = after.max(revision);
                }
            }
            request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    last_put.insert(put.key, logged.index);
                    let matches = puts.entry((put.key, put.value)).or_default();
                    matches.entries += usize::from(matches.index != logged.index);
                    (matches.index, matches.after) = (logged.index, after);
                }
            });
        }
        for (stored, facts) in evidence.history.rows().iter().zip(&evidence.facts) {
            if facts.condition != Condition::Torn
                && !stored.is_tombstone()
                && last_put.contains_key(stored.key())
                && let Some(matches) = puts.get_mut(&(stored.key(), stored.row().value))
            {
                (matches.revision, matches.rows) = (stored.main(), matches.rows + 1);
            }
        }
        let unique = puts.values().filter(|it| it.entries == 1 && it.rows == 1 && it.revision > it.after);
        let by_index: BTreeMap<u64, i64> = unique.map(|it| (it.index, it.revision)).collect();
        let sure = by_index.into_iter().map(|(index, revision)| Pin { index, revision }).collect();
        hints.sort_unstable();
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
    let (mut ends, mut before): (Vec<usize>, Vec<Option<usize>>) = (Vec::new(), Vec::new());
    for (at, pin) in pins.iter().enumerate() {
        let length = ends.partition_point(|end| may_follow(pins[*end], *pin));
        before.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = at,
            None => ends.push(at),
        }
    }
    let chain: HashSet<usize> = std::iter::successors(ends.last().copied(), |at| before[*at]).collect();
    (0..pins.len()).filter(|at| chain.contains(at)).map(|at| pins[at]).collect()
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
