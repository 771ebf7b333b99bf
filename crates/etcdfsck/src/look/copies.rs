//! `--from` for the Look commands.

use std::path::PathBuf;

use etcdfsck_source::Files;

use super::Subject;
use crate::input::Sources;

impl Subject {
    /// An endpoint among them is reached with the same flags as the subject would be.
    pub fn open_copies(&self, paths: &[PathBuf]) -> anyhow::Result<Vec<Files>> {
        Sources::copies(paths, &self.live)
    }
}
