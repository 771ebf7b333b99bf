//! Says which bytes are what. A byte that no [`Piece`] covers is not understood, and is never copied.

pub mod entry;
mod json;
mod message;
pub mod pages;
mod record;

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Tags, lengths, indexes, IDs and etcd's own words. The only bytes that are copied as they are.
    Structure,
    /// A key, the end of a range, a user or a role.
    Key,
    /// A member's name, or the host in a URL.
    Host,
    Value,
    /// A password, a token, or anything else of which only the length matters.
    Secret,
    PasswordHash,
    Base64PasswordHash,
    /// A varint in a field that no known release has.
    UnknownNumber,
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub range: Range<usize>,
    pub role: Role,
    /// For a name: damage may have put other bytes in its place, so it counts only if it is found whole elsewhere.
    pub is_doubtful: bool,
}

/// The pieces of some bytes, in order.
pub struct Outline<'a> {
    bytes: &'a [u8],
    pub pieces: Vec<Piece>,
}

impl<'a> Outline<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, pieces: Vec::new() }
    }

    /// Where the last piece ends.
    fn end(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.range.end)
    }

    /// `part` is a slice of the outlined bytes.
    fn add(&mut self, part: &'a [u8], role: Role) {
        let start = part.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr());
        self.add_range(start..start.saturating_add(part.len()), role);
    }

    fn add_range(&mut self, range: Range<usize>, role: Role) {
        self.push(Piece { range, role, is_doubtful: false });
    }

    /// The first claim to a byte stands, so that nothing within a value can become structure.
    fn push(&mut self, piece: Piece) {
        if piece.range.is_empty() || piece.range.start < self.end() || piece.range.end > self.bytes.len() {
            return;
        }
        match self.pieces.last_mut() {
            Some(last)
                if (last.role, piece.role, last.range.end) == (Role::Structure, Role::Structure, piece.range.start) =>
            {
                last.range.end = piece.range.end;
            }
            _ => self.pieces.push(piece),
        }
    }

    /// A version such as `3.5.0`.
    fn version(&mut self, text: &'a [u8]) {
        self.add(text, if is_version(text) { Role::Structure } else { Role::Secret });
    }

    /// etcd stores a member's URLs as it was given them, with a login if they had one.
    fn url(&mut self, url: &'a [u8]) {
        let Some(parts) = str::from_utf8(url).ok().and_then(UrlParts::of) else { return self.add(url, Role::Secret) };
        self.add(parts.scheme.as_bytes(), Role::Structure);
        if let Some((login, at_sign)) = parts.login.as_bytes().split_at_checked(parts.login.len().wrapping_sub(1)) {
            self.add(login, Role::Secret);
            self.add(at_sign, Role::Structure);
        }
        self.add(parts.host.as_bytes(), Role::Host);
        self.add(parts.port.as_bytes(), Role::Structure);
        let (slash, path) = parts.path.as_bytes().split_at(parts.path.len().min(1));
        self.add(slash, Role::Structure);
        self.add(path, Role::Secret);
    }
}

/// A URL, cut so that the parts add up to it.
pub struct UrlParts<'a> {
    /// With its `://`.
    pub scheme: &'a str,
    /// With its `@`.
    pub login: &'a str,
    pub host: &'a str,
    /// With its `:`.
    pub port: &'a str,
    /// From the first `/` on.
    pub path: &'a str,
}

impl<'a> UrlParts<'a> {
    pub fn of(url: &'a str) -> Option<Self> {
        let known =
            ["http://", "https://", "unix://", "unixs://"].into_iter().find(|scheme| url.starts_with(scheme))?;
        let (scheme, rest) = url.split_at(known.len());
        // A password may hold any character, so the last `@` ends it.
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let colon = address.rfind(':').filter(|colon| address[colon + 1..].parse::<u16>().is_ok());
        let (host, port) = address.split_at(colon.unwrap_or(address.len()));
        let is_host = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
            || host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
        is_host.then_some(Self { scheme, login, host, port, path })
    }
}

fn is_version(text: &[u8]) -> bool {
    let is_number = |part: &[u8]| (1..=2).contains(&part.len()) && part.iter().all(u8::is_ascii_digit);
    let parts = || text.split(|byte| *byte == b'.');
    (2..=3).contains(&parts().count()) && parts().all(is_number)
}

/// A member's ID as etcd prints it.
fn is_member_id(text: &[u8]) -> bool {
    (1..=16).contains(&text.len()) && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a page number, an index or a count can be this, with one flipped bit. No text is.
fn is_small(number: u64) -> bool {
    (number >> 40).count_ones() <= 1
}
