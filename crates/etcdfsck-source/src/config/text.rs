//! Turns a configuration file into plain text, however an editor saved it, and tells its syntax from its content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::ConfigError;

/// Far above any real configuration or certificate bundle.
const MAX_BYTES: u64 = 1 << 20;

pub(super) enum Syntax {
    Shell,
    Unit,
    Yaml,
}

pub(super) fn read(path: &Path) -> Result<String, ConfigError> {
    let bytes = read_small(path).map_err(|cause| ConfigError::Unreadable { path: path.to_owned(), cause })?;
    let text = decode(&bytes);
    if text.contains('\0') {
        return Err(ConfigError::NotEtcd { path: path.to_owned(), problem: "not a text file" });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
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

fn decode(bytes: &[u8]) -> String {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, text @ ..] | text => String::from_utf8_lossy(text).into_owned(),
    }
}

pub(super) fn syntax(text: &str) -> Syntax {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let first = lines.clone().next().unwrap_or_default();
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.\"' ".contains(c));
    if first.starts_with('[') && lines.any(|line| line == "[Service]") {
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
