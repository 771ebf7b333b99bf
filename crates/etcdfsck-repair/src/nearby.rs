//! Finds the member's own copies around its directory, and offers them to a plan that loses data or is refused.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcdfsck_check::{Advice, Diagnosis, LogOwner, Rows, Source};
use etcdfsck_model::Tie;
use etcdfsck_source::Files;

use crate::files;
use crate::layout::Layout;
use crate::plan::Plan;
use crate::prune::Nature;
use crate::prune::find::{self, entries, holds_member, is_named_as_copy, name_of};
use crate::session::Session;

/// Each copy takes a full check, and a folder of backups can hold thousands.
const MOST_OFFERED: usize = 5;
const MOST_OPENED: usize = 40;
const MOST_LISTED: usize = 20_000;
/// `backups/CLUSTER/TIME/etcd.backup.gz` of etcd-manager, or `PREFIX/v1/Backup-TIME/Full-…` of Gardener.
const DEEPEST: usize = 4;

/// Beside the data directory: k3s's and RKE2's, Gardener's local store, and what operators call theirs.
const BESIDE: &[&str] = &["snapshots", "default.bkp", "backup", "backups", "etcd-backup", "etcd-backups"];
/// A distribution's data directory, and where it keeps backups under the same root.
const UNDER_ROOT: &[(&str, &str)] = &[
    ("var/lib/etcd", "var/lib/etcd-auto-backup"),
    ("var/lib/etcd", "etc/kubernetes/cluster-backup"),
    ("var/lib/etcd", "home/core/assets/backup"),
    ("var/lib/etcd", "opt/rke/etcd-snapshots"),
    ("var/lib/etcd", "var/lib/etcd.snapshot"),
    ("bitnami/etcd/data", "snapshots"),
];

/// Makes the same command with `--from` the first advice. It opens nothing unless a copy could help.
pub fn offer(session: &Session, diagnosis: &Diagnosis<'_>, plan: &mut Plan<'_>) {
    let is_stopped = plan.refusal.is_some() || (!plan.losses.is_empty() && !session.accepts_loss());
    let has_bad_source =
        diagnosis.sources.iter().any(|it| it.rows == Rows::FailedChecksum || it.tie == Some(Tie::Broken));
    if !is_stopped || diagnosis.damage().is_none() || diagnosis.split.is_some() || has_bad_source {
        return;
    }
    let copies = vetted(diagnosis, session, candidates(session.layout(), &session.undo_dir()));
    if copies.is_empty() {
        return;
    }
    let mut command = session.command_line().clone();
    for path in &copies {
        command = command.with("--from").with_path(path);
    }
    let what = "First try the copies of this member that were found nearby:".to_owned();
    let advice = Advice::Person { what, command: Some(command) };
    match &mut plan.refusal {
        Some(refusal) => refusal.ways_on.insert(0, advice),
        None => plan.before_accepting = Some(advice),
    }
}

/// Those of this history, with the highest revision first.
fn vetted(diagnosis: &Diagnosis<'_>, session: &Session, candidates: Vec<PathBuf>) -> Vec<PathBuf> {
    let given: Vec<_> = diagnosis.sources.iter().filter_map(|source| files::resolve(source.path()).ok()).collect();
    // `etcdctl backup` makes its IDs up. `repair` takes such a copy's rows, and `member` takes nothing of it.
    let refuses_other_clusters = session.command() != "repair";
    let mut found = Vec::new();
    for path in candidates.into_iter().filter(|path| !given.contains(path)).take(MOST_OPENED) {
        let Ok(files) = Files::open(&path, None) else { continue };
        // What lies unpacked in the directory itself is used unasked.
        if path.starts_with(session.layout().data()) && files.unpacked.is_none() {
            continue;
        }
        for source in Source::vet_all(&diagnosis.member, std::slice::from_ref(&files)) {
            let is_refused = refuses_other_clusters && source.log == LogOwner::OtherCluster;
            if can_help(&source, diagnosis) && !is_refused && source.is_copy_of(&diagnosis.member) {
                found.push((Reverse(source.member().served().keys.revision()), path.clone()));
            }
        }
        if found.len() == MOST_OFFERED {
            break;
        }
    }
    found.sort_by_key(|(revision, _)| *revision);
    found.into_iter().map(|(_, path)| path).collect()
}

/// A sound backend gains nothing from an older backup.
fn can_help(source: &Source<'_>, diagnosis: &Diagnosis<'_>) -> bool {
    let [own, theirs] = [&diagnosis.member, source.member()].map(|member| member.backend.records.consistent_index);
    source.has_usable_rows() && (!diagnosis.has_sound_backend() || source.log != LogOwner::Nobody || theirs > own)
}

/// Whatever may be a copy, last written first.
fn candidates(layout: &Layout, undo_dir: &Path) -> Vec<PathBuf> {
    let mut walk = Walk::default();
    let leftovers = files::resolve(undo_dir).and_then(|undo_dir| find::leftovers(layout, &undo_dir));
    for found in leftovers.unwrap_or_default() {
        if matches!(found.nature, Nature::Copy | Nature::UndoRecord) {
            walk.enter(&found.path, 0);
        }
    }
    for place in backup_places(layout.data()) {
        // The data directory may itself lie in a folder of such a name.
        if !layout.data().starts_with(&place) {
            walk.enter(&place, 0);
        }
    }
    walk.found.sort();
    walk.found.dedup();
    walk.found.into_iter().rev().map(|(_, path)| path).collect()
}

fn backup_places(data: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for path in entries(files::parent(data)) {
        let name = name_of(&path);
        let is_snapshot = name.starts_with("Full-") || name.ends_with(".db") || name.contains(".db.");
        if BESIDE.contains(&name) || is_named_as_copy(name, name_of(data)) || (is_snapshot && path.is_file()) {
            places.push(path);
        }
    }
    // etcd-manager's volume holds `data/TOKEN`.
    if files::parent(data).ends_with("data") {
        places.push(files::parent(data).with_file_name("backups"));
    }
    for (usual, backups) in UNDER_ROOT {
        let root = data.ancestors().find(|root| root.join(usual) == data);
        places.extend(root.map(|root| root.join(backups)));
    }
    places
}

#[derive(Default)]
struct Walk {
    found: Vec<(Option<SystemTime>, PathBuf)>,
    listed: usize,
}

impl Walk {
    /// Follows no link, and takes a member's directory as one copy.
    fn enter(&mut self, path: &Path, depth: usize) {
        self.listed += 1;
        let Some(status) = path.symlink_metadata().ok().filter(|_| self.listed <= MOST_LISTED) else { return };
        if status.is_file() && may_be_backup(name_of(path)) {
            self.found.push((status.modified().ok(), path.to_owned()));
        } else if holds_member(path) {
            let db = ["member/snap/db", "snap/db"].iter().find_map(|db| path.join(db).metadata().ok());
            self.found.push((db.unwrap_or(status).modified().ok(), path.to_owned()));
        } else if status.is_dir() && depth < DEEPEST {
            // Names end in a time, so the newest are listed before the limit is reached.
            for child in entries(path).iter().rev() {
                self.enter(child, depth + 1);
            }
        }
    }
}

/// Leaves out what the distributions keep beside their backups, of which there can be many.
fn may_be_backup(name: &str) -> bool {
    let is_sidecar = [".meta", ".json", ".part", ".wal", ".snap"].iter().any(|end| name.ends_with(end));
    !is_sidecar && !["Incr-", "static_kuberesources", "pki.bundle"].iter().any(|start| name.starts_with(start))
}
