//! How a client on a member's own host reaches it.

use std::path::PathBuf;

use super::{Config, Url, read_certificates};

/// What kubeadm and k3s keep beside the CA for such a client.
const CLIENT_NAMES: [&str; 2] = ["healthcheck-client", "client"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// In the order in which to try them.
    pub urls: Vec<String>,
    pub cacert: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Config {
    pub fn access(&self) -> Access {
        let mut urls = Vec::new();
        // Certificates name the advertised address for certain, and a loopback address only usually.
        for setting in ["advertise-client-urls", "listen-client-urls"].iter().filter_map(|flag| self.known(flag)) {
            urls.extend(setting.items().filter_map(dialled));
        }
        if urls.is_empty() && self.lacks("listen-client-urls") {
            urls.push("http://localhost:2379".to_owned());
        }
        urls.dedup();
        let cacert = self.path("trusted-ca-file").or(self.path("ca-file"));
        let mut identities = Vec::new();
        for name in CLIENT_NAMES {
            let beside = |extension| Some(cacert.as_ref()?.with_file_name(name).with_extension(extension));
            identities.extend(beside("crt").zip(beside("key")));
        }
        for prefix in ["client-", "", "peer-"] {
            identities.extend(self.path(&format!("{prefix}cert-file")).zip(self.path(&format!("{prefix}key-file"))));
        }
        let identity = identities.into_iter().find(|(certificate, key)| {
            let chain = read_certificates(certificate).unwrap_or_default();
            key.exists() && chain.first().is_some_and(|leaf| leaf.allows_client_use)
        });
        // Without a CA of its own, a server's certificate is often signed by itself.
        Access { urls, cacert: cacert.or(self.path("cert-file")), identity }
    }
}

fn dialled(listened: &str) -> Option<String> {
    if Url::is_socket(listened) {
        return None;
    }
    let url: Url = listened.parse().ok()?;
    let is_everywhere = url.ip().is_some_and(|ip| ip.is_unspecified());
    Some(if is_everywhere { Url { host: "127.0.0.1".into(), ..url } } else { url }.to_string())
}
