//! Describes each kind of request.

use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_format::Message;
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, Entry, EntryType};
use etcdfsck_format::request::{AuthChange, Compare, Delete, Operand, Operation, Put, Relation, Request, Txn};
use etcdfsck_format::schema::{Alarm, MemberRecord};
use etcdfsck_format::v2::V2Request;
use etcdfsck_model::log::Logged;

use super::{Description, Kind, MASK, Version};
use crate::look::fields::{Access, AlarmKind, lease_id};

impl<'a> Description<'a> {
    pub fn of(logged: &Logged<'_>, request: &'a Request<'a>, values: bool) -> Self {
        match request {
            Request::Empty => without_request(&logged.entry()),
            Request::Unknown(field) => Self { field: Some(*field), ..unknown() },
            Request::V2(request) => v2(request, values),
            Request::Put(request) => put(request, values),
            Request::Delete(request) => delete(request),
            Request::Txn(request) => txn(request, values),
            Request::Compact(revision) => Self { revision: Some(*revision), ..new(Kind::Compact, "compact") },
            Request::LeaseGrant(grant) => Self { ttl: Some(grant.ttl), ..lease("lease-grant", grant.id) },
            Request::LeaseRevoke(id) => lease("lease-revoke", *id),
            Request::LeaseCheckpoint(checkpoints) => {
                let parts = checkpoints
                    .iter()
                    .map(|part| Self { remaining_ttl: Some(part.remaining_ttl), ..lease("checkpoint", part.id) });
                Self { leases: Some(parts.collect()), ..new(Kind::Lease, "lease-checkpoint") }
            }
            Request::AlarmSet(request) => alarm("alarm-raise", request),
            Request::AlarmClear(request) => alarm("alarm-clear", request),
            Request::Auth(change) => auth(change),
            Request::ClusterVersion(version) => {
                Self { cluster_version: Some(named::Version(version)), ..new(Kind::Member, "cluster-version") }
            }
            Request::MemberAttributes(set) => Self {
                member_id: Some(Hex(set.member_id)),
                name: Some(named::MemberName(set.attributes.name.as_bytes())),
                client_urls: Some(&set.attributes.client_urls),
                ..new(Kind::Member, "member-publish")
            },
            Request::Downgrade(downgrade) => Self {
                version: Some(Version::OfEtcd(&downgrade.target_version)),
                enabled: downgrade.enabled,
                ..new(Kind::Member, "downgrade")
            },
            Request::Read(name @ "authenticate") => Self { credentials: Some(MASK), ..new(Kind::Auth, name) },
            Request::Read(name) => new(Kind::Read, name),
        }
    }

    fn with_range(mut self, range: KeyRange<'a>) -> Self {
        self.key = Some(named::Key(range.key));
        if !range.end.is_empty() {
            self.range_end = Some(named::RangeEnd(range.end));
        }
        self
    }

    fn set_value(&mut self, value: &'a [u8], is_shown: bool) {
        self.size = Some(value.len());
        if is_shown {
            self.value = Some(named::Value(value));
        }
    }
}

fn without_request<'a>(entry: &Entry<'_>) -> Description<'a> {
    match entry.kind {
        EntryType::ConfChange => ConfChange::decode(entry.data).map_or(unknown(), |change| conf_change(&change)),
        EntryType::ConfChangeV2 => new(Kind::Member, "conf-change-v2"),
        EntryType::Normal if entry.data.is_empty() => new(Kind::Empty, "new-leader"),
        EntryType::Normal => unknown(),
    }
}

fn new<'a>(kind: Kind, operation: &'static str) -> Description<'a> {
    Description { kind, operation, ..Description::default() }
}

fn unknown<'a>() -> Description<'a> {
    new(Kind::Unknown, "unknown")
}

fn put<'a>(put: &Put<'a>, values: bool) -> Description<'a> {
    let mut description = Description {
        key: Some(named::Key(put.key)),
        lease: lease_id(put.lease),
        ignore_value: put.ignore_value,
        ignore_lease: put.ignore_lease,
        ..new(Kind::Put, "put")
    };
    if !put.ignore_value {
        description.set_value(put.value, values);
    }
    description
}

fn delete<'a>(delete: &Delete<'a>) -> Description<'a> {
    new(Kind::Delete, "delete").with_range(delete.range)
}

fn txn<'a>(request: &Txn<'a>, values: bool) -> Description<'a> {
    Description {
        compares: request.compares.iter().map(|part| compare(part, values)).collect(),
        success: request.success.iter().map(|part| operation(part, values)).collect(),
        failure: request.failure.iter().map(|part| operation(part, values)).collect(),
        ..new(Kind::Txn, "txn")
    }
}

fn operation<'a>(operation: &Operation<'a>, values: bool) -> Description<'a> {
    match operation {
        Operation::Get(get) => Description {
            revision: (get.revision != 0).then_some(get.revision),
            ..new(Kind::Read, "get").with_range(get.range)
        },
        Operation::Put(request) => put(request, values),
        Operation::Delete(request) => delete(request),
        Operation::Txn(request) => txn(request, values),
    }
}

