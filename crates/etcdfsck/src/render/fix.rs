//! A plan and its outcome, as text and as JSON.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anstyle::AnsiColor;
use etcdfsck_check::words::{count, defuse, quote, shell_path, shell_word, shown_path, size, span};
use etcdfsck_repair::{Applied, Loss, Plan, Refusal, RefusalKind, Room};

use crate::commands::Exit;
use crate::documents::fix::{Common, OwnFields, PlanDocument, Refused};
use crate::fix::FixArgs;
use crate::output::{Format, Output};

/// Of the keys and revision ranges of one loss; JSON and the saved list have them all.
const SHOWN: usize = 20;

pub struct Report {
    command: String,
    data_dir: PathBuf,
    steps: Vec<String>,
    notes: Vec<String>,
    losses: Vec<Loss>,
    pub refusal: Option<Refusal>,
    pub has_work: bool,
    pub rooms: Vec<Room>,
    pub lacks_undo_dir: bool,
    pub applied: Option<Applied>,
    pub listing: Vec<String>,
    pub json: OwnFields,
}

impl Report {
    pub fn new(command: &str, data_dir: &Path, plan: Plan) -> Self {
        let Plan { steps, notes, losses, refusal, .. } = plan;
        Self {
            command: command.to_owned(),
            data_dir: data_dir.to_owned(),
            steps,
            notes,
            losses,
            refusal,
            has_work: true,
            rooms: Vec::new(),
            lacks_undo_dir: false,
            applied: None,
            listing: Vec::new(),
            json: OwnFields::default(),
        }
    }

