//! End-to-end tests of the `etcdfsck` binary, one module for each area. They share one binary to keep linking cheap.

mod backups;
mod check_damage;
mod check_healthy;
mod check_kubernetes;
mod cluster;
mod codes;
mod config;
mod contract;
mod diff;
mod differential;
mod disk;
mod explain;
mod forge;
mod hostile;
mod look;
mod manual;
mod mutations;
mod quick;
mod repair_damage;
mod replay_corners;
pub mod run;
mod safety;
mod salvage;
mod shipped;
mod upgrade;
mod volume;
