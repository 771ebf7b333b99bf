//! `.snap` files: each loads, the log confirms it, and the backend is no older than the newest.

use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::{Member, SnapshotRule, Version};
use etcdfsck_source::Kind;

use super::{in_backend, in_blob};
use crate::catalogue::{backend, log as codes};
use crate::{Finding, Findings, Severity};

pub(crate) fn check(member: &Member<'_>, version: Version, findings: &mut Findings) {
    let (log, files) = (&member.log, member.files);
    for snap in &member.snaps {
        match &snap.loaded {
            Err(error) => {
                let finding =
                    in_blob(member, snap.blob, &codes::SNAP_DAMAGED, format!("The file does not load: {error}"));
                findings.push(finding.severity(if files.kind == Kind::Snap {
                    Severity::Error
                } else {
                    Severity::Warning
                }));
            }
            Ok(snapshot) if Cluster::from_snapshot(snapshot).is_none() => {
                findings.push(
                    in_blob(member, snap.blob, &codes::SNAP_DAMAGED, "The file holds no v2 store")
                        .severity(Severity::Error),
                );
            }
            Ok(snapshot) => {
                let is_recorded =
                    log.valid_marks().any(|mark| (mark.index, mark.term) == (snapshot.index, snapshot.term));
                if log.identity.is_some() && !is_recorded && snapshot.index >= log.snapshot_index() {
                    let message =
                        format!("The WAL has no committed record of the snapshot at index {}", snapshot.index);
                    findings
                        .push(in_blob(member, snap.blob, &codes::SNAP_UNCONFIRMED, message).raft_index(snapshot.index));
                }
            }
        }
    }
    if files.kind != Kind::DataDir {
        return;
    }

    let index = log.snapshot_index();
    let usable = member.snaps.iter().filter_map(|snap| snap.loaded.as_ref().ok()).map(|snapshot| snapshot.index);
    let fallback = usable.filter(|usable| *usable <= index).max().unwrap_or(0);
    if fallback < index && version.snapshot_rule() != SnapshotRule::LastRecord {
        let finding = Finding::new(&codes::SNAP_MISSING, format!("No usable file holds the snapshot at index {index}"));
        let finding = finding.in_file(files.relative(&files.snap_dir)).raft_index(index);
        findings.push(match log.reach_from(fallback) >= index {
            true => finding.detail(format!("etcd can replay the WAL from index {fallback} instead.")),
            false => finding
                .severity(Severity::Error)
                .detail("The WAL does not go back to an older snapshot, or to its first entry."),
        });
    }

    let applied = member.backend.records.consistent_index;
    let is_installing = member.backend_file.is_some_and(|blob| blob.name() != "db");
    if is_installing {
        let message = format!(
            "The leader's db for snapshot {index} is not installed yet; it is checked instead of the file `db`"
        );
        findings.push(
            in_backend(member, &backend::DB_BEHIND_SNAPSHOT, message).severity(Severity::Note).next_step("Start etcd."),
        );
    }
    if member.backend.has_all_records()
        && applied < index
        && (applied > 0 || member.version.needs_backend_at_snapshot())
    {
        let message = format!("The db has applied up to entry {applied}, but the snapshot is at {index}");
        findings.push(in_backend(member, &backend::DB_BEHIND_SNAPSHOT, message).expected(index, applied).detail(
            match log.reach_from(applied) >= index {
                true => "The WAL still holds every entry in between.",
                false => "The WAL no longer holds the entries in between.",
            },
        ));
    }
}
