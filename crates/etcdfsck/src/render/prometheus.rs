//! An audit in Prometheus's text format. Series are per cluster, not per backup, so their number stays put.

use std::collections::BTreeMap;
use std::io::{self, Write};

use etcdfsck_check::audit::{Audit, Set, Shard, Summary};
use etcdfsck_check::words::defuse;

pub fn write(out: &mut impl Write, audit: &Audit, shard: Option<Shard>, fails: bool) -> io::Result<()> {
    let mut store = label("store", &audit.store);
    store.extend(shard.map(|shard| format!(",shard=\"{}\"", shard.index)));
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, i64)>| {
        writeln!(out, "# HELP etcdfsck_audit_{name} {help}\n# TYPE etcdfsck_audit_{name} gauge")?;
        samples.iter().try_for_each(|(labels, value)| writeln!(out, "etcdfsck_audit_{name}{{{store}{labels}}} {value}"))
    };
    let once = |value: i64| vec![(String::new(), value)];
    let per_set = |value: &dyn Fn(&Set) -> Option<i64>| {
        audit.sets.iter().filter_map(|set| Some((format!(",{}", label("set", &set.path)), value(set)?))).collect()
    };
    let of_best = |value: fn(&Summary) -> Option<i64>| per_set(&|set| value(audit.best_of(set)?.summary.as_ref()?));
    let mut findings = BTreeMap::new();
    for finding in audit.all_findings() {
        let labels = format!(",code=\"{}\",severity=\"{}\"", finding.code.name, finding.severity.name());
        *findings.entry(labels).or_insert(0) += 1 + finding.repeats.cast_signed();
    }

    gauge("success", "1 if the audit exited with status 0.", once((!fails).into()))?;
    gauge("timestamp_seconds", "When the audit began.", once(audit.time.as_second()))?;
    gauge("other_files", "Files that are not backups.", once(audit.other_files.len() as i64))?;
    gauge("findings", "Findings by code.", findings.into_iter().collect())?;
    gauge("backups", "Backups of one cluster.", per_set(&|set| Some(set.backups as i64)))?;
    let mut usable: Vec<(String, i64)> = per_set(&|set| Some(set.usable as i64));
    // An alert needs a sample to fire on. A shard that was given no cluster does not fail.
    if usable.is_empty() && fails {
        usable.push((format!(",{}", label("set", &audit.store)), 0));
    }
    gauge("usable_backups", "Those that would restore.", usable)?;
    gauge("stale", "1 if the newest usable backup is older than --max-age.", per_set(&|set| Some(set.stale.into())))?;
    let newest = per_set(&|set| Some(set.newest.map_or(0, |time| time.as_second())));
    gauge("newest_usable_timestamp_seconds", "When the newest usable backup was taken; 0 without one.", newest)?;
    gauge("best_revision", "The revision of the best backup.", of_best(|summary| Some(summary.revision)))?;
    gauge("best_keys", "Live keys in the best backup.", of_best(|summary| Some(summary.keys?.cast_signed())))
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", defuse(value).replace('\\', "\\\\").replace('"', "\\\""))
}
