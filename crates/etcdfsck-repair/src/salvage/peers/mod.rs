//! Repairs one of several voters where its own files are not enough.
//!
//! The others count on what it has promised: its term, its vote and the entries that it acknowledged. So either the
//! log is made whole again from the peers' copies, or the member comes back in a term that voids its old promises,
//! with a log that holds whatever they helped to commit.

mod assemble;
mod goal;

use etcdfsck_check::cluster::{Divergence, Support, Survivors, divergences};
use etcdfsck_check::words::{count, shown_path, span};
use etcdfsck_format::raft::Identity;
use etcdfsck_model::Member;

use self::goal::Goal;
use super::{Case, unsafe_for_cluster};
use crate::plan::{Loss, LostKey, Plan, Refusal, RefusalKind};

/// The member under repair is the first of the survivors.
const OWN: usize = 0;

struct Consultation<'c, 'a> {
    case: &'c Case<'a>,
    survivors: Survivors<'a>,
    identity: Identity,
    divergences: Vec<Divergence>,
}

/// `alone` is what the member's own files allow, with the rows of any copy.
pub(super) fn improve_on<'a>(case: &Case<'a>, mut alone: Plan<'a>) -> Plan<'a> {
    let (member, is_refused) = (case.member, alone.refusal.is_some());
    let peers = peers_of(case, &mut alone);
    if peers.is_empty() && !(is_refused && case.options.rewind_voter) {
        return alone;
    }
    let survivors = Survivors::new(std::iter::once(member).chain(peers).collect());
    if let Some(fork) = survivors.log.fork() {
        let reason = format!(
            "These members have committed different entries at index {}, so none can stand in for another.",
            fork.index
        );
        return Plan::refused(
            Refusal::new(RefusalKind::UnsafeForCluster, reason).instead("Run `etcdfsck compare` on them."),
        );
    }
    let Some(identity) = member.log.identity.or_else(|| missing_identity(&survivors)) else { return alone };
    let consultation = Consultation { case, divergences: divergences(&survivors), survivors, identity };
    // What its own log can mend is mended from there, which proves every row.
    let needs_peers =
        |divergence: &Divergence| case.backend_is_sound() || matches!(divergence.right, Some((_, Support::Majority)));
    if !is_refused && !consultation.own_divergence().is_some_and(needs_peers) {
        alone.notes.extend(consultation.peers_to_mend());
        return alone;
    }
    consultation.plan().unwrap_or_else(|refusal| {
        let lost = consultation.lost_entries();
        Plan { losses: if lost.is_empty() { alone.losses } else { lost }, ..Plan::refused(refusal) }
    })
}

fn peers_of<'a>(case: &Case<'a>, plan: &mut Plan<'_>) -> Vec<&'a Member<'a>> {
    let own = case.member.log.identity;
    let mut with_logs = case.options.from.iter().filter_map(|peer| Some((peer, peer.log.identity?))).peekable();
    let cluster_id = own.or(with_logs.peek().map(|(_, identity)| *identity)).map(|identity| identity.cluster_id);
    let (peers, strangers): (Vec<_>, Vec<_>) =
        with_logs.partition(|(_, identity)| Some(identity.cluster_id) == cluster_id);
    plan.notes.extend(strangers.iter().map(|(peer, _)| {
        format!("{} is a member of another cluster; its log is not used.", shown_path(peer.files.path()))
    }));
    // An older copy of this very member would pass for a witness of how far its log went.
    peers.into_iter().filter(|(_, identity)| Some(*identity) != own).map(|(peer, _)| peer).collect()
}

/// Only the log says whose directory this is, unless the directories of all the others are here.
fn missing_identity(survivors: &Survivors<'_>) -> Option<Identity> {
    let cluster_id = survivors.members.iter().find_map(|member| member.log.identity)?.cluster_id;
    let membership = survivors.membership_at(survivors.last);
    let absent =
        membership.members.keys().filter(|id| survivors.members.iter().all(|member| member.id() != Some(**id)));
    let [member_id] = absent.copied().collect::<Vec<_>>()[..] else { return None };
    Some(Identity { member_id, cluster_id })
}

