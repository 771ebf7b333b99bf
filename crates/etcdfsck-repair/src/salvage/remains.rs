//! Fills holes in the history with rows from pages that nothing points to.
//!
//! A row never changes and names its own revision, so any copy of it is genuine. The danger is the other one: a copy
//! can outlive the compaction that removed it, and would bring a deleted key back.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_check::words::count;
use etcdfsck_format::bolt::Page;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::request::{Operation, Request, Topic};
use etcdfsck_model::backend::{Backend, CarvedLeaf, History, StoredRow, carve_leaves};

use super::case::Case;
use super::correct::Damaged;
use super::patchwork::{is_in, merge};

/// Takes rows from freed and cut-off pages, and from `others`, which are too old or too damaged to close a hole.
///
/// Returns the rows that were taken although their key may have been deleted since.
pub(super) fn fill_from_remains<'a>(
    case: &Case<'a>,
    damaged: &mut Damaged<'a>,
    others: &[Backend<'a>],
    steps: &mut Vec<String>,
) -> Vec<StoredRow<'a>> {
    let leaves = gather_leaves(case, others);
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
    drop_the_passed_over(&leaves, &mut candidates);

    let compacted = damaged.draft.records.compacted();
    let may_be_deleted = |position: &usize| {
        let row = &everything.rows()[*position];
        let was_there_later = everything.next(*position).is_some_and(|at| !everything.rows()[at].is_first_version());
        row.main() <= compacted && !was_there_later
    };
    let positions = candidates.iter().filter_map(|revision| everything.position_of(*revision));
    let mut alive = outlasting(case, damaged, &everything, positions.collect());
    if has_every_leaf(case, damaged, &leaves) {
        let current = on_current_pages(case, damaged, &everything, &leaves, &candidates);
        alive
            .retain(|position| !may_be_deleted(position) || current.contains(&everything.rows()[*position].revision()));
    }
    let row = |position: &usize| everything.rows()[*position];
    let doubtful = alive.iter().filter(|position| may_be_deleted(position)).map(row).collect();
    let added = merge(damaged, alive.iter().map(row).collect());
    if added > 0 {
        steps.push(format!(
            "Take {} from freed pages, pages cut off from the tree, and older copies.",
            count(added, "row")
        ));
    }
    doubtful
}

/// The whole ones come last, so that their copy of a row wins.
fn gather_leaves<'a>(case: &Case<'a>, others: &[Backend<'a>]) -> Vec<CarvedLeaf<'a>> {
    let own = &case.member.backend;
    // A page that the tree reaches in the wrong place may still be the only copy of its rows.
    let mut used = own.used.clone();
    own.page_faults.iter().for_each(|fault| used.remove(fault.page as usize));
    let mut leaves = carve_leaves(own.file, own.geometry(), &used);
    leaves.iter_mut().for_each(|leaf| leaf.rows.retain(|row| own.is_readable(row.stored())));
    leaves.extend(others.iter().map(|other| CarvedLeaf {
        position: 0,
        rows: other.history.rows().to_vec(),
        is_whole: other.is_whole(),
    }));
    leaves.sort_by_key(|leaf| leaf.is_whole);
    leaves
}

/// Rows are only ever appended, so a page that has a row's neighbours and not the row was written after its removal.
fn drop_the_passed_over(leaves: &[CarvedLeaf<'_>], candidates: &mut BTreeSet<Revision>) {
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
}

/// The rows of the whole pages that may still be in use: not listed as free, and with no row that was compacted away.
fn on_current_pages(
    case: &Case<'_>,
    damaged: &Damaged<'_>,
    everything: &History<'_>,
    leaves: &[CarvedLeaf<'_>],
    candidates: &BTreeSet<Revision>,
) -> BTreeSet<Revision> {
    let finished = damaged.draft.records.finished_compaction.unwrap_or(0);
    let was_removed = |row: &StoredRow<'_>| {
        let revision = row.revision();
        let next = everything.position_of(revision).and_then(|position| everything.next(position));
        row.main() < finished
            && damaged.draft.history.position_of(revision).is_none()
            && (row.is_tombstone()
                || !candidates.contains(&revision)
                || next.is_some_and(|next| everything.rows()[next].main() < finished))
    };
    let free: BTreeSet<u64> = case.member.backend.free_pages.iter().flatten().copied().collect();
    let current = leaves
        .iter()
        .filter(|leaf| leaf.is_whole && !free.contains(&leaf.position) && !leaf.rows.iter().any(was_removed));
    current.flat_map(|leaf| &leaf.rows).map(StoredRow::revision).collect()
}

/// Whether the damage took branches alone. Each row that counts is then on a current page, and the rest were removed.
fn has_every_leaf(case: &Case<'_>, damaged: &Damaged<'_>, leaves: &[CarvedLeaf<'_>]) -> bool {
    let (own, records) = (&case.member.backend, &damaged.draft.records);
    let (geometry, pages) = (own.geometry(), own.meta.map_or(0, |meta| meta.high_water));
    let lies_on = |row: &StoredRow<'_>, page: u64| {
        own.offset_of(row.stored()).is_some_and(|start| {
            start < geometry.offset(page + 1) && start + row.stored().len() as u64 > geometry.offset(page)
        })
    };
    let is_intact = |page: u64| {
        !(2..pages).contains(&page)
            || Page::at(geometry, own.file, page).is_ok()
            || (own.used.contains(page as usize) && own.page_faults.iter().all(|fault| fault.page != page))
            || leaves.iter().filter(|leaf| leaf.is_whole).flat_map(|leaf| &leaf.rows).any(|row| lies_on(row, page))
    };
    // Damage comes in runs, and one that has reached a neighbour may have taken a leaf that nothing lists any more.
    let is_alone = |page: u64| is_intact(page.saturating_sub(1)) && is_intact(page.saturating_add(1));
    let mut faults = own.page_faults.iter().filter(|fault| fault.problem.may_lose_rows());
    damaged.is_own
        && damaged.has_records
        && records.finished_compaction == records.scheduled_compaction
        && own.bad_rows.is_empty()
        && own.file.len() as u64 >= own.size()
        && case.member.backend_file.is_none_or(|blob| blob.unreadable().is_empty())
        && faults.next().is_some_and(|fault| fault.was_branch && is_alone(fault.page))
        && faults.next().is_none()
}

/// Those of the rows at `positions` that nothing shows to have been compacted away.
fn outlasting<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    everything: &History<'a>,
    positions: Vec<usize>,
) -> Vec<usize> {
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
            if let Operation::Put(put) = operation {
                is_deleted.entry(put.key).and_modify(|deleted| *deleted = false);
            }
        });
    }
    kept.retain(|at| everything.next(*at).is_some() || is_deleted.get(rows[*at].key()) != Some(&true));
    kept
}
