//! A network with nothing but loopback, for directories that name other hosts.

use std::io::Write;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sched::{CloneFlags, unshare};

use crate::{is_root, output, scratch};

/// Runs `test` on a thread with its own network and its own `/etc/hosts`, in which the first of `hosts` is 127.0.0.1,
/// the second 127.0.0.2, and so on. The processes that it starts inherit both. Without root or `ip` it is left out.
pub fn isolated(hosts: &[&str], test: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    if !is_root() || output(Command::new("ip").arg("-V")).is_err() {
        let reason = "a network namespace needs root, and the program `ip`";
        ensure!(std::env::var_os("CI").is_none(), reason);
        writeln!(std::io::stderr(), "LEFT OUT: {}: {reason}", std::thread::current().name().unwrap_or("a test"))?;
        return Ok(());
    }
    let dir = scratch()?;
    let file = dir.path().join("hosts");
    let lines: String = (1..).zip(hosts).map(|(number, host)| format!("127.0.0.{number} {host}\n")).collect();
    std::fs::write(&file, format!("127.0.0.1 localhost\n{lines}"))?;
    let run = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
        output(Command::new("mount").args(["--make-rprivate", "/"]))?;
        output(Command::new("mount").arg("--bind").arg(&file).arg("/etc/hosts"))?;
        output(Command::new("ip").args(["link", "set", "lo", "up"]))?;
        test()
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
