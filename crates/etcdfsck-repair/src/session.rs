//! The flow that every command which changes a directory shares: lock, plan, ask for consent, and write if asked.

use std::path::{Path, PathBuf};

use etcdfsck_check::{Advice, Command};
use etcdfsck_source::manager::Volume;
use etcdfsck_source::{Files, Kind};

use crate::error::{During, Error, Result};
use crate::layout::Layout;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::refusal::RefusalKind;
use crate::verify::verify;
use crate::write::{Destination, Directory, Interrupted, Job, Request, has_journal};
use crate::{files, undo};

/// How a command was called, apart from what it is to do.
#[derive(Clone)]
pub struct Call {
    pub request: Request,
    /// To repeat it with further flags.
    pub command_line: Command,
    pub apply: bool,
    pub accept_loss: bool,
    pub out: Option<PathBuf>,
    pub undo_dir: Option<PathBuf>,
    pub no_undo: bool,
    pub wal_dir: Option<PathBuf>,
}

impl Call {
    pub fn writes(&self) -> bool {
        self.apply || self.out.is_some()
    }

    fn writes_in_place(&self) -> bool {
        self.apply && self.out.is_none()
    }
}

/// A locked directory, waiting for its plan.
pub struct Session {
    pub(crate) directory: Directory,
    call: Call,
    /// As the operator named it.
    name: PathBuf,
    volume: Option<PathBuf>,
    /// What was done about an interrupted write before this one.
    recovered: Option<String>,
}

pub enum Begun {
    Ready(Box<Session>),
    /// An interrupted write is all that this call deals with.
    Ended(Box<Outcome>),
}

/// What a call does about an interrupted write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Recovery {
    /// It has changed nothing yet, and this call will not touch the directory.
    Ignore,
    Show,
    FinishAndGoOn,
    /// That is what was asked for.
    Finish,
}

fn recovery(interrupted: &Interrupted, request: &Request, writes_in_place: bool) -> Recovery {
    if !writes_in_place {
        return if interrupted.is_committed || interrupted.is_fenced { Recovery::Show } else { Recovery::Ignore };
    }
    let is_all = if request.is_undo() {
        // Finishing an undo must not start the next one, nor may dropping a write undo the one before it.
        interrupted.is_committed == interrupted.request.is_undo()
    } else {
        interrupted.is_committed && interrupted.request == *request
    };
    if is_all { Recovery::Finish } else { Recovery::FinishAndGoOn }
}

/// A volume's live directory. The commands that can make one begin at its top.
fn place_on<'v>(volume: &'v Volume, request: &Request) -> Result<&'v Path> {
    match volume.live_dir() {
        Some(dir) => Ok(dir),
        None if ["repair", "restore"].contains(&request.command.as_str()) => Ok(&volume.root),
        None => Err(Error::unusable(&volume.root, "no live member on this volume; run `etcdfsck repair` on it first")),
    }
}

impl Session {
    /// Locks the data directory that `target` stands for: itself, its parent if it is `member`, or a volume's live one.
    pub fn begin(target: Files, call: Call) -> Result<Begun> {
        let name = target.name.clone();
        if !matches!(target.kind, Kind::DataDir | Kind::Empty | Kind::Proxy) || !target.is_in_place() {
            let problem = "not a data directory; if it is a backup, `etcdfsck restore` makes a data directory from it";
            return Err(Error::unusable(&name, problem));
        }
        let dir = match &target.volume {
            Some(volume) => match volume.data.iter().find(|dir| has_journal(&dir.path)) {
                // It may have been stopped before or after it made `state` name that directory.
                Some(unfinished) => &unfinished.path,
                None => place_on(volume, &call.request)?,
            },
            // The name may be that of a distribution's folder around it.
            None if target.root.starts_with(&name) => &target.root,
            None => &name,
        };
        let layout = Layout::new(dir, call.wal_dir.as_deref())?;
        let volume = target.volume.as_ref().map(|volume| files::resolve(&volume.root)).transpose()?;
        drop(target);
        let mut session = Self { directory: Directory::hold(layout)?, call, name, volume, recovered: None };

        let Some(interrupted) = session.directory.interrupted()? else {
            if session.call.writes_in_place() {
                session.directory.recover()?;
            }
            return session.ready();
        };
        let earlier = &interrupted.request.command;
        let step = if interrupted.is_committed {
            format!("Finish the interrupted `{earlier}`.")
        } else {
            format!("Clean up after the interrupted `{earlier}`, which had not changed anything yet.")
        };
        let mut outcome = session.outcome(&mut Plan { steps: vec![step.clone()], ..Plan::default() }, true);
        match recovery(&interrupted, &session.call.request, session.call.writes_in_place()) {
            Recovery::Ignore => return session.ready(),
            Recovery::Show if session.call.out.is_some() => {
                let problem = format!("an earlier `{earlier}` is unfinished; run it again with --apply");
                return Err(Error::unusable(session.layout().data(), problem));
            }
            Recovery::Show => outcome.next = Some(Advice::Run(session.call.command_line.with("--apply"))),
            Recovery::Finish => outcome.applied = Some(session.directory.recover()?),
            Recovery::FinishAndGoOn => {
                session.directory.recover()?;
                session.recovered = Some(step);
                return session.ready();
            }
        }
        Ok(Begun::Ended(outcome.into()))
    }

