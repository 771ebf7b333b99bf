//! A short cut through a run of unguarded transactions that only put keys, as a bulk load writes them.
//!
//! While replay is in step with the backend and nothing can refuse such an entry, it takes the next revision. So each
//! can be held against its rows by itself, on any core. Whatever does not agree is left to the walk.

use etcdfsck_format::request::{Operation, Put, Request};
use rayon::prelude::*;

use super::align::could_put;
use crate::backend::History;
use crate::log::Logged;
use crate::warm::warm_heads;

/// With fewer puts in an entry, the walk is as quick.
const FEWEST_PUTS: usize = 8;

pub(super) fn is_batch(request: &Request<'_>) -> bool {
    unguarded_operations(request).is_some_and(|puts| puts.len() >= FEWEST_PUTS)
}

/// How many of `entries`, from the first on, wrote exactly the rows of the revisions after `revision`.
pub(super) fn count_agreeing(entries: &[Logged<'_>], history: &History<'_>, revision: i64) -> usize {
    let differs = |(number, logged): (usize, &Logged<'_>)| !agrees(logged, history, revision + 1 + number as i64);
    entries.par_iter().enumerate().with_max_len(1).position_first(differs).unwrap_or(entries.len())
}

fn agrees(logged: &Logged<'_>, history: &History<'_>, revision: i64) -> bool {
    let request = logged.request().unwrap_or_default().request;
    let (Some(puts), positions) = (unguarded_operations(&request), history.positions_of(revision)) else {
        return false;
    };
    if positions.is_empty() || positions.len() != puts.len() {
        return false;
    }
    let (rows, start) = (history.rows(), positions.start);
    warm_heads(rows[positions.clone()].iter().map(|row| row.stored()));
    positions.zip(puts).all(|(position, operation)| {
        let follows = match history.previous(position) {
            Some(previous) if previous >= start => false,
            Some(previous) if !rows[previous].is_tombstone() => history.is_next_version(position),
            _ => rows[position].is_first_version(),
        };
        let is_in_place = rows[position].revision().sub == (position - start) as i64 && !rows[position].is_bump();
        let is_its_row = match operation {
            Operation::Put(put @ Put { lease: 0, ignore_value: false, ignore_lease: false, .. }) => {
                could_put(put, &history.row(position))
            }
            _ => false,
        };
        follows && is_in_place && is_its_row
    })
}

/// The operations of a transaction without a guard.
fn unguarded_operations<'r, 'a>(request: &'r Request<'a>) -> Option<&'r [Operation<'a>]> {
    match request {
        Request::Txn(txn) if txn.compares.is_empty() => Some(&txn.success),
        _ => None,
    }
}
