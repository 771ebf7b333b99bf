//! The request that makes up nearly all of a Kubernetes log: a put or delete of one key, with a guard or without.

use crate::Few;
use crate::mvcc::KeyRange;
use crate::proto::{Fields, Malformed, Value};
use crate::request::{Compare, Delete, Envelope, Get, Operand, Operation, Put, Relation, Request, Txn};

/// The compare target `MOD`.
const MOD_REVISION: i64 = 2;
const HEADER: u32 = 100;

/// All that [`Envelope::decode`] would find in such a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SingleWrite<'a> {
    pub id: u64,
    pub user: &'a [u8],
    pub auth_revision: u64,
    pub key: &'a [u8],
    /// `None` for a delete.
    pub value: Option<&'a [u8]>,
    pub lease: i64,
    pub form: Form,
    /// The `mod_revision` that the key must have, unless the form is bare.
    pub guard: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// No transaction.
    #[default]
    Bare,
    Guarded,
    /// If the guard fails, it reads the key.
    GuardedOrRead,
}

impl<'a> SingleWrite<'a> {
    /// `None` for any other request, and for one whose fields are not in the order in which etcd writes them.
    #[inline]
    pub fn decode(data: &'a [u8]) -> Option<Self> {
        let (mut write, mut fields) = (Self::default(), Fields::new(data));
        match next_bytes(&mut fields)? {
            (4, put) => write.read_put(put)?,
            (5, delete) => write.key = only_key(delete)?,
            (6, txn) => write.read_txn(txn)?,
            _ => return None,
        }
        let (HEADER, header) = next_bytes(&mut fields)? else { return None };
        let mut header = Fields::new(header);
        write.id = header.int_if_next(1).ok()?.cast_unsigned();
        write.user = header.bytes_if_next(2).ok()?;
        write.auth_revision = header.int_if_next(3).ok()?.cast_unsigned();
        (header.rest().is_empty() && fields.rest().is_empty()).then_some(write)
    }

    #[inline]
    pub fn envelope(self) -> Envelope<'a> {
        let Self { id, user, auth_revision, key, lease, .. } = self;
        let range = KeyRange::single(key);
        let put = self.value.map(|value| Put { key, value, lease, ..Put::default() });
        let delete = Delete { range, prev_kv: false };
        let request = match self.form {
            Form::Bare => put.map_or(Request::Delete(delete), Request::Put),
            Form::Guarded | Form::GuardedOrRead => Request::Txn(Txn {
                compares: Few::One(Compare {
                    range,
                    relation: Relation::Equal,
                    operand: Operand::ModRevision(self.guard),
                }),
                success: Few::One(put.map_or(Operation::Delete(delete), Operation::Put)),
                failure: match self.form {
                    Form::GuardedOrRead => Few::One(Operation::Get(Get { range, revision: 0 })),
                    _ => Few::Empty,
                },
            }),
        };
        Envelope { id, user, auth_revision, request }
    }

    #[inline]
    fn read_put(&mut self, put: &'a [u8]) -> Option<()> {
        let mut fields = Fields::new(put);
        self.key = fields.bytes_if_next(1).ok()?;
        self.value = Some(fields.bytes_if_next(2).ok()?);
        self.lease = fields.int_if_next(3).ok()?;
        fields.rest().is_empty().then_some(())
    }

    #[inline]
    fn read_txn(&mut self, txn: &'a [u8]) -> Option<()> {
        let mut fields = Fields::new(txn);
        let (1, compare) = next_bytes(&mut fields)? else { return None };
        let (2, success) = next_bytes(&mut fields)? else { return None };
        match only_field(success)? {
            (2, put) => self.read_put(put)?,
            (3, delete) => self.key = only_key(delete)?,
            _ => return None,
        }
        self.guard = guard_on(self.key, compare).ok()??;
        self.form = Form::Guarded;
        if !fields.rest().is_empty() {
            let (3, failure) = only_field(fields.rest())? else { return None };
            let (1, get) = only_field(failure)? else { return None };
            self.form = (only_key(get)? == self.key).then_some(Form::GuardedOrRead)?;
        }
        Some(())
    }
}

#[inline(always)]
fn guard_on(key: &[u8], compare: &[u8]) -> Result<Option<i64>, Malformed> {
    let mut fields = Fields::new(compare);
    let (target, compared, revision) = (fields.int_if_next(2)?, fields.bytes_if_next(3)?, fields.int_if_next(6)?);
    Ok((target == MOD_REVISION && compared == key && fields.rest().is_empty()).then_some(revision))
}

#[inline(always)]
fn next_bytes<'a>(fields: &mut Fields<'a>) -> Option<(u32, &'a [u8])> {
    match fields.next()? {
        Ok((number, Value::Bytes(bytes))) => Some((number, bytes)),
        _ => None,
    }
}

#[inline(always)]
fn only_field(message: &[u8]) -> Option<(u32, &[u8])> {
    let mut fields = Fields::new(message);
    next_bytes(&mut fields).filter(|_| fields.rest().is_empty())
}

/// The key of a read or delete that has no other field.
#[inline(always)]
fn only_key(message: &[u8]) -> Option<&[u8]> {
    let (1, key) = only_field(message)? else { return None };
    Some(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{put_bytes, put_uint};

    fn field(number: u32, parts: &[&[u8]]) -> Vec<u8> {
        let mut out = Vec::new();
        put_bytes(&mut out, number, &parts.concat());
        out
    }

    fn number(field: u32, number: u64) -> Vec<u8> {
        let mut out = Vec::new();
        put_uint(&mut out, field, number);
        out
    }

    /// Each form that an API server sends, and the bare ones.
    fn requests() -> Vec<Vec<u8>> {
        let key = field(1, &[b"key"]);
        let put = [key.clone(), field(2, &[b"value"]), number(3, 9)].concat();
        let compare = field(1, &[&number(2, 2), &field(3, &[b"key"]), &number(6, 300)]);
        let (puts, deletes) = (field(2, &[&field(2, &[&put])]), field(2, &[&field(3, &[&key])]));
        let reads = field(3, &[&field(1, &[&key])]);
        let header = field(HEADER, &[&number(1, 77), &field(2, &[b"user"]), &number(3, 4)]);
        let bodies = [
            field(4, &[&put]),
            field(5, &[&key]),
            field(6, &[&compare, &puts]),
            field(6, &[&compare, &puts, &reads]),
            field(6, &[&compare, &deletes, &reads]),
        ];
        bodies.map(|body| [body, header.clone()].concat()).into()
    }

    #[test]
    fn whatever_it_takes_it_reads_as_the_general_decoder_does() {
        for request in requests() {
            assert!(SingleWrite::decode(&request).is_some());
            for (at, byte) in (0..request.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
                let mut changed = request.clone();
                changed[at] = byte;
                if let Some(write) = SingleWrite::decode(&changed) {
                    assert_eq!(Ok(write.envelope()), Envelope::decode(&changed), "{changed:?}");
                }
            }
        }
    }
}
