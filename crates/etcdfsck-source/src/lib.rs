//! Read-only access to directories, archives and configuration.
