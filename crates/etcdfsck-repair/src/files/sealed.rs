//! Documents that outlive a run: one line with their kind, format version and checksum, then JSON.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, Error, Result};

const LARGEST: u64 = 256 << 20;

pub trait Sealed: Serialize + DeserializeOwned {
    const KIND: &str;
    const FORMAT: u32;

    fn write(&self, path: &Path) -> Result<()> {
        let body = serde_json::to_string_pretty(self).map_err(io::Error::other).during("write", path)? + "\n";
        let checksum = crc32fast::hash(body.as_bytes());
        super::create_with(path, format!("{} {} crc32={checksum:08x}\n{body}", Self::KIND, Self::FORMAT).as_bytes())
    }

    /// For a document that other hosts follow. Saving the same one again is harmless.
    fn write_once(&self, path: &Path) -> Result<()> {
        let text = |document: &Self| serde_json::to_vec(document).ok();
        match path.exists().then(|| Self::read(path).ok().flatten()) {
            None => self.write(path),
            Some(Some(earlier)) if text(&earlier) == text(self) => Ok(()),
            Some(_) => {
                Err(Error::unusable(path, "already exists, and may have been applied on other hosts; name a new file"))
            }
        }
    }

    /// `None` if the document is cut short or damaged.
    fn read(path: &Path) -> Result<Option<Self>> {
        let file = super::open(path)?;
        // These documents name files to replace, so one planted by etcd's own account must not steer root.
        let owner = file.metadata().during("examine", path)?.uid();
        if owner != 0 && owner != rustix::process::geteuid().as_raw() {
            return Err(Error::unusable(path, format!("written by user {owner}; run this command as that user")));
        }
        let mut bytes = Vec::new();
        file.take(LARGEST).read_to_end(&mut bytes).during("read", path)?;
        let Some((heading, body)) = str::from_utf8(&bytes).ok().and_then(|text| text.split_once('\n')) else {
            return Ok(None);
        };
        let [kind, format, checksum] = heading.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
        if kind != Self::KIND || checksum != format!("crc32={:08x}", crc32fast::hash(body.as_bytes())) {
            return Ok(None);
        }
        match format.parse::<u32>() {
            Ok(format) if format == Self::FORMAT => Ok(serde_json::from_str(body).ok()),
            Ok(format) => Err(Error::unusable(path, format!("format {format} needs another version of etcdfsck"))),
            Err(_) => Ok(None),
        }
    }
}
