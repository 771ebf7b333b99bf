//! Which cluster each backup in a directory comes from. A backend does not name its cluster, but it lists its members.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Backup;
use crate::Finding;
use crate::catalogue::store::{CLUSTER_REPLACED, OTHER_CLUSTER};

/// With this many backups, a second cluster in a directory is no longer an accident of one run.
const ESTABLISHED: usize = 3;

/// Positions of backups that are linked by common members, in order of time.
type Group = Vec<usize>;

/// Takes out the backups of each further cluster that has jobs of its own, such as `events-*` beside `main-*`.
pub(super) fn split(backups: Vec<Backup>) -> Vec<Vec<Backup>> {
    let groups = groups(&backups);
    let jobs = |group: &Group| group.iter().map(|at| backups[*at].name.job.clone()).collect::<BTreeSet<_>>();
    let mut taken = groups.first().map(jobs).unwrap_or_default();
    let mut part_of_job = BTreeMap::new();
    for (part, group) in groups.iter().enumerate().skip(1).filter(|(_, group)| group.len() >= ESTABLISHED) {
        let own = jobs(group);
        if own.is_disjoint(&taken) && !own.contains("") {
            taken.extend(own.iter().cloned());
            part_of_job.extend(own.into_iter().map(|job| (job, part)));
        }
    }
    let mut parts = BTreeMap::from([(0, Vec::new())]);
    for backup in backups {
        parts.entry(part_of_job.get(&backup.name.job).copied().unwrap_or(0)).or_default().push(backup);
    }
    parts.into_values().collect()
}

/// Flags backups of other clusters, and the first backup after the cluster was replaced.
pub(super) fn check(backups: &mut [Backup]) {
    let mut groups = groups(backups).into_iter();
    let Some(main) = groups.next() else { return };
    let (main_len, own_members) = (main.len(), main.last().map(|at| members(&backups[*at])).unwrap_or_default());
    let mut lineage = vec![main];
    for group in groups {
        let is_apart = |other: &Group| group.last() < other.first() || other.last() < group.first();
        if group.len() >= ESTABLISHED && lineage.iter().all(is_apart) {
            lineage.push(group);
            continue;
        }
        for at in &group {
            let backup = &mut backups[*at];
            let finding = Finding::new(&OTHER_CLUSTER, "It has no member in common with the other backups here")
                .expected(&own_members, members(backup));
            if group.len() < main_len {
                backup.reject(finding);
            } else {
                backup.findings.push(finding.detail("There are as many of either cluster, so both count as usable."));
            }
        }
    }
    lineage.sort();
    for first in lineage.iter().skip(1).filter_map(|group| group.first()) {
        let message = "From this backup on, no member is one of those before";
        backups[*first].findings.push(Finding::new(&CLUSTER_REPLACED, message));
    }
}

/// The largest first; among equals, the one with the most keys.
fn groups(backups: &[Backup]) -> Vec<Group> {
    let mut groups: Vec<(BTreeSet<&String>, Group)> = Vec::new();
    for (at, backup) in backups.iter().enumerate() {
        let has_say = |summary: &&super::Summary| summary.keys != Some(0) && !summary.member_ids.is_empty();
        let Some(summary) = backup.sound_summary().filter(has_say) else { continue };
        let mut merged = (summary.member_ids.iter().collect::<BTreeSet<_>>(), vec![at]);
        for (ids, group) in groups.extract_if(.., |(ids, _)| summary.member_ids.iter().any(|id| ids.contains(id))) {
            merged.0.extend(ids);
            merged.1.extend(group);
        }
        groups.push(merged);
    }
    let mut groups: Vec<Group> = groups.into_iter().map(|(_, group)| group).collect();
    groups.iter_mut().for_each(|group| group.sort_unstable());
    let keys = |group: &Group| group.last().and_then(|at| backups[*at].sound_summary()?.keys);
    groups.sort_by_key(|group| std::cmp::Reverse((group.len(), keys(group))));
    groups
}

fn members(backup: &Backup) -> String {
    backup.summary.iter().flat_map(|summary| &summary.member_ids).cloned().collect::<Vec<_>>().join(",")
}
