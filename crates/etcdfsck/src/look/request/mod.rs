//! What a log entry asks for, described once for both text and JSON. No password or token ever enters a description.

mod describe;
mod text;

use std::ops::Not;

use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_format::mvcc::KeyRange;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;

use super::fields::{Access, AlarmKind};

const MASK: &str = "***";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Put,
    Delete,
    Txn,
    Compact,
    Lease,
    Alarm,
    Auth,
    /// Membership, member attributes and cluster versions
    Member,
    V2,
    /// A request that is in the WAL but changes nothing
    Read,
    /// A new leader's first entry
    Empty,
    #[default]
    Unknown,
}

/// A request, or a part of one. Only the fields that apply are present.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "wal.request")]
pub struct Description<'a> {
    #[serde(skip)]
    pub kind: Kind,
    /// Such as put, txn, lease-grant, user-add or member-add; in a compare, its relation.
    operation: &'static str,
    /// The kind of alarm.
    #[serde(skip_serializing_if = "Option::is_none")]
    alarm: Option<AlarmKind>,
    /// The member that the request is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    member_id: Option<Hex>,
    #[serde(flatten)]
    name: Option<named::MemberName<'a>>,
    /// The same, from a change of membership.
    #[serde(rename = "name", skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    new_name: Option<String>,
    #[serde(flatten)]
    user: Option<named::User<'a>>,
    #[serde(flatten)]
    role: Option<named::Role<'a>>,
    /// What a permission allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Access>,
    #[serde(flatten)]
    path: Option<named::Path<'a>>,
    #[serde(flatten)]
    key: Option<named::Key<'a>>,
    #[serde(flatten)]
    range_end: Option<named::RangeEnd<'a>>,
    /// The size of the value in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<usize>,
    #[serde(flatten)]
    value: Option<named::Value<'a>>,
    #[serde(flatten)]
    prev_value: Option<named::PrevValue<'a>>,
    /// v2: the index that the key must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_index: Option<i64>,
    #[serde(flatten)]
    cluster_version: Option<named::Version<'a>>,
    /// In a compare, the version of a key. Otherwise a version of etcd.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "number_or_text")]
    version: Option<Version<'a>>,
    /// The revision that a compare tests.
    #[serde(skip_serializing_if = "Option::is_none")]
    create_revision: Option<i64>,
    /// The revision that a compare tests.
    #[serde(skip_serializing_if = "Option::is_none")]
    mod_revision: Option<i64>,
    /// The revision of a compaction or read.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<i64>,
    /// The lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<Hex>,
    /// Seconds granted.
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<i64>,
    /// Seconds left.
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining_ttl: Option<i64>,
    /// The member's peer URLs.
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_urls: Option<Vec<String>>,
    /// The member's client URLs.
    #[serde(skip_serializing_if = "Option::is_none")]
    client_urls: Option<&'a [String]>,
    /// Always masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("const" = MASK))]
    password: Option<&'static str>,
    /// Always masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("const" = MASK))]
    credentials: Option<&'static str>,
    /// v2: when the key expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
    /// v2: the time up to which keys expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    /// The protobuf field of an unknown request.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<u32>,
    /// The put keeps the value.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    ignore_value: bool,
    /// The put keeps the lease.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    ignore_lease: bool,
    /// The downgrade begins.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    enabled: bool,
    /// v2: only if the key exists.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    must_exist: bool,
    /// v2: only if the key does not exist.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    must_not_exist: bool,
    /// v2: a directory.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    dir: bool,
    /// v2: includes everything below the key.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    recursive: bool,
    /// v2: only the TTL changes.
    #[serde(skip_serializing_if = "Not::not")]
    #[schemars(extend("const" = true))]
    refresh: bool,
    /// A transaction's compares.
    #[serde(rename = "if", skip_serializing_if = "Vec::is_empty")]
    compares: Vec<Description<'a>>,
    /// The transaction's operations if all compares are true.
    #[serde(rename = "then", skip_serializing_if = "Vec::is_empty")]
    success: Vec<Description<'a>>,
    /// The transaction's operations if a compare is false.
    #[serde(rename = "else", skip_serializing_if = "Vec::is_empty")]
    failure: Vec<Description<'a>>,
    /// The parts of a lease checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    leases: Option<Vec<Description<'a>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Version<'a> {
    OfKey(i64),
    OfEtcd(&'a str),
}

fn number_or_text(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["integer", "string"]})
}

impl Description<'_> {
    /// Whether it is of this kind, or is a transaction with such an operation in either branch.
    pub fn has_kind(&self, kind: Kind) -> bool {
        let mut operations = self.success.iter().chain(&self.failure);
        self.kind == kind || (kind != Kind::Read && operations.any(|operation| operation.has_kind(kind)))
    }

    /// Whether it names a key that begins with `prefix`, or a range that can hold one.
    pub fn touches(&self, prefix: &[u8]) -> bool {
        if let Some(named::Key(key)) = self.key {
            let end = self.range_end.map_or(&[][..], |named::RangeEnd(end)| end);
            return key.starts_with(prefix) || KeyRange { key, end }.contains(prefix);
        }
        self.compares.iter().chain(&self.success).chain(&self.failure).any(|part| part.touches(prefix))
    }
}
