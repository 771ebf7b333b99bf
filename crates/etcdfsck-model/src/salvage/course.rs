//! Finds the revision at which each run of entries begins, and replays the runs in order.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use etcdfsck_format::request::Operation;

use super::coverage::Coverage;
use super::ledger::{Ledger, Trouble, Turns};
use super::pins::{Pin, citations};
use super::steer::{Course, Footing, Scene, Steer};
use crate::Version;
use crate::backend::Records;
use crate::replay::align::{Anchor, state_before};
use crate::replay::{Keyspace, State, StoredState};

/// Of each kind, how many ties between an entry and a revision propose starts.
const LEADS: usize = 4;
/// How many of the entries before a tie may have written nothing, for the start still to be proposed.
const IDLE_ENTRIES: i64 = 32;
/// How far past its first tie a start is tried.
const TRIAL_ENTRIES: u64 = 96;
/// Beyond so many entries before the first tie, few starts can be tried.
const LONG_WAY: i64 = 512;
/// How often the replay is made again, and for how many wrong counts each time.
const ROUNDS: usize = 16;
const TROUBLES: usize = 32;
/// How many turns are reconsidered, and what each has to gain in [`Ledger::score`].
const SECOND_THOUGHTS: usize = 4;
const COST_OF_A_VALUE: i64 = 5;

pub(super) struct Replayed<'s> {
    pub state: State<'s>,
    pub ledger: Ledger<'s>,
    /// The revisions that each run took, of those whose place is known.
    pub logged: Vec<RangeInclusive<i64>>,
    /// What the pages and those runs cover together.
    pub covered: Coverage,
    /// Whether the place of the last run is known.
    pub has_firm_end: bool,
}

/// Replays a log around the leases, users and alarms of one commit.
#[derive(Clone, Copy)]
pub(super) struct Navigator<'s> {
    pub scene: Scene<'s>,
    pub records: &'s Records,
    pub has_records: bool,
    /// Whether the records have every lease of their moment.
    pub has_leases: bool,
    /// Whether the store was empty before the first entry.
    pub begins_empty: bool,
    pub version: Version,
}

#[derive(Clone, Copy)]
struct Start {
    revision: i64,
    footing: Footing,
    /// How much later it may lie, going by starts that agree almost as well.
    slack: i64,
}

/// How well the first entries of a run agree with the evidence from one start.
struct Trial {
    start: i64,
    score: i64,
    agreements: usize,
    clashes: usize,
    troubles: usize,
}

impl Trial {
    fn of(start: i64, ledger: &Ledger<'_>) -> Self {
        let Ledger { agreements, clashes, strains, .. } = *ledger;
        Self { start, score: ledger.score(), agreements, clashes, troubles: clashes + strains }
    }
}

impl Start {
    fn at(revision: i64, footing: Footing) -> Self {
        Self { revision, footing, slack: 0 }
    }
}

