//! Fills in the variables of a word. What is not known stays as it was written, with its doubt.

use super::Shell;
use super::lexer::{Lexer, Part, RawWord};
use crate::config::value::{Doubt, Letter, Value, Word, is_name, is_name_char};
use crate::config::{ConfigError, Origin};

/// The words that one raw word becomes.
#[derive(Default)]
struct Fields {
    done: Vec<Value>,
    current: Option<Value>,
}

impl Fields {
    fn append(&mut self, value: &Value) {
        self.current.get_or_insert_default().append(value);
    }

    /// Quotes inside the value are plain letters by now.
    fn append_split(&mut self, value: &Value) {
        for letter in &value.0 {
            if letter.is_separator() {
                self.end_word();
            } else {
                self.current.get_or_insert_default().0.push(*letter);
            }
        }
    }

    fn end_word(&mut self) {
        self.done.extend(self.current.take());
    }
}

impl Shell<'_> {
    /// As an argument: a variable outside quotes becomes any number of words.
    pub(super) fn fields(&mut self, word: &RawWord) -> Result<Vec<Word>, ConfigError> {
        let mut fields = Fields::default();
        for part in &word.parts {
            let value = self.part(part, &word.origin)?;
            match part {
                Part::Parameter { inside, is_quoted } if !is_quoted || inside == "@" || inside.ends_with("[@]") => {
                    fields.append_split(&value);
                }
                _ => fields.append(&value),
            }
        }
        fields.end_word();
        Ok(fields.done.into_iter().map(|value| Word { value, origin: word.origin.clone() }).collect())
    }

    /// As in an assignment: one word.
    pub(super) fn joined(&mut self, word: &RawWord) -> Result<Word, ConfigError> {
        let mut value = Value::default();
        for part in &word.parts {
            value.append(&self.part(part, &word.origin)?);
        }
        Ok(Word { value, origin: word.origin.clone() })
    }

    fn part(&mut self, part: &Part, origin: &Origin) -> Result<Value, ConfigError> {
        let value = match part {
            Part::Literal(text) => Value::known(text),
            Part::Unknown(written) => Value::unknown(written),
            Part::Parameter { inside, .. } => self.deeper(origin, |shell| shell.parameter(inside, origin))?,
            Part::Array(elements) => {
                let mut words = Vec::new();
                for element in elements {
                    words.extend(self.fields(element)?);
                }
                list(&words)
            }
        };
        self.launch.spend(value.len(), origin)?;
        Ok(value)
    }

    fn parameter(&mut self, inside: &str, origin: &Origin) -> Result<Value, ConfigError> {
        self.launch.spend(inside.len(), origin)?;
        let unknown = || Value::unknown(&format!("${{{inside}}}"));
        let length =
            if inside.starts_with(['@', '*']) { 1 } else { inside.find(|c| !is_name_char(c)).unwrap_or(inside.len()) };
        let (name, rest) = inside.split_at(length);
        self.used.insert(name.to_owned());
        let value = self.lookup(name);
        // `$1` and `${NAME:+x}` cost more than they yield.
        let cost = self.environment.get(if is_name(name) { name } else { "@" }).map_or(0, |word| word.value.len());
        self.launch.spend(cost, origin)?;
        if matches!(rest, "" | "[@]" | "[*]") {
            return Ok(value.unwrap_or_else(unknown));
        }
        let (counts_empty_as_unset, rest) = rest.strip_prefix(':').map_or((false, rest), |rest| (true, rest));
        let Some((operator @ ("-" | "=" | "+" | "?"), operand)) = rest.split_at_checked(1) else {
            return Ok(unknown());
        };
        if operator == "?" {
            return Ok(value.unwrap_or_else(unknown));
        }
        let mut operand = self.joined(&Lexer::new(operand, origin).whole_word()?)?;
        if value.is_none() && !self.caller.is_environment_known {
            operand.value = operand.value.doubted(if operator == "+" { Doubt::Condition } else { Doubt::Default });
            if operator == "+" {
                return Ok(operand.value);
            }
        }
        match (operator, value.filter(|value| !(counts_empty_as_unset && value.is_empty()))) {
            ("+", Some(value)) if value.is_known() => Ok(operand.value),
            ("+", Some(_)) => Ok(operand.value.doubted(Doubt::Condition)),
            ("+", None) => Ok(Value::default()),
            (_, Some(value)) => Ok(value),
            (_, None) => {
                if operator == "=" {
                    self.environment.set(name, operand.clone());
                }
                Ok(operand.value)
            }
        }
    }

    /// `None` if nothing that was read sets it.
    fn lookup(&self, name: &str) -> Option<Value> {
        let Ok(position @ 1..) = name.parse::<usize>() else {
            return self.environment.get(if name == "*" { "@" } else { name }).map(|word| word.value.clone());
        };
        let arguments = &self.environment.get("@")?.value;
        if !arguments.is_known() {
            return Some(Value::unknown(&format!("${name}")));
        }
        let mut fields = Fields::default();
        fields.append_split(arguments);
        fields.end_word();
        Some(fields.done.into_iter().nth(position - 1).unwrap_or_default())
    }
}

/// An array, or a script's arguments, as one value with a space before each word.
pub(super) fn list(words: &[Word]) -> Value {
    let mut list = Value::default();
    for word in words {
        list.0.push(Letter { char: ' ', doubt: None });
        // An empty word, or one with spaces, would not come out as it went in.
        if word.value.is_empty() {
            list.append(&Value::unknown("''"));
        } else if word.value.0.iter().any(|letter| letter.is_separator()) {
            list.append(&Value::unknown(&word.text()));
        } else {
            list.append(&word.value);
        }
    }
    list
}
