//! Real etcd servers, workloads and damage for tests.
