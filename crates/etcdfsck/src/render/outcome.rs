//! How `restore` and `backup` ended. They only ever write something new, so there is no plan to confirm or undo.

use std::io::Write;
use std::path::Path;

use anstyle::AnsiColor;
use etcdfsck_check::Hex;
use etcdfsck_check::words::{count, defuse};
use etcdfsck_format::raft::Identity;
use etcdfsck_repair::{Error, Made};

use crate::commands::Exit;
use crate::documents::fix::{BackupDocument, Common, Refused, RestoreDocument};
use crate::output::{Format, Output};

pub struct Outcome<'a> {
    pub command: &'static str,
    pub from: &'a Path,
    pub to: &'a Path,
    /// The member and cluster that a restore makes.
    pub founded: Option<Identity>,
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
            let common = Common {
                command: self.command,
                path: self.from.to_owned(),
                steps: made.map_or(&[], |made| &made.steps),
                notes: made.map_or(&[], |made| &made.notes),
                losses: &[],
                refused: Refused::by(refusal),
                applied: made.is_some(),
                out: made.map(|_| self.to.to_owned()),
                undo: None,
            };
            let written =
                BackupDocument { common, revision: made.map(|made| made.revision), keys: made.map(|made| made.keys) };
            match self.founded {
                Some(new) => out.json(&RestoreDocument {
                    written,
                    member_id: Hex(new.member_id),
                    cluster_id: Hex(new.cluster_id),
                })?,
                None => out.json(&written)?,
            }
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
