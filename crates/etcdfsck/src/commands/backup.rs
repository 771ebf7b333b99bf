//! `backup`: a `snapshot save` file from a stopped member.

use std::path::PathBuf;

use crate::commands::Exit;
use crate::output::{Output, with_progress};
use crate::render::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped member, or an archive of it
    dir: PathBuf,

    /// The backup to write; it must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Where the log is, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let result = with_progress(|| etcdfsck_repair::backup(&args.dir, args.wal_dir.as_deref(), &args.out));
    Outcome { command: "backup", from: &args.dir, to: &args.out, founded: None }.show(result, out)
}
