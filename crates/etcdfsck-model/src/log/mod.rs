//! The raft log: what the segments' records amount to once overwrites and snapshots are resolved.

mod assemble;
mod briefs;
mod joint;
mod mend;
mod puts;
mod scan;

use std::ops::RangeInclusive;
use std::sync::OnceLock;

pub use assemble::{Breach, Irregularity};
use etcdfsck_format::proto::Malformed;
use etcdfsck_format::raft::{ConfChange, Entry, EntryType, HardState, Identity, SnapshotMark};
use etcdfsck_format::request::{Envelope, Operation, Put, Request, Topic};
use etcdfsck_format::wal::Frame;
use etcdfsck_format::{Few, Message};
use etcdfsck_source::Segment;
pub use joint::{EntryId, Fork, JointLog};
use rayon::prelude::*;
pub use scan::{Cause, Event, Fault, LargeRecord, Scan, Span};

use self::briefs::BriefId;

/// The newest so many segments have briefs, which bounds their heap however much log is kept.
const SEGMENTS_WITH_BRIEFS: usize = 16;

/// A log that etcdfsck has renumbered, to mark a change outside the log, begins at a multiple of this.
pub const MARK_STEP: u64 = 1_000_000;

/// Everything that could be read or mended, also behind damage where etcd would stop.
#[derive(Default)]
pub struct Log<'a> {
    pub scans: Vec<Scan<'a>>,
    pub identity: Option<Identity>,
    /// The last hard state.
    pub state: HardState,
    /// Snapshot records in file order. One above the commit index is left from a crash, and void.
    pub marks: Vec<SnapshotMark>,
    pub irregularities: Vec<Irregularity>,
    /// Ascending, without overlap.
    spans: Vec<Span>,
    value_hashes: OnceLock<puts::ValueHashes>,
}

/// An entry, and where it lies. Its content is only touched on request.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    pub index: u64,
    pub term: u64,
    pub topic: Topic,
    pub offset: usize,
    pub scan: &'a Scan<'a>,
    mended: bool,
    brief: Option<BriefId>,
}

impl<'a> Logged<'a> {
    pub fn entry(&self) -> Entry<'a> {
        let frame = if self.mended {
            self.scan.faults().find(|(offset, _)| *offset == self.offset).and_then(|(_, fault)| fault.mended.as_deref())
        } else {
            self.scan.segment.blob.bytes().get(self.offset..)
        };
        // It decoded during the scan; it can only fail now if someone else has written to the file.
        let entry = frame.and_then(|frame| Entry::decode(Frame::decode(frame).ok()?.record.data).ok());
        entry.unwrap_or(Entry { index: self.index, term: self.term, ..Entry::default() })
    }

    /// Whether it is a client's v2 request, and not a member announcing itself.
    pub fn writes_v2_key(&self) -> bool {
        self.topic == Topic::V2
            && matches!(self.request().unwrap_or_default().request, Request::V2(request) if request.path.starts_with(b"/1/"))
    }

    /// The puts that it asks for, in both branches of a transaction.
    pub fn puts(&self) -> Few<Put<'a>> {
        let mut puts = Few::Empty;
        if self.topic == Topic::Keys {
            self.request().unwrap_or_default().request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    puts.push(*put);
                }
            });
        }
        puts
    }

    /// Whether it holds a request that some etcd knows.
    pub fn is_decodable(&self) -> bool {
        if self.brief.is_some() {
            return true;
        }
        match self.entry() {
            Entry { kind: EntryType::ConfChange, data, .. } => ConfChange::decode(data).is_ok(),
            _ => self.request().is_ok_and(|envelope| !matches!(envelope.request, Request::Unknown(_))),
        }
    }

    /// The request of a normal entry; an empty one for a configuration change.
    #[inline]
    pub fn request(&self) -> Result<Envelope<'a>, Malformed> {
        let scan: &'a Scan<'a> = self.scan;
        if let Some(write) = self.brief.and_then(|id| scan.briefs.get(id, scan.segment.blob.bytes())) {
            return Ok(write.envelope());
        }
        match self.entry() {
            Entry { kind: EntryType::Normal, data, .. } => Envelope::decode(data),
            _ => Ok(Envelope::default()),
        }
    }
}

impl<'a> Log<'a> {
    pub fn read(segments: &'a [Segment]) -> Self {
        let scan = |(number, segment)| Scan::read(number, segment, number + SEGMENTS_WITH_BRIEFS >= segments.len());
        assemble::assemble(segments.par_iter().enumerate().with_max_len(1).map(scan).collect())
    }

