//! What takes the room in a member or a backup. Sizes are bytes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::Hash;
use std::os::unix::fs::MetadataExt;

use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::wal::SPARE_SEGMENTS;
use etcdfsck_model::Member;
use etcdfsck_model::backend::History;
use etcdfsck_source::Blob;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Key;
use crate::words::escape;

/// etcd's `--quota-backend-bytes` unless it is set.
pub const DEFAULT_QUOTA: u64 = 2 << 30;

/// A row's key in the bucket and its element header in the page.
const ROW_OVERHEAD: u64 = Revision::ENCODED as u64 + 16;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Space {
    /// The total size, split by use.
    pub parts: Parts,
    /// The size of the db's pages, used or free. etcd compares this with its quota.
    pub backend_size: u64,
    /// The space that all keys use.
    pub keys: Usage,
    /// By the first `--depth` path elements.
    pub prefixes: Ranking,
    /// By Kubernetes kind, for the keys that an API server could have written.
    pub kinds: Ranking,
    /// By Kubernetes namespace.
    pub namespaces: Ranking,
    /// The keys that use the most space.
    pub largest: Vec<KeyUsage>,
    /// The keys that were written most often.
    pub most_rewritten: Vec<KeyUsage>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Parts {
    /// The current version of each key.
    pub live: u64,
    /// Older versions and tombstones.
    pub history: u64,
    /// Branch pages, the unfilled rest of pages, and leases, users and members.
    pub overhead: u64,
    /// Pages that the db can reuse.
    pub free_pages: u64,
    /// Blocks of the db file after its last page.
    pub preallocated: u64,
    /// The WAL directory.
    pub log: u64,
    /// .snap files.
    pub snapshots: u64,
    /// The leftovers that `prune` finds.
    pub strays: u64,
}

impl Parts {
    pub fn named(&self) -> [(&'static str, u64); 8] {
        [
            ("live data", self.live),
            ("history", self.history),
            ("page overhead", self.overhead),
            ("free pages", self.free_pages),
            ("preallocated", self.preallocated),
            ("WAL", self.log),
            ("snapshots", self.snapshots),
            ("leftovers", self.strays),
        ]
    }

    pub fn total(&self) -> u64 {
        self.named().iter().fold(0, |total, (_, size)| total.saturating_add(*size))
    }
}

/// The space that a group of keys uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "space.usage")]
pub struct Usage {
    /// Keys that exist now.
    pub keys: u64,
    /// Stored versions, tombstones included.
    pub rows: u64,
    /// Bytes of current versions.
    pub live: u64,
    /// Bytes of older versions and tombstones.
    pub history: u64,
}

impl Usage {
    pub fn size(&self) -> u64 {
        self.live + self.history
    }

    fn add(&mut self, other: Self) {
        self.keys += other.keys;
        self.rows += other.rows;
        self.live += other.live;
        self.history += other.history;
    }
}

/// The largest groups, and the sum of the others.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "space.ranking")]
pub struct Ranking {
    /// The `--top` largest groups.
    pub top: Vec<Group>,
    /// How many more there are.
    pub other_groups: usize,
    /// Their sum.
    pub others: Usage,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Group {
    /// Escaped. Empty for keys without a prefix, and for objects outside any namespace.
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The space that one key uses.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "space.key")]
pub struct KeyUsage {
    #[serde(flatten)]
    pub key: Key,
    /// Writes since the key was created, compacted ones included; 0 once it is deleted.
    pub version: i64,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Space {
    /// Groups keys by their first `depth` path elements, and keeps `top` of each ranking.
    pub fn measure(member: &Member<'_>, depth: usize, top: usize) -> Self {
        let history = &member.backend.history;
        let kubernetes = history.kubernetes_prefixes();
        let mut total = Usage::default();
        let (mut prefixes, mut kinds, mut namespaces) = (Groups::default(), Groups::default(), Groups::default());
        let (mut largest, mut most_rewritten) = (Leaders::new(top), Leaders::new(top));
        for newest in (0..history.rows().len()).filter(|position| history.next(*position).is_none()) {
            let (row, usage) = (history.row(newest), usage_of(history, newest));
            total.add(usage);
            prefixes.add(prefix_of(row.key, depth), usage);
            if let Some(object) = kubernetes.parse(row.key) {
                kinds.add((object.resource, object.group), usage);
                namespaces.add(object.namespace.unwrap_or_default(), usage);
            }
            if usage.keys > 0 {
                largest.offer((usage.live, 0), newest);
            }
            if usage.rows > 1 || row.version > 1 {
                most_rewritten.offer((usage.rows, row.version), newest);
            }
        }
        Self {
            parts: parts(member, total),
            backend_size: member.backend.size(),
            keys: total,
            prefixes: prefixes.rank(top, escape),
            kinds: kinds.rank(top, |(resource, group)| {
                escape([resource].into_iter().chain(group).collect::<Vec<_>>().join(".").as_bytes())
            }),
            namespaces: namespaces.rank(top, |namespace| escape(namespace.as_bytes())),
            largest: largest.into_keys(history),
            most_rewritten: most_rewritten.into_keys(history),
        }
    }
}

fn parts(member: &Member<'_>, rows: Usage) -> Parts {
    let on_disk = |blob: &Blob| blob.metadata().blocks() * 512;
    let (files, backend) = (member.files, &member.backend);
    // A damaged meta page can claim more pages than there are.
    let pages = backend.size().min(backend.file.len() as u64);
    let used = backend.meta.map_or(0, |meta| {
        let in_file = meta.high_water.min(pages / meta.geometry.page_size as u64);
        meta.geometry
            .offset((0..in_file).filter(|page| *page < 2 || backend.used.contains(*page as usize)).count() as u64)
    });
    let is_in_use = |blob: &&Blob| member.backend_file.is_some_and(|own| own.path() == blob.path());
    let other_backends = files.db.iter().chain(&files.snap_dbs).filter(|blob| !is_in_use(blob));
    let spare_segments = SPARE_SEGMENTS.map(|name| files.wal_dir.join(name));
    let spare_segments = spare_segments.iter().filter(|path| files.others.contains(path));
    let spare_segments = spare_segments.filter_map(|path| Some(path.metadata().ok()?.blocks() * 512));
    Parts {
        live: rows.live,
        history: rows.history,
        overhead: used.saturating_sub(rows.size()),
        free_pages: pages - used,
        preallocated: member.backend_file.map_or(0, on_disk).saturating_sub(pages),
        log: files.segments.iter().map(|segment| on_disk(&segment.blob)).chain(spare_segments).sum(),
        snapshots: files.snaps.iter().chain(other_backends).map(on_disk).sum(),
        strays: 0,
    }
}

fn usage_of(history: &History<'_>, newest: usize) -> Usage {
    let mut usage = Usage::default();
    for position in std::iter::successors(Some(newest), |position| history.previous(*position)) {
        let size = history.rows().get(position).map_or(0, |row| row.stored().len() as u64 + ROW_OVERHEAD);
        usage.add(if history.is_live(position) {
            Usage { keys: 1, rows: 1, live: size, history: 0 }
        } else {
            Usage { keys: 0, rows: 1, live: 0, history: size }
        });
    }
    usage
}

/// Up to and including the slash that ends the key's `depth`-th element, or its last slash.
fn prefix_of(key: &[u8], depth: usize) -> &[u8] {
    let slashes = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
    slashes.take(depth).last().and_then(|(at, _)| key.get(..=at)).unwrap_or_default()
}

struct Groups<K>(HashMap<K, Usage>);

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Ord + Copy> Groups<K> {
    fn add(&mut self, group: K, usage: Usage) {
        self.0.entry(group).or_default().add(usage);
    }

    fn rank(self, top: usize, name: impl Fn(K) -> String) -> Ranking {
        let mut groups: Vec<_> = self.0.into_iter().collect();
        groups.sort_unstable_by_key(|(group, usage)| (Reverse(usage.size()), *group));
        let rest = groups.split_off(top.min(groups.len()));
        let mut others = Usage::default();
        rest.iter().for_each(|(_, usage)| others.add(*usage));
        let top = groups.into_iter().map(|(group, usage)| Group { name: name(group), usage }).collect();
        Ranking { top, other_groups: rest.len(), others }
    }
}

type Score = (u64, i64);

/// The rows with the highest scores so far.
struct Leaders {
    limit: usize,
    lowest_first: BinaryHeap<Reverse<(Score, usize)>>,
}

impl Leaders {
    fn new(limit: usize) -> Self {
        Self { limit, lowest_first: BinaryHeap::new() }
    }

    fn offer(&mut self, score: Score, position: usize) {
        if self.lowest_first.len() < self.limit {
            self.lowest_first.push(Reverse((score, position)));
        } else if let Some(mut lowest) = self.lowest_first.peek_mut().filter(|lowest| lowest.0.0 < score) {
            *lowest = Reverse((score, position));
        }
    }

    fn into_keys(self, history: &History<'_>) -> Vec<KeyUsage> {
        let describe = |Reverse((_, position))| {
            let row = history.row(position);
            KeyUsage { key: Key(row.key.to_vec()), version: row.version, usage: usage_of(history, position) }
        };
        self.lowest_first.into_sorted_vec().into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::prefix_of;

    #[test]
    fn a_prefix_never_includes_the_last_element() {
        assert_eq!(prefix_of(b"/registry/pods/shop/web", 2), b"/registry/pods/");
        assert_eq!(prefix_of(b"app/flag", 2), b"app/");
        assert_eq!(prefix_of(b"/flag", 2), b"");
    }
}
