//! A file that is neither a unit nor YAML: a start script, or a list of variables or flags that something else reads.

use std::path::Path;

use super::environment::Environment;
use super::file::BYTE_ORDER_MARK;
use super::launch::{Launch, Start};
use super::shell::{self, Caller, Outcome};
use super::systemd::{command_line, environment_file};
use super::value::Word;
use super::{ConfigError, Origin, RemarkKind, flags};

/// Debian's unit passes this variable as arguments.
const ARGUMENTS: &str = "DAEMON_ARGS";

/// A list of nothing but assignments is read as systemd does, and anything else as a shell does.
pub(super) fn read(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    let mut as_script = Launch::new(launch.paths.clone());
    let outcome = shell::run(text, &Origin::new(file, 1), &[], Environment::default(), Caller::UNKNOWN, &mut as_script);
    let is_script = text.trim_start_matches(BYTE_ORDER_MARK).starts_with("#!");
    if !is_script && as_script.starts.is_empty() {
        let lines = environment_file::parse(file, text).ok();
        if let Some(lines) = lines.filter(|lines| lines.iter().all(|line| line.is_plain())) {
            let mut environment = Environment::default();
            environment_file::apply(lines, &mut environment, launch);
            if let Ok(outcome) = &outcome {
                compare_readers(&mut environment, &outcome.environment, launch);
            }
            start_from_list(environment, Vec::new(), launch)?;
            return if launch.starts.is_empty() { outcome.map(drop) } else { Ok(()) };
        }
    }

    *launch = as_script;
    let Outcome { mut environment, flags, first_program } = outcome?;
    if !launch.starts.is_empty() {
        return Ok(());
    }
    if let Some(origin) = first_program.filter(|_| !is_script) {
        return Err(origin.error("expected NAME=value, a --flag or a comment"));
    }
    environment.export_everything();
    start_from_list(environment, flags, launch)
}

/// Remarks on the first setting that would be another if a shell read the file.
fn compare_readers(by_systemd: &mut Environment, by_shell: &Environment, launch: &mut Launch) {
    let mut left_to_start = Vec::new();
    for (name, word, _) in by_systemd.iter() {
        let Some(flag) = flags::of_variable(name) else { continue };
        let other = by_shell.get(name);
        if other.is_some_and(|other| other.text() == word.text() && other.value.is_known()) {
            continue;
        }
        launch.remark(&word.origin, RemarkKind::ReadersDiffer { flag });
        // It may be a template, or be sourced where that variable is set.
        if let Some(other) = other.filter(|other| !other.value.is_known()) {
            left_to_start.push((name.to_owned(), other.clone()));
        }
    }
    for (name, word) in left_to_start {
        by_systemd.set_exported(&name, word);
    }
}

fn start_from_list(environment: Environment, mut arguments: Vec<Word>, launch: &mut Launch) -> Result<(), ConfigError> {
    if let Some(more) = environment.get(ARGUMENTS) {
        arguments.extend(command_line::split(more)?);
    }
    if !arguments.is_empty() || environment.iter().any(|(name, ..)| flags::of_variable(name).is_some()) {
        launch.starts.push(Start { arguments, environment });
    }
    Ok(())
}
