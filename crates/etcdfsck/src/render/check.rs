//! The report of `check`.

use std::io::{self, Write};

use anstyle::AnsiColor;
use etcdfsck_check::catalogue::{Concern, backend, cluster, migration, store};
use etcdfsck_check::words::{count, defuse};
use etcdfsck_check::{Coverage, Finding, Readability, Report, Restart};
use etcdfsck_source::Kind;

use crate::output::Output;

pub fn report(out: &mut Output, report: &Report) -> io::Result<()> {
    body(out, report)?;
    writeln!(out)?;
    if let Some(sentence) = report.coverage.and_then(coverage) {
        writeln!(out, "{sentence}")?;
    }
    if let Some(sentence) = on_unverified(report) {
        writeln!(out, "{sentence}")?;
    }
    writeln!(out, "Nothing was modified.")?;
    match report.advice() {
        None => quorum_needed(out, report),
        advice => super::advice(out, advice.as_ref()),
    }
}

/// The verdict, the facts and the findings.
pub(super) fn body(out: &mut Output, report: &Report) -> io::Result<()> {
    let (colour, verdict) = verdict(report);
    let verdict = out.paint(colour.on_default().bold(), verdict);
    let message = match (report.restart, &report.restart_message) {
        (Restart::Refuses, Some(message)) => format!(" (it will log \"{message}\")"),
        (_, Some(message)) => format!(" ({message})"),
        (_, None) => String::new(),
    };
    writeln!(out, "{}: {verdict}{}", defuse(&report.path.to_string_lossy()), defuse(&message))?;
    summary(out, report)?;
    if report.running && report.kind == Kind::DataDir {
        writeln!(out, "  etcd is running on it; the verdict is for its next start")?;
    }
    if let Some(Readability { objects, unreadable, untried }) = report.kubernetes {
        let read = objects - unreadable - untried;
        write!(out, "  the API server can read {read} of {}", count(objects, "object"))?;
        writeln!(
            out,
            "{}",
            if untried > 0 { format!("; {untried} need a KMS and were not tested") } else { String::new() }
        )?;
    }
    super::findings(out, &report.findings)
}

/// "Will start" alone would mislead the operator of a last survivor.
fn quorum_needed(out: &mut Output, report: &Report) -> io::Result<()> {
    let voters = report.member.as_ref().map_or(0, |member| member.voters);
    if report.kind != Kind::DataDir || report.running || voters < 2 {
        return Ok(());
    }
    writeln!(
        out,
        "The cluster works only while {} of its {voters} voting members run. \
         If too many are lost permanently, see `etcdfsck member --help`.",
        voters / 2 + 1
    )
}

pub fn verdict(report: &Report) -> (AnsiColor, String) {
    let (mut colour, mut text) = verdict_on_damage(report);
    // A sound member that refuses writes is no all-clear.
    if colour == AnsiColor::Green && report.findings.has(&backend::ALARM_ACTIVE) {
        (colour, text) = (AnsiColor::Yellow, format!("{text}, but an ALARM is raised"));
    }
    if colour != AnsiColor::Red && report.kind == Kind::DataDir && report.findings.has(&store::RESTORE_PENDING) {
        (colour, text) = (AnsiColor::Yellow, format!("{text}, but etcd-manager WILL RESTORE a backup over it"));
    }
    match report.kubernetes.map_or(0, |objects| objects.unreadable) {
        0 => (colour, text),
        unreadable => (AnsiColor::Red, format!("{text}; the API server CANNOT READ {}", count(unreadable, "object"))),
    }
}

fn errors_for_etcd(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.is_error() && !finding.is_unreadable_object())
}

fn verdict_on_damage(report: &Report) -> (AnsiColor, String) {
    let has_errors = errors_for_etcd(report).next().is_some();
    let series = report.assumed_version.rsplit_once('.').map_or(&*report.assumed_version, |(series, _)| series);
    let noun = match report.kind {
        Kind::Backup => "backup",
        Kind::Db => "db",
        Kind::Endpoint => "running member",
        Kind::Wal => "WAL",
        Kind::Snap => "snapshot",
        _ => {
            return match report.restart {
                Restart::Starts if has_errors => (AnsiColor::Red, starts_with_errors(report, series)),
                Restart::Starts => (AnsiColor::Green, format!("no damage found; etcd {series} will start")),
                Restart::WrongData => (AnsiColor::Red, format!("etcd {series} will start with WRONG DATA")),
                Restart::Refuses => (AnsiColor::Red, format!("etcd {series} WILL NOT START")),
                Restart::Unknown if has_errors => (AnsiColor::Red, "DAMAGE found".to_owned()),
                Restart::Unknown => {
                    (AnsiColor::Yellow, format!("no damage found; cannot say whether etcd {series} will start"))
                }
            };
        }
    };
    if report.findings.has(&cluster::MEMBER_UNREACHABLE) {
        (AnsiColor::Red, "this member COULD NOT BE READ".to_owned())
    } else if report.is_damaged() {
        (AnsiColor::Red, format!("this {noun} is DAMAGED"))
    } else if report.findings.has(&cluster::MEMBER_DIVERGED) {
        (AnsiColor::Red, format!("this {noun} DIFFERS from others"))
    } else if report.findings.has(&migration::NO_LEADER) {
        (AnsiColor::Red, format!("no damage found, but this {noun} has NO LEADER"))
    } else if report.findings.iter().any(is_unusable) {
        (AnsiColor::Red, format!("no damage found, but etcd {series} CANNOT USE this {noun} as it is"))
    } else if report.findings.iter().any(|finding| finding.concern() == Concern::Version) {
        (AnsiColor::Yellow, format!("no damage found in this {noun}; cannot say whether etcd {series} will start"))
    } else {
        (AnsiColor::Green, format!("no damage found in this {noun}"))
    }
}

