//! Getting past a bad record: mending it where its checksum allows, else finding the next one.

use etcdfsck_format::crc;
use etcdfsck_format::wal::{Frame, LENGTH_WORD, Length, Payload, Record, SECTOR};

/// A record's type, checksum and data length lie within this many bytes of its start.
const RECORD_HEAD: usize = 16;

/// etcd accepts requests of 1.5 MiB by default, and advises against more than 10 MiB.
const LARGEST_MENDED: u64 = 16 << 20;

/// Whether `record` continues the running checksum.
pub(super) fn follows(before: u32, record: &Record<'_>) -> bool {
    crc::update(before, record.data) == record.crc
}

/// The frame at `offset` as it was written, if one flipped bit or a bad length word is all that is wrong with it.
pub(super) fn mend(bytes: &[u8], offset: usize, before: u32, padded: bool) -> Option<Vec<u8>> {
    let rest = bytes.get(offset..)?;
    let is_sound = |candidate: &[u8]| {
        let Ok(frame) = Frame::decode(candidate) else { return false };
        let chains = match next_record(rest, frame.size) {
            Some(next) if offset == 0 => frame.record.kind == Record::CRC && follows(frame.record.crc, &next),
            _ => offset != 0 && follows(before, &frame.record),
        };
        chains
            && frame.size == candidate.len()
            && is_plausible(&frame.record)
            && frame.record.frame(frame.length.padding != 0) == candidate
    };
    let reframed = Record::decode_unframed(rest.get(LENGTH_WORD..)?).map(|(record, _)| record);
    // At the head of a segment it is not yet known whether frames are padded; the next one must line up.
    let styles = if padded { &[true][..] } else { &[false, true] };
    let lines_up = |frame: &Vec<u8>| frame.len() <= rest.len() && (padded || next_record(rest, frame.len()).is_some());
    let mut frames = reframed.iter().flat_map(|record| styles.iter().map(|padded| record.frame(*padded)));
    if let Some(frame) = frames.find(|frame| lines_up(frame) && is_sound(frame)) {
        return Some(frame);
    }

    let length = Length::decode(u64::from_le_bytes(*rest.first_chunk()?));
    if length.record > LARGEST_MENDED {
        return None;
    }
    let mut copy = rest.get(..LENGTH_WORD.checked_add(usize::try_from(length.body()).ok()?)?)?.to_vec();
    let record_end = LENGTH_WORD + length.record as usize;
    // A long torn record can fit some flip by chance, so one that ends in zeros with nothing after it is left alone.
    let may_be_torn = copy.get(..record_end)?.ends_with(&[0; 16]) && next_record(rest, copy.len()).is_none();
    // The same goes for one with a lost sector.
    let mut sectors = copy.get(offset.wrapping_neg() % SECTOR..).unwrap_or_default().chunks_exact(SECTOR);
    let has_lost_sector = sectors.any(|sector| leading_zeros(sector) == SECTOR);
    let in_data =
        Frame::decode(rest).ok().filter(|_| !may_be_torn && !has_lost_sector).and_then(|Frame { record, .. }| {
            let (position, mask) = crc::locate_flip(record.data.len(), record.crc, crc::update(before, record.data))?;
            Some((record_end - record.data.len() + position, mask))
        });
    let head = LENGTH_WORD..record_end.min(LENGTH_WORD + RECORD_HEAD);
    for (position, mask) in in_data.into_iter().chain(head.flat_map(|at| (0..8).map(move |bit| (at, 1 << bit)))) {
        *copy.get_mut(position)? ^= mask;
        if is_sound(&copy) {
            return Some(copy);
        }
        *copy.get_mut(position)? ^= mask;
    }
    None
}

/// A bad checksum record at the head of a segment only shows when the next record fails.
pub(super) fn is_seed_flipped(bytes: &[u8], seed: &Frame<'_>) -> bool {
    next_record(bytes, seed.size).is_some_and(|next| {
        !follows(seed.record.crc, &next) && (0..32).any(|bit| follows(seed.record.crc ^ 1 << bit, &next))
    })
}

/// The next well-formed frame after the fault at `offset`, with the checksum before it if that survives.
pub(super) fn resynchronise(bytes: &[u8], data_end: usize, offset: usize) -> Option<(usize, Option<u32>)> {
    let rest = bytes.get(offset..)?;
    // Skipping a bad record whole keeps us out of its value, which could hold anything, frames included.
    if let Some(size) = well_framed(rest).map(|frame| frame.size)
        && well_framed(rest.get(size..)?).is_some()
    {
        return Some((offset + size, Some(Frame::decode(rest).ok()?.record.crc)));
    }
    let mut at = offset + 1;
    while at < data_end {
        // Every record starts with the tag of its type.
        at += memchr::memchr(0x08, bytes.get(at + LENGTH_WORD..data_end)?)?;
        if well_framed(bytes.get(at..)?).is_some_and(|frame| is_plausible(&frame.record)) {
            return Some((at, None));
        }
        at += 1;
    }
    None
}

pub(super) fn leading_zeros(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 4096] = [0; 4096];
    let blocks = bytes.chunks_exact(ZEROS.len()).take_while(|block| *block == ZEROS).count() * ZEROS.len();
    blocks + bytes.iter().skip(blocks).take_while(|byte| **byte == 0).count()
}

/// A frame whose length word agrees with its record's own structure.
fn well_framed(bytes: &[u8]) -> Option<Frame<'_>> {
    let (word, rest) = bytes.split_first_chunk::<LENGTH_WORD>()?;
    let (record, size) = Record::decode_unframed(rest)?;
    let length = Length::decode(u64::from_le_bytes(*word));
    let fits = length == Length::padded(size) || u64::from_le_bytes(*word) == size as u64;
    let frame = Frame { record, length, size: LENGTH_WORD + size + usize::from(length.padding) };
    (fits && frame.size <= bytes.len()).then_some(frame)
}

fn next_record(bytes: &[u8], offset: usize) -> Option<Record<'_>> {
    Some(well_framed(bytes.get(offset..)?)?.record)
}

/// The type is not under the checksum, so the content has to fit it.
fn is_plausible(record: &Record<'_>) -> bool {
    match record.payload() {
        Ok(Payload::Entry(entry)) => entry.index != 0 && entry.term != 0,
        Ok(Payload::Metadata(_)) => etcdfsck_format::proto::Fields::new(record.data).count() == 2,
        payload => payload.is_ok(),
    }
}
