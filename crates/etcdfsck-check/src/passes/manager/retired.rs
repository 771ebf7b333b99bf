//! The data directories on a volume that etcd does not run on.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcdfsck_model::Member;
use etcdfsck_source::manager::Volume;
use etcdfsck_source::{Files, Kind};

use crate::catalogue::migration::MANAGER_LEFTOVER;
use crate::words::count;
use crate::{Diagnosis, Finding, Findings, Severity};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Trashcan,
    Legacy,
    Data,
}

#[derive(Clone)]
pub(super) struct Dir {
    pub path: PathBuf,
    pub place: Place,
    pub keys: usize,
    /// Nothing but a copy was ever written to it.
    is_bare: bool,
    written: Option<SystemTime>,
}

/// The one that etcd ran on last comes first.
pub(super) struct Retired {
    pub dirs: Vec<Dir>,
}

impl Dir {
    /// `None` if it can no longer be opened.
    pub fn read<T>(&self, look: impl FnOnce(&Diagnosis<'_>) -> T) -> Option<T> {
        let files = Files::open(&self.path, None).ok()?;
        Some(look(&Diagnosis::of(&files)))
    }

    fn has_token_of(&self, other: &Self) -> bool {
        self.path.file_name() == other.path.file_name()
    }
}

impl Retired {
    /// Reports each as a leftover.
    pub fn survey(volume: &Volume, findings: &mut Findings) -> Self {
        let mut places: Vec<(&Path, Place)> = volume.data.iter().map(|dir| (&*dir.path, Place::Data)).collect();
        places.extend(volume.legacy_dir.as_deref().map(|dir| (dir, Place::Legacy)));
        places.extend(volume.trashcan.iter().map(|dir| (&*dir.path, Place::Trashcan)));
        let mut dirs: Vec<Dir> = Vec::new();
        for (path, place) in places.into_iter().filter(|(path, _)| Some(*path) != volume.live_dir()) {
            let leftover = |message| Finding::new(&MANAGER_LEFTOVER, message).in_file(volume.relative(path));
            let Some(files) = Files::open(path, None).ok().filter(|files| files.kind == Kind::DataDir) else {
                findings.push(leftover("It cannot be opened as a data directory".into()));
                continue;
            };
            let member = Member::read(&files);
            let served = member.served().keys;
            let v2_keys = member.cluster.store.keys().count();
            let keys = served.count() + v2_keys;
            let finding = leftover(format!("It holds {} at revision {}", count(keys, "key"), served.revision()));
            findings.push(match oddity(volume, place, &member) {
                Some(oddity) => finding.severity(Severity::Warning).detail(oddity),
                None => finding,
            });
            let written = files.segments.last().and_then(|segment| segment.blob.metadata().modified().ok());
            let is_bare = v2_keys == 0 && member.backend.is_whole() && served.is_bare_copy();
            let dir = Dir { path: path.to_owned(), place, keys, is_bare, written };
            // Where a token is in both places, the one in the trashcan is from the adoption, and older.
            if !dirs.iter().any(|stuck| stuck.written.is_some() && stuck.has_token_of(&dir)) {
                dirs.push(dir);
            }
        }
        dirs.sort_by_key(|dir| std::cmp::Reverse((dir.written, dir.place, dir.keys)));
        Self { dirs }
    }

    /// Those that have served clients. Each try at a copy retires a directory that has not.
    pub fn served(&self) -> impl Iterator<Item = &Dir> {
        let most = self.dirs.iter().map(|dir| dir.keys).max().unwrap_or(0);
        self.dirs.iter().filter(move |dir| !dir.is_bare || (dir.keys == most && most > 0))
    }

    pub fn predecessor(&self) -> Option<&Dir> {
        self.served().next()
    }

    /// The directory that `state` names, if that was moved, or that it would name if it could be read.
    pub fn last_in_service(&self, volume: &Volume) -> Option<&Dir> {
        if let Some(cluster) = volume.cluster() {
            return self.dirs.iter().find(|dir| dir.path.ends_with(&cluster.token));
        }
        let last = self.dirs.iter().find(|dir| dir.place == Place::Data)?;
        // An adopted directory stays in `data` when it is retired, since the trashcan has its name already.
        let may_be_stuck = volume.trashcan.iter().any(|dir| dir.path.file_name() == last.path.file_name());
        let is_outlived = self.predecessor().is_some_and(|newest| newest.written > last.written);
        (!(may_be_stuck && is_outlived)).then_some(last)
    }

    pub fn without(&self, other: &Dir) -> Self {
        Self { dirs: self.dirs.iter().filter(|dir| dir.path != other.path).cloned().collect() }
    }
}

/// Why it should not lie there, beside a live directory.
fn oddity(volume: &Volume, place: Place, member: &Member<'_>) -> Option<&'static str> {
    let live = volume.live_dir()?;
    match place {
        Place::Trashcan => None,
        Place::Data => Some("It should have been moved to the trashcan."),
        Place::Legacy if was_adopted(volume, live, member) => Some("The legacy pod has run again since the adoption."),
        Place::Legacy => Some("It was never adopted: the manager created a new cluster next to it."),
    }
}

/// An adoption keeps the IDs, and leaves the original in the trashcan.
fn was_adopted(volume: &Volume, live: &Path, legacy: &Member<'_>) -> bool {
    let has_its_ids =
        |dir: &Path| Files::open(dir, None).is_ok_and(|files| Member::read(&files).log.identity == legacy.log.identity);
    has_its_ids(live) || volume.trashcan.iter().any(|dir| has_its_ids(&dir.path))
}
