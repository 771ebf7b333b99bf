//! What a member serves, in one form whether it comes from a server, from `etcdfsck` or from the history.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::history::{History, Record, Stamps};
use super::value::Value;
use crate::Client;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub keys: BTreeMap<String, ReadRow>,
    pub records: BTreeMap<Record, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadRow {
    pub content: Content,
    pub stamps: Stamps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Whole(Value),
    /// Bytes that no client has written.
    Torn(Vec<u8>),
}

impl Content {
    fn of(bytes: Vec<u8>) -> Self {
        match Value::announced_by(&bytes) {
            Some(value) if value.bytes() == bytes => Self::Whole(value),
            _ => Self::Torn(bytes),
        }
    }

    /// Whether it is JSON, as every value that a client wrote.
    pub fn is_plausible(&self) -> bool {
        match self {
            Self::Whole(_) => true,
            Self::Torn(bytes) => serde_json::from_slice::<serde_json::Value>(bytes).is_ok(),
        }
    }
}

impl Reading {
    /// The state after `steps` steps.
    pub fn expected(history: &History, steps: usize) -> Self {
        let mut reading = Self::default();
        for (key, timeline) in &history.keys {
            if let Some(row) = timeline.after(steps) {
                reading.keys.insert(key.clone(), ReadRow { content: Content::Whole(row.value), stamps: row.stamps });
            }
        }
        for (record, timeline) in &history.records {
            if let Some(content) = timeline.after(steps) {
                reading.records.insert(record.clone(), content.clone());
            }
        }
        reading
    }

    pub fn live(client: &Client) -> Result<Self> {
        let mut reading = Self::default();
        for row in client.keys_at(0)? {
            let crate::KeyValue { key, value, create_revision, mod_revision, version, lease } = row;
            let stamps = Stamps { create_revision, mod_revision, version, lease };
            reading.keys.insert(key_text(&key), ReadRow { content: Content::of(value), stamps });
        }
        for lease in client.leases()? {
            reading.records.insert(Record::Lease(lease), String::new());
        }
        for (name, roles) in client.users()? {
            reading.records.insert(Record::User(name), roles.join(","));
        }
        for (name, permissions) in client.roles()? {
            let mut words = Vec::new();
            for permission in permissions {
                let mut fields = permission.split(' ');
                words.extend(fields.next().map(str::to_lowercase));
                for bound in fields {
                    words.push(key_text(&BASE64_STANDARD.decode(bound)?));
                }
            }
            reading.records.insert(Record::Role(name), words.join(" "));
        }
        Ok(reading)
    }

    /// From the JSON of `keys --values` and of `inspect`.
    pub fn parse(keys: &[u8], inspect: &[u8]) -> Result<Self> {
        let mut reading = Self::default();
        for row in serde_json::from_slice::<Listing>(keys)?.keys {
            let value = match row.value_base64 {
                Some(encoded) => BASE64_STANDARD.decode(encoded)?,
                None => row.value.into_bytes(),
            };
            let stamps = Stamps {
                create_revision: row.create_revision,
                mod_revision: row.mod_revision,
                version: row.version,
                lease: row.lease.as_deref().map_or(Ok(0), lease_id)?,
            };
            let key = JsonKey { key: row.key, key_base64: row.key_base64 };
            reading.keys.insert(key.text(), ReadRow { content: Content::of(value), stamps });
        }
        let inspection: Inspection = serde_json::from_slice(inspect)?;
        for lease in inspection.leases {
            reading.records.insert(Record::Lease(lease_id(&lease.id)?), String::new());
        }
        for user in inspection.users {
            reading.records.insert(Record::User(user.name), user.roles.join(","));
        }
        for role in inspection.roles {
            let words = role.permissions.into_iter().flat_map(|range| [range.access, range.key, range.range_end]);
            reading.records.insert(Record::Role(role.name), words.collect::<Vec<_>>().join(" "));
        }
        Ok(reading)
    }

    /// The keys and records that the two hold differently.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for key in self.keys.keys().chain(other.keys.keys()) {
            if self.keys.get(key) != other.keys.get(key) {
                names.insert(key.clone());
            }
        }
        for record in self.records.keys().chain(other.records.keys()) {
            if self.records.get(record) != other.records.get(record) {
                names.insert(record.to_string());
            }
        }
        names.into_iter().collect()
    }
}

/// A key as `etcdfsck` writes it.
#[derive(Debug, Deserialize)]
pub struct JsonKey {
    pub key: Option<String>,
    pub key_base64: Option<String>,
}

impl JsonKey {
    pub fn text(&self) -> String {
        match (&self.key, &self.key_base64) {
            (Some(key), _) => key_text(key.as_bytes()),
            (None, encoded) => key_text(&BASE64_STANDARD.decode(encoded.as_deref().unwrap_or("")).unwrap_or_default()),
        }
    }
}

/// Clients write only printable keys, but damage makes others.
pub fn key_text(key: &[u8]) -> String {
    key.escape_ascii().to_string()
}

fn lease_id(hex: &str) -> Result<i64> {
    Ok(u64::from_str_radix(hex, 16)?.cast_signed())
}

#[derive(Deserialize)]
struct Listing {
    keys: Vec<ListedKey>,
}

#[derive(Deserialize)]
struct ListedKey {
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default)]
    value: String,
    value_base64: Option<String>,
    create_revision: i64,
    mod_revision: i64,
    version: i64,
    lease: Option<String>,
}

#[derive(Deserialize)]
struct Inspection {
    leases: Vec<Lease>,
    users: Vec<User>,
    roles: Vec<Role>,
}

#[derive(Deserialize)]
struct Lease {
    id: String,
}

#[derive(Deserialize)]
struct User {
    name: String,
    roles: Vec<String>,
}

#[derive(Deserialize)]
struct Role {
    name: String,
    permissions: Vec<Permission>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permission {
    access: String,
    key: String,
    range_end: String,
}
