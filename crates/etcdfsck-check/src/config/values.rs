//! Values that etcd cannot parse.

use etcdfsck_source::config::{FlagKind, Setting, Shape, Source, Url};

use super::{Reviewer, at};
use crate::catalogue::config::INVALID;

impl Reviewer<'_> {
    pub(super) fn value(&mut self, flag: &str, kind: FlagKind, setting: &Setting) {
        // With a bad URL it would listen elsewhere, which is no better.
        let is_forgiven = setting.source == Source::Variable
            && kind != FlagKind::Urls
            && !self.version.refuses_unparsable_variables();
        if !setting.is_known() || is_forgiven {
            return;
        }
        if let Some((fault, advice)) = self.wrong_shape(flag, kind, setting) {
            return self
                .report_fatal(at(&setting.origin, &INVALID, format!("The value of {flag} {fault}")).next_step(advice));
        }
        let faults = match self.wanted_instead(flag, kind, setting) {
            Some(wanted) => vec![format!("{flag} must be {wanted}, not {:?}", setting.value)],
            None if kind == FlagKind::Urls && !setting.value.is_empty() => {
                setting.value.split(',').filter_map(|item| self.url_fault(flag, item.trim())).collect()
            }
            None => Vec::new(),
        };
        for fault in faults {
            self.report_fatal(at(&setting.origin, &INVALID, fault));
        }
    }

    /// What is wrong with the type of a value in YAML, and what to do.
    fn wrong_shape(&self, flag: &str, kind: FlagKind, setting: &Setting) -> Option<(&'static str, &'static str)> {
        let Source::Yaml(shape) = setting.source else { return None };
        let is_right_unquoted = setting.as_bool().is_some() || setting.as_number().is_some();
        // These changed their type between releases, or are read by other code.
        let is_old_retention =
            flag == "auto-compaction-retention" && self.version.predates_flag("auto-compaction-mode");
        if flag == "log-output" || is_old_retention || flag.starts_with("proxy") {
            return None;
        }
        match (kind, shape) {
            (_, Shape::Table) => Some(("is a table", "Write a plain value.")),
            (FlagKind::List, Shape::List) => None,
            (FlagKind::List, _) => Some(("is not a list", "Write it as [a, b].")),
            (_, Shape::List) => Some((
                "is a list, but etcd takes only one value",
                "Write the items on one line, with commas between them.",
            )),
            (FlagKind::Text | FlagKind::Urls, Shape::Number | Shape::Boolean) => {
                Some(("is a number or a boolean, but etcd takes only a string", "Put it in quotes."))
            }
            (FlagKind::Duration, Shape::Text | Shape::Boolean) => {
                Some(("is not a number", "In this file, write a time as a number of nanoseconds."))
            }
            (FlagKind::Switch, Shape::Number) => Some(("is a number", "Write true or false.")),
            (FlagKind::Switch | FlagKind::Signed | FlagKind::Unsigned, Shape::Text) if is_right_unquoted => {
                Some(("is in quotes, so it is a string", "Remove the quotes."))
            }
            _ => None,
        }
    }

    fn wanted_instead(&self, flag: &str, kind: FlagKind, setting: &Setting) -> Option<String> {
        let is_yaml = matches!(setting.source, Source::Yaml(_));
        let (is_right, wanted) = match kind {
            FlagKind::Switch => (setting.as_bool().is_some(), "true or false"),
            FlagKind::Signed => {
                (setting.as_number().is_some_and(|number| i64::try_from(number).is_ok()), "a plain number")
            }
            FlagKind::Unsigned => (setting.as_number().is_some_and(|number| number >= 0), "a plain number"),
            FlagKind::Duration => (is_yaml || is_duration(&setting.value), "a time with its unit, such as 30s"),
            _ if flag == "auto-compaction-retention" => {
                let is_right =
                    setting.value.is_empty() || setting.value.parse::<u32>().is_ok() || is_duration(&setting.value);
                (is_right, "a number, or a time such as 30m or 24h")
            }
            _ => {
                let choices = self.choices(flag, is_yaml).filter(|_| !setting.value.is_empty())?;
                return (!choices.contains(&setting.value.as_str())).then(|| choices.join(" or "));
            }
        };
        (!is_right).then(|| wanted.to_owned())
    }

    fn choices(&self, flag: &str, is_yaml: bool) -> Option<Vec<&'static str>> {
        Some(match flag {
            "initial-cluster-state" => vec!["new", "existing"],
            "auto-compaction-mode" => vec!["periodic", "revision"],
            "tls-min-version" | "tls-max-version" => vec!["TLS1.2", "TLS1.3"],
            "logger" if self.version.has_capnslog() => vec!["capnslog", "zap"],
            "logger" => vec!["zap"],
            "v2-deprecation" if !is_yaml => self.version.v2_deprecation_stages(),
            _ => return None,
        })
    }

    fn url_fault(&self, flag: &str, item: &str) -> Option<String> {
        if item.is_empty() {
            return Some(format!("{flag} has a comma with no URL next to it"));
        }
        if Url::is_socket(item) {
            return None;
        }
        // Go takes a URL with a login.
        let address = item.replace(&format!("://{}@", Setting::MASK), "://");
        let is_listened_on = flag.starts_with("listen-");
        let fault = match address.parse::<Url>() {
            _ if address.starts_with("http") && address.contains(Setting::MASK) => {
                "has a user name or password with a character that must be percent-encoded"
            }
            Err(rule) => rule,
            Ok(url) if url.host.is_empty() && is_listened_on => "has no host; 0.0.0.0 means every address",
            Ok(url) if url.host.is_empty() && self.version.refuses_advertising_no_host() => "has no host",
            // An unfilled `${NAME}` ends up here.
            Ok(url) if url.host.contains(['{', '}', '`', '\\', '^', '|']) => {
                "has a character that no host name may have"
            }
            Ok(url) if is_listened_on && url.ip().is_none() && url.host != "localhost" => {
                "has a host name; etcd listens on IP addresses only"
            }
            Ok(_) => return None,
        };
        Some(format!("{item} in {flag} {fault}"))
    }
}

/// As Go's `time.ParseDuration` reads it: `0`, or numbers that each have a unit.
fn is_duration(text: &str) -> bool {
    const UNITS: [&str; 8] = ["ns", "us", "\u{b5}s", "\u{3bc}s", "ms", "s", "m", "h"];
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut units = text.split(is_digit).filter(|unit| !unit.is_empty());
    text == "0" || (text.starts_with(is_digit) && !text.ends_with(is_digit) && units.all(|unit| UNITS.contains(&unit)))
}
