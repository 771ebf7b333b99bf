//! Which of the stored alarms are in force, and what they refuse.

use std::collections::BTreeSet;

use etcdfsck_format::request::{Operation, Request};
use etcdfsck_format::schema::Alarm;

use super::Refusal;
use crate::Version;

/// The last thing that happened to the alarms. Up to 3.5 that decides, and not the alarms that are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Barrier {
    /// The member started.
    #[default]
    AsStored,
    /// The first alarm of this kind was raised.
    Raised(i32),
    /// The last alarm of one kind was cleared.
    Lifted,
}

impl Barrier {
    pub fn raise(&mut self, alarms: &mut BTreeSet<Alarm>, alarm: Alarm) {
        if !has_kind(alarms, alarm.kind) {
            *self = Self::Raised(alarm.kind);
        }
        alarms.insert(alarm);
    }

    pub fn clear(&mut self, alarms: &mut BTreeSet<Alarm>, alarm: Alarm) {
        if alarms.remove(&alarm) && !has_kind(alarms, alarm.kind) {
            *self = Self::Lifted;
        }
    }

    pub fn skips_permissions(self, version: Version) -> bool {
        matches!(self, Self::Raised(_)) && version.skips_permissions_under_alarm()
    }

    /// Whether any alarm can refuse this request.
    pub fn concerns(request: &Request<'_>) -> bool {
        matches!(
            request,
            Request::Put(_)
                | Request::Delete(_)
                | Request::Txn(_)
                | Request::Compact(_)
                | Request::LeaseGrant(_)
                | Request::LeaseRevoke(_)
        )
    }

    pub fn refusal(self, alarms: &BTreeSet<Alarm>, version: Version, request: &Request<'_>) -> Option<Refusal> {
        let is_in_force = |kind: i32| match self {
            Self::Raised(last) if version.obeys_only_the_last_alarm() => kind == last,
            Self::Lifted if version.obeys_only_the_last_alarm() => false,
            _ => has_kind(alarms, kind),
        };
        if alarms.is_empty() || !Self::concerns(request) {
            None
        } else if is_in_force(Alarm::CORRUPT) {
            Some(Refusal::Corrupt)
        } else if is_in_force(Alarm::NOSPACE) && takes_room(request, version) {
            Some(Refusal::NoSpace)
        } else {
            None
        }
    }
}

fn has_kind(alarms: &BTreeSet<Alarm>, kind: i32) -> bool {
    alarms.iter().any(|alarm| alarm.kind == kind)
}

fn takes_room(request: &Request<'_>, version: Version) -> bool {
    let is_put = |operation: &Operation<'_>| matches!(operation, Operation::Put(_));
    match request {
        Request::Txn(txn) if version.caps_nested_puts() => {
            let mut has_put = false;
            txn.for_each_operation(&mut |operation| has_put |= is_put(operation));
            has_put
        }
        Request::Txn(txn) => txn.success.iter().chain(&txn.failure).any(is_put),
        _ => matches!(request, Request::Put(_) | Request::LeaseGrant(_)),
    }
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::request::{Delete, Put};

    use super::*;

    #[test]
    fn up_to_3_5_the_last_change_of_kind_decides() {
        let (old, new) = (Version::newest_of(3, 5), Version::newest_of(3, 6));
        let (put, delete) = (Request::Put(Put::default()), Request::Delete(Delete::default()));
        let [corrupt, full] = [Alarm::CORRUPT, Alarm::NOSPACE].map(|kind| Alarm { member_id: 1, kind });
        let (mut barrier, mut alarms) = (Barrier::default(), BTreeSet::new());
        barrier.raise(&mut alarms, corrupt);
        barrier.raise(&mut alarms, full);
        assert_eq!(barrier.refusal(&alarms, old, &delete), None);
        assert_eq!(barrier.refusal(&alarms, old, &put), Some(Refusal::NoSpace));
        assert_eq!(barrier.refusal(&alarms, new, &delete), Some(Refusal::Corrupt));

        barrier.clear(&mut alarms, corrupt);
        assert_eq!(barrier.refusal(&alarms, old, &put), None);
        assert_eq!(barrier.refusal(&alarms, new, &put), Some(Refusal::NoSpace));
        assert_eq!(Barrier::AsStored.refusal(&alarms, old, &put), Some(Refusal::NoSpace));
    }
}
