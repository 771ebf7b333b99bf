//! `backup`: a `snapshot save` file from a stopped member.

use std::path::PathBuf;

use crate::commands::Exit;
use crate::documents::fix::BackupDocument;
use crate::input::Input;
use crate::output::{Format, Output, with_progress};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped member, or an archive of it
    dir: PathBuf,

    /// The backup file to write, which must not exist. Or etcd-manager's backup store, as a directory or bucket
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let files = Input::new(&args.dir, args.wal_dir.as_deref()).open_stored()?;
    let outcome = with_progress(|| etcdfsck_repair::backup(&files, &args.out))?;
    match out.format {
        Format::Json => out.json(&BackupDocument::new(&outcome))?,
        _ => render::fix::made(out, &outcome)?,
    }
    Ok(render::fix::exit(&outcome))
}
