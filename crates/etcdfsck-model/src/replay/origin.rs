//! Chooses where the exact comparison of a log and a backend begins.
//!
//! Any origin from which the two agree will do. One from which they differ counts only if it is proven.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::Row;

use super::align::{self, Anchor, could_put};
use super::logged_puts::LoggedPuts;
use super::walk::Walk;
use super::weight::{Scales, WITNESSES, Weight};
use super::{Discrepancy, Origin, Replay, StoredState};
use crate::log::Log;

/// Revisions that must agree before an anchor is believed, and how many anchors are tried.
const TRIAL_REVISIONS: i64 = 8;
const TRIALS: usize = 48;

struct Search<'a> {
    log: &'a Log<'a>,
    stored: StoredState<'a>,
    scales: Scales<'a>,
    puts: LoggedPuts<'a>,
}

pub(super) fn replay_from_best<'a>(log: &'a Log<'a>, stored: StoredState<'a>) -> Replay<'a> {
    let next = stored.records.consistent_index.saturating_add(1);
    let Some(run) = log.runs().into_iter().rfind(|run| *run.start() <= next) else {
        return Replay::from(log, stored, stored.end());
    };
    let search = Search { log, stored, scales: Scales::new(log, &stored), puts: LoggedPuts::new(log) };
    let replay = if *run.start() > 1 || log.is_born_from_restore() {
        search.replay_from_an_anchor(run)
    } else {
        search.replay_from_the_beginning(run)
    };
    // A wrong choice between two entries puts all that follows out of step.
    if replay.has_chosen_a_writer && search.is_out_of_step(&replay) {
        let trusting = search.replay(stored.end());
        if search.is_clean(&trusting) {
            return trusting;
        }
    }
    replay
}

