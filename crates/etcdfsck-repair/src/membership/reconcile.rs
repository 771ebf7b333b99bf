//! Makes the backend's rows say what raft has been going by. No entry changes, so each member can do it alone.

use std::collections::BTreeSet;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfState, EntryType};
use etcdfsck_format::request::Topic;
use etcdfsck_model::Member;
use etcdfsck_model::backend::Records;
use etcdfsck_model::cluster::Cluster;

use super::edit::label;
use crate::refusal::Refusal;

/// Mends the members in `records`, which are `member`'s at some committed index. Returns a step for each change.
pub(crate) fn reconcile_records(member: &Member<'_>, records: &mut Records) -> Result<Vec<String>, Refusal> {
    let index = records.consistent_index;
    let mut cluster = member.counted_at(index, &records.membership).ok_or_else(|| {
        Refusal::unrepairable(format!("The .snap files and the WAL do not show who the members are at entry {index}."))
    })?;
    require_agreement(&cluster)?;
    let steps = against(member, records, &mut cluster);
    store(&cluster, records);
    Ok(steps)
}

pub(super) fn require_agreement(cluster: &Cluster) -> Result<(), Refusal> {
    if is_same(&cluster.conf_state, &cluster.membership.conf_state()) {
        return Ok(());
    }
    Err(Refusal::unsafe_for_cluster(
        "The list of members in the .snap file differs from the list that raft uses, and nothing shows which is right.",
    )
    .instead("Look at `etcdfsck member list`. To continue with only this member, use `etcdfsck member solo`."))
}

/// Says how `records` differ from `cluster`, and adds the IDs that only they have to its removed ones.
pub(super) fn against(member: &Member<'_>, records: &Records, cluster: &mut Cluster) -> Vec<String> {
    // Up to 3.4 the rows can be ahead of the consistent index.
    let later =
        member.log.entries(cluster.index.saturating_add(1)..=u64::MAX).filter(|logged| logged.topic == Topic::Cluster);
    let changes = later
        .map(|logged| logged.entry())
        .filter(|entry| entry.kind == EntryType::ConfChange && records.term.is_none());
    let changing: BTreeSet<_> =
        changes.filter_map(|entry| Some(ConfChange::decode(entry.data).ok()?.node_id)).collect();
    let (rows, truth, mut steps) = (&records.membership, &mut cluster.membership, Vec::new());
    for real in truth.members.values().filter(|real| !changing.contains(&real.id)) {
        let name = label(real);
        let Some(row) = rows.members.get(&real.id) else {
            steps.push(format!("Add member {name} to the db, where it is missing."));
            continue;
        };
        if row.is_learner != real.is_learner {
            steps.push(format!(
                "Mark {name} as a {} in the db, to match raft.",
                if real.is_learner { "learner" } else { "voting member" }
            ));
        }
        if row.peer_urls != real.peer_urls {
            steps
                .push(format!("Set the current peer URLs of {name} in the db, which has {}.", row.peer_urls.join(",")));
        }
        if rows.removed.contains(&real.id) {
            steps.push(format!("Remove {name} from the db's list of removed members."));
        }
    }
    let is_gone = |id: &u64| !truth.members.contains_key(id) && !changing.contains(id);
    let zombies: Vec<_> = rows.members.values().filter(|row| is_gone(&row.id)).collect();
    steps.extend(
        zombies
            .iter()
            .map(|row| format!("Remove the zombie member {} from the db; raft does not know it.", label(row))),
    );
    let gone: Vec<_> = zombies.iter().map(|row| row.id).chain(rows.removed.iter().copied().filter(is_gone)).collect();
    truth.removed.extend(gone);
    if records.conf_state.as_ref().is_some_and(|stored| !is_same(stored, &cluster.conf_state)) {
        steps.push("Update the db's list of voting members.".to_owned());
    }
    steps
}

pub(crate) fn store(cluster: &Cluster, records: &mut Records) {
    records.membership.members = cluster.membership.members.clone();
    records.membership.removed = cluster.membership.removed.clone();
    if records.term.is_some() || records.conf_state.is_some() {
        records.conf_state = Some(cluster.conf_state.clone());
    }
}

pub(super) fn advice(member: &Member<'_>, has_steps: bool) -> Option<String> {
    let voters = member.membership().voters().count();
    if has_steps {
        (voters > 1).then(|| {
            "Do the same on every member: a leader's snapshot copies its whole db to the other members.".to_owned()
        })
    } else {
        (member.version.takes_voters_from_backend() && voters > 1).then(|| {
            "From etcd 3.7, every member in the db counts for the quorum. If one of them is not a real member, remove \
             it with `etcdfsck member remove`."
                .to_owned()
        })
    }
}

fn is_same(left: &ConfState, right: &ConfState) -> bool {
    let set = |ids: &[u64]| ids.iter().copied().collect::<BTreeSet<_>>();
    set(&left.voters) == set(&right.voters) && set(&left.learners) == set(&right.learners)
}
