//! What a command that writes has planned, refused or done.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anstyle::AnsiColor;
use etcdfsck_check::words::{count, defuse, duration, quote, shell_path, shown_path, size, span};
use etcdfsck_check::{Advice, Command};
use etcdfsck_repair::prune::{Fate, Leftover};
use etcdfsck_repair::{Applied, Loss, Outcome, RefusalKind};

use crate::commands::Exit;
use crate::documents::fix::{OwnFields, PlanDocument};
use crate::fix::FixArgs;
use crate::output::{Format, Output, tell};

/// Of the keys and revision ranges of one loss; JSON and the saved list have them all.
const SHOWN: usize = 20;
const GROUPS_SHOWN: usize = 8;

/// Comes before any write. It begins the headline, which [`show`] or [`failed`] ends.
pub fn begin(out: &mut Output, outcome: &Outcome, will_write: bool) -> io::Result<()> {
    if out.format == Format::Json {
        return Ok(());
    }
    if will_write {
        // The report comes after the write, and a failure or a kill would prevent it.
        for loss in &outcome.losses {
            tell(&format!("accepted loss: {}", loss.message));
            for line in what_is_lost(loss) {
                let _ = writeln!(io::stderr(), "  {line}");
            }
        }
    }
    write!(out, "{}: ", shown_path(&outcome.path))?;
    // If the report cannot be written, nothing must change. On a terminal the progress bar needs the line.
    if will_write && !io::stdout().is_terminal() { out.flush() } else { Ok(()) }
}

pub fn failed(out: &mut Output) -> io::Result<()> {
    if out.format == Format::Json {
        return Ok(());
    }
    writeln!(out, "{}", out.paint(AnsiColor::Red.on_default().bold(), "the write DID NOT FINISH"))
}

/// What was planned, refused or done. Gives the exit status.
pub fn show(out: &mut Output, outcome: &Outcome, own: &OwnFields, args: &FixArgs) -> anyhow::Result<Exit> {
    if out.format == Format::Json {
        out.json(&PlanDocument::new(outcome, own))?;
        return Ok(exit(outcome));
    }
    let (colour, verdict) = verdict(outcome);
    writeln!(out, "{}", out.paint(colour.on_default().bold(), verdict))?;
    show_plan(out, outcome, own)?;
    match &outcome.applied {
        Some(applied) => show_applied(out, outcome, applied, args)?,
        None => show_untouched(out, outcome, "modified")?,
    }
    Ok(exit(outcome))
}

fn verdict(outcome: &Outcome) -> (AnsiColor, String) {
    let (command, is_done) = (&outcome.command, outcome.applied.is_some());
    match outcome.refusal.as_ref().map(|refusal| refusal.kind) {
        Some(RefusalKind::NeedsAcceptLoss) => (AnsiColor::Yellow, format!("{command} LOSES DATA")),
        Some(_) => (AnsiColor::Red, format!("{command} is REFUSED")),
        None if !outcome.has_work => (AnsiColor::Green, format!("nothing for {command} to do")),
        None if is_done => done(outcome),
        None if outcome.losses.is_empty() => (AnsiColor::Green, format!("plan for {command}")),
        None => (AnsiColor::Yellow, format!("plan for {command}, which LOSES DATA")),
    }
}

fn done(Outcome { command, losses, applied, .. }: &Outcome) -> (AnsiColor, String) {
    // A write that was interrupted and is now finished has only the saved list.
    if losses.is_empty() && applied.as_ref().is_none_or(|applied| applied.losses_file.is_none()) {
        (AnsiColor::Green, format!("{command} done"))
    } else {
        (AnsiColor::Yellow, format!("{command} done, WITH LOSSES"))
    }
}

