//! Replays one run of entries beside the rows that survive, and lets those rows decide wherever they can.
//!
//! An entry either takes the next revision or writes nothing. Where that has to be guessed, the guess stays open until
//! a later row or guard shows that the count came out right. The keys of a guess that nothing settles are doubted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Envelope, Operation, Put, Request};
use etcdfsck_format::schema::Lease;

use super::evidence::{Evidence, Fate};
use super::guards::{Knowledge, Outcome};
use super::pins::{Pin, Pins};
use super::pool::Place;
use super::scan::Condition;
use crate::log::{Log, Logged};
use crate::replay::State;
use crate::replay::align::could_write;

/// How many entries ahead the writer of a row is searched for.
const LOOKAHEAD: usize = 64;
/// How many of the guesses before a wrong count are tried the other way.
const SUSPECTS: usize = 64;

/// What all runs of one log share.
#[derive(Clone, Copy)]
pub(super) struct Scene<'s> {
    pub log: &'s Log<'s>,
    pub evidence: &'s Evidence<'s>,
    pub pins: &'s Pins,
}

/// Where a run lies in history.
#[derive(Clone)]
pub(super) struct Course {
    pub run: RangeInclusive<u64>,
    /// The revision before its first entry.
    pub start: i64,
    /// The last revision that it can take.
    pub ceiling: i64,
    pub footing: Footing,
    /// See [`Knowledge`].
    pub blind_until: i64,
    /// Whether the state has all the leases that etcd had.
    pub has_leases: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Footing {
    /// Nothing shows which revisions its entries took.
    Loose,
    /// Rows or guards within it show that.
    Inferred,
    /// It begins where a known state ends.
    Exact,
}

/// What a replay leaves besides its state.
#[derive(Default)]
pub(super) struct Ledger<'s> {
    /// Keys whose last change may have been misjudged.
    pub doubted: BTreeSet<&'s [u8]>,
    /// Keys, and the rows of theirs, whose version and creation revision are estimates.
    pub recounted: HashSet<&'s [u8]>,
    pub recounted_rows: HashSet<Revision>,
    /// Entries whose outcome was a guess.
    pub guessed: HashSet<u64>,
    /// Rows of the evidence that the log confirms, by position.
    pub confirmed: HashSet<usize>,
    /// Other backends with a row that the log contradicts.
    pub refuted: BTreeSet<usize>,
    revoked: HashSet<i64>,
    has_swept: bool,
    pub agreements: usize,
    pub clashes: usize,
    /// Guesses that had to be turned round for the count to come out.
    pub strains: usize,
    /// For each time that the count went wrong, the guesses that may be to blame.
    pub troubles: Vec<Trouble>,
    pub turns: Turns,
}

/// What earlier replays have shown about guesses, by entry.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Turns {
    /// To be taken the other way.
    pub turned: BTreeSet<u64>,
    /// Those, and the ones that would have mended the count just as well.
    pub suspected: BTreeSet<u64>,
}

#[derive(Clone)]
pub(super) struct Trouble {
    pub index: u64,
    /// Each with the revision before it.
    pub suspects: Vec<Pin>,
}

pub(super) struct Steer<'s> {
    scene: Scene<'s>,
    course: Course,
    pub state: State<'s>,
    pub ledger: Ledger<'s>,
    knowledge: Knowledge<'s>,
    /// The last revision at which the count was seen to be right.
    settled: Option<i64>,
    /// The last at which a row or a commit showed that.
    confirmed: i64,
    /// The keys that entries have touched since, and whether by a guess.
    open: BTreeMap<&'s [u8], bool>,
    has_open_guess: bool,
    /// Whether a guard has since cited another revision than the count gave.
    has_drifted: bool,
    is_troubled: bool,
    /// The keys of guesses that only guards have borne out, and all written beside them. Guards can agree by chance.
    provisional: BTreeSet<&'s [u8]>,
    /// The guesses since the last row, each with the revision before it.
    guesses: Vec<Pin>,
}

