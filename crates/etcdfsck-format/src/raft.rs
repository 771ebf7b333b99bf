//! Raft's messages, as they appear in the log and in snapshots.
//!
//! Scalars are `required` so that zeros are written, as etcd writes them.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::proto::{Fields, Malformed, put_bytes, put_uint};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EntryType {
    #[default]
    Normal = 0,
    ConfChange = 1,
    ConfChangeV2 = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry<'a> {
    pub kind: EntryType,
    pub term: u64,
    pub index: u64,
    pub data: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut entry = Self::default();
        for field in Fields::new(bytes) {
            match field? {
                (1, value) => {
                    entry.kind = match value.uint()? {
                        0 => EntryType::Normal,
                        1 => EntryType::ConfChange,
                        2 => EntryType::ConfChangeV2,
                        _ => return Err(Malformed::Shape),
                    }
                }
                (2, value) => entry.term = value.uint()?,
                (3, value) => entry.index = value.uint()?,
                (4, value) => entry.data = value.bytes()?,
                _ => {}
            }
        }
        Ok(entry)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.data.len().saturating_add(32));
        put_uint(&mut out, 1, self.kind as u64);
        put_uint(&mut out, 2, self.term);
        put_uint(&mut out, 3, self.index);
        if !self.data.is_empty() {
            put_bytes(&mut out, 4, self.data);
        }
        out
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    pub term: u64,
    /// 0 when no vote was cast in this term.
    pub vote: u64,
    pub commit: u64,
}

impl HardState {
    /// Refuses other fields: a record's type is not under the checksum, and an entry would otherwise pass.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut state = Self::default();
        for field in Fields::new(bytes) {
            match field? {
                (1, value) => state.term = value.uint()?,
                (2, value) => state.vote = value.uint()?,
                (3, value) => state.commit = value.uint()?,
                _ => return Err(Malformed::Shape),
            }
        }
        Ok(state)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_uint(&mut out, 1, self.term);
        put_uint(&mut out, 2, self.vote);
        put_uint(&mut out, 3, self.commit);
        out
    }
}

/// Who votes. The JSON form is the backend's `meta/confState`.
#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfState {
    #[prost(uint64, repeated, packed = "false", tag = "1")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub voters: Vec<u64>,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub learners: Vec<u64>,
    #[prost(bool, required, tag = "5")]
    pub auto_leave: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ConfChangeType {
    AddNode = 0,
    RemoveNode = 1,
    UpdateNode = 2,
    AddLearnerNode = 3,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct ConfChange {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(enumeration = "ConfChangeType", required, tag = "2")]
    pub change: i32,
    #[prost(uint64, required, tag = "3")]
    pub node_id: u64,
    /// A [`crate::schema::MemberRecord`] as JSON; absent for a removal.
    #[prost(bytes = "vec", optional, tag = "4")]
    pub context: Option<Vec<u8>>,
}

/// The log's record of a snapshot (`walpb.Snapshot`).
#[derive(Clone, PartialEq, Eq, Message)]
pub struct SnapshotMark {
    #[prost(uint64, required, tag = "1")]
    pub index: u64,
    #[prost(uint64, required, tag = "2")]
    pub term: u64,
    /// Written from 3.5 on.
    #[prost(message, optional, tag = "3")]
    pub conf_state: Option<ConfState>,
}

/// Whose log this is: the metadata record at the head of every segment.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Identity {
    #[prost(uint64, required, tag = "1")]
    pub member_id: u64,
    #[prost(uint64, required, tag = "2")]
    pub cluster_id: u64,
}
