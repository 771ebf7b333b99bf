//! The file of etcd's `--config-file`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::file::BYTE_ORDER_MARK;
use super::launch::Launch;
use super::{ConfigError, FlagKind, Loss, Origin, RemarkKind, Setting, Shape, Source};

/// One of these tells etcd's file from other YAML.
const TELLTALE_KEYS: [&str; 5] = ["name", "data-dir", "listen-client-urls", "listen-peer-urls", "initial-cluster"];

/// What the two sections hold. In the peers' section, each stands for the flag with `peer-` before it.
const SECTION_KEYS: [&str; 8] = [
    "auto-tls",
    "ca-file",
    "cert-file",
    "client-cert-auth",
    "client-cert-file",
    "client-key-file",
    "key-file",
    "trusted-ca-file",
];
/// Flags that have no key at the top of the file, by how their names begin.
const ONLY_FLAGS: [&str; 7] =
    ["peer-", "client-", "config-file", "discovery-", "raft-", "socket-", "experimental-snapshot-"];

type Table = BTreeMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Sections {
    client_transport_security: Option<Table>,
    peer_transport_security: Option<Table>,
}

pub(super) fn is_etcds(file: &Path, text: &str) -> Result<bool, ConfigError> {
    let top: Table = parse(file, text)?;
    Ok(TELLTALE_KEYS.iter().any(|key| top.contains_key(*key)))
}

pub(super) fn settings(file: &Path, text: &str, launch: &mut Launch) -> Result<BTreeMap<String, Setting>, ConfigError> {
    let (top, sections): (Table, Sections) = (parse(file, text)?, parse(file, text)?);
    let mut nodes = Vec::new();
    for (key, node) in top {
        // Go matches a key in either case.
        let key = key.to_lowercase();
        if SECTION_KEYS.contains(&key.strip_prefix("peer-").unwrap_or(&key)) {
            if !matches!(scalar(&node.value).as_str(), "" | "false") {
                launch.remark(&origin(file, &node), RemarkKind::Lost { flag: key, cause: Loss::OutsideSection });
            }
        } else if key.starts_with("discovery-srv") || !ONLY_FLAGS.iter().any(|start| key.starts_with(start)) {
            nodes.push((key, node));
        }
    }
    for (prefix, section) in [("", sections.client_transport_security), ("peer-", sections.peer_transport_security)] {
        let known = section.into_iter().flatten().filter(|(key, _)| SECTION_KEYS.contains(&key.as_str()));
        nodes.extend(known.map(|(key, node)| (format!("{prefix}{key}"), node)));
    }

    let mut settings = BTreeMap::new();
    for (flag, node) in nodes {
        let Some(kind) = FlagKind::of(&flag).filter(|kind| *kind != FlagKind::Ignored) else { continue };
        let (value, shape) = match &node.value {
            Value::Null => continue,
            Value::String(text) if text.is_empty() && matches!(kind, FlagKind::Text | FlagKind::Urls) => continue,
            Value::String(text) => (text.clone(), Shape::Text),
            Value::Bool(_) => (scalar(&node.value), Shape::Boolean),
            Value::Number(_) => (scalar(&node.value), Shape::Number),
            Value::Array(items) => (items.iter().map(scalar).collect::<Vec<_>>().join(","), Shape::List),
            Value::Object(_) => (String::new(), Shape::Table),
        };
        let mut setting = Setting::new(value, origin(file, &node), Source::Yaml(shape), None);
        // Parsers differ on which bare words are numbers, such as `0100` and `1_000`.
        if shape == Shape::Text && setting.as_number().is_some() && !is_quoted(text, &node) {
            setting.source = Source::Yaml(Shape::Number);
        }
        settings.insert(flag, setting);
    }
    Ok(settings)
}

fn is_quoted(text: &str, node: &Spanned<Value>) -> bool {
    let from_zero = |number: u64| (number as usize).saturating_sub(1);
    let line = text.trim_start_matches(BYTE_ORDER_MARK).lines().nth(from_zero(node.defined.line())).unwrap_or_default();
    line.chars().nth(from_zero(node.defined.column())).is_none_or(|first| !first.is_ascii_digit())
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
    let first =
        serde_saphyr::read_with_options(&mut text.trim_start_matches(BYTE_ORDER_MARK).as_bytes(), options).next();
    let parsed = first.ok_or_else(|| ConfigError::no_settings(file))?;
    parsed.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        Origin::new(file, line).error(error.to_string())
    })
}
