//! Reads a configuration file, and tells its syntax from its content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{ConfigError, Origin};

/// Far above any real configuration or certificate bundle.
const MAX_BYTES: u64 = 1 << 20;

/// It stays in the text, as carriage returns do: only some readers pass over it.
pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) enum Syntax {
    /// A script, a list of variables or a list of flags.
    Shell,
    Unit,
    Yaml,
}

pub(super) fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = read_bytes(path).map_err(|cause| ConfigError::Unreadable { path: path.to_owned(), cause })?;
    let not_text = |before: &[u8]| {
        let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
        Origin::new(path, line).error("not a text file in UTF-8; if it is etcd's configuration, save it as UTF-8")
    };
    let text =
        str::from_utf8(&bytes).map_err(|error| not_text(bytes.get(..error.valid_up_to()).unwrap_or_default()))?;
    match text.split_once('\0') {
        Some((before, _)) => Err(not_text(before.as_bytes())),
        None => Ok(text.to_owned()),
    }
}

pub(super) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("larger than 1 MiB"));
    }
    Ok(bytes)
}

pub(super) fn syntax(text: &str) -> Syntax {
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).split(['\n', '\r']).map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let first = lines.clone().next().unwrap_or_default();
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.\"' ".contains(c));
    if text.starts_with("#!") {
        Syntax::Shell
    } else if first.starts_with('[') && lines.any(|line| line == "[Service]") {
        Syntax::Unit
    } else if first.starts_with(['{', '%'])
        || first.starts_with("---")
        || (!first.starts_with('-') && first.split_once(':').is_some_and(|(key, _)| is_key(key) && !key.contains(" -")))
    {
        Syntax::Yaml
    } else {
        Syntax::Shell
    }
}
