//! Named, seeded damage to a sound data directory.

mod buckets;
mod survey;

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;

pub use buckets::{Bucket, edit_bucket, swap_byte_order};
pub use survey::{BackendSurvey, LoggedRecord, StoredRow, survey_backend, survey_log, survey_pages};

use crate::files;

const SECTOR: u64 = 512;
const BLOCK: u64 = 4096;
const TRAILER: u64 = 32;
/// A starting etcd logs a few entries of its own. A log that ends just short of the backend would catch up by those,
/// sooner or later, so that the outcome would depend on timing.
const LEAST_LOST: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Only the first sectors of a further, unacknowledged entry reached the disk. This is harmless.
    WalTornTail,
    /// A bit flips in an entry that the backend has applied.
    WalFlipEntry,
    /// A bit flips in the length word of a record.
    WalFlipLength,
    /// A block of the log reads as zeros.
    WalZeroBlock,
    /// The last segment ends inside an entry that the backend has applied.
    WalTruncated,
    /// The last few applied entries are gone without a trace, as when a disk lies about fsync.
    WalLostTail,
    WalLastSegmentEmpty,
    WalDirMissing,
    /// A bit flips in the newest `.snap` file.
    SnapFlip,
    SnapEmpty,
    SnapMissing,
    SnapsAllMissing,
    DbMissing,
    DbEmpty,
    /// The backend ends before its last page in use.
    DbTruncated,
    DbNewerMetaZeroed,
    DbBothMetasZeroed,
    /// A leaf of the `key` bucket reads as zeros.
    DbZeroLeaf,
    DbZeroBranch,
    /// Any page in use holds random bytes.
    DbGarbagePage,
    /// A misdirected write puts one leaf over another.
    DbMisplacedLeaf,
    /// A bit flips in a live value whose put is still in the log.
    DbFlipValue,
    /// A bit flips in the name of such a key.
    DbFlipKey,
    /// The consistent index claims entries that the log never had.
    DbIndexTooHigh,
    /// The backend is put back from the backup `earlier.db` beside the directory, which fixtures have.
    DbRolledBack,
}

impl Damage {
    pub const WAL: [Self; 8] = [
        Self::WalTornTail,
        Self::WalFlipEntry,
        Self::WalFlipLength,
        Self::WalZeroBlock,
        Self::WalTruncated,
        Self::WalLostTail,
        Self::WalLastSegmentEmpty,
        Self::WalDirMissing,
    ];
    pub const SNAP: [Self; 4] = [Self::SnapFlip, Self::SnapEmpty, Self::SnapMissing, Self::SnapsAllMissing];
    pub const DB: [Self; 13] = [
        Self::DbMissing,
        Self::DbEmpty,
        Self::DbTruncated,
        Self::DbNewerMetaZeroed,
        Self::DbBothMetasZeroed,
        Self::DbZeroLeaf,
        Self::DbZeroBranch,
        Self::DbGarbagePage,
        Self::DbMisplacedLeaf,
        Self::DbFlipValue,
        Self::DbFlipKey,
        Self::DbIndexTooHigh,
        Self::DbRolledBack,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::WAL.into_iter().chain(Self::SNAP).chain(Self::DB)
    }

    /// Damages a sound directory; the seed picks the spot.
    pub fn apply(self, data_dir: &Path, seed: u64) -> Result<Harm> {
        Victim::survey(data_dir, seed)?.suffer(self)
    }
}

/// What was done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Harm {
    pub kind: Damage,
    pub file: PathBuf,
    /// The first byte changed or cut off.
    pub offset: Option<u64>,
    /// The key whose row was hit, where it was one row.
    pub key: Option<Vec<u8>>,
}

/// A directory that was surveyed while sound, so that it can suffer one kind of damage to each of its files.
#[derive(Debug)]
pub struct Victim {
    data_dir: PathBuf,
    log: Vec<LoggedRecord>,
    backend: BackendSurvey,
    /// The newest rows of live keys, where the log holds the value too.
    logged_rows: Vec<StoredRow>,
    rng: Rng,
}

