//! The certificates of the client and the peer listener, judged as Go's TLS would.

use std::path::Path;

use etcdfsck_source::config::{Certificate, Located, PemError, Url, read_certificates, read_public_key};
use jiff::{SignedDuration, Timestamp};

use super::Reviewer;
use super::membership::parse_all;
use crate::catalogue::Code;
use crate::catalogue::config::{CERT_ADDRESS, CERT_CA, CERT_EXPIRED, CERT_KEY, CERT_UNREADABLE, CERT_USAGE};
use crate::{Finding, Severity};

const RENEWAL_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Certificates can sign each other in a circle.
const MAX_CHAIN: usize = 10;
/// What the peer listener's flags start with; the client listener's have no prefix.
const PEER: &str = "peer-";

/// A file of certificates, and the flag that names it.
struct Bundle {
    flag: String,
    path: String,
    certificates: Vec<Certificate>,
}

impl Reviewer<'_> {
    pub(super) fn certificates(&mut self, dialled: &[Url]) {
        let mut advertised = self.urls("advertise-client-urls").unwrap_or_default();
        advertised.extend_from_slice(dialled);
        self.listener("", "listen-client-urls", advertised);

        let stored = self.own().map(|own| parse_all(&own.peer_urls));
        let advertised = stored.or_else(|| self.urls("initial-advertise-peer-urls")).unwrap_or_default();
        self.listener(PEER, "listen-peer-urls", advertised);
    }

    pub(super) fn demands_client_certificate(&self, prefix: &str) -> bool {
        let is_set = |flag| self.config.has(&format!("{prefix}{flag}"));
        self.config.is_on(&format!("{prefix}client-cert-auth"))
            || is_set("ca-file")
            || (self.version.demands_certificates_of_any_ca() && is_set("trusted-ca-file"))
    }

    fn listener(&mut self, prefix: &str, listen_flag: &str, mut advertised: Vec<Url>) {
        let flag = |name| format!("{prefix}{name}");
        let is_set = |name| self.config.get(&flag(name)).is_some();
        let (has_pair, has_client_pair) = (is_set("cert-file") && is_set("key-file"), is_set("client-cert-file"));
        let ca_flag = flag(if is_set("ca-file") { "ca-file" } else { "trusted-ca-file" });
        let uses_tls = self.config.has(listen_flag)
            && self.config.get(listen_flag).is_some_and(|urls| urls.value.contains("https://"));
        let lacks_pair = self.config.lacks(&flag("cert-file")) || self.config.lacks(&flag("key-file"));
        let auto_tls = self.config.get(&flag("auto-tls"));
        let lacks_auto_tls = auto_tls.is_none_or(|setting| setting.is_known() && setting.as_bool() != Some(true));
        if lacks_pair && uses_tls && lacks_auto_tls {
            let needs = format!("{listen_flag} has an https URL, which needs {prefix}cert-file and {prefix}key-file");
            return self.invalid(listen_flag, needs);
        }
        // The peer transport loads its files even when it speaks plain HTTP.
        if !has_pair || !(uses_tls || prefix == PEER) {
            return;
        }
        let authorities = self.bundle(ca_flag);
        let server = self.identity(&flag("cert-file"), &flag("key-file"));
        let client = has_client_pair.then(|| self.identity(&flag("client-cert-file"), &flag("client-key-file")));
        let Some(server) = server.filter(|_| uses_tls) else { return };

        // Nobody dials the peer port of a sole member, until another is added.
        let is_dialled = prefix != PEER || self.has_peers();
        let severity = if is_dialled { Severity::Error } else { Severity::Warning };
        // On the client port, only etcd itself is sure to need the CA and the client usage.
        let own_severity = if prefix == PEER { severity } else { Severity::Warning };
        let is_verified = self.demands_client_certificate(prefix);
        let client = client.as_ref().map_or(Some(&server), Option::as_ref).filter(|_| is_verified);

        advertised.retain(|url| url.tls && !url.ip().is_some_and(|ip| ip.is_unspecified()));
        advertised.sort();
        advertised.dedup_by(|a, b| a.host == b.host);
        let mut found =
            server.faults_as_server(&advertised).into_iter().map(|fault| (fault, severity)).collect::<Vec<_>>();
        for bundle in [Some(&server), client.filter(|_| has_client_pair)].into_iter().flatten() {
            found.extend(bundle.expiry(severity));
            if let Some(authorities) = authorities.as_ref().filter(|_| is_verified || prefix == PEER) {
                found.extend(bundle.distrust(authorities).map(|fault| (fault, own_severity)));
            }
        }
        found.extend(client.and_then(Bundle::fault_as_client).map(|fault| (fault, own_severity)));
        found.extend(authorities.as_ref().and_then(|authorities| authorities.expiry_of_all(severity)));
        for (Fault { flag, code, message }, severity) in found {
            self.report(self.about(&flag, code, message).severity(severity));
        }
    }

    fn identity(&mut self, cert_flag: &str, key_flag: &str) -> Option<Bundle> {
        let bundle = self.bundle(cert_flag.to_owned());
        let key = self.load(key_flag, read_public_key).flatten();
        let leaf = bundle.as_ref()?.certificates.first()?;
        if key.is_some_and(|key| key != leaf.public_key) {
            let message = format!("The key in {key_flag} is not the key of the certificate in {cert_flag}");
            self.report_fatal(self.about(key_flag, &CERT_KEY, message));
        }
        bundle
    }

    fn bundle(&mut self, flag: String) -> Option<Bundle> {
        let certificates = self.load(&flag, read_certificates)?;
        Some(Bundle { path: self.config.get(&flag)?.value.clone(), flag, certificates })
    }

    fn load<T>(&mut self, flag: &str, read: fn(&Path) -> Result<T, PemError>) -> Option<T> {
        let setting = self.config.get(flag)?;
        let unreadable = |why: String| -> Finding {
            self.about(flag, &CERT_UNREADABLE, format!("{} cannot be loaded: {why}", setting.value))
        };
        match self.config.locate(&setting.value) {
            Located::Host(path) if setting.is_known() => match read(&path) {
                Ok(loaded) => return Some(loaded),
                // That we may not read it says nothing about etcd.
                Err(PemError::Io(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => self.report(
                    unreadable(error.to_string())
                        .severity(Severity::Warning)
                        .next_step("Run the check as etcd's user."),
                ),
                Err(error) => self.report_fatal(unreadable(error.to_string())),
            },
            Located::Container if setting.is_known() => {
                self.report(unreadable("no volume is mounted there, so it has to be part of the image".into()));
            }
            _ => self.unknown(flag),
        }
        None
    }
}

struct Fault {
    flag: String,
    code: &'static Code,
    message: String,
}

impl Bundle {
    fn fault(&self, code: &'static Code, predicate: String) -> Fault {
        Fault { flag: self.flag.clone(), code, message: format!("{} {predicate}", self.path) }
    }

    fn faults_as_server(&self, advertised: &[Url]) -> Vec<Fault> {
        let Some(leaf) = self.certificates.first() else { return Vec::new() };
        let names = leaf.dns_names.iter().cloned().chain(leaf.addresses.iter().map(ToString::to_string));
        let names = names.reduce(|all, name| format!("{all}, {name}")).unwrap_or_else(|| "no address".into());
        let uncovered = advertised.iter().filter(|url| !leaf.covers(&url.host));
        uncovered
            .map(|url| self.fault(&CERT_ADDRESS, format!("does not cover {}; it is for {names}", url.host)))
            .chain((!leaf.allows_server_use).then(|| self.fault(&CERT_USAGE, "is not for use by a server".into())))
            .collect()
    }

    fn fault_as_client(&self) -> Option<Fault> {
        let predicate = "is not for use by a client, but etcd uses it as a client and logs `tls: bad certificate`";
        (!self.certificates.first()?.allows_client_use).then(|| self.fault(&CERT_USAGE, predicate.into()))
    }

    fn expiry(&self, severity: Severity) -> Option<(Fault, Severity)> {
        self.expiry_of(self.certificates.first()?, severity)
    }

    /// A CA file may keep old certificates beside their successors.
    fn expiry_of_all(&self, severity: Severity) -> Option<(Fault, Severity)> {
        let each = self.certificates.iter().map(|certificate| self.expiry_of(certificate, severity));
        each.collect::<Option<Vec<_>>>()?.into_iter().min_by_key(|(_, severity)| *severity)
    }

    fn expiry_of(&self, certificate: &Certificate, severity: Severity) -> Option<(Fault, Severity)> {
        let (now, Certificate { not_before, not_after, .. }) = (Timestamp::now(), certificate);
        let (predicate, severity) = if now > *not_after {
            (format!("expired at {not_after}"), severity)
        } else if now < *not_before {
            (format!("is not valid before {not_before}"), severity)
        } else if now.duration_until(*not_after) < RENEWAL_WARNING {
            (format!("expires at {not_after}"), Severity::Warning)
        } else {
            return None;
        };
        Some((self.fault(&CERT_EXPIRED, predicate), severity))
    }

    /// Follows the chain from the leaf, through the file's other certificates, to one of `authorities`.
    fn distrust(&self, authorities: &Self) -> Option<Fault> {
        let leaf = self.certificates.first()?;
        let mut chain = std::iter::successors(Some(leaf), |link| {
            self.certificates.iter().find(|issuer| !link.is_same_as(issuer) && link.is_issued_by(issuer))
        })
        .take(MAX_CHAIN);
        let is_trusted =
            chain.any(|link| authorities.certificates.iter().any(|ca| link.is_same_as(ca) || link.is_issued_by(ca)));
        let predicate = format!("is not signed by any CA in {}; its issuer is {}", authorities.path, leaf.issuer);
        (!is_trusted).then(|| self.fault(&CERT_CA, predicate))
    }
}
