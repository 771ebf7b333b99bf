//! `diff`: did a migration or restore keep everything?

use std::path::{Path, PathBuf};

use anyhow::ensure;
use etcdfsck_check::Diagnosis;
use etcdfsck_check::diff::{Options, Side};
use etcdfsck_model::replay::State;
use etcdfsck_remote::live::Connection;
use etcdfsck_source::{Files, Kind};

use crate::commands::Exit;
use crate::failure::Failure;
use crate::input::Input;
use crate::live::{self, LiveSide};
use crate::output::{Format, Output, with_progress};
use crate::render::diff::{Described, Document};

#[derive(clap::Args)]
pub struct Args {
    /// The data before the change: a data directory, backup, archive, etcd-manager volume or endpoint
    old: PathBuf,

    /// The data after the change. It can be any of the same kinds as OLD
    new: PathBuf,

    /// Compare only keys and values
    #[arg(long)]
    data_only: bool,

    /// Print both values of each listed key. Values may contain secrets
    #[arg(long)]
    values: bool,

    /// How many keys to list for each kind of difference; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u64,

    /// The WAL directory of OLD, if its etcd ran with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// The WAL directory of NEW, if its etcd ran with --wal-dir
    #[arg(long, value_name = "DIR")]
    dest_wal_dir: Option<PathBuf>,

    #[command(flatten)]
    live: live::Flags,

    #[command(flatten)]
    destination: live::DestinationFlags,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let (old_live, old_files) = open(&args.old, args.wal_dir.as_deref(), args.live.files, || args.live.connection())?;
    let (new_live, new_files) =
        open(&args.new, args.dest_wal_dir.as_deref(), args.live.files, || args.destination.connection(&args.live))?;
    let (old_diagnosis, new_diagnosis) = with_progress(|| {
        rayon::join(|| old_files.as_ref().map(Diagnosis::of), || new_files.as_ref().map(Diagnosis::of))
    });
    let [old_state, new_state] = [&old_diagnosis, &new_diagnosis].map(|it| it.as_ref().map(|it| it.member.served()));
    let (old, old_described) = side(old_live.as_ref(), old_diagnosis.as_ref().zip(old_state.as_ref()))?;
    let (new, new_described) = side(new_live.as_ref(), new_diagnosis.as_ref().zip(new_state.as_ref()))?;

    let options = Options { data_only: args.data_only, limit: if args.limit == 0 { u64::MAX } else { args.limit } };
    let diff = etcdfsck_check::diff::diff(&old, &new, options).map_err(anyhow::Error::from_boxed)?;
    let document = Document::new([old_described, new_described], &diff, args.values.then_some((&old, &new)))?;
    if out.format == Format::Json { out.json(&document) } else { document.print(out, args.data_only) }?;
    Ok(if diff.findings.has_errors() { Exit::Problem } else { Exit::Fine })
}

/// A running cluster is read key by key, which needs no right to take a snapshot. Exactly one of the two is there.
fn open(
    path: &Path,
    wal_dir: Option<&Path>,
    flag: crate::live::LiveFlag,
    connection: impl FnOnce() -> anyhow::Result<Connection>,
) -> anyhow::Result<(Option<LiveSide>, Option<Files>)> {
    let input = Input::new(path, wal_dir);
    if let Some(live) = input.connect(connection)? {
        return Ok((Some(live), None));
    }
    let files = with_progress(|| input.open_files(flag))?;
    let has_keys = matches!(files.kind, Kind::DataDir | Kind::Db | Kind::Backup);
    ensure!(has_keys, Failure::unsuitable(path, "contains no keyspace to compare"));
    Ok((None, Some(files)))
}

fn side<'a>(
    live: Option<&'a LiveSide>,
    stored: Option<(&'a Diagnosis<'a>, &'a State<'a>)>,
) -> anyhow::Result<(Side<'a>, Described)> {
    let (side, path, kind, version) = match (live, stored) {
        (Some(live), _) => (live.side()?, Path::new(&live.url), Kind::Endpoint, live.status.version.clone()),
        (None, Some((diagnosis, served))) => {
            let ((major, minor), report) = (diagnosis.member.version.series(), &diagnosis.report);
            (Side::diagnosed(diagnosis, served), &*report.path, report.kind, format!("{major}.{minor}"))
        }
        (None, None) => anyhow::bail!("nothing was read"),
    };
    let described = Described::new(path, kind, version, &side);
    Ok((side, described))
}
