//! Names the requests that a replay turned down, unless a backend shows that etcd did the same.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use etcdfsck_check::words::count;
use etcdfsck_format::request::{Operation, Request, Topic};
use etcdfsck_model::Member;
use etcdfsck_model::backend::{Backend, History};
use etcdfsck_model::replay::{Cause, Keyspace, Refused};
use etcdfsck_model::salvage::OtherBackend;

use crate::loss::{Loss, LossKind, LostKey};

/// What etcd itself has stored of the entries that were replayed.
pub(crate) struct Witnesses<'w> {
    /// The member whose log it is.
    pub member: &'w Member<'w>,
    pub rows: &'w History<'w>,
    pub others: &'w [OtherBackend<'w>],
}

impl Witnesses<'_> {
    /// `result` has the keys that the replay led to.
    pub fn loss(&self, refused: &[Refused], result: &Keyspace<'_>) -> Option<Loss> {
        if refused.is_empty() {
            return None;
        }
        let (index, revision) = (self.last_confirmed_entry(), self.last_shared_revision(result));
        let is_open = |refused: &&Refused| match refused.cause {
            Cause::Release => refused.index > index && !self.member.knows_its_release(),
            _ => refused.index > index && refused.revision >= revision,
        };
        let open: Vec<_> = refused.iter().filter(is_open).collect();
        let first = open.first()?.index;

        let (mut keys, mut causes) = (BTreeSet::new(), BTreeSet::new());
        let mut entries: Vec<RangeInclusive<u64>> = Vec::new();
        for refused in &open {
            causes.insert(refused.cause);
            self.add_keys(refused, result, &mut keys);
            match entries.last_mut() {
                Some(last) if last.end().saturating_add(1) == refused.index => *last = *last.start()..=refused.index,
                _ => entries.push(refused.index..=refused.index),
            }
        }
        let causes: Vec<_> = causes.into_iter().map(describe).collect();
        let message = format!(
            "The replay of the WAL refuses {}, the first at entry {first}: {}. etcd probably did the same, but no db \
             confirms that. If it did not, those changes are lost.",
            count(open.len(), "request"),
            causes.join("; ")
        );
        let lost_key = |key: Vec<u8>| LostKey::new(&key, result.get(&key).map(|row| row.revision.main));
        Some(
            Loss::new(LossKind::RefusedRequests, message)
                .with_entries(entries)
                .with_keys(keys.into_iter().map(lost_key)),
        )
    }

    /// A backend has the outcome of the entries that it applied.
    fn last_confirmed_entry(&self) -> u64 {
        let sharing = self.others.iter().filter(|other| other.shares_log);
        let by_others = sharing.map(|other| other.backend.records.consistent_index).max().unwrap_or(0);
        let own = &self.member.backend;
        if !has_its_end(own) || self.member.has_blank_backend() {
            return by_others;
        }
        // The member's own users and alarms also explain a later refusal, until an entry changes them.
        let mut later = self.member.log.entries(own.records.consistent_index.saturating_add(1)..=u64::MAX);
        let change = later.find(|logged| matches!(logged.topic, Topic::Auth | Topic::Alarm));
        change.map_or(u64::MAX, |logged| logged.index.saturating_sub(1)).max(by_others)
    }

    /// Had etcd taken a refused write, each later row would have another revision than the replay gave it.
    fn last_shared_revision(&self, result: &Keyspace<'_>) -> i64 {
        for position in (0..self.rows.rows().len()).rev() {
            let row = self.rows.row(position);
            if result.get_at(row.key, row.revision.main) == Some(row) {
                return row.revision.main;
            }
        }
        0
    }

    fn add_keys(&self, refused: &Refused, result: &Keyspace<'_>, keys: &mut BTreeSet<Vec<u8>>) {
        let Some(logged) = self.member.log.entry(refused.index) else { return };
        let request = logged.request().unwrap_or_default().request;
        if let Request::LeaseRevoke(lease) = request {
            keys.extend(result.keys_of_lease(lease).into_iter().map(<[u8]>::to_vec));
        }
        request.for_each_operation(|operation| match operation {
            Operation::Put(put) => _ = keys.insert(put.key.to_vec()),
            Operation::Delete(delete) => keys.extend(result.range(delete.range).map(|row| row.key.to_vec())),
            _ => {}
        });
    }
}

fn has_its_end(backend: &Backend<'_>) -> bool {
    backend.has_all_records()
        && backend.records.consistent_index > 0
        && backend.holes().last().is_none_or(|hole| hole.end().main < i64::MAX)
}

fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Permission => "permission denied",
        Cause::Alarm => "an alarm was raised",
        Cause::Guard => "a condition names a revision that the replay has not reached",
        Cause::Read => "a transaction reads a revision that is compacted or in the future",
        Cause::Release => "only earlier patch releases accept a change to a user or role (see --etcd-version)",
    }
}
