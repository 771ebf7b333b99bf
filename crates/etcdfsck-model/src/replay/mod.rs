//! The one engine that applies log entries as etcd does.
//!
//! [`State`] runs entries forward. [`Replay`] runs them beside a backend that has applied them already, which either
//! proves its rows or shows where they differ. `docs/replay.md` gives the rules.

pub(crate) mod align;
mod barrier;
mod batches;
mod evaluate;
mod gates;
mod keyspace;
mod live_keys;
mod logged_puts;
mod old_rows;
mod origin;
mod refused;
mod state;
mod users;
mod verify;
mod walk;
mod weight;
mod written;

pub(crate) use barrier::Barrier;
pub use evaluate::{Doubt, Effect, Refusal};
pub use keyspace::Keyspace;
pub use refused::{Cause, Refused};
pub use state::State;
pub use verify::{Discrepancy, Origin, Replay, StoredState};
