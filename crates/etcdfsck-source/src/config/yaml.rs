//! The file of etcd's `--config-file`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::{ConfigError, Objection, Origin, Setting};

/// One of these tells etcd's file from other YAML.
const TELLTALE_KEYS: [&str; 5] = ["name", "data-dir", "listen-client-urls", "listen-peer-urls", "initial-cluster"];

/// Numbers and switches of every release. etcd does not convert a string for them.
const NEVER_STRINGS: [&str; 12] = [
    "auto-tls",
    "client-cert-auth",
    "election-timeout",
    "enable-pprof",
    "force-new-cluster",
    "heartbeat-interval",
    "max-request-bytes",
    "max-snapshots",
    "max-wals",
    "quota-backend-bytes",
    "snapshot-count",
    "strict-reconfig-check",
];

type Table = BTreeMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Sections {
    client_transport_security: Option<Table>,
    peer_transport_security: Option<Table>,
}

pub(super) fn settings(
    file: &Path,
    text: &str,
    objections: &mut Vec<Objection>,
) -> Result<BTreeMap<String, Setting>, ConfigError> {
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
            let (flag, setting) = (format!("{prefix}{key}"), Setting { value, origin: origin(file, &node) });
            // Any other string is reported as a wrong value, or is a template's field.
            let is_right_unquoted = setting.as_bool().is_some() || setting.value.parse::<i64>().is_ok();
            if is_right_unquoted && NEVER_STRINGS.contains(&key.as_str()) && is_quoted(text, &node) {
                objections.push(Objection::Quoted { origin: setting.origin.clone(), flag: flag.clone() });
            }
            if !setting.value.is_empty() {
                settings.insert(flag, setting);
            }
        }
    }
    Ok(settings)
}

/// By the text, since parsers differ on which bare words are strings.
fn is_quoted(text: &str, node: &Spanned<Value>) -> bool {
    let from_zero = |number: u64| (number as usize).saturating_sub(1);
    let line = text.lines().nth(from_zero(node.defined.line())).unwrap_or_default();
    node.value.is_string() && matches!(line.chars().nth(from_zero(node.defined.column())), Some('"' | '\''))
}

pub(super) fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        // Templates write 8589934592 as 8.589934592e+09, which etcd takes for the integer.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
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
