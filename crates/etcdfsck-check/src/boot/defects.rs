//! Sound files on which some releases do not start, or start wrongly. [`super::members`] has those about members.

use etcdfsck_format::request::Topic;
use etcdfsck_model::log::{Event, Scan};
use etcdfsck_model::{Member, Version};

use super::{Gate, refuses, wrong_data};
use crate::catalogue::directory::RELEASE_DEFECT;
use crate::catalogue::{Remedy, Tool};
use crate::passes::{in_backend, in_blob};
use crate::words::{count, size};
use crate::{Finding, Findings, Severity};

/// Whether the files are in a rare state that trips some release. What every member comes to, such as a purged log, is
/// not counted.
pub(super) fn is_in_rare_state(member: &Member<'_>) -> bool {
    let (log, records) = (&member.log, &member.backend.records);
    let mut replayed = log.entries(log.snapshot_index().saturating_add(1)..=records.consistent_index);
    let may_replay_a_removal = member.version.stores_term()
        && !records.membership.removed.is_empty()
        && replayed.any(|logged| logged.topic == Topic::Cluster);
    may_replay_a_removal
        || log.scans.iter().any(|scan| scan.large_record.is_some())
        || is_installing_backend(member)
        || has_compacted_its_revision_away(member)
}

/// Names the release to run instead. Nothing that `repair` could write helps.
fn needs_later_release(finding: Finding, version: Version, has_defect: fn(Version) -> bool) -> Finding {
    let later = version.first_without(has_defect);
    finding.next_step(format!("The files are healthy. Run etcd {later} or later."))
}

/// Names the release to run instead, and offers to write the files so that this one starts too.
pub(super) fn avoidable(finding: Finding, version: Version, has_defect: fn(Version) -> bool) -> Finding {
    let later = version.first_without(has_defect);
    let finding =
        finding.detail(format!("The files are healthy, and etcd {later} or later starts on them as they are."));
    let step =
        format!("Run etcd {later} or later, or `etcdfsck repair --etcd-version {version}`, which loses nothing.");
    finding.remedied_by(Remedy::Run(Tool::Repair), step)
}

pub(super) fn purged_log(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    let Some(first) = member.log.scans.first() else { return Ok(()) };
    let continues_another = matches!(first.events.first(), Some((_, Event::Seed(seed))) if *seed != 0);
    if !continues_another || !version.refuses_purged_log() {
        return Ok(());
    }
    let message = format!("etcd {version} cannot read a WAL whose first file has been purged");
    let finding = in_blob(member, &first.segment.blob, &RELEASE_DEFECT, message);
    findings.push(needs_later_release(finding, version, Version::refuses_purged_log));
    refuses("walpb: crc mismatch")
}

pub(super) fn large_record(member: &Member<'_>, scan: &Scan<'_>, version: Version, findings: &mut Findings) -> Gate {
    let Some(record) = scan.large_record else { return Ok(()) };
    let is_behind_damage = scan.faults().any(|(offset, _)| offset < record.offset);
    if is_behind_damage || !version.caps_record_size() {
        return Ok(());
    }
    let (index, length) = (record.index, size(record.size));
    let message =
        format!("Entry {index} has a size of {length}, and etcd {version} cannot read a record of 10 MiB or more");
    let finding = in_blob(member, &scan.segment.blob, &RELEASE_DEFECT, message)
        .at(record.offset as u64)
        .raft_index(index)
        .detail("Keep --max-request-bytes below 10 MiB on this release.");
    findings.push(avoidable(finding, version, Version::caps_record_size));
    refuses("wal: max entry size limit exceeded")
}

pub(super) fn received_backend(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    if !version.panics_after_installing_backend() || !is_installing_backend(member) {
        return Ok(());
    }
    let message = format!("etcd {version} panics when it installs a db from the leader at start");
    let finding = in_backend(member, &RELEASE_DEFECT, message);
    findings.push(avoidable(finding, version, Version::panics_after_installing_backend));
    refuses("assertion failed: tx closed")
}

fn is_installing_backend(member: &Member<'_>) -> bool {
    member.backend_file.is_some_and(|used| member.files.snap_dbs.iter().any(|received| received.is_same_file(used)))
}

/// What a release gets wrong when it loads a sound backend.
pub(super) fn load_backend(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    // A running member has loaded it already.
    if member.files.endpoint.is_some() || !member.backend.is_whole() {
        return Ok(());
    }
    negative_leases(member, version, findings);
    let revision = unfinished_compaction(member, version, findings);
    revision.and(permissions(member, version, findings))
}

/// Every key is served as it was, so this is no reason to keep the member down.
fn negative_leases(member: &Member<'_>, version: Version, findings: &mut Findings) {
    let negative = member.backend.records.leases.range(..0).count();
    if negative == 0 || !version.overlooks_negative_leases() {
        return;
    }
    let message = format!("etcd {version} does not load {} with a negative ID", count(negative, "lease"));
    let finding = in_backend(member, &RELEASE_DEFECT, message)
        .severity(Severity::Warning)
        .detail("The keys of such a lease never expire on this member.");
    findings.push(needs_later_release(finding, version, Version::overlooks_negative_leases));
}

fn unfinished_compaction(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    if !version.overlooks_unfinished_compaction() || !has_compacted_its_revision_away(member) {
        return Ok(());
    }
    let (revision, earlier) = (member.backend.revision(), revision_of_finished_compaction(member));
    let message = format!("An unfinished compaction has deleted the key versions of the newest revision, {revision}");
    let finding = in_backend(member, &RELEASE_DEFECT, message).revision(revision);
    findings.push(avoidable(finding, version, Version::overlooks_unfinished_compaction));
    wrong_data(format!("it goes back from revision {revision} to {earlier}"))
}

fn has_compacted_its_revision_away(member: &Member<'_>) -> bool {
    revision_of_finished_compaction(member) < member.backend.revision()
}

/// The revision that the rows and the last finished compaction show.
fn revision_of_finished_compaction(member: &Member<'_>) -> i64 {
    member.backend.history.revision(member.backend.records.finished_compaction.unwrap_or(0))
}

fn permissions(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    let auth = &member.backend.records.auth;
    if !version.forgets_permissions_at_start() || !auth.enabled {
        return Ok(());
    }
    let limited = auth.users.values().filter(|user| !user.roles.iter().any(|role| role == b"root")).count();
    if limited == 0 {
        return Ok(());
    }
    let message = format!("etcd {version} does not load the permissions of {}", count(limited, "user"));
    let finding = in_backend(member, &RELEASE_DEFECT, message);
    findings.push(needs_later_release(finding, version, Version::forgets_permissions_at_start));
    wrong_data("it refuses writes from all users except root, even writes that its peers accept")
}
