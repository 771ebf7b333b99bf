//! Paths that are not etcd data themselves, but lead to it, or are known to be something else.

use std::path::{Path, PathBuf};

use crate::store::manager::DATA_FILE;
use crate::store::{Name, Role};

/// Of the entries of a directory that was named by mistake.
const MOST_LISTED: usize = 1000;

/// What a directory without etcd's files in it seems to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Lookalike {
    /// The layout of etcd 0.4, which has nothing in common with later ones.
    Etcd04,
    /// It holds these data directories or volumes.
    Parent(Vec<PathBuf>),
    Backups,
}

impl Lookalike {
    pub fn of(dir: &Path) -> Option<Self> {
        if dir.join("conf").is_file() && dir.join("log").is_file() {
            return Some(Self::Etcd04);
        }
        let entries = entries(dir);
        let is_member = |path: &&PathBuf| holds_member(path) || path.join(crate::manager::STATE).is_file();
        let members: Vec<PathBuf> = entries.iter().filter(is_member).cloned().collect();
        if !members.is_empty() {
            return Some(Self::Parent(members));
        }
        let is_backup = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            Name::of(&name).role == Role::Backup
                || Name::suggests_snapshot(&name)
                || path.join(DATA_FILE).is_file()
                || crate::store::chain::Chain::may_lie_in(path)
        };
        entries.iter().any(is_backup).then_some(Self::Backups)
    }
}

/// The one thing that a distribution keeps in `dir`: etcd-manager's backup, or the data directory of Debian (`default`),
/// of Gardener (`new.etcd`) or of an etcd without `--data-dir` (`NAME.etcd`).
pub(crate) fn sole_content(dir: &Path) -> Option<PathBuf> {
    if dir.join(DATA_FILE).is_file() {
        return Some(dir.join(DATA_FILE));
    }
    let is_instance = |path: &PathBuf| path.ends_with("default") || path.extension().is_some_and(|end| end == "etcd");
    let mut instances = entries(dir).into_iter().filter(|path| is_instance(path) && holds_member(path));
    instances.next().filter(|_| instances.next().is_none())
}

fn holds_member(dir: &Path) -> bool {
    dir.join("member").is_dir()
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let listed = dir.read_dir().into_iter().flatten().flatten().take(MOST_LISTED);
    let mut paths: Vec<PathBuf> = listed.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
