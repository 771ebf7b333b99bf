//! What a log entry asks for, described once for both text and JSON. No password or token ever enters a description.

use std::fmt;

use etcdfsck_check::words::{defuse, escape, quote};
use etcdfsck_format::Message;
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, Entry, EntryType};
use etcdfsck_format::request::{AuthChange, Compare, Delete, Operand, Operation, Put, Relation, Request, Txn};
use etcdfsck_format::schema::{Alarm, MemberRecord, Permission};
use etcdfsck_format::v2::V2Request;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::listing::Bytes;

const MASK: &str = "***";

/// What `wal --kind` selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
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
    /// Logged, but changes nothing
    Read,
    /// A new leader's first entry
    Empty,
    Unknown,
}

pub struct Description<'a> {
    pub kind: Kind,
    operation: &'static str,
    details: Vec<(&'static str, Detail<'a>)>,
}

enum Detail<'a> {
    Name(&'a [u8]),
    /// Unlike a name, never cut short.
    Value(&'a [u8]),
    Number(i64),
    Text(String),
    Urls(Vec<String>),
    Flag,
    List(Vec<Description<'a>>),
}

impl<'a> Description<'a> {
    fn new(kind: Kind, operation: &'static str) -> Self {
        Self { kind, operation, details: Vec::new() }
    }

    fn with(self, name: &'static str, detail: Detail<'a>) -> Self {
        self.with_if(true, name, || detail)
    }

    fn with_if(mut self, applies: bool, name: &'static str, detail: impl FnOnce() -> Detail<'a>) -> Self {
        self.details.extend(applies.then(|| (name, detail())));
        self
    }

    fn name(self, field: &'static str, name: &'a [u8]) -> Self {
        self.with(field, Detail::Name(name))
    }

    fn text(self, field: &'static str, text: impl ToString) -> Self {
        self.with(field, Detail::Text(text.to_string()))
    }

    fn id(self, field: &'static str, id: impl fmt::LowerHex) -> Self {
        self.text(field, format_args!("{id:x}"))
    }

    fn flag(self, field: &'static str, is_set: bool) -> Self {
        self.with_if(is_set, field, || Detail::Flag)
    }

    fn range(self, range: KeyRange<'a>) -> Self {
        self.name("key", range.key).with_if(!range.end.is_empty(), "range_end", || Detail::Name(range.end))
    }

    fn value(self, value: &'a [u8], is_shown: bool) -> Self {
        self.with("size", Detail::Number(value.len() as i64)).with_if(is_shown, "value", || Detail::Value(value))
    }

    /// Whether it is of this kind, or is a transaction with such an operation in either branch.
    pub fn has_kind(&self, kind: Kind) -> bool {
        let in_branch = |(name, detail): &(&str, Detail<'_>)| matches!(detail, Detail::List(list) if *name != "if" && kind != Kind::Read && list.iter().any(|inner| inner.has_kind(kind)));
        self.kind == kind || self.details.iter().any(in_branch)
    }

    /// Whether it names a key that begins with `prefix`, or a range that can hold one.
    pub fn touches(&self, prefix: &[u8]) -> bool {
        let name = |wanted: &str| {
            self.details.iter().find_map(|(name, detail)| match detail {
                Detail::Name(bytes) if *name == wanted => Some(*bytes),
                _ => None,
            })
        };
        let nested = |(_, detail): &(&str, Detail<'_>)| matches!(detail, Detail::List(list) if list.iter().any(|inner| inner.touches(prefix)));
        let range = name("key").map(|key| KeyRange { key, end: name("range_end").unwrap_or_default() });
        range.is_some_and(|range| range.key.starts_with(prefix) || range.contains(prefix))
            || self.details.iter().any(nested)
    }

    pub fn unknown() -> Self {
        Self::new(Kind::Unknown, "unknown")
    }

    pub fn of(entry: &Entry<'_>, request: &'a Request<'a>, values: bool) -> Self {
        match (entry.kind, request) {
            (EntryType::ConfChange, _) => {
                ConfChange::decode(entry.data).map_or(Self::unknown(), |change| conf_change(&change))
            }
            (EntryType::ConfChangeV2, _) => Self::new(Kind::Member, "conf-change-v2"),
            (_, Request::Empty) if entry.data.is_empty() => Self::new(Kind::Empty, "new-leader"),
            (_, Request::Empty) => Self::unknown(),
            (_, Request::Unknown(field)) => Self::unknown().with("field", Detail::Number((*field).into())),
            (_, Request::V2(request)) => v2(request, values),
            (_, Request::Put(request)) => put(request, values),
            (_, Request::Delete(request)) => delete(request),
            (_, Request::Txn(request)) => txn(request, values),
            (_, Request::Compact(revision)) => {
                Self::new(Kind::Compact, "compact").with("revision", Detail::Number(*revision))
            }
            (_, Request::LeaseGrant(lease)) => {
                Self::new(Kind::Lease, "lease-grant").id("lease", lease.id).with("ttl", Detail::Number(lease.ttl))
            }
            (_, Request::LeaseRevoke(id)) => Self::new(Kind::Lease, "lease-revoke").id("lease", id),
            (_, Request::LeaseCheckpoint(leases)) => {
                let list = leases.iter().map(|lease| {
                    Self::new(Kind::Lease, "checkpoint")
                        .id("lease", lease.id)
                        .with("remaining_ttl", Detail::Number(lease.remaining_ttl))
                });
                Self::new(Kind::Lease, "lease-checkpoint").with("leases", Detail::List(list.collect()))
            }
            (_, Request::AlarmSet(request)) => alarm("alarm-raise", request),
            (_, Request::AlarmClear(request)) => alarm("alarm-clear", request),
            (_, Request::Auth(change)) => auth(change),
            (_, Request::ClusterVersion(version)) => {
                Self::new(Kind::Member, "cluster-version").name("version", version)
            }
            (_, Request::MemberAttributes(set)) => Self::new(Kind::Member, "member-publish")
                .id("member_id", set.member_id)
                .name("name", set.attributes.name.as_bytes())
                .with("client_urls", Detail::Urls(set.attributes.client_urls.clone())),
            (_, Request::Downgrade(downgrade)) => Self::new(Kind::Member, "downgrade")
                .text("version", &downgrade.target_version)
                .flag("enabled", downgrade.enabled),
            (_, Request::Read(name @ "authenticate")) => Self::new(Kind::Auth, name).text("credentials", MASK),
            (_, Request::Read(name)) => Self::new(Kind::Read, name),
        }
    }
}

fn put<'a>(put: &Put<'a>, values: bool) -> Description<'a> {
    let description = Description::new(Kind::Put, "put").name("key", put.key);
    let description = if put.ignore_value { description } else { description.value(put.value, values) };
    let description = if put.lease == 0 { description } else { description.id("lease", put.lease) };
    description.flag("ignore_value", put.ignore_value).flag("ignore_lease", put.ignore_lease)
}

fn delete<'a>(delete: &Delete<'a>) -> Description<'a> {
    Description::new(Kind::Delete, "delete").range(delete.range)
}

