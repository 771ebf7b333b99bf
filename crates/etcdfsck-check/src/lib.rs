//! The diagnosis: findings, the passes that make them, the restart verdict and the advice. Nothing here writes or prints.

mod advice;
pub mod audit;
mod boot;
pub mod catalogue;
pub mod cluster;
pub mod config;
mod diagnosis;
pub mod diff;
mod examine;
pub mod failure_lines;
mod finding;
pub mod flood;
pub mod json;
pub mod moment;
pub mod names;
pub mod outline;
mod passes;
mod pick;
mod report;
pub mod rewind;
mod source;
pub mod space;
pub mod view;
pub mod words;

pub use advice::{Advice, Command, Subject};
pub use diagnosis::{Diagnosis, Options};
pub use finding::{Evidence, Finding, Findings, Key, Severity};
pub use passes::backup::Seal;
pub use passes::copies::{Dispute, Ruling};
pub use passes::manager::{Comeback, against_volume, declared_version as version_in_state};
pub use passes::split::Split;
pub use pick::{Picked, pick_backups};
pub use report::{BackendSummary, Coverage, Hex, LogSummary, MemberSummary, Readability, Report, Restart, Salvageable};
pub use source::{LogOwner, Rows, Source};
