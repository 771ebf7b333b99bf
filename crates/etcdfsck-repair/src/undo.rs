//! Plans the reversal of the last write. The ordinary writer carries it out.

use std::path::{Component, Path, PathBuf};

use etcdfsck_model::Member;

use crate::error::{Error, Result};
use crate::files::{self, contents, tree};
use crate::layout::{Layout, Place};
use crate::loss::{Loss, LossKind};
use crate::plan::{Change, Plan, Undoing, Voters};
use crate::record::{self, Record};
use crate::refusal::{Refusal, RefusalKind};
use crate::write::Directory;

/// Reverses the newest record of this directory in `undo_dir`; the plan is empty if there is none.
pub(crate) fn plan(directory: &mut Directory, undo_dir: &Path) -> Result<Plan<'static>> {
    let resolved = files::resolve(undo_dir)?;
    let is_own_dir = resolved == directory.layout().default_undo_dir();
    for (_, dir) in record::list(&resolved)?.into_iter().rev() {
        let Some(record) = Record::open(&dir)? else {
            return Ok(damaged(&dir, "its index fails its checksum"));
        };
        if is_own_dir || record.is_of(&dir, directory.layout()) {
            directory.remember_wal_of(&record.layout)?;
            let mut plan = reverse(directory.layout(), dir, relocated(record, directory.layout())?)?;
            if is_own_dir && let Some(undoing) = &mut plan.undoing {
                undoing.spare_dirs.push(resolved);
            }
            return Ok(plan);
        }
    }
    let mut plan = Plan::default();
    plan.note(format!(
        "{} has no record of a write to this directory. If the write used --undo-dir, give it here too.",
        undo_dir.display()
    ));
    Ok(plan)
}

fn relocated(mut record: Record, layout: &Layout) -> Result<Record> {
    let originals = record.saved.iter_mut().map(|saved| &mut saved.original);
    let mut paths = originals.chain(record.after.iter_mut().map(|after| &mut after.path)).chain(&mut record.new_dirs);
    paths.try_for_each(|path| layout.relocate(path, &record.layout))?;
    Ok(record)
}

fn damaged(dir: &Path, problem: &str) -> Plan<'static> {
    let reason = format!("The undo record {} is damaged: {problem}.", dir.display());
    Plan::refused(Refusal::new(RefusalKind::Unrepairable, reason))
}

fn reverse(layout: &Layout, dir: PathBuf, record: Record) -> Result<Plan<'static>> {
    for saved in &record.saved {
        let is_inside = saved.copy.components().all(|component| matches!(component, Component::Normal(_)));
        if !is_inside || !tree::matches(&dir.join(&*saved.copy), &saved.entries)? {
            return Ok(damaged(&dir, &format!("{} has changed since it was saved", saved.copy.display())));
        }
    }
    let shown = |path: &Path| path.strip_prefix(layout.data()).unwrap_or(path).display().to_string();
    let mut plan = Plan { voters: record.voters, ..Plan::default() };
    plan.step(format!("Reverse the `{}` of {}, from {}.", record.command, record.when(), dir.display()));

    let written = written_since(layout, &record)?;
    let has_run = written.iter().any(|path| layout.is_read_by_etcd(path));
    if has_run && (record.voters == Voters::Several || has_peers_now(layout)?) {
        plan.refusal = Some(voter_has_run(&record));
        return Ok(plan);
    }
    if !written.is_empty() {
        let names = written.iter().map(|path| shown(path)).collect::<Vec<_>>().join(", ");
        plan.losses.push(Loss::new(
            LossKind::LaterWrites,
            if has_run {
                format!("etcd has run since then, and everything that it wrote is dropped. Changed: {names}.")
            } else {
                format!("These files have changed since then, and are overwritten: {names}.")
            },
        ));
    }

    let mut extra: Vec<PathBuf> = record.after.iter().map(|after| after.path.to_path_buf()).collect();
    if has_run {
        extra.extend(layout.member_files()?);
        extra.sort();
        extra.dedup();
    }
    for target in extra {
        if record.saved.iter().all(|saved| *saved.original != *target) && files::exists(&target)? {
            plan.step(format!("Remove {}.", shown(&target)));
            plan.remove(Place::Other(target));
        }
    }
    for saved in record.saved {
        let target = saved.original.to_path_buf();
        let left = record.after.iter().find(|after| after.path == saved.original);
        let is_as_saved = left.is_none_or(|after| after.file.is_some() && after.file == saved.digest());
        if is_as_saved && !written.contains(&target) && !has_run {
            continue;
        }
        if files::status(&target)?.is_some_and(|status| status.is_dir() || saved.digest().is_none())
            && !layout.is_member_file(&target)
        {
            let reason = format!("{} exists again, and would be overwritten.", target.display());
            plan.refusal = Some(
                Refusal::new(RefusalKind::Unrepairable, reason)
                    .instead("Move it away, then run `etcdfsck undo` again."),
            );
            return Ok(plan);
        }
        plan.step(format!("Put back {}.", shown(&target)));
        plan.changes.push(Change::PutBack { target, saved: dir.join(&*saved.copy), entries: saved.entries });
    }
    let spare_dirs = record.new_dirs.into_iter().map(|dir| dir.0).collect();
    plan.undoing = Some(Undoing { record: dir, spare_dirs });
    Ok(plan)
}

/// The paths that are no longer as the write left them.
fn written_since(layout: &Layout, record: &Record) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for after in &record.after {
        let is_as_left = match (files::status(&after.path)?, after.file) {
            (None, None) => true,
            (Some(status), Some(digest)) => {
                status.is_file() && status.len() == digest.length && contents::digest(&after.path)? == digest
            }
            _ => false,
        };
        if !is_as_left {
            written.push(after.path.to_path_buf());
        }
    }
    if record.whole_member {
        let is_new =
            |path: &PathBuf| layout.is_read_by_etcd(path) && record.after.iter().all(|after| *after.path != **path);
        written.extend(layout.member_files()?.into_iter().filter(is_new));
    }
    Ok(written)
}

/// A sole voter may have been joined by others since.
fn has_peers_now(layout: &Layout) -> Result<bool> {
    let files = layout.open().map_err(|error| Error::unusable(layout.data(), error.to_string()))?;
    let member = Member::read(&files);
    Ok(!member.is_sole_voter() && !member.membership().members.is_empty())
}

fn voter_has_run(record: &Record) -> Refusal {
    let reason = format!(
        "This member may be one of several voting members, and it has run since the `{}`. An undo would make it lose \
         votes and entries that it has acknowledged. The whole cluster could then lose committed writes.",
        record.command
    );
    Refusal::new(RefusalKind::UnsafeForCluster, reason)
        .instead(
            "To discard this member's state, remove it with `etcdctl member remove` and add it again with an empty \
             directory.",
        )
        .instead("To read the old data, give the record's `old` directory to `etcdfsck keys` or `etcdfsck get`.")
}
