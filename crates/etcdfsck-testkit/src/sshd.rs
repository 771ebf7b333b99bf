use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Port, Process, is_root, output, scratch, script, wait_until};

const SSHD: &str = "/usr/sbin/sshd";

/// A real sshd on loopback, which lets the present user in, and an `ssh` whose configuration leads nowhere else.
pub struct Sshd {
    _process: Process,
    port: Port,
    home: TempDir,
}

impl Sshd {
    /// False if OpenSSH is not installed, which fails the test under CI.
    pub fn available() -> bool {
        let is_there = Path::new(SSHD).exists();
        assert!(is_there || std::env::var_os("CI").is_none(), "{SSHD} is missing");
        is_there
    }

    pub fn start() -> Result<Self> {
        let (home, port) = (scratch()?, Port::reserve()?);
        let (dir, number) = (home.path().display(), port.number());
        if is_root() {
            // Its service makes this, and it does not start without.
            fs::create_dir_all("/run/sshd")?;
        }
        generate_key(&home.path().join("host"))?;
        let server = format!(
            "ListenAddress 127.0.0.1:{number}\nHostKey {dir}/host\nAuthorizedKeysFile {dir}/authorized\nPidFile none\n\
             StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
        );
        fs::write(home.path().join("sshd_config"), server)?;
        let client = format!(
            "HostName 127.0.0.1\nPort {number}\nBatchMode yes\nIdentitiesOnly yes\nIdentityFile {dir}/key-%n\n\
             UserKnownHostsFile {dir}/known\nStrictHostKeyChecking accept-new\nLogLevel ERROR\nKexAlgorithms curve25519-sha256\n"
        );
        fs::write(home.path().join("ssh_config"), client)?;
        fs::create_dir(home.path().join("bin"))?;
        script(&home.path().join("bin/ssh"), &format!("exec /usr/bin/ssh -F {dir}/ssh_config \"$@\""))?;

        let process = Process::spawn(Command::new(SSHD).args(["-D", "-e", "-f"]).arg(home.path().join("sshd_config")))?;
        wait_until("sshd listens", || Ok(TcpStream::connect(("127.0.0.1", number)).is_ok()))?;
        Ok(Self { _process: process, port, home })
    }

    /// Makes `name` a host that can be logged in to.
    pub fn add_host(&self, name: &str) -> Result<()> {
        self.authorise(name, "")
    }

    /// The same, where the script `body` runs in place of the command, which is in `SSH_ORIGINAL_COMMAND`.
    pub fn add_host_with(&self, name: &str, body: &str) -> Result<()> {
        let file = self.home.path().join(format!("login-{name}"));
        script(&file, body)?;
        self.authorise(name, &format!("command=\"{}\" ", file.display()))
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// A `PATH` with only that `ssh`.
    pub fn path(&self) -> OsString {
        self.home.path().join("bin").into()
    }

    fn authorise(&self, name: &str, options: &str) -> Result<()> {
        let public = fs::read_to_string(generate_key(&self.home.path().join(format!("key-{name}")))?)?;
        let mut authorized = fs::File::options().create(true).append(true).open(self.home.path().join("authorized"))?;
        Ok(write!(authorized, "{options}{public}")?)
    }
}

/// Gives the file of the public key.
fn generate_key(file: &Path) -> Result<PathBuf> {
    output(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(file))?;
    Ok(format!("{}.pub", file.display()).into())
}
