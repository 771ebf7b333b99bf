//! A command line that does not parse.

use std::io::Write;

use clap::ValueEnum;
use clap::error::{ContextKind, ContextValue};
use etcdfsck_check::words::without_logins;

use crate::commands::Exit;
use crate::failure::Failure;
use crate::output::{Format, Output};

/// Says what is wrong, also as JSON if that was asked for. `--help` and `--version` end here too.
pub fn report(mut error: clap::Error) -> Exit {
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    hide_passwords(&mut error, &words);
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Fine;
    }
    let mut out = Output::new(format_in(&words));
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

/// The last format that is named. The parser stops at the first mistake, so it cannot tell.
fn format_in(words: &[String]) -> Format {
    let mut format = Format::Text;
    let mut words = words.iter().map(String::as_str).take_while(|word| *word != "--").peekable();
    while let Some(word) = words.next() {
        let name = match word {
            "--format" | "--write-out" | "-w" => words.peek().copied(),
            _ => ["--format=", "--write-out=", "-w=", "-w"].iter().find_map(|flag| word.strip_prefix(flag)),
        };
        if let Some(name) = name {
            format = Format::from_str(name, false).unwrap_or(format);
        }
    }
    format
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
