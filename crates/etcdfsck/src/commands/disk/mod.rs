//! The commands that are about room on disk.

pub mod prune;
pub mod shrink;
pub mod space;
mod space_page;

use etcdfsck_check::space::DEFAULT_QUOTA;

#[derive(Clone, Copy, clap::Args)]
struct Quota {
    /// The backend's quota, as given to etcd
    #[arg(long = "quota-backend-bytes", value_name = "BYTES", default_value_t = DEFAULT_QUOTA)]
    given: u64,
}

impl Quota {
    /// To etcd, 0 means the default.
    fn bytes(self) -> u64 {
        if self.given == 0 { DEFAULT_QUOTA } else { self.given }
    }
}
