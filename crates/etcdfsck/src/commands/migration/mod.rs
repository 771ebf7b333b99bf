//! Verifying a move and the start after it.

pub mod config;
pub mod diff;
mod render;
