//! The commands that judge, restore and make backups.

pub mod audit;
pub mod audit_text;
pub mod backup;
mod outcome;
mod prometheus;
pub mod restore;
