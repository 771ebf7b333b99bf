//! `shrink`: compact, defragment and clear NOSPACE.

use std::path::PathBuf;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::moment::Resolved;
use etcdfsck_kube::Keyring;
use etcdfsck_model::past::{Journal, Timeline};
use etcdfsck_repair::shrink::Shrink;
use etcdfsck_repair::{Plan, Refusal};

use super::space::Quota;
use crate::commands::Exit;
use crate::documents::fix::OwnFields;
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

    /// Like --rev, but by time (Kubernetes data only): 14:05, '2026-03-01 14:05:30 UTC' or '20m ago'
    #[arg(long, value_name = "TIME", conflicts_with = "rev", value_parser = crate::time::parse)]
    at: Option<jiff::ZonedDateTime>,

    #[command(flatten)]
    quota: Quota,

    #[command(flatten)]
    fix: FixArgs,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let Some(session) = fix::begin("shrink", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let files = session.open()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let timeline = || with_progress(|| Timeline::of(&Journal::of(&diagnosis.member), None, &Keyring::default()));
    let at = match args.at.as_ref().map(|time| Resolved::of(&timeline(), time)).transpose() {
        Ok(at) => at,
        Err(why) => {
            let plan = Plan::refused(Refusal::for_lack_of(&why));
            return fix::finish(session, plan, &OwnFields::default(), &args.fix, out);
        }
    };
    let shrink = Shrink::new(&diagnosis, args.rev.or(at.as_ref().map(|at| at.revision)))
        .map_err(|current| Failure::usage(format!("--rev is higher than the current revision, {current}")))?;
    let own = OwnFields { shrink: Some(shrink.figures), ..OwnFields::default() };
    let mut plan = shrink.plan(args.quota.bytes());
    plan.notes.extend(at.map(|at| format!("{at}.")));
    if !plan.changes.is_empty() && !args.fix.no_undo && args.fix.out.is_none() {
        plan.note("No space is freed on the undo record's disk while that record exists. To skip it, add --no-undo.");
    }
    fix::finish(session, plan, &own, &args.fix, out)
}
