//! The v2 store: a tree of keys with its own index, kept here as a sorted map of paths.

use std::collections::BTreeMap;

use etcdfsck_format::schema::MemberRecord;
use etcdfsck_format::v2::{NodeJson, StoreJson, V2Request};
use jiff::Timestamp;

use super::Membership;

/// etcd takes any expiry before the year 2000 for "never".
const EARLIEST_EXPIRY_SECONDS: i64 = 946_684_800;
/// Two levels of JSON for each, within what the JSON parser accepts.
const MAX_PATH_DEPTH: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct V2Node {
    /// `None` for a directory.
    pub value: Option<String>,
    pub created_index: u64,
    pub modified_index: u64,
    pub expires: Option<Timestamp>,
}

/// All but `/0`, which is the [`Membership`]. Clients' keys are under `/1`, v2 auth under `/2`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct V2Store {
    pub nodes: BTreeMap<String, V2Node>,
    pub current_index: u64,
}

impl V2Store {
    /// The keys that have a value, as clients name them.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &V2Node)> {
        let leaves = self.nodes.iter().filter(|(path, node)| node.value.is_some() && path.starts_with("/1/"));
        leaves.map(|(path, node)| (&path[2..], node))
    }

    /// Whether it holds any key or directory of a client, a v2 user or role, or v2 auth that is switched on.
    pub fn has_custom_content(&self) -> bool {
        self.nodes.iter().any(|(path, node)| match node.value.as_deref() {
            Some("false") if path == "/2/enabled" => false,
            value => value.is_some() || path.starts_with("/1/"),
        })
    }

    pub(super) fn decode(json: &[u8]) -> Option<(Self, Membership)> {
        let parsed: StoreJson = serde_json::from_slice(json).ok()?;
        let mut store = Self { nodes: BTreeMap::new(), current_index: parsed.current_index };
        let mut membership = Membership::default();
        let mut pending = vec![parsed.root];
        while let Some(NodeJson { path, created_index, modified_index, expire_time, value, children }) = pending.pop() {
            let value = children.is_none().then_some(value);
            pending.extend(children.into_iter().flat_map(BTreeMap::into_values));
            if path.starts_with("/0/") {
                add_to_membership(&mut membership, &path, value.as_deref().unwrap_or_default())?;
            } else if path.matches('/').count() > 1 {
                let expires = expire_time.and_then(|time| time.parse().ok()).filter(is_real_expiry);
                store.nodes.insert(path, V2Node { value, created_index, modified_index, expires });
            }
        }
        Some((store, membership))
    }

    pub(super) fn encode(&self, membership: &Membership) -> Vec<u8> {
        let mut root = directory("/");
        for path in ["/0", "/1"] {
            insert(&mut root, path, &V2Node::default());
        }
        let mut set =
            |path: String, value: String| insert(&mut root, &path, &V2Node { value: Some(value), ..V2Node::default() });
        for (id, member) in &membership.members {
            let mut raft = serde_json::json!({"peerURLs": member.peer_urls});
            if member.is_learner {
                raft["isLearner"] = true.into();
            }
            set(format!("/0/members/{id:x}/raftAttributes"), raft.to_string());
            if !member.name.is_empty() {
                let attributes = serde_json::json!({"name": member.name, "clientURLs": member.client_urls});
                set(format!("/0/members/{id:x}/attributes"), attributes.to_string());
            }
        }
        membership.removed.iter().for_each(|id| set(format!("/0/removed_members/{id:x}"), String::new()));
        membership.cluster_version.iter().for_each(|version| set("/0/version".into(), version.to_string()));
        self.nodes.iter().for_each(|(path, node)| insert(&mut root, path, node));
        serde_json::to_vec(&StoreJson { root, current_index: self.current_index, current_version: 2 })
            .unwrap_or_default()
    }

    pub(super) fn count_writes(&mut self, writes: u64) {
        self.current_index = self.current_index.wrapping_add(writes);
    }

    /// `None` if the request fails or only reads.
    pub(super) fn apply(&mut self, request: &V2Request) -> Option<()> {
        let path = clean(&String::from_utf8_lossy(&request.path));
        let is_conditional = request.prev_index != 0 || !request.prev_value.is_empty();
        let existing = self.nodes.get(&path);
        let holds = |node: &V2Node| {
            node.value
                .as_ref()
                .is_some_and(|value| request.prev_value.is_empty() || value.as_bytes() == request.prev_value)
                && [0, node.modified_index].contains(&request.prev_index)
        };
        let index = self.current_index.wrapping_add(1);
        let kept = existing.and_then(|node| node.value.clone()).filter(|_| request.refresh == Some(true));
        let value = kept.unwrap_or_else(|| String::from_utf8_lossy(&request.value).into_owned());
        let expires = Timestamp::from_nanosecond(request.expiration.into()).ok().filter(is_real_expiry);
        let new = V2Node {
            value: (!request.dir).then(|| value.clone()),
            created_index: index,
            modified_index: index,
            expires,
        };
        match (request.method.as_str(), request.prev_exist, existing) {
            ("SYNC", ..) => return self.expire(Timestamp::from_nanosecond(request.time.into()).ok()?),
            ("POST", ..) => self.create(format!("{path}/{index:020}"), new)?,
            ("PUT", Some(false), None) => self.create(path, new)?,
            ("PUT", Some(false), Some(_)) => return None,
            ("PUT", must_exist, existing) if is_conditional || must_exist.is_some() => {
                let old = existing
                    .filter(|old| if is_conditional { holds(old) } else { old.value.is_some() || value.is_empty() })?;
                let modified_index = if old.value.is_some() { index } else { old.modified_index };
                let updated = V2Node { value: old.value.as_ref().map(|_| value), modified_index, expires, ..*old };
                self.nodes.insert(path, updated);
            }
            ("PUT", _, Some(V2Node { value: None, .. })) => return None,
            ("PUT", _, None) if request.refresh == Some(true) => return None,
            ("PUT", ..) => self.create(path, new)?,
            ("DELETE", _, Some(old)) => {
                let may_go = old.value.is_some() || request.recursive || (request.dir && self.below(&path).is_empty());
                (if is_conditional { holds(old) } else { may_go }).then(|| self.remove(&path))?;
            }
            _ => return None,
        }
        self.current_index = index;
        Some(())
    }

    fn create(&mut self, path: String, node: V2Node) -> Option<()> {
        // The first level is a namespace, which always exists and cannot be written.
        let parents: Vec<&str> =
            path.match_indices('/').skip(2).take(MAX_PATH_DEPTH).map(|(end, _)| &path[..end]).collect();
        let is_leaf = |parent: &&str| self.nodes.get(*parent).is_some_and(|node| node.value.is_some());
        if path.matches('/').count() < 2 || parents.iter().any(is_leaf) {
            return None;
        }
        for parent in parents {
            self.nodes.entry(parent.to_owned()).or_insert(V2Node { value: None, expires: None, ..node });
        }
        self.nodes.insert(path, node);
        Some(())
    }

    fn below(&self, path: &str) -> Vec<String> {
        self.nodes.range(format!("{path}/")..format!("{path}0")).map(|(path, _)| path.clone()).collect()
    }

    fn remove(&mut self, path: &str) {
        self.below(path).iter().for_each(|child| drop(self.nodes.remove(child)));
        self.nodes.remove(path);
    }

    fn expire(&mut self, now: Timestamp) -> Option<()> {
        let due = self
            .nodes
            .iter()
            .filter_map(|(path, node)| Some((node.expires.filter(|time| *time <= now)?, path.clone())));
        let mut due: Vec<_> = due.collect();
        due.sort();
        for (_, path) in &due {
            if self.nodes.contains_key(path) {
                self.remove(path);
                self.count_writes(1);
            }
        }
        (!due.is_empty()).then_some(())
    }
}

