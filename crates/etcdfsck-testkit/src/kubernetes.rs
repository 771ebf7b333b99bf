use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, Port, Process, output, programs, scratch, wait_until};

const PACKAGE: &str = "kubernetes";
const TOKEN: &str = "made-up-token";

/// A real kube-apiserver on loopback, killed when dropped.
#[derive(Debug)]
pub struct ApiServer {
    process: Process,
    port: Port,
    home: TempDir,
}

impl ApiServer {
    /// Gets kube-apiserver and kubectl if need be. See [`programs::available`] for when they cannot be had.
    pub fn available() -> bool {
        programs::available(PACKAGE)
    }

    /// Starts it on `etcd` and waits until it is ready, which costs some ten seconds of processor time.
    pub fn start(etcd: &Client, flags: &[&str]) -> Result<Self> {
        let (home, port) = (scratch()?, Port::reserve()?);
        fs::write(home.path().join("tokens.csv"), format!("{TOKEN},admin,admin,system:masters\n"))?;
        let mut command = Command::new(programs::path(PACKAGE, "kube-apiserver")?);
        command.env_clear().current_dir(home.path());
        command.args(["--etcd-servers", etcd.url(), "--secure-port", &port.number().to_string()]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--feature-gates=APIServerIdentity=false",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            // The serving key that it makes for itself does for signing tokens too.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
        ]);
        let mut server = Self { process: Process::spawn(command.args(flags))?, port, home };
        let prefix = flags.iter().find_map(|flag| flag.strip_prefix("--etcd-prefix=")).unwrap_or("/registry");
        let namespace = format!("{prefix}/namespaces/default");
        wait_until("kube-apiserver is ready", || {
            ensure!(server.process.exit_status()?.is_none(), "kube-apiserver exited:\n{}", server.log());
            // Each run of kubectl is dear, so first wait for something that is written late in the start.
            Ok(etcd.get(&namespace)?.is_some() && server.kubectl(&["get", "--raw=/readyz"]).is_ok())
        })?;
        Ok(server)
    }

    /// Runs kubectl as an administrator and gives what it prints.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output(self.kubectl_command()?.args(arguments))
    }

    /// kubectl, with the flags that make it an administrator of this server.
    pub fn kubectl_command(&self) -> Result<Command> {
        let mut command = Command::new(programs::path(PACKAGE, "kubectl")?);
        command.env_clear().env("HOME", self.home.path()).current_dir(self.home.path());
        command.arg(format!("--server=https://127.0.0.1:{}", self.port.number()));
        command.args(["--token", TOKEN, "--certificate-authority"]).arg(self.home.path().join("apiserver.crt"));
        Ok(command)
    }

    /// Creates or updates objects, in one run of kubectl.
    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(self.home.path().join("objects.json"), list.to_string())?;
        self.kubectl(&["apply", "--server-side", "--validate=false", "--filename=objects.json"]).map(drop)
    }

    pub fn log(&self) -> String {
        self.process.log()
    }
}
