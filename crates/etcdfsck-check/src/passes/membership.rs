//! The membership: this member is in it, and its copies agree.

use etcdfsck_model::{Member, Version};
use etcdfsck_source::Kind;

use super::in_backend;
use crate::catalogue::directory as codes;
use crate::{Finding, Findings, Severity};

/// How the backend's rows differ from what raft and the v2 store have been using.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divergence {
    Zombie(u64),
    Missing(u64),
    LearnerFlag(u64),
    PeerUrls(u64),
}

pub fn divergences(member: &Member<'_>) -> Vec<Divergence> {
    let applied = member.backend.records.consistent_index;
    let is_comparable = member.log.reach_from(applied) >= member.committed() && applied <= member.log.last_index();
    if !(member.cluster_is_certain && member.backend.has_all_records() && is_comparable) {
        return Vec::new();
    }
    let (raft, store, rows) =
        (&member.cluster.conf_state, &member.cluster.membership.members, member.backend_membership().members);
    let counted = || raft.voters.iter().chain(&raft.learners);
    let zombies = rows.keys().filter(|id| !counted().any(|counted| counted == *id)).map(|id| Divergence::Zombie(*id));
    let stale = counted().filter_map(|id| match rows.get(id) {
        None => Some(Divergence::Missing(*id)),
        Some(row) if row.is_learner != raft.learners.contains(id) => Some(Divergence::LearnerFlag(*id)),
        Some(row) => store.get(id).filter(|other| other.peer_urls != row.peer_urls).map(|_| Divergence::PeerUrls(*id)),
    });
    zombies.chain(stale).collect()
}

/// Whether the member's own ID is out of its cluster for good, and not merely still to be learnt from the leader.
pub(crate) fn is_outcast(member: &Member<'_>) -> bool {
    let (Some(identity), membership) = (member.log.identity, &member.cluster.membership) else { return false };
    // `etcdctl backup` makes both IDs up from the clock, which leaves their top bits clear.
    let is_made_up = identity.member_id >> 48 == 0 && identity.cluster_id >> 48 == 0;
    // A backend that lists the member has seen it join, so the `.snap` file and the log must have too.
    let has_joined = member.cluster_is_certain
        && member.backend.records.consistent_index <= member.log.last_index()
        && member.backend.records.membership.members.contains_key(&identity.member_id)
        && member.committed() == member.log.last_index();
    membership.removed.contains(&identity.member_id)
        || ((is_made_up || has_joined) && !membership.members.contains_key(&identity.member_id))
}

pub fn check(member: &Member<'_>, version: Version, findings: &mut Findings) {
    let Some(id) = member.id().filter(|_| member.files.kind == Kind::DataDir) else { return };
    if is_outcast(member) {
        findings.push(Finding::new(
            &codes::MEMBER_UNKNOWN,
            format!("Member {id:x} was removed from this cluster, or never in it"),
        ));
    } else if member.cluster_is_certain && !member.cluster.membership.members.contains_key(&id) {
        let finding =
            Finding::new(&codes::MEMBER_UNKNOWN, format!("Member {id:x} is not in the membership that it has stored"));
        findings.push(
            finding.severity(Severity::Warning).detail("That is normal for a new member that has not caught up yet."),
        );
    }
    let takes_effect = version.trusts_backend_membership() && !member.version.trusts_backend_membership();
    for divergence in divergences(member) {
        let message = match divergence {
            Divergence::Zombie(id) => format!("The backend lists member {id:x}, whom raft does not know"),
            Divergence::Missing(id) => format!("The backend lacks member {id:x}"),
            Divergence::LearnerFlag(id) => {
                format!("The backend and raft disagree on whether member {id:x} is a learner")
            }
            Divergence::PeerUrls(id) => format!("The backend has other peer URLs for member {id:x} than the v2 store"),
        };
        let finding = in_backend(member, &codes::MEMBERSHIP_DIFFERS, message);
        findings.push(if takes_effect { finding.severity(Severity::Error) } else { finding });
    }
}
