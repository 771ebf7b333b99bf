//! What bbolt makes of a stored freelist, which it never tests.

use etcdfsck_model::backend::Backend;
use etcdfsck_model::{Member, Version};

use super::{Gate, refuses, unknown};

/// A commit that stores a freelist takes one page for it, and one for the list of buckets.
const PAGES_OF_A_COMMIT: usize = 2;

/// etcd commits several times before it serves.
pub(super) fn commit(member: &Member<'_>, version: Version) -> Gate {
    let backend = &member.backend;
    let (Some(meta), Some(free)) = (backend.meta, &backend.free_pages) else { return Ok(()) };
    // The first commits overwrite these two, or give them back a second time.
    if free.iter().any(|page| *page == meta.root || Some(*page) == meta.freelist) {
        return refuses("a panic or a hang at its first commits");
    }
    let existing = free.iter().filter(|page| **page < meta.high_water).count();
    if existing < PAGES_OF_A_COMMIT && existing < free.len() && !version.walks_backend_at_start() {
        return refuses(format!("above high water mark ({})", meta.high_water));
    }
    Ok(())
}

/// bbolt panics when it takes a page that does not exist, which may be at start or much later.
pub(super) fn run(backend: &Backend<'_>) -> Gate {
    let (Some(meta), Some(free)) = (backend.meta, &backend.free_pages) else { return Ok(()) };
    if free.iter().all(|page| (2..meta.high_water).contains(page)) {
        return Ok(());
    }
    unknown(Some("it panics as soon as it uses a free page that does not exist"))
}
