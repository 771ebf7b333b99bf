//! Is there room, on each file system that a write uses?

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcdfsck_check::words::size;

use crate::error::{During, Result};
use crate::files;
use crate::refusal::{Refusal, RefusalKind};

/// For the journal, the record's index and their directories.
pub(crate) const BOOKKEEPING: u64 = 64 << 10;

/// What a write needs on one file system while it runs.
#[derive(Clone, Debug, serde::Serialize, schemars::JsonSchema)]
pub struct Room {
    /// A path on the file system.
    #[serde(serialize_with = "etcdfsck_check::json::lossy_path")]
    pub path: PathBuf,
    /// Bytes that the write needs there.
    pub needed: u64,
    /// The part of `needed` that is for the undo record.
    pub for_undo: u64,
    /// Bytes free; 18446744073709551615 if unknown.
    pub free: u64,
}

#[derive(Default)]
pub(crate) struct Needs {
    by_device: BTreeMap<u64, Room>,
}

impl Needs {
    pub fn add(&mut self, path: &Path, bytes: u64) -> Result<&mut Room> {
        let path = files::nearest_existing(path)?;
        let device = path.metadata().during("examine", &path)?.dev();
        let status = rustix::fs::statvfs(&path).during("measure the free space of", &path)?;
        // Root may also use the reserved blocks, which are often all that a full disk has left.
        let blocks = if rustix::process::geteuid().is_root() { status.f_bfree } else { status.f_bavail };
        // Some network and FUSE file systems report no size at all.
        let free = if status.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(status.f_frsize) };
        let room = self.by_device.entry(device).or_insert(Room { path, needed: 0, for_undo: 0, free });
        room.needed = room.needed.saturating_add(bytes);
        Ok(room)
    }

    pub fn add_for_undo(&mut self, path: &Path, bytes: u64) -> Result<()> {
        let room = self.add(path, bytes)?;
        room.for_undo = room.for_undo.saturating_add(bytes);
        Ok(())
    }

    pub fn into_rooms(self) -> Vec<Room> {
        self.by_device.into_values().collect()
    }
}

pub(crate) fn lack(rooms: &[Room]) -> Option<Refusal> {
    let room = rooms.iter().find(|room| room.needed > room.free)?;
    let reason =
        format!("This needs {} at {}, and {} is free.", size(room.needed), room.path.display(), size(room.free));
    let mut refusal = Refusal::new(RefusalKind::NoSpace, reason);
    if room.for_undo > 0 && room.needed - room.for_undo <= room.free {
        refusal = refusal.instead("Keep the undo record on another disk with --undo-dir, or skip it with --no-undo.");
    }
    Some(
        refusal
            .instead("Write the result to another disk with --out, or free some space with `etcdfsck prune --delete`."),
    )
}
