//! Scratch space, copies, fingerprints and byte edits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const BLOCK: usize = 4096;

/// A directory that is removed when dropped, unless `ETCDFSCK_TEST_KEEP` is set.
pub fn scratch() -> Result<TempDir> {
    let keep = std::env::var_os("ETCDFSCK_TEST_KEEP").is_some();
    Ok(tempfile::Builder::new().prefix("etcdfsck-test-").disable_cleanup(keep).tempdir()?)
}

pub fn db(data_dir: &Path) -> PathBuf {
    data_dir.join("member/snap/db")
}

/// The log segments, oldest first.
pub fn segments(data_dir: &Path) -> Result<Vec<PathBuf>> {
    with_extension(&data_dir.join("member/wal"), "wal")
}

/// The `.snap` files, oldest first.
pub fn snaps(data_dir: &Path) -> Result<Vec<PathBuf>> {
    with_extension(&data_dir.join("member/snap"), "snap")
}

/// Copies a file or a tree, with its modes, leaving holes for blocks of zeros.
pub fn sparse_copy(from: &Path, to: &Path) -> Result<()> {
    let metadata = fs::symlink_metadata(from).with_context(|| from.display().to_string())?;
    if metadata.is_symlink() {
        return Ok(symlink(fs::read_link(from)?, to)?);
    }
    if metadata.is_dir() {
        fs::create_dir_all(to)?;
        for child in children(from)? {
            sparse_copy(&child, &to.join(child.strip_prefix(from)?))?;
        }
    } else {
        let copy = File::create(to)?;
        copy.set_len(metadata.len())?;
        for_each_written_block(from, |offset, block| Ok(copy.write_all_at(block, offset)?))?;
    }
    Ok(fs::set_permissions(to, metadata.permissions())?)
}

/// What a tree looks like: a description for each path in it. Compare two with `assert_eq!`.
pub type Fingerprint = BTreeMap<PathBuf, String>;

/// Names, bytes, modes and owners: equal for a faithful copy.
pub fn fingerprint(root: &Path) -> Result<Fingerprint> {
    describe_tree(root, |_| String::new())
}

/// As [`fingerprint`], with inodes and modification and change times: equal only if nothing was touched.
pub fn strict_fingerprint(root: &Path) -> Result<Fingerprint> {
    describe_tree(root, |m| format!(" {} {}.{} {}.{}", m.ino(), m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()))
}

pub fn read_range(file: &Path, offset: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length.try_into()?];
    File::open(file)?.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

pub fn overwrite(file: &Path, offset: u64, bytes: &[u8]) -> Result<()> {
    Ok(File::options().write(true).open(file)?.write_all_at(bytes, offset)?)
}

pub fn flip_bit(file: &Path, offset: u64, bit: u8) -> Result<()> {
    overwrite(file, offset, &[read_range(file, offset, 1)?[0] ^ (1 << bit)])
}

pub fn truncate(file: &Path, length: u64) -> Result<()> {
    Ok(File::options().write(true).open(file)?.set_len(length)?)
}

/// A file up to the end of its last block that is not all zeros: a segment without its preallocated space.
pub fn read_written(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for_each_written_block(file, |offset, block| {
        bytes.resize(offset.try_into()?, 0);
        bytes.extend_from_slice(block);
        Ok(())
    })?;
    Ok(bytes)
}

fn describe_tree(root: &Path, more: impl Fn(&fs::Metadata) -> String) -> Result<Fingerprint> {
    let (mut tree, mut pending) = (Fingerprint::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path).with_context(|| path.display().to_string())?;
        let mut content = Sha256::new();
        if metadata.is_dir() {
            pending.extend(children(&path)?);
        } else if metadata.is_symlink() {
            content.update(fs::read_link(&path)?.as_os_str().as_encoded_bytes());
        } else if metadata.is_file() {
            content.update(metadata.len().to_le_bytes());
            for_each_written_block(&path, |offset, block| {
                content.update(offset.to_le_bytes());
                content.update(block);
                Ok(())
            })?;
        }
        let digest: String = content.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        let description =
            format!("{digest} {:o} {}:{}{}", metadata.mode(), metadata.uid(), metadata.gid(), more(&metadata));
        tree.insert(path.strip_prefix(root)?.to_owned(), description);
    }
    Ok(tree)
}

fn for_each_written_block(path: &Path, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let file = File::open(path).with_context(|| path.display().to_string())?;
    let length = file.metadata()?.len();
    let (mut buffer, mut offset) = (vec![0; 64 * BLOCK], 0_u64);
    while offset < length {
        offset = match lseek(&file, offset.try_into()?, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            data => u64::try_from(data?)? / BLOCK as u64 * BLOCK as u64,
        };
        let chunk = &mut buffer[..(length - offset).min(64 * BLOCK as u64) as usize];
        file.read_exact_at(chunk, offset)?;
        for block in chunk.chunks(BLOCK) {
            if block != &[0; BLOCK][..block.len()] {
                visit(offset, block)?;
            }
            offset += block.len() as u64;
        }
    }
    Ok(())
}

fn children(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| directory.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn with_extension(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = children(directory)?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    Ok(paths)
}
