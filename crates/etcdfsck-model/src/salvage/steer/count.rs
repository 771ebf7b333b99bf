//! What follows when the count of revisions is seen to be right, or wrong.

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::Request;

use super::{Footing, Steer, Stretch};
use crate::salvage::guards::Outcome;
use crate::salvage::ledger::Trouble;

/// How many of the guesses before a wrong count are tried the other way.
const SUSPECTS: usize = 64;

impl<'s> Steer<'s> {
    /// The count is right here. That bears out the guesses since it last was; before the first time it shows nothing.
    pub(super) fn settle(&mut self) {
        if self.course.footing != Footing::Loose {
            // Two wrong guesses can cancel out.
            let may_cancel = self.stretch.has_guessed_write && self.stretch.has_guessed_none;
            if self.settled.is_none() || self.has_drifted || may_cancel {
                self.doubt_open_keys(self.has_drifted);
            }
            (self.has_drifted, self.stretch) = (false, Stretch::default());
            self.provisional.extend(std::mem::take(&mut self.open).into_keys());
            (self.settled, self.has_open_guess) = (Some(self.state.keys.revision()), false);
        }
        self.ledger.agreements += 1;
    }

    /// The same where a row or a commit shows it.
    pub(super) fn confirm(&mut self) {
        self.settle();
        self.provisional = Default::default();
        self.guesses.clear();
        self.is_troubled = false;
        self.confirmed = self.state.keys.revision();
    }

    /// The count is wrong, so each key since it was last right may have another revision, or value.
    pub(super) fn clash(&mut self) {
        self.open.extend(std::mem::take(&mut self.provisional).into_iter().map(|key| (key, true)));
        self.knowledge.misnumbered.extend(self.open.keys());
        self.doubt_open_keys(true);
        self.note_trouble();
        self.ledger.clashes += 1;
    }

    /// Notes a guess that the count has yet to bear out. Gives the keys that depend on it.
    pub(super) fn open_guess(&mut self, request: &Request<'s>, outcome: &Outcome<'s>) -> Vec<&'s [u8]> {
        self.has_open_guess = true;
        self.stretch.has_guessed_write |= outcome.writes;
        self.stretch.has_guessed_none |= !outcome.writes;
        self.stretch.rows.append(&mut self.stretch.lead);
        let at_stake = outcome.keys_at_stake(&self.state, request);
        self.open.extend(at_stake.iter().map(|key| (*key, true)));
        at_stake
    }

    /// The entry took no revision, since the next is another's.
    pub(super) fn pass(&mut self, request: &Request<'s>, outcome: &Outcome<'s>) {
        if !outcome.writes {
            // An earlier guess, or a late start, may have used up the revision that it took.
            let may_have_written = !outcome.is_certain && !outcome.otherwise.is_empty();
            if may_have_written && (self.has_open_guess || self.settled.is_none()) {
                self.open_guess(request, outcome);
            }
            return;
        }
        let is_plain = !matches!(request, Request::Txn(txn) if !txn.compares.is_empty());
        if is_plain && outcome.is_certain && !self.guesses.is_empty() && self.course.footing != Footing::Loose {
            return self.squeeze_in(request, &outcome.effect.rows);
        }
        let is_placed = self.course.footing != Footing::Loose;
        let is_open_to_all =
            !self.state.auth.enabled && self.state.alarms.is_empty() && !outcome.may_be_refused(request);
        // A delete that finds nothing shows that the key was gone. If a put beside it wrote nothing, both were refused.
        let only_deletes = outcome.effect.rows.iter().all(|row| row.tombstone);
        let has_found_nothing = only_deletes && is_plain && is_open_to_all && is_placed;
        for row in &outcome.effect.rows {
            if has_found_nothing && !self.knowledge.knows(&self.state, row.key) {
                self.forget(row.key);
            } else if outcome.is_certain || !self.guesses.is_empty() || self.course.footing == Footing::Loose {
                self.open.insert(row.key, true);
                self.knowledge.is_known.insert(row.key, false);
            }
        }
        if outcome.is_certain {
            self.clash();
        } else {
            // This guess or an earlier one was wrong, and the count cannot say which.
            self.note_trouble();
            self.ledger.strains += 1;
            if !self.guesses.is_empty() {
                self.open.extend(std::mem::take(&mut self.provisional).into_iter().map(|key| (key, true)));
                self.knowledge.misnumbered.extend(self.open.keys());
                self.doubt_open_keys(true);
            }
        }
    }

    /// A wrong guess has taken the revision of a sure write, which then has to share the one before.
    fn squeeze_in(&mut self, request: &Request<'s>, rows: &[Row<'s>]) {
        let (main, index) = (self.state.keys.revision(), self.state.index.saturating_add(1));
        let last = self.state.keys.written().last().map(|(row, _)| row.revision).filter(|last| last.main == main);
        let is_free = self.scene.evidence.history.positions_of(main).is_empty();
        self.knowledge.learn(&self.state, request, rows);
        for (sub, row) in (last.map_or(0, |last| last.sub + 1)..).zip(rows) {
            let mut row = Row { revision: Revision { main, sub }, ..*row };
            (row.mod_revision, row.create_revision) = (row.mod_revision.min(main), row.create_revision.min(main));
            self.open.insert(row.key, true);
            self.stretch.rows.push(row);
            if is_free {
                self.ledger.at_stake.remove(row.key);
                self.state.keys.add(row, index);
            }
        }
        self.clash();
    }

    pub(super) fn note_trouble(&mut self) {
        let suspects = &self.guesses[self.guesses.len().saturating_sub(SUSPECTS)..];
        // Until a row sets the count right, whatever else goes wrong follows from the first trouble.
        if !suspects.is_empty() && !std::mem::replace(&mut self.is_troubled, true) {
            self.ledger.troubles.push(Trouble { index: self.state.index, suspects: suspects.to_vec() });
        }
    }

    fn recount_stretch(&mut self) {
        let Stretch { rows, .. } = std::mem::take(&mut self.stretch);
        for row in rows.iter().filter(|row| !row.tombstone) {
            self.ledger.recounted_rows.insert(row.revision);
            if self.state.keys.get(row.key).is_some_and(|current| current.revision == row.revision) {
                self.knowledge.recounted.insert(row.key);
            }
        }
    }

    /// Where the pages have lost nothing, they say what became of a key whatever was guessed.
    pub(super) fn doubt_open_keys(&mut self, all: bool) {
        self.recount_stretch();
        let since = self.confirmed.saturating_add(1);
        let next = self.state.keys.revision().saturating_add(1);
        let is_covered = self.scene.evidence.covered.has(since..=next);
        for (key, is_guess) in std::mem::take(&mut self.open) {
            if (is_guess || all) && !is_covered {
                self.ledger.doubted.insert(key);
            }
        }
    }
}
