//! What an outage does to the files of a frozen member.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::damage::{BackendSurvey, survey_pages};
use crate::files;

const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Killed,
    LostBackendWrites,
    /// In the backend, the log and the `.snap` files.
    LostWrites,
    CopiedRunning,
    ZeroedLeaf,
    ZeroedBranch,
    ZeroedMeta,
    ZeroedRoot,
    ZeroedExtent,
    CutBackend,
    MissingBackend,
    MisdirectedPage,
    GarbagePage,
    FlippedBit,
    ZeroedLogBlock,
}

impl Fault {
    /// These mix the real blocks of several moments.
    pub const OF_TIMING: [Self; 3] = [Self::LostBackendWrites, Self::LostWrites, Self::CopiedRunning];
    /// These hit the backend.
    pub const OF_MEDIA: [Self; 10] = [
        Self::ZeroedLeaf,
        Self::ZeroedBranch,
        Self::ZeroedMeta,
        Self::ZeroedRoot,
        Self::ZeroedExtent,
        Self::CutBackend,
        Self::MissingBackend,
        Self::MisdirectedPage,
        Self::GarbagePage,
        Self::FlippedBit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Killed => "killed",
            Self::LostBackendWrites => "lost-backend-writes",
            Self::LostWrites => "lost-writes",
            Self::CopiedRunning => "copied-running",
            Self::ZeroedLeaf => "zeroed-leaf",
            Self::ZeroedBranch => "zeroed-branch",
            Self::ZeroedMeta => "zeroed-meta",
            Self::ZeroedRoot => "zeroed-root",
            Self::ZeroedExtent => "zeroed-extent",
            Self::CutBackend => "cut-backend",
            Self::MissingBackend => "missing-backend",
            Self::MisdirectedPage => "misdirected-page",
            Self::GarbagePage => "garbage-page",
            Self::FlippedBit => "flipped-bit",
            Self::ZeroedLogBlock => "zeroed-log-block",
        }
    }
}

pub struct Outage<'a> {
    /// Begins as a copy of `last`.
    pub dir: &'a Path,
    /// The member when the outage came.
    pub last: &'a Path,
    /// The moments before, oldest first. All that the oldest has was on disk.
    pub earlier: &'a [PathBuf],
    pub rng: Rng,
}

