use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::process::PATIENCE;
use crate::{Boot, Client, Port, Process, Series, Server, files, output, programs, wait_until};

/// A damaged page tree can make etcd allocate without end.
const BOOT_MEMORY_KIB: u64 = 512 << 10;

/// What an operator's unit file says about one member. It keeps its ports from one start to the next.
#[derive(Clone, Debug)]
pub struct Member {
    pub series: Series,
    /// Another release of that series to run, such as `3.5.0`.
    pub package: Option<&'static str>,
    pub name: String,
    pub data_dir: PathBuf,
    /// Advertised and listened on.
    pub peer_url: String,
    /// `None` is a cluster of this member alone.
    pub initial_cluster: Option<String>,
    /// Passed last, so they override the harness's own.
    pub flags: Vec<String>,
    ports: Arc<[Port; 2]>,
}

impl Member {
    /// A sole voter. If `data_dir` holds a sole voter already, it runs whatever name and URL are recorded there.
    pub fn new(series: Series, data_dir: impl Into<PathBuf>) -> Result<Self> {
        let ports = Arc::new([Port::reserve()?, Port::reserve()?]);
        let (name, peer_url) = ("member-0".to_owned(), ports[1].url());
        let (data_dir, flags) = (data_dir.into(), Vec::new());
        Ok(Self { series, package: None, name, data_dir, peer_url, initial_cluster: None, flags, ports })
    }

    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// The same member under another etcd, for upgrades.
    #[must_use]
    pub fn on(&self, series: Series) -> Self {
        Self { series, package: None, ..self.clone() }
    }

    /// The same member on another directory, such as a copy.
    #[must_use]
    pub fn in_dir(&self, data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), ..self.clone() }
    }

    /// With the release and flags of `other`.
    #[must_use]
    pub fn like(self, other: &Self) -> Self {
        Self { package: other.package, flags: other.flags.clone(), ..self }
    }

    /// The exact release that runs, such as `3.5.16`.
    pub fn release(&self) -> Result<String> {
        match self.package {
            Some(package) if package != self.series.name() => Ok(package.to_owned()),
            _ => self.series.release(),
        }
    }

    pub fn client_url(&self) -> String {
        self.ports[0].url()
    }

    /// Starts etcd and returns at once.
    pub fn spawn(&self) -> Result<Server> {
        self.spawn_by(Command::new(self.etcd()?))
    }

    /// As [`Self::spawn`], with another build of etcd or a wrapper around it. The flags are added to `command`.
    pub fn spawn_by(&self, mut command: Command) -> Result<Server> {
        let client_url = self.client_url();
        self.add_identity(command.env_clear());
        command.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
        command.args(["--listen-peer-urls", &self.peer_url, "--heartbeat-interval=10", "--election-timeout=100"]);
        if self.series >= Series::V3_4 {
            command.arg("--bcrypt-cost=4");
        }
        let process = Process::spawn(command.args(&self.flags))?;
        Ok(Server::new(self.clone(), process, Client::new(self.series, client_url)))
    }

    /// Starts etcd and waits until it serves. A refusal is an error that holds the log.
    pub fn start(&self) -> Result<Server> {
        self.spawn()?.ready()
    }

    /// Starts etcd with little memory to see what it does. This may change the directory, even if etcd refuses.
    pub fn boot(&self) -> Result<Boot> {
        self.boot_within(PATIENCE / 3)
    }

    /// As [`Self::boot`], for a test that expects a hang and will not wait a minute for it.
    pub fn boot_within(&self, limit: Duration) -> Result<Boot> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!(r#"ulimit -d {BOOT_MEMORY_KIB}; exec "$0" "$@""#));
        command.arg(self.etcd()?);
        self.spawn_by(command)?.outcome(limit)
    }

    /// Makes the data directory, which must not exist, with upstream's `snapshot restore`.
    pub fn restore(&self, backup: &Path, flags: &[&str]) -> Result<()> {
        let mut command = self.series.etcdutl()?;
        self.add_identity(command.args(["snapshot", "restore"]).arg(backup));
        output(command.args(flags)).map(drop)
    }

    /// Starts etcd and has it purge the segments before its last snapshot, as it would in time.
    /// Call [`Client::fill_segment`] first, and write enough after that for a raft snapshot.
    pub fn start_purging(&self) -> Result<Server> {
        let segments = files::segments(&self.data_dir)?;
        ensure!(segments.len() > 1, "the log has no segment to purge");
        let server = self.clone().flag("--max-wals=1").start()?;
        wait_until("etcd purges the oldest segment", || Ok(!segments[0].exists()))?;
        Ok(server)
    }

    fn etcd(&self) -> Result<PathBuf> {
        programs::path(self.package.unwrap_or(self.series.name()), "etcd")
    }

    fn add_identity(&self, command: &mut Command) {
        let alone = || format!("{}={}", self.name, self.peer_url);
        command.arg("--data-dir").arg(&self.data_dir);
        command.args(["--name", &self.name, "--initial-advertise-peer-urls", &self.peer_url]);
        command.arg("--initial-cluster").arg(self.initial_cluster.clone().unwrap_or_else(alone));
    }
}
