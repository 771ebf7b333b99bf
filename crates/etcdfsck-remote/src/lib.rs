//! Live clusters and object stores.

pub mod live;
pub mod store;
