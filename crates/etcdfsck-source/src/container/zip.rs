//! Unpacking zip: by its directory, or entry by entry when the end of the file, and so the directory, is lost.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use zip::ZipArchive;
use zip::result::ZipError;

use super::output::Output;
use super::{Damage, Error, Format, Stop};

const ENTRY_MAGIC: &[u8] = b"PK\x03\x04";
const END_MAGIC: &[u8] = b"PK\x05\x06";
const STORED: u16 = 0;
const DEFLATED: u16 = 8;

pub(super) fn extract(input: &mut dyn Read, scratch: &Path, root: &Path, output: &mut Output) -> Result<(), Stop> {
    output.directory(root, b".")?;
    let spool = tempfile::tempfile_in(scratch).map_err(Error::Scratch)?;
    let arrival = match output.copy(input, &spool, 0, None) {
        Err(Stop::Failed(error)) => return Err(error.into()),
        arrival => arrival,
    };
    let mut spool = BufReader::new(spool);
    let outcome = match ZipArchive::new(&mut spool) {
        // With its own directory lost, an archive can open as another that is stored inside it.
        Ok(archive) if archive.offset() == 0 => extract_listed(archive, root, output),
        _ => {
            let cut = !has_end_record(&mut spool).map_err(Error::Scratch)?;
            if let Err(Stop::Failed(error)) = salvage(&mut spool, root, output) {
                return Err(error.into());
            }
            let detail = if cut { "its directory is missing" } else { "its directory cannot be read" };
            Err(Stop::Damaged(Damage { format: Format::Zip, cut, detail: detail.into() }))
        }
    };
    arrival.and(outcome)
}

fn extract_listed(mut archive: ZipArchive<impl Read + Seek>, root: &Path, output: &mut Output) -> Result<(), Stop> {
    let mut outcome = Ok(());
    for index in 0..archive.len() {
        let extracted = archive.by_index(index).map_err(blame_library).and_then(|mut entry| {
            let name = entry.name_raw().to_vec();
            if entry.is_symlink() { Ok(output.skip(&name)?) } else { write_entry(&name, &mut entry, root, output) }
        });
        match extracted {
            Err(Stop::Failed(error)) => return Err(error.into()),
            extracted => outcome = outcome.and(extracted),
        }
    }
    outcome
}

fn write_entry(name: &[u8], data: &mut dyn Read, root: &Path, output: &mut Output) -> Result<(), Stop> {
    if name.ends_with(b"/") {
        output.directory(root, name)?;
    } else if let Some(file) = output.file(root, name)? {
        output.copy(data, &file, 0, Some(Format::Zip))?;
    }
    output.discard(data, Format::Zip)
}

fn has_end_record(spool: &mut (impl Read + Seek)) -> io::Result<bool> {
    let len = spool.seek(io::SeekFrom::End(0))?;
    spool.seek(io::SeekFrom::Start(len.saturating_sub(22)))?;
    let mut tail = Vec::new();
    spool.read_to_end(&mut tail)?;
    Ok(tail.starts_with(END_MAGIC))
}

/// Follows the entries' own headers. Go writes no sizes there, but a deflate stream marks its own end.
fn salvage(spool: &mut (impl BufRead + Seek), root: &Path, output: &mut Output) -> Result<(), Stop> {
    spool.rewind().map_err(Error::Scratch)?;
    while next_entry(spool).map_err(blame)? {
        let mut header = [0; 26];
        spool.read_exact(&mut header).map_err(blame)?;
        let [_, _, _, _, m0, m1, .., s0, s1, s2, s3, _, _, _, _, n0, n1, e0, e1] = header;
        let mut name = vec![0; u16::from_le_bytes([n0, n1]).into()];
        spool.read_exact(&mut name).map_err(blame)?;
        spool.seek_relative(u16::from_le_bytes([e0, e1]).into()).map_err(Error::Scratch)?;
        let stored_len = u32::from_le_bytes([s0, s1, s2, s3]);
        match u16::from_le_bytes([m0, m1]) {
            STORED => write_entry(&name, &mut spool.by_ref().take(stored_len.into()), root, output)?,
            DEFLATED => write_entry(&name, &mut flate2::bufread::DeflateDecoder::new(&mut *spool), root, output)?,
            _ => break,
        }
    }
    Ok(())
}

/// Moves past the next entry's magic, which follows at most one data descriptor.
fn next_entry(spool: &mut impl BufRead) -> io::Result<bool> {
    let mut seen = Vec::new();
    for byte in spool.take(28).bytes() {
        seen.push(byte?);
        if seen.ends_with(ENTRY_MAGIC) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn blame(error: io::Error) -> Stop {
    Stop::blame(error, Some(Format::Zip))
}

fn blame_library(error: ZipError) -> Stop {
    match error {
        ZipError::Io(error) => blame(error),
        ZipError::InvalidArchive(_) => blame(io::Error::other(error)),
        _ => Error::Unsupported(format!("only unencrypted, stored or deflated zip entries are read ({error})")).into(),
    }
}
