//! Puts one survivor's backend and the entries of all of them together into a member.

use etcdfsck_check::words::{count, shown_path, span};
use etcdfsck_format::raft::HardState;
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_format::snap::Snapshot;
use etcdfsck_model::Member;
use etcdfsck_model::cluster::Cluster;

use super::consultation::{Consultation, OWN};
use super::goal::Goal;
use crate::build::{KeptEntry, Rebase};
use crate::loss::Loss;
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::salvage::case::unsafe_for_voter;
use crate::salvage::draft::Draft;

/// With the backend of `donor`, or else its own. `None` if the entries from there to the goal are not all there.
pub(super) fn plan<'a>(
    consultation: &Consultation<'_, 'a>,
    goal: &Goal<'a>,
    donor: Option<&'a Member<'a>>,
) -> Result<Option<Plan<'a>>, Refusal> {
    let (member, log) = (consultation.case.member, &goal.log);
    let holder = donor.unwrap_or(member);
    let applied = holder.backend.records.consistent_index;
    let stored_term = holder.backend.records.term.or(holder.log.term_at(applied));
    let applied_term = log.term_at(applied).or(stored_term).or((applied == 0).then_some(0));
    let reach = |from: u64| {
        log.gaps(from.saturating_add(1)..=goal.last).first().map_or(goal.last.max(from), |gap| gap.start() - 1)
    };
    if stored_term.is_some_and(|stored| Some(stored) != applied_term)
        || (reach(applied) < goal.last && !goal.may_fall_short)
    {
        return Ok(None);
    }

    let mut plan = Plan { awaits_leader: goal.may_fall_short, ..Plan::default() };
    let (cluster, term, last) = match (earlier_base(consultation, goal, applied, reach(applied)), applied_term) {
        (Some((cluster, term)), _) => (cluster, term, reach(applied)),
        (None, Some(term)) => (cluster_at(consultation, holder, &mut plan)?, term, reach(applied)),
        // The term of a snapshot is never guessed. The leader refills the log, and the backend skips what it has.
        (None, None) if goal.may_fall_short => {
            let own = member.snapshots().find(|snapshot| snapshot.index <= applied);
            let start = own.map_or(0, |snapshot| snapshot.index);
            let Some((cluster, term)) = earlier_base(consultation, goal, start, reach(start)) else { return Ok(None) };
            plan.note(
                "Until the leader has sent this member the missing WAL entries, `etcdfsck check` reports them as \
                 missing.",
            );
            (cluster, term, reach(start))
        }
        (None, None) => return Ok(None),
    };

    let index = cluster.index;
    if !log.entries(index.saturating_add(1)..=last).all(|logged| logged.is_decodable()) {
        return Err(unsafe_for_voter(
            "An entry that it has to apply cannot be decoded, and must not be dropped on only one member.",
        ));
    }
    let entries: Vec<_> = log.entries(index.saturating_add(1)..=last).map(|logged| logged.entry().into()).collect();
    plan.steps.extend(borrowed_entries(consultation, goal, index, last));
    if last < member.log.last_index().max(member.log.state.commit) {
        plan.step(format!("End the WAL at entry {last}; the leader sends the later entries."));
    }
    plan.step(format!(
        "Write a new WAL and .snap file that begin at entry {index}, with the {} after it.",
        count(entries.len(), "entry")
    ));
    let last_term = entries.last().map_or(term, |entry: &KeptEntry<'_>| entry.term);
    if last_term > goal.state.term {
        plan.step(format!("Continue in term {last_term}, which the cluster had reached by then."));
    } else {
        plan.step(goal.step.clone());
    }
    plan.notes.extend(goal.note.map(str::to_owned));
    plan.losses.extend(goal.loss.clone());
    if donor.is_some()
        || member.files.snap_dbs.iter().any(|blob| member.backend_file.is_some_and(|own| own.is_same_file(blob)))
    {
        Draft::of(&holder.backend).put_into(&mut plan, member);
    }
    let state = HardState { commit: goal.state.commit.max(applied), ..goal.state };
    Rebase { identity: consultation.identity, cluster, term, state, entries, version: member.version }
        .put_into(&mut plan, Some(member.files));
    Ok(Some(plan))
}

