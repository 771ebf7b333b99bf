//! A systemd unit with its drop-ins and environment files.

pub(super) mod command_line;
pub(super) mod environment_file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::file::{self, BYTE_ORDER_MARK};
use super::launch::{Launch, Start};
use super::paths::{PathMap, WorkingDir};
use super::shell::Caller;
use super::value::Word;
use super::{ConfigError, Loss, Origin, RemarkKind, flags, program};

/// Where drop-ins are kept. Of two with one name, the later place wins.
pub(crate) const UNIT_PATH: [&str; 4] =
    ["lib/systemd/system", "usr/lib/systemd/system", "run/systemd/system", "etc/systemd/system"];

#[derive(Default)]
struct Service {
    environment: Vec<Word>,
    environment_files: Vec<Word>,
    unset_environment: Vec<Word>,
    exec_start_pre: Vec<Word>,
    exec_start: Vec<Word>,
    working_directory: Vec<Word>,
}

/// What the installed `etcd.service` starts, if `file` is one of its environment files. Such a file may leave anything to
/// the unit: Debian's is all comments. `None` too if the unit cannot be followed, as when it runs a container.
pub(super) fn unit_that_reads(file: &Path, root: &Path) -> Option<Launch> {
    let unit = UNIT_PATH.iter().rev().map(|place| root.join(place).join("etcd.service")).find(|unit| unit.exists())?;
    let mut launch = Launch::new(PathMap::new(root, &unit));
    read(&unit, &file::read_text(&unit).ok()?, &mut launch).ok()?;
    let file = file.canonicalize().ok()?;
    let is_read = launch.environment_files.iter().any(|path| path.canonicalize().is_ok_and(|path| path == file));
    is_read.then_some(launch)
}

pub(super) fn read(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    let unit = file.file_name().unwrap_or_default().to_string_lossy();
    let mut service = Service::default();
    service.add(file, text, &unit, launch)?;
    for drop_in in drop_ins(file, &unit, launch) {
        service.add(&drop_in, &file::read_text(&drop_in)?, &unit, launch)?;
    }
    launch.paths.working_dir = match service.working_directory.last() {
        Some(dir) if !dir.value.is_known() || dir.text().contains('~') => WorkingDir::Unknown,
        Some(dir) => WorkingDir::At(dir.text().trim_start_matches('-').into()),
        None => WorkingDir::At("/".into()),
    };

    let mut environment = Environment::default();
    for line in &service.environment {
        for word in command_line::split(line)? {
            match word.value.as_assignment() {
                Some((name, value)) => environment.set_exported(&name, word.with(value)),
                None => launch.lose_variable(&word.origin, &word.text(), Loss::NoAssignment),
            }
        }
    }
    // Files override `Environment=` wherever they stand in the unit.
    let mut lacks_a_file = false;
    for named in &service.environment_files {
        lacks_a_file |= !read_environment_files(named, &mut environment, launch)?;
    }
    for line in &service.unset_environment {
        for name in command_line::split(line)? {
            environment.remove(&name.text());
        }
    }

    match service.exec_start.as_slice() {
        // A drop-in read on its own has no command.
        [] if environment.iter().any(|(name, ..)| flags::of_variable(name).is_some()) => {
            launch.starts.push(Start { arguments: Vec::new(), environment });
            Ok(())
        }
        [] => Ok(()),
        [command] => {
            // An earlier command may write the missing file.
            let is_complete = !launch.has_unread_parts() && (!lacks_a_file || service.exec_start_pre.is_empty());
            start(command, environment, is_complete, launch)
        }
        [_, second, ..] => Err(second
            .origin
            .error("systemd will not start a unit with two ExecStart= lines; put an empty ExecStart= before this one")),
    }
}

fn start(command: &Word, environment: Environment, is_complete: bool, launch: &mut Launch) -> Result<(), ConfigError> {
    let prefixes: String = command.text().chars().take_while(|c| "-+!:@".contains(*c)).collect();
    let mut command = command.clone();
    command.value.0.drain(..prefixes.len());
    let mut words = command_line::split(&command)?;
    // After `@`, the second word is only the name that the program runs under.
    if prefixes.contains('@') && words.len() > 1 {
        words.remove(1);
    }
    if !prefixes.contains(':') {
        words = command_line::expand(&words, &environment, is_complete, launch)?;
    }
    program::run(&words, environment, Caller::MANAGER, launch)?;
    if launch.starts.is_empty() {
        return Err(command
            .origin
            .error("ExecStart does not run etcd itself; give the script or environment file that it uses"));
    }
    Ok(())
}

