//! Replays one run of entries beside the rows that survive, and lets those rows decide wherever they can.
//!
//! An entry either takes the next revision or writes nothing. Where that has to be guessed, the guess stays open until
//! a later row or guard shows that the count came out right. The keys of a guess that nothing settles are doubted.

mod beside;
mod count;
mod unseen;

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Envelope, Operation, Put, Request};
use etcdfsck_format::schema::Lease;
use foldhash::{HashMap, HashSet};

use super::evidence::{Evidence, Fate};
use super::guards::{Knowledge, Outcome};
use super::ledger::Ledger;
use super::pins::{Pin, Pins};
use crate::log::{Log, Logged};
use crate::replay::{Refusal, State};

/// How many entries ahead the writer of a row is searched for.
const LOOKAHEAD: usize = 64;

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
    /// The same once the run has passed the compaction point.
    pub last_hole: i64,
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
    open: HashMap<&'s [u8], bool>,
    has_open_guess: bool,
    /// Whether a guard has since cited another revision than the count gave.
    has_drifted: bool,
    is_troubled: bool,
    /// The keys of guesses that only guards have borne out, and all written beside them. Guards can agree by chance.
    provisional: HashSet<&'s [u8]>,
    /// The guesses since the last row, each with the revision before it.
    guesses: Vec<Pin>,
    stretch: Stretch<'s>,
}

/// The rows that were written since a guess, while nothing has shown the count to be right.
#[derive(Default)]
struct Stretch<'s> {
    rows: Vec<Row<'s>>,
    /// Those before the first guess, while the start of the run is unsure. They are counted back from a later row.
    lead: Vec<Row<'s>>,
    has_guessed_write: bool,
    has_guessed_none: bool,
}