fn compare<'a>(compare: &Compare<'a>, values: bool) -> Description<'a> {
    let relation = match compare.relation {
        Relation::Equal => "equal",
        Relation::Greater => "greater",
        Relation::Less => "less",
        Relation::NotEqual => "not-equal",
        Relation::Any => "any",
    };
    let mut description = new(Kind::Read, relation).with_range(compare.range);
    match compare.operand {
        Operand::Version(number) => description.version = Some(Version::OfKey(number)),
        Operand::CreateRevision(number) => description.create_revision = Some(number),
        Operand::ModRevision(number) => description.mod_revision = Some(number),
        Operand::Value(value) => description.set_value(value, values),
        Operand::Lease(id) => description.lease = Some(Hex(id.cast_unsigned())),
        Operand::Unknown => {}
    }
    description
}

fn lease<'a>(operation: &'static str, id: i64) -> Description<'a> {
    Description { lease: Some(Hex(id.cast_unsigned())), ..new(Kind::Lease, operation) }
}

fn alarm<'a>(operation: &'static str, alarm: &Alarm) -> Description<'a> {
    Description {
        alarm: Some(AlarmKind::of(alarm)),
        member_id: Some(Hex(alarm.member_id)),
        ..new(Kind::Alarm, operation)
    }
}

fn auth<'a>(change: &'a AuthChange<'a>) -> Description<'a> {
    let of_user = |operation, user| Description { user: Some(named::User(user)), ..new(Kind::Auth, operation) };
    let of_role = |operation, role| Description { role: Some(named::Role(role)), ..new(Kind::Auth, operation) };
    let of_both = |operation, user, role| Description { role: Some(named::Role(role)), ..of_user(operation, user) };
    match change {
        AuthChange::Enable => new(Kind::Auth, "auth-enable"),
        AuthChange::Disable => new(Kind::Auth, "auth-disable"),
        AuthChange::AddUser { user, .. } => Description { password: Some(MASK), ..of_user("user-add", user) },
        AuthChange::DeleteUser { user } => of_user("user-delete", user),
        AuthChange::ChangePassword { user, .. } => Description { password: Some(MASK), ..of_user("user-passwd", user) },
        AuthChange::GrantRole { user, role } => of_both("user-grant-role", user, role),
        AuthChange::RevokeRole { user, role } => of_both("user-revoke-role", user, role),
        AuthChange::AddRole { role } => of_role("role-add", role),
        AuthChange::DeleteRole { role } => of_role("role-delete", role),
        AuthChange::GrantPermission { role, permission } => {
            let range = KeyRange { key: &permission.key, end: &permission.range_end };
            Description {
                access: Some(Access::of(permission)),
                ..of_role("role-grant-permission", role).with_range(range)
            }
        }
        AuthChange::RevokePermission { role, range } => of_role("role-revoke-permission", role).with_range(*range),
    }
}

fn conf_change<'a>(change: &ConfChange) -> Description<'a> {
    let member: MemberRecord =
        serde_json::from_slice(change.context.as_deref().unwrap_or_default()).unwrap_or_default();
    let operation = match ConfChangeType::try_from(change.change) {
        Ok(ConfChangeType::AddNode) if member.is_promote => "member-promote",
        Ok(ConfChangeType::AddNode) => "member-add",
        Ok(ConfChangeType::AddLearnerNode) => "member-add-learner",
        Ok(ConfChangeType::RemoveNode) => "member-remove",
        Ok(ConfChangeType::UpdateNode) => "member-update",
        Err(_) => return unknown(),
    };
    Description {
        member_id: Some(Hex(change.node_id)),
        new_name: (!member.name.is_empty()).then_some(member.name),
        peer_urls: (!member.peer_urls.is_empty()).then_some(member.peer_urls),
        ..new(Kind::Member, operation)
    }
}

/// Clients' keys lie under `/1`. etcd keeps the membership under `/0`, and v2 users with their passwords under `/2`.
fn v2(request: &V2Request, values: bool) -> Description<'_> {
    let operation = match request.method.as_str() {
        "PUT" => "v2-put",
        "POST" => "v2-post",
        "DELETE" => "v2-delete",
        "QGET" => "v2-get",
        "SYNC" => return Description { time: Some(time(request.time)), ..new(Kind::V2, "v2-expire") },
        _ => "v2-unknown",
    };
    let path = Some(named::Path(&request.path));
    let (mut description, values) = match request.path.as_slice() {
        [b'/', b'0', b'/', ..] => (Description { path, ..new(Kind::Member, operation) }, true),
        [b'/', b'1', key @ ..] => (Description { key: Some(named::Key(key)), ..new(Kind::V2, operation) }, values),
        _ => (Description { path, ..new(Kind::Auth, operation) }, false),
    };
    if matches!(request.method.as_str(), "PUT" | "POST") && !request.dir {
        description.set_value(&request.value, values);
    }
    if values && !request.prev_value.is_empty() {
        description.prev_value = Some(named::PrevValue(&request.prev_value));
    }
    Description {
        prev_index: (request.prev_index != 0).then_some(request.prev_index.cast_signed()),
        expires: (request.expiration > 0).then(|| time(request.expiration)),
        must_exist: request.prev_exist == Some(true),
        must_not_exist: request.prev_exist == Some(false),
        dir: request.dir,
        recursive: request.recursive,
        refresh: request.refresh == Some(true),
        ..description
    }
}

fn time(nanoseconds: i64) -> String {
    jiff::Timestamp::from_nanosecond(nanoseconds.into()).map(|time| format!("{time:.3}")).unwrap_or_default()
}
