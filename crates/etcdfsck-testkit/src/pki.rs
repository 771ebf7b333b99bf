//! Certificate authorities and certificates, sound or faulty, written as PEM files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

pub struct Authority {
    pub cert: PathBuf,
    dir: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// What a certificate says. The default is sound for a server, peer or client on 127.0.0.1.
#[derive(Clone, Copy)]
pub struct Profile<'a> {
    pub hosts: &'a [&'a str],
    pub server_use: bool,
    pub client_use: bool,
    pub first_year: i32,
    pub last_year: i32,
}

impl Default for Profile<'_> {
    fn default() -> Self {
        Self { hosts: &["127.0.0.1"], server_use: true, client_use: true, first_year: 2000, last_year: 2200 }
    }
}

impl Authority {
    /// Writes `NAME.crt` into `dir`. All authorities have one subject, so only signatures tell them apart.
    pub fn new(dir: &Path, name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "etcd-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let cert = dir.join(format!("{name}.crt"));
        fs::write(&cert, params.self_signed(&key)?.pem())?;
        Ok(Self { cert, dir: dir.to_owned(), issuer: Issuer::new(params, key) })
    }

    /// Writes `NAME.crt` and `NAME.key`. etcd takes `name`, the common name, for the client's user name.
    pub fn issue(&self, name: &str, profile: Profile<'_>) -> Result<Identity> {
        let mut params = CertificateParams::new(profile.hosts.iter().map(|&host| host.into()).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = rcgen::date_time_ymd(profile.first_year, 1, 1);
        params.not_after = rcgen::date_time_ymd(profile.last_year, 12, 31);
        params.extended_key_usages.extend(profile.server_use.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(profile.client_use.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        let key = KeyPair::generate()?;
        let identity =
            Identity { cert: self.dir.join(format!("{name}.crt")), key: self.dir.join(format!("{name}.key")) };
        fs::write(&identity.cert, params.signed_by(&key, &self.issuer)?.pem())?;
        fs::write(&identity.key, key.serialize_pem())?;
        Ok(identity)
    }
}
