//! Streams the items of a listing as one JSON document or one object a line, and says what damage has hidden.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::output::{Format, Output, tell, write_json_line};

pub struct Listing<'o> {
    pub out: &'o mut Output,
    items: u64,
}

/// What follows the items in the JSON document.
#[derive(Serialize, JsonSchema)]
pub struct Ending<'a, S> {
    #[serde(flatten)]
    summary: &'a S,
    /// Why the output may be incomplete. If this is not empty, the exit status is 1.
    missing: &'a [String],
}

impl<'o> Listing<'o> {
    /// `name` is the field of the JSON document that holds the items.
    pub fn begin(out: &'o mut Output, name: &str) -> io::Result<Self> {
        if out.format == Format::Json {
            out.begin_list(name)?;
        }
        Ok(Self { out, items: 0 })
    }

    /// Adds an item, a struct or map, which `text` writes for people.
    pub fn push(&mut self, item: &impl Serialize, text: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
        self.items += 1;
        match self.out.format {
            Format::Json => self.out.add_to_list(&serde_json::to_string(item)?),
            Format::Jsonl => self.out.json_line(item),
            _ => text(self.out),
        }
    }

    pub fn append(&mut self, lines: &Lines) -> io::Result<()> {
        self.items += lines.len();
        lines.items.iter().try_for_each(|item| self.out.add_to_list(item))?;
        self.out.write_all(&lines.text)
    }

    pub fn len(&self) -> u64 {
        self.items
    }

    /// `summary` holds further fields of the JSON document; `missing` says what could not be read.
    pub fn finish(self, summary: &impl Serialize, missing: &[String]) -> io::Result<Exit> {
        if self.out.format == Format::Json {
            self.out.end_list(&Ending { summary, missing })?;
        }
        report_missing(self.out, missing)
    }
}

/// Items that are made ready for a [`Listing`] on another core.
pub struct Lines {
    format: Format,
    count: u64,
    /// Those of a JSON document. In the other formats each item is whole lines of `text`.
    items: Vec<String>,
    text: Vec<u8>,
}

impl Lines {
    pub fn new(format: Format) -> Self {
        Self { format, count: 0, items: Vec::new(), text: Vec::new() }
    }

    /// As [`Listing::push`].
    pub fn push(&mut self, item: &impl Serialize, text: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        self.count += 1;
        match self.format {
            Format::Json => self.items.push(serde_json::to_string(item)?),
            Format::Jsonl => write_json_line(&mut self.text, item)?,
            _ => text(&mut self.text)?,
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.count
    }
}

/// Says on standard error, after the output, why that is incomplete.
pub fn report_missing(out: &mut Output, missing: &[String]) -> io::Result<Exit> {
    for sentence in missing {
        remark(out, &format!("incomplete: {sentence}"))?;
    }
    Ok(if missing.is_empty() { Exit::Fine } else { Exit::Problem })
}

/// One line on standard error, after what has been printed so far.
pub fn remark(out: &mut Output, sentence: &str) -> io::Result<()> {
    out.flush()?;
    if !out.is_closed() {
        tell(sentence);
    }
    Ok(())
}
