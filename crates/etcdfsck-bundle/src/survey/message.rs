//! Outlines a protobuf message by a table of its fields.

use etcdfsck_format::proto::{Fields, Value};
use etcdfsck_format::request::MAX_TXN_DEPTH;
use etcdfsck_kube::ObjectKey;

use super::{Outline, Role, entry};

/// A transaction takes two levels, and a few lie around the outermost.
const MAX_DEPTH: usize = 2 * MAX_TXN_DEPTH + 8;

pub struct Schema {
    pub numbers: &'static [u32],
    pub others: &'static [(u32, Content)],
}

/// What a field of bytes holds.
#[derive(Clone, Copy)]
pub enum Content {
    Plain(Role),
    Message(&'static Schema),
    Version,
    Url,
    /// A member, as JSON.
    Member,
    V2Method,
    V2Path,
    V2Value,
}

impl<'a> Outline<'a> {
    /// Adds nothing if `bytes` are no message.
    pub(super) fn message(&mut self, bytes: &'a [u8], schema: &Schema) {
        self.nested_message(bytes, schema, 0);
    }

    fn nested_message(&mut self, bytes: &'a [u8], schema: &Schema, depth: usize) {
        if depth > MAX_DEPTH || Fields::new(bytes).any(|field| field.is_err()) {
            return;
        }
        let (mut fields, mut key) = (Fields::new(bytes), &[][..]);
        while let Some((Ok((number, value)), field)) = fields.next_with_bytes() {
            let body = match value {
                Value::Varint(_) if schema.numbers.contains(&number) => &[],
                Value::Varint(_) => &field[field.iter().position(|byte| *byte < 0x80).map_or(0, |last| last + 1)..],
                Value::Bytes(body) | Value::Fixed(body) => body,
            };
            self.add(&field[..field.len() - body.len()], Role::Structure);
            let content = schema.others.iter().find(|(known, _)| *known == number).map(|(_, content)| *content);
            match (value, content) {
                (Value::Varint(_), _) => self.add(body, Role::UnknownNumber),
                (Value::Bytes(_), Some(content)) => {
                    if matches!(content, Content::Plain(Role::Key) | Content::V2Path) {
                        key = body;
                    }
                    self.content(body, content, key, depth);
                }
                // The request of a later release has to stay a message.
                (Value::Bytes(_), None) if std::ptr::eq(schema, &entry::REQUEST) => {
                    self.nested_message(body, &entry::EMPTY, depth + 1);
                }
                _ => self.add(body, Role::Secret),
            }
        }
    }

    /// `key` is the last that the message has named.
    fn content(&mut self, body: &'a [u8], content: Content, key: &[u8], depth: usize) {
        match content {
            Content::Plain(Role::Value) if is_noted_revision(key, body) => self.add(body, Role::Structure),
            Content::Plain(role) => self.add(body, role),
            Content::Message(schema) => self.nested_message(body, schema, depth + 1),
            Content::Version => self.version(body),
            Content::Url => self.url(body),
            Content::Member => self.json(body),
            Content::V2Method => {
                let is_known = matches!(body, b"PUT" | b"POST" | b"DELETE" | b"GET" | b"QGET" | b"HEAD" | b"SYNC");
                self.add(body, if is_known { Role::Structure } else { Role::Secret });
            }
            Content::V2Path => self.v2_path(body),
            Content::V2Value => self.v2_value(key, body),
        }
    }
}

/// The API server's compactor stores a revision, by which `check` sees that the store went back.
fn is_noted_revision(key: &[u8], value: &[u8]) -> bool {
    key == ObjectKey::COMPACTION && value.len() < 20 && value.iter().all(u8::is_ascii_digit)
}
