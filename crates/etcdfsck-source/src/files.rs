//! Recognises what a path is, by content, and opens the etcd files that belong to it.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use etcdfsck_format::bolt::{Geometry, Header, Metas, PageKind, has_trailer};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_format::snap::{self, Snapshot};
use etcdfsck_format::wal::{Frame, Record, SegmentName};

use crate::container::Unpacked;
use crate::manager::Volume;
use crate::scratch::Scratch;
use crate::store::chain::{Chain, Deltas};
use crate::{Blob, Host, SourceError, live, nearby, packaged, running, store};

/// A directory in the WAL directory while files are being swapped. Every etcd takes it for a segment, and stops.
pub const FENCE: &str = "ffffffffffffffff-ffffffffffffffff.wal.etcdfsck-unfinished.wal";

/// Enough to hold both meta pages and the first data pages at the largest page size in use.
const SNIFF: usize = 1 << 20;
/// etcd keeps five by default, but can be told to keep them all.
const OPEN_SNAPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "common.kind")]
pub enum Kind {
    DataDir,
    /// A directory that no etcd has written to yet.
    Empty,
    /// A v2 proxy's directory, which holds no data.
    Proxy,
    /// A WAL directory or one WAL file.
    Wal,
    Snap,
    /// A db file with the name that etcd gives it.
    Db,
    /// Any other bbolt file, with or without its SHA-256.
    Backup,
    /// A running member. Only reports have this kind: its files are a backup.
    Endpoint,
}

pub struct Segment {
    pub name: SegmentName,
    pub blob: Blob,
}

impl Segment {
    /// The name under which etcd reads it, also where the bytes come from its `.broken` copy.
    pub fn file_name(&self) -> &str {
        self.blob.name().trim_end_matches(".broken")
    }
}

/// The open files of one member, or the one file that was named.
pub struct Files {
    pub kind: Kind,
    /// The path or URL by which they were named.
    pub name: PathBuf,
    /// The data directory, or the directory that holds the file. Findings name files relative to it.
    pub root: PathBuf,
    /// Where these are or would be; for a data directory only.
    pub wal_dir: PathBuf,
    pub snap_dir: PathBuf,
    /// In the order in which etcd reads them.
    pub segments: Vec<Segment>,
    /// Their `.broken` copies, which are listed under `others` too.
    pub broken: Vec<Segment>,
    /// `.snap` files by name, so the newest is last.
    pub snaps: Vec<Blob>,
    pub db: Option<Blob>,
    /// Backends that a leader sent along with a snapshot. They are listed under `others` too.
    pub snap_dbs: Vec<Blob>,
    /// Every other entry of the data directory, `member`, and the WAL and snapshot directories.
    pub others: Vec<PathBuf>,
    /// The scratch copy that these files lie in, if they could not be read in place.
    pub unpacked: Option<Unpacked>,
    /// The etcd-manager volume that was named; the files are its live directory's, or none if it has none.
    pub volume: Option<Volume>,
    /// The running member that sent them, as a backup.
    pub endpoint: Option<Endpoint>,
    /// What the Gardener chain that was named adds to `db`, its full snapshot.
    pub deltas: Option<Deltas>,
    /// etcd holds them, and they are as they were at one instant.
    pub is_running: bool,
    /// The other machine from which they were copied.
    pub host: Option<Host>,
}

/// What a running member says of itself.
pub struct Endpoint {
    pub member_id: u64,
    pub cluster_id: u64,
    pub version: String,
    pub has_leader: bool,
    /// As it serves them; the backend's own rows can be stale.
    pub members: Vec<MemberRecord>,
    /// Of its backend, in bytes, if it tells.
    pub quota: Option<u64>,
    /// The flags with which a further command reaches it. They hold no password.
    pub flags: Vec<OsString>,
    /// Where its snapshot lies.
    pub scratch: Scratch,
}

impl Files {
    /// As [`Self::open_one`], and also a Gardener chain, by its directory or by a delta.
    pub fn open(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        if !Chain::is_delta(path) {
            match Self::open_one(path, wal_dir) {
                Err(SourceError::NotEtcd(_)) if Chain::may_lie_in(path) || is_url(path) => {}
                opened => return opened,
            }
        }
        let chain = Chain::find(path)?.ok_or_else(|| SourceError::NotEtcd(path.to_owned()))?;
        Ok(Self { name: path.to_owned(), ..chain.open()? })
    }

