//! The page of `check`.

use std::io::{self, Write};

use etcdfsck_check::words::size;
use etcdfsck_check::{Report, Restart};

use super::{charts, facts, findings, page, verdict};
use crate::output::Output;
use crate::render;

pub fn write(out: &mut Output, reports: &[Report]) -> io::Result<()> {
    let paths: Vec<_> = reports.iter().map(|report| report.path.to_string_lossy()).collect();
    page(out, "check", &paths.join(", "), |out| reports.iter().try_for_each(|report| target(out, report)))
}

fn target(out: &mut Output, report: &Report) -> io::Result<()> {
    let (colour, headline) = render::check::verdict(report);
    let remark = report.restart_message.as_ref().map(|message| match report.restart {
        Restart::Refuses => format!("It will log “{message}”"),
        _ => message.clone(),
    });
    verdict(out, colour, &report.path.to_string_lossy(), &headline, remark)?;
    let (member, backend) = (report.member.as_ref(), report.backend);
    findings(out, &report.findings)?;
    writeln!(out, "<h2>Details</h2>")?;
    facts(
        out,
        [
            ("Member", member.and_then(|member| member.name.clone())),
            ("Member ID", member.map(|member| member.id.to_string())),
            ("Cluster ID", member.map(|member| member.cluster_id.to_string())),
            ("Voting members", member.map(|member| member.voters.to_string())),
            ("Checked for", Some(format!("etcd {}", report.assumed_version))),
            ("Revision", backend.map(|backend| backend.revision.to_string())),
            ("Keys", backend.map(|backend| backend.keys.to_string())),
            ("v2 keys", member.filter(|member| member.v2_keys > 0).map(|member| member.v2_keys.to_string())),
            ("db size", backend.map(|backend| size(backend.size))),
        ],
    )?;
    if let Some(coverage) = report.coverage.and_then(render::check::coverage) {
        writeln!(out, "<p>{coverage} {}</p>", render::check::on_unverified(report).unwrap_or_default())?;
    }
    if let Some(log) = &report.log {
        charts::timeline(out, &report.timeline, log, backend.map(|backend| backend.consistent_index))?;
    }
    report.page_map.iter().try_for_each(|map| charts::page_map(out, map))
}
