//! The commands that judge, restore and make backups.

pub mod audit;
mod audit_text;
mod prometheus;
