//! One member's files, read into one model.

use etcdfsck_format::schema::bucket;
use etcdfsck_format::snap::{self, SnapError, Snapshot};
use etcdfsck_source::{Blob, Files};

use crate::Version;
use crate::backend::Backend;
use crate::cluster::{Cluster, Membership};
use crate::log::Log;
use crate::replay::{Guide, Replay, State};

/// Also stands for a lone backend, backup, log or `.snap` file; the other parts are then empty.
pub struct Member<'a> {
    pub files: &'a Files,
    pub log: Log<'a>,
    /// Oldest first.
    pub snaps: Vec<SnapFile<'a>>,
    /// The one that etcd would use: `db`, or the leader's `.snap.db` that awaits installing. Empty without a file.
    pub backend: Backend<'a>,
    pub backend_file: Option<&'a Blob>,
    /// The newest release of the series that last ran it, unless the caller knows better.
    pub version: Version,
    /// The membership and v2 store after the last committed entry, as far as they can be known.
    pub cluster: Cluster,
    /// Whether that follows without a gap from a `.snap` file or the first entry.
    pub cluster_is_certain: bool,
    /// Set by a caller that is removing all its peers, after which it is a sole voter whatever its files say.
    pub is_last_survivor: bool,
}

pub struct SnapFile<'a> {
    pub blob: &'a Blob,
    /// What etcd makes of it.
    pub loaded: Result<Snapshot<'a>, SnapError>,
    /// The file as it was, if a single bit has flipped.
    pub corrected: Option<Vec<u8>>,
}

impl SnapFile<'_> {
    /// Its content, corrected if need be.
    pub fn snapshot(&self) -> Option<Snapshot<'_>> {
        self.loaded.clone().ok().or_else(|| Snapshot::decode(self.corrected.as_ref()?).ok())
    }
}

