//! Text that may hold anything: etcd's log, its configuration, and findings.
//!
//! A word stays if etcd has it in some message of its own, if it has the form of a number or a time, or if it is a name
//! or an ID that the bundle holds anyway. Any other becomes `hidden-` and a keyed hash, so equal words stay equal.

pub mod config;
pub mod log;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::net::IpAddr;
use std::sync::LazyLock;

use etcdfsck_check::words::escape;
use etcdfsck_source::FENCE;
use etcdfsck_source::config::FlagKind;
use foldhash::HashSet;

use crate::replace::{Names, Replacer, Values};
use crate::survey::UrlParts;

static VOCABULARY: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("../../vocabulary/words.txt").split_ascii_whitespace().collect());

/// What the names of etcd's files and of the usual directories are made of.
const FILE_WORDS: &str = "backup broken ca client cluster conf config crt data db default etc etcd fixtures key \
    kubernetes lib lost+found manifests member part peer pem pki proxy server snap snapshot tmp var wal yaml";
/// Between these lie the words of a chunk of text without spaces.
const PUNCTUATION: [char; 14] = [',', ';', '?', '(', ')', '[', ']', '{', '}', '<', '>', '=', '|', '`'];
/// How etcd's description of a request or a response begins, which it puts in quotes.
const DESCRIPTIONS: [&str; 5] = ["key:", "header:", "compare:", "size:", "range_response_count:"];
const GO_PACKAGES: [&str; 7] =
    ["go.etcd.io/", "github.com/coreos/", "go.uber.org/", "google.golang.org/", "runtime.", "runtime/", "main."];

pub struct Filter<'a> {
    pub names: &'a Names,
    values: &'a Values<'a>,
    ids: HashSet<u64>,
}

impl<'a> Filter<'a> {
    /// `ids` are those of members, clusters and leases that may be shown.
    pub fn new(replacer: &'a Replacer<'a>, ids: HashSet<u64>) -> Self {
        Self { names: &replacer.names, values: &replacer.values, ids }
    }

    pub fn sentence(&self, text: &str) -> String {
        self.nested_sentence(text, false)
    }

    fn nested_sentence(&self, text: &str, is_in_quotes: bool) -> String {
        let (mut copy, mut rest) = (String::new(), text);
        while let Some(start) = rest.find(|letter: char| !letter.is_ascii_whitespace()) {
            copy.push_str(&rest[..start]);
            rest = &rest[start..];
            let is_secret = announces_secret(&text[..text.len() - rest.len()]);
            let length = if let Some(quoted) = rest.strip_prefix('"') {
                let content = &quoted[..length_in_quotes(quoted)];
                let shown = if is_secret { self.hide(content) } else { self.quoted(content, is_in_quotes) };
                copy.extend(["\"", &shown, "\""]);
                content.len() + 2
            } else if is_secret {
                // Nothing says where it ends.
                copy.push_str(&self.hide(rest));
                rest.len()
            } else if let Some(length) = length_of_byte_list(rest) {
                copy.push_str(&self.hide(&rest[..length]));
                length
            } else {
                let chunk = first_chunk(rest);
                copy.push_str(&self.chunk(chunk));
                chunk.len()
            };
            rest = rest.get(length..).unwrap_or_default();
        }
        copy + rest
    }

