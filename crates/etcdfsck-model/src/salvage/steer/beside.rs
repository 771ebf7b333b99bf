//! An entry before a revision that has rows. Those decide what it did, or that it did nothing.

use std::collections::BTreeSet;
use std::ops::Range;

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Operation, Request};
use foldhash::{HashMap, HashSet};

use super::{Footing, LOOKAHEAD, Steer};
use crate::replay::align::{could_put, could_write};
use crate::salvage::evidence::Evidence;
use crate::salvage::guards::{Outcome, is_nested};
use crate::salvage::pool::Place;
use crate::salvage::scan::Condition;

/// What an entry wrote.
struct Branch<'s> {
    rows: Vec<Row<'s>>,
    is_sure: bool,
    /// The keys that it may have left otherwise.
    at_stake: Vec<&'s [u8]>,
}

impl<'s> Steer<'s> {
    /// The next revision has rows, which are either this entry's or a later one's.
    pub(super) fn write_beside(
        &mut self,
        index: u64,
        request: &Request<'s>,
        outcome: &mut Outcome<'s>,
        stored: Range<usize>,
    ) {
        let Evidence { history, facts, .. } = self.scene.evidence;
        let can_write = self.can_write(request, stored.clone());
        let is_idle = outcome.is_certain && !outcome.writes;
        if (!can_write || is_idle) && self.has_later_writer(index, stored.clone()) {
            return self.pass(request, outcome);
        }
        if can_write {
            outcome.effect.refusal = None;
            let branch = self.branch_of(request, outcome, stored.clone());
            return self.join(index, request, &branch, stored);
        }
        // A guess does not outrank a row.
        let has_twin =
            stored.clone().any(|at| outcome.effect.rows.iter().any(|logged| is_twin(logged, &history.row(at))));
        if !outcome.writes || !(has_twin || (outcome.is_certain && self.course.footing != Footing::Loose)) {
            return self.pass(request, outcome);
        }
        // No entry explains these rows, and the log has the last word.
        for position in stored {
            let row = history.row(position);
            self.state.keys.reject(position);
            if let Place::Other(number) | Place::Untied(number) = facts[position].place {
                self.ledger.refuted.insert(number);
            }
            if !outcome.effect.rows.iter().any(|logged| is_twin(logged, &row)) {
                self.ledger.doubted.insert(row.key);
            }
        }
        self.ledger.clashes += 1;
        self.commit(index, request, &outcome.effect.rows.clone(), outcome.is_certain);
    }

