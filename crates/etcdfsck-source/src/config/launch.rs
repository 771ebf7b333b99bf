//! The environment and arguments that etcd is started with, and the settings that it makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::paths::{Located, PathMap};
use super::shell::Word;
use super::{Config, ConfigError, Objection, Origin, Probe, Setting, text, yaml};

/// Files that include each other must come to an end.
const MAX_INCLUDES: usize = 32;

/// The boolean flags that people set. Go takes their value only after an `=`.
const SWITCHES: [&str; 14] = [
    "auto-tls",
    "client-cert-auth",
    "debug",
    "enable-grpc-gateway",
    "enable-pprof",
    "enable-v2",
    "experimental-initial-corrupt-check",
    "force-new-cluster",
    "initial-election-tick-advance",
    "peer-auto-tls",
    "peer-client-cert-auth",
    "pre-vote",
    "strict-reconfig-check",
    "unsafe-no-fsync",
];

pub(super) fn is_switch(flag: &str) -> bool {
    SWITCHES.contains(&flag)
}

pub(super) struct Launch {
    pub paths: PathMap,
    pub flags: BTreeMap<String, Setting>,
    pub probes: Vec<Probe>,
    pub image_tag: Option<String>,
    /// Whether the command that runs etcd has been found.
    pub started: bool,
    pub is_yaml: bool,
    pub exports_by_default: bool,
    variables: BTreeMap<String, Setting>,
    exported: BTreeSet<String>,
    pub objections: Vec<Objection>,
    includes: usize,
}

impl Launch {
    pub fn new(paths: PathMap) -> Self {
        Self {
            paths,
            flags: BTreeMap::new(),
            probes: Vec::new(),
            image_tag: None,
            started: false,
            is_yaml: false,
            exports_by_default: false,
            variables: BTreeMap::new(),
            exported: BTreeSet::new(),
            objections: Vec::new(),
            includes: 0,
        }
    }

    pub fn variable(&self, name: &str) -> Option<&Setting> {
        self.variables.get(name)
    }

    pub fn set(&mut self, name: &str, setting: Setting, export: bool) {
        self.variables.insert(name.to_owned(), setting);
        if export || self.exports_by_default {
            self.export(name);
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.variables.remove(name);
    }

    pub fn export(&mut self, name: &str) {
        self.exported.insert(name.to_owned());
    }

    pub fn export_all(&mut self) {
        self.exported.extend(self.variables.keys().cloned());
    }

    /// Counts one more nested script or file.
    pub fn descend(&mut self, from: &Origin) -> Result<(), ConfigError> {
        self.includes += 1;
        if self.includes > MAX_INCLUDES { Err(from.error("too many included files and scripts")) } else { Ok(()) }
    }

    /// Reads a file that the configuration names; `None` if it is not on this machine.
    pub fn include(&mut self, path: &str, from: &Origin) -> Result<Option<(PathBuf, String)>, ConfigError> {
        self.descend(from)?;
        match self.paths.locate(Path::new(path)) {
            Located::Host(path) if path.try_exists().unwrap_or(true) => {
                text::read(&path).map(|text| Some((path, text)))
            }
            _ => Ok(None),
        }
    }

    /// Reads arguments as Go's `flag` package does.
    pub fn add_arguments(&mut self, file: &Path, words: &[Word]) {
        let is_redirection = |word: &Word| word.text.trim_start_matches(char::is_numeric).starts_with(['<', '>']);
        let mut words = words.iter().take_while(|word| !is_redirection(word)).peekable();
        let mut previous = None;
        while let Some(word) = words.next() {
            let origin = Origin::new(file, word.line);
            let Some(argument) = word.text.strip_prefix("--").or_else(|| word.text.strip_prefix('-')) else {
                if !word.text.starts_with(['$', '`']) {
                    self.objections.push(Objection::StrayArgument { origin, after: previous.take() });
                }
                continue;
            };
            let (flag, value) = match argument.split_once(['=', ' ']) {
                Some(split) => split,
                None if is_switch(argument) => (argument, "true"),
                None => {
                    let is_value = |next: &&Word| !next.text.starts_with('-') || next.text.parse::<i64>().is_ok();
                    (argument, words.next_if(is_value).map_or("true", |next| &next.text))
                }
            };
            if argument.strip_prefix(flag).is_some_and(|rest| rest.starts_with(' ')) {
                self.objections.push(Objection::JoinedArgument { origin: origin.clone(), flag: flag.to_owned() });
            }
            self.flags.insert(flag.to_owned(), Setting { value: value.to_owned(), origin });
            previous = Some(flag.to_owned());
        }
    }

    pub fn into_config(mut self, file: &Path) -> Result<Config, ConfigError> {
        let mut settings = std::mem::take(&mut self.flags);
        for (name, variable) in self.variables.iter().filter(|(name, _)| self.exported.contains(*name)) {
            let Some(flag) = name.strip_prefix("ETCD_").map(|name| name.to_lowercase().replace('_', "-")) else {
                continue;
            };
            match settings.get(&flag) {
                Some(given) => self.objections.push(Objection::Shadowed {
                    origin: given.origin.clone(),
                    flag,
                    variable: variable.origin.clone(),
                }),
                None => _ = settings.insert(flag, variable.clone()),
            }
        }
        if settings.is_empty() && !self.started {
            return Err(ConfigError::NotEtcd { path: file.to_owned(), problem: "holds no etcd settings" });
        }
        settings.retain(|_, setting| !setting.value.is_empty());

        // Given a file, etcd ignores its other flags and its environment.
        if let Some(Setting { value, origin }) = settings.remove("config-file") {
            let missing = || origin.error(format!("the configuration file {value} cannot be found"));
            let (path, text) = self.include(&value, &origin)?.ok_or_else(missing)?;
            (settings, self.is_yaml) = (yaml::settings(&path, &text, &mut self.objections)?, true);
            self.objections.retain(|objection| !matches!(objection, Objection::Shadowed { .. }));
        }
        let Self { paths, probes, image_tag, objections, is_yaml, .. } = self;
        Ok(Config {
            file: file.to_owned(),
            is_yaml,
            objections,
            probes,
            image_tag,
            exported: self.exported,
            settings,
            paths,
        })
    }
}
