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
    pub concern: Concern,
    pub remedy: Remedy,
    pub title: &'static str,
    pub explanation: &'static str,
    pub next_step: &'static str,
}

/// What a finding is about. Commands go by this, and keep no lists of codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// The backend cannot be read whole, or is older than the snapshot.
    Pages,
    /// The backend can be read, but holds something other than what was written.
    Rows,
    Log,
    Snapshots,
    /// A backup's SHA-256.
    Seal,
    /// The files as such: absent, unreadable, half written, or in a damaged archive.
    Files,
    /// A row differs from a source's, which may be the right one.
    Copies,
    /// Whether the directory is a member of its cluster.
    Identity,
    /// The backend's copy of the membership is stale.
    Membership,
    /// The release that is to start.
    Version,
    /// The files are sound, and yet this release, or etcd on this machine, cannot use them as they lie.
    Fit,
    /// How etcd is run: owners, modes, stray files and configuration.
    Setup,
    /// What was stored on purpose, and is trouble all the same.
    Content,
    /// A source, and not the target.
    Source,
    /// Several members together.
    Cluster,
    /// A set of backups.
    Store,
    /// A move from OLD to NEW has lost something.
    Loss,
    /// Anything else about a move.
    Move,
}

impl Concern {
    /// Whether an error of this kind means that stored data is wrong or missing.
    pub fn is_damage(self) -> bool {
        matches!(self, Self::Pages | Self::Rows | Self::Log | Self::Snapshots | Self::Seal | Self::Files | Self::Copies)
    }

    /// Whether it stays behind when the data is restored into a new directory, with new members.
    pub fn ends_with_a_restore(self) -> bool {
        matches!(self, Self::Identity | Self::Membership | Self::Fit | Self::Setup)
    }
}

/// What puts a finding right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Nothing,
    /// A command, which can follow without a decision since it only shows its plan.
    Run(Tool),
    /// A command, if a person so decides.
    Offer(Tool),
    /// Only a person can do what `next_step` says.
    Operator,
}

/// The commands that change a data directory and need no further arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Repair,
    Upgrade,
    Reconcile,
    Solo,
    Prune,
    Shrink,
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

/// Declares a file's codes and its `SECTION`:
/// `NAME = "code", Severity, Concern, Remedy, "title", "explanation", "next step";`.
macro_rules! codes {
    ($heading:literal: $(
        $item:ident = $name:literal, $severity:ident, $concern:ident, $remedy:ident$(($tool:ident))?,
        $title:literal, $why:literal, $next:expr;
    )+) => {
        $(pub static $item: $crate::catalogue::Code = $crate::catalogue::Code {
            name: $name,
            severity: $crate::Severity::$severity,
            concern: $crate::catalogue::Concern::$concern,
            remedy: $crate::catalogue::Remedy::$remedy$(($crate::catalogue::Tool::$tool))?,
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
const REPAIR: &str =
    "Run `etcdfsck repair` on the data directory: it prints a plan and changes nothing without --apply.";
const NOTHING: &str = "No action is needed.";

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
