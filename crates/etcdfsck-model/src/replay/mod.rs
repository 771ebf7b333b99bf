//! The one engine that applies log entries as etcd does.
//!
//! [`State`] runs entries forward. [`Replay`] runs them beside a backend that has applied them already, which either
//! proves its rows or shows where they differ.

pub(crate) mod align;
mod attest;
mod evaluate;
mod keyspace;
mod state;
mod verify;

pub use evaluate::{Doubt, Effect, Refusal};
pub use keyspace::Keyspace;
pub use state::State;
pub use verify::{Discrepancy, Guide, Origin, Replay};
