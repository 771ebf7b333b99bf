//! What a `member` command is asked to do.

use etcdfsck_format::schema::MemberRecord;
use serde::{Deserialize, Serialize};

use super::address::{AddressMap, Rename};

/// Members are named by their name or hexadecimal ID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Edit {
    Readdress { maps: Vec<AddressMap>, renames: Vec<Rename> },
    Reconcile,
    Remove(Vec<String>),
    Promote(String),
    Solo { keep_cluster_id: bool },
}

impl Edit {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Readdress { .. } => "member readdress",
            Self::Reconcile => "member reconcile",
            Self::Remove(_) => "member remove",
            Self::Promote(_) => "member promote",
            Self::Solo { .. } => "member solo",
        }
    }
}

/// A member in a sentence.
pub(crate) fn label(member: &MemberRecord) -> String {
    if member.name.is_empty() { format!("{:x}", member.id) } else { format!("{} ({:x})", member.name, member.id) }
}