    /// The part that is printed before anything is written.
    pub fn show_plan(&self, out: &mut Output) -> anyhow::Result<()> {
        if out.format == Format::Json {
            return Ok(());
        }
        let command = &self.command;
        let (colour, verdict) = match self.refusal.as_ref().map(|refusal| refusal.kind) {
            Some(RefusalKind::NeedsAcceptLoss) => (AnsiColor::Yellow, format!("{command} LOSES DATA")),
            Some(_) => (AnsiColor::Red, format!("{command} is REFUSED")),
            None if !self.has_work => (AnsiColor::Green, format!("nothing for {command} to do")),
            None if self.losses.is_empty() => (AnsiColor::Green, format!("plan for {command}")),
            None => (AnsiColor::Yellow, format!("plan for {command}, which LOSES DATA")),
        };
        writeln!(out, "{}: {}", shown_path(&self.data_dir), out.paint(colour.on_default().bold(), verdict))?;
        for line in &self.listing {
            writeln!(out, "  {}", defuse(line))?;
        }
        if !self.listing.is_empty() && !self.steps.is_empty() {
            writeln!(out)?;
        }
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(out, "{number:>3}. {}", defuse(step))?;
        }
        for loss in &self.losses {
            show_loss(loss, out)?;
        }
        if !self.notes.is_empty() || !self.rooms.is_empty() {
            writeln!(out)?;
        }
        for note in &self.notes {
            writeln!(out, "{}", defuse(note))?;
        }
        for room in self.rooms.iter().filter(|room| room.free != u64::MAX) {
            let for_undo =
                if room.for_undo == 0 { String::new() } else { format!(" ({} for undo)", size(room.for_undo)) };
            writeln!(
                out,
                "Needs {}{for_undo} at {}, where {} is free.",
                size(room.needed),
                shown_path(&room.path),
                size(room.free)
            )?;
        }
        Ok(())
    }

    pub fn conclude(self, args: &FixArgs, out: &mut Output) -> anyhow::Result<Exit> {
        let exit = if self.refusal.is_some() { Exit::Problem } else { Exit::Fine };
        match (out.format, &self.applied) {
            (Format::Json, _) => out.json(&self.document(args))?,
            (_, Some(applied)) => self.show_applied(applied, args, out)?,
            (_, None) => self.show_untouched(args, out)?,
        }
        Ok(exit)
    }

    fn show_applied(&self, applied: &Applied, args: &FixArgs, out: &mut Output) -> anyhow::Result<()> {
        write!(out, "\n{}", out.paint(AnsiColor::Green.on_default().bold(), "Done."))?;
        match &args.out {
            Some(new) => writeln!(
                out,
                " The result is in {}; {} was not modified.",
                shown_path(new),
                shown_path(&self.data_dir)
            )?,
            None if args.no_undo => writeln!(out, " This cannot be undone.")?,
            None => writeln!(out)?,
        }
        if let Some(path) = &applied.losses_file {
            writeln!(out, "The list of losses is in {}", shown_path(path))?;
        }
        if let Some(record) = &applied.undo_record {
            writeln!(out, "The old files are in {}", shown_path(record))?;
            let flag = args.undo_dir.as_ref().map(|dir| format!(" --undo-dir {}", shell_path(dir))).unwrap_or_default();
            let dir = shell_path(&self.data_dir) + &flag;
            writeln!(out, "To reverse this:  etcdfsck undo {dir} --apply")?;
            let wal_dir =
                args.wal_dir.as_ref().map(|dir| format!(" --wal-dir {}", shell_path(dir))).unwrap_or_default();
            writeln!(
                out,
                "To free their room later:  etcdfsck prune {dir}{wal_dir} --delete --only {}",
                shell_path(record)
            )?;
        }
        if self.command == "repair" {
            let place = args.out.as_ref().map(|new| format!(" with --data-dir {}", shell_path(new)));
            writeln!(out, "Next: start etcd{}", place.as_deref().unwrap_or(" as usual."))?;
        }
        Ok(())
    }

    fn show_untouched(&self, args: &FixArgs, out: &mut Output) -> anyhow::Result<()> {
        writeln!(out)?;
        if let Some(refusal) = &self.refusal {
            writeln!(out, "{}", defuse(&refusal.reason))?;
            for step in &refusal.safe_steps {
                writeln!(out, "  - {}", defuse(step))?;
            }
        }
        writeln!(out, "Nothing was modified.")?;
        let may_go_on = self.refusal.as_ref().is_none_or(|refusal| refusal.kind == RefusalKind::NeedsAcceptLoss);
        if self.has_work && may_go_on {
            let label = if self.losses.is_empty() { "Next:" } else { "Next, if you accept the loss:" };
            writeln!(out, "{label}  {}", self.next_command(args))?;
        }
        Ok(())
    }

    /// This very command line, with what it takes to write.
    fn next_command(&self, args: &FixArgs) -> String {
        let given: Vec<OsString> = std::env::args_os().skip(1).collect();
        let mut words: Vec<String> = given.iter().map(|word| shell_word(word.as_encoded_bytes())).collect();
        let flags = [
            (!args.writes(), "--apply"),
            (!self.losses.is_empty() && !args.accept_loss, "--accept-loss"),
            (self.lacks_undo_dir, "--undo-dir PATH"),
        ];
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, flags.iter().filter(|(is_needed, _)| *is_needed).map(|(_, flag)| (*flag).to_owned()));
        format!("etcdfsck {}", words.join(" "))
    }

    fn document(&self, args: &FixArgs) -> PlanDocument<'_> {
        let applied = self.applied.as_ref();
        PlanDocument {
            common: Common {
                command: &self.command,
                path: self.data_dir.clone(),
                steps: &self.steps,
                notes: &self.notes,
                losses: &self.losses,
                refused: Refused::by(self.refusal.as_ref()),
                applied: applied.is_some(),
                out: applied.and(args.out.clone()),
                undo: applied.and_then(|applied| applied.undo_record.clone()),
            },
            room: &self.rooms,
            losses_file: applied.and_then(|applied| applied.losses_file.clone()),
            own: &self.json,
        }
    }
}

fn show_loss(loss: &Loss, out: &mut Output) -> anyhow::Result<()> {
    writeln!(out, "\n{} {}", out.paint(AnsiColor::Red.on_default().bold(), "loss:"), defuse(&loss.message))?;
    for lost in loss.keys.iter().take(SHOWN) {
        let fate = lost.falls_back_to.map(|revision| format!(" falls back to its value of revision {revision}"));
        writeln!(out, "  {}{}", quote(&lost.key), fate.unwrap_or_default())?;
    }
    for range in loss.revisions.iter().take(SHOWN) {
        writeln!(out, "  {}", span("revision", "revisions", range.first, range.last))?;
    }
    for (total, noun) in [(loss.keys.len(), "more key"), (loss.revisions.len(), "more range")] {
        if total > SHOWN {
            writeln!(out, "  and {}; --format json lists all", count(total - SHOWN, noun))?;
        }
    }
    Ok(())
}
