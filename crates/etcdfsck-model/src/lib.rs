//! What an etcd member holds, and how its log changes that. Facts only: no opinions and no output.
//!
//! Start from [`Member::read`].

#![forbid(unsafe_code)]

mod auth;
pub mod backend;
mod bitmap;
pub mod cluster;
mod hashed;
mod key_copy;
mod key_ranges;
mod kinship;
mod kubernetes;
pub mod log;
mod member;
pub mod past;
pub mod replay;
mod rising;
pub mod salvage;
mod survivors;
mod version;
pub mod warm;

pub use auth::Auth;
pub use bitmap::Bitmap;
pub use key_copy::{Birth, OrderedStart};
pub use kinship::{Kinship, Overlap, Pair, pair_rows};
pub use member::{Assumed, Cut, End, Member, Reach, Sequel, SnapFile, StaleRow, Tie, UNKNOWN_LEASE_TTL};
pub use survivors::{Coverage, Survivors};
pub use version::{SnapshotRule, Version};
