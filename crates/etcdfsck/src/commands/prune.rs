//! `prune`: take stray copies and leftovers away.

use std::path::{Path, PathBuf};

use etcdfsck_check::words::{count, duration, size};
use etcdfsck_model::Member;
use etcdfsck_repair::prune::{Fate, Leftover, Policy, Survey};

use crate::commands::Exit;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped member
    dir: PathBuf,

    /// Keep this many of the newest sound copies, and as many undo records [default: 1; 0 with --only]
    #[arg(long, value_name = "N")]
    keep: Option<usize>,

    /// Take only what was last written longer ago than this, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = crate::age::parse)]
    older_than: Option<jiff::SignedDuration>,

    /// Take only this leftover; with --accept-loss, even one that holds what the member lacks. Repeatable
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,

    /// Remove for good, old undo records too, instead of moving to the undo directory. Works on a full disk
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
    let files = layout.open()?;
    let survey = with_progress(|| Survey::take(&layout, &Member::read(&files), &undo_dir, &policy))?;

    session.listing = survey.leftovers.iter().flat_map(|leftover| describe(leftover, layout.data())).collect();
    let mut plan = survey.plan(session.directory())?;
    if survey.leftovers.iter().any(|leftover| leftover.fate == Fate::Unique) {
        plan.note("To take a copy that may hold what the member lacks, name it: --only PATH --accept-loss");
    }
    session.json.freed = Some(survey.freed());
    session.json.leftovers = Some(survey.leftovers);
    session.finish(plan, out)
}

fn describe(leftover: &Leftover, data_dir: &Path) -> [String; 3] {
    let mut facts = vec![leftover.origin.to_owned(), size(leftover.size)];
    facts.extend(leftover.age.map(|age| format!("{} old", duration(age))));
    if let Some(data) = &leftover.data {
        facts.extend(data.cluster_id.map(|id| format!("cluster {id}")));
        facts.extend(data.revision.map(|revision| format!("revision {revision}")));
        facts.push(count(data.keys, "key"));
        facts.push(if data.sound { "sound" } else { "damaged" }.to_owned());
    }
    let fate = if leftover.fate == Fate::Goes { "goes " } else { "stays" };
    let path = leftover.path.strip_prefix(data_dir).unwrap_or(&leftover.path);
    [format!("{fate}  {}", path.display()), format!("       {}", facts.join(", ")), format!("       {}", leftover.why)]
}
