//! The flow that every command which changes a directory shares: lock, plan, print, and write if asked.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use etcdfsck_check::catalogue::Code;
use etcdfsck_repair::{Destination, Directory, Error, Layout, Plan, Refusal, RefusalKind, Request};
use etcdfsck_source::manager::Volume;
use etcdfsck_source::{Files, Kind};

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::failure::{Cause, Failure};
use crate::output::{Output, with_progress};
use crate::render::fix::Report;

#[derive(Clone, clap::Args)]
pub struct FixArgs {
    /// Carry out the plan, in place; without this it is only shown
    #[arg(long)]
    pub apply: bool,

    /// Consent to the losses that the plan names
    #[arg(long)]
    pub accept_loss: bool,

    /// Write the result to this new directory, and leave DIR alone; needs no --apply
    #[arg(long, value_name = "NEW", conflicts_with_all = ["undo_dir", "no_undo"])]
    pub out: Option<PathBuf>,

    /// Where undo records are kept [default: DIR.undo]
    #[arg(long, value_name = "PATH")]
    pub undo_dir: Option<PathBuf>,

    /// Save no undo record, for a full disk
    #[arg(long, conflicts_with = "undo_dir")]
    pub no_undo: bool,

    /// The member's separate WAL directory, as given to etcd
    #[arg(long, value_name = "DIR")]
    pub wal_dir: Option<PathBuf>,
}

impl FixArgs {
    pub fn writes(&self) -> bool {
        self.apply || self.out.is_some()
    }
}

/// A locked directory, waiting for its plan.
pub struct Session {
    directory: Directory,
    args: FixArgs,
    request: Request,
    /// What was done about an interrupted write before this one.
    recovered: Option<String>,
    /// Errors that the result may have, since the command does not set out to mend them.
    pub tolerated: Vec<&'static Code>,
    /// What to try before accepting a loss.
    pub instead_of_loss: Option<&'static str>,
    /// Lines of text to go before the steps.
    pub listing: Vec<String>,
    /// Further fields of the JSON document.
    pub json: OwnFields,
}

/// Locks `dir` and deals with any interrupted write. `None` means that this was all there is to do, and is printed.
pub fn begin(command: &str, dir: &Path, args: &FixArgs, out: &mut Output) -> anyhow::Result<Option<Session>> {
    out.allow(&[])?;
    let mut directory = Directory::hold(locate(dir, args.wal_dir.as_deref())?)?;
    let request = Request::new(command, std::env::args_os().skip(1).filter(|word| word != "--accept-loss"));
    let data = directory.layout().data().to_owned();
    let mut recovered = None;
    if let Some(interrupted) = directory.interrupted()? {
        let earlier = &interrupted.request.command;
        let step = if interrupted.is_committed {
            format!("Finish the interrupted `{earlier}`.")
        } else {
            format!("Clear away the interrupted `{earlier}`, which had changed nothing yet.")
        };
        let mut report = Report::new(command, &data, Plan { steps: vec![step.clone()], ..Plan::default() });
        if args.apply && args.out.is_none() {
            let applied = with_progress(|| directory.recover())?;
            // Finishing an undo must not start the next one, nor may dropping a write undo the one before it.
            let is_all = match command {
                "undo" => interrupted.is_committed == (earlier == "undo"),
                _ => interrupted.is_committed && interrupted.request == request,
            };
            if is_all {
                report.show_plan(out)?;
                report.applied = Some(applied);
                return report.conclude(args, out).map(|_| None);
            }
            recovered = Some(step);
        } else if interrupted.is_committed || interrupted.is_fenced {
            let problem = format!("{}: a `{earlier}` is unfinished; run it again with --apply", data.display());
            ensure!(args.out.is_none(), Failure::new(Cause::Unfinished, problem));
            report.show_plan(out)?;
            return report.conclude(args, out).map(|_| None);
        }
    } else if args.apply && args.out.is_none() {
        directory.recover()?;
    }
    let (tolerated, instead_of_loss, listing, json) = Default::default();
    Ok(Some(Session { directory, args: args.clone(), request, recovered, tolerated, instead_of_loss, listing, json }))
}

