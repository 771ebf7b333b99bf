//! The TLS client that etcdctl's flags describe.

use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Connection, LiveError};
use crate::verifier::Verifier;

pub(super) fn client(connection: &Connection) -> Result<ClientConfig, LiveError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = if connection.insecure_skip_tls_verify {
        Verifier::trusting_all(&provider)
    } else if let Some(cacert) = &connection.cacert {
        Verifier::trusting(certificates(cacert)?, &provider)
    } else {
        Verifier::trusting(rustls_native_certs::load_native_certs().certs, &provider)
    };
    let builder = verifier.into_client(Arc::clone(&provider)).map_err(|error| LiveError::connect(&error))?;
    let mut config = match (&connection.cert, &connection.key) {
        (Some(cert), Some(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(cert, key, &provider)?)))
        }
        (None, None) => builder.with_no_client_auth(),
        _ => return Err(LiveError::Usage("--cert and --key must be given together")),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// rustls' own test that the two belong together refuses a certificate of X.509 version 1.
fn identity(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, LiveError> {
    let chain = certificates(cert)?;
    let labelled = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| unusable(key, "it holds no unencrypted PEM private key"))?;
    // Go tells a key's format from its content, whatever the label says.
    let private = PrivateKeyDer::try_from(labelled.secret_der().to_vec())
        .map_err(|_| unusable(key, "the key is encrypted or damaged"))?;
    let signer = provider
        .key_provider
        .load_private_key(private)
        .map_err(|_| unusable(key, "the key must be RSA of 2048 bits or more, ECDSA or Ed25519"))?;
    let Some(Ok((_, leaf))) = chain.first().map(|leaf| X509Certificate::from_der(leaf)) else {
        return Err(unusable(cert, "the certificate is damaged"));
    };
    if signer.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
        return Err(unusable(key, "it is not the key of the first certificate in --cert"));
    }
    Ok(CertifiedKey::new(chain, signer))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, LiveError> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(path, "it holds no PEM certificate")),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err(unusable(path, "a certificate in it is damaged")),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, LiveError> {
    crate::read_small_file(path).map_err(|cause| LiveError::File { path: path.to_owned(), cause })
}

fn unusable(path: &Path, why: &'static str) -> LiveError {
    LiveError::File { path: path.to_owned(), cause: std::io::Error::other(why) }
}
