//! `repair`: bring a damaged member back with every byte that survives.

use std::path::PathBuf;

use etcdfsck_check::as_backup::corruption;
use etcdfsck_check::catalogue::backend::ALARM_ACTIVE;
use etcdfsck_check::catalogue::log::WAL_ENTRIES_LOST;
use etcdfsck_model::{Member, Version};
use etcdfsck_repair::migrate::{self, Edits};
use etcdfsck_repair::salvage::{self, Arena, Options};
use etcdfsck_repair::{Plan, Refusal, RefusalKind};
use etcdfsck_source::{Files, Kind};

use crate::commands::Exit;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory
    dir: PathBuf,

    /// A backup or a peer's directory to take what is missing from; only read (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// Remove what stops this etcd from starting: v2 content and stale member rows
    #[arg(long, value_name = "X.Y[.Z]")]
    upgrade_to: Option<Version>,

    /// Give Kubernetes' events and API server records a lease again
    #[arg(long)]
    reattach_leases: bool,

    /// Raise the revision by this much; 0 for never [default: 1000000000 after a loss on Kubernetes data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..1 << 60))]
    bump_revision: Option<i64>,

    /// Let one of several voters forget entries. Only after the others have committed a write without it
    #[arg(long)]
    rewind_voter: bool,

    #[command(flatten)]
    fix: FixArgs,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let Some(mut session) = fix::begin("repair", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let files = session.layout().open()?;
    let from_files = args.from.iter().map(|path| Files::open(path, None)).collect::<Result<Vec<_>, _>>()?;
    if let Some((path, fault)) =
        args.from.iter().zip(&from_files).find_map(|(path, files)| Some((path, corruption(files)?)))
    {
        let reason = format!("{} cannot be trusted as a source. {}.", path.display(), fault.message);
        let refusal = Refusal::new(RefusalKind::Unrepairable, reason).instead("Use another backup, or leave it out.");
        return session.finish(Plan::refused(refusal), out);
    }
    let (leftovers, arena) = (salvage::leftovers(&files), Arena::default());
    let (member, from) =
        with_progress(|| (Member::read(&files), from_files.iter().map(Member::read).collect::<Vec<_>>()));
    let uncut = salvage::log_before_truncation(&member);
    let member = uncut.as_ref().map_or(member, Member::read);
    let options = Options {
        from: &from,
        leftovers: &leftovers,
        bump_revision: args.bump_revision,
        rewind_voter: args.rewind_voter,
    };
    let plan = with_progress(|| salvage::plan(&member, options, &arena));
    if !plan.losses.is_empty() {
        session.instead_of_loss =
            Some("First try another copy, even an old one: add --from with a backup or a peer's directory.");
    }
    session.tolerated.extend(args.rewind_voter.then_some(&WAL_ENTRIES_LOST));
    let edits = Edits {
        upgrade_to: args.upgrade_to,
        reattach_leases: args.reattach_leases,
        bump_revision: args.bump_revision.filter(|by| *by > 0),
        save_beside: session.layout().data(),
    };
    let mut plan = with_progress(|| migrate::after(plan, &member, edits));
    if files.kind == Kind::Empty {
        plan.note("There is no member here. Mount its volume, or make one from a backup with `etcdfsck restore`.");
    }
    if args.upgrade_to.is_some() || args.reattach_leases || args.bump_revision.is_some() {
        session.tolerated.push(&ALARM_ACTIVE);
    }
    session.finish(plan, out)
}
