//! How much it shows that an entry and a row agree. The log holds requests that failed too, and clients repeat
//! themselves, so an equal value alone does not make an entry the writer of a row.

use std::ops::Range;

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::request::{Compare, Envelope, Operand, Operation, Put, Relation, Request, Topic, Txn};
use etcdfsck_kube::{Encoding, Prefixes};
use foldhash::HashMap;

use super::StoredState;
use super::evaluate::is_valid;
use super::gates::{Gate, Gates};
use crate::log::Log;

/// Shorter values are equal by chance.
pub(super) const TELLING_VALUE: usize = 16;
/// How many revisions have to agree after an entry that may have failed, before it is believed.
pub(super) const WITNESSES: i64 = 3;
/// No object is shorter: each has a kind, a name and a UID.
const SHORTEST_OBJECT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    /// Clients send such a request again and again, and expect it to fail.
    Nothing,
    /// It may have failed, but nobody sends it for a value that is stored already.
    Telling,
    /// It cannot have failed.
    Sure,
}

pub(super) struct Scales<'a> {
    gates: Gates<'a>,
    pub kubernetes: Prefixes,
    /// By lease, in order: the entries that found it for certain.
    lifetimes: HashMap<i64, Vec<Range<u64>>>,
}

impl<'a> Scales<'a> {
    pub fn new(log: &Log<'_>, stored: &StoredState<'a>) -> Self {
        let gates = Gates::new(log, stored);
        Self { lifetimes: lease_lifetimes(log, &gates), gates, kubernetes: stored.history.kubernetes_prefixes() }
    }

    /// The weight of the puts of entry `index`.
    pub fn weigh(&self, index: u64, envelope: &Envelope<'_>) -> Weight {
        let cannot_fail = match &envelope.request {
            Request::Put(put) => self.finds_all_it_needs(index, put),
            Request::Txn(txn) if txn.compares.is_empty() && txn.failure.is_empty() => {
                txn.success.iter().all(|operation| self.always_runs(index, operation))
            }
            Request::Txn(txn) if txn.compares.iter().any(cites_a_revision) => return Weight::Telling,
            // An API server gives each new object a UID of its own.
            Request::Txn(txn) if creation(txn).is_some_and(|put| is_object(put, &self.kubernetes)) => {
                return Weight::Telling;
            }
            _ => return Weight::Nothing,
        };
        match self.gates.for_entry(index, envelope) {
            Gate::Open if cannot_fail => Weight::Sure,
            Gate::Open | Gate::ProbablyOpen => Weight::Telling,
            // A job that syncs settings puts the same values each time, also while it is being refused.
            Gate::Closed => Weight::Nothing,
        }
    }

    /// The put of a create-if-absent after which its key is there for certain, whichever branch ran.
    pub fn sure_creation<'r, 'e>(&self, index: u64, envelope: &'r Envelope<'e>) -> Option<&'r Put<'e>> {
        let Request::Txn(txn) = &envelope.request else { return None };
        let is_open = || self.gates.for_entry(index, envelope) == Gate::Open;
        creation(txn).filter(|put| put.lease == 0 && self.finds_all_it_needs(index, put) && is_open())
    }

    fn always_runs(&self, index: u64, operation: &Operation<'_>) -> bool {
        match operation {
            Operation::Put(put) => self.finds_all_it_needs(index, put),
            Operation::Delete(_) => true,
            Operation::Get(get) => get.revision == 0,
            Operation::Txn(_) => false,
        }
    }

    fn finds_all_it_needs(&self, index: u64, put: &Put<'_>) -> bool {
        let finds_lease = || {
            let lifetimes = self.lifetimes.get(&put.lease).map_or(&[][..], Vec::as_slice);
            lifetimes[..lifetimes.partition_point(|it| it.start < index)].last().is_some_and(|it| it.contains(&index))
        };
        !put.ignore_value && !put.ignore_lease && (put.lease == 0 || finds_lease())
    }
}

/// From a grant that cannot have failed to the next revoke, or to a gap in the log, which may hide one.
fn lease_lifetimes(log: &Log<'_>, gates: &Gates<'_>) -> HashMap<i64, Vec<Range<u64>>> {
    let mut lifetimes: HashMap<i64, Vec<Range<u64>>> = HashMap::default();
    for run in log.runs() {
        let end = run.end().saturating_add(1);
        for logged in log.entries(run).filter(|logged| matches!(logged.topic, Topic::Lease | Topic::LeaseRevoke)) {
            let envelope = logged.request().unwrap_or_default();
            match envelope.request {
                Request::LeaseGrant(lease)
                    if is_valid(&lease) && gates.for_entry(logged.index, &envelope) == Gate::Open =>
                {
                    lifetimes.entry(lease.id).or_default().push(logged.index..end);
                }
                Request::LeaseRevoke(id) => {
                    if let Some(last) = lifetimes.get_mut(&id).and_then(|all| all.last_mut()) {
                        last.end = last.end.min(logged.index);
                    }
                }
                _ => {}
            }
        }
    }
    lifetimes
}

/// Whether an API server seems to have sent it. The value may tell where damage has taken the rows that show the prefix.
pub(super) fn is_object(put: &Put<'_>, kubernetes: &Prefixes) -> bool {
    put.value.len() >= SHORTEST_OBJECT
        && (kubernetes.parse(put.key).is_some() || Encoding::of(put.value).is_distinctive())
}

pub(super) fn creation<'t, 'a>(txn: &'t Txn<'a>) -> Option<&'t Put<'a>> {
    let ([guard], [Operation::Put(put)]) = (&txn.compares[..], &txn.success[..]) else { return None };
    let expects_absence = guard.relation == Relation::Equal
        && guard.range == KeyRange::single(put.key)
        && matches!(guard.operand, Operand::ModRevision(0) | Operand::CreateRevision(0) | Operand::Version(0));
    let only_reads_otherwise = txn.failure.iter().all(|operation| matches!(operation, Operation::Get(_)));
    (expects_absence && only_reads_otherwise).then_some(put)
}

fn cites_a_revision(compare: &Compare<'_>) -> bool {
    compare.relation == Relation::Equal && matches!(compare.operand, Operand::ModRevision(1..))
}
