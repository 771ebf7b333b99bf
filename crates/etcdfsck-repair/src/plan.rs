//! What a Fix command means to do, as data. Building a plan touches nothing.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use etcdfsck_check::{Advice, Command};
use serde::Serialize;

use crate::files::tree::Entry;
use crate::key_counts::KeyCounts;
use crate::layout::Place;
use crate::loss::Loss;
use crate::refusal::Refusal;

/// One write to a data directory. `'a` lets the producers borrow from the loaded member.
#[derive(Default)]
pub struct Plan<'a> {
    /// What is done, a sentence each. A repair step says which copy mends which fault.
    pub steps: Vec<String>,
    /// What the operator should know or do next, such as flags to change.
    pub notes: Vec<String>,
    /// Anything here makes the plan need `--accept-loss`.
    pub losses: Vec<Loss>,
    /// Where a damaged backend is written anew, or keys are deleted.
    pub key_counts: Option<KeyCounts>,
    /// Set when the plan must not be carried out, whatever the flags.
    pub refusal: Option<Refusal>,
    /// Producers run in this order. A put outranks a removal of the same place, and a later put an earlier one.
    pub changes: Vec<Change<'a>>,
    pub voters: Voters,
    pub sources: Vec<SourceUse>,
    /// The result may lack entries that its backend has applied, until a leader sends them.
    pub awaits_leader: bool,
    /// What to try before accepting the losses.
    pub before_accepting: Option<Advice>,
    /// What to run once it is carried out.
    pub afterwards: Option<Command>,
    pub(crate) undoing: Option<Undoing>,
}

/// How the plan uses a copy that was named with `--from`, or found in the directory.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[schemars(rename = "common.source_use")]
pub struct SourceUse {
    /// The path as it was given.
    #[serde(serialize_with = "etcdfsck_check::json::lossy_path")]
    pub path: PathBuf,
    /// Whether the plan takes anything from it, or relies on it as evidence.
    pub used: bool,
    /// Why it was left out.
    pub reason: Option<String>,
}

/// How an `undo` plan differs from the others.
pub(crate) struct Undoing {
    pub record: PathBuf,
    /// Directories that the reversed write had made.
    pub spare_dirs: Vec<PathBuf>,
}

impl<'a> Plan<'a> {
    pub fn refused(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }

    pub fn uses(&mut self, source: &Path) {
        if self.sources.iter().all(|known| known.path != source) {
            self.sources.push(SourceUse { path: source.to_owned(), used: true, reason: None });
        }
    }

    pub fn step(&mut self, sentence: impl Into<String>) {
        self.steps.push(sentence.into());
    }

    pub fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    /// Creates or replaces a file. `produce` gets it empty, open for reading and writing; `size` is the room that it
    /// will take on disk, holes not counted.
    pub fn put(&mut self, place: Place, size: u64, produce: impl FnOnce(&mut File) -> io::Result<()> + 'a) {
        self.changes.push(Change::Put { place, size, produce: Box::new(produce) });
    }

    pub fn put_bytes(&mut self, place: Place, bytes: Vec<u8>) {
        self.put(place, bytes.len() as u64, move |file| file.write_all(&bytes));
    }

    /// Takes a file or a tree out of the directory and into the undo record.
    pub fn remove(&mut self, place: Place) {
        self.changes.push(Change::Remove(place));
    }
}

/// Writes the bytes of one new file.
pub type Producer<'a> = Box<dyn FnOnce(&mut File) -> io::Result<()> + 'a>;

pub enum Change<'a> {
    Put {
        place: Place,
        size: u64,
        produce: Producer<'a>,
    },
    Remove(Place),
    /// Puts back a file or tree that an undo record has `saved`.
    PutBack {
        target: PathBuf,
        saved: PathBuf,
        entries: Vec<Entry>,
    },
}

/// Whether others count on this member's votes and acknowledgements. If so, `undo` is refused once it has run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Voters {
    Sole,
    /// Also stands for uncertain membership.
    #[default]
    Several,
}

impl Voters {
    pub(crate) fn of(member: &etcdfsck_model::Member<'_>) -> Self {
        if member.is_sole_voter() { Self::Sole } else { Self::Several }
    }
}
