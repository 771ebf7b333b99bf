//! Reads one segment into a short list of events, going on past damage.

use etcdfsck_format::crc::Crc;
use etcdfsck_format::proto::Malformed;
use etcdfsck_format::raft::{Entry, EntryType, HardState, Identity, SnapshotMark};
use etcdfsck_format::request::Topic;
use etcdfsck_format::wal::{self, Frame, FrameError, LENGTH_WORD, Length, Payload, Record};
use etcdfsck_source::Segment;

use super::briefs::{BriefId, Briefs};
use super::mend;

/// Past this many faults the rest of a segment counts as one: each fault costs a search.
const MAX_FAULTS: usize = 512;
/// The same once the faulty frames that fit the file claim this many bytes together, since each is summed.
const MAX_FAULTY_BYTES: u64 = 1 << 30;

/// What a segment holds, in file order.
pub struct Scan<'a> {
    pub segment: &'a Segment,
    /// Each with its byte offset. Of a run of states that only advance the commit index, the last stands for all.
    pub events: Vec<(usize, Event)>,
    /// The offset after the last record that could be read or mended.
    pub end: usize,
    /// The running checksum there.
    pub crc: u32,
    /// False for a segment that only etcd 2.3 wrote to.
    pub padded: bool,
    /// The first entry that takes [`wal::LARGE_RECORD`] or more.
    pub large_record: Option<LargeRecord>,
    pub(super) slots: Vec<Slot>,
    pub(super) briefs: Briefs<'a>,
}

#[derive(Clone, Copy, Debug)]
pub struct LargeRecord {
    pub offset: usize,
    pub index: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub offset: usize,
    pub topic: Topic,
    pub mended: bool,
    pub brief: Option<BriefId>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The running checksum that the segment claims to continue.
    Seed(u32),
    Metadata(Identity),
    Entries(Span),
    State(HardState),
    Snapshot(SnapshotMark),
    /// If it is mended, the record's own event follows.
    Fault(Fault),
}

/// Consecutive entries of one term in one segment.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: u64,
    pub last: u64,
    pub term: u64,
    pub(super) segment: usize,
    pub(super) slot: usize,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    /// The frame size that the length word claims.
    pub claimed: u64,
    /// Whether the claimed frame has a sector of zeros, which is etcd's test for a torn write.
    pub zero_sector: bool,
    /// The running checksum before the fault.
    pub crc: u32,
    /// The frame as it was written, where the checksum proves it.
    pub mended: Option<Vec<u8>>,
    /// Where readable records go on. `None`: none follow in this segment.
    pub resumes: Option<usize>,
}

/// What etcd's decoder meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A length word of 0 with data behind it.
    ZeroLength,
    /// A frame that runs past the end of the file.
    Cut,
    /// A record that ends inside one of its fields.
    ShortRecord,
    Malformed,
    Checksum,
    /// A record that passes the checksum but does not hold what its type says.
    WrongType,
}

impl<'a> Scan<'a> {
    pub(super) fn read(number: usize, segment: &'a Segment, keeps_briefs: bool) -> Self {
        let (events, slots, briefs) = Default::default();
        let mut scanner = Scanner {
            scan: Scan { segment, events, end: 0, crc: 0, padded: false, large_record: None, slots, briefs },
            number,
            bytes: segment.blob.bytes(),
            keeps_briefs,
            span: None,
            state: None,
            last_index: 0,
            faults: 0,
            faulty_bytes: 0,
        };
        let mut next = Some((0, 0));
        while let Some((offset, crc)) = next {
            next = scanner.read_sound_records(offset, crc).and_then(|(offset, crc)| scanner.pass_fault(offset, crc));
        }
        scanner.flush();
        scanner.scan.briefs.shrink_to_fit();
        scanner.scan
    }

    /// Full, and cut to its content: etcd has gone on in a further segment.
    pub fn is_closed(&self) -> bool {
        self.end as u64 >= wal::SEGMENT_SIZE && self.end == self.segment.blob.len()
    }

