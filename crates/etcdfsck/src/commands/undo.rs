//! `undo`: reverse the last write.

use std::path::PathBuf;

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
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
    let plan = with_progress(|| session.plan_undo())?;
    fix::finish(session, plan, &OwnFields::default(), &args.fix, out)
}
