//! `.snap` files: raft's snapshot of the membership and the v2 store. They hold no v3 keys.

use prost::Message;

use crate::crc;
use crate::proto::{Fields, Malformed, put_bytes, put_uint};
use crate::raft::ConfState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapError {
    #[error("it is empty")]
    Empty,
    #[error("it cannot be decoded: {0}")]
    Malformed(#[from] Malformed),
    #[error("it fails its checksum")]
    Checksum,
}

#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(message, required, tag = "1")]
    conf_state: ConfState,
    #[prost(uint64, required, tag = "2")]
    index: u64,
    #[prost(uint64, required, tag = "3")]
    term: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot<'a> {
    pub index: u64,
    pub term: u64,
    pub conf_state: ConfState,
    /// The v2 store as JSON.
    pub store: &'a [u8],
}

impl<'a> Snapshot<'a> {
    pub fn decode(file: &'a [u8]) -> Result<Self, SnapError> {
        let (stored, data) = envelope(file)?;
        if data.is_empty() || stored == 0 {
            return Err(SnapError::Empty);
        }
        if crc::update(0, data) != stored {
            return Err(SnapError::Checksum);
        }
        let (mut store, mut metadata) = (&[][..], Metadata::default());
        for field in Fields::new(data) {
            match field? {
                (1, value) => store = value.bytes()?,
                (2, value) => metadata = Metadata::decode(value.bytes()?).map_err(Malformed::from)?,
                _ => {}
            }
        }
        Ok(Self { index: metadata.index, term: metadata.term, conf_state: metadata.conf_state, store })
    }

    pub fn encode(&self) -> Vec<u8> {
        let metadata = Metadata { conf_state: self.conf_state.clone(), index: self.index, term: self.term };
        let mut data = Vec::new();
        put_bytes(&mut data, 1, self.store);
        put_bytes(&mut data, 2, &metadata.encode_to_vec());
        let mut file = Vec::new();
        put_uint(&mut file, 1, crc::update(0, &data).into());
        put_bytes(&mut file, 2, &data);
        file
    }

    pub fn file_name(&self) -> String {
        format!("{:016x}-{:016x}.snap", self.term, self.index)
    }
}

/// The (term, index) that a file's name claims.
pub fn parse_name(name: &str) -> Option<(u64, u64)> {
    crate::wal::hex_pair(name.strip_suffix(".snap")?)
}

/// The file as it was before a single bit flipped, if that explains why it does not load.
pub fn correct_flip(file: &[u8]) -> Option<Vec<u8>> {
    const ENVELOPE: usize = 16;
    // A file ends with its term. One with zeros there is not worth a copy, and may be mostly a hole.
    if file.ends_with(&[0; 16]) {
        return None;
    }
    let in_data = envelope(file).ok().and_then(|(stored, data)| {
        let (position, mask) = crc::locate_flip(data.len(), stored, crc::update(0, data))?;
        Some((file.len() - data.len() + position, mask))
    });
    let in_envelope = (0..ENVELOPE.min(file.len())).flat_map(|position| (0..8).map(move |bit| (position, 1 << bit)));
    let mut copy = Vec::new();
    copy.try_reserve_exact(file.len()).ok()?;
    copy.extend_from_slice(file);
    for (position, mask) in in_data.into_iter().chain(in_envelope) {
        *copy.get_mut(position)? ^= mask;
        if Snapshot::decode(&copy).is_ok() {
            return Some(copy);
        }
        *copy.get_mut(position)? ^= mask;
    }
    None
}

fn envelope(file: &[u8]) -> Result<(u32, &[u8]), Malformed> {
    let (mut stored, mut data) = (0, &[][..]);
    for field in Fields::new(file) {
        match field? {
            (1, value) => stored = value.uint()? as u32,
            (2, value) => data = value.bytes()?,
            _ => {}
        }
    }
    Ok((stored, data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_and_survives_any_single_flip() {
        let conf_state = ConfState { voters: vec![u64::MAX, 2], learners: vec![3], auto_leave: false };
        let snapshot = Snapshot { index: 9, term: 2, conf_state, store: b"{\"Root\":null}" };
        let file = snapshot.encode();
        assert_eq!(Snapshot::decode(&file), Ok(snapshot.clone()));
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let mended = if Snapshot::decode(&damaged).is_ok() { damaged } else { correct_flip(&damaged).unwrap() };
            assert_eq!(Snapshot::decode(&mended), Ok(snapshot.clone()), "bit {bit}");
        }
    }
}