fn is_unusable(finding: &Finding) -> bool {
    finding.is_error() && matches!(finding.concern(), Concern::Fit | Concern::Version)
}

fn starts_with_errors(report: &Report, series: &str) -> String {
    let concerns: Vec<Concern> = errors_for_etcd(report).map(Finding::concern).collect();
    if concerns.iter().all(|concern| *concern == Concern::Setup) {
        format!("no damage found, but etcd {series} is MISCONFIGURED")
    } else if report.is_damaged() {
        format!("etcd {series} will start, but there is DAMAGE")
    } else if concerns.contains(&Concern::Loss) {
        format!("etcd {series} will start, but DATA IS MISSING")
    } else if concerns.contains(&Concern::Store) {
        "no damage found, but etcd-manager's next start puts the data OUT OF SERVICE".to_owned()
    } else if report.findings.iter().any(|it| it.is_error() && it.code == &migration::MANAGER_DISAGREES) {
        "no damage found, but these volumes are NOT ONE CLUSTER".to_owned()
    } else {
        format!("etcd {series} will start, but there is DAMAGE")
    }
}

fn summary(out: &mut Output, report: &Report) -> io::Result<()> {
    if let Some(member) = &report.member {
        match &member.name {
            Some(name) => write!(out, "  member {} ({})", defuse(name), member.id)?,
            None => write!(out, "  member {}", member.id)?,
        }
        match member.voters {
            _ if member.sole_voter => writeln!(out, ", the only voting member")?,
            0 => writeln!(out)?,
            voters => writeln!(out, ", cluster of {}", count(voters, "voting member"))?,
        }
    }
    let mut facts = Vec::new();
    if let Some(salvageable) = &report.salvageable {
        facts.push(format!("revision {}, {} can be recovered", salvageable.revision, count(salvageable.keys, "key")));
    } else if let Some(backend) = &report.backend {
        facts.push(format!("revision {}, {}", backend.revision, count(backend.keys, "key")));
    }
    if let Some(member) = report.member.as_ref().filter(|member| member.v2_keys > 0) {
        facts.push(count(member.v2_keys, "v2 key"));
    }
    // The commit index is left out: etcd saves it late, so on a healthy member it can be below the applied one.
    if let Some(log) = &report.log {
        let applied = report.backend.map(|backend| format!(", db up to entry {}", backend.consistent_index));
        facts.push(format!("WAL up to entry {}{}", log.last_index, applied.unwrap_or_default()));
    }
    if facts.is_empty() { Ok(()) } else { writeln!(out, "  {}", facts.join("; ")) }
}

/// `None` if there are no values.
pub fn coverage(Coverage { live_values, verified, unverified }: Coverage) -> Option<String> {
    let values = count(live_values, "value");
    if live_values == 0 {
        None
    } else if unverified == 0 {
        Some(format!("Verified {verified} of {values} against a second copy."))
    } else if verified == 0 {
        Some(format!("There is no second copy here to compare with: {values} unverified."))
    } else {
        Some(format!("Verified {verified} of {values} against a second copy; {unverified} unverified."))
    }
}

/// Why unverified values are no cause for alarm, and how to verify them.
pub fn on_unverified(report: &Report) -> Option<&'static str> {
    let has_useless_source = report.findings.iter().any(|finding| finding.concern() == Concern::Source);
    if report.findings.has_errors() || has_useless_source || report.coverage?.unverified == 0 {
        return None;
    }
    Some(match report.kind {
        Kind::Endpoint => "That is normal for one endpoint. To compare it with the other members, add --cluster.",
        Kind::Backup | Kind::Db => {
            "That is normal for a single file. To verify more, add --from with a member or a backup."
        }
        _ => {
            "That is normal: the WAL keeps only recent writes. To verify more, add --from with a recent backup or another member."
        }
    })
}
