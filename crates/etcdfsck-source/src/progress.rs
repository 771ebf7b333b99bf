//! How much of the input has been read, for whoever draws a progress bar.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static EXPECTED: AtomicU64 = AtomicU64::new(0);
static DONE: AtomicU64 = AtomicU64::new(0);
static JOB_SIZE: AtomicU64 = AtomicU64::new(0);
static JOB_DONE: AtomicU64 = AtomicU64::new(0);

pub fn expect(bytes: u64) {
    EXPECTED.fetch_add(bytes, Relaxed);
}

pub fn advance(bytes: u64) {
    DONE.fetch_add(bytes, Relaxed);
}

/// Begins a job that knows its size beforehand. From now on [`current`] shows that job, and not the reading within it.
pub fn begin_job(bytes: u64) {
    JOB_DONE.store(0, Relaxed);
    JOB_SIZE.store(bytes, Relaxed);
}

pub fn advance_job(bytes: u64) {
    JOB_DONE.fetch_add(bytes, Relaxed);
}

/// (done, expected) in bytes.
pub fn current() -> (u64, u64) {
    match JOB_SIZE.load(Relaxed) {
        0 => (DONE.load(Relaxed), EXPECTED.load(Relaxed)),
        size => (JOB_DONE.load(Relaxed), size),
    }
}

/// Goes back to showing what is read.
pub fn end_job() {
    begin_job(0);
}
