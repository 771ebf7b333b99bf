//! Plans `remove`, `promote` and `solo` from all the survivors at hand, and refuses what could split the cluster.

use std::collections::BTreeSet;

use etcdfsck_check::cluster::describe_coverage;
use etcdfsck_check::words::{quote, shell_word, shown_path};
use etcdfsck_check::{Diagnosis, Source};
use etcdfsck_format::raft::{ConfChange, ConfChangeType, Identity};
use etcdfsck_format::schema::{DEFAULT_PEER_URL, MemberRecord};
use etcdfsck_format::{Message, ids};
use etcdfsck_model::cluster::Membership;
use etcdfsck_model::{Coverage, Member, Survivors};

use super::edit::{Edit, label};
use super::forfeit::Forfeit;
use super::readdress::initial_cluster;
use super::rewrite;
use super::rewrite::Rewrite;
use super::succession::{Heir, MOST_BYTES_CARRIED, SavedEntry, Succession, digest};
use crate::refusal::Refusal;
use crate::supervisor::Supervisor;

/// The change of membership, as entries would ask for it.
struct Change {
    before: Membership,
    after: Membership,
    requests: Vec<ConfChange>,
    steps: Vec<String>,
    supervisor: Supervisor,
}

/// `None` if the membership is as asked already.
pub(super) fn plan<'a>(
    diagnosis: &'a Diagnosis<'a>,
    edit: &Edit,
    peers: &[&'a Source<'a>],
    witnesses: &[&Source<'_>],
) -> Result<Option<Succession>, Refusal> {
    let (member, identity) = (&diagnosis.member, Rewrite::of(diagnosis)?.log.identity);
    let survivors = beside(member, peers);
    if let Some(fork) = survivors.log.fork() {
        return Err(Refusal::unsafe_for_cluster(format!(
            "These members have committed different entries at index {}.",
            fork.index
        ))
        .instead("Run `etcdfsck compare` on them, and give --from only members that have the same history."));
    }
    let at_the_end = survivors.membership_at(survivors.last);
    // The same change may be logged already, and wait for a quorum that will never come.
    let is_waiting = |change: &Change| !change.requests.is_empty() && roles(&change.after).eq(roles(&at_the_end));
    let from_committed =
        Change::of(edit, member, identity.member_id, survivors.membership_of(member, member.committed()));
    let change = match from_committed.ok().filter(is_waiting) {
        Some(change) => change,
        None => Change::of(edit, member, identity.member_id, at_the_end)?,
    };
    if change.requests.is_empty() {
        return Ok(None);
    }
    let (heirs, coverage) = (heirs(&survivors, peers, &change.after)?, survivors.coverage());
    require_one_future(&change.after, &heirs, &coverage)?;

    let first = heirs.iter().filter_map(|heir| heir.keeps).min().unwrap_or(survivors.last).saturating_add(1);
    let carried = survivors.log.entries(first..=survivors.last).map(|logged| SavedEntry::of(logged.entry()));
    let mut succession = change.succession(edit, identity, survivors.highest_term(), survivors.last, &coverage);
    succession.entries.splice(..0, carried);
    if heirs.len() > 1 {
        succession.notes.push(
            "Apply the saved plan on each of the other survivors with --plan, before any of them starts.".to_owned(),
        );
    }
    let present = heirs
        .iter()
        .filter(|heir| succession.members.iter().any(|record| record.id == heir.id && !record.is_learner))
        .count();
    if present <= succession.members.iter().filter(|record| !record.is_learner).count() / 2 {
        succession.notes.push(
            "These members are still not a majority. The cluster runs only when another voting member is back."
                .to_owned(),
        );
    }
    let unapplied = survivors.log.entries(member.backend.records.consistent_index.saturating_add(1)..=survivors.last);
    let forfeit = Forfeit::find(member, unapplied, survivors.last, witnesses);
    Ok(Some(Succession { heirs, forfeit, ..succession }))
}

