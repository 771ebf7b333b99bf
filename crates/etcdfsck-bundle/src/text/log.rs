//! etcd's log, line by line and in its own format, so that `explain --log` reads the copy as it reads the original.

use std::io::{BufRead, Read, Write};

use serde_json::{Map, Value};

use super::{Filter, is_hexadecimal, is_known_word, is_quantity, is_secret_label};
use crate::Error;

/// The rest of a longer line is left out.
const LONGEST_LINE: u64 = 1 << 20;
/// The fields in which journald, Docker and collectors put etcd's line.
const WRAPPERS: [&str; 3] = ["MESSAGE", "log", "message"];
/// The fields that etcd or a collector fills with words of its own. Any other may hold anything.
const PROSE: &str = "level ts time logger caller msg error stacktrace stream alarm reason detail prefix request response \
    steps go-version go-os go-arch cluster-version signal suffix traffic quota-name variable-name initial-cluster \
    local-member-attributes PRIORITY __REALTIME_TIMESTAMP";
const MAX_DEPTH: usize = 4;

/// Returns the number of lines.
pub fn copy(mut log: impl BufRead, filter: &Filter<'_>, mut out: impl Write) -> Result<u64, Error> {
    let (mut bytes, mut lines) = (Vec::new(), 0);
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).map_err(Error::Log)? > 0 {
        if !bytes.ends_with(b"\n") {
            log.skip_until(b'\n').map_err(Error::Log)?;
        }
        let text = String::from_utf8_lossy(&bytes);
        // Log rotation and power cuts leave runs of zeros before a line.
        writeln!(out, "{}", filter.line(text.trim_start_matches(['\0', '\u{feff}']).trim_end(), 0))?;
        lines += 1;
        bytes.clear();
    }
    out.flush()?;
    Ok(lines)
}

impl Filter<'_> {
    pub(super) fn line(&self, line: &str, depth: usize) -> String {
        if let Some((time, host, rest)) = split_syslog(line).filter(|_| depth == 0) {
            return format!("{} {} {}", self.sentence(time), self.host(host), self.line(rest, 1));
        }
        let (before, json) = line.split_at(line.find('{').unwrap_or(line.len()));
        let Ok(fields) = serde_json::from_str::<Map<String, Value>>(json) else { return self.sentence(line) };
        // zap's console format has its message before the fields.
        let is_of_a_logger =
            before.ends_with('\t') || fields.contains_key("msg") || WRAPPERS.iter().any(|it| fields.contains_key(*it));
        let json = if is_of_a_logger { Value::from(self.fields(&fields, depth)).to_string() } else { self.hide(json) };
        self.sentence(before) + &json
    }

    fn fields(&self, fields: &Map<String, Value>, depth: usize) -> Map<String, Value> {
        let mut copy = Map::new();
        for (name, value) in fields {
            let is_known =
                name.split([' ', '_']).all(|word| word.is_empty() || is_known_word(word)) || is_known_word(name);
            if is_known && !(name.starts_with('_') && name != "__REALTIME_TIMESTAMP") {
                copy.insert(name.clone(), self.field(name, value, depth));
            } else if !name.starts_with('_') {
                copy.insert(self.hide(name), self.hide(&value.to_string()).into());
            }
        }
        copy
    }

    fn field(&self, name: &str, value: &Value, depth: usize) -> Value {
        match value {
            Value::Null | Value::Bool(_) => value.clone(),
            _ if is_secret_label(name) || depth > MAX_DEPTH => {
                self.hide(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).into()
            }
            // journald gives a message that is no text as a list of its bytes.
            Value::Array(items)
                if items.len() > 2 && items.iter().all(|item| item.as_u64().is_some_and(|it| it < 256)) =>
            {
                self.hide(&value.to_string()).into()
            }
            Value::Number(_) => value.clone(),
            Value::Array(items) => items.iter().map(|item| self.field(name, item, depth + 1)).collect(),
            Value::Object(fields) => self.fields(fields, depth + 1).into(),
            Value::String(text) if WRAPPERS.contains(&name) => self.line(text.trim_end(), depth + 1).into(),
            Value::String(text) if PROSE.split(' ').any(|prose| prose == name) => self.sentence(text).into(),
            Value::String(text) => self.text_field(name, text).into(),
        }
    }

    fn text_field(&self, name: &str, text: &str) -> String {
        let is_id = self.is_id(text) || (name.ends_with("-id") && text.len() <= 16 && is_hexadecimal(text));
        let is_choice =
            ["state", "mode", "type", "status"].iter().any(|end| name.ends_with(end)) && is_known_word(text);
        // Digits alone may be a password.
        let is_measure = is_quantity(text.trim_end_matches([' ', 'k', 'M', 'G', 'B'])) && text.parse::<u128>().is_err();
        match self.name(text) {
            Some(known) => known,
            None if is_id || is_choice || is_measure => text.to_owned(),
            None => self.identifier(text),
        }
    }
}

/// `Jan 02 15:04:05 HOST etcd[1]: …`, as the time, the host and the rest.
fn split_syslog(line: &str) -> Option<(&str, &str, &str)> {
    let (head, _) = line.split_once(": ")?;
    let (before, program) = head.rsplit_once(' ')?;
    let (time, host) = before.rsplit_once(' ')?;
    let is_program = program == "etcd" || (program.ends_with(']') && program.contains('['));
    let is_host = host.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
    let is_time = time.rsplit(' ').next().is_some_and(|clock| clock.contains(':') && is_quantity(clock));
    (is_program && is_host && is_time && time.len() < 40).then(|| (time, host, &line[before.len() + 1..]))
}
