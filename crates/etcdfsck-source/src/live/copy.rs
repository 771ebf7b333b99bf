//! A file that etcd is writing, and a private copy of it that has no name and so cannot be left behind.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use memmap2::Mmap;

use crate::{Blob, blob, container, scratch};

/// The most that is read at once, where that is a matter of choice.
pub(super) const CHUNK: usize = 1 << 20;

/// It is read with system calls: a map would change under its reader, and etcd cuts a full segment short.
pub(super) struct Original {
    file: File,
    path: PathBuf,
    identity: (u64, u64),
    buffer: Vec<u8>,
}

impl Original {
    pub fn of(blob: &Blob) -> io::Result<Self> {
        let (file, path) = (blob.file().ok_or(ErrorKind::NotFound)?.try_clone()?, blob.path().to_owned());
        Ok(Self { file, path, identity: identity(blob), buffer: Vec::new() })
    }

    pub fn is(&self, blob: &Blob) -> bool {
        self.identity == identity(blob)
    }

    pub fn len(&self) -> io::Result<usize> {
        usize::try_from(self.file.metadata()?.len()).map_err(io::Error::other)
    }

    /// From here on the file is zeros.
    pub fn data_end(&self) -> io::Result<usize> {
        Ok(blob::data_end(&self.file, self.len()?))
    }

    /// Fewer bytes where the file ends.
    pub fn read(&mut self, range: Range<usize>) -> io::Result<&[u8]> {
        if self.buffer.len() < range.len() {
            self.buffer.resize(range.len(), 0);
        }
        let mut filled = 0;
        while filled < range.len() {
            match self.file.read_at(&mut self.buffer[filled..range.len()], (range.start + filled) as u64) {
                Ok(0) => break,
                Ok(length) => filled += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    let (file, offset) = (self.path.display(), range.start + filled);
                    return Err(io::Error::other(format!(
                        "{file} cannot be read at byte {offset} ({error}); stop the member and check it without --live"
                    )));
                }
            }
        }
        Ok(&self.buffer[..filled])
    }
}

fn identity(blob: &Blob) -> (u64, u64) {
    (blob.metadata().dev(), blob.metadata().ino())
}

pub(super) struct PrivateCopy {
    file: File,
    map: Mmap,
}

impl PrivateCopy {
    /// A file of `length` bytes, which has those of `original` up to `end` and zeros after that.
    pub fn take(original: &mut Original, end: usize, length: usize) -> io::Result<Self> {
        let file = tempfile::tempfile().map_err(no_room)?;
        scratch::require_room(&file, end as u64).map_err(no_room)?;
        for start in (0..end).step_by(CHUNK) {
            let bytes = original.read(start..end.min(start.saturating_add(CHUNK)))?;
            file.write_all_at(bytes, start as u64).map_err(no_room)?;
        }
        file.set_len(length as u64).map_err(no_room)?;
        Ok(Self { map: blob::map(&file, length)?, file })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn grow(&mut self, length: usize) -> io::Result<()> {
        if length > self.map.len() {
            self.file.set_len(length as u64).map_err(no_room)?;
            self.map = blob::map(&self.file, length)?;
        }
        Ok(())
    }

    /// Reads `range` again, and says whether it has changed.
    pub fn refresh(&mut self, original: &mut Original, range: Range<usize>) -> io::Result<bool> {
        let (mut has_changed, end) = (false, range.end.min(self.map.len()));
        for start in (range.start..end).step_by(CHUNK) {
            has_changed |= self.put(start, original.read(start..end.min(start.saturating_add(CHUNK)))?)?;
        }
        Ok(has_changed)
    }

    /// Says whether the copy had other bytes there.
    pub fn put(&mut self, offset: usize, bytes: &[u8]) -> io::Result<bool> {
        if self.map.get(offset..).is_some_and(|own| own.starts_with(bytes)) {
            return Ok(false);
        }
        self.file.write_all_at(bytes, offset as u64).map_err(no_room)?;
        Ok(true)
    }

    pub fn into_file(self) -> File {
        self.file
    }
}

fn no_room(error: io::Error) -> io::Error {
    io::Error::other(container::Error::Scratch(error))
}
