//! What a command that writes has planned, refused or done. Text and JSON are both rendered from this.

use std::mem::take;
use std::path::{Path, PathBuf};

use etcdfsck_check::{Advice, Command};

use crate::error::{Error, Result};
use crate::key_counts::KeyCounts;
use crate::loss::Loss;
use crate::plan::{Plan, SourceUse};
use crate::refusal::{Refusal, RefusalKind};
use crate::write::{Applied, Room};

pub struct Outcome {
    /// Such as `repair` or `member solo`.
    pub command: String,
    /// What was read.
    pub path: PathBuf,
    pub steps: Vec<String>,
    pub notes: Vec<String>,
    pub losses: Vec<Loss>,
    pub key_counts: Option<KeyCounts>,
    pub sources: Vec<SourceUse>,
    pub refusal: Option<Refusal>,
    pub has_work: bool,
    pub rooms: Vec<Room>,
    pub applied: Option<Applied>,
    /// The new directory or file, once it is written.
    pub out: Option<PathBuf>,
    /// What carries the plan out, or comes after it.
    pub next: Option<Advice>,
    /// What `restore` or `backup` has written.
    pub made: Option<Made>,
}

#[derive(Clone, Copy, Debug)]
pub struct Made {
    pub revision: i64,
    pub keys: usize,
}

impl Outcome {
    /// Takes the words out of `plan`, and leaves its changes.
    pub(crate) fn of(command: &str, path: &Path, plan: &mut Plan<'_>) -> Self {
        Self {
            command: command.to_owned(),
            path: path.to_owned(),
            steps: take(&mut plan.steps),
            notes: take(&mut plan.notes),
            losses: take(&mut plan.losses),
            key_counts: plan.key_counts.take(),
            sources: take(&mut plan.sources),
            refusal: plan.refusal.take(),
            has_work: true,
            rooms: Vec::new(),
            applied: None,
            out: None,
            next: None,
            made: None,
        }
    }

    /// Of a command that has read `path` to write something new at `out`, and says how in `plan`.
    pub(crate) fn of_new(
        command: &str,
        path: &Path,
        out: &Path,
        plan: &mut Plan<'_>,
        made: Result<Made>,
    ) -> Result<Self> {
        match made {
            Ok(made) => Ok(Self {
                applied: Some(Applied::default()),
                out: Some(out.to_owned()),
                made: Some(made),
                ..Self::of(command, path, plan)
            }),
            Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::NeedsAcceptLoss => {
                Ok(Self { refusal: Some(refusal), ..Self::of(command, path, plan) })
            }
            Err(Error::Refused(refusal)) => Ok(Self::of(command, path, &mut Plan::refused(refusal))),
            Err(error) => Err(error),
        }
    }

    /// For `next` in JSON.
    pub fn next_commands(&self) -> Vec<Command> {
        let ways_on = self.refusal.iter().flat_map(|refusal| &refusal.ways_on);
        ways_on.chain(&self.next).flat_map(Advice::commands).collect()
    }
}
