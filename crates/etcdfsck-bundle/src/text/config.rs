//! The settings as etcd gets them, written as an environment file. The file that they came from is not copied, since
//! its comments, other variables and other commands may hold anything.

use std::fmt::Write;

use etcdfsck_check::words::shell_word;
use etcdfsck_source::config::{Config, FlagKind, Setting};

use super::{Filter, is_known_word, is_quantity};
use crate::replace::SeenNames;
use crate::survey::{Role, UrlParts, entry};

/// What a setting holds.
#[derive(Clone, Copy)]
enum Content {
    /// Numbers, and words that etcd knows.
    Choices,
    Urls,
    /// `NAME=URL`, with commas between.
    Members,
    Hosts,
    Path,
    /// Also every flag that is not known to be anything else.
    Secret,
}

impl Content {
    fn of(flag: &str) -> Self {
        match (FlagKind::of(flag), flag.trim_start_matches("experimental-")) {
            (None | Some(FlagKind::Ignored), _) => Self::Secret,
            (Some(FlagKind::Urls), _) | (_, "cors" | "discovery-endpoints") => Self::Urls,
            (_, "initial-cluster") => Self::Members,
            (_, "name" | "host-whitelist" | "discovery-srv" | "discovery-srv-name" | "peer-cert-allowed-cn") => {
                Self::Hosts
            }
            (_, flag) if flag.ends_with("-allowed-hostname") => Self::Hosts,
            (_, flag) if flag.ends_with("-file") || flag.ends_with("-dir") => Self::Path,
            (
                Some(FlagKind::Text),
                "auto-compaction-mode"
                | "auto-compaction-retention"
                | "backend-bbolt-freelist-type"
                | "feature-gates"
                | "initial-cluster-state"
                | "log-format"
                | "log-level"
                | "log-output"
                | "log-package-levels"
                | "logger"
                | "metrics"
                | "proxy"
                | "tls-max-version"
                | "tls-min-version"
                | "v2-deprecation",
            ) => Self::Choices,
            (Some(FlagKind::Text), _) => Self::Secret,
            _ => Self::Choices,
        }
    }
}

/// So that a host or a path gets the same stand-in here, in etcd's log and in the files.
pub fn note_names(config: &Config, seen: &mut SeenNames) {
    for (flag, setting) in config.parsed() {
        for item in setting.items() {
            let (name, url) = match Content::of(flag) {
                Content::Urls => ("", item),
                Content::Members => item.split_once('=').filter(|(name, _)| is_name(name)).unwrap_or(("", item)),
                Content::Hosts if is_name(item) => (item, ""),
                Content::Path if is_path(item) => {
                    seen.add(item.as_bytes(), Role::Key);
                    continue;
                }
                _ => continue,
            };
            seen.add(name.as_bytes(), Role::Host);
            seen.note(url.as_bytes(), &entry::of_url(url.as_bytes()));
        }
    }
}

pub fn copy(config: &Config, filter: &Filter<'_>) -> String {
    let mut text = String::from("# The settings that etcd gets, each with the place where it is written.\n");
    if let Some(tag) = &config.image_tag {
        let _ = writeln!(text, "# Image tag: {}", filter.sentence(tag));
    }
    if config.has_unread_parts {
        text.push_str("# Something that is only known at start can add further settings.\n");
    }
    let in_effect = config.settings().count();
    for (position, (flag, setting)) in config.parsed().enumerate() {
        let file = setting.origin.file.file_name().map(|name| filter.file_name(name)).unwrap_or_default();
        let doubt = if setting.is_known() { "" } else { "; only known at start" };
        let _ = writeln!(text, "\n# {}:{}{doubt}", etcdfsck_check::words::defuse(&file), setting.origin.line);
        let value = shell_word(filter.setting(flag, setting).as_bytes());
        let _ = if FlagKind::of(flag).is_none() {
            writeln!(text, "# No release has the flag --{}={value}", filter.sentence(flag).replace('\n', " "))
        } else if position >= in_effect || flag == "config-file" {
            writeln!(text, "# Without effect here: --{flag}={value}")
        } else {
            writeln!(text, "ETCD_{}={value}", flag.to_uppercase().replace(['-', '.'], "_"))
        };
    }
    text
}

impl Filter<'_> {
    fn setting(&self, flag: &str, setting: &Setting) -> String {
        let url = |text: &str| UrlParts::of(text).and_then(|_| self.url(text));
        let host = |text: &str| is_name(text).then(|| self.host(text));
        let is_choice = |word: &str| is_known_word(word) || is_quantity(word) || word.split('_').all(is_known_word);
        let item = |item: &str| match Content::of(flag) {
            Content::Choices if item.split('=').all(is_choice) => Some(item.to_owned()),
            Content::Choices | Content::Path => is_path(item).then(|| self.path(item)),
            Content::Urls if item == "*" => Some(item.to_owned()),
            Content::Urls => url(item),
            Content::Members => item.split_once('=').and_then(|(name, rest)| Some(host(name)? + "=" + &url(rest)?)),
            Content::Hosts => host(item),
            Content::Secret => None,
        };
        // A comma may be part of a password, so one item that is not understood hides all.
        let items: Option<Vec<String>> = setting.items().map(item).collect();
        items.map_or_else(|| self.hide(&setting.value), |items| items.join(","))
    }
}

fn is_name(text: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_*".contains(letter))
}

fn is_path(text: &str) -> bool {
    text.split('/').all(is_name)
}