    /// Opens a data directory, `member`, a WAL directory or segment, a `.snap`, a `db` or a backup.
    ///
    /// Any of them may be compressed, in an archive, in a bucket, or on standard input (`-`).
    pub fn open_one(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        let open = |path: &Path| packaged::open(path, wal_dir)?.map_or_else(|| Self::open_in_place(path, wal_dir), Ok);
        let files = match open(path) {
            Err(error @ SourceError::NotEtcd(_)) => open(&nearby::sole_content(path).ok_or(error)?)?,
            opened => opened?,
        };
        Ok(Self { name: path.to_owned(), ..files })
    }

    /// As [`Self::open`], and also while etcd runs on them.
    pub fn open_live(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        if let Some(Ok(store)) = path.to_str().and_then(store::connect)
            && let Some(fetched) = store.fetch(wal_dir, true)
        {
            return Ok(Self { name: path.to_owned(), ..fetched? });
        }
        let is_plain = path.is_dir() || (path.is_file() && !packaged::is_container_file(path)?);
        let inner = match is_plain.then(|| Self::open_unprobed(path, wal_dir)) {
            None => None,
            Some(Err(SourceError::NotEtcd(_))) => nearby::sole_content(path).filter(|inner| inner.is_dir()),
            Some(_) => Some(path.to_owned()),
        };
        match inner {
            Some(inner) => Ok(Self { name: path.to_owned(), ..live::open(&inner, wal_dir)? }),
            None => Self::open(path, wal_dir),
        }
    }

    pub(crate) fn open_in_place(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        let files = Self::open_unprobed(path, wal_dir)?;
        if files.is_in_use() {
            return Err(SourceError::InUse(path.to_owned()));
        }
        Ok(files)
    }

    /// Without asking whether etcd holds them.
    pub(crate) fn open_unprobed(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        let metadata = path.metadata().map_err(|error| SourceError::io(path, error))?;
        if metadata.is_dir() { Self::open_directory(path, wal_dir) } else { Self::open_file(path) }
    }

    /// A data directory that etcd has yet to create.
    pub fn absent(path: &Path) -> Self {
        Self::new(Kind::Empty, path)
    }

    /// The directory, or the one file.
    pub fn path(&self) -> &Path {
        let file = match self.kind {
            Kind::Db | Kind::Backup => self.db.as_ref(),
            Kind::Snap => self.snaps.first(),
            _ => None,
        };
        file.map_or(&self.root, Blob::path)
    }