/// Reads the files of one `EnvironmentFile=`, and returns whether there were any.
fn read_environment_files(
    named: &Word,
    environment: &mut Environment,
    launch: &mut Launch,
) -> Result<bool, ConfigError> {
    let (written, origin) = (named.text(), &named.origin);
    let pattern = written.strip_prefix('-').unwrap_or(&written);
    if !named.value.is_known() {
        launch.spend(environment.size(), origin)?;
        environment.doubt_everything();
        launch.remark(origin, RemarkKind::Unread);
        return Ok(false);
    }
    if !pattern.starts_with('/') || pattern.contains(" #") {
        return Err(
            origin.error("systemd skips this file: the path must be absolute, without quotes and without a comment")
        );
    }
    let root = glob::Pattern::escape(launch.paths.root().to_string_lossy().trim_end_matches('/'));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // To systemd, two stars are as good as one.
    let matching = glob::glob_with(&format!("{root}{}", pattern.replace("**", "*")), options);
    let mut is_found = false;
    for path in matching.map_err(|error| origin.error(error.msg))? {
        let path =
            path.map_err(|error| ConfigError::Unreadable { path: error.path().to_owned(), cause: error.into() })?;
        let text = file::read_text(&path)?;
        launch.spend(text.len().max(1000), origin)?;
        environment_file::apply(environment_file::parse(&path, &text)?, environment, launch);
        launch.environment_files.push(path);
        is_found = true;
    }
    if !is_found && !written.starts_with('-') {
        return Err(origin.error(format!("{written} does not exist, so systemd will not start the unit")));
    }
    Ok(is_found)
}

impl Service {
    fn add(&mut self, file: &Path, text: &str, unit: &str, launch: &mut Launch) -> Result<(), ConfigError> {
        let mut in_service = false;
        for (line, directive) in logical_lines(text) {
            let origin = Origin::new(file, line);
            if directive.starts_with('[') {
                in_service = directive == "[Service]";
                continue;
            }
            if directive.starts_with("--") {
                return Err(origin.error("this flag is not passed to etcd: the line before it must end in a backslash, with no space after it"));
            }
            let Some((key, value)) = directive.split_once('=').filter(|_| in_service) else { continue };
            let values = match key.trim() {
                "Environment" => &mut self.environment,
                "EnvironmentFile" => &mut self.environment_files,
                "UnsetEnvironment" => &mut self.unset_environment,
                "ExecStartPre" => &mut self.exec_start_pre,
                "ExecStart" => &mut self.exec_start,
                "WorkingDirectory" => &mut self.working_directory,
                other => {
                    launch.lose_variable(&origin, other, Loss::NoAssignment);
                    continue;
                }
            };
            match value.trim() {
                "" => values.clear(),
                trimmed => {
                    let skipped = value.strip_suffix(value.trim_start()).unwrap_or_default().matches('\n').count();
                    values.push(command_line::fill_specifiers(trimmed, unit, Origin::new(file, line + skipped)));
                }
            }
        }
        Ok(())
    }
}

/// Each directive with the number of its first line. Continued lines keep their breaks, so that words keep their
/// line numbers.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut directives: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        let is_comment = line.trim_start().starts_with(['#', ';']);
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        let goes_on = backslashes % 2 == 1;
        let content = match line.strip_suffix('\\') {
            _ if is_comment => "",
            Some(content) if goes_on => content,
            _ => line,
        };
        match directives.last_mut() {
            Some((_, directive)) if is_continued => directive.extend(["\n", content]),
            _ if content.trim().is_empty() => continue,
            _ => directives.push((number, content.trim().to_owned())),
        }
        is_continued = is_comment || goes_on;
    }
    directives
}

fn drop_ins(file: &Path, unit: &str, launch: &Launch) -> Vec<PathBuf> {
    let beside = file.parent().map(Path::to_owned).unwrap_or_default();
    // A unit copied elsewhere must not pick up this machine's drop-ins.
    let is_installed = std::path::absolute(&beside).is_ok_and(|dir| UNIT_PATH.iter().any(|place| dir.ends_with(place)));
    let places = if is_installed {
        UNIT_PATH.map(|place| launch.paths.under_root(Path::new(place))).to_vec()
    } else {
        vec![beside]
    };
    let template = unit.split_once('@').map(|(prefix, _)| format!("{prefix}@.service"));
    let mut by_name = BTreeMap::new();
    for place in places {
        for name in template.as_deref().into_iter().chain([unit]) {
            let entries = place.join(format!("{name}.d")).read_dir().into_iter().flatten().flatten();
            by_name.extend(entries.map(|entry| (entry.file_name(), entry.path())));
        }
    }
    by_name.into_values().filter(|path| path.is_file() && path.extension().is_some_and(|end| end == "conf")).collect()
}
