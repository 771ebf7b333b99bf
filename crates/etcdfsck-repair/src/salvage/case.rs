//! What every part of a salvage works from.

use std::collections::BTreeSet;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::catalogue::backend::{COPY_AHEAD, DB_BEHIND_SNAPSHOT};
use etcdfsck_model::backend::Arena;
use etcdfsck_model::salvage::highest_stored_index;
use etcdfsck_model::{End, Member};
use etcdfsck_source::Files;

use super::draft::Draft;
use super::sources::{self, Source};
use crate::loss::Loss;
use crate::plan::Plan;
use crate::refusal::Refusal;

/// What a plan borrows besides the diagnosis, until it has run.
pub struct Workspace {
    /// Copies of a backend that lie in the data directory.
    leftovers: Vec<Files>,
    arena: Arena,
}

impl Workspace {
    pub fn new(files: &Files) -> Self {
        Self { leftovers: sources::leftovers(files), arena: Arena::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub bump_revision: Option<i64>,
    pub rewind_voter: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub diagnosis: &'a Diagnosis<'a>,
    pub member: &'a Member<'a>,
    pub options: Options,
    pub leftovers: &'a [Files],
    pub arena: &'a Arena,
    /// As far as a repair may rely on it; see [`Doubts`].
    pub end: End,
}

/// Why a log may have lost its end although the member's files do not show it.
#[derive(Clone, Copy, Debug, Default)]
struct Doubts {
    /// Peers may count on entries that left no trace in the backend.
    peers_may_know_more: bool,
    /// No sound backend vouches for it, and its shape or another copy suggests more.
    may_have_gone_on: bool,
}

impl Doubts {
    fn apply_to(self, end: End) -> End {
        let is_lost = if end == End::IndexTooHigh { self.peers_may_know_more } else { self.may_have_gone_on };
        if is_lost { End::Lost } else { end }
    }
}

impl<'a> Case<'a> {
    pub fn open(diagnosis: &'a Diagnosis<'a>, options: Options, workspace: &'a Workspace) -> Self {
        let (member, Workspace { leftovers, arena }) = (&diagnosis.member, workspace);
        let end = member.log_end();
        let case = Self { diagnosis, member, options, leftovers, arena, end };
        let doubts = Doubts {
            // A backend that lacks a write of the log shows that the index is not its own.
            peers_may_know_more: end == End::IndexTooHigh
                && !member.is_sole_voter()
                && member.replay().first_unstored_write.is_none(),
            may_have_gone_on: case.log_may_have_gone_on(),
        };
        Self { end: doubts.apply_to(end), ..case }
    }

    /// The other backends that passed their vetting, newest first.
    pub fn sources(&self) -> Vec<Source<'a>> {
        sources::gather(self.diagnosis, self.leftovers)
    }

    pub fn applied(&self, draft: Option<&Draft<'_>>) -> u64 {
        draft.map_or(&self.member.backend.records, |draft| &draft.records).consistent_index
    }

    /// The segments with damage that neither a checksum mends nor a torn write explains, by position.
    pub fn spoilt_segments(&self) -> impl Iterator<Item = usize> {
        let (scans, end) = (&self.member.log.scans, self.end);
        let is_before_tear = move |segment, offset| !matches!(end, End::Torn { segment: at, offset: torn } if (segment, offset) >= (at, torn));
        (0..scans.len()).filter(move |&number| {
            let scan = &scans[number];
            let is_empty = scan.events.is_empty() && scans[number..].iter().any(|later| !later.events.is_empty());
            is_empty || scan.faults().any(|(offset, fault)| fault.mended.is_none() && is_before_tear(number, offset))
        })
    }

    fn log_may_have_gone_on(&self) -> bool {
        let member = self.member;
        let last = member.log.last_index();
        let is_ahead = |source: &Source<'_>| source.records.consistent_index > last && source.knows(member);
        let has_later_copy =
            || highest_stored_index(member) > last || (member.is_sole_voter() && self.sources().iter().any(is_ahead));
        let has_lost_its_index = !member.backend.has_all_records() || member.backend.metas.previous().is_none();
        let is_stale = self.diagnosis.findings().has(&DB_BEHIND_SNAPSHOT);
        let is_suspect = member.version.has_backend() && (has_lost_its_index || is_stale);
        self.diagnosis.findings().has(&COPY_AHEAD)
            || (is_suspect && (member.log_may_have_gone_on() || has_later_copy()))
    }
}

/// Steps, losses and sources, before they are known to become part of the plan.
#[derive(Default)]
pub(super) struct Account {
    pub steps: Vec<String>,
    pub notes: Vec<String>,
    pub losses: Vec<Loss>,
    /// What is probably right, without proof. It needs consent, but leaves the log and the revision as they are.
    pub unproven: Vec<Loss>,
    /// The keys for which a source's row was taken over the backend's own.
    pub ruled_on: BTreeSet<Vec<u8>>,
    pub used: Vec<std::path::PathBuf>,
}

impl Account {
    pub fn merge(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.notes.extend(other.notes);
        self.losses.extend(other.losses);
        self.unproven.extend(other.unproven);
        self.used.extend(other.used);
    }

    pub fn put_into(self, plan: &mut Plan<'_>) {
        plan.steps.extend(self.steps);
        plan.notes.extend(self.notes);
        plan.losses.extend(self.losses.into_iter().chain(self.unproven));
        for path in &self.used {
            plan.uses(path);
        }
    }
}

/// The ways on depend on the whole case, and are added last.
pub(super) fn unsafe_for_voter(reason: &str) -> Refusal {
    Refusal::unsafe_for_cluster(format!("This is, or may be, one of several voting members. {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_only_ever_makes_the_end_worse() {
        let peers = Doubts { peers_may_know_more: true, ..Doubts::default() };
        let gone_on = Doubts { may_have_gone_on: true, ..Doubts::default() };
        let torn = End::Torn { segment: 0, offset: 8 };
        for (end, expected) in [
            (End::Clean, [End::Clean, End::Clean, End::Lost]),
            (torn, [torn, torn, End::Lost]),
            (End::IndexTooHigh, [End::IndexTooHigh, End::Lost, End::IndexTooHigh]),
            (End::Lost, [End::Lost; 3]),
        ] {
            assert_eq!([Doubts::default(), peers, gone_on].map(|doubts| doubts.apply_to(end)), expected);
        }
    }
}
