//! The state to show for a member that may be damaged, and what that state lacks.

use std::ops::RangeInclusive;

use etcdfsck_check::passes::log::{End, end_of};
use etcdfsck_check::words::{count, span};
use etcdfsck_format::mvcc::Revision;
use etcdfsck_model::Member;
use etcdfsck_model::log::{Fault, Scan};
use etcdfsck_model::replay::{Origin, State};
use etcdfsck_source::Kind;

/// Holes beyond this many are summed up in one sentence.
const HOLES_NAMED: usize = 5;

pub struct View<'a> {
    member: &'a Member<'a>,
    /// What etcd would serve after a restart; for a damaged backend, with the lost rows taken from the log.
    pub state: State<'a>,
    /// The stretches of history that neither the backend nor the log holds.
    holes: Vec<RangeInclusive<Revision>>,
    /// Whether the state owes nothing to the backend.
    is_from_log: bool,
}

impl<'a> View<'a> {
    pub fn of(member: &'a Member<'a>) -> Self {
        let backend = &member.backend;
        let has_backend = member.version.has_backend() && !matches!(member.files.kind, Kind::Proxy | Kind::Empty);
        let mut holes = if has_backend { backend.holes() } else { Vec::new() };
        let replay = (!holes.is_empty() || !backend.has_all_records()).then(|| member.replay());
        let reaches_backend = |state: &State<'_>| state.index >= backend.records.consistent_index.max(1);
        let Some(replay) = replay.filter(|replay| reaches_backend(&replay.state) && replay.beyond.is_empty()) else {
            return Self { member, state: member.served(), holes, is_from_log: false };
        };
        let exact_after = match replay.origin {
            Origin::Beginning => -1,
            Origin::Anchor { revision, .. } => revision,
        };
        holes.retain(|hole| hole.start().main <= exact_after);
        let mut state = replay.state;
        let last = member.last_to_apply().min(member.log.reach_from(state.index));
        for logged in member.log.entries(state.index.saturating_add(1)..=last) {
            state.apply(&logged);
        }
        Self { member, state, holes, is_from_log: replay.origin == Origin::Beginning }
    }

    /// The revision to read at, or why etcd would refuse it. 0 is the current one.
    pub fn revision(&self, asked: i64) -> Result<i64, String> {
        let (oldest, current) = (self.state.keys.compacted(), self.state.keys.revision());
        match asked {
            0 => Ok(current),
            _ if asked > current => Err(format!("revision {asked} is yet to come; the newest is {current}")),
            _ if asked < oldest => Err(format!(
                "revision {asked} is compacted; the oldest is {oldest}. `etcdfsck history` shows what is left of a key"
            )),
            _ => Ok(asked),
        }
    }

    /// Why the v3 writes of these revisions may not all be there.
    pub fn missing(&self, revisions: RangeInclusive<i64>) -> Vec<String> {
        // A hole that has taken the newest rows lies above what now looks like the current revision.
        let last = if *revisions.end() >= self.state.keys.revision() { i64::MAX } else { *revisions.end() };
        let overlaps =
            |hole: &&RangeInclusive<Revision>| hole.end().main >= *revisions.start() && hole.start().main <= last;
        let holes: Vec<_> = self.holes.iter().filter(overlaps).collect();
        let mut missing: Vec<_> = holes.iter().take(HOLES_NAMED).map(|hole| self.describe(hole)).collect();
        if holes.len() > HOLES_NAMED {
            missing.push(format!("the backend has {}", count(holes.len() - HOLES_NAMED, "further damaged place")));
        }
        if self.member.version.has_backend() && *revisions.end() >= self.state.keys.revision() {
            missing.extend(self.unapplied().into_iter().chain(self.missing_records()));
        }
        missing.extend(container_damage(self.member));
        missing
    }

    /// Why the v2 keys may not all be there.
    pub fn missing_v2(&self) -> Vec<String> {
        let member = self.member;
        let has_v2 = !member.version.has_backend() || member.cluster.store.has_custom_content();
        let unsure = (!member.cluster_is_certain)
            .then(|| "no .snap file leads to the end of the log, so v2 keys may be missing or outdated".into());
        unsure.into_iter().chain(lost_tail(member)).filter(|_| has_v2).collect()
    }

