//! Text for a tired person: verdict, cause, what is at stake, a command to paste.

pub mod audit;
pub mod check;
pub mod cluster;
pub mod compare;
pub mod diff;
pub mod fix;
pub mod prometheus;
pub mod table;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use etcdfsck_check::words::defuse;
use etcdfsck_check::{Advice, Finding, Findings, Severity};
use textwrap::core::display_width;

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
        Some(Advice::Person { what, command: Some(command) }) => {
            writeln!(out, "Next: {}", defuse(what))?;
            out.command(command)
        }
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
        let place = format!("{file}{line}{offset}");
        let is_too_long = out.width().is_some_and(|width| display_width(&label) + display_width(&place) > width);
        let line_break = if is_too_long { "\n " } else { "" };
        writeln!(out, "\n{label}{line_break}{place}\n  {}.", defuse(&finding.message))?;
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
