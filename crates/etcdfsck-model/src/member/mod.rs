//! One member's files, read into one model. The facts that follow from several files have a module each.

mod deltas;
mod log_end;
mod members;
mod reach;
mod sequel;
mod state;
mod tie;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use etcdfsck_format::raft::Identity;
use etcdfsck_format::schema::bucket;
use etcdfsck_format::snap::{self, SnapError, Snapshot};
use etcdfsck_source::{Blob, Files};

pub use self::deltas::UNKNOWN_LEASE_TTL;
pub use self::log_end::{Cut, End};
pub use self::members::StaleRow;
pub use self::reach::Reach;
pub use self::sequel::Sequel;
pub use self::tie::Tie;
use crate::Version;
use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::log::Log;
use crate::replay::Origin;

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
    assumed: Assumed,
    log_end: OnceLock<End>,
    admitted: OnceLock<BTreeSet<u64>>,
    replay_origin: OnceLock<Origin>,
}

/// What the files cannot tell.
#[derive(Clone, Copy, Default)]
pub struct Assumed {
    /// The patch release. It counts only if it is of the series that wrote the files.
    pub version: Option<Version>,
    /// All its peers are about to be removed, after which it is a sole voter.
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
        Self::read_assuming(files, Assumed::default())
    }

    pub fn read_assuming(files: &'a Files, assumed: Assumed) -> Self {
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
            assumed,
            log_end: OnceLock::new(),
            admitted: OnceLock::new(),
            replay_origin: OnceLock::new(),
        };
        let certain = member.cluster_at(member.committed()).filter(|cluster| !cluster.membership.members.is_empty());
        member.cluster_is_certain = certain.is_some();
        member.cluster = certain.unwrap_or_else(|| member.likely_cluster());
        member.set_series(member.detect_version());
        member
    }

    /// A log that began with a restore names no series, so once its backend is gone only another copy can.
    pub fn learn_series_from(&mut self, copies: &[Files]) {
        if self.declared_series().is_some() || self.backend.is_whole() && !self.has_blank_backend() {
            return;
        }
        let series = copies.iter().map(Member::read).filter(|copy| copy.declared_series().is_some());
        if let Some(newest) = series.map(|copy| copy.version).max() {
            self.set_series(newest.max(self.detect_version()));
        }
    }

    fn set_series(&mut self, newest: Version) {
        self.replay_origin = OnceLock::new();
        self.version = self.assumed.version.filter(|named| named.series() == newest.series()).unwrap_or(newest);
    }

    fn declared_series(&self) -> Option<Version> {
        self.cluster.membership.cluster_version.or(self.backend.records.membership.cluster_version)
    }

    /// The last index known to be committed. The backend can be ahead of the stored commit index, which is not synced.
    pub fn committed(&self) -> u64 {
        let applied = self.backend.records.consistent_index;
        self.log.state.commit.max(if applied <= self.log.last_index() { applied } else { 0 })
    }

    /// Whether the caller has named the patch release.
    pub fn knows_its_release(&self) -> bool {
        self.assumed.version == Some(self.version)
    }

    pub fn id(&self) -> Option<u64> {
        self.log.identity.map(|identity| identity.member_id)
    }

    /// As an endpoint tells it, or else as the log does.
    pub fn identity(&self) -> Option<Identity> {
        match &self.files.endpoint {
            Some(endpoint) => Some(Identity { member_id: endpoint.member_id, cluster_id: endpoint.cluster_id }),
            None => self.log.identity,
        }
    }

    /// The usable snapshots that the log does not contradict, newest first.
    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot<'_>> {
        let snapshots = self.snaps.iter().rev().filter_map(SnapFile::snapshot);
        snapshots.filter(|snapshot| self.log.term_at(snapshot.index).is_none_or(|term| term == snapshot.term))
    }

    /// No file names the release, so this takes the newest series that left a trace.
    fn detect_version(&self) -> Version {
        let records = &self.backend.records;
        let declared = self.declared_series();
        let has_v35_traces = records.term.is_some() || self.log.marks.iter().any(|mark| mark.conf_state.is_some());
        let has_v3_traces =
            self.backend.buckets.contains_key(bucket::KEY) || self.log.scans.iter().any(|scan| scan.padded);
        let is_v2_log = self.log.scans.iter().any(|scan| scan.end > 0) && !has_v3_traces;
        // A leader proposes a version only once every member runs it, so it need not be committed to count.
        let pending = self.log.entries(self.committed().saturating_add(1)..=u64::MAX);
        let proposed = Cluster::default().advanced(pending, 0, &BTreeSet::new()).membership.cluster_version;
        let traces = [
            records.storage_version,
            declared.max(proposed).filter(|_| !is_v2_log),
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
