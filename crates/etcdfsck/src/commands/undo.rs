//! `undo`: reverse the last write.

use std::path::PathBuf;

use crate::commands::Exit;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory
    dir: PathBuf,

    #[command(flatten)]
    fix: FixArgs,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let Some(mut session) = fix::begin("undo", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let undo_dir = session.undo_dir();
    let mut plan = with_progress(|| session.directory().plan_undo(&undo_dir))?;
    if plan.steps.is_empty() && plan.refusal.is_none() {
        plan.note(format!(
            "{} has no record of a write to this directory. If that had --undo-dir, give it here too.",
            undo_dir.display()
        ));
    }
    session.finish(plan, out)
}
