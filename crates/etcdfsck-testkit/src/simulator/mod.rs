//! A seeded outage simulator: real etcd lives a life, suffers an outage, and `etcdfsck` is judged on what is left.
//!
//! ```text
//! script ─▶ record ─▶ Life ─▶ Case (faults, source) ─▶ trial (tool, boot) ─▶ judge ─▶ Report
//!           clients   History                          Evidence, Reading
//! ```
//!
//! `docs/simulator.md` has the method.

mod boot;
mod campaign;
mod case;
mod clients;
mod evidence;
mod exhibit;
mod faults;
mod history;
mod judge;
mod life;
mod reading;
mod record;
mod remains;
mod report;
mod script;
mod selection;
mod tool;
mod trial;
mod unharmed;
mod value;

use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

pub use campaign::Campaign;
pub use case::{Case, CaseName};
pub use exhibit::lay_out;
pub use life::{Life, LifeName};
pub use report::Report;
pub use selection::Selection;
pub use tool::Tool;

/// Scratch space in memory where the system has that, since every case writes and syncs megabytes.
pub fn fast_scratch() -> Result<TempDir> {
    // A container's /dev/shm is often 64 MB, which is less than one log segment and its spare.
    const ROOM: u128 = 2 << 30;
    let memory = Path::new("/dev/shm");
    match nix::sys::statvfs::statvfs(memory) {
        Ok(space) if u128::from(space.blocks_available()) * u128::from(space.fragment_size()) > ROOM => {
            Ok(TempDir::with_prefix_in("etcdfsck-simulator-", memory)?)
        }
        _ => crate::scratch(),
    }
}

/// A generator that depends on nothing but `name`.
fn rng_for(name: &str) -> fastrand::Rng {
    use sha2::{Digest, Sha256};
    let digest = Sha256::digest(name);
    fastrand::Rng::with_seed(u64::from_le_bytes(std::array::from_fn(|position| digest[position])))
}
