//! Every copy of the membership that one member holds.

use std::path::PathBuf;

use etcdfsck_format::ids;
use etcdfsck_format::raft::ConfState;
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::cluster::{Cluster, Membership};
use etcdfsck_model::{Member, SnapshotRule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The committed entries, replayed over a `.snap` file or from the beginning.
    Log,
    Snap,
    Backend,
}

pub struct MembershipCopy {
    pub source: Source,
    pub file: Option<PathBuf>,
    /// The raft index at which it holds.
    pub index: u64,
    pub membership: Membership,
    /// The voters and learners that are stored beside it, for raft.
    pub conf_state: Option<ConfState>,
    /// Whether this etcd takes its members and their addresses from it.
    pub gives_members: bool,
    /// Whether this etcd counts its quorum by it.
    pub gives_quorum: bool,
}

/// The copies that can be read: the log's, the newest `.snap` file's and the backend's.
pub fn membership_copies(member: &Member<'_>) -> Vec<MembershipCopy> {
    let backend_gives_members = member.version.trusts_backend_membership();
    let backend_gives_quorum = member.version.snapshot_rule() == SnapshotRule::LastRecord;
    let copy = |source, file, cluster: Cluster| MembershipCopy {
        source,
        file,
        index: cluster.index,
        membership: cluster.membership,
        conf_state: Some(cluster.conf_state),
        gives_members: source == Source::Log && !backend_gives_members,
        gives_quorum: source == Source::Log && !backend_gives_quorum,
    };
    let log =
        (member.cluster_is_certain && member.id().is_some()).then(|| copy(Source::Log, None, member.cluster.clone()));
    let snap = member.snaps.iter().rev().find_map(|file| {
        let cluster = Cluster::from_snapshot(&file.snapshot()?)?;
        Some(copy(Source::Snap, Some(member.files.relative(file.blob.path())), cluster))
    });
    let records = &member.backend.records;
    let backend = member.backend_file.filter(|_| member.backend.meta.is_some()).map(|file| MembershipCopy {
        source: Source::Backend,
        file: Some(member.files.relative(file.path())),
        index: records.consistent_index,
        membership: records.membership.clone(),
        conf_state: records.conf_state.clone(),
        gives_members: backend_gives_members,
        gives_quorum: backend_gives_quorum,
    });
    [log, snap, backend].into_iter().flatten().collect()
}

/// The members at `index` as the etcd that last ran this directory counts them. `rows` are the backend's there.
pub fn effective_cluster(member: &Member<'_>, index: u64, rows: &Membership) -> Option<Cluster> {
    let logged = member.cluster_at(index);
    if !(member.version.trusts_backend_membership() && member.backend.has_all_records()) {
        return logged;
    }
    let mut membership = rows.clone();
    // 3.6 lists whatever the backend holds, zombies included, but raft still goes by the snapshot.
    if let Some(logged) = logged.as_ref().filter(|_| member.version.snapshot_rule() != SnapshotRule::LastRecord) {
        let ConfState { voters, learners, .. } = &logged.conf_state;
        let record = |id: &u64| {
            let record = rows.members.get(id).or(logged.membership.members.get(id))?;
            Some((*id, MemberRecord { is_learner: learners.contains(id), ..record.clone() }))
        };
        membership.members = voters.iter().chain(learners).map(record).collect::<Option<_>>()?;
    }
    let store = logged.map(|cluster| cluster.store).unwrap_or_default();
    Some(Cluster { store, ..Cluster::from_membership(index, membership) })
}

/// Equal on members that will dial the same peers at the same addresses.
pub fn fingerprint(cluster_id: u64, membership: &Membership) -> String {
    let peers =
        membership.members.values().map(|member| ids::member_id(&member.peer_urls, &format!("{:x}", member.id)));
    format!("{:016x}", ids::cluster_id(peers.chain([cluster_id])))
}
