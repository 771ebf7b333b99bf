//! A backend: the walk of its trees, the search of its freed pages, and the checks of its rows.

#![no_main]

use etcdfsck_fuzz::{check, file};
use etcdfsck_model::backend::{Backend, carve_leaves, carve_roots};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(&file("db", bytes));
    let backend = Backend::read(bytes);
    backend.holes();
    backend.status_hash();
    carve_leaves(bytes, backend.geometry(), &backend.used);
    carve_roots(bytes, backend.geometry());
});
