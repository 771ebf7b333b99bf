//! etcd's messages for `prost`, with the field numbers of its `.proto` files, and what each means in our types.

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::request as ours;
use etcdfsck_format::schema::{self, Permission, UserOptions};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use prost::{Message, Oneof};

use crate::{bytes, number, signed};

/// A message of scalars, and a strategy for it.
macro_rules! scalars {
    ($name:ident { $($tag:literal $field:ident: $kind:ident),+ }) => {
        #[derive(Clone, PartialEq, Message)]
        pub struct $name {
            $(#[prost($kind, tag = $tag)] pub $field: kind::$kind),+
        }

        impl $name {
            pub fn any() -> BoxedStrategy<Self> {
                ($(kind::$kind(),)+).prop_map(|($($field,)+)| Self { $($field),+ }).boxed()
            }
        }
    };
}

/// The Rust type and the strategy of each protobuf type.
#[expect(non_camel_case_types)]
mod kind {
    use proptest::prelude::*;

    pub(super) use crate::{bytes, number as uint64, signed as int64};

    pub type bytes = Vec<u8>;
    pub type uint64 = u64;
    pub type uint32 = u32;
    pub type int64 = i64;
    pub type bool = std::primitive::bool;

    pub fn uint32() -> impl Strategy<Value = u32> {
        any::<u32>()
    }

    pub fn bool() -> impl Strategy<Value = bool> {
        any::<bool>()
    }
}

scalars!(Record { "1" kind: uint64, "2" crc: uint32, "3" data: bytes });
scalars!(Entry { "1" kind: uint64, "2" term: uint64, "3" index: uint64, "4" data: bytes });
scalars!(HardState { "1" term: uint64, "2" vote: uint64, "3" commit: uint64 });
scalars!(KeyValue {
    "1" key: bytes, "2" create_revision: int64, "3" mod_revision: int64, "4" version: int64, "5" value: bytes,
    "6" lease: int64
});
scalars!(Header { "1" id: uint64, "2" user: bytes, "3" auth_revision: uint64 });
scalars!(Range { "1" key: bytes, "2" end: bytes, "3" limit: int64, "4" revision: int64, "8" keys_only: bool });
scalars!(Put {
    "1" key: bytes, "2" value: bytes, "3" lease: int64, "4" prev_kv: bool, "5" ignore_value: bool, "6" ignore_lease: bool
});
scalars!(Delete { "1" key: bytes, "2" end: bytes, "3" prev_kv: bool });
scalars!(Compaction { "1" revision: int64, "2" physical: bool });
scalars!(Grant { "1" ttl: int64, "2" id: int64 });
scalars!(Revoke { "1" id: int64 });
scalars!(Checkpoint { "1" id: int64, "2" remaining_ttl: int64 });
scalars!(Name { "1" name: bytes });
scalars!(UserRole { "1" user: bytes, "2" role: bytes });
scalars!(ChangePassword { "1" name: bytes, "2" password: bytes, "3" hashed: bytes });
scalars!(RevokePermission { "1" role: bytes, "2" key: bytes, "3" end: bytes });

#[derive(Clone, PartialEq, Message)]
pub struct Checkpoints {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Checkpoint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Alarm {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(uint64, tag = "2")]
    member_id: u64,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct AddUser {
    #[prost(bytes, tag = "1")]
    name: Vec<u8>,
    #[prost(bytes, tag = "2")]
    password: Vec<u8>,
    #[prost(message, tag = "3")]
    options: Option<UserOptions>,
    #[prost(bytes, tag = "4")]
    hashed: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GrantPermission {
    #[prost(bytes, tag = "1")]
    role: Vec<u8>,
    #[prost(message, required, tag = "2")]
    permission: Permission,
}

#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = "1")]
    result: i32,
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(oneof = "Operand", tags = "4, 5, 6, 7, 8")]
    operand: Option<Operand>,
    #[prost(bytes, tag = "64")]
    end: Vec<u8>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Operand {
    #[prost(int64, tag = "4")]
    Version(i64),
    #[prost(int64, tag = "5")]
    Create(i64),
    #[prost(int64, tag = "6")]
    Mod(i64),
    #[prost(bytes, tag = "7")]
    Value(Vec<u8>),
    #[prost(int64, tag = "8")]
    Lease(i64),
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    compares: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Step>,
    #[prost(message, repeated, tag = "3")]
    failure: Vec<Step>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(oneof = "Operation", tags = "1, 2, 3, 4")]
    operation: Option<Operation>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Operation {
    #[prost(message, tag = "1")]
    Range(Range),
    #[prost(message, tag = "2")]
    Put(Put),
    #[prost(message, tag = "3")]
    Delete(Delete),
    #[prost(message, tag = "4")]
    Txn(Txn),
}

/// `InternalRaftRequest`, of whose requests etcd sets one.
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(
        oneof = "Request",
        tags = "4, 5, 6, 7, 8, 9, 10, 11, 1000, 1011, 1100, 1101, 1103, 1104, 1105, 1200, 1201, 1203, 1204, 1300"
    )]
    request: Option<Request>,
    #[prost(message, required, tag = "100")]
    header: Header,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Request {
    #[prost(message, tag = "4")]
    Put(Put),
    #[prost(message, tag = "5")]
    Delete(Delete),
    #[prost(message, tag = "6")]
    Txn(Txn),
    #[prost(message, tag = "7")]
    Compaction(Compaction),
    #[prost(message, tag = "8")]
    Grant(Grant),
    #[prost(message, tag = "9")]
    Revoke(Revoke),
    #[prost(message, tag = "10")]
    Alarm(Alarm),
    #[prost(message, tag = "11")]
    Checkpoints(Checkpoints),
    #[prost(message, tag = "1000")]
    EnableAuth(()),
    #[prost(message, tag = "1011")]
    DisableAuth(()),
    #[prost(message, tag = "1100")]
    AddUser(AddUser),
    #[prost(message, tag = "1101")]
    DeleteUser(Name),
    #[prost(message, tag = "1103")]
    ChangePassword(ChangePassword),
    #[prost(message, tag = "1104")]
    GrantRole(UserRole),
    #[prost(message, tag = "1105")]
    RevokeRole(UserRole),
    #[prost(message, tag = "1200")]
    AddRole(Name),
    #[prost(message, tag = "1201")]
    DeleteRole(Name),
    #[prost(message, tag = "1203")]
    GrantPermission(GrantPermission),
    #[prost(message, tag = "1204")]
    RevokePermission(RevokePermission),
    #[prost(message, tag = "1300")]
    ClusterVersion(Name),
}

impl Envelope {
    pub fn any() -> impl Strategy<Value = Self> {
        let options = option::of(any::<bool>().prop_map(|no_password| UserOptions { no_password }));
        let request = prop_oneof![
            2 => Put::any().prop_map(Request::Put),
            2 => Delete::any().prop_map(Request::Delete),
            12 => Txn::any().prop_map(Request::Txn),
            1 => Compaction::any().prop_map(Request::Compaction),
            1 => Grant::any().prop_map(Request::Grant),
            1 => Revoke::any().prop_map(Request::Revoke),
            2 => (0..3, number(), 0..3).prop_map(|(action, member_id, kind)| Request::Alarm(Alarm { action, member_id, kind })),
            1 => vec(Checkpoint::any(), 0..3).prop_map(|all| Request::Checkpoints(Checkpoints { all })),
            1 => Just(Request::EnableAuth(())),
            1 => Just(Request::DisableAuth(())),
            1 => (bytes(), bytes(), options, bytes())
                .prop_map(|(name, password, options, hashed)| Request::AddUser(AddUser { name, password, options, hashed })),
            1 => Name::any().prop_map(Request::DeleteUser),
            1 => ChangePassword::any().prop_map(Request::ChangePassword),
            1 => UserRole::any().prop_map(Request::GrantRole),
            1 => UserRole::any().prop_map(Request::RevokeRole),
            1 => Name::any().prop_map(Request::AddRole),
            1 => Name::any().prop_map(Request::DeleteRole),
            1 => (bytes(), 0..3, bytes(), bytes()).prop_map(|(role, access, key, range_end)| {
                Request::GrantPermission(GrantPermission { role, permission: Permission { access, key, range_end } })
            }),
            1 => RevokePermission::any().prop_map(Request::RevokePermission),
            1 => Name::any().prop_map(Request::ClusterVersion),
        ];
        (request, Header::any()).prop_map(|(request, header)| Self { request: Some(request), header })
    }

    pub fn meaning(&self) -> ours::Envelope<'_> {
        let Header { id, ref user, auth_revision } = self.header;
        let request = self.request.as_ref().map_or(ours::Request::Empty, Request::meaning);
        ours::Envelope { id, user, auth_revision, request }
    }
}

