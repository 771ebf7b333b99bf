//! What `inspect` reports, in the shape of its JSON.

use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::Resolved;
use etcdfsck_source::Kind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::documents::members::ListedMember;
use crate::look::fields::{Access, AlarmKind};

/// Revision, keys, leases, users and alarms are those after a restart. `snapshot_status` and `hashkv` are the file's.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "inspect.member")]
pub struct Inspection<'a> {
    /// The path or endpoint, as given.
    pub path: String,
    /// What the path turned out to be.
    pub kind: Kind,
    /// Null where it is not stored.
    pub cluster_id: Option<Hex>,
    /// Null where it is not stored.
    pub member_id: Option<Hex>,
    /// The release of etcd whose view is given.
    pub assumed_version: String,
    /// As stored.
    pub cluster_version: Option<String>,
    /// As stored, since 3.6.
    pub storage_version: Option<String>,
    /// The target of a downgrade under way.
    pub downgrade_to: Option<&'a str>,
    /// Null without a log.
    pub log: Option<LogFacts>,
    /// The last entry that the backend has applied.
    pub consistent_index: Option<u64>,
    /// As served after a restart.
    pub revision: i64,
    /// 0 if never compacted.
    pub compact_revision: i64,
    /// Live keys.
    pub keys: usize,
    /// Keys in the v2 store.
    pub v2_keys: usize,
    /// Spelled as by `etcdutl snapshot status`; null without a sound backend.
    pub snapshot_status: Option<Status>,
    /// Of the file.
    pub hashkv: Option<HashKv>,
    /// With the log applied.
    pub served_hashkv: Option<HashKv>,
    /// What `--at` came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Resolved>,
    /// The membership.
    pub members: Vec<ListedMember>,
    /// IDs that may never return.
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
    /// The keys that an API server needs to read this data.
    pub encryption: Vec<EncryptionFacts>,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
    pub missing: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LogFacts {
    /// How many files it has.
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
    /// Whom it voted for in that term.
    pub vote: Option<Hex>,
}

/// Spelled as by `etcdutl snapshot status`.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The CRC-32C of all buckets.
    pub hash: u32,
    /// Of the last row.
    pub revision: i64,
    /// `rows` up to 3.5 and `liveKeys` since, as the etcdutl of the file's own series has it.
    pub total_key: usize,
    /// Bytes.
    pub total_size: u64,
    /// The storage version; empty if there is none.
    pub version: String,
    /// Records in all buckets.
    pub rows: usize,
    /// Live keys in the file.
    pub live_keys: usize,
}

/// Spelled as by `etcdutl hashkv`.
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
    /// How many keys it holds.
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

/// A key of the API server's that a restore of this data needs.
#[derive(Serialize, JsonSchema)]
pub struct EncryptionFacts {
    /// Such as aescbc.
    pub provider: String,
    /// As in the encryption configuration.
    pub key_name: String,
    /// How many live values need it.
    pub values: u64,
}