/// For a lone survivor whose log and backend were salvaged.
pub(super) fn plan_for_remains<'a>(
    rewrite: &Rewrite<'a>,
    edit: &Edit,
    witnesses: &[&'a Source<'a>],
) -> Result<Succession, Refusal> {
    let survivors = beside(rewrite.member, witnesses);
    let coverage = Survivors::new(vec![rewrite.member]).coverage();
    let (identity, term) =
        (rewrite.log.identity, survivors.highest_term().max(rewrite.log.state.term).max(rewrite.log.term));
    let (member, last) = (rewrite.member, rewrite.last_index());
    let unapplied = member.log.entries(member.backend.records.consistent_index.saturating_add(1)..=last);
    let change = Change::of(edit, member, identity.member_id, rewrite.outcome())?;
    let forfeit = Forfeit::find(member, unapplied, last, witnesses);
    Ok(Succession { forfeit, ..change.succession(edit, identity, term, last, &coverage) })
}

fn beside<'a>(member: &'a Member<'a>, others: &[&'a Source<'a>]) -> Survivors<'a> {
    Survivors::new(std::iter::once(member).chain(others.iter().map(|source| source.member())).collect())
}

/// By name, or by hexadecimal ID.
pub(super) fn find<'m>(membership: &'m Membership, wanted: &str) -> Result<&'m MemberRecord, Refusal> {
    let is_meant =
        |record: &&MemberRecord| (!wanted.is_empty() && record.name == wanted) || parse_id(wanted) == Some(record.id);
    let all = || membership.members.values().map(label).collect::<Vec<_>>().join(", ");
    match membership.members.values().filter(is_meant).collect::<Vec<_>>()[..] {
        [record] => Ok(record),
        [] => Err(Refusal::unrepairable(format!(
            "No member is called {}. The members are {}.",
            quote(wanted.as_bytes()),
            all()
        ))),
        _ => Err(Refusal::unrepairable(format!(
            "Several members are called {}; give an ID. They are {}.",
            quote(wanted.as_bytes()),
            all()
        ))),
    }
}

fn roles(membership: &Membership) -> impl Iterator<Item = (u64, bool)> {
    membership.members.values().map(|record| (record.id, record.is_learner))
}

