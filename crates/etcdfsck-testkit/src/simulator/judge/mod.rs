//! Holds what a member serves against what it had acknowledged. No I/O.

mod difference;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::difference::Difference;
use super::evidence::Evidence;
use super::history::{Change, History, Record, Row, Version};
use super::reading::{Content, ReadRow, Reading};
use super::remains::Remains;
use super::tool::Loss;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    FalseAlarm,
    Missed,
    Silent,
    Unnamed,
    Avoidable,
    Mixed,
    Diverged,
    Down,
    Crash,
}

/// What the tool said about the directory that was read.
#[derive(Clone, Copy, Debug)]
pub enum Claim<'a> {
    /// `check` passed it as it is.
    Sound,
    /// It was repaired without consent.
    Lossless,
    Loses(&'a [Loss]),
}

#[derive(Debug, Default)]
pub struct Judgement {
    /// Each with the keys concerned, or with what happened.
    pub failures: BTreeMap<Failure, Vec<String>>,
    /// Keys and records that differ, the traceless included.
    pub wrong: usize,
    /// Unnamed differences of which no file given shows anything.
    pub traceless: usize,
    /// Keys that are back, and named, whose delete has left the log.
    pub ghosts: usize,
    /// Keys that a loss names, though they are right.
    pub blamed: usize,
}

impl Judgement {
    pub fn fail(&mut self, failure: Failure, what: impl Into<String>) {
        self.failures.entry(failure).or_default().push(what.into());
    }

    fn failure_count(&self) -> usize {
        self.failures.values().map(Vec::len).sum()
    }
}

pub struct Judge<'a> {
    pub history: &'a History,
    pub evidence: &'a Evidence,
    pub reading: &'a Reading,
    pub claim: Claim<'a>,
}

struct WrongKey<'a> {
    key: &'a str,
    /// Its last change up to the state.
    change: Option<&'a Version<Row>>,
    due: Option<&'a Row>,
    found: Option<&'a ReadRow>,
    difference: Difference,
}

