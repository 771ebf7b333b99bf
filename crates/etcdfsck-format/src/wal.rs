//! Frames and records of the write-ahead log.

use std::fmt;
use std::io::{self, Write};

use prost::Message;

use crate::crc;
use crate::proto::{Fields, Malformed, put_bytes, put_uint};
use crate::raft::{Entry, HardState, Identity, SnapshotMark};

/// etcd starts a new segment once one has reached this size.
pub const SEGMENT_SIZE: u64 = 64_000_000;
/// Some releases write a record of this size, with its padding, and cannot read it back.
pub const LARGE_RECORD: u64 = 10 << 20;
/// The names under which a running etcd keeps its next segment ready.
pub const SPARE_SEGMENTS: [&str; 2] = ["0.tmp", "1.tmp"];
pub const LENGTH_WORD: usize = 8;
pub const SECTOR: usize = 512;

/// `<sequence>-<index>.wal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub sequence: u64,
    pub first_index: u64,
}

impl SegmentName {
    /// Accepts what etcd accepts: it scans the start of the name and tests only its ending, so
    /// `<segment>.wal.copy.wal` is a segment too.
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, _) = name.split_once(".wal").filter(|_| name.ends_with(".wal"))?;
        let (sequence, first_index) = hex_pair(stem)?;
        Some(Self { sequence, first_index })
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}.wal", self.sequence, self.first_index)
    }
}

pub(crate) fn hex_pair(stem: &str) -> Option<(u64, u64)> {
    let (left, right) = stem.split_once('-')?;
    Some((u64::from_str_radix(left, 16).ok()?, u64::from_str_radix(right, 16).ok()?))
}

/// The word in front of each record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length {
    pub record: u64,
    pub padding: u8,
}

impl Length {
    #[inline]
    pub fn decode(word: u64) -> Self {
        let padding = if word >> 63 == 1 { (word >> 56) as u8 & 7 } else { 0 };
        Self { record: word & (u64::MAX >> 8), padding }
    }

    /// As etcd 3 frames a record of this size; 2.3 never pads.
    pub fn padded(record: usize) -> Self {
        Self { record: record as u64, padding: (record.wrapping_neg() % 8) as u8 }
    }

    pub fn encode(self) -> u64 {
        if self.padding == 0 { self.record } else { self.record | (0x80 | u64::from(self.padding)) << 56 }
    }

    /// The bytes that follow the word. Cannot overflow: `record` has 56 bits.
    #[inline]
    pub fn body(self) -> u64 {
        self.record + u64::from(self.padding)
    }
}

/// One record with its framing. Its checksum is the caller's to test, since that runs across records.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub record: Record<'a>,
    pub length: Length,
    /// Length word, record and padding together.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    /// No bytes are left, or the length word is 0.
    End,
    /// The frame runs past the end of the bytes. `None`: so does the length word itself.
    Cut(Option<Length>),
    Malformed(Length, Malformed),
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let Some((word, rest)) = bytes.split_first_chunk::<LENGTH_WORD>() else {
            return Err(if bytes.is_empty() { FrameError::End } else { FrameError::Cut(None) });
        };
        let word = u64::from_le_bytes(*word);
        if word == 0 {
            return Err(FrameError::End);
        }
        let length = Length::decode(word);
        let body = usize::try_from(length.body()).ok().and_then(|size| rest.get(..size));
        let body = body.ok_or(FrameError::Cut(Some(length)))?;
        let record = body.get(..length.record as usize).ok_or(FrameError::Cut(Some(length)))?;
        let record = Record::decode(record).map_err(|error| FrameError::Malformed(length, error))?;
        Ok(Self { record, length, size: LENGTH_WORD + body.len() })
    }
}

/// etcd's test for a torn write: some piece of the frame's body, cut at sector borders, is all zeros.
pub fn has_zero_sector(body: &[u8], file_offset: usize) -> bool {
    let (first, rest) = body.split_at((SECTOR - file_offset % SECTOR).min(body.len()));
    std::iter::once(first).chain(rest.chunks(SECTOR)).any(|piece| !piece.is_empty() && piece.iter().all(|b| *b == 0))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub kind: u64,
    /// The running checksum up to and including `data`.
    pub crc: u32,
    pub data: &'a [u8],
}

/// What a record holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    Metadata(Identity),
    Entry(Entry<'a>),
    State(HardState),
    /// Carries the running checksum into a new segment.
    Crc,
    Snapshot(SnapshotMark),
}

