//! Files that lie on one host and are named from another.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::container::Unpacked;

/// Where the originals of a copy lie.
pub struct Host {
    /// As in its URL: `[USER@]HOST[:PORT]`.
    pub login: String,
    pub path: PathBuf,
    pub wal_dir: Option<PathBuf>,
    pub uses_sudo: bool,
    pub copy: Unpacked,
}

/// How a command on another host names `path` of this one.
pub fn url_from_other_hosts(path: &Path) -> PathBuf {
    let mut url = OsString::from("ssh://");
    url.push(nix::unistd::gethostname().unwrap_or_else(|_| "THIS-HOST".into()));
    url.push(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    url.into()
}