impl<'s> Ledger<'s> {
    /// For a short replay that is only scored.
    pub fn for_trial(turns: Turns) -> Self {
        Self { has_swept: true, turns, ..Self::default() }
    }

    pub fn turning(turns: Turns) -> Self {
        Self { turns, ..Self::default() }
    }

    pub fn score(&self) -> i64 {
        4 * self.agreements as i64 - 8 * self.clashes as i64 - self.strains as i64
    }
}

impl<'s> Steer<'s> {
    pub fn new(scene: Scene<'s>, course: Course, mut state: State<'s>, mut ledger: Ledger<'s>) -> Self {
        state.keys.adopt_up_to(course.start);
        let recounted = std::mem::take(&mut ledger.recounted);
        let knowledge = Knowledge::new(scene.evidence, course.start, course.blind_until, recounted);
        let (start, settled) = (course.start, (course.footing == Footing::Exact).then_some(course.start));
        Self {
            scene,
            course,
            state,
            ledger,
            knowledge,
            settled,
            confirmed: start,
            open: BTreeMap::new(),
            has_open_guess: false,
            has_drifted: false,
            is_troubled: false,
            provisional: BTreeSet::new(),
            guesses: Vec::new(),
        }
    }

    pub fn step(&mut self, logged: &Logged<'s>) {
        let envelope = logged.request().unwrap_or_default();
        if logged.topic.may_write_rows() {
            self.sweep();
            self.catch_up(logged.index, &envelope.request);
            self.write(logged.index, &envelope);
        } else {
            if let (Request::Compact(revision), Footing::Loose) = (&envelope.request, self.course.footing) {
                self.state.keys.adopt_up_to(self.course.ceiling.min(*revision));
            }
            self.state.apply(logged);
        }
        let (index, revision) = (logged.index, self.state.keys.revision());
        if self.scene.evidence.marks.iter().any(|mark| (mark.index, mark.revision) == (index, revision)) {
            self.confirm();
        }
    }

    /// Whether the entry looks like a write, whatever the rows say.
    pub fn would_write(&self, logged: &Logged<'s>) -> bool {
        logged.topic.may_write_rows() && self.knowledge.judge(&self.state, &logged.request().unwrap_or_default()).writes
    }

    pub fn finish(mut self) -> (State<'s>, Ledger<'s>) {
        self.doubt_open_keys(self.course.footing == Footing::Loose || self.has_drifted);
        self.ledger.recounted = self.knowledge.recounted;
        (self.state, self.ledger)
    }

    /// Once past the compaction point, the rows that it removed are of keys that were gone or changed by now.
    fn sweep(&mut self) {
        let evidence = self.scene.evidence;
        if !self.ledger.has_swept && self.state.keys.revision() >= evidence.compacted {
            self.ledger.has_swept = true;
            for position in (0..self.state.keys.cursor()).filter(|at| evidence.facts[*at].fate != Fate::Kept) {
                if !evidence.history.rows()[position].is_tombstone()
                    && evidence
                        .history
                        .next(position)
                        .is_none_or(|next| next >= self.state.keys.cursor() || evidence.facts[next].fate != Fate::Kept)
                {
                    self.state.keys.reject(position);
                }
            }
        }
    }

    /// Passes over revisions that this entry shows, or no entry ahead can explain, to lie before it.
    fn catch_up(&mut self, index: u64, request: &Request<'s>) {
        let pinned = self.scene.pins.from(index).filter(|pin| pin.index == index);
        if let Some(pin) = pinned.filter(|pin| pin.revision - 1 > self.state.keys.revision()) {
            self.jump_to(pin.revision - 1);
        }
        for _ in 0..LOOKAHEAD {
            let (stored, revision) = (self.state.keys.ahead(), self.state.keys.revision());
            let may_lag = self.has_open_guess || self.settled.is_none();
            if !may_lag
                || stored.is_empty()
                || revision >= self.course.ceiling
                || self.can_write(request, stored.clone())
                || self.has_later_writer(index, stored)
            {
                return;
            }
            self.jump_to(revision + 1);
        }
    }

