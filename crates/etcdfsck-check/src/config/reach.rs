//! Whether those who dial etcd, its clients and the kubelet's probes, arrive where it listens.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use etcdfsck_source::config::{ProbeAction, Url};

use super::{Reviewer, at, list};
use crate::Severity;
use crate::catalogue::config::{CLIENT_URL, PROBE, UNKNOWN_VALUE};

/// How many of a URL's addresses are listened on.
#[derive(PartialEq, Eq)]
pub(super) enum Reach {
    All,
    Some,
    None,
}

impl Reviewer<'_> {
    /// With no `addresses` known, only the port and the scheme can rule a listener out.
    pub(super) fn reach(&self, url: &Url, addresses: &[IpAddr], listeners: &[Url]) -> Reach {
        let fitting = listeners.iter().filter(|listener| (listener.port, listener.tls) == (url.port, url.tls));
        let bound: Vec<IpAddr> = fitting.map(|listener| listener.ip().unwrap_or(Ipv4Addr::LOCALHOST.into())).collect();
        // Go listens on both families for either wildcard, and dialling a wildcard reaches the local host.
        let is_served = |address: &&IpAddr| {
            bound
                .iter()
                .any(|ip| ip.is_unspecified() || ip == *address || (address.is_unspecified() && ip.is_loopback()))
        };
        match addresses.iter().filter(is_served).count() {
            served if served == addresses.len() && !bound.is_empty() => Reach::All,
            0 => Reach::None,
            _ => Reach::Some,
        }
    }

    pub(super) fn client_urls(&mut self, dialled: &[Url]) {
        const FLAG: &str = "listen-client-urls";
        let Some(listeners) = self.urls(FLAG) else { return };
        for url in dialled {
            let resolved = self.resolver.resolve(&url.host);
            let addresses = resolved.as_deref().unwrap_or_default();
            let leads_to = match addresses {
                [] => String::new(),
                _ if url.ip().is_some() => String::new(),
                _ => {
                    format!(", which is {}", addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and "))
                }
            };
            let misses = format!("Clients connect to {url}{leads_to}, but etcd listens on {}", list(&listeners));
            let finding = |code, message| self.about(FLAG, code, message);
            self.report(match (self.reach(url, addresses, &listeners), &resolved) {
                (Reach::None, _) => finding(&CLIENT_URL, misses),
                (Reach::Some, _) => finding(&CLIENT_URL, misses).severity(Severity::Warning),
                (Reach::All, None) => {
                    finding(&UNKNOWN_VALUE, format!("{} is not in etc/hosts under this root directory", url.host))
                }
                (Reach::All, Some(_)) if addresses.is_empty() => {
                    finding(&CLIENT_URL, format!("Clients connect to {url}, but that name does not resolve"))
                }
                (Reach::All, Some(_)) => continue,
            });
        }
    }

    pub(super) fn probes(&mut self) {
        for probe in &self.config.probes {
            if probe.may_dial_sidecar
                && !self.all_listeners().iter().flatten().any(|url| Some(url.port) == probe.action.port())
            {
                continue;
            }
            let obstacle = match &probe.action {
                ProbeAction::Http { tls, host, port, path } => {
                    self.http_obstacle(&Url { tls: *tls, host: host.clone().unwrap_or_default(), port: *port }, path)
                }
                ProbeAction::Tcp { host, port } => self.tcp_obstacle(host.as_deref().unwrap_or_default(), *port),
                ProbeAction::Etcdctl { flags } => self.etcdctl_obstacle(flags),
            };
            if let Some(obstacle) = obstacle {
                self.report(at(&probe.origin, &PROBE, format!("The {} probe {obstacle}", probe.kind)));
            }
        }
    }

    fn http_obstacle(&self, url: &Url, path: &str) -> Option<String> {
        let separate = self.urls("listen-client-http-urls")?;
        let mut listeners = if separate.is_empty() { self.urls("listen-client-urls")? } else { separate };
        listeners.extend(self.urls("listen-metrics-urls")?);
        if let Some(miss) = self.miss(url, &listeners) {
            Some(miss)
        } else if url.tls && self.demands_client_certificate("") {
            Some(format!("has no client certificate, which port {} requires", url.port))
        } else if !self.version.serves_livez() && (path.starts_with("/livez") || path.starts_with("/readyz")) {
            Some(format!("asks for {path}, which etcd {} does not have", self.version))
        } else {
            None
        }
    }

    /// `None` if any is unknown.
    fn all_listeners(&self) -> Option<Vec<Url>> {
        let flags = ["listen-client-urls", "listen-client-http-urls", "listen-metrics-urls", "listen-peer-urls"];
        Some(flags.map(|flag| self.urls(flag)).into_iter().collect::<Option<Vec<_>>>()?.concat())
    }

    fn tcp_obstacle(&self, host: &str, port: u16) -> Option<String> {
        let listeners = self.all_listeners()?;
        let miss = |tls| self.miss(&Url { tls, host: host.to_owned(), port }, &listeners);
        miss(true).and(miss(false))
    }

    fn etcdctl_obstacle(&self, flags: &BTreeMap<String, String>) -> Option<String> {
        let has = |names: &[&str]| names.iter().any(|name| flags.contains_key(*name));
        let has_certificate = has(&["cert", "cert-file"]);
        let endpoints = flags.get("endpoints").or(flags.get("endpoint")).map_or("127.0.0.1:2379", String::as_str);
        let listeners = self.urls("listen-client-urls")?;
        let obstacle = |endpoint: &str| {
            let scheme = if has_certificate || has(&["cacert"]) { "https" } else { "http" };
            let url: Url = endpoint.parse().or_else(|_| format!("{scheme}://{endpoint}").parse()).ok()?;
            let is_refused = url.tls && !has_certificate && self.demands_client_certificate("");
            self.miss(&url, &listeners).or_else(|| is_refused.then(|| format!("sends no client certificate to {url}")))
        };
        // etcdctl is content with any one of its endpoints.
        endpoints.split(',').map(obstacle).collect::<Option<Vec<_>>>()?.pop()
    }

    /// A URL without a host is dialled at the pod's own address, which is never a loopback one.
    fn miss(&self, url: &Url, listeners: &[Url]) -> Option<String> {
        let mut reachable = listeners.to_vec();
        let target = if url.host.is_empty() {
            reachable.retain(|listener| listener.ip().is_some_and(|ip| !ip.is_loopback()));
            Url { host: "POD-ADDRESS".into(), ..url.clone() }
        } else {
            url.clone()
        };
        (self.reach(url, &self.resolver.offline(&url.host), &reachable) == Reach::None)
            .then(|| format!("connects to {target}, but etcd answers such a probe only on {}", list(listeners)))
    }
}
