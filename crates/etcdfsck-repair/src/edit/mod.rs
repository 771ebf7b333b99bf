//! `edit`: deletes or puts keys, or switches auth off, on stopped members.
//!
//! Each member is brought to the end of the best log, gets the same change, and begins a new log from there. The
//! change itself is in no log, so raft could not tell a member without it from one that merely lags. Two things do:
//!
//! - The cluster takes a new ID. A member that has not had the plan is turned away, however many of them run.
//! - The new log begins past the end of the old one. A member that the plan cannot bring along takes only the new ID,
//!   and then needs the leader's whole backend. Such members are never a majority, so none of them can lead.

mod agree;
mod arrival;
mod change;
mod follow;
mod saved;
mod values;

use std::path::Path;

use etcdfsck_check::words::shell_path;
use etcdfsck_check::{Diagnosis, Source};
use etcdfsck_source::Files;

use self::agree::Copies;
pub use self::change::Edit;
pub use self::follow::{Figures, Planned};
use self::saved::SavedEdit;
pub use self::values::LARGEST_VALUE;
use crate::error::{Error, Result};
use crate::files::sealed::Sealed;
use crate::plan::SourceUse;
use crate::refusal::Refusal;

/// An edit as it is settled for every member. A member's plan borrows its values and entries.
pub struct Decision {
    settled: Result<SavedEdit, Refusal>,
    sources: Vec<SourceUse>,
    is_from_file: bool,
}

impl Decision {
    /// `copies` are the other members, and where the values to put are unless `value` is given.
    pub fn new(diagnosis: &Diagnosis<'_>, copies: &[Files], edit: &Edit, value: Option<&[u8]>) -> Self {
        // They are no part of the diagnosis: a copy is named here just because it holds another value.
        let sources = Source::vet_all(&diagnosis.member, copies);
        let copies = Copies::sort(&diagnosis.member, &sources, !edit.put.is_empty() && value.is_none());
        Self { settled: agree::settle(diagnosis, &copies, edit, value), sources: copies.uses(), is_from_file: false }
    }

    /// The edit that was planned on another host.
    pub fn load(path: &Path) -> Result<Self> {
        let saved = SavedEdit::read(path)?;
        let saved =
            saved.ok_or_else(|| Error::unusable(path, "not a complete plan saved by `etcdfsck edit --save-plan`"))?;
        Ok(Self { settled: Ok(saved), sources: Vec::new(), is_from_file: true })
    }

    /// Whether it was made for these arguments.
    pub fn is_for(&self, edit: &Edit, value: Option<&[u8]>) -> bool {
        self.settled.as_ref().is_ok_and(|saved| {
            let has_value = |value: &[u8]| saved.change.puts.iter().all(|put| put.value == value);
            saved.change.asked == *edit && value.is_none_or(has_value)
        })
    }

    /// What it means for one member. It is saved at `save_to` for the others.
    pub fn plan<'a>(&'a self, diagnosis: &'a Diagnosis<'a>, quota: u64, save_to: Option<&Path>) -> Result<Planned<'a>> {
        let attempt =
            self.settled.as_ref().map_err(Refusal::clone).and_then(|saved| follow::plan(diagnosis, saved, quota));
        let mut planned = attempt.unwrap_or_else(Planned::from);
        let plan = &mut planned.plan;
        plan.sources.extend(self.sources.iter().filter(|source| !source.used || plan.refusal.is_none()).cloned());
        let Ok(saved) = &self.settled else { return Ok(planned) };
        if plan.changes.is_empty() || self.is_from_file {
            return Ok(planned);
        }
        if let Some(path) = save_to {
            saved.write_once(path)?;
            let consent = if plan.losses.is_empty() { "" } else { " --accept-loss" };
            plan.note(format!(
                "Saved. Copy the file to the other hosts, and run there:  etcdfsck edit DIR --plan {} --apply{consent}",
                shell_path(path)
            ));
        } else if saved.members.len() > 1 {
            let refusal = Refusal::unsafe_for_cluster("Every member must get exactly this edit.");
            plan.refusal =
                Some(refusal.instead("Add --save-plan FILE, and apply that file on each member with --plan."));
        }
        Ok(planned)
    }
}
