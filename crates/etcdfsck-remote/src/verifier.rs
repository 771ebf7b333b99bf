//! Which server certificates are trusted. Go, and so etcdctl, accepts two kinds that rustls alone refuses: one that is
//! itself in the CA bundle, and one that is marked as a CA.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

/// Of the certificates that a server sends beside its own, where the chain is followed here.
const MAX_INTERMEDIATES: usize = 8;

#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` under `--insecure-skip-tls-verify`. The server must still hold the key of its certificate.
    bundle: Option<Vec<CertificateDer<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn trusting(bundle: Vec<CertificateDer<'static>>, provider: &CryptoProvider) -> Self {
        Self { bundle: Some(bundle), algorithms: provider.signature_verification_algorithms }
    }

    pub fn trusting_all(provider: &CryptoProvider) -> Self {
        Self { bundle: None, algorithms: provider.signature_verification_algorithms }
    }

    pub fn into_client(
        self,
        provider: Arc<CryptoProvider>,
    ) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(self)))
    }

    /// Follows the signatures from `leaf` to a certificate of the bundle.
    fn verify_chain(
        &self,
        leaf: X509Certificate<'_>,
        sent: &[CertificateDer<'_>],
        bundle: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let roots: Vec<_> = bundle.iter().filter_map(|der| parse(der).ok()).collect();
        // rustls' parser refuses version 1, and critical extensions that it does not know.
        let sent = sent.iter().take(MAX_INTERMEDIATES).filter(|der| ParsedCertificate::try_from(*der).is_ok());
        let mut intermediates: Vec<_> = sent.filter_map(|der| parse(der).ok()).collect();
        let mut last = leaf;
        let mut below = 0;
        loop {
            let is_issuer = |issuer: &X509Certificate<'_>| {
                issuer.subject().as_raw() == last.issuer().as_raw()
                    && may_issue(issuer, below)
                    && verify_use(issuer, now).is_ok()
                    && is_signed(issuer, self.algorithms.all, last.tbs_certificate.as_ref(), &last.signature_value.data)
            };
            if roots.iter().any(is_issuer) {
                return Ok(());
            }
            let position = intermediates.iter().position(is_issuer).ok_or(CertificateError::UnknownIssuer)?;
            last = intermediates.swap_remove(position);
            below += 1;
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(bundle) = &self.bundle else { return Ok(ServerCertVerified::assertion()) };
        let fields = parse(leaf)?;
        if fields.version() == X509Version::V1 {
            // It has no place for names, and the common name does not count.
            return Err(CertificateError::NotValidForName.into());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        if bundle.iter().any(|trusted| trusted.as_ref() == leaf.as_ref()) {
            verify_use(&fields, now)?;
        } else if fields.is_ca() {
            verify_use(&fields, now)?;
            self.verify_chain(fields, intermediates, bundle, now)?;
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(bundle.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    // These two go by the bare key, since rustls cannot take it out of a certificate of version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let signer = parse(cert)?;
        match self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme) {
            Some((_, algorithms)) if is_signed(&signer, algorithms, message, signed.signature()) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &parse(cert)?.public_key().raw.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).map_err(|_| CertificateError::BadEncoding)
}

/// It is in date, and may stand in a server's chain.
fn verify_use(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    match certificate.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.any || usage.value.server_auth => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

/// `below` counts the intermediates under it. Name constraints are not evaluated, so a CA that has them is refused.
fn may_issue(issuer: &X509Certificate<'_>, below: u32) -> bool {
    let is_authority = match issuer.basic_constraints() {
        Ok(Some(found)) => found.value.ca && found.value.path_len_constraint.is_none_or(|most| below <= most),
        Ok(None) => issuer.version() == X509Version::V1,
        Err(_) => false,
    };
    is_authority
        && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
        && matches!(issuer.name_constraints(), Ok(None))
}

fn is_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}
