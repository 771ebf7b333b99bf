//! What became of each key, counted by prefix, with the first few named.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_kube::Prefixes;
use schemars::JsonSchema;
use serde::Serialize;

use super::Ending;
use super::side::Pair;
use crate::Key;

/// Further prefixes are counted under the empty one.
const MAX_PREFIXES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Kept,
    /// Written or deleted by NEW after the move.
    Later,
    Missing,
    Changed,
    Extra,
    LeaseLost,
    /// Its revisions or lease differ from OLD, although no value is known to differ.
    Renumbered,
    /// Missing from NEW, or created again there, and its history is compacted.
    Undecided,
    /// Like `undecided`, but the key had a lease.
    Expired,
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Later => "later",
            Self::Missing => "missing",
            Self::Changed => "changed",
            Self::Extra => "extra",
            Self::LeaseLost => "lease-lost",
            Self::Renumbered => "renumbered",
            Self::Undecided => "undecided",
            Self::Expired => "expired",
        }
    }

    pub fn is_difference(self) -> bool {
        !matches!(self, Self::Kept | Self::Later | Self::Expired)
    }
}

pub type Counts = BTreeMap<Fate, u64>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub key: Key,
    /// What happened to the key.
    pub fate: Fate,
    /// Its mod_revision in OLD.
    pub old_revision: Option<i64>,
    /// Its mod_revision in NEW.
    pub new_revision: Option<i64>,
}

#[derive(Default)]
pub struct Tally {
    pub totals: Counts,
    pub by_prefix: BTreeMap<Vec<u8>, Counts>,
    /// In key order, and no more of each fate than the limit.
    pub differences: Vec<Difference>,
    /// OLD's leases that some key has lost.
    pub(super) lost_leases: BTreeSet<i64>,
    /// Whether a key of OLD that sorts after a missing one did arrive.
    pub(crate) continues_past_gap: bool,
    /// Of a copy in key order.
    pub ending: Option<Ending>,
    limit: u64,
    kubernetes: Prefixes,
}

impl Tally {
    pub(super) fn new(limit: u64, kubernetes: Prefixes) -> Self {
        Self { limit, kubernetes, ..Self::default() }
    }

    pub fn count(&self, fate: Fate) -> u64 {
        self.totals.get(&fate).copied().unwrap_or(0)
    }

    pub fn differing(&self) -> u64 {
        differing(&self.totals)
    }

    pub(super) fn add(&mut self, pair: Pair<'_>, fate: Fate) {
        let (old, new) = pair.sides();
        let key = old.or(new).map_or(&[][..], |entry| entry.key);
        self.continues_past_gap |= old.is_some() && new.is_some() && self.totals.contains_key(&Fate::Missing);
        let total = self.totals.entry(fate).or_default();
        *total += 1;
        if fate.is_difference() && *total <= self.limit {
            let (old_revision, new_revision) = (old.map(|old| old.mod_revision), new.map(|new| new.mod_revision));
            self.differences.push(Difference { key: Key(key.to_vec()), fate, old_revision, new_revision });
        }
        if fate == Fate::LeaseLost {
            self.lost_leases.extend(old.map(|old| old.lease));
        }
        let prefix = prefix_of(key, &self.kubernetes);
        let has_room = self.by_prefix.len() < MAX_PREFIXES;
        let counts = match self.by_prefix.get_mut(prefix) {
            Some(counts) => counts,
            None => self.by_prefix.entry(if has_room { prefix.to_vec() } else { Vec::new() }).or_default(),
        };
        *counts.entry(fate).or_default() += 1;
    }
}

pub fn differing(counts: &Counts) -> u64 {
    counts.iter().filter(|(fate, _)| fate.is_difference()).map(|(_, count)| count).sum()
}

/// A Kubernetes resource, or else the key's first directory.
pub fn prefix_of<'a>(key: &'a [u8], kubernetes: &Prefixes) -> &'a [u8] {
    kubernetes.parse(key).map(|object| object.resource_prefix.as_bytes()).unwrap_or_else(|| {
        let slash = key.iter().skip(1).position(|&byte| byte == b'/');
        slash.and_then(|at| key.get(..at + 2)).unwrap_or_default()
    })
}
