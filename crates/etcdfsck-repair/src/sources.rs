//! What a plan says of the sources that it was given.

use etcdfsck_check::words::count;
use etcdfsck_check::{Command, Diagnosis, LogOwner, Rows, Ruling, Source};
use etcdfsck_model::Member;
use etcdfsck_source::Kind;

use crate::plan::{Plan, SourceUse};
use crate::refusal::Refusal;

/// The operator counts on each source, so one that fails its checksum stops the command.
pub(crate) fn require_trusted(diagnosis: &Diagnosis<'_>) -> Result<(), Refusal> {
    for source in &diagnosis.sources {
        if let Some(fault) = source.diagnosis.failed_checksum() {
            let reason = format!("{} cannot be trusted as a source. {}.", source.name(), fault.message);
            return Err(Refusal::unrepairable(reason).instead("Use another backup, or leave it out."));
        }
    }
    Ok(())
}

/// Adds each source that the plan does not use, with the reason.
pub(crate) fn account_for(diagnosis: &Diagnosis<'_>, plan: &mut Plan<'_>) {
    if plan.refusal.is_some() {
        plan.sources.clear();
    }
    let was_needed = plan.refusal.is_some() || !plan.losses.is_empty();
    for (number, source) in diagnosis.sources.iter().enumerate() {
        if plan.sources.iter().all(|known| known.path != source.path()) {
            let fork = diagnosis.disputes.iter().find(|it| it.source == number && it.ruling == Ruling::Forked);
            let reason = match fork {
                Some(fork) => {
                    format!("It differs in several of its last key versions, from revision {} on.", fork.revision.main)
                }
                None => format!("It {}.", why_unused(source, &diagnosis.member, was_needed)),
            };
            plan.sources.push(SourceUse { path: source.path().to_owned(), used: false, reason: Some(reason) });
        }
        plan.notes.extend(better_restored(source, plan));
    }
}

/// A backup that cannot be tied, or only in part, to what is left of the member may be worth more than the repair.
fn better_restored(source: &Source<'_>, plan: &Plan<'_>) -> Option<String> {
    let (backup, result) = (source.diagnosis.report.backend?, plan.key_counts.as_ref()?);
    let is_usable = matches!(source.diagnosis.report.kind, Kind::Backup | Kind::Db) && source.flaw().is_none();
    if plan.losses.is_empty() || !is_usable || backup.keys <= result.after {
        return None;
    }
    // An older backup may have more keys only because some were deleted since.
    if backup.revision <= result.revision && result.after >= backup.keys / 2 {
        return None;
    }
    let restore = Command::new(["restore"]).with_path(source.path()).with("--out").with("NEW_DIR");
    Some(format!(
        "This plan keeps {}, but {} has {} at revision {}. If that backup is recent and of this cluster, consider \
         restoring it instead:  {restore}",
        count(result.after, "key"),
        source.name(),
        backup.keys,
        backup.revision
    ))
}

fn why_unused(source: &Source<'_>, member: &Member<'_>, was_needed: bool) -> String {
    let (log, records) = (&member.log, &source.member().backend.records);
    let (index, last) = (records.consistent_index, log.last_index());
    if let Some(flaw) = source.flaw() {
        flaw
    } else if source.log == LogOwner::OtherCluster {
        "is a member of another cluster".to_owned()
    } else if source.log == LogOwner::Namesake {
        "has the IDs of a peer, but no entry or recent key version shows that it has the same history as this member"
            .to_owned()
    } else if source.rows == Rows::Unproven && !member.backend.history.rows().is_empty() && !source.is_peer() {
        "shares too few key versions with this member to show that both have the same history".to_owned()
    } else if !was_needed {
        "was not needed".to_owned()
    } else if source.is_peer() {
        "is not enough".to_owned()
    } else if index > last && records.term.is_none() {
        format!(
            "is at entry {index}, past the end of the WAL at {last}, and a backup from before 3.5 does not have the \
             term that is needed to continue from there"
        )
    } else if index > last {
        format!("is at entry {index}, past the end of the WAL at {last}, and nothing shows that it continues this WAL")
    } else if log.reach_from(index) < last {
        format!("is at entry {index}, and the WAL no longer holds all entries after that")
    } else {
        "does not hold what is missing".to_owned()
    }
}