    /// Quotes are for what etcd did not write itself, so its own words do not count in them.
    fn quoted(&self, content: &str, is_nested: bool) -> String {
        if !is_nested && DESCRIPTIONS.iter().any(|start| content.starts_with(start)) {
            let unescaped = content.split("\\\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join("\\");
            return self.nested_sentence(&unescaped, true).replace('"', "\\\"");
        }
        self.identifier(content)
    }

    /// A name, an address or a path, and nothing else.
    fn identifier(&self, text: &str) -> String {
        self.name(text).or_else(|| self.place(text)).unwrap_or_else(|| self.hide(text))
    }

    /// A secret may hold punctuation, so one unknown word hides the whole chunk, but for the marks around it.
    fn chunk(&self, chunk: &str) -> String {
        if let Some(function) = go_function(chunk) {
            return function.to_owned() + &self.chunk(&chunk[function.len()..]);
        }
        let mut copy = String::new();
        for piece in chunk.split_inclusive(PUNCTUATION) {
            let word = piece.strip_suffix(PUNCTUATION).unwrap_or(piece);
            let Some(shown) = self.word_with_stops(word) else {
                let start = chunk.len() - chunk.trim_start_matches(['(', '[', '{']).len();
                let core = chunk[start..].trim_end_matches([')', ']', '}', ',', ':', '.', '=']);
                return [&chunk[..start], &self.hide(core), &chunk[start + core.len()..]].concat();
            };
            copy.extend([&shown, &piece[word.len()..]]);
        }
        copy
    }

    /// A word with the full stop, colon or apostrophes around it.
    fn word_with_stops(&self, text: &str) -> Option<String> {
        let start = text.len() - text.trim_start_matches(['\'', '-', '*', '#']).len();
        let word = text[start..].trim_end_matches(['.', ':', '!', '?', '\'', '-']);
        Some([&text[..start], &self.word(word)?, &text[start + word.len()..]].concat())
    }

    fn word(&self, word: &str) -> Option<String> {
        // The arguments in a stack trace may be bytes of a value.
        if word.len() > 6 && word.strip_prefix("0x").is_some_and(is_hexadecimal) {
            return Some("0x_".into());
        }
        if let Some(shown) = self.name(word).or_else(|| self.place(word)) {
            return Some(shown);
        }
        let is_plain = |part: &str| part.is_empty() || is_known_word(part) || is_quantity(part) || self.is_id(part);
        // Such as `go1.22.3`, and the `raft2024/01/02` with which raft begins a line.
        let number = word.strip_prefix("go").or(word.strip_prefix("raft")).unwrap_or(word);
        if is_quantity(number) || is_etcd_file(word) || word.split([':', '/']).all(is_plain) {
            return Some(word.to_owned());
        }
        let (label, name) = word.split_once(':').filter(|(label, _)| is_known_word(label))?;
        Some(format!("{label}:{}", self.name(name).or_else(|| self.place(name))?))
    }

    /// A key, user, member or host that the bundle has. A very short one is more likely another word.
    fn name(&self, text: &str) -> Option<String> {
        let name = self.names.host(text.as_bytes()).or_else(|| self.names.key(text.as_bytes()));
        let is_ambiguous = text.len() < 4 && (is_known_word(text) || is_quantity(text));
        name.filter(|_| !is_ambiguous).map(escape)
    }

    /// A URL, an address, or a path.
    fn place(&self, text: &str) -> Option<String> {
        if let Some(url) = self.url(text).or_else(|| go_source(text)) {
            return Some(url);
        }
        if text.starts_with('/') || text.split('/').skip(1).any(|part| part == "member") {
            return Some(self.path(text));
        }
        let port = text.rfind(':').filter(|colon| text[colon + 1..].parse::<u16>().is_ok());
        let (host, port) = text.split_at(port.filter(|_| text.parse::<IpAddr>().is_err()).unwrap_or(text.len()));
        let is_host =
            host.parse::<IpAddr>().is_ok() || (!port.is_empty() && self.names.host(host.as_bytes()).is_some());
        is_host.then(|| self.host(host) + port)
    }

    fn url(&self, text: &str) -> Option<String> {
        let url = UrlParts::of(text)?;
        let login = if url.login.is_empty() { "" } else { "***@" };
        Some([url.scheme, login, &self.host(url.host), url.port, &self.path(url.path)].concat())
    }

    /// Something that is known to be the name of a member or a host.
    pub fn host(&self, host: &str) -> String {
        if !self.names.are_hidden || Names::is_common_host(host) {
            return host.to_owned();
        }
        self.names.host(host.as_bytes()).map_or_else(|| self.hide(host), escape)
    }

    pub fn path(&self, path: &str) -> String {
        if let Some(known) = self.name(path) {
            return known;
        }
        let part = |part: &str| {
            let is_harmless = is_etcd_file(part) || (!self.names.are_hidden && is_known_word(part));
            if is_harmless { part.to_owned() } else { self.hide(part) }
        };
        path.split('/').map(part).collect::<Vec<_>>().join("/")
    }

    /// The name of a copy. etcd goes by how a name begins and ends.
    pub fn file_name(&self, name: &OsStr) -> String {
        match name.to_str() {
            Some(name) if !self.names.are_hidden || name == FENCE => name.to_owned(),
            _ => {
                let shown = |part: &[u8]| match str::from_utf8(part) {
                    Ok(part) if is_etcd_file(part) => part.to_owned(),
                    _ => self.values.word(part),
                };
                name.as_encoded_bytes().split(|byte| *byte == b'.').map(shown).collect::<Vec<_>>().join(".")
            }
        }
    }

    fn is_id(&self, word: &str) -> bool {
        u64::from_str_radix(word, 16).is_ok_and(|id| self.ids.contains(&id))
    }

    fn hide(&self, secret: &str) -> String {
        if secret.is_empty() { String::new() } else { self.values.word(secret.as_bytes()) }
    }
}

fn is_known_word(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    VOCABULARY.contains(lower.as_str())
        || lower.strip_prefix("etcd_").is_some_and(|flag| FlagKind::of(&flag.replace('_', "-")).is_some())
}

/// A number, a time, a version, a size or a duration.
fn is_quantity(word: &str) -> bool {
    const UNITS: [&str; 13] = ["", "ns", "µs", "us", "ms", "s", "m", "h", "d", "%", "B", "Z", "T"];
    if let Some(digits) = word.trim_start_matches('+').strip_prefix("0x") {
        return digits.len() <= 4 && is_hexadecimal(digits);
    }
    let mut letters = word.split(|letter: char| letter.is_ascii_digit() || ".:/+-".contains(letter));
    let mut numbers = word.split(|letter: char| !letter.is_ascii_digit());
    word.trim_start_matches(['+', '-', 'v']).starts_with(|letter: char| letter.is_ascii_digit())
        && word.len() <= 35
        && numbers.all(|number| number.len() <= 20)
        && letters.all(|unit| UNITS.contains(&unit) || unit == "v")
        && !word.split([':', '/', '-']).any(|part| part.parse::<IpAddr>().is_ok())
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_etcd_file(name: &str) -> bool {
    // The sequence numbers, terms and indexes in a name are far from filling their 16 digits.
    let is_counter = |text: &str| text.len() == 16 && text.starts_with("00000") && is_hexadecimal(text);
    name.split('.').all(|part| {
        matches!(part, "" | "0" | "1")
            || FILE_WORDS.split(' ').any(|word| word == part)
            || part.split('-').all(is_counter)
    })
}

/// Whether what comes next is a secret even if it looks like a number or a common word.
fn announces_secret(text: &str) -> bool {
    let Some(label) = text.trim_end_matches(' ').strip_suffix([':', '=']) else { return false };
    let label = label.trim_end_matches('"');
    is_secret_label(
        label.rsplit(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next().unwrap_or(label),
    )
}

fn is_secret_label(label: &str) -> bool {
    let lower = label.to_ascii_lowercase();
    label.starts_with("ETCD_")
        || lower == "val"
        || ["token", "password", "secret", "value"].iter().any(|end| lower.ends_with(end))
}

/// Up to a space or a quote, or to the end of a label that announces a secret.
fn first_chunk(text: &str) -> &str {
    let end = text.find(|letter: char| letter.is_ascii_whitespace() || letter == '"').unwrap_or(text.len());
    let mut label_ends = text[..end].match_indices([':', '=']).take(64).map(|(at, _)| at + 1);
    // A login in a URL is no label.
    let is_label_end = |at: &usize| announces_secret(&text[..*at]) && !text[..*at].contains("://");
    &text[..label_ends.find(is_label_end).unwrap_or(end)]
}

/// Up to the first quote that is not escaped.
fn length_in_quotes(text: &str) -> usize {
    let mut is_escaped = false;
    let is_end = |letter: char| {
        let is_end = letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    };
    text.find(is_end).unwrap_or(text.len())
}

/// Go prints bytes as `[104 105 33]`. This finds three or more small numbers in a row, from the chunk with the first.
fn length_of_byte_list(text: &str) -> Option<usize> {
    let start = first_chunk(text).rfind('[')? + 1;
    let length =
        text[start..].find(|letter: char| !letter.is_ascii_digit() && letter != ' ').unwrap_or(text.len() - start);
    let numbers = text[start..start + length].split(' ').take_while(|number| number.parse::<u8>().is_ok());
    (numbers.count() >= 3).then_some(start + length)
}

/// The name of a function in a stack trace, up to its arguments.
fn go_function(chunk: &str) -> Option<&str> {
    GO_PACKAGES.iter().find(|package| chunk.starts_with(**package))?;
    let arguments = chunk.match_indices('(').map(|(at, _)| at).find(|at| !chunk[..*at].ends_with('.'));
    let function = &chunk[..arguments.unwrap_or(chunk.len())];
    let is_symbol = function.chars().all(|letter| letter.is_ascii_alphanumeric() || "/.()*_-%[]".contains(letter));
    // Two functions in one chunk are no stack trace.
    (is_symbol && chunk.len() < 400).then_some(function)
}

/// `package/file.go:123`, without the directory in which etcd was built.
fn go_source(text: &str) -> Option<String> {
    let (path, line) = text.rsplit_once(".go:").or_else(|| text.rsplit_once(".s:"))?;
    line.parse::<u32>().ok()?;
    let start = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);
    let is_path = path[start..].chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-@".contains(letter));
    is_path.then(|| text[start..].to_owned())
}
