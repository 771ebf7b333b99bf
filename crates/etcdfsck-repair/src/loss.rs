//! What is gone once a plan is carried out.

use etcdfsck_check::Key;
use schemars::JsonSchema;
use serde::Serialize;

/// Something that is gone once the plan is carried out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.loss")]
pub struct Loss {
    /// What kind of loss it is.
    pub kind: LossKind,
    /// The loss in words.
    pub message: String,
    /// The keys that are known to be affected.
    pub keys: Vec<LostKey>,
    /// Keys whose value is right, and whose revisions and version are estimates.
    pub recounted_keys: Vec<Key>,
    /// Revisions whose keys can no longer be named.
    pub revisions: Vec<RevisionRange>,
    /// Log entries whose writes can no longer be named.
    pub entries: Vec<EntryRange>,
}

/// A kind of loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LossKind {
    /// An unknown number of writes after the last entry.
    LogEnd,
    /// The writes of `entries`.
    Entries,
    /// The rows of `revisions`.
    Rows,
    /// The same, where the last range has no end and is given as the largest number.
    NewestRows,
    /// Leases, alarms, users and roles.
    Records,
    /// `keys` cannot be shown to be as they were.
    UnprovenKeys,
    /// `keys` may have been deleted.
    RevivedKeys,
    /// `keys` take another copy's value, which nothing proves right.
    DisputedKeys,
    /// `keys` keep changes that came after lost writes.
    InexactReplay,
    /// `keys` are otherwise than a page or an entry has them, for no known reason.
    UnaccountedKeys,
    /// The requests of `entries`, for `keys`, are taken to have been refused, and no backend confirms that.
    RefusedRequests,
    /// The revisions and version of `recounted_keys`.
    Counters,
    /// Old versions of keys.
    History,
    /// Keys of the v2 API.
    V2Keys,
    /// Nothing is known to be lost, and nothing shows that.
    Unproven,
    /// Writes that only another copy has.
    NewerCopy,
    /// A copy that `prune` takes away.
    PrunedCopy,
    /// Whatever was written after the change that `undo` reverses.
    LaterWrites,
    /// `keys` are deleted, as `edit` was asked to.
    DeletedKeys,
    /// The present values of `keys`, over which `edit` puts others before it compacts.
    OverwrittenKeys,
}

impl Loss {
    pub fn new(kind: LossKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            keys: Vec::new(),
            recounted_keys: Vec::new(),
            revisions: Vec::new(),
            entries: Vec::new(),
        }
    }

    pub fn with_keys(self, keys: impl IntoIterator<Item = LostKey>) -> Self {
        Self { keys: keys.into_iter().collect(), ..self }
    }

    pub fn with_entries(self, ranges: impl IntoIterator<Item = std::ops::RangeInclusive<u64>>) -> Self {
        let entries = ranges.into_iter().map(|range| EntryRange { first: *range.start(), last: *range.end() });
        Self { entries: entries.collect(), ..self }
    }

    pub(crate) fn of_v2_writes() -> Self {
        let message = "v2 keys live only in the .snap file and the log. Writes to them in the lost entries are gone.";
        Self::new(LossKind::V2Keys, message)
    }
}

/// A key that a loss affects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LostKey {
    #[serde(flatten)]
    pub key: Key,
    /// The revision of the older value that it holds afterwards; null if it has none.
    pub falls_back_to_revision: Option<i64>,
    /// It keeps the value that it has now, which cannot be shown to be the right one.
    pub unchanged: bool,
}

impl LostKey {
    pub fn new(key: &[u8], falls_back_to_revision: Option<i64>) -> Self {
        Self { key: Key(key.to_vec()), falls_back_to_revision, unchanged: false }
    }
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RevisionRange {
    /// The first revision.
    pub first: i64,
    /// The last revision.
    pub last: i64,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct EntryRange {
    /// The first raft index.
    pub first: u64,
    /// The last raft index.
    pub last: u64,
}
