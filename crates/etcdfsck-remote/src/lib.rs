//! Live clusters and object stores.
