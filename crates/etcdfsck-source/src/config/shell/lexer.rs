//! Splits shell text into words and operators. Here-documents are dropped.

use std::path::Path;

use crate::config::value::{is_name, is_name_char};
use crate::config::{ConfigError, Origin};

/// A carriage return is not among them: to a shell it is a letter like any other.
const WORD_ENDS: &str = " \t\n;&|()<>";
const OPERATORS: [&str; 12] = [";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|", "(", ")", "\n"];
/// The token for any redirection, with its target.
pub(super) const REDIRECTION: &str = ">";
const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

#[derive(Debug, Clone)]
pub(super) enum Part {
    Literal(String),
    /// `$NAME`, or what stands between `${` and `}`.
    Parameter {
        inside: String,
        is_quoted: bool,
    },
    /// A command's output and the like, as it is written.
    Unknown(String),
    /// The elements in `NAME=(a b)`.
    Array(Vec<RawWord>),
}

/// A word before its variables are filled in.
#[derive(Debug, Clone)]
pub(super) struct RawWord {
    pub parts: Vec<Part>,
    pub written: String,
    pub origin: Origin,
}

impl RawWord {
    /// The name in `NAME=value` or `NAME+=value`.
    pub fn assigned_name(&self) -> Option<&str> {
        let (name, _) = self.written.split_once('=')?;
        Some(name.strip_suffix('+').unwrap_or(name)).filter(|name| is_name(name))
    }
}

