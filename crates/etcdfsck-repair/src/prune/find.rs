//! Where etcd, its distributions and its operators leave things behind, and what they call them.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use etcdfsck_source::manager::Volume;

use crate::error::{During, Result};
use crate::files;
use crate::layout::Layout;
use crate::record::{self, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Nature {
    /// Made to hold a member's data. It is removed only if it is proven to be redundant.
    Copy,
    /// A temporary file or a by-product. It is removed unless it holds data that the member does not have.
    Debris,
    UndoRecord,
    Unrecognised,
}

pub(crate) struct Found {
    pub path: PathBuf,
    pub nature: Nature,
    /// Who made it and why, as a noun phrase.
    pub origin: &'static str,
}

impl Found {
    /// Whether it is the source or a failed result of one of etcd-manager's key-by-key copies.
    pub fn is_retired_by_manager(&self) -> bool {
        [MANAGER_RETIRED, MANAGER_STUCK].contains(&self.origin)
    }
}

/// A name with at most one `*`, and what an entry of that name is.
type Rule = (&'static str, Nature, &'static str);

const OWN_COPY: &str = "operator's copy";

const IN_DATA_DIR: &[Rule] = &[
    ("openshift-backup-*", Nature::Copy, "OpenShift 3 backup"),
    ("member-removed-archive-*", Nature::Copy, "OpenShift 4 archive of a removed member"),
    ("restore-????????-????-????-????-????????????", Nature::Debris, "temporary files of an OpenShift 4 restore"),
    ("etcd_perf.#", Nature::Debris, "OpenShift 4 disk benchmark"),
    ("revision.json.tmp", Nature::Debris, "OpenShift 4 temporary file"),
    ("*.db.part", Nature::Debris, "unfinished snapshot save"),
];
const IN_MEMBER: &[Rule] = &[
    ("wal.tmp", Nature::Debris, "WAL of an interrupted first start"),
    ("wal.broken.#", Nature::Debris, "WAL of a failed first start"),
];
const IN_SNAP: &[Rule] = &[
    ("db.tmp", Nature::Debris, "unfinished defragmentation"),
    ("db.tmp.#", Nature::Debris, "unfinished defragmentation"),
    ("tmp#", Nature::Debris, "unfinished transfer from the leader"),
    ("*.snap.broken", Nature::Debris, "snapshot that etcd marked as broken"),
];
const IN_WAL: &[Rule] = &[("*.wal.broken", Nature::Debris, "WAL file from before etcd truncated it")];
const IN_PROXY: &[Rule] = &[("cluster.bak", Nature::Debris, "v2 proxy's temporary file")];
const IN_K3S_DB: &[Rule] = &[
    ("etcd-old-#", Nature::Copy, "k3s or RKE2 directory from before a restore"),
    ("etcd-backup-#", Nature::Copy, "k3s or RKE2 directory of a removed member"),
    ("state.db.migrated", Nature::Copy, "k3s SQLite store from before etcd"),
];
const IN_GARDENER_VOLUME: &[Rule] = &[
    ("new.etcd.part", Nature::Debris, "Gardener's unfinished restore"),
    ("restoration.tmp", Nature::Debris, "temporary files of a Gardener restore"),
    ("validation_marker", Nature::Debris, "marker of an older Gardener"),
];
const IN_ORIGIN: &[Rule] = &[("etcd-backup-*", Nature::Copy, "OpenShift 3 backup")];
/// Whatever else lay in the data directory, so also the operator's own files.
pub(super) const MOVED_ASIDE: &str = "extra-data-dir-contents";
const IN_OPENSHIFT_BACKUP: &[Rule] = &[
    ("member", Nature::Copy, "OpenShift 4 member from before a restore"),
    (MOVED_ASIDE, Nature::Debris, "files that OpenShift 4 moved away for a restore"),
];
const IN_KUBEADM_TMP: &[Rule] = &[
    ("kubeadm-backup-etcd-*", Nature::Copy, "kubeadm upgrade backup"),
    ("kubeadm-backup-manifests-#", Nature::Debris, "kubeadm's manifests from before an upgrade"),
    ("kubeadm-upgraded-manifests", Nature::Debris, "temporary files of a kubeadm upgrade"),
    ("kubeadm-upgraded-manifests#", Nature::Debris, "temporary files of a kubeadm upgrade"),
];
const IN_RKE: &[Rule] = &[("etcd-snapshots-restore", Nature::Copy, "RKE restore directory")];
const MANAGER_RETIRED: &str = "etcd-manager's old data directory";
const MANAGER_STUCK: &str = "old data directory that etcd-manager failed to move to data-trashcan";
pub(super) const MANAGER_KEYS: &str = "etcd-manager's keys for an old cluster";

/// What etcd or a distribution keeps in a data directory, at any depth.
const NEEDED: &[&str] = &[
    "member",
    "snap",
    "wal",
    "db",
    "*.wal",
    "*.snap",
    "*.snap.db",
    "0.tmp",
    "1.tmp",
    "*.wal.tmp",
    "proxy",
    "cluster",
    "fixtures",
    "lost+found",
    "revision.json",
    "config.yaml",
    "pod.yaml",
    "certs.hash",
    "config-previous.tar.gz",
    "name",
    "config",
    "tombstone",
    "member_id",
    "new_member_envs",
    "etcdfsck.work",
    "etcdfsck-staged.#.tmp",
];

/// How an operator marks a copy: `member.bak`, `etcd-old`, `db.orig.2`, `member_20240131`.
const COPY_WORDS: &[&str] =
    &["bak", "bk", "bkp", "backup", "old", "orig", "copy", "save", "saved", "broken", "corrupt", "tar", "tgz", "zip"];

/// `*` is any text, `#` a number or a time in digits, and `?` one character.
fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once(['*', '#']) {
        Some((start, end)) => name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).is_some_and(|middle| {
            let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
            pattern.contains('*') || middle.split(['.', '-']).all(is_number)
        }),
        None => pattern.len() == name.len() && pattern.bytes().zip(name.bytes()).all(|(a, b)| a == b || a == b'?'),
    }
}

