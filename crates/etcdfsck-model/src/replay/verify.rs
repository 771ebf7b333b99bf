//! Replays the log beside a backend that has applied it, and compares every row.

use std::ops::{Range, RangeInclusive};

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Envelope, Operation, Request, Topic};

use super::align::{self, Anchor, could_write};
use super::{Doubt, Effect, Refusal, State, attest};
use crate::backend::{Backend, History, Records};
use crate::log::{Log, Logged};
use crate::{Bitmap, Version};

/// Revisions that must agree before an anchor is believed, and how many anchors are tried.
const TRIAL_REVISIONS: i64 = 8;
const TRIALS: usize = 48;
/// How far ahead the backend is searched for a write, when rows of unknown origin stand before it.
const FOREIGN_REVISIONS: i64 = 512;

/// The rows and records to compare with.
#[derive(Clone, Copy)]
pub struct Guide<'a> {
    pub history: &'a History<'a>,
    pub records: &'a Records,
    pub version: Version,
    /// Rows are known to be missing, so a replay that starts from the remaining ones can be mistaken about any key.
    pub has_holes: bool,
    /// Where the backend skipped or repeated a write, follow it, so that one fault makes one discrepancy.
    pub follows_drift: bool,
}

impl<'a> Guide<'a> {
    pub fn of(backend: &'a Backend<'a>, version: Version) -> Self {
        let has_holes = !backend.holes().is_empty();
        Self { history: &backend.history, records: &backend.records, version, has_holes, follows_drift: true }
    }

    fn revision(&self) -> i64 {
        self.history.revision(self.records.compacted())
    }
}

/// A disagreement between log and backend. `position` is a row of the guide's history.
#[derive(Clone, Copy, Debug)]
pub enum Discrepancy<'a> {
    Differs {
        index: u64,
        position: usize,
        logged: Row<'a>,
    },
    /// The backend has the revision, or later ones, but not this row.
    RowMissing {
        index: u64,
        logged: Row<'a>,
    },
    /// The last write of a key before the compaction point has no row; its revision is not known.
    KeyMissing {
        index: u64,
        key: &'a [u8],
        value: &'a [u8],
        /// False only where rows are known to be lost, and the write was a transaction that may have failed.
        is_certain: bool,
    },
    /// The backend went on as if the entry had written nothing.
    Skipped {
        index: u64,
        logged: Row<'a>,
    },
    Unexplained {
        position: usize,
    },
}

/// Where the exact comparison begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// At the first entry ever, with an empty store: the result owes nothing to the backend.
    Beginning,
    /// After `index`, with the backend's own rows up to `revision`.
    Anchor { index: u64, revision: i64 },
}

pub struct Replay<'a> {
    pub origin: Origin,
    /// After the last committed entry that could be reached. From the origin on, the log has the last word in it.
    pub state: State<'a>,
    pub discrepancies: Vec<Discrepancy<'a>>,
    /// The guide's rows whose content the log confirms.
    pub verified: Bitmap,
    /// The entry that wrote the backend's newest revision.
    pub last_stored_write: Option<u64>,
    /// The first entry that writes a revision beyond it.
    pub first_unstored_write: Option<u64>,
    /// The guide's rows beyond what the log reaches.
    pub beyond: Range<usize>,
    /// Entries whose outcome depended on a guess that the backend could not confirm.
    pub undecided: Vec<u64>,
    /// Entries that hold no known request.
    pub undecodable: Vec<u64>,
    /// Whether the backend's revisions are out of step with the log's.
    pub has_drifted: bool,
    has_taken_chances: bool,
}

