//! End-to-end tests of the `etcdfsck` binary, one module for each area. They share one binary to keep linking cheap.

pub mod run;
