//! Standard output, in the format that was asked for, and the progress bar on standard error.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anstream::ColorChoice;
use anstyle::Style;
use clap::ValueEnum;
use etcdfsck_check::words::{defuse, defuse_json};
use indicatif::{ProgressBar, ProgressStyle};
use schemars::JsonSchema;
use serde::Serialize;

use crate::failure::Failure;
use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[value(aliases = ["simple", "table"])]
    Text,
    /// One JSON document
    Json,
    /// One JSON object per line (keys, history, wal, undelete, export)
    Jsonl,
    /// A web page that shows no values (check, space, audit)
    Html,
    /// Metrics for the node exporter (check, audit)
    Prometheus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Colour {
    Auto,
    Always,
    Never,
}

impl Colour {
    /// For the parser's messages too. `Auto` means on a terminal, unless `NO_COLOR` is set.
    pub fn apply(self) {
        let choice = match self {
            Self::Auto => ColorChoice::Auto,
            Self::Always => ColorChoice::Always,
            Self::Never => ColorChoice::Never,
        };
        choice.write_global();
    }
}

pub const SCHEMA_VERSION: u32 = 1;

/// Buffered standard output. Once the reader has gone, writes are dropped, so that the exit status still stands.
pub struct Output {
    pub format: Format,
    stdout: BufWriter<Stdout>,
    colour: bool,
    /// Where text is wrapped, if at all.
    width: Option<usize>,
    /// The part of a line that waits for its end, to be wrapped.
    line: Vec<u8>,
    closed: bool,
    progress: JsonProgress,
}

/// How much of the one JSON document has been written, which decides how a failure can be added.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JsonProgress {
    Nothing,
    /// It is open, in a list that has no item yet.
    EmptyList,
    List,
    Complete,
}

/// With exit status 2. A document also has the targets or items that were complete by then.
#[derive(Serialize, JsonSchema)]
pub struct FailureDocument<'a> {
    /// Why the command could not run, or could not go on.
    error: &'a Failure,
}

/// `document` with the schema version in front.
#[derive(Serialize)]
struct Versioned<'a, T> {
    schema: u32,
    #[serde(flatten)]
    document: &'a T,
}

impl Output {
    pub fn new(format: Format) -> Self {
        let colour = anstream::AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        let stdout = BufWriter::with_capacity(1 << 16, io::stdout());
        let width = if format == Format::Text { terminal::width_of(io::stdout()) } else { None };
        Self { format, stdout, colour, width, line: Vec::new(), closed: false, progress: JsonProgress::Nothing }
    }

    /// Refuses any format but text, JSON and those named. Call it before doing any work.
    pub fn allow(&self, further: &[Format]) -> anyhow::Result<()> {
        let allowed = matches!(self.format, Format::Text | Format::Json) || further.contains(&self.format);
        let name = format!("{:?}", self.format).to_lowercase();
        anyhow::ensure!(allowed, Failure::usage(format!("this command has no --format {name}")));
        Ok(())
    }

    /// Writes `document`, which must be a struct or map, with the schema version in front.
    pub fn json(&mut self, document: &impl Serialize) -> anyhow::Result<()> {
        let text = serde_json::to_string_pretty(&Versioned { schema: SCHEMA_VERSION, document })?;
        self.progress = JsonProgress::Complete;
        Ok(writeln!(self, "{}", defuse_json(&text))?)
    }

    /// Writes one line of `--format jsonl`.
    pub fn json_line(&mut self, document: &impl Serialize) -> io::Result<()> {
        write_json_line(self, document)
    }

    /// Begins a document whose first field, `name`, is a list that is written item by item.
    pub fn begin_list(&mut self, name: &str) -> io::Result<()> {
        self.progress = JsonProgress::EmptyList;
        write!(self, "{{\n  \"schema\": {SCHEMA_VERSION},\n  \"{name}\": [")
    }

    /// `item` is JSON on one line.
    pub fn add_to_list(&mut self, item: &str) -> io::Result<()> {
        let comma = if self.progress == JsonProgress::List { "," } else { "" };
        self.progress = JsonProgress::List;
        write!(self, "{comma}\n    {}", defuse_json(item))
    }

