//! The one engine that applies log entries as etcd does.
//!
//! [`State`] runs entries forward. [`Replay`] runs them beside a backend that has applied them already, which either
//! proves its rows or shows where they differ.

mod align;
mod attest;
mod auth;
mod evaluate;
mod keyspace;
mod state;
mod verify;

pub use auth::Auth;
pub use evaluate::{Doubt, Effect, Refusal};
pub use keyspace::Keyspace;
pub use state::State;
pub use verify::{Discrepancy, Guide, Origin, Replay};

/// The signature of a flipped bit.
pub fn differ_by_one_bit(left: &[u8], right: &[u8]) -> bool {
    let mut differences = left.iter().zip(right).map(|(left, right)| left ^ right).filter(|bits| *bits != 0);
    left.len() == right.len() && differences.next().is_some_and(u8::is_power_of_two) && differences.next().is_none()
}
