//! Gardener's deltas, which are to a full snapshot what the unapplied end of a log is to a backend.

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::Lease;
use etcdfsck_source::store::gardener::Change;

use super::Member;
use crate::replay::{Keyspace, State};

/// In seconds. A delta names a key's lease, but not how long that lasts.
pub const UNKNOWN_LEASE_TTL: i64 = 3600;

impl<'a> Keyspace<'a> {
    /// Adds the changes that follow on from the present revision. A full snapshot may hold the first few already.
    pub fn apply_deltas(&mut self, changes: &'a [Change]) {
        for transaction in changes.chunk_by(|a, b| a.mod_revision == b.mod_revision) {
            let rows: Vec<Row<'a>> = transaction.iter().zip(0..).map(|(change, sub)| row_of(change, sub)).collect();
            if rows.first().map(|row| row.revision.main) == self.revision().checked_add(1) {
                self.write(&rows, 0);
            }
        }
    }
}

impl<'a> Member<'a> {
    /// The rows that the deltas of a chain add to the backend.
    pub fn delta_rows(&self) -> Vec<Row<'_>> {
        match self.files.deltas {
            Some(_) => self.served().keys.written().iter().map(|(row, _)| *row).collect(),
            None => Vec::new(),
        }
    }

    pub(super) fn apply_deltas<'s>(&'s self, state: &mut State<'s>) {
        let Some(deltas) = &self.files.deltas else { return };
        state.keys.apply_deltas(&deltas.changes);
        for (row, _) in state.keys.written() {
            if row.lease != 0 && state.keys.get(row.key).is_some_and(|now| now.lease == row.lease) {
                let lease = Lease { id: row.lease, ttl: UNKNOWN_LEASE_TTL, remaining_ttl: 0 };
                state.leases.entry(row.lease).or_insert(lease);
            }
        }
    }
}

fn row_of(change: &Change, sub: i64) -> Row<'_> {
    let Change { is_delete, ref key, ref value, create_revision, mod_revision, version, lease } = *change;
    let revision = Revision { main: mod_revision, sub };
    if is_delete {
        Row::deletion(revision, key)
    } else {
        Row { revision, tombstone: false, key, value, create_revision, mod_revision, version, lease }
    }
}
