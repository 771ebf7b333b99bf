//! Where things lie in the files of a sound directory, so that damage can be aimed.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use etcdfsck_format::bolt::{BucketValue, LeafElement, Meta, Metas, Page, PageKind};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::{bucket, name};
use etcdfsck_format::wal::{Frame, Payload};

use crate::files;

#[derive(Clone, Debug)]
pub struct LoggedRecord {
    pub segment: PathBuf,
    pub frame: Range<u64>,
    pub data: Range<u64>,
    /// The raft index, if the record is an entry.
    pub entry: Option<u64>,
    pub is_hard_state: bool,
}

#[derive(Clone, Debug)]
pub struct StoredRow {
    pub key: Vec<u8>,
    pub revision: i64,
    pub page: u64,
    pub key_bytes: Range<u64>,
    /// Empty for a tombstone.
    pub value_bytes: Range<u64>,
}

#[derive(Debug)]
pub struct BackendSurvey {
    pub meta: Meta,
    /// Which of pages 0 and 1 holds `meta`.
    pub meta_page: u64,
    /// The rows of the `key` bucket, oldest first.
    pub rows: Vec<StoredRow>,
    pub branches: Vec<u64>,
    /// Every page of every tree, overflow pages included.
    pub reachable: Vec<u64>,
    pub consistent_index: u64,
    pub consistent_index_at: u64,
    /// The revision of the last compaction that was begun, or 0.
    pub compacted: i64,
}

/// Every record of the log, in order.
pub fn survey_log(data_dir: &Path) -> Result<Vec<LoggedRecord>> {
    let mut records = Vec::new();
    for segment in files::segments(data_dir)? {
        let mut bytes = files::read_written(&segment)?;
        // The last record may end in zeros.
        bytes.extend([0; 16]);
        let mut offset = 0;
        while let Ok(frame) = Frame::decode(&bytes[offset..]) {
            let payload = frame.record.payload().ok();
            records.push(LoggedRecord {
                segment: segment.clone(),
                frame: offset as u64..(offset + frame.size) as u64,
                data: place(&bytes, frame.record.data),
                entry: if let Some(Payload::Entry(entry)) = &payload { Some(entry.index) } else { None },
                is_hard_state: matches!(payload, Some(Payload::State(_))),
            });
            offset += frame.size;
        }
    }
    Ok(records)
}

pub fn survey_backend(db: &Path) -> Result<BackendSurvey> {
    survey_pages(&fs::read(db)?)
}

/// As [`survey_backend`], on the file's bytes. It fails if the current tree cannot be walked.
pub fn survey_pages(file: &[u8]) -> Result<BackendSurvey> {
    let metas = Metas::decode(file);
    let meta = metas.current().context("no valid meta page")?;
    let mut survey = BackendSurvey {
        meta,
        meta_page: u64::from(metas.0[0] != Ok(meta)),
        rows: Vec::new(),
        branches: Vec::new(),
        reachable: Vec::new(),
        consistent_index: 0,
        consistent_index_at: 0,
        compacted: 0,
    };
    let mut buckets = Vec::new();
    survey.walk(file, Page::at(meta.geometry, file, meta.root)?, &mut buckets)?;
    for (_, bucket) in buckets {
        let root = match BucketValue::decode(meta.geometry, bucket.value)? {
            BucketValue::Root(id) => Page::at(meta.geometry, file, id)?,
            BucketValue::Inline(page) => page,
        };
        let mut elements = Vec::new();
        survey.walk(file, root, &mut elements)?;
        for (page, element) in elements {
            if bucket.key == bucket::KEY {
                let (revision, tombstone) = Revision::decode(element.key).context("a row has no revision")?;
                let row = Row::decode(revision, tombstone, element.value)?;
                let (key_bytes, value_bytes) = (place(file, row.key), place(file, row.value));
                survey.rows.push(StoredRow {
                    key: row.key.to_vec(),
                    revision: revision.main,
                    page,
                    key_bytes,
                    value_bytes,
                });
            } else if (bucket.key, element.key) == (bucket::META, name::CONSISTENT_INDEX) {
                survey.consistent_index = u64::from_be_bytes(element.value.try_into()?);
                survey.consistent_index_at = place(file, element.value).start;
            } else if (bucket.key, element.key) == (bucket::META, name::SCHEDULED_COMPACTION) {
                survey.compacted = Revision::decode(element.value).map_or(0, |(revision, _)| revision.main);
            }
        }
    }
    Ok(survey)
}

impl BackendSurvey {
    /// The leaves of the `key` bucket, oldest first; none if that bucket is inline.
    pub fn leaves(&self) -> Vec<u64> {
        let mut pages: Vec<_> = self.rows.iter().map(|row| row.page).filter(|&page| page != 0).collect();
        pages.dedup();
        pages
    }

    fn walk<'a>(&mut self, file: &'a [u8], page: Page<'a>, found: &mut Vec<(u64, LeafElement<'a>)>) -> Result<()> {
        let id = page.header.id;
        ensure!((self.reachable.len() as u64) < self.meta.high_water, "the tree has a cycle");
        if id != 0 {
            self.reachable.extend(id..=id + u64::from(page.header.overflow));
        }
        if page.kind == PageKind::Branch {
            self.branches.push(id);
        }
        for position in 0..page.count() {
            if page.kind == PageKind::Branch {
                let (_, child) = page.branch_element(position).context("a bad branch element")?;
                self.walk(file, Page::at(self.meta.geometry, file, child)?, found)?;
            } else {
                found.push((id, page.leaf_element(position).context("a bad leaf element")?));
            }
        }
        Ok(())
    }
}

/// Where `part`, which is empty or borrowed from `whole`, lies in it.
fn place(whole: &[u8], part: &[u8]) -> Range<u64> {
    let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - whole.as_ptr().addr() };
    start as u64..(start + part.len()) as u64
}
