//! Streams the items of a listing as one JSON document or one object a line, and says what damage has hidden.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdfsck_check::words::{defuse, defuse_json};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::commands::Exit;
use crate::output::{Format, Output};

pub struct Listing<'o> {
    pub out: &'o mut Output,
    items: u64,
}

impl<'o> Listing<'o> {
    /// `name` is the field of the JSON document that holds the items.
    pub fn begin(out: &'o mut Output, name: &str) -> io::Result<Self> {
        if out.format == Format::Json {
            write!(out, "{{\n  \"schema\": 1,\n  \"{name}\": [")?;
        }
        Ok(Self { out, items: 0 })
    }

    /// Adds an item, a struct or map, which `text` writes for people.
    pub fn push(&mut self, item: &impl Serialize, text: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
        self.items += 1;
        if self.out.format == Format::Text {
            return text(self.out);
        }
        let json = serde_json::to_string(item)?;
        let json = defuse_json(&json);
        match self.out.format {
            Format::Jsonl => writeln!(self.out, "{{\"schema\":1,{}", json.strip_prefix('{').unwrap_or(&json)),
            _ => write!(self.out, "{}\n    {json}", if self.items == 1 { "" } else { "," }),
        }
    }

    pub fn len(&self) -> u64 {
        self.items
    }

    /// `summary` holds further fields of the JSON document; `missing` says what could not be read.
    pub fn finish(self, summary: &Value, missing: &[String]) -> io::Result<Exit> {
        if self.out.format == Format::Json {
            write!(self.out, "\n  ]")?;
            for (name, value) in summary.as_object().into_iter().flatten() {
                write!(self.out, ",\n  \"{name}\": {}", defuse_json(&value.to_string()))?;
            }
            writeln!(self.out, ",\n  \"missing\": {}\n}}", defuse_json(&Value::from(missing).to_string()))?;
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

/// Stored bytes under a name, which gains `_base64` when they are not UTF-8. To be flattened into its object.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'static str, pub &'a [u8]);

impl Bytes<'_> {
    pub fn add_to<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        match str::from_utf8(self.1) {
            Ok(text) => map.serialize_entry(self.0, text),
            Err(_) => map.serialize_entry(&format!("{}_base64", self.0), &BASE64_STANDARD.encode(self.1)),
        }
    }
}

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        self.add_to(&mut map)?;
        map.end()
    }
}

/// A lease ID as etcdctl writes it; none for 0.
pub fn lease_id(lease: i64) -> Option<String> {
    (lease != 0).then(|| format!("{lease:x}"))
}
