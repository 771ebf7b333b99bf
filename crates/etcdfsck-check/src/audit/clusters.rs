//! Which cluster each backup in a directory comes from. A backend does not name its cluster, but it lists its members.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Backup;
use super::restores;
use crate::Finding;
use crate::catalogue::store::OTHER_CLUSTER;

/// With this many backups, a second cluster in a directory is no longer an accident of one run.
const ESTABLISHED: usize = 3;

/// Positions of backups that are linked by common members, in order of time.
type Group = Vec<usize>;

/// Takes out the backups of each further cluster that has jobs of its own, such as `events-*` beside `main-*`.
pub(super) fn split(mut backups: Vec<Backup>) -> Vec<Vec<Backup>> {
    mark_gardener_compactions(&mut backups);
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

/// Gardener's compaction restores the chain into a scratch member, and uploads that as the next full snapshot.
fn mark_gardener_compactions(backups: &mut [Backup]) {
    let is_nameless = |backup: &Backup| backup.traits.as_ref().is_some_and(|traits| traits.is_nameless);
    for position in 0..backups.len() {
        let backup = &backups[position];
        let is_its_source = |other: &Backup| !is_nameless(other) && backup.shares_data_with(other);
        backups[position].is_compacted_by_gardener =
            backup.name.gardener.is_some() && is_nameless(backup) && backups.iter().any(is_its_source);
    }
}

/// Flags backups of other clusters, and marks those from which the cluster has new members.
pub(super) fn check(backups: &mut [Backup]) {
    let groups = groups(backups);
    let Some(main) = groups.first() else { return };
    let own_members = main.last().map(|at| members(&backups[*at])).unwrap_or_default();
    let mut lineage = BTreeSet::new();
    let mut accepted: Vec<&Group> = Vec::new();
    for (group, is_kin) in groups.iter().zip(kin_of_first(&groups, backups)) {
        let is_apart = |other: &&Group| group.last() < other.first() || other.last() < group.first();
        // A restore may be taken back, but two clusters that run side by side keep taking turns.
        let has_few_turns = |other: &&Group| turns(group, other) <= 2;
        if accepted.is_empty()
            || (group.len() >= ESTABLISHED && accepted.iter().all(is_apart))
            || (is_kin && accepted.iter().all(has_few_turns))
        {
            lineage.extend(group.iter().map(|at| (*at, accepted.len())));
            accepted.push(group);
            continue;
        }
        for at in group {
            let backup = &mut backups[*at];
            let finding = Finding::new(&OTHER_CLUSTER, "It has no member in common with the other backups here")
                .expected(&own_members, members(backup));
            if group.len() < main.len() {
                backup.reject(finding);
            } else {
                backup.findings.push(
                    finding.detail("Both clusters have the same number of backups here, so both count as usable."),
                );
            }
        }
    }
    for ((_, before), (at, group)) in lineage.iter().zip(lineage.iter().skip(1)) {
        backups[*at].has_new_members = group != before;
    }
}

/// For each group, whether restores link it to the first: one's oldest backup has the data of an earlier one.
fn kin_of_first(groups: &[Group], backups: &[Backup]) -> Vec<bool> {
    let is_restored_from = |later: &Group, earlier: &Group| {
        let Some(&first) = later.first() else { return false };
        earlier.iter().rev().any(|at| *at < first && restores::is_restored_from(&backups[first], &backups[*at]))
    };
    let (mut is_kin, mut pending) = (vec![false; groups.len()], vec![0]);
    while let Some(known) = pending.pop() {
        for (other, group) in groups.iter().enumerate().skip(1) {
            if !is_kin[other] && (is_restored_from(group, &groups[known]) || is_restored_from(&groups[known], group)) {
                is_kin[other] = true;
                pending.push(other);
            }
        }
    }
    is_kin
}

/// How often the backups of two groups change from one to the other.
fn turns(one: &Group, other: &Group) -> usize {
    let mut all: Vec<(usize, bool)> = one.iter().map(|at| (*at, true)).collect();
    all.extend(other.iter().map(|at| (*at, false)));
    all.sort_unstable();
    all.windows(2).filter(|pair| pair[0].1 != pair[1].1).count()
}

/// The largest first; among equals, the one with the most keys.
fn groups(backups: &[Backup]) -> Vec<Group> {
    let mut groups: Vec<(BTreeSet<&String>, Group)> = Vec::new();
    for (at, backup) in backups.iter().enumerate().filter(|(_, backup)| !backup.is_compacted_by_gardener) {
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
