//! etcd's configuration, read from wherever people keep it: an environment file or start script, etcd's YAML, a
//! systemd unit, or a static pod manifest. All of them end as the same table of settings, named like etcd's flags.
//!
//! Each file is read by the rules of the program that really reads it, so a setting is what etcd gets and not what was meant.

mod access;
mod arguments;
mod certificates;
mod environment;
mod file;
mod flags;
mod hosts;
mod launch;
mod logins;
mod paths;
mod pod;
mod process;
mod program;
mod remark;
mod script;
mod shell;
mod systemd;
#[cfg(test)]
mod tests;
mod url;
mod value;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use access::Access;
pub use certificates::{Certificate, PemError, read_certificates, read_public_key};
pub use flags::{FlagKind, all_flags};
pub use hosts::Resolver;
pub use paths::Located;
pub use pod::{Probe, ProbeAction};
pub use remark::{Loss, Objection, Remark, RemarkKind};
pub(crate) use systemd::UNIT_PATH;
pub use url::Url;
pub use value::Doubt;

use file::Syntax;
use launch::Launch;
use paths::PathMap;

/// Where something is written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub file: PathBuf,
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{origin}: {problem}")]
    Syntax { origin: Origin, problem: String },
    #[error("{}: {problem}", path.display())]
    NotEtcd { path: PathBuf, problem: &'static str },
}

impl ConfigError {
    fn no_settings(file: &Path) -> Self {
        Self::NotEtcd {
            path: file.to_owned(),
            problem: "holds no etcd settings; give the unit, script or pod that starts etcd",
        }
    }
}

impl Origin {
    fn new(file: &Path, line: usize) -> Self {
        Self { file: file.to_owned(), line }
    }

    fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::Syntax { origin: self.clone(), problem: problem.into() }
    }

    fn unclosed(&self, quote: char) -> ConfigError {
        self.error(format!("the {quote} quote is not closed"))
    }
}

/// How a setting reaches etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Flag,
    Variable,
    Yaml(Shape),
}

/// The type of a value in YAML. etcd converts none into another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Text,
    Number,
    Boolean,
    List,
    Table,
}

#[derive(Debug, Clone)]
pub struct Setting {
    /// As etcd gets it. Parts that are not known stand as they were written.
    pub value: String,
    pub origin: Origin,
    pub source: Source,
    pub doubt: Option<Doubt>,
}

impl Setting {
    fn new(value: String, origin: Origin, source: Source, doubt: Option<Doubt>) -> Self {
        let is_template = value.contains("{{");
        Self { value, origin, source, doubt: doubt.max(is_template.then_some(Doubt::Outside)) }
    }

    pub fn is_known(&self) -> bool {
        self.doubt <= Some(Doubt::Default)
    }

    /// Whether etcd may start without this setting at all.
    pub fn may_be_absent(&self) -> bool {
        self.doubt == Some(Doubt::Condition)
    }

    /// The value as Go reads a boolean flag.
    pub fn as_bool(&self) -> Option<bool> {
        match self.value.as_str() {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
            _ => None,
        }
    }

    /// The value as Go reads a number: also `0x10`, `010` and `1_000`.
    pub fn as_number(&self) -> Option<i128> {
        let text = self.value.to_ascii_lowercase().replace('_', "");
        let (is_negative, unsigned) = match text.strip_prefix('-') {
            Some(rest) => (true, rest),
            None => (false, text.strip_prefix('+').unwrap_or(&text)),
        };
        let (radix, digits) = match unsigned.split_at_checked(2) {
            Some(("0x", digits)) => (16, digits),
            Some(("0o", digits)) => (8, digits),
            Some(("0b", digits)) => (2, digits),
            _ if unsigned.starts_with('0') => (8, unsigned),
            _ => (10, unsigned),
        };
        let number = i128::from(u64::from_str_radix(digits, radix).ok()?);
        Some(if is_negative { -number } else { number })
    }

