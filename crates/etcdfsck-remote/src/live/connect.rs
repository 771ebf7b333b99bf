//! Dialling a member with etcdctl's settings.

use std::path::PathBuf;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions};
use futures::TryFutureExt;
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::transport::Channel;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::address::Address;
use super::{Endpoint, LiveError, dial};

/// How to reach a cluster. The fields are etcdctl's flags of the same names.
#[derive(Clone)]
pub struct Connection {
    pub cacert: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub credentials: Option<Credentials>,
    pub dial_timeout: Duration,
    pub command_timeout: Duration,
}

/// Has no `Debug`, so that the password cannot reach a message.
#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

impl Connection {
    pub(super) fn has_tls_flags(&self) -> bool {
        self.cacert.is_some() || self.cert.is_some() || self.key.is_some() || self.insecure_skip_tls_verify
    }
}

impl Endpoint {
    /// A learner lets nobody log in, but accepts the token that a `voter` gives.
    pub fn connect(url: &str, voter: Option<&str>, connection: &Connection) -> Result<Self, LiveError> {
        let address = Address::parse(url, connection.has_tls_flags())?;
        let shows_certificate = address.uses_tls && connection.cert.is_some();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime.block_on(dial::channel(address, connection))?;
        let logins = match voter.filter(|_| connection.credentials.is_some()) {
            Some(voter) => {
                runtime.block_on(dial::channel(Address::parse(voter, connection.has_tls_flags())?, connection))?
            }
            None => channel.clone(),
        };
        let client = |options| Client::from_channel(route(channel.clone(), logins.clone()), options);

        let mut endpoint = Self {
            client: runtime.block_on(client(None))?,
            channel: channel.clone(),
            auth_enabled: None,
            command_timeout: connection.command_timeout,
            runtime,
        };
        if let Some(Credentials { user, password }) = &connection.credentials {
            let options = ConnectOptions::new().with_user(user, password).with_auto_token_refresh(true);
            match endpoint.call(client(Some(options))) {
                Ok(client) => (endpoint.client, endpoint.auth_enabled) = (client, Some(true)),
                // As etcdctl does. It also lets one set of flags serve both sides of a move that switched auth off.
                Err(LiveError::Refused(why)) if why.contains("authentication is not enabled") => {
                    endpoint.auth_enabled = Some(false);
                }
                Err(error) => return Err(error),
            }
        } else if !shows_certificate {
            // With no identity at all, any read that needs one succeeds only while auth is off.
            endpoint.auth_enabled = Some(false);
        }
        Ok(endpoint)
    }
}

fn route(own: Channel, logins: Channel) -> etcd_client::Channel {
    let send = move |request: Request<Body>| {
        let channel = if request.uri().path() == "/etcdserverpb.Auth/Authenticate" { &logins } else { &own };
        channel.clone().oneshot(request).err_into()
    };
    etcd_client::Channel::Custom(BoxCloneSyncService::new(tower::service_fn(send)))
}
