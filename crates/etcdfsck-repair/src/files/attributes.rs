//! Owner, mode, modification time and extended attributes.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::stored::StoredBytes;
use crate::error::{During, Result};

/// Linux allows no longer value, nor a longer list of names.
const XATTR_LIMIT: usize = 64 << 10;
const SELINUX_LABEL: &[u8] = b"security.selinux";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attributes {
    pub uid: u32,
    pub gid: u32,
    mode: u32,
    /// Seconds and nanoseconds.
    modified: Option<(i64, i64)>,
    xattrs: Vec<(StoredBytes, StoredBytes)>,
}

impl Attributes {
    pub fn of(path: &Path) -> Result<Self> {
        let status = path.symlink_metadata().during("examine", path)?;
        Ok(Self {
            uid: status.uid(),
            gid: status.gid(),
            mode: status.mode() & 0o7777,
            modified: Some((status.mtime(), status.mtime_nsec())),
            xattrs: xattrs_of(path).during("read the extended attributes of", path)?,
        })
    }

    /// For something new in `dir`: its owner and SELinux label.
    pub fn inherited_from(dir: &Path, mode: u32) -> Result<Self> {
        let mut attributes = Self { mode, modified: None, ..Self::of(dir)? };
        attributes.xattrs.retain(|(name, _)| name.as_bytes() == SELINUX_LABEL);
        Ok(attributes)
    }

    /// For the file at `path` once it is rewritten or made: its own, a sibling's of the same kind, or its directory's.
    pub fn for_new_contents(path: &Path) -> Result<Self> {
        let dir = super::nearest_existing(super::parent(path))?;
        let mut siblings = super::children(super::parent(path))?;
        siblings.retain(|sibling| path.extension().is_some() && sibling.extension() == path.extension());
        for model in [path].into_iter().chain(siblings.iter().rev().map(AsRef::as_ref)) {
            if super::status(model)?.is_some_and(|status| status.is_file()) {
                return Ok(Self { modified: None, ..Self::of(model)? });
            }
        }
        Self::inherited_from(&dir, 0o600)
    }

    pub fn give_to(&self, file: &File, path: &Path) -> Result<()> {
        let status = file.metadata().during("examine", path)?;
        if (status.uid(), status.gid()) != (self.uid, self.gid) {
            fchown(file, Some(self.uid), Some(self.gid)).during("set the owner of", path)?;
        }
        let mut present = vec![0; XATTR_LIMIT];
        for (name, value) in &self.xattrs {
            // Setting an SELinux label needs a privilege even when it is the one that the file has inherited.
            let length = rustix::fs::fgetxattr(file, name.as_bytes(), &mut present[..]).ok();
            if length.and_then(|length| present.get(..length)) != Some(value.as_bytes()) {
                rustix::fs::fsetxattr(file, name.as_bytes(), value.as_bytes(), XattrFlags::empty())
                    .during("set an extended attribute of", path)?;
            }
        }
        file.set_permissions(Permissions::from_mode(self.mode)).during("set the mode of", path)?;
        if let Some((tv_sec, tv_nsec)) = self.modified {
            let times = Timestamps {
                last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                last_modification: Timespec { tv_sec, tv_nsec },
            };
            rustix::fs::futimens(file, &times).during("set the time of", path)?;
        }
        file.sync_all().during("sync", path)
    }
}

fn xattrs_of(path: &Path) -> io::Result<Vec<(StoredBytes, StoredBytes)>> {
    let mut names = vec![0; XATTR_LIMIT];
    match rustix::fs::llistxattr(path, &mut names[..]) {
        Err(Errno::NOTSUP) => names.clear(),
        length => names.truncate(length?),
    }
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names
        .map(|name| {
            let mut value = vec![0; XATTR_LIMIT];
            let length = rustix::fs::lgetxattr(path, name, &mut value[..])?;
            value.truncate(length);
            Ok((StoredBytes::new(name), StoredBytes::new(&value)))
        })
        .collect()
}
