//! Why a command could not run: a stable code, chosen by the error's type, and a message without passwords.

use std::error::Error;
use std::path::Path;
use std::{fmt, io};

use etcdfsck_check::words::without_logins;
use etcdfsck_remote::live::LiveError;
use etcdfsck_remote::ssh;
use etcdfsck_source::SourceError;
use etcdfsck_source::config::ConfigError;
use schemars::JsonSchema;
use serde::Serialize;

/// Why the exit status is 2.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.error")]
pub struct Failure {
    /// A stable code, for scripts.
    code: Cause,
    /// The error message, for people.
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The arguments are wrong.
    Usage,
    /// A path does not exist.
    NotFound,
    /// A file or a cluster denies access, or the login failed.
    PermissionDenied,
    /// The path is not a data directory, db, WAL or backup.
    NotEtcdData,
    /// This command cannot use the path, such as a backup for `repair`, or an `--out` that already exists.
    Unsuitable,
    /// The path contains several backups or data directories.
    Ambiguous,
    /// A running etcd or another tool is using the files.
    InUse,
    /// A configuration file cannot be understood.
    BadConfig,
    /// An endpoint or another host does not answer, or the connection was lost.
    Unreachable,
    /// A write is unfinished; run its command again.
    Unfinished,
    /// A write was interrupted and discarded.
    Interrupted,
    /// Reading or writing failed in another way.
    Io,
    /// Any other error.
    Other,
}

impl Failure {
    pub fn new(code: Cause, message: impl Into<String>) -> Self {
        Self { code, message: without_logins(&message.into()) }
    }

    pub fn code(&self) -> Cause {
        self.code
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Cause::Usage, message)
    }

    pub fn unsuitable(path: &Path, problem: impl fmt::Display) -> Self {
        Self::new(Cause::Unsuitable, format!("{}: {problem}", path.display()))
    }

    /// The outermost error of a known type gives the code.
    pub fn of(error: &anyhow::Error) -> Self {
        Self::new(error.chain().find_map(Cause::of).unwrap_or(Cause::Other), format!("{error:#}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Error for Failure {}

impl Cause {
    fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            Some(failure.code)
        } else if let Some(error) = error.downcast_ref() {
            Some(Self::of_io(error))
        } else if let Some(error) = error.downcast_ref() {
            Some(Self::of_source(error))
        } else if let Some(error) = error.downcast_ref() {
            Some(Self::of_write(error))
        } else if let Some(error) = error.downcast_ref() {
            Some(Self::of_live(error))
        } else if let Some(ConfigError::Unreadable { cause, .. }) = error.downcast_ref() {
            Some(Self::of_io(cause))
        } else if error.is::<etcdfsck_source::container::Error>() {
            Some(Self::Io)
        } else if error.is::<ConfigError>() || error.is::<etcdfsck_kube::ConfigError>() {
            Some(Self::BadConfig)
        } else if error.is::<etcdfsck_check::config::Unlocated>() {
            Some(Self::Usage)
        } else {
            None
        }
    }

    fn of_io(error: &io::Error) -> Self {
        match ssh::Failure::inside(error) {
            Some(ssh::Failure::Unreachable(_)) => return Self::Unreachable,
            Some(ssh::Failure::Changed) => return Self::InUse,
            Some(ssh::Failure::BadUrl(_)) => return Self::Usage,
            _ => {}
        }
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Io,
        }
    }

    fn of_source(error: &SourceError) -> Self {
        match error {
            SourceError::Io { error, .. } => Self::of_io(error),
            SourceError::NotEtcd(_) => Self::NotEtcdData,
            SourceError::InUse(_) | SourceError::Restless(_) => Self::InUse,
            SourceError::Several { .. } => Self::Ambiguous,
            SourceError::SeveralClusters(_) => Self::Unsuitable,
        }
    }

    fn of_write(error: &etcdfsck_repair::Error) -> Self {
        use etcdfsck_repair::Error;
        match error {
            Error::Io { cause, .. } => Self::of_io(cause),
            Error::InUse(_) | Error::Busy(_) => Self::InUse,
            Error::Interrupted => Self::Interrupted,
            Error::Unusable { .. } | Error::Refused(_) => Self::Unsuitable,
            Error::Source(error) => Self::of_source(error),
            Error::Unfinished(_) => Self::Unfinished,
        }
    }

    fn of_live(error: &LiveError) -> Self {
        match error {
            LiveError::Usage(_) => Self::Usage,
            LiveError::File { cause, .. } | LiveError::Io(cause) => Self::of_io(cause),
            LiveError::Connect(_) | LiveError::TimedOut(_) => Self::Unreachable,
            LiveError::LoginRequired | LiveError::LoginFailed | LiveError::PermissionDenied => Self::PermissionDenied,
            LiveError::Learner => Self::Unsuitable,
            LiveError::Compacted | LiveError::Unsupported(_) | LiveError::TooLarge(_) | LiveError::Refused(_) => {
                Self::Other
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use etcdfsck_repair::Error as WriteError;

    use super::*;

    /// The causes that are hard to bring about from the command line.
    #[test]
    fn the_code_follows_the_type_of_the_error_and_not_its_text() {
        let denied = || io::Error::from(io::ErrorKind::PermissionDenied);
        let cases = [
            (anyhow!(denied()), Cause::PermissionDenied),
            (anyhow!(SourceError::io(Path::new("db"), denied())), Cause::PermissionDenied),
            (anyhow!(WriteError::Io { action: "open", path: "db".into(), cause: denied() }), Cause::PermissionDenied),
            (anyhow!(LiveError::LoginFailed), Cause::PermissionDenied),
            (anyhow!(WriteError::Busy("data".into())), Cause::InUse),
            (anyhow!(WriteError::Interrupted), Cause::Interrupted),
            (anyhow!(WriteError::Unfinished(WriteError::Interrupted.into())), Cause::Unfinished),
            (anyhow!(LiveError::TimedOut(Default::default())), Cause::Unreachable),
            (anyhow!("permission denied"), Cause::Other),
        ];
        for (error, code) in cases {
            // As an error comes out of `diff`.
            let boxed = anyhow::Error::from_boxed(error.context("while reading").into());
            assert_eq!(Failure::of(&boxed).code, code, "{boxed:#}");
        }
    }

    #[test]
    fn a_login_is_masked_and_nothing_else() {
        assert_eq!(
            without_logins("https://root:p@s/s w@host:2379: no such file"),
            "https://***@host:2379: no such file"
        );
        assert_eq!(without_logins("--flag https//root:p:w@host is odd"), "--flag https//***@host is odd");
        assert_eq!(without_logins("ssh://root:se/cret@host/dir: odd"), "ssh://***@host/dir: odd");
        for message in [
            "ssh://me@[::1]:22/dir: me@::1: denied",
            "s3://bucket/backup@1: no such object",
            "backup@12:30.db: not found",
        ] {
            assert_eq!(without_logins(message), message);
        }
    }
}
