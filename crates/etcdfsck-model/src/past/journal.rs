//! Everything in the log in file order, each entry with what it did.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use etcdfsck_format::raft::SnapshotMark;
use etcdfsck_format::request::{Envelope, Request};
use schemars::JsonSchema;
use serde::Serialize;

use super::inferred::Inferred;
use super::number::guard_of;
use super::v2::{V2Change, V2Follower};
use crate::backend::History;
use crate::log::{Event, Fault, Logged, Scan};
use crate::replay::{Doubt, Effect, Origin, Refusal, Replay, StoredState};
use crate::{Member, Overlap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["committed", "uncommitted", "overwritten"]))]
pub enum Standing {
    Committed,
    /// Above the commit index. The effect shown is what it would do if it were committed.
    Uncommitted,
    /// A later leader replaced it. It had no effect.
    Overwritten,
}

/// How well an effect is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["exact", "inferred", "unknown"]))]
pub enum Certainty {
    Exact,
    /// Inferred from the entries around it. Its key versions may have no revision, and a deletion may be missing keys.
    Inferred,
    /// The key versions shown are those that it may have written.
    Unknown,
}

pub struct Step<'s, 'a> {
    pub logged: Logged<'a>,
    pub standing: Standing,
    pub envelope: &'s Envelope<'a>,
    pub effect: &'s Effect<'a>,
    pub certainty: Certainty,
    pub v2_changes: &'s [V2Change],
    /// A change to the membership or the v2 store that etcd turned down.
    pub was_ignored: bool,
}

impl Step<'_, '_> {
    /// The revision that it made, if that is known.
    pub fn revision(&self) -> Option<i64> {
        self.effect.rows.first().map(|row| row.revision.main).filter(|revision| *revision != 0)
    }

    /// The `mod_revision` that a guard which held shows `key` to have had before. 0 if the key was not there.
    pub(super) fn guard_of(&self, key: &[u8]) -> Option<i64> {
        guard_of(&self.envelope.request, key).filter(|_| self.effect.succeeded == Some(true))
    }
}

pub enum Item<'s, 'a> {
    Entry(Step<'s, 'a>),
    Snapshot { scan: &'a Scan<'a>, offset: usize, mark: &'a SnapshotMark },
    Damage { scan: &'a Scan<'a>, offset: usize, fault: &'a Fault },
}

pub struct Journal<'a> {
    pub(super) member: &'a Member<'a>,
    /// None if there is no state to replay from.
    origin: Option<Origin>,
    /// Made by the first walk.
    stretches: OnceLock<Vec<Stretch<'a>>>,
}

enum Stretch<'a> {
    Inferred(Inferred<'a>),
    /// Up to the entry `last`.
    Replayed {
        origin: Origin,
        last: u64,
    },
}

impl<'a> Journal<'a> {
    pub fn of(member: &'a Member<'a>) -> Self {
        let origin = Some(member.replay_origin());
        let origin = origin.filter(|origin| *origin == Origin::Beginning || member.backend.meta.is_some());
        Self { member, origin, stretches: OnceLock::new() }
    }

    /// The last entry before the exact replay, and the revision then. Effects up to there can only be inferred.
    pub fn anchor(&self) -> Option<(u64, i64)> {
        match self.origin? {
            Origin::Beginning => Some((0, 1)),
            Origin::Anchor { index, revision } => Some((index, revision)),
        }
    }

    /// Visits the entries that a restart would leave applied.
    pub(super) fn walk_applied(&self, visit: &mut dyn FnMut(&Step<'_, 'a>)) {
        let last = self.member.last_to_apply();
        self.walk(&mut |item| match item {
            Item::Entry(step) if step.logged.index <= last && step.standing != Standing::Overwritten => visit(&step),
            _ => {}
        });
    }

    /// Compares the logged puts with the rows of a copy, which may be of revisions that the member has compacted.
    pub fn overlap_with(&self, copy: &History<'_>) -> Overlap {
        let mut overlap = Overlap::default();
        self.walk_applied(&mut |step| {
            let Some(revision) = step.revision() else { return };
            for theirs in copy.positions_of(revision).map(|position| copy.row(position)).filter(|row| !row.tombstone) {
                let is_logged = step.effect.rows.iter().any(|own| own.key == theirs.key && own.value == theirs.value);
                overlap.equal += usize::from(is_logged);
                overlap.differing += usize::from(!is_logged);
            }
        });
        overlap
    }

    /// The unbroken stretch of entries that leads into the exact replay.
    pub(super) fn anchored_run(&self) -> Option<RangeInclusive<u64>> {
        let (index, _) = self.anchor()?;
        self.member.log.runs().into_iter().find(|run| (run.start() - 1..=*run.end()).contains(&index))
    }

    /// Two threads may walk at once, but not two of rayon's: the second waits for the first, which may be waiting for it.
    pub fn walk(&self, visit: &mut dyn FnMut(Item<'_, 'a>)) {
        let (member, log) = (self.member, &self.member.log);
        let v2 = V2Follower::new(member);
        let mut walk = Walk { member, visit, v2, committed: member.committed(), compacted: 0, segment: 0, event: 0 };
        for stretch in self.stretches.get_or_init(|| self.divide()) {
            match stretch {
                Stretch::Inferred(inferred) => {
                    inferred.visit(log, |logged, envelope, effect, certainty| {
                        walk.show(logged, envelope, effect, certainty)
                    });
                }
                Stretch::Replayed { origin, last } => walk.replay(*origin, *last),
            }
        }
        walk.catch_up(None);
    }

