//! How etcd opens its backend, loads the rows, and matches it with the snapshot.

use etcdfsck_format::bolt::{Page, PageError, PageKind};
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{Backend, FREELIST, PageFault, Problem, RowFlaw, StoredRow};
use etcdfsck_model::{Member, Version};

use super::{Gate, refuses, wrong_data};

pub(super) fn open(member: &Member<'_>, version: Version) -> Gate {
    let backend = &member.backend;
    if let ([Err(error), Err(_)], false) = (backend.metas.0, backend.file.is_empty()) {
        return refuses(format!("failed to open database: {error}"));
    }
    for fault in &backend.page_faults {
        match fault.problem {
            Problem::LooseBound => {}
            // bbolt does not mind the depth of a page, only that it leads to none that another does.
            Problem::WrongLevel if !shares_a_child(backend, fault) => {}
            Problem::Page(PageError::BeyondFile) => return refuses("fatal error: fault"),
            _ if fault.bucket == FREELIST => return refuses("invalid freelist page"),
            Problem::Order if !version.checks_key_order_at_start() => {
                if puts_a_key_out_of_order(backend, fault) {
                    return refuses("put with unexpected smaller revision");
                }
            }
            Problem::Page(PageError::WrongId(_) | PageError::Zeroed) if version.checks_key_order_at_start() => {
                return refuses(format!("assertion failed: Page expected to be: {}", fault.page));
            }
            _ if version.walks_backend_at_start() => return refuses("freepages: failed to get all reachable pages"),
            _ => return refuses("a panic or a hang while it loads the keys"),
        }
    }
    if backend.bad_rows.iter().any(|bad| bad.flaw == RowFlaw::Undecodable) {
        return refuses("failed to unmarshal mvccpb.KeyValue");
    }
    Ok(())
}

fn shares_a_child(backend: &Backend<'_>, fault: &PageFault<'_>) -> bool {
    let branch =
        Page::at(backend.geometry(), backend.file, fault.page).ok().filter(|page| page.kind == PageKind::Branch);
    branch.is_some_and(|page| {
        (0..page.count())
            .filter_map(|at| page.branch_element(at))
            .any(|(_, child)| backend.used.contains(child as usize))
    })
}

/// etcd indexes rows in page order, and stops when a key's revision does not rise.
fn puts_a_key_out_of_order(backend: &Backend<'_>, fault: &PageFault<'_>) -> bool {
    let Ok(page) = Page::at(backend.geometry(), backend.file, fault.page) else { return true };
    let (history, place) = (&backend.history, *fault.bounds.revisions().start());
    let before = history.rows().partition_point(|row| row.revision() < place);
    let elements =
        (0..page.count()).filter_map(|at| page.leaf_element(at)).filter(|element| !fault.bounds.contains(element.key));
    let mut strays = elements.filter_map(|element| StoredRow::new(element.key, element.value).ok());
    fault.bucket != bucket::KEY
        || page.kind != PageKind::Leaf
        || strays.any(|stray| {
            let up_to = history.rows().partition_point(|row| row.revision() <= stray.revision());
            let earlier_is_newer = history
                .newest_before(stray.key(), before)
                .is_some_and(|at| history.rows()[at].revision() >= stray.revision());
            earlier_is_newer || history.newest_before(stray.key(), up_to).is_some_and(|at| at >= before)
        })
}

/// The backend has to be as new as the snapshot; the log supplies the rest.
pub(super) fn recover(member: &Member<'_>, version: Version, snapshot_index: u64) -> Gate {
    let applied = member.backend.records.consistent_index;
    if applied < snapshot_index && version.has_backend() && (applied > 0 || version.needs_backend_at_snapshot()) {
        return refuses("failed to find database snapshot file (snap: snapshot file doesn't exist)");
    }
    if member.files.db.is_none() && snapshot_index > 0 && member.version.has_backend() {
        return refuses("database file of the backend is missing");
    }
    if member.backend.file.is_empty() && member.log.is_born_from_restore() && member.version.has_backend() {
        return wrong_data("it replays the log without the restored keys");
    }
    Ok(())
}