    pub fn faults(&self) -> impl Iterator<Item = (usize, &Fault)> {
        self.events.iter().filter_map(|(offset, event)| match event {
            Event::Fault(fault) => Some((*offset, fault)),
            _ => None,
        })
    }
}

/// Where the bytes of an accepted record lie.
#[derive(Clone, Copy)]
enum Origin {
    File(Option<BriefId>),
    Mended,
}

struct Scanner<'a> {
    scan: Scan<'a>,
    number: usize,
    bytes: &'a [u8],
    keeps_briefs: bool,
    /// Events that may still grow.
    span: Option<(usize, Span)>,
    state: Option<(usize, HardState)>,
    last_index: u64,
    faults: usize,
    faulty_bytes: u64,
}

impl Scanner<'_> {
    /// Reads up to the next fault, and returns its offset with the checksum before it.
    fn read_sound_records(&mut self, mut offset: usize, mut before: u32) -> Option<(usize, u32)> {
        let mut crc = Crc::resume(before);
        loop {
            let frame = match Frame::decode(self.bytes.get(offset..)?) {
                Ok(frame) if self.is_padded_as_usual(frame.length) => frame,
                Err(FrameError::End) if self.only_zeros_from(offset) => return None,
                _ => return Some((offset, before)),
            };
            if frame.record.kind == Record::CRC && offset == 0 {
                if mend::is_seed_flipped(self.bytes, &frame) {
                    return Some((offset, before));
                }
                crc = Crc::resume(frame.record.crc);
            }
            crc.add(frame.record.data);
            match frame.record.payload() {
                Ok(payload) if crc.value() == frame.record.crc => {
                    let brief = match &payload {
                        Payload::Entry(Entry { kind: EntryType::Normal, data, .. }) if self.keeps_briefs => {
                            self.scan.briefs.add(self.bytes, offset, data)
                        }
                        _ => None,
                    };
                    self.accept(offset, &frame, payload, Origin::File(brief));
                }
                _ => return Some((offset, before)),
            }
            (offset, before) = (self.scan.end, self.scan.crc);
        }
    }

    /// Records a fault, and returns where to go on and with which checksum.
    fn pass_fault(&mut self, offset: usize, crc: u32) -> Option<(usize, u32)> {
        self.flush();
        self.faults += 1;
        let mut fault = self.describe(offset, crc);
        self.faulty_bytes += if fault.cause == Cause::Cut { 0 } else { fault.claimed };
        let patient = self.faults < MAX_FAULTS && self.faulty_bytes < MAX_FAULTY_BYTES;
        fault.mended = patient.then(|| mend::mend(self.bytes, offset, crc, self.scan.padded)).flatten();
        if let Some(mended) = fault.mended.clone() {
            fault.resumes = Some(offset + mended.len());
            self.scan.events.push((offset, Event::Fault(fault)));
            let frame = Frame::decode(&mended).ok()?;
            self.accept(offset, &frame, frame.record.payload().ok()?, Origin::Mended);
            return Some((self.scan.end, self.scan.crc));
        }
        let data_end = self.scan.segment.blob.data_end();
        let found = patient.then(|| mend::resynchronise(self.bytes, data_end, offset)).flatten();
        fault.resumes = found.map(|(offset, _)| offset);
        self.scan.events.push((offset, Event::Fault(fault)));
        match found? {
            (offset, Some(crc)) => Some((offset, crc)),
            // The checksum before this record went with the damage, so it can only vouch for those after it.
            (offset, None) => {
                let frame = Frame::decode(self.bytes.get(offset..)?).ok()?;
                self.accept(offset, &frame, frame.record.payload().ok()?, Origin::File(None));
                Some((self.scan.end, self.scan.crc))
            }
        }
    }

    fn describe(&self, mut offset: usize, crc: u32) -> Fault {
        let decode = |offset| Frame::decode(self.bytes.get(offset..).unwrap_or_default());
        // etcd does not notice a wrong amount of padding; it stumbles at the place where that leads it.
        if let Ok(frame) = decode(offset)
            && !self.is_padded_as_usual(frame.length)
            && mend::follows(crc, &frame.record)
        {
            offset += frame.size;
        }
        let (cause, length) = match decode(offset) {
            Ok(frame) if mend::follows(crc, &frame.record) => (Cause::WrongType, Some(frame.length)),
            Ok(frame) => (Cause::Checksum, Some(frame.length)),
            Err(FrameError::End) => (Cause::ZeroLength, None),
            Err(FrameError::Cut(length)) => (Cause::Cut, length),
            Err(FrameError::Malformed(length, Malformed::Cut)) => (Cause::ShortRecord, Some(length)),
            Err(FrameError::Malformed(length, _)) => (Cause::Malformed, Some(length)),
        };
        let claimed = length.map_or(0, Length::body);
        let start = offset + LENGTH_WORD;
        let body = self.bytes.get(start..).and_then(|rest| rest.get(..usize::try_from(claimed).ok()?));
        let zero_sector = body.is_some_and(|body| wal::has_zero_sector(body, start));
        Fault { cause, claimed, zero_sector, crc, mended: None, resumes: None }
    }

    #[inline]
    fn is_padded_as_usual(&self, length: Length) -> bool {
        length.body().is_multiple_of(8) || (length.padding == 0 && !self.scan.padded)
    }

    fn only_zeros_from(&self, offset: usize) -> bool {
        let rest = self.bytes.get(offset..self.scan.segment.blob.data_end()).unwrap_or_default();
        mend::leading_zeros(rest) == rest.len()
    }

    #[inline]
    fn accept(&mut self, offset: usize, frame: &Frame<'_>, payload: Payload<'_>, origin: Origin) {
        self.scan.end = offset + frame.size;
        self.scan.crc = frame.record.crc;
        self.scan.padded |= frame.length.padding != 0;
        let event = match payload {
            Payload::Entry(entry) => {
                match &mut self.span {
                    Some((_, span)) if span.term == entry.term && span.last.checked_add(1) == Some(entry.index) => {
                        span.last = entry.index;
                    }
                    _ => {
                        self.flush();
                        let (segment, slot) = (self.number, self.scan.slots.len());
                        self.span = Some((
                            offset,
                            Span { first: entry.index, last: entry.index, term: entry.term, segment, slot },
                        ));
                    }
                }
                self.last_index = entry.index;
                let size = frame.length.body();
                if size >= wal::LARGE_RECORD {
                    self.scan.large_record.get_or_insert(LargeRecord { offset, index: entry.index, size });
                }
                let (mended, brief) = match origin {
                    Origin::File(brief) => (false, brief),
                    Origin::Mended => (true, None),
                };
                let topic = if brief.is_some() { Topic::Keys } else { Topic::of(&entry) };
                return self.scan.slots.push(Slot { offset, topic, mended, brief });
            }
            Payload::State(state) => {
                let only_advances = |old: HardState| {
                    (old.term, old.vote) == (state.term, state.vote)
                        && (old.commit..=self.last_index).contains(&state.commit)
                };
                if self.state.is_some_and(|(_, old)| !only_advances(old)) {
                    self.flush();
                }
                return self.state = Some((offset, state));
            }
            Payload::Crc => Event::Seed(frame.record.crc),
            Payload::Metadata(identity) => Event::Metadata(identity),
            Payload::Snapshot(mark) => Event::Snapshot(mark),
        };
        self.flush();
        self.scan.events.push((offset, event));
    }

    fn flush(&mut self) {
        let span = self.span.take().map(|(offset, span)| (offset, Event::Entries(span)));
        let state = self.state.take().map(|(offset, state)| (offset, Event::State(state)));
        let mut pending: Vec<_> = span.into_iter().chain(state).collect();
        pending.sort_by_key(|(offset, _)| *offset);
        self.scan.events.extend(pending);
    }
}
