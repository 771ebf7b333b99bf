//! Reports and findings as text for a tired person: verdict, cause, what is at stake, a command to paste.

pub mod audit;
pub mod diff;
pub mod fix;
pub mod outcome;
pub mod prometheus;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use etcdfsck_check::catalogue::{REPAIR, backend, config};
use etcdfsck_check::words::{count, defuse, shell_path};
use etcdfsck_check::{Coverage, Finding, Findings, Report, Restart, Severity};
use etcdfsck_source::Kind;

use crate::output::Output;

/// How many findings of one code the text shows.
const SHOWN_PER_CODE: usize = 3;

/// The commands that a finding's advice names without their directory.
const TAKE_THE_DIRECTORY: [&str; 6] =
    ["repair", "prune", "shrink", "member solo", "member readdress", "member reconcile"];

/// `wal_dir` and `from` are what `check` was given, and go into the next command.
pub fn report(out: &mut Output, report: &Report, wal_dir: Option<&Path>, from: &[PathBuf]) -> io::Result<()> {
    let (colour, verdict) = verdict(report);
    let verdict = out.paint(colour.on_default().bold(), verdict);
    let message = match (report.restart, &report.restart_message) {
        (Restart::Refuses, Some(message)) => format!(" (it will log \"{message}\")"),
        (_, Some(message)) => format!(" ({message})"),
        (_, None) => String::new(),
    };
    writeln!(out, "{}: {verdict}{}", defuse(&report.path.to_string_lossy()), defuse(&message))?;
    summary(out, report)?;
    findings(out, &report.findings)?;

    writeln!(out, "\n{}Nothing was modified.", report.coverage.map(coverage).unwrap_or_default())?;
    let Some(worst) = report.findings.first().filter(|worst| worst.severity > Severity::Note) else {
        return quorum_needed(out, report);
    };
    let wal_dir = wal_dir.map(|path| format!(" --wal-dir {}", shell_path(path))).unwrap_or_default();
    let dir = shell_path(&report.path) + &wal_dir;
    match (worst.next_step == REPAIR, report.kind) {
        (true, Kind::DataDir) => {
            let from: String = from.iter().map(|path| format!(" --from {}", shell_path(path))).collect();
            writeln!(out, "Next, to see the plan and any loss:  etcdfsck repair {dir}{from}")
        }
        (false, Kind::DataDir) => writeln!(out, "Next: {}", with_directory(&defuse(&worst.next_step), &dir)),
        (true, Kind::Backup) => writeln!(out, "Next: use another backup."),
        _ => writeln!(out, "Next: {}", defuse(&worst.next_step)),
    }
}

/// Makes the commands in a piece of advice ready to paste.
fn with_directory(advice: &str, dir: &str) -> String {
    let complete = |part: &str| {
        let rest = |command: &&str| {
            let rest = part.strip_prefix("etcdfsck ")?.strip_prefix(command)?;
            (rest.is_empty() || rest.starts_with(" --")).then(|| format!("etcdfsck {command} {dir}{rest}"))
        };
        TAKE_THE_DIRECTORY.iter().find_map(rest).unwrap_or_else(|| part.to_owned())
    };
    advice.split('`').map(complete).collect::<Vec<_>>().join("`")
}

