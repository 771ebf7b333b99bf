//! Has the disk work on a large file while the rest is still being made, which leaves little for the final sync.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;

use nix::libc;

const BATCH: usize = 16 << 20;

pub struct WriteBehind<'a> {
    file: &'a File,
    waiting: usize,
}

impl<'a> WriteBehind<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, waiting: 0 }
    }

    /// Counts bytes that went to the file, by whichever way.
    #[expect(unsafe_code)]
    pub fn note(&mut self, written: usize) {
        self.waiting = self.waiting.saturating_add(written);
        if self.waiting >= BATCH {
            self.waiting = 0;
            // SAFETY: the call takes no pointer, and the descriptor is open. It does not wait, so it consumes no write
            // error: the sync at the end still reports those.
            unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
    }
}

impl Write for WriteBehind<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.note(*written))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for WriteBehind<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
