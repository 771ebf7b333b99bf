//! Log entries that a real server cannot be made to write on cue.

use std::fs;
use std::path::Path;

use etcdfsck_format::raft::{Entry, EntryType, HardState};
use etcdfsck_format::wal::{Encoder, Frame, Record};
use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_testkit::{Result, files};

/// Gives the offset of its record.
pub fn append_entry(dir: &Path, kind: EntryType, data: &[u8], is_committed: bool) -> Result<u64> {
    let files = Files::open(dir, None)?;
    let log = Member::read(&files).log;
    let (scan, index) = (log.scans.last().unwrap(), log.last_index() + 1);
    let mut encoder = Encoder::resume(Vec::new(), scan.crc, true);
    encoder.entry(&Entry { kind, term: log.state.term, index, data })?;
    if is_committed {
        encoder.state(HardState { commit: index, ..log.state })?;
    }
    files::overwrite(scan.segment.blob.path(), scan.end as u64, &encoder.into_inner())?;
    Ok(scan.end as u64)
}

/// Logs a hard state of an earlier term than the last one, which raft never does.
pub fn append_earlier_term(dir: &Path) -> Result<()> {
    let files = Files::open(dir, None)?;
    let log = Member::read(&files).log;
    let scan = log.scans.last().unwrap();
    let mut encoder = Encoder::resume(Vec::new(), scan.crc, true);
    encoder.state(HardState { term: log.state.term - 1, ..log.state })?;
    files::overwrite(scan.segment.blob.path(), scan.end as u64, &encoder.into_inner())
}

/// Writes the first segment anew with all its records but the hard states.
pub fn drop_hard_states(dir: &Path) -> Result<()> {
    let segment = &files::segments(dir)?[0];
    let mut bytes = files::read_written(segment)?;
    // The last record may end in zeros.
    bytes.extend([0; 16]);
    let mut encoder = Encoder::resume(Vec::new(), 0, true);
    let mut offset = 0;
    while let Ok(frame) = Frame::decode(&bytes[offset..]) {
        if frame.record.kind != Record::STATE {
            encoder.record(frame.record.kind, frame.record.data)?;
        }
        offset += frame.size;
    }
    Ok(fs::write(segment, encoder.into_inner())?)
}

/// Commits a put that the backend has yet to apply.
pub fn commit_put(dir: &Path, key: &str, value: &str) -> Result<()> {
    commit(dir, &field(4, &put(key, value.as_bytes())))
}

/// The same for a delete of the keys from `key` to before `end`.
pub fn commit_delete(dir: &Path, key: &str, end: &str) -> Result<()> {
    commit(dir, &field(5, &[field(1, key.as_bytes()), field(2, end.as_bytes())].concat()))
}

/// The same for a NOSPACE alarm.
pub fn commit_alarm(dir: &Path) -> Result<()> {
    let (activate, member, no_space) = ([1 << 3, 1], [2 << 3, 1], [3 << 3, 1]);
    commit(dir, &field(10, &[activate, member, no_space].concat()))
}

/// The same for any encoded `InternalRaftRequest`.
pub fn commit(dir: &Path, request: &[u8]) -> Result<()> {
    append_entry(dir, EntryType::Normal, request, true).map(drop)
}

fn varint(number: usize) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

/// A protobuf field that holds bytes or a message.
pub fn field(number: usize, content: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(content.len()), content].concat()
}

/// A `PutRequest`.
pub fn put(key: &str, value: &[u8]) -> Vec<u8> {
    [field(1, key.as_bytes()), field(2, value)].concat()
}
