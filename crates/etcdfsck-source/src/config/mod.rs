//! etcd's configuration, read from wherever people keep it: an environment file or start script, etcd's YAML, a
//! systemd unit, or a static pod manifest. All of them end as the same table of settings, named like etcd's flags.

mod certificates;
mod hosts;
mod launch;
mod paths;
mod pod;
mod script;
mod shell;
mod systemd;
#[cfg(test)]
mod tests;
mod text;
mod url;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use certificates::{Certificate, PemError, read_certificates, read_public_key};
pub use hosts::Resolver;
pub use paths::Located;
pub use pod::{Probe, ProbeAction};
pub use url::Url;

use launch::Launch;
use paths::PathMap;
use text::Syntax;

/// Where something is written.
#[derive(Debug, Clone, PartialEq, Eq)]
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

impl Origin {
    fn new(file: &Path, line: usize) -> Self {
        Self { file: file.to_owned(), line }
    }

    fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::Syntax { origin: self.clone(), problem: problem.into() }
    }
}

#[derive(Debug, Clone)]
pub struct Setting {
    pub value: String,
    pub origin: Origin,
}

impl Setting {
    /// False while the value holds something that is filled in only at start: a variable from outside, a command's
    /// output, a systemd specifier or a template field.
    pub fn is_known(&self) -> bool {
        let specifier = |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphabetic());
        !(self.value.contains(['$', '`']) || self.value.contains("{{") || self.value.split('%').skip(1).any(specifier))
    }

    /// The value as Go reads a boolean flag.
    pub fn as_bool(&self) -> Option<bool> {
        match self.value.as_str() {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
            _ => None,
        }
    }

    /// The items of a comma-separated value.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

/// Something about the way that settings are passed which etcd objects to.
#[derive(Debug, Clone)]
pub enum Objection {
    /// A word that is neither a flag nor a flag's value, such as the `true` in `--client-cert-auth true`.
    StrayArgument { origin: Origin, after: Option<String> },
    /// A flag and its value were passed as one argument.
    JoinedArgument { origin: Origin, flag: String },
    /// A number or a switch is a string in etcd's YAML.
    Quoted { origin: Origin, flag: String },
    /// A setting is given both as a flag and in the environment.
    Shadowed { origin: Origin, flag: String, variable: Origin },
}

#[derive(Debug)]
pub struct Config {
    pub file: PathBuf,
    /// Whether the settings come from etcd's YAML, for which it has slightly other rules.
    pub is_yaml: bool,
    pub objections: Vec<Objection>,
    pub probes: Vec<Probe>,
    /// The tag of a pod's image, which usually names the etcd release.
    pub image_tag: Option<String>,
    /// The names of the variables in etcd's environment.
    pub exported: std::collections::BTreeSet<String>,
    settings: BTreeMap<String, Setting>,
    paths: PathMap,
}

impl Config {
    /// Reads `file` and whatever it includes.
    ///
    /// Paths in it are looked up under `root`. Without one, a file in a copied or mounted tree, such as
    /// `/mnt/etc/etcd/etcd.conf`, refers to that tree if the tree has a place for the data directory.
    pub fn load(file: &Path, root: Option<&Path>) -> Result<Self, ConfigError> {
        let text = text::read(file)?;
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
        match text::syntax(text) {
            Syntax::Unit => systemd::read(file, text, &mut launch)?,
            Syntax::Yaml if pod::is_manifest(file, text)? => pod::read(file, text, &mut launch)?,
            Syntax::Yaml => {
                (launch.flags, launch.is_yaml) = (yaml::settings(file, text, &mut launch.objections)?, true)
            }
            Syntax::Shell => script::read_file(file, text, &mut launch)?,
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

    pub fn is_on(&self, flag: &str) -> bool {
        self.get(flag).and_then(Setting::as_bool).unwrap_or(false)
    }

    /// The settings that etcd reads as booleans.
    pub fn switches(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.settings.iter().map(|(flag, setting)| (flag.as_str(), setting)).filter(|(flag, _)| launch::is_switch(flag))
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

    /// Resolves host names as the machine that this configuration belongs to would.
    pub fn resolver(&self) -> Resolver {
        Resolver::for_root(self.paths.root())
    }
}
