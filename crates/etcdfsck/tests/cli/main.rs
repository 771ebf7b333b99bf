//! End-to-end tests of the `etcdfsck` binary, one module for each area. They share one binary to keep linking cheap.

mod check_damage;
mod check_healthy;
mod check_kubernetes;
mod differential;
mod replay_corners;
mod look;
pub mod run;
