//! Every copy of the membership that one member holds.

use std::path::PathBuf;

use etcdfsck_format::ids;
use etcdfsck_format::raft::ConfState;
use etcdfsck_model::cluster::{Cluster, Membership};
use etcdfsck_model::{Member, Version};

use crate::Diagnosis;
use crate::catalogue::Concern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The committed entries, replayed over a `.snap` file or from the beginning.
    Log,
    Snap,
    Backend,
    /// What a running member says.
    Served,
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

/// The copies that can be read: a running member's own, the log's, the newest `.snap` file's and the backend's.
pub fn membership_copies(member: &Member<'_>, version: Version) -> Vec<MembershipCopy> {
    let served = served_membership(member).map(|membership| MembershipCopy {
        source: Source::Served,
        file: None,
        index: member.backend.records.consistent_index,
        membership,
        conf_state: None,
        gives_members: true,
        gives_quorum: true,
    });
    let backend_gives_members = version.trusts_backend_membership();
    let backend_gives_quorum = version.takes_voters_from_backend();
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
    [served, log, snap, backend].into_iter().flatten().collect()
}

/// `None` unless `member` was read from an endpoint.
pub fn served_membership(member: &Member<'_>) -> Option<Membership> {
    let members = member.files.endpoint.as_ref()?.members.iter().map(|record| (record.id, record.clone())).collect();
    Some(Membership { members, ..member.backend.records.membership.clone() })
}

/// Why a listing of the members, or a search of the keys, may be incomplete.
pub fn listing_obstacle(diagnosis: &Diagnosis<'_>, searches_keys: bool) -> Option<&'static str> {
    let member = &diagnosis.member;
    let has_backend = member.version.has_backend() && member.files.db.is_some();
    if member.files.endpoint.is_none() && member.membership_under(diagnosis.version).members.is_empty() {
        Some("No copy of the membership can be read.")
    } else if member.files.container_damage().is_some() || diagnosis.error_in(Concern::Seal).is_some() {
        Some("The archive or backup is damaged, so a copy may be missing or wrong.")
    } else if has_backend && !member.backend.has_all_records() {
        Some("The db is damaged, so its copy of the membership may be incomplete.")
    } else if has_backend && searches_keys && !member.backend.is_whole() {
        Some("The db is damaged, so some keys were not searched.")
    } else if !member.log.scans.is_empty()
        && !member.cluster_is_certain
        && !diagnosis.version.trusts_backend_membership()
    {
        Some("The WAL cannot be replayed from a snapshot to its end, so its copy of the membership is missing.")
    } else {
        None
    }
}

/// Equal on members that will dial the same peers at the same addresses.
pub fn fingerprint(cluster_id: u64, membership: &Membership) -> String {
    let peers =
        membership.members.values().map(|member| ids::member_id(&member.peer_urls, &format!("{:x}", member.id)));
    format!("{:016x}", ids::cluster_id(peers.chain([cluster_id])))
}