impl Outage<'_> {
    pub fn suffer(&mut self, fault: Fault) -> Result<()> {
        let db = files::db(self.dir);
        match fault {
            Fault::Killed => Ok(()),
            Fault::LostBackendWrites => self.lose_writes(&db),
            Fault::LostWrites => {
                self.lose_writes(&db)?;
                self.lose_writes(&only_segment(self.dir)?)?;
                self.lose_snaps()
            }
            Fault::CopiedRunning => self.copy_while_running(),
            Fault::ZeroedLogBlock => self.zero_log_block(),
            _ if !db.exists() => Ok(()),
            Fault::FlippedBit => self.flip_bit_in_value(),
            Fault::MissingBackend => Ok(fs::remove_file(db)?),
            _ => self.damage_media(fault),
        }
    }

    /// Each block may hold what it held at an earlier moment.
    fn lose_writes(&mut self, file: &Path) -> Result<()> {
        let now = files::read_written(file)?;
        let mut past = Vec::new();
        for moment in self.earlier {
            past.push(self.read_at(moment, file, now.len())?);
        }
        let percent = [5, 20, 50, 80][self.rng.usize(0..4)];
        for start in (0..now.len()).step_by(BLOCK) {
            let block = start..now.len().min(start + BLOCK);
            let old = &past[self.rng.usize(0..past.len())][block.clone()];
            if self.rng.u8(0..100) < percent && *old != now[block] {
                files::overwrite(file, start as u64, old)?;
            }
        }
        Ok(())
    }

    fn lose_snaps(&mut self) -> Result<()> {
        for snap in self.new_snaps()? {
            match self.rng.u8(0..3) {
                0 => files::truncate(&snap, 0)?,
                1 => fs::remove_file(snap)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// As `cp -r`: it lists the `.snap` files, reads the backend front to back, and takes the log before or after.
    fn copy_while_running(&mut self) -> Result<()> {
        for snap in self.new_snaps()? {
            fs::remove_file(snap)?;
        }
        let db = files::db(self.dir);
        let size = files::read_written(&db)?.len();
        let mut ends: Vec<_> = self.earlier.iter().map(|_| self.rng.usize(0..=size / BLOCK) * BLOCK).collect();
        ends.sort_unstable();
        let mut start = 0;
        for (moment, end) in self.earlier.iter().zip(ends) {
            files::overwrite(&db, start as u64, &self.read_at(moment, &db, size)?[start..end])?;
            start = end;
        }
        if self.rng.u8(0..3) == 0 {
            files::sparse_copy(&only_segment(&self.earlier[0])?, &only_segment(self.dir)?)?;
        }
        Ok(())
    }

    /// Any block but the first, which says whose log it is.
    fn zero_log_block(&mut self) -> Result<()> {
        let segment = only_segment(self.dir)?;
        let blocks = files::read_written(&segment)?.len() / BLOCK;
        files::overwrite(&segment, (self.rng.usize(1..blocks) * BLOCK) as u64, &[0; BLOCK])
    }

    fn flip_bit_in_value(&mut self) -> Result<()> {
        let mut rows = survey_pages(&files::read_written(&files::db(self.last))?)?.rows;
        rows.retain(|row| !row.value_bytes.is_empty());
        let row = self.rng.choice(rows).context("the backend has no value")?;
        let (db, offset) = (files::db(self.dir), self.rng.u64(row.value_bytes));
        if offset < fs::metadata(&db)?.len() {
            files::flip_bit(&db, offset, self.rng.u8(0..8))?;
        }
        Ok(())
    }

    fn damage_media(&mut self, fault: Fault) -> Result<()> {
        let sound = files::read_written(&files::db(self.last))?;
        let survey = survey_pages(&sound)?;
        let page_size = survey.meta.geometry.page_size;
        let target = self.aim(fault, &survey);
        let mut bytes = match fault {
            Fault::ZeroedExtent => vec![0; page_size << self.rng.u8(2..7)],
            Fault::GarbagePage => (0..page_size).map(|_| self.rng.u8(..)).collect(),
            Fault::MisdirectedPage => {
                let other = self.rng.usize(2..sound.len() / page_size);
                sound[other * page_size..][..page_size].to_vec()
            }
            _ => vec![0; page_size],
        };
        let db = files::db(self.dir);
        let length = fs::metadata(&db)?.len();
        let offset = survey.meta.geometry.offset(target).min(length);
        if fault == Fault::CutBackend {
            return files::truncate(&db, offset);
        }
        // An earlier fault may have cut the file, and damage does not make it grow.
        bytes.truncate((length - offset).try_into()?);
        files::overwrite(&db, offset, &bytes)
    }

    /// The page that the fault hits, or begins at.
    fn aim(&mut self, fault: Fault, survey: &BackendSurvey) -> u64 {
        let last_in_use = survey.reachable.iter().copied().max().unwrap_or(2);
        let pages = match fault {
            Fault::ZeroedLeaf => survey.leaves(),
            Fault::ZeroedBranch => survey.branches.clone(),
            Fault::ZeroedMeta => vec![0, 1],
            Fault::ZeroedRoot => vec![survey.meta.root],
            Fault::ZeroedExtent => (0..=last_in_use).step_by(4).collect(),
            Fault::CutBackend => (last_in_use / 3..=last_in_use).collect(),
            _ => survey.reachable.clone(),
        };
        self.rng.choice(pages).unwrap_or(survey.meta.root)
    }

    /// The `.snap` files that were made since the oldest moment.
    fn new_snaps(&self) -> Result<Vec<PathBuf>> {
        let mut snaps = files::snaps(self.dir)?;
        snaps.retain(|snap| snap.strip_prefix(self.dir).is_ok_and(|name| !self.earlier[0].join(name).exists()));
        Ok(snaps)
    }

    /// The first `size` bytes that `file` had at an earlier moment.
    fn read_at(&self, moment: &Path, file: &Path, size: usize) -> Result<Vec<u8>> {
        let mut bytes = files::read_written(&moment.join(file.strip_prefix(self.dir)?))?;
        bytes.resize(size, 0);
        Ok(bytes)
    }
}

/// A life purges the one segment that it fills before it is frozen.
pub fn only_segment(dir: &Path) -> Result<PathBuf> {
    files::segments(dir)?.pop().context("no log")
}
