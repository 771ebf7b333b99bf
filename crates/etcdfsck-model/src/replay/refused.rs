//! Entries that replay turns down. If its users, alarms or count of revisions are wrong, etcd took them.

use etcdfsck_format::request::{Operand, Operation, Relation, Request, Txn};

use super::{Effect, Refusal, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused {
    pub index: u64,
    /// The store's revision after it.
    pub revision: i64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Permission,
    Alarm,
    /// Its guard cites a revision that the replay has not reached.
    Guard,
    /// It reads a revision that is compacted or yet to come, which fails it only while a client waits.
    Read,
    /// Earlier patch releases take this change to a user or role, and no later request shows which one ran.
    Release,
}

impl Refused {
    /// For the entry that `state` has just applied.
    pub(super) fn of(state: &State<'_>, request: &Request<'_>, effect: &Effect<'_>) -> Option<Self> {
        let revision = state.keys.revision();
        let cause = match (effect.refusal, request) {
            (Some(Refusal::Denied), _) => Cause::Permission,
            (Some(Refusal::NoSpace | Refusal::Corrupt), _) => Cause::Alarm,
            (Some(Refusal::Revision), Request::Txn(_)) if state.version.strips_unawaited_reads() => Cause::Read,
            (None, Request::Txn(txn)) if effect.succeeded == Some(false) && cites_beyond(txn, revision) => Cause::Guard,
            _ => return None,
        };
        asks_for_a_change(request).then_some(Self { index: state.index, revision, cause })
    }
}

fn cites_beyond(txn: &Txn<'_>, revision: i64) -> bool {
    txn.compares.iter().any(|compare| match compare.operand {
        Operand::ModRevision(cited) | Operand::CreateRevision(cited) => {
            compare.relation == Relation::Equal && cited > revision
        }
        _ => false,
    })
}

/// A compaction is left out: without it nothing is lost.
fn asks_for_a_change(request: &Request<'_>) -> bool {
    let mut writes = matches!(request, Request::LeaseGrant(_) | Request::LeaseRevoke(_) | Request::Auth(_));
    request.for_each_operation(|operation| writes |= !matches!(operation, Operation::Get(_)));
    writes
}
