//! The result of `compare`: the verdict, a table, each member's findings, and the best survivor.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use etcdfsck_check::Report;
use etcdfsck_check::catalogue::{cluster as codes, directory, migration};
use etcdfsck_check::cluster::{Comparison, Standing, Step, describe_coverage};
use etcdfsck_check::words::{count, defuse};

use super::table::Table;
use crate::output::Output;

pub fn show(out: &mut Output, comparison: &Comparison) -> io::Result<()> {
    let reports = &comparison.reports;
    let (colour, verdict) = verdict(reports);
    writeln!(out, "{}", out.paint(colour.on_default().bold(), verdict))?;
    let mut table = Table::new(["", "member", "cluster", "term", "applied", "commit", "last", "revision", "compacted"]);
    for (report, standing) in reports.iter().zip(&comparison.standings) {
        table.add_row(row(report, standing));
    }
    table.write(out)?;
    for report in reports.iter().filter(|report| !report.findings.is_empty()) {
        let heading = out.paint(Style::new().bold().underline(), defuse(&report.path.to_string_lossy()));
        write!(out, "\n{heading}")?;
        super::findings(out, &report.findings)?;
    }
    writeln!(out)?;
    let best = comparison.best.as_ref().and_then(|(best, why)| Some((&reports.get(*best)?.path, why)));
    if let Some((path, why)) = best {
        writeln!(out, "Best survivor: {}, because {}.", defuse(&path.to_string_lossy()), defuse(why))?;
    }
    if let Some(coverage) = &comparison.coverage {
        writeln!(out, "{}.", describe_coverage(coverage))?;
    }
    writeln!(out, "Nothing was modified.")?;
    let steps = comparison.steps();
    if steps.is_empty() {
        return super::advice(out, comparison.advice().as_ref());
    }
    writeln!(out, "Next, run these one after the other. Each shows its plan and any loss. Add --apply to apply it.")?;
    let is_spread = steps.iter().any(|step| step.host.is_some());
    for Step { host, stop_first, command } in steps {
        let first = if stop_first { ", after you stop etcd there" } else { "" };
        if is_spread || stop_first {
            writeln!(out, "On {}{first}:", defuse(host.unwrap_or("this host")))?;
        }
        out.command(&command)?;
    }
    Ok(())
}

fn verdict(reports: &[Report]) -> (AnsiColor, String) {
    let has = |code| reports.iter().any(|report| report.findings.has(code));
    let damaged = reports.iter().filter(|report| report.is_damaged()).count();
    let members = count(reports.len(), "member");
    if has(&codes::CLUSTER_DIFFERS) {
        (AnsiColor::Red, "These are members of DIFFERENT CLUSTERS".to_owned())
    } else if has(&codes::HISTORY_FORKED) {
        (AnsiColor::Red, "These members share a cluster ID but have DIFFERENT HISTORIES".to_owned())
    } else if has(&codes::MEMBER_DIVERGED) {
        (AnsiColor::Red, "These members have DIVERGED".to_owned())
    } else if damaged > 0 {
        (AnsiColor::Red, format!("There is DAMAGE in {damaged} of {members}"))
    } else if has(&migration::NO_LEADER) {
        (AnsiColor::Red, format!("No damage found, but not all of the {members} have a LEADER"))
    } else if reports.iter().any(|report| report.findings.has_errors()) {
        let problem = if has(&directory::MEMBER_UNKNOWN) { "are still MEMBERS" } else { "can START" };
        (AnsiColor::Red, format!("No damage found, but not all of the {} {problem}", reports.len()))
    } else if has(&codes::MEMBER_UNCOMPARED) {
        (AnsiColor::Yellow, format!("The {members} agree as far as they can be compared"))
    } else if has(&codes::MEMBER_LAGS) {
        (AnsiColor::Green, format!("The {members} agree, but some are behind"))
    } else {
        (AnsiColor::Green, format!("The {members} agree"))
    }
}

fn row(report: &Report, standing: &Standing) -> Vec<String> {
    let Standing { term, consistent_index, commit_index, last_index, revision, compact_revision, .. } = standing;
    let name = standing.name.clone().or(standing.member_id.map(|id| id.to_string())).unwrap_or_else(|| "-".to_owned());
    let from_log = |number: &u64| if report.log.is_some() { number.to_string() } else { "-".to_owned() };
    vec![
        report.path.to_string_lossy().into_owned(),
        if standing.learner { format!("{name} (learner)") } else { name },
        standing.cluster_id.map_or_else(|| "-".to_owned(), |id| id.to_string()),
        from_log(term),
        consistent_index.to_string(),
        from_log(commit_index),
        from_log(last_index),
        revision.to_string(),
        compact_revision.to_string(),
    ]
}
