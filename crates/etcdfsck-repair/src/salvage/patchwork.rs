//! Fills holes in the history with rows from wherever they survive.
//!
//! A row never changes and names its own revision, so any copy of it is genuine. The danger is the other one: a copy
//! can outlive the compaction that removed it, and would bring a deleted key back.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::request::{Request, Topic};
use etcdfsck_model::backend::{Backend, CarvedLeaf, History, StoredRow, carve_leaves};
use etcdfsck_model::replay::Keyspace;

use super::Case;
use super::correct::{Damaged, Holes};

/// Takes the rows of a whole backend of the same history. Where it is new enough to know what our compaction left,
/// that closes the hole.
pub(super) fn fill_from<'a>(damaged: &mut Damaged<'a>, source: &Backend<'a>, name: &str, steps: &mut Vec<String>) {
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
    damaged.holes.retain(|hole| !knows(hole));
    if added > 0 {
        steps.push(format!("Take {} from {name}.", count(added, "row")));
    }
}

/// Takes rows from pages that nothing points to, and from `others`, which are too old or too damaged to close a hole.
pub(super) fn fill_from_remains<'a>(
    case: &Case<'a>,
    damaged: &mut Damaged<'a>,
    others: &[Backend<'a>],
    steps: &mut Vec<String>,
) {
    let own = &case.member.backend;
    // A page that the tree reaches in the wrong place may still be the only copy of its rows.
    let mut used = own.used.clone();
    own.page_faults.iter().for_each(|fault| used.remove(fault.page as usize));
    let mut leaves = carve_leaves(own.file, own.geometry(), &used);
    leaves.iter_mut().for_each(|leaf| leaf.rows.retain(|row| is_readable(case, row)));
    leaves.extend(others.iter().map(|other| CarvedLeaf {
        position: 0,
        rows: other.history.rows().to_vec(),
        is_whole: other.is_whole(),
    }));
    leaves.sort_by_key(|leaf| leaf.is_whole);

    let mut found: BTreeMap<Revision, StoredRow<'a>> =
        leaves.iter().flat_map(|leaf| &leaf.rows).map(|row| (row.revision(), *row)).collect();
    found.extend(damaged.draft.history.rows().iter().map(|row| (row.revision(), *row)));
    let everything = History::new(found.into_values().collect());
    if !damaged.has_records && damaged.draft.records.compacted() == 0 {
        let newest = everything.rows().last().map_or(1, StoredRow::main);
        damaged.draft.compacted_at(super::guess::compaction_point(case.member, newest));
    }
    let is_new = |revision| is_in(&damaged.holes, revision) && damaged.draft.history.position_of(revision).is_none();
    let mut candidates: BTreeSet<Revision> =
        everything.rows().iter().map(StoredRow::revision).filter(|revision| is_new(*revision)).collect();
    // Rows are only ever appended, so a page that has a row's neighbours and not the row was written after its removal.
    for rows in leaves.iter().filter(|leaf| leaf.is_whole).map(|leaf| &leaf.rows) {
        if let (Some(first), Some(last)) = (rows.first(), rows.last()) {
            let is_absent = |revision: &Revision| rows.binary_search_by_key(revision, StoredRow::revision).is_err();
            let removed: Vec<Revision> =
                candidates.range(first.revision()..=last.revision()).copied().filter(is_absent).collect();
            for revision in &removed {
                candidates.remove(revision);
            }
        }
    }
    let positions = candidates.iter().filter_map(|revision| everything.position_of(*revision));
    let alive = outlasting(case, damaged, &everything, positions.collect());
    let added = merge(damaged, alive);
    if added > 0 {
        steps.push(format!(
            "Take {} from freed pages, pages cut off from the tree, and older copies.",
            count(added, "row")
        ));
    }
}

/// Those of the rows at `positions` that nothing shows to have been compacted away.
fn outlasting<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    everything: &History<'a>,
    positions: Vec<usize>,
) -> Vec<StoredRow<'a>> {
    let (records, rows) = (&damaged.draft.records, everything.rows());
    let compacted = records.compacted();
    let is_superseded = |position: usize| {
        let row = everything.row(position);
        match everything.next(position).map(|next| rows[next]) {
            Some(next) => {
                next.main() <= compacted
                    || (!next.is_tombstone()
                        && next.row().create_revision > row.revision.main
                        && next.is_first_version())
            }
            None => row.lease != 0 && damaged.has_records && !records.leases.contains_key(&row.lease),
        }
    };
    let is_old = |position: usize| rows[position].main() <= compacted;
    let mut kept: Vec<usize> =
        positions.into_iter().filter(|at| !(is_old(*at) && (rows[*at].is_tombstone() || is_superseded(*at)))).collect();

    // An old row that is the last of its key: was the key deleted in the log, and never put again?
    let last_rows = kept.iter().filter(|at| is_old(**at) && everything.next(**at).is_none());
    let mut is_deleted: BTreeMap<&[u8], bool> = last_rows.map(|at| (rows[*at].key(), false)).collect();
    let applied = case.member.log.entries(1..=records.consistent_index).filter(|logged| logged.topic == Topic::Keys);
    for logged in applied.take(if is_deleted.is_empty() { 0 } else { usize::MAX }) {
        let request = logged.request().unwrap_or_default().request;
        if let Request::Delete(delete) = &request {
            let covered = is_deleted.range_mut(delete.range.key..).take_while(|(key, _)| delete.range.contains(key));
            covered.for_each(|(_, deleted)| *deleted = true);
        }
        request.for_each_operation(|operation| {
            if let etcdfsck_format::request::Operation::Put(put) = operation {
                is_deleted.entry(put.key).and_modify(|deleted| *deleted = false);
            }
        });
    }
    kept.retain(|at| everything.next(*at).is_some() || is_deleted.get(rows[*at].key()) != Some(&true));
    kept.into_iter().map(|at| rows[at]).collect()
}

/// Whether the disk delivered all of a row of the member's own file.
pub(super) fn is_readable(case: &Case<'_>, row: &StoredRow<'_>) -> bool {
    let member = case.member;
    let (Some(blob), Some(start)) = (member.backend_file, member.backend.offset_of(row.stored())) else { return true };
    let (start, end) = (start as usize, start as usize + row.stored().len());
    blob.unreadable().iter().all(|range| range.end <= start || range.start >= end)
}

fn is_in(holes: &Holes, revision: Revision) -> bool {
    holes.get(holes.partition_point(|hole| *hole.end() < revision)).is_some_and(|hole| hole.contains(&revision))
}

/// Adds the rows that the draft lacks, and says how many they were.
fn merge<'a>(damaged: &mut Damaged<'a>, found: Vec<StoredRow<'a>>) -> usize {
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
