//! One cluster's snapshots in a Gardener store: a full one, and the deltas that go on from it.

use std::io;
use std::path::{Path, PathBuf};

use super::gardener::{Change, DeltaFault, MAX_DELTA_LEN, SnapshotName, decode_delta};
use super::{Item, Role, Store};
use crate::container::{self, Damage, Stop, Stream};
use crate::{Files, SourceError};

/// As deep as `STORE/PREFIX/v1/Backup-TIME`.
const DEEPEST: usize = 3;
/// Of the entries of one directory, when all that is asked is whether it is a chain.
const MOST_LISTED: usize = 1000;

/// In Gardener's order.
pub struct Chain {
    store: Box<dyn Store>,
    links: Vec<(SnapshotName, Item)>,
    /// The revision at which the named delta, or else the whole chain, ends.
    pub end: i64,
}

/// What deltas add to a full snapshot.
#[derive(Default)]
pub struct Deltas {
    /// In order, and without a gap between them.
    pub changes: Vec<Change>,
    pub count: usize,
    /// The revision that they should reach.
    pub goal: i64,
    /// The damaged delta at which they stop short of that.
    pub obstacle: Option<(PathBuf, DeltaFlaw)>,
}

#[derive(Debug, thiserror::Error)]
pub enum DeltaFlaw {
    #[error("{0}")]
    Container(Damage),
    #[error("{0}")]
    Content(DeltaFault),
}

impl Chain {
    /// The chain that ends at the delta `path`, or lies in the directory `path`.
    pub fn find(path: &Path) -> Result<Option<Self>, SourceError> {
        let io_error = |error| SourceError::io(path, error);
        let named = name_of(path);
        let location = match named {
            Some(name) if !name.is_delta => return Ok(None),
            Some(_) => path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")),
            None => path,
        };
        let store = super::open(location).map_err(io_error)?;
        let mut links = Vec::new();
        for item in super::inventory(store.list().map_err(io_error)?.objects) {
            if let (Some(name), Role::Backup) = (item.name.gardener, &item.name.role) {
                links.push((name, item));
            }
        }
        links.sort_by_key(|(name, _)| name.order());
        if named.is_some_and(|delta| links.iter().all(|(name, _)| *name != delta)) {
            return Err(io_error(io::ErrorKind::NotFound.into()));
        }
        // A store that has moved from Gardener's first layout to its second has both.
        let cluster = |item: &Item| item.name.set.trim_end_matches("v1").trim_end_matches("v2").to_owned();
        if links.windows(2).any(|pair| cluster(&pair[0].1) != cluster(&pair[1].1)) {
            return Err(SourceError::SeveralClusters(location.to_owned()));
        }
        let Some(last) = named.or(links.last().map(|(name, _)| *name)) else { return Ok(None) };
        Ok(Some(Self { store, links, end: last.last }))
    }

    pub fn newest(&self) -> i64 {
        self.links.last().map_or(self.end, |(name, _)| name.last)
    }

    pub fn is_delta(path: &Path) -> bool {
        name_of(path).is_some_and(|name| name.is_delta)
    }

    /// A quick look, which spares listing the whole tree under any directory that is named by mistake.
    pub(crate) fn may_lie_in(dir: &Path) -> bool {
        holds_snapshots(dir, DEEPEST)
    }

    /// The full snapshots to build `goal` on, the best first, each with the revision in its name.
    pub fn fulls(&self, goal: i64) -> Vec<(PathBuf, i64)> {
        let fulls = self.links.iter().filter(|(name, _)| !name.is_delta);
        let (earlier, later): (Vec<_>, Vec<_>) = fulls.partition(|(name, _)| name.last <= goal);
        let ranked = earlier.into_iter().rev().chain(later.into_iter().take(1));
        ranked.map(|(name, item)| (self.store.locate(&item.key).into(), name.last)).collect()
    }

    /// The changes after revision `base`, as far towards `goal` as sound deltas lead.
    pub fn deltas(&self, base: i64, goal: i64) -> Result<Deltas, SourceError> {
        let (mut deltas, mut reached) = (Deltas { goal, ..Deltas::default() }, base);
        for (name, item) in self.links.iter().filter(|(name, _)| name.is_delta) {
            let is_next = reached < goal && name.last > reached && name.first.saturating_sub(1) <= reached;
            let Some(object) = item.objects.first().filter(|_| is_next) else { continue };
            let path = PathBuf::from(self.store.locate(&item.key));
            let stream = Stream::new(self.store.read(object).map_err(|error| SourceError::io(&path, error))?);
            let delta = stream.and_then(|stream| read_delta(stream, Some(name)));
            match delta.map_err(|error| SourceError::io(&path, io::Error::other(error)))? {
                Ok(changes) if changes.first().is_some_and(|first| first.mod_revision - 1 <= reached) => {
                    let wanted = reached + 1..=goal;
                    deltas.changes.extend(changes.into_iter().filter(|change| wanted.contains(&change.mod_revision)));
                    deltas.count += 1;
                    deltas.obstacle = None;
                    reached = name.last.min(goal);
                }
                Ok(_) => {}
                Err(flaw) => deltas.obstacle = Some((path, flaw)),
            }
        }
        Ok(deltas)
    }

    /// The full snapshot that Gardener would take, with its deltas.
    pub(crate) fn open(&self) -> Result<Files, SourceError> {
        let Some((path, base)) = self.fulls(self.end).into_iter().find(|(_, base)| *base <= self.end) else {
            let files = Files::new(crate::Kind::Backup, Path::new(&self.store.locate("")));
            return Ok(Files { deltas: Some(Deltas { goal: self.end, ..Deltas::default() }), ..files });
        };
        Ok(Files { deltas: Some(self.deltas(base, self.end)?), ..Files::open_one(&path, None)? })
    }
}

/// The changes in one delta, or what is wrong with it.
pub fn read_delta(
    stream: Stream<'_>,
    name: Option<&SnapshotName>,
) -> Result<Result<Vec<Change>, DeltaFlaw>, container::Error> {
    match stream.into_bytes(MAX_DELTA_LEN) {
        Ok(bytes) => Ok(decode_delta(&bytes, name).map_err(DeltaFlaw::Content)),
        Err(Stop::Damaged(damage)) => Ok(Err(DeltaFlaw::Container(damage))),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn name_of(path: &Path) -> Option<SnapshotName> {
    SnapshotName::parse(path.file_name()?.to_str()?)
}

fn holds_snapshots(dir: &Path, depth: usize) -> bool {
    let entries = dir.read_dir().into_iter().flatten().flatten().take(MOST_LISTED);
    let paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    let is_on_the_way =
        |path: &&PathBuf| paths.len() == 1 || path.ends_with("v1") || path.ends_with("v2") || dir.ends_with("v1");
    paths.iter().any(|path| name_of(path).is_some())
        || (depth > 0 && paths.iter().filter(is_on_the_way).any(|path| holds_snapshots(path, depth - 1)))
}
