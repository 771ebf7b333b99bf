//! An edit as a file, to be carried to the other hosts.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::succession::Succession;
use crate::error::{Error, Result};
use crate::files::sealed::Sealed;

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPlan {
    pub edit: Edit,
    /// Of the membership that results.
    pub fingerprint: String,
    pub(super) succession: Option<Succession>,
}

impl Sealed for SavedPlan {
    const KIND: &str = "etcdfsck-member-plan";
    const FORMAT: u32 = 1;
}

impl SavedPlan {
    /// For its owner alone: it can hold log entries, and so values.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.write_once(path)
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::read(path)?.ok_or_else(|| Error::unusable(path, "not a complete plan saved by --save-plan"))
    }

    /// Whether the edit invents entries that other members must get as well.
    pub fn involves_other_hosts(&self) -> bool {
        self.succession.as_ref().is_some_and(|succession| succession.heirs.len() > 1)
    }
}
