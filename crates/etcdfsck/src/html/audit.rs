//! The page of `audit`.

use std::io::{self, Write};

use etcdfsck_check::Severity;
use etcdfsck_check::audit::{Audit, Backup, Set};
use etcdfsck_check::words::{count, duration, size};
use jiff::Timestamp;

use crate::html::charts::{legend, percent};
use crate::html::{Text, facts, findings, page, verdict};
use crate::output::Output;
use crate::render;

/// A longer table starts folded.
const OPEN_ROWS: usize = 30;

pub fn write(out: &mut Output, audit: &Audit) -> io::Result<()> {
    page(out, "audit", &audit.store, |out| {
        let (colour, headline) = render::audit::verdict(audit);
        let usable = audit.targets.iter().filter(|backup| backup.usable).count();
        verdict(
            out,
            colour,
            &audit.store,
            headline,
            Some(format!("{usable} of {} usable", count(audit.targets.len(), "backup"))),
        )?;
        findings(out, &render::audit::worth_telling(audit))?;
        audit.sets.iter().try_for_each(|set| cluster(out, audit, set))
    })
}

fn cluster(out: &mut Output, audit: &Audit, set: &Set) -> io::Result<()> {
    writeln!(out, "<h2>Backups over time <code>{}</code></h2>", Text(&set.path))?;
    let best = audit.best_of(set);
    let keys: Vec<_> = set.encryption_keys.iter().map(String::as_str).collect();
    facts(
        out,
        [
            ("Usable", Some(format!("{} of {}", set.usable, set.backups))),
            ("Best", Some(best.map_or("none".into(), |best| best.key.clone()))),
            ("Its age", best.map(|best| duration(best.time.duration_until(audit.time).as_secs()))),
            ("Its revision", best.and_then(|best| best.summary.as_ref()).map(|summary| summary.revision.to_string())),
            ("Encryption keys that it needs", (!keys.is_empty()).then(|| keys.join(", "))),
        ],
    )?;
    let backups: Vec<_> = audit.backups_of(set).collect();
    chart(out, set, &backups)?;
    let open = if backups.len() <= OPEN_ROWS { " open" } else { "" };
    write!(out, r#"<details{open}><summary>{}</summary><div class="scroll"><table>"#, count(backups.len(), "backup"))?;
    writeln!(out, "<tr><th>Taken (UTC)<th>Backup<th>Size<th>Revision<th>Keys<th>Verdict")?;
    for backup in backups.iter().rev() {
        let summary = backup.summary.as_ref();
        let revision = summary.map_or("-".into(), |summary| summary.revision.to_string());
        let keys = summary.and_then(|summary| summary.keys).map_or("-".into(), |keys| keys.to_string());
        write!(
            out,
            "<tr><td>{}<td><code>{}</code><td>{}<td>{revision}<td>{keys}",
            minute(backup.time),
            Text(&backup.key),
            size(backup.size)
        )?;
        writeln!(
            out,
            r#"<td><i class="{}"></i>{}"#,
            class(backup, set),
            Text(render::audit::row_verdict(backup, set))
        )?;
    }
    writeln!(out, "</table></div></details>")
}

/// A column for each backup, at its time and as high as its size, so that gaps and collapses show.
fn chart(out: &mut Output, set: &Set, backups: &[&Backup]) -> io::Result<()> {
    let times = || backups.iter().map(|backup| backup.time);
    let Some((start, end)) = times().min().zip(times().max()) else { return Ok(()) };
    let largest = backups.iter().map(|backup| backup.size).max().unwrap_or(0);
    let since_start = |time: Timestamp| start.duration_until(time).as_secs().unsigned_abs();
    let width = (500 / backups.len()).clamp(2, 12);
    write!(out, r#"<figure><p class="axis"><span>{}</span></p><div class="columns"><div>"#, size(largest))?;
    // Those that need attention go on top.
    let mut layered = backups.to_vec();
    layered.sort_by_key(|backup| class(backup, set) != "solid");
    for backup in layered {
        let (left, height) = (percent(since_start(backup.time), since_start(end)), percent(backup.size, largest));
        let title = format!(
            "{}, {}, {}: {}",
            backup.key,
            minute(backup.time),
            size(backup.size),
            render::audit::row_verdict(backup, set)
        );
        write!(
            out,
            r#"<i class="{}" style="left:{left};height:{height};width:{width}px" title="{}"></i>"#,
            class(backup, set),
            Text(title)
        )?;
    }
    writeln!(out, r#"</div></div><p class="axis"><span>{}</span><span>{}</span></p>"#, minute(start), minute(end))?;
    legend(
        out,
        &[("best", "best"), ("solid", "usable"), ("doubtful", "usable, with a warning"), ("damaged", "not usable")],
    )?;
    writeln!(out, "</figure>")
}

fn class(backup: &Backup, set: &Set) -> &'static str {
    match backup.usable {
        false => "damaged",
        true if set.best.as_ref() == Some(&backup.path) => "best",
        true if backup.findings.worst() >= Some(Severity::Warning) => "doubtful",
        true => "solid",
    }
}

fn minute(time: Timestamp) -> String {
    time.strftime("%F %R").to_string()
}
