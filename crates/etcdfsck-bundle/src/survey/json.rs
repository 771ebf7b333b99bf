//! The small JSON objects that etcd stores itself: a member, the voters, and a downgrade.

use serde_json::{Map, Value};

use super::{Outline, Role};

const FIELDS: [&str; 13] = [
    "id",
    "peerURLs",
    "isLearner",
    "name",
    "clientURLs",
    "isPromote",
    "voters",
    "learners",
    "voters_outgoing",
    "learners_next",
    "auto_leave",
    "target-version",
    "enabled",
];
const LONGEST: usize = 64 << 10;

/// Whether it is such an object, with no other field.
pub(super) fn is_own(text: &[u8]) -> bool {
    let is_flat = |value: &Value| match value {
        Value::Object(_) => false,
        Value::Array(items) => items.iter().all(|item| item.is_string() || item.is_u64()),
        _ => true,
    };
    text.len() <= LONGEST
        && serde_json::from_slice::<Map<String, Value>>(text)
            .is_ok_and(|fields| fields.iter().all(|(name, value)| FIELDS.contains(&name.as_str()) && is_flat(value)))
}

impl<'a> Outline<'a> {
    /// Anything but such an object is a value.
    pub(super) fn json(&mut self, text: &'a [u8]) {
        if !is_own(text) {
            return self.add(text, Role::Value);
        }
        let (mut rest, mut field) = (text, &[][..]);
        while let Some(quote) = memchr::memchr(b'"', rest) {
            let (before, from_string) = rest.split_at(quote + 1);
            let (string, from_quote) = from_string.split_at(length_of_string(from_string));
            let (closing_quote, after) = from_quote.split_at(from_quote.len().min(1));
            self.add(before, Role::Structure);
            match field {
                _ if after.trim_ascii_start().starts_with(b":") => {
                    field = string;
                    self.add(string, Role::Structure);
                }
                b"name" => self.add(string, Role::Host),
                b"peerURLs" | b"clientURLs" => self.url(string),
                b"target-version" => self.version(string),
                _ => self.add(string, Role::Secret),
            }
            self.add(closing_quote, Role::Structure);
            rest = after;
        }
        self.add(rest, Role::Structure);
    }
}

/// Up to the first quote that is not escaped.
fn length_of_string(text: &[u8]) -> usize {
    let mut length = 0;
    while let Some(byte) = text.get(length).filter(|byte| **byte != b'"') {
        length += if *byte == b'\\' { 2 } else { 1 };
    }
    length.min(text.len())
}
