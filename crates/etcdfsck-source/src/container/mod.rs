//! Compressed files and archives, recognised by content and unpacked into a [`Scratch`] directory.
//!
//! A cut or corrupt container is not an error: the result holds what could be unpacked, and the [`Damage`].
//! Only plain files and directories are ever created, under names with no `..`, so nothing can leave the directory.

mod format;
mod lzw;
mod output;
mod stream;
mod tar;
#[cfg(test)]
mod tests;
mod zip;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use self::format::Format;
use self::output::Output;
pub use self::stream::Stream;
use crate::scratch::Scratch;

/// The environment variable that replaces the limit on expansion, in bytes.
pub const LIMIT_VARIABLE: &str = "ETCDFSCK_MAX_UNPACKED_BYTES";

/// Four times the largest backend that etcd recommends.
const DEFAULT_LIMIT: u64 = 32 << 30;

/// How many archives deep [`Unpacked::open_nested`] goes.
const MAX_NESTING: usize = 3;

/// Why a container could not be looked into. None of these says that it is damaged.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Read(io::Error),
    #[error("cannot write a temporary copy ({0}); set TMPDIR to a writable file system with enough space")]
    Scratch(io::Error),
    #[error("it expands to more than {0} bytes; set {LIMIT_VARIABLE} to allow more")]
    TooLarge(u64),
    #[error("{0}")]
    Unsupported(String),
}

/// What is wrong with a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub format: Format,
    /// It ends early, as opposed to holding wrong bytes.
    pub cut: bool,
    pub detail: String,
}

impl Damage {
    fn new(format: Format, error: &io::Error) -> Self {
        Self { format, cut: error.kind() == io::ErrorKind::UnexpectedEof, detail: error.to_string() }
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "The {} data is {} ({})", self.format, if self.cut { "truncated" } else { "corrupt" }, self.detail)
    }
}

impl std::error::Error for Damage {}

/// Why reading stopped early.
#[derive(Debug)]
pub enum Stop {
    Damaged(Damage),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    /// Finds the layer at fault. Each layer of a [`Stream`] labels its errors; one without a label is `reader`'s own.
    fn blame(error: io::Error, reader: Option<Format>) -> Self {
        let error = match error.downcast::<Damage>() {
            Ok(damage) => return Self::Damaged(damage),
            Err(error) => error,
        };
        match (error.downcast::<Error>(), reader) {
            (Ok(failure), _) => Self::Failed(failure),
            (Err(error), Some(format)) => Self::Damaged(Damage::new(format, &error)),
            (Err(error), None) => Self::Failed(Error::Read(error)),
        }
    }
}

/// The content of a container, on disk until this is dropped.
#[derive(Debug)]
pub struct Unpacked {
    path: PathBuf,
    /// The formats that were taken off, outermost first.
    pub layers: Vec<Format>,
    /// The first fault met.
    pub damage: Option<Damage>,
    /// The backups in it beside the data directory that was read.
    pub passed_over: Vec<String>,
    output: Output,
    nesting: usize,
    scratch: Scratch,
}

impl Unpacked {
    /// Unpacks `stream`, or copies it if it is no container, within the limit that the environment sets.
    pub fn new(stream: Stream<'_>) -> Result<Self, Error> {
        Self::with_limit(stream, limit()?)
    }

    fn with_limit(stream: Stream<'_>, limit: u64) -> Result<Self, Error> {
        let mut unpacked = Self::empty(limit)?;
        unpacked.extract(stream, &unpacked.path.clone())?;
        Ok(unpacked)
    }

    /// Copies named files into one directory, under the same rules as an archive's entries.
    pub(crate) fn gather<'a>(files: impl Iterator<Item = io::Result<(&'a str, impl Read)>>) -> Result<Self, Error> {
        let mut unpacked = Self::empty(limit()?)?;
        for file in files {
            let (name, mut content) = file.map_err(Error::Read)?;
            if let Some(copy) = unpacked.output.file(&unpacked.path, name.as_bytes())?
                && let Err(Stop::Failed(error)) = unpacked.output.copy(&mut content, &copy, 0, None)
            {
                return Err(error);
            }
        }
        Ok(unpacked)
    }

    fn empty(limit: u64) -> Result<Self, Error> {
        let scratch = Scratch::new().map_err(Error::Scratch)?;
        let path = scratch.path().join("content");
        Ok(Self {
            path,
            layers: Vec::new(),
            damage: None,
            passed_over: Vec::new(),
            output: Output::new(limit),
            nesting: 0,
            scratch,
        })
    }

    /// Gives a single file the name that it had before compression, which findings show and which can tell its kind.
    pub(crate) fn name_after(&mut self, origin: &Path) -> Result<(), Error> {
        const SUFFIXES: [&str; 6] = ["gz", "zst", "zstd", "xz", "zlib", "Z"];
        let has_suffix = origin.extension().is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix == *known));
        let name = if has_suffix { origin.file_stem() } else { origin.file_name() };
        if let Some(name) = name.filter(|name| self.path.is_file() && *name != "." && *name != "..") {
            let path = self.scratch.path().join(name);
            fs::rename(&self.path, &path).map_err(Error::Scratch)?;
            self.path = path;
        }
        Ok(())
    }

    /// A directory for an archive, a file otherwise.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Archive entries that were left out: symbolic links, devices, and names that lead elsewhere.
    pub fn skipped(&self) -> &[String] {
        &self.output.skipped
    }

    /// Replaces each container inside an archive with its content. Returns whether there was any.
    pub fn open_nested(&mut self) -> Result<bool, Error> {
        self.nesting += 1;
        let mut opened = false;
        for path in std::mem::take(&mut self.output.files) {
            let stream = Stream::new(File::open(&path).map_err(Error::Scratch)?)?;
            if stream.is_container() {
                if self.nesting > MAX_NESTING {
                    return Err(Error::Unsupported(format!("it nests archives more than {} deep", MAX_NESTING + 1)));
                }
                fs::remove_file(&path).map_err(Error::Scratch)?;
                self.extract(stream, &path)?;
                opened = true;
            }
        }
        Ok(opened)
    }

    fn extract(&mut self, mut stream: Stream<'_>, to: &Path) -> Result<(), Error> {
        for layer in stream.layers() {
            if self.nesting == 0 || !self.layers.contains(&layer) {
                self.layers.push(layer);
            }
        }
        let outcome = match stream.archive() {
            Some(Format::Zip) => zip::extract(&mut stream, self.scratch.path(), to, &mut self.output),
            Some(_) => tar::extract(&mut stream, to, &mut self.output),
            None => output::create(to)
                .map_err(|error| Error::Scratch(error).into())
                .and_then(|file| self.output.copy(&mut stream, &file, 0, None).map(drop)),
        };
        match outcome {
            Ok(()) => {}
            Err(Stop::Damaged(damage)) => drop(self.damage.get_or_insert(damage)),
            Err(Stop::Failed(error)) => return Err(error),
        }
        Ok(())
    }
}

fn limit() -> Result<u64, Error> {
    let Some(value) = std::env::var_os(LIMIT_VARIABLE) else { return Ok(DEFAULT_LIMIT) };
    let bytes = value.to_str().and_then(|text| text.parse().ok());
    bytes.ok_or_else(|| Error::Unsupported(format!("{LIMIT_VARIABLE} must be a number of bytes")))
}

/// Reads until `buffer` is full, keeping what arrived before an error.
fn fill(reader: &mut dyn Read, buffer: &mut Vec<u8>, len: usize) -> io::Result<usize> {
    buffer.clear();
    buffer.reserve(len);
    reader.take(len as u64).read_to_end(buffer)
}
