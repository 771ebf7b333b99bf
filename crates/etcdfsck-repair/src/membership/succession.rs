//! What a leader of a new term would have done: bring every survivor to the best log, and commit a change on top.
//!
//! The new members also go straight into each survivor's snapshot and backend, because etcd 3.5.1 to 3.5.19 would not
//! store a promotion. There the invented entries then fail validation and do nothing; they take effect on a member
//! that was left out and gets them from the leader.

use std::collections::BTreeSet;

use etcdfsck_check::words::span;
use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, Entry, EntryType, HardState};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::Member;
use etcdfsck_model::cluster::Membership;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::forfeit::Forfeit;
use super::rewrite::Rewrite;
use crate::build::KeptEntry;
use crate::files::stored::in_base64;
use crate::plan::Plan;
use crate::refusal::Refusal;

/// A survivor that lacks more than this is left to the leader, which keeps a saved plan small enough to read back.
pub(crate) const MOST_BYTES_CARRIED: usize = 100 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Succession {
    pub cluster_id: u64,
    /// Above the term of every survivor.
    pub term: u64,
    pub members: Vec<MemberRecord>,
    pub removed: BTreeSet<u64>,
    pub heirs: Vec<Heir>,
    /// The best log from the first entry that an heir lacks, and then the invented entries, which alone are of `term`.
    pub entries: Vec<SavedEntry>,
    pub steps: Vec<String>,
    pub notes: Vec<String>,
    #[serde(default)]
    pub forfeit: Option<Forfeit>,
}

/// A member that stays, and whose directory the plan was made from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Heir {
    pub id: u64,
    pub digest: String,
    /// Its own entries stay up to here. `None`: it is so far behind that it keeps its log and waits for a snapshot.
    pub keeps: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedEntry {
    pub term: u64,
    pub index: u64,
    pub is_conf_change: bool,
    #[serde(with = "in_base64")]
    pub data: Vec<u8>,
}

impl SavedEntry {
    pub fn of(Entry { kind, term, index, data }: Entry<'_>) -> Self {
        Self { term, index, is_conf_change: kind == EntryType::ConfChange, data: data.to_vec() }
    }

    pub fn entry(&self) -> Entry<'_> {
        let kind = if self.is_conf_change { EntryType::ConfChange } else { EntryType::Normal };
        Entry { kind, term: self.term, index: self.index, data: &self.data }
    }
}

