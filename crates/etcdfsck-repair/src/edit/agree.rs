//! Settles an edit from all the members at hand, and refuses what could lose a write or split the cluster.

use std::collections::BTreeSet;

use etcdfsck_check::catalogue::Tool;
use etcdfsck_check::cluster::describe_coverage;
use etcdfsck_check::words::{count, shown_path};
use etcdfsck_check::{Command, Diagnosis, LogOwner, Source};
use etcdfsck_format::ids;
use etcdfsck_format::request::{AuthChange, Request, Topic};
use etcdfsck_model::cluster::Membership;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::Cause;
use etcdfsck_model::{Member, Survivors, Tie};

use super::arrival::{Arrival, require_editable};
use super::change::{Change, Edit};
use super::follow::{last_entry, name_losses};
use super::saved::{BestLog, SavedEdit, Unconfirmed};
use super::values;
use crate::build::mark_after;
use crate::membership::{MOST_BYTES_CARRIED, SavedEntry, label};
use crate::plan::SourceUse;
use crate::refusal::Refusal;
use crate::unconfirmed::Witnesses;

const GIVE_ALL: &str = "Stop every member, give a copy of each other member's directory with --from, and pass \
                        --save-plan FILE. Then apply that file on each member with --plan.";

/// What `--from` names, by what it is good for.
pub(super) struct Copies<'a> {
    /// The newest directory of each other member.
    peers: Vec<&'a Source<'a>>,
    /// Backups, earlier directories, and whatever is not shown to be of this history.
    others: Vec<&'a Source<'a>>,
    /// Whether the values to put come from the others.
    has_donors: bool,
}

impl<'a> Copies<'a> {
    pub fn sort(member: &Member<'_>, sources: &'a [Source<'a>], has_donors: bool) -> Self {
        let mut copies = Self { peers: Vec::new(), others: Vec::new(), has_donors };
        let mut newest_first = Vec::from_iter(sources);
        newest_first.sort_by_key(|source| std::cmp::Reverse(last_entry(source.member())));
        for source in newest_first {
            let is_known = copies.peers.iter().any(|peer| peer.member().id() == source.member().id());
            if source.is_peer() && !is_known && !source.member().is_removed_by(member) {
                copies.peers.push(source);
            } else {
                copies.others.push(source);
            }
        }
        copies
    }

    pub fn uses(&self) -> Vec<SourceUse> {
        let account = |source: &Source<'_>, reason: Option<&str>| SourceUse {
            path: source.path().to_owned(),
            used: reason.is_none(),
            reason: reason.map(str::to_owned),
        };
        let mut uses: Vec<_> = self.peers.iter().map(|peer| account(peer, None)).collect();
        for other in &self.others {
            let reason = match other.log {
                LogOwner::Nobody => "It has no WAL, so it does not count as a member.",
                LogOwner::OtherCluster => {
                    "It has another cluster ID. This happens, for example, when only one of the two members was edited."
                }
                LogOwner::Namesake => {
                    "No entry or recent key version shows that it has the same history as this member."
                }
                LogOwner::Peer | LogOwner::SameMember => {
                    "It is a second directory of a member, or the directory of a removed member."
                }
            };
            uses.push(account(other, Some(reason).filter(|_| !self.has_donors)));
        }
        uses
    }
}

