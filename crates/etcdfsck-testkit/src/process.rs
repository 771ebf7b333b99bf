use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Long enough for anything that is bound to happen, even on a machine under heavy load.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// A background process with its output in a file, killed when dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::with_prefix("etcdfsck-test-log-")?;
        command.stdin(Stdio::null()).stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Returns once every thread has stopped, so that its files hold still.
    pub fn pause(&self) -> Result<()> {
        let pid = Pid::from_raw(self.id().try_into()?);
        kill(pid, Signal::SIGSTOP)?;
        let status = waitpid(pid, Some(WaitPidFlag::WUNTRACED))?;
        ensure!(matches!(status, WaitStatus::Stopped(..)), "the process has ended: {status:?}");
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id().try_into()?), Signal::SIGCONT)?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill(Pid::from_raw(self.id().try_into()?), Signal::SIGTERM)?;
        }
        wait_until("the process exits", || Ok(self.exit_status()?.is_some()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command to its end and gives its standard output. Failure is an error that holds what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stdout = String::from_utf8_lossy(&done.stdout).into_owned();
    ensure!(done.status.success(), "{command:?}: {}\n{stdout}{}", done.status, String::from_utf8_lossy(&done.stderr));
    Ok(stdout)
}

/// Writes a shell script. A child process does it: a file that this one had open as another thread forked could not be run.
pub fn script(path: &Path, body: &str) -> Result<()> {
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#;
    output(Command::new("/bin/sh").args(["-c", write]).arg(path).arg(body))?;
    Ok(fs::set_permissions(path, PermissionsExt::from_mode(0o755))?)
}

/// Polls until `holds` is true, with a deadline that allows for a loaded machine.
pub fn wait_until(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(holds_within(PATIENCE, holds)?, "gave up waiting until {what}");
    Ok(())
}

pub(crate) fn holds_within(limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
    Ok(true)
}