    /// The way that an entry went, going by the rows that it left.
    fn branch_of(&self, request: &Request<'s>, outcome: &Outcome<'s>, stored: Range<usize>) -> Branch<'s> {
        let history = &self.scene.evidence.history;
        let stored: HashMap<_, _> = stored.map(|at| history.row(at)).map(|row| (row.key, row)).collect();
        let fit = |rows: &[Row<'_>]| -> usize {
            let pairs = rows.iter().filter_map(|row| Some((row, stored.get(row.key)?)));
            pairs.map(|(row, it)| 1 + usize::from((row.tombstone, row.value) == (it.tombstone, it.value))).sum()
        };
        let (judged, other) = (fit(&outcome.effect.rows), fit(&outcome.otherwise));
        let rows = if other > judged { &outcome.otherwise } else { &outcome.effect.rows };
        let is_sure = !matches!(request, Request::Txn(txn) if !txn.compares.is_empty() || is_nested(request))
            || (outcome.is_certain && judged >= other)
            || (judged != other && !is_nested(request));
        let at_stake = if is_sure { Vec::new() } else { outcome.keys_at_stake(&self.state, request) };
        Branch { rows: rows.clone(), is_sure, at_stake }
    }

    /// Takes the stored rows of the next revision, and from the entry whatever they lack.
    fn join(&mut self, index: u64, request: &Request<'s>, branch: &Branch<'s>, stored: Range<usize>) {
        let Evidence { history, facts, covered, compacted, .. } = self.scene.evidence;
        let main = self.state.keys.revision() + 1;
        let (mut added, mut keys, mut subs) = (Vec::new(), HashSet::default(), BTreeSet::new());
        for position in stored {
            let row = history.row(position);
            let is_sound = facts[position].condition == Condition::Whole && !facts[position].is_disputed;
            let is_same_put = |it: &&Row<'_>| !row.tombstone && !it.tombstone && it.key == row.key;
            let same = if is_sound { None } else { branch.rows.iter().find(is_same_put) };
            match same {
                Some(same) => {
                    self.state.keys.reject(position);
                    added.push(Row { value: same.value, lease: same.lease, ..row });
                }
                None if is_sound => _ = self.ledger.confirmed.insert(position),
                None => {}
            }
            keys.insert(row.key);
            subs.insert(row.revision.sub);
        }
        let is_complete = main > *compacted && covered.has(main..=main);
        self.ledger.at_stake.extend(&branch.at_stake);
        if !covered.has(main..=main) {
            self.ledger.doubted.extend(&branch.at_stake);
        }
        let mut lacking = Vec::new();
        for row in branch.rows.iter().filter(|row| !keys.contains(row.key)) {
            let is_known = self.knowledge.knows(&self.state, row.key);
            if is_complete && !(branch.is_sure && (is_known || !row.tombstone)) {
                // A key that the revision does not delete was gone already.
                if row.tombstone && !is_known {
                    let had_value = self.state.keys.get(row.key).is_some();
                    self.ledger.doubted.extend((had_value && !branch.is_sure).then_some(row.key));
                    self.forget(row.key);
                }
                continue;
            }
            if !branch.is_sure && self.is_ruled_out(row) {
                continue;
            }
            let is_free = !subs.contains(&row.revision.sub);
            let sub = if is_free { row.revision.sub } else { subs.last().map_or(0, |last| last + 1) };
            subs.insert(sub);
            lacking.push(Row { revision: Revision { main, sub }, ..*row });
        }
        self.knowledge.learn(&self.state, request, &lacking);
        self.note_estimates(&lacking);
        for key in keys {
            self.knowledge.is_known.insert(key, true);
            self.knowledge.recounted.remove(key);
            self.ledger.doubted.remove(key);
            self.ledger.at_stake.remove(key);
            self.open.remove(key);
        }
        added.append(&mut lacking);
        added.sort_by_key(|row| row.revision);
        for row in added {
            self.state.keys.add(row, index);
        }
        self.state.keys.adopt_up_to(main);
        self.confirm();
    }

    pub(super) fn can_write(&self, request: &Request<'_>, mut stored: Range<usize>) -> bool {
        let Evidence { history, facts, .. } = self.scene.evidence;
        let mut puts = Vec::new();
        request.for_each_operation(|operation| {
            if let Operation::Put(put) = operation {
                puts.push(*put);
            }
        });
        puts.sort_unstable_by_key(|put| put.key);
        stored.all(|position| {
            let row = history.row(position);
            if row.tombstone {
                // The row that gave the key its lease may be one that only the log has.
                let has_lease = |lease| self.state.keys.get(row.key).is_some_and(|it| it.lease == lease);
                return matches!(request, Request::LeaseRevoke(lease) if has_lease(*lease))
                    || could_write(request, history, position);
            }
            let is_sound = facts[position].condition == Condition::Whole && !facts[position].is_disputed;
            let of_key = &puts[puts.partition_point(|put| put.key < row.key)..];
            of_key.iter().take_while(|put| put.key == row.key).any(|put| !is_sound || could_put(put, &row))
        })
    }

    pub(super) fn has_later_writer(&self, index: u64, stored: Range<usize>) -> bool {
        let (next, pin) = (self.state.keys.revision() + 1, self.pin_from(index.saturating_add(1)));
        if pin.is_some_and(|pin| pin.revision == next) {
            return true;
        }
        let last = pin.map_or(u64::MAX, |pin| pin.index).min(*self.course.run.end());
        let later = self.scene.log.entries(index.saturating_add(1)..=last).filter(|it| it.topic.may_write_rows());
        later.take(LOOKAHEAD).any(|it| self.can_write(&it.request().unwrap_or_default().request, stored.clone()))
    }
}

/// Whether a stored row can be a logged one whose key or value has decayed.
fn is_twin(logged: &Row<'_>, stored: &Row<'_>) -> bool {
    let has_same_shape = (logged.key.len(), logged.value.len()) == (stored.key.len(), stored.value.len());
    has_same_shape && (logged.key == stored.key || (logged.value == stored.value && !stored.value.is_empty()))
}
