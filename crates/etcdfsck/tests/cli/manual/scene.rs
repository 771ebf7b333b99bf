//! The hosts of the manual, as directories with a real etcd each, and a shell whose commands cannot name anything else.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use etcdfsck_testkit::{Client, Member, Result, Series, Served, Server, scratch, script, wait_until};
use tempfile::TempDir;

use crate::run::Run;

pub const SERIES: Series = Series::V3_5;
pub const BACKUP: &str = "/var/backups/etcd/last-night.db";

/// All that a command may run, besides etcdfsck and the stand-ins.
const TOOLS: [&str; 10] = ["bash", "cat", "chown", "cp", "dirname", "mv", "od", "rm", "sed", "tr"];
/// These are keys. Whatever else begins with a slash is a path.
const KEYS: [&str; 2] = ["/registry/", "/app/"];
const DIRECTORIES: [&str; 7] =
    ["root", "etc/etcd", "mnt/spare", "var/lib/node_exporter", "var/backups/etcd", "var/cache", "var/log"];

pub struct Scene {
    hosts: Vec<Host>,
    /// The manual's example values, such as a member ID, with what they are here.
    values: Vec<(String, String)>,
    dir: TempDir,
}

pub struct Host {
    /// The configuration, which counts from the next start.
    pub member: Member,
    server: Option<Server>,
    root: PathBuf,
}

impl Scene {
    /// A running cluster on `node-1` to `node-SIZE`, with a few keys.
    pub fn new(size: usize, flags: &[&str]) -> Result<Self> {
        let mut scene = Self { hosts: Vec::new(), values: Vec::new(), dir: scratch()? };
        scene.install_tools()?;
        for node in 1..=size {
            let root = scene.dir.path().join(format!("node-{node}"));
            DIRECTORIES.iter().try_for_each(|path| fs::create_dir_all(root.join(path)))?;
            let mut member = Member::new(SERIES, root.join("var/lib/etcd"))?.flag("--snapshot-count=25");
            member.name = format!("node-{node}");
            member.peer_url = member.peer_url.replace("127.0.0.1", &format!("127.0.0.{node}"));
            // As in the testkit's clusters.
            let patient = ["--heartbeat-interval=50", "--election-timeout=1000", "--strict-reconfig-check=false"];
            member.flags.extend(patient.iter().filter(|_| size > 1).chain(flags).map(|&flag| flag.to_owned()));
            scene.hosts.push(Host { member, server: None, root });
        }
        scene.list_peers();
        scene.hosts.iter().try_for_each(Host::write_config)?;
        scene.hosts.iter_mut().try_for_each(Host::spawn)?;
        scene.await_service()?;
        scene.write_orders(1..=30)?;
        Ok(scene)
    }

    pub fn host(&mut self, node: usize) -> &mut Host {
        &mut self.hosts[node - 1]
    }

    /// Where a path of the manual is, on that host.
    pub fn path(&self, node: usize, path: &str) -> PathBuf {
        self.hosts[node - 1].root.join(path.trim_start_matches('/'))
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.hosts[node - 1].member.data_dir.clone()
    }

    pub fn client(&self, node: usize) -> &Client {
        self.hosts[node - 1].server.as_ref().expect("that etcd runs").client()
    }

    pub fn stand_in(&mut self, example: &str, value: impl std::fmt::Display) {
        self.values.insert(0, (example.to_owned(), value.to_string()));
    }

    pub fn write_orders(&self, numbers: std::ops::RangeInclusive<usize>) -> Result<()> {
        let put = |number| self.client(1).put(format!("/app/orders/{number}"), format!("order number {number}"));
        numbers.map(put).try_for_each(|revision| revision.map(drop))
    }

    /// Sets `--initial-cluster` on every host to all of them.
    pub fn list_peers(&mut self) {
        let peers = self.hosts.iter().map(|Host { member, .. }| format!("{}={}", member.name, member.peer_url));
        let peers = peers.collect::<Vec<_>>().join(",");
        self.hosts.iter_mut().for_each(|host| host.member.initial_cluster = Some(peers.clone()));
    }