impl Request {
    fn meaning(&self) -> ours::Request<'_> {
        use ours::AuthChange as Change;
        use ours::Request::*;
        let lease = |id, ttl, remaining_ttl| schema::Lease { id, ttl, remaining_ttl };
        let password = |clear, hash_base64| ours::Password { clear, hash_base64 };
        match self {
            Self::Put(put) => Put(put.meaning()),
            Self::Delete(delete) => Delete(delete.meaning()),
            Self::Txn(txn) => Txn(txn.meaning()),
            Self::Compaction(compaction) => Compact(compaction.revision),
            Self::Grant(grant) => LeaseGrant(lease(grant.id, grant.ttl, 0)),
            Self::Revoke(revoke) => LeaseRevoke(revoke.id),
            &Self::Alarm(Alarm { action: 1, member_id, kind }) => AlarmSet(schema::Alarm { member_id, kind }),
            &Self::Alarm(Alarm { action: 2, member_id, kind }) => AlarmClear(schema::Alarm { member_id, kind }),
            Self::Alarm(_) => Read("alarm_list"),
            Self::Checkpoints(Checkpoints { all }) => {
                LeaseCheckpoint(all.iter().map(|one| lease(one.id, 0, one.remaining_ttl)).collect())
            }
            Self::EnableAuth(()) => Auth(Change::Enable),
            Self::DisableAuth(()) => Auth(Change::Disable),
            Self::AddUser(add) => Auth(Change::AddUser {
                user: &add.name,
                password: password(&add.password, &add.hashed),
                options: add.options,
            }),
            Self::DeleteUser(Name { name }) => Auth(Change::DeleteUser { user: name }),
            Self::ChangePassword(change) => Auth(Change::ChangePassword {
                user: &change.name,
                password: password(&change.password, &change.hashed),
            }),
            Self::GrantRole(UserRole { user, role }) => Auth(Change::GrantRole { user, role }),
            Self::RevokeRole(UserRole { user, role }) => Auth(Change::RevokeRole { user, role }),
            Self::AddRole(Name { name }) => Auth(Change::AddRole { role: name }),
            Self::DeleteRole(Name { name }) => Auth(Change::DeleteRole { role: name }),
            Self::GrantPermission(GrantPermission { role, permission }) => {
                Auth(Change::GrantPermission { role, permission: permission.clone() })
            }
            Self::RevokePermission(RevokePermission { role, key, end }) => {
                Auth(Change::RevokePermission { role, range: KeyRange { key, end } })
            }
            Self::ClusterVersion(Name { name }) => ClusterVersion(name),
        }
    }
}

