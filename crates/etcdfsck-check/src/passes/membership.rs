//! The membership: this member is in it, and its copies agree.

use etcdfsck_format::request::Topic;
use etcdfsck_model::{End, Member, StaleRow, Version};
use etcdfsck_source::{Files, Kind};

use super::in_backend;
use crate::catalogue::directory as codes;
use crate::catalogue::migration::NO_LEADER;
use crate::words::shown_path;
use crate::{Finding, Findings, Severity};

pub(crate) fn check(member: &Member<'_>, version: Version, findings: &mut Findings) {
    let Some(id) = member.id().filter(|_| member.files.kind == Kind::DataDir) else { return };
    if member.is_outcast() {
        findings.push(Finding::new(
            &codes::MEMBER_UNKNOWN,
            format!("Member {id:x} was removed from this cluster, or was never in it"),
        ));
    } else if has_stored_nothing(member) {
        let finding = Finding::new(&codes::NO_VOTER, "The WAL lists no voting member, and the member holds no data");
        findings.push(if member.is_sole_founder() {
            finding.detail("No leader will ever be elected.")
        } else {
            finding
                .severity(Severity::Warning)
                .detail("That is normal for a new member that has not heard from a leader yet.")
                .next_step("Start it while the others have a leader. If they never had one, move `member` away first.")
        });
    } else if member.cluster_is_certain && !member.cluster.membership.members.contains_key(&id) {
        let finding =
            Finding::new(&codes::MEMBER_UNKNOWN, format!("Member {id:x} is not in the membership that it has stored"));
        findings.push(
            finding
                .severity(Severity::Warning)
                .detail("That is normal for a new member that has not caught up yet.")
                .next_step("Start it while the others have a leader."),
        );
    }
    let takes_effect = version.trusts_backend_membership() && !member.version.trusts_backend_membership();
    for stale in member.stale_rows() {
        let message = match stale {
            StaleRow::Zombie(id) => format!("The db lists member {id:x}, which raft does not know"),
            StaleRow::Missing(id) => format!("The db is missing member {id:x}"),
            StaleRow::LearnerFlag(id) => {
                format!("The db and raft disagree on whether member {id:x} is a learner")
            }
            StaleRow::PeerUrls(id) => format!("The db and the v2 store have different peer URLs for member {id:x}"),
        };
        let finding = in_backend(member, &codes::MEMBERSHIP_DIFFERS, message);
        findings.push(if takes_effect { finding.severity(Severity::Error) } else { finding });
    }
}

/// Whether nothing was ever committed, as far as any file shows, and no damage could hide that.
fn has_stored_nothing(member: &Member<'_>) -> bool {
    let (files, log, backend) = (member.files, &member.log, &member.backend);
    let has_blank_backend = (backend.file.is_empty() || backend.is_whole())
        && backend.history.rows().is_empty()
        && backend.records.consistent_index == 0;
    let has_blank_log = log.state.commit == 0
        && matches!(&files.segments[..], [only] if only.name.first_index == 0)
        && log.entries(1..=u64::MAX).all(|logged| matches!(logged.topic, Topic::Cluster | Topic::Nothing))
        && (log.faults().next().is_none() || matches!(member.log_end(), End::Torn { .. }));
    has_blank_backend && has_blank_log && files.snaps.is_empty() && files.snap_dbs.is_empty()
}

/// A member that was removed while it was down does not know.
pub(crate) fn removal(member: &Member<'_>, peer: &Member<'_>) -> Option<Finding> {
    if member.is_outcast() || !member.is_removed_by(peer) {
        return None;
    }
    let message =
        format!("Member {:x} was removed from the cluster, as {} records", member.id()?, shown_path(&peer.files.name));
    let finding =
        Finding::new(&codes::MEMBER_UNKNOWN, message).detail("etcd stops as soon as it reaches another member.");
    Some(finding.next_step("To rejoin, empty its data directory and add the member again with `etcdctl member add`."))
}

pub(crate) fn lack_of_leader(files: &Files) -> Option<Finding> {
    let endpoint = files.endpoint.as_ref().filter(|endpoint| !endpoint.has_leader)?;
    Some(Finding::new(&NO_LEADER, format!("Member {:x} has no leader", endpoint.member_id)))
}
