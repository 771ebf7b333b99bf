//! The clients of a life. They send requests, and note in the history what was acknowledged.

mod kubernetes;
mod plain;

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::json;

use super::history::{Change, History, Record, Step};
use super::value::Value;
use crate::{Client, encode};

/// Long enough never to expire.
const TTL: i64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// With the namespaces by which `etcdfsck` knows Kubernetes, so that a loss bumps the revision.
    Kubernetes,
    /// The same writes without those namespaces.
    UnmarkedKubernetes,
    Plain,
}

pub struct Session<'a> {
    pub client: &'a Client,
    pub history: &'a mut History,
    pub rng: &'a mut Rng,
}

impl Session<'_> {
    /// Sends about one request.
    pub fn act(&mut self, style: Style) -> Result<()> {
        match style {
            Style::Kubernetes if self.history.steps.is_empty() => kubernetes::create_namespaces(self),
            Style::Kubernetes | Style::UnmarkedKubernetes => kubernetes::act(self),
            Style::Plain => plain::act(self),
        }
    }

    fn send(&mut self, rpc: &str, request: &serde_json::Value, changes: Vec<Change>) -> Result<serde_json::Value> {
        let reply = self.client.call(rpc, request)?;
        self.note(changes)?;
        Ok(reply)
    }

    fn note(&mut self, changes: Vec<Change>) -> Result<()> {
        if !changes.is_empty() {
            let status = self.client.status()?;
            self.history.push(Step { revision: status.revision, index: status.commit_index, changes });
        }
        Ok(())
    }

    /// The live leases, oldest first.
    fn leases(&self) -> Vec<i64> {
        let mut leases = Vec::new();
        for (record, timeline) in &self.history.records {
            if let (Record::Lease(id), Some(version)) = (record, timeline.version_after(usize::MAX))
                && version.content.is_some()
            {
                leases.push((version.step, *id));
            }
        }
        leases.sort_unstable();
        leases.into_iter().map(|(_, id)| id).collect()
    }

    fn grant(&mut self) -> Result<i64> {
        let id = self.client.grant(TTL)?;
        self.note(vec![Change::Set { record: Record::Lease(id), content: String::new() }])?;
        Ok(id)
    }

    fn revoke(&mut self, lease: i64) -> Result<()> {
        let mut changes = vec![Change::Remove { record: Record::Lease(lease) }];
        for (key, timeline) in &self.history.keys {
            if timeline.now().is_some_and(|row| row.stamps.lease == lease) {
                changes.push(Change::Delete { key: key.clone() });
            }
        }
        self.client.revoke(lease)?;
        self.note(changes)
    }

    fn pick_live(&mut self, prefix: &str) -> Result<String> {
        self.rng.choice(self.history.live(prefix)).map(str::to_owned).context("no such key is live")
    }
}

fn put_request(key: &str, value: Value, lease: i64) -> serde_json::Value {
    json!({"key": encode(key), "value": encode(value.bytes()), "lease": lease.to_string()})
}
