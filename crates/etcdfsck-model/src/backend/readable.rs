//! A backend as far as its disk delivered it. A value with zeros for a bad sector still decodes, so it is taken out here.

use std::ops::Range;

use etcdfsck_format::bolt::Metas;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_source::Blob;

use super::{Backend, BadRecord, BadRow, History, Records, RowFlaw, StoredRow};

/// bbolt grows a file by 16 MiB at a time. A longer hole comes from a damaged inode, and is not worth searching.
const LONGEST_HOLE_AT_THE_END: usize = 256 << 20;

impl<'a> Backend<'a> {
    /// The commit that etcd would open, without what could not be read.
    pub fn of(blob: &'a Blob) -> Self {
        let file = blob.bytes();
        let in_use = Metas::decode(file).current().map_or(0, |meta| meta.geometry.offset(meta.high_water));
        let end = blob.data_end().saturating_add(LONGEST_HOLE_AT_THE_END).max(in_use as usize);
        Self::read(file.get(..end).unwrap_or(file)).without(blob.unreadable())
    }

    /// Counts each row and record that touches these ranges of the file as bad.
    pub fn without(mut self, unreadable: &'a [Range<usize>]) -> Self {
        if unreadable.is_empty() {
            return self;
        }
        self.unreadable = unreadable;
        let (kept, lost): (Vec<_>, Vec<_>) = self.history.rows().iter().partition(|row| self.is_readable(row.stored()));
        let lost: Vec<_> = lost.iter().map(|row| self.unreadable_row(row)).collect();
        self.bad_rows.extend(lost);
        self.history = History::new(kept);

        let (mut buckets, mut lost) = (std::mem::take(&mut self.buckets), Vec::new());
        for (&bucket, records) in &mut buckets {
            let damaged = records.extract_if(.., |(key, value)| !(self.is_readable(key) && self.is_readable(value)));
            lost.extend(damaged.map(|(key, value)| BadRecord { bucket, key, value }));
        }
        (self.records, self.bad_records) = Records::decode(&buckets);
        self.bad_records.extend(lost);
        Self { buckets, ..self }
    }

    /// Whether the disk delivered all of `part`. Bytes from elsewhere count as delivered.
    pub fn is_readable(&self, part: &[u8]) -> bool {
        let Some(start) = self.offset_of(part).map(|start| start as usize) else { return true };
        let next = self.unreadable.get(self.unreadable.partition_point(|range| range.end <= start));
        next.is_none_or(|range| range.start >= start + part.len())
    }

    fn unreadable_row(&self, row: &StoredRow<'a>) -> BadRow<'a> {
        // A leaf stores each key right before its value.
        let end = self.offset_of(row.stored()).unwrap_or_default() as usize;
        let start = end.saturating_sub(Revision::ENCODED + usize::from(row.is_tombstone()));
        let (page, row_key) = ((start / self.geometry().page_size) as u64, &self.file[start..end]);
        BadRow { page, row_key, stored: row.stored(), flaw: RowFlaw::Unreadable, bounds: Default::default() }
    }
}
