//! The members at an index.
//!
//! | etcd | Lists and dials the members of | Counts its quorum by |
//! |---|---|---|
//! | Up to 3.5 | The `.snap` file and the log | The same |
//! | 3.6 | The backend, zombies included | The `.snap` file and the log |
//! | 3.7 | The backend | The backend |

use std::collections::BTreeSet;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, Entry, EntryType};
use etcdfsck_format::request::{Request, Topic};
use etcdfsck_format::schema::{MemberRecord, bucket};

use super::Member;
use crate::Version;
use crate::cluster::{Cluster, Membership};

/// How the backend's row of a member differs from what raft and the v2 store have been using.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StaleRow {
    Zombie(u64),
    Missing(u64),
    LearnerFlag(u64),
    PeerUrls(u64),
}

impl Member<'_> {
    /// The members that etcd lists after its start.
    pub fn membership(&self) -> Membership {
        self.membership_under(self.version)
    }

    pub fn membership_under(&self, version: Version) -> Membership {
        if self.goes_by_backend(version) { self.backend_membership() } else { self.cluster.membership.clone() }
    }

    /// The members that raft counts at `index`. `rows` are the backend's there.
    pub fn counted_at(&self, index: u64, rows: &Membership) -> Option<Cluster> {
        let logged = self.cluster_at(index);
        if !self.goes_by_backend(self.version) {
            return logged;
        }
        let mut membership = rows.clone();
        if let Some(logged) = &logged
            && !self.version.takes_voters_from_backend()
        {
            let raft = &logged.conf_state;
            membership.members.clear();
            for id in raft.voters.iter().chain(&raft.learners) {
                let record = rows.members.get(id).or(logged.membership.members.get(id))?;
                let is_learner = raft.learners.contains(id);
                membership.members.insert(*id, MemberRecord { is_learner, ..record.clone() });
            }
        }
        let store = logged.map(|cluster| cluster.store).unwrap_or_default();
        Some(Cluster { store, ..Cluster::from_membership(index, membership) })
    }

    fn goes_by_backend(&self, version: Version) -> bool {
        version.trusts_backend_membership() && self.backend.has_all_records()
    }

    /// The backend's members with the committed, unapplied entries on top.
    pub fn backend_membership(&self) -> Membership {
        let records = &self.backend.records;
        let cluster = Cluster::from_membership(records.consistent_index, records.membership.clone());
        self.advance(cluster, self.committed()).membership
    }

    /// The membership and v2 store at `index`, if a `.snap` file or the first entry leads there without a gap.
    pub fn cluster_at(&self, index: u64) -> Option<Cluster> {
        let leads_there = |from: u64| from <= index && self.log.reach_from(from) >= index;
        let mut usable = self.snapshots().filter(|snapshot| leads_there(snapshot.index));
        let start = usable.find_map(|snapshot| Cluster::from_snapshot(&snapshot));
        Some(self.advance(start.or_else(|| leads_there(0).then(Cluster::default))?, index))
    }

    /// The same across gaps, from the newest `.snap` file up to `index` and whichever entries are left.
    pub fn cluster_near(&self, index: u64) -> Cluster {
        let mut earlier = self.snapshots().filter(|snapshot| snapshot.index <= index);
        self.advance(earlier.find_map(|snapshot| Cluster::from_snapshot(&snapshot)).unwrap_or_default(), index)
    }

    /// Applies whichever entries up to `index` the log has.
    pub fn advance(&self, cluster: Cluster, index: u64) -> Cluster {
        let entries = self.log.entries(cluster.index.saturating_add(1)..=index);
        cluster.advanced(entries, index, self.admitted())
    }

    /// The IDs that the files show to have been members. A client never learns the ID of one that was refused.
    pub fn admitted(&self) -> &BTreeSet<u64> {
        self.admitted.get_or_init(|| {
            let mut ids = self.backend.records.membership.all_ids();
            let in_files = self.snapshots().map(|snapshot| snapshot.conf_state);
            for raft in in_files.chain(self.log.valid_marks().filter_map(|mark| mark.conf_state.clone())) {
                ids.extend(raft.voters.into_iter().chain(raft.learners));
            }
            for logged in self.log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Cluster) {
                let entry = logged.entry();
                if let Request::MemberAttributes(published) = logged.request().unwrap_or_default().request {
                    ids.insert(published.member_id);
                } else if entry.kind == EntryType::ConfChange
                    && let Ok(change) = ConfChange::decode(entry.data)
                    && change.change != ConfChangeType::AddLearnerNode as i32
                {
                    ids.insert(change.node_id);
                }
            }
            ids
        })
    }

    /// Pieces the cluster together across gaps: from the newest `.snap` file, else from the backend.
    pub(super) fn likely_cluster(&self) -> Cluster {
        let from_snapshot = self.snapshots().find_map(|snapshot| Cluster::from_snapshot(&snapshot));
        let cluster = self.advance(from_snapshot.unwrap_or_default(), self.committed());
        if !cluster.membership.members.is_empty() {
            return cluster;
        }
        let mut membership = self.backend_membership();
        // The log's snapshot records name raft's members from 3.5 on, which unmasks stale rows.
        let mut since = self.log.entries(self.log.snapshot_index()..=u64::MAX);
        if let Some(raft) = self.log.valid_marks().next_back().and_then(|mark| mark.conf_state.as_ref())
            && since.all(|logged| logged.entry().kind == EntryType::Normal)
        {
            membership.members.retain(|id, _| raft.voters.contains(id) || raft.learners.contains(id));
            for member in membership.members.values_mut() {
                member.is_learner = raft.learners.contains(&member.id);
            }
        }
        Cluster { store: cluster.store, ..Cluster::from_membership(self.backend.records.consistent_index, membership) }
    }

    /// Whether no copy of the membership, and no entry still to be committed, knows another voter.
    pub fn is_sole_voter(&self) -> bool {
        if self.assumed.is_last_survivor {
            return true;
        }
        let is_alone = |voters: &[u64]| matches!(voters, [only] if self.id().is_none_or(|id| id == *only));
        let voters = &self.cluster.conf_state.voters;
        if !is_alone(voters) || !is_alone(&self.pending_cluster().conf_state.voters) {
            return false;
        }
        if self.cluster_is_certain && self.backend.records.consistent_index <= self.log.last_index() {
            return true;
        }
        // Lost entries may have added a voter, so the backend has to agree. Some releases never record a promotion
        // there, so a learner's row may be a voter's.
        (self.backend.has_all_records() && self.backend_membership().members.keys().all(|id| voters.contains(id)))
            || (!self.version.has_backend() && self.snapshots().next().is_some())
    }

    /// Whether its cluster began with this member alone: a cluster's ID is a hash of its founders' IDs.
    pub fn is_sole_founder(&self) -> bool {
        self.log.identity.is_some_and(|own| own.cluster_id == etcdfsck_format::ids::cluster_id([own.member_id]))
    }

    /// Whether no learner follows it either, so that a change outside the log cannot make members differ.
    pub fn is_alone(&self) -> bool {
        self.is_sole_voter()
            && self.membership().members.len() <= 1
            && self.pending_cluster().conf_state.learners.is_empty()
    }

    /// Once every entry is committed. The v2 store is left out, since it is dear to copy.
    fn pending_cluster(&self) -> Cluster {
        let Cluster { index, membership, conf_state, .. } = &self.cluster;
        let now = Cluster { conf_state: conf_state.clone(), ..Cluster::from_membership(*index, membership.clone()) };
        self.advance(now, self.log.last_index())
    }

    /// Whether its own ID is out of its cluster for good, and not merely still to be learnt from the leader.
    pub fn is_outcast(&self) -> bool {
        let (Some(identity), membership) = (self.log.identity, &self.cluster.membership) else { return false };
        // `etcdctl backup` makes both IDs up from the clock, which leaves their top bits clear.
        let is_made_up = identity.member_id >> 48 == 0 && identity.cluster_id >> 48 == 0;
        // A backend that lists the member has seen it join, so the `.snap` file and the log must have too.
        let has_joined = self.cluster_is_certain
            && self.backend.records.consistent_index <= self.log.last_index()
            && self.backend.records.membership.members.contains_key(&identity.member_id)
            && self.committed() == self.log.last_index();
        membership.removed.contains(&identity.member_id)
            || ((is_made_up || has_joined) && !membership.members.contains_key(&identity.member_id))
    }

    /// Whether the v2 `etcdctl backup` made it, which gives a blank backend nothing but members and an index.
    pub fn is_v2_backup(&self) -> bool {
        let backend = &self.backend;
        let is_named_so = backend.records.membership.members.values().any(|record| record.name == "etcdctl-v2-backup");
        (is_named_so || (self.is_outcast() && backend.records.consistent_index > 0))
            && backend.is_whole()
            && [bucket::KEY, bucket::LEASE].iter().all(|name| !backend.buckets.contains_key(name))
    }

    /// Whether `peer`, a member of its cluster, has seen it removed.
    pub fn is_removed_by(&self, peer: &Member<'_>) -> bool {
        let (Some(own), Some(other)) = (self.log.identity, peer.log.identity) else { return false };
        own.cluster_id == other.cluster_id && peer.cluster.membership.removed.contains(&own.member_id)
    }

    /// The name and URLs that member `id` last had, also if it has been removed since.
    pub fn last_record_of(&self, id: u64) -> Option<MemberRecord> {
        let removes_it = |entry: &Entry<'_>| {
            let is_removal = |it: ConfChange| it.node_id == id && it.change == ConfChangeType::RemoveNode as i32;
            entry.kind == EntryType::ConfChange && ConfChange::decode(entry.data).is_ok_and(is_removal)
        };
        let changes = self.log.entries(1..=self.committed()).filter(|logged| logged.topic == Topic::Cluster);
        let removal = changes.map(|logged| logged.entry()).find(removes_it);
        let before = removal.map(|entry| self.cluster_near(entry.index.saturating_sub(1)));
        let earlier = self.snapshots().filter_map(|snapshot| Cluster::from_snapshot(&snapshot));
        let logged = before.into_iter().chain(earlier).find_map(|mut cluster| cluster.membership.members.remove(&id));
        logged.or_else(|| self.backend.records.membership.members.get(&id).cloned())
    }

    /// None where the files cannot be compared.
    pub fn stale_rows(&self) -> Vec<StaleRow> {
        let applied = self.backend.records.consistent_index;
        let is_comparable = self.log.reach_from(applied) >= self.committed() && applied <= self.log.last_index();
        if !(self.cluster_is_certain && self.backend.has_all_records() && is_comparable) {
            return Vec::new();
        }
        let (raft, rows) = (&self.cluster.conf_state, self.backend_membership().members);
        let counted = [&raft.voters[..], &raft.learners].concat();
        let mut stale: Vec<_> =
            rows.keys().filter(|id| !counted.contains(id)).map(|id| StaleRow::Zombie(*id)).collect();
        for id in counted {
            match (rows.get(&id), self.cluster.membership.members.get(&id)) {
                (None, _) => stale.push(StaleRow::Missing(id)),
                (Some(row), _) if row.is_learner != raft.learners.contains(&id) => {
                    stale.push(StaleRow::LearnerFlag(id))
                }
                (Some(row), Some(real)) if row.peer_urls != real.peer_urls => stale.push(StaleRow::PeerUrls(id)),
                _ => {}
            }
        }
        stale
    }
}
