//! `shrink`: compact, defragment and clear NOSPACE.

use std::path::PathBuf;

use etcdfsck_model::Member;
use etcdfsck_repair::NOT_DAMAGE;
use etcdfsck_repair::shrink::Shrink;

use super::space::Quota;
use crate::commands::Exit;
use crate::failure::Failure;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped member
    dir: PathBuf,

    /// Keep the history from this revision on [default: the current revision]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    rev: Option<i64>,

    #[command(flatten)]
    quota: Quota,

    #[command(flatten)]
    fix: FixArgs,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let Some(mut session) = fix::begin("shrink", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let files = session.layout().open()?;
    let member = with_progress(|| Member::read(&files));
    let shrink = Shrink::new(&member, args.rev)
        .map_err(|current| Failure::usage(format!("--rev is beyond the current revision, {current}")))?;
    session.json.shrink = Some(shrink.figures);
    session.tolerated = NOT_DAMAGE.to_vec();
    let mut plan = shrink.plan(args.quota.bytes());
    if !plan.changes.is_empty() && !args.fix.no_undo && args.fix.out.is_none() {
        plan.note("The disk that holds the undo record gains nothing while that record exists. --no-undo saves none.");
    }
    session.finish(plan, out)
}
