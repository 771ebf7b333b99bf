//! A diagnosis in, a plan out; consent; the one writer; undo.
//!
//! A module imports only those above it here.

// Values and files.
mod loss;
mod refusal;

mod key_counts;
mod shortfall;

mod error;

mod files;

mod layout;
mod supervisor;

mod locks;
mod plan;

mod record;
mod sources;
mod verify;

// Writing.
mod build;
mod write;

mod outcome;
mod unconfirmed;
mod undo;

mod session;

// The commands.
pub mod volume;

pub mod prune;
pub mod restore;
mod salvage;
pub mod shrink;
mod split;

mod backup;
pub mod membership;

pub mod edit;
mod learners;
mod migrate;

pub mod nearby;
pub mod repair;

pub use backup::backup;
pub use error::Error;
pub use key_counts::{KeyCounts, KeyGroup};
pub use layout::{Layout, Place};
pub use loss::{EntryRange, Loss, LossKind, LostKey, RevisionRange};
pub use outcome::{Made, Outcome};
pub use plan::{Change, Plan, SourceUse};
pub use refusal::{Refusal, RefusalKind};
pub use salvage::{Workspace, with_uncut_log};
pub use session::{Begun, Call, Prepared, Session};
pub use write::{Applied, Request, Room};
