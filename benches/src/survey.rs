//! Runs every command on one member, or on two that differ only in size, within a limit on the heap.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::inputs::Inputs;
use crate::race::Contender;

const HEAP_KIB: u32 = 256 << 10;
const PROCESSOR_SECONDS: u32 = 60;
/// For ten times the input, n log n is about 13 times the work. Shorter runs than this say little.
const MOST_GROWTH: f64 = 20.0;
const SHORTEST_TELLING: f64 = 0.25;

/// A word in capitals stands for a part of the [`Subject`].
const COMMANDS: &[&str] = &[
    "check DIR",
    "check ZEROED",
    "check DIR --from BACKUP",
    "inspect DIR",
    "keys DIR",
    "get DIR KEY",
    "keys DIR --rev 1000",
    "history DIR KEY",
    "undelete DIR",
    "wal DIR",
    "export DIR KEY --out OUT",
    "space DIR",
    "diff DIR BACKUP",
    "compare DIR ZEROED",
    "audit BACKUP",
    "bundle DIR --out ARCHIVE",
    "backup DIR --out OUT",
    "restore BACKUP --out OUT",
    "restore BACKUP --replay DIR --out OUT",
    "shrink DIR --out OUT",
    "prune DIR --out OUT",
    "member list DIR",
    "member solo DIR --out OUT",
    "edit DIR --delete-prefix PREFIX --accept-loss --out OUT",
    "repair ZEROED --accept-loss --out OUT",
    "repair NO-DB --accept-loss --out OUT",
];

pub struct Subject {
    dir: PathBuf,
    zeroed: PathBuf,
    without_db: PathBuf,
    backup: PathBuf,
    out: PathBuf,
    key: String,
    prefix: String,
}

impl Subject {
    /// `key` is one that `dir` has, and many begin with `prefix`.
    pub fn new(inputs: &Inputs, dir: PathBuf, key: &str, prefix: &str) -> Result<Self> {
        Ok(Self {
            zeroed: inputs.with_zeros(&dir)?,
            without_db: inputs.without_db(&dir)?,
            backup: inputs.backup(&dir)?,
            // In a directory of its own, since some commands write further files beside it.
            out: inputs.output("survey"),
            key: key.to_owned(),
            prefix: prefix.to_owned(),
            dir,
        })
    }

    fn contender(&self, etcdfsck: &Path, line: &str) -> Contender {
        let mut command = Command::new("sh");
        let limits = format!("ulimit -d {HEAP_KIB} && ulimit -t {PROCESSOR_SECONDS} && ulimit -n 1024");
        command.arg("-c").arg(format!(r#"mkdir "$0" && {limits} && exec "$@""#)).arg(&self.out).arg(etcdfsck);
        for word in line.split(' ') {
            match word {
                "DIR" => command.arg(&self.dir),
                "ZEROED" => command.arg(&self.zeroed),
                "NO-DB" => command.arg(&self.without_db),
                "BACKUP" => command.arg(&self.backup),
                "OUT" => command.arg(self.out.join("out")),
                "ARCHIVE" => command.arg(self.out.join("out.tar.zst")),
                "KEY" => command.arg(&self.key),
                "PREFIX" => command.arg(&self.prefix),
                _ => command.arg(word),
            };
        }
        Contender::new(line, command).writes(&self.out)
    }
}

/// Each command runs once on each subject. Exit status 1 is a result, and is shown.
pub fn run(etcdfsck: &Path, subjects: &[Subject]) -> Result<()> {
    for line in COMMANDS {
        print!("  {line:56}");
        let mut times = Vec::new();
        for subject in subjects {
            let sample = subject.contender(etcdfsck, line).sample()?;
            match sample.status.code() {
                Some(code @ (0 | 1)) => print!("{:8.3} s {:4} MiB exit {code}", sample.seconds, sample.heap >> 10),
                _ => print!("  FAILED: {}", sample.status),
            }
            times.push(sample.seconds);
        }
        if let [small, large] = times[..] {
            let is_steep = large > SHORTEST_TELLING && large / small > MOST_GROWTH;
            print!("{:7.1} times{}", large / small, if is_steep { "  TOO STEEP" } else { "" });
        }
        println!();
    }
    Ok(())
}
