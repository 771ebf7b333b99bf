//! Prometheus's text format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use etcdfsck_check::audit::{Audit, Set, Shard, Summary};
use etcdfsck_check::catalogue::cluster::MEMBER_UNREACHABLE;
use etcdfsck_check::words::{defuse, without_logins};
use etcdfsck_check::{Finding, Report, Restart};
use etcdfsck_source::Kind;
use jiff::Timestamp;

/// The labels, each after a comma, and the value.
type Sample = (String, i64);

/// `scope` keeps the series of two runs on one host apart.
pub fn check(out: &mut impl Write, reports: &[Report], scope: &str, fails: bool) -> io::Result<()> {
    let scope = label("scope", scope);
    let mut gauge = |name: &str, help: &str, samples| gauge(out, &format!("check_{name}"), help, &scope, samples);
    let of_target = |report: &Report| {
        let name = report.member.as_ref().and_then(|member| member.name.as_deref()).unwrap_or_default();
        format!(",{},{}", label("target", &without_logins(&report.path.to_string_lossy())), label("member", name))
    };
    let per_target = |value: fn(&Report) -> Option<i64>| {
        let samples = reports.iter().filter_map(|report| Some((of_target(report), value(report)?)));
        // A target that is named twice must not give two equal series.
        Vec::from_iter(BTreeMap::from_iter(samples))
    };
    let findings = reports.iter().flat_map(|report| count_by_code(&of_target(report), report.findings.iter()));

    gauge("success", "1 if the check exited with status 0.", once((!fails).into()))?;
    gauge("timestamp_seconds", "When the check ended.", once(Timestamp::now().as_second()))?;
    gauge("findings", "Findings by code.", Vec::from_iter(BTreeMap::from_iter(findings)))?;
    let damaged = |report: &Report| (!report.findings.has(&MEMBER_UNREACHABLE)).then(|| report.is_damaged().into());
    gauge("damaged", "1 if stored data is wrong or missing.", per_target(damaged))?;
    let restarts =
        |report: &Report| (report.kind == Kind::DataDir).then_some((report.restart == Restart::Starts).into());
    gauge("restarts", "1 if etcd will start on the directory, and serve the right data.", per_target(restarts))?;
    gauge("revision", "The newest revision.", per_target(|it| Some(it.backend?.revision)))?;
    gauge(
        "backend_bytes",
        "The size of the db, which counts against the quota.",
        per_target(|it| Some(it.backend?.size.cast_signed())),
    )?;
    gauge("live_values", "Values that are current.", per_target(|it| Some(it.coverage?.live_values as i64)))?;
    gauge(
        "verified_values",
        "Current values that match a second copy.",
        per_target(|it| Some(it.coverage?.verified as i64)),
    )?;
    Ok(())
}

/// Series are per cluster, not per backup, so their number stays put.
pub fn audit(out: &mut impl Write, audit: &Audit, shard: Option<Shard>, fails: bool) -> io::Result<()> {
    let mut store = label("store", &audit.store);
    store.extend(shard.map(|shard| format!(",shard=\"{}\"", shard.index)));
    let mut gauge = |name: &str, help: &str, samples| gauge(out, &format!("audit_{name}"), help, &store, samples);
    let per_set = |value: &dyn Fn(&Set) -> Option<i64>| {
        audit.sets.iter().filter_map(|set| Some((format!(",{}", label("set", &set.path)), value(set)?))).collect()
    };
    let of_best = |value: fn(&Summary) -> Option<i64>| per_set(&|set| value(audit.best_of(set)?.summary.as_ref()?));

    gauge("success", "1 if the audit exited with status 0.", once((!fails).into()))?;
    gauge("timestamp_seconds", "When the audit began.", once(audit.time.as_second()))?;
    gauge("other_files", "Files that are not backups.", once(audit.other_files.len() as i64))?;
    gauge("findings", "Findings by code.", count_by_code("", audit.all_findings()))?;
    gauge("backups", "Backups of one cluster.", per_set(&|set| Some(set.backups as i64)))?;
    let mut usable: Vec<Sample> = per_set(&|set| Some(set.usable as i64));
    // An alert needs a sample to fire on. A shard that was given no cluster does not fail.
    if usable.is_empty() && fails {
        usable.push((format!(",{}", label("set", &audit.store)), 0));
    }
    gauge("usable_backups", "Backups that can be restored.", usable)?;
    gauge("stale", "1 if the newest usable backup is older than --max-age.", per_set(&|set| Some(set.stale.into())))?;
    let newest = per_set(&|set| Some(set.newest.map_or(0, |time| time.as_second())));
    gauge("newest_usable_timestamp_seconds", "When the newest usable backup was taken; 0 without one.", newest)?;
    gauge("best_revision", "The revision of the best backup.", of_best(|summary| Some(summary.revision)))?;
    gauge("best_keys", "Live keys in the best backup.", of_best(|summary| Some(summary.keys?.cast_signed())))
}

fn gauge(out: &mut impl Write, name: &str, help: &str, shared: &str, samples: Vec<Sample>) -> io::Result<()> {
    writeln!(out, "# HELP etcdfsck_{name} {help}\n# TYPE etcdfsck_{name} gauge")?;
    samples.iter().try_for_each(|(labels, value)| writeln!(out, "etcdfsck_{name}{{{shared}{labels}}} {value}"))
}

fn once(value: i64) -> Vec<Sample> {
    vec![(String::new(), value)]
}

fn count_by_code<'f>(labels: &str, findings: impl Iterator<Item = &'f Finding>) -> Vec<Sample> {
    let mut counts = BTreeMap::new();
    for finding in findings {
        let labels = format!("{labels},code=\"{}\",severity=\"{}\"", finding.code.name, finding.severity.name());
        *counts.entry(labels).or_insert(0) += 1 + finding.repeats.cast_signed();
    }
    counts.into_iter().collect()
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", defuse(value).replace('\\', "\\\\").replace('"', "\\\""))
}
