//! The hash of each logged value. That takes a pass over the whole log, so it is made once, and only for a damaged member.

use std::ops::RangeInclusive;

use etcdfsck_format::request::Put;
use rayon::prelude::*;

use super::Log;
use crate::hashed::{Hashed, hash};

const ENTRIES_PER_TASK: u64 = 256;

/// For each put in the order of the log: its entry, and the hash of its value.
pub(super) type ValueHashes = Vec<(u64, u64)>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct HashedPut<'a> {
    pub index: u64,
    pub put: Put<'a>,
    hash: u64,
}

impl<'a> HashedPut<'a> {
    pub fn value(&self) -> Hashed<'a> {
        Hashed { hash: self.hash, bytes: self.put.value }
    }
}

impl Log<'_> {
    /// The puts that these entries ask for, in order.
    pub(crate) fn hashed_puts(&self, indexes: RangeInclusive<u64>) -> impl Iterator<Item = HashedPut<'_>> {
        // Not inside `get_or_init`: a pool thread that waits there may pick up a task that waits for it.
        let hashes = self.value_hashes.get().unwrap_or_else(|| {
            let hashes = self.hash_values();
            self.value_hashes.get_or_init(|| hashes)
        });
        let hashes = &hashes[hashes.partition_point(|(index, _)| index < indexes.start())..];
        let puts = self.entries(indexes).flat_map(|logged| logged.puts());
        puts.zip(hashes).map(|(put, &(index, hash))| HashedPut { index, put, hash })
    }

    fn hash_values(&self) -> ValueHashes {
        let mut tasks = Vec::new();
        for (first, last) in self.runs().into_iter().map(RangeInclusive::into_inner) {
            let starts = (first..=last).step_by(ENTRIES_PER_TASK as usize);
            tasks.extend(starts.map(|start| start..=last.min(start.saturating_add(ENTRIES_PER_TASK - 1))));
        }
        let entries = tasks.into_par_iter().flat_map_iter(|task| self.entries(task));
        entries
            .flat_map_iter(|logged| logged.puts().into_iter().map(move |put| (logged.index, hash(put.value))))
            .collect()
    }
}
