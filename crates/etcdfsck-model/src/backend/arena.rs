//! Room for rows that lie in no file.

use etcdfsck_format::mvcc::{Revision, Row};

use super::StoredRow;

/// Holds the rows that are made from the log, for as long as a history names them.
#[derive(Default)]
pub struct Arena(bumpalo::Bump);

impl Arena {
    /// `None` for a row that etcd would not write.
    pub fn store(&self, row: &Row<'_>) -> Option<StoredRow<'_>> {
        let (mut key, mut value) = (Vec::with_capacity(Revision::ENCODED + 1), Vec::with_capacity(row.encoded_len()));
        row.encode_key(&mut key);
        row.encode_value(&mut value);
        StoredRow::new(&key, self.0.alloc_slice_copy(&value)).ok()
    }
}
