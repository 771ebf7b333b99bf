//! An edit as a file, to be carried to the other hosts.

use std::collections::BTreeSet;

use etcdfsck_check::Key;
use serde::{Deserialize, Serialize};

use super::change::Change;
use crate::files::sealed::Sealed;
use crate::loss::{Loss, LossKind, LostKey};
use crate::membership::SavedEntry;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedEdit {
    pub change: Change,
    pub old_cluster_id: u64,
    /// The same only for a member that is alone.
    pub new_cluster_id: u64,
    /// Where the new log begins.
    pub new_index: u64,
    /// Above the term of every member that was seen.
    pub new_term: u64,
    pub best_log: BestLog,
    /// Voters and learners, at the end of the best log.
    pub members: BTreeSet<u64>,
    /// Those whose directories the plan was made from.
    pub seen: BTreeSet<u64>,
    /// Those of them that it brings along. The other voters are no majority.
    pub brought_along: BTreeSet<u64>,
    /// Of the data that results.
    pub fingerprint: String,
    pub revision: i64,
    pub unconfirmed: Option<Unconfirmed>,
    /// While it is planned on a member that is not brought along, whose own keys do not show what the others lose.
    #[serde(skip)]
    pub true_losses: Option<Vec<Loss>>,
}

impl Sealed for SavedEdit {
    const KIND: &str = "etcdfsck-edit-plan";
    const FORMAT: u32 = 1;
}

/// The log that would win an election, all of which the edit commits.
#[derive(Serialize, Deserialize)]
pub(super) struct BestLog {
    pub last_index: u64,
    pub last_term: u64,
    /// From the first that a member which is brought along does not know to be committed.
    pub entries: Vec<SavedEntry>,
}

/// Requests at the end of that log which the replay refuses, and no backend has applied.
#[derive(Serialize, Deserialize)]
pub(super) struct Unconfirmed {
    message: String,
    /// Each with the revision of the value that it keeps, if it has one.
    keys: Vec<(Key, Option<i64>)>,
    entries: Vec<(u64, u64)>,
}

impl Unconfirmed {
    pub fn of(loss: Loss) -> Self {
        Self {
            message: loss.message,
            keys: loss.keys.into_iter().map(|lost| (lost.key, lost.falls_back_to_revision)).collect(),
            entries: loss.entries.iter().map(|range| (range.first, range.last)).collect(),
        }
    }

    pub fn loss(&self) -> Loss {
        Loss::new(LossKind::RefusedRequests, &self.message)
            .with_keys(self.keys.iter().map(|(key, kept)| LostKey::new(&key.0, *kept)))
            .with_entries(self.entries.iter().map(|(first, last)| *first..=*last))
    }
}
