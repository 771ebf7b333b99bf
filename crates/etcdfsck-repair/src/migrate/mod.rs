//! Edits of a sound directory around a move: clearing the way for an upgrade, and mending what a copy dropped.
//!
//! Each brings the backend up to the last committed entry, changes it, and rebases the log there.

mod leases;
mod v2_export;

use std::path::Path;

use etcdfsck_check::catalogue::directory::{V2_CONTENT, VERSION_TOO_OLD};
use etcdfsck_check::catalogue::migration::DOWNGRADE_ENABLED;
use etcdfsck_check::passes::membership::divergences;
use etcdfsck_check::{Options, Restart, Severity, examine};
use etcdfsck_model::cluster::V2Store;
use etcdfsck_model::{Member, Version};

use crate::build::{Contents, Rebase};
use crate::plan::{Plan, Refusal, RefusalKind, Voters};

#[derive(Clone, Copy)]
pub struct Edits<'a> {
    pub upgrade_to: Option<Version>,
    pub reattach_leases: bool,
    pub bump_revision: Option<i64>,
    /// v2 keys that are dropped go into a file beside this path.
    pub save_beside: &'a Path,
}

/// The plan for `edits` if `salvage` found nothing to mend. Damage has to be repaired first, in a run of its own.
pub fn after<'a>(salvage: Plan<'a>, member: &'a Member<'a>, edits: Edits<'_>) -> Plan<'a> {
    let is_damaged = !salvage.changes.is_empty();
    // After a loss, the salvage raises the revision itself.
    let needs_bump = edits.bump_revision.is_some() && salvage.losses.is_empty();
    if salvage.refusal.is_some() || !(edits.upgrade_to.is_some() || edits.reattach_leases || needs_bump) {
        return salvage;
    }
    if is_damaged {
        let refusal =
            Refusal::new(RefusalKind::Unrepairable, "The directory is damaged, and these flags need a sound one.");
        return Plan::refused(refusal.instead("Run `etcdfsck repair` without them first."));
    }
    let mut plan =
        Plan { voters: if member.is_sole_voter() { Voters::Sole } else { Voters::Several }, ..Plan::default() };
    match fill(member, edits, &mut plan) {
        Ok(()) => plan,
        Err(refusal) => Plan::refused(refusal),
    }
}

fn fill<'a>(member: &'a Member<'a>, edits: Edits<'_>, plan: &mut Plan<'a>) -> Result<(), Refusal> {
    let unrepairable = |reason: &str| Refusal::new(RefusalKind::Unrepairable, reason);
    if member.backend.meta.is_none() {
        return Err(unrepairable("The member has no v3 backend.").instead("Run it on etcd 3.0 or 3.1 first."));
    }
    let served = member.served();
    let mut rebase = Rebase::at(member, served.index)
        .ok_or_else(|| unrepairable("The log and the snapshots do not show the member's state for certain."))?;
    let unleased =
        if edits.reattach_leases { etcdfsck_check::passes::kubernetes_move::unleased(&served) } else { Vec::new() };
    let mut contents = Contents::of(&member.backend);
    contents.advance_to(served, member);

    if let Some(version) = edits.upgrade_to {
        clear_the_way(member, version, edits.save_beside, &mut contents, &mut rebase, plan)?;
    }
    if !unleased.is_empty() {
        require_lone_member(
            member,
            "Delete the keys with etcdctl while the cluster runs; Kubernetes recreates those it needs.",
        )?;
        leases::reattach(&unleased, &mut contents, plan);
    }
    if let Some(by) = edits.bump_revision {
        require_lone_member(member, "Restore one backup on every member with `etcdfsck restore --bump-revision`.")?;
        let before = contents.keys.revision();
        contents.bump_revision(by);
        let after = contents.keys.revision();
        plan.step(format!(
            "Raise the revision from {before} to {after} and compact up to it, so that clients list anew."
        ));
    }
    if !plan.steps.is_empty() {
        plan.step(format!("Write a new backend, and begin the log at a snapshot of entry {}.", rebase.cluster.index));
        contents.put_into(plan);
        rebase.put_into(plan, Some(member.files));
    }
    Ok(())
}

fn require_lone_member(member: &Member<'_>, online: &str) -> Result<(), Refusal> {
    if member.is_alone() {
        return Ok(());
    }
    let reason = "This is, or may be, one of several members. Its keys would no longer match theirs.";
    let solo = "Or make it the only one with `etcdfsck member solo`, run this again, and add the others anew.";
    Err(Refusal::new(RefusalKind::UnsafeForCluster, reason).instead(online).instead(solo))
}

fn clear_the_way<'a>(
    member: &'a Member<'a>,
    version: Version,
    save_beside: &Path,
    contents: &mut Contents<'a>,
    rebase: &mut Rebase<'a>,
    plan: &mut Plan<'a>,
) -> Result<(), Refusal> {
    let report = examine(member, &Options { version: Some(version), ..Options::default() });
    let is_final = |code| [&VERSION_TOO_OLD, &DOWNGRADE_ENABLED].contains(&code);
    if let Some(finding) = report.findings.iter().find(|finding| is_final(finding.code)) {
        return Err(
            Refusal::new(RefusalKind::Unrepairable, format!("{}.", finding.message)).instead(&finding.next_step)
        );
    }
    if version.trusts_backend_membership() && !divergences(member).is_empty() {
        plan.steps.extend(crate::membership::reconcile_records(member, &mut contents.records)?);
    }
    if report.findings.has(&V2_CONTENT) {
        let store = std::mem::take(&mut rebase.cluster.store);
        rebase.cluster.store = V2Store { current_index: store.current_index, ..V2Store::default() };
        v2_export::drop_and_save(store, rebase.cluster.index, save_beside, plan);
        plan.step(format!("Leave out the v2 requests and directories that etcd {version} refuses."));
        if !version.decodes_v2_requests() {
            plan.note(format!("Start etcd {version} next: every start of 3.5 or older logs a v2 request again."));
        }
    }
    if plan.steps.is_empty() && report.restart != Restart::Starts {
        let worst = report.findings.iter().find(|finding| finding.severity == Severity::Error);
        let refusal = Refusal::new(RefusalKind::Unrepairable, format!("No edit makes etcd {version} start here."));
        return Err(worst.into_iter().fold(refusal, |refusal, finding| refusal.instead(&finding.next_step)));
    }
    if !plan.steps.is_empty() && plan.voters == Voters::Several {
        plan.note(
            "Do this on every member before it is upgraded: a leader's snapshot brings back what its own files hold.",
        );
    }
    Ok(())
}
