//! How much of a log an outage has spared.

use etcdfsck_format::wal::{Frame, Payload};

/// The part of a log before its first harmful change, and what is left behind that.
#[derive(Debug, Default)]
pub struct UnharmedLog {
    pub first: u64,
    pub last: u64,
    pub commit: u64,
    /// The highest index that any whole record shows to be acknowledged.
    pub acknowledged: u64,
    /// Every whole record. A value in a damaged one fails its checksum, so nobody can rely on it.
    pub whole_records: Vec<u8>,
}

impl UnharmedLog {
    /// Compares a segment with what it was. Damage up to the entry `applied` is harmless: the backend has that.
    pub fn of(sound: &[u8], found: &[u8], applied: u64) -> Self {
        let mut log = Self::default();
        let (mut offset, mut is_past_harm, mut commit_seen) = (0, false, 0);
        while let Ok(frame) = Frame::decode(&sound[offset..]) {
            let place = offset..offset + frame.size;
            offset = place.end;
            let payload = frame.record.payload().ok();
            if found.get(place.clone()) == Some(&sound[place.clone()]) {
                log.whole_records.extend_from_slice(&sound[place]);
                match &payload {
                    // A commit index alone may be part of a torn write. One that an entry follows had been synced.
                    Some(Payload::Entry(_)) => log.acknowledged = commit_seen,
                    Some(Payload::State(state)) => commit_seen = state.commit,
                    _ => {}
                }
            } else if log.last >= applied {
                is_past_harm = true;
            }
            if !is_past_harm && let Some(payload) = &payload {
                log.extend(payload);
            }
        }
        log
    }

    fn extend(&mut self, payload: &Payload<'_>) {
        match payload {
            Payload::Entry(entry) => {
                if self.first == 0 {
                    self.first = entry.index;
                }
                self.last = entry.index;
            }
            Payload::State(state) => self.commit = state.commit,
            _ => {}
        }
    }
}
