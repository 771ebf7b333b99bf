//! `prune`: take stray copies and leftovers away.

use std::path::PathBuf;

use etcdfsck_check::Diagnosis;
use etcdfsck_repair::prune::{Policy, Survey};

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped member
    dir: PathBuf,

    /// Keep this many of the newest healthy copies, and as many undo records [default: 1; 0 with --only]
    #[arg(long, value_name = "N")]
    keep: Option<usize>,

    /// Remove only leftovers that were last written more than AGE ago, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = crate::age::parse)]
    older_than: Option<jiff::SignedDuration>,

    /// Remove only this leftover. With --accept-loss, remove it even if it has data that the member does not have
    /// (repeatable)
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,

    /// Delete leftovers permanently instead of moving them to the undo directory, and delete old undo records too.
    /// Works on a full disk
    #[arg(long, conflicts_with = "out")]
    delete: bool,

    #[command(flatten)]
    fix: FixArgs,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let delete = args.delete || args.fix.no_undo;
    let flow = FixArgs { no_undo: delete, ..args.fix.clone() };
    let Some(mut session) = fix::begin("prune", &args.dir, &flow, out)? else { return Ok(Exit::Fine) };
    let (layout, undo_dir) = (session.layout().clone(), session.undo_dir());
    // A relative path may be one that the listing shows.
    let only = args
        .only
        .iter()
        .map(|path| if path.symlink_metadata().is_ok() { path.clone() } else { layout.data().join(path) });
    let policy =
        Policy { keep: args.keep, older_than: args.older_than.map(|age| age.as_secs()), only: only.collect(), delete };
    let files = session.open()?;
    let survey = with_progress(|| Survey::take(&layout, &Diagnosis::of(&files), &undo_dir, &policy))?;
    let plan = survey.plan(&mut session)?;
    let own = OwnFields { freed: Some(survey.freed()), leftovers: Some(survey.leftovers), ..OwnFields::default() };
    fix::finish(session, plan, &own, &flow, out)
}