    fn ready(mut self) -> Result<Begun> {
        if let Some(volume) = self.open_volume()? {
            let layout = Layout::new(place_on(&volume, &self.call.request)?, self.call.wal_dir.as_deref())?;
            if layout.data() != self.layout().data() {
                self.directory.move_to(layout)?;
            }
        }
        Ok(Begun::Ready(self.into()))
    }

    fn open_volume(&self) -> Result<Option<Volume>> {
        match &self.volume {
            Some(root) => Volume::open(root).during("read", root),
            None => Ok(None),
        }
    }

    /// The member as it is under the lock. These files must not be read once the plan has run.
    pub fn open(&self) -> Result<Files> {
        let volume = self.open_volume()?;
        let files = match &volume {
            Some(volume) if volume.live_dir().is_none() => Files::absent(&volume.root),
            _ => self.layout().open()?,
        };
        Ok(Files { name: self.name.clone(), volume, ..files })
    }

    pub fn layout(&self) -> &Layout {
        self.directory.layout()
    }

    /// The call as it can be typed again.
    pub(crate) fn command_line(&self) -> &Command {
        &self.call.command_line
    }

    pub(crate) fn command(&self) -> &str {
        &self.call.request.command
    }

    pub(crate) fn accepts_loss(&self) -> bool {
        self.call.accept_loss
    }

    /// Where undo records are looked for.
    pub fn undo_dir(&self) -> PathBuf {
        self.call.undo_dir.clone().unwrap_or_else(|| self.layout().default_undo_dir())
    }

