//! The report of `check --cluster`: the verdict, each member, and what was not seen.

use std::io::{self, Write};

use anstyle::AnsiColor;
use etcdfsck_check::catalogue::{Code, backend, cluster as codes, migration};
use etcdfsck_check::cluster::Survey;
use etcdfsck_check::words::{count, defuse};
use etcdfsck_check::{Finding, Report, Severity};

use crate::output::Output;

pub fn show(out: &mut Output, survey: &Survey, reports: &[Report]) -> io::Result<()> {
    let (colour, verdict) = verdict(survey, reports);
    writeln!(out, "{}", out.paint(colour.on_default().bold(), verdict))?;
    for report in reports {
        writeln!(out)?;
        super::check::body(out, report)?;
    }
    writeln!(out)?;
    match survey.common_revision {
        Some(revision) => writeln!(out, "Compared all values up to revision {revision}.")?,
        None if survey.read == 1 => writeln!(out, "No second member was read, so no value was compared.")?,
        None => writeln!(out, "Not all members could be compared at one revision.")?,
    }
    let coverage = reports.iter().filter_map(|report| report.coverage).max_by_key(|coverage| coverage.unverified);
    if let Some(sentence) = coverage.and_then(super::check::coverage) {
        writeln!(out, "{sentence}")?;
    }
    writeln!(out, "Nothing was modified.")?;
    writeln!(out, "Not checked: the WAL and .snap files. For those, run `etcdfsck check` on each host.")?;
    if survey.common_revision.is_some() && !survey.leases_compared {
        writeln!(out, "Not compared: leases, because the members were not read at the same WAL entry.")?;
    }
    if !survey.quota_unknown.is_empty() {
        writeln!(out, "Not checked: the quota of {}.", defuse(&survey.quota_unknown.join(", ")))?;
    }
    // A member that is wrong comes before one that is only away.
    let urgency = |report: &&Report| (report.findings.worst(), is_wrong(report));
    let Some(first) = reports.iter().rev().max_by_key(urgency) else { return Ok(()) };
    if first.advice().is_some() {
        writeln!(out, "For {}:", name(first))?;
    }
    super::advice(out, first.advice().as_ref())
}

fn is_wrong(report: &Report) -> bool {
    report.is_damaged() || report.findings.has(&codes::MEMBER_DIVERGED)
}

fn name(report: &Report) -> String {
    let name = report.member.as_ref().and_then(|member| member.name.clone());
    defuse(&name.unwrap_or_else(|| report.path.to_string_lossy().into_owned())).to_string()
}

/// All that is wrong, worst first.
fn verdict(survey: &Survey, reports: &[Report]) -> (AnsiColor, String) {
    let those = |test: &dyn Fn(&Report) -> bool| Vec::from_iter(reports.iter().filter(|it| test(it)).map(name));
    let with = |code: &Code| those(&|report| report.findings.has(code));
    let problems = [
        ("DAMAGE in", those(&Report::is_damaged)),
        ("DIVERGED:", with(&codes::MEMBER_DIVERGED)),
        ("different peer URLs on", with(&codes::MEMBERS_DISAGREE)),
        ("NO LEADER on", with(&migration::NO_LEADER)),
        ("COULD NOT READ", with(&codes::MEMBER_UNREACHABLE)),
        ("an ALARM is raised on", with(&backend::ALARM_ACTIVE)),
        (
            "the API server CANNOT READ some objects on",
            those(&|it| it.findings.iter().any(Finding::is_unreadable_object)),
        ),
        ("near the QUOTA:", with(&codes::QUOTA_NEAR)),
        ("compared only in part:", with(&codes::MEMBER_UNCOMPARED)),
    ];
    let problems = problems.iter().filter(|(_, names)| !names.is_empty());
    let problems = Vec::from_iter(problems.map(|(problem, names)| format!("{problem} {}", names.join(", "))));
    let worst = reports.iter().filter_map(|report| report.findings.worst()).max();
    let text = match worst {
        _ if !problems.is_empty() => problems.join("; "),
        Some(Severity::Error) => "it needs ATTENTION".to_owned(),
        _ if survey.members == 1 => "no damage found".to_owned(),
        _ => "no damage found, and all agree".to_owned(),
    };
    let colour = match worst {
        Some(Severity::Error) => AnsiColor::Red,
        _ if !problems.is_empty() => AnsiColor::Yellow,
        _ => AnsiColor::Green,
    };
    (colour, format!("Cluster of {}: {text}", count(survey.members, "member")))
}