#[derive(Debug)]
pub(super) enum Token {
    Word(RawWord),
    Operator(&'static str),
    End,
}

pub(super) struct Lexer<'a> {
    file: &'a Path,
    rest: &'a str,
    line: usize,
    /// The words that end the here-documents which begin on the next line.
    here_documents: Vec<String>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, start: &'a Origin) -> Self {
        Self { file: &start.file, rest: text, line: start.line, here_documents: Vec::new() }
    }

    pub fn here(&self) -> Origin {
        Origin::new(self.file, self.line)
    }

    pub fn token(&mut self) -> Result<Token, ConfigError> {
        self.skip_blanks();
        if self.rest.is_empty() {
            return Ok(Token::End);
        }
        let start = self.rest;
        // Tests and arithmetic have operators of their own.
        for (open, close) in [("[[ ", "]]"), ("((", "))")] {
            if start.starts_with(open) {
                let origin = self.here();
                // `[[:digit:]]` in a pattern closes nothing.
                let end = start.match_indices(close).map(|(at, _)| at).find(|at| !start[..*at].ends_with(':'));
                let end = end.ok_or_else(|| origin.error(format!("the {} is not closed", open.trim())))?;
                let written = self.take_bytes(end + close.len()).to_owned();
                return Ok(Token::Word(RawWord { parts: vec![Part::Literal("test".into())], written, origin }));
            }
        }
        if self.redirection()? {
            return Ok(Token::Operator(REDIRECTION));
        }
        let Some(operator) = OPERATORS.into_iter().find(|operator| self.rest.starts_with(operator)) else {
            return self.word_or_array().map(Token::Word);
        };
        self.take_bytes(operator.len());
        if operator == "\n" {
            self.skip_here_documents();
        }
        Ok(Token::Operator(operator))
    }

    /// All of the text as one word, as after the `:-` in `${NAME:-a b}`.
    pub fn whole_word(&mut self) -> Result<RawWord, ConfigError> {
        self.word("")
    }

    fn skip_blanks(&mut self) {
        while self.take_prefix(" ") || self.take_prefix("\t") || self.take_prefix("\\\n") {}
        if self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    fn redirection(&mut self) -> Result<bool, ConfigError> {
        let after_number = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let Some(operator) = REDIRECTIONS.into_iter().find(|operator| after_number.starts_with(operator)) else {
            return Ok(false);
        };
        self.take_bytes(self.rest.len() - after_number.len() + operator.len());
        self.skip_blanks();
        if self.rest.starts_with('(') {
            self.bracketed('(', ')')?;
        } else if matches!(operator, "<<" | "<<-") {
            let end = self.word(WORD_ENDS)?.written.replace(['"', '\'', '\\'], "");
            self.here_documents.push(end);
        } else {
            self.word(WORD_ENDS)?;
        }
        Ok(true)
    }

    fn skip_here_documents(&mut self) {
        for end in std::mem::take(&mut self.here_documents) {
            while let Some(line) = self.rest.split_inclusive('\n').next() {
                self.take_bytes(line.len());
                if line.trim_start_matches('\t').trim_end_matches('\n') == end {
                    break;
                }
            }
        }
    }

    fn word_or_array(&mut self) -> Result<RawWord, ConfigError> {
        let mut word = self.word(WORD_ENDS)?;
        if !(word.written.ends_with('=') && self.take_prefix("(")) {
            return Ok(word);
        }
        let mut elements = Vec::new();
        loop {
            self.skip_blanks();
            if self.take_prefix(")") {
                word.parts.push(Part::Array(elements));
                return Ok(word);
            } else if !self.take_prefix("\n") {
                let element = self.word(WORD_ENDS)?;
                if element.written.is_empty() {
                    return Err(word.origin.error("the ( of this array is not closed"));
                }
                elements.push(element);
            }
        }
    }

    fn word(&mut self, ends: &str) -> Result<RawWord, ConfigError> {
        let (start, origin) = (self.rest, self.here());
        let mut parts = Vec::new();
        let mut previous = '=';
        while let Some(next) = self.rest.chars().next().filter(|next| !ends.contains(*next)) {
            if self.take_prefix("\\\n") {
                continue;
            }
            self.take();
            match next {
                '\\' => push_letter(&mut parts, self.take().unwrap_or('\\')),
                '\'' | '"' => self.quoted(next, &mut parts)?,
                '$' | '`' => self.substitution(next, false, &mut parts)?,
                '~' if previous == '=' && !start.starts_with('-') => parts.push(Part::Unknown("~".into())),
                _ => push_letter(&mut parts, next),
            }
            previous = next;
        }
        let written = start.strip_suffix(self.rest).unwrap_or(start).to_owned();
        Ok(RawWord { parts, written, origin })
    }

    fn quoted(&mut self, quote: char, parts: &mut Vec<Part>) -> Result<(), ConfigError> {
        let opened = self.here();
        // Even empty quotes make a word, though `"$@"` need not.
        if self.rest.starts_with(quote) {
            parts.push(Part::Literal(String::new()));
        }
        loop {
            if quote == '"' && self.take_prefix("\\\n") {
                continue;
            }
            match self.take().ok_or_else(|| opened.unclosed(quote))? {
                next if next == quote => return Ok(()),
                '\n' if starts_with_a_setting(self.rest) => return Err(opened.unclosed(quote)),
                '\\' if quote == '"' && self.rest.starts_with(['"', '\\', '$', '`']) => {
                    push_letter(parts, self.take().unwrap_or('\\'));
                }
                next @ ('$' | '`') if quote == '"' => self.substitution(next, true, parts)?,
                next => push_letter(parts, next),
            }
        }
    }

    /// Reads what follows a `$` or a backtick.
    fn substitution(&mut self, lead: char, is_quoted: bool, parts: &mut Vec<Part>) -> Result<(), ConfigError> {
        let parameter = |inside: &str| Part::Parameter { inside: inside.to_owned(), is_quoted };
        let part = match (lead, self.rest.chars().next()) {
            ('`', _) => {
                let end = self.rest.find('`').ok_or_else(|| self.here().unclosed('`'))?;
                Part::Unknown(format!("`{}", self.take_bytes(end + 1)))
            }
            (_, Some('(')) => Part::Unknown(format!("$({})", self.bracketed('(', ')')?)),
            (_, Some('{')) => parameter(self.bracketed('{', '}')?),
            (_, Some('\'')) if !is_quoted => Part::Unknown("$".into()),
            (_, Some('0'..='9' | '@' | '*' | '#' | '?' | '$' | '!' | '-')) => parameter(self.take_bytes(1)),
            (_, Some(first)) if is_name_char(first) => {
                parameter(self.take_bytes(self.rest.find(|c| !is_name_char(c)).unwrap_or(self.rest.len())))
            }
            _ => Part::Literal("$".into()),
        };
        parts.push(part);
        Ok(())
    }

    /// Takes the brackets that the text starts with, and returns what is between them.
    fn bracketed(&mut self, open: char, close: char) -> Result<&'a str, ConfigError> {
        let (mut depth, mut quote, mut is_escaped) = (0_usize, None, false);
        for (at, next) in self.rest.char_indices() {
            match (next, quote) {
                _ if is_escaped => is_escaped = false,
                ('\\', None | Some('"')) => is_escaped = true,
                (_, Some(closing)) if next == closing => quote = None,
                (_, Some(_)) => {}
                ('"' | '\'', None) => quote = Some(next),
                _ if next == open => depth += 1,
                _ if next == close && depth > 1 => depth -= 1,
                _ if next == close => return Ok(self.take_bytes(at + 1).get(1..at).unwrap_or_default()),
                _ => {}
            }
        }
        Err(self.here().error(format!("the {open} is not closed")))
    }

    fn take_prefix(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && !self.take_bytes(prefix.len()).is_empty()
    }

    fn take(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take_bytes(next.len_utf8());
        Some(next)
    }

    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }
}

/// Inside quotes, this means that they were left open. The next setting's would close them, and a later line get the blame.
pub(in crate::config) fn starts_with_a_setting(text: &str) -> bool {
    let line = text.trim_start_matches([' ', '\t']);
    let name = line.strip_prefix("export ").unwrap_or(line).strip_prefix("ETCD_");
    name.is_some_and(|name| name.trim_start_matches(is_name_char).starts_with('='))
}

fn push_letter(parts: &mut Vec<Part>, letter: char) {
    match parts.last_mut() {
        Some(Part::Literal(text)) => text.push(letter),
        _ => parts.push(Part::Literal(letter.to_string())),
    }
}
