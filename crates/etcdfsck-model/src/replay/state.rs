//! Everything in the backend that entries change.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::request::{AuthChange, Envelope, Request};
use etcdfsck_format::schema::{Alarm, Lease};

use super::{Doubt, Effect, Keyspace, Refusal};
use crate::backend::{Backend, History, Records};
use crate::log::Logged;
use crate::{Auth, Version};

#[derive(Clone)]
pub struct State<'a> {
    /// The last entry applied.
    pub index: u64,
    pub keys: Keyspace<'a>,
    pub leases: BTreeMap<i64, Lease>,
    pub alarms: BTreeSet<Alarm>,
    pub auth: Auth,
    pub version: Version,
    pub(super) guessed: Guessed,
}

/// What had to be guessed, because replay began in the middle of history.
#[derive(Clone, Default)]
pub(super) struct Guessed {
    pub leases: BTreeSet<i64>,
    pub alarms: BTreeSet<Alarm>,
    /// Users and roles are not known, and authentication may be on.
    pub auth: bool,
    /// Some grant or revoke may have gone the other way.
    pub grants: bool,
}

impl<'a> State<'a> {
    /// The backend as it is, at its consistent index.
    pub fn of(backend: &'a Backend<'a>, version: Version) -> Self {
        Self::at(&backend.history, &backend.records, backend.revision(), version)
    }

    /// The rows up to `revision`, with the leases, alarms, users and consistent index of `records`.
    pub fn at(history: &'a History<'a>, records: &Records, revision: i64, version: Version) -> Self {
        Self {
            index: records.consistent_index,
            keys: Keyspace::new(history, revision, records.compacted()),
            leases: records.leases.clone(),
            alarms: records.alarms.clone(),
            auth: records.auth.clone(),
            version,
            guessed: Guessed::default(),
        }
    }

    /// Applies the next entry as a restarted member would.
    pub fn apply(&mut self, logged: &Logged<'a>) -> Effect<'a> {
        let (envelope, mut effect) = self.preview(logged);
        self.keys.write(&effect.rows, logged.index);
        self.settle(logged.index, &envelope, &mut effect);
        effect
    }

    pub fn apply_all(&mut self, entries: impl Iterator<Item = Logged<'a>>) {
        for logged in entries {
            self.apply(&logged);
        }
    }

    /// Applies a request that is not, or not like this, in a log.
    pub fn apply_request(&mut self, index: u64, envelope: &Envelope<'a>) -> Effect<'a> {
        let mut effect = self.evaluate(envelope, false);
        self.keys.write(&effect.rows, index);
        self.settle(index, envelope, &mut effect);
        effect
    }

    /// What an entry would do, without doing it.
    pub fn preview(&self, logged: &Logged<'a>) -> (Envelope<'a>, Effect<'a>) {
        self.preview_as(logged, |_| false)
    }

    /// `is_awaited` says whether a client was waiting for the answer on this member.
    pub(super) fn preview_as(
        &self,
        logged: &Logged<'a>,
        is_awaited: impl Fn(&Envelope<'_>) -> bool,
    ) -> (Envelope<'a>, Effect<'a>) {
        match logged.request() {
            Ok(envelope) if !matches!(envelope.request, Request::Unknown(_)) => {
                let effect = self.evaluate(&envelope, is_awaited(&envelope));
                (envelope, effect)
            }
            _ => (Envelope::default(), Effect::refused(Refusal::Undecodable, Doubt::Unknown)),
        }
    }

    /// At the consistent index the backend knows what had to be guessed before it.
    pub(crate) fn replace_guesses(&mut self, records: &Records) {
        (self.auth, self.guessed.auth) = (records.auth.clone(), false);
        if self.guessed.grants {
            self.leases = records.leases.clone();
        }
        self.guessed.leases.clear();
        self.guessed.alarms.clear();
    }

    /// Makes the changes of an entry other than its rows.
    pub(crate) fn settle(&mut self, index: u64, envelope: &Envelope<'a>, effect: &mut Effect<'a>) {
        self.index = index;
        if let (Request::LeaseGrant(Lease { id, .. }) | Request::LeaseRevoke(id), Doubt::Unknown) =
            (&envelope.request, effect.doubt)
        {
            self.guessed.leases.insert(*id);
            self.guessed.grants |= self.guessed.auth || !self.guessed.alarms.is_empty();
        }
        if effect.refusal.is_some() {
            return;
        }
        match &envelope.request {
            Request::Compact(revision) => self.keys.compact(*revision),
            Request::LeaseGrant(lease) => drop(self.leases.insert(lease.id, *lease)),
            Request::LeaseRevoke(id) => drop(self.leases.remove(id)),
            Request::LeaseCheckpoint(checkpoints) if self.version.stores_lease_checkpoints() => {
                for checkpoint in checkpoints {
                    self.leases.entry(checkpoint.id).and_modify(|lease| lease.remaining_ttl = checkpoint.remaining_ttl);
                }
            }
            Request::AlarmSet(alarm) if alarm.kind != 0 => {
                self.alarms.insert(*alarm);
                self.guessed.alarms.remove(alarm);
            }
            Request::AlarmClear(alarm) => {
                self.alarms.remove(alarm);
                self.guessed.alarms.remove(alarm);
            }
            Request::Auth(change @ (AuthChange::Enable | AuthChange::Disable)) if self.guessed.auth => {
                self.auth.enabled = *change == AuthChange::Enable;
            }
            Request::Auth(change) if !self.guessed.auth && !self.auth.apply(change) => {
                effect.refusal = Some(Refusal::AuthChange)
            }
            _ => {}
        }
    }
}