pub(super) fn settle<'a>(
    diagnosis: &'a Diagnosis<'a>,
    copies: &Copies<'a>,
    edit: &Edit,
    value: Option<&[u8]>,
) -> Result<SavedEdit, Refusal> {
    let identity = require_editable(diagnosis)?.log.identity;
    let mut at_hand = vec![diagnosis];
    for peer in &copies.peers {
        let without_it =
            "Or leave out that --from, if the other members are a majority, and add that member again afterwards.";
        require_editable(&peer.diagnosis).map_err(|refusal| refusal.instead(without_it))?;
        at_hand.push(&peer.diagnosis);
    }
    let survivors = Survivors::new(at_hand.iter().map(|diagnosis| &diagnosis.member).collect());
    let membership = survivors.membership_at(survivors.last);
    let members: BTreeSet<u64> = membership.members.keys().copied().collect();
    let is_alone = diagnosis.member.is_sole_voter() && members.len() == 1;
    if !is_alone {
        require_no_other_plan(identity.member_id, &survivors, &members, copies)?;
        require_every_write(diagnosis, &survivors, copies)?;
    }

    at_hand.retain(|diagnosis| diagnosis.member.id().is_some_and(|id| members.contains(&id)));
    let best_log = best_log(&survivors, &at_hand);
    let mut arrivals = Vec::new();
    for diagnosis in &at_hand {
        arrivals.extend(Arrival::of(diagnosis, &best_log, &members)?);
    }
    let seen: BTreeSet<u64> = at_hand.iter().filter_map(|diagnosis| diagnosis.member.id()).collect();
    let brought_along: BTreeSet<u64> = arrivals.iter().filter_map(|arrival| arrival.member.id()).collect();
    require_edited_leader(&membership, &brought_along)?;

    let unconfirmed = unconfirmed(&arrivals);
    let Some(latest) = arrivals.iter().max_by_key(|arrival| arrival.state.keys.compacted()) else {
        return Err(Refusal::unrepairable("No member's files can be replayed to the end of the WAL."));
    };
    let mut notes = Vec::new();
    let puts = values::find(edit, value, &copies.others, &latest.state, &mut notes)?;
    let mut change = Change::new(edit, puts, &latest.state)?;
    change.notes.splice(..0, notes);
    change.auth_revision = arrivals.iter().map(|arrival| arrival.state.auth.revision).max().unwrap_or(0);
    let is_left_behind = !brought_along.contains(&identity.member_id);
    let true_losses = is_left_behind.then(|| name_losses(&latest.state.keys, &change));
    let old_revision = latest.state.keys.revision();
    let (fingerprint, revision) = common_result(arrivals, &change)?;

    let new_term = survivors.highest_term().saturating_add(1);
    let highest = survivors.members.iter().map(|member| member.log.last_index()).fold(survivors.last, u64::max);
    // A member that gets the leader's backend across a wide gap refuses all requests until the next write, so a cluster
    // skips only what a log would have taken for the edit: an entry for each revision.
    let skipped = revision.abs_diff(old_revision).max(1);
    let new_index = if is_alone { mark_after(highest) } else { highest.checked_add(skipped) };
    let new_index = new_index.ok_or_else(|| Refusal::unrepairable("The WAL's index is impossibly high."))?;
    // Derived, so that the plan shows the ID that --apply then writes, and no two plans give the same.
    let result = fingerprint.get(..16).and_then(|start| u64::from_str_radix(start, 16).ok()).unwrap_or(0);
    let parts =
        [identity.cluster_id, new_term, survivors.last, result].into_iter().chain(brought_along.iter().copied());
    let new_cluster_id = if is_alone { identity.cluster_id } else { ids::cluster_id(parts) };
    Ok(SavedEdit {
        change,
        old_cluster_id: identity.cluster_id,
        new_cluster_id,
        new_index,
        new_term,
        best_log,
        members,
        seen,
        brought_along,
        fingerprint,
        revision,
        unconfirmed,
        true_losses,
    })
}

