//! Turns a settled edit into the plan for one member.

use etcdfsck_check::words::{count, size, span};
use etcdfsck_check::{Diagnosis, Hex};
use etcdfsck_format::raft::HardState;
use etcdfsck_model::Member;
use etcdfsck_model::log::EntryId;
use etcdfsck_model::replay::Keyspace;
use schemars::JsonSchema;
use serde::Serialize;

use super::arrival::{Arrival, fingerprint, require_editable};
use super::change::{Change, Put};
use super::saved::{SavedEdit, Unconfirmed};
use crate::build::{Contents, Rebase};
use crate::key_counts::KeyCounts;
use crate::layout::Place;
use crate::loss::{Loss, LossKind, LostKey};
use crate::membership::store_members;
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;
use crate::shrink::written_size;

const ADD_ANEW: &str = "To keep the edited members, remove this one with `etcdctl member remove`, and add it again \
                        with an empty directory.";

pub struct Planned<'a> {
    pub plan: Plan<'a>,
    /// `None` if it is refused.
    pub figures: Option<Figures>,
}

impl From<Refusal> for Planned<'_> {
    fn from(refusal: Refusal) -> Self {
        Self { plan: Plan::refused(refusal), figures: None }
    }
}

/// The result of an edit.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.edit")]
pub struct Figures {
    /// A digest of the resulting data, which is the same on all hosts.
    pub fingerprint: String,
    /// The revision afterwards.
    pub revision: i64,
    /// The cluster ID afterwards. It is a new ID unless this is the only member.
    pub cluster_id: Hex,
    /// Whether all history is compacted, and any NOSPACE alarm cleared.
    pub compacts: bool,
    /// Whether this member is too far behind to be edited, and gets the result from the leader.
    pub waits_for_leader: bool,
}

/// A member's log against the one that the plan was made from.
#[derive(Clone, Copy, Debug)]
struct Position {
    committed: u64,
    last: EntryId,
    /// The plan was made from its directory.
    was_seen: bool,
}

impl Position {
    /// Whether it may have acknowledged a write that the plan knows nothing of.
    fn has_moved_on(self, best: EntryId, new_term: u64) -> bool {
        // One that was not seen may hold more than the best log, but of a term that is known and on no majority.
        self.committed > best.index || if self.was_seen { self.last > best } else { self.last.term >= new_term }
    }
}

pub(super) fn last_entry(member: &Member<'_>) -> EntryId {
    let index = member.log.last_index();
    EntryId { term: member.log.term_at(index).unwrap_or(0), index }
}

pub(super) fn plan<'a>(diagnosis: &'a Diagnosis<'a>, saved: &'a SavedEdit, quota: u64) -> Result<Planned<'a>, Refusal> {
    let (member, change) = (&diagnosis.member, &saved.change);
    let old_log = require_editable(diagnosis).map_err(|refusal| advise_on_damage(refusal, diagnosis, saved))?.log;
    let mut plan = Plan { notes: change.notes.clone(), ..Plan::default() };
    let mut figures = Figures {
        fingerprint: saved.fingerprint.clone(),
        revision: saved.revision,
        cluster_id: Hex(saved.new_cluster_id),
        compacts: change.compacts,
        waits_for_leader: false,
    };
    if change.steps.is_empty() {
        return Ok(Planned { plan, figures: Some(Figures { cluster_id: Hex(saved.old_cluster_id), ..figures }) });
    }
    if is_done(member, &old_log, saved) {
        plan.notes = vec!["The plan is already applied on this member.".to_owned()];
        return Ok(Planned { plan, figures: Some(figures) });
    }
    require_as_planned(member, &old_log, saved)?;

    plan.voters = if saved.members.len() == 1 { Voters::Sole } else { Voters::Several };
    match Arrival::of(diagnosis, &saved.best_log, &saved.members)? {
        Some(arrival) => edit(arrival, saved, quota, &mut plan)?,
        None if saved.brought_along.contains(&old_log.identity.member_id) => {
            return Err(Refusal::unsafe_for_cluster(
                "This directory is older than the one that the plan was made from.",
            )
            .instead("Apply the plan to the member's current data directory."));
        }
        None => {
            figures.waits_for_leader = true;
            leave_to_leader(member, old_log, saved, &mut plan);
        }
    }
    plan.losses.extend(saved.unconfirmed.as_ref().map(Unconfirmed::loss));
    if saved.new_cluster_id != saved.old_cluster_id {
        plan.step(format!(
            "Set the new cluster ID {:x}, so that a member without this edit cannot connect.",
            saved.new_cluster_id
        ));
        plan.note(format!(
            "Fingerprint {}. Apply this plan on every member, then start etcd with its usual flags. A member without \
             the plan is rejected with `cluster ID mismatch` until you apply the plan there too.",
            saved.fingerprint
        ));
    }
    Ok(Planned { plan, figures: Some(figures) })
}