    fn jump_to(&mut self, revision: i64) {
        let (history, from) = (&self.scene.evidence.history, self.state.keys.cursor());
        self.state.keys.adopt_up_to(revision);
        for position in from..self.state.keys.cursor() {
            self.knowledge.is_known.remove(history.rows()[position].key());
        }
        self.clash();
    }

    fn write(&mut self, index: u64, envelope: &Envelope<'s>) {
        let is_lease_known = self.assume_leases(&envelope.request);
        self.knowledge.drifts_after = if self.course.footing == Footing::Loose {
            Some(0)
        } else {
            self.guesses.first().map(|guess| guess.revision)
        };
        self.knowledge.settled = self.settled.unwrap_or(0);
        let mut outcome = self.knowledge.judge(&self.state, envelope);
        outcome.is_certain &= is_lease_known;

        let stored = self.state.keys.ahead();
        if stored.is_empty() || self.state.keys.revision() >= self.course.ceiling {
            self.write_unseen(index, &envelope.request, &mut outcome);
        } else {
            self.write_beside(index, &envelope.request, &mut outcome, stored);
        }
        if let (Request::LeaseRevoke(id), None) = (&envelope.request, outcome.effect.refusal) {
            self.ledger.revoked.insert(*id);
        }
        self.state.settle(index, envelope, &mut outcome.effect);
    }

    /// A lease that a client names was there, unless the log shows its end. Says whether that needed no assuming.
    fn assume_leases(&mut self, request: &Request<'s>) -> bool {
        let mut named = Vec::new();
        request.for_each_operation(|operation| {
            if let Operation::Put(Put { lease, .. }) = operation {
                named.push(*lease);
            }
        });
        if let Request::LeaseRevoke(id) = request {
            named.push(*id);
        }
        named.retain(|id| *id != 0 && !self.state.leases.contains_key(id) && !self.ledger.revoked.contains(id));
        if self.course.has_leases {
            return true;
        }
        self.state.leases.extend(named.iter().map(|&id| (id, Lease { id, ..Lease::default() })));
        named.is_empty()
    }

