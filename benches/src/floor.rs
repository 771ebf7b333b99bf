//! The least that any reader of the files has to do.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use etcdfsck_format::crc;
use rayon::prelude::*;

/// Small enough to stay in the processor's cache between the read and the checksum.
const CHUNK: usize = 256 << 10;

pub fn checksum(paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        let file = File::open(path)?;
        (0..file.metadata()?.len().div_ceil(CHUNK as u64)).into_par_iter().try_for_each_init(
            || vec![0; CHUNK],
            |buffer, chunk| {
                file.read_at(buffer, chunk * CHUNK as u64)
                    .map(|length| _ = black_box(crc::update(0, &buffer[..length])))
            },
        )?;
    }
    Ok(())
}

pub fn read(paths: &[PathBuf]) -> Result<()> {
    let mut buffer = vec![0; 4 * CHUNK];
    for path in paths {
        let mut file = File::open(path)?;
        while file.read(&mut buffer)? > 0 {}
    }
    Ok(())
}
