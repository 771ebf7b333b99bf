//! `member`: changes the membership of a stopped member, in every place where any etcd reads it.
//!
//! Each edit rebases the log at the backend's consistent index and writes the same members into the new `.snap` file
//! and the backend. Keys are never touched, and etcd itself applies the rest of the log.

mod address;
mod distribution;
mod edit;
mod forfeit;
mod readdress;
mod reconcile;
mod reconfigure;
mod rewrite;
mod saved;
mod succession;

use std::path::Path;

use etcdfsck_check::catalogue::Tool;
use etcdfsck_check::cluster::fingerprint;
use etcdfsck_check::words::shell_path;
use etcdfsck_check::{Advice, Diagnosis, LogOwner, Rows, Ruling, Source};
use etcdfsck_model::Tie;

pub use self::address::{AddressMap, Rename};
pub use self::edit::Edit;
pub(crate) use self::edit::label;
pub(crate) use self::reconcile::{reconcile_records, store as store_members};
pub(crate) use self::rewrite::Rewrite;
pub use self::saved::SavedPlan;
use self::succession::Succession;
pub(crate) use self::succession::{MOST_BYTES_CARRIED, SavedEntry};
use crate::error::Error;
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::salvage::{self, Draft, Workspace};
use crate::{sources, split};

pub struct Planned<'a> {
    pub plan: Plan<'a>,
    /// The same edit for other hosts. `None` if it is refused.
    pub saved: Option<SavedPlan>,
}

impl From<Refusal> for Planned<'_> {
    fn from(refusal: Refusal) -> Self {
        Self { plan: Plan::refused(refusal), saved: None }
    }
}

/// Plans an edit, and saves it at `save_to` for the other hosts. For `solo`, the diagnosis is of a last survivor.
pub fn plan<'a>(
    diagnosis: &'a Diagnosis<'a>,
    edit: &Edit,
    workspace: &'a Workspace,
    save_to: Option<&Path>,
) -> Result<Planned<'a>, Error> {
    let Planned { mut plan, saved } = attempt(diagnosis, edit, workspace).unwrap_or_else(Planned::from);
    sources::account_for(diagnosis, &mut plan);
    match (&saved, save_to) {
        (Some(saved), Some(path)) => {
            saved.save(path)?;
            let (command, path) = (edit.command(), shell_path(path));
            plan.note(format!(
                "Saved. Copy the file to the other hosts, and run there:  etcdfsck {command} DIR --plan {path} --apply"
            ));
        }
        (Some(saved), None) if saved.involves_other_hosts() => {
            let refusal =
                Refusal::unsafe_for_cluster("Every surviving member must get exactly these entries and this term.");
            plan.refusal = Some(
                refusal.instead("Add --save-plan FILE, and apply that file on each surviving member with --plan."),
            );
        }
        _ => {}
    }
    Ok(Planned { plan, saved })
}

/// Makes the edit that was planned on another host.
pub fn follow<'a>(diagnosis: &'a Diagnosis<'a>, saved: &SavedPlan) -> Planned<'a> {
    let attempt = || {
        let planned = carry_out(diagnosis, &saved.edit, saved.succession.clone())?;
        if let Some(ours) = &planned.saved {
            require_fingerprint(&ours.fingerprint, &saved.fingerprint, "this member")?;
        }
        Ok::<_, Refusal>(planned)
    };
    attempt().unwrap_or_else(Planned::from)
}

fn attempt<'a>(diagnosis: &'a Diagnosis<'a>, edit: &Edit, workspace: &'a Workspace) -> Result<Planned<'a>, Refusal> {
    sources::require_trusted(diagnosis)?;
    if let Some(foreign) = diagnosis.sources.iter().find(|source| source.log == LogOwner::OtherCluster) {
        return Err(Refusal::unsafe_for_cluster(format!("{} has no WAL of this cluster.", foreign.name())).instead(
            "Give --from only this cluster's members and backups. `etcdfsck compare` shows which ones those are.",
        ));
    }
    require_one_history(diagnosis)?;
    if matches!(edit, Edit::Solo { .. }) && diagnosis.damage().is_some() {
        return solo_from_remains(diagnosis, edit, workspace);
    }
    let peers = with_logs(diagnosis);
    if !matches!(edit, Edit::Readdress { .. } | Edit::Reconcile) {
        let witnesses = witnesses(diagnosis);
        let succession = reconfigure::plan(diagnosis, edit, &peers, &witnesses)?;
        let mut planned = carry_out(diagnosis, edit, succession)?;
        witnesses.iter().for_each(|source| planned.plan.uses(source.path()));
        return Ok(planned);
    }
    let mut planned = carry_out(diagnosis, edit, None)?;
    for peer in peers {
        if let Some((ours, theirs)) = planned.saved.as_ref().zip(carry_out(&peer.diagnosis, edit, None)?.saved) {
            require_fingerprint(&theirs.fingerprint, &ours.fingerprint, &peer.name())?;
        }
        planned.plan.uses(peer.path());
    }
    Ok(planned)
}

