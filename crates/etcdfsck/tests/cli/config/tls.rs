//! Certificates.

use std::path::Path;

use etcdfsck_testkit::pki::{Authority, Identity, Profile};
use etcdfsck_testkit::{Cluster, Result, Series, scratch, wait_until};

use super::{Host, finds, refuses, series, wait_for_log};

struct Secured {
    host: Host,
    ca: Authority,
    client: Identity,
}

impl Secured {
    fn new(series: Series) -> Result<Self> {
        let mut host = Host::new(series)?;
        let ca = Authority::new(host.tree.path(), "ca")?;
        let client = ca.issue("client", Profile::default())?;
        let url = host.client_port.url().replace("http", "https");
        host.set("LISTEN_CLIENT_URLS", &url).set("ADVERTISE_CLIENT_URLS", &url);
        host.set("CLIENT_CERT_AUTH", "true").set("TRUSTED_CA_FILE", &ca.cert);
        let mut secured = Self { host, ca, client };
        secured.serve(Profile::default())?;
        Ok(secured)
    }

    fn serve(&mut self, profile: Profile<'_>) -> Result<()> {
        let server = self.ca.issue("server", profile)?;
        self.host.set("CERT_FILE", server.cert).set("KEY_FILE", server.key);
        Ok(())
    }

    /// Has etcdctl read a key until it prints `expected`.
    fn etcdctl_says(&self, ca: &Path, identity: Option<&Identity>, expected: &str) -> Result<()> {
        let mut command = Series::V3_5.etcdctl()?;
        command.args(["get", "/kept", "--endpoints", &self.host.settings["LISTEN_CLIENT_URLS"], "--cacert"]).arg(ca);
        if let Some(Identity { cert, key }) = identity {
            command.arg("--cert").arg(cert).arg("--key").arg(key);
        }
        // It tells why a handshake failed only once it has given up, so the time-out starts short.
        let mut milliseconds = 150;
        wait_until(&format!("etcdctl says {expected:?}"), || {
            milliseconds *= 2;
            let output = command.env("ETCDCTL_COMMAND_TIMEOUT", format!("{milliseconds}ms")).output()?;
            Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains(expected))
        })
    }
}

#[test]
fn files_that_etcd_cannot_load() -> Result<()> {
    for series in series() {
        let Secured { mut host, client, .. } = Secured::new(series)?;
        refuses(host.set("KEY_FILE", &client.key).check()?, "cert-key-mismatch");
        host.exits_with(&[], "private key does not match public key")?;
        let missing = host.path("missing.key");
        refuses(host.set("KEY_FILE", missing).check()?, "cert-unreadable");
        host.exits_with(&[], "no such file or directory")?;
    }
    Ok(())
}

#[test]
fn certificates_that_clients_refuse() -> Result<()> {
    let sound = Profile::default();
    let cases: [(Profile<'_>, &[&str], &str); 5] = [
        (sound, &[], "/kept\nvalue"),
        (Profile { last_year: 2001, ..sound }, &["error cert-expired"], "has expired or is not yet valid"),
        (Profile { first_year: 2199, ..sound }, &["error cert-expired"], "has expired or is not yet valid"),
        (Profile { hosts: &["127.0.0.2", "etcd.test"], ..sound }, &["error cert-address"], "not 127.0.0.1"),
        (Profile { server_use: false, ..sound }, &["error cert-usage"], "incompatible key usage"),
    ];
    for series in series() {
        let mut secured = Secured::new(series)?;
        for (profile, expected, client_says) in cases {
            secured.serve(profile)?;
            finds(secured.host.check()?, expected);
            let _etcd = secured.host.start()?;
            secured.etcdctl_says(&secured.ca.cert, Some(&secured.client), client_says)?;
        }
    }
    Ok(())
}

#[test]
fn a_server_only_certificate_fails_when_etcd_dials_itself() -> Result<()> {
    // 3.7 dials itself only for a request to its gateway.
    for series in series().filter(|&series| series < Series::V3_7) {
        let mut secured = Secured::new(series)?;
        secured.serve(Profile { client_use: false, ..Profile::default() })?;
        finds(secured.host.check()?, &["warning cert-usage"]);
        let (etcd, _) = secured.host.start()?;
        secured.etcdctl_says(&secured.ca.cert, Some(&secured.client), "/kept\nvalue")?;
        wait_for_log(&etcd, &["tls: bad certificate", "incompatible key usage"])?;
    }
    Ok(())
}

#[test]
fn a_probe_has_no_client_certificate() -> Result<()> {
    for series in series() {
        let secured = Secured::new(series)?;
        let (host, port) = (&secured.host, secured.host.client_port.number());
        let get = |scheme| format!("livenessProbe: {{httpGet: {{host: 127.0.0.1, port: {port}, scheme: {scheme}}}}}");
        finds(host.check_pod(&get("HTTPS"))?, &["error config-probe"]).says("no client certificate");
        finds(host.check_pod(&get("HTTP"))?, &["error config-probe"]);
        let exec = |flags| {
            format!(
                "livenessProbe: {{exec: {{command: [sh, -ec, 'etcdctl --endpoints=127.0.0.1:{port} {flags} get x']}}}}"
            )
        };
        finds(host.check_pod(&exec("--cacert=/ca --cert=/c --key=/k"))?, &[]);
        finds(host.check_pod(&exec("--cacert=/ca"))?, &["error config-probe"]);

        let (etcd, plain) = host.start()?;
        secured.etcdctl_says(&secured.ca.cert, Some(&secured.client), "/kept\nvalue")?;
        assert!(plain.http_get("/health").is_err());
        secured.etcdctl_says(&secured.ca.cert, None, "Error")?;
        if series > Series::V3_2 {
            wait_for_log(&etcd, &["client didn't provide a certificate"])?;
        }
    }
    Ok(())
}

#[test]
fn a_peer_certificate_from_another_ca_is_refused_by_the_peers() -> Result<()> {
    for series in series() {
        let tree = scratch()?;
        let (ca, other) = (Authority::new(tree.path(), "ca")?, Authority::new(tree.path(), "other")?);
        let (peer, stranger) = (ca.issue("peer", Profile::default())?, other.issue("stranger", Profile::default())?);
        let files = [("cert", &peer.cert), ("key", &peer.key), ("trusted-ca", &ca.cert)];
        let flags = files.map(|(name, path)| format!("--peer-{name}-file={}", path.display()));
        let mut cluster = Cluster::new(series, tree.path(), 2, &flags.each_ref().map(String::as_str))?;
        for member in &mut cluster.members {
            member.peer_url = member.peer_url.replace("http", "https");
            member.initial_cluster = member.initial_cluster.as_ref().map(|urls| urls.replace("http", "https"));
        }
        cluster.start_all()?;
        cluster.settle()?;
        cluster.kill(0);

        let mut host = Host::around(tree, cluster.members[0].clone())?;
        host.set("PEER_TRUSTED_CA_FILE", &ca.cert).set("PEER_CERT_FILE", &peer.cert).set("PEER_KEY_FILE", &peer.key);
        finds(host.check()?, &[]);
        host.set("PEER_CERT_FILE", &stranger.cert).set("PEER_KEY_FILE", &stranger.key);
        finds(host.check()?, &["error cert-untrusted"]);
        let _etcd = host.spawn(&[])?;
        wait_until("the peer refuses it", || Ok(cluster.server(1).log().contains("signed by unknown authority")))?;
    }
    Ok(())
}
