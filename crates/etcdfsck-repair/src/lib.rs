//! Salvage, plans, the one writer and undo.

mod plan;

pub use plan::{Change, Loss, LostKey, Place, Plan, Producer, Refusal, RefusalKind, RevisionRange, Voters};
