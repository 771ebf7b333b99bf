//! The likely effect of entries that cannot be replayed, because the state before them is gone.
//!
//! That is the usual lot of a Kubernetes log, which reaches back far beyond the last compaction. Its writes are guarded
//! by the key's `mod_revision`. A client can only cite a revision that it has read, so the first transaction to cite
//! one wins, and any later one that cites the same or an older one loses.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use etcdfsck_format::Few;
use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_format::request::{Compare, Operand, Operation, Put, Relation, Request, Topic, Txn};
use etcdfsck_format::schema::Alarm;
use foldhash::HashMap;

use super::Certainty;
use super::known::{Known, KnownKeys, NEVER};
use crate::log::Logged;
use crate::replay::{Barrier, Effect, Refusal, State};
use crate::{Member, Version};

/// Follows one unbroken stretch of committed entries. The rows that it gives have no revision.
pub(super) struct Inference<'a> {
    keys: KnownKeys<'a>,
    leased: BTreeSet<(i64, &'a [u8])>,
    /// Whether each lease exists, as far as entries or the backend tell.
    leases: BTreeMap<i64, bool>,
    /// A lease that nothing tells of did not exist: it would have been revoked since, or be there still.
    knows_all_leases: bool,
    alarms: BTreeSet<Alarm>,
    barrier: Barrier,
    version: Version,
    /// The store's revision is known to lie between these.
    floor: i64,
    ceiling: i64,
    /// What the revision would be if each entry still to come wrote one.
    counted_back: i64,
    /// The users as they are now, and the last entry that changed them.
    auth: Option<(State<'a>, u64)>,
}

impl<'a> Inference<'a> {
    /// `final_revision` is the revision after the last of `indexes`, if that is known.
    pub fn new(member: &'a Member<'a>, indexes: RangeInclusive<u64>, final_revision: Option<i64>) -> Self {
        let (first, last) = indexes.clone().into_inner();
        let middle = first.midpoint(last).min(last);
        let (mut cited, later) = rayon::join(
            || first_cited(member, first..=middle),
            || first_cited(member, middle.saturating_add(1)..=last),
        );
        later.into_iter().for_each(|(key, revision)| note_cited(&mut cited, key, revision));
        let keys = cited.into_iter().map(|(key, revision)| (key, Known::ExistedAt(revision))).collect();
        let writers = member.log.entries(indexes.clone()).filter(|logged| logged.topic.may_write_rows()).count() as i64;
        let auth = member.backend.records.auth.enabled.then(|| {
            let last_change = member.log.entries(1..=u64::MAX).rfind(|logged| logged.topic == Topic::Auth);
            let mut state = State::of(&member.backend, member.version);
            state.alarms.clear();
            (state, last_change.map_or(0, |logged| logged.index))
        });
        let (leased, alarms) = Default::default();
        let counted_back = final_revision.map_or(i64::MIN, |revision| revision.saturating_sub(writers));
        Self {
            keys: KnownKeys::new(keys),
            leased,
            leases: leases_before(member, *indexes.start()),
            knows_all_leases: final_revision.is_some() && member.backend.has_all_records(),
            alarms,
            barrier: Barrier::default(),
            version: member.version,
            floor: 0,
            ceiling: final_revision.unwrap_or(i64::MAX),
            counted_back,
            auth,
        }
    }

    pub fn apply(&mut self, logged: &Logged<'a>, request: &Request<'a>) -> (Effect<'a>, Certainty) {
        self.floor = self.floor.max(self.counted_back);
        self.counted_back = self.counted_back.saturating_add(logged.topic.may_write_rows().into());
        let mut effect = Effect { refusal: self.refusal(logged, request), ..Effect::default() };
        let mut certainty = Certainty::Inferred;
        match request {
            _ if effect.refusal.is_some() => {}
            Request::Put(put) => effect.refusal = self.run(&[&Operation::Put(*put)], &[], &mut effect.rows).err(),
            Request::Delete(delete) => self.delete(delete.range, &mut effect.rows),
            Request::Txn(txn) => {
                let mut operations = Few::Empty;
                effect.succeeded = self.choose(txn, &mut operations);
                match effect.succeeded {
                    Some(true) => effect.refusal = self.run(&operations, &txn.compares, &mut effect.rows).err(),
                    Some(false) => effect.refusal = self.run(&operations, &[], &mut effect.rows).err(),
                    None => {
                        certainty = Certainty::Unknown;
                        self.forget(txn, &mut effect.rows);
                    }
                }
            }
            Request::LeaseRevoke(id) => self.revoke(*id, &mut effect.rows),
            Request::LeaseGrant(lease) => drop(self.leases.insert(lease.id, true)),
            Request::Compact(revision) if *revision <= self.ceiling => self.floor = self.floor.max(*revision),
            Request::AlarmSet(alarm) => self.barrier.raise(&mut self.alarms, *alarm),
            Request::AlarmClear(alarm) => self.barrier.clear(&mut self.alarms, *alarm),
            _ => {}
        }
        (effect, certainty)
    }

    fn refusal(&self, logged: &Logged<'a>, request: &Request<'a>) -> Option<Refusal> {
        if let Some(refusal) = self.barrier.refusal(&self.alarms, self.version, request) {
            return Some(refusal);
        }
        let (state, _) = self.auth.as_ref().filter(|(_, last_change)| logged.index > *last_change)?;
        let refusal = state.evaluate(&logged.request().ok()?).refusal;
        refusal.filter(|refusal| *refusal == Refusal::Denied && !self.barrier.skips_permissions(self.version))
    }

    /// Whether the compares hold, with the operations that then run; `None` if that cannot be told at every depth.
    fn choose<'t>(&self, txn: &'t Txn<'a>, operations: &mut Few<&'t Operation<'a>>) -> Option<bool> {
        let mut outcome = Some(true);
        for compare in &txn.compares {
            match self.holds(compare) {
                Some(true) => {}
                Some(false) => {
                    outcome = Some(false);
                    break;
                }
                None => outcome = None,
            }
        }
        let succeeded = outcome?;
        for operation in if succeeded { &txn.success } else { &txn.failure } {
            match operation {
                Operation::Txn(nested) => drop(self.choose(nested, operations)?),
                _ => operations.push(operation),
            }
        }
        Some(succeeded)
    }

    fn holds(&self, compare: &Compare<'_>) -> Option<bool> {
        let Compare { range: KeyRange { key, end: [] }, relation, operand } = *compare else { return None };
        let (exists, value, after) = match self.keys.get(key) {
            Some(Known::Absent) => (Some(false), None, 0),
            Some(Known::Present { value, after, .. }) => (Some(true), value, after),
            Some(Known::ExistedAt(revision)) if revision <= self.floor => (Some(true), None, 0),
            _ => (None, None, 0),
        };
        let number = match operand {
            Operand::Value(_) if exists == Some(false) => return Some(false),
            Operand::Value(other) => return Some(relation.admits(value?.cmp(other))),
            Operand::ModRevision(number) | Operand::CreateRevision(number) | Operand::Version(number) => number,
            Operand::Lease(_) | Operand::Unknown => return None,
        };
        match (exists, number, relation) {
            (Some(false), ..) => Some(relation.admits(0.cmp(&number))),
            (Some(true), ..=0, _) => Some(relation.admits(Ordering::Greater)),
            (None, 0, Relation::Equal) => Some(true),
            (_, 1.., Relation::Equal) if matches!(operand, Operand::ModRevision(_)) => {
                Some(number > after && number <= self.ceiling)
            }
            _ => None,
        }
    }

    /// `guards` are compares that held, so the new revision is above any that they cite.
    fn run(
        &mut self,
        operations: &[&Operation<'a>],
        guards: &[Compare<'a>],
        rows: &mut Vec<Row<'a>>,
    ) -> Result<(), Refusal> {
        for operation in operations {
            match operation {
                Operation::Put(put) if self.lacks_lease(put.lease) => return Err(Refusal::UnknownLease),
                Operation::Put(put) if (put.ignore_value || put.ignore_lease) && self.is_absent(put.key) => {
                    return Err(Refusal::UnknownKey);
                }
                _ => {}
            }
        }
        let cited = guards.iter().filter_map(|guard| match (guard.relation, guard.operand) {
            (Relation::Equal, Operand::ModRevision(revision)) => Some(revision),
            _ => None,
        });
        let after = cited.fold(self.floor, i64::max);
        for operation in operations {
            match operation {
                Operation::Put(put) => self.put(put, after, rows),
                Operation::Delete(delete) => self.delete(delete.range, rows),
                Operation::Get(_) | Operation::Txn(_) => {}
            }
        }
        Ok(())
    }

    fn lacks_lease(&self, id: i64) -> bool {
        id != 0 && self.leases.get(&id).map_or(self.knows_all_leases, |exists| !exists)
    }

    fn is_absent(&self, key: &[u8]) -> bool {
        matches!(self.keys.get(key), Some(Known::Absent))
    }

    fn put(&mut self, put: &Put<'a>, after: i64, rows: &mut Vec<Row<'a>>) {
        let (old_value, old_lease) = match self.keys.get(put.key) {
            Some(Known::Present { value, lease, .. }) => (value, lease),
            _ => (None, 0),
        };
        let value = if put.ignore_value { old_value } else { Some(put.value) };
        let lease = if put.ignore_lease { old_lease } else { put.lease };
        self.keys.set(put.key, Known::Present { value, lease, after });
        self.leased.extend((lease != 0).then_some((lease, put.key)));
        rows.extend(value.map(|value| Row { key: put.key, value, lease, ..Row::default() }));
    }

    fn delete(&mut self, range: KeyRange<'a>, rows: &mut Vec<Row<'a>>) {
        let deletion = |key| Row::deletion(Revision::default(), key);
        if range.end.is_empty() {
            let before = self.keys.set(range.key, Known::Absent);
            let existed = !matches!(before, None | Some(Known::Absent | Known::ExistedAt(NEVER)));
            return rows.extend(existed.then(|| deletion(range.key)));
        }
        for (key, before) in self.keys.delete_range(range) {
            let existed = match before {
                Known::Absent => false,
                Known::ExistedAt(revision) => revision <= self.floor,
                Known::Present { .. } => true,
            };
            rows.extend(existed.then(|| deletion(key)));
        }
    }

    fn revoke(&mut self, id: i64, rows: &mut Vec<Row<'a>>) {
        self.leases.insert(id, false);
        let attached = self.leased.range((id, &[][..])..).take_while(|(lease, _)| *lease == id);
        for (_, key) in attached.copied().collect::<Vec<_>>() {
            self.leased.remove(&(id, key));
            if matches!(self.keys.get(key), Some(Known::Present { lease, .. }) if lease == id) {
                self.delete(KeyRange::single(key), rows);
            }
        }
    }

    /// For a transaction that may have gone either way: gives the puts of both branches.
    fn forget(&mut self, txn: &Txn<'a>, rows: &mut Vec<Row<'a>>) {
        txn.for_each_operation(&mut |operation| match operation {
            Operation::Put(put) => {
                self.keys.remove(put.key);
                let row = Row { key: put.key, value: put.value, lease: put.lease, ..Row::default() };
                rows.extend((!put.ignore_value).then_some(row));
            }
            Operation::Delete(delete) if delete.range.end.is_empty() => self.keys.forget(delete.range.key),
            Operation::Delete(delete) => self.keys.forget_range(delete.range),
            Operation::Get(_) | Operation::Txn(_) => {}
        });
    }
}

/// For each key that these entries compare: the lowest revision at which it is known to have existed.
fn first_cited<'a>(member: &'a Member<'a>, indexes: RangeInclusive<u64>) -> HashMap<&'a [u8], i64> {
    let mut cited = HashMap::default();
    for logged in member.log.entries(indexes).filter(|logged| logged.topic.may_write_rows()) {
        let Request::Txn(txn) = logged.request().unwrap_or_default().request else { continue };
        for &Compare { range, relation, operand } in &txn.compares {
            let revision = match (relation, operand) {
                (Relation::Equal, Operand::ModRevision(revision @ 1..)) => revision,
                _ => created_at(member, range.key).unwrap_or(NEVER),
            };
            note_cited(&mut cited, range.key, revision);
        }
    }
    cited
}

fn note_cited<'a>(cited: &mut HashMap<&'a [u8], i64>, key: &'a [u8], revision: i64) {
    cited.entry(key).and_modify(|lowest| *lowest = revision.min(*lowest)).or_insert(revision);
}

/// The leases that seem to exist before entry `first`: the backend's, with each later grant and revocation taken back.
fn leases_before(member: &Member<'_>, first: u64) -> BTreeMap<i64, bool> {
    let mut leases: BTreeMap<_, _> = member.backend.records.leases.keys().map(|id| (*id, true)).collect();
    let later = member.log.entries(first..=u64::MAX).rev();
    for logged in later.filter(|logged| matches!(logged.topic, Topic::Lease | Topic::LeaseRevoke)) {
        match logged.request().unwrap_or_default().request {
            Request::LeaseGrant(lease) => leases.insert(lease.id, false),
            Request::LeaseRevoke(id) => leases.insert(id, true),
            _ => None,
        };
    }
    leases
}

/// When the backend's oldest version of `key` began to exist.
fn created_at(member: &Member<'_>, key: &[u8]) -> Option<i64> {
    let history = &member.backend.history;
    let position = history.newest_before(key, history.end_of(member.backend.records.compacted()))?;
    Some(history.row(position).create_revision).filter(|revision| *revision > 0)
}
