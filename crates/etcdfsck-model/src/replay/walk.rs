//! Goes through the entries from an origin on, and holds the rows of each against the backend's next revision.

use std::ops::Range;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Envelope, Operation, Request, Topic};

use super::align::{self, Anchor, could_write};
use super::batches;
use super::weight::{TELLING_VALUE, WITNESSES};
use super::{Discrepancy, Doubt, Effect, Origin, Refusal, Replay, State, StoredState};
use crate::Bitmap;
use crate::backend::Records;
use crate::log::{Log, Logged};

/// How far ahead the backend is searched for a write, when rows of unknown origin stand before it.
const FOREIGN_REVISIONS: i64 = 512;
/// How many entries are tried out before one that seems to be refused is believed to have written a revision.
const NEXT_ENTRIES: usize = 32;
/// How many entries are tried as batches at once: few at first, and more for as long as they all agree.
const FEWEST_BATCHES: usize = 2;
const MOST_BATCHES: usize = 1024;

/// Is shown each entry with its effect.
pub(crate) type Observer<'o, 'a> = &'o mut dyn FnMut(&Logged<'a>, &Envelope<'a>, &Effect<'a>);

pub(super) struct Walk<'a> {
    log: &'a Log<'a>,
    stored: StoredState<'a>,
    pub replay: Replay<'a>,
    /// How many revisions were taken from the backend, although the entry seemed to do something else.
    pub adopted: i64,
    /// How many telling revisions have agreed since a writer was last chosen.
    witnesses: i64,
    /// The backend's revision.
    top: i64,
    /// The last entry that can be reached.
    end: u64,
    /// What the last search for the writer of a revision found.
    writer: Option<Anchor>,
    /// Entries and rows that searches may still look at, which keeps a wholly foreign backend from taking for ever.
    search_budget: u64,
}

impl<'a> Walk<'a> {
    pub fn new(log: &'a Log<'a>, stored: StoredState<'a>, origin: Origin) -> Self {
        let mut state = match origin {
            Origin::Beginning => {
                let mut state = State::at(stored.history, &Records::default(), 1, stored.version);
                state.auth.revision = 1;
                state
            }
            Origin::Anchor { revision, .. } if origin == stored.end() => {
                State::at(stored.history, stored.records, revision, stored.version)
            }
            Origin::Anchor { index, revision } => {
                align::state_before(log, &stored, Anchor { index: index + 1, revision: revision + 1 })
            }
        };
        state.act_as_writer_of(log);
        let end = log.reach_from(state.index);
        let search_budget = (end - state.index).saturating_mul(8).saturating_add(100_000);
        let replay = Replay {
            origin,
            state,
            discrepancies: Vec::new(),
            verified: Bitmap::new(stored.history.rows().len()),
            last_stored_write: None,
            first_unstored_write: None,
            beyond: 0..0,
            undecided: Vec::new(),
            perhaps_taken: Vec::new(),
            dropped: Vec::new(),
            undecodable: Vec::new(),
            has_drifted: false,
            has_taken_chances: false,
            has_chosen_a_writer: false,
        };
        Self { log, stored, replay, adopted: 0, witnesses: 0, top: stored.revision(), end, writer: None, search_budget }
    }

    /// Stops at `last_revision`, or where the committed entries and the backend both end.
    pub fn go(&mut self, last_revision: i64, mut observer: Option<Observer<'_, 'a>>) {
        let applied = self.stored.records.consistent_index;
        let committed = self.log.state.commit.max(if applied <= self.log.last_index() { applied } else { 0 });
        let Some(first) = self.replay.state.index.checked_add(1) else { return };
        let mut entries = self.log.entries(first..=self.end);
        while let Some(logged) = entries.next() {
            let revision = self.replay.state.keys.revision();
            if revision >= last_revision || (logged.index > committed && revision >= self.top) {
                break;
            }
            let (envelope, mut effect) = self.replay.state.begin(&logged);
            let may_have_written = effect.refusal.is_some() && effect.doubt == Doubt::Unknown;
            if may_have_written && logged.topic.may_write_rows() && self.replay.state.keys.ahead().is_empty() {
                self.replay.perhaps_taken.push(revision.saturating_add(1));
            }
            if effect.refusal == Some(Refusal::Undecodable) {
                self.replay.undecodable.push(logged.index);
            } else if logged.topic.may_write_rows() && revision < self.top {
                effect = self.compare(&logged, &envelope, effect);
            } else if !effect.rows.is_empty() {
                effect = self.go_beyond(&logged, &envelope, effect);
            }
            self.replay.state.settle(logged.index, &envelope, &mut effect);
            if logged.index == applied && self.replay.origin != Origin::Beginning {
                self.replay.state.replace_guesses(self.stored.records);
            } else if logged.index == applied && !self.stored.has_holes {
                self.replay.state.resolve_disputes(self.stored.records);
            }
            if let Some(observe) = &mut observer {
                observe(&logged, &envelope, &effect);
            } else if batches::is_batch(&envelope.request) && last_revision == i64::MAX && self.pass_batches() {
                entries = self.log.entries(self.replay.state.index + 1..=self.end);
            }
        }
    }

