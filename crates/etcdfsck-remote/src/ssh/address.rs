//! `ssh://[USER@]HOST[:PORT]/DIR`.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::Failure;

pub(super) const SCHEME: &str = "ssh://";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// All that comes before the path.
    pub login: String,
    pub user: Option<String>,
    /// A name, an alias of ssh's configuration, or an address without brackets.
    pub host: String,
    pub port: Option<u16>,
    /// Taken literally, and not percent-decoded.
    pub path: PathBuf,
}

impl Address {
    pub fn parse(url: &str) -> io::Result<Self> {
        let rest = url.strip_prefix(SCHEME).unwrap_or(url);
        let (login, path) = rest.split_at(rest.find('/').ok_or_else(|| invalid("it names no directory"))?);
        let (user, place) = login.rsplit_once('@').map_or((None, login), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !place.ends_with(']') => (host, port),
            _ => (place, ""),
        };
        let port =
            (!port.is_empty()).then(|| port.parse()).transpose().map_err(|_| invalid("the port is not a number"))?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) if is_name(ipv6, ":%") => ipv6,
            None if is_name(host, "") => host,
            _ => return Err(invalid("the host is not a name or an address")),
        };
        if user.is_some_and(|user| !is_name(user, "@")) {
            return Err(invalid("the user is not a plain name"));
        }
        let (login, user) = (login.to_owned(), user.map(str::to_owned));
        Ok(Self { login, user, host: host.to_owned(), port, path: absolute(Path::new(path))? })
    }

    /// A second directory on this host, given as a path there or as a URL.
    pub fn other_path(&self, given: &Path) -> io::Result<PathBuf> {
        let Some(url) = given.to_str().filter(|text| text.starts_with(SCHEME)) else { return absolute(given) };
        let other = Self::parse(url)?;
        if other.login == self.login { Ok(other.path) } else { Err(invalid("--wal-dir is on another host")) }
    }
}

/// ssh puts both into the `ProxyCommand` of its configuration, which a shell runs.
fn is_name(text: &str, also: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter) || also.contains(letter);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain)
}

fn absolute(path: &Path) -> io::Result<PathBuf> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(invalid("a path on another host must begin with / and must not contain .."));
    }
    Ok(path.components().collect())
}

fn invalid(problem: &'static str) -> io::Error {
    Failure::BadUrl(problem).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_users_ports_and_ipv6_and_any_path() {
        let parts = |url| Address::parse(url).map(|it| (it.user, it.host, it.port, it.path)).unwrap();
        assert_eq!(parts("ssh://cp-1/var/lib/etcd/"), (None, "cp-1".into(), None, "/var/lib/etcd".into()));
        assert_eq!(parts("ssh://a@b@[::1]:22/x"), (Some("a@b".into()), "::1".into(), Some(22), "/x".into()));
        assert_eq!(parts("ssh://[::1]/a b/$(c)%20@d"), (None, "::1".into(), None, "/a b/$(c)%20@d".into()));
        // As scp would have it.
        assert_eq!(parts("ssh://cp-1:/x"), (None, "cp-1".into(), None, "/x".into()));
    }

    #[test]
    fn refuses_what_ssh_or_a_shell_could_take_for_more_than_a_name() {
        for login in
            ["-oProxyCommand=x", "-l@h", "h;x", "$(x)", "`x`@h", "a b", "u:secret@h", "h:x", "h:70000", "", "::1"]
        {
            assert!(Address::parse(&format!("ssh://{login}/dir")).is_err(), "{login}");
        }
        assert!(Address::parse("ssh://h").is_err() && Address::parse("ssh://h/a/../b").is_err());
    }
}