/// `repair` asks for a peer, and takes none that has had the plan.
fn advise_on_damage(refusal: Refusal, diagnosis: &Diagnosis<'_>, saved: &SavedEdit) -> Refusal {
    let is_unedited = diagnosis.member.log.identity.is_none_or(|identity| identity.cluster_id == saved.old_cluster_id);
    if diagnosis.damage().is_none() || saved.new_cluster_id == saved.old_cluster_id || !is_unedited {
        return refusal;
    }
    refusal
        .instead(
            "If that needs a peer, give --from a copy of a peer from before the edit, such as `old` in its undo \
             record. Then apply this plan.",
        )
        .instead(ADD_ANEW)
}

fn is_done(member: &Member<'_>, log: &Rebase<'_>, saved: &SavedEdit) -> bool {
    if saved.new_cluster_id != saved.old_cluster_id {
        return log.identity.cluster_id == saved.new_cluster_id;
    }
    member.log.begun_anew_at() == Some(saved.new_index) && fingerprint(&member.served(), log) == saved.fingerprint
}

fn require_as_planned(member: &Member<'_>, log: &Rebase<'_>, saved: &SavedEdit) -> Result<(), Refusal> {
    let (id, cluster_id) = (log.identity.member_id, log.identity.cluster_id);
    if cluster_id != saved.old_cluster_id {
        let reason = format!(
            "The plan is for cluster {:x}, but this member belongs to cluster {cluster_id:x}.",
            saved.old_cluster_id
        );
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead(
                "Each edit gives a cluster a new ID. If this member has missed an edit, apply the plan of that edit \
                 first.",
            )
            .instead(
                "If this member got a different plan than the others and has not run since, reverse that plan with \
                 `etcdfsck undo`.",
            ));
    }
    if !saved.members.contains(&id) {
        return Err(Refusal::unsafe_for_cluster(format!("According to the plan, the cluster has no member {id:x}."))
            .instead(ADD_ANEW));
    }
    let position =
        Position { committed: member.committed(), last: last_entry(member), was_seen: saved.seen.contains(&id) };
    let best = EntryId { term: saved.best_log.last_term, index: saved.best_log.last_index };
    if position.has_moved_on(best, saved.new_term) {
        let reason = "This member has entries that the plan does not include: etcd has run since the plan was made, or \
                      the plan was made from an old copy.";
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead("Stop every member, undo the plan where it was applied, and plan again from fresh copies.")
            .instead(ADD_ANEW));
    }
    Ok(())
}

fn edit<'a>(mut arrival: Arrival<'a>, saved: &'a SavedEdit, quota: u64, plan: &mut Plan<'a>) -> Result<(), Refusal> {
    let before = arrival.state.keys.clone();
    saved.change.apply(&mut arrival.state);
    if arrival.fingerprint() != saved.fingerprint {
        let reason = "After the edit, this member would hold different data than the members that the plan was made \
                      from. This means that its data already differs.";
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead("To see which member is right, run `etcdfsck compare` on directories from before the edit.")
            .instead(ADD_ANEW));
    }
    let Arrival { member, mut state, mut log, new_cluster_version, reconciled } = arrival;
    plan.steps = reconciled;
    describe_catching_up(member, saved, plan);
    plan.steps.extend(saved.change.steps.iter().cloned());
    plan.losses = name_losses(&before, &saved.change);
    if !plan.losses.is_empty() {
        plan.key_counts = Some(KeyCounts::of(&before, &state.keys, &plan.losses));
    }

    let (index, term) = (saved.new_index, saved.new_term);
    (state.index, log.cluster.index, log.term) = (index, index, term);
    log.identity.cluster_id = saved.new_cluster_id;
    log.state = HardState { term: term.max(log.state.term), vote: 0, commit: index };
    let mut contents = Contents::of(&member.backend);
    contents.hold(state);
    contents.records.term = contents.records.term.map(|_| term);
    if new_cluster_version.is_some() {
        contents.set_cluster_version(new_cluster_version);
    }
    store_members(&log.cluster, &mut contents.records);

    let bytes = written_size(&contents);
    plan.step(format!(
        "Write a db of {} at revision {}, and a new WAL that begins at entry {index} of term {term}.",
        size(bytes),
        saved.revision
    ));
    if bytes >= quota {
        plan.note(format!(
            "The db is still over a quota of {}, so etcd will raise NOSPACE. Delete more, {}or raise \
             --quota-backend-bytes. If etcd runs with that flag, give it here too.",
            size(quota),
            if saved.change.compacts { "" } else { "add --compact, " }
        ));
    }
    plan.note("Take a new backup once etcd runs: the new WAL cannot be replayed on an earlier backup.");
    log.put_into(plan, Some(member.files));
    plan.put(Place::db(), bytes, move |file| contents.write(file));
    Ok(())
}

