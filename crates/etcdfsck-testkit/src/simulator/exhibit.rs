//! Lays a case out for a person to look into.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::case::{Case, Scene};
use super::evidence::Evidence;
use super::history::{Change, History, Record};

/// Writes the case into `dir`, with `command.sh`, `expected.tsv` and `history.tsv`. Gives the text of the first.
pub fn lay_out(case: &Case<'_>, dir: &Path) -> Result<String> {
    let scene = case.write(&std::path::absolute(dir)?)?;
    let evidence = Evidence::gather(case, &scene)?;
    let command = command(case, &scene, &evidence)?;
    fs::write(dir.join("command.sh"), &command)?;
    fs::write(dir.join("expected.tsv"), expected_keys(&case.life.history, &evidence)?)?;
    fs::write(dir.join("history.tsv"), changes(&case.life.history, &evidence)?)?;
    Ok(command)
}

fn command(case: &Case<'_>, scene: &Scene, evidence: &Evidence) -> Result<String> {
    let revision_in = |state: usize| case.life.history.steps[..state].last().map_or(1, |step| step.revision);
    let (oldest, newest) = (revision_in(*evidence.states.start()), revision_in(*evidence.states.end()));
    let mut text = format!("# {case}\n# {}\n", case.life.describe());
    writeln!(text, "# Before the damage: {}", case.frozen().display())?;
    writeln!(text, "# The state at any revision from {oldest} to {newest} is right; expected.tsv has the last.")?;
    write!(text, r#""${{ETCDFSCK:-etcdfsck}}" repair '{}'"#, scene.data_dir.display())?;
    for source in &scene.sources {
        write!(text, " --from '{}'", source.display())?;
    }
    writeln!(text, r#" "$@""#)?;
    Ok(text)
}

fn expected_keys(history: &History, evidence: &Evidence) -> Result<String> {
    let mut text = "key\trevision\tversion\tlease\tuid\tin backend\tin log or source\n".to_owned();
    for (key, timeline) in &history.keys {
        let Some(row) = timeline.after(*evidence.states.end()) else { continue };
        let stamps = row.stamps;
        write!(text, "{key}\t{}\t{}\t{:x}\t{}", stamps.mod_revision, stamps.version, stamps.lease, row.value)?;
        writeln!(text, "\t{}\t{}", evidence.backend.holds(key, row.value), evidence.copies.holds(key, row.value))?;
    }
    Ok(text)
}

fn changes(history: &History, evidence: &Evidence) -> Result<String> {
    let mut text = "revision\tindex\tin log\tchange\n".to_owned();
    for (number, step) in history.steps[..*evidence.states.end()].iter().enumerate() {
        for change in &step.changes {
            let what = match change {
                Change::Put { key, value, lease: 0 } => format!("put {key} {value}"),
                Change::Put { key, value, lease } => format!("put {key} {value} {}", Record::Lease(*lease)),
                Change::Delete { key } => format!("delete {key}"),
                Change::Set { record, content } => format!("set {record} {content}"),
                Change::Remove { record } => format!("remove {record}"),
            };
            writeln!(text, "{}\t{}\t{}\t{what}", step.revision, step.index, evidence.logged.contains(&number))?;
        }
    }
    Ok(text)
}
