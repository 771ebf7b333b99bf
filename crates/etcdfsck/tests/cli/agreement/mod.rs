//! The same bytes get the same diagnosis from every command, and advice works.

mod forks;
mod incidents;
mod running;
pub mod sources;
mod standing;
mod walk;
