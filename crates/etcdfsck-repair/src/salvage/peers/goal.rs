//! The logs that one of several voters may come back with, from the most faithful to the least.

use etcdfsck_format::raft::HardState;
use etcdfsck_model::log::JointLog;

use super::consultation::{Consultation, OWN};
use crate::loss::{Loss, LossKind};

/// Added to the highest term seen when the member may have been in a later one. Raising a term is always safe.
const UNSEEN_TERMS: u64 = 10_000;

pub(super) struct Goal<'a> {
    pub log: JointLog<'a>,
    pub last: u64,
    pub state: HardState,
    /// The log may end at its first gap, and before the backend's consistent index.
    pub may_fall_short: bool,
    pub step: String,
    pub note: Option<&'static str>,
    pub loss: Option<Loss>,
}

impl<'a> Goal<'a> {
    /// Exactly the log, term and vote that it had.
    pub fn own_log(consultation: &Consultation<'_, 'a>) -> Option<Self> {
        let (survivors, state) = (&consultation.survivors, consultation.case.member.log.state);
        let end = survivors.ends.get(OWN).filter(|end| end.is_certain)?.last;
        let own = survivors.history_of(OWN);
        // The others have committed something else in place of its tail, as its next leader would tell it.
        let (log, last) = match own.fork() {
            Some(_) => (survivors.history_to(None), end.index.min(survivors.committed)),
            None => (own, end.index),
        };
        let step = format!("Keep this member's term {} and its vote.", state.term);
        Some(Self { log, last, state, may_fall_short: false, step, note: None, loss: None })
    }

    /// Whatever it helped to commit is in the best of any logs that overlap every majority.
    pub fn best_log(consultation: &Consultation<'_, 'a>) -> Option<Self> {
        let Consultation { case, survivors, .. } = consultation;
        let applied = if case.diagnosis.has_sound_backend() { case.member.backend.records.consistent_index } else { 0 };
        let loss = if survivors.coverage().overlaps_every_majority() {
            // Peers that lack what is known to be committed were copied too early to be witnesses.
            survivors.ends.iter().find(|end| end.is_certain && end.last.index >= survivors.committed.max(applied))?;
            None
        } else if consultation.absent_voters() > 0 {
            return None;
        } else {
            Some(Loss::new(
                LossKind::LogEnd,
                format!(
                    "A majority of the voting members have lost the end of their WAL. Any write after entry {} is \
                     lost. It is not possible to know how many there were, if any.",
                    survivors.last.max(applied)
                ),
            ))
        };
        let (state, step) = new_term(consultation);
        let note = Some("This plan is safe only if each --from was copied after this member stopped.");
        Some(Self {
            log: survivors.history_of(survivors.longest),
            last: survivors.last,
            state,
            may_fall_short: false,
            step,
            note,
            loss,
        })
    }

    /// Whatever is left. The operator vouches that the others have since committed a write without it, so that no
    /// log which lacks one of its forgotten entries can win an election any more.
    pub fn rewound(consultation: &Consultation<'_, 'a>) -> Option<Self> {
        let survivors = &consultation.survivors;
        // With every voter's directory here, the entries that they all lack are not on a quorum elsewhere.
        let is_disproved = consultation.absent_voters() == 0 && !survivors.coverage().lost.is_empty();
        if !consultation.case.options.rewind_voter || is_disproved {
            return None;
        }
        let (state, step) = new_term(consultation);
        let note = Some(
            "This member loses entries that it has acknowledged. Start it only after the other members have committed \
             a write without it: run `etcdctl put` against them. When this member rejoins, it causes one election.",
        );
        let last = survivors.ends.get(OWN)?.last.index;
        Some(Self { log: survivors.history_of(OWN), last, state, may_fall_short: true, step, note, loss: None })
    }
}

/// A leader remembers how far each follower's log went, until its term ends; a vote binds for one term.
fn new_term(consultation: &Consultation<'_, '_>) -> (HardState, String) {
    let survivors = &consultation.survivors;
    let is_witnessed = consultation.absent_voters() == 0 && survivors.ends.iter().skip(1).all(|end| end.is_certain);
    let is_known = is_witnessed || survivors.ends.get(OWN).is_some_and(|end| end.is_certain);
    let term = survivors.highest_term().saturating_add(if is_known { 1 } else { UNSEEN_TERMS });
    let step = format!(
        "Raise this member's term to {term}, above any term in which it may have voted or acknowledged an entry."
    );
    (HardState { term, vote: 0, commit: consultation.case.member.committed() }, step)
}