fn parse_id(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Change {
    fn of(edit: &Edit, member: &Member<'_>, own_id: u64, before: Membership) -> Result<Self, Refusal> {
        let supervisor = Supervisor::of(&member.files.root);
        let mut change = Self { after: before.clone(), before, requests: Vec::new(), steps: Vec::new(), supervisor };
        match edit {
            Edit::Remove(names) => {
                let is_removed = |name: &&String| parse_id(name).is_some_and(|id| change.before.removed.contains(&id));
                let ids = names.iter().filter(|name| !is_removed(name)).map(|name| Ok(find(&change.before, name)?.id));
                ids.collect::<Result<BTreeSet<_>, _>>()?.into_iter().for_each(|id| change.remove(id));
            }
            Edit::Promote(name) => change.promote(find(&change.before, name)?.id),
            Edit::Solo { .. } => {
                change.admit(member, own_id);
                change.promote(own_id);
                let others: Vec<_> = change.before.members.keys().copied().filter(|id| *id != own_id).collect();
                others.into_iter().for_each(|id| change.remove(id));
            }
            Edit::Readdress { .. } | Edit::Reconcile => {}
        }
        if change.after.voters().next().is_none() {
            return Err(Refusal::unsafe_for_cluster(
                "That would remove the last voting member, and a cluster without one can never start.",
            )
            .instead("To continue from a learner, run `etcdfsck member solo` on its directory."));
        }
        if change.before.members.contains_key(&own_id) && !change.after.members.contains_key(&own_id) {
            return Err(Refusal::unsafe_for_cluster("That would remove this member itself.")
                .instead("Run the command on a member that stays."));
        }
        Ok(change)
    }

    fn ask(&mut self, kind: ConfChangeType, node_id: u64, record: Option<&MemberRecord>) {
        let context = record.and_then(|record| serde_json::to_vec(record).ok());
        self.requests.push(ConfChange { id: 0, change: kind as i32, node_id, context });
    }

    /// Takes a member back in that its own files do not list, where it was if they say so.
    fn admit(&mut self, member: &Member<'_>, id: u64) {
        if self.after.members.contains_key(&id) {
            return;
        }
        let unknown = MemberRecord { id, peer_urls: vec![DEFAULT_PEER_URL.to_owned()], ..MemberRecord::default() };
        let record = MemberRecord { is_learner: false, ..member.last_record_of(id).unwrap_or(unknown) };
        let (name, urls) = (label(&record), record.peer_urls.join(","));
        self.steps.push(format!("Add this member, {name}, at {urls}; `etcdfsck member readdress` can change that."));
        self.ask(ConfChangeType::AddNode, id, Some(&record));
        self.after.members.insert(id, record);
        self.after.removed.remove(&id);
    }

    fn promote(&mut self, id: u64) {
        if let Some(record) = self.after.members.get_mut(&id).filter(|record| record.is_learner) {
            record.is_learner = false;
            self.steps.push(format!("Promote the learner {} to a voting member.", label(record)));
            self.ask(
                ConfChangeType::AddNode,
                id,
                Some(&MemberRecord { id, is_promote: true, ..MemberRecord::default() }),
            );
        }
    }

    fn remove(&mut self, id: u64) {
        if let Some(record) = self.after.members.remove(&id) {
            self.steps.push(format!("Remove {} at {}.", label(&record), record.peer_urls.join(",")));
            self.after.removed.insert(id);
            self.ask(ConfChangeType::RemoveNode, id, None);
        }
    }

    /// With the invented entries after `last`, and as yet no heirs.
    fn succession(
        self,
        edit: &Edit,
        identity: Identity,
        highest_term: u64,
        last: u64,
        coverage: &Coverage,
    ) -> Succession {
        let Self { before, after, requests, mut steps, supervisor } = self;
        let term = highest_term.saturating_add(1);
        let leaves_anyone_out = before.members.keys().any(|id| !after.members.contains_key(id));
        let is_fenced = *edit == Edit::Solo { keep_cluster_id: false } && leaves_anyone_out;
        // Derived, so that the plan shows the ID that --apply then writes.
        let cluster_id = if is_fenced {
            ids::cluster_id([identity.cluster_id, identity.member_id, term, last])
        } else {
            identity.cluster_id
        };
        let mut notes = Vec::new();
        if !coverage.is_complete() {
            notes.push(format!(
                "{}. Add --from for any other member's directory that still exists.",
                describe_coverage(coverage)
            ));
            notes.push("If writes are missing, the revision goes back. Then restart clients that cache by revision, such as the Kubernetes API server.".to_owned());
        }
        if is_fenced {
            steps.push(format!("Use the new cluster ID {cluster_id:x}, so that the old members cannot connect."));
        }
        if supervisor == Supervisor::Manager {
            notes.extend(advice_under_manager(leaves_anyone_out));
        } else {
            notes.extend(advice(&after, leaves_anyone_out, is_fenced));
        }
        let invented = (1..).zip(requests).map(|(offset, request)| SavedEntry {
            term,
            index: last.saturating_add(offset),
            is_conf_change: true,
            data: request.encode_to_vec(),
        });
        let (members, removed) = (after.members.into_values().collect(), after.removed);
        Succession {
            cluster_id,
            term,
            members,
            removed,
            heirs: Vec::new(),
            entries: invented.collect(),
            steps,
            notes,
            forfeit: None,
        }
    }
}

fn advice(after: &Membership, leaves_anyone_out: bool, is_fenced: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if leaves_anyone_out && !is_fenced {
        notes.push(
            "Stop the removed members and move their data directories away. They keep this cluster ID. One that \
             connects to a remaining member stops itself. But if a majority of them never connects, it can still \
             accept writes."
                .to_owned(),
        );
    }
    notes.push(format!(
        "Start etcd as usual, without --force-new-cluster. Change this flag:  {}",
        shell_word(initial_cluster(after).as_bytes())
    ));
    if leaves_anyone_out {
        notes.push("To add members again, use `etcdctl member add`, and start each new member on an empty directory with --initial-cluster-state=existing.".to_owned());
    }
    notes
}

fn advice_under_manager(leaves_anyone_out: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if leaves_anyone_out {
        notes.push(
            "Empty the volumes of the other nodes before their managers start: move `state`, `data` and \
             `data-trashcan` away. Otherwise they restart etcd, and can form a second cluster that accepts writes. With \
             empty volumes the manager adds them again by itself."
                .to_owned(),
        );
    }
    notes.push("Start etcd-manager as usual. It makes etcd's flags from `state`.".to_owned());
    notes
}

/// The first of the survivors is known to be sound, and the others are the `peers`.
fn heirs(survivors: &Survivors<'_>, peers: &[&Source<'_>], after: &Membership) -> Result<Vec<Heir>, Refusal> {
    let staying = survivors.members.iter().enumerate().filter_map(|(position, member)| {
        Some((position, member.id().filter(|id| after.members.contains_key(id))?, *member))
    });
    let staying: Vec<_> = staying.collect();
    let mut heirs: Vec<Heir> = Vec::new();
    for (position, id, member) in &staying {
        if heirs.iter().any(|heir| heir.id == *id) {
            return Err(Refusal::unsafe_for_cluster(format!(
                "{} is a second directory of member {id:x}.",
                shown_path(&member.files.name)
            )));
        }
        if let Some(peer) = position.checked_sub(1) {
            rewrite::require_sound(&peers[peer].diagnosis)?;
        }
        let (committed, log) = (member.committed(), &survivors.log);
        let lacking = || {
            log.entries(committed.saturating_add(1)..=survivors.last)
                .map(|logged| logged.entry().data.len() + 64)
                .sum::<usize>()
        };
        let can_follow =
            log.leads(committed, survivors.last) && (staying.len() == 1 || lacking() <= MOST_BYTES_CARRIED);
        heirs.push(Heir { id: *id, digest: digest(member), keeps: can_follow.then_some(committed) });
    }
    Ok(heirs)
}

