//! The ways in which etcdctl lets an endpoint be written.

use std::path::{Path, PathBuf};

use tonic::codegen::http::uri::Authority;

use super::LiveError;

const SCHEMES: [&str; 4] = ["http://", "https://", "unix:", "unixs:"];
/// A file's name may end in a time of day, such as `10:30`.
const LOWEST_BARE_PORT: u16 = 1024;

/// Whether a command-line argument names a running member, or several with commas between them.
pub fn is_endpoint(argument: &str) -> bool {
    let first = argument.split(',').next().unwrap_or_default().trim();
    if SCHEMES.iter().any(|scheme| first.starts_with(scheme)) {
        return true;
    }
    let port = first.parse::<Authority>().ok().and_then(|authority| authority.port_u16());
    port.is_some_and(|port| port >= LOWEST_BARE_PORT) && Path::new(argument).symlink_metadata().is_err()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Tcp { port: u16 },
    Unix(PathBuf),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    /// What the server's certificate must name. An IPv6 address has no brackets.
    pub host: String,
    pub socket: Socket,
    pub uses_tls: bool,
}

impl Address {
    /// Where the scheme leaves it open, TLS is used if any flag for it is given.
    pub fn parse(text: &str, has_tls_flags: bool) -> Result<Self, LiveError> {
        let text = text.trim();
        if let Some((scheme @ ("unix" | "unixs"), path)) = text.split_once(':') {
            let path = path.strip_prefix("//").unwrap_or(path);
            let name = path.rsplit('/').next().unwrap_or_default();
            let host = name.rsplit_once(':').map_or(name, |(host, _)| host);
            let uses_tls = scheme == "unixs" || has_tls_flags;
            return Ok(Self { host: without_brackets(host), socket: Socket::Unix(path.into()), uses_tls });
        }
        let (uses_tls, rest) = match text.split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            Some(_) => return Err(LiveError::Usage("an endpoint begins with http://, https://, unix:// or unixs://")),
            None => (has_tls_flags, text),
        };
        let invalid = || LiveError::Usage("not a valid URL");
        let authority: Authority = rest.split('/').next().unwrap_or_default().parse().map_err(|_| invalid())?;
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() != authority.host() => return Err(invalid()),
            None if uses_tls => 443,
            None => 80,
        };
        Ok(Self { host: without_brackets(authority.host()), socket: Socket::Tcp { port }, uses_tls })
    }

    /// As in a URL.
    pub fn authority(&self) -> String {
        match self.socket {
            Socket::Tcp { port } if self.host.contains(':') => format!("[{}]:{port}", self.host),
            Socket::Tcp { port } => format!("{}:{port}", self.host),
            Socket::Unix(_) => "localhost".to_owned(),
        }
    }
}

fn without_brackets(host: &str) -> String {
    host.trim_matches(['[', ']']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_not_taken_for_an_endpoint() {
        for endpoint in ["127.0.0.1:2379", "[::1]:2379", "etcd-0:2379,etcd-1:2379", " https://a", "unix:a.sock"] {
            assert!(is_endpoint(endpoint), "{endpoint}");
        }
        for path in ["backup.db", "backup-10:30", "2026-03-01T10:20:30", "backups/a:2379", "s3://bucket:2379", ""] {
            assert!(!is_endpoint(path), "{path}");
        }
    }

    #[test]
    fn the_scheme_decides_on_tls_and_else_the_flags() {
        let uses_tls = |text| [false, true].map(|has_flags| Address::parse(text, has_flags).unwrap().uses_tls);
        assert_eq!(uses_tls("http://a:1"), [false, false]);
        assert_eq!(uses_tls("https://a:1/"), [true, true]);
        assert_eq!(uses_tls("unixs:///run/a"), [true, true]);
        assert_eq!(uses_tls("a:2379"), [false, true]);
        assert_eq!(uses_tls("unix://a:1"), [false, true]);
        assert_eq!(Address::parse("https://[::1]:2379", false).unwrap().host, "::1");
        assert!(Address::parse("http://a:99999", false).is_err());
    }
}
