//! Follows the membership and the v2 store through the log, and tells what each entry did to them.

use etcdfsck_format::request::{Request, Topic};
use etcdfsck_format::snap::Snapshot;
use etcdfsck_format::v2::V2Request;

use super::Certainty;
use crate::Member;
use crate::cluster::{Cluster, V2Node};
use crate::log::Logged;

/// A key as clients name it, with its new node; none if it was deleted.
pub type V2Change = (String, Option<V2Node>);

pub(super) struct V2Follower<'a> {
    member: &'a Member<'a>,
    /// Newest first; those that have been passed are dropped.
    snapshots: Vec<Snapshot<'a>>,
    cluster: Cluster,
    /// Whether `cluster` stems from a snapshot or the first entry, without a gap since.
    is_exact: bool,
}

#[derive(Default)]
pub(super) struct V2Effect {
    pub changes: Vec<V2Change>,
    pub refused: bool,
}

impl<'a> V2Follower<'a> {
    pub fn new(member: &'a Member<'a>) -> Self {
        Self { member, snapshots: member.snapshots().collect(), cluster: Cluster::default(), is_exact: true }
    }

    /// Takes every entry in order. `None` for one that concerns the backend alone.
    pub fn apply(&mut self, logged: &Logged<'a>, request: &Request<'a>) -> Option<(V2Effect, Certainty)> {
        self.is_exact &= self.cluster.index.checked_add(1) == Some(logged.index);
        while let Some(snapshot) = self.snapshots.pop_if(|snapshot| snapshot.index < logged.index) {
            if !self.is_exact
                && snapshot.index >= self.cluster.index
                && let Some(cluster) = Cluster::from_snapshot(&snapshot)
            {
                (self.cluster, self.is_exact) = (cluster, snapshot.index + 1 == logged.index);
            }
        }
        self.cluster.index = logged.index;
        if !matches!(logged.topic, Topic::Cluster | Topic::V2) {
            return None;
        }
        let v2 = if let Request::V2(request) = request { Some(&**request) } else { None };
        let at_risk = v2.map(|request| self.keys_at_risk(request)).unwrap_or_default();
        let changed = self.cluster.apply(&logged.entry(), self.member.admitted());
        let store = &self.cluster.store;
        let gone = at_risk.into_iter().filter(|path| !store.nodes.contains_key(path)).map(|path| (path, None));
        let written = v2.filter(|_| changed).and_then(|request| {
            let path = String::from_utf8_lossy(&request.path);
            let path = match request.method.as_str() {
                "PUT" => path.into_owned(),
                "POST" => format!("{}/{:020}", path.trim_end_matches('/'), store.current_index),
                _ => return None,
            };
            let node = store.nodes.get(&path).filter(|node| node.value.is_some())?;
            Some((path, Some(node.clone())))
        });
        let as_key = |(path, node): V2Change| path.strip_prefix("/1/").map(|key| (format!("/{key}"), node));
        let changes = gone.chain(written).filter_map(as_key).collect();
        let only_reads = v2.is_some_and(|request| matches!(request.method.as_str(), "QGET" | "SYNC"));
        let refused = self.is_exact && !changed && !only_reads && !matches!(request, Request::Downgrade(_));
        let certainty = match (self.is_exact, changed) {
            (true, _) => Certainty::Exact,
            (false, true) => Certainty::Inferred,
            (false, false) => Certainty::Unknown,
        };
        Some((V2Effect { changes, refused }, certainty))
    }

    /// The paths with a value that `request` may remove.
    fn keys_at_risk(&self, request: &V2Request) -> Vec<String> {
        let nodes = &self.cluster.store.nodes;
        let is_due = |node: &V2Node| node.expires.is_some_and(|time| time.as_nanosecond() <= request.time.into());
        let roots = match request.method.as_str() {
            "DELETE" => vec![String::from_utf8_lossy(&request.path).trim_end_matches('/').to_owned()],
            "SYNC" => nodes.iter().filter(|(_, node)| is_due(node)).map(|(path, _)| path.clone()).collect(),
            _ => return Vec::new(),
        };
        let subtree = |root: &String| {
            nodes.get_key_value(root).into_iter().chain(nodes.range(format!("{root}/")..format!("{root}0")))
        };
        let leaves = roots.iter().flat_map(subtree).filter(|(_, node)| node.value.is_some());
        let mut paths: Vec<_> = leaves.map(|(path, _)| path.clone()).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}
