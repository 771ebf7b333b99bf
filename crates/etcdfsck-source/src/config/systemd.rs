//! A systemd unit with its drop-ins and environment files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::launch::Launch;
use super::shell::Lexer;
use super::{ConfigError, Origin, Setting, script, text};

/// Where drop-ins are kept. Of two with one name, the later place wins.
const UNIT_PATH: [&str; 4] =
    ["lib/systemd/system", "usr/lib/systemd/system", "run/systemd/system", "etc/systemd/system"];

#[derive(Default)]
struct Service {
    environment: Vec<Setting>,
    environment_files: Vec<Setting>,
    exec_start: Vec<Setting>,
    working_directory: Vec<Setting>,
}

pub(super) fn read(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    let unit = file.file_name().unwrap_or_default().to_string_lossy();
    let mut service = Service::default();
    service.add(file, text, &unit)?;
    for drop_in in drop_ins(file, &unit, launch) {
        service.add(&drop_in, &text::read(&drop_in)?, &unit)?;
    }
    let working_dir = service.working_directory.last().map_or("/", |dir| dir.value.trim_start_matches('-'));
    launch.paths.working_dir = Some(working_dir.into());

    for Setting { value, origin } in &service.environment {
        for word in Lexer::new(&origin.file, value, origin.line).command(&|_| None)?.unwrap_or_default() {
            if let Some((name, value)) = script::split_assignment(&word.text) {
                launch.set(
                    name,
                    Setting { value: value.to_owned(), origin: Origin::new(&origin.file, word.line) },
                    true,
                );
            }
        }
    }
    // Files override `Environment=` wherever they stand in the unit.
    for Setting { value, origin } in &service.environment_files {
        match launch.include(value.trim_start_matches('-'), origin)? {
            Some((path, text)) => script::read_environment(&path, &text, launch)?,
            None if value.starts_with('-') => {}
            None => return Err(origin.error(format!("{value} does not exist, so systemd will not start the unit"))),
        }
    }
    // A drop-in read on its own has no command.
    let Some(Setting { value, origin }) = service.exec_start.last() else { return Ok(()) };
    let command = value.trim_start_matches(['-', '+', '!', ':']).replace("$$", "\\$");
    let lookup = |name: &str| launch.variable(name).map(|variable| variable.value.clone());
    let words = Lexer::new(&origin.file, &command, origin.line).command(&lookup)?.unwrap_or_default();
    script::command(&origin.file, &words, launch)?;
    if launch.started {
        Ok(())
    } else {
        Err(origin.error("ExecStart does not run etcd itself; give the script or environment file that it uses"))
    }
}

impl Service {
    fn add(&mut self, file: &Path, text: &str, unit: &str) -> Result<(), ConfigError> {
        let mut in_service = false;
        for (line, directive) in logical_lines(text) {
            let origin = Origin::new(file, line);
            if directive.starts_with('[') {
                in_service = directive == "[Service]";
            } else if directive.starts_with("--") {
                return Err(origin.error("this flag is not passed to etcd: the line before it lacks a final backslash"));
            } else if in_service {
                let (key, value) = directive.split_once('=').ok_or_else(|| origin.error("expected Name=value"))?;
                let values = match key.trim() {
                    "Environment" => &mut self.environment,
                    "EnvironmentFile" => &mut self.environment_files,
                    "ExecStart" => &mut self.exec_start,
                    "WorkingDirectory" => &mut self.working_directory,
                    _ => continue,
                };
                match value.trim_start_matches([' ', '\t']) {
                    "" => values.clear(),
                    value => values.push(Setting { value: fill_specifiers(value, unit), origin }),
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
    let mut continued = false;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let is_comment = line.starts_with(['#', ';']);
        let content = if is_comment { "" } else { line.trim_end_matches('\\') };
        match directives.last_mut() {
            Some((_, directive)) if continued => directive.extend([" \\\n", content]),
            _ if content.is_empty() => continue,
            _ => directives.push((number, content.to_owned())),
        }
        continued = is_comment || line.ends_with('\\');
    }
    directives
}

/// Fills in the specifiers that follow from the unit's name. Those that describe the host stay, and so are unknown.
fn fill_specifiers(value: &str, unit: &str) -> String {
    let name = unit.strip_suffix(".service").unwrap_or(unit);
    let (prefix, instance) = name.split_once('@').unwrap_or((name, ""));
    let filled = value.replace("%n", unit).replace("%N", name).replace("%p", prefix).replace("%S", "/var/lib");
    if instance.is_empty() { filled } else { filled.replace("%i", instance) }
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
    let entries = places.iter().filter_map(|place| place.join(format!("{unit}.d")).read_dir().ok()).flatten().flatten();
    let by_name: BTreeMap<_, _> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
    by_name.into_values().filter(|path| path.is_file() && path.extension().is_some_and(|end| end == "conf")).collect()
}
