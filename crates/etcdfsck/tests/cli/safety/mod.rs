//! The promise that every write is atomic and can be undone.

mod faults;
pub mod places;
mod racing;
pub mod tracer;
mod undo;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use etcdfsck_testkit::{Result, files};

pub const FENCE: &str = "member/wal/ffffffffffffffff-ffffffffffffffff.wal.etcdfsck-unfinished.wal";

/// Whether a system tool can do its job here. If not, says that the calling test is left out; under CI that fails.
pub fn tool_works(command: &mut Command) -> bool {
    let Err(reason) = etcdfsck_testkit::output(command) else { return true };
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason:#}");
    let _ = writeln!(std::io::stderr(), "LEFT OUT: {}: {reason:#}", std::thread::current().name().unwrap_or("a test"));
    false
}

pub fn undo_dir(data_dir: &Path) -> PathBuf {
    data_dir.with_extension("undo")
}

fn applying(command: &str, data_dir: &Path) -> Vec<OsString> {
    vec![command.into(), data_dir.into(), "--apply".into()]
}

/// Makes `work` a fresh copy of `template`.
fn reset(work: &Path, template: &Path) -> Result<()> {
    if work.exists() {
        std::fs::remove_dir_all(work)?;
    }
    files::sparse_copy(template, work)
}
