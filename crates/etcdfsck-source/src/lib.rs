//! Read-only access to directories, archives and configuration.

pub mod config;
pub mod manager;