    /// The items of a comma-separated value.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

#[derive(Debug)]
pub struct Config {
    pub file: PathBuf,
    /// Whether the settings come from etcd's YAML, for which it has slightly other rules.
    pub is_yaml: bool,
    /// Whether something that is only known at start can add settings, so that an absent one need not have its default.
    pub has_unread_parts: bool,
    pub objections: Vec<Objection>,
    pub remarks: Vec<Remark>,
    pub probes: Vec<Probe>,
    /// The tag of a pod's image, which usually names the etcd release.
    pub image_tag: Option<String>,
    settings: BTreeMap<String, Setting>,
    /// Flags that must parse but have no effect: empty ones, repeated ones, and all beside `--config-file`.
    overridden: Vec<(String, Setting)>,
    paths: PathMap,
}

impl Config {
    /// Reads `file` and whatever it includes.
    ///
    /// Paths in it are looked up under `root`. Without one, a file in a copied or mounted tree, such as
    /// `/mnt/etc/etcd/etcd.conf`, refers to that tree if the tree has a place for the data directory.
    pub fn load(file: &Path, root: Option<&Path>) -> Result<Self, ConfigError> {
        let text = file::read_text(file)?;
        if let Some(root) = root {
            return Self::parse(file, &text, root);
        }
        let in_tree = paths::enclosing_tree(file).and_then(|tree| Self::parse(file, &text, &tree).ok());
        match in_tree {
            Some(config) if config.paths.tree_has_room_for(&config.data_dir_as_written()) => Ok(config),
            _ => Self::parse(file, &text, Path::new("/")),
        }
    }

    fn parse(file: &Path, text: &str, root: &Path) -> Result<Self, ConfigError> {
        let mut launch = Launch::new(PathMap::new(root, file));
        match file::syntax(text) {
            Syntax::Unit => systemd::read(file, text, &mut launch)?,
            Syntax::Yaml if pod::is_manifest(file, text)? => pod::read(file, text, &mut launch)?,
            Syntax::Yaml => return launch.into_yaml_config(file, text),
            Syntax::Shell => match systemd::unit_that_reads(file, root) {
                Some(by_unit) => launch = by_unit,
                None => script::read(file, text, &mut launch)?,
            },
        }
        launch.into_config(file)
    }

    /// A setting by its flag's name, without dashes in front. Empty values count as absent, as they do for etcd.
    pub fn get(&self, flag: &str) -> Option<&Setting> {
        self.settings.get(flag)
    }

    /// The same, but only if its value is known.
    pub fn known(&self, flag: &str) -> Option<&Setting> {
        self.get(flag).filter(|setting| setting.is_known())
    }

    /// Whether a switch is known to be on.
    pub fn is_on(&self, flag: &str) -> bool {
        self.known(flag).and_then(Setting::as_bool).unwrap_or(false)
    }

    /// Whether etcd is sure to get this setting, though its value may be unknown.
    pub fn has(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(|setting| !setting.may_be_absent())
    }

    /// Whether etcd is sure not to get it.
    pub fn lacks(&self, flag: &str) -> bool {
        self.get(flag).is_none() && !self.has_unread_parts
    }

    /// The settings that count.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.settings.iter().map(|(flag, setting)| (flag.as_str(), setting))
    }

    /// Those, and the flags that etcd parses and then passes over.
    pub fn parsed(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.settings().chain(self.overridden.iter().map(|(flag, setting)| (flag.as_str(), setting)))
    }

    /// Where a path, as etcd would open it, is on this machine.
    pub fn locate(&self, path: &str) -> Located {
        self.paths.locate(Path::new(path))
    }

    /// The data directory as etcd sees it, which defaults to `NAME.etcd` in its working directory.
    pub fn data_dir_as_written(&self) -> String {
        match (self.get("data-dir"), self.get("name")) {
            (Some(dir), _) => dir.value.clone(),
            (None, name) => format!("{}.etcd", name.map_or("default", |name| &name.value)),
        }
    }

    /// The setting that decides it: the name, where no data directory is given.
    pub fn data_dir_setting(&self) -> Option<&Setting> {
        self.get("data-dir").or(self.get("name").filter(|_| self.lacks("data-dir")))
    }

    /// Whether it can be told before etcd starts.
    pub fn knows_data_dir(&self) -> bool {
        self.data_dir_setting().map_or(self.lacks("data-dir"), Setting::is_known)
    }

    /// The data directory on this machine, if that can be told.
    pub fn data_dir(&self) -> Option<PathBuf> {
        self.locate(&self.data_dir_as_written()).on_host().filter(|_| self.knows_data_dir())
    }

    /// The file or directory on this machine that a setting names.
    pub fn path(&self, flag: &str) -> Option<PathBuf> {
        self.locate(&self.known(flag)?.value).on_host()
    }

    /// Resolves host names as the machine that this configuration belongs to would.
    pub fn resolver(&self) -> Resolver {
        Resolver::for_root(self.paths.root())
    }
}