    /// Waits until every etcd that was started serves, and has applied all that is committed.
    pub fn await_service(&mut self) -> Result<()> {
        for host in &mut self.hosts {
            host.server = host.server.take().map(Server::ready).transpose()?;
        }
        wait_until("the members have caught up", || {
            let servers = self.hosts.iter().filter_map(|host| host.server.as_ref());
            let Ok(all) = servers.map(|server| server.client().status()).collect::<Result<Vec<_>>>() else {
                return Ok(false);
            };
            let newest = all.iter().map(|status| status.commit_index).max();
            let has_leader = |leader| all.iter().any(|status| status.member_id == leader);
            Ok(all.iter().all(|status| has_leader(status.leader) && status.applied_index >= newest))
        })
    }

    pub fn served(&mut self) -> Result<Served> {
        self.await_service()?;
        Served::read(self.client(1))
    }

    /// The judgment of real etcd: these hosts are the voters, each serves these values, and the cluster takes a write.
    pub fn assert_serves(&mut self, nodes: &[usize], expected: &Served) -> Result<()> {
        let values = |served: &Served| {
            let rows = served.keys.iter().filter(|row| row.key != b"/write-probe");
            rows.map(|row| [&row.key, &row.value].map(|bytes| bytes.escape_ascii().to_string())).collect::<Vec<_>>()
        };
        self.await_service()?;
        for &node in nodes {
            assert_eq!(values(&Served::read(self.client(node))?), values(expected), "on node-{node}");
        }
        let members = self.client(nodes[0]).members()?;
        assert!(members.len() == nodes.len() && members.iter().all(|member| !member.learner), "{members:?}");
        self.client(nodes[0]).probe_write()
    }

    /// Runs one line of the manual on a host.
    pub fn run(&mut self, node: usize, line: &str) -> Result<Run> {
        let mut local = "true".to_owned();
        match line {
            "systemctl stop etcd" => self.host(node).stop()?,
            "systemctl start --no-block etcd" => self.host(node).spawn()?,
            "systemctl start etcd" => self.host(node).spawn().and_then(|()| self.await_service())?,
            "systemctl restart etcd" => {
                return self.host(node).stop().and_then(|()| self.run(node, "systemctl start etcd"));
            }
            _ => local = self.localise(node, line).with_context(|| line.to_owned())?,
        }
        Ok(self.run_as_printed(node, &local))
    }

    /// Runs a line that names the scene's own paths.
    pub fn run_as_printed(&self, node: usize, line: &str) -> Run {
        let (host, bin) = (&self.hosts[node - 1], self.dir.path().join("bin"));
        let mut shell = Command::new(bin.join("bash"));
        shell.env_clear().env("PATH", bin).env("TMPDIR", self.dir.path()).env("HOME", host.root.join("root"));
        shell.env("ETCDCTL_ENDPOINTS", host.member.client_url()).current_dir(host.root.join("root"));
        Run::of(shell.args(["--norc", "-o", "pipefail", "-c", line]))
    }

