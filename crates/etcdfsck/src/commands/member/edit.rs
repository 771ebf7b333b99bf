//! The `member` commands that write.

use std::path::PathBuf;

use anyhow::ensure;
use etcdfsck_check::{Diagnosis, Options};
use etcdfsck_repair::membership::{self, AddressMap, Edit, Planned, Rename, SavedPlan};
use etcdfsck_repair::{Workspace, nearby, with_uncut_log};

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::failure::Failure;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};
use crate::{input, live};

#[derive(clap::Args)]
pub struct Common {
    /// The data directory
    dir: PathBuf,

    /// Another member's data directory, an archive of it, or a backup. It is only read (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// Save this edit to a file, to apply the same edit on the other hosts with --plan
    #[arg(long, value_name = "FILE")]
    save_plan: Option<PathBuf>,

    /// Use the edit that was saved with --save-plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "save_plan"])]
    plan: Option<PathBuf>,

    #[command(flatten)]
    live: live::Flags,

    // Ends the heading of the flags above, for the command's own too.
    #[command(flatten, next_help_heading = None::<&str>)]
    fix: FixArgs,
}

#[derive(clap::Args)]
pub struct Readdress {
    #[command(flatten)]
    common: Common,

    /// Change the address OLD to NEW. Each is a host, a host:port pair or a full URL (repeatable)
    #[arg(long, value_name = "OLD=NEW", required_unless_present_any = ["rename", "plan"])]
    map: Vec<AddressMap>,

    /// Give the member with this name or ID a new name (repeatable)
    #[arg(long, value_name = "OLD=NEW")]
    rename: Vec<Rename>,
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    common: Common,

    /// The members to remove. They must be permanently gone
    #[arg(value_name = "NAME_OR_ID", required_unless_present = "plan")]
    members: Vec<String>,
}

#[derive(clap::Args)]
pub struct Promote {
    #[command(flatten)]
    common: Common,

    /// The learner to promote
    #[arg(value_name = "NAME_OR_ID", required_unless_present = "plan")]
    member: Option<String>,
}

#[derive(clap::Args)]
pub struct Solo {
    #[command(flatten)]
    common: Common,

    /// Keep the cluster ID. The old members are then not kept out, so you must make sure that they do not run
    #[arg(long)]
    keep_cluster_id: bool,
}

pub fn readdress(args: &Readdress, out: &mut Output) -> anyhow::Result<Exit> {
    let edit = Edit::Readdress { maps: args.map.clone(), renames: args.rename.clone() };
    run(&args.common, edit, !(args.map.is_empty() && args.rename.is_empty()), out)
}

pub fn remove(args: &Remove, out: &mut Output) -> anyhow::Result<Exit> {
    run(&args.common, Edit::Remove(args.members.clone()), !args.members.is_empty(), out)
}

pub fn promote(args: &Promote, out: &mut Output) -> anyhow::Result<Exit> {
    run(&args.common, Edit::Promote(args.member.clone().unwrap_or_default()), args.member.is_some(), out)
}

pub fn solo(args: &Solo, out: &mut Output) -> anyhow::Result<Exit> {
    run(&args.common, Edit::Solo { keep_cluster_id: args.keep_cluster_id }, args.keep_cluster_id, out)
}

pub fn reconcile(args: &Common, out: &mut Output) -> anyhow::Result<Exit> {
    run(args, Edit::Reconcile, false, out)
}

/// `is_spelt_out`: the command line says more than the name of the edit, which a saved plan must then agree with.
fn run(args: &Common, edit: Edit, is_spelt_out: bool, out: &mut Output) -> anyhow::Result<Exit> {
    let followed = args.plan.as_deref().map(SavedPlan::load).transpose()?;
    if let Some(SavedPlan { edit: saved, .. }) = &followed {
        ensure!(
            saved.command() == edit.command(),
            Failure::usage(format!("this plan is for `etcdfsck {}`", saved.command()))
        );
        ensure!(
            !is_spelt_out || *saved == edit,
            Failure::usage("this plan was saved with different arguments; use --plan without the edit's arguments")
        );
    }
    let Some(session) = fix::begin(edit.command(), &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let mut sources = input::Sources::open(&args.from, &args.live, false)?;
    let files = with_uncut_log(session.open()?);
    sources.pick_for(&files)?;
    let options =
        Options { sources: &sources.copies, is_last_survivor: matches!(edit, Edit::Solo { .. }), ..Options::default() };
    let diagnosis = with_progress(|| Diagnosis::new(&files, &options));
    let workspace = Workspace::new(&files);
    let Planned { mut plan, saved } = with_progress(|| match &followed {
        Some(followed) => Ok(membership::follow(&diagnosis, followed)),
        None => membership::plan(&diagnosis, &edit, &workspace, args.save_plan.as_deref()),
    })?;
    if options.is_last_survivor && followed.is_none() {
        with_progress(|| nearby::offer(&session, &diagnosis, &mut plan));
    }
    let own = OwnFields { fingerprint: Some(saved.map(|saved| saved.fingerprint)), ..OwnFields::default() };
    fix::finish(session, plan, &own, &args.fix, out)
}
