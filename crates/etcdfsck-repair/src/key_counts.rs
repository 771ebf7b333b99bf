//! How many keys there are before and after a plan, by Kubernetes resource or first directory.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_check::Key;
use etcdfsck_check::diff::prefix_of;
use etcdfsck_model::replay::Keyspace;
use schemars::JsonSchema;
use serde::Serialize;

use crate::loss::Loss;

/// How many live keys there are before and after a new db is written.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "common.key_counts")]
pub struct KeyCounts {
    /// The keys in the db's tree and the WAL now. Damage may hide keys from this count, or add deleted ones.
    pub before: usize,
    /// The keys in the result.
    pub after: usize,
    /// How many keys the losses name.
    pub named: usize,
    /// The same counts for each group whose count changes or that has a named key. Most named keys first.
    pub groups: Vec<KeyGroup>,
    /// Of the result.
    #[serde(skip)]
    pub(crate) revision: i64,
}

/// The keys of one Kubernetes resource, or else of one top-level directory.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.key_group")]
pub struct KeyGroup {
    /// What its keys begin with. Empty for keys that are in no directory.
    #[serde(flatten)]
    pub prefix: Key,
    /// As in the total.
    pub before: usize,
    /// As in the total.
    pub after: usize,
    /// As in the total.
    pub named: usize,
}

#[derive(Default)]
struct Counts {
    before: usize,
    after: usize,
    named: usize,
}

impl KeyCounts {
    pub(crate) fn of(before: &Keyspace<'_>, after: &Keyspace<'_>, losses: &[Loss]) -> Self {
        let named: BTreeSet<&[u8]> = losses.iter().flat_map(|loss| &loss.keys).map(|lost| &lost.key.0[..]).collect();
        let mut by_prefix: BTreeMap<&[u8], Counts> = BTreeMap::new();
        let mut kubernetes = before.kubernetes_prefixes();
        kubernetes.add(after.kubernetes_prefixes());
        for row in before.live() {
            by_prefix.entry(prefix_of(row.key, &kubernetes)).or_default().before += 1;
        }
        for row in after.live() {
            by_prefix.entry(prefix_of(row.key, &kubernetes)).or_default().after += 1;
        }
        for key in &named {
            by_prefix.entry(prefix_of(key, &kubernetes)).or_default().named += 1;
        }
        let mut counts = Self { named: named.len(), revision: after.revision(), ..Self::default() };
        for (prefix, Counts { before, after, named }) in by_prefix {
            counts.before += before;
            counts.after += after;
            if before != after || named > 0 {
                counts.groups.push(KeyGroup { prefix: Key(prefix.to_vec()), before, after, named });
            }
        }
        counts.groups.sort_by_key(|group| std::cmp::Reverse((group.named, group.before.abs_diff(group.after))));
        counts
    }
}