    /// Moves every absolute path into the host's directory and every address to loopback, or fails.
    fn localise(&self, node: usize, line: &str) -> Result<String> {
        ensure!(!line.contains("../"), "a path may lead out of the scene");
        let own = &self.hosts[node - 1];
        let mut names = self.values.clone();
        for (number, host) in (1..).zip(&self.hosts) {
            names.push((format!("https://10.0.0.{number}:2380"), host.member.peer_url.clone()));
            names.push((format!("https://10.0.0.{number}:2379"), host.member.client_url()));
            names.push((format!("ssh://node-{number}/"), format!("ssh://node-{number}{}/", host.root.display())));
            names.push((format!("node-{number}:/"), format!("{}/", host.root.display())));
        }
        names.push(("https://127.0.0.1:2379".to_owned(), own.member.client_url()));
        names.push(("s3://etcd-backups/main".to_owned(), self.path(node, "/var/backups/etcd").display().to_string()));
        names.extend([("10.0.0.", "127.0.0."), ("10.1.0.", "127.1.0.")].map(|(from, to)| (from.into(), to.into())));

        let (mut local, mut rest) = (String::new(), line);
        while let Some(letter) = rest.chars().next() {
            let begins_word = local.is_empty() || local.ends_with([' ', '=', ',', '"', '\'', '<', '>', '(']);
            if let Some((name, value)) = names.iter().find(|(name, _)| begins_word && rest.starts_with(name)) {
                local.push_str(value);
                rest = &rest[name.len()..];
                continue;
            }
            ensure!(![":/", ":23"].iter().any(|mark| rest.starts_with(mark)), "the scene has no such address");
            let is_path = letter == '/' && !KEYS.iter().chain(&["//p'"]).any(|other| rest.starts_with(other));
            if begins_word && is_path {
                local.push_str(&own.root.to_string_lossy());
            }
            local.push(letter);
            rest = &rest[letter.len_utf8()..];
        }
        // Without a path, it would search this machine.
        if line.trim_end() == "etcdfsck check" || line.starts_with("etcdfsck check --etcd-version") {
            local.push_str(&format!(" --root {}", own.root.display()));
        }
        Ok(local)
    }

    /// Makes the program of `command`, with its arguments, available under `name`.
    pub fn install(&self, name: &str, command: &Command) -> Result<()> {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line: String = words.map(|word| format!("{word:?} ")).collect();
        script(&self.dir.path().join("bin").join(name), &format!("exec {line}\"$@\""))
    }

    fn install_tools(&self) -> Result<()> {
        let (bin, path) = (self.dir.path().join("bin"), std::env::var_os("PATH").unwrap_or_default());
        fs::create_dir(&bin)?;
        for tool in TOOLS {
            let found = std::env::split_paths(&path).map(|dir| dir.join(tool)).find(|path| path.exists());
            symlink(found.context(tool)?, bin.join(tool))?;
        }
        symlink(env!("CARGO_BIN_EXE_etcdfsck"), bin.join("etcdfsck"))?;
        self.install("etcdctl", SERIES.etcdctl()?.args(["--dial-timeout=2m", "--command-timeout=2m"]))?;
        self.install("scp", Command::new("cp").arg("--sparse=always"))?;
        script(&bin.join("ssh"), "PATH=/usr/bin:/bin exec sh")?;
        script(&bin.join("journalctl"), "exec cat \"$HOME/../var/log/etcd\"")
    }
}

impl Host {
    /// Starts etcd and returns at once.
    pub fn spawn(&mut self) -> Result<()> {
        if self.server.is_none() {
            self.server = Some(self.member.spawn()?);
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map_or(Ok(()), Server::stop)
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Writes the configuration to `/etc/etcd/etcd.conf`.
    pub fn write_config(&self) -> Result<()> {
        let Member { name, peer_url, data_dir, initial_cluster, .. } = &self.member;
        let (client_url, peers) = (self.member.client_url(), initial_cluster.as_deref().unwrap_or_default());
        let text = format!(
            "ETCD_NAME={name}\nETCD_DATA_DIR={}\nETCD_INITIAL_CLUSTER={peers}\n\
             ETCD_LISTEN_PEER_URLS={peer_url}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer_url}\n\
             ETCD_LISTEN_CLIENT_URLS={client_url}\nETCD_ADVERTISE_CLIENT_URLS={client_url}\n",
            Path::new("/").join(data_dir.strip_prefix(&self.root)?).display()
        );
        Ok(fs::write(self.root.join("etc/etcd/etcd.conf"), text)?)
    }
}

#[test]
fn a_command_reaches_only_the_scene() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scene = Scene::new(1, &[])?;
    let root = scene.hosts[0].root.display();
    assert_eq!(scene.localise(1, "x /app/a --y=/srv/b >/c /")?, format!("x /app/a --y={root}/srv/b >{root}/c {root}/"));
    for line in ["x https://elsewhere.invalid", "x gs://bucket", "x node-9:/root", "x host:2379", "x /a/../../b"] {
        assert!(scene.localise(1, line).is_err(), "{line}");
    }
    Ok(())
}
