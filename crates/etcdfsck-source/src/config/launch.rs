//! The ways in which a configuration starts etcd, and the settings that etcd makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::paths::{Located, PathMap, WorkingDir};
use super::value::{Doubt, Word};
use super::{
    Config, ConfigError, Loss, Objection, Origin, Probe, Remark, RemarkKind, Setting, Source, arguments, file, flags,
    yaml,
};

/// Files that include each other must come to an end.
const MAX_INCLUDES: usize = 32;
/// In letters copied. `A=$A$A`, repeated, would otherwise fill the memory, and nested functions take for ever.
const MAX_WORK: usize = 1 << 22;
/// A report shows fewer.
const MAX_COMPLAINTS: usize = 100;

/// One command that runs etcd.
pub(super) struct Start {
    pub arguments: Vec<Word>,
    pub environment: Environment,
}

/// What the readers have found so far.
pub(super) struct Launch {
    pub paths: PathMap,
    /// A script can have several, of which only one need run.
    pub starts: Vec<Start>,
    pub probes: Vec<Probe>,
    pub image_tag: Option<String>,
    /// What a unit has read through `EnvironmentFile=`.
    pub environment_files: Vec<PathBuf>,
    objections: Vec<Objection>,
    remarks: BTreeSet<Remark>,
    includes: usize,
    work: usize,
}

#[derive(Default)]
struct Settings {
    counting: BTreeMap<String, Setting>,
    overridden: Vec<(String, Setting)>,
    is_yaml: bool,
}

impl Launch {
    pub fn new(paths: PathMap) -> Self {
        Self {
            paths,
            starts: Vec::new(),
            probes: Vec::new(),
            image_tag: None,
            environment_files: Vec::new(),
            objections: Vec::new(),
            remarks: BTreeSet::new(),
            includes: 0,
            work: 0,
        }
    }

    pub fn object(&mut self, objection: Objection) {
        if self.objections.len() < MAX_COMPLAINTS && !self.objections.contains(&objection) {
            self.objections.push(objection);
        }
    }

    pub fn remark(&mut self, origin: &Origin, kind: RemarkKind) {
        let remark = Remark { origin: origin.clone(), kind };
        // One is enough of these.
        let is_repeated = matches!(remark.kind, RemarkKind::BrokenScript { .. } | RemarkKind::ReadersDiffer { .. })
            && self
                .remarks
                .iter()
                .any(|seen| std::mem::discriminant(&seen.kind) == std::mem::discriminant(&remark.kind));
        if !is_repeated && self.remarks.len() < MAX_COMPLAINTS {
            self.remarks.insert(remark);
        }
    }

    pub fn has_unread_parts(&self) -> bool {
        self.remarks.iter().any(|remark| remark.kind == RemarkKind::Unread)
    }

    /// Notes that a line which names the variable `name` has no effect, if that is one of etcd's.
    pub fn lose_variable(&mut self, origin: &Origin, name: &str, cause: Loss) {
        if let Some(flag) = flags::of_variable(name) {
            self.remark(origin, RemarkKind::Lost { flag, cause });
        }
    }

    pub fn spend(&mut self, work: usize, origin: &Origin) -> Result<(), ConfigError> {
        self.work = self.work.saturating_add(work);
        if self.work > MAX_WORK {
            Err(origin.error("variables and commands expand to more text than etcdfsck can handle"))
        } else {
            Ok(())
        }
    }

