//! What a leftover takes on disk and what etcd data it holds.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcdfsck_check::catalogue::backend::DB_ROW_DIFFERS;
use etcdfsck_check::{Diagnosis, Hex};
use etcdfsck_source::{Files, SourceError};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::find::{self, Nature};
use super::lineage::{Holdings, Lineage};
use crate::files::{self, tree};

pub(super) type Listing = [(PathBuf, Metadata)];

/// The etcd data in a leftover. If it holds several members or db files, the one that is most important to keep.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Data {
    /// Its cluster.
    pub cluster_id: Option<Hex>,
    /// Null without a db.
    pub revision: Option<i64>,
    /// Its live keys.
    pub keys: usize,
    /// Whether it is free of damage.
    pub sound: bool,
    /// How it relates to the member.
    pub lineage: Lineage,
    /// Keys that are current in the copy but missing from the member, such as deleted keys.
    #[serde(rename = "keys_only_here", serialize_with = "as_count")]
    #[schemars(with = "usize")]
    pub missing_keys: Vec<Vec<u8>>,
    /// The keys whose last write in the copy the member neither has nor is shown to have superseded.
    #[serde(skip)]
    pub(super) unsuperseded: Vec<Vec<u8>>,
    /// Whether it belongs to another member that is still in the cluster.
    #[serde(skip)]
    pub(super) is_of_peer: bool,
    /// Whether it is of another cluster, and all that it serves was copied into the member.
    #[serde(skip)]
    pub(super) has_arrived: bool,
}

impl Data {
    /// What goes with the copy. Of an earlier state, that is not the keys which clients have deleted since.
    pub(super) fn keys_at_stake(&self) -> BTreeSet<&Vec<u8>> {
        let missing = self.missing_keys.iter().filter(|_| self.lineage != Lineage::Older);
        missing.chain(&self.unsuperseded).collect()
    }
}

fn as_count<S: Serializer>(keys: &[Vec<u8>], serializer: S) -> Result<S::Ok, S::Error> {
    keys.len().serialize(serializer)
}

#[derive(Default)]
pub(super) struct Contents {
    pub data: Option<Data>,
    /// The files that an etcd running on it would lock.
    pub lockable: Vec<PathBuf>,
    /// Why it must stay whatever the flags.
    pub obstacle: Option<String>,
}

/// Blocks in use, a file with several names counted once.
pub(super) fn size_on_disk(listing: &Listing) -> u64 {
    let mut seen = HashSet::new();
    listing.iter().filter(|(_, status)| seen.insert(status.ino())).map(|(_, status)| status.blocks() * 512).sum()
}

/// When a file in it was last written, in Unix seconds. A directory's own time changes with every rename in it.
pub(super) fn last_written(listing: &Listing) -> Option<i64> {
    let files = listing.iter().filter(|(_, status)| status.is_file()).map(|(_, status)| status.mtime());
    files.max().or_else(|| Some(listing.first()?.1.mtime()))
}

