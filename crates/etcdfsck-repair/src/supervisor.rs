//! What starts etcd on a directory, since advice that suits one does harm under another.

use std::path::Path;

use etcdfsck_source::manager::Volume;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Supervisor {
    /// kOps' etcd-manager, which makes etcd's flags and restarts it unasked.
    Manager,
    /// It deletes a directory whose revision is below its newest snapshot's, and restores that.
    Gardener,
    /// The operator, through a unit or a manifest.
    Operator,
}

impl Supervisor {
    pub fn of(data_dir: &Path) -> Self {
        if Volume::around(data_dir).is_some() {
            Self::Manager
        } else if data_dir.ends_with("new.etcd") || data_dir.with_file_name("safe_guard").is_file() {
            Self::Gardener
        } else {
            Self::Operator
        }
    }
}

/// For a result whose revision may be below that of Gardener's store. `flags` raise it.
pub(crate) fn gardener_needs_bump(flags: &str) -> String {
    format!(
        "Gardener may undo this: if a directory's revision is below that of the newest snapshot, Gardener deletes the \
         directory and restores that snapshot. To keep the result, add {flags}."
    )
}
