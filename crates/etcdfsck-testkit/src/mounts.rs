//! A private mount namespace, for file systems that are full, read-only or failing.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};

use crate::output;

/// Its mounts are seen only by [`Self::command`], and go when it is dropped or the test is killed.
pub struct Mounts {
    /// Waits for the end of its input.
    holder: Child,
}

impl Mounts {
    /// Fails where neither root's rights nor a user namespace can be had.
    pub fn new() -> Result<Self> {
        let mut unshare = Command::new("unshare");
        unshare.args((!is_root()).then_some("--map-root-user")).args(["--mount", "sh", "-c", "echo ready; exec cat"]);
        let mut mounts = Self { holder: unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()? };
        let said = mounts.holder.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
        ensure!(said.is_some(), "cannot make a mount namespace");
        Ok(mounts)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.holder.id().to_string()]);
        if !is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.arg(program).stdin(Stdio::null());
        command
    }

    /// Mounts an empty file system of this size on a new directory.
    pub fn small_disk(&self, at: &Path, bytes: u64) -> Result<()> {
        std::fs::create_dir(at)?;
        output(self.command("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes},mode=700"), "none"]).arg(at))
            .map(drop)
    }

    pub fn make_read_only(&self, dir: &Path) -> Result<()> {
        output(self.command("mount").args(["--bind", "-o", "ro"]).args([dir, dir])).map(drop)
    }

    /// The path by which the test itself reaches what is at `path` in the namespace.
    pub fn reach(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.holder.id())).join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.holder.wait();
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
