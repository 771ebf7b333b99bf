//! Directories on other hosts, through the system's `ssh`.

mod address;
mod call;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use etcdfsck_source::container::{Stream, Unpacked};
use etcdfsck_source::store::{Listing, Object, Store};
use etcdfsck_source::{Files, Host, SourceError};
use jiff::Timestamp;

use self::address::{Address, SCHEME};
use self::call::Call;
pub use self::call::Failure;

const LONGEST_LISTING: u64 = 256 << 20;

pub fn is_url(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// The [`etcdfsck_source::store::Connector`] for `ssh://`.
pub fn connect(url: &str, uses_sudo: bool) -> Option<io::Result<Box<dyn Store>>> {
    url.starts_with(SCHEME).then(|| Ok(Box::new(Directory { address: Address::parse(url)?, uses_sudo }) as _))
}

struct Directory {
    address: Address,
    uses_sudo: bool,
}

impl Store for Directory {
    fn list(&self) -> io::Result<Listing> {
        let mut bytes = Vec::new();
        self.call("list", &[&self.address.path])?.take(LONGEST_LISTING).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == LONGEST_LISTING {
            return Err(io::Error::other("it holds too many files"));
        }
        let mut listing = Listing::default();
        for line in String::from_utf8_lossy(&bytes).lines() {
            match object(line) {
                Some(object) => listing.objects.push(object),
                None => listing.unreadable.push((line.to_owned(), "its name has a line break".to_owned())),
            }
        }
        Ok(listing)
    }

    fn read(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        let path = &self.address.path;
        Ok(Box::new(self.call("send", &[&if object.key.is_empty() { path.clone() } else { path.join(&object.key) }])?))
    }

    fn fetch(&self, wal_dir: Option<&Path>, is_live: bool) -> Option<Result<Files, SourceError>> {
        let url = PathBuf::from(self.locate(""));
        Some(match self.copy(wal_dir, is_live) {
            Ok((host, is_running)) => open(host, is_running, url),
            Err(error) => Err(match Failure::inside(&error) {
                Some(Failure::InUse) => SourceError::InUse(url),
                Some(Failure::NotEtcd) => SourceError::NotEtcd(url),
                _ => SourceError::io(&url, error),
            }),
        })
    }

    fn locate(&self, key: &str) -> String {
        let path: PathBuf = self.address.path.join(key).components().collect();
        format!("{SCHEME}{}{}", self.address.login, path.display())
    }
}

impl Directory {
    fn call(&self, function: &str, paths: &[&Path]) -> io::Result<Call> {
        Call::start(&self.address, self.uses_sudo, function, paths)
    }

    /// Also says whether etcd is running on the originals.
    fn copy(&self, wal_dir: Option<&Path>, is_live: bool) -> io::Result<(Host, bool)> {
        let Address { login, path, .. } = &self.address;
        let wal_dir = wal_dir.map(|dir| self.address.other_path(dir)).transpose()?;
        let paths: Vec<&Path> = [path].into_iter().chain(&wal_dir).map(PathBuf::as_path).collect();
        let mut call = self.call(if is_live { "fetch live" } else { "fetch stopped" }, &paths)?;
        let copy = Stream::new(&mut call).and_then(Unpacked::new);
        call.outcome()?;
        let copy = copy.map_err(io::Error::other)?;
        // The archive was made just now, so a fault in it says nothing about the member.
        if let Some(damage) = &copy.damage {
            return Err(io::Error::other(format!("the copy arrived incomplete or damaged. {damage}")));
        }
        let host = Host { login: login.clone(), path: path.clone(), wal_dir, uses_sudo: self.uses_sudo, copy };
        Ok((host, call.heading == "running"))
    }
}

fn open(host: Host, is_running: bool, url: PathBuf) -> Result<Files, SourceError> {
    let local = |path: &Path| host.copy.path().join(path.strip_prefix("/").unwrap_or(path));
    // The archive has only what is in a directory, and so nothing of an empty one.
    for path in [&host.path].into_iter().chain(&host.wal_dir).map(|path| local(path)).filter(|path| !path.exists()) {
        std::fs::create_dir_all(path).map_err(|error| SourceError::io(&url, error))?;
    }
    match Files::open_one(&local(&host.path), host.wal_dir.as_deref().map(local).as_deref()) {
        Ok(files) => Ok(Files { host: Some(host), is_running, ..files }),
        Err(SourceError::NotEtcd(_)) => Err(SourceError::NotEtcd(url)),
        Err(SourceError::Io { error, .. }) => Err(SourceError::io(&url, error)),
        Err(SourceError::Several { count, examples, .. }) => Err(SourceError::Several { path: url, count, examples }),
        Err(error) => Err(error),
    }
}

/// From `SIZE MODIFIED CHANGED ./KEY`.
fn object(line: &str) -> Option<Object> {
    let (numbers, key) = line.split_once(" ./")?;
    let [size, modified, changed] = numbers.split(' ').collect::<Vec<_>>()[..] else { return None };
    let modified = Timestamp::from_second(modified.parse().ok()?).ok()?;
    Some(Object { key: key.to_owned(), size: size.parse().ok()?, modified, version: changed.to_owned(), path: None })
}
