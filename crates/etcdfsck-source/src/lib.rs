//! Read-only access to directories, archives and configuration.

pub mod config;
pub mod container;
pub mod manager;
pub mod scratch;
pub mod store;
