//! What `inspect` reports, in the shape of its JSON.

use etcdfsck_source::Kind;
use serde::Serialize;

use crate::look::listing::Bytes;

/// Revision, keys, leases, users and alarms are those after a restart. `snapshot_status` and `hashkv` are the file's.
#[derive(Serialize)]
pub struct Inspection<'a> {
    pub path: String,
    pub kind: Kind,
    pub cluster_id: Option<String>,
    pub member_id: Option<String>,
    pub assumed_version: String,
    pub cluster_version: Option<String>,
    pub storage_version: Option<String>,
    pub downgrade_to: Option<&'a str>,
    pub log: Option<LogFacts>,
    pub consistent_index: Option<u64>,
    pub revision: i64,
    pub compact_revision: i64,
    pub keys: usize,
    pub v2_keys: usize,
    pub snapshot_status: Option<Status>,
    pub hashkv: Option<HashKv>,
    pub served_hashkv: Option<HashKv>,
    pub members: Vec<MemberFacts>,
    pub removed_members: Vec<String>,
    pub leases: Vec<LeaseFacts>,
    pub auth_enabled: bool,
    pub auth_revision: u64,
    pub users: Vec<UserFacts>,
    pub roles: Vec<RoleFacts<'a>>,
    pub alarms: Vec<AlarmFacts>,
    pub encryption: Vec<EncryptionFacts>,
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub struct LogFacts {
    pub segments: usize,
    pub first_index: Option<u64>,
    pub snapshot_index: u64,
    pub commit_index: u64,
    pub last_index: u64,
    pub term: u64,
    pub vote: Option<String>,
}

/// Spelled as by `etcdutl snapshot status`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub hash: u32,
    pub revision: i64,
    /// `rows` up to 3.5 and `live_keys` since, as the etcdutl of the file's own series has it.
    pub total_key: usize,
    pub total_size: u64,
    /// The storage version; empty if there is none.
    pub version: String,
    pub rows: usize,
    pub live_keys: usize,
}

/// Spelled as by `etcdutl hashkv`.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HashKv {
    pub hash: u32,
    pub hash_revision: i64,
    pub compact_revision: i64,
}

#[derive(Serialize)]
pub struct MemberFacts {
    pub id: String,
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub learner: bool,
}

#[derive(Serialize)]
pub struct LeaseFacts {
    pub id: String,
    pub ttl: i64,
    pub keys: usize,
}

#[derive(Serialize)]
pub struct UserFacts {
    pub name: String,
    pub roles: Vec<String>,
}

#[derive(Serialize)]
pub struct RoleFacts<'a> {
    pub name: String,
    pub permissions: Vec<PermissionFacts<'a>>,
}

#[derive(Serialize)]
pub struct PermissionFacts<'a> {
    pub access: &'static str,
    #[serde(flatten)]
    pub key: Bytes<'a>,
    #[serde(flatten)]
    pub range_end: Bytes<'a>,
}

#[derive(Serialize)]
pub struct AlarmFacts {
    pub alarm: &'static str,
    pub member_id: String,
}

/// A key of the API server's that a restore of this data needs.
#[derive(Serialize)]
pub struct EncryptionFacts {
    pub provider: String,
    pub key_name: String,
    pub values: u64,
}