impl Put {
    fn meaning(&self) -> ours::Put<'_> {
        let Self { ref key, ref value, lease, prev_kv, ignore_value, ignore_lease } = *self;
        ours::Put { key, value, lease, prev_kv, ignore_value, ignore_lease }
    }
}

impl Delete {
    fn meaning(&self) -> ours::Delete<'_> {
        ours::Delete { range: KeyRange { key: &self.key, end: &self.end }, prev_kv: self.prev_kv }
    }
}

impl Txn {
    fn any() -> impl Strategy<Value = Self> {
        let of = |operation: BoxedStrategy<Operation>| {
            let steps = vec(option::weighted(0.9, operation).prop_map(|operation| Step { operation }), 0..3);
            (vec(Compare::any(), 0..3), steps.clone(), steps).prop_map(|(compares, success, failure)| Self {
                compares,
                success,
                failure,
            })
        };
        let flat = prop_oneof![
            Range::any().prop_map(Operation::Range),
            Put::any().prop_map(Operation::Put),
            Delete::any().prop_map(Operation::Delete),
        ];
        of(flat.prop_recursive(3, 16, 3, move |inner| of(inner).prop_map(Operation::Txn)).boxed())
    }

    fn meaning(&self) -> ours::Txn<'_> {
        fn steps(steps: &[Step]) -> etcdfsck_format::Few<ours::Operation<'_>> {
            let operations = steps.iter().filter_map(|step| step.operation.as_ref());
            let meanings = operations.map(|operation| match operation {
                Operation::Range(Range { key, end, revision, .. }) => {
                    ours::Operation::Get(ours::Get { range: KeyRange { key, end }, revision: *revision })
                }
                Operation::Put(put) => ours::Operation::Put(put.meaning()),
                Operation::Delete(delete) => ours::Operation::Delete(delete.meaning()),
                Operation::Txn(txn) => ours::Operation::Txn(Box::new(txn.meaning())),
            });
            meanings.collect()
        }
        let compares = self.compares.iter().map(Compare::meaning).collect();
        ours::Txn { compares, success: steps(&self.success), failure: steps(&self.failure) }
    }
}

impl Compare {
    fn any() -> impl Strategy<Value = Self> {
        let operand = prop_oneof![
            signed().prop_map(Operand::Version),
            signed().prop_map(Operand::Create),
            signed().prop_map(Operand::Mod),
            bytes().prop_map(Operand::Value),
            signed().prop_map(Operand::Lease),
        ];
        (0..5, 0..6, bytes(), option::weighted(0.9, operand), bytes())
            .prop_map(|(result, target, key, operand, end)| Self { result, target, key, operand, end })
    }

    fn meaning(&self) -> ours::Compare<'_> {
        use ours::Operand::*;
        use ours::Relation::*;
        let operand = match (self.target, &self.operand) {
            (0, Some(Operand::Version(number))) => Version(*number),
            (1, Some(Operand::Create(number))) => CreateRevision(*number),
            (2, Some(Operand::Mod(number))) => ModRevision(*number),
            (3, Some(Operand::Value(value))) => Value(value),
            (4, Some(Operand::Lease(number))) => Lease(*number),
            (target, _) => {
                [Version(0), CreateRevision(0), ModRevision(0), Value(&[]), Lease(0), Unknown][target as usize]
            }
        };
        let relation = [Equal, Greater, Less, NotEqual, Any][self.result as usize];
        ours::Compare { range: KeyRange { key: &self.key, end: &self.end }, relation, operand }
    }
}
