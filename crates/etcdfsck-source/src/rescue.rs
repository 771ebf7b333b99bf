//! Reads around bad sectors.
//!
//! The page cache fails in units of up to 2 MiB for one bad sector, so these reads go past it. They halve what fails,
//! which tries a bad sector ten times instead of once for each page around it.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

/// Fills `pages` from `offset`, with zeros where that fails, and gives those ranges. Both must be page-aligned.
pub(crate) fn read(file: &File, length: usize, offset: usize, pages: &mut [u8]) -> Vec<Range<usize>> {
    let reopened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let direct = OpenOptions::new().read(true).custom_flags(nix::libc::O_DIRECT).open(reopened).ok();
    let mut rescue = Rescue { file, direct, length, unreadable: Vec::new() };
    rescue.fill(offset, pages);
    rescue.unreadable
}

struct Rescue<'a> {
    file: &'a File,
    /// `None` where the file system has no direct reads.
    direct: Option<File>,
    length: usize,
    unreadable: Vec<Range<usize>>,
}

impl Rescue<'_> {
    fn fill(&mut self, offset: usize, pages: &mut [u8]) {
        let (page_size, wanted) = (rustix::param::page_size(), pages.len().min(self.length.saturating_sub(offset)));
        let is_read = match self.direct.as_ref().map(|direct| direct.read_at(pages, offset as u64)) {
            Some(Ok(length)) if length >= wanted => true,
            Some(Err(error)) if error.kind() != ErrorKind::InvalidInput => false,
            _ => self.file.read_exact_at(&mut pages[..wanted], offset as u64).is_ok(),
        };
        if is_read {
            return;
        }
        if pages.len() <= page_size {
            pages.fill(0);
            return self.unreadable.push(offset..offset + wanted);
        }
        let (first, second) = pages.split_at_mut(pages.len() / page_size / 2 * page_size);
        self.fill(offset, first);
        self.fill(offset + first.len(), second);
    }
}
