//! The file of etcd's `--config-file`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::{ConfigError, Origin, Setting};

/// One of these tells etcd's file from other YAML.
const TELLTALE_KEYS: [&str; 5] = ["name", "data-dir", "listen-client-urls", "listen-peer-urls", "initial-cluster"];

type Table = BTreeMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Sections {
    client_transport_security: Option<Table>,
    peer_transport_security: Option<Table>,
}

pub(super) fn settings(file: &Path, text: &str) -> Result<BTreeMap<String, Setting>, ConfigError> {
    let mut top: Table = parse(file, text)?;
    if !TELLTALE_KEYS.iter().any(|key| top.contains_key(*key)) {
        return Err(ConfigError::NotEtcd { path: file.to_owned(), problem: "holds no etcd settings" });
    }
    // etcd reads these only inside the two sections.
    top.retain(|key, _| !["-file", "client-cert-auth", "auto-tls"].iter().any(|end| key.ends_with(end)));
    let sections: Sections = parse(file, text)?;
    let tables =
        [("", Some(top)), ("", sections.client_transport_security), ("peer-", sections.peer_transport_security)];

    let mut settings = BTreeMap::new();
    for (prefix, table) in tables {
        for (key, node) in table.into_iter().flatten() {
            let value = match &node.value {
                Value::Array(items) => items.iter().map(scalar).collect::<Vec<_>>().join(","),
                other => scalar(other),
            };
            if !value.is_empty() {
                settings.insert(format!("{prefix}{key}"), Setting { value, origin: origin(file, &node) });
            }
        }
    }
    Ok(settings)
}

pub(super) fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::Null | Value::Array(_) | Value::Object(_) => String::new(),
    }
}

pub(super) fn origin<T>(file: &Path, node: &Spanned<T>) -> Origin {
    Origin::new(file, node.referenced.line() as usize)
}

/// The first document, as etcd and the kubelet take it: of two equal keys, the last counts.
pub(super) fn parse<T: DeserializeOwned>(file: &Path, text: &str) -> Result<T, ConfigError> {
    // A snippet could show a password from a neighbouring line.
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    let first = serde_saphyr::read_with_options(&mut text.as_bytes(), options).next();
    let parsed = first.ok_or(ConfigError::NotEtcd { path: file.to_owned(), problem: "holds no etcd settings" })?;
    parsed.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        Origin::new(file, line).error(error.to_string())
    })
}
