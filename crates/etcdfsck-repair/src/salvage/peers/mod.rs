//! Repairs one of several voters where its own files are not enough.
//!
//! The others count on what it has promised: its term, its vote and the entries that it acknowledged. So either the
//! log is made whole again from the peers' copies, or the member comes back in a term that voids its old promises,
//! with a log that holds whatever they helped to commit.

mod assemble;
mod consultation;
mod goal;
mod outvoted;

use etcdfsck_check::cluster::{Divergence, Support};
use etcdfsck_check::words::{count, span};
use etcdfsck_check::{LogOwner, Source};
use etcdfsck_model::{Survivors, Tie};

use self::consultation::{Consultation, is_later_backup, is_proven_sequel};
use self::goal::Goal;
use super::case::{Case, unsafe_for_voter};
use super::dissent;
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::Plan;
use crate::refusal::Refusal;

/// `alone` is what the member's own files allow, with the rows of any copy.
pub(super) fn improve_on<'a>(case: &Case<'a>, mut alone: Plan<'a>) -> Plan<'a> {
    let (member, is_refused) = (case.member, alone.refusal.is_some());
    let sources = &case.diagnosis.sources;
    if let Some(fork) = sources.iter().find(|it| it.log == LogOwner::Namesake && it.tie == Some(Tie::Broken)) {
        return Plan::refused(Refusal::of_two_histories(case.diagnosis, fork));
    }
    let peers: Vec<_> = sources.iter().filter(|source| source.is_peer()).collect();
    if peers.is_empty()
        && let Some(plan) = outvoted::plan(case, &mut alone)
    {
        return plan;
    }
    let backups: Vec<_> = sources.iter().filter(|source| is_refused && is_later_backup(source, member)).collect();
    if peers.is_empty() && backups.is_empty() && !(is_refused && case.options.rewind_voter) {
        return alone;
    }
    let survivors = Survivors::new(std::iter::once(member).chain(peers.iter().map(|peer| peer.member())).collect());
    if let Some(fork) = survivors.log.fork() {
        let reason = format!(
            "These members have committed different entries at index {}, so none can be used to repair another.",
            fork.index
        );
        return Plan::refused(Refusal::unsafe_for_cluster(reason).instead("Run `etcdfsck compare` on them."));
    }
    let Some(consultation) = Consultation::new(case, peers, survivors) else { return alone };
    // What its own log can mend is mended from there, which proves every row.
    let needs_peers = |divergence: &Divergence| {
        case.diagnosis.has_sound_backend() || matches!(divergence.right, Some((_, Support::Majority)))
    };
    if !is_refused && !consultation.own_divergence().is_some_and(needs_peers) {
        for (position, peer) in (1..).zip(&consultation.peers) {
            if consultation.is_wrong(position) {
                alone.note(format!("{} has diverged, and is the member that needs repair.", peer.name()));
            }
        }
        return alone;
    }
    consultation.plan(backups).unwrap_or_else(|refusal| {
        let lost = consultation.lost_entries();
        Plan { losses: if lost.is_empty() { alone.losses } else { lost }, ..Plan::refused(refusal) }
    })
}

