//! Merges the versions of keys from the backend, its freed pages, the log and `.snap` files.

use std::borrow::Cow;

use etcdfsck_format::Few;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Operation, Topic};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Certainty, Journal, Standing, Step};
use crate::Member;
use crate::backend::{StoredRow, carve_leaves};
use crate::cluster::{Cluster, V2Node};

/// The v2 and v3 keyspaces are completely separate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["v3", "v2"]))]
pub enum Api {
    V3,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Backend,
    /// A raft index.
    Log(u64),
    /// A page that the tree no longer reaches.
    FreedPage(u64),
    /// The `.snap` file of this raft index.
    Snapshot(u64),
    /// One of Gardener's deltas.
    Delta,
    /// Another copy of the store, by its place among those given.
    Copy(usize),
}

#[derive(Clone, Debug)]
pub struct KeyVersion<'a> {
    /// For a v2 key its modified index. None where only the order is known.
    pub revision: Option<Revision>,
    /// None for a deletion.
    pub value: Option<Cow<'a, [u8]>>,
    pub lease: i64,
    /// Who asked for it, if the log says.
    pub user: &'a [u8],
    /// At most one of each kind.
    pub sources: Few<Source>,
    /// How sure it is that this write took place.
    pub certainty: Certainty,
    pub is_committed: bool,
}

/// A key in one of the keyspaces.
pub type Name<'a> = (Api, Cow<'a, [u8]>);

/// Every trace of some keys.
pub struct Past<'a> {
    /// The backend's, which need no more room than this.
    rows: Vec<StoredRow<'a>>,
    /// All others, in the order in which they were found.
    traces: Vec<(Name<'a>, KeyVersion<'a>)>,
    anchor: Option<(u64, i64)>,
}

/// One key's versions, before the two lists are merged.
struct Found<'a> {
    stored: Vec<KeyVersion<'a>>,
    logged: Vec<KeyVersion<'a>>,
}

impl<'a> Past<'a> {
    /// Leaves out entries that were refused or overwritten, and those that a restart would not apply.
    pub fn of(journal: &Journal<'a>, is_wanted: impl Fn(Api, &[u8]) -> bool + Sync) -> Self {
        let (member, history) = (journal.member, &journal.member.backend.history);
        let mut traces = Vec::new();
        let mut add = |api, key: Cow<'a, [u8]>, version: &dyn Fn() -> KeyVersion<'a>| {
            if !key.is_empty() && is_wanted(api, &key) {
                traces.push(((api, key), version()));
            }
        };
        let stored = history.par_positions(|_| true).map(|position| history.rows()[position]);
        let rows = stored.filter(|row| !row.key().is_empty() && is_wanted(Api::V3, row.key())).collect();
        for row in member.delta_rows() {
            add(Api::V3, row.key.into(), &|| KeyVersion::of_row(&row, Source::Delta));
        }
        for (page, stored) in freed_rows(member) {
            add(Api::V3, stored.key().into(), &|| KeyVersion::of_row(&stored.row(), Source::FreedPage(page)));
        }
        for cluster in member.snapshots().filter_map(|snapshot| Cluster::from_snapshot(&snapshot)) {
            for (key, node) in cluster.store.keys() {
                add(Api::V2, key.as_bytes().to_vec().into(), &|| {
                    KeyVersion::of_node(Some(node), Source::Snapshot(cluster.index))
                });
            }
        }
        journal.walk_applied(&mut |step| {
            let source = Source::Log(step.logged.index);
            for row in &step.effect.rows {
                add(Api::V3, row.key.into(), &|| KeyVersion::of_row(row, source).written_by(step));
            }
            for (key, node) in step.v2_changes {
                add(Api::V2, key.as_bytes().to_vec().into(), &|| {
                    let version = KeyVersion::of_node(node.as_ref(), source).written_by(step);
                    KeyVersion { revision: version.revision.filter(|_| step.certainty == Certainty::Exact), ..version }
                });
            }
        });
        traces.shrink_to_fit();
        Self { rows, traces, anchor: journal.anchor() }
    }

    /// In order of key, each with its versions oldest first.
    pub fn into_keys(self) -> impl Iterator<Item = (Name<'a>, Vec<KeyVersion<'a>>)> {
        let mut order = Vec::from_iter(0..self.rows.len() + self.traces.len());
        order.par_sort_unstable_by_key(|number| (self.name(*number), *number));
        let mut order = order.into_iter().peekable();
        std::iter::from_fn(move || {
            let first = *order.peek()?;
            let versions = std::iter::from_fn(|| order.next_if(|number| self.name(*number) == self.name(first)));
            let (logged, stored) = versions.map(|number| self.version(number)).partition(|it| it.log_index().is_some());
            let name = match first.checked_sub(self.rows.len()) {
                Some(trace) => self.traces[trace].0.clone(),
                None => (Api::V3, self.rows[first].key().into()),
            };
            let versions = Found { stored, logged }.merge(self.anchor.filter(|_| name.0 == Api::V3));
            Some((name, versions))
        })
    }

    /// `number` counts the rows first, and then the other traces.
    fn name(&self, number: usize) -> (Api, &[u8]) {
        match number.checked_sub(self.rows.len()).map(|trace| &self.traces[trace].0) {
            Some((api, key)) => (*api, key),
            None => (Api::V3, self.rows[number].key()),
        }
    }

    fn version(&self, number: usize) -> KeyVersion<'a> {
        match number.checked_sub(self.rows.len()) {
            Some(trace) => self.traces[trace].1.clone(),
            None => KeyVersion::of_row(&self.rows[number].row(), Source::Backend),
        }
    }
}

