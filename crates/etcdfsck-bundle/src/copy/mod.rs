//! Copies of a member's files, with the damage and without the values.

mod backend;
mod chain;
mod snap;
mod wal;

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use etcdfsck_model::log::Scan;
use etcdfsck_source::{Blob, Files, Kind};
use rayon::prelude::*;

use self::backend::Backend;
use self::snap::Snap;
use crate::replace::{Replacer, SeenNames, is_zeros};
use crate::text::Filter;

/// How much of a file is copied at a time.
const WINDOW: usize = 1 << 20;

/// The files, each with what its bytes are.
pub struct Surveyed<'a> {
    files: &'a Files,
    backends: Vec<(&'a Blob, Backend<'a>)>,
    scans: &'a [&'a Scan<'a>],
    segments: Vec<wal::Segment<'a>>,
    snaps: Vec<(&'a Blob, Snap<'a>)>,
}

impl<'a> Surveyed<'a> {
    /// `scans` are of the segments in their order, and then of their `.broken` copies.
    pub fn new(files: &'a Files, scans: &'a [&'a Scan<'a>]) -> Self {
        let (backends, segments) = rayon::join(
            || files.db.iter().chain(&files.snap_dbs).map(|blob| (blob, Backend::survey(blob))).collect(),
            || scans.par_iter().map(|scan| wal::Segment::survey(scan)).collect(),
        );
        let snaps = files.snaps.iter().map(|blob| (blob, Snap::survey(blob.bytes()))).collect();
        Self { files, backends, scans, segments, snaps }
    }

    /// Notes the names, and counts the values.
    pub fn note_names(&self, seen: &mut SeenNames) -> usize {
        let mut values = 0;
        for (_, backend) in &self.backends {
            seen.note(backend.body, &backend.pieces);
            values += backend.values();
        }
        values += self.segments.iter().map(|segment| segment.note_names(seen)).sum::<usize>();
        values + self.snaps.iter().map(|(_, snap)| snap.note_names(seen)).sum::<usize>()
    }

    /// Writes the copies into `top`, and returns the path that stands for the input.
    pub fn write(&self, top: &Path, replacer: &Replacer<'_>, filter: &Filter<'_>) -> io::Result<PathBuf> {
        let layout = Layout { files: self.files, root: top.join(directory_for(self.files.kind)), filter };
        make_directory(&layout.root)?;
        if self.files.kind == Kind::DataDir {
            make_directory(&layout.root.join("member"))?;
            for (original, copy) in [(&self.files.wal_dir, "member/wal"), (&self.files.snap_dir, "member/snap")] {
                if original.is_dir() {
                    make_directory(&layout.root.join(copy))?;
                }
            }
        }
        for (blob, backend) in &self.backends {
            backend.write(replacer, &create(&layout.place(blob.path()))?)?;
        }
        let mut writer = wal::Writer::new(&self.segments, replacer);
        for (scan, segment) in self.scans.iter().zip(&self.segments) {
            writer.write(segment, &create(&layout.place(scan.segment.blob.path()))?)?;
        }
        for (blob, snap) in &self.snaps {
            create(&layout.place(blob.path()))?.write_all(&snap.copy(replacer))?;
        }
        // Other files matter to etcd by their name at most.
        for other in &self.files.others {
            let place = layout.place(other);
            if other.is_dir() {
                make_directory(&place)?;
            } else if !place.exists() {
                create(&place)?;
            }
        }
        if self.files.kind == Kind::Proxy {
            create(&layout.root.join("proxy/cluster"))?;
        }
        let lone_file = self.files.path().is_file().then(|| layout.place(self.files.path()));
        Ok(lone_file.unwrap_or(layout.root))
    }
}

fn directory_for(kind: Kind) -> &'static str {
    match kind {
        Kind::DataDir | Kind::Empty | Kind::Proxy => "data",
        Kind::Db | Kind::Wal | Kind::Snap | Kind::Backup | Kind::Endpoint => "files",
    }
}

struct Layout<'a> {
    files: &'a Files,
    root: PathBuf,
    filter: &'a Filter<'a>,
}

impl Layout<'_> {
    /// A WAL on another disk goes to its usual place.
    fn place(&self, original: &Path) -> PathBuf {
        let files = self.files;
        let directory = match original.parent() {
            _ if files.kind != Kind::DataDir => "",
            Some(parent) if parent == files.wal_dir => "member/wal",
            Some(parent) if parent == files.snap_dir => "member/snap",
            Some(parent) if parent == files.root => "",
            _ => "member",
        };
        self.root.join(directory).join(self.filter.file_name(original.file_name().unwrap_or_default()))
    }
}

pub fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), make_directory)?;
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Leaves a hole for zeros.
fn write_unless_zeros(file: &File, bytes: &[u8], offset: usize) -> io::Result<()> {
    if is_zeros(bytes) { Ok(()) } else { file.write_all_at(bytes, offset as u64) }
}
