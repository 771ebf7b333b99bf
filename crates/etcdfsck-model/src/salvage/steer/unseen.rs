//! An entry whose revision has no row, so that the request alone has to say what it did.

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::Request;

use super::{Footing, Steer};
use crate::salvage::evidence::{Evidence, Fate};
use crate::salvage::guards::{Outcome, is_nested};
use crate::salvage::pins::Pin;

impl<'s> Steer<'s> {
    /// The next revision has no row: compaction or damage took it, or the backend never got that far.
    pub(super) fn write_unseen(&mut self, index: u64, request: &Request<'s>, outcome: &mut Outcome<'s>) {
        let (revision, pin) = (self.state.keys.revision(), self.pin_from(index.saturating_add(1)));
        let room = pin.map_or(i64::MAX, |pin| pin.revision - 1).min(self.course.ceiling).saturating_sub(revision);
        let pin_in_run = pin.filter(|pin| self.course.run.contains(&pin.index));
        let is_needed =
            pin_in_run.is_some_and(|pin| self.scene.evidence.requests.writes_between(index, pin.index) <= room);
        let next = revision.saturating_add(1);
        if self.ledger.turns.suspected.contains(&index) && !self.scene.evidence.covered.has(revision..=next) {
            self.ledger.doubted.extend(outcome.keys_at_stake(&self.state, request));
        }
        if !outcome.is_certain && self.ledger.turns.turned.contains(&index) {
            std::mem::swap(&mut outcome.effect.rows, &mut outcome.otherwise);
            outcome.writes = !outcome.writes || !outcome.effect.rows.is_empty();
        }
        let may_be_refused = outcome.may_be_refused(request);
        let is_guessed_branch = !outcome.is_certain && matches!(request, Request::Txn(_));
        if may_be_refused || is_guessed_branch || self.course.footing == Footing::Loose {
            self.bow_to_the_pages(outcome);
        }
        if outcome.effect.succeeded == Some(true) && self.knowledge.shows_drift(&self.state, request) {
            self.has_drifted = true;
            self.note_trouble();
            self.ledger.strains += 1;
        }
        if room <= 0 {
            return self.pass(request, outcome);
        }
        if is_needed && !outcome.writes && !outcome.is_certain {
            (outcome.effect.rows, outcome.writes) = (std::mem::take(&mut outcome.otherwise), true);
            self.note_trouble();
            self.ledger.strains += 1;
        }
        let mut unknown = Vec::new();
        if !outcome.is_certain {
            let at_stake = self.open_guess(request, outcome);
            if may_be_refused {
                unknown.clone_from(&at_stake);
            }
            self.ledger.slack += i64::from(self.settled.is_none() && outcome.writes);
            self.guesses.push(Pin { index, revision });
            self.ledger.guessed.insert(index);
            self.ledger.at_stake.extend(&at_stake);
            // The count cannot tell two branches apart that both write.
            let writes_either_way =
                is_nested(request) || outcome.has_third_way || (outcome.writes && !outcome.otherwise.is_empty());
            if writes_either_way && !self.scene.evidence.covered.has(next..=next) {
                self.ledger.doubted.extend(at_stake);
            } else if may_be_refused {
                for row in &outcome.effect.rows {
                    if self.would_hide_a_live_row(row.key, next) {
                        self.ledger.doubted.insert(row.key);
                    }
                }
            }
        }
        if outcome.writes {
            let rows = outcome.effect.rows.clone();
            self.commit(index, request, &rows, outcome.is_certain);
            let requests = &self.scene.evidence.requests;
            if rows.iter().any(|row| !row.tombstone && requests.cites(row.key, row.mod_revision)) {
                self.settle();
            }
        }
        // Whatever a later entry does because of these keys is a guess too.
        self.knowledge.is_known.extend(unknown.into_iter().map(|key| (key, false)));
    }

    /// Whether a write at `revision` would replace a row of which no page shows whether it was still there afterwards.
    fn would_hide_a_live_row(&self, key: &[u8], revision: i64) -> bool {
        let Evidence { history, facts, covered, .. } = self.scene.evidence;
        let Some(current) = self.state.keys.get(key).map(|row| row.revision) else { return false };
        match history.position_of(current) {
            Some(at) => facts[at].fate == Fate::Kept && history.is_live(at),
            // Where pages cover a guess they are trusted over the count, but this row is on a lost one.
            None => covered.has(revision..=revision) && !covered.has(current.main..=current.main),
        }
    }

    /// A guess cannot have changed a key that the pages show unchanged.
    fn bow_to_the_pages(&self, outcome: &mut Outcome<'s>) {
        let is_wrong = |rows: &[Row<'_>]| rows.iter().any(|row| self.is_ruled_out(row));
        if is_wrong(&outcome.effect.rows) && !is_wrong(&outcome.otherwise) {
            outcome.effect.rows = std::mem::take(&mut outcome.otherwise);
            outcome.writes = !outcome.effect.rows.is_empty();
        }
        outcome.effect.rows.retain(|row| !self.is_ruled_out(row));
        outcome.otherwise.retain(|row| !self.is_ruled_out(row));
    }

    /// Whether a page has an earlier row of this key, and has kept it through a compaction that this row would have made take it.
    pub(super) fn is_ruled_out(&self, row: &Row<'_>) -> bool {
        let Evidence { history, facts, .. } = self.scene.evidence;
        let earlier = history.newest_before(row.key, self.state.keys.cursor());
        earlier.is_some_and(|at| facts[at].fate == Fate::Kept && facts[at].current_at >= row.revision.main)
    }
}
