//! Unpacking tar, with the sparse files that a log segment's zero tail turns into.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tar::{Entry, EntryType};

use super::output::Output;
use super::{Error, Format, Stop};

/// The library holds long names and sparse maps in memory, however large they claim to be.
const MAX_HEADER_LEN: u64 = 4 << 20;
const BLOCK_LEN: u64 = 512;

pub(super) fn extract(input: &mut dyn Read, root: &Path, output: &mut Output) -> Result<(), Stop> {
    output.directory(root, b".")?;
    let meter = Meter { allowance: Cell::new(0), ended: Cell::new(false) };
    let mut archive = tar::Archive::new(Metered { input, meter: &meter });
    // Running out of input explains whatever the library then complains of.
    let fault = |error: io::Error| {
        blame(if meter.ended.get() { cut("it ends inside a header or before its end marker") } else { error })
    };
    let mut entries = archive.entries().map_err(fault)?;
    loop {
        meter.allowance.set(MAX_HEADER_LEN);
        let Some(entry) = entries.next() else { break };
        let mut entry = entry.map_err(fault)?;
        output.charge(MAX_HEADER_LEN - meter.allowance.replace(u64::MAX))?;
        extract_entry(&mut entry, root, output)?;
        output.discard(&mut entry, Format::Tar)?;
    }
    if meter.ended.get() {
        return Err(fault(io::ErrorKind::UnexpectedEof.into()));
    }
    output.discard(archive.into_inner().input, Format::Tar)
}

fn extract_entry(entry: &mut Entry<'_, impl Read>, root: &Path, output: &mut Output) -> Result<(), Stop> {
    let name = entry.path_bytes().into_owned();
    match entry.header().entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {}
        EntryType::Directory => return Ok(output.directory(root, &name)?),
        EntryType::Link => return Ok(output.link(root, &name, &entry.link_name_bytes().unwrap_or_default())?),
        EntryType::XGlobalHeader => return Ok(()),
        _ => return Ok(output.skip(&name)?),
    }
    let mut sparse = PaxSparse::of(entry).map_err(blame)?;
    let name = sparse.name.take().unwrap_or(name);
    let Some(file) = output.file(root, &name)? else { return Ok(()) };
    let whole = match sparse.size {
        Some(size) => sparse.expand(size, entry, &file, output)?,
        None => output.copy(entry, &file, 0, Some(Format::Tar))? == entry.size(),
    };
    if whole { Ok(()) } else { Err(blame(cut(&format!("it ends inside {}", String::from_utf8_lossy(&name))))) }
}

/// A sparse file in one of the three pax forms. The library expands only the older GNU form.
#[derive(Default)]
struct PaxSparse {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    /// Offset and length of each stretch of data, in turn.
    map: Vec<u64>,
    map_precedes_data: bool,
}

impl PaxSparse {
    fn of(entry: &mut Entry<'_, impl Read>) -> io::Result<Self> {
        let mut sparse = Self::default();
        // A record that does not parse is usually a binary extended attribute, which is of no interest here.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let value = record.value_bytes();
            match record.key_bytes().strip_prefix(b"GNU.sparse.") {
                Some(b"name") => sparse.name = Some(value.to_vec()),
                Some(b"size" | b"realsize") => sparse.size = Some(number(value)?),
                Some(b"major") => sparse.map_precedes_data = true,
                Some(b"map" | b"offset" | b"numbytes") => {
                    for field in value.split(|byte| *byte == b',') {
                        sparse.map.push(number(field)?);
                    }
                }
                _ => {}
            }
        }
        Ok(sparse)
    }

    /// Returns whether all the data was there.
    fn expand(self, size: u64, data: &mut dyn Read, file: &File, output: &mut Output) -> Result<bool, Stop> {
        let map = if self.map_precedes_data { read_map(data).map_err(blame)? } else { self.map };
        let mut end = 0;
        for &[offset, len] in map.as_chunks().0.iter().chain([&[size, 0]]) {
            let hole = offset.checked_sub(end).ok_or_else(|| blame(bad_map()))?;
            output.charge(hole)?;
            if output.copy(&mut data.take(len), file, offset, Some(Format::Tar))? != len {
                return Ok(false);
            }
            end = offset.saturating_add(len);
        }
        file.set_len(size).map_err(Error::Scratch)?;
        Ok(true)
    }
}

/// Reads decimal lines, padded to whole blocks: a count, then that many offsets and lengths.
fn read_map(data: &mut dyn Read) -> io::Result<Vec<u64>> {
    let (mut numbers, mut line) = (Vec::new(), Vec::new());
    for _ in 0..MAX_HEADER_LEN / BLOCK_LEN {
        let mut block = [0; BLOCK_LEN as usize];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line))?);
            if let [count, map @ ..] = numbers.as_slice()
                && map.len() as u64 == count.saturating_mul(2)
            {
                return Ok(map.to_vec());
            }
        }
    }
    Err(bad_map())
}

fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(bad_map)
}

fn bad_map() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the map of a sparse file is not valid")
}

fn cut(detail: &str) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, detail)
}

fn blame(error: io::Error) -> Stop {
    Stop::blame(error, Some(Format::Tar))
}

struct Meter {
    allowance: Cell<u64>,
    ended: Cell<bool>,
}

struct Metered<'a> {
    input: &'a mut dyn Read,
    meter: &'a Meter,
}

impl Read for Metered<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(out)?;
        self.meter.ended.set(len == 0 && !out.is_empty());
        let left = self.meter.allowance.get().checked_sub(len as u64);
        self.meter.allowance.set(left.ok_or_else(|| io::Error::other("a header is implausibly long"))?);
        Ok(len)
    }
}
