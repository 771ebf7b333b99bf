//! Configuration and certificates. Nothing listens on or dials the addresses here.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use etcdfsck_testkit::Result;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::pki::{Authority, Profile};
use serde_json::json;

use super::inputs::{Identity, SERIES};
use super::{Row, assert_no_findings, row};
use crate::etcdfsck_json;
use crate::run::Run;

const CLIENT_URL: &str = "http://127.0.0.1:12379";
const SECURE_CLIENT_URL: &str = "https://127.0.0.1:12379";

pub const ROWS: &[Row] = &[
    row("config-invalid", || Host::new()?.set("quota-backend-bytes", "8G").check()),
    row("config-misread", || Host::new()?.set("initial-cluster-token", "${TOKEN}").check()),
    row("config-unknown-value", || Host::new()?.set("name", "$(HOSTNAME)").check()),
    row("config-data-dir", || Host::new()?.set_path("data-dir", "unmounted").check()),
    row("config-wal-dir", || Host::new()?.set_path("wal-dir", "unmounted").check()),
    row("config-name", || Host::new()?.set("name", "member-1").check()),
    row("config-peer-url", || Host::new()?.set_peer_url("http://127.0.0.2:12380").check()),
    row("config-initial-cluster", || Host::new()?.set("initial-cluster", "member-0=http://127.0.0.2:12380").check()),
    row("config-force-new-cluster", || Host::new()?.set("force-new-cluster", "true").check()),
    row("config-quota", || Host::new()?.set("quota-backend-bytes", "8192").check()),
    row("cert-unreadable", || Host::secured(Profile::default())?.set_path("key-file", "missing.key").check()),
    row("cert-key-mismatch", || Host::secured(Profile::default())?.set_path("key-file", "stranger.key").check()),
    row("cert-expired", || Host::secured(Profile { last_year: 2001, ..Profile::default() })?.check()),
    row("cert-untrusted", || Host::secured(Profile::default())?.set_path("trusted-ca-file", "other-ca.crt").check()),
    row("cert-address", || Host::secured(Profile { hosts: &["127.0.0.2"], ..Profile::default() })?.check()),
    row("cert-usage", || Host::secured(Profile { server_use: false, ..Profile::default() })?.check()),
    row("config-probe", probe_of_another_port),
    row("client-url", client_of_another_port),
];

/// One of three voters, and the flags of its static pod. They are sound until a row changes them.
struct Host {
    fixture: Fixture,
    flags: BTreeMap<&'static str, String>,
    probed_port: u16,
}

impl Host {
    fn new() -> Result<Self> {
        let fixture = Fixture::one_of_three(SERIES)?;
        let member = Identity::of(&fixture.data_dir)?;
        let data_dir = fixture.data_dir.display().to_string();
        Ok(Self { fixture, flags: BTreeMap::new(), probed_port: 12381 }
            .set("name", &member.name)
            .set("data-dir", &data_dir)
            .set("listen-metrics-urls", "http://127.0.0.1:12381")
            .set_client_url(CLIENT_URL)
            .set_peer_url(&member.peer_url))
    }

    /// Serves clients with a certificate of this profile. Beside it lie `other-ca.crt` and `stranger.key`.
    fn secured(profile: Profile<'_>) -> Result<Self> {
        let host = Self::new()?;
        Authority::new(&host.tree(), "ca")?.issue("server", profile)?;
        Authority::new(&host.tree(), "other-ca")?.issue("stranger", Profile::default())?;
        Ok(host
            .set_client_url(SECURE_CLIENT_URL)
            .set("client-cert-auth", "true")
            .set_path("trusted-ca-file", "ca.crt")
            .set_path("cert-file", "server.crt")
            .set_path("key-file", "server.key"))
    }

    fn tree(&self) -> PathBuf {
        self.fixture.beside("")
    }

    fn set(mut self, flag: &'static str, value: &str) -> Self {
        self.flags.insert(flag, value.to_owned());
        self
    }

    fn set_path(self, flag: &'static str, name: &str) -> Self {
        let path = self.fixture.beside(name);
        self.set(flag, &path.to_string_lossy())
    }

    fn set_client_url(self, url: &str) -> Self {
        self.set("listen-client-urls", url).set("advertise-client-urls", url)
    }

    fn set_peer_url(self, url: &str) -> Self {
        self.set("listen-peer-urls", url).set("initial-advertise-peer-urls", url)
    }

    fn write_pod(&self) -> Result<PathBuf> {
        let mut command = vec!["etcd".to_owned()];
        for (flag, value) in &self.flags {
            command.push(format!("--{flag}={value}"));
        }
        let container = json!({
            "name": "etcd",
            "command": command,
            "env": [{"name": "HOSTNAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "volumeMounts": [{"name": "all", "mountPath": self.tree()}],
            "livenessProbe": {"httpGet": {"host": "127.0.0.1", "port": self.probed_port, "path": "/health"}},
        });
        let volume = json!({"name": "all", "hostPath": {"path": self.tree()}});
        let pod = json!({"kind": "Pod", "spec": {"volumes": [volume], "containers": [container]}});
        let file = self.fixture.beside("etcd.yaml");
        fs::write(&file, pod.to_string())?;
        Ok(file)
    }

    fn check(&self) -> Result<Run> {
        Ok(etcdfsck_json!("check", "--config", self.write_pod()?))
    }
}

fn probe_of_another_port() -> Result<Run> {
    Host { probed_port: 12382, ..Host::new()? }.check()
}

fn client_of_another_port() -> Result<Run> {
    let host = Host::new()?;
    Ok(etcdfsck_json!("check", "--config", host.write_pod()?, "--client-url", "http://127.0.0.1:14001"))
}

#[test]
fn unchanged_hosts_raise_nothing() -> Result<()> {
    assert_no_findings(&Host::new()?.check()?);
    assert_no_findings(&Host::secured(Profile::default())?.check()?);
    Ok(())
}