pub(crate) fn name_of(path: &Path) -> &str {
    files::name(path).to_str().unwrap_or_default()
}

pub(super) fn is_needed(path: &Path) -> bool {
    NEEDED.iter().any(|pattern| matches(pattern, name_of(path)))
}

/// Whether a file inside a copy is one that a data directory can hold.
pub(super) fn belongs_in_data_dir(relative: &Path) -> bool {
    let mut leftovers = [IN_DATA_DIR, IN_MEMBER, IN_SNAP, IN_WAL, IN_PROXY].into_iter().flatten();
    is_needed(relative)
        || relative.iter().any(|part| part == "fixtures")
        || leftovers.any(|(pattern, ..)| matches(pattern, name_of(relative)))
        || is_named_as_copy(name_of(relative), "db")
}

pub(crate) fn is_named_as_copy(name: &str, original: &str) -> bool {
    let Some(mark) = name.strip_prefix(original).and_then(|rest| rest.strip_prefix(['.', '-', '_'])) else {
        return false;
    };
    let first = mark.split(['.', '-', '_']).next().unwrap_or_default();
    let word = first.trim_end_matches(|letter: char| letter.is_ascii_digit());
    // `etcd-2` and `etcd-2380` are other members, not dates.
    let is_date = word.is_empty() && mark.bytes().filter(u8::is_ascii_digit).count() >= 8;
    is_date || COPY_WORDS.contains(&word.to_ascii_lowercase().as_str())
}

struct Search<'l> {
    layout: &'l Layout,
    found: Vec<Found>,
    /// Those paths and every directory above them.
    taken: HashSet<PathBuf>,
}

