//! The commands that judge, restore and make backups.

pub mod audit;
mod audit_page;
mod audit_text;
pub mod backup;
mod outcome;
mod prometheus;
pub mod restore;