    /// Ends the list, and the document with the fields of `rest`, of which there must be one at least.
    pub fn end_list(&mut self, rest: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_string_pretty(rest)?;
        self.progress = JsonProgress::Complete;
        writeln!(self, "\n  ],{}", defuse_json(text.trim_start_matches('{')))
    }

    /// Says why the exit status is 2, if the format is one that scripts read.
    pub fn failure(&mut self, error: &Failure) -> anyhow::Result<()> {
        let document = FailureDocument { error };
        match (self.format, self.progress) {
            (Format::Jsonl, _) => self.json_line(&document)?,
            (Format::Json, JsonProgress::Nothing) => self.json(&document)?,
            (Format::Json, JsonProgress::EmptyList | JsonProgress::List) => self.end_list(&document)?,
            _ => {}
        }
        Ok(())
    }

    /// Whether the reader has gone, so that a listing can stop.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// `text` in `style`, where colour is wanted.
    pub fn paint(&self, style: Style, text: impl std::fmt::Display) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// For values, scripts and commands, in which a line break would be a change.
    pub fn unwrapped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let width = self.width.take();
        let result = write(self);
        self.width = width;
        result
    }

    /// For a listing, in which a filter such as `grep` expects one line for each item, also if `COLUMNS` is set.
    pub fn wrap_only_on_terminal(&mut self) {
        if !io::stdout().is_terminal() {
            self.width = None;
        }
    }

    /// A row of a listing. It is not wrapped if that could break the key in it.
    pub fn row_with_key(&mut self, row: &str, key: &[u8]) -> io::Result<()> {
        if key.contains(&b' ') { self.unwrapped(|out| writeln!(out, "{row}")) } else { writeln!(self, "{row}") }
    }

    /// A command on a line of its own.
    pub fn command(&mut self, command: &impl std::fmt::Display) -> io::Result<()> {
        self.unwrapped(|out| writeln!(out, "  {command}"))
    }

    fn write_unwrapped(&mut self, bytes: &[u8]) -> io::Result<()> {
        let begun = std::mem::take(&mut self.line);
        self.unless_closed(|stdout| stdout.write_all(&begun).and_then(|()| stdout.write_all(bytes)))
    }

    fn write_wrapped(&mut self, bytes: &[u8], width: usize) -> io::Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if let Some(line) = self.line.strip_suffix(b"\n") {
                let wrapped = terminal::wrap(&String::from_utf8_lossy(line), width);
                self.line.clear();
                self.unless_closed(|stdout| writeln!(stdout, "{wrapped}"))?;
            }
        }
        Ok(())
    }

    fn unless_closed(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> io::Result<()> {
        if !self.closed {
            match write(&mut self.stdout) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
                result => result?,
            }
        }
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.width {
            Some(width) => self.write_wrapped(bytes, width)?,
            None => self.write_unwrapped(bytes)?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_unwrapped(&[])?;
        self.unless_closed(Write::flush)
    }
}

pub fn write_json_line(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string(&Versioned { schema: SCHEMA_VERSION, document })?;
    writeln!(out, "{}", defuse_json(&text))
}

/// A message on standard error.
pub fn tell(message: &str) {
    let line = format!("etcdfsck: {}", defuse(message));
    let width = terminal::width_of(io::stderr()).unwrap_or(usize::MAX);
    let _ = writeln!(io::stderr(), "{}", terminal::wrap(&line, width));
}

/// Runs `work`, with a bar on a terminal once it has taken long enough to wonder.
pub fn with_progress<T>(work: impl FnOnce() -> T) -> T {
    const PATIENCE: Duration = Duration::from_millis(400);
    const TICK: Duration = Duration::from_millis(100);
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if finished.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let style =
                ProgressStyle::with_template("{spinner} {wide_bar} {binary_bytes} of {binary_total_bytes}, {elapsed}");
            let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let (done, expected) = etcdfsck_source::progress::current();
                bar.set_length(expected);
                bar.set_position(done);
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let _running = running;
        work()
    })
}
