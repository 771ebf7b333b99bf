//! The JSON of the commands that write.

use std::path::PathBuf;

use etcdfsck_check::json::lossy_path;
use etcdfsck_check::{Command, Hex};
use etcdfsck_repair::prune::Leftover;
use etcdfsck_repair::shrink::Figures;
use etcdfsck_repair::{KeyCounts, Loss, Outcome, RefusalKind, Room, SourceUse};
use schemars::JsonSchema;
use serde::Serialize;

/// The fields that all commands that write have in common.
#[derive(Serialize, JsonSchema)]
pub struct Common<'a> {
    /// The command, such as repair or member solo.
    pub command: &'a str,
    /// What was read.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// What is or would be done, in order.
    pub steps: &'a [String],
    /// What else the operator should know.
    pub notes: &'a [String],
    /// What is lost when the plan is applied. Any loss needs `--accept-loss`.
    pub losses: &'a [Loss],
    /// Null unless a damaged db is rebuilt, or `edit` deletes keys.
    pub key_counts: Option<&'a KeyCounts>,
    /// Why nothing was changed; the exit status is then 1.
    refusal: Option<RefusalKind>,
    /// The reason for the refusal, as text.
    reason: Option<&'a str>,
    /// What to do instead, after a refusal.
    safe_steps: Vec<String>,
    /// What to run next; it accepts any losses of the plan. Empty if no action is needed, or if a person must act.
    next: Vec<Command>,
    /// Whether this run wrote the result.
    pub applied: bool,
    /// The new directory or file, once it is written.
    #[serde(serialize_with = "lossy_path")]
    pub out: Option<PathBuf>,
    /// The undo record that was saved.
    #[serde(serialize_with = "lossy_path")]
    pub undo: Option<PathBuf>,
}

impl<'a> Common<'a> {
    fn new(outcome: &'a Outcome) -> Self {
        let (refusal, applied) = (outcome.refusal.as_ref(), outcome.applied.as_ref());
        Self {
            command: &outcome.command,
            path: outcome.path.clone(),
            steps: &outcome.steps,
            notes: &outcome.notes,
            losses: &outcome.losses,
            key_counts: outcome.key_counts.as_ref(),
            refusal: refusal.map(|refusal| refusal.kind),
            reason: refusal.map(|refusal| refusal.reason.as_str()),
            safe_steps: refusal.iter().flat_map(|refusal| &refusal.ways_on).map(ToString::to_string).collect(),
            next: outcome.next_commands(),
            applied: applied.is_some(),
            out: outcome.out.clone(),
            undo: applied.and_then(|applied| applied.undo_record.clone()),
        }
    }
}

/// The plan of a command that changes a directory, and with `--apply` or `--out` its outcome.
/// A command's own fields are absent if the run only handled an interrupted write.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "common.plan")]
pub struct PlanDocument<'a> {
    #[serde(flatten)]
    pub common: Common<'a>,
    /// Each copy that was given with `--from`, and each copy inside the directory that the plan uses.
    pub sources: &'a [SourceUse],
    /// The space that the write needs on each file system.
    pub room: &'a [Room],
    /// Where the full list of losses was saved.
    #[serde(serialize_with = "lossy_path")]
    pub losses_file: Option<PathBuf>,
    #[serde(flatten)]
    pub own: &'a OwnFields,
}

impl<'a> PlanDocument<'a> {
    pub fn new(outcome: &'a Outcome, own: &'a OwnFields) -> Self {
        let losses_file = outcome.applied.as_ref().and_then(|applied| applied.losses_file.clone());
        Self { common: Common::new(outcome), sources: &outcome.sources, room: &outcome.rooms, losses_file, own }
    }
}

/// The fields of a plan that only one command has.
#[derive(Default, Serialize, JsonSchema)]
pub struct OwnFields {
    /// member: a digest of the resulting membership, which must be equal on all hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("nullable" = true))]
    pub fingerprint: Option<Option<String>>,
    /// prune: all leftovers that were found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<Vec<Leftover>>,
    /// prune: how many bytes are freed if the selected leftovers are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed: Option<u64>,
    /// shrink: its result in numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shrink: Option<Figures>,
    /// edit: its result in numbers; absent if the edit is refused before they are computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<etcdfsck_repair::edit::Figures>,
}

/// What was written, or why not. `losses` is always empty and `undo` null.
#[derive(Serialize, JsonSchema)]
pub struct BackupDocument<'a> {
    #[serde(flatten)]
    pub common: Common<'a>,
    /// The revision of what was written; null after a refusal.
    pub revision: Option<i64>,
    /// How many live keys it has; null after a refusal.
    pub keys: Option<usize>,
}

impl<'a> BackupDocument<'a> {
    pub fn new(outcome: &'a Outcome) -> Self {
        let made = outcome.made;
        Self {
            common: Common::new(outcome),
            revision: made.map(|made| made.revision),
            keys: made.map(|made| made.keys),
        }
    }
}

/// What was written, or why not. `undo` is null, except on an etcd-manager volume.
#[derive(Serialize, JsonSchema)]
pub struct RestoreDocument<'a> {
    #[serde(flatten)]
    pub written: BackupDocument<'a>,
    /// The ID of the new member; 0 if a restore onto a volume is refused.
    pub member_id: Hex,
    /// The ID of the new cluster; 0 if a restore onto a volume is refused.
    pub cluster_id: Hex,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<etcdfsck_check::moment::Resolved>,
}
