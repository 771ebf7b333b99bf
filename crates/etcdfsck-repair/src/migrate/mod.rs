//! Edits of a sound directory around a move: clearing the way for a release or a machine, and mending what a copy dropped.
//!
//! Each brings the backend up to the last committed entry, changes it, and rebases the log there.

mod leases;
mod v2_export;

use etcdfsck_check::catalogue::directory::{DB_BYTE_ORDER, RELEASE_DEFECT, V2_CONTENT};
use etcdfsck_check::catalogue::{Concern, Remedy};
use etcdfsck_check::{Diagnosis, Finding};
use etcdfsck_format::wal::LARGE_RECORD;
use etcdfsck_model::cluster::V2Store;
use etcdfsck_model::{Member, Version};

use crate::build::{Contents, Rebase, mark_break};
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;

#[derive(Clone, Copy)]
pub(crate) struct Edits {
    pub upgrade_to: Option<Version>,
    pub reattach_leases: bool,
    pub bump_revision: Option<i64>,
}

/// More than the fields around an entry's data take in its record.
const RECORD_OVERHEAD: u64 = 64;

/// Whether this trips etcd on sound files, and no longer does once they are written anew.
pub(crate) fn is_misfit(finding: &Finding) -> bool {
    let matters = finding.is_error() || finding.code == &RELEASE_DEFECT;
    finding.concern() == Concern::Fit && matters && finding.remedy() != Remedy::Operator
}

pub(crate) fn plan<'a>(diagnosis: &'a Diagnosis<'a>, edits: Edits) -> Result<Plan<'a>, Refusal> {
    let member = &diagnosis.member;
    let mut plan = Plan { voters: Voters::of(member), ..Plan::default() };
    if member.backend.meta.is_none() {
        return Err(Refusal::unrepairable("The member has no v3 db.").instead("Run it on etcd 3.0 or 3.1 first."));
    }
    let served = member.served();
    let mut rebase = Rebase::at(member, served.index).ok_or_else(|| {
        Refusal::unrepairable("The WAL and the snapshots do not show the member's state for certain.")
    })?;
    let unleased = if edits.reattach_leases { served.keys.never_expiring() } else { Vec::new() };
    let mut contents = Contents::of(&member.backend);
    contents.advance_to(served, member);

    make_fit(diagnosis, &mut contents, &rebase, &mut plan)?;
    if let Some(version) = edits.upgrade_to {
        clear_the_way(diagnosis, version, &mut contents, &mut rebase, &mut plan)?;
    }
    if !unleased.is_empty() {
        require_lone_member(
            member,
            "Delete the keys with etcdctl while the cluster runs; Kubernetes recreates those it needs.",
        )?;
        leases::reattach(&unleased, &mut contents, &mut plan);
    }
    if let Some(by) = edits.bump_revision {
        require_lone_member(member, "Restore one backup on every member with `etcdfsck restore --bump-revision`.")?;
        let before = contents.keys.revision();
        contents.bump_revision(by);
        let after = contents.keys.revision();
        plan.step(format!(
            "Raise the revision from {before} to {after} and compact up to it, so that clients list their keys again."
        ));
    }
    if !plan.steps.is_empty() {
        plan.step(format!("Write a new db, and begin the WAL at a snapshot of entry {}.", rebase.cluster.index));
        if member.is_alone() {
            plan.steps.extend(mark_break(&mut rebase, &mut contents.records));
        }
        contents.put_into(&mut plan);
        rebase.put_into(&mut plan, Some(member.files));
    }
    Ok(plan)
}

fn require_lone_member(member: &Member<'_>, online: &str) -> Result<(), Refusal> {
    if member.is_alone() {
        return Ok(());
    }
    let reason = "This is, or may be, one of several members. Its keys would no longer match the keys of the others.";
    let solo = "Or make it the only member with `etcdfsck member solo`, run this again, and then add the others again.";
    Err(Refusal::unsafe_for_cluster(reason).instead(online).instead(solo))
}

/// Apart from the byte order, the new backend and the rebased log are the whole cure.
fn make_fit(
    diagnosis: &Diagnosis<'_>,
    contents: &mut Contents<'_>,
    rebase: &Rebase<'_>,
    plan: &mut Plan<'_>,
) -> Result<(), Refusal> {
    let version = diagnosis.version;
    let mut misfits = diagnosis.findings().iter().filter(|finding| is_misfit(finding)).peekable();
    if misfits.peek().is_none() {
        return Ok(());
    }
    let large = rebase.entries.iter().find(|entry| entry.data.len() as u64 + RECORD_OVERHEAD >= LARGE_RECORD);
    if let Some(entry) = large
        && version.caps_record_size()
    {
        let reason = format!(
            "Entry {} is too large for etcd {version}, and cannot be removed: only the cluster knows whether it was \
             committed.",
            entry.index
        );
        let later = version.first_without(Version::caps_record_size);
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead(
                "If the other members have quorum: remove this member with etcdctl, empty its directory, and add it \
                 again.",
            )
            .instead(format!("Or run etcd {later} or later, which can read the entry.")));
    }
    for misfit in misfits {
        if misfit.code == &DB_BYTE_ORDER {
            plan.steps.extend(contents.convert_byte_order());
        } else {
            plan.step(format!("Fix {}: {}.", misfit.code.name, misfit.message));
        }
    }
    if plan.voters == Voters::Several {
        plan.note("Check each of the other members before its next start: it may have the same problem.");
    }
    Ok(())
}

fn clear_the_way<'a>(
    diagnosis: &'a Diagnosis<'a>,
    version: Version,
    contents: &mut Contents<'a>,
    rebase: &mut Rebase<'a>,
    plan: &mut Plan<'a>,
) -> Result<(), Refusal> {
    let member = &diagnosis.member;
    for finding in diagnosis.findings().iter().filter(|finding| finding.is_error()) {
        if finding.concern() == Concern::Version && finding.remedy() == Remedy::Operator {
            return Err(Refusal::because_of(
                &format!("No edit can make etcd {version} start on this directory."),
                finding,
                diagnosis,
            ));
        }
    }
    if version.trusts_backend_membership() && !member.stale_rows().is_empty() {
        plan.steps.extend(crate::membership::reconcile_records(member, &mut contents.records)?);
    }
    if diagnosis.findings().has(&V2_CONTENT) {
        let store = std::mem::take(&mut rebase.cluster.store);
        rebase.cluster.store = V2Store { current_index: store.current_index, ..V2Store::default() };
        v2_export::drop_and_save(store, rebase.cluster.index, &member.files.root, plan);
        plan.step(format!("Leave out the v2 requests and directories that etcd {version} refuses."));
        if !version.decodes_v2_requests() {
            plan.note(format!(
                "Use etcd {version} for the next start: every start of 3.5 or older writes a v2 request to the WAL \
                 again."
            ));
        }
    }
    if !plan.steps.is_empty() && plan.voters == Voters::Several {
        plan.note(
            "Do this on every member before it is upgraded: otherwise a leader's snapshot brings back the old data \
             from the leader's files.",
        );
    }
    Ok(())
}
