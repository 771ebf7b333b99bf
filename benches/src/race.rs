//! Runs contenders in turn and prints how they compare.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::inputs::remove;
use crate::load::Load;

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

    /// Gives when it ran, and the status of the first command that did not exit as expected, or else of the last.
    fn run(&mut self, mut watch: impl FnMut(&mut Child) -> Result<()>) -> Result<(Range<Instant>, ExitStatus)> {
        self.writes.as_deref().map_or(Ok(()), remove)?;
        let (start, mut status) = (Instant::now(), ExitStatus::default());
        for command in &mut self.commands {
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            watch(&mut child)?;
            status = child.wait()?;
            if status.code() != Some(self.exit_status) {
                break;
            }
        }
        let end = Instant::now();
        self.writes.as_deref().map_or(Ok(()), remove)?;
        Ok((start..end, status))
    }

    fn time(&mut self) -> Result<Range<Instant>> {
        let (time, status) = self.run(|_| Ok(()))?;
        ensure!(status.code() == Some(self.exit_status), "{:?}: {status}", self.commands);
        Ok(time)
    }

    /// The kernel keeps no peak of the heap alone, so this samples it, which costs the run a little time.
    pub fn sample(&mut self) -> Result<Sample> {
        let (mut heap, mut resident) = (0, 0);
        let (time, status) = self.run(|child| {
            while child.try_wait()?.is_none() {
                let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
                let kib = |field| {
                    let line = status.lines().find_map(|line| line.strip_prefix(field));
                    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
                };
                (heap, resident) = (kib("RssAnon:").max(heap), kib("VmHWM:").max(resident));
                sleep(Duration::from_millis(1));
            }
            Ok(())
        })?;
        Ok(Sample { seconds: (time.end - time.start).as_secs_f64(), status, heap, resident })
    }
}

pub struct Sample {
    pub seconds: f64,
    pub status: ExitStatus,
    /// In KiB.
    pub heap: u64,
    /// With the mapped files.
    resident: u64,
}

/// Starts servers, and the writes to them.
type StartLoad = Box<dyn FnOnce() -> Result<Load>>;

pub struct Race {
    /// etcdfsck comes first.
    contenders: Vec<Contender>,
    evicted: Vec<PathBuf>,
    load: Option<StartLoad>,
}

impl Race {
    pub fn new(etcdfsck: Contender, peers: impl IntoIterator<Item = Contender>) -> Self {
        Self { contenders: [etcdfsck].into_iter().chain(peers).collect(), evicted: Vec::new(), load: None }
    }

    /// Drops these files from the page cache before each run.
    pub fn cold(self, files: Vec<PathBuf>) -> Self {
        Self { evicted: files, ..self }
    }

    /// The load runs for as long as the race does.
    pub fn under(self, load: impl FnOnce() -> Result<Load> + 'static) -> Self {
        Self { load: Some(Box::new(load)), ..self }
    }

    pub fn run(mut self, runs: usize) -> Result<()> {
        let load = self.load.map(|start| start()).transpose()?;
        // This pass also warms the cache.
        let memory = self.contenders.iter_mut().map(Contender::sample).collect::<Result<Vec<_>>>()?;
        let mut times = vec![Vec::new(); self.contenders.len()];
        for _ in 0..runs {
            for (contender, times) in self.contenders.iter_mut().zip(&mut times) {
                for path in &self.evicted {
                    posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
                }
                times.push(contender.time()?);
            }
        }
        let length = |time: &Range<Instant>| (time.end - time.start).as_secs_f64();
        let mut seconds = Vec::from_iter(times.iter().map(|times| Vec::from_iter(times.iter().map(length))));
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
        load.map_or(Ok(()), |load| load.finish(&times[0]))
    }
}
