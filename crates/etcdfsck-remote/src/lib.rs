//! Live clusters and object stores.

pub mod live;
