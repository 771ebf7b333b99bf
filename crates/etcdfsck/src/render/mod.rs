//! Text for a tired person: verdict, cause, what is at stake, a command to paste.

pub mod audit;
pub mod check;
pub mod cluster;
pub mod compare;
pub mod diff;
pub mod fix;
pub mod prometheus;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use etcdfsck_check::words::defuse;
use etcdfsck_check::{Advice, Finding, Findings, Severity};

use crate::output::Output;

/// How many findings of one code the text shows.
const SHOWN_PER_CODE: usize = 3;

/// The last line of a report.
pub fn advice(out: &mut Output, advice: Option<&Advice>) -> io::Result<()> {
    match advice {
        Some(Advice::Run(command)) if command.is_plan() => {
            writeln!(out, "Next, to see the plan and any loss:  {command}")
        }
        Some(Advice::Run(command)) => writeln!(out, "Next:  {command}"),
        Some(Advice::Person { what, command: None }) => writeln!(out, "Next: {}", defuse(what)),
        Some(Advice::Person { what, command: Some(command) }) => writeln!(out, "Next: {}\n  {command}", defuse(what)),
        None => Ok(()),
    }
}

/// Each finding after a blank line, worst first, with repeats folded.
pub fn findings(out: &mut Output, findings: &Findings) -> io::Result<()> {
    for (position, finding) in findings.iter().enumerate() {
        let is_like = |other: &&Finding| other.code == finding.code && other.severity == finding.severity;
        let shown = 1 + findings[..position].iter().filter(is_like).count();
        if shown > SHOWN_PER_CODE {
            continue;
        }
        let label = out.paint(style(finding.severity), format!("{}[{}]", finding.severity.name(), finding.code.name));
        let file =
            finding.file.as_ref().map(|file| format!(" {}", defuse(&file.to_string_lossy()))).unwrap_or_default();
        let offset = finding.offset.map(|offset| format!(" at byte {offset}")).unwrap_or_default();
        let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
        writeln!(out, "\n{label}{file}{line}{offset}\n  {}.", defuse(&finding.message))?;
        finding.details.iter().try_for_each(|detail| writeln!(out, "  {}", defuse(detail)))?;
        let hidden: u64 = findings[position + 1..].iter().filter(is_like).map(|other| 1 + other.repeats).sum();
        if shown == SHOWN_PER_CODE && hidden > 0 {
            writeln!(out, "  And {hidden} more of this kind.")?;
        }
    }
    Ok(())
}

pub fn style(severity: Severity) -> Style {
    match severity {
        Severity::Error => AnsiColor::Red.on_default().bold(),
        Severity::Warning => AnsiColor::Yellow.on_default().bold(),
        Severity::Note => Style::new().bold(),
    }
}

pub fn table(out: &mut Output, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| defuse(cell)).collect::<Vec<_>>()));
    table.lines().try_for_each(|line| writeln!(out, " {}", line.trim_end()))
}
