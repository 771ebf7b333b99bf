//! Failing disks, odd files, interruptions and oversized input. Each must end in a clear message with nothing lost.

mod full;
mod interrupted;
mod limits;
mod odd_files;
mod permissions;
mod pool;
mod sectors;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use etcdfsck_testkit::{Damage, Result, files, fixtures};

use crate::run::Run;

const BINARY: &str = env!("CARGO_BIN_EXE_etcdfsck");
const SEGMENT: &str = "member/wal/0000000000000000-0000000000000000.wal";

/// Every command that reads a member, `DIR`, and writes nothing.
const READERS: [&str; 17] = [
    "check DIR",
    "compare DIR DIR",
    "diff DIR DIR",
    "audit DIR",
    "inspect DIR",
    "space DIR",
    "wal DIR",
    "keys DIR",
    "get DIR /shop/orders/0042",
    "history DIR /shop/orders/0042",
    "undelete DIR",
    "member list DIR",
    "member solo DIR",
    "repair DIR",
    "shrink DIR",
    "prune DIR",
    "undo DIR",
];

/// The words of `line`, with `dir` for `DIR`, also at the start of a longer word.
fn words(line: &str, dir: &Path) -> Vec<OsString> {
    let word = |word: &str| match word.strip_prefix("DIR") {
        Some(rest) => [dir.as_os_str(), rest.as_ref()].into_iter().collect(),
        None => word.into(),
    };
    line.split(' ').map(word).collect()
}

/// Runs `line` under `wrapper`, which is or runs `timeout`, so that a hang fails the test instead of stalling it.
#[track_caller]
fn run_under(mut wrapper: Command, line: &str, dir: &Path) -> Run {
    let run = Run::of(wrapper.args(["600", BINARY]).args(words(line, dir)).stdin(Stdio::null()));
    assert!(run.code == 0 || !(run.stdout.is_empty() && run.stderr.is_empty()), "it fails without a word\n{run}");
    run
}

#[track_caller]
fn run(line: &str, dir: &Path) -> Run {
    run_under(Command::new("timeout"), line, dir)
}

/// A small member at `root/data`, whose repair replaces both the log and the backend and loses nothing.
fn damaged_in(root: &Path) -> Result<PathBuf> {
    let data = root.join("data");
    files::sparse_copy(&fixtures::testdata("damaged"), &data)?;
    Damage::DbFlipValue.apply(&data, 1)?;
    Ok(data)
}

/// The same member, repaired.
fn sound_in(root: &Path) -> Result<PathBuf> {
    let data = damaged_in(root)?;
    run("repair DIR --apply --no-undo", &data).exits(0);
    Ok(data)
}

/// `None`, with a word to say so, where this machine cannot set the scene; under CI that fails.
pub fn or_left_out<T>(scene: Result<T>) -> Option<T> {
    let reason = match scene {
        Ok(scene) => return Some(scene),
        Err(reason) => reason,
    };
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason:#}");
    let _ = writeln!(std::io::stderr(), "LEFT OUT: {}: {reason:#}", std::thread::current().name().unwrap_or("a test"));
    None
}
