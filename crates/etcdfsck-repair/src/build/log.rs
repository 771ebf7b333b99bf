//! A new log that begins at a snapshot.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use etcdfsck_format::raft::{Entry, EntryType, HardState, Identity, SnapshotMark};
use etcdfsck_format::wal::{Encoder, SEGMENT_SIZE, SegmentName};
use etcdfsck_model::cluster::{Cluster, Membership};
use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;

use crate::layout::Place;
use crate::plan::Plan;

/// One `.snap` file at `cluster.index`, and one segment with the entries after it.
///
/// etcd starts on it if the backend's consistent index lies between that index and the last entry.
#[derive(Clone)]
pub struct Rebase<'a> {
    pub identity: Identity,
    pub cluster: Cluster,
    /// The term of the entry at `cluster.index`. On one of several voters it must never be a guess.
    pub term: u64,
    /// Its term and commit index are raised to fit the rest; it is never lowered.
    pub state: HardState,
    /// Consecutive, from `cluster.index + 1`.
    pub entries: Vec<KeptEntry<'a>>,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptEntry<'a> {
    pub kind: EntryType,
    pub term: u64,
    pub index: u64,
    pub data: Cow<'a, [u8]>,
}

impl<'a> From<Entry<'a>> for KeptEntry<'a> {
    fn from(Entry { kind, term, index, data }: Entry<'a>) -> Self {
        Self { kind, term, index, data: Cow::Borrowed(data) }
    }
}

impl<'a> Rebase<'a> {
    /// A member's log from `index` on, with its term, vote and uncommitted tail, so that nothing is rewound.
    /// `None` unless its files show all of that for certain.
    pub fn at(member: &'a Member<'a>, index: u64) -> Option<Self> {
        let log = &member.log;
        let term = log.term_at(index).or((index == 0).then_some(0))?;
        let entries =
            log.entries(index.checked_add(1)?..=log.last_index()).map(|logged| logged.entry().into()).collect();
        let (identity, cluster) = (log.identity?, member.cluster_at(index)?);
        let rebase = Self { identity, cluster, term, state: log.state, entries, version: member.version };
        (log.reach_from(index) >= log.last_index()).then_some(rebase)
    }

    /// The members once every kept entry is applied. `stored` are the backend's; see [`Cluster::apply`].
    pub fn outcome(&self, stored: &Membership) -> Cluster {
        let Cluster { index, membership, conf_state, .. } = &self.cluster;
        let mut cluster =
            Cluster { conf_state: conf_state.clone(), ..Cluster::from_membership(*index, membership.clone()) };
        let admitted = stored.all_ids();
        for KeptEntry { kind, term, index, data } in &self.entries {
            cluster.apply(&Entry { kind: *kind, term: *term, index: *index, data }, &admitted);
        }
        cluster
    }

    /// Adds the new files to a plan, and takes away the log and the snapshots of `old`, if there are any.
    pub fn put_into(self, plan: &mut Plan<'a>, old: Option<&Files>) {
        if let Some(old) = old {
            old.segments.iter().for_each(|segment| plan.remove(Place::wal(segment.file_name())));
            old.snaps.iter().chain(&old.snap_dbs).for_each(|blob| plan.remove(Place::snap(blob.name())));
        }
        if self.cluster.index > 0 {
            let (name, bytes) = self.cluster.snap_file(self.term);
            plan.put_bytes(Place::snap(name), bytes);
        }
        let name = SegmentName { sequence: 0, first_index: self.cluster.index };
        let size = self.entries.iter().map(|entry| entry.data.len() as u64 + 64).sum::<u64>() + 4096;
        plan.put(Place::wal(name.to_string()), size, move |file| self.write(file));
    }

    fn write(&self, file: &mut File) -> io::Result<()> {
        let (index, is_padded) = (self.cluster.index, self.version.has_backend());
        let mut encoder = Encoder::begin(BufWriter::with_capacity(1 << 20, &mut *file), self.identity, is_padded)?;
        let conf_state = (index > 0 && self.version.stores_term()).then(|| self.cluster.conf_state.clone());
        encoder.snapshot(&SnapshotMark { index, term: self.term, conf_state })?;
        for KeptEntry { kind, term, index, data } in &self.entries {
            encoder.entry(&Entry { kind: *kind, term: *term, index: *index, data })?;
        }
        let (last_term, last_index) = self.entries.last().map_or((self.term, index), |last| (last.term, last.index));
        let vote = if self.state.term >= last_term { self.state.vote } else { 0 };
        let commit = self.state.commit.min(last_index).max(index);
        encoder.state(HardState { term: self.state.term.max(last_term), vote, commit })?;
        encoder.into_inner().flush()?;
        if is_padded { reserve_room(file) } else { Ok(()) }
    }
}

/// Extends a last segment with zeros, as etcd 3 does, so that a torn write can be told from a cut file.
pub(crate) fn reserve_room(file: &File) -> io::Result<()> {
    file.set_len(file.metadata()?.len().max(SEGMENT_SIZE))
}
