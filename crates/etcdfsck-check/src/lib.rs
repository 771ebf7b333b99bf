//! Findings, the passes that make them, and the restart verdict. Nothing here writes or prints.

pub mod as_backup;
pub mod audit;
mod boot;
pub mod catalogue;
pub mod cluster;
pub mod config;
pub mod diff;
mod examine;
pub mod failure_lines;
mod finding;
pub mod json;
pub mod outline;
pub mod passes;
mod report;
pub mod space;
pub mod words;

pub use examine::{Options, check, check_and, examine};
pub use finding::{Evidence, Finding, Findings, Key, Severity};
pub use report::{BackendSummary, Coverage, Hex, LogSummary, MemberSummary, Report, Restart};