impl<'a> Replay<'a> {
    /// Compares as much of the log as can be.
    pub fn run(log: &'a Log<'a>, guide: Guide<'a>) -> Self {
        let applied = guide.records.consistent_index;
        let run = log.runs().into_iter().rfind(|run| *run.start() <= applied.saturating_add(1));
        let Some(run) = run else { return Self::anchored(log, guide, applied.saturating_add(1)..=applied) };
        if *run.start() > 1 || log.is_born_from_restore() {
            return Self::anchored(log, guide, run);
        }
        let whole = Self::from(log, guide, Origin::Beginning, &mut |_, _, _| {});
        // Under the compaction point a wrong guess cannot be caught at once, and `migrate` wrote rows without entries.
        let may_be_our_fault =
            || whole.has_taken_chances || log.entries(run.clone()).any(|logged| logged.writes_v2_key());
        if (whole.has_drifted || !whole.beyond.is_empty()) && !guide.has_holes && may_be_our_fault() {
            return Some(Self::anchored(log, guide, run.clone()))
                .filter(|replay| replay.is_clean(&guide))
                .unwrap_or(whole);
        }
        whole
    }

    /// Replays from a known origin, and shows each entry after it with its effect.
    pub fn from(
        log: &'a Log<'a>,
        guide: Guide<'a>,
        origin: Origin,
        observe: &mut dyn FnMut(&Logged<'a>, &Envelope<'a>, &Effect<'a>),
    ) -> Self {
        let mut walk = Walk::new(log, guide, origin);
        walk.go(i64::MAX, observe);
        let mut replay = walk.finish();
        if let Origin::Anchor { index, revision } = origin {
            let earlier = attest::attest(
                log,
                &guide,
                index.min(log.state.commit.max(guide.records.consistent_index)),
                revision,
                &mut replay.verified,
            );
            replay.discrepancies.splice(..0, earlier);
        }
        replay
    }

    fn anchored(log: &'a Log<'a>, guide: Guide<'a>, run: RangeInclusive<u64>) -> Self {
        let applied = guide.records.consistent_index;
        let mut anchors = align::anchors(log, &guide, *run.start()..=applied.min(*run.end()));
        if anchors.is_empty() && applied < *run.end() {
            // The consistent index may be too low. Only rows that are one of a kind can show that.
            anchors = align::anchors(log, &guide, run.clone());
            anchors.retain(|anchor| align::is_distinctive(guide.history, *anchor));
            anchors.retain(|_| guide.history.rows().len() >= 2);
        }
        let origin = |anchor: &Anchor| Origin::Anchor { index: anchor.index - 1, revision: anchor.revision - 1 };
        let passes_trial = |anchor: &&Anchor| {
            let mut walk = Walk::new(log, guide, origin(anchor));
            walk.go(anchor.revision.saturating_add(TRIAL_REVISIONS), &mut |_, _, _| {});
            walk.replay.discrepancies.is_empty() && walk.replay.state.keys.revision() >= anchor.revision
        };
        let replay_from = |origin| Self::from(log, guide, origin, &mut |_, _, _| {});
        let is_distinctive = |anchor: &&Anchor| align::is_distinctive(guide.history, **anchor);
        let is_stored = |anchor: &&Anchor| anchor.index <= applied || anchors.len() >= TRIAL_REVISIONS as usize;
        let candidates = || anchors.iter().filter(is_stored);
        // Repeated writes can be matched out of step, so what follows from such an anchor counts only if it is clean.
        let earliest = candidates().take(TRIALS).find(passes_trial).filter(|anchor| !is_distinctive(anchor));
        if let Some(replay) =
            earliest.map(|anchor| replay_from(origin(anchor))).filter(|replay| replay.is_clean(&guide))
        {
            return replay;
        }
        let anchor = candidates().filter(is_distinctive).take(TRIALS).find(passes_trial);
        replay_from(anchor.map_or(Origin::Anchor { index: applied, revision: guide.revision() }, origin))
    }

    fn is_clean(&self, guide: &Guide<'_>) -> bool {
        self.discrepancies.is_empty() && self.beyond.is_empty() && self.fits_index(guide.records.consistent_index)
    }

    /// How many applied entries put keys, if none of them could be matched to a row. The backend is then simply trusted.
    pub fn unmatched_puts(&self, log: &Log<'_>) -> usize {
        let Origin::Anchor { index, .. } = self.origin else { return 0 };
        let puts = |logged: &Logged<'_>| {
            let mut has_put = false;
            logged
                .request()
                .unwrap_or_default()
                .request
                .for_each_operation(|operation| has_put |= matches!(operation, Operation::Put(_)));
            has_put
        };
        if self.verified.count() > 0 {
            0
        } else {
            log.entries(1..=index).filter(|logged| logged.topic == Topic::Keys).filter(puts).count()
        }
    }