/// The data directory that `dir` stands for: itself, its parent if it is `member`, or a volume's live one.
pub fn locate(dir: &Path, wal_dir: Option<&Path>) -> anyhow::Result<Layout> {
    let hint = "if it is a backup, `etcdfsck restore` makes one from it";
    ensure!(!dir.exists() || dir.is_dir(), Failure::unsuitable(dir, format!("not a data directory; {hint}")));
    let files = Files::open(dir, wal_dir)?;
    let is_data_dir = matches!(files.kind, Kind::DataDir | Kind::Empty | Kind::Proxy) && files.unpacked.is_none();
    ensure!(is_data_dir, Failure::unsuitable(dir, "not a data directory"));
    let live = files.volume.as_ref().map_or(Some(dir), Volume::live_dir);
    Ok(Layout::new(live.ok_or_else(|| Failure::unsuitable(dir, "no live member on this volume"))?, wal_dir)?)
}

impl Session {
    /// The files that this opens must not be read once [`Self::finish`] has run.
    pub fn layout(&self) -> &Layout {
        self.directory.layout()
    }

    pub fn directory(&mut self) -> &mut Directory {
        &mut self.directory
    }

    /// Where undo records are looked for.
    pub fn undo_dir(&self) -> PathBuf {
        self.args.undo_dir.clone().unwrap_or_else(|| self.layout().default_undo_dir())
    }

    /// Prints the plan, carries it out if that was asked for and nothing speaks against it, and prints the outcome.
    pub fn finish(self, mut plan: Plan, out: &mut Output) -> anyhow::Result<Exit> {
        let destination = self.destination()?;
        let Self { directory, args, request, recovered, tolerated, instead_of_loss, listing, json } = self;
        let (command, data) = (request.command.clone(), directory.layout().data().to_owned());
        let has_work = plan.refusal.is_none() && (!plan.changes.is_empty() || args.out.is_some());
        let planned = destination.as_ref().unwrap_or(&Destination::InPlaceWithoutUndo);
        let job = has_work.then(|| directory.prepare(&mut plan, request, planned)).transpose()?;

        if plan.refusal.is_none() && !plan.losses.is_empty() && !args.accept_loss {
            let reason = "This plan loses data, and so needs --accept-loss.";
            let mut refusal = Refusal::new(RefusalKind::NeedsAcceptLoss, reason);
            refusal.safe_steps.extend(instead_of_loss.map(str::to_owned));
            plan.refusal = Some(refusal);
        }
        if let Some(job) = &job {
            plan.notes.extend(job.notes());
            plan.refusal = plan.refusal.take().or_else(|| job.lack_of_room());
        }
        if destination.is_none() && has_work {
            let problem = format!(
                "{} would be on another file system, which may not outlive this run, and the record holds secrets. \
                 Name a lasting place with --undo-dir, or pass --no-undo",
                directory.layout().default_undo_dir().display()
            );
            if args.apply && plan.refusal.is_none() {
                bail!(Failure::usage(problem));
            }
            plan.note(problem + ".");
        }
        plan.steps.splice(..0, recovered);

        let mut report = Report::new(&command, &data, plan);
        report.has_work = has_work;
        report.rooms = job.iter().flat_map(|job| job.rooms()).cloned().collect();
        report.lacks_undo_dir = destination.is_none();
        (report.listing, report.json) = (listing, json);
        report.show_plan(out)?;
        if let Some(job) = job.filter(|_| args.writes() && report.refusal.is_none()) {
            out.flush()?;
            match with_progress(|| directory.run(job, &|staged| etcdfsck_repair::verify(staged, &tolerated))) {
                Ok(applied) => report.applied = Some(applied),
                Err(Error::Refused(refusal)) => report.refusal = Some(refusal),
                Err(error) => return Err(error.into()),
            }
        }
        report.conclude(&args, out)
    }

    /// `None` if a record is wanted and has no safe place.
    fn destination(&self) -> anyhow::Result<Option<Destination>> {
        Ok(match &self.args {
            FixArgs { out: Some(out), .. } => Some(Destination::Elsewhere(out.clone())),
            FixArgs { no_undo: true, .. } => Some(Destination::InPlaceWithoutUndo),
            FixArgs { undo_dir: Some(dir), .. } => Some(Destination::InPlace { undo_dir: dir.clone() }),
            // The record being undone is there, so it is a place that lasts.
            _ if self.request.command == "undo" => Some(Destination::InPlace { undo_dir: self.undo_dir() }),
            _ => self.directory.default_undo_dir()?.map(|undo_dir| Destination::InPlace { undo_dir }),
        })
    }
}
