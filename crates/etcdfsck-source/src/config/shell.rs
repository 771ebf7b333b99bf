//! Splits shell text into commands and words, and fills in the variables that are known. Nothing is ever run:
//! `$(...)` and unknown variables stay in the word as they were written.

use std::path::Path;

use super::{ConfigError, Origin};

/// `A=$A$A`, repeated, would otherwise fill the memory.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(super) struct Word {
    pub text: String,
    pub line: usize,
}

pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Lexer<'a> {
    file: &'a Path,
    rest: &'a str,
    line: usize,
    expanded: usize,
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Lexer<'a> {
    pub fn new(file: &'a Path, text: &'a str, first_line: usize) -> Self {
        Self { file, rest: text, line: first_line, expanded: 0 }
    }

    /// The words of the next command, or `None` at the end of the text.
    pub fn command(&mut self, lookup: Lookup<'_>) -> Result<Option<Vec<Word>>, ConfigError> {
        let mut words = Vec::new();
        let mut starts_line = true;
        while let Some(next) = self.rest.chars().next() {
            match next {
                '#' => self.skip_line(),
                // A comment in systemd's files; no shell command starts like this.
                ';' if starts_line && words.is_empty() => self.skip_line(),
                '\n' | ';' | '&' | '|' => {
                    self.take();
                    if !words.is_empty() {
                        self.skip_here_document(&words);
                        break;
                    }
                    starts_line = next == '\n';
                }
                _ if next.is_whitespace() => _ = self.take(),
                '\\' if self.take_continuation() => {}
                _ => self.word(lookup, &mut words)?,
            }
        }
        Ok(Some(words).filter(|words| !words.is_empty()))
    }

    fn word(&mut self, lookup: Lookup<'_>, words: &mut Vec<Word>) -> Result<(), ConfigError> {
        let line = self.line;
        let is_bare_variable = self.rest.starts_with('$');
        let mut text = String::new();
        while let Some(next) = self.rest.chars().next().filter(|&c| !c.is_whitespace() && !";&|".contains(c)) {
            if next == '\\' && self.take_continuation() {
                continue;
            }
            self.take();
            match next {
                '\\' => text.extend(self.take()),
                '\'' | '"' => self.quoted(next, lookup, &mut text)?,
                '$' | '`' => self.substitution(next, lookup, &mut text)?,
                _ => text.push(next),
            }
        }
        if is_bare_variable && !text.starts_with('$') {
            // As in `etcd $DAEMON_ARGS`: the value is several arguments.
            words.extend(text.split_whitespace().map(|part| Word { text: part.replace(['"', '\''], ""), line }));
        } else {
            words.push(Word { text, line });
        }
        Ok(())
    }

    fn quoted(&mut self, quote: char, lookup: Lookup<'_>, text: &mut String) -> Result<(), ConfigError> {
        let opened = Origin::new(self.file, self.line);
        let unclosed = || opened.error(format!("the {quote} quote is not closed"));
        loop {
            if quote == '"' && self.take_continuation() {
                continue;
            }
            match self.take().ok_or_else(unclosed)? {
                next if next == quote => return Ok(()),
                // Otherwise the quote of the next setting would close this one, and a later line get the blame.
                '\n' if self.rest.trim_start().trim_start_matches("export ").starts_with("ETCD_") => {
                    return Err(unclosed());
                }
                '\\' if quote == '"' && self.rest.starts_with(['"', '\\', '$', '`']) => text.extend(self.take()),
                next @ ('$' | '`') if quote == '"' => self.substitution(next, lookup, text)?,
                next => text.push(next),
            }
        }
    }

    /// Reads what follows a `$` or a backtick.
    fn substitution(&mut self, lead: char, lookup: Lookup<'_>, text: &mut String) -> Result<(), ConfigError> {
        let length = match (lead, self.rest.chars().next()) {
            ('`', _) => self.rest.find('`').map(|end| end + 1),
            (_, Some('(')) => balanced(self.rest, '(', ')'),
            (_, Some('{')) => balanced(self.rest, '{', '}'),
            _ => Some(self.rest.find(|c| !is_name_char(c)).unwrap_or(self.rest.len())),
        };
        let here = || Origin::new(self.file, self.line);
        let (written, rest) = length
            .and_then(|length| self.rest.split_at_checked(length))
            .ok_or_else(|| here().error(format!("the substitution that starts with {lead} is not closed")))?;
        let reference = written.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(written);
        let value = match reference.split_once(":-") {
            Some((name, default)) if is_name(name) => {
                lookup(name).filter(|value| !value.is_empty()).or_else(|| Some(default.to_owned()))
            }
            _ => lookup(reference),
        };
        let value = value.unwrap_or_else(|| format!("{lead}{written}"));
        self.expanded += value.len();
        if self.expanded > MAX_EXPANDED_BYTES {
            return Err(here().error("variables expand to more than 1 MiB"));
        }
        text.push_str(&value);
        self.line += written.matches('\n').count();
        self.rest = rest;
        Ok(())
    }

    fn skip_here_document(&mut self, words: &[Word]) {
        let mut from_operator =
            words.iter().skip_while(|word| !word.text.starts_with("<<") || word.text.starts_with("<<<"));
        let Some(end) =
            from_operator.find_map(|word| Some(word.text.trim_start_matches(['<', '-'])).filter(|end| !end.is_empty()))
        else {
            return;
        };
        while let Some(line) = self.rest.lines().next() {
            self.skip_line();
            self.take();
            if line.trim() == end {
                break;
            }
        }
    }

    /// Takes a backslash that ends its line.
    fn take_continuation(&mut self) -> bool {
        let after = self.rest.strip_prefix("\\\n");
        if let Some(rest) = after {
            (self.rest, self.line) = (rest, self.line + 1);
        }
        after.is_some()
    }

    fn skip_line(&mut self) {
        self.rest = self.rest.trim_start_matches(|c| c != '\n');
    }

    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next()?;
        self.rest = chars.as_str();
        self.line += usize::from(next == '\n');
        Some(next)
    }
}

/// The length of the bracketed text that `text` starts with.
fn balanced(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 0_isize;
    let end = text.char_indices().find(|&(_, c)| {
        depth += isize::from(c == open) - isize::from(c == close);
        depth == 0
    });
    end.map(|(at, _)| at + 1)
}