    /// Whether no lease was granted or revoked under an alarm or a user that had to be guessed.
    pub fn is_certain_of_leases(&self) -> bool {
        !self.state.guessed.grants
    }

    /// Whether the backend's rows are exactly those of the entries up to `index`.
    pub fn fits_index(&self, index: u64) -> bool {
        self.last_stored_write.is_none_or(|last| last <= index)
            && self.first_unstored_write.is_none_or(|first| first > index)
    }
}

struct Walk<'a> {
    log: &'a Log<'a>,
    guide: Guide<'a>,
    replay: Replay<'a>,
    /// The guide's revision.
    top: i64,
    /// The last entry that can be reached.
    end: u64,
    /// For one revision, the entry found to have written it.
    writer: Option<(i64, Option<u64>)>,
    /// Entries and rows that searches may still look at, which keeps a wholly foreign backend from taking for ever.
    search_budget: u64,
}

impl<'a> Walk<'a> {
    fn new(log: &'a Log<'a>, guide: Guide<'a>, origin: Origin) -> Self {
        let state = match origin {
            Origin::Beginning => {
                let mut state = State::at(guide.history, &Records::default(), 1, guide.version);
                state.auth.revision = 1;
                state
            }
            Origin::Anchor { index, revision }
                if index == guide.records.consistent_index && revision == guide.revision() =>
            {
                State::at(guide.history, guide.records, revision, guide.version)
            }
            Origin::Anchor { index, revision } => {
                align::state_before(log, &guide, Anchor { index: index + 1, revision: revision + 1 })
            }
        };
        let end = log.reach_from(state.index);
        let search_budget = (end - state.index).saturating_mul(8).saturating_add(100_000);
        let replay = Replay {
            origin,
            state,
            discrepancies: Vec::new(),
            verified: Bitmap::new(guide.history.rows().len()),
            last_stored_write: None,
            first_unstored_write: None,
            beyond: 0..0,
            undecided: Vec::new(),
            undecodable: Vec::new(),
            has_drifted: false,
            has_taken_chances: false,
        };
        Self { log, guide, replay, top: guide.revision(), end, writer: None, search_budget }
    }

    fn go(&mut self, last_revision: i64, observe: &mut dyn FnMut(&Logged<'a>, &Envelope<'a>, &Effect<'a>)) {
        let applied = self.guide.records.consistent_index;
        let committed = self.log.state.commit.max(if applied <= self.log.last_index() { applied } else { 0 });
        let own_id = self.log.identity.map_or(0, |identity| identity.member_id & 0xffff);
        let Some(first) = self.replay.state.index.checked_add(1) else { return };
        for logged in self.log.entries(first..=self.end) {
            let revision = self.replay.state.keys.revision();
            if revision >= last_revision || (logged.index > committed && revision >= self.top) {
                break;
            }
            let is_awaited = |envelope: &Envelope<'_>| logged.index <= applied && envelope.id >> 48 == own_id;
            let (envelope, mut effect) = self.replay.state.preview_as(&logged, is_awaited);
            if effect.refusal == Some(Refusal::Undecodable) {
                self.replay.undecodable.push(logged.index);
            } else if logged.topic.may_write_rows() && revision < self.top {
                effect = self.compare(&logged, &envelope, effect);
            } else if !effect.rows.is_empty() {
                effect = self.go_beyond(&logged, effect, applied);
            }
            self.replay.state.settle(logged.index, &envelope, &mut effect);
            if logged.index == applied && self.replay.origin != Origin::Beginning {
                self.replay.state.replace_guesses(self.guide.records);
            }
            observe(&logged, &envelope, &effect);
        }
    }

    /// Applies a write for which the backend has no revision.
    fn go_beyond(&mut self, logged: &Logged<'a>, effect: Effect<'a>, applied: u64) -> Effect<'a> {
        let is_applied = logged.index <= applied && applied <= self.end && !self.guide.has_holes;
        if is_applied && effect.doubt != Doubt::None && self.replay.first_unstored_write.is_none() {
            return Effect::refused(Refusal::NoTrace, effect.doubt);
        }
        self.note_guess(logged, &effect);
        self.replay.first_unstored_write.get_or_insert(logged.index);
        self.replay.state.keys.write(&effect.rows, logged.index);
        effect
    }

