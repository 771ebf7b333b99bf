//! How much of the input has been read, for whoever draws a progress bar.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static EXPECTED: AtomicU64 = AtomicU64::new(0);
static DONE: AtomicU64 = AtomicU64::new(0);

pub fn expect(bytes: u64) {
    EXPECTED.fetch_add(bytes, Relaxed);
}

pub fn advance(bytes: u64) {
    DONE.fetch_add(bytes, Relaxed);
}

/// (done, expected) in bytes.
pub fn current() -> (u64, u64) {
    (DONE.load(Relaxed), EXPECTED.load(Relaxed))
}
