//! Stored bytes and numbers as they appear in a sentence.

use std::borrow::Cow;
use std::fmt::Write;

/// A path that is safe to print, whatever its bytes.
pub fn shown_path(path: &std::path::Path) -> String {
    escape(path.as_os_str().as_encoded_bytes())
}

/// Stored bytes as text that no terminal acts on: controls, invalid bytes and backslashes are escaped.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    push_escaped(&mut text, bytes);
    text
}

fn push_escaped(text: &mut String, bytes: &[u8]) {
    // Without an early exit, this test runs on many bytes at once.
    let is_plain = bytes.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte) & (*byte != b'\\'));
    if is_plain {
        return text.push_str(str::from_utf8(bytes).unwrap_or_default());
    }
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '\\' { text.push_str("\\\\") } else { push_harmless(text, character) }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
}

/// A sentence that may hold stored text, with its controls escaped. Leaves the output of [`escape`] as it is.
pub fn defuse(sentence: &str) -> String {
    let mut text = String::with_capacity(sentence.len());
    sentence.chars().for_each(|character| push_harmless(&mut text, character));
    text
}

/// Masks the `USER:PASSWORD` of a URL in a message.
///
/// A password can hold any character, so all from the first `://` to the last `@` goes.
pub fn without_logins(message: &str) -> String {
    if let Some((scheme, rest)) = message.split_once("://")
        && !(scheme.ends_with("ssh") && is_plain_ssh_login(rest))
        && let Some((login, host)) = rest.rsplit_once('@')
        && login.split('/').next().is_some_and(|authority| authority.contains(':'))
    {
        return format!("{scheme}://***@{host}");
    }
    message.split_inclusive(' ').map(without_bare_login).collect()
}

/// Whether `text` begins with `[USER@]HOST[:PORT]/`. A later `@` is then in the path, or in what ssh has said.
fn is_plain_ssh_login(text: &str) -> bool {
    let Some((login, _)) = text.split_once('/') else { return false };
    let (user, place) = login.rsplit_once('@').unwrap_or(("", login));
    let port = place.rsplit(']').next().and_then(|rest| rest.split_once(':')).map_or("", |(_, port)| port);
    !user.contains(':') && port.bytes().all(|byte| byte.is_ascii_digit())
}

/// For a URL whose scheme is missing or mistyped.
fn without_bare_login(word: &str) -> Cow<'_, str> {
    if let Some((before, host)) = word.rsplit_once('@') {
        let (start, login) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
        if login.contains(':') {
            return format!("{start}***@{host}").into();
        }
    }
    word.into()
}

/// JSON text with the controls escaped that JSON itself allows inside a string.
pub fn defuse_json(json: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| character >= '\x7f' && is_harmful(character);
    if json.bytes().all(|byte| byte < 0x7f) || !json.contains(needs_escape) {
        return json.into();
    }
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text.into()
}

fn is_harmful(character: char) -> bool {
    let reorders_text =
        matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || reorders_text
}

fn push_harmless(text: &mut String, character: char) {
    if is_harmful(character) {
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    } else {
        text.push(character);
    }
}

/// A key for a message: escaped, in quotes, and cut if very long.
pub fn quote(key: &[u8]) -> String {
    const LONGEST: usize = 200;
    let shown = &key[..key.len().min(LONGEST)];
    let mut text = String::with_capacity(shown.len() + 2);
    text.push('"');
    push_escaped(&mut text, shown);
    text.push_str(if key.len() > LONGEST { "\"…" } else { "\"" });
    text
}

/// One word of a shell command that is safe to paste.
pub fn shell_word(word: &[u8]) -> String {
    let text = escape(word);
    if !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+:,@%=".contains(byte)) {
        text
    } else if text.as_bytes() == word {
        format!("'{}'", text.replace('\'', "'\\''"))
    } else {
        format!("$'{}'", text.replace('\'', "\\'"))
    }
}

/// [`shell_word`] for a path, which must not pass for a flag.
pub fn shell_path(path: &std::path::Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    if bytes.starts_with(b"-") && bytes != b"-" { shell_word(&[b"./", bytes].concat()) } else { shell_word(bytes) }
}

/// "1 entry", "2 entries".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match (number.try_into().unwrap_or(u64::MAX), noun.strip_suffix('y').filter(|stem| !stem.ends_with('e'))) {
        (1, _) => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}

/// "entry 4", "entries 4 to 9".
pub fn span<T: std::fmt::Display + PartialEq>(one: &str, many: &str, first: T, last: T) -> String {
    if first == last { format!("{one} {first}") } else { format!("{many} {first} to {last}") }
}

/// "312 B", "1.5 GiB".
pub fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog2().unwrap_or(0) as usize / 10 {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / (1_u64 << (10 * power)) as f64, units[power - 1]),
    }
}

/// "45s", "1h 30m", "12d 3h": the two largest units.
pub fn duration(seconds: i64) -> String {
    let seconds = seconds.max(0);
    let parts = [(seconds / 86400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let largest = parts.iter().skip_while(|(number, _)| *number == 0).take(2).filter(|(number, _)| *number > 0);
    let words: Vec<_> = largest.map(|(number, unit)| format!("{number}{unit}")).collect();
    if words.is_empty() { "0s".into() } else { words.join(" ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_text_stays_text() {
        assert_eq!(escape(b"a\x1b[2J\\\xff\xc3\xa9"), "a\\x1b[2J\\\\\\xffé");
        assert_eq!(shell_word(b"/plain/key"), "/plain/key");
        assert_eq!(shell_word(b"it's $(x)"), "'it'\\''s $(x)'");
        assert_eq!(shell_word(b"a\n'b"), "$'a\\x0a\\'b'");
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!([count(1, "entry"), count(2, "entry"), count(0, "key")], ["1 entry", "2 entries", "0 keys"]);
        assert_eq!([size(0), size(1536), size(u64::MAX)], ["0 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!([0, 5400, 86_459].map(duration), ["0s", "1h 30m", "1d"]);
    }
}
