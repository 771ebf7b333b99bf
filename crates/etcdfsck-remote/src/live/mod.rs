//! A running etcd member, read through its gRPC API. Nothing here changes a key, a lease or a member.

mod address;
mod auth;
mod connect;
mod dial;
mod error;
mod keys;
mod metrics;
mod state;
mod tls;

use std::future::Future;
use std::time::Duration;

pub use address::{Address, is_endpoint};
pub use auth::Auth;
pub use connect::{Connection, Credentials};
pub use error::LiveError;
pub use state::Status;

/// A connection to one member. Every call blocks until it is answered or times out.
pub struct Endpoint {
    client: etcd_client::Client,
    channel: tonic::transport::Channel,
    /// What logging in revealed about the auth switch, if anything.
    auth_enabled: Option<bool>,
    command_timeout: Duration,
    runtime: tokio::runtime::Runtime,
}

impl Endpoint {
    /// Awaits one request under the command time-out.
    async fn timed<T, E: Into<LiveError>>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T, LiveError> {
        match tokio::time::timeout(self.command_timeout, request).await {
            Ok(answer) => answer.map_err(Into::into),
            Err(_) => Err(LiveError::TimedOut(self.command_timeout)),
        }
    }

    fn call<T, E: Into<LiveError>>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T, LiveError> {
        self.runtime.block_on(self.timed(request))
    }
}