    /// `path` as a finding names it.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let root = self.volume.as_ref().map_or(&self.root, |volume| &volume.root);
        let on_host = self.host.as_ref().and_then(|host| path.strip_prefix(host.copy.path()).ok());
        match (path.strip_prefix(root), on_host) {
            (Ok(inside), _) => inside.to_owned(),
            (_, Some(outside)) => Path::new("/").join(outside),
            _ => path.to_owned(),
        }
    }

    /// The backend that a leader sent along with its snapshot at `index`, if it awaits installing.
    pub fn snapshot_db(&self, index: u64) -> Option<&Blob> {
        self.snap_dbs.iter().find(|blob| blob.name() == format!("{index:016x}.snap.db"))
    }

    /// What is wrong with the archive or compressed file that these came from.
    pub fn container_damage(&self) -> Option<&crate::container::Damage> {
        self.unpacked.as_ref()?.damage.as_ref()
    }

    /// The copy that etcd made of a segment before it cut it at a bad record.
    pub fn broken_copy_of(&self, segment: &Segment) -> Option<&Segment> {
        self.broken.iter().find(|copy| copy.name == segment.name && !copy.blob.is_same_file(&segment.blob))
    }

    /// Whether they are the originals, on this machine and at rest.
    pub fn is_in_place(&self) -> bool {
        self.unpacked.is_none() && self.host.is_none() && !self.is_running
    }

    /// Whether the originals are a data directory or a volume, on whichever machine.
    pub fn is_installed(&self) -> bool {
        (self.kind == Kind::DataDir || self.volume.is_some()) && self.unpacked.is_none()
    }

    /// Whether this is a data directory on disk, which a command can change.
    pub fn is_writable_member(&self) -> bool {
        self.kind == Kind::DataDir && self.is_in_place()
    }

    /// The same, or a volume on disk, on which a command can make one.
    pub fn is_writable(&self) -> bool {
        self.is_installed() && self.is_in_place()
    }

    /// The WAL directory, if etcd needs `--wal-dir` to find it.
    pub fn separate_wal_dir(&self) -> Option<&Path> {
        (!is_same(&self.wal_dir, &self.snap_dir.with_file_name("wal"))).then_some(&self.wal_dir)
    }

    /// The mark of a write that etcdfsck has not finished.
    pub fn fence(&self) -> Option<&Path> {
        self.others.iter().map(PathBuf::as_path).find(|path| path.ends_with(FENCE))
    }

    pub fn has_proxy_directory(&self) -> bool {
        self.others.contains(&self.root.join("proxy"))
    }

    pub(crate) fn new(kind: Kind, root: &Path) -> Self {
        let (wal_dir, snap_dir) = (root.join("member/wal"), root.join("member/snap"));
        let (segments, snaps, snap_dbs, others) = Default::default();
        Self {
            kind,
            name: root.to_owned(),
            root: root.to_owned(),
            wal_dir,
            snap_dir,
            segments,
            broken: Vec::new(),
            snaps,
            unpacked: None,
            volume: None,
            endpoint: None,
            deltas: None,
            is_running: false,
            host: None,
            db: None,
            snap_dbs,
            others,
        }
    }

    fn open_directory(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        let Some(volume) = Volume::open(path).map_err(|error| SourceError::io(path, error))? else {
            return Self::open_data_directory(path, wal_dir);
        };
        let live = volume.live_dir().map(|dir| Self::open_data_directory(dir, wal_dir)).transpose()?;
        Ok(Self { volume: Some(volume), ..live.unwrap_or_else(|| Self::absent(path)) })
    }

    fn open_data_directory(path: &Path, wal_dir: Option<&Path>) -> Result<Self, SourceError> {
        let entries = list(path)?;
        let has_member = match path.join("member").metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            status => status.map_err(|error| SourceError::io(&path.join("member"), error))?.is_dir(),
        };
        let (root, member) = if has_member {
            (path.to_owned(), path.join("member"))
        } else if holds_member_files(path) {
            // `member` itself, a renamed copy of it, or the layout of etcd 2.0.
            let parent = path.parent().filter(|_| path.ends_with("member"));
            (parent.map_or(path, or_current).to_owned(), path.to_owned())
        } else if entries.iter().any(|entry| segment_name(entry).is_some()) {
            let mut files = Self { wal_dir: path.to_owned(), ..Self::new(Kind::Wal, path) };
            files.add_wal_directory()?;
            return Ok(files);
        } else if path.join("proxy/cluster").is_file() {
            return Ok(Self { others: entries, ..Self::new(Kind::Proxy, path) });
        } else if entries.iter().all(|entry| entry.ends_with("lost+found") || Some(&**entry) == wal_dir) {
            (path.to_owned(), path.join("member"))
        } else {
            return Err(SourceError::NotEtcd(path.to_owned()));
        };

        let mut files = Self::new(Kind::DataDir, &root);
        files.wal_dir = wal_dir.map_or_else(|| member.join("wal"), Path::to_owned);
        files.snap_dir = member.join("snap");
        files.others = list(&root)?;
        if member != root {
            files.others.extend(list(&member)?);
        }
        files.others.retain(|entry| ![&member, &files.wal_dir, &files.snap_dir].iter().any(|own| is_same(own, entry)));
        files.add_wal_directory()?;
        files.add_snap_directory()?;
        if files.segments.is_empty() && !member.exists() {
            files.kind = Kind::Empty;
        }
        Ok(files)
    }

    fn add_wal_directory(&mut self) -> Result<(), SourceError> {
        for path in list(&self.wal_dir)? {
            match segment_name(&path).filter(|_| !path.is_dir()) {
                Some(name) => self.segments.push(Segment { name, blob: Blob::open(&path)? }),
                None => {
                    if path.extension().is_some_and(|extension| extension == "broken")
                        && let Some(name) = segment_name(&path.with_extension(""))
                        && let Ok(blob) = Blob::open(&path)
                    {
                        self.broken.push(Segment { name, blob });
                    }
                    self.others.push(path);
                }
            }
        }
        Ok(())
    }

    fn add_snap_directory(&mut self) -> Result<(), SourceError> {
        for path in list(&self.snap_dir)? {
            if path.ends_with("db") {
                self.db = Some(Blob::open(&path)?);
            } else if path.extension().is_some_and(|extension| extension == "snap") && !path.is_dir() {
                let mut blob = Blob::open(&path)?;
                if self.snaps.len() >= OPEN_SNAPS {
                    blob.close();
                }
                self.snaps.push(blob);
            } else {
                if path.as_os_str().as_encoded_bytes().ends_with(b".snap.db") && path.is_file() {
                    self.snap_dbs.push(Blob::open(&path)?);
                }
                self.others.push(path);
            }
        }
        Ok(())
    }

    fn open_file(path: &Path) -> Result<Self, SourceError> {
        let blob = Blob::open(path)?;
        let (head, root) = (blob.head(SNIFF), path.parent().unwrap_or(path));
        let is_own_name = blob.name() == "db" || blob.name().ends_with(".snap.db");
        let is_segment = Frame::decode(&head).is_ok_and(|frame| frame.record.kind == Record::CRC);
        if is_bolt(&head) || (!is_segment && is_own_name && root.ends_with("snap")) {
            let kind = if is_own_name && !has_trailer(blob.len()) { Kind::Db } else { Kind::Backup };
            Ok(Self { db: Some(blob), ..Self::new(kind, root) })
        } else if is_segment || segment_name(path).is_some() {
            let name = segment_name(path).unwrap_or(SegmentName { sequence: 0, first_index: 0 });
            Ok(Self { segments: vec![Segment { name, blob }], ..Self::new(Kind::Wal, root) })
        } else if snap::parse_name(blob.name()).is_some()
            || (head.starts_with(&[8]) && Snapshot::decode(blob.bytes()).is_ok())
        {
            Ok(Self { snaps: vec![blob], ..Self::new(Kind::Snap, root) })
        } else {
            Err(SourceError::NotEtcd(path.to_owned()))
        }
    }

    fn is_in_use(&self) -> bool {
        let last_segment = self.segments.last().and_then(|segment| segment.blob.file());
        // etcd 3 waits out a probe of `db`; 2.3, which has no `db`, would not wait out one of a segment.
        last_segment.is_some_and(running::is_write_locked)
            || self.db.as_ref().and_then(Blob::file).or(last_segment).is_some_and(running::is_flocked)
    }
}