fn txn<'a>(request: &Txn<'a>, values: bool) -> Description<'a> {
    let operation = |operation: &Operation<'a>| match operation {
        Operation::Get(get) => {
            Description::new(Kind::Read, "get")
                .range(get.range)
                .with_if(get.revision != 0, "revision", || Detail::Number(get.revision))
        }
        Operation::Put(request) => put(request, values),
        Operation::Delete(request) => delete(request),
        Operation::Txn(request) => txn(request, values),
    };
    let branch = |operations: &[Operation<'a>]| Detail::List(operations.iter().map(operation).collect());
    let compares = || Detail::List(request.compares.iter().map(|request| compare(request, values)).collect());
    Description::new(Kind::Txn, "txn")
        .with_if(!request.compares.is_empty(), "if", compares)
        .with_if(!request.success.is_empty(), "then", || branch(&request.success))
        .with_if(!request.failure.is_empty(), "else", || branch(&request.failure))
}

fn compare<'a>(compare: &Compare<'a>, values: bool) -> Description<'a> {
    let relation = match compare.relation {
        Relation::Equal => "equal",
        Relation::Greater => "greater",
        Relation::Less => "less",
        Relation::NotEqual => "not-equal",
        Relation::Any => "any",
    };
    let description = Description::new(Kind::Read, relation).range(compare.range);
    match compare.operand {
        Operand::Version(number) => description.with("version", Detail::Number(number)),
        Operand::CreateRevision(number) => description.with("create_revision", Detail::Number(number)),
        Operand::ModRevision(number) => description.with("mod_revision", Detail::Number(number)),
        Operand::Value(value) => description.value(value, values),
        Operand::Lease(lease) => description.id("lease", lease),
        Operand::Unknown => description,
    }
}

fn alarm(operation: &'static str, alarm: &Alarm) -> Description<'static> {
    Description::new(Kind::Alarm, operation).text("alarm", alarm.name()).id("member_id", alarm.member_id)
}

fn auth<'a>(change: &'a AuthChange<'a>) -> Description<'a> {
    let new = |operation| Description::new(Kind::Auth, operation);
    match change {
        AuthChange::Enable => new("auth-enable"),
        AuthChange::Disable => new("auth-disable"),
        AuthChange::AddUser { user, .. } => new("user-add").name("user", user).text("password", MASK),
        AuthChange::DeleteUser { user } => new("user-delete").name("user", user),
        AuthChange::ChangePassword { user, .. } => new("user-passwd").name("user", user).text("password", MASK),
        AuthChange::GrantRole { user, role } => new("user-grant-role").name("user", user).name("role", role),
        AuthChange::RevokeRole { user, role } => new("user-revoke-role").name("user", user).name("role", role),
        AuthChange::AddRole { role } => new("role-add").name("role", role),
        AuthChange::DeleteRole { role } => new("role-delete").name("role", role),
        AuthChange::GrantPermission { role, permission } => new("role-grant-permission")
            .name("role", role)
            .text("access", access_name(permission))
            .range(KeyRange { key: &permission.key, end: &permission.range_end }),
        AuthChange::RevokePermission { role, range } => new("role-revoke-permission").name("role", role).range(*range),
    }
}

pub fn access_name(permission: &Permission) -> &'static str {
    match permission.access {
        Permission::READ => "read",
        Permission::WRITE => "write",
        _ => "readwrite",
    }
}

