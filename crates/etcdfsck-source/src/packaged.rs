//! Inputs that must be copied before they can be read: containers, pipes and objects in a bucket.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::container::{self, Format, Stream, Unpacked};
use crate::store::manager::DATA_FILE;
use crate::store::{self, Item, Object, Shape, Store};
use crate::{Blob, Files, Kind, SourceError, is_bolt};

/// Opens `path` if it is such an input.
pub(crate) fn open(path: &Path, wal_dir: Option<&Path>) -> Result<Option<Files>, SourceError> {
    let io_error = |error| SourceError::io(path, error);
    let unpacked = if path == Path::new("-") {
        unpack(io::stdin(), path)?
    } else if let Some(store) = path.to_str().and_then(store::connect) {
        let store = store.map_err(io_error)?;
        if let Some(fetched) = store.fetch(wal_dir, false) {
            return fetched.map(Some);
        }
        download(&*store, path)?
    } else {
        match path.metadata().map_err(io_error)?.file_type() {
            kind if kind.is_fifo() => unpack(open_pipe(path).map_err(io_error)?, path)?,
            kind if kind.is_file() && is_container_file(path)? => unpack(File::open(path).map_err(io_error)?, path)?,
            _ => return Ok(None),
        }
    };
    Files::of_unpacked(unpacked, path, wal_dir).map(Some)
}

impl Files {
    /// The etcd files in what was unpacked from `origin`.
    ///
    /// If damage to the container has left none, the result is a backup without a `db`.
    pub fn of_unpacked(mut unpacked: Unpacked, origin: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        unpacked.name_after(origin).map_err(|error| failure(origin, error))?;
        let mut found = search(unpacked.path(), wal_dir);
        while found.is_empty() && unpacked.open_nested().map_err(|error| failure(origin, error))? {
            found = search(unpacked.path(), wal_dir);
        }
        let place =
            |found: &Found| found.path.strip_prefix(unpacked.path()).unwrap_or(&found.path).display().to_string();
        if !is_clear_which(&found) {
            let examples = found.iter().take(3).map(place).collect::<Vec<_>>().join(", ");
            return Err(SourceError::Several { path: origin.to_owned(), count: found.len(), examples });
        }
        unpacked.passed_over = found.iter().skip(1).map(place).collect();
        let mut files = match found.into_iter().next() {
            Some(found) => found.files,
            None if unpacked.damage.is_some() => Self::new(Kind::Backup, unpacked.path()),
            None => return Err(SourceError::NotEtcd(origin.to_owned())),
        };
        files.unpacked = Some(unpacked);
        Ok(files)
    }

    /// The files of a data directory that lies in `store`.
    pub fn of_stored_directory(store: &dyn Store, item: &Item) -> Result<Self, SourceError> {
        let origin = PathBuf::from(store.locate(&item.key));
        if item.objects.iter().all(|object| object.path.is_some()) {
            return Self::open(&origin, None);
        }
        Self::of_unpacked(download_directory(store, item, &origin)?, &origin, None)
    }
}

pub(crate) fn is_container_file(path: &Path) -> Result<bool, SourceError> {
    let head = Blob::open(path)?.head(1 << 16);
    // A backend that begins one page into a tar file looks like that file's own second meta page.
    Ok(Format::of(&head).is_some_and(|format| format == Format::Tar || !is_bolt(&head)))
}

/// Opens a file that may be a pipe. It does not wait for a writer: a pipe that has none reads as empty.
pub fn open_pipe(path: &Path) -> io::Result<File> {
    let pipe = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    rustix::fs::fcntl_setfl(&pipe, rustix::fs::OFlags::empty())?;
    Ok(pipe)
}

fn unpack(input: impl Read, origin: &Path) -> Result<Unpacked, SourceError> {
    Stream::new(input).and_then(Unpacked::new).map_err(|error| failure(origin, error))
}

/// The object that the URL names, or else etcd-manager's backup or the data directory under it.
fn download(store: &dyn Store, url: &Path) -> Result<Unpacked, SourceError> {
    let missing = match store.read(&Object::default()) {
        Ok(object) => return unpack(object, url),
        Err(error) if error.kind() == io::ErrorKind::NotFound => error,
        Err(error) => return Err(SourceError::io(url, error)),
    };
    let items = store::inventory(store.list().map_err(|error| SourceError::io(url, error))?.objects);
    if let Some(backup) = items.iter().flat_map(|item| &item.objects).find(|object| object.key == DATA_FILE) {
        return unpack(store.read(backup).map_err(|error| SourceError::io(url, error))?, url);
    }
    match items.iter().find(|item| item.shape == Shape::DataDir && item.key.is_empty()) {
        Some(item) => download_directory(store, item, url),
        None if items.is_empty() => Err(SourceError::io(url, missing)),
        None => Err(SourceError::NotEtcd(url.to_owned())),
    }
}

fn download_directory(store: &dyn Store, item: &Item, origin: &Path) -> Result<Unpacked, SourceError> {
    let files = item.objects.iter().map(|object| {
        let name = object.key.strip_prefix(&item.key).unwrap_or(&object.key);
        Ok((name, store.read(object)?))
    });
    Unpacked::gather(files).map_err(|error| failure(origin, error))
}

fn failure(origin: &Path, error: container::Error) -> SourceError {
    SourceError::io(origin, io::Error::other(error))
}

/// A member or backend in an archive.
struct Found {
    path: PathBuf,
    depth: usize,
    files: Files,
}

/// An archive is read as its first find if that is the only one, or a data directory with nothing but backups below
/// its level, as distributions lay them out.
fn is_clear_which(found: &[Found]) -> bool {
    let is_directory = |found: &Found| !matches!(found.files.kind, Kind::Db | Kind::Backup);
    let Some((first, others)) = found.split_first() else { return true };
    others.iter().all(|other| is_directory(first) && !is_directory(other) && other.depth > first.depth)
}

/// The members and backends under `root`, outermost first, without those inside another or in an undo directory beside
/// one. A lone log or `.snap` file counts only where there is none.
fn search(root: &Path, wal_dir: Option<&Path>) -> Vec<Found> {
    const ENOUGH: usize = 50;
    let (mut whole, mut lesser) = (Vec::<Found>::new(), Vec::new());
    let (mut level, mut depth) = (vec![root.to_owned()], 0);
    while !level.is_empty() && whole.len() < ENOUGH {
        let mut deeper = Vec::new();
        for path in level {
            let is_undo_dir = path.extension().is_some_and(|extension| extension == "undo")
                && whole.iter().any(|found| found.path == path.with_extension(""));
            if is_undo_dir || whole.len() >= ENOUGH {
                continue;
            }
            if let Ok(files) = Files::open_in_place(&path, wal_dir) {
                let (kind, is_volume) = (files.kind, files.volume.is_some());
                let found = Found { path: path.clone(), depth, files };
                if is_volume || matches!(kind, Kind::DataDir | Kind::Db | Kind::Backup) {
                    whole.push(found);
                    continue;
                } else if kind != Kind::Empty && lesser.is_empty() {
                    lesser.push(found);
                }
            }
            deeper.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        deeper.sort();
        (level, depth) = (deeper, depth + 1);
    }
    if whole.is_empty() { lesser } else { whole }
}
