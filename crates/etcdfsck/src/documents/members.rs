//! The JSON of `member list`.

use etcdfsck_check::cluster::{MembershipCopy, Mentions, Source};
use etcdfsck_check::{Command, Findings, Hex};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::cluster::Membership;
use schemars::JsonSchema;
use serde::Serialize;

use super::text;

/// Every copy of the membership.
#[derive(Serialize, JsonSchema)]
pub struct Document<'a> {
    /// The path or endpoint, as given.
    pub path: String,
    /// This member.
    pub member_id: Option<Hex>,
    /// Its cluster.
    pub cluster_id: Option<Hex>,
    /// The release of etcd that this output assumes.
    pub assumed_version: String,
    /// A digest of the cluster ID and membership; null without a WAL.
    pub fingerprint: Option<String>,
    /// The members as that release of etcd sees them after it starts.
    pub members: Vec<ListedMember>,
    /// The copies that can be read.
    pub copies: Vec<ListedCopy>,
    /// Worst first.
    pub findings: &'a Findings,
    /// Null without `--find-address`.
    pub mentions: Option<&'a Mentions>,
    /// What to run next. Empty if no action is needed, or if a person must act.
    pub next: Vec<Command>,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
    pub missing: Vec<&'a str>,
}

/// A member of the cluster.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "common.member")]
pub struct ListedMember {
    /// The member.
    pub id: Hex,
    /// Empty until it has started.
    pub name: String,
    /// Where its peers reach it.
    pub peer_urls: Vec<String>,
    /// Where clients reach it.
    pub client_urls: Vec<String>,
    /// Whether it is a learner, which does not vote.
    pub learner: bool,
}

/// One copy of the membership.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "member-list.copy")]
pub struct ListedCopy {
    /// Where it is kept.
    source: Source,
    /// The file.
    file: Option<String>,
    /// The index of the entry up to which this copy is current.
    index: u64,
    /// Whether etcd takes its members from here.
    trusted: bool,
    /// Whether etcd takes its quorum from here.
    gives_quorum: bool,
    /// The members that it lists.
    members: Vec<ListedMember>,
    /// The members that it lists as removed.
    removed_members: Vec<Hex>,
    /// The voting members in raft's own record, if this copy has one.
    voter_ids: Option<Vec<Hex>>,
    /// The learners in that record.
    learner_ids: Option<Vec<Hex>>,
}

impl ListedMember {
    pub fn of(record: &MemberRecord) -> Self {
        let MemberRecord { id, name, peer_urls, client_urls, is_learner, .. } = record.clone();
        Self { id: Hex(id), name, peer_urls, client_urls, learner: is_learner }
    }

    pub fn all_of(membership: &Membership) -> Vec<Self> {
        membership.members.values().map(Self::of).collect()
    }
}

impl ListedCopy {
    pub fn of(copy: &MembershipCopy) -> Self {
        Self {
            source: copy.source,
            file: copy.file.as_deref().map(text),
            index: copy.index,
            trusted: copy.gives_members,
            gives_quorum: copy.gives_quorum,
            members: ListedMember::all_of(&copy.membership),
            removed_members: ids(&copy.membership.removed),
            voter_ids: copy.conf_state.as_ref().map(|state| ids(&state.voters)),
            learner_ids: copy.conf_state.as_ref().map(|state| ids(&state.learners)),
        }
    }
}

fn ids<'a>(ids: impl IntoIterator<Item = &'a u64>) -> Vec<Hex> {
    ids.into_iter().copied().map(Hex).collect()
}
