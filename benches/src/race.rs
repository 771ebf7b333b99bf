//! Runs contenders in turn and prints how they compare.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::inputs::remove;

/// Commands that are timed together, one after the other.
pub struct Contender {
    label: String,
    commands: Vec<Command>,
    exit_status: i32,
    writes: Option<PathBuf>,
    /// The most that etcdfsck's time may be, as a multiple of this one's.
    goal: Option<f64>,
}

impl Contender {
    pub fn new(label: impl Into<String>, command: Command) -> Self {
        Self { label: label.into(), commands: vec![command], exit_status: 0, writes: None, goal: None }
    }

    pub fn then(mut self, other: Self) -> Self {
        self.label = format!("{} + {}", self.label, other.label);
        self.commands.extend(other.commands);
        self
    }

    /// Any other status ends the benchmark, so that a quick failure is never taken for speed.
    pub fn exits(self, exit_status: i32) -> Self {
        Self { exit_status, ..self }
    }

    /// A path that is removed around each run, off the clock.
    pub fn writes(self, path: &Path) -> Self {
        Self { writes: Some(path.to_owned()), ..self }
    }

    /// etcdfsck should take at most `multiple` times as long as this.
    pub fn goal(self, multiple: f64) -> Self {
        Self { goal: Some(multiple), ..self }
    }

    fn run(&mut self, mut watch: impl FnMut(&mut Child) -> Result<()>) -> Result<Duration> {
        self.writes.as_deref().map_or(Ok(()), remove)?;
        let start = Instant::now();
        for command in &mut self.commands {
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            watch(&mut child)?;
            let status = child.wait()?;
            ensure!(status.code() == Some(self.exit_status), "{command:?}: {status}");
        }
        let elapsed = start.elapsed();
        self.writes.as_deref().map_or(Ok(()), remove)?;
        Ok(elapsed)
    }

    /// The kernel keeps no peak of the heap alone, so this samples it, in a run that is not timed.
    fn peak_memory(&mut self) -> Result<Memory> {
        let mut peak = Memory::default();
        self.run(|child| {
            while child.try_wait()?.is_none() {
                let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
                let kib = |field| {
                    let line = status.lines().find_map(|line| line.strip_prefix(field));
                    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
                };
                peak = Memory { heap: peak.heap.max(kib("RssAnon:")), resident: peak.resident.max(kib("VmHWM:")) };
                sleep(Duration::from_millis(1));
            }
            Ok(())
        })?;
        Ok(peak)
    }
}

/// In KiB. The resident size includes mapped files.
#[derive(Default)]
struct Memory {
    heap: u64,
    resident: u64,
}

pub struct Race {
    /// etcdfsck comes first.
    contenders: Vec<Contender>,
    evicted: Vec<PathBuf>,
}

impl Race {
    pub fn new(etcdfsck: Contender, peers: impl IntoIterator<Item = Contender>) -> Self {
        Self { contenders: [etcdfsck].into_iter().chain(peers).collect(), evicted: Vec::new() }
    }

    /// Drops these files from the page cache before each run.
    pub fn cold(self, files: Vec<PathBuf>) -> Self {
        Self { evicted: files, ..self }
    }

    pub fn run(mut self, runs: usize) -> Result<()> {
        // This pass also warms the cache.
        let memory = self.contenders.iter_mut().map(Contender::peak_memory).collect::<Result<Vec<_>>>()?;
        let mut seconds = vec![Vec::new(); self.contenders.len()];
        for _ in 0..runs {
            for (contender, seconds) in self.contenders.iter_mut().zip(&mut seconds) {
                for path in &self.evicted {
                    posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
                }
                seconds.push(contender.run(|_| Ok(()))?.as_secs_f64());
            }
        }
        seconds.iter_mut().for_each(|seconds| seconds.sort_by(f64::total_cmp));
        let ours = seconds[0][runs / 2];
        println!("  {:46} {:>9} {:>15} {:>9} {:>9}  ours/this", "", "median", "range", "heap", "resident");
        for ((contender, seconds), memory) in self.contenders.iter().zip(&seconds).zip(memory) {
            let (median, range) = (seconds[runs / 2], format!("{:.3}-{:.3}", seconds[0], seconds[runs - 1]));
            let goal = contender.goal.map_or_else(String::new, |goal| {
                format!("  (goal {goal:.2}: {})", if ours / median <= goal { "reached" } else { "MISSED" })
            });
            let (label, heap, resident) = (&contender.label, memory.heap >> 10, memory.resident >> 10);
            println!(
                "  {label:46} {median:7.3} s {range:>15} {heap:5} MiB {resident:5} MiB  {:9.2}{goal}",
                ours / median
            );
        }
        Ok(())
    }
}
