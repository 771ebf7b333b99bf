//! Edits to the records of a segment, after which its running checksum is right again.

use etcdfsck_format::raft::Entry;
use etcdfsck_format::wal::{Encoder, Frame, Record};

use crate::{Input, message};

pub fn edit(segment: &mut Vec<u8>, input: &mut Input) {
    let (mut records, mut rest) = (Vec::new(), &segment[..]);
    let (mut seed, mut padded) = (None, false);
    while let Ok(Frame { record, length, size }) = Frame::decode(rest) {
        seed.get_or_insert(record.crc);
        padded |= length.padding != 0;
        records.push((record.kind, record.data.to_vec()));
        rest = &rest[size..];
    }
    match input.byte() % 8 {
        0 => input.shuffle(&mut records),
        1 => records.truncate(input.below(records.len())),
        2 => input.pick(&mut records).into_iter().for_each(|(kind, _)| *kind = u64::from(input.byte() % 7)),
        3 => append(&mut records, input),
        // The last records decide what a start does.
        4 => records.iter_mut().nth_back(input.below(8)).into_iter().for_each(|(_, data)| message::edit(data, input)),
        _ => input.pick(&mut records).into_iter().for_each(|(_, data)| message::edit(data, input)),
    }
    let mut encoder = Encoder::resume(Vec::new(), seed.unwrap_or(0), padded);
    records.iter().for_each(|(kind, data)| encoder.record(*kind, data).unwrap());
    *segment = [&encoder.into_inner(), rest].concat();
}

/// Adds an edited copy of some entry as the next one, which the backend has yet to apply.
fn append(records: &mut Vec<(u64, Vec<u8>)>, input: &mut Input) {
    let entries = records.iter().filter(|(kind, _)| *kind == Record::ENTRY);
    let entries: Vec<_> = entries.filter_map(|(_, data)| Entry::decode(data).ok()).collect();
    let (Some(last), Some(model)) = (entries.last(), entries.get(input.below(entries.len()))) else { return };
    let mut data = model.data.to_vec();
    message::edit(&mut data, input);
    let entry = Entry { kind: model.kind, term: last.term, index: last.index.wrapping_add(1), data: &data }.encode();
    records.push((Record::ENTRY, entry));
}
