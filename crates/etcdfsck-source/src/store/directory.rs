//! A store on a local file system.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Listing, Object, Store, join_key};

#[derive(Debug)]
pub(super) struct Directory {
    root: PathBuf,
    /// The store is this one file in `root`.
    only: Option<OsString>,
}

impl Directory {
    pub(super) fn new(path: &Path) -> Self {
        match path.parent().zip(path.file_name()).filter(|_| path.is_file()) {
            Some((root, name)) => Self { root: root.to_owned(), only: Some(name.to_owned()) },
            None => Self { root: path.to_owned(), only: None },
        }
    }
}

impl Store for Directory {
    fn list(&self) -> io::Result<Listing> {
        if let Some(name) = &self.only {
            let path = self.root.join(name);
            let objects = vec![object(name.to_string_lossy().into_owned(), path.clone(), &path.metadata()?)];
            return Ok(Listing { objects, ..Listing::default() });
        }
        let real_root = self.root.canonicalize()?;
        let mut listing = Listing::default();
        let mut pending = vec![(String::new(), self.root.clone())];
        while let Some((prefix, directory)) = pending.pop() {
            let entries = match fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Ok(entries) => entries,
                Err(error) if prefix.is_empty() => return Err(error),
                Err(_) if directory.ends_with("lost+found") => continue,
                Err(error) => {
                    listing.unreadable.push((prefix, error.to_string()));
                    continue;
                }
            };
            for entry in entries {
                let (key, path) = (join_key(&prefix, &entry.file_name().to_string_lossy()), entry.path());
                match entry.metadata().and_then(|meta| follow(&path, meta, &real_root)) {
                    Ok(meta) if meta.is_dir() => pending.push((key, path)),
                    Ok(meta) if meta.is_file() => listing.objects.push(object(key, path, &meta)),
                    Ok(meta) if meta.is_symlink() => listing.ignored.push((key, "a symbolic link")),
                    Ok(_) => listing.ignored.push((key, "not a regular file")),
                    // Retention may be running at the same time.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => listing.unreadable.push((key, error.to_string())),
                }
            }
        }
        Ok(listing)
    }

    fn read(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(File::open(object.path.as_ref().ok_or(io::ErrorKind::NotFound)?)?))
    }

    fn locate(&self, key: &str) -> String {
        let path = match &self.only {
            Some(name) => self.root.join(name),
            None if key.is_empty() => self.root.clone(),
            None => self.root.join(key),
        };
        path.display().to_string()
    }
}

/// Follows a link to a file elsewhere. One within the store, such as `latest`, would count a backup twice.
fn follow(path: &Path, meta: Metadata, real_root: &Path) -> io::Result<Metadata> {
    let leads_out = || path.canonicalize().is_ok_and(|target| target.is_file() && !target.starts_with(real_root));
    if meta.is_symlink() && leads_out() { fs::metadata(path) } else { Ok(meta) }
}

fn object(key: String, path: PathBuf, meta: &Metadata) -> Object {
    Object {
        key,
        size: meta.len(),
        modified: meta.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or(Timestamp::UNIX_EPOCH),
        // Unlike the modification time, the change time cannot be set back.
        version: format!("{}.{}", meta.ctime(), meta.ctime_nsec()),
        path: Some(path),
    }
}
