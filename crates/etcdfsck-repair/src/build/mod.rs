//! The two things that Fix commands make anew: a backend, and a log with its snapshot.

mod backend;
mod log;
mod mark;

pub use backend::Contents;
pub(crate) use log::reserve_room;
pub use log::{KeptEntry, Rebase};
pub use mark::{mark_after, mark_break};