impl<'a> Record<'a> {
    pub const METADATA: u64 = 1;
    pub const ENTRY: u64 = 2;
    pub const STATE: u64 = 3;
    pub const CRC: u64 = 4;
    pub const SNAPSHOT: u64 = 5;

    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut record = Self::default();
        for field in Fields::new(bytes) {
            match field? {
                (1, value) => record.kind = value.uint()?,
                (2, value) => record.crc = value.uint()? as u32,
                (3, value) => record.data = value.bytes()?,
                _ => {}
            }
        }
        Ok(record)
    }

    /// Reads a record by its own structure, with its size, for when the length word cannot be trusted.
    pub fn decode_unframed(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut fields = Fields::new(bytes);
        let mut next = |number| fields.next()?.ok().filter(|field| field.0 == number).map(|field| field.1);
        let kind = next(1)?.uint().ok()?;
        let crc = u32::try_from(next(2)?.uint().ok()?).ok()?;
        let data = if kind == Self::CRC { &[] } else { next(3)?.bytes().ok()? };
        Some((Self { kind, crc, data }, bytes.len() - fields.rest().len()))
    }

    #[inline]
    pub fn payload(&self) -> Result<Payload<'a>, Malformed> {
        Ok(match self.kind {
            Self::ENTRY => Payload::Entry(Entry::decode(self.data)?),
            Self::STATE => Payload::State(HardState::decode(self.data)?),
            Self::METADATA => Payload::Metadata(Identity::decode(self.data)?),
            Self::SNAPSHOT => Payload::Snapshot(SnapshotMark::decode(self.data)?),
            Self::CRC if self.data.is_empty() => Payload::Crc,
            _ => return Err(Malformed::Shape),
        })
    }

    /// The whole frame. etcd 2.3 cannot read a `padded` one.
    pub fn frame(&self, padded: bool) -> Vec<u8> {
        let mut out = vec![0; LENGTH_WORD];
        put_uint(&mut out, 1, self.kind);
        put_uint(&mut out, 2, self.crc.into());
        if self.kind != Self::CRC {
            put_bytes(&mut out, 3, self.data);
        }
        let mut length = Length::padded(out.len() - LENGTH_WORD);
        if !padded {
            length.padding = 0;
        }
        out[..LENGTH_WORD].copy_from_slice(&length.encode().to_le_bytes());
        out.resize(out.len() + usize::from(length.padding), 0);
        out
    }
}

/// Writes records with a running checksum.
pub struct Encoder<W> {
    out: W,
    crc: u32,
    padded: bool,
}

impl<W: Write> Encoder<W> {
    /// Begins a log: writes the checksum and metadata records that open a segment.
    pub fn begin(out: W, identity: Identity, padded: bool) -> io::Result<Self> {
        let mut encoder = Self::resume(out, 0, padded);
        encoder.record(Record::CRC, &[])?;
        encoder.record(Record::METADATA, &identity.encode_to_vec())?;
        Ok(encoder)
    }

    /// Continues after a record whose checksum was `crc`.
    pub fn resume(out: W, crc: u32, padded: bool) -> Self {
        Self { out, crc, padded }
    }

    pub fn entry(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        self.record(Record::ENTRY, &entry.encode())
    }

    pub fn state(&mut self, state: HardState) -> io::Result<()> {
        self.record(Record::STATE, &state.encode())
    }

    pub fn snapshot(&mut self, mark: &SnapshotMark) -> io::Result<()> {
        self.record(Record::SNAPSHOT, &mark.encode_to_vec())
    }

    pub fn record(&mut self, kind: u64, data: &[u8]) -> io::Result<()> {
        self.crc = crc::update(self.crc, data);
        self.out.write_all(&Record { kind, crc: self.crc, data }.frame(self.padded))
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three records of a segment written by etcd.
    const HEAD: &[u8] = b"\x04\0\0\0\0\0\0\x84\x08\x04\x10\0\0\0\0\0\
        \x1f\0\0\0\0\0\0\x81\x08\x01\x10\x9e\x82\xd8\x85\x08\x1a\x15\
        \x08\xc4\xaa\xeb\x81\xb8\xf0\xfb\xca\x0c\x10\xd6\xf7\x87\xf5\xc8\xc8\xdb\xde\xa6\x01\0\
        \x0e\0\0\0\0\0\0\x82\x08\x05\x10\xc7\x92\xd8\xfb\x0a\x1a\x04\x08\0\x10\0\0\0";

    #[test]
    fn writes_the_bytes_that_etcd_writes() {
        let Ok(Payload::Metadata(identity)) = Frame::decode(&HEAD[16..]).unwrap().record.payload() else { panic!() };
        let mut encoder = Encoder::begin(Vec::new(), identity, true).unwrap();
        encoder.snapshot(&SnapshotMark::default()).unwrap();
        assert_eq!(encoder.into_inner(), HEAD);
    }

    #[test]
    fn a_record_knows_its_size_without_the_length_word() {
        assert_eq!(Record::decode_unframed(&HEAD[24..]).map(|(record, size)| (record.kind, size)), Some((1, 0x1f)));
    }

    #[test]
    fn a_short_piece_of_zeros_counts_as_a_sector() {
        let body = [1, 1, 1, 0];
        assert!(has_zero_sector(&body, 509));
        assert!(!has_zero_sector(&body, 510));
    }

    #[test]
    fn names_are_parsed_as_loosely_as_etcd_does() {
        let name = SegmentName { sequence: 1, first_index: 0x2a };
        assert_eq!(SegmentName::parse(&name.to_string()), Some(name));
        assert_eq!(SegmentName::parse(&format!("{name}.copy.wal")), Some(name));
        assert_eq!(SegmentName::parse(&format!("{name}.broken")), None);
    }
}