pub(super) fn read(root: &Path, listing: &Listing, nature: Nature, live: &Holdings) -> Contents {
    let mut contents = Contents::default();
    let members = members_in(root, listing);
    let mut sources = members.clone();
    for (relative, status) in listing {
        let path = files::below(root, relative);
        let is_of_member = find::is_needed(&path) && members.iter().any(|member| path.starts_with(member));
        if status.is_symlink() && (relative.as_os_str().is_empty() || find::is_needed(&path)) {
            contents.obstacle =
                Some(format!("{} is a symbolic link, and etcdfsck does not follow it.", files::name(&path).display()));
        } else if !status.is_file() && !status.is_dir() && !status.is_symlink() {
            contents.obstacle = Some(format!("{} is a device, socket or pipe.", files::name(&path).display()));
        } else if status.is_file() && !is_of_member {
            sources.push(path);
        }
    }
    if contents.obstacle.is_some() {
        return contents;
    }
    let (mut unsuperseded, mut has_all_arrived) = (BTreeSet::new(), true);
    for source in sources {
        match Files::open(&source, None) {
            Ok(files) => {
                if files.unpacked.is_none() {
                    let blobs = files.db.iter().chain(files.segments.iter().map(|segment| &segment.blob));
                    contents.lockable.extend(blobs.map(|blob| blob.path().to_owned()));
                }
                if nature == Nature::Copy && holds_more(&files) {
                    let name = files::name(&source).display();
                    contents.obstacle = Some(format!("{name} holds more than one member's files."));
                }
                let found = examine(&files, live);
                has_all_arrived &= found.has_arrived;
                unsuperseded.extend(found.unsuperseded.iter().cloned());
                contents.data = contents
                    .data
                    .into_iter()
                    .chain([found])
                    .max_by_key(|data| (data.lineage, data.sound, data.revision));
            }
            Err(SourceError::NotEtcd(_)) => {
                let relative = source.strip_prefix(root).unwrap_or(&source);
                let is_foreign = source != root && source.is_file() && !find::belongs_in_data_dir(relative);
                if is_foreign && (nature == Nature::Copy || root.ends_with(find::MOVED_ASIDE)) {
                    contents.obstacle =
                        Some(format!("It holds {}, which is not one of etcd's files.", relative.display()));
                }
            }
            Err(SourceError::InUse(_)) => contents.obstacle = Some("It is in use by a running etcd.".to_owned()),
            Err(error) => contents.obstacle = Some(format!("It cannot be read: {error}.")),
        }
    }
    if let Some(data) = &mut contents.data {
        data.unsuperseded = unsuperseded.into_iter().collect();
        data.has_arrived = has_all_arrived;
    }
    contents
}

/// The directories at or below `root` that have a `snap` or a `wal` in them.
fn members_in(root: &Path, listing: &Listing) -> Vec<PathBuf> {
    let parts =
        listing.iter().filter(|(path, status)| !status.is_file() && (path.ends_with("snap") || path.ends_with("wal")));
    let mut members: Vec<_> = parts.map(|(path, _)| files::below(root, files::parent(path))).collect();
    members.sort();
    members.dedup();
    members
}

/// Whether an archive has anything in it but the member or backup that was found there.
fn holds_more(files: &Files) -> bool {
    let Some(top) = files.unpacked.as_ref().map(|unpacked| unpacked.path()).filter(|top| top.is_dir()) else {
        return false;
    };
    let is_backend = |path: &Path| files.db.as_ref().is_some_and(|db| db.path() == top.join(path));
    !tree::walk(top).is_ok_and(|inner| {
        let is_etcds = |(path, status): &(PathBuf, Metadata)| {
            status.is_dir() || is_backend(path) || find::belongs_in_data_dir(path)
        };
        members_in(top, &inner).len() <= 1 && inner.iter().all(is_etcds)
    })
}

fn examine(files: &Files, live: &Holdings) -> Data {
    let diagnosis = Diagnosis::of(files);
    let (copy, report) = (Holdings::of(&diagnosis.member), &diagnosis.report);
    // What `etcdctl backup` makes is no member, and still a sound copy.
    let damage =
        if diagnosis.member.is_outcast() { diagnosis.as_backup().has_errors() } else { diagnosis.damage().is_some() };
    let (sound, apparent) = (!damage, copy.lineage(live));
    let (member, backend) = (report.member.as_ref(), report.backend);
    let is_of_peer = member.is_some_and(|own| {
        live.member.log.identity.is_some_and(|live| live.cluster_id == own.cluster_id.0 && live.member_id != own.id.0)
            && live.member.membership().members.contains_key(&own.id.0)
    });
    // A name that the copy's own log contradicts is damage, and no client's write.
    let garbled = diagnosis.findings().iter().filter(|finding| finding.code == &DB_ROW_DIFFERS);
    let garbled: BTreeSet<_> = garbled.filter_map(|finding| finding.evidence.keys.first()).map(|key| &key.0).collect();
    let mut unsuperseded = copy.keys_not_superseded_in(live);
    unsuperseded.retain(|key| diagnosis.split.is_some() || !garbled.contains(key));
    Data {
        unsuperseded,
        cluster_id: member.map(|member| member.cluster_id),
        revision: backend.map(|backend| backend.revision),
        keys: backend.map_or(0, |backend| backend.keys) + member.map_or(0, |member| member.v2_keys),
        sound,
        lineage: if sound { apparent } else { copy.lineage_if_damaged(apparent, live) },
        missing_keys: copy.keys_missing_from(live),
        is_of_peer,
        has_arrived: sound && copy.has_arrived_in(live),
    }
}