/// The member and the last element of `/0/members/<id>/<attribute>`.
pub(super) fn member_attribute(path: &str) -> Option<(u64, &str)> {
    let (id, attribute) = path.strip_prefix("/0/members/")?.split_once('/')?;
    Some((u64::from_str_radix(id, 16).ok()?, attribute))
}

fn add_to_membership(membership: &mut Membership, path: &str, value: &str) -> Option<()> {
    if let Some((id, attribute)) = member_attribute(path) {
        let half: MemberRecord = serde_json::from_str(value).ok()?;
        let member = membership.members.entry(id).or_insert(MemberRecord { id, ..MemberRecord::default() });
        match attribute {
            "attributes" => (member.name, member.client_urls) = (half.name, half.client_urls),
            _ => (member.peer_urls, member.is_learner) = (half.peer_urls, half.is_learner),
        }
    } else if let Some(id) = path.strip_prefix("/0/removed_members/") {
        membership.removed.insert(u64::from_str_radix(id, 16).ok()?);
    } else if path == "/0/version" {
        membership.cluster_version = value.parse().ok();
    }
    Some(())
}

fn is_real_expiry(time: &Timestamp) -> bool {
    time.as_second() >= EARLIEST_EXPIRY_SECONDS
}

/// Go's `path.Clean` of an absolute path.
fn clean(path: &str) -> String {
    let mut elements = Vec::new();
    for element in path.split('/') {
        match element {
            "" | "." => {}
            ".." => drop(elements.pop()),
            _ => elements.push(element),
        }
    }
    format!("/{}", elements.join("/"))
}