    /// The next revision has no row: compaction or damage took it, or the backend never got that far.
    fn write_unseen(&mut self, index: u64, request: &Request<'s>, outcome: &mut Outcome<'s>) {
        let (revision, pin) = (self.state.keys.revision(), self.scene.pins.from(index.saturating_add(1)));
        let room = pin.map_or(i64::MAX, |pin| pin.revision - 1).min(self.course.ceiling).saturating_sub(revision);
        let pin_in_run = pin.filter(|pin| self.course.run.contains(&pin.index));
        let is_needed =
            pin_in_run.is_some_and(|pin| self.scene.evidence.requests.writes_between(index, pin.index) <= room);
        let next = revision.saturating_add(1);
        if self.ledger.turns.suspected.contains(&index) && !self.scene.evidence.covered.has(revision..=next) {
            self.ledger.doubted.extend(outcome.effect.rows.iter().chain(&outcome.otherwise).map(|row| row.key));
        }
        if !outcome.is_certain && self.ledger.turns.turned.contains(&index) {
            std::mem::swap(&mut outcome.effect.rows, &mut outcome.otherwise);
            outcome.writes = !outcome.writes || !outcome.effect.rows.is_empty();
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
        if !outcome.is_certain {
            self.has_open_guess = true;
            self.guesses.push(Pin { index, revision });
            self.ledger.guessed.insert(index);
            for row in outcome.effect.rows.iter().chain(&outcome.otherwise) {
                self.open.insert(row.key, true);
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
    }

    /// The next revision has rows, which are either this entry's or a later one's.
    fn write_beside(&mut self, index: u64, request: &Request<'s>, outcome: &mut Outcome<'s>, stored: Range<usize>) {
        let Evidence { history, facts, .. } = self.scene.evidence;
        let can_write = self.can_write(request, stored.clone());
        let is_idle = outcome.is_certain && !outcome.writes;
        if (!can_write || is_idle) && self.has_later_writer(index, stored.clone()) {
            return self.pass(request, outcome);
        }
        if can_write {
            let key = history.rows()[stored.start].key();
            let has_key = |rows: &[Row<'_>]| rows.iter().any(|row| row.key == key);
            let took_other = !has_key(&outcome.effect.rows) && has_key(&outcome.otherwise);
            let logged = if took_other { outcome.otherwise.clone() } else { outcome.effect.rows.clone() };
            outcome.effect.refusal = None;
            return self.join(index, request, &logged, stored);
        }
        if !outcome.writes {
            return;
        }
        // No entry explains these rows, and the log has the last word.
        for position in stored {
            let row = history.row(position);
            self.state.keys.reject(position);
            if let Place::Other(number) | Place::Untied(number) = facts[position].place {
                self.ledger.refuted.insert(number);
            }
            if !outcome.effect.rows.iter().any(|logged| logged.key == row.key || logged.value == row.value) {
                self.ledger.doubted.insert(row.key);
            }
        }
        self.ledger.clashes += 1;
        self.commit(index, request, &outcome.effect.rows.clone(), outcome.is_certain);
    }

    /// Takes the stored rows of the next revision, and from the entry whatever they lack.
    fn join(&mut self, index: u64, request: &Request<'s>, logged: &[Row<'s>], stored: Range<usize>) {
        let Evidence { history, facts, covered, compacted, .. } = self.scene.evidence;
        let main = self.state.keys.revision() + 1;
        let (mut added, mut keys, mut subs) = (Vec::new(), HashSet::new(), BTreeSet::new());
        for position in stored {
            let row = history.row(position);
            let same = logged.iter().find(|it| !row.tombstone && !it.tombstone && it.key == row.key);
            let is_sound = facts[position].condition == Condition::Whole && !facts[position].is_disputed;
            match same.filter(|_| !is_sound) {
                Some(same) => {
                    self.state.keys.reject(position);
                    added.push(Row { value: same.value, lease: same.lease, ..row });
                }
                None if is_sound => _ = self.ledger.confirmed.insert(position),
                None => {}
            }
            keys.insert(row.key);
            subs.insert(row.revision.sub);
        }
        // Where the revision is known to be complete, a key that it does not delete was gone already.
        let is_complete = main > *compacted && covered.has(main..=main);
        let mut lacking = Vec::new();
        for row in logged.iter().filter(|row| !keys.contains(row.key)) {
            if is_complete && row.tombstone && !self.knowledge.knows(&self.state, row.key) {
                self.forget(row.key);
                continue;
            }
            let is_free = !subs.contains(&row.revision.sub);
            let sub = if is_free { row.revision.sub } else { subs.last().map_or(0, |last| last + 1) };
            subs.insert(sub);
            lacking.push(Row { revision: Revision { main, sub }, ..*row });
        }
        self.knowledge.learn(&self.state, request, &lacking);
        self.note_estimates(&lacking);
        for key in keys {
            self.knowledge.is_known.insert(key, true);
            self.knowledge.recounted.remove(key);
            self.ledger.doubted.remove(key);
            self.open.remove(key);
        }
        added.append(&mut lacking);
        added.sort_by_key(|row| row.revision);
        for row in added {
            self.state.keys.add(row, index);
        }
        self.state.keys.adopt_up_to(main);
        self.confirm();
    }

    fn commit(&mut self, index: u64, request: &Request<'s>, rows: &[Row<'s>], is_certain: bool) {
        self.knowledge.learn(&self.state, request, rows);
        self.note_estimates(rows);
        for row in rows {
            if is_certain {
                self.ledger.doubted.remove(row.key);
            }
            self.open.insert(row.key, !is_certain);
            self.state.keys.add(*row, index);
        }
        self.state.keys.adopt_up_to(self.state.keys.revision().saturating_add(1));
    }

    fn note_estimates(&mut self, rows: &[Row<'s>]) {
        let estimated = rows.iter().filter(|row| self.knowledge.recounted.contains(row.key));
        self.ledger.recounted_rows.extend(estimated.map(|row| row.revision));
    }

    /// The entry took no revision, since the next is another's.
    fn pass(&mut self, request: &Request<'s>, outcome: &Outcome<'s>) {
        if !outcome.writes {
            return;
        }
        let is_plain = !matches!(request, Request::Txn(txn) if !txn.compares.is_empty());
        let is_open_to_all = !self.state.auth.enabled && self.state.alarms.is_empty();
        for row in &outcome.effect.rows {
            // A delete that finds nothing shows that the key was gone.
            if row.tombstone && is_plain && is_open_to_all && !self.knowledge.knows(&self.state, row.key) {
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

    fn forget(&mut self, key: &'s [u8]) {
        let history = &self.scene.evidence.history;
        let newest = history.newest_before(key, self.state.keys.cursor());
        for position in std::iter::successors(newest, |position| history.previous(*position)) {
            self.state.keys.reject(position);
        }
        self.knowledge.is_known.insert(key, true);
    }

    /// The count is right here. That bears out the guesses since it last was; before the first time it shows nothing.
    fn settle(&mut self) {
        if self.course.footing != Footing::Loose {
            if self.settled.is_none() || self.has_drifted {
                self.doubt_open_keys(self.has_drifted);
            }
            self.has_drifted = false;
            self.provisional.extend(std::mem::take(&mut self.open).into_keys());
            (self.settled, self.has_open_guess) = (Some(self.state.keys.revision()), false);
        }
        self.ledger.agreements += 1;
    }

    /// The same where a row or a commit shows it.
    fn confirm(&mut self) {
        self.settle();
        self.provisional.clear();
        self.guesses.clear();
        self.is_troubled = false;
        self.confirmed = self.state.keys.revision();
    }

    /// The count is wrong, so each key since it was last right may have another revision, or value.
    fn clash(&mut self) {
        self.open.extend(std::mem::take(&mut self.provisional).into_iter().map(|key| (key, true)));
        self.knowledge.misnumbered.extend(self.open.keys());
        self.doubt_open_keys(true);
        self.note_trouble();
        self.ledger.clashes += 1;
    }

    fn note_trouble(&mut self) {
        let suspects = &self.guesses[self.guesses.len().saturating_sub(SUSPECTS)..];
        // Until a row sets the count right, whatever else goes wrong follows from the first trouble.
        if !suspects.is_empty() && !std::mem::replace(&mut self.is_troubled, true) {
            self.ledger.troubles.push(Trouble { index: self.state.index, suspects: suspects.to_vec() });
        }
    }

    /// Where the pages have lost nothing, they say what became of a key whatever was guessed.
    fn doubt_open_keys(&mut self, all: bool) {
        let since = self.confirmed.saturating_add(1);
        let next = self.state.keys.revision().saturating_add(1);
        let is_covered = self.scene.evidence.covered.has(since..=next);
        for (key, is_guess) in std::mem::take(&mut self.open) {
            if (is_guess || all) && !is_covered {
                self.ledger.doubted.insert(key);
            }
        }
    }

    fn can_write(&self, request: &Request<'_>, mut stored: Range<usize>) -> bool {
        let Evidence { history, facts, .. } = self.scene.evidence;
        stored.all(|position| {
            let mut puts_key = false;
            if facts[position].condition != Condition::Whole || facts[position].is_disputed {
                let row = history.rows()[position];
                request.for_each_operation(|operation| {
                    puts_key |= matches!(operation, Operation::Put(put) if put.key == row.key() && !row.is_tombstone());
                });
            }
            puts_key || could_write(request, history, position)
        })
    }

    fn has_later_writer(&self, index: u64, stored: Range<usize>) -> bool {
        let (next, pin) = (self.state.keys.revision() + 1, self.scene.pins.from(index.saturating_add(1)));
        if pin.is_some_and(|pin| pin.revision == next) {
            return true;
        }
        let last = pin.map_or(u64::MAX, |pin| pin.index).min(*self.course.run.end());
        let later = self.scene.log.entries(index.saturating_add(1)..=last).filter(|it| it.topic.may_write_rows());
        later.take(LOOKAHEAD).any(|it| self.can_write(&it.request().unwrap_or_default().request, stored.clone()))
    }
}
