//! The `member` commands that write.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use etcdfsck_check::words::shell_path;
use etcdfsck_model::Member;
use etcdfsck_repair::membership::{self, AddressMap, Edit, Planned, Rename, SavedPlan};
use etcdfsck_repair::salvage::Arena;
use etcdfsck_repair::{NOT_DAMAGE, Refusal, RefusalKind};
use etcdfsck_source::Files;

use crate::commands::Exit;
use crate::failure::Failure;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Common {
    /// The data directory
    dir: PathBuf,

    /// Another member's data directory, or an archive of it; only read (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// Save this edit, to make it identically on the other hosts with --plan
    #[arg(long, value_name = "FILE")]
    save_plan: Option<PathBuf>,

    /// Make the edit that was saved with --save-plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "save_plan"])]
    plan: Option<PathBuf>,

    #[command(flatten)]
    fix: FixArgs,
}

#[derive(clap::Args)]
pub struct Readdress {
    #[command(flatten)]
    common: Common,

    /// Each side is a host, a host:port pair or a whole URL (repeatable)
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

    /// The members that are gone for good
    #[arg(value_name = "NAME_OR_ID", required_unless_present = "plan")]
    members: Vec<String>,
}

#[derive(clap::Args)]
pub struct Promote {
    #[command(flatten)]
    common: Common,

    /// The learner
    #[arg(value_name = "NAME_OR_ID", required_unless_present = "plan")]
    member: Option<String>,
}

#[derive(clap::Args)]
pub struct Solo {
    #[command(flatten)]
    common: Common,

    /// Keep the cluster ID; then only you keep the other members from running on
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
            Failure::usage("this plan was saved with other arguments; give it alone")
        );
    }
    let Some(mut session) = fix::begin(edit.command(), &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let files = session.layout().open()?;
    let peer_files = args.from.iter().map(|path| Files::open(path, None)).collect::<Result<Vec<_>, _>>()?;
    let (mut member, peers) =
        with_progress(|| (Member::read(&files), Vec::from_iter(peer_files.iter().map(Member::read))));
    let arena = Arena::default();
    member.is_last_survivor = matches!(edit, Edit::Solo { .. });
    let Planned { mut plan, saved } = with_progress(|| match &followed {
        Some(followed) => membership::follow(&member, followed),
        None => membership::plan(&member, &edit, &peers, &arena),
    });

    match (&saved, &args.save_plan) {
        (Some(saved), Some(path)) => {
            saved.save(path).context("cannot save the plan")?;
            plan.note(format!(
                "Saved. On each host:  etcdfsck {} DIR --plan {} --apply",
                edit.command(),
                shell_path(path)
            ));
        }
        (Some(saved), None) if saved.involves_other_hosts() && followed.is_none() => {
            let refusal = Refusal::new(
                RefusalKind::UnsafeForCluster,
                "Every survivor must get exactly these entries and this term.",
            );
            plan.refusal =
                Some(refusal.instead("Add --save-plan FILE, and apply that file on each survivor with --plan."));
        }
        _ => {}
    }
    session.json.fingerprint = Some(saved.map(|saved| saved.fingerprint));
    session.tolerated = NOT_DAMAGE.into();
    session.finish(plan, out)
}
