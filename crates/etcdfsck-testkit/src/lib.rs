//! Real etcd servers, workloads and damage for tests and benchmarks. Nothing here ships.
//!
//! ```text
//! for series in Series::all_available() {
//!     let scratch = scratch()?;
//!     let member = Member::new(series, scratch.path().join("data"))?.flag("--snapshot-count=50");
//!     let server = member.start()?;
//!     Workload::new(1).run(server.client(), 200)?;
//!     let served = Served::read(server.client())?;
//!     server.stop()?;
//! }
//! ```

mod bad_disk;
mod client;
mod cluster;
pub mod damage;
pub mod files;
pub mod fixtures;
mod isolation;
mod kubernetes;
mod member;
mod mounts;
pub mod pki;
mod ports;
mod process;
pub mod programs;
pub mod scenario;
mod series;
mod served;
mod server;
pub mod simulator;
mod sshd;
mod sweep;
pub mod whole_api;
mod workload;

pub use anyhow::Result;
pub use bad_disk::BadDisk;
pub use client::{Alarm, Client, HashKv, KeyValue, ListedMember, ROOT_PASSWORD, Refused, Status, encode};
pub use cluster::Cluster;
pub use damage::Damage;
pub use files::scratch;
pub use isolation::isolated;
pub use kubernetes::ApiServer;
pub use member::Member;
pub use mounts::{Mounts, is_root};
pub use ports::Port;
pub use process::{Process, output, script, wait_until};
pub use series::Series;
pub use served::Served;
pub use server::{Boot, Refusal, Server, Verdict};
pub use sshd::Sshd;
pub use sweep::{for_each_case, sweep_size};
pub use workload::Workload;
