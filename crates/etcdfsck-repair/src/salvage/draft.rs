//! A backend in the making. Rows stay where they were found; only those made from the log take memory.

use etcdfsck_format::bolt::Geometry;
use etcdfsck_format::mvcc::Row;
use etcdfsck_model::backend::{Backend, Buckets, History, Records, StoredRow};
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::{Member, Version};

use crate::build::Contents;
use crate::layout::Place;
use crate::plan::Plan;

#[derive(Clone)]
pub(crate) struct Draft<'a> {
    pub history: History<'a>,
    pub records: Records,
    geometry: Geometry,
    carried: Buckets<'a>,
}

impl<'a> Draft<'a> {
    pub fn of(backend: &Backend<'a>) -> Self {
        let mut carried = backend.buckets.clone();
        // A name that nothing knows, in a file with bad records, is more likely damage than a newer etcd's.
        if !backend.has_all_records() {
            carried.clear();
        }
        carried.retain(|name, _| {
            !etcdfsck_format::schema::bucket::ALL
                .iter()
                .any(|known| etcdfsck_format::crc::differ_by_one_bit(known, name))
        });
        Self {
            history: backend.history.clone(),
            records: backend.records.clone(),
            geometry: backend.geometry(),
            carried,
        }
    }

    pub fn revision(&self) -> i64 {
        self.history.revision(self.records.compacted())
    }

    pub fn state(&self, version: Version) -> State<'_> {
        State::at(&self.history, &self.records, self.revision(), version)
    }

    pub fn contents(&self) -> Contents<'_> {
        let keys = Keyspace::new(&self.history, self.revision(), self.records.compacted());
        Contents { keys, records: self.records.clone(), geometry: self.geometry, carried: self.carried.clone() }
    }

    pub fn with_rows(&self, rows: Vec<StoredRow<'a>>) -> Self {
        Self {
            history: History::new(rows),
            records: self.records.clone(),
            geometry: self.geometry,
            carried: self.carried.clone(),
        }
    }

    /// Takes on `contents`, which began as this draft's.
    pub fn replaced_by(&self, contents: Contents<'_>, arena: &'a Arena) -> Self {
        let mut known = self.history.rows().iter().peekable();
        let mut store = |row: Row<'_>| {
            while known.next_if(|stored| stored.revision() < row.revision).is_some() {}
            let is_same_bytes = |stored: &&StoredRow<'a>| {
                stored.revision() == row.revision && stored.key().as_ptr() == row.key.as_ptr()
            };
            known.next_if(is_same_bytes).copied().or_else(|| arena.store(&row))
        };
        let mut draft = self.with_rows(contents.keys.rows().filter_map(&mut store).collect());
        draft.records = contents.records;
        draft.compacted_at(contents.keys.compacted());
        draft
    }

    /// Moves on to `state`, which entries of the member's log lead to from this draft.
    pub fn advanced_to(&self, state: State<'_>, member: &Member<'_>, arena: &'a Arena) -> Self {
        let mut contents = self.contents();
        contents.advance_to(state, member);
        self.replaced_by(contents, arena)
    }

    pub fn compacted_at(&mut self, revision: i64) {
        let point = Some(revision).filter(|revision| *revision > 0);
        (self.records.scheduled_compaction, self.records.finished_compaction) = (point, point);
    }

    pub fn put_into(self, plan: &mut Plan<'a>, member: &Member<'_>) {
        // Left in place, a leader's backend could be installed over the new one.
        member.files.snap_dbs.iter().for_each(|blob| plan.remove(Place::snap(blob.name())));
        plan.put(Place::db(), self.contents().size(), move |file| self.contents().write(file));
    }
}

/// Holds the rows that a repair makes up from the log, until the plan has run.
#[derive(Default)]
pub(crate) struct Arena(bumpalo::Bump);

impl Arena {
    pub(super) fn store(&self, row: &Row<'_>) -> Option<StoredRow<'_>> {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        row.encode_key(&mut key);
        row.encode_value(&mut value);
        StoredRow::new(&key, self.0.alloc_slice_copy(&value)).ok()
    }
}
