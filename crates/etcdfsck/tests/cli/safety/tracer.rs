//! Stops the shipped binary at a chosen system call, or makes that call fail, with `strace`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use etcdfsck_testkit::{Process, Result, output, wait_until};

const CHANGING_CALLS: &[&str] = &[
    "mkdir",
    "rename",
    "unlink",
    "rmdir",
    "symlink",
    "link",
    "write",
    "pwrite",
    "ftruncate",
    "fchmod",
    "fchown",
    "lchown",
    "fsetxattr",
    "utimensat",
    "fsync",
    "fdatasync",
];

/// One system call of a run.
#[derive(Clone, Debug)]
pub struct Step {
    call: String,
    /// Counts the calls of this name, from 1.
    nth: usize,
    pub line: String,
}

impl Step {
    /// Whether it can change what is on disk.
    pub fn writes(&self) -> bool {
        CHANGING_CALLS.iter().any(|call| self.call.starts_with(call)) || self.line.contains("O_CREAT")
    }

    /// Whether another process can see its effect.
    pub fn is_visible(&self) -> bool {
        self.writes() && !self.call.ends_with("sync")
    }
}

/// A shell's background job ignores SIGINT, and the binary would inherit and obey that.
fn strace() -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal", "strace"]);
    command
}

pub struct Tracer {
    arguments: Vec<OsString>,
    trace: PathBuf,
}

impl Tracer {
    /// `None`, with a word to say so, where `strace` is missing or may not trace.
    pub fn new(arguments: Vec<OsString>, trace: PathBuf) -> Option<Self> {
        super::tool_works(strace().args(["-o", "/dev/null", "true"])).then_some(Self { arguments, trace })
    }

    fn command(&self, options: &[String]) -> Command {
        let mut command = strace();
        // With -D the binary, not strace, is our child.
        command.args(["-D", "-q", "-y", "-s0", "-o"]).arg(&self.trace).args(options);
        command.arg(env!("CARGO_BIN_EXE_etcdfsck")).args(&self.arguments);
        command
    }

    /// Runs to the end, and lists every call that concerns something under `root`.
    pub fn steps(&self, root: &Path) -> Result<Vec<Step>> {
        output(&mut self.command(&[]))?;
        let (mut counts, mut steps) = (HashMap::new(), Vec::new());
        for line in fs::read_to_string(&self.trace)?.lines() {
            let Some((call, _)) = line.split_once('(') else { continue };
            let nth = *counts.entry(call).and_modify(|count| *count += 1).or_insert(1);
            // A debug build of Rust's library aborts if closing a descriptor, or asking whether it is open, fails.
            let is_exempt = ["execve", "close"].contains(&call) || line.contains("F_GETFD");
            if line.contains(&*root.to_string_lossy()) && !is_exempt {
                steps.push(Step { call: call.to_owned(), nth, line: line.to_owned() });
            }
        }
        Ok(steps)
    }

    fn injecting(&self, step: &Step, fault: &str) -> Command {
        let Step { call, nth, .. } = step;
        self.command(&[format!("--trace={call}"), format!("--inject={call}:{fault}:when={nth}")])
    }

    /// `fault` is `signal=KILL` or `error=EIO`, say. Gives the exit status and what was printed.
    pub fn run_with(&self, step: &Step, fault: &str) -> Result<(ExitStatus, String)> {
        let done = self.injecting(step, fault).output()?;
        let trace = fs::read_to_string(&self.trace)?;
        assert!(trace.contains("(INJECTED)") || trace.contains("killed by SIGKILL"), "never reached {step:?}");
        Ok((done.status, String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned()))
    }

    /// Runs until just after `step`, and leaves the process stopped there with all its locks.
    pub fn pause_after(&self, step: &Step) -> Result<Process> {
        fs::write(&self.trace, "")?;
        let process = Process::spawn(&mut self.injecting(step, "signal=STOP"))?;
        wait_until("the write pauses", || Ok(fs::read_to_string(&self.trace)?.contains("stopped by SIGSTOP")))?;
        Ok(process)
    }
}
