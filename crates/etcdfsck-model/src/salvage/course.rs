//! Finds the revision at which each run of entries begins, and replays the runs in order.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use etcdfsck_format::request::{Operation, Request};

use super::coverage::Coverage;
use super::pins::Pin;
use super::requests::Citation;
use super::steer::{Course, Footing, Ledger, Scene, Steer, Trouble, Turns};
use crate::Version;
use crate::backend::Records;
use crate::log::Logged;
use crate::replay::align::{Anchor, state_before};
use crate::replay::{Guide, Keyspace, State};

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
    pub version: Version,
}

#[derive(Clone, Copy)]
struct Start {
    revision: i64,
    footing: Footing,
}

impl<'s> Navigator<'s> {
    /// Where the count goes wrong, the guess is turned that mends it best, and the replay is made again.
    pub fn replay(&self) -> Replayed<'s> {
        let starts: Vec<_> = self.scene.evidence.requests.runs.iter().map(|run| self.find_start(run)).collect();
        let mut done = self.replay_turning(&starts, Turns::default());
        for _ in 0..ROUNDS {
            let mut turns = done.ledger.turns.clone();
            for trouble in done.ledger.troubles.iter().take(TROUBLES) {
                let culprits = self.culprits(trouble, &done.ledger.turns);
                if std::env::var("DBG").is_ok() {
                    eprintln!(
                        "DBG trouble at {} suspects {:?} -> {:?}",
                        trouble.index,
                        trouble.suspects.iter().map(|p| p.index).collect::<Vec<_>>(),
                        culprits
                    );
                } // DBG
                // A wrong turn costs least where it loses no value.
                let puts_nothing = |index: &&u64| self.scene.log.entry(**index).is_some_and(|it| !puts_a_key(&it));
                turns.turned.extend(culprits.iter().find(puts_nothing).or(culprits.last()));
                turns.suspected.extend(culprits);
            }
            if turns == done.ledger.turns {
                break;
            }
            let again = self.replay_turning(&starts, turns);
            if again.ledger.score() <= done.ledger.score() {
                break;
            }
            done = again;
        }
        done
    }

    /// The guesses of which each, taken the other way, agrees best with what follows.
    fn culprits(&self, trouble: &Trouble, turns: &Turns) -> Vec<u64> {
        let runs = &self.scene.evidence.requests.runs;
        let Some(first) = trouble.suspects.first() else { return Vec::new() };
        let end = runs.iter().find(|run| run.contains(&first.index)).map_or(first.index, |run| *run.end());
        let (rest, last) = (first.index..=end, trouble.index.saturating_add(TRIAL_ENTRIES).min(end));
        let blank = self.state_before(&rest);
        let as_it_is = self.trial(&rest, first.revision, last, &blank, turns.clone()).score();
        let (mut best, mut culprits) = (as_it_is + 1, Vec::new());
        for suspect in &trouble.suspects {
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
            if std::env::var("DBG").is_ok() {
                eprintln!(
                    "DBG run {:?} start {} ceil {} {:?} blind {} pins {} hints {}",
                    course.run,
                    course.start,
                    course.ceiling,
                    course.footing,
                    course.blind_until,
                    self.scene.pins.sure_in(run).len(),
                    self.scene.pins.hints_in(run).len()
                );
            } // DBG
            done = self.follow(course, done);
            if std::env::var("DBG").is_ok() {
                eprintln!(
                    "DBG  end {} agree {} clash {} strain {} doubted {}",
                    done.state.keys.revision(),
                    done.ledger.agreements,
                    done.ledger.clashes,
                    done.ledger.strains,
                    done.ledger.doubted.len()
                );
            } // DBG
        }
        if done.state.index < self.records.consistent_index {
            let keys = done.state.keys;
            done.state = State::at(&evidence.history, self.records, 1, self.version);
            done.state.keys = keys;
        }
        done
    }

    fn follow(&self, course: Course, mut done: Replayed<'s>) -> Replayed<'s> {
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
        done.has_firm_end = footing != Footing::Loose;
        if done.has_firm_end {
            let revisions = start.saturating_add(1)..=done.state.keys.revision();
            done.covered.add_revisions(revisions.clone());
            done.logged.push(revisions);
        }
        done
    }

    /// With the leases, alarms and users as they were before a run, and no rows.
    fn state_before(&self, run: &RangeInclusive<u64>) -> State<'s> {
        let (history, records) = (&self.scene.evidence.history, self.records);
        let mut state = if self.has_records && *run.start() <= records.consistent_index.saturating_add(1) {
            let guide = Guide { history, records, version: self.version, has_holes: true, follows_drift: false };
            state_before(self.scene.log, &guide, Anchor { index: *run.start(), revision: 2 })
        } else {
            State::at(history, records, 1, self.version)
        };
        state.keys = Keyspace::new(history, 1, 0);
        state
    }

    fn course(&self, run: &RangeInclusive<u64>, found: Option<Start>, mut ceiling: i64, done: &Replayed<'s>) -> Course {
        let (evidence, floor) = (self.scene.evidence, done.state.keys.revision());
        let Start { revision: start, footing } = match found.filter(|start| (floor..=ceiling).contains(&start.revision))
        {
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
                    None => done
                        .covered
                        .holes(ceiling)
                        .last()
                        .filter(|hole| *hole.end() > floor)
                        .map_or(ceiling, |hole| floor.max(hole.start() - 1)),
                };
                Start { revision, footing: Footing::Loose }
            }
        };
        self.course_from(run, Start { revision: start, footing }, ceiling, &done.covered)
    }

    fn course_from(&self, run: &RangeInclusive<u64>, start: Start, ceiling: i64, covered: &Coverage) -> Course {
        let (evidence, applied) = (self.scene.evidence, self.records.consistent_index);
        let blind_until = match start.footing {
            Footing::Loose => start.revision,
            _ if start.revision <= 1 => 0,
            // What a key was before its first change in the run has been compacted away.
            _ if evidence.compacted > start.revision => start.revision,
            _ => covered.holes(start.revision).last().map_or(0, |hole| *hole.end()),
        };
        let way_to_records = applied.min(*run.end()).saturating_add(1)..=applied.max(*run.start() - 1);
        let has_leases = self.has_leases && evidence.requests.gaps(way_to_records).is_empty();
        Course { run: run.clone(), start: start.revision, ceiling, footing: start.footing, blind_until, has_leases }
    }

    fn last_cited(&self, run: &RangeInclusive<u64>) -> i64 {
        let mut last = 0;
        for logged in self.scene.log.entries(run.clone()) {
            if let Request::Txn(txn) = logged.request().unwrap_or_default().request {
                last = txn.compares.iter().filter_map(Citation::of).map(|it| it.revision).fold(last, i64::max);
            }
        }
        // No store gets this far; a guard that cites it was meant to fail.
        last.min(i64::MAX / 2)
    }

    /// Tries the starts that pins, guards and commits propose, and takes the one that agrees with most of them.
    fn find_start(&self, run: &RangeInclusive<u64>) -> Option<Start> {
        let Scene { evidence, pins, .. } = self.scene;
        if *run.start() == 1 && super::begins_empty(self.scene.log, evidence) {
            return Some(Start { revision: 1, footing: Footing::Exact });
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
        let trials = proposed.range(1..).map(|start| (*start, self.trial(run, *start, last, &blank, Turns::default())));
        let abuts = |start: i64| {
            marks.clone().any(|mark| mark.is_trusted && (mark.index + 1, mark.revision) == (*run.start(), start))
        };
        let (revision, best) = trials.max_by_key(|(start, ledger)| (ledger.score(), abuts(*start), -start))?;

        let has_anchor = !pins.sure_in(run).is_empty() || marks.clone().any(|mark| mark.is_trusted);
        let footing = match (best.agreements, best.clashes) {
            (_, 0) if abuts(revision) => Footing::Exact,
            (1.., 0) if has_anchor => Footing::Inferred,
            (agreements @ 2.., clashes) if agreements > 4 * clashes => Footing::Inferred,
            (0, _) if pins.sure_in(run).is_empty() => return None,
            _ => Footing::Loose,
        };
        Some(Start { revision, footing })
    }

    fn try_from(&self, run: &RangeInclusive<u64>, revision: i64, blank: &State<'s>, turns: Turns) -> Steer<'s> {
        let (evidence, start) = (self.scene.evidence, Start { revision, footing: Footing::Inferred });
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

fn puts_a_key(logged: &Logged<'_>) -> bool {
    let mut has_put = false;
    logged.request().unwrap_or_default().request.for_each_operation(|it| has_put |= matches!(it, Operation::Put(_)));
    has_put
}
