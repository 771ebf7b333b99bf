//! What a Fix command means to do, as data. Building a plan touches nothing.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use etcdfsck_check::json::named;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::undo::Reversal;

/// One write to a data directory. `'a` lets the producers borrow from the loaded member.
#[derive(Default)]
pub struct Plan<'a> {
    /// What is done, a sentence each. A repair step says which copy mends which fault.
    pub steps: Vec<String>,
    /// What the operator should know or do next, such as flags to change.
    pub notes: Vec<String>,
    /// Anything here makes the plan need `--accept-loss`.
    pub losses: Vec<Loss>,
    /// Set when the plan must not be carried out, whatever the flags.
    pub refusal: Option<Refusal>,
    /// Producers run in this order. A put outranks a removal of the same place, and a later put an earlier one.
    pub changes: Vec<Change<'a>>,
    pub voters: Voters,
}

impl<'a> Plan<'a> {
    pub fn refused(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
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
    /// Made by [`crate::Directory::plan_undo`].
    Undo(Reversal),
}

/// Where a change happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A name in `member/snap`.
    Snap(OsString),
    /// A name in the WAL directory, wherever that is.
    Wal(OsString),
    /// Any other path: absolute, or relative to the data directory.
    Other(PathBuf),
}

impl Place {
    pub fn db() -> Self {
        Self::snap("db")
    }

    pub fn snap(name: impl Into<OsString>) -> Self {
        Self::Snap(name.into())
    }

    pub fn wal(name: impl Into<OsString>) -> Self {
        Self::Wal(name.into())
    }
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

/// Something that is gone once the plan is carried out.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "common.loss")]
pub struct Loss {
    /// The loss in words.
    pub message: String,
    /// The keys that can be named.
    pub keys: Vec<LostKey>,
    /// Revisions whose keys can no longer be named.
    pub revisions: Vec<RevisionRange>,
}

impl Loss {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LostKey {
    #[serde(flatten, serialize_with = "as_key")]
    #[schemars(with = "named::Key")]
    pub key: Vec<u8>,
    /// The revision of the older value that the key holds afterwards, if it is not gone altogether.
    #[serde(rename = "falls_back_to_revision")]
    pub falls_back_to: Option<i64>,
}

fn as_key<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    named::Key(key).serialize(serializer)
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RevisionRange {
    /// The first revision.
    pub first: i64,
    /// The last, included.
    pub last: i64,
}

/// Why nothing is changed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
    /// What the operator can safely do instead.
    pub safe_steps: Vec<String>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), safe_steps: Vec::new() }
    }

    pub fn instead(mut self, safe_step: impl Into<String>) -> Self {
        self.safe_steps.push(safe_step.into());
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["needs-accept-loss", "unsafe-for-cluster", "no-space", "unrepairable"]))]
pub enum RefusalKind {
    NeedsAcceptLoss,
    UnsafeForCluster,
    NoSpace,
    Unrepairable,
}
