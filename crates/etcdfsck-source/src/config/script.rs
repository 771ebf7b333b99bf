//! Follows an environment file or a start script as far as the command that starts etcd.

use std::path::Path;

use super::launch::Launch;
use super::shell::{Lexer, Word, is_name};
use super::{ConfigError, Origin, Setting};

const KEYWORDS: [&str; 6] = ["then", "else", "do", "{", "readonly", "local"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Programs that only go on to run the rest of their command line.
const WRAPPERS: [&str; 10] = ["exec", "env", "nice", "ionice", "nohup", "sudo", "taskset", "chrt", "tini", "dumb-init"];

/// Reads the file that the user named: either a script that starts etcd, or a list of variables or flags.
pub(super) fn read_file(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    let not_understood = run(file, text, 1, launch)?;
    if launch.started {
        return Ok(());
    }
    if let Some(origin) = not_understood.filter(|_| !text.starts_with("#!")) {
        return Err(origin.error("expected NAME=value, a --flag or a comment"));
    }
    launch.export_all();
    // Debian's unit passes this variable as arguments.
    if let Some(Setting { value, origin }) = launch.variable("DAEMON_ARGS").cloned() {
        let arguments = Lexer::new(&origin.file, &value, origin.line).command(&|_| None)?;
        launch.add_arguments(&origin.file, &arguments.unwrap_or_default());
    }
    Ok(())
}

/// Reads a unit's `EnvironmentFile`. systemd skips the lines that it does not understand.
pub(super) fn read_environment(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    run(file, text, 1, launch)?;
    launch.export_all();
    Ok(())
}

/// Returns the first line that is neither an assignment nor part of starting etcd.
fn run(file: &Path, text: &str, first_line: usize, launch: &mut Launch) -> Result<Option<Origin>, ConfigError> {
    let mut lexer = Lexer::new(file, text, first_line);
    let mut not_understood = None;
    while !launch.started
        && let Some(words) = lexer.command(&|name| launch.variable(name).map(|variable| variable.value.clone()))?
    {
        if !command(file, &words, launch)? && not_understood.is_none() {
            not_understood = words.first().map(|word| Origin::new(file, word.line));
        }
    }
    Ok(not_understood)
}

/// Takes note of one command, and returns whether it was understood.
pub(super) fn command(file: &Path, words: &[Word], launch: &mut Launch) -> Result<bool, ConfigError> {
    let keywords = words.iter().take_while(|word| KEYWORDS.contains(&word.text.as_str())).count();
    let words = words.get(keywords..).unwrap_or_default();
    let [first, rest @ ..] = words else { return Ok(true) };
    let origin = Origin::new(file, first.line);
    match first.text.as_str() {
        "export" | "declare" => assign(file, rest, true, launch),
        "unset" => rest.iter().for_each(|name| launch.unset(&name.text)),
        "set" => launch.exports_by_default |= rest.iter().any(|word| sets_allexport(&word.text)),
        "." | "source" => {
            // What a script sources may be in its image, or optional; then its variables stay unknown.
            if let Some((path, text)) =
                rest.first().map(|path| launch.include(&path.text, &origin)).transpose()?.flatten()
            {
                run(&path, &text, 1, launch)?;
            }
        }
        heading if heading.starts_with('[') && heading.ends_with(']') => {}
        flag if flag.starts_with("--") => launch.add_arguments(file, words),
        _ => return program(file, words, launch),
    }
    Ok(true)
}

fn sets_allexport(option: &str) -> bool {
    option == "allexport" || (option.starts_with('-') && option.contains('a'))
}

fn program(file: &Path, words: &[Word], launch: &mut Launch) -> Result<bool, ConfigError> {
    let assignments = words.iter().take_while(|word| split_assignment(&word.text).is_some()).count();
    let is_wrapped = words.get(assignments).is_some_and(|word| WRAPPERS.contains(&base_name(word)));
    let mut candidates = words.iter().enumerate().skip(assignments).take(if is_wrapped { usize::MAX } else { 1 });
    let is_user = |at: usize| at.checked_sub(1).and_then(|at| words.get(at)).is_some_and(|word| word.text == "-u");
    // In an unquoted `ARGS=--data-dir /var/lib/etcd`, the path is no program.
    let is_flag_list =
        words.first().and_then(|word| split_assignment(&word.text)).is_some_and(|(_, value)| value.starts_with('-'));
    let found = candidates
        .find(|&(at, word)| (is_etcd(word) && !is_user(at)) || SHELLS.contains(&base_name(word)))
        .filter(|_| !is_flag_list);

    let Some((prefix, [program, arguments @ ..])) = found.and_then(|(at, _)| words.split_at_checked(at)) else {
        let is_spaced = matches!(words, [name, equals, ..] if is_name(&name.text) && equals.text.starts_with('='));
        if assignments > 0 || is_spaced {
            assign(file, words, false, launch);
        }
        return Ok(assignments > 0 || is_spaced);
    };
    for word in prefix.iter().filter(|word| split_assignment(&word.text).is_some()) {
        assign(file, std::slice::from_ref(word), true, launch);
    }
    if is_etcd(program) {
        launch.add_arguments(file, arguments);
        launch.started = true;
    } else if let Some(script) = shell_script(arguments) {
        launch.descend(&Origin::new(file, script.line))?;
        run(file, &script.text, script.line, launch)?;
    }
    Ok(launch.started)
}

/// The text after a shell's `-c`, which may be joined with other options as in `-ec`.
pub(super) fn shell_script(arguments: &[Word]) -> Option<&Word> {
    let is_c = |word: &&Word| word.text.starts_with('-') && !word.text.starts_with("--") && word.text.contains('c');
    arguments.iter().skip_while(|word| !is_c(word)).nth(1)
}

/// Reads `NAME=value`. As in systemd's files, spaces may stand around the `=` and inside an unquoted value.
fn assign(file: &Path, words: &[Word], export: bool, launch: &mut Launch) {
    let starts_another =
        |word: &Word| split_assignment(&word.text).is_some_and(|(name, _)| !name.contains(char::is_lowercase));
    let options = words.iter().take_while(|word| word.text.starts_with('-')).count();
    let words = words.get(options..).unwrap_or_default();
    for group in words.chunk_by(|_, next| !starts_another(next)) {
        let text = group.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        match (text.split_once('='), group.first()) {
            (Some((name, value)), Some(first)) => {
                let setting = Setting { value: value.trim().to_owned(), origin: Origin::new(file, first.line) };
                launch.set(name.trim(), setting, export);
            }
            _ => group.iter().for_each(|name| launch.export(&name.text)),
        }
    }
}

pub(super) fn split_assignment(text: &str) -> Option<(&str, &str)> {
    text.split_once('=').filter(|(name, _)| is_name(name))
}

pub(super) fn base_name(word: &Word) -> &str {
    word.text.rsplit('/').next().unwrap_or_default()
}

/// Also `etcd2`, `etcd-3.5.16` and CoreOS's `etcd-wrapper`.
fn is_etcd(word: &Word) -> bool {
    let is_version = |suffix: &str| suffix.chars().all(|c| c.is_ascii_digit() || "-.v".contains(c));
    !word.text.contains([' ', '='])
        && base_name(word).strip_prefix("etcd").is_some_and(|suffix| is_version(suffix) || suffix == "-wrapper")
}
