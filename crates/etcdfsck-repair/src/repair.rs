//! `repair`: mends what is damaged, or makes the edits around a move, or says why not.

use etcdfsck_check::catalogue::directory::NO_VOTER;
use etcdfsck_check::catalogue::{Concern, Remedy, Tool};
use etcdfsck_check::{Advice, Diagnosis, Finding};
use etcdfsck_model::Version;

use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::salvage::{self, Workspace};
use crate::supervisor::{Supervisor, gardener_needs_bump};
use crate::{learners, migrate, sources, split};

#[derive(Clone, Copy, Default)]
pub struct Order {
    /// The diagnosis must be for this release.
    pub upgrade_to: Option<Version>,
    pub reattach_leases: bool,
    /// By default a loss raises the revision of Kubernetes data alone. 0 is never.
    pub bump_revision: Option<i64>,
    /// One of several voters may forget entries: the others have committed a write without it since.
    pub rewind_voter: bool,
}

/// With an error in the diagnosis, the plan changes something or is refused.
pub fn plan<'a>(diagnosis: &'a Diagnosis<'a>, order: Order, workspace: &'a Workspace) -> Plan<'a> {
    let mut plan = attempt(diagnosis, order, workspace).unwrap_or_else(Plan::refused);
    let is_left = |finding: &&Finding| {
        let is_upgraded = order.upgrade_to.is_some() && matches!(finding.remedy(), Remedy::Run(_));
        finding.is_error() && !finding.is_damage() && !is_upgraded && !migrate::is_misfit(finding)
    };
    if plan.refusal.is_none()
        && let Some(left) = diagnosis.findings().iter().find(is_left)
    {
        plan.note(format!("This does not fix {}: {}.", left.code.name, left.message));
        plan.afterwards = Some(diagnosis.report.subject.check());
    }
    let is_bumped = || order.bump_revision.map_or_else(|| diagnosis.member.served().keys.is_kubernetes(), |by| by > 0);
    if !plan.losses.is_empty() && Supervisor::of(&diagnosis.member.files.root) == Supervisor::Gardener && !is_bumped() {
        plan.note(gardener_needs_bump("--bump-revision 1000000000"));
    }
    learners::warn(&diagnosis.member, &mut plan);
    sources::account_for(diagnosis, &mut plan);
    plan
}

fn attempt<'a>(diagnosis: &'a Diagnosis<'a>, order: Order, workspace: &'a Workspace) -> Result<Plan<'a>, Refusal> {
    sources::require_trusted(diagnosis)?;
    if let Some(finding) = diagnosis.error_in(Concern::Identity) {
        return Err(Refusal::because_of("The problem is not damage to the files.", finding, diagnosis));
    }
    if let Some(finding) = diagnosis.findings().iter().find(|finding| finding.code == &NO_VOTER)
        && finding.is_error()
        && diagnosis.sources.is_empty()
    {
        return Err(Refusal::because_of("There is nothing to repair it from.", finding, diagnosis));
    }
    if let Some(split) = diagnosis.split.filter(|_| !split::is_settled_by_peers(diagnosis)) {
        if order.upgrade_to.is_some() || order.reattach_leases {
            return Err(needs_sound_directory(diagnosis));
        }
        return split::plan(diagnosis, split, order.bump_revision);
    }
    let options = salvage::Options { bump_revision: order.bump_revision, rewind_voter: order.rewind_voter };
    let mut plan = salvage::plan(diagnosis, options, workspace);
    plan.losses.extend(diagnosis.split.map(|_| split::loss_of_backend(diagnosis)));
    // After a loss, the salvage raises the revision itself.
    let bump_revision = order.bump_revision.filter(|by| *by > 0 && plan.losses.is_empty());
    let has_edits = order.upgrade_to.is_some() || order.reattach_leases || bump_revision.is_some();
    if plan.refusal.is_some() {
        return Ok(plan);
    }
    if has_edits && !plan.changes.is_empty() {
        return Err(needs_sound_directory(diagnosis));
    }
    let misfit = diagnosis.findings().iter().find(|finding| migrate::is_misfit(finding));
    if let Some(misfit) = misfit
        && !plan.changes.is_empty()
    {
        plan.note(format!("This may not fix {}, which then needs a second run: {}.", misfit.code.name, misfit.message));
        plan.afterwards = Some(diagnosis.report.subject.check());
    } else if (has_edits || misfit.is_some()) && diagnosis.damage().is_none() {
        let Order { upgrade_to, reattach_leases, .. } = order;
        plan = migrate::plan(diagnosis, migrate::Edits { upgrade_to, reattach_leases, bump_revision })?;
    }
    match diagnosis.report.most_urgent() {
        Some(finding) if finding.is_error() && plan.changes.is_empty() => Err(unmendable(finding, diagnosis, order)),
        _ => Ok(plan),
    }
}

fn needs_sound_directory(diagnosis: &Diagnosis<'_>) -> Refusal {
    Refusal::unrepairable("The directory is damaged, and these flags need a healthy one.")
        .advising(Advice::Run(diagnosis.report.subject.command(Tool::Repair)))
}

/// Never advises the command that has just found no way.
fn unmendable(finding: &Finding, diagnosis: &Diagnosis<'_>, order: Order) -> Refusal {
    let refusal = Refusal::because_of("`repair` cannot fix this.", finding, diagnosis);
    let is_this_command = match finding.remedy() {
        Remedy::Run(Tool::Repair) => true,
        Remedy::Run(Tool::Upgrade) => order.upgrade_to.is_some() || !diagnosis.report.subject.names_version(),
        _ => false,
    };
    if !is_this_command {
        return refusal;
    }
    Refusal { ways_on: Vec::new(), ..refusal }.instead(if finding.concern() == Concern::Copies {
        "The two copies have different histories, which cannot be merged. `etcdfsck diff` shows how they differ. Keep \
         one of them."
    } else {
        "Restore a backup with `etcdfsck restore`, or replace this member from its cluster."
    })
}
