//! Why a running member could not be read, in words that name the flag to change.

use std::path::PathBuf;
use std::time::Duration;

use tonic::Code;

#[derive(Debug, thiserror::Error)]
pub enum LiveError {
    #[error("{0}")]
    Usage(&'static str),
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("no answer within {0:?}; the cluster may have no quorum, or needs a longer --command-timeout")]
    TimedOut(Duration),
    #[error("the cluster has auth enabled; give --user, or a client certificate that names a user")]
    LoginRequired,
    #[error("wrong user name or password")]
    LoginFailed,
    #[error("permission denied; reading a whole cluster needs the root role")]
    PermissionDenied,
    #[error("the cluster compacted the revision while it was being read; try again, or use a backup")]
    Compacted,
    #[error("this member does not support the request: {0}")]
    Unsupported(String),
    #[error("this member is a learner, which does not serve the request; name a voting member")]
    Learner,
    #[error("the answer is too large: {0}")]
    TooLarge(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl LiveError {
    /// Describes a transport failure by its deepest cause, which is the one that says what happened.
    pub(super) fn connect(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
        let hint = if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
            "; give the cluster's CA with --cacert"
        } else if cause.contains("CertificateRequired")
            || cause.contains("BadCertificate")
            || cause.contains("UnknownCA")
        {
            "; give a client certificate that the cluster trusts with --cert and --key"
        } else {
            ""
        };
        Self::Connect(format!("{cause}{hint}"))
    }
}

impl From<tonic::Status> for LiveError {
    fn from(status: tonic::Status) -> Self {
        // A status that etcd sent has no source; one made from a broken connection has.
        if let Some(source) = std::error::Error::source(&status) {
            return Self::connect(source);
        }
        let message = status.message();
        let says = |fragment| message.contains(fragment);
        match status.code() {
            _ if says("required revision has been compacted") => Self::Compacted,
            _ if says("user name is empty") || says("user name not found") => Self::LoginRequired,
            _ if says("authentication failed") => Self::LoginFailed,
            _ if says("permission denied") => Self::PermissionDenied,
            _ if says("not supported for learner") => Self::Learner,
            Code::Unimplemented => Self::Unsupported(message.to_owned()),
            Code::OutOfRange | Code::ResourceExhausted if says("message") => Self::TooLarge(message.to_owned()),
            _ => Self::Refused(message.to_owned()),
        }
    }
}

impl From<etcd_client::Error> for LiveError {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) => status.into(),
            etcd_client::Error::TransportError(error) => Self::connect(&error),
            other => Self::Refused(other.to_string()),
        }
    }
}

/// Turns "this release has no such request" into `None`.
pub(super) fn if_supported<T>(answer: Result<T, LiveError>) -> Result<Option<T>, LiveError> {
    match answer {
        Err(LiveError::Unsupported(_)) => Ok(None),
        other => other.map(Some),
    }
}
