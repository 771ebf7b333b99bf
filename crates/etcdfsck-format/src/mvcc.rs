//! Rows of the backend's `key` bucket: one version of one key each.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound;

use crate::proto::{Fields, Malformed, put_bytes, put_uint, varint_len};

/// A row's place in history: the store's revision, and the position within that transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision {
    pub main: i64,
    pub sub: i64,
}

impl Revision {
    pub const ENCODED: usize = 17;
    pub const LAST: Self = Self { main: i64::MAX, sub: i64::MAX };

    /// The last place that a row before this one can have.
    pub fn before(self) -> Self {
        if self.sub > 0 {
            Self { sub: self.sub - 1, ..self }
        } else {
            Self { main: self.main.saturating_sub(1), sub: i64::MAX }
        }
    }

    /// A row key, and whether it marks a tombstone.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Option<(Self, bool)> {
        let (main, rest) = bytes.split_first_chunk()?;
        let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
        let revision = Self { main: i64::from_be_bytes(*main), sub: i64::from_be_bytes(*sub) };
        let tombstone = match mark {
            [] => false,
            [b't'] => true,
            _ => return None,
        };
        (revision.main >= 0 && revision.sub >= 0).then_some((revision, tombstone))
    }

    pub fn encode(self) -> [u8; Self::ENCODED] {
        let mut bytes = [b'_'; Self::ENCODED];
        bytes[..8].copy_from_slice(&self.main.to_be_bytes());
        bytes[9..].copy_from_slice(&self.sub.to_be_bytes());
        bytes
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sub == 0 { write!(f, "{}", self.main) } else { write!(f, "{}.{}", self.main, self.sub) }
    }
}

/// A put, or a tombstone, which has only its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a> {
    pub revision: Revision,
    pub tombstone: bool,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

impl<'a> Row<'a> {
    /// Decodes the `KeyValue` message stored under a row key.
    #[inline]
    pub fn decode(revision: Revision, tombstone: bool, stored: &'a [u8]) -> Result<Self, Malformed> {
        let (mut row, mut fields) = (Self { revision, tombstone, ..Self::default() }, Fields::new(stored));
        // etcd writes the fields in order, and expecting that saves a dispatch on each.
        row.key = fields.bytes_if_next(1)?;
        row.create_revision = fields.int_if_next(2)?;
        row.mod_revision = fields.int_if_next(3)?;
        row.version = fields.int_if_next(4)?;
        row.value = fields.bytes_if_next(5)?;
        for field in fields {
            match field? {
                (1, value) => row.key = value.bytes()?,
                (2, value) => row.create_revision = value.int()?,
                (3, value) => row.mod_revision = value.int()?,
                (4, value) => row.version = value.int()?,
                (5, value) => row.value = value.bytes()?,
                (6, value) => row.lease = value.int()?,
                _ => {}
            }
        }
        Ok(row)
    }

    /// What precedes the value of the message that begins at `bytes`, and the length of the whole message, found
    /// without being told where it ends. That is `usize::MAX` if the rest is cut off or does not decode.
    pub fn measure(revision: Revision, tombstone: bool, bytes: &'a [u8]) -> Result<(Self, usize), Malformed> {
        let (mut head, mut fields) = (Self { revision, tombstone, ..Self::default() }, Fields::new(bytes));
        head.key = fields.bytes_if_next(1)?;
        if !tombstone {
            head.create_revision = fields.int_if_next(2)?;
            head.mod_revision = fields.int_if_next(3)?;
            head.version = fields.int_if_next(4)?;
            if fields.bytes_if_next(5).and_then(|_| fields.int_if_next(6)).is_err() {
                return Ok((head, usize::MAX));
            }
        }
        Ok((head, bytes.len() - fields.rest().len()))
    }

    /// The key alone, which etcd always writes first.
    #[inline]
    pub fn key_of(stored: &'a [u8]) -> &'a [u8] {
        Fields::new(stored).bytes_if_next(1).unwrap_or_default()
    }

    pub fn deletion(revision: Revision, key: &'a [u8]) -> Self {
        Self { revision, tombstone: true, key, ..Self::default() }
    }

    /// The empty row with which a restore raises the revision.
    pub fn bump(main: i64) -> Self {
        Self { revision: Revision { main, sub: 0 }, ..Self::default() }
    }

    #[inline]
    pub fn is_bump(&self) -> bool {
        self.key.is_empty() && *self == Self::bump(self.revision.main)
    }

    /// Replaces `out` with the key under which the backend stores this row.
    pub fn encode_key(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.revision.encode());
        if self.tombstone {
            out.push(b't');
        }
    }

