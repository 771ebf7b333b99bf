//! `check`: is it sound, and will etcd start?

use std::io::Write;
use std::path::PathBuf;

use etcdfsck_check::{Options, Report, Restart, Severity};
use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;
use serde::Serialize;

use super::Exit;
use crate::output::{Format, Output, with_progress};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, member/, a WAL directory or segment, a .snap, a db or a backup
    #[arg(required = true, value_name = "PATH")]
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

#[derive(Serialize)]
struct Document {
    targets: Vec<Report>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let copy_files = args.from.iter().map(|path| Files::open(path, None)).collect::<Result<Vec<_>, _>>()?;
    let copies: Vec<Member<'_>> = with_progress(|| copy_files.iter().map(Member::read).collect());
    let options = Options { version: args.etcd_version, allow_empty: args.allow_empty, copies: &copies };

    let (mut targets, mut exit) = (Vec::new(), Exit::Fine);
    for path in &args.paths {
        let files = match Files::open(path, args.wal_dir.as_deref()) {
            Err(_) if args.allow_empty && path.try_exists().is_ok_and(|exists| !exists) => Files::absent(path),
            Err(error) => {
                // The other targets are still worth a look.
                crate::complain(&error.into());
                exit = Exit::CouldNotRun;
                continue;
            }
            Ok(files) => files,
        };
        let report = Report { path: path.clone(), ..with_progress(|| etcdfsck_check::check(&files, &options)) };
        exit = exit.max(if args.fail_on.is_reached_by(&report) { Exit::Problem } else { Exit::Fine });
        if out.format == Format::Text {
            if !targets.is_empty() {
                writeln!(out)?;
            }
            render::report(out, &report, args.wal_dir.as_deref())?;
        }
        targets.push(report);
    }
    if out.format == Format::Json && !targets.is_empty() {
        out.json(&Document { targets })?;
    }
    Ok(exit)
}
