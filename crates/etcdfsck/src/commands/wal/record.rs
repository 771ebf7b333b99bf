//! The records of `wal` in JSON.

use std::borrow::Cow;

use etcdfsck_check::json::named;
use etcdfsck_check::moment::When;
use etcdfsck_model::past::{Certainty, Standing};
use schemars::JsonSchema;
use serde::Serialize;

use crate::look::fields::{Change, display_as_in_json};
use crate::look::request::{Description, Kind};

/// One WAL record. The field `record` says which kind it is.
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
    /// The WAL file.
    pub file: &'s str,
    /// The byte offset in that file.
    pub offset: usize,
    /// Whether it is committed, uncommitted or overwritten.
    pub standing: Standing,
    /// When it was written to the WAL; only for Kubernetes data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<When>,
    /// The Kubernetes field manager that made the write, if the object records it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    #[serde(flatten)]
    pub user: Option<named::Requester<'s>>,
    /// The kind of request, as used by `--kind`.
    pub kind: Kind,
    /// The request in the entry.
    pub request: &'s Description<'s>,
    /// Null for an overwritten entry.
    pub effect: Option<Outcome<'s>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome<'s> {
    /// How certain the other fields are.
    pub certainty: Certainty,
    /// Why it changed nothing.
    pub refused: Option<Cow<'static, str>>,
    /// The branch that a transaction took.
    pub branch: Option<Branch>,
    /// The revision that it created.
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
    /// The WAL file.
    pub file: &'s str,
    /// The byte offset in that file.
    pub offset: usize,
}

/// Damage in the WAL.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.damage")]
pub struct Damage<'s> {
    /// A damaged part of a WAL file.
    #[schemars(extend("const" = "damage"))]
    pub record: &'static str,
    /// The WAL file.
    pub file: &'s str,
    /// The byte offset in that file.
    pub offset: usize,
    /// What is wrong there.
    pub cause: &'static str,
    /// Whether the record was recovered from its checksum. If so, it is listed.
    pub mended: bool,
    /// The byte offset at which reading continues.
    pub resumes: Option<usize>,
}