/// Planned anew on each member in turn, an edit would give each a cluster ID of its own.
fn require_no_other_plan(
    own_id: u64,
    survivors: &Survivors<'_>,
    members: &BTreeSet<u64>,
    copies: &Copies<'_>,
) -> Result<(), Refusal> {
    let best = survivors.members.iter().map(|member| last_entry(member)).max();
    for other in copies.others.iter().filter(|other| other.log == LogOwner::OtherCluster) {
        let (member, name) = (other.member(), other.name());
        let is_fellow = member.id().is_some_and(|id| id != own_id && members.contains(&id));
        if !is_fellow || !member.membership().members.contains_key(&own_id) {
            continue;
        }
        if Some(last_entry(member)) > best {
            let reason = format!(
                "A plan was applied on {name} but not on this member, so {name} has a new cluster ID. A second plan \
                 would split the cluster."
            );
            return Err(Refusal::unsafe_for_cluster(reason)
                .instead("Apply the saved file of that plan here too, with --plan FILE and no --from.")
                .instead("If that file is lost, run `etcdfsck undo` on that member, and plan again from fresh copies.")
                .instead("If you no longer need that member, leave out its --from."));
        }
        if !survivors.coverage().is_complete() {
            let reason = format!(
                "{name} is a member with another cluster ID: a plan was applied on only one of the two members."
            );
            return Err(Refusal::unsafe_for_cluster(reason)
                .instead(
                    "Apply the saved file of that plan on each member, with --plan FILE. The command tells you if the \
                     plan is already applied.",
                )
                .instead("For another edit, give --from copies that were made after that plan was applied."));
        }
    }
    Ok(())
}

/// The best log at hand must hold all that the cluster has acknowledged.
fn require_every_write(
    diagnosis: &Diagnosis<'_>,
    survivors: &Survivors<'_>,
    copies: &Copies<'_>,
) -> Result<(), Refusal> {
    if let Some(fork) = survivors.log.fork() {
        let reason = format!("These members have committed different entries at index {}.", fork.index);
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead("Run `etcdfsck compare` on them, and give --from only members that have the same history."));
    }
    for other in &copies.others {
        match other.tie {
            Some(Tie::Broken) if !copies.has_donors => return Err(Refusal::of_two_histories(diagnosis, other)),
            Some(Tie::Shown | Tie::Unproven) if other.member().committed() > survivors.last => {
                let reason = format!("{} has committed entries that these members do not have.", other.name());
                return Err(Refusal::unsafe_for_cluster(reason)
                    .instead("Plan the edit on the best member that `etcdfsck compare` names."));
            }
            _ => {}
        }
    }
    let coverage = survivors.coverage();
    if coverage.is_complete() {
        return Ok(());
    }
    let reason = format!("This member is not the only one in its cluster. {}.", describe_coverage(&coverage));
    Err(Refusal::unsafe_for_cluster(reason).instead(GIVE_ALL).offering(
        "If the other members are permanently gone, first make this one the only member:",
        diagnosis.report.subject.command(Tool::Solo),
    ))
}

/// With the entries that the members lack, as far as the logs have them and a file can carry them.
fn best_log(survivors: &Survivors<'_>, members: &[&Diagnosis<'_>]) -> BestLog {
    let (log, last_index) = (&survivors.log, survivors.last);
    let mut start = last_index;
    for member in members {
        let committed = member.member.committed();
        let lacking = log.entries(committed.saturating_add(1)..=last_index);
        let bytes: usize = lacking.map(|logged| logged.entry().data.len() + 64).sum();
        if log.leads(committed, last_index) && (bytes <= MOST_BYTES_CARRIED || members.len() == 1) {
            start = start.min(committed);
        }
    }
    let entries = log.entries(start.saturating_add(1)..=last_index).map(|logged| SavedEntry::of(logged.entry()));
    let last_term = survivors.members.iter().map(|member| last_entry(member).term).max().unwrap_or(0);
    BestLog { last_index, last_term, entries: entries.collect() }
}

