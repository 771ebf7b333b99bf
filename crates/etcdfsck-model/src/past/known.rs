//! What inference knows of each key.

use std::collections::BTreeSet;

use etcdfsck_format::mvcc::KeyRange;
use foldhash::HashMap;

pub(super) const NEVER: i64 = i64::MAX;

/// Nothing is known of a key without one of these.
#[derive(Clone, Copy)]
pub(super) enum Known<'a> {
    Absent,
    /// Not written so far, but a later entry or a row shows that it existed at this revision; or [`NEVER`].
    ExistedAt(i64),
    /// Its `mod_revision` is above `after`.
    Present {
        value: Option<&'a [u8]>,
        lease: i64,
        after: i64,
    },
}

pub(super) struct KnownKeys<'a> {
    all: HashMap<&'a [u8], Known<'a>>,
    /// Made for the first range, and kept up from then on.
    order: Option<Order<'a>>,
}

/// Between them, these have every key that is not absent. A range takes out the keys that it meets, so that the next
/// one does not walk over them again.
struct Order<'a> {
    changed: BTreeSet<&'a [u8]>,
    forgotten: BTreeSet<&'a [u8]>,
}

impl<'a> KnownKeys<'a> {
    pub fn new(all: HashMap<&'a [u8], Known<'a>>) -> Self {
        Self { all, order: None }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Known<'a>> {
        self.all.get(key).copied()
    }

    /// Gives what was known before.
    #[inline]
    pub fn set(&mut self, key: &'a [u8], known: Known<'a>) -> Option<Known<'a>> {
        if let Some(order) = &mut self.order {
            order.changed.insert(key);
        }
        self.all.insert(key, known)
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.all.remove(key);
    }

    /// Makes the keys of a range absent. Gives them in order, each with what was known before.
    pub fn delete_range(&mut self, range: KeyRange<'_>) -> Vec<(&'a [u8], Known<'a>)> {
        let order = self.order();
        let mut keys = take(&mut order.changed, range);
        keys.extend(take(&mut order.forgotten, range));
        keys.sort_unstable();
        let delete = |key| Some((key, std::mem::replace(self.all.get_mut(key)?, Known::Absent)));
        keys.into_iter().filter_map(delete).collect()
    }

    /// For a range that may have been deleted.
    pub fn forget_range(&mut self, range: KeyRange<'_>) {
        let order = self.order();
        let keys = take(&mut order.changed, range);
        order.forgotten.extend(&keys);
        for key in keys {
            if let Some(known @ (Known::ExistedAt(_) | Known::Present { .. })) = self.all.get_mut(key) {
                *known = Known::ExistedAt(NEVER);
            }
        }
    }

    /// For a single key that may have been deleted.
    pub fn forget(&mut self, key: &'a [u8]) {
        if self.all.contains_key(key) {
            self.set(key, Known::ExistedAt(NEVER));
        }
    }

    fn order(&mut self) -> &mut Order<'a> {
        let all = &self.all;
        self.order.get_or_insert_with(|| Order { changed: all.keys().copied().collect(), forgotten: BTreeSet::new() })
    }
}

fn take<'a>(keys: &mut BTreeSet<&'a [u8]>, range: KeyRange<'_>) -> Vec<&'a [u8]> {
    let taken = Vec::from_iter(range.select(keys));
    for key in &taken {
        keys.remove(key);
    }
    taken
}
