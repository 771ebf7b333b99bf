//! How `restore` and `backup` ended. They only ever write something new, so there is no plan to confirm or undo.

use std::io::Write;
use std::path::Path;

use anstyle::AnsiColor;
use etcdfsck_check::words::{count, defuse};
use etcdfsck_repair::{Error, Made};
use serde_json::{Value, json};

use crate::commands::Exit;
use crate::output::{Format, Output};

pub struct Outcome<'a> {
    pub command: &'static str,
    pub from: &'a Path,
    pub to: &'a Path,
    /// Further fields for JSON.
    pub extra: Value,
}

impl Outcome<'_> {
    pub fn show(self, result: Result<Made, Error>, out: &mut Output) -> anyhow::Result<Exit> {
        let result = match result {
            Ok(made) => Ok(made),
            Err(Error::Refused(refusal)) => Err(refusal),
            Err(error) => return Err(error.into()),
        };
        let (made, refusal) = (result.as_ref().ok(), result.as_ref().err());
        let (from, to) = (self.from.to_string_lossy(), self.to.to_string_lossy());
        if out.format == Format::Json {
            let mut document = json!({
                "command": self.command,
                "path": from,
                "steps": made.map_or(&[][..], |made| &made.steps),
                "notes": made.map_or(&[][..], |made| &made.notes),
                "losses": [],
                "refusal": refusal.map(|refusal| refusal.kind),
                "reason": refusal.map(|refusal| &refusal.reason),
                "safe_steps": refusal.map_or(&[][..], |refusal| &refusal.safe_steps),
                "applied": made.is_some(),
                "out": made.map(|_| &to),
                "undo": null,
                "revision": made.map(|made| made.revision),
                "keys": made.map(|made| made.keys),
            });
            self.extra.as_object().into_iter().flatten().for_each(|(field, value)| document[field] = value.clone());
            out.json(&document)?;
        } else if let Some(made) = made {
            let verdict = out.paint(AnsiColor::Green.on_default().bold(), format!("{} done", self.command));
            writeln!(out, "{}: {verdict}; revision {}, {}", defuse(&to), made.revision, count(made.keys, "key"))?;
            (1..).zip(&made.steps).try_for_each(|(number, step)| writeln!(out, "{number:>3}. {}", defuse(step)))?;
            made.notes.iter().try_for_each(|note| writeln!(out, "\n{}", defuse(note)))?;
        } else if let Some(refusal) = refusal {
            let verdict = out.paint(AnsiColor::Red.on_default().bold(), format!("{} is REFUSED", self.command));
            writeln!(out, "{}: {verdict}\n\n{}", defuse(&from), defuse(&refusal.reason))?;
            refusal.safe_steps.iter().try_for_each(|step| writeln!(out, "  - {}", defuse(step)))?;
            writeln!(out, "Nothing was written.")?;
        }
        Ok(if made.is_some() { Exit::Fine } else { Exit::Problem })
    }
}