/// Voters that wait for the leader's backend must not be enough to elect one of themselves.
fn require_edited_leader(membership: &Membership, brought_along: &BTreeSet<u64>) -> Result<(), Refusal> {
    let voters = membership.members.values().filter(|record| !record.is_learner);
    let left: Vec<_> = voters.filter(|record| !brought_along.contains(&record.id)).map(label).collect();
    if left.len() <= membership.voters().count() / 2 {
        return Ok(());
    }
    let reason = format!(
        "The edit cannot be applied to {}, which could elect a leader that does not have the edit: {}. Their \
         directories were not given, or are too far behind.",
        count(left.len(), "voting member"),
        left.join(", ")
    );
    Err(Refusal::unsafe_for_cluster(reason).instead(GIVE_ALL).instead(
        "Or run `etcdfsck member solo` on the best member that `etcdfsck compare` names, edit that member, and add the \
         others again.",
    ))
}

/// The entries that no backend has applied are replayed here, and etcd never sees them again.
fn unconfirmed(arrivals: &[Arrival<'_>]) -> Option<Unconfirmed> {
    let applied = arrivals.iter().map(|arrival| arrival.member.backend.records.consistent_index).max()?;
    let Arrival { member, state, .. } = arrivals.iter().max_by_key(|arrival| last_entry(arrival.member))?;
    let enabled_at = early_auth_switch(member).unwrap_or(0);
    let mut refused = state.refused.clone();
    refused.retain(|it| it.index > applied && (it.cause != Cause::Permission || it.index > enabled_at));
    Witnesses { member, rows: &member.backend.history, others: &[] }.loss(&refused, &state.keys).map(Unconfirmed::of)
}

/// Up to 3.4, a backend can have auth on by an entry past its consistent index. The replay then refuses that entry and
/// those before it, whose outcome is stored all the same.
fn early_auth_switch(member: &Member<'_>) -> Option<u64> {
    let records = &member.backend.records;
    if member.version.stores_term() || !records.auth.enabled {
        return None;
    }
    let enables = |logged: &Logged<'_>| {
        logged.request().is_ok_and(|envelope| matches!(envelope.request, Request::Auth(AuthChange::Enable)))
    };
    let later = member.log.entries_after(records.consistent_index, member.log.last_index());
    later.filter(|logged| logged.topic == Topic::Auth && enables(logged)).map(|logged| logged.index).max()
}

/// The fingerprint and revision that every one of them has after the change.
fn common_result<'a>(arrivals: Vec<Arrival<'a>>, change: &'a Change) -> Result<(String, i64), Refusal> {
    let paths: Vec<_> = arrivals.iter().map(|arrival| &arrival.member.files.name).collect();
    let mut results = Vec::new();
    for mut arrival in arrivals {
        change.apply(&mut arrival.state);
        results.push((arrival.fingerprint(), arrival.state.keys.revision()));
    }
    let Some(other) = results.iter().position(|result| *result != results[0]) else {
        return Ok(results.pop().unwrap_or_default());
    };
    let reason = format!(
        "{} and {} would hold different data after the edit. This means that their data already differs.",
        shown_path(paths[0]),
        shown_path(paths[other])
    );
    let compare = paths.iter().fold(Command::new(["compare"]), |command, path| command.with_path(path));
    Err(Refusal::unsafe_for_cluster(reason)
        .offering("See which member is right, and repair the other one first:", compare))
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::schema::MemberRecord;

    use super::*;

    #[test]
    fn those_who_wait_for_the_leader_are_never_a_majority() {
        // Member 9 is a learner.
        for (voters, brought_along, is_safe) in [
            (1, &[1][..], true),
            (1, &[9], false),
            (2, &[1], true),
            (3, &[1, 2], true),
            (3, &[1, 9], false),
            (4, &[1, 2], true),
            (5, &[1, 2, 3], true),
            (5, &[1, 2], false),
        ] {
            let record = |id| (id, MemberRecord { id, is_learner: id == 9, ..MemberRecord::default() });
            let membership =
                Membership { members: (1..=voters).chain([9]).map(record).collect(), ..Membership::default() };
            let verdict = require_edited_leader(&membership, &brought_along.iter().copied().collect());
            assert_eq!(verdict.is_ok(), is_safe, "{voters} {brought_along:?}");
        }
    }
}
