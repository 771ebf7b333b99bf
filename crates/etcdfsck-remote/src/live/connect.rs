//! Dialling a member with etcdctl's settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{Endpoint, LiveError};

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

/// Whether a command-line argument names a running member.
pub fn is_endpoint(argument: &str) -> bool {
    argument.starts_with("http://") || argument.starts_with("https://")
}

impl Endpoint {
    pub fn connect(url: &str, connection: &Connection) -> Result<Self, LiveError> {
        let target = target(url, connection)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime
            .block_on(async { tokio::time::timeout(connection.dial_timeout, target.connect()).await })
            .map_err(|_| {
                LiveError::Connect(format!("no answer within {:?} (--dial-timeout)", connection.dial_timeout))
            })?
            .map_err(|error| LiveError::connect(&error))?;
        let client = |options| Client::from_channel(etcd_client::Channel::Tonic(channel.clone()), options);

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
        } else if url.starts_with("http://") || connection.cert.is_none() {
            // With no identity at all, any read that needs one succeeds only while auth is off.
            endpoint.auth_enabled = Some(false);
        }
        Ok(endpoint)
    }
}

fn target(url: &str, connection: &Connection) -> Result<tonic::transport::Endpoint, LiveError> {
    let target = tonic::transport::Endpoint::from_shared(url.trim_end_matches('/').to_owned())
        .map_err(|_| LiveError::Usage("not a valid URL"))?
        .http2_adaptive_window(true);
    if !url.starts_with("https://") {
        return Ok(target);
    }
    let mut tls = ClientTlsConfig::new().assume_http2(true);
    match (&connection.cert, &connection.key) {
        (Some(cert), Some(key)) => tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
        (None, None) => {}
        _ => return Err(LiveError::Usage("--cert and --key go together")),
    }
    let secured = if connection.insecure_skip_tls_verify {
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        target.tls_config_with_verifier(tls, Arc::new(AnyServer(algorithms)))
    } else if let Some(cacert) = &connection.cacert {
        target.tls_config(tls.ca_certificate(Certificate::from_pem(read(cacert)?)))
    } else {
        target.tls_config(tls.with_native_roots())
    };
    secured.map_err(|error| LiveError::connect(&error))
}

fn read(path: &Path) -> Result<Vec<u8>, LiveError> {
    std::fs::read(path).map_err(|cause| LiveError::File { path: path.to_owned(), cause })
}

/// `--insecure-skip-tls-verify`: accepts any certificate whose key the server holds.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
