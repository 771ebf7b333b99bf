//! Text of which some parts are only known when etcd starts.

use std::fmt;

use super::{Origin, Setting, Source};

/// Why a value may not be what etcd gets, from the lightest reason to the heaviest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The default of `${NAME:-default}`, which holds unless whoever runs the script sets `NAME`.
    Default,
    /// It holds a command's output, a variable from outside, a specifier or a template's field.
    Outside,
    /// It is set on only some paths through a script, or something that cannot be read may change it.
    Condition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Letter {
    pub char: char,
    pub doubt: Option<Doubt>,
}

impl Letter {
    /// The spaces in `$(cat file)` only stand for an unknown value, and part nothing.
    pub fn is_separator(self) -> bool {
        matches!(self.char, ' ' | '\t' | '\n') && self.doubt != Some(Doubt::Outside)
    }
}

/// Each letter has its own doubt, so that one unknown flag in a variable leaves the others known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Value(pub Vec<Letter>);

impl Value {
    pub fn known(text: &str) -> Self {
        Self(text.chars().map(|char| Letter { char, doubt: None }).collect())
    }

    /// `written` stands in for the value.
    pub fn unknown(written: &str) -> Self {
        Self::known(written).doubted(Doubt::Outside)
    }

    /// Adds a doubt to the letters that have none, or only a light one.
    pub fn doubted(mut self, doubt: Doubt) -> Self {
        for letter in self.0.iter_mut().filter(|letter| letter.doubt <= Some(Doubt::Default)) {
            letter.doubt = Some(doubt);
        }
        self
    }

    pub fn doubt(&self) -> Option<Doubt> {
        self.0.iter().filter_map(|letter| letter.doubt).max()
    }

    pub fn is_known(&self) -> bool {
        self.doubt() <= Some(Doubt::Default)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn split_once(&self, separator: char) -> Option<(Self, Self)> {
        let mut parts = self.0.splitn(2, |letter| letter.char == separator && letter.doubt != Some(Doubt::Outside));
        Some((Self(parts.next()?.to_vec()), Self(parts.next()?.to_vec())))
    }

    /// `NAME=value`.
    pub fn as_assignment(&self) -> Option<(String, Self)> {
        let (name, value) = self.split_once('=')?;
        Some((name.to_string(), value)).filter(|(name, _)| is_name(name))
    }

    /// One of two values. The words with which both begin stay known, and the flags of both are kept.
    pub fn either(&self, other: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        let ends_word = |value: &Self, at: usize| value.0.get(at).is_none_or(|letter| letter.is_separator());
        let equal = self.0.iter().zip(&other.0).take_while(|(a, b)| a == b).count();
        let shared = (0..=equal).rfind(|at| ends_word(self, *at) && ends_word(other, *at)).unwrap_or(0);
        let rest_of = |value: &Self| Self(value.0.iter().skip(shared).copied().collect());
        let (mut rest, other_rest) = (rest_of(self), rest_of(other));
        if rest.is_empty() {
            rest = other_rest;
        } else if other_rest.to_string().trim_start().starts_with('-') {
            rest.append(&Self::known(" "));
            rest.append(&other_rest);
        }
        let mut merged = Self(self.0.iter().take(shared).copied().collect());
        merged.append(&rest.doubted(Doubt::Condition));
        merged
    }

    /// As text for `sh -c`, in which each unknown part is a command's output.
    pub fn as_script(&self) -> String {
        let is_known = |letter: &Letter| letter.doubt <= Some(Doubt::Default);
        let mut script = String::new();
        for run in self.0.chunk_by(|a, b| is_known(a) == is_known(b)) {
            let letters = run.iter().map(|letter| letter.char);
            if run.iter().all(is_known) {
                script.extend(letters);
            } else {
                script.extend(["$(", &letters.filter(|c| is_name_char(*c)).collect::<String>(), ")"]);
            }
        }
        script
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|letter| fmt::Write::write_char(f, letter.char))
    }
}

/// An argument or a variable's value, and where it is written.
#[derive(Debug, Clone)]
pub(super) struct Word {
    pub value: Value,
    pub origin: Origin,
}

impl Word {
    pub fn text(&self) -> String {
        self.value.to_string()
    }

    pub fn with(&self, value: Value) -> Self {
        Self { value, origin: self.origin.clone() }
    }

    pub fn base_name(&self) -> String {
        self.text().rsplit('/').next().unwrap_or_default().to_owned()
    }

    pub fn setting(&self, source: Source) -> Setting {
        Setting::new(self.text(), self.origin.clone(), source, self.value.doubt())
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
