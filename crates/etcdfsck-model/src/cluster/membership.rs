//! One copy of who is in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::raft::{ConfChange, ConfChangeType, ConfState};
use etcdfsck_format::schema::MemberRecord;

use crate::Version;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub members: BTreeMap<u64, MemberRecord>,
    /// IDs that may never join again.
    pub removed: BTreeSet<u64>,
    /// Its patch is always 0.
    pub cluster_version: Option<Version>,
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = u64> {
        self.members.values().filter(|member| !member.is_learner).map(|member| member.id)
    }

    pub fn learners(&self) -> impl Iterator<Item = u64> {
        self.members.values().filter(|member| member.is_learner).map(|member| member.id)
    }

    /// Everyone who is or was a member.
    pub fn all_ids(&self) -> BTreeSet<u64> {
        self.members.keys().chain(&self.removed).copied().collect()
    }

    pub fn conf_state(&self) -> ConfState {
        ConfState { voters: self.voters().collect(), learners: self.learners().collect(), auto_leave: false }
    }

    pub(super) fn publish(&mut self, id: u64, name: &str, client_urls: &[String]) -> Option<()> {
        let member = self.members.get_mut(&id)?;
        (member.name, member.client_urls) = (name.to_owned(), client_urls.to_vec());
        Some(())
    }

    /// Validates a change as etcd does at apply time; one that fails stays in the log and does nothing.
    pub(super) fn apply(&mut self, change: &ConfChange, admitted: &BTreeSet<u64>) -> bool {
        let id = change.node_id;
        let Ok(kind) = ConfChangeType::try_from(change.change) else { return false };
        if self.removed.contains(&id) {
            return false;
        }
        if kind == ConfChangeType::RemoveNode {
            return self.members.remove(&id).is_some() && self.removed.insert(id);
        }
        let Ok(asked) = serde_json::from_slice::<MemberRecord>(change.context.as_deref().unwrap_or_default()) else {
            return false;
        };
        let mut others = self.members.values().filter(|member| member.id != id);
        let url_is_taken = others.any(|other| other.peer_urls.iter().any(|url| asked.peer_urls.contains(url)));
        let is_one_learner_too_many = asked.is_learner && self.learners().next().is_some() && !admitted.contains(&id);
        match (kind, self.members.get_mut(&id)) {
            (ConfChangeType::UpdateNode, Some(member)) if !url_is_taken => member.peer_urls = asked.peer_urls,
            (ConfChangeType::UpdateNode, _) => return false,
            (_, Some(member)) if asked.is_promote && member.is_learner => member.is_learner = false,
            (_, None) if !asked.is_promote && !url_is_taken && !is_one_learner_too_many => {
                self.members.insert(id, MemberRecord { id, ..asked });
            }
            _ => return false,
        }
        true
    }
}
