//! `--map OLD=NEW` and `--rename OLD=NEW`.

use std::net::Ipv6Addr;
use std::str::FromStr;

use etcdfsck_source::config::Url;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressMap {
    pub(super) old: Address,
    pub(super) new: Address,
}

/// A host, a host and port, or a whole URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Address {
    tls: Option<bool>,
    host: String,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    pub(super) old: String,
    pub(super) new: String,
}

impl FromStr for AddressMap {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (old, new) = text.split_once('=').ok_or("expected OLD=NEW")?;
        Ok(Self { old: old.parse()?, new: new.parse()? })
    }
}

impl FromStr for Rename {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Those two separate the members in --initial-cluster.
        let is_name = |name: &str| !name.is_empty() && !name.contains([',', '=']);
        let (old, new) =
            text.split_once('=').filter(|(old, new)| !old.is_empty() && is_name(new)).ok_or("expected OLD=NEW")?;
        Ok(Self { old: old.to_owned(), new: new.to_owned() })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = |url: &str| url.parse::<Url>().map_err(|problem| format!("{text} {problem}"));
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        let address = if text.contains("://") {
            url(text).map(|Url { tls, host, port }| Self { tls: Some(tls), host, port: Some(port) })?
        } else if bare.contains(':') && bare.parse::<Ipv6Addr>().is_err() {
            url(&format!("http://{text}")).map(|Url { host, port, .. }| Self { tls: None, host, port: Some(port) })?
        } else {
            Self { tls: None, host: bare.to_ascii_lowercase(), port: None }
        };
        let is_name = !address.host.is_empty()
            && address.host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if (is_name || address.host.parse::<Ipv6Addr>().is_ok()) && address.port != Some(0) {
            Ok(address)
        } else {
            Err(format!("\"{text}\" is not a host, a host:port pair or a URL"))
        }
    }
}

impl Address {
    pub fn matches(&self, url: &str) -> bool {
        url.parse::<Url>().is_ok_and(|url| {
            let is_same_host = url.host == self.host || url.ip().is_some_and(|ip| self.host.parse() == Ok(ip));
            is_same_host && self.port.is_none_or(|port| port == url.port) && self.tls.is_none_or(|tls| tls == url.tls)
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = self.tls.map_or("", |tls| if tls { "https://" } else { "http://" });
        match (self.port, self.host.contains(':')) {
            (Some(port), true) => write!(f, "{scheme}[{}]:{port}", self.host),
            (Some(port), false) => write!(f, "{scheme}{}:{port}", self.host),
            (None, _) => f.write_str(&self.host),
        }
    }
}

/// The most specific map that matches applies, once, so two members can swap their addresses.
pub(super) fn map_peer_urls(maps: &[AddressMap], urls: &[String]) -> Vec<String> {
    let mapped = |text: &String| {
        let matching = maps.iter().filter(|map| map.old.matches(text));
        let AddressMap { new, .. } = matching.max_by_key(|map| (map.old.port.is_some(), map.old.tls.is_some()))?;
        let url = text.parse::<Url>().ok()?;
        Some(
            Url { tls: new.tls.unwrap_or(url.tls), host: new.host.clone(), port: new.port.unwrap_or(url.port) }
                .to_string(),
        )
    };
    urls.iter().map(|url| mapped(url).unwrap_or_else(|| url.clone())).collect()
}

/// Client URLs follow a host that moves, and keep their scheme and port.
pub(super) fn map_client_urls(maps: &[AddressMap], urls: &[String]) -> Vec<String> {
    let hosts = maps.iter().filter(|map| map.old.port.is_none());
    let hosts =
        hosts.map(|map| AddressMap { new: Address { tls: None, port: None, ..map.new.clone() }, ..map.clone() });
    map_peer_urls(&hosts.collect::<Vec<_>>(), urls)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_ports_and_urls_are_mapped_once_and_most_specific_first() {
        let maps = [
            "10.0.0.1=10.0.0.2",
            "10.0.0.2=10.0.0.1",
            "10.0.0.1:9=[fd00::1]:10",
            "http://Old:1=https://new:2",
            "::1=b",
        ];
        let maps: Vec<AddressMap> = maps.iter().map(|map| map.parse().unwrap()).collect();
        let urls = [
            "https://10.0.0.1:2380",
            "http://10.0.0.2:2380",
            "http://10.0.0.1:9",
            "http://old:1",
            "http://[0::1]:5",
            "http://10.0.0.11:2380",
        ];
        assert_eq!(
            map_peer_urls(&maps, &urls.map(String::from)),
            [
                "https://10.0.0.2:2380",
                "http://10.0.0.1:2380",
                "http://[fd00::1]:10",
                "https://new:2",
                "http://b:5",
                "http://10.0.0.11:2380"
            ]
        );
        assert_eq!(map_client_urls(&maps, &["http://10.0.0.1:9".into()]), ["http://10.0.0.2:9"]);
    }

    #[test]
    fn what_etcd_could_not_dial_is_rejected() {
        for map in ["a", "a=", "=b", "a=b c", "a=b:port", "a=b:0", "a=http://b", "a=http://b:1/", "a=ftp://b:1"] {
            assert!(map.parse::<AddressMap>().is_err(), "{map}");
        }
    }
}
