//! `repair`: bring a damaged member back with every byte that survives.

use std::path::PathBuf;

use etcdfsck_check::{Diagnosis, Options};
use etcdfsck_model::Version;
use etcdfsck_repair::repair::{self, Order};
use etcdfsck_repair::{Workspace, nearby, volume, with_uncut_log};

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};
use crate::{input, live};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory, or an etcd-manager volume
    dir: PathBuf,

    /// Where to get missing data: another member's directory, ssh:// URL or endpoint, a backup, or a folder or bucket
    /// of backups (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// The version of etcd that will start [default: the newest release of the minor version that wrote the files]
    #[arg(long, value_name = "X.Y[.Z]")]
    etcd_version: Option<Version>,

    /// Accept a directory with no member in it, as before a first start
    #[arg(long)]
    allow_empty: bool,

    /// Remove what stops this version of etcd from starting: v2 content and stale member records
    #[arg(long, value_name = "X.Y[.Z]")]
    upgrade_to: Option<Version>,

    /// Attach a lease again to Kubernetes events and API server records
    #[arg(long)]
    reattach_leases: bool,

    /// Raise the revision by N. With 0 it is never raised [default: 1000000000 after a loss on Kubernetes data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..1 << 60))]
    bump_revision: Option<i64>,

    /// Allow one of several voting members to drop WAL entries. Use this only after the other members have committed a
    /// write without this member
    #[arg(long)]
    rewind_voter: bool,

    #[command(flatten)]
    fix: FixArgs,

    #[command(flatten)]
    live: live::Flags,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let Some(mut session) = fix::begin("repair", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let files = with_uncut_log(session.open()?);
    let mut sources = input::Sources::open(&args.from, &args.live, files.volume.is_some())?;
    sources.pick_for(&files)?;
    let Args { upgrade_to, reattach_leases, bump_revision, rewind_voter, .. } = *args;
    let version = upgrade_to.or(args.etcd_version);
    let (store, allow_empty) = (sources.store.as_ref(), args.allow_empty);
    let options = Options { version, sources: &sources.copies, store, allow_empty, ..Options::default() };
    let diagnosis = with_progress(|| Diagnosis::new(&files, &options));
    if let Some(plan) = with_progress(|| volume::plan(&mut session, &diagnosis, store, args.etcd_version))? {
        return fix::finish(session, plan, &OwnFields::default(), &args.fix, out);
    }
    let order = Order { upgrade_to, reattach_leases, bump_revision, rewind_voter };
    let workspace = Workspace::new(&files);
    let mut plan = with_progress(|| repair::plan(&diagnosis, order, &workspace));
    with_progress(|| nearby::offer(&session, &diagnosis, &mut plan));
    fix::finish(session, plan, &OwnFields::default(), &args.fix, out)
}
