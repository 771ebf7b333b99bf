//! What a normal log entry asks for.

use prost::Message;

use crate::Few;
use crate::mvcc::KeyRange;
use crate::proto::{Field, Fields, Malformed, Value, first_fields};
use crate::raft::{Entry, EntryType};
use crate::schema::{Alarm, Downgrade, Lease, Permission, UserOptions};
use crate::v2::V2Request;

/// etcd allows 128 operations in a transaction by default, which bounds nesting too.
pub const MAX_TXN_DEPTH: usize = 256;

/// A request, and who sent it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope<'a> {
    /// Its top 16 bits are the low 16 bits of the proposing member's ID.
    pub id: u64,
    pub user: &'a [u8],
    pub auth_revision: u64,
    pub request: Request<'a>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Request<'a> {
    /// A new leader's first entry.
    #[default]
    Empty,
    V2(Box<V2Request>),
    Put(Put<'a>),
    Delete(Delete<'a>),
    Txn(Txn<'a>),
    Compact(i64),
    LeaseGrant(Lease),
    LeaseRevoke(i64),
    /// Only `id` and `remaining_ttl` are set.
    LeaseCheckpoint(Vec<Lease>),
    AlarmSet(Alarm),
    AlarmClear(Alarm),
    Auth(AuthChange<'a>),
    ClusterVersion(&'a [u8]),
    MemberAttributes(MemberAttributes),
    Downgrade(Downgrade),
    /// Logged but changes nothing that is stored, such as a login; named as etcd names the field.
    Read(&'static str),
    /// A field number that no known release uses.
    Unknown(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Put<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub lease: i64,
    pub prev_kv: bool,
    pub ignore_value: bool,
    pub ignore_lease: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delete<'a> {
    pub range: KeyRange<'a>,
    pub prev_kv: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Get<'a> {
    pub range: KeyRange<'a>,
    pub revision: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Txn<'a> {
    pub compares: Few<Compare<'a>>,
    pub success: Few<Operation<'a>>,
    pub failure: Few<Operation<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation<'a> {
    Get(Get<'a>),
    Put(Put<'a>),
    Delete(Delete<'a>),
    Txn(Box<Txn<'a>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compare<'a> {
    pub range: KeyRange<'a>,
    pub relation: Relation,
    pub operand: Operand<'a>,
}

/// How the stored side must relate to the operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Greater,
    Less,
    NotEqual,
    /// A number that etcd does not know; it lets the compare pass.
    Any,
}

impl Relation {
    /// `order` is that of the stored side to the operand.
    pub fn admits(self, order: std::cmp::Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Greater => order.is_gt(),
            Self::Less => order.is_lt(),
            Self::Any => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand<'a> {
    Version(i64),
    CreateRevision(i64),
    ModRevision(i64),
    Value(&'a [u8]),
    Lease(i64),
    /// A target that etcd does not know; it compares as equal.
    Unknown,
}

/// A password as logged: in clear up to 3.4, as base64 of its bcrypt hash since. `Debug` shows neither.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Password<'a> {
    pub clear: &'a [u8],
    pub hash_base64: &'a [u8],
}

impl std::fmt::Debug for Password<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AuthChange<'a> {
    Enable,
    Disable,
    AddUser { user: &'a [u8], password: Password<'a>, options: Option<UserOptions> },
    DeleteUser { user: &'a [u8] },
    ChangePassword { user: &'a [u8], password: Password<'a> },
    GrantRole { user: &'a [u8], role: &'a [u8] },
    RevokeRole { user: &'a [u8], role: &'a [u8] },
    AddRole { role: &'a [u8] },
    DeleteRole { role: &'a [u8] },
    GrantPermission { role: &'a [u8], permission: Permission },
    RevokePermission { role: &'a [u8], range: KeyRange<'a> },
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct MemberAttributes {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
    #[prost(message, required, tag = "2")]
    pub attributes: Attributes,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Attributes {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub client_urls: Vec<String>,
}

/// What an entry concerns, found without decoding it, so that a pass can skip the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A put, delete or transaction.
    Keys,
    LeaseRevoke,
    /// A grant or checkpoint.
    Lease,
    Compaction,
    Alarm,
    Auth,
    /// Membership, member attributes or versions, as a configuration change or v3 request.
    Cluster,
    V2,
    Nothing,
}

impl Topic {
    #[inline]
    pub fn of(entry: &Entry<'_>) -> Self {
        if entry.kind != EntryType::Normal {
            return Self::Cluster;
        }
        let mut numbers = Fields::new(entry.data).map_while(Result::ok).map(|(number, _)| number);
        match numbers.find(|number| !matches!(number, 1 | 100)) {
            Some(2) => Self::V2,
            Some(4..=6) => Self::Keys,
            Some(7) => Self::Compaction,
            Some(8 | 11) => Self::Lease,
            Some(9) => Self::LeaseRevoke,
            Some(10) => Self::Alarm,
            Some(1000 | 1011 | 1100 | 1101 | 1103..=1105 | 1200 | 1201 | 1203 | 1204) => Self::Auth,
            Some(1300..=1302) => Self::Cluster,
            _ => Self::Nothing,
        }
    }

    pub fn may_write_rows(self) -> bool {
        matches!(self, Self::Keys | Self::LeaseRevoke)
    }
}

impl<'a> Envelope<'a> {
    /// Decodes the data of a normal entry.
    pub fn decode(data: &'a [u8]) -> Result<Self, Malformed> {
        let mut envelope = Self::default();
        for field in Fields::new(data) {
            match field? {
                (1, value) => envelope.id = value.uint()?,
                (2, value) => {
                    // No tag tells v2 from v3: a bare v2 request has its method here, a wrapped one a message.
                    let inner = value.bytes()?;
                    let bare = inner.iter().all(u8::is_ascii_uppercase);
                    let request = V2Request::decode(if bare { data } else { inner })?;
                    return Ok(Self { id: request.id, request: Request::V2(Box::new(request)), ..envelope });
                }
                (100, value) => {
                    let [id, user, auth_revision] = first_fields(value.bytes()?)?;
                    envelope.id = id.uint()?;
                    envelope.user = user.bytes()?;
                    envelope.auth_revision = auth_revision.uint()?;
                }
                (number, value) => envelope.request = Request::decode(number, value.bytes()?)?,
            }
        }
        Ok(envelope)
    }
}

impl<'a> Request<'a> {
    /// Visits every get, put and delete that some outcome of the request runs.
    pub fn for_each_operation(&self, mut visit: impl FnMut(&Operation<'a>)) {
        match self {
            Self::Put(put) => visit(&Operation::Put(*put)),
            Self::Delete(delete) => visit(&Operation::Delete(*delete)),
            Self::Txn(txn) => txn.for_each_operation(&mut visit),
            _ => {}
        }
    }

    fn decode(number: u32, body: &'a [u8]) -> Result<Self, Malformed> {
        Ok(match number {
            4 => Self::Put(Put::decode(body)?),
            5 => Self::Delete(Delete::decode(body)?),
            6 => Self::Txn(Txn::decode(body, 0)?),
            1301 => Self::MemberAttributes(MemberAttributes::decode(body)?),
            11 => {
                let checkpoint = |field: Result<(u32, Value<'_>), Malformed>| {
                    let [id, remaining] = first_fields(field?.1.bytes()?)?;
                    Ok(Lease { id: id.int()?, ttl: 0, remaining_ttl: remaining.int()? })
                };
                Self::LeaseCheckpoint(Fields::new(body).map(checkpoint).collect::<Result<_, Malformed>>()?)
            }
            _ => Self::decode_flat(number, first_fields(body)?)?,
        })
    }

    fn decode_flat(number: u32, [first, second, third, fourth]: [Field<'a>; 4]) -> Result<Self, Malformed> {
        let password =
            |hash: Field<'a>| Ok::<_, Malformed>(Password { clear: second.bytes()?, hash_base64: hash.bytes()? });
        Ok(match number {
            3 => Self::Read("range"),
            7 => Self::Compact(first.int()?),
            8 => Self::LeaseGrant(Lease { id: second.int()?, ttl: first.int()?, remaining_ttl: 0 }),
            9 => Self::LeaseRevoke(first.int()?),
            10 => {
                let alarm = Alarm { member_id: second.uint()?, kind: third.int()? as i32 };
                match first.uint()? {
                    1 => Self::AlarmSet(alarm),
                    2 => Self::AlarmClear(alarm),
                    _ => Self::Read("alarm_list"),
                }
            }
            1000 => Self::Auth(AuthChange::Enable),
            1011 => Self::Auth(AuthChange::Disable),
            1012 => Self::Read("authenticate"),
            1013 => Self::Read("auth_status"),
            1100 => Self::Auth(AuthChange::AddUser {
                user: first.bytes()?,
                password: password(fourth)?,
                options: if third.0.is_some() { Some(UserOptions::decode(third.bytes()?)?) } else { None },
            }),
            1101 => Self::Auth(AuthChange::DeleteUser { user: first.bytes()? }),
            1102 => Self::Read("auth_user_get"),
            1103 => Self::Auth(AuthChange::ChangePassword { user: first.bytes()?, password: password(third)? }),
            1104 => Self::Auth(AuthChange::GrantRole { user: first.bytes()?, role: second.bytes()? }),
            1105 => Self::Auth(AuthChange::RevokeRole { user: first.bytes()?, role: second.bytes()? }),
            1106 => Self::Read("auth_user_list"),
            1107 => Self::Read("auth_role_list"),
            1200 => Self::Auth(AuthChange::AddRole { role: first.bytes()? }),
            1201 => Self::Auth(AuthChange::DeleteRole { role: first.bytes()? }),
            1202 => Self::Read("auth_role_get"),
            1203 => Self::Auth(AuthChange::GrantPermission {
                role: first.bytes()?,
                permission: Permission::decode(second.bytes()?)?,
            }),
            1204 => Self::Auth(AuthChange::RevokePermission {
                role: first.bytes()?,
                range: KeyRange { key: second.bytes()?, end: third.bytes()? },
            }),
            1300 => Self::ClusterVersion(first.bytes()?),
            1302 => Self::Downgrade(Downgrade {
                enabled: first.uint()? != 0,
                target_version: String::from_utf8_lossy(second.bytes()?).into_owned(),
            }),
            9900 => Self::Read("downgrade_version_test"),
            _ => Self::Unknown(number),
        })
    }
}

impl<'a> Put<'a> {
    #[inline]
    fn decode(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::new(body);
        let mut put = Self { key: fields.bytes_if_next(1)?, value: fields.bytes_if_next(2)?, ..Self::default() };
        for field in fields {
            match field? {
                (1, value) => put.key = value.bytes()?,
                (2, value) => put.value = value.bytes()?,
                (3, value) => put.lease = value.int()?,
                (4, value) => put.prev_kv = value.flag()?,
                (5, value) => put.ignore_value = value.flag()?,
                (6, value) => put.ignore_lease = value.flag()?,
                _ => {}
            }
        }
        Ok(put)
    }
}

impl<'a> Delete<'a> {
    fn decode(body: &'a [u8]) -> Result<Self, Malformed> {
        let [key, end, prev_kv] = first_fields(body)?;
        Ok(Self { range: KeyRange { key: key.bytes()?, end: end.bytes()? }, prev_kv: prev_kv.uint()? != 0 })
    }
}

impl<'a> Txn<'a> {
    fn decode(body: &'a [u8], depth: usize) -> Result<Self, Malformed> {
        if depth > MAX_TXN_DEPTH {
            return Err(Malformed::Depth);
        }
        let mut txn = Self::default();
        for field in Fields::new(body) {
            match field? {
                (1, value) => txn.compares.push(Compare::decode(value.bytes()?)?),
                (2, value) => Operation::decode_into(value.bytes()?, depth, &mut txn.success)?,
                (3, value) => Operation::decode_into(value.bytes()?, depth, &mut txn.failure)?,
                _ => {}
            }
        }
        Ok(txn)
    }

    /// Visits the gets, puts and deletes of both branches, at every depth.
    pub fn for_each_operation(&self, visit: &mut impl FnMut(&Operation<'a>)) {
        for operation in self.success.iter().chain(&self.failure) {
            match operation {
                Operation::Txn(nested) => nested.for_each_operation(visit),
                _ => visit(operation),
            }
        }
    }
}

impl<'a> Operation<'a> {
    #[inline]
    fn decode_into(body: &'a [u8], depth: usize, branch: &mut Few<Self>) -> Result<(), Malformed> {
        for field in Fields::new(body) {
            branch.push(match field? {
                (1, value) => {
                    let [key, end, _limit, revision] = first_fields(value.bytes()?)?;
                    let range = KeyRange { key: key.bytes()?, end: end.bytes()? };
                    Self::Get(Get { range, revision: revision.int()? })
                }
                (2, value) => Self::Put(Put::decode(value.bytes()?)?),
                (3, value) => Self::Delete(Delete::decode(value.bytes()?)?),
                (4, value) => Self::Txn(Box::new(Txn::decode(value.bytes()?, depth + 1)?)),
                _ => continue,
            });
        }
        Ok(())
    }
}

impl<'a> Compare<'a> {
    fn decode(body: &'a [u8]) -> Result<Self, Malformed> {
        let (mut relation, mut target, mut range, mut given) = (0, 0, KeyRange::default(), None);
        for field in Fields::new(body) {
            match field? {
                (1, value) => relation = value.uint()?,
                (2, value) => target = value.uint()?,
                (3, value) => range.key = value.bytes()?,
                (64, value) => range.end = value.bytes()?,
                (number @ 4..=8, value) => given = Some((u64::from(number) - 4, value)),
                _ => {}
            }
        }
        // An operand in another field than the target's counts as absent.
        let given = Field(given.filter(|(field, _)| *field == target).map(|(_, value)| value));
        let operand = match target {
            0 => Operand::Version(given.int()?),
            1 => Operand::CreateRevision(given.int()?),
            2 => Operand::ModRevision(given.int()?),
            3 => Operand::Value(given.bytes()?),
            4 => Operand::Lease(given.int()?),
            _ => Operand::Unknown,
        };
        let relation = match relation {
            0 => Relation::Equal,
            1 => Relation::Greater,
            2 => Relation::Less,
            3 => Relation::NotEqual,
            _ => Relation::Any,
        };
        Ok(Self { range, relation, operand })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::put_bytes;

    fn wrap(field: u32, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        put_bytes(&mut out, field, body);
        out
    }

    #[test]
    fn tells_bare_and_wrapped_v2_requests_from_v3() {
        let v2 = V2Request { id: 7, method: "PUT".into(), path: b"/1/a".to_vec(), ..V2Request::default() };
        for data in [v2.encode_to_vec(), wrap(2, &v2.encode_to_vec())] {
            assert_eq!(Envelope::decode(&data).unwrap().request, Request::V2(Box::new(v2.clone())));
        }
        assert_eq!(Envelope::decode(&wrap(1000, b"")).unwrap().request, Request::Auth(AuthChange::Enable));
    }

    #[test]
    fn refuses_endless_nesting() {
        let txn = (0..=MAX_TXN_DEPTH).fold(Vec::new(), |inner, _| wrap(2, &wrap(4, &inner)));
        assert_eq!(Envelope::decode(&wrap(6, &txn)), Err(Malformed::Depth));
    }
}
