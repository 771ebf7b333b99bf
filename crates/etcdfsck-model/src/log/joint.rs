//! One history, pieced together from the logs of several members, any of which may be damaged.
//!
//! A term has one leader, which writes each index once. So a copy of an entry belongs to the history, wherever it was
//! found, if the history is known to stay in that entry's term up to its index. That is known
//! - up to an index that was committed in that term or before, since every later leader holds the committed entry;
//! - up to a snapshot of that term, or to the chosen last entry;
//! - up to the entry that directly precedes, in an undamaged stretch of some log, an entry of the history.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use etcdfsck_format::raft::EntryType;
use rayon::prelude::*;

use super::{Event, Log, Logged, Span};

/// Names one entry throughout a cluster. Of two logs, the one whose last entry is greater wins an election.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    pub term: u64,
    pub index: u64,
}

pub struct JointLog<'a> {
    /// One copy of each entry, ascending and without overlap.
    cover: Vec<Piece<'a>>,
    /// Every copy that its checksum vouches for.
    copies: Vec<Piece<'a>>,
    /// By term: the highest index committed in that term or before.
    committed_by: BTreeMap<u64, u64>,
    /// Terms by index, from snapshot records.
    marks: BTreeMap<u64, u64>,
}

/// Two logs hold different entries at an index where both claim to be the history.
#[derive(Clone, Copy, Debug)]
pub struct Fork {
    pub index: u64,
    /// Positions among the logs given.
    pub logs: [usize; 2],
}

#[derive(Clone, Copy)]
struct Piece<'a> {
    source: usize,
    log: &'a Log<'a>,
    span: Span,
    first: u64,
    last: u64,
}

impl<'a> Piece<'a> {
    fn entries(&self, indexes: &RangeInclusive<u64>) -> impl Iterator<Item = Logged<'a>> + use<'a> {
        self.log.entries_of(&self.span, self.first.max(*indexes.start())..=self.last.min(*indexes.end()))
    }
}

impl<'a> JointLog<'a> {
    /// What is known to be committed and, with a `tip`, whatever leads up to that entry.
    pub fn new(logs: &[&'a Log<'a>], tip: Option<EntryId>) -> Self {
        let marks: BTreeMap<_, _> =
            logs.iter().flat_map(|log| log.valid_marks()).map(|mark| (mark.index, mark.term)).collect();
        let mut joint = Self { cover: Vec::new(), copies: Vec::new(), committed_by: commits_by_term(logs), marks };

        let mut reaches = BTreeMap::<u64, u64>::new();
        let marked = joint.marks.iter().map(|(&index, &term)| EntryId { term, index });
        marked.chain(tip).for_each(|id| raise(&mut reaches, id));
        let reach =
            |reaches: &BTreeMap<u64, u64>, term| joint.committed_in(term).max(*reaches.get(&term).unwrap_or(&0));
        let mut links: Vec<_> = logs.iter().flat_map(|log| log.changes_of_term()).collect();
        links.sort_by_key(|(_, later)| Reverse(later.term));
        for (earlier, later) in links {
            if later.index <= reach(&reaches, later.term) {
                raise(&mut reaches, earlier);
            }
        }

        let (mut copies, mut unvouched) = (Vec::new(), Vec::new());
        for (source, log) in logs.iter().enumerate() {
            for (span, follows_damage) in log.stored_spans() {
                let piece =
                    Piece { source, log, span, first: span.first, last: span.last.min(reach(&reaches, span.term)) };
                // Damage may have taken the checksum that this record continues, and reach into the record.
                if follows_damage {
                    unvouched.push(Piece { last: piece.last.min(piece.first), ..piece });
                }
                copies.push(Piece { first: piece.first.saturating_add(follows_damage.into()), ..piece });
            }
        }
        copies.retain(|piece| piece.first <= piece.last);
        joint.cover = cover(copies.clone());
        unvouched.retain(|piece| piece.first <= piece.last && joint.entry(piece.first).is_none());
        joint.cover = cover([joint.cover, unvouched].concat());
        Self { copies, ..joint }
    }

