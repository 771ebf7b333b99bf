//! Certificates as people make them with openssl. etcdctl is the judge of each.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::pki::{Authority, Profile};
use etcdfsck_testkit::{Member, Result, Series, Server, output, scratch, wait_until};
use tempfile::TempDir;

use crate::run::{Run, command};

const NAMED: &str = "subjectAltName=IP:127.0.0.1\n";
const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE\n";
const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// A directory of certificates and keys, in which the server and both clients run.
struct Pki(TempDir);

impl Pki {
    /// With a root in `ca.crt`.
    fn new() -> Result<Self> {
        let pki = Self(scratch()?);
        pki.issue("ca", "ca", P256, AUTHORITY)?;
        Ok(pki)
    }

    fn openssl(&self, arguments: &str) -> Result<()> {
        output(Command::new("openssl").current_dir(self.0.path()).args(arguments.split(' '))).map(drop)
    }

    /// Writes `NAME.crt` and `NAME.key`. Without extensions, OpenSSL up to 3.1 makes X.509 version 1.
    fn issue(&self, name: &str, issuer: &str, key_type: &str, extensions: &str) -> Result<()> {
        self.openssl(&format!("req -newkey {key_type} -nodes -keyout {name}.key -out request -subj /CN={name}"))?;
        let mut sign = format!("x509 -req -in request -days 9 -out {name}.crt");
        if issuer == name {
            sign += &format!(" -signkey {name}.key");
        } else {
            sign += &format!(" -CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial");
        }
        if !extensions.is_empty() {
            fs::write(self.0.path().join("extensions"), extensions)?;
            sign += " -extfile extensions";
        }
        self.openssl(&sign)
    }

    fn join(&self, name: &str, parts: &[&str]) -> Result<()> {
        let mut text = String::from("# A comment, as in a system's bundle.\n");
        for part in parts {
            text += &fs::read_to_string(self.0.path().join(part))?;
        }
        Ok(fs::write(self.0.path().join(name), text)?)
    }

    fn serve(&self, name: &str, flags: &[&str]) -> Result<Secured<'_>> {
        let mut member = Member::new(Series::V3_6, self.0.path().join(format!("{name}.etcd")))?;
        let url = member.client_url().replace("http", "https");
        member.flags.extend(["listen", "advertise"].map(|flag| format!("--{flag}-client-urls={url}")));
        member.flags.extend([format!("--cert-file={name}.crt"), format!("--key-file={name}.key")]);
        member.flags.extend(flags.iter().map(ToString::to_string));
        let mut etcd = Command::new(Series::V3_6.program("etcd")?);
        etcd.current_dir(self.0.path());
        let server = member.spawn_by(etcd)?;
        wait_until("etcd serves", || Ok(server.log().contains("serving client")))?;
        Ok(Secured { pki: self, url, _server: server })
    }
}

struct Secured<'a> {
    pki: &'a Pki,
    url: String,
    _server: Server,
}

impl Secured<'_> {
    fn etcdctl_gets_in(&self, flags: &str, patience: &str) -> Result<bool> {
        let mut etcdctl = Series::V3_6.etcdctl()?;
        etcdctl.current_dir(self.pki.0.path()).args(["--endpoints", &self.url]).args(flags.split(' '));
        Ok(output(etcdctl.args(["--dial-timeout", patience, "--command-timeout", patience, "put", "/k", "v"])).is_ok())
    }

    fn keys(&self, flags: &str) -> Run {
        let mut keys = command();
        keys.current_dir(self.pki.0.path()).args(["keys", "--dial-timeout=1m", &self.url]);
        Run::of(keys.args(flags.split(' ')))
    }

    #[track_caller]
    fn accepts(&self, flags: &str) -> Result<()> {
        assert!(self.etcdctl_gets_in(flags, "1m")?, "etcdctl refuses {flags}");
        self.keys(flags).exits(0).says("/k");
        Ok(())
    }

    #[track_caller]
    fn refuses(&self, flags: &str, why: &str) -> Result<()> {
        assert!(!self.etcdctl_gets_in(flags, "1s")?, "etcdctl accepts {flags}");
        self.keys(flags).exits(2).says(why);
        Ok(())
    }
}