pub(crate) fn leftovers(layout: &Layout, undo_dir: &Path) -> Result<Vec<Found>> {
    let mut search = Search { layout, found: Vec::new(), taken: HashSet::new() };
    search.inside()?;
    search.beside()?;
    search.etcd_manager()?;
    search.under_system_root();
    for (_, path) in record::list(undo_dir)? {
        let is_ours = undo_dir == layout.default_undo_dir()
            || Record::open(&path)?.is_some_and(|record| record.is_of(&path, layout));
        if is_ours {
            search.add(path, Nature::UndoRecord, "etcdfsck undo record");
        }
    }
    // Whatever its name, something that the member lives in is no leftover.
    let mut live = vec![layout.data().into(), layout.member().into(), layout.snap().into(), layout.wal().into()];
    for path in layout.member_files()?.iter().filter(|path| layout.is_read_by_etcd(path)) {
        live.push(files::resolve(path)?);
    }
    let live: HashSet<&Path> = live.iter().flat_map(|path: &PathBuf| path.ancestors()).collect();
    search.found.retain(|found| !live.contains(found.path.as_path()));
    Ok(search.found)
}

impl Search<'_> {
    fn add(&mut self, path: PathBuf, nature: Nature, origin: &'static str) {
        if !self.taken.contains(&path) {
            self.taken.extend(path.ancestors().map(Path::to_owned));
            self.found.push(Found { path, nature, origin });
        }
    }

    fn apply(&mut self, rules: &[Rule], dir: &Path) {
        for path in entries(dir) {
            if let Some((_, nature, origin)) = rules.iter().find(|(pattern, ..)| matches(pattern, name_of(&path))) {
                self.add(path, *nature, origin);
            }
        }
    }

    fn inside(&mut self) -> Result<()> {
        let layout = self.layout;
        self.apply(IN_PROXY, &layout.data().join("proxy"));
        let places = [
            (layout.data(), IN_DATA_DIR, &["member"][..]),
            (layout.member(), IN_MEMBER, &["member", "snap", "wal"]),
            (layout.snap(), IN_SNAP, &["db"]),
            (layout.wal(), IN_WAL, &[]),
        ];
        for (dir, rules, originals) in places {
            self.apply(rules, dir);
            for path in files::children(dir)?.into_iter().filter(|path| !is_needed(path)) {
                let name = name_of(&path);
                // These are what distributions call a data directory of its own.
                let is_instance = name == "default" || name.ends_with(".etcd");
                if originals.iter().any(|original| is_named_as_copy(name, original))
                    || (!is_instance && holds_member(&path))
                {
                    self.add(path, Nature::Copy, OWN_COPY);
                } else {
                    self.add(path, Nature::Unrecognised, "unknown");
                }
            }
        }
        Ok(())
    }

    fn beside(&mut self) -> Result<()> {
        let data = self.layout.data();
        let (parent, name) = (files::parent(data), name_of(data));
        if data.ends_with("db/etcd") || files::exists(&data.join("name"))? {
            self.apply(IN_K3S_DB, parent);
        }
        if name == "new.etcd" {
            self.apply(IN_GARDENER_VOLUME, parent);
        }
        if name == "openshift.local.etcd" {
            self.apply(IN_ORIGIN, parent);
        }
        let openshift_backup = (name == "etcd").then(|| parent.join("etcd-backup"));
        if let Some(dir) = &openshift_backup
            // The snapshot is there only while a restore is under way.
            && matches!(files::exists(&dir.join("snapshot.db")), Ok(false))
        {
            self.apply(IN_OPENSHIFT_BACKUP, dir);
        }
        for path in entries(parent) {
            if is_named_as_copy(name_of(&path), name) && Some(&path) != openshift_backup.as_ref() && holds_member(&path)
            {
                self.add(path, Nature::Copy, OWN_COPY);
            }
        }
        let first_log = files::with_suffix(self.layout.wal(), ".tmp");
        if files::status(&first_log)?.is_some_and(|status| status.is_dir()) {
            self.add(first_log, Nature::Debris, "WAL of an interrupted first start");
        }
        Ok(())
    }

    fn etcd_manager(&mut self) -> Result<()> {
        let data = self.layout.data();
        let root = files::parent(files::parent(data));
        if !files::parent(data).ends_with("data") || !files::exists(&root.join("state"))? {
            return Ok(());
        }
        let Some(volume) = Volume::open(root).during("read", root)? else { return Ok(()) };
        if volume.live_dir() != Some(data) {
            return Ok(());
        }
        for path in entries(&root.join("data-trashcan")) {
            if !name_of(&path).ends_with(".undo") {
                self.add(path, Nature::Copy, MANAGER_RETIRED);
            }
        }
        for dir in volume.data {
            self.add(dir.path, Nature::Copy, MANAGER_STUCK);
        }
        for path in entries(&root.join("pki")).into_iter().filter(|path| files::name(path) != files::name(data)) {
            if files::exists(&path.join("peers"))? || files::exists(&path.join("clients"))? {
                self.add(path, Nature::Debris, MANAGER_KEYS);
            }
        }
        Ok(())
    }

    /// Some leftovers lie at fixed places of the system, whose root may be mounted anywhere.
    fn under_system_root(&mut self) {
        let data = self.layout.data();
        for root in data.ancestors().skip(1) {
            let relative = data.strip_prefix(root).unwrap_or(data);
            let is_usual = relative == Path::new("var/lib/etcd");
            if is_usual {
                self.apply(IN_ORIGIN, &root.join("var/lib/origin"));
                self.apply(IN_RKE, &root.join("opt/rke"));
            }
            if is_usual || mounts(&root.join("etc/kubernetes/manifests/etcd.yaml"), relative) {
                self.apply(IN_KUBEADM_TMP, &root.join("etc/kubernetes/tmp"));
            }
        }
    }
}

