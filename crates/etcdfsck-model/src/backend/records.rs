//! The small buckets, decoded.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::Message;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::raft::ConfState;
use etcdfsck_format::schema::{Alarm, Downgrade, Lease, MemberRecord, Role, User, bucket, name};

use crate::Auth;
use crate::Version;
use crate::cluster::Membership;

/// Every bucket but `key`: its rows in order, by bucket name.
pub type Buckets<'a> = BTreeMap<&'a [u8], Vec<(&'a [u8], &'a [u8])>>;

#[derive(Clone, Debug, Default)]
pub struct Records {
    /// The last raft index applied; 0 if none was stored.
    pub consistent_index: u64,
    /// Its term, from 3.5 on.
    pub term: Option<u64>,
    pub conf_state: Option<ConfState>,
    pub scheduled_compaction: Option<i64>,
    pub finished_compaction: Option<i64>,
    pub storage_version: Option<Version>,
    pub downgrade: Option<Downgrade>,
    pub leases: BTreeMap<i64, Lease>,
    pub alarms: BTreeSet<Alarm>,
    pub auth: Auth,
    pub membership: Membership,
}

/// A record that does not decode, or contradicts the name it is stored under.
#[derive(Clone, Copy, Debug)]
pub struct BadRecord<'a> {
    pub bucket: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Records {
    pub fn decode<'a>(buckets: &Buckets<'a>) -> (Self, Vec<BadRecord<'a>>) {
        let (mut records, mut bad) = (Self::default(), Vec::new());
        for (bucket, rows) in buckets {
            let rejected = rows.iter().filter(|(key, value)| records.add(bucket, key, value).is_none());
            bad.extend(rejected.map(|(key, value)| BadRecord { bucket, key, value }));
        }
        (records, bad)
    }

    /// The compaction point; 0 before the first compaction.
    pub fn compacted(&self) -> i64 {
        self.scheduled_compaction.max(self.finished_compaction).unwrap_or(0)
    }

    fn add(&mut self, bucket: &[u8], key: &[u8], value: &[u8]) -> Option<()> {
        let number = || Some(u64::from_be_bytes(value.try_into().ok()?));
        let revision = || Some(Revision::decode(value)?.0.main);
        let version = || std::str::from_utf8(value).ok()?.parse::<Version>().ok();
        let member_id = || u64::from_str_radix(std::str::from_utf8(key).ok()?, 16).ok();
        match (bucket, key) {
            (bucket::META, name::CONSISTENT_INDEX) => self.consistent_index = number()?,
            (bucket::META, name::TERM) => self.term = Some(number()?),
            (bucket::META, name::CONF_STATE) => self.conf_state = Some(serde_json::from_slice(value).ok()?),
            (bucket::META, name::SCHEDULED_COMPACTION) => self.scheduled_compaction = Some(revision()?),
            (bucket::META, name::FINISHED_COMPACTION) => self.finished_compaction = Some(revision()?),
            (bucket::META, name::STORAGE_VERSION) => self.storage_version = Some(version()?),
            (bucket::CLUSTER, name::CLUSTER_VERSION) => self.membership.cluster_version = Some(version()?),
            (bucket::CLUSTER, name::DOWNGRADE) => self.downgrade = Some(serde_json::from_slice(value).ok()?),
            (bucket::AUTH, name::AUTH_ENABLED) => {
                self.auth.enabled = matches!(value, [0 | 1]).then_some(value == [1])?
            }
            (bucket::AUTH, name::AUTH_REVISION) => self.auth.revision = number()?,
            (bucket::LEASE, _) => {
                let lease = Lease::decode(value).ok().filter(|lease| lease.id.to_be_bytes() == key)?;
                self.leases.insert(lease.id, lease);
            }
            (bucket::ALARM, _) => {
                self.alarms.insert(Alarm::decode(key).ok()?);
            }
            (bucket::USERS, _) => {
                self.auth.users.insert(key.to_vec(), User::decode(value).ok().filter(|user| user.name == key)?);
            }
            (bucket::ROLES, _) => {
                self.auth.roles.insert(key.to_vec(), Role::decode(value).ok().filter(|role| role.name == key)?);
            }
            (bucket::MEMBERS, _) => {
                let member = serde_json::from_slice::<MemberRecord>(value)
                    .ok()
                    .filter(|member| Some(member.id) == member_id())?;
                self.membership.members.insert(member.id, member);
            }
            (bucket::MEMBERS_REMOVED, _) => {
                self.membership.removed.insert(member_id()?);
            }
            // A name that is one flipped bit away from a known one is damage; any other may be a newer etcd's.
            _ if KNOWN_NAMES.iter().any(|known| etcdfsck_format::crc::differ_by_one_bit(known, key)) => return None,
            _ => {}
        }
        Some(())
    }
}

const KNOWN_NAMES: [&[u8]; 9] = [
    name::CONSISTENT_INDEX,
    name::TERM,
    name::CONF_STATE,
    name::SCHEDULED_COMPACTION,
    name::FINISHED_COMPACTION,
    name::STORAGE_VERSION,
    name::AUTH_ENABLED,
    name::AUTH_REVISION,
    name::CLUSTER_VERSION,
];
