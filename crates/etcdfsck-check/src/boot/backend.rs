//! How etcd opens its backend, loads the rows, and matches it with the snapshot.

use etcdfsck_format::Message;
use etcdfsck_format::bolt::{MetaError, Page, PageError, PageKind};
use etcdfsck_format::schema::{Lease, MemberRecord, User, bucket, name};
use etcdfsck_model::backend::{Backend, FREELIST, PageFault, Problem, RowFlaw, StoredRow};
use etcdfsck_model::{Member, Version};

use super::{Gate, freelist, refuses, wrong_data};
use crate::Findings;
use crate::catalogue::directory::DB_BYTE_ORDER;
use crate::passes::in_backend;

pub(super) fn open(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    let backend = &member.backend;
    if let ([Err(error), Err(_)], false) = (backend.metas.0, backend.file.is_empty()) {
        return refuses(format!("failed to open database: {error}"));
    }
    byte_order(member, findings)?;
    // A stored freelist, such as 3.2 leaves, spares the first start its walk.
    let is_walked = version.walks_backend_at_start() && backend.meta.is_none_or(|meta| meta.freelist.is_none());
    for fault in &backend.page_faults {
        match fault.problem {
            Problem::LooseBound => {}
            // bbolt does not mind the depth of a page, only that it leads to none that another does.
            Problem::WrongLevel if !shares_a_child(backend, fault) => {}
            Problem::Page(PageError::BeyondFile) => return refuses("fatal error: fault"),
            _ if fault.bucket == FREELIST => return refuses("invalid freelist page"),
            Problem::Order if !(is_walked && version.checks_key_order_at_start()) => {
                if puts_a_key_out_of_order(backend, fault) {
                    return refuses("put with unexpected smaller revision");
                }
            }
            Problem::Page(PageError::WrongId(_) | PageError::Zeroed) if version.checks_key_order_at_start() => {
                return refuses(format!("assertion failed: Page expected to be: {}", fault.page));
            }
            _ if is_walked => return refuses("freepages: failed to get all reachable pages"),
            _ => return refuses("a panic or a hang while it loads the keys"),
        }
    }
    freelist::commit(member, version)?;
    if backend.bad_rows.iter().any(|bad| bad.flaw == RowFlaw::Undecodable) {
        return refuses("failed to unmarshal mvccpb.KeyValue");
    }
    load_records(backend, version)
}

/// The verdict is for this machine, except on a member that runs elsewhere.
fn byte_order(member: &Member<'_>, findings: &mut Findings) -> Gate {
    let Some(meta) = member.backend.meta else { return Ok(()) };
    if meta.geometry.is_native() || member.files.endpoint.is_some() {
        return Ok(());
    }
    let (theirs, ours) = if meta.geometry.big_endian { ("big", "little") } else { ("little", "big") };
    let message = format!("The db is {theirs}-endian, and this machine is {ours}-endian");
    findings.push(in_backend(member, &DB_BYTE_ORDER, message));
    refuses(format!("failed to open database: {}", MetaError::Magic))
}

/// A record that decodes, however wrongly, does not stop etcd.
fn load_records(backend: &Backend<'_>, version: Version) -> Gate {
    for bad in &backend.bad_records {
        match bad.bucket {
            bucket::LEASE if Lease::decode(bad.value).is_err() => return refuses("lease proto item"),
            bucket::ALARM => return refuses("an error from protobuf, while it loads the alarms"),
            bucket::USERS if version.reads_users_at_start() && User::decode(bad.value).is_err() => {
                return refuses("failed to unmarshal 'authpb.User'");
            }
            _ => {}
        }
    }
    Ok(())
}

/// A restore writes these anew, so they concern only a data directory.
pub(super) fn load_members(member: &Member<'_>, version: Version) -> Gate {
    let own = member.id().map(|id| format!("{id:x}").into_bytes());
    // An announcement overwrites the member's own row first.
    let is_read =
        |key: &[u8]| version.trusts_backend_membership() || (version.removes_zombies() && own.as_deref() != Some(key));
    for bad in &member.backend.bad_records {
        match (bad.bucket, bad.key) {
            (bucket::MEMBERS, key) if is_read(key) && serde_json::from_slice::<MemberRecord>(bad.value).is_err() => {
                return refuses("couldn't read members from backend");
            }
            (bucket::CLUSTER, name::CLUSTER_VERSION) if version.trusts_backend_membership() => {
                return refuses("a panic while it reads the cluster version");
            }
            (bucket::CLUSTER, name::DOWNGRADE) if version.stores_term() => {
                return refuses("failed to unmarshal downgrade information");
            }
            _ => {}
        }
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
        return wrong_data("it replays the WAL without the restored keys");
    }
    Ok(())
}
