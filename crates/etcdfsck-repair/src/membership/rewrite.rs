//! A member's log and backend, ready to be written anew with other members.

use etcdfsck_check::Diagnosis;
use etcdfsck_check::words::{count, shown_path};
use etcdfsck_model::Member;
use etcdfsck_model::cluster::Membership;

use super::reconcile;
use crate::build::{Rebase, mark_break};
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;
use crate::salvage::Draft;

pub(crate) struct Rewrite<'a> {
    pub member: &'a Member<'a>,
    /// Its `cluster` holds the members that go into every copy.
    pub log: Rebase<'a>,
    /// `None` for the member's own, as it is.
    backend: Option<Draft<'a>>,
}

/// An edit must not turn damage into files that look sound.
pub(super) fn require_sound(diagnosis: &Diagnosis<'_>) -> Result<(), Refusal> {
    let Some(finding) = diagnosis.damage() else { return Ok(()) };
    Err(Refusal::because_of(&format!("{} is damaged.", shown_path(&diagnosis.report.path)), finding, diagnosis))
}

impl<'a> Rewrite<'a> {
    /// Keeps the term, the vote and every entry that the backend has not applied.
    pub fn of(diagnosis: &'a Diagnosis<'a>) -> Result<Self, Refusal> {
        require_sound(diagnosis)?;
        let member = &diagnosis.member;
        let (log, records) = (&member.log, &member.backend.records);
        let index = if member.version.has_backend() { records.consistent_index } else { member.committed() };
        let parts = || {
            let term = log.term_at(index).or(records.term).or((index == 0).then_some(0))?;
            let entries =
                log.entries(index.checked_add(1)?..=log.last_index()).map(|logged| logged.entry().into()).collect();
            let (identity, cluster) = (log.identity?, member.counted_at(index, &records.membership)?);
            let rebase = Rebase { identity, cluster, term, state: log.state, entries, version: member.version };
            (log.reach_from(index) >= log.last_index()).then_some(rebase)
        };
        let log = parts().ok_or_else(|| {
            Refusal::unrepairable(format!(
                "The files of {} do not show who its members are at entry {index}.",
                shown_path(&member.files.name)
            ))
            .instead("Run the command on another member, or restore a backup with `etcdfsck restore`.")
        })?;
        Ok(Self { member, log, backend: None })
    }

    pub fn from_parts(member: &'a Member<'a>, log: Rebase<'a>, backend: Option<Draft<'a>>) -> Self {
        Self { member, log, backend }
    }

    pub fn require_own_membership(&self) -> Result<(), Refusal> {
        let id = self.log.identity.member_id;
        if self.outcome().members.contains_key(&id) {
            return reconcile::require_agreement(&self.log.cluster);
        }
        Err(Refusal::unsafe_for_cluster(format!(
            "Member {id:x} was removed from its cluster, or does not know yet that it belongs to the cluster."
        ))
        .instead("Make the edit on the other members, then empty this directory and add this member again.")
        .instead("To run this member alone, use `etcdfsck member solo`."))
    }

    /// Says what the backend has wrong, and records its zombies as removed.
    pub fn reconcile(&mut self) -> Vec<String> {
        let has_rows = self.member.version.has_backend();
        if has_rows {
            reconcile::against(self.member, &self.member.backend.records, &mut self.log.cluster)
        } else {
            Vec::new()
        }
    }

    /// The members once every kept entry is applied.
    pub fn outcome(&self) -> Membership {
        self.log.outcome(&self.member.backend.records.membership).membership
    }

    pub fn last_index(&self) -> u64 {
        self.log.entries.last().map_or(self.log.cluster.index, |entry| entry.index)
    }

    pub fn put_into(self, plan: &mut Plan<'a>) {
        let outcome = self.outcome();
        let is_sole = outcome.voters().eq([self.log.identity.member_id]);
        plan.voters = if is_sole { Voters::Sole } else { Voters::Several };
        let Self { member, mut log, backend } = self;
        let kept = match log.entries.len() {
            0 => String::new(),
            entries => format!(", with the {} after it", count(entries, "entry")),
        };
        let index = log.cluster.index;
        plan.step(format!(
            "Write these members into the db, and into a new .snap file and WAL that begin at entry {index}{kept}."
        ));
        if member.version.has_backend() {
            let mut backend = backend.unwrap_or_else(|| Draft::of(&member.backend));
            reconcile::store(&log.cluster, &mut backend.records);
            // A learner gets the same edit on its own host, and has to keep the same indexes.
            if is_sole && outcome.members.len() == 1 {
                plan.steps.extend(mark_break(&mut log, &mut backend.records));
            }
            backend.put_into(plan, member);
        }
        log.put_into(plan, Some(member.files));
    }
}