#[test]
fn server_certificates_that_go_trusts() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let (pki, named_authority) = (Pki::new()?, format!("{NAMED}{AUTHORITY}"));
    pki.issue("own", "own", "rsa:2048", &named_authority)?;
    pki.join("bundle.crt", &["ca.crt", "own.crt"])?;
    let server = pki.serve("own", &[])?;
    server.accepts("--cacert=own.crt")?;
    server.accepts("--cacert=bundle.crt")?;
    server.refuses("--cacert=ca.crt", "--cacert")?;
    server.refuses("--cacert=own.key", "no PEM certificate")?;

    pki.issue("middle", "ca", "ec -pkeyopt ec_paramgen_curve:P-521", AUTHORITY)?;
    for (name, extensions) in [("plain", NAMED), ("marked", &named_authority)] {
        pki.issue(name, "middle", P256, extensions)?;
        pki.join("leaf.crt", &[&format!("{name}.crt")])?;
        pki.join(&format!("{name}.crt"), &["leaf.crt", "middle.crt"])?;
        let server = pki.serve(name, &[])?;
        for trusted in ["ca", "middle", "leaf"] {
            server.accepts(&format!("--cacert={trusted}.crt"))?;
        }
    }

    pki.issue("old-ca", "old-ca", "rsa:2048", "")?;
    pki.issue("under-old", "old-ca", "ed25519", NAMED)?;
    pki.serve("under-old", &[])?.accepts("--cacert=old-ca.crt")?;
    for version in ["TLS1.2", "TLS1.3"] {
        pki.issue(version, "ca", "rsa:2048", "")?;
        let server = pki.serve(version, &[&format!("--tls-max-version={version}")])?;
        server.accepts("--insecure-skip-tls-verify")?;
        server.refuses("--cacert=ca.crt", "cannot connect")?;
    }
    Ok(())
}

#[test]
fn server_certificates_that_go_does_not_trust() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let (pki, named_authority) = (Pki::new()?, format!("{NAMED}{AUTHORITY}"));
    // Each is marked as a CA, and has an issuer that may not sign it.
    let issuers = [
        ("ca", "basicConstraints=CA:FALSE\n".to_owned()),
        ("ca", format!("{AUTHORITY}keyUsage=digitalSignature\n")),
        ("ca", format!("{AUTHORITY}nameConstraints=permitted;IP:192.0.2.0/255.255.255.0\n")),
        ("last", AUTHORITY.to_owned()),
    ];
    pki.issue("last", "ca", P256, "basicConstraints=CA:TRUE,pathlen:0\n")?;
    for (number, (above, extensions)) in issuers.iter().enumerate() {
        let name = format!("server-{number}");
        pki.issue("issuer", above, P256, extensions)?;
        pki.issue(&name, "issuer", P256, &named_authority)?;
        pki.join(&format!("{name}.crt"), &[&format!("{name}.crt"), "issuer.crt", "last.crt"])?;
        let server = pki.serve(&name, &[])?;
        server.accepts("--insecure-skip-tls-verify")?;
        server.refuses("--cacert=ca.crt", "UnknownIssuer")?;
    }

    pki.issue("marked", "ca", P256, &named_authority)?;
    pki.issue("ca", "ca", P256, AUTHORITY)?;
    pki.serve("marked", &[])?.refuses("--cacert=ca.crt", "UnknownIssuer")?;

    pki.issue("elsewhere", "elsewhere", P256, &format!("subjectAltName=IP:192.0.2.1\n{AUTHORITY}"))?;
    pki.serve("elsewhere", &[])?.refuses("--cacert=elsewhere.crt", "not valid for name")?;
    let authority = Authority::new(pki.0.path(), "other")?;
    authority.issue("expired", Profile { last_year: 2001, ..Profile::default() })?;
    pki.serve("expired", &[])?.refuses("--cacert=expired.crt", "Expired")?;
    authority.issue("client", Profile { server_use: false, ..Profile::default() })?;
    pki.serve("client", &[])?.refuses("--cacert=client.crt", "InvalidPurpose")
}

#[test]
fn client_certificates_and_keys_in_every_form() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let pki = Pki::new()?;
    pki.issue("server", "ca", P256, NAMED)?;
    let server = pki.serve("server", &["--client-cert-auth", "--trusted-ca-file=ca.crt"])?;
    let flags = |cert: &str, key: &str| format!("--cacert=ca.crt --cert={cert} --key={key}");
    let key_types =
        [("rsa", "rsa:2048"), ("p256", P256), ("p521", "ec -pkeyopt ec_paramgen_curve:P-521"), ("edwards", "ed25519")];
    for (name, key_type) in key_types {
        pki.issue(name, "ca", key_type, "")?;
        server.accepts(&flags(&format!("{name}.crt"), &format!("{name}.key")))?;
    }
    pki.openssl("rsa -in rsa.key -traditional -out pkcs1.key")?;
    server.accepts(&flags("rsa.crt", "pkcs1.key"))?;
    let mislabelled = fs::read_to_string(pki.0.path().join("rsa.key"))?.replace("PRIVATE KEY", "RSA PRIVATE KEY");
    fs::write(pki.0.path().join("mislabelled.key"), mislabelled)?;
    server.accepts(&flags("rsa.crt", "mislabelled.key"))?;
    pki.openssl("ecparam -name prime256v1 -out parameters")?;
    pki.openssl("ec -in p256.key -out sec1.key")?;
    pki.join("all.pem", &["parameters", "sec1.key", "p256.crt", "ca.crt"])?;
    server.accepts(&flags("all.pem", "all.pem"))?;

    pki.openssl("pkey -in rsa.key -aes128 -passout pass:made-up -out locked.key")?;
    server.refuses(&flags("rsa.crt", "locked.key"), "no unencrypted PEM private key")?;
    server.refuses(&flags("rsa.crt", "p256.key"), "not the key of")?;
    server.refuses(&flags("rsa.key", "rsa.key"), "no PEM certificate")
}
