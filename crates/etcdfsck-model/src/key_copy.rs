//! The trace that a key-by-key copy leaves. It puts the keys in order, a revision each, and every key remembers the
//! revision at which it was created however much is compacted later.

use etcdfsck_format::mvcc::Row;

use crate::replay::Keyspace;

/// A live key. `K` is anything that sorts as its name does.
#[derive(Clone, Copy)]
pub struct Birth<K> {
    pub key: K,
    pub created: i64,
    pub written: i64,
}

/// The oldest keys of a store, as far as they were created in key order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrderedStart<K> {
    /// How many of them are left.
    pub keys: usize,
    pub last_key: K,
    /// The revision that created that one.
    pub last: i64,
    /// A copy may have gone on with keys that were deleted since, but not beyond this: the next revision is known to
    /// be another write, or is yet to come.
    pub latest_end: i64,
}

impl<K: Copy + Ord> OrderedStart<K> {
    /// `None` for a store without keys.
    pub fn of(mut births: Vec<Birth<K>>, revision: i64) -> Option<Self> {
        births.sort_unstable_by_key(|birth| birth.created);
        let follows = |pair: &&[Birth<K>]| pair[0].key < pair[1].key && pair[0].created < pair[1].created;
        let position = births.windows(2).take_while(follows).count();
        let last = births.get(position)?;
        let mut latest_end = revision;
        for known in births.iter().flat_map(|birth| [birth.created, birth.written]) {
            if known > last.created {
                latest_end = latest_end.min(known - 1);
            }
        }
        Some(Self { keys: position + 1, last_key: last.key, last: last.created, latest_end })
    }
}

impl<'a> Keyspace<'a> {
    pub fn ordered_start(&self) -> Option<OrderedStart<&'a [u8]>> {
        let birth = |row: Row<'a>| Birth { key: row.key, created: row.create_revision, written: row.mod_revision };
        OrderedStart::of(self.live().map(birth).collect(), self.revision())
    }

    /// Whether a copy may be all that was ever written to it.
    pub fn is_bare_copy(&self) -> bool {
        self.ordered_start().is_none_or(|start| start.keys as i64 + 1 == self.revision())
    }

    /// The current rows whose value is no version of that key in `other`, in key order.
    pub fn values_unknown_to(&self, other: &Keyspace<'_>) -> Vec<Row<'a>> {
        let is_known = |row: &Row<'_>| {
            other.get(row.key).is_some_and(|now| now.value == row.value)
                || other.versions(row.key).iter().any(|version| !version.tombstone && version.value == row.value)
        };
        let mut rows: Vec<Row<'a>> = self.live().filter(|row| !is_known(row)).collect();
        rows.sort_unstable_by_key(|row| row.key);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_ends_at_the_first_key_out_of_order() {
        for (births, revision, expected) in [
            (&[('a', 2, 2), ('b', 3, 3)][..], 3, (2, 'b', 3)),
            // Two revisions after `c` have left no trace.
            (&[('a', 2, 7), ('c', 4, 4), ('b', 9, 9)], 9, (2, 'c', 6)),
            (&[('a', 2, 2), ('c', 4, 4)], 20, (2, 'c', 20)),
            (&[('b', 2, 2), ('a', 3, 3), ('c', 4, 4)], 4, (1, 'b', 2)),
        ] {
            let births = births.iter().map(|&(key, created, written)| Birth { key, created, written }).collect();
            let start = OrderedStart::of(births, revision).unwrap();
            assert_eq!((start.keys, start.last_key, start.latest_end), expected);
        }
    }
}
