//! Decoders and encoders for the bytes that etcd stores.
//!
//! Nothing here opens a file. Decoders on the hot path borrow their input; rare messages go through `prost`.

#![forbid(unsafe_code)]

pub mod bolt;
pub mod crc;
pub mod ids;
pub mod mvcc;
pub mod proto;
pub mod raft;
pub mod request;
pub mod schema;
pub mod snap;
pub mod v2;
pub mod wal;

pub use prost::Message;
