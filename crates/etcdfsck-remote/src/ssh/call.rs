//! One run of the system's `ssh`, and its output as a stream that ends in an error unless all of it came.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::SigSet;

use super::address::Address;

const SCRIPT: &str = include_str!("far.sh");
const BEGINS: &str = "etcdfsck-begins ";
/// Of what a login script prints, and of the error output.
const MOST_TEXT: u64 = 1 << 20;
const LINES_QUOTED: usize = 3;

/// Why the other host did not send what was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}; the form is ssh://HOST/DIR, with a user and a port if needed")]
    BadUrl(&'static str),
    #[error("no such file or directory")]
    NotFound,
    #[error("permission denied; --sudo reads it as root")]
    Denied,
    #[error("in use by a running etcd")]
    InUse,
    #[error("not etcd data")]
    NotEtcd,
    #[error("etcd wrote to it while it was being copied; stop etcd, name its endpoint, or use --live on that host")]
    Changed,
    #[error("ssh could not connect, or lost the connection: {0}")]
    Unreachable(String),
    #[error("reading failed on that host: {0}")]
    Other(String),
}

impl Failure {
    pub fn inside(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::NotFound => ErrorKind::NotFound,
            Failure::Denied => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Self::new(kind, failure)
    }
}

pub(super) struct Call {
    child: Child,
    output: BufReader<ChildStdout>,
    /// A file, since a shared connection that stays in the background would keep a pipe open.
    errors: File,
    /// The word with which the script began its answer.
    pub heading: String,
}

impl Call {
    /// The remote command is only `sh`, so no login shell ever sees a path.
    pub fn start(address: &Address, uses_sudo: bool, function: &str, paths: &[&Path]) -> io::Result<Self> {
        let errors = tempfile::tempfile()?;
        let mut ssh = Command::new("ssh");
        // Without the probes, a connection that goes silent is waited on for hours.
        ssh.args(["-T", "-o", "ServerAliveInterval=15"]);
        ssh.args(address.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(address.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(["--", &address.host, if uses_sudo { "sudo -n sh" } else { "sh" }]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
        unblock_signals(&mut ssh);
        let mut child = ssh.spawn().map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;
        let mut call = Self { child, output: BufReader::new(output), errors, heading: String::new() };
        // If ssh has already given up, its status says why.
        let _ = { input }.write_all(&script(function, paths));
        call.await_heading()?;
        Ok(call)
    }

    fn await_heading(&mut self) -> io::Result<()> {
        for line in self.output.by_ref().take(MOST_TEXT).split(b'\n') {
            if let Some(heading) = line?.strip_prefix(BEGINS.as_bytes()) {
                self.heading = String::from_utf8_lossy(heading).into_owned();
                return Ok(());
            }
        }
        if self.output.fill_buf()?.is_empty() {
            self.wait()?;
        }
        Err(Failure::Other("it did not run the commands; the account needs a shell".into()).into())
    }

    /// How the other side ended, if its output has.
    pub fn outcome(&mut self) -> io::Result<()> {
        if self.output.fill_buf()?.is_empty() { self.wait() } else { Ok(()) }
    }

    fn wait(&mut self) -> io::Result<()> {
        let failure = match self.child.wait()?.code() {
            Some(0) => return Ok(()),
            Some(70) => Failure::NotFound,
            Some(71) => Failure::Denied,
            Some(72) => Failure::InUse,
            Some(73) => Failure::NotEtcd,
            Some(74) => Failure::Changed,
            Some(255) | None => Failure::Unreachable(self.last_errors()?),
            Some(_) => Failure::Other(self.last_errors()?),
        };
        Err(failure.into())
    }

    fn last_errors(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.errors.rewind()?;
        (&self.errors).take(MOST_TEXT).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(LINES_QUOTED)..].join(" ");
        Ok(if last.is_empty() { "it gave no reason".to_owned() } else { last })
    }
}

impl Read for Call {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.outcome()?;
        self.output.read(out)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn script(function: &str, paths: &[&Path]) -> Vec<u8> {
    // In braces, a call that is cut short is not run.
    let mut script = format!("{SCRIPT}{{ {function}").into_bytes();
    for path in paths {
        let parts: Vec<&[u8]> = path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'\'').collect();
        script.extend([b" '".as_slice(), &parts.join(br"'\''".as_slice()), b"'"].concat());
    }
    script.extend(b"; } </dev/null\n");
    script
}

/// This program waits for Ctrl-C with the signal blocked, which would keep ssh at its password prompt.
#[expect(unsafe_code)]
fn unblock_signals(command: &mut Command) {
    // SAFETY: between fork and exec the closure only calls `sigemptyset` and `pthread_sigmask`, which are async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}