fn describe_catching_up(member: &Member<'_>, saved: &SavedEdit, plan: &mut Plan<'_>) {
    let (own, best) = (&member.log, &saved.best_log);
    let mut carried = best.entries.iter().filter(|entry| entry.index > member.committed());
    let first_new = carried.find(|entry| own.term_at(entry.index) != Some(entry.term)).map(|entry| entry.index);
    let first_dropped = first_new.unwrap_or(best.last_index.saturating_add(1));
    if first_dropped <= own.last_index() {
        let entries = span("entry", "entries", first_dropped, own.last_index());
        plan.step(format!("Drop this member's {entries}, which no majority had and which no client got a reply for."));
    }
    if let Some(first) = first_new {
        plan.step(format!("Take {} from the best WAL.", span("entry", "entries", first, best.last_index)));
    }
    if member.backend.records.consistent_index < best.last_index {
        plan.step(format!("Apply the WAL up to its end, entry {}, as etcd would have done.", best.last_index));
    }
}

/// `keys` are as they were before the change.
pub(super) fn name_losses(keys: &Keyspace<'_>, change: &Change) -> Vec<Loss> {
    let (doomed, mut losses) = (change.asked.doomed(keys), Vec::new());
    let way_back = if change.compacts {
        "The old values then exist only in backups and in the undo record, if there is one."
    } else {
        "`etcdfsck undelete` finds the old values until the next compaction."
    };
    let is_overwritten = |put: &&Put| {
        keys.get(&put.key.0).is_some_and(|old| old.value != put.value) && !change.asked.deletes(&put.key.0)
    };
    let overwritten: Vec<_> = change.puts.iter().filter(is_overwritten).collect();
    if !doomed.is_empty() {
        let message = format!("The edit deletes {} of {}. {way_back}", count(doomed.len(), "key"), keys.count());
        let lost = doomed.into_iter().map(|key| LostKey::new(key, None));
        losses.push(Loss::new(LossKind::DeletedKeys, message).with_keys(lost));
    }
    // Otherwise the old value stays in the history, as after any put.
    if change.compacts && !overwritten.is_empty() {
        let message = format!("The edit overwrites {}. {way_back}", count(overwritten.len(), "key"));
        let lost = overwritten.iter().map(|put| LostKey::new(&put.key.0, None));
        losses.push(Loss::new(LossKind::OverwrittenKeys, message).with_keys(lost));
    }
    if change.compacts && !change.asked.compact {
        let message =
            "The old versions of all keys are deleted too. NOSPACE is raised, and only a compaction frees space.";
        losses.push(Loss::new(LossKind::History, message));
    }
    losses
}

/// It keeps its log and its data, which is all that raft expects of a member that lags.
fn leave_to_leader<'a>(member: &'a Member<'a>, mut log: Rebase<'a>, saved: &SavedEdit, plan: &mut Plan<'a>) {
    plan.steps = saved.change.steps.iter().map(|step| format!("On the other members: {step}")).collect();
    plan.step(
        "Keep this member's data for now: it is too far behind for the plan to update it. When it starts, the leader \
         sends it the edited db.",
    );
    plan.note(
        "If this member still answers `too many requests` after that, the cluster is idle. Any write to the cluster \
         fixes this.",
    );
    plan.losses = saved.true_losses.clone().unwrap_or_else(|| name_losses(&member.served().keys, &saved.change));
    // No majority had these, and etcd would read them back as following the leader's snapshot.
    log.entries.retain(|entry| entry.index <= saved.best_log.last_index);
    log.identity.cluster_id = saved.new_cluster_id;
    log.state = HardState { term: saved.new_term.max(log.state.term), vote: 0, commit: member.committed() };
    log.put_into(plan, Some(member.files));
    // A leader's backend that awaited installing goes with the old log.
    if !member.files.snap_dbs.is_empty() {
        Contents::of(&member.backend).put_into(plan);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_may_have_acknowledged_more_has_moved_on() {
        let (best, new_term) = (EntryId { term: 5, index: 100 }, 7);
        for (committed, (term, index), if_seen, if_unseen) in [
            (100, (5, 100), false, false),
            (40, (3, 40), false, false),
            // A deposed leader's tail.
            (90, (4, 130), false, false),
            // The last leader's tail, and the first entry of one that nobody heard from.
            (100, (5, 101), true, false),
            (100, (6, 101), true, false),
            (101, (5, 101), true, true),
            (90, (7, 91), true, true),
        ] {
            let position = |was_seen| Position { committed, last: EntryId { term, index }, was_seen };
            let found = [true, false].map(|was_seen| position(was_seen).has_moved_on(best, new_term));
            assert_eq!(found, [if_seen, if_unseen], "{:?}", position(true));
        }
    }
}