    /// Leases, alarms and users also decide what the log's last entries do.
    fn missing_records(&self) -> Option<String> {
        let backend = &self.member.backend;
        (backend.meta.is_some() && !backend.has_all_records() && !self.is_from_log)
            .then(|| "damage in the backend hides its index, members, leases, users or alarms".into())
    }

    /// Whether the state lacks no key that the backend once had.
    pub fn has_all_keys(&self) -> bool {
        self.holes.is_empty()
    }

    fn describe(&self, hole: &RangeInclusive<Revision>) -> String {
        match (self.member.backend_file, self.member.backend.meta, hole.end().main) {
            (None, ..) => "there is no backend, and no log that reaches back to the first entry".into(),
            (_, None, _) => "the backend has no valid meta page, and no log reaches back to the first entry".into(),
            (.., i64::MAX) => {
                format!("damage in the backend hides the writes from revision {} on", hole.start().main.max(1))
            }
            (.., last) => format!(
                "damage in the backend hides writes of {}",
                span("revision", "revisions", hole.start().main.max(1), last)
            ),
        }
    }

    fn unapplied(&self) -> Option<String> {
        let (member, reached) = (self.member, self.state.index);
        if reached < member.last_to_apply() {
            let entries = span("entry", "entries", reached + 1, member.last_to_apply());
            Some(format!("committed {entries} cannot be applied, because the log lacks the first of them"))
        } else if member.files.kind == Kind::DataDir && member.log.last_index() < reached {
            Some(format!(
                "the log ends before entry {reached}, which the backend has applied; later writes may be lost"
            ))
        } else {
            lost_tail(member)
        }
    }
}

/// A write that a crash cut short was never acknowledged, so nothing is missing for it.
pub fn is_torn_tail(member: &Member<'_>, scan: &Scan<'_>, fault: &Fault) -> bool {
    let is_last = member.log.scans.last().is_some_and(|last| std::ptr::eq(last.segment, scan.segment));
    is_last && fault.resumes.is_none() && matches!(end_of(member, None), End::Torn { .. })
}

fn lost_tail(member: &Member<'_>) -> Option<String> {
    let scan = member.log.scans.last()?;
    let (offset, fault) =
        scan.faults().last().filter(|(_, fault)| fault.resumes.is_none() && fault.mended.is_none())?;
    let name = scan.segment.blob.name();
    (!is_torn_tail(member, scan, fault))
        .then(|| format!("{name} cannot be read from byte {offset} on; later writes may be lost"))
}

/// Why the log does not show everything that it once held. Purged segments are not missed.
pub fn missing_from_log(member: &Member<'_>) -> Vec<String> {
    let log = &member.log;
    let runs = log.runs();
    let gaps = runs.iter().zip(runs.iter().skip(1)).map(|(before, after)| (before.end() + 1, after.start() - 1));
    let gaps = gaps.filter(|(_, last)| log.valid_marks().all(|mark| mark.index != *last));
    let expected = log.state.commit.max(member.backend.records.consistent_index);
    let has_log = member.files.kind == Kind::DataDir || !log.scans.is_empty();
    let short = (has_log && log.last_index() < expected).then(|| (log.last_index() + 1, expected));
    let mut missing: Vec<_> = gaps
        .chain(short)
        .map(|(first, last)| format!("the log lacks {}", span("entry", "entries", first, last)))
        .collect();
    missing.extend(lost_tail(member));
    missing.extend(container_damage(member));
    missing
}

fn container_damage(member: &Member<'_>) -> Option<String> {
    member.files.container_damage().map(ToString::to_string)
}

/// The sentences of several lists, each once.
pub fn join<const N: usize>(lists: [Vec<String>; N]) -> Vec<String> {
    let mut all = Vec::new();
    for sentence in lists.into_iter().flatten() {
        if !all.contains(&sentence) {
            all.push(sentence);
        }
    }
    all
}