/// The rows of this history on pages that the tree no longer reaches, each with its page.
pub(super) fn freed_rows<'a>(member: &'a Member<'a>) -> Vec<(u64, StoredRow<'a>)> {
    let backend = &member.backend;
    // Above the compaction point the tree has every row that is part of this history, unless it is damaged.
    let (compacted, holes) = (backend.records.compacted(), backend.holes());
    let may_be_gone = |at: Revision| at.main <= compacted || holes.iter().any(|hole| hole.contains(&at));
    let mut rows = Vec::new();
    for leaf in carve_leaves(backend.file, backend.geometry(), &backend.used) {
        let genuine = leaf.rows.iter().filter(|row| may_be_gone(row.revision()) && backend.is_readable(row.stored()));
        rows.extend(genuine.map(|row| (leaf.position, *row)));
    }
    rows
}

/// Every v3 key of which there is a trace, in no order and with repeats.
pub fn known_keys<'a>(member: &'a Member<'a>) -> Vec<&'a [u8]> {
    let mut keys: Vec<_> = member.backend.history.rows().iter().map(StoredRow::key).collect();
    keys.extend(member.delta_rows().iter().map(|row| row.key));
    keys.extend(freed_rows(member).iter().map(|(_, row)| row.key()));
    for logged in member.log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Keys) {
        let request = logged.request().unwrap_or_default().request;
        request.for_each_operation(|operation| keys.extend(written_key(operation)));
    }
    keys
}

/// The key that an operation puts or deletes, if it names a single one.
pub(super) fn written_key<'a>(operation: &Operation<'a>) -> Option<&'a [u8]> {
    match operation {
        Operation::Put(put) => Some(put.key),
        Operation::Delete(delete) if delete.range.end.is_empty() => Some(delete.range.key),
        _ => None,
    }
}

impl<'a> KeyVersion<'a> {
    pub fn log_index(&self) -> Option<u64> {
        self.sources.iter().find_map(|source| if let Source::Log(index) = source { Some(*index) } else { None })
    }

    fn new(revision: Revision, value: Option<Cow<'a, [u8]>>, source: Source) -> Self {
        let revision = (revision.main != 0).then_some(revision);
        Self {
            revision,
            value,
            lease: 0,
            user: &[],
            sources: Few::One(source),
            certainty: Certainty::Exact,
            is_committed: true,
        }
    }

    fn of_row(row: &Row<'a>, source: Source) -> Self {
        Self { lease: row.lease, ..Self::new(row.revision, (!row.tombstone).then_some(row.value.into()), source) }
    }

    fn of_node(node: Option<&V2Node>, source: Source) -> Self {
        let revision = Revision { main: node.map_or(0, |node| node.modified_index.cast_signed()), sub: 0 };
        Self::new(revision, node.and_then(|node| node.value.clone()).map(|value| value.into_bytes().into()), source)
    }

    fn written_by(self, step: &Step<'_, 'a>) -> Self {
        let is_committed = step.standing == Standing::Committed;
        Self { user: step.envelope.user, certainty: step.certainty, is_committed, ..self }
    }

    /// Takes in another copy of the same write.
    fn absorb(&mut self, other: &Self) {
        let is_new = |source: &&Source| {
            !self.sources.iter().any(|own| std::mem::discriminant(own) == std::mem::discriminant(source))
        };
        let mut all = Vec::from_iter(self.sources.iter().chain(other.sources.iter().filter(is_new)).copied());
        all.sort();
        self.sources = all.into_iter().collect();
        self.revision = self.revision.or(other.revision);
        self.certainty = self.certainty.min(other.certainty);
        self.is_committed |= other.is_committed;
    }
}

impl<'a> Found<'a> {
    /// Copies of one write become one version. Where two copies of a revision differ, both stay.
    fn merge(self, anchor: Option<(u64, i64)>) -> Vec<KeyVersion<'a>> {
        let Self { mut stored, logged } = self;
        stored.sort_by(|left, right| (left.revision, &left.value).cmp(&(right.revision, &right.value)));
        stored.dedup_by(|copy, kept| {
            (copy.revision == kept.revision && copy.value == kept.value).then(|| kept.absorb(copy)).is_some()
        });
        // From the newest backward, since a stored row is the last of its writes that look alike.
        let mut merged = Vec::with_capacity(stored.len().max(logged.len()));
        for mut version in logged.into_iter().rev() {
            let before_anchor = anchor.filter(|(index, _)| version.log_index() <= Some(*index));
            // An inferred delete does not know its place among the keys of its revision.
            let main = |version: &KeyVersion<'_>| version.revision.map(|revision| revision.main);
            let ceiling = main(&version).or(before_anchor.map(|(_, main)| main));
            while let Some(newer) = stored.pop_if(|row| ceiling.is_some() && main(row) > ceiling) {
                merged.push(newer);
            }
            let mut candidates = stored
                .iter()
                .enumerate()
                .rev()
                .take_while(|(_, row)| main(&version).is_none_or(|own| main(row) == Some(own)));
            // An entry without a revision is matched only to the newest row left: an older one may be a coincidence.
            let twin = if version.revision.is_some() {
                candidates.find(|(_, row)| row.value == version.value)
            } else {
                candidates.next().filter(|(_, row)| row.value == version.value)
            };
            if let Some((position, _)) = twin {
                version.absorb(&stored.remove(position));
            }
            merged.push(version);
        }
        merged.extend(stored.into_iter().rev());
        merged.reverse();
        merged
    }
}