enum Edit {
    Flip(Range<u64>),
    Write(u64, Vec<u8>),
    Truncate(u64),
    Remove,
}

impl Victim {
    pub fn survey(data_dir: &Path, seed: u64) -> Result<Self> {
        let (log, backend) = (survey_log(data_dir)?, survey_backend(&files::db(data_dir))?);
        let logged_rows = logged_rows(data_dir, &backend)?;
        Ok(Self { data_dir: data_dir.to_owned(), log, backend, logged_rows, rng: Rng::with_seed(seed) })
    }

    pub fn suffer(&mut self, kind: Damage) -> Result<Harm> {
        let mut key = None;
        let (file, edit) = if Damage::WAL.contains(&kind) {
            self.aim_at_log(kind)
        } else if Damage::SNAP.contains(&kind) {
            self.aim_at_snaps(kind)
        } else {
            self.aim_at_backend(kind, &mut key).map(|edit| (files::db(&self.data_dir), edit))
        }
        .with_context(|| format!("{kind:?} in {}", self.data_dir.display()))?;
        let offset = match edit {
            Edit::Flip(range) => {
                let offset = self.rng.u64(range);
                files::flip_bit(&file, offset, self.rng.u8(0..8)).map(|()| Some(offset))
            }
            Edit::Write(offset, bytes) => files::overwrite(&file, offset, &bytes).map(|()| Some(offset)),
            Edit::Truncate(length) => files::truncate(&file, length).map(|()| Some(length)),
            Edit::Remove if file.is_dir() => Ok(fs::remove_dir_all(&file).map(|()| None)?),
            Edit::Remove => Ok(fs::remove_file(&file).map(|()| None)?),
        }?;
        Ok(Harm { kind, file, offset, key })
    }

    fn aim_at_log(&mut self, kind: Damage) -> Result<(PathBuf, Edit)> {
        let (rng, last) = (&mut self.rng, self.log.last().context("the log is empty")?);
        let is_applied =
            |record: &&LoggedRecord| record.entry.is_some_and(|index| index <= self.backend.consistent_index);
        let applied: Vec<_> = self.log.iter().filter(is_applied).collect();
        let applied_at_end = || applied.iter().copied().filter(|record| record.segment == last.segment);
        let (record, edit) = match kind {
            Damage::WalTornTail => {
                let model =
                    pick(rng, applied.iter().filter(|record| record.frame.end - record.frame.start > 2 * SECTOR))?;
                let landed = (last.frame.end + 16).next_multiple_of(SECTOR) - last.frame.end;
                (last, Edit::Write(last.frame.end, files::read_range(&model.segment, model.frame.start, landed)?))
            }
            Damage::WalFlipEntry => pick(rng, applied).map(|record| (record, Edit::Flip(record.data.clone())))?,
            Damage::WalFlipLength => {
                pick(rng, &self.log).map(|record| (record, Edit::Flip(record.frame.start..record.frame.start + 3)))?
            }
            Damage::WalZeroBlock => {
                let record = pick(rng, applied.into_iter().rev().skip(LEAST_LOST))?;
                (record, Edit::Write(record.frame.start / BLOCK * BLOCK, vec![0; BLOCK as usize]))
            }
            Damage::WalTruncated => {
                let record = pick(rng, applied_at_end().rev().skip(LEAST_LOST))?;
                (record, Edit::Truncate(rng.u64(record.frame.start + 1..record.data.end)))
            }
            Damage::WalLostTail => {
                let lost = pick(rng, applied_at_end().rev().skip(LEAST_LOST).take(15))?;
                let before =
                    |record: &&LoggedRecord| record.segment == lost.segment && record.frame.end <= lost.frame.start;
                let kept =
                    self.log.iter().filter(before).rfind(|record| record.is_hard_state).context("no hard state")?;
                (kept, Edit::Write(kept.frame.end, vec![0; (last.frame.end - kept.frame.end) as usize]))
            }
            Damage::WalLastSegmentEmpty => (last, Edit::Truncate(0)),
            _ => return Ok((self.data_dir.join("member/wal"), Edit::Remove)),
        };
        Ok((record.segment.clone(), edit))
    }

