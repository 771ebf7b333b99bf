//! One file's bytes, mapped read-only.
//!
//! Touching a mapped page on a bad sector raises a signal, so every page is read in first with a call that
//! returns an error instead. A piece that fails is replaced by a copy, with zeros for what stays marked as unreadable.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memmap2::{Mmap, MmapMut, MmapOptions, UncheckedAdvice};
use nix::libc;
use nix::sys::signal::{Signal, raise};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rayon::prelude::*;
use rustix::fs::SeekFrom;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{SourceError, progress, rescue};

const CHUNK: usize = 16 << 20;
/// The most that the page cache reads as one.
const PIECE: usize = 2 << 20;

pub struct Blob {
    path: PathBuf,
    /// `None` once it has been read in and closed.
    file: Option<File>,
    metadata: Metadata,
    map: Mmap,
    loaded: OnceLock<Loaded>,
}

#[derive(Default)]
struct Loaded {
    data_end: usize,
    unreadable: Vec<Range<usize>>,
}

impl Blob {
    /// Opens a regular file. Nothing is read before [`Self::bytes`].
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let open = || {
            // Without O_NONBLOCK, opening a FIFO would wait for a writer.
            let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(io::Error::other("not a regular file"));
            }
            let length = usize::try_from(metadata.len()).map_err(io::Error::other)?;
            let map = map(&file, length).or_else(|_| copy_to_memory(&file, length))?;
            Ok(Self { path: path.to_owned(), file: Some(file), metadata, map, loaded: OnceLock::new() })
        };
        open().map_err(|error| SourceError::io(path, error))
    }

    /// Reads it in now, so that it takes none of the process's open files.
    pub(crate) fn close(&mut self) {
        self.load();
        self.file = None;
    }

    /// From now on the bytes are those of `copy`. The name, owner and mode stay.
    pub(crate) fn read_from(&mut self, copy: File) -> io::Result<()> {
        let length = usize::try_from(copy.metadata()?.len()).map_err(io::Error::other)?;
        (self.map, self.file, self.loaded) = (map(&copy, length)?, Some(copy), OnceLock::new());
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub(crate) fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (other.metadata.dev(), other.metadata.ino())
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    /// The whole file, with zeros for what is [`Self::unreadable`].
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.load();
        &self.map
    }

    /// Up to `length` bytes from the start, without reading the rest in.
    pub fn head(&self, length: usize) -> Vec<u8> {
        let Some(file) = &self.file else { return self.map[..length.min(self.len())].to_vec() };
        let mut head = vec![0; length.min(self.len())];
        if file.read_exact_at(&mut head, 0).is_err() {
            head.clear();
        }
        head
    }

    /// From here on the file system knows the file to be zeros, as in a preallocated log segment.
    pub fn data_end(&self) -> usize {
        self.load().data_end
    }

    /// The ranges that the disk could not deliver, in order.
    pub fn unreadable(&self) -> &[Range<usize>] {
        &self.load().unreadable
    }

    #[inline]
    fn load(&self) -> &Loaded {
        match self.loaded.get() {
            Some(loaded) => loaded,
            // Not inside `get_or_init`: a pool thread that waits there may pick up a task that waits for it.
            None => {
                let loaded = self.file.as_ref().map(|file| self.read_in(file)).unwrap_or_default();
                self.loaded.get_or_init(|| loaded)
            }
        }
    }

    fn read_in(&self, file: &File) -> Loaded {
        let data_end = data_end(file, self.len());
        progress::expect(data_end as u64);
        let starts = (0..data_end).step_by(CHUNK).par_bridge();
        let mut unreadable: Vec<Range<usize>> = starts
            .flat_map_iter(|start| {
                let chunk = start..data_end.min(start.saturating_add(CHUNK));
                progress::advance(chunk.len() as u64);
                self.mask_unreadable(file, chunk)
            })
            .collect();
        // What a truncation has taken must pass neither for a hole nor for bad sectors.
        if file.metadata().is_ok_and(|now| now.len() < self.len() as u64) {
            let _ = raise(Signal::SIGBUS);
        }
        // On tmpfs, touching a hole takes a block, and raises a signal if there is none.
        let hole = data_end.next_multiple_of(rustix::param::page_size());
        if hole < self.len() && fstatfs(file).is_ok_and(|status| status.filesystem_type() == TMPFS_MAGIC) {
            self.replace_with_zeros(hole..self.len());
        }
        unreadable.sort_by_key(|range| range.start);
        unreadable.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        Loaded { data_end, unreadable }
    }

    /// Whether all of `part` can now be touched.
    fn populate(&self, file: &File, part: &Range<usize>) -> bool {
        match self.map.advise_range(memmap2::Advice::PopulateRead, part.start, part.len()) {
            // Before Linux 5.14.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                file.read_exact_at(&mut vec![0; part.len()], part.start as u64).is_ok()
            }
            result => result.is_ok(),
        }
    }

    /// Goes piece by piece also where nothing fails: while one is read in, no other thread can grow the heap.
    fn mask_unreadable(&self, file: &File, chunk: Range<usize>) -> Vec<Range<usize>> {
        let pieces = chunk.clone().step_by(PIECE).map(|start| start..chunk.end.min(start + PIECE));
        pieces
            .filter(|piece| !self.populate(file, piece))
            .flat_map(|piece| self.replace_with_copy(file, piece))
            .collect()
    }

    /// Gives the ranges that the copy lacks.
    #[expect(unsafe_code)]
    fn replace_with_copy(&self, file: &File, piece: Range<usize>) -> Vec<Range<usize>> {
        let length = piece.len().next_multiple_of(rustix::param::page_size());
        let Ok(mut copy) = MmapMut::map_anon(length) else { return vec![piece] };
        let unreadable = rescue::read(file, self.len(), piece.start, &mut copy);
        let flags = libc::MREMAP_FIXED | libc::MREMAP_MAYMOVE;
        // SAFETY: `piece` is page-aligned and inside our own mapping, so only that mapping is affected. The call swaps
        // its pages in one step for ones with the same bytes. If it fails the bus-error handler remains.
        let moved = unsafe {
            libc::mremap(copy.as_mut_ptr().cast(), length, length, flags, self.map.as_ptr().add(piece.start))
        };
        if moved != libc::MAP_FAILED {
            // Its pages now belong to `self.map`, and its old address may be given to anyone.
            std::mem::forget(copy);
        }
        unreadable
    }

    #[expect(unsafe_code)]
    fn replace_with_zeros(&self, hole: Range<usize>) {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: `hole` is page-aligned and inside our own mapping, so only that mapping is affected. It stays
        // readable, and held only zeros before.
        unsafe {
            libc::mmap(self.map.as_ptr().add(hole.start).cast_mut().cast(), hole.len(), libc::PROT_READ, flags, -1, 0)
        };
    }
}

