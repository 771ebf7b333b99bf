//! What `inspect` reports, in the shape of its JSON.

use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::Resolved;
use etcdfsck_source::Kind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::documents::members::ListedMember;
use crate::look::fields::{Access, AlarmKind};

/// Revision, keys, leases, users and alarms are as after a restart. `snapshot_status` and `hashkv` are for the db file.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "inspect.member")]
pub struct Inspection<'a> {
    /// The path or endpoint, as given.
    pub path: String,
    /// What was found at the path.
    pub kind: Kind,
    /// Null where it is not stored.
    pub cluster_id: Option<Hex>,
    /// Null where it is not stored.
    pub member_id: Option<Hex>,
    /// The release of etcd that this output assumes.
    pub assumed_version: String,
    /// As stored.
    pub cluster_version: Option<String>,
    /// As stored, since 3.6.
    pub storage_version: Option<String>,
    /// The target version of a downgrade that is in progress.
    pub downgrade_to: Option<&'a str>,
    /// The WAL; null if there is none.
    pub log: Option<LogFacts>,
    /// The last WAL entry that was applied to the db.
    pub consistent_index: Option<u64>,
    /// As served after a restart.
    pub revision: i64,
    /// 0 if never compacted.
    pub compact_revision: i64,
    /// Live keys.
    pub keys: usize,
    /// Keys in the v2 store.
    pub v2_keys: usize,
    /// In the format of `etcdutl snapshot status`; null without an intact db.
    pub snapshot_status: Option<Status>,
    /// The HashKV of the db file.
    pub hashkv: Option<HashKv>,
    /// The HashKV after the WAL is applied.
    pub served_hashkv: Option<HashKv>,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Resolved>,
    /// The membership.
    pub members: Vec<ListedMember>,
    /// The IDs of removed members. They can never join again.
    pub removed_members: Vec<Hex>,
    /// The leases.
    pub leases: Vec<LeaseFacts>,
    /// Whether authentication is on.
    pub auth_enabled: bool,
    /// The revision of users and roles.
    pub auth_revision: u64,
    /// The users.
    pub users: Vec<UserFacts>,
    /// The roles.
    pub roles: Vec<RoleFacts<'a>>,
    /// Active alarms.
    pub alarms: Vec<AlarmFacts>,
    /// The encryption keys that an API server needs to read this data.
    pub encryption: Vec<EncryptionFacts>,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
    pub missing: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LogFacts {
    /// The number of WAL files.
    pub segments: usize,
    /// The oldest entry; null if there is none.
    pub first_index: Option<u64>,
    /// The newest raft snapshot.
    pub snapshot_index: u64,
    /// The last entry known to be committed.
    pub commit_index: u64,
    /// The last entry.
    pub last_index: u64,
    /// The newest raft term.
    pub term: u64,
    /// The member that this member voted for in that term.
    pub vote: Option<Hex>,
}

/// In the format of `etcdutl snapshot status`.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The CRC-32C of all buckets.
    pub hash: u32,
    /// The revision of the last key version.
    pub revision: i64,
    /// Equal to `rows` up to 3.5 and to `liveKeys` from 3.6, as in etcdutl of the version that wrote the file.
    pub total_key: usize,
    /// The size in bytes.
    pub total_size: u64,
    /// The storage version; empty if there is none.
    pub version: String,
    /// Records in all buckets.
    pub rows: usize,
    /// Live keys in the file.
    pub live_keys: usize,
}

/// In the format of `etcdutl hashkv`.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "inspect.hashkv")]
pub struct HashKv {
    /// The hash.
    pub hash: u32,
    /// The revision that it is for.
    pub hash_revision: i64,
    /// -1 if never compacted.
    pub compact_revision: i64,
}

#[derive(Serialize, JsonSchema)]
pub struct LeaseFacts {
    /// The lease.
    pub id: Hex,
    /// Seconds, as granted.
    pub ttl: i64,
    /// How many keys are attached to it.
    pub keys: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct UserFacts {
    /// The user.
    pub name: String,
    /// Its roles.
    pub roles: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct RoleFacts<'a> {
    /// The role.
    pub name: String,
    /// What it may do.
    pub permissions: Vec<PermissionFacts<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub struct PermissionFacts<'a> {
    /// What it allows.
    pub access: Access,
    #[serde(flatten)]
    pub key: named::Key<'a>,
    #[serde(flatten)]
    pub range_end: named::RangeEnd<'a>,
}

#[derive(Serialize, JsonSchema)]
pub struct AlarmFacts {
    /// Its kind.
    pub alarm: AlarmKind,
    /// Who raised it.
    pub member_id: Hex,
}

/// An encryption key that the API server needs after a restore of this data.
#[derive(Serialize, JsonSchema)]
pub struct EncryptionFacts {
    /// Such as aescbc.
    pub provider: String,
    /// As in the encryption configuration.
    pub key_name: String,
    /// How many live values need it.
    pub values: u64,
}
