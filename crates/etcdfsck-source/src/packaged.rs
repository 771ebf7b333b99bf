//! Inputs that must be copied before they can be read: containers, pipes and objects in a bucket.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::container::{self, Format, Stream, Unpacked};
use crate::store::{self, Item, Object, Shape, Store};
use crate::{Blob, Files, Kind, SourceError, is_bolt};

/// Opens `path` if it is such an input.
pub(crate) fn open(path: &Path, wal_dir: Option<&Path>) -> Result<Option<Files>, SourceError> {
    let io_error = |error| SourceError::io(path, error);
    let unpacked = if path == Path::new("-") {
        unpack(io::stdin(), path)?
    } else if let Some(store) = path.to_str().and_then(store::connect) {
        download(&*store.map_err(io_error)?, path)?
    } else {
        match path.metadata().map_err(io_error)?.file_type() {
            kind if kind.is_fifo() => unpack(open_pipe(path).map_err(io_error)?, path)?,
            kind if kind.is_file() && is_container(&Blob::open(path)?.head(1 << 16)) => {
                unpack(File::open(path).map_err(io_error)?, path)?
            }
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
        if found.len() > 1 {
            let place = |files: &Files| {
                let path = files.db.as_ref().filter(|_| files.kind != Kind::DataDir).map_or(&*files.root, Blob::path);
                path.strip_prefix(unpacked.path()).unwrap_or(path).display().to_string()
            };
            let examples = found.iter().take(3).map(place).collect::<Vec<_>>().join(", ");
            return Err(SourceError::Several { path: origin.to_owned(), count: found.len(), examples });
        }
        let mut files = match found.pop() {
            Some(files) => files,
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

fn is_container(head: &[u8]) -> bool {
    Format::of(head).is_some() && !is_bolt(head)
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

/// The object that the URL names, or else the data directory under it.
fn download(store: &dyn Store, url: &Path) -> Result<Unpacked, SourceError> {
    let missing = match store.read(&Object::default()) {
        Ok(object) => return unpack(object, url),
        Err(error) if error.kind() == io::ErrorKind::NotFound => error,
        Err(error) => return Err(SourceError::io(url, error)),
    };
    let items = store::inventory(store.list().map_err(|error| SourceError::io(url, error))?.objects);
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

/// The outermost members and backends under `root`. A lone log or `.snap` file counts only where there is none.
fn search(root: &Path, wal_dir: Option<&Path>) -> Vec<Files> {
    const ENOUGH: usize = 50;
    let (mut level, mut lesser) = (vec![root.to_owned()], Vec::new());
    while !level.is_empty() {
        let mut whole = Vec::new();
        for files in level.iter().filter_map(|path| Files::open_in_place(path, wal_dir).ok()) {
            match files.kind {
                Kind::DataDir | Kind::Db | Kind::Backup if whole.len() < ENOUGH => whole.push(files),
                Kind::Empty if files.volume.is_some() => whole.push(files),
                Kind::Wal | Kind::Snap | Kind::Proxy if lesser.is_empty() => lesser.push(files),
                _ => {}
            }
        }
        if !whole.is_empty() {
            return whole;
        }
        level = level.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()).collect();
        level.sort();
    }
    lesser
}
