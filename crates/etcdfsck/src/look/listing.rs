//! Streams the items of a listing as one JSON document or one object a line, and says what damage has hidden.

use std::io::{self, Write};

use etcdfsck_check::words::defuse;
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::output::{Format, Output};

pub struct Listing<'o> {
    pub out: &'o mut Output,
    items: u64,
}

/// What follows the items in the JSON document.
#[derive(Serialize, JsonSchema)]
pub struct Ending<'a, S> {
    #[serde(flatten)]
    summary: &'a S,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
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
            Format::Json => self.out.list_item(item),
            Format::Jsonl => self.out.json_line(item),
            _ => text(self.out),
        }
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
        let _ = writeln!(io::stderr(), "etcdfsck: {}", defuse(sentence));
    }
    Ok(())
}
