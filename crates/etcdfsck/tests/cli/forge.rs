//! Log entries that a real server cannot be made to write on cue.

use std::path::Path;

use etcdfsck_format::raft::{Entry, EntryType, HardState};
use etcdfsck_format::wal::Encoder;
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
