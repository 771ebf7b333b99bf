//! A file of variables as systemd's `EnvironmentFile=` reads it: nothing is filled in, and a comment needs a line of its own.

use std::path::Path;

use crate::config::environment::Environment;
use crate::config::file::BYTE_ORDER_MARK;
use crate::config::launch::Launch;
use crate::config::shell::starts_with_a_setting;
use crate::config::value::{Value, Word, is_name, is_name_char};
use crate::config::{ConfigError, Loss, Origin};

/// A line that is no comment.
pub(in crate::config) struct Line {
    /// What stands before the `=`, or the whole line.
    key: String,
    value: Option<String>,
    origin: Origin,
    follows_continued_comment: bool,
}

impl Line {
    /// Whether it can be meant for systemd: an assignment, or a heading such as `[member]`, which systemd skips.
    pub fn is_plain(&self) -> bool {
        let key = self.key.trim_start_matches(BYTE_ORDER_MARK);
        let is_heading = key.starts_with('[') && key.ends_with(']') && !key.contains(' ');
        let is_marked_comment = key.len() < self.key.len() && (key.is_empty() || key.starts_with(['#', ';']));
        is_heading || is_marked_comment || (is_name(key) && self.value.is_some())
    }
}

pub(in crate::config) fn parse(file: &Path, text: &str) -> Result<Vec<Line>, ConfigError> {
    let mut reader = Reader { file, rest: text, line: 1 };
    let (mut lines, mut continued_comment) = (Vec::new(), None);
    loop {
        reader.take_while(|c| matches!(c, ' ' | '\t' | '\r' | '\n'));
        let origin = reader.here();
        if reader.rest.is_empty() {
            return Ok(lines);
        }
        if reader.rest.starts_with(['#', ';']) {
            let comment = reader.take_while(|c| !is_line_end(c));
            continued_comment = (comment.ends_with('\\') && reader.rest.starts_with('\n')).then_some(origin.line + 1);
            continue;
        }
        let key = reader.take_while(|c| c != '=' && !is_line_end(c)).trim_end_matches([' ', '\t']).to_owned();
        let value = if reader.take_if('=') { Some(reader.value()?) } else { None };
        lines.push(Line { key, value, follows_continued_comment: continued_comment == Some(origin.line), origin });
    }
}

/// Sets the variables, and remarks on each setting that systemd skips.
pub(in crate::config) fn apply(lines: Vec<Line>, environment: &mut Environment, launch: &mut Launch) {
    for Line { key, value, origin, follows_continued_comment } in lines {
        if let Some(value) = value.filter(|_| is_name(&key)) {
            if follows_continued_comment {
                launch.lose_variable(&origin, &key, Loss::AfterComment);
            }
            environment.set_exported(&key, Word { value: Value::known(&value), origin });
        } else if let Some(name) = key.strip_prefix(BYTE_ORDER_MARK) {
            launch.lose_variable(&origin, name, Loss::ByteOrderMark);
        } else if let Some(name) = key.strip_prefix("export") {
            launch.lose_variable(&origin, name.trim_start(), Loss::Export);
        } else if let Some(name) = key.split(|c| !is_name_char(c)).find(|word| word.starts_with("ETCD_")) {
            launch.lose_variable(&origin, name, Loss::NoAssignment);
        }
    }
}

fn is_line_end(c: char) -> bool {
    matches!(c, '\n' | '\r')
}

struct Reader<'a> {
    file: &'a Path,
    rest: &'a str,
    line: usize,
}

impl<'a> Reader<'a> {
    /// Quotes count only at the start and after other quotes, and the blanks around them are dropped.
    fn value(&mut self) -> Result<String, ConfigError> {
        let mut value = String::new();
        loop {
            self.take_while(|c| matches!(c, ' ' | '\t'));
            match self.rest.chars().next() {
                Some(quote @ ('"' | '\'')) => self.quoted(quote, &mut value)?,
                _ => break,
            }
        }
        let mut length_without_blanks = value.len();
        while !self.rest.starts_with(is_line_end)
            && let Some(next) = self.take()
        {
            match next {
                '\\' => value.extend(self.take().filter(|escaped| !is_line_end(*escaped))),
                _ => value.push(next),
            }
            if !matches!(next, ' ' | '\t') {
                length_without_blanks = value.len();
            }
        }
        value.truncate(length_without_blanks);
        Ok(value)
    }

    fn quoted(&mut self, quote: char, value: &mut String) -> Result<(), ConfigError> {
        let opened = self.here();
        self.take();
        loop {
            match self.take().ok_or_else(|| opened.unclosed(quote))? {
                next if next == quote => return Ok(()),
                '\n' if starts_with_a_setting(self.rest) => return Err(opened.unclosed(quote)),
                '\\' if quote == '"' && self.take_if('\n') => {}
                '\\' if quote == '"' && self.rest.starts_with(['"', '\\', '`', '$']) => value.extend(self.take()),
                next => value.push(next),
            }
        }
    }

    fn here(&self) -> Origin {
        Origin::new(self.file, self.line)
    }

    fn take_while(&mut self, holds: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        while self.rest.starts_with(&holds) {
            self.take();
        }
        start.strip_suffix(self.rest).unwrap_or(start)
    }

    fn take_if(&mut self, wanted: char) -> bool {
        self.rest.starts_with(wanted) && self.take().is_some()
    }

    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next()?;
        self.rest = chars.as_str();
        self.line += usize::from(next == '\n');
        Some(next)
    }
}
