//! A row of the `key` bucket, where it lies.

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_kube::Prefixes;

use super::key_index::key_hash;

const TOMBSTONE: u32 = 1 << 31;
const FIRST_VERSION: u32 = 1 << 30;
const LEASED: u32 = 1 << 29;
/// Noted while the key is in the cache, which saves passes over all keys.
const NOTABLE: u32 = 1 << 28;
const SUB: u32 = NOTABLE - 1;

/// A row that is known to decode.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoredRow<'a> {
    pub(super) stored: &'a [u8],
    pub(super) main: i64,
    /// The sub-revision and the flags above.
    sub: u32,
    pub(super) hash: u32,
}

/// Why a row of the `key` bucket is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowFlaw {
    #[error("is not stored under a revision")]
    RowKey,
    #[error("cannot be decoded")]
    Undecodable,
    #[error("has fields that etcd does not write")]
    Foreign,
    #[error("has revisions or a version that contradict the revision it is stored under")]
    Contradictory,
    #[error("is on a sector that cannot be read")]
    Unreadable,
}

impl<'a> StoredRow<'a> {
    /// From a key and a value of the `key` bucket.
    #[inline]
    pub fn new(row_key: &[u8], stored: &'a [u8]) -> Result<Self, RowFlaw> {
        let (revision, tombstone) = Revision::decode(row_key).ok_or(RowFlaw::RowKey)?;
        let sub = u32::try_from(revision.sub).ok().filter(|sub| *sub <= SUB).ok_or(RowFlaw::RowKey)?;
        let row = Row::decode(revision, tombstone, stored).map_err(|_| RowFlaw::Undecodable)?;
        if row.encoded_len() != stored.len() || Row::key_of(stored).len() != row.key.len() {
            return Err(RowFlaw::Foreign);
        }
        let is_coherent = if tombstone {
            row == Row::deletion(revision, row.key)
        } else {
            row.mod_revision == revision.main && row.version >= 1 && (1..=revision.main).contains(&row.create_revision)
        };
        if !(is_coherent && !row.key.is_empty() || row.is_bump()) {
            return Err(RowFlaw::Contradictory);
        }
        let flag = |flag, set: bool| if set { flag } else { 0 };
        let is_first = row.version == 1 && row.create_revision == revision.main;
        let sub = sub | flag(TOMBSTONE, tombstone) | flag(FIRST_VERSION, is_first) | flag(LEASED, row.lease != 0);
        let is_notable = Prefixes::is_marker(row.key) || (row.lease == 0 && Prefixes::usually_needs_lease(row.key));
        let sub = sub | flag(NOTABLE, !tombstone && is_notable);
        Ok(Self { stored, main: revision.main, sub, hash: key_hash(row.key) })
    }

    #[inline]
    pub fn row(&self) -> Row<'a> {
        Row::decode(self.revision(), self.is_tombstone(), self.stored).unwrap_or_default()
    }

    /// The `KeyValue` message as it lies in the file.
    pub fn stored(&self) -> &'a [u8] {
        self.stored
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        Row::key_of(self.stored)
    }

    #[inline]
    pub fn main(&self) -> i64 {
        self.main
    }

    #[inline]
    pub fn revision(&self) -> Revision {
        Revision { main: self.main, sub: (self.sub & SUB).into() }
    }

    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.sub & TOMBSTONE != 0
    }

    /// Whether it creates its key.
    #[inline]
    pub fn is_first_version(&self) -> bool {
        self.sub & FIRST_VERSION != 0
    }

    #[inline]
    pub fn has_lease(&self) -> bool {
        self.sub & LEASED != 0
    }

    /// Whether it is a put that passes [`Prefixes::is_marker`], or [`Prefixes::usually_needs_lease`] and has none.
    #[inline]
    pub(crate) fn is_notable(&self) -> bool {
        self.sub & NOTABLE != 0
    }

    #[inline]
    pub fn is_bump(&self) -> bool {
        self.stored.is_empty()
    }
}
