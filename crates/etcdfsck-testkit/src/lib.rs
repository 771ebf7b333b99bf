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

mod client;
mod cluster;
pub mod damage;
pub mod files;
pub mod fixtures;
mod kubernetes;
mod member;
mod ports;
mod process;
pub mod programs;
mod series;
mod served;
mod server;
mod workload;

pub use anyhow::Result;
pub use client::{Alarm, Client, HashKv, KeyValue, ListedMember, ROOT_PASSWORD, Refused, Status, encode};
pub use cluster::Cluster;
pub use damage::Damage;
pub use files::scratch;
pub use kubernetes::ApiServer;
pub use member::Member;
pub use ports::Port;
pub use process::{Process, output, wait_until};
pub use series::Series;
pub use served::Served;
pub use server::{Boot, Refusal, Server};
pub use workload::Workload;

/// The size of a sweep: the number in the environment variable `name`, or `quick` without it.
pub fn sweep_size(name: &str, quick: u64) -> u64 {
    std::env::var(name).map_or(quick, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
