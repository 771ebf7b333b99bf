//! PEM certificates and keys, reduced to the facts that Go's TLS decides by.

use std::net::IpAddr;
use std::path::Path;

use jiff::Timestamp;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::extensions::GeneralName;
use x509_parser::oid_registry::{OID_PKCS1_RSAENCRYPTION, OID_PKCS1_SHA1WITHRSA};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::file;

#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Content(&'static str),
}

#[derive(Debug)]
pub struct Certificate {
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub allows_server_use: bool,
    pub allows_client_use: bool,
    /// The DER SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    der: Vec<u8>,
}

/// The certificates of a file in their order: a leaf comes first, then its intermediates.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>, PemError> {
    let parse = |der: Result<CertificateDer<'_>, _>| der.ok().and_then(|der| Certificate::parse(&der));
    let certificates: Option<Vec<_>> = CertificateDer::pem_slice_iter(&file::read_bytes(path)?).map(parse).collect();
    match certificates {
        Some(certificates) if certificates.is_empty() => Err(PemError::Content("it holds no PEM certificate")),
        Some(certificates) => Ok(certificates),
        None => Err(PemError::Content("a certificate in it is damaged")),
    }
}

/// The public half of a private key, as in [`Certificate::public_key`]. `None` for a kind that only Go can load.
pub fn read_public_key(path: &Path) -> Result<Option<Vec<u8>>, PemError> {
    let key = PrivateKeyDer::from_pem_slice(&file::read_bytes(path)?)
        .map_err(|_| PemError::Content("it holds no unencrypted PEM private key"))?;
    let key = default_provider().key_provider.load_private_key(key).ok();
    Ok(key.and_then(|key| Some(key.public_key()?.to_vec())))
}

impl Certificate {
    fn parse(der: &[u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let (mut dns_names, mut addresses) = (Vec::new(), Vec::new());
        for name in parsed.subject_alternative_name().ok()?.iter().flat_map(|names| &names.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => dns_names.push(name.to_ascii_lowercase()),
                GeneralName::IPAddress(bytes) => addresses.extend(
                    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)),
                ),
                _ => {}
            }
        }
        // A certificate that lists no usage may be used for anything.
        let usage = parsed.extended_key_usage().ok()?.map(|usage| usage.value).filter(|usage| !usage.any);
        Some(Self {
            issuer: parsed.issuer().to_string(),
            not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).unwrap_or(Timestamp::MAX),
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX),
            dns_names,
            addresses,
            allows_server_use: usage.is_none_or(|usage| usage.server_auth),
            allows_client_use: usage.is_none_or(|usage| usage.client_auth),
            public_key: parsed.public_key().raw.to_vec(),
            der: der.to_vec(),
        })
    }

    /// Whether a client that dials `host` accepts this certificate's names. The common name does not count.
    pub fn covers(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.addresses.iter().any(|listed| listed.to_canonical() == address.to_canonical());
        }
        let host = host.trim_end_matches('.');
        let domain = host.split_once('.').map(|(_, domain)| domain);
        self.dns_names.iter().any(|name| name == host || (domain.is_some() && name.strip_prefix("*.") == domain))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.der == other.der
    }

    /// Whether `issuer` signed this certificate. Where the algorithm is too old to verify here, the names decide.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let (Ok((_, this)), Ok((_, issuer))) =
            (X509Certificate::from_der(&self.der), X509Certificate::from_der(&issuer.der))
        else {
            return false;
        };
        let key = issuer.public_key();
        let is_short_rsa =
            key.algorithm.algorithm == OID_PKCS1_RSAENCRYPTION && key.parsed().is_ok_and(|key| key.key_size() < 2048);
        let verifies = || {
            default_provider().signature_verification_algorithms.all.iter().any(|algorithm| {
                let (key, signature) = (&key.subject_public_key.data, &this.signature_value.data);
                algorithm.verify_signature(key, this.tbs_certificate.as_ref(), signature).is_ok()
            })
        };
        this.issuer().as_raw() == issuer.subject().as_raw()
            && (is_short_rsa || this.signature_algorithm.algorithm == OID_PKCS1_SHA1WITHRSA || verifies())
    }
}
