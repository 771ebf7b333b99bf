//! What is kept of a backup to recognise its data in a later cluster, and to tell whether all of it arrived there.

use std::collections::{BTreeSet, BinaryHeap};

use etcdfsck_format::crc::Crc;
use etcdfsck_model::Member;
use etcdfsck_model::replay::Keyspace;
use serde::{Deserialize, Serialize};

use crate::Key;

const SAMPLE_LEN: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Traits {
    /// The keys without a lease that have the lowest hashes, in that order. So two backups sample the same ones.
    sample: Vec<Sampled>,
    keys: u64,
    /// Those without a lease.
    pub lasting: u64,
    last_lasting: Option<Key>,
    start: Option<Start>,
    /// Hashes of its members' peer URLs.
    seats: BTreeSet<u32>,
    /// Its only member has the name that a restore gives when it is told none.
    pub is_nameless: bool,
}

/// The hash of a key, too little of its value's to guess that by, and the revision that created it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sampled(u32, u16, i64);

/// See [`etcdfsck_model::OrderedStart`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Start {
    last_key: Key,
    /// How many keys a copy has put, at least and at most.
    fewest: u64,
    most: u64,
}

impl Traits {
    pub fn of(member: &Member<'_>, keys: &Keyspace<'_>) -> Self {
        let (mut lowest, mut last, mut all, mut lasting) = (BinaryHeap::new(), None, 0, 0);
        for row in keys.live() {
            all += 1;
            if row.lease == 0 {
                lasting += 1;
                last = last.max(Some(row.key));
                let entry = (hash(row.key), row.create_revision, row.value);
                if lowest.len() < SAMPLE_LEN {
                    lowest.push(entry);
                } else if let Some(mut highest) = lowest.peek_mut().filter(|highest| entry.0 < highest.0) {
                    *highest = entry;
                }
            }
        }
        let sampled = |(key, created, value)| Sampled(key, hash(value) as u16, created);
        let copied = |revision: i64| u64::try_from(revision.saturating_sub(1)).unwrap_or(0);
        let members = member.membership().members;
        Self {
            sample: lowest.into_sorted_vec().into_iter().map(sampled).collect(),
            keys: all,
            lasting,
            last_lasting: last.map(|key| Key(key.to_vec())),
            start: keys.ordered_start().map(|start| Start {
                last_key: Key(start.last_key.to_vec()),
                fewest: copied(start.last),
                most: copied(start.latest_end),
            }),
            seats: members.values().flat_map(|own| &own.peer_urls).map(|url| hash(url.as_bytes())).collect(),
            is_nameless: members.len() == 1 && members.values().all(|own| own.name == "default"),
        }
    }

    /// Whether half of the smaller one's keys are in the other, with the same values.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        let limit = self.sampled_up_to().min(other.sampled_up_to());
        let len = |traits: &Self| traits.sample.partition_point(|sampled| sampled.0 <= limit);
        let shared = self.shared_with(other).count();
        shared > 0 && 2 * shared >= len(self).min(len(other))
    }

    pub fn shares_address_with(&self, other: &Self) -> bool {
        !self.seats.is_disjoint(&other.seats)
    }

    /// Whether it began as a key-by-key copy that may have been of `source`, and not with the history of that.
    pub fn may_be_copy_of(&self, source: &Self) -> bool {
        let Some(start) = &self.start else { return false };
        let (mut shared, mut in_order, mut renumbered) = (0, 0, 0);
        for (own, theirs) in self.shared_with(source) {
            shared += 1;
            in_order += usize::from(own.2.saturating_sub(1) <= start.fewest.cast_signed());
            renumbered += usize::from(own.2 != theirs.2);
        }
        // A few keys that were created after the copy may happen to be in order too.
        let has_enough = source.keys >= start.fewest - start.fewest / 10;
        self.shares_data_with(source)
            && has_enough
            && 2 * in_order > shared
            && in_order as u64 <= start.fewest
            && (renumbered > 0 || source.start.as_ref().is_some_and(|theirs| theirs.last_key > start.last_key))
    }

    /// For a copy of `source`: whether it ended before the last key of that.
    pub fn stops_short_of(&self, source: &Self) -> bool {
        let (Some(start), Some(last)) = (&self.start, &source.last_lasting) else { return false };
        start.last_key < *last
            && (start.most < source.lasting || start.most == start.fewest || start.fewest > source.keys)
    }

    fn sampled_up_to(&self) -> u32 {
        self.sample.get(SAMPLE_LEN - 1).map_or(u32::MAX, |sampled| sampled.0)
    }

    fn shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Sampled, Sampled)> {
        self.sample.iter().filter_map(|own| {
            let theirs = other.sample[other.sample.binary_search_by_key(&own.0, |theirs| theirs.0).ok()?];
            (theirs.1 == own.1).then_some((*own, theirs))
        })
    }
}

/// The multiplication scatters the checksums of names that differ in a few digits.
fn hash(bytes: &[u8]) -> u32 {
    let mut crc = Crc::resume(0);
    crc.add(bytes);
    crc.value().wrapping_mul(0x9e37_79b1)
}
