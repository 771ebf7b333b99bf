//! Copies and checksums that skip holes: most of a last WAL segment is one.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc32fast::Hasher;
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::write_behind::WriteBehind;
use crate::error::{During, Result};

const CHUNK: usize = 1 << 20;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

/// The length and the ordinary CRC-32 of a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub length: u64,
    pub crc32: u32,
}

pub fn digest(path: &Path) -> Result<Digest> {
    scan(&super::open(path)?, path, |_, _| Ok(()))
}

/// Copies to a new file, which is durable on return. Zeros become holes.
pub fn copy(from: &Path, to: &Path) -> Result<Digest> {
    copy_into(from, &super::create(to)?, to)
}

/// As [`copy`], to an empty file that is open already.
pub fn copy_into(from: &Path, copy: &File, to: &Path) -> Result<Digest> {
    let source = super::open(from)?;
    let cloned = rustix::fs::ioctl_ficlone(copy, &source).is_ok();
    let mut behind = WriteBehind::new(copy);
    let digest = scan(&source, from, |offset, bytes| {
        if !cloned {
            copy.write_all_at(bytes, offset).during("write", to)?;
            behind.note(bytes.len());
        }
        Ok(())
    })?;
    copy.set_len(digest.length).and_then(|()| copy.sync_all()).during("write", to)?;
    Ok(digest)
}

/// The room that [`copy`] needs at most.
pub fn copied_size(path: &Path) -> Result<u64> {
    let file = super::open(path)?;
    let length = file.metadata().during("examine", path)?.len();
    let (mut offset, mut size) = (0, 0);
    while let Some(data) = next_data(&file, offset..length).during("examine", path)? {
        size += data.end - data.start;
        offset = data.end;
    }
    Ok(size)
}

/// Reads the file once, and shows `visit` every chunk that is not all zeros.
fn scan(file: &File, path: &Path, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<Digest> {
    let length = file.metadata().during("examine", path)?.len();
    let mut buffer = vec![0; length.min(CHUNK as u64) as usize];
    let mut hasher = Hasher::new();
    let (mut hashed, mut searched) = (0, 0);
    while let Some(data) = next_data(file, searched..length).during("read", path)? {
        for offset in data.clone().step_by(CHUNK) {
            let chunk = &mut buffer[..(data.end - offset).min(CHUNK as u64) as usize];
            file.read_exact_at(chunk, offset).map_err(name_early_end).during("read", path)?;
            if *chunk != ZEROS[..chunk.len()] {
                hash_zeros(&mut hasher, offset - hashed);
                hasher.update(chunk);
                hashed = offset + chunk.len() as u64;
                visit(offset, chunk)?;
            }
        }
        searched = data.end;
    }
    hash_zeros(&mut hasher, length - hashed);
    Ok(Digest { length, crc32: hasher.finalize() })
}

fn name_early_end(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it got smaller while it was being read"),
        _ => error,
    }
}

fn next_data(file: &File, within: Range<u64>) -> io::Result<Option<Range<u64>>> {
    if within.is_empty() {
        return Ok(None);
    }
    let data = match rustix::fs::seek(file, SeekFrom::Data(within.start)) {
        Ok(start) => start..rustix::fs::seek(file, SeekFrom::Hole(start))?.min(within.end),
        Err(Errno::NXIO) => return Ok(None),
        Err(Errno::INVAL | Errno::NOTSUP) => within,
        Err(error) => return Err(error.into()),
    };
    Ok((!data.is_empty()).then_some(data))
}

/// Appends `count` zeros in logarithmic time, from runs that double in length.
fn hash_zeros(hasher: &mut Hasher, mut count: u64) {
    let mut run = Hasher::new();
    run.update(&[0]);
    while count != 0 {
        if count & 1 == 1 {
            hasher.combine(&run);
        }
        run.combine(&run.clone());
        count >>= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_sparse_copy_has_the_same_bytes_and_the_ordinary_checksum() {
        let dir = tempfile::tempdir().unwrap();
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        let file = File::create(&from).unwrap();
        file.write_all_at(b"head", 5000).unwrap();
        file.write_all_at(&vec![0; 2 * CHUNK], 1 << 20).unwrap();
        file.write_all_at(&vec![7; CHUNK + 3], 5 << 20).unwrap();
        file.set_len(9_000_001).unwrap();

        let copied = copy(&from, &to).unwrap();

        let bytes = std::fs::read(&from).unwrap();
        assert!(bytes == std::fs::read(&to).unwrap());
        assert_eq!(copied, Digest { length: 9_000_001, crc32: crc32fast::hash(&bytes) });
        assert_eq!(digest(&to).unwrap(), copied);
        assert!(to.metadata().unwrap().blocks() * 512 < 4 << 20);
    }
}
