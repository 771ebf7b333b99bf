//! The records of `wal` in JSON.

use std::borrow::Cow;

use etcdfsck_check::json::named;
use etcdfsck_check::moment::When;
use etcdfsck_model::past::{Certainty, Standing};
use schemars::JsonSchema;
use serde::Serialize;

use crate::look::fields::{Change, display_as_in_json};
use crate::look::request::{Description, Kind};

/// One record of the log, told apart by the field `record`.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "wal.record")]
pub enum Record<'s> {
    Entry(&'s Listed<'s>),
    Snapshot(Snapshot<'s>),
    Damage(Damage<'s>),
}

/// An entry and what it did.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.entry")]
pub struct Listed<'s> {
    /// A raft entry.
    #[schemars(extend("const" = "entry"))]
    pub record: &'static str,
    /// Its index.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// The segment.
    pub file: &'s str,
    /// The byte in it.
    pub offset: usize,
    /// What became of it.
    pub standing: Standing,
    /// When it was logged; only in a Kubernetes store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<When>,
    /// The Kubernetes field manager behind its write, where the object tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    #[serde(flatten)]
    pub user: Option<named::Requester<'s>>,
    /// What `--kind` selects.
    pub kind: Kind,
    /// What it asks for.
    pub request: &'s Description<'s>,
    /// Null for an overwritten entry.
    pub effect: Option<Outcome<'s>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome<'s> {
    /// How far the rest can be relied on.
    pub certainty: Certainty,
    /// Why it changed nothing.
    pub refused: Option<Cow<'static, str>>,
    /// For a transaction.
    pub branch: Option<Branch>,
    /// The revision that it made.
    pub revision: Option<i64>,
    /// The keys that it changed.
    pub writes: Vec<Written<'s>>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["then", "else"]))]
pub enum Branch {
    Then,
    Else,
}

display_as_in_json!(Branch);

#[derive(Serialize, JsonSchema)]
pub struct Written<'s> {
    /// What happened.
    pub operation: Change,
    #[serde(flatten)]
    pub key: named::Key<'s>,
}

/// A snapshot mark.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.snapshot")]
pub struct Snapshot<'s> {
    /// The mark of a raft snapshot.
    #[schemars(extend("const" = "snapshot"))]
    pub record: &'static str,
    /// Its index.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// The segment.
    pub file: &'s str,
    /// The byte in it.
    pub offset: usize,
}

/// A fault.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.damage")]
pub struct Damage<'s> {
    /// A place that cannot be read as it is.
    #[schemars(extend("const" = "damage"))]
    pub record: &'static str,
    /// The segment.
    pub file: &'s str,
    /// The byte in it.
    pub offset: usize,
    /// What is wrong there.
    pub cause: &'static str,
    /// Whether its checksum shows what it was, so that it is listed.
    pub mended: bool,
    /// The byte at which reading goes on.
    pub resumes: Option<usize>,
}
