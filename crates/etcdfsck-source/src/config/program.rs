//! Follows one command line through its wrappers to etcd, or to a shell.

use std::path::Path;

use super::environment::Environment;
use super::launch::{Launch, Start};
use super::paths::Located;
use super::shell::{self, Caller};
use super::value::Word;
use super::{ConfigError, Origin, RemarkKind, file};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Programs that only go on to run the rest of their command line.
const WRAPPERS: [&str; 16] = [
    "chrt",
    "dumb-init",
    "env",
    "exec",
    "gosu",
    "ionice",
    "nice",
    "nohup",
    "numactl",
    "setpriv",
    "setsid",
    "stdbuf",
    "su-exec",
    "sudo",
    "taskset",
    "tini",
];
/// With one of these, the program does something other than run a member.
const OTHER_JOBS: [&str; 7] = ["--version", "-version", "--help", "-help", "-h", "gateway", "grpc-proxy"];

/// Adds to `launch` the starts of etcd that `words` lead to.
pub(super) fn run(
    words: &[Word],
    mut environment: Environment,
    caller: Caller,
    launch: &mut Launch,
) -> Result<(), ConfigError> {
    let Some((wrappers, [program, arguments @ ..])) = words.split_at_checked(program_position(words)) else {
        return Ok(());
    };
    apply_wrappers(wrappers, &mut environment, launch)?;
    if is_etcd(program) {
        if runs_member(arguments) {
            // Each argument is looked up among all flags.
            launch.spend(arguments.len().saturating_mul(200), &program.origin)?;
            launch.starts.push(Start { arguments: arguments.to_vec(), environment });
        }
        return Ok(());
    }
    if !is_shell(program) {
        // Most of the commands in a script are not worth reading.
        let is_followed = caller.is_outermost() || wrappers.first().is_some_and(|first| first.text() == "exec");
        return if is_followed && is_script(program, launch) {
            run_file(program, arguments, environment, caller, launch)
        } else {
            Ok(())
        };
    }
    match after_dash_c(arguments) {
        Some([script, rest @ ..]) => {
            let arguments = rest.get(1..).unwrap_or_default();
            shell::run(&script.value.as_script(), &script.origin, arguments, environment, caller, launch).map(drop)
        }
        _ => match arguments.iter().position(|word| !word.text().starts_with('-')).and_then(|at| arguments.get(at..)) {
            Some([script, arguments @ ..]) if script.value.is_known() => {
                run_file(script, arguments, environment, caller, launch)
            }
            _ => Ok(()),
        },
    }
}

fn run_file(
    path: &Word,
    arguments: &[Word],
    environment: Environment,
    caller: Caller,
    launch: &mut Launch,
) -> Result<(), ConfigError> {
    if let Some((path, text)) = launch.include(Path::new(&path.text()), &path.origin)? {
        shell::run(&text, &Origin::new(&path, 1), arguments, environment, caller, launch)?;
    }
    Ok(())
}

fn program_position(words: &[Word]) -> usize {
    let is_wrapper = |word: &Word| WRAPPERS.contains(&word.base_name().as_str());
    if !words.first().is_some_and(is_wrapper) {
        return 0;
    }
    let mut previous = String::new();
    for (at, word) in words.iter().enumerate() {
        // The user is often called etcd too.
        let is_user = ["-u", "-g", "--user", "--reuid", "--regid", "gosu", "su-exec"].contains(&previous.as_str());
        if !is_user && word.value.as_assignment().is_none() && (is_etcd(word) || is_shell(word)) {
            return at;
        }
        previous = word.base_name();
    }
    words.iter().take_while(|word| is_wrapper(word)).count()
}

fn apply_wrappers(words: &[Word], environment: &mut Environment, launch: &mut Launch) -> Result<(), ConfigError> {
    let keeps_environment = words.iter().any(|word| word.text() == "-E" || word.text().starts_with("--preserve-env"));
    let (mut wrapper, mut previous) = (String::new(), String::new());
    for word in words {
        let text = word.text();
        if let Some((name, value)) = word.value.as_assignment() {
            environment.set_exported(&name, word.with(value));
        } else if WRAPPERS.contains(&word.base_name().as_str()) {
            wrapper = word.base_name();
            // What sudo passes on depends on its own configuration.
            if wrapper == "sudo" && !keeps_environment {
                launch.spend(environment.size(), &word.origin)?;
                environment.doubt_everything();
            }
        } else if wrapper == "env" && ["-i", "-", "--ignore-environment"].contains(&text.as_str()) {
            environment.clear();
        } else if wrapper == "env" && previous == "-u" {
            environment.remove(&text);
        } else if wrapper == "env" && !word.value.is_known() {
            launch.spend(environment.size(), &word.origin)?;
            environment.doubt_everything();
            launch.remark(&word.origin, RemarkKind::Unread);
        }
        previous = text;
    }
    Ok(())
}

/// What follows a shell's `-c`, which may be joined with other options as in `-ec`.
pub(super) fn after_dash_c(arguments: &[Word]) -> Option<&[Word]> {
    let is_c = |text: &str| text.starts_with('-') && !text.starts_with("--") && text.contains('c');
    let is_option = |text: &str| text.starts_with('-') || ["pipefail", "errexit", "nounset"].contains(&text);
    let options = arguments.iter().take_while(|word| is_option(&word.text())).count();
    let (options, rest) = arguments.split_at_checked(options)?;
    options.iter().any(|word| is_c(&word.text())).then_some(rest)
}

pub(super) fn is_shell(word: &Word) -> bool {
    SHELLS.contains(&word.base_name().as_str())
}

pub(super) fn runs_member(arguments: &[Word]) -> bool {
    !arguments.first().is_some_and(|first| OTHER_JOBS.contains(&first.text().as_str()))
}

/// Also `etcd2`, `etcd-3.5.16` and CoreOS's `etcd-wrapper`.
pub(super) fn is_etcd(word: &Word) -> bool {
    let is_version = |suffix: &str| suffix.chars().all(|c| c.is_ascii_digit() || "-.v".contains(c));
    let is_whole_command = word.value.0.iter().any(|letter| letter.is_separator());
    !is_whole_command
        && word.base_name().strip_prefix("etcd").is_some_and(|suffix| is_version(suffix) || suffix == "-wrapper")
}

fn is_script(program: &Word, launch: &Launch) -> bool {
    let Located::Host(path) = launch.paths.locate(Path::new(&program.text())) else { return false };
    let bytes = file::read_bytes(&path).unwrap_or_default();
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let first_line = String::from_utf8_lossy(first_line);
    first_line.contains("#!") && first_line.split(['/', ' ', '\r']).any(|word| SHELLS.contains(&word))
}
