//! Following a cluster through a restore, after which its members may be new and its revision lower.

use super::report::{Backup, Summary};
use crate::catalogue::store::{CLUSTER_REPLACED, PARTIAL_COPY};
use crate::words::count;
use crate::{Finding, Severity};

/// Marks the first backup after each restore, and rejects those of a copy that stopped half way.
pub(super) fn check(backups: &mut [Backup]) {
    let is_own =
        |backup: &Backup| backup.usable && backup.sound_summary().is_some() && !backup.is_compacted_by_gardener;
    let mut own: Vec<&mut Backup> = backups.iter_mut().filter(|backup| is_own(backup) && backup.has_keys()).collect();
    let mut lack: Option<Lack> = None;
    for position in 1..own.len() {
        let (earlier, [backup, ..]) = own.split_at_mut(position) else { continue };
        if let Some(finding) = sign_of_restore(backup, earlier) {
            backup.follows_restore = earlier.iter().any(|other| is_restored_from(backup, other));
            backup.findings.push(finding);
            lack = Lack::of(backup, earlier);
        }
        // Whoever puts the missing keys back ends it.
        let own = backup.traits.as_ref().map_or(0, |traits| traits.lasting);
        backup.follows_restore |= lack.take_if(|lack| own >= lack.lasting).is_some();
        if let Some(Lack { source, lasting }) = &lack {
            let message = format!("Its cluster began as a copy of {source}, and the copy stopped before the end");
            let detail = format!("That backup has {} without a lease, and this one has {own}.", count(*lasting, "key"));
            backup.reject(Finding::new(&PARTIAL_COPY, message).detail(detail).expected(lasting, own));
        }
    }
}

/// Equal data alone could be another cluster that was set up alike.
pub(super) fn is_restored_from(backup: &Backup, earlier: &Backup) -> bool {
    let (Some(own), Some(theirs)) = (&backup.traits, &earlier.traits) else { return false };
    let summaries = backup.summary.as_ref().zip(earlier.summary.as_ref());
    own.shares_data_with(theirs)
        && (own.shares_address_with(theirs)
            || summaries.is_some_and(|(own, theirs)| has_begun_anew(own, theirs))
            || (own.may_be_copy_of(theirs) && !own.stops_short_of(theirs)))
}

fn sign_of_restore(backup: &Backup, earlier: &[&mut Backup]) -> Option<Finding> {
    let (summary, previous) = (backup.summary.as_ref()?, earlier.last()?.summary.as_ref()?);
    if backup.has_new_members {
        return Some(Finding::new(
            &CLUSTER_REPLACED,
            "From this backup on, all members are different from those in earlier backups",
        ));
    }
    if summary.raft_index >= previous.raft_index || summary.member_ids.is_disjoint(&previous.member_ids) {
        return None;
    }
    // Indexes that were counted before an earlier restore say nothing about this log.
    let since = earlier.iter().rposition(|other| other.follows_restore).unwrap_or(0);
    let summaries = earlier[since..].iter().filter_map(|other| other.summary.as_ref());
    let mut same_members = summaries.filter(|other| !other.member_ids.is_disjoint(&summary.member_ids));
    let is_restored = same_members.any(|other| has_begun_anew(summary, other))
        && earlier.iter().any(|other| backup.shares_data_with(other));
    let severity = if summary.revision < previous.revision { Severity::Warning } else { Severity::Note };
    let message = "The cluster was restored before this backup: its raft index has started again";
    is_restored.then(|| Finding::new(&CLUSTER_REPLACED, message).severity(severity))
}

/// An old file, or a member that lags, shows a state that the cluster once had. A restored cluster has come to its
/// revision in fewer entries than that took.
fn has_begun_anew(summary: &Summary, earlier: &Summary) -> bool {
    let (Some(index), Some(earlier_index)) = (summary.raft_index, earlier.raft_index) else { return false };
    let has_entry_for_each = |revision: i64, index: u64| revision <= index.cast_signed();
    (earlier.revision < summary.revision && earlier_index > index)
        || (has_entry_for_each(earlier.revision, earlier_index) && !has_entry_for_each(summary.revision, index))
        || (earlier.revision == summary.revision && index < earlier_index / 2)
}

/// What a cluster lacks for having been copied in part.
struct Lack {
    source: String,
    lasting: u64,
}

impl Lack {
    /// `None` if the copy is whole for any backup that it may have been made from.
    fn of(backup: &Backup, earlier: &[&mut Backup]) -> Option<Self> {
        let (copy, mut lack) = (backup.traits.as_ref()?, None);
        for other in earlier.iter().filter(|other| other.usable) {
            let Some(source) = other.traits.as_ref().filter(|source| copy.may_be_copy_of(source)) else { continue };
            if !copy.stops_short_of(source) {
                return None;
            }
            lack = Some(Self { source: other.key.clone(), lasting: source.lasting });
        }
        lack
    }
}
