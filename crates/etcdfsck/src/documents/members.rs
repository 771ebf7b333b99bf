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
    /// The release of etcd whose view is given.
    pub assumed_version: String,
    /// A digest of the cluster ID and membership; null without a log.
    pub fingerprint: Option<String>,
    /// As that etcd sees them after its start.
    pub members: Vec<ListedMember>,
    /// The copies that can be read.
    pub copies: Vec<ListedCopy>,
    /// Worst first.
    pub findings: &'a Findings,
    /// Null without `--find-address`.
    pub mentions: Option<&'a Mentions>,
    /// What to run next. Empty if nothing needs doing, or if it takes a person.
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
    /// Whether it has no vote.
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
    /// The entry that it is current at.
    index: u64,
    /// Whether etcd takes its members from here.
    trusted: bool,
    /// Whether etcd takes its quorum from here.
    gives_quorum: bool,
    /// The members that it names.
    members: Vec<ListedMember>,
    /// Those that it names as removed.
    removed_members: Vec<Hex>,
    /// The voters in raft's own record, if it has one.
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
