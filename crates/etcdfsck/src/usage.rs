//! What the parser cannot do alone: a command line that does not parse, and flags whose order or neighbours matter.

use std::ffi::OsString;
use std::io::Write;

use clap::ValueEnum;
use clap::error::{ContextKind, ContextValue};
use etcdfsck_check::words::without_logins;

use crate::commands::Exit;
use crate::failure::Failure;
use crate::output::{Colour, Format, Output};

const WHERE_TO_START: &str = "\
etcdfsck checks and repairs etcd data directories, backups and clusters.

Start with a check. Checks only read.
  etcdfsck check                  is this host's etcd healthy? Will it start?
  etcdfsck check PATH             the same for a data directory or a backup;
                                  add --live if etcd is running on it
  etcdfsck check --cluster        do all members have the same values?
  etcdfsck audit FOLDER           which of these backups can be restored?

If a check finds damage, stop etcd. Then:
  etcdfsck repair DIR             shows a plan and any loss; changes nothing
  etcdfsck repair DIR --apply     applies the plan; `undo` reverses it

All commands:  etcdfsck --help
";

/// Says what is wrong, also as JSON if that was asked for. `--help` and `--version` end here too.
pub fn report(mut error: clap::Error) -> Exit {
    let words = words();
    if words.is_empty() {
        let _ = write!(std::io::stderr(), "{WHERE_TO_START}");
        return Exit::CouldNotRun;
    }
    last_value(words.iter().map(String::as_str), &["--color"]).unwrap_or(Colour::Auto).apply();
    hide_passwords(&mut error, &words);
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Fine;
    }
    let mut out = Output::new(last_format());
    let _ = out.failure(&Failure::usage(summary(&error)));
    let _ = out.flush();
    Exit::CouldNotRun
}

/// The parser's first paragraph as one line, without its tips and the synopsis.
fn summary(error: &clap::Error) -> String {
    let text = error.to_string();
    let text = text.strip_prefix("error: ").unwrap_or(&text);
    let lines: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ")
}

/// The command line, in which a `--color` without a value cannot take the next word for one.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let flags = arguments.iter().take_while(|word| *word != "--").count();
    for position in 0..flags {
        let next = arguments.get(position + 1).and_then(|word| word.to_str()).unwrap_or_default();
        if arguments[position] == "--color" && Colour::from_str(next, false).is_err() {
            arguments[position] = "--color=always".into();
        }
    }
    arguments
}

fn words() -> Vec<String> {
    arguments().iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The last format that is named. The parser stops at the first mistake, and keeps no order between two flags.
pub fn last_format() -> Format {
    let words = words();
    let words = words.iter().map(|word| if word == "--json" { "--format=json" } else { word });
    last_value(words, &["--format", "--write-out", "-w", "-o"]).unwrap_or(Format::Text)
}

fn last_value<'a, T: ValueEnum>(words: impl Iterator<Item = &'a str>, flags: &[&str]) -> Option<T> {
    let mut found = None;
    let mut words = words.take_while(|word| *word != "--").peekable();
    while let Some(word) = words.next() {
        let name = match flags.iter().find_map(|flag| word.strip_prefix(flag)) {
            Some("") => words.peek().copied().unwrap_or_default(),
            Some(joined) => joined.strip_prefix('=').unwrap_or(joined),
            None => continue,
        };
        found = T::from_str(name, false).ok().or(found);
    }
    found
}

/// The parser quotes the word that it stumbles over, which may be a misplaced password or a URL with one.
fn hide_passwords(error: &mut clap::Error, words: &[String]) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        let Some(ContextValue::String(quoted)) = error.get(kind) else { continue };
        let shown = if may_be_password(quoted, words) { "***".to_owned() } else { without_logins(quoted) };
        if shown != *quoted {
            error.insert(kind, ContextValue::String(shown));
            error.remove(ContextKind::Suggested);
        }
    }
}

fn may_be_password(quoted: &str, words: &[String]) -> bool {
    for (position, word) in words.iter().enumerate() {
        let candidate = match word.as_str() {
            // One that begins with a dash is taken for a flag.
            "--password" | "--dest-password" => words.get(position + 1),
            // As in `--user NAME PASSWORD`.
            "--user" | "--dest-user" => words.get(position + 2).filter(|next| !next.starts_with('-')),
            _ => None,
        };
        if !quoted.is_empty() && candidate.is_some_and(|candidate| candidate.starts_with(quoted)) {
            return true;
        }
    }
    false
}