    fn divide(&self) -> Vec<Stretch<'a>> {
        let (member, mut stretches) = (self.member, Vec::new());
        for run in member.log.runs() {
            let (first, last) = run.clone().into_inner();
            match (self.origin, self.anchor()) {
                (Some(origin), Some((index, revision))) if (first - 1..=last).contains(&index) => {
                    stretches.push(Stretch::Inferred(Inferred::of(member, first..=index, Some(revision))));
                    stretches.push(Stretch::Replayed { origin, last });
                }
                _ if first == 1 && !member.log.is_born_from_restore() => {
                    stretches.push(Stretch::Replayed { origin: Origin::Beginning, last });
                }
                _ => stretches.push(Stretch::Inferred(Inferred::of(member, run, None))),
            }
        }
        stretches
    }
}

struct Walk<'v, 'a> {
    member: &'a Member<'a>,
    visit: &'v mut dyn FnMut(Item<'_, 'a>),
    v2: V2Follower<'a>,
    committed: u64,
    /// The revision of the last compaction that was shown to succeed.
    compacted: i64,
    /// The next event of the log's files that has not been looked at.
    segment: usize,
    event: usize,
}

impl<'a> Walk<'_, 'a> {
    fn replay(&mut self, origin: Origin, last: u64) {
        let member = self.member;
        let certainty =
            |effect: &Effect<'_>| if effect.doubt == Doubt::Unknown { Certainty::Inferred } else { Certainty::Exact };
        let compacted = if origin == Origin::Beginning { 0 } else { member.backend.records.compacted() };
        let stored = StoredState::of(&member.backend, member.version);
        let mut observe = |logged: &Logged<'a>, envelope: &Envelope<'a>, effect: &Effect<'a>| {
            // Such a replay begins with the backend's compaction point, so it takes the entry that set it for a repeat.
            let is_first = matches!(envelope.request, Request::Compact(to) if to > self.compacted && to <= compacted);
            let effect =
                if is_first && effect.refusal == Some(Refusal::Revision) { &Effect::default() } else { effect };
            self.show(logged, envelope, effect, certainty(effect));
        };
        let mut state = Replay::after(&member.log, stored, origin, Some(&mut observe)).state;
        let Some(next) = state.index.checked_add(1) else { return };
        for logged in member.log.entries(next..=last) {
            let effect = state.apply(&logged);
            self.show(&logged, &logged.request().unwrap_or_default(), &effect, certainty(&effect));
        }
    }

    fn show(&mut self, logged: &Logged<'a>, envelope: &Envelope<'a>, effect: &Effect<'a>, certainty: Certainty) {
        self.catch_up(Some(logged));
        if let (Request::Compact(revision), None) = (&envelope.request, effect.refusal) {
            self.compacted = *revision;
        }
        let (v2, certainty) = self.v2.apply(logged, &envelope.request).unwrap_or((Default::default(), certainty));
        let standing = if logged.index <= self.committed { Standing::Committed } else { Standing::Uncommitted };
        let (v2_changes, was_ignored) = (&v2.changes[..], v2.refused);
        (self.visit)(Item::Entry(Step {
            logged: *logged,
            standing,
            envelope,
            effect,
            certainty,
            v2_changes,
            was_ignored,
        }));
    }

    /// Shows what lies in the files before `next`, other than the entries that count.
    fn catch_up(&mut self, next: Option<&Logged<'a>>) {
        let log = &self.member.log;
        while let Some(scan) = log.scans.get(self.segment) {
            let limit = next.filter(|next| std::ptr::eq(next.scan, scan)).map(|next| next.offset);
            while let Some((offset, event)) = scan.events.get(self.event) {
                // A span's overwritten entries follow those that count, so it is due only once these have been shown.
                let end = match event {
                    Event::Entries(span) => {
                        log.entries_of(span, span.last..=span.last).next().map(|last| last.offset + 1)
                    }
                    _ => None,
                };
                if limit.is_some_and(|limit| end.unwrap_or(*offset) > limit) {
                    return;
                }
                self.event += 1;
                match event {
                    Event::Fault(fault) => (self.visit)(Item::Damage { scan, offset: *offset, fault }),
                    Event::Snapshot(mark) => (self.visit)(Item::Snapshot { scan, offset: *offset, mark }),
                    Event::Entries(span) => self.show_overwritten(log.entries_of(span, 0..=u64::MAX)),
                    Event::Seed(_) | Event::Metadata(_) | Event::State(_) => {}
                }
            }
            if limit.is_some() {
                return;
            }
            (self.segment, self.event) = (self.segment + 1, 0);
        }
    }

    fn show_overwritten(&mut self, span: impl DoubleEndedIterator<Item = Logged<'a>>) {
        let counts = |logged: &Logged<'_>| {
            let current = self.member.log.entry(logged.index);
            current.is_some_and(|current| std::ptr::eq(current.scan, logged.scan) && current.offset == logged.offset)
        };
        let overwritten: Vec<_> = span.rev().take_while(|logged| !counts(logged)).collect();
        for logged in overwritten.into_iter().rev() {
            (self.visit)(Item::Entry(Step {
                logged,
                standing: Standing::Overwritten,
                envelope: &logged.request().unwrap_or_default(),
                effect: &Effect::default(),
                certainty: Certainty::Exact,
                v2_changes: &[],
                was_ignored: false,
            }));
        }
    }
}
