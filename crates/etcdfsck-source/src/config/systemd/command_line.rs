//! The words of `ExecStart=` and `Environment=`. No shell is involved: `#`, `>` and `|` are letters like any other.

use crate::config::environment::Environment;
use crate::config::launch::Launch;
use crate::config::value::{Doubt, Letter, Value, Word, is_name};
use crate::config::{ConfigError, Origin, RemarkKind};

/// The variables that systemd itself may give to a service.
const PROVIDED: [&str; 14] = [
    "CACHE_DIRECTORY",
    "CONFIGURATION_DIRECTORY",
    "CREDENTIALS_DIRECTORY",
    "HOME",
    "INVOCATION_ID",
    "LANG",
    "LOGNAME",
    "LOGS_DIRECTORY",
    "NOTIFY_SOCKET",
    "PATH",
    "RUNTIME_DIRECTORY",
    "SHELL",
    "STATE_DIRECTORY",
    "USER",
];

/// Splits at blanks, and removes quotes and backslashes. A line break stands where a line was continued.
pub(in crate::config) fn split(line: &Word) -> Result<Vec<Word>, ConfigError> {
    let mut words = Vec::new();
    let (mut current, mut quote, mut origin) = (None::<Word>, None, line.origin.clone());
    let mut letters = line.value.0.iter().copied();
    while let Some(mut letter) = letters.next() {
        if letter.char == '\n' {
            origin.line += 1;
            letter.char = ' ';
        }
        if quote.is_none() && (letter.is_separator() || letter.char == '\r') {
            words.extend(current.take());
            continue;
        }
        let word = current.get_or_insert_with(|| Word { value: Value::default(), origin: origin.clone() });
        match (letter.char, quote) {
            ('"' | '\'', None) => quote = Some(letter.char),
            (closing, Some(opened)) if closing == opened => quote = None,
            ('\\', _) => word.value.append(&unescape(letters.next().map(|escaped| escaped.char))),
            _ => word.value.0.push(letter),
        }
    }
    if let Some(quote) = quote {
        return Err(line.origin.unclosed(quote));
    }
    words.extend(current);
    Ok(words)
}

fn unescape(escaped: Option<char>) -> Value {
    match escaped {
        Some(plain @ ('"' | '\'' | '\\' | ';')) => Value::known(&plain.to_string()),
        Some('s') => Value::known(" "),
        Some('t') => Value::known("\t"),
        Some('n') => Value::known("\n"),
        Some('r') => Value::known("\r"),
        Some(code @ ('x' | 'u' | 'U' | '0'..='3')) => Value::unknown(&format!("\\{code}")),
        Some(other) => Value::known(&format!("\\{other}")),
        None => Value::known("\\"),
    }
}

/// Fills in `${NAME}` anywhere, and `$NAME` where it is a whole word. `is_complete` says that no variables but those of
/// `environment` and systemd's own can be set.
pub(super) fn expand(
    words: &[Word],
    environment: &Environment,
    is_complete: bool,
    launch: &mut Launch,
) -> Result<Vec<Word>, ConfigError> {
    let mut expanded = Vec::new();
    for word in words {
        let text = word.text();
        let Some(name) = text.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) else {
            expanded.push(word.with(expand_braces(word, environment, is_complete, launch)?));
            continue;
        };
        if let Some(variable) = environment.get(name) {
            launch.spend(variable.value.len(), &word.origin)?;
            expanded.extend(split(variable)?);
        } else if PROVIDED.contains(&name) {
            expanded.push(word.with(Value::unknown(&text)));
        } else if !is_name(name) {
            // All of `$DIR/etcd` is taken for a name.
            launch.remark(&word.origin, RemarkKind::EmptyVariable { name: name.to_owned() });
        }
    }
    Ok(expanded)
}

fn expand_braces(
    word: &Word,
    environment: &Environment,
    is_complete: bool,
    launch: &mut Launch,
) -> Result<Value, ConfigError> {
    let mut value = Value::default();
    let mut rest = word.value.0.as_slice();
    while let Some((letter, after)) = rest.split_first() {
        rest = after;
        let next =
            after.first().map(|next| next.char).filter(|_| letter.char == '$' && letter.doubt != Some(Doubt::Outside));
        // `${NAME:-default}` is left as it is.
        let end = next.and_then(|_| after.iter().skip(1).position(|end| matches!(end.char, '}' | ':' | '$')));
        match (next, end.and_then(|end| after.split_at_checked(end + 2))) {
            (Some('$'), _) => {
                value.0.push(*letter);
                rest = after.get(1..).unwrap_or_default();
            }
            (Some('{'), Some(([_, name @ .., Letter { char: '}', .. }], beyond))) => {
                let name = Value(name.to_vec()).to_string();
                match environment.get(&name) {
                    Some(variable) => value.append(&variable.value),
                    None if is_complete && !PROVIDED.contains(&name.as_str()) => {
                        launch.remark(&word.origin, RemarkKind::EmptyVariable { name });
                    }
                    None => value.append(&Value::unknown(&format!("${{{name}}}"))),
                }
                launch.spend(value.len(), &word.origin)?;
                rest = beyond;
            }
            _ => value.0.push(*letter),
        }
    }
    Ok(value)
}

/// Fills in the specifiers that follow from the unit's name. Those that describe the host are unknown.
pub(super) fn fill_specifiers(text: &str, unit: &str, origin: Origin) -> Word {
    let name = unit.strip_suffix(".service").unwrap_or(unit);
    let (prefix, instance) = name.split_once('@').unwrap_or((name, ""));
    let mut value = Value::default();
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        let specifier =
            chars.next_if(|specifier| next == '%' && (specifier.is_ascii_alphabetic() || *specifier == '%'));
        value.append(&match specifier {
            None | Some('%') => Value::known(&next.to_string()),
            Some('n') => Value::known(unit),
            Some('N') => Value::known(name),
            Some('p') => Value::known(prefix),
            Some('i') if !instance.is_empty() => Value::known(instance),
            Some('S') => Value::known("/var/lib"),
            Some('E') => Value::known("/etc"),
            Some('t') => Value::known("/run"),
            Some(other) => Value::unknown(&format!("%{other}")),
        });
    }
    Word { value, origin }
}
