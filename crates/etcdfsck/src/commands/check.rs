//! `check`: is it sound, and will etcd start?

use std::io::Write;
use std::path::{Path, PathBuf};

use etcdfsck_check::{Command, Diagnosis, Options, Report, Restart, Severity, against_volume, config};
use etcdfsck_model::Version;
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Url};
use etcdfsck_source::manager::Volume;
use schemars::JsonSchema;
use serde::Serialize;

use super::Exit;
use crate::failure::Failure;
use crate::input::{self, Input, Sources};
use crate::output::{Format, Output, with_progress};
use crate::{live, render};

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, member/, a WAL directory or segment, a .snap, a db, a backup, a volume or an endpoint
    #[arg(required_unless_present = "config", value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Where the log is, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// A backup, or a peer's directory or endpoint, as a second copy of the values; or a volume's store (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// The etcd that will start [default: the newest release of the series that wrote the files]
    #[arg(long, value_name = "X.Y[.Z]")]
    etcd_version: Option<Version>,

    /// Take a directory without data, or one that does not exist yet, for a first start
    #[arg(long)]
    allow_empty: bool,

    /// What makes the exit status 1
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
    /// An environment file, start script, etcd YAML file, systemd unit or static pod; it names the directories
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// An address that clients are set to dial (repeatable)
    #[arg(long, value_name = "URL", requires = "config", value_delimiter = ',', value_parser = client_url)]
    client_url: Vec<Url>,

    /// Where the configuration's own / is mounted [default: the tree that FILE lies in]
    #[arg(long, value_name = "DIR", requires = "config")]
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

/// A verdict for each path that could be opened.
#[derive(Serialize, JsonSchema)]
pub struct Document {
    /// In the order given.
    targets: Vec<Report>,
    /// The `next` of all targets.
    next: Vec<Command>,
    /// Why the first of the other paths could not be; the exit status is then 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Html])?;
    let has_volume = args.paths.iter().any(|path| matches!(Volume::open(path), Ok(Some(_))));
    let sources = Sources::open(&args.from, &args.live, has_volume)?;
    let options = Options {
        version: args.etcd_version,
        allow_empty: args.allow_empty,
        sources: &sources.copies,
        store: sources.store.as_ref(),
        ..Options::default()
    };
    let mut volumes = Vec::new();
    let reports: Box<dyn Iterator<Item = anyhow::Result<Report>>> = match &args.config.config {
        Some(_) if args.paths.len() > 1 => {
            anyhow::bail!(Failure::usage("--config describes one member, so it takes at most one PATH"))
        }
        Some(file) => Box::new(std::iter::once(check_config(file, args, &options))),
        None => {
            let paths = input::one_by_one(&args.paths).into_iter();
            Box::new(paths.map(|path| check_path(&path, args, &options, &mut volumes)))
        }
    };

    let (mut targets, mut exit, mut first_failure) = (Vec::new(), Exit::Fine, None);
    for report in reports {
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                // The other targets are still worth a look.
                crate::complain(&error);
                first_failure.get_or_insert(Failure::of(&error));
                exit = Exit::CouldNotRun;
                continue;
            }
        };
        exit = exit.max(if args.fail_on.is_reached_by(&report) { Exit::Problem } else { Exit::Fine });
        if out.format == Format::Text {
            if !targets.is_empty() {
                writeln!(out)?;
            }
            render::check::report(out, &report)?;
        }
        targets.push(report);
    }
    let next = targets.iter().flat_map(|report| report.next.clone()).collect();
    match (out.format, first_failure) {
        (_, Some(failure)) if targets.is_empty() => out.failure(&failure)?,
        (Format::Json, error) => out.json(&Document { targets, next, error })?,
        (Format::Html, _) => crate::html::check::write(out, &targets)?,
        _ => {}
    }
    Ok(exit)
}

/// `volumes` gathers the etcd-manager volumes, since each is held against those before it.
fn check_path(path: &Path, args: &Args, options: &Options<'_>, volumes: &mut Vec<Files>) -> anyhow::Result<Report> {
    let input = Input::new(path, args.wal_dir.as_deref());
    let files = match input.open(&args.live) {
        Err(_) if args.allow_empty && input.is_absent() => Files::absent(path),
        opened => opened?,
    };
    let mut report = with_progress(|| Diagnosis::new(&files, options).into_full_report());
    if files.volume.is_some() {
        report.add(volumes.iter().flat_map(|other| against_volume(&files, other)));
        volumes.push(files);
    }
    Ok(report)
}

/// A PATH and `--wal-dir` override what `file` says.
fn check_config(file: &Path, args: &Args, options: &Options<'_>) -> anyhow::Result<Report> {
    let config = Config::load(file, args.config.root.as_deref())?;
    let found = config::directories(&config, args.paths.first().map(PathBuf::as_path), args.wal_dir.as_deref())?;
    let files = match &found.data {
        Some(data) => Input::new(data, found.wal.as_deref()).open_stored()?,
        None => Files::absent(file),
    };
    Ok(with_progress(|| config::check(&config, found, &files, options, &args.config.client_url)))
}
