//! How much it shows that an entry and a row agree. The log holds requests that failed too, and clients repeat
//! themselves, so an equal value alone does not make an entry the writer of a row.

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::request::{Compare, Envelope, Operand, Operation, Put, Relation, Request, Txn};
use etcdfsck_kube::ObjectKey;

use super::StoredState;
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
}

impl<'a> Scales<'a> {
    pub fn new(log: &Log<'_>, stored: &StoredState<'a>) -> Self {
        Self { gates: Gates::new(log, stored) }
    }

    /// The weight of the puts of entry `index`.
    pub fn weigh(&self, index: u64, envelope: &Envelope<'_>) -> Weight {
        let cannot_fail = match &envelope.request {
            Request::Put(put) => is_plain(put),
            Request::Txn(txn) if txn.compares.is_empty() && txn.failure.is_empty() => {
                txn.success.iter().all(always_runs)
            }
            Request::Txn(txn) if txn.compares.iter().any(cites_a_revision) => return Weight::Telling,
            // An API server gives each new object a UID of its own.
            Request::Txn(txn) if creation(txn).is_some_and(is_object) => return Weight::Telling,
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
        creation(txn).filter(|put| is_plain(put) && self.gates.for_entry(index, envelope) == Gate::Open)
    }
}

/// Whether an API server seems to have sent it.
pub(super) fn is_object(put: &Put<'_>) -> bool {
    put.value.len() >= SHORTEST_OBJECT && ObjectKey::parse(put.key).is_some()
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

fn always_runs(operation: &Operation<'_>) -> bool {
    match operation {
        Operation::Put(put) => is_plain(put),
        Operation::Delete(_) => true,
        Operation::Get(get) => get.revision == 0,
        Operation::Txn(_) => false,
    }
}

fn is_plain(put: &Put<'_>) -> bool {
    put.lease == 0 && !put.ignore_value && !put.ignore_lease
}