impl<'a> Search<'a> {
    fn replay_from_the_beginning(&self, run: RangeInclusive<u64>) -> Replay<'a> {
        let whole = self.replay(Origin::Beginning);
        // Under the compaction point a wrong guess cannot be caught at once, and `migrate` wrote rows without entries.
        let may_be_migrated = || self.log.entries(run.clone()).any(|logged| logged.writes_v2_key());
        let has_drifted = whole.has_drifted || !whole.beyond.is_empty();
        // Two wrong guesses can cancel, and leave only the rows between them out of step.
        let is_partly_out_of_step = !whole.discrepancies.iter().all(|discrepancy| self.is_decay(discrepancy));
        let may_be_wrong =
            (whole.has_taken_chances && (has_drifted || is_partly_out_of_step)) || (has_drifted && may_be_migrated());
        if may_be_wrong && !self.stored.has_holes {
            let anchored = self.replay_from_an_anchor(run);
            if self.is_clean(&anchored) {
                return anchored;
            }
        }
        whole
    }

    fn replay_from_an_anchor(&self, run: RangeInclusive<u64>) -> Replay<'a> {
        let applied = *run.start()..=self.stored.records.consistent_index.min(*run.end());
        let anchors = align::anchors(self.log, &self.stored, applied);
        let earliest = anchors.iter().copied().take(TRIALS).find(|anchor| self.try_out(*anchor).is_some());
        let mut first_try = None;
        if let Some(anchor) = earliest {
            let replay = self.replay(anchor.origin());
            if self.is_clean(&replay) {
                return replay;
            }
            first_try = Some(replay);
        }
        let proven = self
            .proven_anchor(&anchors)
            .or_else(|| self.proven_anchor(&self.unordered_anchors(&run)))
            .or_else(|| self.counted_anchor(&run).filter(|anchor| self.try_out(*anchor).is_some()));
        let origin = proven.map_or(self.stored.end(), Anchor::origin);
        first_try.filter(|replay| replay.origin == origin).unwrap_or_else(|| self.replay(origin))
    }

    /// Each put that is one of a kind, with the newest row that it can have written. Oldest first.
    ///
    /// Matching in order goes astray on rows that are out of place, as when the consistent index is too low.
    fn unordered_anchors(&self, run: &RangeInclusive<u64>) -> Vec<Anchor> {
        let (history, records) = (self.stored.history, self.stored.records);
        let (mut anchors, mut seen) = (Vec::new(), HashSet::new());
        for position in (history.end_of(records.compacted())..history.rows().len()).rev() {
            let row = history.row(position);
            let [only] = self.puts.of_both(row.key, row.value) else { continue };
            let anchor = Anchor { index: only.index, revision: row.revision.main };
            if run.contains(&only.index) && seen.insert(only.index) && self.weigh(anchor) > Weight::Nothing {
                anchors.push(anchor);
            }
        }
        // A client may have sent a few of the stored values again since.
        if anchors.len() < TRIAL_REVISIONS as usize {
            anchors.retain(|anchor| anchor.index <= records.consistent_index);
        }
        anchors.reverse();
        anchors
    }

    fn proven_anchor(&self, anchors: &[Anchor]) -> Option<Anchor> {
        let weighed = anchors.iter().map(|anchor| (*anchor, self.weigh(*anchor)));
        for (anchor, weight) in weighed.filter(|(_, weight)| *weight > Weight::Nothing).take(TRIALS) {
            let needed = if weight == Weight::Sure { 0 } else { WITNESSES };
            if self.try_out(anchor).is_some_and(|witnesses| witnesses >= needed) {
                return Some(anchor);
            }
        }
        None
    }

    /// How much it shows that the anchor's entry and row agree. If another entry has that put too, it shows nothing.
    fn weigh(&self, anchor: Anchor) -> Weight {
        let Some(logged) = self.log.entry(anchor.index) else { return Weight::Nothing };
        let weight = self.scales.weigh(anchor.index, &logged.request().unwrap_or_default());
        let history = self.stored.history;
        let is_its_own = |position: usize| {
            let row = history.row(position);
            let [only] = self.puts.of_both(row.key, row.value) else { return false };
            // A put that keeps the value makes a second row like the first.
            let is_repeated = history.previous(position).is_some_and(|before| history.row(before).value == row.value);
            let is_telling = weight == Weight::Sure || self.puts.is_unique(row.value);
            only.index == anchor.index && could_put(&only.put, &row) && is_telling && !is_repeated
        };
        if weight > Weight::Nothing && history.positions_of(anchor.revision).any(is_its_own) {
            weight
        } else {
            Weight::Nothing
        }
    }

    /// Each of the last applied entries that cannot have failed took one revision, whatever its value.
    fn counted_anchor(&self, run: &RangeInclusive<u64>) -> Option<Anchor> {
        let records = self.stored.records;
        if !run.contains(&records.consistent_index) || self.stored.has_holes {
            return None;
        }
        let (mut anchor, mut revision) = (None, self.stored.revision());
        let applied = self.log.entries(*run.start()..=records.consistent_index);
        for logged in applied.rev().filter(|logged| logged.topic.may_write_rows()) {
            let weight = self.scales.weigh(logged.index, &logged.request().unwrap_or_default());
            if weight < Weight::Sure || logged.puts().is_empty() || revision <= records.compacted().max(1) {
                break;
            }
            anchor = Some(Anchor { index: logged.index, revision });
            revision -= 1;
        }
        anchor
    }

    /// Replays a few revisions. If they all agree, says how many did so without the backend having to decide.
    fn try_out(&self, anchor: Anchor) -> Option<i64> {
        let mut walk = Walk::new(self.log, self.stored, anchor.origin());
        walk.go(anchor.revision.saturating_add(TRIAL_REVISIONS), None);
        let Replay { state, discrepancies, .. } = &walk.replay;
        let reached = state.keys.revision();
        let compared = reached.min(self.stored.revision()).saturating_sub(anchor.revision).saturating_add(1);
        (discrepancies.is_empty() && reached >= anchor.revision).then(|| compared.saturating_sub(walk.adopted))
    }

    fn replay(&self, origin: Origin) -> Replay<'a> {
        Replay::from(self.log, self.stored, origin)
    }

    /// Whether a row differs from its entry only in the bytes of its value.
    fn is_decay(&self, discrepancy: &Discrepancy<'_>) -> bool {
        let Discrepancy::Differs { position, logged, .. } = *discrepancy else { return false };
        let stored = self.stored.history.row(position);
        stored.value.len() == logged.value.len() && Row { value: logged.value, ..stored } == logged
    }

    fn is_out_of_step(&self, replay: &Replay<'_>) -> bool {
        let fits = replay.beyond.is_empty() && replay.fits_index(self.stored.records.consistent_index);
        !self.stored.has_holes && (replay.has_drifted || !fits || !replay.dropped.is_empty())
    }

    fn is_clean(&self, replay: &Replay<'_>) -> bool {
        replay.discrepancies.is_empty()
            && replay.beyond.is_empty()
            && replay.dropped.is_empty()
            && replay.fits_index(self.stored.records.consistent_index)
    }
}
