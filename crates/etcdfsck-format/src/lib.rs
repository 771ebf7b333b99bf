//! Decoders and encoders for the bytes that etcd stores.
//!
//! Nothing here opens a file. Decoders on the hot path borrow their input; rare messages go through `prost`.

#![forbid(unsafe_code)]

pub mod bolt;
pub mod crc;
mod few;
pub mod ids;
pub mod mvcc;
pub mod proto;
pub mod raft;
pub mod request;
pub mod schema;
pub mod single_write;
pub mod snap;
pub mod v2;
pub mod wal;

pub use few::Few;
pub use prost::Message;
