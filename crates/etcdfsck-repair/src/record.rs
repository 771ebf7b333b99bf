//! The undo record: the old files, and an index of what they were and what replaced them. See `docs/safety.md`.

use std::path::{Path, PathBuf};

use etcdfsck_model::log::Log;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::files;
use crate::files::contents::Digest;
use crate::files::sealed::Sealed;
use crate::files::stored::StoredPath;
use crate::files::tree::{Entry, Kind};
use crate::layout::Layout;
use crate::plan::Voters;

pub(crate) const INDEX: &str = "record";
pub(crate) const LOSSES: &str = "losses.json";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub command: String,
    /// Unix seconds.
    pub time: i64,
    pub layout: Layout,
    pub voters: Voters,
    /// Whether the snap and WAL directories are saved in full, as they are when a file that etcd reads changed.
    pub whole_member: bool,
    pub saved: Vec<Saved>,
    /// What the write left: at each path it changed and, with `whole_member`, in each file that etcd reads.
    pub after: Vec<After>,
    pub new_dirs: Vec<StoredPath>,
}

impl Sealed for Record {
    const KIND: &str = "etcdfsck-undo";
    const FORMAT: u32 = 1;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub original: StoredPath,
    /// Relative to the record.
    pub copy: StoredPath,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct After {
    pub path: StoredPath,
    pub file: Option<Digest>,
}

impl Record {
    /// `None` if the index is missing or damaged.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let index = dir.join(INDEX);
        if files::exists(&index)? { Self::read(&index) } else { Ok(None) }
    }

    /// Whether the record in `dir` is this member's. Hosts may share an undo directory, and use the same paths.
    pub fn is_of(&self, dir: &Path, layout: &Layout) -> bool {
        let id = |layout: &Layout| Some(Log::read(&layout.open().ok()?.segments).identity?.member_id);
        let ids = || id(&Layout::under(&dir.join("old"))).zip(id(layout));
        self.layout.data() == layout.data() && (!self.whole_member || ids().is_none_or(|(then, now)| then == now))
    }

    pub fn when(&self) -> String {
        Timestamp::from_second(self.time).map_or_else(|_| "an unknown time".to_owned(), |time| time.to_string())
    }
}

pub(crate) fn compact_time(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%SZ").to_string()
}

/// The finished records in an undo directory with their numbers, oldest first.
pub(crate) fn list(undo_dir: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let numbered = |path: PathBuf| {
        let (number, rest) = path.file_name()?.to_str()?.split_once('-')?;
        let (_command, time) = rest.rsplit_once('-')?;
        let is_record = time.len() == 16 && time.ends_with('Z');
        Some((number.parse().ok().filter(|_| is_record)?, path))
    };
    let mut records: Vec<_> = files::children(undo_dir)?.into_iter().filter_map(numbered).collect();
    records.sort();
    Ok(records)
}

impl Saved {
    /// Of a single file.
    pub fn digest(&self) -> Option<Digest> {
        match self.entries.first()?.kind {
            Kind::File(digest) => Some(digest),
            _ => None,
        }
    }
}