fn show_plan(out: &mut Output, outcome: &Outcome, own: &OwnFields) -> io::Result<()> {
    show_key_counts(out, outcome)?;
    let leftovers = own.leftovers.as_deref().unwrap_or_default();
    for leftover in leftovers {
        show_leftover(out, leftover, &outcome.path)?;
    }
    if !leftovers.is_empty() && !outcome.steps.is_empty() {
        writeln!(out)?;
    }
    show_steps(out, outcome)?;
    let are_on_screen = outcome.applied.is_some() && io::stdout().is_terminal() && io::stderr().is_terminal();
    if !are_on_screen {
        for loss in &outcome.losses {
            show_loss(out, loss)?;
        }
    }
    let rooms = if outcome.applied.is_some() { &[] } else { &outcome.rooms[..] };
    if !outcome.sources.is_empty() || !outcome.notes.is_empty() || !rooms.is_empty() {
        writeln!(out)?;
    }
    for source in &outcome.sources {
        match &source.reason {
            None => writeln!(out, "Used: {}", shown_path(&source.path))?,
            Some(reason) => writeln!(out, "Not used: {}. {}", shown_path(&source.path), defuse(reason))?,
        }
    }
    for note in &outcome.notes {
        writeln!(out, "{}", defuse(note))?;
    }
    for room in rooms.iter().filter(|room| room.free != u64::MAX) {
        let for_undo = if room.for_undo == 0 { String::new() } else { format!(" ({} for undo)", size(room.for_undo)) };
        let (needed, path, free) = (size(room.needed), shown_path(&room.path), size(room.free));
        writeln!(out, "Needs {needed}{for_undo} at {path}, where {free} is free.")?;
    }
    Ok(())
}

/// For `restore` and `backup`, which have no plan to confirm.
pub fn made(out: &mut Output, outcome: &Outcome) -> io::Result<()> {
    let command = &outcome.command;
    let Some((path, made)) = outcome.out.as_ref().zip(outcome.made) else {
        let verdict = if outcome.losses.is_empty() { "is REFUSED" } else { "LOSES DATA" };
        let verdict = out.paint(AnsiColor::Red.on_default().bold(), format!("{command} {verdict}"));
        writeln!(out, "{}: {verdict}", shown_path(&outcome.path))?;
        show_key_counts(out, outcome)?;
        outcome.losses.iter().try_for_each(|loss| show_loss(out, loss))?;
        return show_untouched(out, outcome, "written");
    };
    let (colour, verdict) = done(outcome);
    let verdict = out.paint(colour.on_default().bold(), verdict);
    writeln!(out, "{}: {verdict}; revision {}, {}", shown_path(path), made.revision, count(made.keys, "key"))?;
    show_key_counts(out, outcome)?;
    show_steps(out, outcome)?;
    outcome.losses.iter().try_for_each(|loss| show_loss(out, loss))?;
    outcome.notes.iter().try_for_each(|note| writeln!(out, "\n{}", defuse(note)))?;
    if let Some(record) = outcome.applied.as_ref().and_then(|applied| applied.undo_record.as_deref()) {
        let undo = Command::new(["undo"]).with_path(path).with_option("--undo-dir", record.parent());
        writeln!(out, "\nThe old files are in {}\nTo reverse this:  {}", shown_path(record), undo.with("--apply"))?;
    }
    Ok(())
}

pub fn exit(outcome: &Outcome) -> Exit {
    if outcome.refusal.is_some() { Exit::Problem } else { Exit::Fine }
}

fn show_key_counts(out: &mut Output, outcome: &Outcome) -> io::Result<()> {
    let Some(counts) = &outcome.key_counts else { return Ok(()) };
    let in_doubt = |named: usize| if named == 0 { String::new() } else { format!("; {named} in a loss") };
    let before = count(counts.before, "key");
    let (after, named) = (counts.after, in_doubt(counts.named));
    if outcome.applied.is_some() {
        writeln!(out, "  {before} could be read before, and {after} now{named}")?;
    } else {
        writeln!(out, "  {before} can be read now, and {after} afterwards{named}")?;
    }
    for group in counts.groups.iter().take(GROUPS_SHOWN) {
        let name = if group.prefix.0.is_empty() { "without a prefix".to_owned() } else { quote(&group.prefix.0) };
        writeln!(out, "  {:>7} -> {:<7} {name}{}", group.before, group.after, in_doubt(group.named))?;
    }
    if counts.groups.len() > GROUPS_SHOWN {
        writeln!(out, "  and {}; --format json lists all", count(counts.groups.len() - GROUPS_SHOWN, "more group"))?;
    }
    if outcome.steps.is_empty() { Ok(()) } else { writeln!(out) }
}

fn show_steps(out: &mut Output, outcome: &Outcome) -> io::Result<()> {
    (1..).zip(&outcome.steps).try_for_each(|(number, step)| writeln!(out, "{number:>3}. {}", defuse(step)))
}