    fn aim_at_snaps(&self, kind: Damage) -> Result<(PathBuf, Edit)> {
        let mut snaps = files::snaps(&self.data_dir)?;
        let newest = snaps.pop().context("no .snap file")?;
        let edit = match kind {
            Damage::SnapFlip => Edit::Flip(0..fs::metadata(&newest)?.len()),
            Damage::SnapEmpty => Edit::Truncate(0),
            Damage::SnapMissing => Edit::Remove,
            _ => snaps.iter().try_for_each(fs::remove_file).map(|()| Edit::Remove)?,
        };
        Ok((newest, edit))
    }

    fn aim_at_backend(&mut self, kind: Damage, key: &mut Option<Vec<u8>>) -> Result<Edit> {
        let (rng, backend, db) = (&mut self.rng, &self.backend, files::db(&self.data_dir));
        let size = backend.meta.geometry.page_size;
        let at = |page| backend.meta.geometry.offset(page);
        let zero = |page| Edit::Write(at(page), vec![0; size]);
        Ok(match kind {
            Damage::DbMissing => Edit::Remove,
            Damage::DbEmpty => Edit::Truncate(0),
            Damage::DbTruncated => Edit::Truncate(at(*pick(rng, &backend.reachable)?)),
            Damage::DbNewerMetaZeroed => zero(backend.meta_page),
            Damage::DbBothMetasZeroed => Edit::Write(0, vec![0; 2 * size]),
            Damage::DbZeroLeaf => zero(pick(rng, backend.leaves())?),
            Damage::DbZeroBranch => zero(*pick(rng, &backend.branches)?),
            Damage::DbGarbagePage => {
                Edit::Write(at(*pick(rng, &backend.reachable)?), (0..size).map(|_| rng.u8(..)).collect())
            }
            Damage::DbMisplacedLeaf => {
                let source = pick(rng, backend.leaves())?;
                let target = pick(rng, backend.leaves().into_iter().filter(|&page| page != source))?;
                Edit::Write(at(target), files::read_range(&db, at(source), size as u64)?)
            }
            Damage::DbFlipValue | Damage::DbFlipKey => {
                let row = pick(rng, &self.logged_rows)?;
                *key = Some(row.key.clone());
                Edit::Flip(if kind == Damage::DbFlipKey { &row.key_bytes } else { &row.value_bytes }.clone())
            }
            Damage::DbIndexTooHigh => {
                let claimed = backend.consistent_index + pick(rng, [100, 5000, 1 << 40])?;
                Edit::Write(backend.consistent_index_at, claimed.to_be_bytes().into())
            }
            _ => {
                let length = fs::copy(self.data_dir.with_file_name("earlier.db"), &db)?;
                Edit::Truncate(length - TRAILER)
            }
        })
    }
}

fn logged_rows(data_dir: &Path, backend: &BackendSurvey) -> Result<Vec<StoredRow>> {
    let newest: HashMap<_, _> = backend.rows.iter().map(|row| (&row.key, row)).collect();
    let mut rows: Vec<_> =
        newest.into_values().filter(|row| row.value_bytes.end - row.value_bytes.start >= 16).collect();
    rows.sort_by_key(|row| row.key_bytes.start);
    let log =
        files::segments(data_dir)?.iter().map(|segment| files::read_written(segment)).collect::<Result<Vec<_>>>()?;
    let mut logged = Vec::new();
    for row in rows {
        let value = files::read_range(&files::db(data_dir), row.value_bytes.start, 16)?;
        if log.iter().any(|segment| memchr::memmem::find(segment, &value).is_some()) {
            logged.push(row.clone());
        }
    }
    Ok(logged)
}

fn pick<T>(rng: &mut Rng, choices: impl IntoIterator<Item = T>) -> Result<T> {
    rng.choice(Vec::from_iter(choices)).context("the directory has nothing of the kind to damage")
}
