//! What a `.snap` file holds and the log then changes: the membership and the v2 store.

mod membership;
mod v2store;

use std::collections::BTreeSet;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, ConfState, Entry, EntryType};
use etcdfsck_format::request::{Envelope, Request, Topic};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_format::snap::Snapshot;
pub use membership::Membership;
pub use v2store::{V2Node, V2Store};

use crate::Version;
use crate::log::Logged;

/// The state at one raft index, outside the backend.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub index: u64,
    /// As the v2 store has it, which etcd trusts up to 3.5.
    pub membership: Membership,
    /// Whom raft counts.
    pub conf_state: ConfState,
    /// v2 keys, users and roles.
    pub store: V2Store,
}

impl Cluster {
    /// `None` if the payload is not a v2 store.
    pub fn from_snapshot(snapshot: &Snapshot<'_>) -> Option<Self> {
        let (store, mut membership) = V2Store::decode(snapshot.store)?;
        // Before 3.5.31 and 3.6.12, updating a learner's URLs makes it a voter in etcd's record, though not for raft.
        for member in membership.members.values_mut() {
            member.is_learner |= snapshot.conf_state.learners.contains(&member.id);
        }
        Some(Self { index: snapshot.index, membership, conf_state: snapshot.conf_state.clone(), store })
    }

    /// For when only the members are known.
    pub fn from_membership(index: u64, membership: Membership) -> Self {
        Self { index, conf_state: membership.conf_state(), membership, store: V2Store::default() }
    }

    /// The name and content of its `.snap` file.
    pub fn snap_file(&self, term: u64) -> (String, Vec<u8>) {
        let store = self.store.encode(&self.membership);
        let snapshot = Snapshot { index: self.index, term, conf_state: self.conf_state.clone(), store: &store };
        (snapshot.file_name(), snapshot.encode())
    }

    /// Moves on to `index` through those of `entries` that concern it. For `admitted`, see [`Self::apply`].
    pub fn advanced<'a>(
        mut self,
        entries: impl Iterator<Item = Logged<'a>>,
        index: u64,
        admitted: &BTreeSet<u64>,
    ) -> Self {
        for logged in entries.filter(|logged| matches!(logged.topic, Topic::Cluster | Topic::V2)) {
            self.apply(&logged.entry(), admitted);
        }
        Self { index: index.max(self.index), ..self }
    }

    /// Applies a committed entry, and says whether it changed anything here.
    ///
    /// How many learners etcd allows is a flag; `admitted`, the IDs that later were members, shows whether a
    /// further one got in.
    pub fn apply(&mut self, entry: &Entry<'_>, admitted: &BTreeSet<u64>) -> bool {
        self.index = entry.index;
        let writes = match entry.kind {
            EntryType::ConfChange => {
                ConfChange::decode(entry.data).ok().and_then(|change| self.reconfigure(&change, admitted))
            }
            EntryType::ConfChangeV2 => None,
            EntryType::Normal => Envelope::decode(entry.data).ok().and_then(|envelope| self.serve(&envelope.request)),
        };
        writes.inspect(|writes| self.store.count_writes(*writes)).is_some()
    }

    /// This and [`Self::serve`] return how many writes etcd makes under `/0`, since the v2 index counts them.
    fn reconfigure(&mut self, change: &ConfChange, admitted: &BTreeSet<u64>) -> Option<u64> {
        let id = change.node_id;
        self.membership.apply(change, admitted).then_some(())?;
        if change.change == ConfChangeType::UpdateNode as i32 {
            return Some(1);
        }
        let ConfState { voters, learners, .. } = &mut self.conf_state;
        voters.retain(|voter| *voter != id);
        learners.retain(|learner| *learner != id);
        if let Some(member) = self.membership.members.get(&id) {
            let ids = if member.is_learner { learners } else { voters };
            ids.insert(ids.partition_point(|other| *other < id), id);
        }
        Some(if change.change == ConfChangeType::RemoveNode as i32 { 2 } else { 1 })
    }

    fn serve(&mut self, request: &Request<'_>) -> Option<u64> {
        let version = |text: &[u8]| std::str::from_utf8(text).ok()?.parse::<Version>().ok();
        match request {
            Request::ClusterVersion(text) => self.membership.cluster_version = Some(version(text)?),
            Request::MemberAttributes(set) => {
                self.membership.publish(set.member_id, &set.attributes.name, &set.attributes.client_urls)?;
            }
            Request::V2(request) if request.path == b"/0/version" && request.method == "PUT" => {
                self.membership.cluster_version = Some(version(&request.value)?);
            }
            Request::V2(request) => match v2store::member_attribute(&String::from_utf8_lossy(&request.path)) {
                Some((id, "attributes")) if request.method == "PUT" => {
                    let published: MemberRecord = serde_json::from_slice(&request.value).ok()?;
                    self.membership.publish(id, &published.name, &published.client_urls)?;
                }
                _ => return self.store.apply(request).map(|()| 0),
            },
            _ => return None,
        }
        Some(1)
    }
}