    pub fn plan_undo(&mut self) -> Result<Plan<'static>> {
        let undo_dir = self.undo_dir();
        undo::plan(&mut self.directory, &undo_dir)
    }

    /// Works out what `plan` takes, and whether anything speaks against it. It writes nothing.
    pub fn prepare<'a>(self, mut plan: Plan<'a>) -> Result<Prepared<'a>> {
        let (call, destination) = (&self.call, self.destination()?);
        let has_changes = !plan.changes.is_empty() || plan.undoing.is_some();
        let has_work = plan.refusal.is_none() && (has_changes || call.out.is_some());
        let mut job = None;
        if has_work {
            let planned = destination.as_ref().unwrap_or(&Destination::InPlaceWithoutUndo);
            let prepared = self.directory.prepare(&mut plan, call.request.clone(), planned)?;
            plan.notes.extend(prepared.notes());
            plan.refusal = prepared.refusal(call.accept_loss);
            job = Some(prepared);
        }
        if has_work && destination.is_none() {
            let dir = self.layout().default_undo_dir();
            let problem = "would be on another file system, which may be gone after this run, and the undo record \
                           holds secrets. Name a permanent directory with --undo-dir, or pass --no-undo";
            if call.apply && plan.refusal.is_none() {
                return Err(Error::unusable(&dir, problem));
            }
            plan.note(format!("{} {problem}.", dir.display()));
        }
        plan.steps.splice(..0, self.recovered.clone());

        let mut outcome = self.outcome(&mut plan, has_work);
        outcome.rooms = job.iter().flat_map(Job::rooms).cloned().collect();
        match &mut outcome.refusal {
            Some(refusal) if refusal.kind == RefusalKind::NeedsAcceptLoss => {
                refusal.ways_on.splice(..0, plan.before_accepting.take());
            }
            Some(_) => job = None,
            None => {}
        }
        if job.is_some() {
            outcome.next = Some(self.to_write(!outcome.losses.is_empty(), destination.is_some()));
        }
        let job = job.filter(|_| call.writes() && outcome.refusal.is_none());
        Ok(Prepared { outcome, job, awaits_leader: plan.awaits_leader, afterwards: plan.afterwards, session: self })
    }

    /// This very call, with what it takes to write.
    fn to_write(&self, has_losses: bool, has_undo_dir: bool) -> Advice {
        let mut command = self.call.command_line.clone();
        if !self.call.writes() {
            command = command.with("--apply");
        }
        if has_losses && !self.call.accept_loss {
            command = command.with("--accept-loss");
        }
        if has_undo_dir {
            return Advice::Run(command);
        }
        let what = "Name a permanent directory for the undo record:".to_owned();
        Advice::Person { what, command: Some(command.with("--undo-dir").with("PATH")) }
    }

    fn outcome(&self, plan: &mut Plan<'_>, has_work: bool) -> Outcome {
        Outcome { has_work, ..Outcome::of(&self.call.request.command, self.layout().data(), plan) }
    }

    /// `None` if a record is wanted and has no safe place.
    fn destination(&self) -> Result<Option<Destination>> {
        let in_place = |undo_dir: &Path| Destination::InPlace { undo_dir: undo_dir.to_owned() };
        Ok(match &self.call {
            Call { out: Some(out), .. } => Some(Destination::Elsewhere(out.clone())),
            Call { no_undo: true, .. } => Some(Destination::InPlaceWithoutUndo),
            Call { undo_dir: Some(dir), .. } => Some(in_place(dir)),
            // The record being undone is there, so it is a place that lasts.
            Call { request, .. } if request.is_undo() => Some(in_place(&self.undo_dir())),
            _ => self.directory.default_undo_dir()?.as_deref().map(in_place),
        })
    }
}

/// A plan that can be shown before anything is written.
pub struct Prepared<'a> {
    pub outcome: Outcome,
    session: Session,
    /// Only if it is to run.
    job: Option<Job<'a>>,
    awaits_leader: bool,
    afterwards: Option<Command>,
}

impl Prepared<'_> {
    pub fn will_write(&self) -> bool {
        self.job.is_some()
    }

    /// Writes, if that was asked for and nothing speaks against it.
    pub fn run(self) -> Result<Outcome> {
        let Self { mut outcome, session: Session { directory, call, .. }, job, awaits_leader, afterwards } = self;
        let Some(job) = job else { return Ok(outcome) };
        outcome.next = None;
        match directory.run(job, call.accept_loss, &|staged| verify(staged, awaits_leader)) {
            Ok(applied) => {
                outcome.applied = Some(applied);
                outcome.next = afterwards.filter(|_| call.out.is_none()).map(Advice::Run);
                outcome.out = call.out;
            }
            Err(Error::Refused(refusal)) => outcome.refusal = Some(refusal),
            Err(error) => return Err(error),
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_write_is_finished_once() {
        use Recovery::*;
        let request = |command: &str| Request::new(command, [command.into()].into_iter());
        for (earlier, is_committed, now, writes_in_place, expected) in [
            ("repair", false, "repair", false, Ignore),
            ("repair", true, "repair", false, Show),
            ("repair", true, "repair", true, Finish),
            ("repair", false, "repair", true, FinishAndGoOn),
            ("repair", true, "shrink", true, FinishAndGoOn),
            ("repair", true, "undo", true, FinishAndGoOn),
            ("repair", false, "undo", true, Finish),
            ("undo", true, "undo", true, Finish),
            ("undo", false, "undo", true, FinishAndGoOn),
        ] {
            let interrupted = Interrupted { request: request(earlier), is_committed, is_fenced: false };
            assert_eq!(recovery(&interrupted, &request(now), writes_in_place), expected, "{earlier} {now}");
        }
    }
}