/// The snapshots up to `index` that belong to the goal's history: the member's own first, then the newest first.
fn snapshots<'a>(consultation: &Consultation<'_, 'a>, index: u64) -> Vec<Snapshot<'a>> {
    let survivors = &consultation.survivors;
    let all = survivors.members.iter().flat_map(|member| member.snapshots());
    all.filter(|snapshot| {
        snapshot.index <= index && survivors.log.term_at(snapshot.index).is_none_or(|term| term == snapshot.term)
    })
    .collect()
}

/// A start from which the log can be kept whole: it stays a second copy of the values, for this member and its peers.
fn earlier_base(
    consultation: &Consultation<'_, '_>,
    goal: &Goal<'_>,
    applied: u64,
    last: u64,
) -> Option<(Cluster, u64)> {
    let usable = snapshots(consultation, applied).into_iter().filter(|snapshot| goal.log.leads(snapshot.index, last));
    let is_restored = consultation.survivors.members.iter().any(|member| member.log.is_born_from_restore());
    let beginning = (!is_restored && last > 0 && goal.log.leads(0, last)).then(|| (Cluster::default(), 0));
    usable.filter_map(|snapshot| Some((Cluster::from_snapshot(&snapshot)?, snapshot.term))).chain(beginning).next()
}

/// The members and v2 keys at the consistent index of `holder`, when entries before it are gone everywhere.
fn cluster_at(
    consultation: &Consultation<'_, '_>,
    holder: &Member<'_>,
    plan: &mut Plan<'_>,
) -> Result<Cluster, Refusal> {
    let (survivors, records) = (&consultation.survivors, &holder.backend.records);
    let starts = snapshots(consultation, records.consistent_index);
    let start =
        starts.iter().filter_map(Cluster::from_snapshot).max_by_key(|cluster| cluster.index).unwrap_or_default();
    let is_exact = survivors.log.leads(start.index, records.consistent_index);
    let cluster = survivors.advance(start, records.consistent_index);
    if is_exact {
        return Ok(cluster);
    }
    if cluster.store.has_custom_content() {
        plan.losses.push(Loss::of_v2_writes());
    }
    if holder.version.trusts_backend_membership() || cluster.membership.members.is_empty() {
        return Ok(Cluster {
            store: cluster.store,
            ..Cluster::from_membership(cluster.index, records.membership.clone())
        });
    }
    let is_confirmed = records.membership.conf_state() == cluster.membership.conf_state()
        || records.conf_state.as_ref() == Some(&cluster.conf_state);
    let has_moved = |known: &MemberRecord| {
        records.membership.members.get(&known.id).is_some_and(|stored| stored.peer_urls != known.peer_urls)
    };
    if !is_confirmed || cluster.membership.members.values().any(has_moved) {
        return Err(unsafe_for_voter("The lost entries may have changed the membership."));
    }
    Ok(cluster)
}

/// A step for each stretch of entries that its own log could not supply.
fn borrowed_entries(consultation: &Consultation<'_, '_>, goal: &Goal<'_>, after: u64, last: u64) -> Vec<String> {
    let own = &consultation.case.member.log;
    let mut stretches: Vec<(usize, u64, u64)> = Vec::new();
    let lacking = goal
        .log
        .entries(after.saturating_add(1)..=last)
        .filter(|logged| own.entry(logged.index).is_none_or(|own| own.term != logged.term));
    for (index, source) in lacking.filter_map(|logged| Some((logged.index, goal.log.source_of(logged.index)?))) {
        match stretches.last_mut() {
            Some((from, _, end)) if *from == source && *end + 1 == index => *end = index,
            _ => stretches.push((source, index, index)),
        }
    }
    let describe = |(source, first, last): (usize, u64, u64)| {
        let donor = consultation.survivors.members.get(source).filter(|_| source != OWN)?;
        Some(format!(
            "Take {} from {}, matched by index and term.",
            span("entry", "entries", first, last),
            shown_path(&donor.files.name)
        ))
    };
    stretches.into_iter().filter_map(describe).collect()
}