fn directory(path: &str) -> NodeJson {
    let expire_time = Some("0001-01-01T00:00:00Z".to_owned());
    NodeJson { path: path.to_owned(), expire_time, children: Some(BTreeMap::new()), ..NodeJson::default() }
}

fn insert(root: &mut NodeJson, path: &str, node: &V2Node) {
    let (mut at, mut walked) = (root, String::new());
    // A path that has to be cut is still too deep to load, so the file fails its check and is never put in place.
    for element in path.split('/').skip(1).take(2 * MAX_PATH_DEPTH) {
        walked = format!("{walked}/{element}");
        at = at.children.get_or_insert_default().entry(element.to_owned()).or_insert_with(|| directory(&walked));
    }
    (at.created_index, at.modified_index) = (node.created_index, node.modified_index);
    at.expire_time = node.expires.map(|time| time.to_string()).or(at.expire_time.take());
    if let Some(value) = &node.value {
        (at.value, at.children) = (value.clone(), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(method: &str, path: &str, value: &str) -> V2Request {
        V2Request { method: method.into(), path: path.into(), value: value.into(), ..V2Request::default() }
    }

    #[test]
    fn follows_the_v2_rules_and_round_trips() {
        let mut store = V2Store::default();
        let soon = 2_000_000_000_000_000_000;
        let outcomes = [
            request("PUT", "/1/a/b", "1"),
            request("PUT", "/1/a/b/c", "under a leaf"),
            request("PUT", "/1/a", "over a directory"),
            V2Request { prev_value: "2".into(), ..request("PUT", "/1/a/b", "wrong") },
            V2Request { prev_index: 1, ..request("PUT", "/1/a/b", "2") },
            request("POST", "/1/queue", "job"),
            request("DELETE", "/1/a", ""),
            V2Request { expiration: soon, ..request("PUT", "/1/brief", "x") },
            V2Request { expiration: soon + 9, ..request("PUT", "/1/longer", "y") },
            V2Request { time: soon, ..request("SYNC", "", "") },
        ]
        .map(|request| store.apply(&request).is_some());
        assert_eq!(outcomes, [true, false, false, false, true, true, false, true, true, true]);
        let keys: Vec<_> = store.keys().map(|(key, node)| (key, node.value.as_deref().unwrap())).collect();
        assert_eq!(keys, [("/a/b", "2"), ("/longer", "y"), ("/queue/00000000000000000003", "job")]);
        assert_eq!(V2Store::decode(&store.encode(&Membership::default())), Some((store, Membership::default())));
    }
}