/// "Will start" alone would mislead the operator of a last survivor.
fn quorum_needed(out: &mut Output, report: &Report) -> io::Result<()> {
    let voters = report.member.as_ref().map_or(0, |member| member.voters);
    if report.kind != Kind::DataDir || voters < 2 {
        return Ok(());
    }
    writeln!(
        out,
        "It serves only while {} of its {voters} voters run. If too many are gone for good, see `etcdfsck member --help`.",
        voters / 2 + 1
    )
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

pub fn verdict(report: &Report) -> (AnsiColor, String) {
    match verdict_on_damage(report) {
        // A sound member that refuses writes is no all-clear.
        (AnsiColor::Green, text) if report.findings.has(&backend::ALARM_ACTIVE) => {
            (AnsiColor::Yellow, format!("{text}, but an ALARM is raised"))
        }
        verdict => verdict,
    }
}

fn verdict_on_damage(report: &Report) -> (AnsiColor, String) {
    let is_damaged = report.findings.has_errors();
    let series = report.assumed_version.rsplit_once('.').map_or(&*report.assumed_version, |(series, _)| series);
    let noun = match report.kind {
        Kind::Backup => "backup",
        Kind::Db => "backend",
        Kind::Endpoint => "running member",
        Kind::Wal => "log",
        Kind::Snap => "snapshot",
        _ => {
            return match report.restart {
                Restart::Starts if is_only_misconfigured(report) => {
                    (AnsiColor::Red, format!("no damage found, but etcd {series} is MISCONFIGURED"))
                }
                Restart::Starts if is_damaged => {
                    (AnsiColor::Red, format!("etcd {series} will start, but there is DAMAGE"))
                }
                Restart::Starts => (AnsiColor::Green, format!("no damage found; etcd {series} will start")),
                Restart::WrongData => (AnsiColor::Red, format!("etcd {series} will start with WRONG DATA")),
                Restart::Refuses => (AnsiColor::Red, format!("etcd {series} WILL NOT START")),
                Restart::Unknown if is_damaged => (AnsiColor::Red, "DAMAGE found".to_owned()),
                Restart::Unknown => {
                    (AnsiColor::Yellow, format!("no damage found; cannot say whether etcd {series} will start"))
                }
            };
        }
    };
    if is_damaged {
        (AnsiColor::Red, format!("this {noun} is DAMAGED"))
    } else {
        (AnsiColor::Green, format!("no damage found in this {noun}"))
    }
}

fn is_only_misconfigured(report: &Report) -> bool {
    let mut errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
    report.findings.has_errors() && errors.all(|finding| config::is_about_settings(finding.code))
}

fn summary(out: &mut Output, report: &Report) -> io::Result<()> {
    let mut facts = Vec::new();
    if let Some(member) = &report.member {
        facts.push(member.name.as_ref().map_or_else(
            || format!("member {}", member.id),
            |name| format!("member {} ({})", defuse(name), member.id),
        ));
        facts.extend(match (member.sole_voter, member.voters) {
            (true, _) => Some("sole voter".to_owned()),
            (_, 0) => None,
            (_, voters) => Some(format!("cluster of {}", count(voters, "voter"))),
        });
        facts.extend((member.v2_keys > 0).then(|| count(member.v2_keys, "v2 key")));
    }
    if let Some(backend) = &report.backend {
        facts.push(format!("revision {}, {}", backend.revision, count(backend.keys, "key")));
    }
    if !facts.is_empty() {
        writeln!(out, "  {}", facts.join(", "))?;
    }
    let Some(log) = &report.log else { return Ok(()) };
    let applied = report.backend.map(|backend| ("applied", backend.consistent_index));
    let mut indexes = applied.into_iter().chain([("commit", log.commit_index), ("last", log.last_index)]);
    write!(out, "  log   snapshot {}", log.snapshot_index)?;
    indexes.try_fold(log.snapshot_index, |before, (name, index)| {
        write!(out, " {} {name} {index}", if before <= index { "<=" } else { ">" }).map(|()| index)
    })?;
    writeln!(out)
}

fn coverage(Coverage { live_values, verified, unverified }: Coverage) -> String {
    match unverified {
        _ if live_values == 0 => String::new(),
        0 => format!("Verified {verified} of {} against a second copy. ", count(live_values, "live value")),
        _ => format!(
            "Verified {verified} of {} against a second copy; {unverified} unverified. ",
            count(live_values, "live value")
        ),
    }
}

pub fn table(out: &mut Output, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| defuse(cell)).collect::<Vec<_>>()));
    table.lines().try_for_each(|line| writeln!(out, " {}", line.trim_end()))
}