impl<'a> Consultation<'_, 'a> {
    fn plan(&self) -> Result<Plan<'a>, Refusal> {
        let backends = self.backends()?;
        let mut obstacle = None;
        for goal in [Goal::own_log, Goal::best_log, Goal::rewound] {
            let Some(goal) = goal(self) else { continue };
            for &source in &backends {
                match assemble::plan(self, &goal, source) {
                    Ok(Some(mut plan)) => {
                        self.account_for_backend(source, &mut plan);
                        return Ok(plan);
                    }
                    Ok(None) => {}
                    Err(refusal) => drop(obstacle.get_or_insert(refusal)),
                }
            }
        }
        Err(obstacle.unwrap_or_else(|| self.refusal(backends.is_empty())))
    }

    fn own_divergence(&self) -> Option<&Divergence> {
        self.divergences.iter().find(|divergence| divergence.suspects(OWN))
    }

    fn peers_to_mend(&self) -> impl Iterator<Item = String> {
        let peers = self.survivors.members.iter().enumerate().skip(1);
        let wrong = peers.filter(|(position, _)| self.is_wrong(*position));
        wrong.map(|(_, peer)| format!("{} has diverged, and is the one to repair.", shown_path(peer.files.path())))
    }

    fn is_wrong(&self, position: usize) -> bool {
        self.divergences.iter().any(|divergence| divergence.right.is_some() && divergence.suspects(position))
    }

    /// The survivors whose backend will do: its own, and then the newest.
    fn backends(&self) -> Result<Vec<usize>, Refusal> {
        let Case { options, arena, .. } = *self.case;
        let own = (self.case.backend_is_sound() && self.own_divergence().is_none()).then_some(OWN);
        let peers = self.survivors.members.iter().enumerate().skip(1);
        let is_fit =
            |peer: &'a Member<'a>| peer.backend.is_whole() && Case::open(peer, options, arena).backend_is_sound();
        let mut peers: Vec<_> = peers.filter(|(position, peer)| !self.is_wrong(*position) && is_fit(peer)).collect();
        peers.sort_by_key(|(_, peer)| std::cmp::Reverse(peer.backend.records.consistent_index));
        let peers: Vec<_> = peers.into_iter().map(|(position, _)| position).collect();
        let splits_peers = |divergence: &Divergence| {
            divergence.sides.iter().all(|side| side.iter().any(|member| peers.contains(member)))
        };
        if self.divergences.iter().any(splits_peers) {
            let reason = "The peers hold different data, and nothing says which of them is right.";
            return Err(Refusal::new(RefusalKind::UnsafeForCluster, reason)
                .instead("Run `etcdfsck compare`, and give --from only the side that you trust."));
        }
        Ok(own.into_iter().chain(peers).collect())
    }

    fn account_for_backend(&self, source: usize, plan: &mut Plan<'_>) {
        let Some(donor) =
            self.survivors.members.get(source).filter(|_| source != OWN).map(|donor| shown_path(donor.files.path()))
        else {
            return;
        };
        let Some(Divergence { difference, right, .. }) = self.own_divergence() else {
            return plan.steps.insert(0, format!("Take the backend of {donor}."));
        };
        let since = difference.first_revision.map(|revision| format!(" since revision {revision}")).unwrap_or_default();
        let witness = match right {
            Some((_, Support::Log)) => ", which the log supports",
            Some((_, Support::Majority)) => ", which the majority supports",
            None => "",
        };
        let keys = count(difference.keys.len(), "key");
        plan.steps.insert(
            0,
            format!(
                "Take the backend of {donor}{witness}. This one has differed{since}; {keys} will read differently."
            ),
        );
        if right.is_none() && self.case.backend_is_sound() {
            plan.losses.push(Loss {
                keys: difference.keys.iter().map(|key| LostKey { key: key.clone(), falls_back_to: None }).collect(),
                ..Loss::new(format!("Neither a log nor a majority shows that {donor} is the one that is right. This member's version is lost."))
            });
        }
    }

    /// The voters whose directories are not here.
    fn absent_voters(&self) -> usize {
        let is_here = |id: u64| {
            id == self.identity.member_id || self.survivors.members.iter().any(|member| member.id() == Some(id))
        };
        self.survivors.membership_at(self.survivors.last).voters().filter(|id| !is_here(*id)).count()
    }

    fn lost_entries(&self) -> Vec<Loss> {
        let describe = |gap: std::ops::RangeInclusive<u64>| {
            let standing = if *gap.end() <= self.survivors.committed { "committed" } else { "possibly committed" };
            let entries = span("entry", "entries", gap.start(), gap.end());
            Loss::new(format!("No log here holds the {standing} {entries}, and no backend has applied that far."))
        };
        self.survivors.coverage().lost.into_iter().map(describe).collect()
    }

    fn refusal(&self, lacks_backend: bool) -> Refusal {
        if self.absent_voters() > 0 {
            return unsafe_for_cluster(if lacks_backend {
                "Its backend cannot be recovered whole, and none of the peers given has a sound one."
            } else {
                "The directories given cannot make up for all that it may have acknowledged."
            });
        }
        let reason = if lacks_backend {
            "No member has a sound backend."
        } else if self.survivors.coverage().lost.is_empty() {
            "The peers' directories are older than this one, so they cannot say what it has acknowledged since."
        } else {
            "The cluster cannot go on as it was: some entries are destroyed on every voter."
        };
        Refusal::new(RefusalKind::Unrepairable, reason)
            .instead("Make sure that these are the members' present directories, copied after they stopped.")
            .instead("To accept the loss, run `etcdfsck member solo` on the best of them, and add the others anew.")
    }
}
