//! Salvage, plans, the one writer and undo.

mod backup;
pub mod build;
mod error;
mod files;
mod layout;
mod locks;
pub mod membership;
pub mod migrate;
mod plan;
pub mod prune;
mod record;
pub mod restore;
pub mod salvage;
pub mod shrink;
mod undo;
mod verify;
mod write;

pub use backup::backup;
pub use error::Error;
pub use layout::Layout;
pub use plan::{Change, Loss, LostKey, Place, Plan, Producer, Refusal, RefusalKind, RevisionRange, Voters};
pub use restore::Made;
pub use undo::Reversal;
pub use verify::{NOT_DAMAGE, verify};
pub use write::{Applied, Destination, Directory, Interrupted, Job, Request, Room, Verify, create};
