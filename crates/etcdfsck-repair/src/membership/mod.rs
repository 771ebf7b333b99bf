//! `member`: changes the membership of a stopped member, in every place where any etcd reads it.
//!
//! Each edit rebases the log at the backend's consistent index and writes the same members into the new `.snap` file
//! and the backend. Keys are never touched, and etcd itself applies the rest of the log.

mod address;
mod distribution;
mod forfeit;
mod readdress;
mod reconcile;
mod reconfigure;
mod rewrite;
mod saved;
mod succession;

use etcdfsck_check::cluster::fingerprint;
use etcdfsck_check::words::shown_path;
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::Member;
use serde::{Deserialize, Serialize};

pub use self::address::{AddressMap, Rename};
pub use self::reconcile::reconcile_records;
use self::rewrite::Rewrite;
pub use self::saved::SavedPlan;
use self::succession::Succession;
use crate::plan::{Plan, Refusal, RefusalKind};
use crate::salvage::{self, Arena};

/// Members are named by their name or hexadecimal ID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Edit {
    Readdress { maps: Vec<AddressMap>, renames: Vec<Rename> },
    Reconcile,
    Remove(Vec<String>),
    Promote(String),
    Solo { keep_cluster_id: bool },
}

impl Edit {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Readdress { .. } => "member readdress",
            Self::Reconcile => "member reconcile",
            Self::Remove(_) => "member remove",
            Self::Promote(_) => "member promote",
            Self::Solo { .. } => "member solo",
        }
    }
}

pub struct Planned<'a> {
    pub plan: Plan<'a>,
    /// The same edit for other hosts. `None` if it is refused.
    pub saved: Option<SavedPlan>,
}

impl<'a> From<Result<Self, Refusal>> for Planned<'a> {
    fn from(result: Result<Self, Refusal>) -> Self {
        result.unwrap_or_else(|refusal| Self { plan: Plan::refused(refusal), saved: None })
    }
}

/// Plans an edit of `member`. The `peers` are only read.
pub fn plan<'a>(member: &'a Member<'a>, edit: &Edit, peers: &'a [Member<'a>], arena: &'a Arena) -> Planned<'a> {
    let attempt = || {
        require_one_cluster(member, peers)?;
        let succession = match edit {
            Edit::Readdress { .. } | Edit::Reconcile => None,
            Edit::Solo { .. } if rewrite::require_sound(member).is_err() => {
                return solo_from_remains(member, edit, peers, arena);
            }
            _ => reconfigure::plan(member, edit, peers)?,
        };
        let planned = carry_out(member, edit, succession)?;
        for peer in peers.iter().filter(|_| matches!(edit, Edit::Readdress { .. } | Edit::Reconcile)) {
            if let Some((ours, theirs)) = planned.saved.as_ref().zip(carry_out(peer, edit, None)?.saved) {
                require_fingerprint(&theirs.fingerprint, &ours.fingerprint, &shown_path(peer.files.path()))?;
            }
        }
        Ok(planned)
    };
    attempt().into()
}

/// Makes the edit that was planned on another host.
pub fn follow<'a>(member: &'a Member<'a>, saved: &SavedPlan) -> Planned<'a> {
    let attempt = || {
        let planned = carry_out(member, &saved.edit, saved.succession.clone())?;
        if let Some(ours) = &planned.saved {
            require_fingerprint(&ours.fingerprint, &saved.fingerprint, "this member")?;
        }
        Ok(planned)
    };
    attempt().into()
}

fn carry_out<'a>(member: &'a Member<'a>, edit: &Edit, succession: Option<Succession>) -> Result<Planned<'a>, Refusal> {
    let (mut plan, mut rewrite) = (Plan::default(), Rewrite::of(member)?);
    if !matches!(edit, Edit::Solo { .. }) || succession.is_none() {
        rewrite.require_own_membership()?;
    }
    plan.steps = rewrite.reconcile();
    let before = rewrite.outcome();
    match (edit, &succession) {
        (_, Some(succession)) => succession.apply(&mut rewrite, &mut plan)?,
        (Edit::Readdress { maps, renames }, _) => readdress::apply(&mut rewrite, maps, renames, &mut plan)?,
        (Edit::Reconcile, _) => plan.notes.extend(reconcile::advice(member, !plan.steps.is_empty())),
        _ => {}
    }
    let maps = if let Edit::Readdress { maps, .. } = edit { maps.as_slice() } else { &[] };
    Ok(conclude(plan, rewrite, &before, maps, |fingerprint| SavedPlan { edit: edit.clone(), fingerprint, succession }))
}

/// The last survivor has no peer that counts on its promises, so it is repaired as a sole voter would be.
fn solo_from_remains<'a>(
    member: &'a Member<'a>,
    edit: &Edit,
    peers: &'a [Member<'a>],
    arena: &'a Arena,
) -> Result<Planned<'a>, Refusal> {
    if let Some(sound) = peers.iter().find(|peer| peer.id().is_some() && rewrite::require_sound(peer).is_ok()) {
        let reason = format!("This member is damaged, and {} is not.", shown_path(sound.files.path()));
        return Err(unrepairable(reason)
            .instead("Run `etcdfsck repair` on it with --from first, or make the sound member the sole one."));
    }
    let mut plan = Plan::default();
    let options = salvage::Options { from: peers, ..salvage::Options::default() };
    let (rebase, backend) = salvage::as_last_survivor(member, options, arena, &mut plan)?;
    let mut rewrite = Rewrite::from_parts(member, rebase, backend);
    let before = rewrite.outcome();
    let succession = reconfigure::plan_for_remains(&rewrite, edit, peers)?;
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

fn require_one_cluster(member: &Member<'_>, peers: &[Member<'_>]) -> Result<(), Refusal> {
    let cluster_id = |member: &Member<'_>| member.log.identity.map(|identity| identity.cluster_id);
    let is_foreign = |peer: &&Member<'_>| cluster_id(member).is_some_and(|own| cluster_id(peer) != Some(own));
    match peers.iter().find(is_foreign) {
        Some(peer) => Err(unsafe_edit(format!("{} has no log of this cluster.", shown_path(peer.files.path())))
            .instead(
                "Give --from only the data directories of this cluster's members; `etcdfsck compare` tells them apart.",
            )),
        None => Ok(()),
    }
}

fn require_fingerprint(found: &str, expected: &str, whose: &str) -> Result<(), Refusal> {
    if found == expected {
        return Ok(());
    }
    let reason =
        format!("The fingerprint of {whose} would be {found}, not {expected}: it knows other members or addresses.");
    Err(unsafe_edit(reason).instead("Run `etcdfsck member list` on each directory to see where they differ."))
}

fn unsafe_edit(reason: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::UnsafeForCluster, reason)
}

fn unrepairable(reason: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unrepairable, reason)
}

/// A member in a sentence.
fn label(member: &MemberRecord) -> String {
    if member.name.is_empty() { format!("{:x}", member.id) } else { format!("{} ({:x})", member.name, member.id) }
}
