//! Fills holes in the history with rows from another copy of the backend.

use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_model::backend::{Backend, StoredRow};
use etcdfsck_model::replay::Keyspace;

use super::correct::{Damaged, Holes};

/// Takes the rows of a whole backend of the same history. Where it is new enough to know what our compaction left,
/// that closes the hole. Says whether it helped.
pub(super) fn fill_from<'a>(
    damaged: &mut Damaged<'a>,
    source: &Backend<'a>,
    name: &str,
    steps: &mut Vec<String>,
) -> bool {
    let compacted = damaged.draft.records.compacted();
    let theirs = Keyspace::new(&source.history, source.revision(), 0);
    let is_due = |row: &&StoredRow<'a>| {
        row.main() > compacted
            || (source.revision() >= compacted
                && theirs.get_at(row.key(), compacted).is_some_and(|kept| kept.revision == row.revision()))
    };
    let found = source.history.rows().iter().filter(|row| is_in(&damaged.holes, row.revision())).filter(is_due);
    let is_ours = |row: &&StoredRow<'a>| {
        source.records.consistent_index <= damaged.draft.records.consistent_index
            || row.main() <= damaged.draft.revision()
    };
    let added = merge(damaged, found.filter(is_ours).copied().collect());
    let top = if source.records.consistent_index == damaged.draft.records.consistent_index {
        i64::MAX
    } else {
        source.revision()
    };
    let knows = |hole: &std::ops::RangeInclusive<Revision>| {
        let theirs = source.records.compacted();
        source.revision() >= compacted && hole.end().main <= top && (theirs <= compacted || theirs < hole.start().main)
    };
    let holes = damaged.holes.len();
    damaged.holes.retain(|hole| !knows(hole));
    if added > 0 {
        steps.push(format!("Take {} from {name}.", count(added, "row")));
    }
    added > 0 || damaged.holes.len() < holes
}

pub(super) fn is_in(holes: &Holes, revision: Revision) -> bool {
    holes.get(holes.partition_point(|hole| *hole.end() < revision)).is_some_and(|hole| hole.contains(&revision))
}

/// Adds the rows that the draft lacks, and says how many they were.
pub(super) fn merge<'a>(damaged: &mut Damaged<'a>, found: Vec<StoredRow<'a>>) -> usize {
    let own = damaged.draft.history.rows();
    let mut rows = [own, &found].concat();
    rows.sort_by_key(StoredRow::revision);
    rows.dedup_by_key(|row| row.revision());
    let added = rows.len() - own.len();
    if added > 0 {
        damaged.draft = damaged.draft.with_rows(rows);
    }
    added
}