    /// Reads a file that the configuration names; `None` if it is not on this machine.
    pub fn include(&mut self, path: &Path, from: &Origin) -> Result<Option<(PathBuf, String)>, ConfigError> {
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            return Err(from.error("too many included files and scripts"));
        }
        match self.paths.locate(path) {
            Located::Host(path) if path.try_exists().unwrap_or(true) => {
                file::read_text(&path).map(|text| Some((path, text)))
            }
            _ => Ok(None),
        }
    }

    /// For etcd's YAML, named by the user.
    pub fn into_yaml_config(mut self, file: &Path, text: &str) -> Result<Config, ConfigError> {
        if !yaml::is_etcds(file, text)? {
            return Err(ConfigError::no_settings(file));
        }
        let counting = yaml::settings(file, text, &mut self)?;
        Ok(self.finish(file, Settings { counting, is_yaml: true, ..Settings::default() }))
    }

    pub fn into_config(mut self, file: &Path) -> Result<Config, ConfigError> {
        let starts = std::mem::take(&mut self.starts);
        if let Some(first) = starts.first() {
            let dir = &first.environment.working_dir;
            match dir {
                _ if starts.iter().any(|start| start.environment.working_dir != *dir) => {
                    self.paths.working_dir = WorkingDir::Unknown;
                }
                Some(dir) if dir.is_known() => self.paths.enter(Path::new(&dir.to_string())),
                Some(_) => self.paths.working_dir = WorkingDir::Unknown,
                None => {}
            }
        }
        let mut merged: Option<Settings> = None;
        for start in &starts {
            let settings = self.settings_of(start)?;
            merged = Some(match merged {
                Some(earlier) => earlier.either(settings),
                None => settings,
            });
        }
        let settings = merged.ok_or_else(|| ConfigError::no_settings(file))?;
        // A variable that is not passed on is no loss where the flag is given.
        self.remarks.retain(|remark| match &remark.kind {
            RemarkKind::Lost { flag, cause: Loss::NotExported } => !settings.counting.contains_key(flag),
            _ => true,
        });
        Ok(self.finish(file, settings))
    }

    fn settings_of(&mut self, start: &Start) -> Result<Settings, ConfigError> {
        let mut settings = Settings::default();
        for (flag, setting) in arguments::read(&start.arguments, self) {
            settings.overridden.extend(settings.counting.insert(flag.clone(), setting).map(|earlier| (flag, earlier)));
        }
        let variable = start.environment.get("ETCD_CONFIG_FILE").map(|word| word.setting(Source::Variable));
        let config_file = settings.counting.get("config-file").cloned().into_iter().chain(variable);
        match config_file.into_iter().find(|setting| !setting.value.is_empty()) {
            Some(config_file) => self.replace_by_file(&mut settings, &config_file)?,
            None => self.add_variables(&mut settings, &start.environment),
        }
        // To etcd an empty value is no value, but a flag must still parse.
        let (empty, given): (BTreeMap<_, _>, _) =
            settings.counting.into_iter().partition(|(_, setting)| setting.value.is_empty());
        settings.overridden.extend(empty.into_iter().filter(|(_, setting)| setting.source == Source::Flag));
        settings.counting = given;
        Ok(settings)
    }

    fn add_variables(&mut self, settings: &mut Settings, environment: &Environment) {
        for (name, word, _) in environment.iter() {
            let Some(flag) = flags::of_variable(name) else { continue };
            let variable = word.setting(Source::Variable);
            match settings.counting.get(&flag) {
                None => _ = settings.counting.insert(flag, variable),
                Some(given) if given.may_be_absent() || variable.may_be_absent() => {}
                Some(given) => {
                    self.object(Objection::Shadowed { origin: given.origin.clone(), flag, variable: variable.origin });
                }
            }
        }
    }

    /// Given a file, etcd ignores its environment, and its other flags once they have parsed.
    fn replace_by_file(&mut self, settings: &mut Settings, config_file: &Setting) -> Result<(), ConfigError> {
        let Setting { value, origin, .. } = config_file;
        if !config_file.is_known() {
            return Err(
                origin.error("the name of etcd's configuration file is known only when etcd starts; give that file")
            );
        }
        let missing = || origin.error(format!("the configuration file {value} cannot be found"));
        let (path, text) = self.include(Path::new(value), origin)?.ok_or_else(missing)?;
        let flags = std::mem::replace(&mut settings.counting, yaml::settings(&path, &text, self)?);
        settings.overridden.extend(flags);
        settings.is_yaml = true;
        Ok(())
    }

    fn finish(self, file: &Path, mut settings: Settings) -> Config {
        for (flag, setting) in &mut settings.counting {
            setting.mask_logins(flag);
        }
        for (flag, setting) in &mut settings.overridden {
            setting.mask_logins(flag);
        }
        let has_unread_parts = self.has_unread_parts();
        let Self { paths, probes, image_tag, objections, remarks, .. } = self;
        Config {
            file: file.to_owned(),
            is_yaml: settings.is_yaml,
            has_unread_parts: has_unread_parts && !settings.is_yaml,
            objections,
            remarks: remarks.into_iter().collect(),
            probes,
            image_tag,
            settings: settings.counting,
            overridden: settings.overridden,
            paths,
        }
    }
}

impl Settings {
    /// Of two starts, only what both have is known.
    fn either(mut self, mut other: Self) -> Self {
        for (flag, setting) in &mut self.counting {
            let theirs = other.counting.remove(flag).filter(|theirs| theirs.value == setting.value);
            setting.doubt = setting.doubt.max(theirs.map_or(Some(Doubt::Condition), |theirs| theirs.doubt));
        }
        for (flag, setting) in other.counting {
            self.counting.insert(flag, Setting { doubt: Some(Doubt::Condition), ..setting });
        }
        self.overridden.retain(|(flag, _)| other.overridden.iter().any(|(theirs, _)| theirs == flag));
        self.is_yaml |= other.is_yaml;
        self
    }
}