/// An edit takes entries from its sources, and makes members of them.
fn require_one_history(diagnosis: &Diagnosis<'_>) -> Result<(), Refusal> {
    let next = diagnosis.member.log.last_index().saturating_add(1);
    for (number, source) in diagnosis.sources.iter().enumerate() {
        // Rows that the member merely lacks are damage.
        let is_forked = source.overlap.differing > 1
            && diagnosis.disputes.iter().any(|it| it.source == number && it.ruling == Ruling::Forked);
        if source.tie == Some(Tie::Broken) || (is_forked && source.tie != Some(Tie::Shown)) {
            return Err(Refusal::of_two_histories(diagnosis, source));
        }
        // Across a gap no entry is taken from it.
        if source.log == LogOwner::Namesake && source.member().log.entry(next).is_some() {
            let name = source.name();
            let reason =
                format!("No entry or recent key version shows that {name} has the same history as this member.");
            return Err(Refusal::unsafe_for_cluster(reason)
                .instead(format!("Leave out {name}, or run `etcdfsck member solo` on it instead.")));
        }
    }
    Ok(())
}

fn with_logs<'a>(diagnosis: &'a Diagnosis<'a>) -> Vec<&'a Source<'a>> {
    diagnosis.sources.iter().filter(|source| source.log != LogOwner::Nobody).collect()
}

/// The sources that can show writes which this member lacks.
fn witnesses<'a>(diagnosis: &'a Diagnosis<'a>) -> Vec<&'a Source<'a>> {
    let is_witness = |source: &&Source<'_>| source.log != LogOwner::Nobody || source.rows == Rows::Related;
    diagnosis.sources.iter().filter(is_witness).collect()
}

fn carry_out<'a>(
    diagnosis: &'a Diagnosis<'a>,
    edit: &Edit,
    succession: Option<Succession>,
) -> Result<Planned<'a>, Refusal> {
    let (mut plan, mut rewrite) = (Plan::default(), Rewrite::of(diagnosis)?);
    if !matches!(edit, Edit::Solo { .. }) || succession.is_none() {
        rewrite.require_own_membership()?;
    }
    plan.steps = rewrite.reconcile();
    let before = rewrite.outcome();
    match (edit, &succession) {
        (_, Some(succession)) => succession.apply(&mut rewrite, &mut plan)?,
        (Edit::Readdress { maps, renames }, _) => readdress::apply(&mut rewrite, maps, renames, &mut plan)?,
        (Edit::Reconcile, _) => plan.notes.extend(reconcile::advice(&diagnosis.member, !plan.steps.is_empty())),
        _ => {}
    }
    let maps = if let Edit::Readdress { maps, .. } = edit { maps.as_slice() } else { &[] };
    Ok(conclude(plan, rewrite, &before, maps, |fingerprint| SavedPlan { edit: edit.clone(), fingerprint, succession }))
}

/// The last survivor has no peer that counts on its promises, so it is repaired as a sole voter would be.
fn solo_from_remains<'a>(
    diagnosis: &'a Diagnosis<'a>,
    edit: &Edit,
    workspace: &'a Workspace,
) -> Result<Planned<'a>, Refusal> {
    if let Some(sound) = diagnosis.sources.iter().find(|peer| peer.is_peer() && peer.diagnosis.damage().is_none()) {
        return Err(Refusal::unrepairable(format!("This member is damaged, and {} is not.", sound.name()))
            .advising(Advice::Run(diagnosis.report.subject.command(Tool::Repair)))
            .instead("Or make the healthy member the only member."));
    }
    let mut plan = Plan::default();
    let (rebase, backend) = if let Some(split) = diagnosis.split {
        let mut backend = Draft::of(&diagnosis.member.backend);
        (split::set_log_aside(diagnosis, split, &mut backend.records, &mut plan)?, Some(backend))
    } else {
        salvage::as_last_survivor(diagnosis, workspace, &mut plan)?
    };
    let mut rewrite = Rewrite::from_parts(&diagnosis.member, rebase, backend);
    let before = rewrite.outcome();
    let succession = reconfigure::plan_for_remains(&rewrite, edit, &witnesses(diagnosis))?;
    with_logs(diagnosis).iter().for_each(|peer| plan.uses(peer.path()));
    succession.take_over(&mut rewrite, &mut plan);
    let saved = |fingerprint| SavedPlan { edit: edit.clone(), fingerprint, succession: Some(succession) };
    Ok(conclude(plan, rewrite, &before, &[], saved))
}

/// The files are rewritten if the plan has a step by now.
fn conclude<'a>(
    mut plan: Plan<'a>,
    rewrite: Rewrite<'a>,
    before: &etcdfsck_model::cluster::Membership,
    maps: &[AddressMap],
    saved: impl FnOnce(String) -> SavedPlan,
) -> Planned<'a> {
    let (member, after) = (rewrite.member, rewrite.outcome());
    let fingerprint = fingerprint(rewrite.log.identity.cluster_id, &after);
    if !plan.steps.is_empty() {
        rewrite.put_into(&mut plan);
    }
    distribution::update(member, before, &after, maps, &mut plan);
    if after.members.len() > 1 {
        plan.note(format!("Fingerprint {fingerprint}. It must be the same on every member before any of them starts."));
    }
    Planned { plan, saved: Some(saved(fingerprint)) }
}

fn require_fingerprint(found: &str, expected: &str, whose: &str) -> Result<(), Refusal> {
    if found == expected {
        return Ok(());
    }
    let reason =
        format!("The fingerprint of {whose} would be {found}, not {expected}: it has different members or addresses.");
    Err(Refusal::unsafe_for_cluster(reason)
        .instead("Run `etcdfsck member list` on each directory to see where they differ."))
}
