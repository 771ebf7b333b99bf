//! The copy of the WAL: every frame in its place, with a checksum that is right or wrong as the old one was.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use etcdfsck_format::crc::{self, differ_by_one_bit};
use etcdfsck_format::wal::{Frame, LENGTH_WORD, Length, Record};
use etcdfsck_model::log::{Cause, Fault, Scan};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::chain::{self, Draft, Link};
use super::{WINDOW, write_unless_zeros};
use crate::replace::{Replacer, SeenNames, blot, is_zeros};
use crate::survey::{Piece, Role, entry};

/// So many records of the next segment are enough to give its search a choice.
const LOOKAHEAD: usize = 8;
/// In bytes. A real log needs a small part of it.
const SEARCH_BUDGET: u64 = 8 << 30;

/// A frame of the old file.
struct Found<'a> {
    offset: usize,
    /// As it was written, where one flipped bit or a bad length word could be mended.
    frame: Frame<'a>,
    mended: Option<&'a [u8]>,
    follows: bool,
    /// It is the frame at which a fault begins, and its data may be anything.
    is_faulty: bool,
    is_padded: bool,
}

impl Found<'_> {
    fn is_seed(&self) -> bool {
        self.offset == 0 && self.frame.record.kind == Record::CRC
    }

    fn pieces(&self) -> Vec<Piece> {
        if self.is_faulty { Vec::new() } else { entry::of_record(&self.frame.record) }
    }
}

pub struct Segment<'a> {
    scan: &'a Scan<'a>,
    frames: Vec<Found<'a>>,
}

impl<'a> Segment<'a> {
    pub fn survey(scan: &'a Scan<'a>) -> Self {
        let bytes = scan.segment.blob.bytes();
        let faults: HashMap<usize, &Fault> = scan.faults().collect();
        let (mut frames, mut next, mut before) = (Vec::<Found<'a>>::new(), Some(0), Some(0));
        while let Some(offset) = next {
            let fault = faults.get(&offset);
            let mended = fault.and_then(|fault| fault.mended.as_deref());
            let written = mended.unwrap_or(bytes.get(offset..).unwrap_or_default());
            let frame = Frame::decode(written).ok();
            next = fault.map_or(frame.map(|frame| offset + frame.size), |fault| fault.resumes);
            let frame = frame.filter(|frame| is_as_etcd_frames_it(frame, written));
            // The end of a torn frame may be the place of later ones.
            let Some(frame) = frame.filter(|frame| next.is_none_or(|next| offset + frame.size <= next)) else {
                before = None;
                continue;
            };
            let follows = before.is_some_and(|before| crc::update(before, frame.record.data) == frame.record.crc);
            let is_padded = frame.length.padding != 0 || frames.last().is_some_and(|last| last.is_padded);
            frames.push(Found {
                offset,
                frame,
                mended,
                follows,
                is_faulty: fault.is_some() && mended.is_none(),
                is_padded,
            });
            before = Some(frame.record.crc);
        }
        // etcd 3 may go on in a segment that 2.3 began without padding.
        if scan.padded && frames.iter().all(|found| found.frame.size.is_multiple_of(8)) {
            frames.iter_mut().for_each(|found| found.is_padded = true);
        }
        Self { scan, frames }
    }

    /// Notes the names in the records that their checksum vouches for, and counts the values.
    pub fn note_names(&self, seen: &mut SeenNames) -> usize {
        let mut values = 0;
        for found in &self.frames {
            let pieces = found.pieces();
            values += pieces.iter().filter(|piece| piece.role == Role::Value).count();
            if found.follows {
                seen.note(found.frame.record.data, &pieces);
            }
        }
        values
    }

    /// The checksum that it claims to continue.
    fn seed(&self) -> Option<u32> {
        self.frames.first().filter(|first| first.is_seed()).map(|first| first.frame.record.crc)
    }
}

/// Writes segments in their order, and carries the checksum from each to the next.
pub struct Writer<'a> {
    segments: &'a [Segment<'a>],
    replacer: &'a Replacer<'a>,
    /// What has become of each checksum with which some segment begins.
    new_seeds: HashMap<u32, u32>,
    budget: u64,
}

