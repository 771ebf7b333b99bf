//! `check --config`. Each finding is set against a real etcd that is started from the same settings.

mod distributions;
mod forms;
mod gates;
mod readers;
mod settings;
mod tls;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use etcdfsck_testkit::{Client, Member, Port, Process, Result, Series, scratch, wait_until};
use tempfile::TempDir;

use crate::etcdfsck_json;
use crate::run::Run;

/// A machine's file tree, with a stopped sole voter in it and an `etcd.conf` that is sound until a test changes it.
struct Host {
    tree: TempDir,
    member: Member,
    settings: BTreeMap<&'static str, String>,
    /// Where `LISTEN_CLIENT_URLS` points.
    client_port: Port,
}

impl Host {
    fn new(series: Series) -> Result<Self> {
        let tree = scratch()?;
        let member = Member::new(series, tree.path().join("data"))?;
        let server = member.start()?;
        server.client().put("/kept", "value")?;
        server.stop()?;
        Self::around(tree, member)
    }

    fn around(tree: TempDir, member: Member) -> Result<Self> {
        let client_port = Port::reserve()?;
        let settings = [
            ("NAME", member.name.clone()),
            ("DATA_DIR", member.data_dir.display().to_string()),
            ("LISTEN_CLIENT_URLS", client_port.url()),
            ("ADVERTISE_CLIENT_URLS", client_port.url()),
            ("LISTEN_PEER_URLS", member.peer_url.clone()),
            ("INITIAL_ADVERTISE_PEER_URLS", member.peer_url.clone()),
            ("INITIAL_CLUSTER", format!("{}={}", member.name, member.peer_url)),
            ("HEARTBEAT_INTERVAL", "10".to_owned()),
            ("ELECTION_TIMEOUT", "100".to_owned()),
        ];
        Ok(Self { tree, member, settings: settings.into(), client_port })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.tree.path().join(name)
    }

    fn set(&mut self, name: &'static str, value: impl AsRef<std::ffi::OsStr>) -> &mut Self {
        self.settings.insert(name, value.as_ref().to_string_lossy().into_owned());
        self
    }

    fn check(&self) -> Result<Run> {
        let lines = self.settings.iter().map(|(name, value)| format!("ETCD_{name}=\"{value}\"\n"));
        self.check_file(&lines.collect::<String>())
    }

    fn check_file(&self, text: &str) -> Result<Run> {
        let file = self.path("etcd.conf");
        fs::write(&file, text)?;
        Ok(etcdfsck_json!("check", "--config", file, "--etcd-version", self.member.series.release()?))
    }

    /// The same settings as a static pod, with the tree mounted at its own path.
    fn check_pod(&self, more: &str) -> Result<Run> {
        let flag =
            |(name, value): (&&str, &String)| format!("    - --{}={value}\n", name.to_lowercase().replace('_', "-"));
        let (flags, tree) = (self.settings.iter().map(flag).collect::<String>(), self.tree.path().display());
        self.check_file(&format!(
            "kind: Pod\nspec:\n  volumes: [{{name: all, hostPath: {{path: {tree}}}}}]\n  containers:\n  - name: etcd\n    \
             volumeMounts: [{{name: all, mountPath: {tree}}}]\n    command:\n    - etcd\n{flags}    {more}\n"
        ))
    }

    fn spawn(&self, arguments: &[&str]) -> Result<Process> {
        let mut command = Command::new(self.member.series.program("etcd")?);
        command.env_clear().current_dir(self.tree.path()).args(arguments);
        Process::spawn(command.envs(self.settings.iter().map(|(name, value)| (format!("ETCD_{name}"), value))))
    }

    fn start(&self) -> Result<(Process, Client)> {
        let process = self.spawn(&[])?;
        wait_for_log(&process, &["ready to serve client requests"])?;
        let client = Client::new(self.member.series, self.client_port.url());
        Ok((process, client))
    }

    /// Asserts that etcd exits and says `why`.
    fn exits_with(&self, arguments: &[&str], why: &str) -> Result<()> {
        let mut process = self.spawn(arguments)?;
        wait_until("etcd exits", || Ok(process.exit_status()?.is_some()))?;
        assert!(process.log().contains(why), "etcd {} does not say {why:?}:\n{}", self.member.series, process.log());
        Ok(())
    }
}

fn wait_for_log(process: &Process, any_of: &[&str]) -> Result<()> {
    wait_until(&format!("etcd logs {any_of:?}"), || Ok(any_of.iter().any(|text| process.log().contains(text))))
        .map_err(|error| error.context(process.log()))
}

/// 3.5, or every series with `ETCDFSCK_ALL_SERIES=1`.
fn series() -> impl Iterator<Item = Series> {
    let all = etcdfsck_testkit::sweep_size("ETCDFSCK_ALL_SERIES", 0) > 0;
    Series::ALL.into_iter().filter(move |&series| (all || series == Series::V3_5) && series.available())
}

/// Asserts that the warnings and errors are exactly `expected`, as `severity code`, and that the exit status agrees.
#[track_caller]
fn finds(run: Run, expected: &[&str]) -> Run {
    let of = |severity: &'static str| run.codes(severity).into_iter().map(move |code| format!("{severity} {code}"));
    let found: Vec<_> = of("error").chain(of("warning")).collect();
    assert!(found == expected, "expected {expected:?}\n{run}");
    run.exits(i32::from(expected.iter().any(|finding| finding.starts_with("error"))))
}

#[track_caller]
fn refuses(run: Run, code: &str) {
    let run = finds(run, &[&format!("error {code}")]);
    assert!(run.target()["restart"] == "refuses", "{run}");
}