impl Drop for Blob {
    /// Taking a gigabyte out of the page tables takes a tenth of a whole check, and `munmap` does it on one core.
    #[expect(unsafe_code)]
    fn drop(&mut self) {
        let end = self.loaded.get().map_or(0, |loaded| loaded.data_end);
        (0..end / CHUNK).into_par_iter().for_each(|chunk| {
            // SAFETY: nothing borrows the map any more, and it is unmapped next.
            let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, chunk * CHUNK, CHUNK) };
        });
    }
}

/// Where the last hole of a file of `length` bytes begins, if it reaches the end.
pub(crate) fn data_end(file: &File, length: usize) -> usize {
    let mut end = 0;
    loop {
        let hole =
            rustix::fs::seek(file, SeekFrom::Data(end)).and_then(|start| rustix::fs::seek(file, SeekFrom::Hole(start)));
        match hole {
            Ok(hole) if hole > end => end = hole,
            Err(rustix::io::Errno::NXIO) => return (end as usize).min(length),
            _ => return length,
        }
    }
}

#[expect(unsafe_code)]
pub(crate) fn map(file: &File, length: usize) -> io::Result<Mmap> {
    // SAFETY: the map is read-only, and a file that etcd is writing is refused or copied before it is read. Should another
    // process still write to the file, every access is bounds-checked against the fixed length and no decoder relies
    // on reading the same byte twice; should it truncate the file, `exit_on_bus_error` ends the run cleanly.
    unsafe { MmapOptions::new().len(length).map(file) }
}

/// For file systems that cannot map.
fn copy_to_memory(file: &File, length: usize) -> io::Result<Mmap> {
    let mut copy = MmapMut::map_anon(length)?;
    file.read_exact_at(&mut copy, 0)?;
    copy.make_read_only()
}

/// Each segment stays open, and each that a write changes is locked. Like etcd, this takes all that the hard limit allows.
pub fn allow_many_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Turns the signal for a mapped file that shrinks, or whose disk fails mid-run, into a message and exit status 2.
#[expect(unsafe_code)]
pub fn exit_on_bus_error() {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};

    extern "C" fn report(_: libc::c_int) {
        const MESSAGE: &[u8] =
            b"etcdfsck: an input file shrank or its disk failed while it was being read; run this again\n";
        // SAFETY: `write` and `_exit` are async-signal-safe, and the buffer is a constant.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(2);
        }
    }
    let action = SigAction::new(SigHandler::Handler(report), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler makes only async-signal-safe calls, and the previous handler is not used.
    let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_cannot_be_read_is_zeros_and_marked() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let page = rustix::param::page_size();
        std::fs::write(&file, vec![7; 3 * page]).unwrap();
        let blob = Blob::open(file.path()).unwrap();
        file.as_file().set_len(page as u64).unwrap();
        assert_eq!(blob.mask_unreadable(file.as_file(), 0..3 * page), [page..2 * page, 2 * page..3 * page]);
        assert_eq!((blob.map[page - 1], blob.map[page], blob.map[3 * page - 1]), (7, 0, 0));
    }
}
