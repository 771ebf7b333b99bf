//! Sends those requests as various users, between changes to users, roles and alarms.

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use super::requests::{Call, Requests};
use crate::client::tolerate;
use crate::{Client, ROOT_PASSWORD, Series, encode};

const USERS: [&str; 3] = ["ada", "ben", "cy"];
const ROLES: [&str; 3] = ["reader", "writer", "root"];
const PASSWORD: &str = "made-up";

pub(super) struct Traffic {
    requests: Requests,
    /// `root` comes first. Only an anonymous one is here while auth is off.
    senders: Vec<Client>,
}

impl Traffic {
    pub fn new(mut rng: Rng, is_alone: bool) -> Self {
        let keys = if rng.bool() { rng.u32(2..6) } else { rng.u32(6..40) };
        let values = rng.usize(0..=5);
        Self { requests: Requests { rng, keys, values, has_reads: is_alone, revision: 1 }, senders: Vec::new() }
    }

    /// Makes `root`, and one user who may do most things.
    pub fn set_up(&mut self, client: &Client) -> Result<()> {
        client.call("auth/user/add", &json!({"name": "root", "password": ROOT_PASSWORD}))?;
        client.call("auth/user/grant", &json!({"user": "root", "role": "root"}))?;
        client.add_user(USERS[0], PASSWORD, "/node/01", "/node0")?;
        client.put("/first", "a value that no other request has").map(drop)
    }

    /// Leaves no alarm, and gives a client that may do anything.
    pub fn run(&mut self, client: &Client, count: usize) -> Result<Client> {
        self.log_in(client)?;
        let (changes_users, raises_alarms) = (self.rng().u8(0..3) > 0, self.rng().u8(0..3) == 0);
        if self.rng().u8(0..3) == 0 {
            self.register_all()?;
        }
        for _ in 0..count {
            let call = match self.rng().u8(0..20) {
                0..=3 if changes_users => self.auth_change(client.series()),
                4 | 5 if raises_alarms => self.requests.alarm(),
                _ => self.requests.next(),
            };
            let sender = if self.rng().bool() { 0 } else { self.requests.rng.usize(0..self.senders.len()) };
            let is_taken = self.send(sender, &call)?;
            if is_taken && matches!(call.rpc, "auth/enable" | "auth/disable") {
                self.log_in(client)?;
            }
        }
        let root = self.senders[0].clone();
        for (member, kind) in root.alarms()? {
            root.call("maintenance/alarm", &json!({"action": "DEACTIVATE", "memberID": member, "alarm": kind}))?;
        }
        // Up to 3.4 a restart applies everything after the last write again, when it may no longer be refused.
        root.put("/last", "up")?;
        Ok(root)
    }

    fn rng(&mut self) -> &mut Rng {
        &mut self.requests.rng
    }

    fn send(&mut self, sender: usize, call: &Call) -> Result<bool> {
        let reply = tolerate(self.senders[sender].call(call.rpc, &call.body))?;
        let revision = reply.as_ref().and_then(|reply| reply["header"]["revision"].as_str()?.parse().ok());
        self.requests.revision = revision.unwrap_or(self.requests.revision);
        Ok(reply.is_some())
    }

    /// Creates each key that is absent, in order and with a few left out, as nodes do when they all start again.
    fn register_all(&mut self) -> Result<()> {
        for number in 0..self.requests.keys {
            let call = Call { rpc: "kv/txn", body: self.requests.swap(number, 0) };
            if self.rng().u8(0..10) > 0 {
                self.send(0, &call)?;
            }
        }
        Ok(())
    }

    fn log_in(&mut self, client: &Client) -> Result<()> {
        self.senders = Vec::from_iter(client.root()?);
        if !self.senders.is_empty() {
            for user in USERS {
                self.senders.extend(tolerate(client.login(user, PASSWORD))?);
            }
        }
        self.senders.push(client.anonymous());
        Ok(())
    }

    fn auth_change(&mut self, series: Series) -> Call {
        let requests = &mut self.requests;
        let (user, role) = (requests.pick(&USERS), requests.pick(&ROLES));
        let password = if requests.rng.u8(0..5) == 0 { "long".repeat(20) } else { PASSWORD.to_owned() };
        let (key, end) = match requests.rng.u8(0..8) {
            0 => (String::new(), requests.key()),
            1 | 2 => (requests.key(), String::new()),
            3 => (requests.key(), encode([0])),
            _ => (requests.key(), requests.key()),
        };
        // etcd protects root only while auth is on.
        let is_on = self.senders.len() > 1;
        let (rpc, body) = match requests.rng.u8(0..28) {
            0..=3 => ("auth/enable", json!({})),
            4 => ("auth/disable", json!({})),
            5..=7 => ("auth/user/add", json!({"name": user, "password": password})),
            8 => ("auth/user/add", json!({"name": requests.pick(&["", user]), "options": {"no_password": true}})),
            9 => ("auth/user/delete", json!({"name": if is_on { requests.pick(&["root", user]) } else { user }})),
            10 => ("auth/user/changepw", json!({"name": USERS[2], "password": password})),
            11 if series >= Series::V3_5 => {
                ("auth/user/changepw", json!({"name": user, "hashedPassword": "not base64"}))
            }
            11..=14 => ("auth/user/grant", json!({"user": user, "role": role})),
            15 => (
                "auth/user/revoke",
                json!({"name": if is_on { requests.pick(&["root", user]) } else { user }, "role": role}),
            ),
            16..=18 => ("auth/role/add", json!({"name": requests.pick(&["", role, role])})),
            19 => ("auth/role/delete", json!({"role": if is_on { role } else { ROLES[0] }})),
            20 | 21 => ("auth/role/revoke", json!({"role": role, "key": key, "range_end": end})),
            _ => {
                let access = requests.pick(&["READ", "WRITE", "READWRITE"]);
                let permission = json!({"permType": access, "key": key, "range_end": end});
                ("auth/role/grant", json!({"name": requests.pick(&[ROLES[0], ROLES[1], USERS[0]]), "perm": permission}))
            }
        };
        Call { rpc, body }
    }
}