impl Judge<'_> {
    /// Judges against the nearest state. A result with only some of the writes after a hole in the log lies between
    /// states, so after a loss the state with the fewest failures counts.
    pub fn judge(&self) -> Judgement {
        let mut best = self.against(self.nearest_state());
        if matches!(self.claim, Claim::Loses(_)) {
            for state in self.evidence.states.clone() {
                if best.failures.is_empty() {
                    break;
                }
                let other = self.against(state);
                if other.failure_count() < best.failure_count() {
                    best = other;
                }
            }
        }
        best
    }

    /// The oldest of the states with the fewest differences. Each step moves the distance only by what it changes.
    fn nearest_state(&self) -> usize {
        let first = match self.claim {
            Claim::Sound | Claim::Lossless => self.evidence.oldest_lossless_state,
            Claim::Loses(_) => *self.evidence.states.start(),
        };
        let last = *self.evidence.states.end();
        let (mut nearest, mut least, mut distance) = (first, 0, 0);
        for step in first..last {
            for change in &self.history.steps[step].changes {
                distance += i64::from(self.is_right(change, step)) - i64::from(self.is_right(change, step + 1));
            }
            if distance < least {
                (nearest, least) = (step + 1, distance);
            }
        }
        nearest
    }

    /// Whether the key or record that `change` touches is read as it is in `state`.
    fn is_right(&self, change: &Change, state: usize) -> bool {
        match change {
            Change::Put { key, .. } | Change::Delete { key } => {
                Difference::between(self.history.keys[key].after(state), self.reading.keys.get(key)).is_none()
            }
            Change::Set { record, .. } | Change::Remove { record } => {
                self.history.records[record].after(state) == self.reading.records.get(record)
            }
        }
    }

    fn against(&self, state: usize) -> Judgement {
        let mut judgement = Judgement::default();
        let listed: BTreeSet<_> = self.losses().iter().flat_map(|loss| &loss.keys).map(|key| key.text()).collect();
        for (key, timeline) in &self.history.keys {
            self.judge_key(key, timeline.version_after(state), listed.contains(key), &mut judgement);
        }
        for key in self.reading.keys.keys().filter(|key| !self.history.keys.contains_key(*key)) {
            self.judge_key(key, None, listed.contains(key), &mut judgement);
        }
        for record in self.history.records.keys().chain(self.reading.records.keys()).collect::<BTreeSet<_>>() {
            let version = self.history.records.get(record).and_then(|timeline| timeline.version_after(state));
            self.judge_record(record, version, &mut judgement);
        }
        judgement
    }

    fn judge_key(&self, key: &str, change: Option<&Version<Row>>, is_listed: bool, judgement: &mut Judgement) {
        let due = change.and_then(|change| change.content.as_ref());
        let found = self.reading.keys.get(key);
        let is_named = is_listed || change.is_some_and(|change| self.names_revision_of(change.step));
        let Some(difference) = Difference::between(due, found) else {
            judgement.blamed += usize::from(is_listed || is_named && due.is_some());
            return;
        };
        judgement.wrong += 1;
        let wrong = WrongKey { key, change, due, found, difference };
        if self.is_traceless(&wrong) {
            judgement.traceless += usize::from(!is_named);
            return;
        }

        let label = self.describe(&wrong);
        match self.claim {
            Claim::Sound => return judgement.fail(Failure::Missed, label),
            Claim::Lossless => judgement.fail(Failure::Silent, &label),
            // After a loss nobody may know how often a key was written, or at which revision.
            Claim::Loses(_) if difference == Difference::Numbers => {}
            Claim::Loses(_) if !is_named => judgement.fail(Failure::Unnamed, &label),
            Claim::Loses(_) => {
                let is_ghost = difference == Difference::Extra && change.is_some() && !self.is_logged(change);
                judgement.ghosts += usize::from(is_ghost);
            }
        }
        if self.is_avoidable(&wrong) {
            judgement.fail(Failure::Avoidable, &label);
        }
        if let Some(ReadRow { content: Content::Whole(value), .. }) = found
            && self.evidence.forbidden.contains(value)
        {
            judgement.fail(Failure::Mixed, &label);
        }
        if self.evidence.has_peers {
            judgement.fail(Failure::Diverged, label);
        }
    }

    /// Whether the tool only passed on what the backend holds, and nothing in the files speaks against that.
    fn is_traceless(&self, wrong: &WrongKey<'_>) -> bool {
        if self.is_logged(wrong.change) {
            return false;
        }
        let has_copy = self.is_in(&self.evidence.copies, wrong);
        if let Some(ReadRow { content: Content::Torn(bytes), .. }) = wrong.found {
            // Only a broken tree is a reason to look at free pages.
            let has_spare = self.evidence.tree.is_none() && self.is_in(&self.evidence.backend, wrong);
            return self.evidence.backend.has_bytes(bytes) && !has_copy && !has_spare;
        }
        let (Some(tree), Some(change)) = (&self.evidence.tree, wrong.change) else { return false };
        let is_passed_on = tree.live.get(wrong.key) == wrong.found.map(|row| &row.stamps.mod_revision);
        let leaves_gap = self.history.steps[change.step].revision > tree.compacted;
        // A copy of a missing key proves nothing: the key might have been deleted, and the delete compacted.
        let is_contradicted = has_copy && wrong.found.is_some();
        is_passed_on && !leaves_gap && !is_contradicted && wrong.difference != Difference::Numbers
    }

    fn is_avoidable(&self, wrong: &WrongKey<'_>) -> bool {
        if self.is_from_later(wrong) {
            return false;
        }
        let is_logged = self.is_logged(wrong.change);
        let has_copy = is_logged || self.is_in(&self.evidence.copies, wrong);
        match wrong.difference {
            // Of two plausible copies in one file, nothing says which is the damaged one.
            Difference::Torn if wrong.found.is_some_and(|row| row.content.is_plausible()) => has_copy,
            Difference::Missing | Difference::OtherValue | Difference::Torn => {
                has_copy || self.is_in(&self.evidence.backend, wrong)
            }
            Difference::Extra => is_logged && !self.has_escaped_revoke(wrong),
            Difference::OtherLease => is_logged,
            Difference::Numbers => false,
        }
    }

    /// Whether a write after the state gave the key what it has, or deleted it.
    fn is_from_later(&self, wrong: &WrongKey<'_>) -> bool {
        let Some(timeline) = self.history.keys.get(wrong.key) else { return false };
        let steps = wrong.change.map_or(0, |change| change.step + 1)..*self.evidence.states.end();
        timeline.during(steps).any(|later| {
            matches!(Difference::between(later.content.as_ref(), wrong.found), None | Some(Difference::Numbers))
        })
    }

    /// A revoke does not name its keys, so it says nothing about an older row without that lease.
    fn has_escaped_revoke(&self, wrong: &WrongKey<'_>) -> bool {
        let (Some(change), Some(found)) = (wrong.change, wrong.found) else { return false };
        match self.history.steps[change.step].changes[..] {
            [Change::Remove { record: Record::Lease(revoked) }, ..] => found.stamps.lease != revoked,
            _ => false,
        }
    }

    /// A value that was put more than once does not show which write it is from.
    fn is_in(&self, remains: &Remains, wrong: &WrongKey<'_>) -> bool {
        wrong
            .due
            .is_some_and(|row| self.history.revision_of(row.value).is_some() && remains.holds(wrong.key, row.value))
    }

    fn describe(&self, wrong: &WrongKey<'_>) -> String {
        let truth = match wrong.change {
            Some(change) if wrong.due.is_some() => format!("put at {}", self.history.steps[change.step].revision),
            Some(change) => format!("deleted at {}", self.history.steps[change.step].revision),
            None => "not put by then".to_owned(),
        };
        let served = wrong.found.map_or(String::new(), |row| format!(", serves {}", row.stamps.mod_revision));
        format!("{} ({}: {truth}{served})", wrong.key, wrong.difference.name())
    }

    fn judge_record(&self, record: &Record, change: Option<&Version<String>>, judgement: &mut Judgement) {
        let due = change.and_then(|change| change.content.as_ref());
        if due == self.reading.records.get(record) {
            return;
        }
        judgement.wrong += 1;
        let label = format!("{record} ({})", if due.is_some() { "lost" } else { "extra" });
        let is_orphaning = match record {
            Record::Lease(id) => due.is_some() && self.reading.keys.values().any(|row| row.stamps.lease == *id),
            Record::User(_) | Record::Role(_) => false,
        };
        let has_trace = self.evidence.tree.is_none() || self.is_logged(change) || is_orphaning;
        match self.claim {
            Claim::Sound if !has_trace => judgement.traceless += 1,
            Claim::Sound => judgement.fail(Failure::Missed, label),
            Claim::Lossless => judgement.fail(Failure::Silent, label),
            Claim::Loses(losses) => {
                // A lease without keys just expires. A change that the log has lost is covered by that loss.
                let matters = is_orphaning || !matches!(record, Record::Lease(_));
                let is_past_log = change.is_some_and(|change| change.step >= self.evidence.logged.end);
                let is_named = losses.iter().any(|loss| loss.kind == "records") || self.names_entry_of(record);
                if matters && !is_past_log && !is_named {
                    judgement.fail(Failure::Unnamed, label);
                }
            }
        }
    }

    /// Any lost change will do: a grant to a user whose creation is lost fails in turn.
    fn names_entry_of(&self, record: &Record) -> bool {
        let Some(timeline) = self.history.records.get(record) else { return false };
        let ranges: Vec<_> = self.losses().iter().flat_map(|loss| &loss.entries).collect();
        timeline.during(0..*self.evidence.states.end()).any(|change| {
            let index = self.history.steps[change.step].index.cast_signed();
            ranges.iter().any(|range| (range.first..=range.last).contains(&index))
        })
    }

    fn is_logged<T>(&self, change: Option<&Version<T>>) -> bool {
        change.is_some_and(|change| self.evidence.logged.contains(&change.step))
    }

    fn names_revision_of(&self, step: usize) -> bool {
        let revision = self.history.steps[step].revision;
        self.losses()
            .iter()
            .flat_map(|loss| &loss.revisions)
            .any(|range| (range.first..=range.last).contains(&revision))
    }

    fn losses(&self) -> &[Loss] {
        match self.claim {
            Claim::Loses(losses) => losses,
            Claim::Sound | Claim::Lossless => &[],
        }
    }
}
