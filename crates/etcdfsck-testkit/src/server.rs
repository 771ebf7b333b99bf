use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::process::{PATIENCE, holds_within};
use crate::{Client, Member, Process, Series, Served};

/// A running etcd, killed when dropped.
#[derive(Debug)]
pub struct Server {
    process: Process,
    client: Client,
    member: Member,
}

/// What etcd did when started on a directory.
#[derive(Debug)]
pub enum Boot {
    Starts(Box<Server>),
    Refuses(Refusal),
}

/// An etcd that exited, or never served clients.
#[derive(Debug)]
pub struct Refusal {
    /// The fatal message; `hangs` or the exit status where there is none.
    pub line: String,
    pub log: String,
}

/// What a restart amounts to, in the terms of `etcdfsck check`.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It serves the expected data and takes a write.
    Starts,
    /// It serves, but other data, or it fails to read or write.
    WrongData(String),
    Refuses(String),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Starts => "starts",
            Self::WrongData(_) => "wrong-data",
            Self::Refuses(_) => "refuses",
        }
    }
}

impl Boot {
    pub fn judge(self, expected: &Served) -> Verdict {
        let server = match self {
            Self::Starts(server) => server,
            Self::Refuses(refusal) => return Verdict::Refuses(refusal.line),
        };
        let served = Served::read(server.client()).and_then(|served| server.client().probe_write().map(|()| served));
        match served.map(|served| served.differences(expected)) {
            Ok(differences) if differences.is_empty() => Verdict::Starts,
            Ok(differences) => Verdict::WrongData(differences.join("; ")),
            Err(error) => Verdict::WrongData(format!("{error:#}")),
        }
    }
}

impl Server {
    pub(crate) fn new(member: Member, process: Process, client: Client) -> Self {
        Self { process, client, member }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Freezes it with SIGSTOP: its files are then as a kill would leave them.
    pub fn pause(&self) -> Result<()> {
        self.process.pause()
    }

    pub fn resume(&self) -> Result<()> {
        self.process.resume()
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Whom raft itself counts, which etcd's own list of members need not say. Needs 3.4.
    pub fn raft_voters(&self) -> Result<BTreeSet<u64>> {
        let log = self.log();
        let Some((_, rest)) = log.rsplit_once("switched to configuration voters=(") else {
            anyhow::bail!("raft has logged no configuration")
        };
        let radix = if self.member.series >= Series::V3_7 { 16 } else { 10 };
        let ids = rest.split(')').next().unwrap_or_default().split_whitespace();
        ids.map(|id| Ok(u64::from_str_radix(id, radix)?)).collect()
    }

    /// Waits until it serves. A refusal is an error that holds the end of the log.
    pub fn ready(self) -> Result<Self> {
        let (series, dir) = (self.member.series, self.member.data_dir.clone());
        match self.wait(PATIENCE, |_| false)? {
            Boot::Starts(server) => Ok(*server),
            Boot::Refuses(Refusal { line, log }) => {
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(40)..].join("\n");
                bail!("etcd {series} does not start on {}: {line}\n{end}", dir.display())
            }
        }
    }

    /// Waits until it serves or exits, until it has twice failed to announce itself, or until `limit` has passed.
    pub fn outcome(self, limit: Duration) -> Result<Boot> {
        let failed = |line: &&str| line.contains("failed to publish local member") || line.contains("publish error");
        self.wait(limit, |log| log.lines().filter(failed).count() >= 2)
    }

    fn wait(mut self, limit: Duration, is_stuck: impl Fn(&str) -> bool) -> Result<Boot> {
        let mut serves = false;
        holds_within(limit, || {
            serves = self.client.answers();
            Ok(serves || self.process.exit_status()?.is_some() || is_stuck(&self.log()))
        })?;
        let cause = match self.process.exit_status()? {
            None if serves => return Ok(Boot::Starts(Box::new(self))),
            None => "hangs".to_owned(),
            Some(status) => status.to_string(),
        };
        let log = self.log();
        Ok(Boot::Refuses(Refusal { line: log.lines().find_map(fatal_message).unwrap_or(cause), log }))
    }

    /// A clean stop, by SIGTERM.
    pub fn stop(mut self) -> Result<()> {
        self.process.terminate()
    }

    /// A crash, by SIGKILL.
    pub fn kill(self) {}
}

fn fatal_message(line: &str) -> Option<String> {
    if let Ok(entry) = serde_json::from_str::<Value>(line) {
        let parts: Vec<_> = ["msg", "error"].iter().filter_map(|field| entry[field].as_str()).collect();
        return matches!(entry["level"].as_str(), Some("fatal" | "panic")).then(|| parts.join(": "));
    }
    let from_go_runtime = line.starts_with("panic: ") || line.starts_with("fatal error: ");
    line.split_once(" C | ").map(|(_, message)| message).or(from_go_runtime.then_some(line)).map(str::to_owned)
}