impl<'s> Navigator<'s> {
    pub fn replay(&self) -> Replayed<'s> {
        let starts: Vec<_> = self.scene.evidence.requests.runs.iter().map(|run| self.find_start(run)).collect();
        let mut done = self.mend(&starts, Turns::default(), &[]);
        // Two wrong guesses can make a third look like the culprit, so each turn that costs a value is tried without.
        let costly: Vec<_> = done.ledger.turns.turned.iter().copied().filter(|index| self.puts_a_key(*index)).collect();
        let mut spared = Vec::new();
        for index in costly.into_iter().take(SECOND_THOUGHTS) {
            spared.push(index);
            let mut turns = done.ledger.turns.clone();
            turns.turned.remove(&index);
            let again = self.mend(&starts, turns, &spared);
            if self.merit(&again.ledger) >= self.merit(&done.ledger) {
                done = again;
            }
        }
        done
    }

    /// Where the count goes wrong, the guess is turned that mends it best, and the replay is made again.
    fn mend(&self, starts: &[Option<Start>], turns: Turns, spared: &[u64]) -> Replayed<'s> {
        let mut done = self.replay_turning(starts, turns);
        for _ in 0..ROUNDS {
            let mut turns = done.ledger.turns.clone();
            for trouble in done.ledger.troubles.iter().take(TROUBLES) {
                let culprits = self.culprits(trouble, &done.ledger.turns, spared);
                // A wrong turn costs least where it loses no value.
                turns.turned.extend(culprits.iter().find(|index| !self.puts_a_key(**index)).or(culprits.last()));
                turns.suspected.extend(culprits);
            }
            if turns == done.ledger.turns {
                break;
            }
            let again = self.replay_turning(starts, turns);
            if again.ledger.score() <= done.ledger.score() {
                break;
            }
            done = again;
        }
        done
    }

    /// One guard that agrees by chance does not make up for a value.
    fn merit(&self, ledger: &Ledger<'_>) -> i64 {
        ledger.score()
            - COST_OF_A_VALUE * ledger.turns.turned.iter().filter(|index| self.puts_a_key(**index)).count() as i64
    }

    fn puts_a_key(&self, index: u64) -> bool {
        let mut has_put = false;
        if let Some(logged) = self.scene.log.entry(index) {
            let request = logged.request().unwrap_or_default().request;
            request.for_each_operation(|operation| has_put |= matches!(operation, Operation::Put(_)));
        }
        has_put
    }

    /// The guesses of which each, taken the other way, agrees best with what follows.
    fn culprits(&self, trouble: &Trouble, turns: &Turns, spared: &[u64]) -> Vec<u64> {
        let runs = &self.scene.evidence.requests.runs;
        let Some(first) = trouble.suspects.first() else { return Vec::new() };
        let end = runs.iter().find(|run| run.contains(&first.index)).map_or(first.index, |run| *run.end());
        let (rest, last) = (first.index..=end, trouble.index.saturating_add(TRIAL_ENTRIES).min(end));
        let blank = self.state_before(&rest);
        let as_it_is = self.trial(&rest, first.revision, last, &blank, turns.clone()).score();
        let (mut best, mut culprits) = (as_it_is + 1, Vec::new());
        for suspect in trouble.suspects.iter().filter(|suspect| !spared.contains(&suspect.index)) {
            let mut turns = turns.clone();
            turns.turned.insert(suspect.index);
            let score = self.trial(&rest, first.revision, last, &blank, turns).score();
            if score > best {
                (best, culprits) = (score, Vec::new());
            }
            culprits.extend((score == best).then_some(suspect.index));
        }
        culprits
    }

    fn replay_turning(&self, starts: &[Option<Start>], turns: Turns) -> Replayed<'s> {
        let evidence = self.scene.evidence;
        let runs = &evidence.requests.runs;
        let mut state = State::at(&evidence.history, self.records, 1, self.version);
        state.keys = Keyspace::new(&evidence.history, 1, 0);
        let (ledger, covered) = (Ledger::turning(turns), evidence.covered.clone());
        let mut done = Replayed { state, ledger, logged: Vec::new(), covered, has_firm_end: false };
        for (number, run) in runs.iter().enumerate() {
            let mut later = starts[number + 1..].iter().flatten().filter(|start| start.footing != Footing::Loose);
            let ceiling = later.next().map_or(i64::MAX, |start| start.revision);
            let course = self.course(run, starts[number], ceiling, &done);
            done = self.follow(course, starts[number].map_or(0, |start| start.slack), done);
        }
        if done.state.index < self.records.consistent_index {
            let keys = done.state.keys;
            done.state = State::at(&evidence.history, self.records, 1, self.version);
            done.state.keys = keys;
        }
        done
    }

    fn follow(&self, course: Course, slack: i64, mut done: Replayed<'s>) -> Replayed<'s> {
        let (run, applied) = (course.run.clone(), self.records.consistent_index);
        // After a gap, the commit's records are the better guide if it lies ahead or within the gap.
        if done.state.index <= applied {
            let keys = done.state.keys;
            done.state = self.state_before(&run);
            done.state.keys = keys;
        }
        let (start, footing) = (course.start, course.footing);
        let mut steer = Steer::new(self.scene, course, done.state, done.ledger);
        for logged in self.scene.log.entries(run) {
            steer.step(&logged);
            if logged.index == applied && self.has_records {
                steer.state.replace_guesses(self.records);
            }
        }
        (done.state, done.ledger) = steer.finish();
        let slack = slack.max(std::mem::take(&mut done.ledger.slack));
        done.has_firm_end = footing != Footing::Loose;
        if done.has_firm_end {
            let revisions = start.saturating_add(slack).saturating_add(1)..=done.state.keys.revision();
            done.covered.add_revisions(revisions.clone());
            done.logged.push(revisions);
        }
        done
    }

    /// With the leases, alarms and users as they were before a run, and no rows.
    fn state_before(&self, run: &RangeInclusive<u64>) -> State<'s> {
        let (history, records) = (&self.scene.evidence.history, self.records);
        let mut state = if *run.start() == 1 && self.begins_empty {
            State::at(history, &super::empty_records(), 1, self.version)
        } else if self.has_records && *run.start() <= records.consistent_index.saturating_add(1) {
            let stored = StoredState { history, records, version: self.version, has_holes: true, follows_drift: false };
            state_before(self.scene.log, &stored, Anchor { index: *run.start(), revision: 2 })
        } else {
            State::at(history, records, 1, self.version)
        };
        state.keys = Keyspace::new(history, 1, 0);
        state
    }

    fn course(&self, run: &RangeInclusive<u64>, found: Option<Start>, mut ceiling: i64, done: &Replayed<'s>) -> Course {
        let (evidence, floor) = (self.scene.evidence, done.state.keys.revision());
        let start = match found.filter(|start| (floor..=ceiling).contains(&start.revision)) {
            Some(start) if start.footing != Footing::Loose => start,
            unsure => {
                let later_marks = evidence.marks.iter().filter(|mark| mark.is_trusted && mark.index >= *run.end());
                ceiling = later_marks.map(|mark| mark.revision).fold(ceiling, i64::min).max(floor);
                let revision = match unsure {
                    Some(start) => start.revision.min(ceiling),
                    None if ceiling == i64::MAX => {
                        floor.max(evidence.top()).max(evidence.compacted).max(self.last_cited(run))
                    }
                    // Its writes are of use only in a hole.
                    None => {
                        let holes = done.covered.holes(ceiling).into_iter().filter(|hole| *hole.end() > floor);
                        let room = holes.map(|hole| floor.max(hole.start() - 1)..*hole.end());
                        room.max_by_key(|room| room.end - room.start).map_or(ceiling, |room| room.start)
                    }
                };
                Start::at(revision, Footing::Loose)
            }
        };
        self.course_from(run, start, ceiling, &done.covered)
    }

    fn course_from(&self, run: &RangeInclusive<u64>, start: Start, ceiling: i64, covered: &Coverage) -> Course {
        let (evidence, applied) = (self.scene.evidence, self.records.consistent_index);
        let last_hole = match start.footing {
            Footing::Loose => start.revision,
            _ => covered.holes(start.revision).last().map_or(0, |hole| *hole.end()),
        };
        // What a key was before its first change in the run has been compacted away.
        let is_compacted = start.revision > 1 && evidence.compacted > start.revision;
        let blind_until = if is_compacted { start.revision } else { last_hole };
        // A guess in the part that no page covers may have hidden a key, too.
        let is_sure_by_then = covered.has(start.revision.saturating_add(1)..=evidence.compacted);
        let last_hole = if is_sure_by_then { last_hole } else { blind_until };
        let way_to_records = applied.min(*run.end()).saturating_add(1)..=applied.max(*run.start() - 1);
        let has_leases = (*run.start() == 1 && self.begins_empty)
            || (self.has_leases && evidence.requests.gaps(way_to_records).is_empty());
        Course {
            run: run.clone(),
            start: start.revision,
            ceiling,
            footing: start.footing,
            blind_until,
            last_hole,
            has_leases,
        }
    }

    fn last_cited(&self, run: &RangeInclusive<u64>) -> i64 {
        let mut last = 0;
        for logged in self.scene.log.entries(run.clone()) {
            for cited in citations(&logged.request().unwrap_or_default().request) {
                last = last.max(cited.revision);
            }
        }
        // No store gets this far; a guard that cites it was meant to fail.
        last.min(i64::MAX / 2)
    }

    /// Tries the starts that pins, guards and commits propose, and takes the one that agrees with most of them.
    fn find_start(&self, run: &RangeInclusive<u64>) -> Option<Start> {
        let Scene { evidence, pins, .. } = self.scene;
        if *run.start() == 1 && self.begins_empty {
            return Some(Start::at(1, Footing::Exact));
        }
        let marks = evidence.marks.iter().filter(|mark| (*run.start() - 1..=*run.end()).contains(&mark.index));
        let after_marks = marks
            .clone()
            .map(|mark| Pin { index: mark.index.saturating_add(1), revision: mark.revision.saturating_add(1) });
        let mut leads: Vec<Pin> = pins.sure_in(run).iter().take(LEADS).copied().collect();
        leads.extend(pins.hints_in(run).iter().take(LEADS).copied().chain(after_marks.take(LEADS)));
        let way_to = |lead: &Pin| evidence.requests.writes_between(*run.start(), lead.index);
        let shortest = leads.iter().map(way_to).min()?;
        leads.retain(|lead| way_to(lead) <= shortest.saturating_add(LONG_WAY));
        let last = leads.iter().map(|lead| lead.index).max()?.saturating_add(TRIAL_ENTRIES).min(*run.end());

        let blank = self.state_before(run);
        let mut proposed = BTreeSet::new();
        for lead in &leads {
            let (way, latest) = (way_to(lead), lead.revision - 1);
            let earliest = latest - way;
            if way > IDLE_ENTRIES {
                // What the entries on the way take from the earliest start is about what they take from the right one.
                let taken = self.count_revisions(run, earliest.max(1), lead.index, &blank);
                let spread = if way > LONG_WAY { 2 } else { IDLE_ENTRIES / 2 };
                proposed.extend(
                    (latest - taken - spread).max(earliest)..=(latest - taken).saturating_add(spread).min(latest),
                );
            }
            proposed
                .extend(earliest..=earliest.saturating_add(if way > LONG_WAY { 0 } else { IDLE_ENTRIES }).min(latest));
        }
        let abuts = |start: i64| {
            marks.clone().any(|mark| mark.is_trusted && (mark.index + 1, mark.revision) == (*run.start(), start))
        };
        // From an earlier start the run cannot reach its first pin. A replay would jump there, and could still score well.
        if let Some(pin) = pins.sure_in(run).first() {
            let earliest = pin.revision - 1 - way_to(pin);
            if proposed.last().is_some_and(|latest| *latest >= earliest) {
                proposed.retain(|start| *start >= earliest || abuts(*start));
            }
        }
        let trials = proposed.range(1..).map(|start| (*start, self.trial(run, *start, last, &blank, Turns::default())));
        let trials: Vec<_> = trials.map(|(start, ledger)| Trial::of(start, &ledger)).collect();
        let best = trials.iter().max_by_key(|trial| (trial.score, abuts(trial.start), -trial.start))?;
        let revision = best.start;
        // A guard can agree with a wrong count by chance.
        let is_rival = |trial: &&Trial| trial.troubles <= best.troubles && trial.agreements + 1 >= best.agreements;
        let rival = trials.iter().filter(is_rival).map(|trial| trial.start).max().unwrap_or(revision);

        let has_anchor = !pins.sure_in(run).is_empty() || marks.clone().any(|mark| mark.is_trusted);
        let footing = match (best.agreements, best.clashes) {
            (_, 0) if abuts(revision) => Footing::Exact,
            (1.., 0) if has_anchor => Footing::Inferred,
            (agreements @ 2.., clashes) if agreements > 4 * clashes => Footing::Inferred,
            (0, _) if pins.sure_in(run).is_empty() => return None,
            (agreements, clashes) if clashes > agreements => return None,
            _ => Footing::Loose,
        };
        Some(Start { revision, footing, slack: if footing == Footing::Exact { 0 } else { rival - revision } })
    }

    fn try_from(&self, run: &RangeInclusive<u64>, revision: i64, blank: &State<'s>, turns: Turns) -> Steer<'s> {
        let (evidence, start) = (self.scene.evidence, Start::at(revision, Footing::Inferred));
        let course = self.course_from(run, start, i64::MAX, &evidence.covered);
        let mut state = blank.clone();
        state.keys = Keyspace::new(&evidence.history, revision, 0);
        Steer::new(self.scene, course, state, Ledger::for_trial(turns))
    }

    fn trial(&self, run: &RangeInclusive<u64>, start: i64, last: u64, blank: &State<'s>, turns: Turns) -> Ledger<'s> {
        let mut steer = self.try_from(run, start, blank, turns);
        for logged in self.scene.log.entries(*run.start()..=last) {
            steer.step(&logged);
        }
        steer.finish().1
    }

    /// How many revisions the entries before `end` take, going by the entries alone.
    fn count_revisions(&self, run: &RangeInclusive<u64>, start: i64, end: u64, blank: &State<'s>) -> i64 {
        let mut steer = self.try_from(run, start, blank, Turns::default());
        let mut taken = 0;
        for logged in self.scene.log.entries(*run.start()..=end - 1) {
            taken += i64::from(steer.would_write(&logged));
            steer.step(&logged);
        }
        taken
    }
}
