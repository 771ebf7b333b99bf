//! The commands that judge, restore and make backups.

pub mod audit;
pub mod backup;
mod outcome;
pub mod audit_text;
mod prometheus;
pub mod restore;