fn conf_change(change: &ConfChange) -> Description<'static> {
    let member: MemberRecord =
        serde_json::from_slice(change.context.as_deref().unwrap_or_default()).unwrap_or_default();
    let operation = match ConfChangeType::try_from(change.change) {
        Ok(ConfChangeType::AddNode) if member.is_promote => "member-promote",
        Ok(ConfChangeType::AddNode) => "member-add",
        Ok(ConfChangeType::AddLearnerNode) => "member-add-learner",
        Ok(ConfChangeType::RemoveNode) => "member-remove",
        Ok(ConfChangeType::UpdateNode) => "member-update",
        Err(_) => return Description::unknown(),
    };
    Description::new(Kind::Member, operation)
        .id("member_id", change.node_id)
        .with_if(!member.name.is_empty(), "name", || Detail::Text(member.name))
        .with_if(!member.peer_urls.is_empty(), "peer_urls", || Detail::Urls(member.peer_urls))
}

/// Clients' keys lie under `/1`. etcd keeps the membership under `/0`, and v2 users with their passwords under `/2`.
fn v2(request: &V2Request, values: bool) -> Description<'_> {
    let operation = match request.method.as_str() {
        "PUT" => "v2-put",
        "POST" => "v2-post",
        "DELETE" => "v2-delete",
        "QGET" => "v2-get",
        "SYNC" => return Description::new(Kind::V2, "v2-expire").text("time", time(request.time)),
        _ => "v2-unknown",
    };
    let (description, values) = match request.path.as_slice() {
        [b'/', b'0', b'/', ..] => (Description::new(Kind::Member, operation).name("path", &request.path), true),
        [b'/', b'1', key @ ..] => (Description::new(Kind::V2, operation).name("key", key), values),
        path => (Description::new(Kind::Auth, operation).name("path", path), false),
    };
    let has_value = matches!(request.method.as_str(), "PUT" | "POST") && !request.dir;
    (if has_value { description.value(&request.value, values) } else { description })
        .with_if(values && !request.prev_value.is_empty(), "prev_value", || Detail::Value(&request.prev_value))
        .with_if(request.prev_index != 0, "prev_index", || Detail::Number(request.prev_index.cast_signed()))
        .with_if(request.expiration > 0, "expires", || Detail::Text(time(request.expiration)))
        .flag("must_exist", request.prev_exist == Some(true))
        .flag("must_not_exist", request.prev_exist == Some(false))
        .flag("dir", request.dir)
        .flag("recursive", request.recursive)
        .flag("refresh", request.refresh == Some(true))
}

fn time(nanoseconds: i64) -> String {
    jiff::Timestamp::from_nanosecond(nanoseconds.into()).map(|time| format!("{time:.3}")).unwrap_or_default()
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.operation)?;
        for (name, detail) in &self.details {
            match detail {
                Detail::Name(key) if *name == "key" => write!(formatter, " {}", quote(key))?,
                Detail::Name(bytes) => write!(formatter, " {name}={}", quote(bytes))?,
                Detail::Value(bytes) => write!(formatter, " {name}=\"{}\"", escape(bytes))?,
                Detail::Number(number) => write!(formatter, " {name}={number}")?,
                Detail::Text(text) => write!(formatter, " {name}={}", defuse(text))?,
                Detail::Urls(urls) => write!(formatter, " {name}={}", defuse(&urls.join(",")))?,
                Detail::Flag => write!(formatter, " {name}")?,
                Detail::List(list) => {
                    for (position, inner) in list.iter().enumerate() {
                        if position == 0 {
                            write!(formatter, " {name} [{inner}")?
                        } else {
                            write!(formatter, ", {inner}")?
                        }
                    }
                    formatter.write_str(if list.is_empty() { "" } else { "]" })?;
                }
            }
        }
        Ok(())
    }
}

impl Serialize for Description<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("operation", self.operation)?;
        for (name, detail) in &self.details {
            match detail {
                Detail::Name(bytes) | Detail::Value(bytes) => Bytes(name, bytes).add_to(&mut map)?,
                Detail::Number(number) => map.serialize_entry(name, number)?,
                Detail::Text(text) => map.serialize_entry(name, text)?,
                Detail::Urls(urls) => map.serialize_entry(name, urls)?,
                Detail::Flag => map.serialize_entry(name, &true)?,
                Detail::List(list) => map.serialize_entry(name, list)?,
            }
        }
        map.end()
    }
}