    /// The entries that exist among these indexes.
    pub fn entries(&self, indexes: RangeInclusive<u64>) -> impl Iterator<Item = Logged<'a>> + use<'_, 'a> {
        self.pieces(&indexes).iter().flat_map(move |piece| piece.entries(&indexes))
    }

    pub fn entry(&self, index: u64) -> Option<Logged<'a>> {
        self.entries(index..=index).next()
    }

    /// Which of the logs supplies this entry.
    pub fn source_of(&self, index: u64) -> Option<usize> {
        self.pieces(&(index..=index)).first().map(|piece| piece.source)
    }

    /// The stretches among these indexes of which no log has a copy.
    pub fn gaps(&self, indexes: RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        let (mut gaps, mut next) = (Vec::new(), Some(*indexes.start()));
        for piece in self.pieces(&indexes) {
            gaps.extend(next.filter(|next| *next < piece.first).map(|next| next..=piece.first - 1));
            next = piece.last.checked_add(1);
        }
        gaps.extend(next.map(|next| next..=*indexes.end()).filter(|rest| !rest.is_empty()));
        gaps
    }

    /// Whether it has every entry after `index`, up to `last`.
    pub fn leads(&self, index: u64, last: u64) -> bool {
        index == last || (index < last && self.gaps(index + 1..=last).is_empty())
    }

    /// The term of an index. Even with no copy left, it is certain if the terms around it leave no choice.
    pub fn term_at(&self, index: u64) -> Option<u64> {
        let (before, after) = self.cover.split_at(self.cover.partition_point(|piece| piece.last < index));
        let stored = after.first().filter(|piece| piece.first <= index).map(|piece| piece.span.term);
        stored.or_else(|| {
            let marked = self.marks.range(..=index).next_back().map(|(_, term)| *term);
            let lowest = before.last().map(|piece| piece.span.term).max(marked)?;
            let upper_bounds = [
                after.first().map(|piece| piece.span.term),
                self.marks.range(index..).next().map(|(_, term)| *term),
                self.committed_by.iter().find(|(_, commit)| **commit >= index).map(|(term, _)| *term),
            ];
            upper_bounds.contains(&Some(lowest)).then_some(lowest)
        })
    }

    /// The first index at which two copies differ. It reads them all.
    pub fn fork(&self) -> Option<Fork> {
        let forks = self.copies.par_iter().filter_map(|copy| {
            let indexes = copy.first..=copy.last;
            let pairs = copy.entries(&indexes).zip(self.entries(indexes.clone()));
            let index = pairs.filter(|(own, chosen)| !is_same(own, chosen)).map(|(own, _)| own.index).next()?;
            Some(Fork { index, logs: [self.source_of(index)?, copy.source] })
        });
        forks.min_by_key(|fork| (fork.index, fork.logs))
    }

    fn committed_in(&self, term: u64) -> u64 {
        self.committed_by.range(..=term).next_back().map_or(0, |(_, commit)| *commit)
    }

    fn pieces(&self, indexes: &RangeInclusive<u64>) -> &[Piece<'a>] {
        let start = self.cover.partition_point(|piece| piece.last < *indexes.start());
        let end = self.cover.partition_point(|piece| piece.first <= *indexes.end());
        self.cover.get(start..end).filter(|_| !indexes.is_empty()).unwrap_or_default()
    }
}

impl Log<'_> {
    /// The segment and offset of each fault that took a record, in order.
    pub fn losses(&self) -> Vec<(usize, usize, &super::Fault)> {
        let faults = self.scans.iter().enumerate().flat_map(|(segment, scan)| {
            scan.faults()
                .filter(|(_, fault)| fault.mended.is_none())
                .map(move |(offset, fault)| (segment, offset, fault))
        });
        faults.collect()
    }

    /// The segment and offset of an entry.
    pub fn place_of(&self, index: u64) -> Option<(usize, usize)> {
        let span = self.spans.get(self.spans.partition_point(|span| span.last < index))?;
        Some((span.segment, self.entry(index)?.offset))
    }

    /// Neighbouring entries of different terms, with no record lost between them that could have replaced the first.
    fn changes_of_term(&self) -> Vec<(EntryId, EntryId)> {
        let losses = self.losses();
        let losses_before = |index| {
            let place = self.place_of(index);
            losses.partition_point(|(segment, offset, _)| Some((*segment, *offset)) < place)
        };
        let pairs = self.spans.iter().zip(self.spans.iter().skip(1));
        pairs
            .filter(|(earlier, later)| earlier.term < later.term && earlier.last.checked_add(1) == Some(later.first))
            .filter(|(earlier, later)| losses_before(earlier.last) == losses_before(later.first))
            .map(|(earlier, later)| {
                (EntryId { term: earlier.term, index: earlier.last }, EntryId { term: later.term, index: later.first })
            })
            .collect()
    }

    /// Every run of entries in the files, overwritten or not, and whether it is the first thing after damage.
    fn stored_spans(&self) -> impl Iterator<Item = (Span, bool)> {
        self.scans.iter().flat_map(|scan| {
            let mut resumes = None;
            scan.events.iter().filter_map(move |(offset, event)| match event {
                Event::Entries(span) if span.first > 0 => Some((*span, resumes == Some(*offset))),
                Event::Fault(fault) if fault.mended.is_none() => {
                    resumes = fault.resumes;
                    None
                }
                _ => None,
            })
        })
    }
}