impl<'a> Member<'a> {
    /// Reads everything, on all cores. Damage never fails this: it is part of the result.
    pub fn read(files: &'a Files) -> Self {
        let read_backend = |blob: Option<&'a Blob>| blob.map_or_else(|| Backend::empty(&[]), Backend::of);
        let (log, mut backend) = rayon::join(|| Log::read(&files.segments), || read_backend(files.db.as_ref()));
        let mut backend_file = files.db.as_ref();
        if backend.records.consistent_index < log.snapshot_index()
            && (backend.meta.is_some() || backend.file.is_empty())
            && let Some(received) = files.snapshot_db(log.snapshot_index())
        {
            (backend, backend_file) = (read_backend(Some(received)), Some(received));
        }
        let read_snap = |blob: &'a Blob| {
            let loaded = Snapshot::decode(blob.bytes());
            SnapFile { blob, corrected: loaded.is_err().then(|| snap::correct_flip(blob.bytes())).flatten(), loaded }
        };
        let snaps = files.snaps.iter().map(read_snap).collect();
        let (version, cluster) = Default::default();
        let mut member = Self {
            files,
            log,
            snaps,
            backend,
            backend_file,
            version,
            cluster,
            cluster_is_certain: false,
            is_last_survivor: false,
        };
        let certain = member.cluster_at(member.committed()).filter(|cluster| !cluster.membership.members.is_empty());
        member.cluster_is_certain = certain.is_some();
        member.cluster = certain.unwrap_or_else(|| member.likely_cluster());
        member.version = member.detect_version();
        member
    }

    /// The last index known to be committed. The backend can be ahead of the stored commit index, which is not synced.
    pub fn committed(&self) -> u64 {
        let applied = self.backend.records.consistent_index;
        self.log.state.commit.max(if applied <= self.log.last_index() { applied } else { 0 })
    }

    pub fn id(&self) -> Option<u64> {
        self.log.identity.map(|identity| identity.member_id)
    }

    /// The members as `self.version` sees them after its start.
    pub fn membership(&self) -> Membership {
        if self.version.trusts_backend_membership() && self.backend.has_all_records() {
            self.backend_membership()
        } else {
            self.cluster.membership.clone()
        }
    }

    /// The backend's members with the committed, unapplied entries on top.
    pub fn backend_membership(&self) -> Membership {
        let records = &self.backend.records;
        let cluster = Cluster::from_membership(records.consistent_index, records.membership.clone());
        self.advance(cluster, self.committed()).membership
    }

    /// Whether no copy of the membership, and no entry still to be committed, knows another voter.
    pub fn is_sole_voter(&self) -> bool {
        let pending = self.advance(self.cluster.clone(), self.log.last_index());
        let voters = |cluster: &Cluster| cluster.conf_state.voters.clone();
        let is_alone = |voters: &[u64]| matches!(voters, [only] if self.id().is_none_or(|id| id == *only));
        let backend = self.backend_membership();
        // An uncertain picture needs the backend to agree, since the lost entries may have added a voter.
        let is_confirmed = self.cluster_is_certain && self.backend.records.consistent_index <= self.log.last_index()
            // Some releases never record a promotion there, so a learner's row may be a voter's.
            || (self.backend.has_all_records() && backend.members.keys().all(|id| self.cluster.conf_state.voters.contains(id)))
            || (!self.version.has_backend() && self.snapshots().next().is_some());
        self.is_last_survivor || (is_alone(&voters(&self.cluster)) && is_alone(&voters(&pending)) && is_confirmed)
    }

    /// Whether no learner follows it either, so that a change outside the log cannot make members differ.
    pub fn is_alone(&self) -> bool {
        self.is_sole_voter()
            && self.membership().members.len() <= 1
            && self.advance(self.cluster.clone(), self.log.last_index()).conf_state.learners.is_empty()
    }

    /// The last entry that a restart would apply: a sole voter commits its whole log.
    pub fn last_to_apply(&self) -> u64 {
        if self.is_sole_voter() { self.log.last_index().max(self.committed()) } else { self.committed() }
    }

    /// What etcd would serve after a restart: the backend, plus the entries that it has yet to apply.
    pub fn served(&self) -> State<'_> {
        let mut state = State::of(&self.backend, self.version);
        let last = self.last_to_apply().min(self.log.reach_from(state.index));
        for logged in self
            .log
            .entries(state.index.saturating_add(1)..=last)
            .take_while(|_| last > self.backend.records.consistent_index)
        {
            state.apply(&logged);
        }
        state
    }

    /// Compares the backend with the log.
    pub fn replay(&self) -> Replay<'_> {
        Replay::run(&self.log, Guide::of(&self.backend, self.version))
    }

    /// The membership and v2 store at `index`, if a `.snap` file or the first entry leads there without a gap.
    pub fn cluster_at(&self, index: u64) -> Option<Cluster> {
        let leads_there = |from: u64| from <= index && self.log.reach_from(from) >= index;
        let start = self
            .snapshots()
            .filter(|snapshot| leads_there(snapshot.index))
            .find_map(|snapshot| Cluster::from_snapshot(&snapshot));
        Some(self.advance(start.or_else(|| leads_there(0).then(Cluster::default))?, index))
    }

    /// The usable snapshots that the log does not contradict, newest first.
    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot<'_>> {
        let snapshots = self.snaps.iter().rev().filter_map(SnapFile::snapshot);
        snapshots.filter(|snapshot| self.log.term_at(snapshot.index).is_none_or(|term| term == snapshot.term))
    }

    /// Applies whichever entries up to `index` the log has.
    pub fn advance(&self, cluster: Cluster, index: u64) -> Cluster {
        let entries = self.log.entries(cluster.index.saturating_add(1)..=index);
        cluster.advanced(entries, index, &self.backend.records.membership)
    }

    /// Pieces the cluster together across gaps: from the newest `.snap` file, else from the backend.
    fn likely_cluster(&self) -> Cluster {
        let records = &self.backend.records;
        let from_snapshot = self.snapshots().find_map(|snapshot| Cluster::from_snapshot(&snapshot));
        let mut cluster = self.advance(from_snapshot.unwrap_or_default(), self.committed());
        if cluster.membership.members.is_empty() {
            let mut membership = self.backend_membership();
            // The log's snapshot records name raft's members from 3.5 on, which unmasks stale rows.
            let recorded = self.log.valid_marks().next_back().and_then(|mark| mark.conf_state.as_ref());
            if let Some(recorded) = recorded.filter(|_| {
                self.log.entries(self.log.snapshot_index()..=u64::MAX).all(|logged| logged.entry().kind as u8 == 0)
            }) {
                membership.members.retain(|id, _| recorded.voters.contains(id) || recorded.learners.contains(id));
                membership
                    .members
                    .values_mut()
                    .for_each(|member| member.is_learner = recorded.learners.contains(&member.id));
            }
            cluster =
                Cluster { store: cluster.store, ..Cluster::from_membership(records.consistent_index, membership) };
        }
        cluster
    }

    /// No file names the release, so this takes the newest series that left a trace.
    fn detect_version(&self) -> Version {
        let records = &self.backend.records;
        let declared = self.cluster.membership.cluster_version.or(records.membership.cluster_version);
        let has_v35_traces = records.term.is_some() || self.log.marks.iter().any(|mark| mark.conf_state.is_some());
        let has_v3_traces =
            self.backend.buckets.contains_key(bucket::KEY) || self.log.scans.iter().any(|scan| scan.padded);
        let is_v2_log = self.log.scans.iter().any(|scan| scan.end > 0) && !has_v3_traces;
        let traces = [
            records.storage_version,
            declared.filter(|_| !is_v2_log),
            // A downgrade to 3.4 leaves snapshot records of 3.5 behind.
            (records.term.is_some() || has_v35_traces && declared.is_none()).then(|| Version::newest_of(3, 5)),
            has_v3_traces.then(|| Version::newest_of(3, if declared.is_some() { 0 } else { 4 })),
            is_v2_log.then(|| Version::newest_of(2, 3)),
        ];
        traces
            .into_iter()
            .flatten()
            .max()
            .map_or_else(Version::default, |trace| Version::newest_of(trace.major, trace.minor))
    }
}