    fn note_guess(&mut self, logged: &Logged<'a>, effect: &Effect<'a>) {
        self.replay.has_taken_chances |= effect.doubt != Doubt::None;
        if effect.doubt == Doubt::Unknown {
            self.replay.undecided.push(logged.index);
        }
    }

    /// Applies an entry while the backend has revisions left. Where the outcome is in doubt, the backend decides.
    fn compare(&mut self, logged: &Logged<'a>, envelope: &Envelope<'a>, effect: Effect<'a>) -> Effect<'a> {
        let (history, stored) = (self.guide.history, self.replay.state.keys.ahead());
        let logged_at = |position: usize| effect.rows.get(history.rows()[position].revision().sub as usize);
        let agrees = stored.clone().all(|position| logged_at(position) == Some(&history.row(position)));
        let is_in_doubt =
            effect.doubt != Doubt::None || (self.guide.has_holes && self.replay.origin != Origin::Beginning);
        if stored.is_empty() {
            self.note_guess(logged, &effect);
        }
        if agrees || (effect.rows.is_empty() && !is_in_doubt) {
            self.commit(logged, &effect, stored, agrees);
            return effect;
        }

        let could = stored.clone().all(|position| could_write(&envelope.request, history, position));
        let next = self.replay.state.keys.revision() + 1;
        let is_complete = next > self.guide.records.compacted();
        if effect.rows.is_empty() && !could {
            return effect;
        }
        let may_be_skipped = is_in_doubt || (self.guide.follows_drift && is_complete);
        if may_be_skipped && (effect.rows.is_empty() || !could) && self.has_later_writer(logged.index, next) {
            let Some(first) = effect.rows.first() else { return effect };
            if !is_in_doubt {
                self.replay.discrepancies.push(Discrepancy::Skipped { index: logged.index, logged: *first });
                self.replay.has_drifted = true;
            }
            return Effect::refused(Refusal::NoTrace, effect.doubt);
        }
        if is_in_doubt && could && is_complete {
            let adopted = Effect {
                rows: stored.clone().map(|position| history.row(position)).collect(),
                refusal: None,
                ..effect
            };
            self.commit(logged, &adopted, stored, true);
            return adopted;
        }
        let resembles = stored.clone().all(|position| {
            let row = history.row(position);
            logged_at(position).is_some_and(|other| {
                other.key == row.key || (other.value == row.value && other.key.len() == row.key.len())
            })
        });
        if !resembles && !effect.rows.is_empty() {
            self.replay.has_drifted = true;
            if self.guide.follows_drift && is_complete && self.pass_foreign_revisions(envelope, next) {
                let (envelope, effect) = self.replay.state.preview(logged);
                return self.compare(logged, &envelope, effect);
            }
        }
        self.replay.has_taken_chances |= is_in_doubt;
        self.commit(logged, &effect, stored, false);
        effect
    }

    /// Moves to the next revision with the effect's rows, keeping the stored ones that equal them.
    fn commit(&mut self, logged: &Logged<'a>, effect: &Effect<'a>, stored: Range<usize>, agrees: bool) {
        let Some(revision) = effect.rows.first().map(|row| row.revision.main) else { return };
        let (history, replay, index) = (self.guide.history, &mut self.replay, logged.index);
        let mut stored = stored.peekable();
        for row in &effect.rows {
            match stored.next_if(|position| history.rows()[*position].revision() == row.revision) {
                Some(position) if agrees || history.row(position) == *row => drop(replay.verified.insert(position)),
                other => {
                    if let Some(position) = other {
                        replay.discrepancies.push(Discrepancy::Differs { index, position, logged: *row });
                        replay.state.keys.reject(position);
                    }
                    replay.state.keys.add(*row, index);
                }
            }
        }
        for position in stored {
            replay.discrepancies.push(Discrepancy::Unexplained { position });
            replay.state.keys.reject(position);
        }
        replay.state.keys.adopt_up_to(revision);
        if revision == self.top {
            replay.last_stored_write = Some(index);
        }
    }

    /// Whether an entry after `index` wrote `revision`: it has to come before the one that wrote the revision after.
    fn has_later_writer(&mut self, index: u64, revision: i64) -> bool {
        if let Some((_, Some(writer))) =
            self.writer.filter(|(known, writer)| *known == revision && *writer > Some(index))
        {
            return writer > index;
        }
        let history = self.guide.history;
        let writes = |request: &Request<'_>, revision| {
            let mut positions = history.positions_of(revision).peekable();
            positions.peek().is_some() && positions.all(|position| could_write(request, history, position))
        };
        let applied = self.guide.records.consistent_index;
        let last = if index <= applied { applied.min(self.end) } else { self.end };
        let mut writer = None;
        for later in self.log.entries(index.saturating_add(1)..=last).filter(|later| later.topic.may_write_rows()) {
            let request = later.request().unwrap_or_default().request;
            if writes(&request, revision) {
                writer = Some(later.index);
            }
            self.search_budget = self.search_budget.saturating_sub(1);
            if writer.is_some() || self.search_budget == 0 || writes(&request, revision.saturating_add(1)) {
                break;
            }
        }
        self.writer = Some((revision, writer));
        writer.is_some()
    }

