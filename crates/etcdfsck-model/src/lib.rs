//! What an etcd member holds, and how its log changes that. Facts only: no opinions and no output.
//!
//! Start from [`Member::read`].

#![forbid(unsafe_code)]

mod auth;
pub mod backend;
mod bitmap;
pub mod cluster;
pub mod log;
mod member;
pub mod past;
pub mod replay;
mod version;

pub use auth::Auth;
pub use bitmap::Bitmap;
pub use member::{Member, SnapFile};
pub use version::{SnapshotRule, Version};
