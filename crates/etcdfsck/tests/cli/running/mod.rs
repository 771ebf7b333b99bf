//! Running members and clusters, this host's etcd, and other hosts.

mod cluster;
mod encryption;
mod folders;
mod host;
mod live;
mod load;
mod ssh;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use etcdfsck_testkit::damage::{StoredRow, survey_backend};
use etcdfsck_testkit::pki::{Authority, Identity, Profile};
use etcdfsck_testkit::{Client, Cluster, Member, Result, Series, files, scratch, wait_until};
use tempfile::TempDir;

use crate::run::{Run, command};

fn current_series() -> Vec<Series> {
    [Series::V3_5, Series::V3_6, Series::V3_7].into_iter().filter(|series| series.available()).collect()
}

/// A cluster whose members advertise only TLS, and ask for a client certificate there. The test's own client has a plain port.
struct Secured {
    cluster: Cluster,
    authority: Authority,
    client: Identity,
    _ports: Vec<etcdfsck_testkit::Port>,
    root: TempDir,
}

impl Secured {
    /// Nothing runs yet.
    fn new(series: Series, size: usize, flags: &[&str]) -> Result<Self> {
        let root = scratch()?;
        let authority = Authority::new(root.path(), "ca")?;
        let server = authority.issue("server", Profile::default())?;
        let client = authority.issue("root", Profile { server_use: false, ..Profile::default() })?;
        let (mut cluster, mut ports) = (Cluster::new(series, root.path(), size, flags)?, Vec::new());
        for member in &mut cluster.members {
            let port = etcdfsck_testkit::Port::reserve()?;
            let url = port.url().replace("http", "https");
            member.flags.extend([
                format!("--listen-client-urls={url},{}", member.client_url()),
                format!("--advertise-client-urls={url}"),
                format!("--trusted-ca-file={}", authority.cert.display()),
                format!("--cert-file={}", server.cert.display()),
                format!("--key-file={}", server.key.display()),
                "--client-cert-auth".to_owned(),
            ]);
            ports.push(port);
        }
        Ok(Self { cluster, authority, client, _ports: ports, root })
    }

    fn start(series: Series, size: usize, flags: &[&str]) -> Result<Self> {
        let mut secured = Self::new(series, size, flags)?;
        secured.cluster.start_all()?;
        Ok(secured)
    }

    /// Restores all members from a backup with `/old/NNN`, so that no log holds those values.
    fn start_old(series: Series, flags: &[&str]) -> Result<Self> {
        let mut secured = Self::new(series, 3, flags)?;
        let backup = secured.root.path().join("first.db");
        let first = Member::new(series, secured.root.path().join("first"))?.start()?;
        for batch in 0..3 {
            let numbers = batch * 100..(batch + 1) * 100;
            first.client().put_all(numbers.map(|number| (format!("/old/{number:03}"), old_value(number))))?;
        }
        first.client().save_backup(&backup)?;
        secured.cluster.members.iter().try_for_each(|member| member.restore(&backup, &[]))?;
        secured.cluster.start_all()?;
        Ok(secured)
    }

    fn url(&self, index: usize) -> String {
        let flags = &self.cluster.members[index].flags;
        flags.iter().find_map(|flag| flag.strip_prefix("--advertise-client-urls=")).unwrap().to_owned()
    }

    fn dir(&self, index: usize) -> PathBuf {
        self.cluster.members[index].data_dir.clone()
    }

    /// The binary with the certificates, and with patience for a loaded machine.
    fn command(&self) -> Command {
        let mut command = command();
        command.env("ETCDCTL_CACERT", &self.authority.cert).env("ETCDCTL_CERT", &self.client.cert);
        command.env("ETCDCTL_KEY", &self.client.key);
        command.env("ETCDCTL_DIAL_TIMEOUT", "2m").env("ETCDCTL_COMMAND_TIMEOUT", "2m");
        command
    }

    fn run(&self, arguments: &[&str]) -> Run {
        Run::of(self.command().args(arguments))
    }

    fn check_cluster(&self, further: &[&str]) -> Run {
        Run::of(self.command().args(["check", "--cluster", &self.url(0)]).args(further))
    }
}

fn old_value(number: usize) -> String {
    format!("old value number {number} ").repeat(10)
}

/// Flips a bit in the current value of `key`, in the file of a member that runs and is idle. `client` is the member's.
pub fn flip_value(client: &Client, dir: &Path, key: &str) -> Result<()> {
    // A commit that is still to come would move the row to another page, and leave the flip behind.
    let (db, revision) = (files::db(dir), client.revision()?);
    let is_written = |rows: &[StoredRow]| rows.last().is_some_and(|last| last.revision >= revision);
    wait_until("every write is on disk", || Ok(survey_backend(&db).is_ok_and(|it| is_written(&it.rows))))?;
    let row = survey_backend(&db)?.rows.into_iter().rfind(|row| row.key == key.as_bytes());
    files::flip_bit(&db, row.context("no such row")?.value_bytes.start + 3, 1)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