    /// Passes the batches that agree with their rows, and says whether there were any. The entries at the consistent
    /// index and at the backend's last revision are left to the walk.
    fn pass_batches(&mut self) -> bool {
        let Replay { state, verified, has_chosen_a_writer: false, .. } = &mut self.replay else { return false };
        let (start, last) = (state.index, self.end.min(self.stored.records.consistent_index).saturating_sub(1));
        let mut tried = FEWEST_BATCHES;
        while state.takes_every_put() && state.keys.is_as_stored() {
            let (revision, cursor) = (state.keys.revision(), state.keys.cursor());
            let entries = self.log.entries(state.index.saturating_add(1)..=last).take(tried);
            let entries = entries.zip(revision.saturating_add(1)..self.top).map(|(logged, _)| logged);
            let entries = Vec::from_iter(entries.take_while(|logged| logged.topic == Topic::Keys));
            let agreeing = batches::count_agreeing(&entries, self.stored.history, revision);
            state.index += agreeing as u64;
            state.keys.adopt_up_to(revision + agreeing as i64);
            (cursor..state.keys.cursor()).for_each(|position| _ = verified.insert(position));
            if agreeing < tried {
                break;
            }
            tried = MOST_BATCHES.min(2 * tried);
        }
        state.index > start
    }

    /// Applies a write for which the backend has no revision.
    fn go_beyond(&mut self, logged: &Logged<'a>, envelope: &Envelope<'a>, effect: Effect<'a>) -> Effect<'a> {
        let applied = self.stored.records.consistent_index;
        let is_applied = logged.index <= applied && applied <= self.end && !self.stored.has_holes;
        if is_applied && effect.doubt != Doubt::None && self.replay.first_unstored_write.is_none() {
            return self.leave_no_trace(logged, envelope, &effect);
        }
        // Up to 3.4 a refused entry does not move the consistent index, but the stored users show that it was refused.
        let auth = &self.stored.records.auth;
        let is_outdated = auth.enabled && (1..auth.revision).contains(&envelope.auth_revision);
        let is_checked = self.replay.state.auth.enabled && self.replay.state.alarms.is_empty();
        if is_outdated && is_checked && !self.stored.has_holes && self.stored.records.term.is_none() {
            self.replay.dropped.push(logged.index);
        }
        self.note_guess(logged, &effect);
        self.replay.first_unstored_write.get_or_insert(logged.index);
        self.replay.state.keys.write(&effect.rows, logged.index);
        effect
    }

    /// The backend shows that an entry in doubt wrote nothing.
    fn leave_no_trace(&mut self, logged: &Logged<'a>, envelope: &Envelope<'a>, effect: &Effect<'a>) -> Effect<'a> {
        let state = &self.replay.state;
        let hangs_on_permission_alone = effect.doubt == Doubt::Slight
            && state.auth.enabled
            && state.alarms.is_empty()
            && !state.guessed.other_users.are_possible()
            && is_judged_alike_by_all_releases(&envelope.request);
        let is_count_sure = !self.stored.has_holes
            && state.keys.revision() >= self.stored.records.compacted()
            && self.replay.undecided.is_empty();
        if hangs_on_permission_alone && is_count_sure {
            self.replay.dropped.push(logged.index);
        }
        Effect::refused(Refusal::NoTrace, effect.doubt)
    }

    fn note_guess(&mut self, logged: &Logged<'a>, effect: &Effect<'a>) {
        self.replay.has_taken_chances |= effect.doubt != Doubt::None;
        if effect.doubt == Doubt::Unknown {
            self.replay.undecided.push(logged.index);
        }
    }

    /// Applies an entry while the backend has revisions left. Where the outcome is in doubt, the backend decides.
    fn compare(&mut self, logged: &Logged<'a>, envelope: &Envelope<'a>, effect: Effect<'a>) -> Effect<'a> {
        let (history, ahead) = (self.stored.history, self.replay.state.keys.ahead());
        let logged_at = |position: usize| effect.rows.get(history.rows()[position].revision().sub as usize);
        let agrees = ahead.clone().all(|position| logged_at(position) == Some(&history.row(position)));
        let is_in_doubt =
            effect.doubt != Doubt::None || (self.stored.has_holes && self.replay.origin != Origin::Beginning);
        if ahead.is_empty() {
            self.note_guess(logged, &effect);
        }
        if agrees || (effect.rows.is_empty() && !is_in_doubt) {
            if agrees && self.replay.has_chosen_a_writer {
                self.bear_out_choice(ahead.clone());
            }
            self.commit(logged, &effect, ahead, agrees);
            return effect;
        }

        let next = self.replay.state.keys.revision() + 1;
        let is_complete = next > self.stored.records.compacted();
        let could_be_its_rows = ahead.clone().all(|position| could_write(&envelope.request, history, position));
        let resembles = ahead.clone().all(|at| logged_at(at).is_some_and(|own| is_alike(own, &history.row(at))));
        let may_be_skipped = !is_in_doubt && !could_be_its_rows && self.stored.follows_drift && is_complete;
        match effect.rows.first() {
            // It seems to write nothing, and the rows are those of a later entry.
            None if !could_be_its_rows => return effect,
            None => {
                (self.replay.has_chosen_a_writer, self.witnesses) = (true, 0);
                if self.has_writer_soon(logged.index, ahead.clone()) || self.has_later_writer(logged.index, next) {
                    return effect;
                }
            }
            Some(_) if is_in_doubt && !could_be_its_rows && self.has_later_writer(logged.index, next) => {
                return self.leave_no_trace(logged, envelope, &effect);
            }
            Some(_)
                if effect.doubt != Doubt::None && !resembles && self.has_writer_soon(logged.index, ahead.clone()) =>
            {
                return self.leave_no_trace(logged, envelope, &effect);
            }
            Some(first) if may_be_skipped && self.has_later_writer(logged.index, next) => {
                self.replay.discrepancies.push(Discrepancy::Skipped { index: logged.index, logged: *first });
                self.replay.has_drifted = true;
                return Effect::refused(Refusal::NoTrace, effect.doubt);
            }
            _ => {}
        }
        if is_in_doubt && could_be_its_rows && is_complete {
            let rows = ahead.clone().map(|position| history.row(position)).collect();
            let adopted = Effect { rows, refusal: None, ..effect };
            self.adopted += i64::from(!self.stored.has_holes);
            self.commit(logged, &adopted, ahead, true);
            return adopted;
        }

        if !effect.rows.is_empty() && !resembles {
            self.replay.has_drifted = true;
            self.replay.has_chosen_a_writer |= effect.doubt == Doubt::Unknown;
            if self.stored.follows_drift && is_complete && self.pass_foreign_revisions(envelope, next) {
                let effect = self.replay.state.evaluate(envelope);
                return self.compare(logged, envelope, effect);
            }
        }
        self.replay.has_taken_chances |= is_in_doubt;
        self.commit(logged, &effect, ahead, false);
        effect
    }

    /// New long values that are in their places show that the choice of a writer has put nothing out of step.
    fn bear_out_choice(&mut self, mut agreeing: Range<usize>) {
        let history = self.stored.history;
        let is_witness = |position: usize| {
            let value = history.row(position).value;
            value.len() >= TELLING_VALUE && history.previous(position).is_none_or(|old| history.row(old).value != value)
        };
        self.witnesses += i64::from(agreeing.any(is_witness));
        let Replay { discrepancies, dropped, has_chosen_a_writer, .. } = &mut self.replay;
        if self.witnesses >= WITNESSES && discrepancies.is_empty() && dropped.is_empty() {
            *has_chosen_a_writer = false;
        }
    }

    /// Moves to the next revision with the effect's rows, keeping the stored ones that equal them.
    fn commit(&mut self, logged: &Logged<'a>, effect: &Effect<'a>, ahead: Range<usize>, agrees: bool) {
        let Some(revision) = effect.rows.first().map(|row| row.revision.main) else { return };
        let (history, replay, index) = (self.stored.history, &mut self.replay, logged.index);
        let mut ahead = ahead.peekable();
        for row in &effect.rows {
            let Some(position) = ahead.next_if(|position| history.rows()[*position].revision() == row.revision) else {
                replay.state.keys.add(*row, index);
                continue;
            };
            if agrees || history.row(position) == *row {
                replay.verified.insert(position);
            } else {
                replay.discrepancies.push(Discrepancy::Differs { index, position, logged: *row });
                replay.state.keys.reject(position);
                replay.state.keys.add(*row, index);
            }
        }
        for position in ahead {
            replay.discrepancies.push(Discrepancy::Unexplained { position });
            replay.state.keys.reject(position);
        }
        replay.state.keys.adopt_up_to(revision);
        if revision == self.top {
            replay.last_stored_write = Some(index);
        }
    }

    /// Whether the next entry that would write anything, were it applied now, writes these rows.
    fn has_writer_soon(&self, index: u64, ahead: Range<usize>) -> bool {
        let later = self.log.entries(index.saturating_add(1)..=self.end).filter(|later| later.topic.may_write_rows());
        for logged in later.take(NEXT_ENTRIES) {
            let rows = self.replay.state.evaluate(&logged.request().unwrap_or_default()).rows;
            if !rows.is_empty() {
                let mut stored = ahead.map(|position| self.stored.history.row(position));
                return stored.all(|row| rows.get(row.revision.sub as usize) == Some(&row));
            }
        }
        false
    }

    /// Whether an entry after `index` wrote `revision`: it has to come before the one that wrote the revision after.
    fn has_later_writer(&mut self, index: u64, revision: i64) -> bool {
        if self.writer.is_some_and(|writer| writer.revision == revision && writer.index > index) {
            return true;
        }
        let history = self.stored.history;
        let writes = |request: &Request<'_>, revision: i64| {
            let mut positions = history.positions_of(revision);
            !positions.is_empty() && positions.all(|position| could_write(request, history, position))
        };
        let applied = self.stored.records.consistent_index;
        let last = if index <= applied { applied.min(self.end) } else { self.end };
        for later in self.log.entries(index.saturating_add(1)..=last).filter(|later| later.topic.may_write_rows()) {
            let request = later.request().unwrap_or_default().request;
            self.search_budget = self.search_budget.saturating_sub(1);
            if writes(&request, revision) {
                self.writer = Some(Anchor { index: later.index, revision });
                return true;
            }
            if self.search_budget == 0 || writes(&request, revision.saturating_add(1)) {
                break;
            }
        }
        false
    }

    /// If the entry wrote a later revision than `next`, takes the ones before that as they are.
    fn pass_foreign_revisions(&mut self, envelope: &Envelope<'a>, next: i64) -> bool {
        let history = self.stored.history;
        let mut own = None;
        for position in history.end_of(next)..history.end_of(next.saturating_add(FOREIGN_REVISIONS)) {
            let Some(budget) = self.search_budget.checked_sub(1) else { break };
            self.search_budget = budget;
            if history.rows()[position].revision().sub == 0 && could_write(&envelope.request, history, position) {
                own = Some(position);
                break;
            }
        }
        let Some(own) = own else { return false };
        let foreign = self.replay.state.keys.cursor()..own;
        self.replay.discrepancies.extend(foreign.map(|position| Discrepancy::Unexplained { position }));
        self.replay.state.keys.adopt_up_to(history.rows()[own].main() - 1);
        // Once is enough for one entry: whatever still differs then is reported as such.
        self.search_budget /= 2;
        true
    }

    pub fn finish(self) -> Replay<'a> {
        let Self { mut replay, stored, top, .. } = self;
        let (keys, compacted) = (&replay.state.keys, stored.records.compacted());
        let is_due = |row: &Row<'_>| {
            row.revision.main <= top
                && (row.revision.main > compacted || !row.tombstone)
                && keys.outlasts(row, compacted)
        };
        let missing =
            keys.written().iter().filter(|(row, _)| is_due(row) && stored.history.position_of(row.revision).is_none());
        // A log that ends under the compaction point cannot say which of its rows were superseded.
        if keys.revision() >= compacted {
            replay.discrepancies.extend(missing.map(|&(logged, index)| Discrepancy::RowMissing { index, logged }));
        }
        replay.beyond = keys.cursor()..stored.history.rows().len();
        replay
    }
}

/// Whether one row can be the other with a changed key or a changed value.
fn is_alike(logged: &Row<'_>, stored: &Row<'_>) -> bool {
    logged.key == stored.key || (logged.value == stored.value && logged.key.len() == stored.key.len())
}

/// Releases differ in the permissions that a range needs, and in what a read of an old revision does.
fn is_judged_alike_by_all_releases(request: &Request<'_>) -> bool {
    let mut is_simple = match request {
        Request::Txn(txn) => txn.compares.iter().all(|compare| compare.range.end.is_empty()),
        _ => true,
    };
    request.for_each_operation(|operation| match operation {
        Operation::Get(get) => is_simple &= get.range.end.is_empty() && get.revision == 0,
        Operation::Delete(delete) => is_simple &= delete.range.end.is_empty(),
        _ => {}
    });
    is_simple
}