impl<'s> Steer<'s> {
    pub fn new(scene: Scene<'s>, course: Course, mut state: State<'s>, mut ledger: Ledger<'s>) -> Self {
        state.keys.adopt_up_to(course.start);
        state.act_as_writer_of(scene.log);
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
            open: HashMap::default(),
            has_open_guess: false,
            has_drifted: false,
            is_troubled: false,
            provisional: HashSet::default(),
            guesses: Vec::new(),
            stretch: Stretch::default(),
        }
    }

    pub fn step(&mut self, logged: &Logged<'s>) {
        let envelope = logged.request().unwrap_or_default();
        if logged.topic.may_write_rows() {
            self.state.heed_auth_revision(envelope.auth_revision);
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
            self.knowledge.blind_until = self.knowledge.blind_until.min(self.course.last_hole);
            let cursor = self.state.keys.cursor();
            let is_removed = |position: usize| evidence.facts[position].fate != Fate::Kept;
            for position in (0..cursor).filter(|position| is_removed(*position)) {
                let row = evidence.history.rows()[position];
                let is_replaced =
                    evidence.history.next(position).is_some_and(|next| next < cursor && !is_removed(next));
                // The run has every change to a key after one that it wrote, and a later compaction may have taken that.
                let is_followed = row.main() > self.course.start && self.course.footing != Footing::Loose;
                if !row.is_tombstone() && !is_replaced && !is_followed {
                    self.state.keys.reject(position);
                }
            }
        }
    }

    /// Passes over revisions that this entry shows, or no entry ahead can explain, to lie before it.
    fn catch_up(&mut self, index: u64, request: &Request<'s>) {
        let pinned = self.pin_from(index).filter(|pin| pin.index == index);
        if let Some(pin) = pinned.filter(|pin| pin.revision - 1 > self.state.keys.revision()) {
            if self.settled.is_none() {
                // The run began later than was thought, so it does not cover the revisions that are passed over.
                self.ledger.slack = self.ledger.slack.max(pin.revision - 1 - self.course.start);
            }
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

    /// The pins of a run whose place is not known have been found wanting.
    fn pin_from(&self, index: u64) -> Option<Pin> {
        self.scene.pins.from(index).filter(|_| self.course.footing != Footing::Loose)
    }

    fn jump_to(&mut self, revision: i64) {
        let (history, from) = (&self.scene.evidence.history, self.state.keys.cursor());
        self.state.keys.adopt_up_to(revision);
        for position in from..self.state.keys.cursor() {
            self.knowledge.is_known.remove(history.rows()[position].key());
        }
        if self.settled.is_none() {
            self.begin_later(revision);
        }
        self.clash();
    }

    /// The revisions up to this one lie before the run, so it has not seen what they did.
    fn begin_later(&mut self, revision: i64) {
        let Evidence { covered, compacted, .. } = self.scene.evidence;
        if !covered.has(self.course.start.saturating_add(1)..=revision) {
            self.course.last_hole = revision;
        }
        let blind_until = if *compacted > revision { revision } else { self.course.last_hole };
        self.knowledge.blind_until = self.knowledge.blind_until.max(blind_until);
    }

    fn write(&mut self, index: u64, envelope: &Envelope<'s>) {
        let mut absent = self.absent_leases(&envelope.request);
        // A lease that a client names was there, unless the log shows its end.
        let is_assumed = !self.course.has_leases && !absent.is_empty();
        if is_assumed {
            self.assume_leases(&absent);
        }
        self.knowledge.drifts_after = if self.course.footing == Footing::Loose {
            Some(0)
        } else {
            self.guesses.first().map(|guess| guess.revision)
        };
        self.knowledge.settled = self.settled.unwrap_or(0);
        let mut outcome = self.knowledge.judge(&self.state, envelope);
        outcome.is_certain &= !is_assumed;
        absent.retain(|id| self.state.has_guessed_lease(*id));
        if !is_assumed && !absent.is_empty() {
            self.allow_for_leases(envelope, &absent, &mut outcome);
        }
        // A key that has the lease shows that the lease was there to be revoked.
        if matches!(envelope.request, Request::LeaseRevoke(_)) && !self.state.auth.enabled {
            let is_sure = |key: &[u8]| self.knowledge.knows(&self.state, key) && !self.ledger.doubted.contains(key);
            outcome.is_certain |= outcome.effect.rows.iter().any(|row| is_sure(row.key));
        }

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

    /// Those that a request names and the state lacks, although the log has not revoked them.
    fn absent_leases(&self, request: &Request<'s>) -> Vec<i64> {
        let mut named = Vec::new();
        request.for_each_operation(|operation| {
            if let Operation::Put(Put { lease, .. }) = operation {
                named.extend((*lease != 0).then_some(*lease));
            }
        });
        if let Request::LeaseRevoke(id) = request {
            named.push(*id);
        }
        named.retain(|id| *id != 0 && !self.state.leases.contains_key(id) && !self.ledger.revoked.contains(id));
        named
    }

    fn assume_leases(&mut self, absent: &[i64]) {
        self.state.leases.extend(absent.iter().map(|&id| (id, Lease { id, ..Lease::default() })));
    }

    /// Adds to an outcome what the request wrote if these leases were there after all.
    fn allow_for_leases(&mut self, envelope: &Envelope<'s>, absent: &[i64], outcome: &mut Outcome<'s>) {
        self.assume_leases(absent);
        let with_leases = self.knowledge.judge(&self.state, envelope);
        for id in absent {
            self.state.leases.remove(id);
        }
        if outcome.effect.refusal == Some(Refusal::UnknownLease) && !with_leases.effect.rows.is_empty() {
            outcome.has_third_way = !with_leases.otherwise.is_empty();
            outcome.otherwise = with_leases.effect.rows;
        } else {
            outcome.otherwise = with_leases.otherwise;
        }
    }

    fn commit(&mut self, index: u64, request: &Request<'s>, rows: &[Row<'s>], is_certain: bool) {
        // A sure put ends the doubt about a key's value, but not about how often it was written.
        self.knowledge.recounted.extend(rows.iter().map(|row| row.key).filter(|key| self.ledger.doubted.contains(key)));
        self.knowledge.learn(&self.state, request, rows);
        self.note_estimates(rows);
        // Whether a revoke deletes a key hangs on the put that gave it the lease.
        let ends_doubt = is_certain && !matches!(request, Request::LeaseRevoke(_));
        for row in rows {
            if ends_doubt {
                self.ledger.doubted.remove(row.key);
                self.ledger.at_stake.remove(row.key);
            }
            self.open.insert(row.key, self.ledger.at_stake.contains(row.key));
            if self.has_open_guess {
                self.stretch.rows.push(*row);
            } else if self.settled.is_none() {
                self.stretch.lead.push(*row);
            }
            self.state.keys.add(*row, index);
        }
        self.state.keys.adopt_up_to(self.state.keys.revision().saturating_add(1));
    }

    fn note_estimates(&mut self, rows: &[Row<'s>]) {
        let estimated = rows.iter().filter(|row| self.knowledge.recounted.contains(row.key));
        self.ledger.recounted_rows.extend(estimated.map(|row| row.revision));
    }

    fn forget(&mut self, key: &'s [u8]) {
        let history = &self.scene.evidence.history;
        let newest = history.newest_before(key, self.state.keys.cursor());
        for position in std::iter::successors(newest, |position| history.previous(*position)) {
            self.state.keys.reject(position);
        }
        self.state.keys.unwrite(key);
        self.ledger.forgotten.insert(key, self.state.keys.revision());
        self.knowledge.is_known.insert(key, true);
    }
}
