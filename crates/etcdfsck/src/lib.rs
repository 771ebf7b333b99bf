//! Checks and repairs etcd data directories and backups offline.