    /// The entries that exist among these indexes.
    pub fn entries(&self, indexes: RangeInclusive<u64>) -> impl DoubleEndedIterator<Item = Logged<'_>> {
        let (first, last) = indexes.into_inner();
        let start = self.spans.partition_point(|span| span.last < first);
        let end = self.spans.partition_point(|span| span.first <= last).max(start);
        self.spans[start..end].iter().flat_map(move |span| self.entries_of(span, first..=last))
    }

    /// The entries of one [`Event::Entries`] among these indexes, whether or not they were overwritten later.
    pub fn entries_of(
        &self,
        span: &Span,
        indexes: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = Logged<'_>> + use<'_, 'a> {
        let (span, scan) = (*span, &self.scans[span.segment]);
        (span.first.max(*indexes.start())..=span.last.min(*indexes.end())).map(move |index| {
            let scan::Slot { offset, topic, mended, brief } = scan.slots[span.slot + (index - span.first) as usize];
            Logged { index, term: span.term, topic, offset, scan, mended, brief }
        })
    }

    pub fn entry(&self, index: u64) -> Option<Logged<'_>> {
        self.entries(index..=index).next()
    }

    /// The stretches of consecutive entries, in order. A healthy log has several only around a leader's snapshot.
    pub fn runs(&self) -> Vec<RangeInclusive<u64>> {
        let mut runs: Vec<RangeInclusive<u64>> = Vec::new();
        for span in &self.spans {
            match runs.last_mut() {
                Some(run) if run.end().checked_add(1) == Some(span.first) => *run = *run.start()..=span.last,
                _ => runs.push(span.first..=span.last),
            }
        }
        runs
    }

    /// The highest index that can be reached from `index` without skipping an entry.
    pub fn reach_from(&self, index: u64) -> u64 {
        let run = self.runs().into_iter().find(|run| run.contains(&index.saturating_add(1)));
        run.map_or(index, |run| *run.end())
    }

    /// The entries that follow `index` without a gap, up to `last`.
    pub fn entries_after(&self, index: u64, last: u64) -> impl Iterator<Item = Logged<'_>> {
        let entries = self.entries(index.saturating_add(1)..=last.min(self.reach_from(index)));
        entries.filter(move |logged| logged.index > index)
    }

    pub fn first_index(&self) -> Option<u64> {
        self.spans.first().map(|span| span.first)
    }

    /// The last entry, or the snapshot if no entry follows it.
    pub fn last_index(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.last).max(self.snapshot_index())
    }

    /// What [`Self::last_index`] would be if the log ended at this place.
    pub fn last_index_before(&self, segment: usize, offset: usize) -> u64 {
        let (mut entry, mut snapshot) = (0, 0);
        for (_, event) in self.events().take_while(|(place, _)| *place < (segment, offset)) {
            match event {
                Event::Entries(span) => entry = span.last,
                Event::Snapshot(mark) => snapshot = mark.index.max(snapshot),
                _ => {}
            }
        }
        entry.max(snapshot)
    }

    /// The first entry at or after this place.
    pub fn first_index_after(&self, segment: usize, offset: usize) -> Option<u64> {
        self.events().find_map(|(place, event)| match event {
            Event::Entries(span) if place >= (segment, offset) => Some(span.first),
            _ => None,
        })
    }

    /// In file order, each with its segment and offset.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = ((usize, usize), &Event)> {
        let scans = self.scans.iter().enumerate();
        scans.flat_map(|(segment, scan)| scan.events.iter().map(move |(offset, event)| ((segment, *offset), event)))
    }

    pub fn valid_marks(&self) -> impl DoubleEndedIterator<Item = &SnapshotMark> {
        self.marks.iter().filter(|mark| mark.index <= self.state.commit)
    }

    pub fn snapshot_index(&self) -> u64 {
        self.valid_marks().map(|mark| mark.index).max().unwrap_or(0)
    }

    /// The term of an index, from its entry or its snapshot record.
    pub fn term_at(&self, index: u64) -> Option<u64> {
        let from_mark = || self.valid_marks().find(|mark| mark.index == index).map(|mark| mark.term);
        self.entry(index).map(|logged| logged.term).or_else(from_mark)
    }

    /// Whether this log was made by a restore, so that its first entries say nothing about the backend's rows.
    ///
    /// A restore logs one addition for each member and a snapshot of exactly those, in term 1.
    pub fn is_born_from_restore(&self) -> bool {
        self.marks.iter().any(|mark| mark.term == 1 && mark.index > 0)
    }

    /// The index at which etcdfsck began this log anew, for as long as that first segment is there. etcd itself only
    /// ever gives the number 0 to a segment that begins at index 0.
    pub fn begun_anew_at(&self) -> Option<u64> {
        let name = self.scans.first()?.segment.name;
        (name.sequence == 0 && name.first_index > 0).then_some(name.first_index)
    }

    /// Whether a copy at `index` may be from before a change that no entry shows, although the log goes on from there.
    ///
    /// That is so where the log was begun anew and not renumbered: on one of several voters, and by earlier releases.
    pub fn may_hide_edit_at(&self, index: u64) -> bool {
        self.begun_anew_at() == Some(index) && !index.is_multiple_of(MARK_STEP)
    }

    pub fn faults(&self) -> impl Iterator<Item = (&Scan<'a>, usize, &Fault)> {
        self.scans.iter().flat_map(|scan| scan.faults().map(move |(offset, fault)| (scan, offset, fault)))
    }
}
