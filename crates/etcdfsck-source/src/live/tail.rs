//! Where the whole records of the last segment end, while etcd appends to it.

use std::fs::File;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use etcdfsck_format::crc;
use etcdfsck_format::wal::{Frame, FrameError, LENGTH_WORD, Payload, Record, SEGMENT_SIZE, SegmentName};

use super::PAUSE;
use super::copy::{Original, PrivateCopy};
use crate::Segment;

const FIRST_READ: usize = 64 << 10;
/// The most that is held in memory. etcd's segments are a quarter of this.
const LONGEST_READ: usize = 256 << 20;
/// After damage, the places that are tried as the start of a record.
const MOST_GUESSES: usize = 1000;

pub(super) struct Tail {
    original: Original,
    name: SegmentName,
    read: Reading,
}

/// What the segment holds up to `end`. Nothing before that changes any more.
#[derive(Clone, Copy, Default)]
struct Reading {
    end: usize,
    crc: u32,
    last_index: u64,
    snapshot_index: u64,
}

impl Tail {
    pub fn begin(segment: &Segment) -> io::Result<Self> {
        let read = Reading { last_index: segment.name.first_index.saturating_sub(1), ..Reading::default() };
        let mut tail = Self { original: Original::of(&segment.blob)?, name: segment.name, read };
        tail.pass_damage()?;
        Ok(tail)
    }

    pub fn is_of(&self, segment: &Segment) -> bool {
        self.original.is(&segment.blob)
    }

    pub fn first_index(&self) -> u64 {
        self.name.first_index
    }

    pub fn last_index(&self) -> u64 {
        self.read.last_index
    }

    /// Of the newest snapshot that this segment records.
    pub fn snapshot_index(&self) -> u64 {
        self.read.snapshot_index
    }

    /// Whether etcd is about to begin the next one.
    pub fn is_full(&self) -> bool {
        self.read.end as u64 >= SEGMENT_SIZE
    }

    /// Takes in the records that were added, and stops at anything else.
    pub fn follow(&mut self) -> io::Result<()> {
        let mut length = FIRST_READ;
        loop {
            let bytes = self.original.read(self.read.end..self.read.end.saturating_add(length))?;
            let rest = self.read.take_records(bytes);
            let goes_on = bytes.len() == length && (rest.is_empty() || is_cut(rest));
            if !goes_on || length == LONGEST_READ {
                return Ok(());
            }
            length = LONGEST_READ.min(length * 4);
        }
    }

    /// Goes on to the last sound record, past any damage. Says whether bytes other than zeros come after that.
    pub fn pass_damage(&mut self) -> io::Result<bool> {
        let end = self.original.data_end()?.min(self.read.end.saturating_add(LONGEST_READ));
        let mut rest = self.original.read(self.read.end..end)?;
        let mut guesses = MOST_GUESSES;
        loop {
            rest = self.read.take_records(rest);
            if rest.iter().all(|byte| *byte == 0) {
                return Ok(false);
            }
            let Some((skipped, crc)) = find_record(rest, &mut guesses) else { return Ok(true) };
            (self.read.end, self.read.crc, rest) = (self.read.end + skipped, crc, &rest[skipped..]);
        }
    }

    /// The segment as it was when last followed. A record that stays unfinished for `patience` is damage, and is kept.
    pub fn into_copy(mut self, length: usize, patience: Duration) -> io::Result<File> {
        let (mut end, start) = (self.read.end, Instant::now());
        while self.pass_damage()? && self.read.end == end {
            if start.elapsed() >= patience {
                end = self.original.data_end()?;
                break;
            }
            sleep(PAUSE);
        }
        Ok(PrivateCopy::take(&mut self.original, end, length.max(end))?.into_file())
    }
}

impl Reading {
    /// Gives what follows the sound records at the start of `bytes`.
    fn take_records<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while let Ok(Frame { record, size, .. }) = Frame::decode(bytes) {
            let is_first = self.end == 0 && record.kind == Record::CRC;
            if !is_first && crc::update(self.crc, record.data) != record.crc {
                break;
            }
            match record.payload() {
                Ok(Payload::Entry(entry)) => self.last_index = entry.index,
                Ok(Payload::Snapshot(mark)) => {
                    self.snapshot_index = self.snapshot_index.max(mark.index);
                    self.last_index = self.last_index.max(mark.index);
                }
                _ => {}
            }
            (self.end, self.crc, bytes) = (self.end + size, record.crc, &bytes[size..]);
        }
        bytes
    }
}

fn is_cut(bytes: &[u8]) -> bool {
    matches!(Frame::decode(bytes), Err(FrameError::Cut(_)))
}

/// The offset of a record that continues the checksum of the one before it, and that checksum.
fn find_record(bytes: &[u8], guesses: &mut usize) -> Option<(usize, u32)> {
    for offset in (0..bytes.len()).step_by(LENGTH_WORD) {
        let first = match Frame::decode(&bytes[offset..]) {
            Err(FrameError::End | FrameError::Cut(_)) => continue,
            first => first,
        };
        *guesses = guesses.checked_sub(1)?;
        if let Ok(Frame { record, size, .. }) = first
            && let Ok(second) = Frame::decode(&bytes[offset + size..])
            && !second.record.data.is_empty()
            && crc::update(record.crc, second.record.data) == second.record.crc
        {
            return Some((offset + size, record.crc));
        }
    }
    None
}