/// Only members with the whole new log may be able to win an election.
fn require_one_future(after: &Membership, heirs: &[Heir], coverage: &Coverage) -> Result<(), Refusal> {
    let heir = |id: u64| heirs.iter().find(|heir| heir.id == id);
    let absent: Vec<_> = after.members.values().filter(|record| heir(record.id).is_none()).map(label).collect();
    if !absent.is_empty() && !coverage.overlaps_every_majority() {
        let reason = format!(
            "{} would stay in the cluster, and may have entries or a term that this edit does not include.",
            absent.join(" and ")
        );
        return Err(Refusal::unsafe_for_cluster(reason)
            .instead(
                "Stop all surviving members, give a copy of each one's directory with --from, and pass --save-plan \
                 FILE.",
            )
            .instead("If a member is permanently gone, remove it too."));
    }
    let behind = after.voters().filter(|id| heir(*id).is_none_or(|heir| heir.keeps.is_none())).count();
    if heirs.iter().any(|heir| heir.keeps.is_none()) && behind > after.voters().count() / 2 {
        return Err(Refusal::unsafe_for_cluster(
            "The entries that these surviving members need to catch up with the best WAL are purged or damaged.",
        )
        .instead(
            "Run `etcdfsck member solo` on the best member that `etcdfsck compare` names, and add the others again.",
        )
        .instead("If you accept losing the data that only a damaged directory holds, leave out its --from."));
    }
    Ok(())
}
