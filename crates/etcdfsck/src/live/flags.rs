//! etcdctl's connection flags and variables.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use etcdfsck_remote::live::{Connection, Credentials};
use etcdfsck_source::config::Access;

use crate::failure::Failure;

#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
pub struct LiveFlag {
    /// Read a data directory while etcd is using it. Does not apply to a directory that the command changes
    #[arg(long)]
    pub live: bool,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Live clusters")]
pub struct Flags {
    #[command(flatten)]
    pub files: LiveFlag,
    /// Verify servers against this CA bundle
    #[arg(long, env = "ETCDCTL_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Authenticate with this client certificate
    #[arg(long, env = "ETCDCTL_CERT", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long, env = "ETCDCTL_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Accept any server certificate
    #[arg(
        long,
        env = "ETCDCTL_INSECURE_SKIP_TLS_VERIFY",
        value_name = "BOOL",
        value_parser = BoolishValueParser::new(),
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
    insecure_skip_tls_verify: Option<bool>,
    /// Log in as this user
    #[arg(long, env = "ETCDCTL_USER", value_name = "NAME[:PASSWORD]", hide_env_values = true)]
    user: Option<String>,
    /// The password, if --user does not include it
    #[arg(long, env = "ETCDCTL_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// The timeout for connecting
    #[arg(long, env = "ETCDCTL_DIAL_TIMEOUT", value_name = "TIME", default_value = "5s", value_parser = duration)]
    dial_timeout: Duration,
    /// The timeout for each request
    #[arg(long, env = "ETCDCTL_COMMAND_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    command_timeout: Duration,
}

/// Named as for `etcdctl make-mirror`.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "If NEW needs different credentials")]
pub struct DestinationFlags {
    /// Replaces --cacert for NEW
    #[arg(long, value_name = "FILE")]
    dest_cacert: Option<PathBuf>,
    /// Replaces --cert for NEW
    #[arg(long, value_name = "FILE", requires = "dest_key")]
    dest_cert: Option<PathBuf>,
    /// Replaces --key for NEW
    #[arg(long, value_name = "FILE", requires = "dest_cert")]
    dest_key: Option<PathBuf>,
    /// Replaces --user for NEW
    #[arg(long, env = "ETCDCTL_DEST_USER", value_name = "NAME[:PASSWORD]", hide_env_values = true)]
    dest_user: Option<String>,
    /// Replaces --password for NEW
    #[arg(long, env = "ETCDCTL_DEST_PASSWORD", hide_env_values = true)]
    dest_password: Option<String>,
}

/// As for etcdctl, an empty variable is not set.
pub fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let is_empty = move |flag: &clap::Arg| flag.get_env().map(ToOwned::to_owned).is_some_and(is_empty);
    command
        .mut_args(|flag| if is_empty(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(without_empty_variables)
}

impl Flags {
    /// With the certificates of a member's configuration, where none are given.
    pub fn or(&self, access: &Access) -> Self {
        let mut flags = Self { cacert: self.cacert.clone().or(access.cacert.clone()), ..self.clone() };
        if self.cert.is_none() && self.key.is_none() {
            (flags.cert, flags.key) = access.identity.clone().unzip();
        }
        flags
    }

    /// For a further command. The password is left out, and has to come from `ETCDCTL_PASSWORD`.
    pub fn words(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        for (flag, file) in [("--cacert", &self.cacert), ("--cert", &self.cert), ("--key", &self.key)] {
            if let Some(file) = file {
                words.extend([flag.into(), file.into()]);
            }
        }
        if self.insecure_skip_tls_verify == Some(true) {
            words.push("--insecure-skip-tls-verify".into());
        }
        // The variable may hold the password too, and the next command sees it anyway.
        if let Some(user) = self.user.as_ref().filter(|user| std::env::var("ETCDCTL_USER").as_ref() != Ok(user)) {
            words.extend(["--user".into(), user.split(':').next().unwrap_or_default().into()]);
        }
        words
    }

    pub fn connection(&self) -> anyhow::Result<Connection> {
        Ok(Connection {
            cacert: self.cacert.clone(),
            cert: self.cert.clone(),
            key: self.key.clone(),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify.unwrap_or(false),
            credentials: credentials(self.user.as_deref(), self.password.as_deref())?,
            dial_timeout: self.dial_timeout,
            command_timeout: self.command_timeout,
        })
    }
}

impl DestinationFlags {
    pub fn connection(&self, shared: &Flags) -> anyhow::Result<Connection> {
        let shared = shared.connection()?;
        let shared_user = shared.credentials.as_ref().filter(|_| self.dest_password.is_some()).map(|login| &login.user);
        let user = self.dest_user.as_ref().or(shared_user).map(String::as_str);
        Ok(Connection {
            credentials: credentials(user, self.dest_password.as_deref())?.or(shared.credentials),
            cacert: self.dest_cacert.clone().or(shared.cacert),
            cert: self.dest_cert.clone().or(shared.cert),
            key: self.dest_key.clone().or(shared.key),
            ..shared
        })
    }
}

fn credentials(user: Option<&str>, password: Option<&str>) -> anyhow::Result<Option<Credentials>> {
    let Some(user) = user.filter(|user| !user.is_empty()) else { return Ok(None) };
    let (user, password) = password
        .filter(|password| !password.is_empty())
        .map(|password| (user, password))
        .or_else(|| user.split_once(':'))
        .ok_or_else(|| Failure::usage("--user needs a password: set ETCDCTL_PASSWORD, or write NAME:PASSWORD"))?;
    Ok(Some(Credentials { user: user.to_owned(), password: password.to_owned() }))
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or("expected a time such as 500ms, 5s or 1m30s")
}
