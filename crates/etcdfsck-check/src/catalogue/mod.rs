//! Every kind of finding, explained once. `explain` and the findings page are both rendered from here.

use serde::{Serialize, Serializer};

use crate::Severity;

/// A kind of finding. Its name is stable: scripts match on it.
#[derive(Debug, schemars::JsonSchema)]
#[schemars(rename = "common.code", with = "String", extend("pattern" = "^[a-z0-9]+(-[a-z0-9]+)*$"))]
pub struct Code {
    pub name: &'static str,
    /// The usual severity; a finding may lower or raise it.
    pub severity: Severity,
    pub title: &'static str,
    pub explanation: &'static str,
    pub next_step: &'static str,
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

/// The codes of one area, under its heading.
pub struct Section {
    pub heading: &'static str,
    pub codes: &'static [&'static Code],
}

/// Declares a file's codes and its `SECTION`: `NAME = "code", Severity, "title", "explanation", "next step";`.
macro_rules! codes {
    ($heading:literal: $($item:ident = $name:literal, $severity:ident, $title:literal, $why:literal, $next:expr;)+) => {
        $(pub static $item: $crate::catalogue::Code = $crate::catalogue::Code {
            name: $name,
            severity: $crate::Severity::$severity,
            title: $title,
            explanation: $why,
            next_step: $next,
        };)+
        pub(super) static SECTION: $crate::catalogue::Section =
            $crate::catalogue::Section { heading: $heading, codes: &[$(&$item),+] };
    };
}

pub mod backend;
pub mod cluster;
pub mod config;
pub mod directory;
pub mod kubernetes;
pub mod log;
pub mod migration;
pub mod store;

/// The advice for whatever `repair` mends.
pub const REPAIR: &str =
    "Run `etcdfsck repair` on the data directory: it prints a plan and changes nothing without --apply.";
const NOTHING: &str = "Nothing needs doing.";

pub static SECTIONS: &[&Section] = &[
    // In the order of the findings page.
    &log::SECTION,
    &backend::SECTION,
    &directory::SECTION,
    &cluster::SECTION,
    &store::SECTION,
    &migration::SECTION,
    &config::SECTION,
    &kubernetes::SECTION,
];

pub fn all() -> impl Iterator<Item = &'static Code> {
    SECTIONS.iter().flat_map(|section| section.codes).copied()
}

pub fn find(name: &str) -> Option<&'static Code> {
    all().find(|code| code.name == name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn codes_are_unique_and_explained() {
        let mut seen = std::collections::BTreeSet::new();
        for code in super::all() {
            assert!(seen.insert(code.name), "{} stands twice", code.name);
            assert!(code.name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            assert!(code.explanation.ends_with('.') && !code.next_step.is_empty(), "{}", code.name);
        }
    }
}