impl<'a> Writer<'a> {
    pub fn new(segments: &'a [Segment<'a>], replacer: &'a Replacer<'a>) -> Self {
        Self { segments, replacer, new_seeds: HashMap::from_iter([(0, 0)]), budget: SEARCH_BUDGET }
    }

    pub fn write(&mut self, segment: &Segment<'_>, file: &File) -> io::Result<()> {
        let last_crc = segment.frames.last().map(|last| last.frame.record.crc).filter(|crc| *crc != 0);
        let continues_it =
            |other: &&Segment<'_>| !std::ptr::eq(*other, segment) && last_crc.is_some() && other.seed() == last_crc;
        let sequel = self.segments.iter().find(continues_it).map_or(&[][..], |sequel| &sequel.frames);
        let mut drafts: Vec<_> = segment.frames.par_iter().map(|found| self.draft(found)).collect();
        for found in sequel.iter().take(LOOKAHEAD) {
            let draft = self.draft(found);
            drafts.push(if found.is_seed() { Draft { link: Link::Follows, ..draft } } else { draft });
        }
        self.budget = self.budget.saturating_add(segment.scan.end as u64 * 16);
        let chosen = chain::solve(&drafts, &self.replacer.values, &mut self.budget);

        let blob = &segment.scan.segment.blob;
        let seeds: HashSet<u32> = self.segments.iter().filter_map(Segment::seed).collect();
        file.set_len(blob.len() as u64)?;
        let (mut start, mut run) = (0, Vec::new());
        for ((found, draft), choice) in segment.frames.iter().zip(&drafts).zip(chosen) {
            if seeds.contains(&draft.old_crc) {
                self.new_seeds.entry(draft.old_crc).or_insert(choice.crc);
            }
            if found.offset != start + run.len() || run.len() > WINDOW {
                file.write_all_at(&run, start as u64)?;
                write_unknown(blob.bytes(), start + run.len()..found.offset, file)?;
                (start, run) = (found.offset, Vec::new());
            }
            let data = draft.parts(choice).concat();
            let mut frame = Record { kind: draft.kind, crc: choice.crc, data: &data }.frame(found.is_padded);
            frame.resize(found.frame.size, 0);
            if let Some(mended) = found.mended {
                damage_again(&mut frame, mended, &blob.bytes()[found.offset..], found.frame.length);
            }
            run.append(&mut frame);
        }
        file.write_all_at(&run, start as u64)?;
        write_unknown(blob.bytes(), start + run.len()..blob.data_end(), file)?;
        mark_short_records(segment.scan, file)
    }

    fn draft(&self, found: &Found<'_>) -> Draft {
        let Record { kind, crc, data } = found.frame.record;
        let link = if found.is_seed() {
            let new = self.new_seeds.get(&crc);
            new.map_or(Link::Loose, |new| Link::Given(*new))
        } else if found.follows {
            Link::Follows
        } else {
            Link::Loose
        };
        // Damage lies at a byte of the file, so nothing may move under it.
        let is_sound = found.mended.is_none() && !found.is_faulty;
        let padding = (is_sound && found.is_padded).then_some(found.frame.length.padding);
        Draft {
            kind,
            data: self.replacer.copy(data, &found.pieces()),
            link,
            old_crc: crc,
            padding,
            may_reorder: is_sound,
        }
    }
}

/// Whether the frame holds nothing but its type, checksum and data.
fn is_as_etcd_frames_it(frame: &Frame<'_>, written: &[u8]) -> bool {
    let size = Record::decode_unframed(&written[LENGTH_WORD..]).map(|(_, size)| size as u64);
    let is_padded_well = frame.length.padding == 0 || frame.length.body().is_multiple_of(8);
    size == Some(frame.length.record) && frame.record.kind < 0x80 && is_padded_well
}

/// Does to `frame` what made `damaged` of `mended`.
fn damage_again(frame: &mut [u8], mended: &[u8], damaged: &[u8], length: Length) {
    let record = LENGTH_WORD..LENGTH_WORD + length.record as usize;
    for part in [0..LENGTH_WORD, record] {
        let (Some(was), Some(is)) = (mended.get(part.clone()), damaged.get(part.clone())) else { continue };
        if differ_by_one_bit(was, is) {
            frame[part].iter_mut().zip(was.iter().zip(is)).for_each(|(byte, (was, is))| *byte ^= was ^ is);
        } else if was != is {
            let mut unknown = Vec::new();
            if part.start == 0 && is_length_word(is) {
                unknown.extend_from_slice(is);
            } else {
                blot(is, &mut unknown);
            }
            frame[part].copy_from_slice(&unknown);
        }
    }
}

/// Bytes that hold no frame. They begin where one should, and a length word there decides how etcd fails.
fn write_unknown(bytes: &[u8], mut range: Range<usize>, file: &File) -> io::Result<()> {
    if let Some(word) = bytes.get(range.clone()).and_then(|rest| rest.get(..LENGTH_WORD))
        && is_length_word(word)
    {
        write_unless_zeros(file, word, range.start)?;
        range.start += LENGTH_WORD;
    }
    for start in range.clone().step_by(WINDOW) {
        let window = &bytes[start..range.end.min(start + WINDOW)];
        if !is_zeros(window) {
            let mut copy = Vec::new();
            blot(window, &mut copy);
            file.write_all_at(&copy, start as u64)?;
        }
    }
    Ok(())
}

/// etcd takes a record that ends inside a field for a torn write, and cuts the log there. Any other garbage stops it.
fn mark_short_records(scan: &Scan<'_>, file: &File) -> io::Result<()> {
    const ENDLESS_FIELD: &[u8] = b"\x1a\xff\xff\xff\x7f";
    for (offset, fault) in
        scan.faults().filter(|(_, fault)| fault.cause == Cause::ShortRecord && fault.mended.is_none())
    {
        let start = offset + LENGTH_WORD;
        let room = fault.resumes.unwrap_or(scan.segment.blob.len()).saturating_sub(start);
        file.write_all_at(&ENDLESS_FIELD[..ENDLESS_FIELD.len().min(room)], start as u64)?;
    }
    Ok(())
}

fn is_length_word(word: &[u8]) -> bool {
    matches!(word, [_, _, _, 0..=3, 0, 0, 0, 0 | 0x81..=0x87])
}
