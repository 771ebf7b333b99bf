//! The backend's quota, which before 3.6 only a member's metrics tell.

use super::address::{Address, Socket};
use super::{Connection, Endpoint, tls};

const QUOTA: &str = "etcd_server_quota_backend_bytes ";
const LONGEST_PAGE: usize = 16 << 20;

impl Endpoint {
    /// `None` where the member at `url` serves no metrics there.
    pub fn quota_in_metrics(&self, url: &str, connection: &Connection) -> Option<u64> {
        let address = Address::parse(url, connection.has_tls_flags()).ok()?;
        let Socket::Tcp { .. } = address.socket else { return None };
        let mut client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if address.uses_tls {
            let mut tls = tls::client(connection).ok()?;
            tls.alpn_protocols.clear();
            client = client.tls_backend_preconfigured(tls);
        } else {
            client = client.tls_certs_only([]);
        }
        let url = format!("{}://{}/metrics", if address.uses_tls { "https" } else { "http" }, address.authority());
        let page = self.runtime.block_on(async {
            let mut answer = client.timeout(self.command_timeout).build().ok()?.get(url).send().await.ok()?;
            let mut page = Vec::new();
            while let Some(piece) = answer.chunk().await.ok()?.filter(|_| page.len() < LONGEST_PAGE) {
                page.extend(piece);
            }
            Some(page)
        })?;
        let bytes: f64 =
            String::from_utf8_lossy(&page).lines().find_map(|line| line.strip_prefix(QUOTA))?.parse().ok()?;
        (bytes >= 1.0).then_some(bytes as u64)
    }
}