fn show_applied(out: &mut Output, outcome: &Outcome, applied: &Applied, args: &FixArgs) -> io::Result<()> {
    write!(out, "\n{}", out.paint(AnsiColor::Green.on_default().bold(), "Done."))?;
    match &args.out {
        Some(new) => {
            writeln!(out, " The result is in {}; {} was not modified.", shown_path(new), shown_path(&outcome.path))?
        }
        None if args.no_undo => writeln!(out, " This cannot be undone.")?,
        None => writeln!(out)?,
    }
    if let Some(path) = &applied.losses_file {
        writeln!(out, "The list of losses is in {}", shown_path(path))?;
    }
    if let Some(record) = &applied.undo_record {
        let on_dir =
            |name| Command::new([name]).with_path(&outcome.path).with_option("--undo-dir", args.undo_dir.as_deref());
        let prune = on_dir("prune").with_option("--wal-dir", args.wal_dir.as_deref()).with("--delete");
        writeln!(out, "The old files are in {}", shown_path(record))?;
        writeln!(out, "To reverse this:  {}", on_dir("undo").with("--apply"))?;
        writeln!(out, "To free that space later:  {}", prune.with_option("--only", Some(record)))?;
    }
    match (&outcome.next, &args.out) {
        (Some(Advice::Run(command)), _) => writeln!(out, "Next:  {command}"),
        _ if outcome.command != "repair" => Ok(()),
        (_, Some(new)) => writeln!(out, "Next: start etcd with this flag:  --data-dir {}", shell_path(new)),
        (_, None) => writeln!(out, "Next: start etcd as usual."),
    }
}

fn show_untouched(out: &mut Output, outcome: &Outcome, participle: &str) -> io::Result<()> {
    writeln!(out)?;
    if let Some(refusal) = &outcome.refusal {
        writeln!(out, "{}", defuse(&refusal.reason))?;
        for advice in &refusal.ways_on {
            writeln!(out, "  - {}", defuse(&advice.to_string()))?;
        }
    }
    writeln!(out, "Nothing was {participle}.")?;
    let label = if outcome.losses.is_empty() { "Next:" } else { "Next, if you accept the loss:" };
    match &outcome.next {
        Some(Advice::Run(command)) => writeln!(out, "{label}  {command}"),
        Some(advice) => writeln!(out, "{label} {advice}"),
        None => Ok(()),
    }
}

fn show_loss(out: &mut Output, loss: &Loss) -> io::Result<()> {
    writeln!(out, "\n{} {}", out.paint(AnsiColor::Red.on_default().bold(), "loss:"), defuse(&loss.message))?;
    what_is_lost(loss).iter().try_for_each(|line| writeln!(out, "  {line}"))
}

fn what_is_lost(loss: &Loss) -> Vec<String> {
    let mut lines = Vec::new();
    for lost in loss.keys.iter().take(SHOWN) {
        let fate = match lost.falls_back_to_revision {
            Some(revision) => format!(" goes back to its value from revision {revision}"),
            None if lost.unchanged => " keeps the value that it has now".to_owned(),
            None => String::new(),
        };
        lines.push(format!("{}{fate}", quote(&lost.key.0)));
    }
    for range in loss.revisions.iter().take(SHOWN) {
        lines.push(match range.last {
            i64::MAX => format!("revision {} and all later ones", range.first),
            last => span("revision", "revisions", range.first, last),
        });
    }
    for (total, noun) in [(loss.keys.len(), "more key"), (loss.revisions.len(), "more range")] {
        if total > SHOWN {
            lines.push(format!("and {}; --format json lists all", count(total - SHOWN, noun)));
        }
    }
    lines
}

fn show_leftover(out: &mut Output, leftover: &Leftover, data_dir: &Path) -> io::Result<()> {
    let mut facts = vec![leftover.origin.to_owned(), size(leftover.size)];
    facts.extend(leftover.age.map(|age| format!("{} old", duration(age))));
    if let Some(data) = &leftover.data {
        facts.extend(data.cluster_id.map(|id| format!("cluster {id}")));
        facts.extend(data.revision.map(|revision| format!("revision {revision}")));
        facts.push(count(data.keys, "key"));
        facts.push(if data.sound { "healthy" } else { "damaged" }.to_owned());
    }
    let fate = if leftover.fate == Fate::Goes { "remove" } else { "keep  " };
    let path = leftover.path.strip_prefix(data_dir).unwrap_or(&leftover.path);
    writeln!(out, "  {fate}    {}", defuse(&path.to_string_lossy()))?;
    writeln!(out, "            {}\n            {}", defuse(&facts.join(", ")), defuse(&leftover.why))
}
