//! Where to begin a replay when the log does not reach back to the first entry.
//!
//! Rows carry no raft index, so entries are matched to revisions by content. The keys at any revision since the last
//! compaction follow from the rows; leases, alarms and users are worked out from what the log later does to them.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::request::{AuthChange, Operation, Put, Request, Topic};
use etcdfsck_format::schema::Lease;

use super::evaluate::is_valid;
use super::{Origin, State, StoredState};
use crate::backend::History;
use crate::log::Log;

/// Unmatched revisions in a row, after which the start of the log is taken to be reached.
const PATIENCE: usize = 12;

/// A revision, and the entry that seems to have written it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    pub index: u64,
    pub revision: i64,
}

impl Anchor {
    pub(super) fn origin(self) -> Origin {
        Origin::Anchor { index: self.index.saturating_sub(1), revision: self.revision.saturating_sub(1) }
    }
}

/// Matches revisions to entries from the end backward. Returns the matches oldest first.
///
/// They are only proposals: a request that failed, or the same write made again, matches too.
pub(super) fn anchors(log: &Log<'_>, stored: &StoredState<'_>, indexes: RangeInclusive<u64>) -> Vec<Anchor> {
    let (history, (first, mut last)) = (stored.history, indexes.into_inner());
    let (mut anchors, mut misses) = (Vec::new(), 0);
    for position in (history.end_of(stored.records.compacted())..history.rows().len()).rev() {
        let revision = history.rows()[position].revision();
        if revision.sub != 0 {
            continue;
        }
        match last_writer(log, first..=last, history, position) {
            Some(index) => {
                anchors.push(Anchor { index, revision: revision.main });
                (last, misses) = (index.saturating_sub(1), 0);
            }
            None if misses == PATIENCE => break,
            None => misses += 1,
        }
    }
    anchors.reverse();
    anchors
}

fn last_writer(log: &Log<'_>, indexes: RangeInclusive<u64>, history: &History<'_>, position: usize) -> Option<u64> {
    for logged in log.entries(indexes).rev().filter(|logged| logged.topic.may_write_rows()) {
        if logged.request().is_ok_and(|envelope| could_write(&envelope.request, history, position)) {
            return Some(logged.index);
        }
    }
    None
}

/// Whether some outcome of `request` writes the row at `position`.
pub(crate) fn could_write(request: &Request<'_>, history: &History<'_>, position: usize) -> bool {
    let row = history.row(position);
    let deletes = |range: KeyRange<'_>| row.tombstone && range.contains(row.key);
    match request {
        Request::Put(put) => could_put(put, &row),
        Request::Delete(delete) => deletes(delete.range),
        Request::LeaseRevoke(lease) => {
            row.tombstone && history.previous(position).is_none_or(|old| history.row(old).lease == *lease)
        }
        Request::Txn(txn) => {
            let mut found = false;
            txn.for_each_operation(&mut |operation| match operation {
                Operation::Put(put) => found = found || could_put(put, &row),
                Operation::Delete(delete) => found = found || deletes(delete.range),
                _ => {}
            });
            found
        }
        _ => false,
    }
}

#[inline]
pub(crate) fn could_put(put: &Put<'_>, row: &Row<'_>) -> bool {
    !row.tombstone
        && put.key == row.key
        && (put.ignore_lease || put.lease == row.lease)
        && (put.ignore_value || put.value == row.value)
}

/// The state just before an anchor: the backend's, with each later change to a lease, alarm or user taken back.
pub(crate) fn state_before<'a>(log: &'a Log<'a>, stored: &StoredState<'a>, anchor: Anchor) -> State<'a> {
    let mut state = State::at(stored.history, stored.records, anchor.revision - 1, stored.version);
    state.index = anchor.index - 1;
    // Up to 3.4 these buckets can be ahead of the consistent index; later changes cannot be in them otherwise.
    let newest = if stored.records.term.is_some() && stored.records.consistent_index >= anchor.index {
        stored.records.consistent_index
    } else {
        u64::MAX
    };
    let is_relevant = |topic| matches!(topic, Topic::Lease | Topic::LeaseRevoke | Topic::Alarm | Topic::Auth);
    let (mut may_be_on, mut users_changed) = (state.auth.enabled, false);
    for logged in log.entries(anchor.index..=newest).rev().filter(|logged| is_relevant(logged.topic)) {
        let guessed = &mut state.guessed;
        let request = logged.request().unwrap_or_default().request;
        if let Request::LeaseGrant(Lease { id, .. }) | Request::LeaseRevoke(id) = request
            && logged.index > stored.records.consistent_index
        {
            guessed.open_leases.insert(id);
        }
        match request {
            Request::LeaseGrant(lease) if is_valid(&lease) => {
                // It may have been there already: a client can choose the ID, and a refused grant is logged too.
                state.leases.remove(&lease.id);
                guessed.leases.insert(lease.id);
            }
            Request::LeaseRevoke(id) => {
                state.leases.insert(id, Lease { id, ..Default::default() });
                guessed.leases.insert(id);
            }
            Request::AlarmSet(alarm) => {
                state.alarms.remove(&alarm);
                guessed.alarms.insert(alarm);
            }
            Request::AlarmClear(alarm) => {
                state.alarms.insert(alarm);
                guessed.alarms.insert(alarm);
            }
            Request::Auth(change @ (AuthChange::Enable | AuthChange::Disable)) => {
                state.auth.enabled = change == AuthChange::Disable;
                (may_be_on, users_changed) = (true, true);
            }
            Request::Auth(_) => users_changed = true,
            _ => {}
        }
    }
    state.guessed.auth = may_be_on && users_changed;
    state
}
