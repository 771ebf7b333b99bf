//! `check`: is it sound, and will etcd start?

use std::io::Write;
use std::path::{Path, PathBuf};

use etcdfsck_check::passes::manager;
use etcdfsck_check::{Options, Report, Restart, Severity};
use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;
use etcdfsck_source::manager::Volume;
use schemars::JsonSchema;
use serde::Serialize;

use super::Exit;
use super::check_config as config;
use crate::failure::Failure;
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

    /// A backup or a peer's directory, as a second copy of the values (repeatable)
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
    config: config::Args,

    #[command(flatten)]
    live: live::Flags,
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
    /// Why the first of the other paths could not be; the exit status is then 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Html])?;
    let copy_files = args.from.iter().map(|path| Files::open(path, None)).collect::<Result<Vec<_>, _>>()?;
    let copies: Vec<Member<'_>> = with_progress(|| copy_files.iter().map(Member::read).collect());
    let options = Options { version: args.etcd_version, allow_empty: args.allow_empty, copies: &copies };

    let (mut targets, mut exit, mut volumes) = (Vec::new(), Exit::Fine, Vec::new());
    let mut first_failure = None;
    let mut wal_dir = args.wal_dir.clone();
    let reports: Box<dyn Iterator<Item = anyhow::Result<Report>>> = match (&args.config.config, &args.paths[..]) {
        (Some(_), [_, _, ..]) => {
            anyhow::bail!(Failure::usage("--config describes one member, so it takes at most one PATH"))
        }
        (Some(file), paths) => {
            let data = paths.first().map(PathBuf::as_path);
            Box::new(std::iter::once(with_progress(|| args.config.check(file, data, &mut wal_dir, &options))))
        }
        (None, paths) => {
            Box::new(paths.iter().map(|path| with_progress(|| check_path(path, args, &options, &mut volumes))))
        }
    };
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
            render::report(out, &report, wal_dir.as_deref(), &args.from)?;
        }
        targets.push(report);
    }
    match (out.format, first_failure) {
        (_, Some(failure)) if targets.is_empty() => out.failure(&failure)?,
        (Format::Json, error) => out.json(&Document { targets, error })?,
        (Format::Html, _) => crate::html::check::write(out, &targets)?,
        _ => {}
    }
    Ok(exit)
}

/// `volumes` gathers the etcd-manager volumes, since each is held against those before it.
fn check_path(path: &Path, args: &Args, options: &Options<'_>, volumes: &mut Vec<Volume>) -> anyhow::Result<Report> {
    if let Some(urls) = live::urls(path) {
        return Ok(live::Snapshot::take(urls, &args.live)?.check(options));
    }
    let files = match Files::open(path, args.wal_dir.as_deref()) {
        Err(_) if args.allow_empty && path.try_exists().is_ok_and(|exists| !exists) => Files::absent(path),
        opened => opened?,
    };
    let mut report = Report { path: path.to_owned(), ..etcdfsck_check::check(&files, options) };
    if let Some(volume) = files.volume {
        report.findings.extend(volumes.iter().flat_map(|other| manager::against_volume(&volume, other)));
        volumes.push(volume);
    }
    Ok(report)
}
