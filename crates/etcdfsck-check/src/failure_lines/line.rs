//! The level and the message of one line, in each of etcd's formats and inside those of journald, Docker and the kubelet.

use etcdfsck_model::Version;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    /// Info or debug.
    Routine,
    /// A warning, an error, or a line that does not tell.
    Other,
    /// The program says that it gives up.
    Fatal,
    /// Go's own report of a panic or a fault.
    Crash,
}

impl Level {
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::Fatal | Self::Crash)
    }

    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "debug" | "info" => Some(Self::Routine),
            "warn" | "warning" | "error" => Some(Self::Other),
            "fatal" | "panic" | "dpanic" => Some(Self::Fatal),
            _ => None,
        }
    }
}

pub(super) struct Line {
    pub level: Level,
    pub message: String,
    /// The `error` field. The other fields can hold keys and values, and are not looked at.
    cause: Option<String>,
    /// The release, on the line that announces it.
    pub version: Option<Version>,
}

/// The fields of zap, and of the JSON that a collector puts around a line.
#[derive(Default, Deserialize)]
struct Fields {
    level: Option<String>,
    msg: Option<String>,
    error: Option<String>,
    alarm: Option<String>,
    #[serde(rename = "etcd-version")]
    version: Option<String>,
    #[serde(rename = "MESSAGE", alias = "log", alias = "message")]
    wrapped: Option<String>,
    #[serde(rename = "PRIORITY")]
    priority: Option<String>,
}

/// What stands before the message in capnslog's lines, in logfmt, and in zap's JSON when that is cut short.
const LEVEL_MARKS: [(&str, Level); 12] = [
    (" C | ", Level::Fatal),
    (" E | ", Level::Other),
    (" W | ", Level::Other),
    (" N | ", Level::Routine),
    (" I | ", Level::Routine),
    (" D | ", Level::Routine),
    (" INFO: ", Level::Routine),
    (" level=fatal ", Level::Fatal),
    (" level=panic ", Level::Fatal),
    ("\"level\":\"fatal\",", Level::Fatal),
    ("\"level\":\"panic\",", Level::Fatal),
    ("\"level\":\"info\",", Level::Routine),
];

/// How a line begins that is printed without a logger. `Error: ` is etcdutl's and etcdctl's.
const OPENINGS: [(&str, Level); 3] =
    [("panic: ", Level::Crash), ("fatal error: ", Level::Crash), ("Error: ", Level::Fatal)];

impl Line {
    pub fn parse(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim_end();
        let fields = Fields::of(text);
        let Some(wrapped) = fields.wrapped.as_deref().filter(|_| fields.msg.is_none()) else {
            return Self::unwrapped(text, fields);
        };
        let mut line = Self::unwrapped(wrapped.trim_end(), Fields::of(wrapped));
        // Up to 3.4, etcd gives its level to the journal and leaves it out of the message.
        if line.level == Level::Other && matches!(fields.priority.as_deref(), Some("0" | "1" | "2")) {
            line.level = Level::Fatal;
        }
        line
    }

    fn unwrapped(text: &str, fields: Fields) -> Self {
        let announced = fields.version.as_deref().or_else(|| Some(text.split_once("etcd Version: ")?.1));
        let version = announced.and_then(|version| version.trim().parse().ok());
        let cause = fields.error.or(fields.alarm);
        if let Some(message) = fields.msg {
            let level = fields.level.as_deref().and_then(Level::named).unwrap_or(Level::Other);
            return Self { level, message, cause, version };
        }
        if let Some((level, message)) = console_format(text) {
            return Self { level, message: message.to_owned(), cause, version };
        }
        let (level, message) = marked(text).or_else(|| printed(text)).unwrap_or((Level::Other, text));
        Self { level, message: message.to_owned(), cause: None, version }
    }

    pub fn text(&self) -> String {
        match &self.cause {
            Some(cause) => format!("{}: {cause}", self.message),
            None => self.message.clone(),
        }
    }

    /// The message as Go would repeat it in a panic: without the package that capnslog puts before it.
    pub fn last_words(&self) -> Option<String> {
        let words = match self.message.split_once(": ") {
            Some((package, words)) if !package.contains(' ') => words,
            _ => &self.message,
        };
        (!words.is_empty()).then(|| words.to_owned())
    }

    pub fn is_ready(&self) -> bool {
        self.message.contains("ready to serve client requests")
    }
}

impl Fields {
    /// Of the JSON object that ends the line.
    fn of(text: &str) -> Self {
        let object = text.find('{').and_then(|start| text.get(start..));
        object.and_then(|object| serde_json::from_str(object).ok()).unwrap_or_default()
    }
}

/// zap's other format: time, level, caller, message and fields, with tabs between them.
fn console_format(text: &str) -> Option<(Level, &str)> {
    let mut columns = text.split('\t').skip(1);
    let level = Level::named(columns.next()?)?;
    Some((level, columns.find(|column| !column.contains(".go:") || column.contains(' '))?))
}

fn marked(text: &str) -> Option<(Level, &str)> {
    let marks = LEVEL_MARKS.iter().filter_map(|(mark, level)| Some((*level, text.split_once(mark)?.1)));
    // The first one counts: a later one is part of the message.
    let (level, message) = marks.max_by_key(|(_, message)| message.len())?;
    let message = message.split_once("\"msg\":\"").map_or(message, |(_, message)| message);
    Some((level, message))
}

/// A panic during another is indented, and so is not taken for a failure of its own.
fn printed(text: &str) -> Option<(Level, &str)> {
    for (opening, level) in OPENINGS {
        let Some(start) = text.find(opening) else { continue };
        let (before, message) = text.split_at(start);
        // The prefixes of syslog, the kubelet, `docker logs -t` and Compose.
        let is_prefix = ["]: ", "etcd: ", " F ", "Z ", "| "].iter().any(|end| before.ends_with(end));
        if before.trim_start_matches(' ').is_empty() || is_prefix {
            return Some((level, message));
        }
    }
    None
}