/// Whether these first bytes are a bbolt file's, even with both meta pages destroyed.
pub fn is_bolt(head: &[u8]) -> bool {
    let names_itself = |geometry: Geometry, id: u64| {
        let header = head.get(geometry.offset(id) as usize..).and_then(|bytes| Header::decode(geometry, bytes));
        header.is_some_and(|header| {
            header.id == id && header.kind().is_some_and(|kind| (kind == PageKind::Meta) == (id < 2))
        })
    };
    Metas::decode(head).current().is_some()
        || Geometry::page_sizes().any(|page_size| {
            (1..256).filter(|id| names_itself(Geometry { page_size, ..Geometry::default() }, *id)).count() >= 2
        })
}

/// A directory's entries in name order; none if it does not exist.
fn list(directory: &Path) -> Result<Vec<PathBuf>, SourceError> {
    let entries = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match entries {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(|error| SourceError::io(directory, error))?,
    };
    paths.sort();
    Ok(paths)
}

/// A directory named `snap` alone proves nothing: home directories have one.
fn holds_member_files(directory: &Path) -> bool {
    let any = |name: &str, test: fn(&Path) -> bool| {
        list(&directory.join(name)).is_ok_and(|all| all.iter().any(|path| test(path)))
    };
    any("wal", |path| segment_name(path).is_some())
        || any("snap", |path| path.ends_with("db") || path.extension().is_some_and(|extension| extension == "snap"))
}

fn is_url(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains("://"))
}

fn segment_name(path: &Path) -> Option<SegmentName> {
    SegmentName::parse(path.file_name()?.to_str()?)
}

fn or_current(parent: &Path) -> &Path {
    if parent.as_os_str().is_empty() { Path::new(".") } else { parent }
}

fn is_same(left: &Path, right: &Path) -> bool {
    std::path::absolute(left).ok() == std::path::absolute(right).ok()
}
