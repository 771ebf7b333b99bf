//! Where bytes come from: directories, archives, stores and configuration. It writes only to its own scratch space.

pub mod config;
pub mod container;
pub mod installed;
pub mod interrupt;
pub mod manager;
pub mod scratch;
pub mod store;

mod blob;
mod error;
mod files;
mod host;
mod huge_pages;
mod live;
mod nearby;
mod packaged;
pub mod progress;
mod rescue;
mod running;

pub use blob::{Blob, allow_many_open_files, exit_on_bus_error};
pub use error::SourceError;
pub use files::{Endpoint, FENCE, Files, Kind, Segment, is_bolt};
pub use host::{Host, url_from_other_hosts};
pub use huge_pages::HugePages;
pub use nearby::Lookalike;
pub use packaged::open_pipe;