/// Whether a pod manifest has this host path.
fn mounts(manifest: &Path, relative: &Path) -> bool {
    let mut text = String::new();
    let is_read = files::open(manifest).is_ok_and(|file| file.take(1 << 20).read_to_string(&mut text).is_ok());
    let mut paths = text.lines().filter_map(|line| line.trim().strip_prefix("path:"));
    is_read && paths.any(|path| Path::new(path.trim().trim_matches(['"', '\''])) == Path::new("/").join(relative))
}

/// The entries of `dir`, unless a link leads there or it is not ours to read.
pub(crate) fn entries(dir: &Path) -> Vec<PathBuf> {
    let is_direct = files::resolve(dir).is_ok_and(|real| real == dir);
    is_direct.then(|| files::children(dir).ok()).flatten().unwrap_or_default()
}

pub(crate) fn holds_member(dir: &Path) -> bool {
    let holds = |relative| dir.join(relative).symlink_metadata().is_ok();
    !dir.is_symlink()
        && (holds("member/snap") || holds("member/wal") || holds("snap/db") || (holds("snap") && holds("wal")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_told_from_other_members() {
        for name in ["etcd.bak", "etcd-old", "etcd_BACKUP2", "etcd.20240131", "etcd-2024-01-31", "etcd.bak.tar.gz"] {
            assert!(is_named_as_copy(name, "etcd"), "{name}");
        }
        for name in
            ["etcd", "etcd2", "etcd-2", "etcd-2380", "etcd-events", "etcd-auto-backup", "etcd.snapshot", "etcd.undo"]
        {
            assert!(!is_named_as_copy(name, "etcd"), "{name}");
        }
    }

    #[test]
    fn patterns_match_whole_names() {
        assert!(matches("tmp#", "tmp123") && !matches("tmp#", "tmp") && !matches("tmp#", "tmp-notes"));
        assert!(matches("etcd_perf.#", "etcd_perf.0.0") && !matches("etcd_perf.#", "etcd_perf.sh"));
        assert!(matches("*.snap", "a.snap") && !matches("*.snap", "a.snap.db"));
        assert!(matches("a-??", "a-1f") && !matches("a-??", "a-1f0"));
    }
}
