//! Applies raft's rules to the records of all segments.

use etcdfsck_format::raft::{HardState, Identity, SnapshotMark};

use super::{Event, Log, Scan, Span};

/// Intact records that do not fit together.
#[derive(Clone, Copy, Debug)]
pub struct Irregularity {
    /// A position in [`Log::scans`].
    pub segment: usize,
    pub offset: usize,
    pub breach: Breach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// The segment's number is not the one after its predecessor's.
    Sequence {
        previous: u64,
    },
    /// The segment does not continue its predecessor's checksum.
    Chain,
    OtherIdentity(Identity),
    IndexGap {
        after: u64,
        next: u64,
    },
    CommittedEntryReplaced {
        index: u64,
    },
    EntryTermFell {
        index: u64,
        from: u64,
        to: u64,
    },
    StateFell {
        from: HardState,
        to: HardState,
    },
}

#[derive(Default)]
struct Assembly<'a> {
    log: Log<'a>,
    segment: usize,
    offset: usize,
    /// The commit index before the current one.
    earlier_commit: u64,
    /// A snapshot that the leader sent, with the commit index before it. It takes hold if the log goes on from it.
    received: Option<(u64, u64)>,
    /// Records were lost since the last entry.
    interrupted: bool,
}

pub(super) fn assemble(scans: Vec<Scan<'_>>) -> Log<'_> {
    let mut assembly = Assembly::default();
    let mut previous: Option<&Scan<'_>> = None;
    for (number, scan) in scans.iter().enumerate() {
        (assembly.segment, assembly.offset) = (number, 0);
        if let Some(previous) = previous {
            assembly.join(previous, scan);
        }
        for (offset, event) in &scan.events {
            assembly.offset = *offset;
            assembly.add(event);
        }
        previous = Some(scan);
    }
    if let Some((_, commit)) = assembly.received.filter(|(index, _)| *index <= assembly.log.state.commit) {
        assembly.keep_up_to(commit);
    }
    Log { scans, ..assembly.log }
}

impl Assembly<'_> {
    fn note(&mut self, breach: Breach) {
        self.log.irregularities.push(Irregularity { segment: self.segment, offset: self.offset, breach });
    }

    fn join(&mut self, previous: &Scan<'_>, next: &Scan<'_>) {
        let sequence = previous.segment.name.sequence;
        let ends_in_damage = matches!(previous.events.last(), None | Some((_, Event::Fault(_))));
        self.interrupted |= ends_in_damage;
        if sequence.checked_add(1) != Some(next.segment.name.sequence) {
            self.note(Breach::Sequence { previous: sequence });
            self.interrupted = true;
        } else if !ends_in_damage
            && matches!(next.events.first(), Some((_, Event::Seed(seed))) if *seed != previous.crc)
        {
            self.note(Breach::Chain);
            self.interrupted = true;
        }
    }

    fn add(&mut self, event: &Event) {
        match event {
            Event::Seed(_) => {}
            Event::Fault(fault) => self.interrupted |= fault.mended.is_none(),
            Event::Metadata(identity) => {
                if self.log.identity.get_or_insert(*identity) != identity {
                    self.note(Breach::OtherIdentity(*identity));
                }
            }
            Event::State(state) => self.add_state(*state),
            Event::Snapshot(mark) => self.add_mark(mark),
            Event::Entries(span) => self.add_entries(*span),
        }
    }

    fn add_state(&mut self, state: HardState) {
        let from = self.log.state;
        let changed_vote = state.term == from.term && from.vote != 0 && state.vote != from.vote;
        if state.term < from.term || state.commit < from.commit || changed_vote {
            self.note(Breach::StateFell { from, to: state });
        }
        if state.commit != from.commit {
            self.earlier_commit = from.commit;
        }
        self.log.state = state;
    }

    fn add_mark(&mut self, mark: &SnapshotMark) {
        let is_local = self.term_at(mark.index) == Some(mark.term)
            || self.log.spans.first().is_some_and(|span| mark.index < span.first);
        if !is_local {
            // Old releases save the new commit index before the snapshot's record.
            let commit = if self.log.state.commit < mark.index { self.log.state.commit } else { self.earlier_commit };
            self.received = Some((mark.index, commit));
        }
        self.log.marks.push(mark.clone());
    }

    fn add_entries(&mut self, span: Span) {
        let received = self.received.take().filter(|(index, _)| index.checked_add(1) == Some(span.first));
        let interrupted = std::mem::take(&mut self.interrupted);
        if let Some(last) = self.log.spans.last().copied() {
            if let Some((_, commit)) = received {
                self.keep_up_to(commit);
            } else if interrupted {
                // A new leader may have replaced uncommitted entries in the part that is lost.
                if last.term != span.term {
                    self.keep_up_to(self.log.state.commit);
                }
            } else if span.first > last.last.saturating_add(1) {
                self.note(Breach::IndexGap { after: last.last, next: span.first });
            } else if span.first <= self.log.state.commit
                && self.term_at(span.first).is_some_and(|term| term != span.term)
            {
                self.note(Breach::CommittedEntryReplaced { index: span.first });
            }
        }
        self.keep_up_to(span.first.saturating_sub(1));
        if let Some(from) = self.log.spans.last().map(|last| last.term).filter(|term| *term > span.term) {
            self.note(Breach::EntryTermFell { index: span.first, from, to: span.term });
        }
        if span.first > 0 {
            self.log.spans.push(span);
        }
    }

    fn term_at(&self, index: u64) -> Option<u64> {
        let spans = &self.log.spans;
        spans
            .get(spans.partition_point(|span| span.last < index))
            .filter(|span| span.first <= index)
            .map(|span| span.term)
    }

    fn keep_up_to(&mut self, index: u64) {
        let spans = &mut self.log.spans;
        spans.truncate(spans.partition_point(|span| span.first <= index));
        if let Some(last) = spans.last_mut() {
            last.last = last.last.min(index);
        }
    }
}
