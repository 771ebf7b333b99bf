//! `check`: is it sound, and will etcd start?

mod cluster;
mod host;
mod targets;

use std::io::Write;
use std::path::PathBuf;

use etcdfsck_check::cluster::Survey;
use etcdfsck_check::{Command, Report, Restart, Severity};
use etcdfsck_model::Version;
use etcdfsck_source::config::Url;
use schemars::JsonSchema;
use serde::Serialize;

use self::host::Found;
use super::Exit;
use crate::failure::Failure;
use crate::look::values::EncryptionFlag;
use crate::output::{Format, Output};
use crate::{live, render};

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, member/, a WAL directory or file, a .snap, a db, a backup, a volume, a configuration or an
    /// endpoint [default: the etcd on this host]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Read every member of a running cluster, and compare their values [default: the cluster of this host's etcd]
    #[arg(long, value_name = "ENDPOINT", conflicts_with_all = ["wal_dir", "from", "allow_empty", "live", "client_url"])]
    cluster: Option<Option<String>>,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// Compare the values with a second copy: another member's directory or endpoint, a backup, or a folder or bucket
    /// of backups (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// The version of etcd that will start [default: the newest release of the minor version that wrote the files]
    #[arg(long, value_name = "X.Y[.Z]")]
    etcd_version: Option<Version>,

    /// Treat a directory that has no data, or does not exist yet, as a first start
    #[arg(long)]
    allow_empty: bool,

    #[command(flatten)]
    encryption: EncryptionFlag,

    /// When to exit with status 1
    #[arg(long, value_enum, default_value_t = FailOn::Error)]
    fail_on: FailOn,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    live: live::Flags,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Configuration")]
struct ConfigArgs {
    /// An environment file, start script, etcd YAML file, systemd unit or static pod. The directories to check are
    /// taken from it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// An address that clients are configured to connect to (repeatable)
    #[arg(long, value_name = "URL", requires = "config", value_delimiter = ',', value_parser = client_url)]
    client_url: Vec<Url>,

    /// The directory to use as / for the host or the configuration [default: the root of the tree that contains FILE]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

fn client_url(text: &str) -> Result<Url, &'static str> {
    text.trim_end_matches('/').parse()
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    /// Any warning or error
    Warning,
    /// Any error
    Error,
    /// Only a verdict other than "starts"
    Restart,
}

impl FailOn {
    fn is_reached_by(self, report: &Report) -> bool {
        match self {
            Self::Warning => report.findings.worst() >= Some(Severity::Warning),
            Self::Error => report.findings.has_errors(),
            Self::Restart => report.restart != Restart::Starts,
        }
    }
}

/// A verdict for each path that could be opened, or for each member of the cluster.
#[derive(Default, Serialize, JsonSchema)]
pub struct Document {
    /// Without a path: the etcd installations that were found on the host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    found: Vec<Found>,
    /// The installations that were found but not checked, because they point to no data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    passed_over: Vec<Found>,
    /// In the order given.
    targets: Vec<Report>,
    /// With `--cluster`: each cluster that was checked. A host can have members of several clusters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    clusters: Vec<Survey>,
    /// The `next` of all targets.
    next: Vec<Command>,
    /// The error for the first path that could not be checked. The exit status is then 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

impl Document {
    /// Text is printed as it comes, since the next target may take long.
    fn add(&mut self, out: &mut Output, report: anyhow::Result<Report>) -> anyhow::Result<()> {
        match report {
            Ok(report) => {
                if out.format == Format::Text {
                    if !self.targets.is_empty() {
                        writeln!(out)?;
                    }
                    render::check::report(out, &report)?;
                }
                self.targets.push(report);
            }
            Err(error) => self.fail(&error),
        }
        Ok(())
    }

    /// The other targets are still worth a look.
    fn fail(&mut self, error: &anyhow::Error) {
        crate::complain(error);
        self.error.get_or_insert(Failure::of(error));
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Html, Format::Prometheus])?;
    let mut document = Document::default();
    let outcome = match &args.cluster {
        Some(endpoint) => cluster::check(endpoint.as_deref(), args, out, &mut document),
        None => targets::check(args, out, &mut document),
    };
    let exit = if outcome.is_err() || document.error.is_some() {
        Exit::CouldNotRun
    } else if document.targets.iter().any(|report| args.fail_on.is_reached_by(report)) {
        Exit::Problem
    } else {
        Exit::Fine
    };
    // Also after a failure: an empty file of metrics would raise no alert.
    if out.format == Format::Prometheus {
        let scope = if args.cluster.is_some() { "cluster" } else { "files" };
        render::prometheus::check(out, &document.targets, scope, exit != Exit::Fine)?;
    }
    outcome?;
    document.next = document.targets.iter().flat_map(|report| report.next.clone()).collect();
    match (out.format, &document.error) {
        (_, Some(failure)) if document.targets.is_empty() => out.failure(failure)?,
        (Format::Json, _) => out.json(&document)?,
        (Format::Html, _) => crate::html::check::write(out, &document.targets)?,
        _ => {}
    }
    Ok(exit)
}