fn commits_by_term(logs: &[&Log<'_>]) -> BTreeMap<u64, u64> {
    let mut commits = BTreeMap::new();
    for (_, event) in logs.iter().flat_map(|log| &log.scans).flat_map(|scan| &scan.events) {
        if let Event::State(state) = event {
            raise(&mut commits, EntryId { term: state.term, index: state.commit });
        }
    }
    let mut highest = 0;
    for commit in commits.values_mut() {
        highest = highest.max(*commit);
        *commit = highest;
    }
    commits
}

fn raise(indexes_by_term: &mut BTreeMap<u64, u64>, id: EntryId) {
    let index = indexes_by_term.entry(id.term).or_default();
    *index = id.index.max(*index);
}

fn cover(mut pieces: Vec<Piece<'_>>) -> Vec<Piece<'_>> {
    pieces.sort_by_key(|piece| piece.first);
    let mut covered = 0_u64;
    pieces.retain_mut(|piece| {
        let adds = piece.last > covered;
        if adds {
            (piece.first, covered) = (piece.first.max(covered + 1), piece.last);
        }
        adds
    });
    pieces
}

/// An offline change of addresses rewrites configuration changes, on one host at a time.
fn is_same(left: &Logged<'_>, right: &Logged<'_>) -> bool {
    let (left, right) = (left.entry(), right.entry());
    (left.term, left.kind) == (right.term, right.kind)
        && (left.kind == EntryType::ConfChange || std::ptr::eq(left.data, right.data) || left.data == right.data)
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::raft::{Entry, HardState, Identity};
    use etcdfsck_format::wal::Encoder;
    use etcdfsck_source::Files;
    use etcdfsck_source::scratch::Scratch;

    use super::*;

    /// A log with entries of these terms from index 1, and then a hard state. The record of `destroyed` is zeroed.
    fn segment(terms: &[u64], term: u64, commit: u64, destroyed: u64) -> (Scratch, Files) {
        let (mut bytes, scratch) = (Vec::new(), Scratch::new().unwrap());
        let mut encoder = Encoder::begin(&mut bytes, Identity { member_id: 1, cluster_id: 1 }, true).unwrap();
        for (index, &term) in (1..).zip(terms) {
            let data = [if index == destroyed { 0xee } else { 1 }; 16];
            encoder.entry(&Entry { term, index, data: &data, ..Entry::default() }).unwrap();
        }
        encoder.state(HardState { term, vote: 0, commit }).unwrap();
        if let Some(start) = bytes.windows(16).position(|data| data == [0xee; 16]) {
            bytes[start..start + 16].fill(0);
        }
        let path = scratch.path().join("0000000000000000-0000000000000000.wal");
        std::fs::write(&path, bytes).unwrap();
        (scratch, Files::open(&path, None).unwrap())
    }

    #[test]
    fn a_deposed_leaders_entry_never_fills_a_gap() {
        let segments = [segment(&[1, 3, 3, 3], 3, 4, 3), segment(&[1, 2, 2], 2, 1, 0), segment(&[1, 3, 3], 3, 1, 0)];
        let [damaged, deposed, follower] = segments.each_ref().map(|(_, files)| Log::read(&files.segments));

        let without_a_copy = JointLog::new(&[&damaged, &deposed], None);
        assert_eq!((without_a_copy.gaps(1..=4), without_a_copy.term_at(3)), (vec![3..=3], Some(3)));
        assert!(without_a_copy.fork().is_none());

        // The follower has not heard that its copy is committed; its index and term prove that.
        let whole = JointLog::new(&[&damaged, &deposed, &follower], None);
        assert_eq!((whole.leads(0, 4), whole.source_of(3)), (true, Some(2)));

        let stale = JointLog::new(&[&damaged, &deposed], Some(EntryId { term: 2, index: 3 }));
        assert_eq!(stale.fork().map(|fork| fork.index), Some(2));
    }
}
