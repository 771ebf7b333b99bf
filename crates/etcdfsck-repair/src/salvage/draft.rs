//! A backend in the making. Rows stay where they were found; only those made from the log take memory.

use etcdfsck_format::bolt::Geometry;
use etcdfsck_format::mvcc::Row;
use etcdfsck_model::backend::{Arena, Backend, Buckets, History, Records, StoredRow};
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::salvage::{BaseOrigin, Salvaged};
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

    /// What was rebuilt from the evidence, with the members of its last entry.
    pub fn of_salvaged(salvaged: &Salvaged<'a>, member: &Member<'_>) -> Self {
        let Salvaged { history, base, records, .. } = salvaged;
        let (geometry, carried) = (member.backend.geometry(), base.buckets.clone());
        let mut draft = Self { history: history.clone(), records: base.records.clone(), geometry, carried };
        let mut contents = draft.contents();
        contents.advance_to(salvaged.state(member.version), member);
        draft.records = contents.records;
        draft.compacted_at(records.compacted());
        if matches!(base.origin, BaseOrigin::Beginning | BaseOrigin::Remains) {
            draft.take_cluster_from(member);
        }
        draft
    }

    /// Fills in the members and versions that a backend keeps, from the `.snap` file and the log.
    pub fn take_cluster_from(&mut self, member: &Member<'_>) {
        let records = &mut self.records;
        let index = records.consistent_index;
        let cluster = member.cluster_at(index).unwrap_or_else(|| member.cluster.clone());
        if member.version.stores_term() {
            records.term = Some(member.log.term_at(index).or(records.term).unwrap_or(member.log.state.term));
            records.conf_state = Some(cluster.conf_state);
        }
        records.storage_version =
            records.storage_version.or(cluster.membership.cluster_version.filter(|version| !version.has_v2_store()));
        records.membership = cluster.membership;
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

    pub fn put_into(mut self, plan: &mut Plan<'a>, member: &Member<'_>) {
        // The source may be from a machine of the other byte order.
        self.geometry.big_endian = member.backend.meta.map(|own| own.geometry).unwrap_or_default().big_endian;
        // Left in place, a leader's backend could be installed over the new one.
        member.files.snap_dbs.iter().for_each(|blob| plan.remove(Place::snap(blob.name())));
        plan.put(Place::db(), self.contents().size(), move |file| self.contents().write(file));
    }
}
