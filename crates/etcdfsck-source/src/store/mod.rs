//! Backup stores: a directory tree or a bucket, and what each distribution keeps in one.

pub mod chain;
mod content;
mod directory;
pub mod gardener;
mod inventory;
pub mod manager;
mod name;
mod stamp;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;

pub use self::content::Content;
use self::directory::Directory;
pub use self::inventory::{Item, Shape, inventory};
pub use self::name::{Distribution, Name, Role};
use crate::{Files, SourceError};

/// Somewhere that backups are kept.
pub trait Store: Sync {
    /// Everything in the store. An error means that not even its top could be listed.
    fn list(&self) -> io::Result<Listing>;

    fn read(&self, object: &Object) -> io::Result<Box<dyn Read + '_>>;

    /// Adds a file of this machine to a bucket. A directory is written to by whoever makes the file.
    fn upload(&self, _key: &str, _file: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// For a store on another host, which can send the member at its top whole. `is_live` allows one that is running.
    fn fetch(&self, _wal_dir: Option<&Path>, _is_live: bool) -> Option<Result<Files, SourceError>> {
        None
    }

    /// The path or URL by which a user would name `key`. The empty key is the store itself.
    fn locate(&self, key: &str) -> String;
}

/// Opens the store at a URL; `None` if the text is no URL of a store.
pub type Connector = fn(&str) -> Option<io::Result<Box<dyn Store>>>;

static CONNECTOR: OnceLock<Connector> = OnceLock::new();

/// Makes URLs work wherever a path does. This crate has no network code of its own.
pub fn set_connector(connector: Connector) {
    CONNECTOR.get_or_init(|| connector);
}

/// The store at a URL or a local path.
pub fn open(location: &Path) -> io::Result<Box<dyn Store>> {
    location.to_str().and_then(connect).unwrap_or_else(|| Ok(Box::new(Directory::new(location))))
}

pub fn connect(url: &str) -> Option<io::Result<Box<dyn Store>>> {
    CONNECTOR.get()?(url)
}

#[derive(Debug, Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// Keys that are deliberately not followed, each with what it is.
    pub ignored: Vec<(String, &'static str)>,
    /// Keys that could hide a backup but cannot be read, each with the reason.
    pub unreadable: Vec<(String, String)>,
}

/// A file in a store.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// The path below the store's top, with `/` between its parts. Empty for the top itself.
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
    /// Changes whenever the content is written.
    pub version: String,
    /// Where it can be read in place, if it is on a local file system.
    pub path: Option<PathBuf>,
}

/// Splits a key into its directory and its last part.
pub fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

/// The key of `name` in `directory`.
pub fn join_key(directory: &str, name: &str) -> String {
    if directory.is_empty() || name.is_empty() { [directory, name].concat() } else { format!("{directory}/{name}") }
}
