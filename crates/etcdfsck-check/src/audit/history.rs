//! How each sound backup of a cluster compares with those before it.

use std::collections::BTreeSet;

use etcdfsck_source::store::split_key;
use jiff::SignedDuration;

use super::report::{Backup, BackupKind, Doubt, Summary};
use crate::catalogue::store::{BACKWARDS, COLLAPSED, EMPTY, STUCK};
use crate::words::count;
use crate::{Finding, Severity};

/// The usual number of keys is the median of this many backups, so a lasting drop becomes the new normal.
const BASELINE_LEN: usize = 9;

/// Among fewer keys than this, losing half means little.
const SMALLEST_BASELINE: u64 = 10;

/// Members that each save on the same schedule finish in any order.
const SIMULTANEOUS: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn check(backups: &mut [Backup], allow_idle: bool) {
    flag_empty(backups);
    let mut sound: Vec<_> = backups
        .iter_mut()
        .filter_map(|backup| Some((backup.sound_summary().filter(|_| backup.usable)?.clone(), backup)))
        .collect();
    flag_collapses(&mut sound);
    for at in 1..sound.len() {
        let (earlier, [(summary, backup), ..]) = sound.split_at_mut(at) else { continue };
        let earlier = match earlier.iter().rposition(|(_, other)| other.follows_restore) {
            _ if backup.follows_restore => continue,
            Some(restored) => &earlier[restored..],
            None => earlier,
        };
        let precedes = |other: &Backup| {
            // OpenShift 3 keeps one backup both as a directory and as an archive.
            let is_same_run = !backup.name.job.is_empty() && other.time == backup.time;
            !is_same_run
                && (other.name.job == backup.name.job || other.time.duration_until(backup.time) >= SIMULTANEOUS)
        };
        // Two jobs that are stuck at different revisions would otherwise make each other look alive.
        let own = earlier.iter().rfind(|(_, other)| other.name.job == backup.name.job && precedes(other));
        let repeated = own.filter(|(before, _)| !allow_idle && state(before) == state(summary));
        let Some((before, previous)) = repeated.or_else(|| earlier.iter().rfind(|(_, other)| precedes(other))) else {
            continue;
        };
        if summary.revision < before.revision {
            let (found, expected) = (summary.revision, before.revision);
            let message = format!("It is at revision {found}, but the earlier {} is at {expected}", previous.key);
            backup
                .suspect(Doubt::NotNewer, Finding::new(&BACKWARDS, message).revision(found).expected(expected, found));
        } else if !allow_idle && !backup.is_compacted_by_gardener && state(summary) == state(before) {
            let message = format!("It is still at revision {}, like the earlier {}", summary.revision, previous.key);
            backup.suspect(Doubt::NotNewer, Finding::new(&STUCK, message).revision(summary.revision));
        }
    }
}

/// A v2 store has no revision, so there the raft index stands in. Elsewhere that moves without any write.
fn state(summary: &Summary) -> (i64, Option<u64>, Option<u64>) {
    (summary.revision, summary.keys, summary.raft_index.filter(|_| summary.revision <= 1))
}

fn flag_empty(backups: &mut [Backup]) {
    let deltas = backups.iter().filter(|backup| backup.kind == BackupKind::Delta);
    let first_delta = deltas.filter_map(|delta| delta.summary.as_ref()?.first_revision).min();
    let holds_keys = |backup: &&Backup| backup.kind == BackupKind::Backup && backup.has_keys();
    let with_snapshot: BTreeSet<String> =
        backups.iter().filter(holds_keys).map(|backup| split_key(&backup.key).0.to_owned()).collect();
    for backup in backups {
        let Some(summary) = backup.sound_summary().filter(|summary| summary.keys == Some(0)) else { continue };
        // Gardener's first full snapshot of a new cluster is empty, and the deltas fill it.
        if summary.revision <= 1 && first_delta == Some(2) && backup.name.gardener.is_some() {
            continue;
        }
        let message = format!("It holds no keys, at revision {}", summary.revision);
        let finding = Finding::new(&EMPTY, message);
        // kubespray saves the v2 store too, which is empty, and puts the snapshot inside that.
        backup.reject(if backup.kind == BackupKind::DataDir && with_snapshot.contains(&backup.key) {
            finding.severity(Severity::Note).detail("It is a backup of the v2 store. The snapshot in it has the keys.")
        } else {
            finding
        });
    }
}

fn flag_collapses(sound: &mut [(Summary, &mut Backup)]) {
    let mut counts: Vec<u64> = Vec::new();
    let mut last_counted: Option<&Summary> = None;
    for (summary, backup) in sound {
        // An older backup had fewer keys, and was chosen all the same.
        if backup.follows_restore {
            counts.clear();
        }
        let lasting = summary.keys.unwrap_or(0).saturating_sub(summary.leased_keys.unwrap_or(0));
        let mut recent: Vec<u64> = counts.iter().rev().take(BASELINE_LEN).copied().collect();
        recent.sort_unstable();
        let usual = recent.get(recent.len() / 2).copied().unwrap_or(0);
        if usual >= SMALLEST_BASELINE && lasting.saturating_mul(2) < usual {
            let message = format!("It holds {} without a lease; earlier backups hold {usual}", count(lasting, "key"));
            backup.suspect(Doubt::Collapsed, Finding::new(&COLLAPSED, message).expected(usual, lasting));
            // A cluster that was replaced by a nearly empty one never becomes the normal.
            if last_counted.is_some_and(|last| last.member_ids.is_disjoint(&summary.member_ids)) {
                continue;
            }
        }
        counts.push(lasting);
        last_counted = Some(summary);
    }
}
