//! The only code that writes what a container holds, and the limits on it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use super::{Error, Format, Stop, fill};
use crate::scratch;

const CHUNK_LEN: usize = 256 << 10;
const MAX_NAMES: usize = 200_000;
const MAX_DEPTH: usize = 32;
const MAX_SKIPPED: usize = 100;

#[derive(Debug)]
pub(super) struct Output {
    limit: u64,
    expanded: u64,
    /// The part of that which takes room.
    written: u64,
    names: usize,
    chunk: Vec<u8>,
    /// Files taken from archives.
    pub(super) files: BTreeSet<PathBuf>,
    pub(super) skipped: Vec<String>,
}

impl Output {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            limit,
            expanded: 0,
            written: 0,
            names: 0,
            chunk: Vec::new(),
            files: BTreeSet::new(),
            skipped: Vec::new(),
        }
    }

    /// Counts bytes of content against the limit, whether or not they take room on disk.
    pub(super) fn charge(&mut self, bytes: u64) -> Result<(), Error> {
        self.expanded = self.expanded.saturating_add(bytes);
        if self.expanded > self.limit { Err(Error::TooLarge(self.limit)) } else { Ok(()) }
    }

    /// Writes all of `from`, a reader of `format`, at `offset`, and returns its length. Runs of zeros become holes.
    pub(super) fn copy(
        &mut self,
        from: &mut dyn Read,
        to: &File,
        offset: u64,
        format: Option<Format>,
    ) -> Result<u64, Stop> {
        let mut copied = 0;
        loop {
            let outcome = fill(from, &mut self.chunk, CHUNK_LEN);
            self.charge(self.chunk.len() as u64)?;
            self.write_chunk(to, offset.saturating_add(copied)).map_err(Error::Scratch)?;
            copied += self.chunk.len() as u64;
            if outcome.map_err(|error| Stop::blame(error, format))? < CHUNK_LEN {
                return Ok(copied);
            }
        }
    }

    fn write_chunk(&mut self, to: &File, offset: u64) -> io::Result<()> {
        static ZEROS: [u8; CHUNK_LEN] = [0; CHUNK_LEN];
        if ZEROS.starts_with(&self.chunk) {
            return to.set_len(offset.saturating_add(self.chunk.len() as u64));
        }
        self.written += self.chunk.len() as u64;
        if self.written > scratch::SMALL {
            scratch::require_reserve(to, 0)?;
        }
        to.write_all_at(&self.chunk, offset)
    }

    /// Reads to the end, where the checksums of the layers around an archive are.
    pub(super) fn discard(&mut self, from: &mut dyn Read, format: Format) -> Result<(), Stop> {
        while fill(from, &mut self.chunk, CHUNK_LEN).map_err(|error| Stop::blame(error, Some(format)))? > 0 {
            self.charge(self.chunk.len() as u64)?;
        }
        Ok(())
    }

    pub(super) fn directory(&mut self, root: &Path, name: &[u8]) -> Result<(), Error> {
        self.place(root, name, |path| DirBuilder::new().recursive(true).mode(0o700).create(path)).map(drop)
    }

    /// A new, empty file for the entry `name`, or `None` if the entry is skipped.
    pub(super) fn file(&mut self, root: &Path, name: &[u8]) -> Result<Option<File>, Error> {
        self.place_file(root, name, create)
    }

    /// A second name for an earlier entry.
    pub(super) fn link(&mut self, root: &Path, name: &[u8], original: &[u8]) -> Result<(), Error> {
        let own = confine(root, name);
        match confine(root, original).filter(|path| self.files.contains(path)) {
            // tar stores a file that it was given twice as a link to itself.
            Some(original) if own.as_ref() == Some(&original) => Ok(()),
            Some(original) => self.place_file(root, name, |path| fs::hard_link(&original, path)).map(drop),
            None => self.skip(name),
        }
    }

    pub(super) fn skip(&mut self, name: &[u8]) -> Result<(), Error> {
        if self.skipped.len() < MAX_SKIPPED {
            self.skipped.push(String::from_utf8_lossy(name).chars().take(256).collect());
        }
        self.count_names(1)
    }

    fn count_names(&mut self, names: usize) -> Result<(), Error> {
        self.names += names;
        if self.names > MAX_NAMES {
            return Err(Error::Unsupported(format!("it holds more than {MAX_NAMES} files and directories")));
        }
        Ok(())
    }

    fn place_file<T>(
        &mut self,
        root: &Path,
        name: &[u8],
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<Option<T>, Error> {
        let made = self.place(root, name, |path| {
            let parent = path.parent().filter(|_| path != root).ok_or(io::ErrorKind::IsADirectory)?;
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            // A later entry replaces an earlier one of the same name.
            let _ = fs::remove_file(path);
            Ok((path.to_owned(), make(path)?))
        })?;
        Ok(made.map(|(path, made)| {
            self.files.insert(path);
            made
        }))
    }

    fn place<T>(
        &mut self,
        root: &Path,
        name: &[u8],
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<Option<T>, Error> {
        use io::ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
        let Some(path) = confine(root, name) else { return self.skip(name).map(|()| None) };
        self.count_names(path.ancestors().take_while(|path| !path.exists()).count().max(1))?;
        match make(&path) {
            Ok(made) => Ok(Some(made)),
            Err(error) => match error.kind() {
                AlreadyExists | InvalidFilename | InvalidInput | IsADirectory | NotADirectory => {
                    self.skip(name).map(|()| None)
                }
                _ => Err(Error::Scratch(error)),
            },
        }
    }
}

pub(super) fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Where `name` goes under `root`. Absolute names, which RKE1 writes, count as relative.
fn confine(root: &Path, name: &[u8]) -> Option<PathBuf> {
    let mut path = root.to_owned();
    for (depth, component) in Path::new(OsStr::from_bytes(name)).components().enumerate() {
        match component {
            Component::Normal(part) if depth < MAX_DEPTH => path.push(part),
            Component::RootDir | Component::CurDir => {}
            _ => return None,
        }
    }
    Some(path)
}
