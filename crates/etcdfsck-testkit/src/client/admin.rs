//! Maintenance, membership and auth.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Login, encode, items, number, strings};
use crate::wait_until;

/// The password that [`Client::enable_auth`] gives to `root`.
pub const ROOT_PASSWORD: &str = "made-up-password";

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub cluster_id: u64,
    pub member_id: u64,
    pub leader: u64,
    pub term: u64,
    pub commit_index: u64,
    /// Reported from 3.4.
    pub applied_index: Option<u64>,
    pub revision: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashKv {
    pub hash: u32,
    /// -1 before the first compaction.
    pub compact_revision: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedMember {
    pub id: u64,
    pub name: String,
    pub peer_urls: Vec<String>,
    pub learner: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    /// From 3.3.
    Corrupt,
}

impl Client {
    pub fn status(&self) -> Result<Status> {
        let reply = self.call("maintenance/status", &json!({}))?;
        Ok(Status {
            cluster_id: number(&reply["header"]["cluster_id"]),
            member_id: number(&reply["header"]["member_id"]),
            leader: number(&reply["leader"]),
            term: number(&reply["raftTerm"]),
            commit_index: number(&reply["raftIndex"]),
            applied_index: reply.get("raftAppliedIndex").map(number),
            revision: number(&reply["header"]["revision"]),
        })
    }

    /// HashKV at `revision` (0 is the current one). Needs 3.3.
    pub fn hash_kv(&self, revision: i64) -> Result<HashKv> {
        // Before 3.6 the gateway has no working route to this call.
        let text = self.etcdctl(&["endpoint", "hashkv", "-w", "json", "--rev", &revision.to_string()])?;
        let reply = &serde_json::from_str::<Value>(&text)?[0]["HashKV"];
        Ok(HashKv { hash: number(&reply["hash"]), compact_revision: number(&reply["compact_revision"]) })
    }

    /// `etcdctl snapshot save`.
    pub fn save_backup(&self, file: &Path) -> Result<()> {
        self.etcdctl(&["snapshot", "save", file.to_str().context("the path is not UTF-8")?]).map(drop)
    }

    pub fn defragment(&self) -> Result<()> {
        self.call("maintenance/defragment", &json!({})).map(drop)
    }

    /// Raises or clears an alarm in the name of this member.
    pub fn set_alarm(&self, alarm: Alarm, active: bool) -> Result<()> {
        let (action, member) = (if active { "ACTIVATE" } else { "DEACTIVATE" }, self.status()?.member_id.to_string());
        self.call("maintenance/alarm", &json!({"action": action, "memberID": member, "alarm": alarm})).map(drop)
    }

    /// The active alarms, with the member that each names. Asking adds an entry to the log.
    pub fn alarms(&self) -> Result<BTreeSet<(u64, Alarm)>> {
        let reply = self.call("maintenance/alarm", &json!({"action": "GET"}))?;
        items(&reply["alarms"]).map(|row| Ok((number(&row["memberID"]), Alarm::deserialize(&row["alarm"])?))).collect()
    }

    pub fn members(&self) -> Result<Vec<ListedMember>> {
        let listed = |row: &Value| ListedMember {
            id: number(&row["ID"]),
            name: row["name"].as_str().unwrap_or_default().to_owned(),
            peer_urls: strings(&row["peerURLs"]),
            learner: row["isLearner"] == true,
        };
        Ok(items(&self.call("cluster/member/list", &json!({}))?["members"]).map(listed).collect())
    }

    /// Gives the new member's ID.
    pub fn add_member(&self, peer_url: &str, learner: bool) -> Result<u64> {
        let mut request = json!({"peerURLs": [peer_url]});
        if learner {
            request["isLearner"] = true.into();
        }
        Ok(number(&self.call("cluster/member/add", &request)?["member"]["ID"]))
    }

    pub fn remove_member(&self, id: u64) -> Result<()> {
        self.call("cluster/member/remove", &json!({"ID": id.to_string()})).map(drop)
    }

    /// Promotes a learner as soon as it has caught up.
    pub fn promote_member(&self, id: u64) -> Result<()> {
        wait_until("the learner catches up", || {
            match self.call("cluster/member/promote", &json!({"ID": id.to_string()})) {
                Err(error) if format!("{error:#}").contains("in sync with leader") => Ok(false),
                reply => reply.map(|_| true),
            }
        })
    }

    /// Adds a user, and a role of the same name that may read and write the keys from `key` to before `end`.
    pub fn add_user(&self, name: &str, password: &str, key: &str, end: &str) -> Result<()> {
        match self.call("auth/user/add", &json!({"name": name, "password": password})) {
            // Before 3.4 the cost of hashing is fixed, and on a loaded machine it outlasts etcd's own timeout.
            Err(error) if format!("{error:#}").contains("timed out") => {
                wait_until("the user is added", || Ok(self.users().is_ok_and(|users| users.contains_key(name))))?;
            }
            reply => drop(reply?),
        }
        self.call("auth/role/add", &json!({"name": name}))?;
        let permission = json!({"permType": "READWRITE", "key": encode(key), "range_end": encode(end)});
        self.call("auth/role/grant", &json!({"name": name, "perm": permission}))?;
        self.call("auth/user/grant", &json!({"user": name, "role": name})).map(drop)
    }

    /// Adds `root` unless it exists, turns auth on and gives a client that is `root`.
    pub fn enable_auth(&self) -> Result<Self> {
        if !self.users()?.contains_key("root") {
            self.add_user("root", ROOT_PASSWORD, "\0", "\0")?;
        }
        self.call("auth/enable", &json!({}))?;
        self.login("root", ROOT_PASSWORD)
    }

    pub fn disable_auth(&self) -> Result<()> {
        self.call("auth/disable", &json!({})).map(drop)
    }

    /// A client that is this user, until the server restarts.
    pub fn login(&self, user: &str, password: &str) -> Result<Self> {
        let reply = self.anonymous().call("auth/authenticate", &json!({"name": user, "password": password}))?;
        let token = reply["token"].as_str().context("no token")?.to_owned();
        Ok(Self { login: Some(Login { user_and_password: format!("{user}:{password}"), token }), ..self.clone() })
    }

    #[must_use]
    pub fn anonymous(&self) -> Self {
        Self { login: None, ..self.clone() }
    }

    /// A client that is `root` if auth is on, and `None` if it is off.
    pub fn root(&self) -> Result<Option<Self>> {
        match self.login("root", ROOT_PASSWORD) {
            Err(error) if format!("{error:#}").contains("not enabled") => Ok(None),
            client => client.map(Some),
        }
    }

    /// Each user with its roles.
    pub fn users(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let names = strings(&self.call("auth/user/list", &json!({}))?["users"]);
        let roles = |name: &str| self.call("auth/user/get", &json!({"name": name})).map(|user| strings(&user["roles"]));
        names.into_iter().map(|name| roles(&name).map(|roles| (name, roles))).collect()
    }

    /// Each role with its permissions, as `TYPE KEY END` with the keys in base64.
    pub fn roles(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let describe = |permission: &Value| {
            let field = |name: &str, absent| permission[name].as_str().unwrap_or(absent).to_owned();
            format!("{} {} {}", field("permType", "READ"), field("key", ""), field("range_end", ""))
        };
        let mut roles = BTreeMap::new();
        for name in strings(&self.call("auth/role/list", &json!({}))?["roles"]) {
            let role = self.call("auth/role/get", &json!({"role": name}))?;
            roles.insert(name, items(&role["perm"]).map(describe).collect());
        }
        Ok(roles)
    }
}
