//! A disk whose sectors fail: ext4 on a loop device, over an image that this module serves through FUSE.
//!
//! The errors come up through the kernel's block layer, page cache and read-ahead, as those of a real disk do.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::libc::{EIO, ENOSYS};

use crate::{Mounts, files, output};

const SIZE: u64 = 48 << 20;
const SECTOR: u64 = 512;
const BLOCK: u64 = 4096;
const LARGEST_WRITE: u32 = 128 << 10;

/// Sectors fail until they are written, as on a disk that remaps them.
type BadSectors = Arc<Mutex<BTreeSet<u64>>>;

pub struct BadDisk {
    pub mounts: Mounts,
    at: PathBuf,
    image: PathBuf,
    bad: BadSectors,
}

impl BadDisk {
    /// Mounts a disk that holds a copy of `content` on the new directory `at`. It needs root.
    pub fn new(content: &Path, at: &Path) -> Result<Self> {
        let (image, mounts, bad) = (at.with_extension("image"), Mounts::new()?, BadSectors::default());
        File::create(&image)?.set_len(SIZE)?;
        output(Command::new("mkfs.ext4").args(["-q", "-b4096", "-O^has_journal", "-d"]).args([content, &image]))?;
        let fuse = File::options().read(true).write(true).open("/dev/fuse").context("/dev/fuse")?;
        let options = "fd=0,rootmode=100000,user_id=0,group_id=0,allow_other";
        let served = File::options().read(true).write(true).open(&image)?;
        output(
            mounts.command("mount").args(["-it", "fuse", "-o", options, "none"]).arg(&image).stdin(fuse.try_clone()?),
        )?;
        let failing = bad.clone();
        std::thread::spawn(move || serve(fuse, &served, &failing));
        fs::create_dir(at)?;
        let disk = Self { mounts, at: at.to_owned(), image, bad };
        disk.mount()?;
        Ok(disk)
    }

    /// Breaks the sector that holds this byte of a file. Its block must have content that no earlier block has.
    pub fn break_sector(&self, file: &Path, offset: u64) -> Result<()> {
        let mut block = vec![0; BLOCK as usize];
        File::open(self.mounts.reach(file))?.read_at(&mut block, offset / BLOCK * BLOCK)?;
        // This also empties the page cache.
        output(self.mounts.command("umount").arg(&self.at))?;
        let image = files::read_written(&self.image)?;
        let number = image.chunks(BLOCK as usize).position(|own| own == block).context("the block is not there")?;
        self.bad.lock().unwrap().insert((number as u64 * BLOCK + offset % BLOCK) / SECTOR);
        self.mount()
    }

    fn mount(&self) -> Result<()> {
        output(self.mounts.command("mount").args(["-t", "ext4", "-o", "loop"]).args([&self.image, &self.at])).map(drop)
    }
}

/// Answers the kernel until the namespace is gone. The file system is one file; `linux/fuse.h` has the layouts.
fn serve(mut fuse: File, image: &File, bad: &BadSectors) {
    let mut buffer = vec![0; 2 * LARGEST_WRITE as usize];
    while let Ok(length) = fuse.read(&mut buffer) {
        let (header, body) = buffer[..length].split_at(40);
        let Some(answer) = answer(word(header, 4), body, image, &mut bad.lock().unwrap()) else { continue };
        let (error, content) = answer.map_or_else(|error| (-error, Vec::new()), |content| (0, content));
        let length = 16 + content.len() as u32;
        let _ = fuse.write(&[&length.to_ne_bytes(), &error.to_ne_bytes(), &header[8..16], &content].concat());
    }
}

fn answer(operation: u32, body: &[u8], image: &File, bad: &mut BTreeSet<u64>) -> Option<Result<Vec<u8>, i32>> {
    const FORGET: u32 = 2;
    const GETATTR: u32 = 3;
    const OPEN: u32 = 14;
    const READ: u32 = 15;
    const WRITE: u32 = 16;
    const STATFS: u32 = 17;
    const INIT: u32 = 26;
    const INTERRUPT: u32 = 36;
    const BATCH_FORGET: u32 = 42;
    const UNCACHED: u32 = 1;
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    Some(Ok(match operation {
        FORGET | INTERRUPT | BATCH_FORGET => return None,
        INIT => words(&[7, 22, 0, 0, 0, LARGEST_WRITE]),
        GETATTR => {
            let times_and_sizes = [3600, 0, 1, SIZE, SIZE / SECTOR, 0, 0, 0].map(u64::to_ne_bytes).concat();
            [times_and_sizes, words(&[0, 0, 0, 0o100_600, 1, 0, 0, 0, 0, 0])].concat()
        }
        OPEN => words(&[0, 0, UNCACHED, 0]),
        STATFS => vec![0; 80],
        READ | WRITE => {
            let (offset, length) = (u64::from_ne_bytes(body[8..16].try_into().unwrap()), word(body, 16));
            let sectors = offset / SECTOR..(offset + u64::from(length)).div_ceil(SECTOR);
            if operation == WRITE {
                bad.retain(|sector| !sectors.contains(sector));
                return Some(image.write_all_at(&body[40..], offset).map(|()| words(&[length, 0])).or(Err(EIO)));
            }
            let mut bytes = vec![0; length as usize];
            if bad.range(sectors).next().is_some() || image.read_exact_at(&mut bytes, offset).is_err() {
                return Some(Err(EIO));
            }
            bytes
        }
        _ => return Some(Err(ENOSYS)),
    }))
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap())
}
