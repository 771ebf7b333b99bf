//! An audit for people: the verdict, a table for each cluster, the findings, and the backup to restore.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstyle::AnsiColor;
use etcdfsck_check::audit::{Audit, Backup, BackupKind, Set};
use etcdfsck_check::catalogue::backend::BACKUP_NO_CHECKSUM;
use etcdfsck_check::catalogue::store::UNREADABLE;
use etcdfsck_check::words::{count, defuse, duration, shell_path, size};
use etcdfsck_check::{Finding, Findings, Severity};

use crate::output::Output;
use crate::render;
use crate::render::table::{Fold, Table};

/// Of the backups about which there is nothing to say, a table shows only the newest.
const QUIET_ROWS: usize = 25;
const OTHER_FILES_SHOWN: usize = 20;

pub fn write(out: &mut Output, audit: &Audit) -> io::Result<()> {
    let usable = audit.targets.iter().filter(|backup| backup.usable).count();
    let (colour, verdict) = verdict(audit);
    let verdict = out.paint(colour.on_default().bold(), verdict);
    writeln!(out, "{}: {verdict}; {usable} of {} usable", defuse(&audit.store), count(audit.targets.len(), "backup"))?;
    for set in &audit.sets {
        if audit.sets.len() > 1 {
            write!(out, "\n{}: {} of {} usable", defuse(&set.path), set.usable, set.backups)?;
        }
        table(out, audit, set)?;
    }
    render::findings(out, &worth_telling(audit))?;
    other_files(out, audit)?;
    writeln!(out)?;
    for set in &audit.sets {
        let Some(best) = audit.best_of(set) else { continue };
        let age = duration(best.time.duration_until(audit.time).as_secs());
        let revision = best.summary.as_ref().map_or(0, |summary| summary.revision);
        let path = shell_path(Path::new(&best.path));
        let flag = if best.findings.has(&BACKUP_NO_CHECKSUM) { " --skip-hash-check" } else { "" };
        writeln!(out, "Best, {age} old, revision {revision}:  etcdfsck restore {path} --out DIR{flag}")?;
        if !set.encryption_keys.is_empty() {
            let names = set.encryption_keys.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
            writeln!(out, "  The API server will need these encryption keys: {}", defuse(&names))?;
        }
    }
    Ok(())
}

pub fn verdict(audit: &Audit) -> (AnsiColor, &'static str) {
    let is_damaged =
        |backup: &Backup| !backup.usable && backup.findings.has_errors() && !backup.findings.has(&UNREADABLE);
    let is_unreadable = |backup: &Backup| backup.findings.iter().any(Finding::is_unreadable_object);
    let has_unreadable = audit.targets.iter().any(is_unreadable);
    match audit.worst() {
        _ if has_unreadable && audit.best.is_none() => {
            (AnsiColor::Red, "NO BACKUP that the API server can read completely")
        }
        Some(Severity::Error) if audit.best.is_none() => (AnsiColor::Red, "NO USABLE BACKUP"),
        _ if has_unreadable => (AnsiColor::Red, "the API server CANNOT READ some objects in these backups"),
        _ if audit.sets.iter().any(|set| set.usable == 0) => (AnsiColor::Red, "a cluster has NO USABLE BACKUP"),
        _ if audit.sets.iter().any(|set| set.stale) => (AnsiColor::Red, "the newest usable backup is STALE"),
        _ if audit.targets.iter().any(is_damaged) => (AnsiColor::Red, "DAMAGE found"),
        Some(Severity::Error) => (AnsiColor::Red, "the store needs ATTENTION"),
        Some(Severity::Warning) => (AnsiColor::Yellow, "no damage found, but there are warnings"),
        _ => (AnsiColor::Green, "no damage found"),
    }
}

fn table(out: &mut Output, audit: &Audit, set: &Set) -> io::Result<()> {
    let is_quiet =
        |backup: &&Backup| backup.findings.worst() < Some(Severity::Warning) && set.best.as_ref() != Some(&backup.path);
    let hidden = audit.backups_of(set).filter(is_quiet).count().saturating_sub(QUIET_ROWS);
    let mut to_hide = 0..hidden;
    let mut table = Table::new(["TAKEN (UTC)", "BACKUP", "SIZE", "REVISION", "KEYS", "VERDICT"]);
    table.numbers = 2..5;
    table.when_too_wide = Fold::MoveBelow(1);
    for backup in audit.backups_of(set).filter(|backup| !is_quiet(backup) || to_hide.next().is_none()) {
        let summary = backup.summary.as_ref();
        let name = backup.path.strip_prefix(&set.path).map_or(&*backup.key, |name| name.trim_start_matches('/'));
        table.add_row([
            backup.time.strftime("%F %T").to_string(),
            if name.is_empty() { "." } else { name }.to_owned(),
            size(backup.size),
            summary.map_or("-".into(), |summary| summary.revision.to_string()),
            summary.and_then(|summary| summary.keys).map_or("-".into(), |keys| keys.to_string()),
            row_verdict(backup, set),
        ]);
    }
    writeln!(out)?;
    if set.backups > 0 {
        table.write(out)?;
    }
    if hidden > 0 {
        writeln!(out, " And {} with nothing to report; --format json lists all.", count(hidden, "older backup"))?;
    }
    Ok(())
}

pub fn row_verdict(backup: &Backup, set: &Set) -> String {
    let word = match backup.usable {
        true if set.best.as_ref() == Some(&backup.path) => "BEST",
        true if backup.kind == BackupKind::Delta => "usable with its chain",
        true => "usable",
        false => "NOT USABLE",
    };
    let telling = backup.findings.iter().filter(|finding| finding.severity > Severity::Note || !backup.usable);
    let mut codes: Vec<_> = telling.map(|finding| finding.code.name).collect();
    codes.dedup();
    if codes.is_empty() { word.to_owned() } else { format!("{word}: {}", codes[..codes.len().min(3)].join(", ")) }
}

/// The store's findings, and for each backup the first of each code. `check` on the backup has the rest.
pub fn worth_telling(audit: &Audit) -> Findings {
    let mut findings = audit.findings.clone();
    for backup in &audit.targets {
        let mut own: Vec<_> = backup.findings.iter().filter(|finding| finding.severity > Severity::Note).collect();
        own.dedup_by_key(|finding| finding.code);
        let file = Some(PathBuf::from(if backup.key.is_empty() { &backup.path } else { &backup.key }));
        // An offset counts from the start of the unpacked file.
        let offset = |finding: &Finding| {
            finding.offset.filter(|_| backup.kind == BackupKind::Backup && backup.containers.is_empty())
        };
        findings.extend(own.into_iter().map(|own| Finding { file: file.clone(), offset: offset(own), ..own.clone() }));
    }
    findings
}

fn other_files(out: &mut Output, audit: &Audit) -> io::Result<()> {
    let others: Vec<_> = audit.other_files.iter().filter(|file| !file.expected).collect();
    if !others.is_empty() {
        writeln!(out, "\nNot backups:")?;
    }
    for file in others.iter().take(OTHER_FILES_SHOWN) {
        writeln!(out, "  {} ({})", defuse(&file.path), file.description)?;
    }
    if others.len() > OTHER_FILES_SHOWN {
        writeln!(out, "  and {} more; --format json lists all", others.len() - OTHER_FILES_SHOWN)?;
    }
    Ok(())
}
