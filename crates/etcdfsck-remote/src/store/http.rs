//! The HTTP client. The library's own cannot be told to trust a self-signed certificate such as MinIO's.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::{ClientConfigKey, ClientOptions};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::settings::{Settings, invalid};
use crate::verifier::Verifier;

/// A whole download has no limit.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Http {
    /// An endpoint that is spelled with `http://` needs no second variable to confirm it.
    allows_http: bool,
    /// The system's, and those that the provider's variable names.
    authorities: Vec<CertificateDer<'static>>,
}

impl Http {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let mut authorities = rustls_native_certs::load_native_certs().certs;
        let variable = settings.ca_variable;
        if let Some(path) = settings.variables.get(variable) {
            let pem = crate::read_small_file(Path::new(path))
                .map_err(|error| invalid(format!("cannot read {path} ({variable}): {error}")))?;
            match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
                Ok(bundle) if !bundle.is_empty() => authorities.extend(bundle),
                _ => return Err(invalid(format!("{path} ({variable}) is not a file of PEM certificates"))),
            }
        }
        Ok(Self { allows_http: settings.allows_http, authorities })
    }

    /// The library asks with other `options` for the store than for a service that hands out credentials.
    pub fn client(&self, options: &ClientOptions) -> Result<reqwest::Client, Box<dyn Error + Send + Sync>> {
        let option = |key| options.get_config_value(&key);
        let is_on =
            |key| option(key).is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&&*value.to_lowercase()));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = if is_on(ClientConfigKey::AllowInvalidCertificates) {
            Verifier::trusting_all(&provider)
        } else {
            Verifier::trusting(self.authorities.clone(), &provider)
        };
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(verifier.into_client(provider)?.with_no_client_auth())
            .https_only(!self.allows_http && !is_on(ClientConfigKey::AllowHttp))
            .user_agent(concat!("etcdfsck/", env!("CARGO_PKG_VERSION")))
            .read_timeout(SILENCE_LIMIT);
        if let Some(limit) = option(ClientConfigKey::ConnectTimeout) {
            builder = builder.connect_timeout(limit.parse::<jiff::SignedDuration>()?.try_into()?);
        }
        if let Some(url) = option(ClientConfigKey::ProxyUrl) {
            let excluded = option(ClientConfigKey::ProxyExcludes).and_then(|list| reqwest::NoProxy::from_string(&list));
            builder = builder.proxy(reqwest::Proxy::all(url)?.no_proxy(excluded));
        }
        Ok(builder.build()?)
    }
}