/// Changes with any record of the log and any row of the backend, but not with a copy to another host.
pub(super) fn digest(member: &Member<'_>) -> String {
    let (log, HardState { term, vote, commit }) = (&member.log, member.log.state);
    let (cluster_id, running_crc) =
        (log.identity.map_or(0, |identity| identity.cluster_id), log.scans.last().map_or(0, |scan| scan.crc));
    let facts =
        [cluster_id, term, vote, commit, log.last_index(), running_crc.into(), member.backend.status_hash().into()];
    Sha256::digest(facts.map(u64::to_be_bytes).as_flattened())
        .iter()
        .take(16)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Succession {
    pub fn apply(&self, rewrite: &mut Rewrite<'_>, plan: &mut Plan<'_>) -> Result<(), Refusal> {
        let (member, identity) = (rewrite.member, rewrite.log.identity);
        let heir = self.heirs.iter().find(|heir| heir.id == identity.member_id).ok_or_else(|| {
            Refusal::unsafe_for_cluster(format!(
                "Member {:x} is not one of the surviving members that the plan was made for.",
                identity.member_id
            ))
        })?;
        if heir.digest != digest(member) {
            let last = self.entries.last().map(|entry| entry.index).filter(|_| heir.keeps.is_some());
            let end = member.log.last_index();
            let is_renumbered = self.members.len() == 1 && member.log.begun_anew_at() > last;
            let is_done = (identity.cluster_id, member.log.state.term) == (self.cluster_id, self.term)
                && last.is_none_or(|last| (last == end || is_renumbered) && member.log.term_at(end) == Some(self.term))
                && self.is_reached_by(&rewrite.outcome());
            return is_done.then_some(()).ok_or_else(|| {
                Refusal::unsafe_for_cluster("This directory has changed since the plan was made.")
                    .instead("Stop every member, undo the plan where it was applied, and plan again from fresh copies.")
            });
        }
        let Some(keeps) = heir.keeps else {
            plan.steps.extend(self.steps.iter().cloned());
            plan.step(
                "Keep this member's WAL: it is too far behind for the plan to update it. The leader will update it.",
            );
            self.install(rewrite, member.committed(), plan);
            return Ok(());
        };
        let mut expected = keeps.saturating_add(1)..;
        let mut rest = self.entries.iter().filter(|entry| entry.index > keeps);
        if !(rewrite.log.cluster.index..=rewrite.last_index()).contains(&keeps)
            || !rest.all(|entry| expected.next() == Some(entry.index))
        {
            return Err(Refusal::unrepairable("The entries in the plan do not continue this member's WAL."));
        }
        let is_new = |entry: &&SavedEntry| {
            entry.term < self.term && entry.index > keeps && member.log.term_at(entry.index) != Some(entry.term)
        };
        if let Some((first, last)) = self.entries.iter().find(is_new).zip(self.entries.iter().rfind(is_new)) {
            plan.step(format!("Take {} from the best WAL.", span("entry", "entries", first.index, last.index)));
        }
        rewrite.log.entries.retain(|entry| entry.index <= keeps);
        self.take_over(rewrite, plan);
        Ok(())
    }

    /// Appends the entries that follow the log's last, and commits them all.
    pub fn take_over(&self, rewrite: &mut Rewrite<'_>, plan: &mut Plan<'_>) {
        let own_last = rewrite.last_index();
        rewrite.log.entries.extend(self.entries.iter().filter(|entry| entry.index > own_last).map(|entry| KeptEntry {
            kind: if entry.is_conf_change { EntryType::ConfChange } else { EntryType::Normal },
            term: entry.term,
            index: entry.index,
            data: entry.data.clone().into(),
        }));
        let last = rewrite.last_index();
        plan.steps.extend(self.steps.iter().cloned());
        plan.step(format!("Commit the whole WAL, up to entry {last}, in the new term {}.", self.term));
        self.install(rewrite, last, plan);
    }

    fn install(&self, rewrite: &mut Rewrite<'_>, commit: u64, plan: &mut Plan<'_>) {
        rewrite.log.state = HardState { term: self.term, vote: 0, commit };
        rewrite.log.identity.cluster_id = self.cluster_id;
        plan.notes.extend(self.notes.iter().cloned());
        plan.losses.extend(self.forfeit.as_ref().map(Forfeit::loss));
        let cluster = &mut rewrite.log.cluster;
        // Without a snapshot the members come from the entries alone.
        if cluster.index == 0 {
            return;
        }
        cluster.membership.members = self.members.iter().map(|record| (record.id, record.clone())).collect();
        cluster.membership.removed.extend(&self.removed);
        cluster.membership.removed.retain(|id| !cluster.membership.members.contains_key(id));
        cluster.conf_state = cluster.membership.conf_state();
        if !self.is_reached_by(&rewrite.outcome()) {
            // The snapshot accounts for these changes already, and one of them would now take effect a second time.
            let nobody =
                ConfChange { change: ConfChangeType::RemoveNode as i32, ..ConfChange::default() }.encode_to_vec();
            let changes = rewrite
                .log
                .entries
                .iter_mut()
                .filter(|entry| entry.kind == EntryType::ConfChange && entry.term < self.term);
            changes.for_each(|entry| entry.data = nobody.clone().into());
        }
    }

    fn is_reached_by(&self, membership: &Membership) -> bool {
        let role = |record: &MemberRecord| (record.id, record.is_learner, record.peer_urls.clone());
        membership.members.values().map(role).eq(self.members.iter().map(role))
    }
}
