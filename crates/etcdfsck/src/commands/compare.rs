//! `compare`: do these members agree, and which is best?

use std::path::PathBuf;

use anyhow::ensure;
use etcdfsck_check::Diagnosis;
use etcdfsck_check::cluster::compare;
use etcdfsck_source::Kind;

use crate::commands::Exit;
use crate::documents::compare::Document;
use crate::failure::Failure;
use crate::input::{self, Input};
use crate::output::{Format, Output, with_progress};
use crate::{live, render};

#[derive(clap::Args)]
pub struct Args {
    /// Data directories (local or ssh:// URLs), or archives of them. Backups and endpoints are compared by their keys
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,

    /// The WAL directories, if etcd runs with --wal-dir. Give one for each DIR, in the same order
    #[arg(long, value_name = "DIR")]
    wal_dir: Vec<PathBuf>,

    #[command(flatten)]
    live: live::Flags,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let paths = input::one_by_one(&args.paths);
    ensure!(paths.len() > 1, Failure::usage("give at least two members to compare"));
    ensure!(
        [0, paths.len()].contains(&args.wal_dir.len()),
        Failure::usage("give --wal-dir once for each directory, or not at all")
    );
    let mut members = Vec::new();
    for (position, path) in paths.iter().enumerate() {
        let files = Input::new(path, args.wal_dir.get(position).map(PathBuf::as_path)).open(&args.live)?;
        let is_member = matches!(files.kind, Kind::DataDir | Kind::Empty | Kind::Db | Kind::Backup);
        ensure!(is_member, Failure::unsuitable(path, "neither a member's data directory nor a backup"));
        members.push(files);
    }
    let comparison = with_progress(|| compare(&Vec::from_iter(members.iter().map(Diagnosis::of))));
    match out.format {
        Format::Json => out.json(&Document::new(&comparison))?,
        _ => render::compare::show(out, &comparison)?,
    }
    Ok(if comparison.reports.iter().any(|report| report.findings.has_errors()) { Exit::Problem } else { Exit::Fine })
}