    /// Replaces `out` with the `KeyValue` message, byte for byte as etcd writes it.
    pub fn encode_value(&self, out: &mut Vec<u8>) {
        out.clear();
        if !self.key.is_empty() {
            put_bytes(out, 1, self.key);
        }
        for (field, number) in [(2, self.create_revision), (3, self.mod_revision), (4, self.version)] {
            if number != 0 {
                put_uint(out, field, number.cast_unsigned());
            }
        }
        if !self.value.is_empty() {
            put_bytes(out, 5, self.value);
        }
        if self.lease != 0 {
            put_uint(out, 6, self.lease.cast_unsigned());
        }
    }

    /// The length of [`Self::encode_value`]'s output.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        let number = |number: i64| if number == 0 { 0 } else { 1 + varint_len(number.cast_unsigned()) };
        let bytes = |bytes: &[u8]| number(bytes.len() as i64) + bytes.len();
        bytes(self.key)
            + bytes(self.value)
            + number(self.create_revision)
            + number(self.mod_revision)
            + number(self.version)
            + number(self.lease)
    }
}

/// Keys as requests and permissions name them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyRange<'a> {
    pub key: &'a [u8],
    /// Empty for the single `key`; one zero byte for everything from `key` on; otherwise the exclusive end.
    pub end: &'a [u8],
}

impl<'a> KeyRange<'a> {
    pub const ALL: KeyRange<'static> = KeyRange { key: b"\0", end: b"\0" };

    pub fn single(key: &'a [u8]) -> Self {
        Self { key, end: &[] }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self.end {
            [] => key == self.key,
            [0] => key >= self.key,
            end => key >= self.key && key < end,
        }
    }

    /// Those of `keys` that are in the range, in order.
    pub fn select<'k>(self, keys: &BTreeSet<&'k [u8]>) -> impl Iterator<Item = &'k [u8]> {
        let from_start = keys.range::<[u8], _>((Bound::Included(self.key), Bound::Unbounded));
        from_start.copied().take_while(move |key| self.contains(key))
    }

    /// The `end` that selects every key starting with `prefix`.
    pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
        let mut end = prefix.to_vec();
        while let Some(last) = end.pop() {
            if let Some(next) = last.checked_add(1) {
                end.push(next);
                return end;
            }
        }
        vec![0]
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[derive(Clone, PartialEq, Message)]
    struct KeyValue {
        #[prost(bytes = "vec", tag = "1")]
        key: Vec<u8>,
        #[prost(int64, tag = "2")]
        create_revision: i64,
        #[prost(int64, tag = "3")]
        mod_revision: i64,
        #[prost(int64, tag = "4")]
        version: i64,
        #[prost(bytes = "vec", tag = "5")]
        value: Vec<u8>,
        #[prost(int64, tag = "6")]
        lease: i64,
    }

    #[test]
    fn agrees_with_prost_in_both_directions() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut number = || random.i64(..) >> random.u32(..64);
            let (create_revision, mod_revision, version, lease) = (number(), number(), number(), number());
            let (key, value) = (vec![random.u8(..); random.usize(..4)], vec![random.u8(..); random.usize(..300)]);
            let message = KeyValue { key, create_revision, mod_revision, version, value, lease };
            let stored = message.encode_to_vec();
            let row = Row::decode(Revision::default(), false, &stored).unwrap();
            assert_eq!((row.key, row.value, row.lease), (&message.key[..], &message.value[..], lease));
            let mut again = Vec::new();
            row.encode_value(&mut again);
            assert_eq!((&again, row.encoded_len()), (&stored, stored.len()));
        }
    }

    #[test]
    fn a_prefix_of_high_bytes_has_no_end() {
        assert_eq!(KeyRange::prefix_end(b"a\xff"), b"b");
        assert_eq!(KeyRange::prefix_end(b"\xff"), b"\0");
    }
}
