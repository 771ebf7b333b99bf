//! Findings, the passes that make them, and the restart verdict. Nothing here writes or prints.

pub mod catalogue;
pub mod failure_lines;
mod finding;
pub mod words;

pub use finding::{Evidence, Finding, Findings, Key, Severity};
