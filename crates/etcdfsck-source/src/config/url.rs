//! The URLs that etcd listens on and advertises.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Url {
    pub tls: bool,
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Url {
    pub fn ip(&self) -> Option<IpAddr> {
        // Go reads a missing host as every address.
        if self.host.is_empty() { Some([0; 4].into()) } else { self.host.parse().ok() }
    }

    /// Whether `text` names a Unix socket, which etcd accepts too but which has no address to check.
    pub fn is_socket(text: &str) -> bool {
        text.starts_with("unix:") || text.starts_with("unixs:")
    }
}

impl FromStr for Url {
    type Err = &'static str;

    /// Accepts what etcd does: a scheme, a host and a port, and a login, which it ignores.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let (tls, address) = match text.split_once("://") {
            Some(("http", address)) => (false, address),
            Some(("https", address)) => (true, address),
            _ => return Err("must start with http:// or https://"),
        };
        if address.contains('/') {
            return Err("must have no path, not even a final slash");
        }
        let address = address.rsplit('@').next().unwrap_or(address);
        let (host, port) = address.rsplit_once(':').ok_or("must have a port")?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) => ipv6,
            None if host.contains([':', '[', ' ']) => {
                return Err("must have the form host:port, with IPv6 in brackets");
            }
            None => host,
        };
        Ok(Self { tls, host: host.to_owned(), port: port.parse().map_err(|_| "must end in a port number")? })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = if self.tls { "https" } else { "http" };
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}
