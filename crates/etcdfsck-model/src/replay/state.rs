//! Everything in the backend that entries change.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::proto::Malformed;
use etcdfsck_format::raft::{Entry, EntryType};
use etcdfsck_format::request::{Envelope, Operation, Request, Topic};
use etcdfsck_format::schema::{Alarm, Downgrade, Lease};

use super::users::OtherUsers;
use super::{Barrier, Doubt, Effect, Keyspace, Refusal, Refused};
use crate::backend::{Backend, History, Records};
use crate::log::{Log, Logged};
use crate::{Auth, Version};

#[derive(Clone)]
pub struct State<'a> {
    /// The last entry applied.
    pub index: u64,
    pub keys: Keyspace<'a>,
    pub leases: BTreeMap<i64, Lease>,
    pub alarms: BTreeSet<Alarm>,
    pub auth: Auth,
    pub downgrade: Option<Downgrade>,
    pub version: Version,
    /// The entries so far that did less than they asked for, for a reason that replay could be wrong about.
    pub refused: Vec<Refused>,
    /// The member whose clients waited for the entries that it proposed. `None` after a restart, when nobody waits.
    proposer: Option<u64>,
    pub(super) barrier: Barrier,
    pub(super) guessed: Guessed,
}

/// What had to be guessed, because replay began in the middle of history or the log does not name the release.
#[derive(Clone, Default)]
pub(super) struct Guessed {
    pub leases: BTreeSet<i64>,
    /// Leases that may have been there before their grant, which then did not set the TTL.
    pub ttls: BTreeSet<i64>,
    pub alarms: BTreeSet<Alarm>,
    /// Users and roles are not known, and authentication may be on.
    pub auth: bool,
    /// Some grant or revoke may have gone the other way.
    pub grants: bool,
    /// Leases on which the backend has the last word: those granted or revoked while an alarm was stored, which need not
    /// have been in force, or after the consistent index.
    pub open_leases: BTreeSet<i64>,
    pub other_users: OtherUsers,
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
            downgrade: records.downgrade.clone(),
            version,
            refused: Vec::new(),
            proposer: None,
            barrier: Barrier::default(),
            guessed: Guessed::default(),
        }
    }

    /// From here on, entries do what they did on the member of this log while it ran. Otherwise they do what they would
    /// do at a restart, which up to 3.6 drops a transaction's reads before they can fail it.
    pub fn act_as_writer_of(&mut self, log: &Log<'_>) {
        self.proposer = log.identity.map(|identity| identity.member_id);
    }

    /// Up to 3.4 a change to the alarms does not move the consistent index, so a backend can be ahead in those.
    pub fn take_alarms_from(&mut self, log: &Log<'_>) {
        for logged in log.entries(1..=self.index).filter(|logged| logged.topic == Topic::Alarm) {
            match logged.request().unwrap_or_default().request {
                Request::AlarmSet(alarm) if alarm.kind != 0 => _ = self.alarms.insert(alarm),
                Request::AlarmClear(alarm) => _ = self.alarms.remove(&alarm),
                _ => {}
            }
        }
    }

    /// Whether no alarm or user can refuse a put, also not one that had to be guessed.
    pub(super) fn takes_every_put(&self) -> bool {
        let Guessed { alarms, auth, other_users, .. } = &self.guessed;
        self.alarms.is_empty() && alarms.is_empty() && !(self.auth.enabled || *auth || other_users.are_possible())
    }

    /// Whether it is only a guess that this lease is there, or is not.
    pub(crate) fn has_guessed_lease(&self, id: i64) -> bool {
        self.guessed.leases.contains(&id)
    }

    /// A request's ID begins with the low 16 bits of the ID of the member that proposed it.
    pub(super) fn has_proposed(&self, envelope: &Envelope<'_>) -> bool {
        self.proposer.is_some_and(|member| member & 0xffff == envelope.id >> 48)
    }

    /// Applies the next entry.
    pub fn apply(&mut self, logged: &Logged<'a>) -> Effect<'a> {
        let (envelope, mut effect) = self.begin(logged);
        self.keys.write(&effect.rows, logged.index);
        self.settle(logged.index, &envelope, &mut effect);
        effect
    }

    /// As [`Self::apply`], for an entry that was carried here from another member's log.
    pub fn apply_entry(&mut self, entry: &Entry<'a>) {
        let request =
            if entry.kind == EntryType::Normal { Envelope::decode(entry.data) } else { Ok(Envelope::default()) };
        let (envelope, mut effect) = self.begin_request(request);
        self.keys.write(&effect.rows, entry.index);
        self.settle(entry.index, &envelope, &mut effect);
    }

    pub fn apply_all(&mut self, entries: impl Iterator<Item = Logged<'a>>) {
        for logged in entries {
            self.apply(&logged);
        }
    }

    /// Applies a request that is not, or not like this, in a log.
    pub fn apply_request(&mut self, index: u64, envelope: &Envelope<'a>) -> Effect<'a> {
        let mut effect = self.evaluate(envelope);
        self.keys.write(&effect.rows, index);
        self.settle(index, envelope, &mut effect);
        effect
    }

    /// What the next entry does. The caller writes its rows, and then calls [`Self::settle`].
    pub(super) fn begin(&mut self, logged: &Logged<'a>) -> (Envelope<'a>, Effect<'a>) {
        self.begin_request(logged.request())
    }

    #[inline]
    fn begin_request(&mut self, request: Result<Envelope<'a>, Malformed>) -> (Envelope<'a>, Effect<'a>) {
        match request {
            Ok(envelope) if !matches!(envelope.request, Request::Unknown(_)) => {
                self.heed_auth_revision(envelope.auth_revision);
                let effect = self.evaluate(&envelope);
                (envelope, effect)
            }
            _ => (Envelope::default(), Effect::refused(Refusal::Undecodable, Doubt::Unknown)),
        }
    }

    /// At the consistent index the backend knows what hung on the release or on a restart.
    pub(super) fn resolve_disputes(&mut self, records: &Records) {
        self.heed_auth_revision(records.auth.revision);
        if std::mem::take(&mut self.guessed.other_users).are_possible() {
            self.auth = records.auth.clone();
        }
        for id in std::mem::take(&mut self.guessed.open_leases) {
            match records.leases.get(&id) {
                Some(lease) => self.leases.insert(id, *lease),
                None => self.leases.remove(&id),
            };
        }
    }

    /// At the consistent index the backend knows what had to be guessed before it.
    pub(crate) fn replace_guesses(&mut self, records: &Records) {
        self.resolve_disputes(records);
        (self.auth, self.guessed.auth) = (records.auth.clone(), false);
        if self.guessed.grants {
            self.leases = records.leases.clone();
        }
        self.guessed.leases.clear();
        for id in std::mem::take(&mut self.guessed.ttls) {
            if let (Some(lease), Some(stored)) = (self.leases.get_mut(&id), records.leases.get(&id)) {
                *lease = *stored;
            }
        }
        for alarm in std::mem::take(&mut self.guessed.alarms) {
            self.alarms.remove(&alarm);
            self.alarms.extend(records.alarms.get(&alarm));
        }
    }

    /// Those whose keys the entry has had to list. A client may use one ID again and again.
    fn tidy_leases(&mut self, envelope: &Envelope<'a>) {
        if let Request::LeaseRevoke(lease) = envelope.request {
            self.keys.tidy_lease(lease);
        } else if self.auth.enabled && self.version.authorises_leases() && !self.auth.is_root(envelope.user) {
            envelope.request.for_each_operation(|operation| match operation {
                Operation::Put(put) if put.lease != 0 && self.keys.is_lease_untidy(put.lease) => {
                    self.keys.tidy_lease(put.lease)
                }
                _ => {}
            });
        }
    }

    /// Makes the changes of an entry other than its rows.
    pub(crate) fn settle(&mut self, index: u64, envelope: &Envelope<'a>, effect: &mut Effect<'a>) {
        self.index = index;
        self.keys.speed_up_ranges();
        self.tidy_leases(envelope);
        if let Request::LeaseGrant(Lease { id, .. }) | Request::LeaseRevoke(id) = &envelope.request {
            if effect.doubt == Doubt::Unknown {
                self.guessed.leases.insert(*id);
                self.guessed.grants |= self.guessed.auth || !self.guessed.alarms.is_empty();
            }
            if !self.alarms.is_empty() {
                self.guessed.open_leases.insert(*id);
            }
        }
        if let Request::Auth(change) = &envelope.request {
            self.change_users(change, envelope.user, effect);
        }
        self.refused.extend(Refused::of(self, &envelope.request, effect));
        if effect.refusal.is_some() {
            return;
        }
        match &envelope.request {
            Request::Compact(revision) => self.keys.compact(*revision),
            Request::LeaseGrant(lease) => {
                self.leases.insert(lease.id, *lease);
                if effect.doubt != Doubt::Unknown && self.guessed.leases.remove(&lease.id) {
                    self.guessed.ttls.insert(lease.id);
                }
            }
            Request::LeaseRevoke(id) => drop(self.leases.remove(id)),
            Request::LeaseCheckpoint(checkpoints) if self.version.stores_lease_checkpoints() => {
                for checkpoint in checkpoints {
                    self.leases.entry(checkpoint.id).and_modify(|lease| lease.remaining_ttl = checkpoint.remaining_ttl);
                }
            }
            Request::AlarmSet(alarm) if alarm.kind != 0 => {
                self.barrier.raise(&mut self.alarms, *alarm);
                self.guessed.alarms.remove(alarm);
            }
            Request::AlarmClear(alarm) => {
                self.barrier.clear(&mut self.alarms, *alarm);
                self.guessed.alarms.remove(alarm);
            }
            Request::Downgrade(downgrade) if downgrade.enabled => self.downgrade = Some(downgrade.clone()),
            Request::Downgrade(_) => self.downgrade = Some(Downgrade::default()),
            request if is_announcement(request) && self.has_proposed(envelope) => self.barrier = Barrier::AsStored,
            _ => {}
        }
    }
}

/// Whether it is the request by which a member publishes its name and URLs at each start.
fn is_announcement(request: &Request<'_>) -> bool {
    match request {
        Request::MemberAttributes(_) => true,
        Request::V2(request) => request.path.starts_with(b"/0/members/"),
        _ => false,
    }
}