    /// If the entry wrote a later revision than `next`, takes the ones before that as they are.
    fn pass_foreign_revisions(&mut self, envelope: &Envelope<'a>, next: i64) -> bool {
        let history = self.guide.history;
        let ahead = history.end_of(next)..history.end_of(next.saturating_add(FOREIGN_REVISIONS));
        let affordable = ahead.take(self.search_budget.try_into().unwrap_or(usize::MAX));
        let mut firsts = affordable
            .inspect(|_| self.search_budget -= 1)
            .filter(|position| history.rows()[*position].revision().sub == 0);
        let Some(own) = firsts.find(|position| could_write(&envelope.request, history, *position)) else {
            return false;
        };
        let foreign = self.replay.state.keys.cursor()..own;
        self.replay.discrepancies.extend(foreign.map(|position| Discrepancy::Unexplained { position }));
        self.replay.state.keys.adopt_up_to(history.rows()[own].main() - 1);
        // Once is enough for one entry: whatever still differs then is reported as such.
        self.search_budget /= 2;
        true
    }

    fn finish(self) -> Replay<'a> {
        let Self { mut replay, guide, top, .. } = self;
        let (keys, compacted) = (&replay.state.keys, guide.records.compacted());
        let is_due = |row: &Row<'_>| {
            row.revision.main <= top
                && (row.revision.main > compacted || !row.tombstone)
                && keys.outlasts(row, compacted)
        };
        let missing =
            keys.written().iter().filter(|(row, _)| is_due(row) && guide.history.position_of(row.revision).is_none());
        // A log that ends under the compaction point cannot say which of its rows were superseded.
        if keys.revision() >= compacted {
            replay.discrepancies.extend(missing.map(|&(logged, index)| Discrepancy::RowMissing { index, logged }));
        }
        replay.beyond = keys.cursor()..guide.history.rows().len();
        replay
    }
}