impl<'a> Consultation<'_, 'a> {
    fn plan(&self, backups: Vec<&'a Source<'a>>) -> Result<Plan<'a>, Refusal> {
        // `None` is its own backend.
        let mut donors = Vec::new();
        if self.case.diagnosis.has_sound_backend() && self.own_divergence().is_none() {
            donors.push(None);
        }
        donors.extend(self.sound_peers()?.into_iter().chain(backups).map(Some));
        let mut obstacle = None;
        for goal in [Goal::own_log, Goal::best_log, Goal::rewound] {
            let Some(goal) = goal(self) else { continue };
            for donor in &donors {
                match assemble::plan(self, &goal, donor.map(Source::member)) {
                    Ok(Some(mut plan)) => {
                        self.peers.iter().chain(donor).for_each(|source| plan.uses(source.path()));
                        if let Some(donor) = donor {
                            self.account_for_backend(&donor.name(), &mut plan);
                            plan.losses.extend(self.doubt_about(donor));
                            if !donor.is_peer() {
                                plan.losses.extend(dissent::loss(self.case, &donor.member().backend.history));
                            }
                        }
                        plan.losses.extend(self.doubt_about_peers());
                        return Ok(plan);
                    }
                    Ok(None) => {}
                    Err(refusal) => _ = obstacle.get_or_insert(refusal),
                }
            }
        }
        Err(obstacle.unwrap_or_else(|| self.refusal(donors.is_empty())))
    }

    /// The peers whose backend will do, newest first.
    fn sound_peers(&self) -> Result<Vec<&'a Source<'a>>, Refusal> {
        let mut sound = Vec::new();
        for (position, peer) in (1..).zip(&self.peers) {
            if !self.is_wrong(position) && peer.member().backend.is_whole() && peer.diagnosis.has_sound_backend() {
                sound.push((position, *peer));
            }
        }
        let has_sound_peer = |side: &Vec<usize>| sound.iter().any(|(position, _)| side.contains(position));
        if self.divergences.iter().any(|divergence| divergence.sides.iter().all(has_sound_peer)) {
            let reason = "The peers hold different data, and nothing shows which of them is right.";
            return Err(Refusal::unsafe_for_cluster(reason)
                .instead("Run `etcdfsck compare`, and give --from only the peers that you trust."));
        }
        sound.sort_by_key(|(_, peer)| std::cmp::Reverse(peer.member().backend.records.consistent_index));
        Ok(sound.into_iter().map(|(_, peer)| peer).collect())
    }

    fn account_for_backend(&self, donor: &str, plan: &mut Plan<'_>) {
        let Some(Divergence { difference, right, .. }) = self.own_divergence() else {
            return plan.steps.insert(0, format!("Take the db of {donor}."));
        };
        let since = difference.first_revision.map(|revision| format!(" since revision {revision}")).unwrap_or_default();
        let witness = match right {
            Some((_, Support::Log)) => ", which the WAL confirms",
            Some((_, Support::Majority)) => ", which the majority confirms",
            None => "",
        };
        let keys = count(difference.keys.len(), "key");
        plan.steps.insert(
            0,
            format!("Take the db of {donor}{witness}. This member's db has differed{since}; {keys} will change."),
        );
        if right.is_none() && self.case.diagnosis.has_sound_backend() {
            let message = format!("No WAL and no majority shows that {donor} is right. This member's version is lost.");
            let keys = difference.keys.iter().map(|key| LostKey::new(key, None));
            plan.losses.push(Loss::new(LossKind::DisputedKeys, message).with_keys(keys));
        }
    }

    fn doubt_about(&self, donor: &Source<'_>) -> Option<Loss> {
        if donor.is_peer() || is_proven_sequel(donor, self.case.member) {
            return None;
        }
        let message = format!(
            "Nothing shows that {} has this member's last writes. If it comes from a cluster that was restored from a \
             backup, this member will differ from its peers. A peer's directory or endpoint would show whether that is \
             the case.",
            donor.name()
        );
        Some(Loss::new(LossKind::NewestRows, message))
    }

    /// Only a blank member consults peers that are not tied to it. All that it can still show is where its log ended.
    fn doubt_about_peers(&self) -> Option<Loss> {
        let own = &self.case.member.log;
        let end = own.term_at(own.last_index()).filter(|term| *term > 1);
        let has_same_end = |peer: &&Source<'_>| end.is_some() && peer.member().log.term_at(own.last_index()) == end;
        if self.peers.iter().all(|peer| peer.tie == Some(Tie::Shown)) || self.peers.iter().any(has_same_end) {
            return None;
        }
        let message = "Nothing left in this member shows that the peers' directories have the same history. If they \
                       are from before a restore, this member will win an election and overwrite the other members \
                       with that old data.";
        Some(Loss::new(LossKind::Unproven, message))
    }

    fn lost_entries(&self) -> Vec<Loss> {
        let describe = |gap: std::ops::RangeInclusive<u64>| {
            let standing = if *gap.end() <= self.survivors.committed { "committed" } else { "possibly committed" };
            let entries = span("entry", "entries", gap.start(), gap.end());
            let message =
                format!("None of these WALs holds the {standing} {entries}, and no db has applied entries that far.");
            Loss::new(LossKind::Entries, message).with_entries([gap])
        };
        self.survivors.coverage().lost.into_iter().map(describe).collect()
    }

    fn refusal(&self, lacks_backend: bool) -> Refusal {
        if self.absent_voters() > 0 {
            return unsafe_for_voter(if lacks_backend {
                "Its db cannot be recovered completely, and no source has a db that can replace it."
            } else {
                "The sources cannot replace everything that it may have acknowledged."
            });
        }
        let reason = if lacks_backend {
            "No member has a healthy db."
        } else if self.survivors.coverage().lost.is_empty() {
            "The peers' directories are older than this one, so they cannot show what this member has acknowledged \
             since then."
        } else {
            "The cluster cannot continue without a loss: some entries are destroyed on every voting member."
        };
        Refusal::unrepairable(reason)
            .instead("Make sure that these are the members' current directories, copied after the members stopped.")
            .instead("To accept the loss, run `etcdfsck member solo` on the best member, and add the others again.")
    }
}
