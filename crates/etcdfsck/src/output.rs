//! Standard output, in the format that was asked for, and the progress bar on standard error.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anstyle::Style;
use clap::ValueEnum;
use etcdfsck_check::words::defuse_json;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[value(aliases = ["simple", "table"])]
    Text,
    /// One document
    Json,
    /// One object a line (keys, history, wal, undelete)
    Jsonl,
    /// A self-contained page without values (check, space, audit)
    Html,
    /// For the node exporter's text files (audit)
    Prometheus,
}

/// Buffered standard output. Once the reader has gone, writes are dropped, so that the exit status still stands.
pub struct Output {
    pub format: Format,
    stdout: BufWriter<Stdout>,
    colour: bool,
    closed: bool,
}

impl Output {
    pub fn new(format: Format) -> Self {
        let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        Self { format, stdout: BufWriter::with_capacity(1 << 16, io::stdout()), colour, closed: false }
    }

    /// Refuses any format but text, JSON and those named. Call it before doing any work.
    pub fn allow(&self, further: &[Format]) -> anyhow::Result<()> {
        let allowed = matches!(self.format, Format::Text | Format::Json) || further.contains(&self.format);
        anyhow::ensure!(allowed, "this command has no --format {}", format!("{:?}", self.format).to_lowercase());
        Ok(())
    }

    /// Writes `document`, which must be a struct or map, with the schema version in front.
    pub fn json(&mut self, document: &impl Serialize) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            schema: u32,
            #[serde(flatten)]
            document: &'a T,
        }
        let text = serde_json::to_string_pretty(&Versioned { schema: 1, document })?;
        Ok(writeln!(self, "{}", defuse_json(&text))?)
    }

    /// Whether the reader has gone, so that a listing can stop.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// `text` in `style`, where colour is wanted.
    pub fn paint(&self, style: Style, text: impl std::fmt::Display) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_string() }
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
        self.unless_closed(|stdout| stdout.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(Write::flush)
    }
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
