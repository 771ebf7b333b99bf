//! Host names, resolved as on the machine that a configuration belongs to.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::Path;

use super::file;

pub struct Resolver {
    hosts: String,
    /// False for a copied tree, whose name servers are not ours.
    is_this_machine: bool,
}

impl Resolver {
    pub(super) fn for_root(root: &Path) -> Self {
        let hosts = file::read_bytes(&root.join("etc/hosts")).unwrap_or_default();
        Self { hosts: String::from_utf8_lossy(&hosts).into_owned(), is_this_machine: root == Path::new("/") }
    }

    /// The addresses that `host` is known to have without asking the network: itself, or its lines in `/etc/hosts`.
    pub fn offline(&self, host: &str) -> Vec<IpAddr> {
        if let Ok(address) = host.parse() {
            return vec![address];
        }
        let listed = self.hosts.lines().filter_map(|line| {
            let mut fields = line.split('#').next()?.split_whitespace();
            let address = fields.next()?.parse().ok()?;
            fields.any(|name| name.eq_ignore_ascii_case(host)).then_some(address)
        });
        let addresses: Vec<IpAddr> = listed.collect();
        if addresses.is_empty() && host == "localhost" { vec![Ipv4Addr::LOCALHOST.into()] } else { addresses }
    }

    /// The same, then the system's resolver. `None` if that would be another machine's.
    pub fn resolve(&self, host: &str) -> Option<Vec<IpAddr>> {
        let addresses = self.offline(host);
        if !addresses.is_empty() {
            return Some(addresses);
        }
        self.is_this_machine
            .then(|| (host, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect())
    }
}
