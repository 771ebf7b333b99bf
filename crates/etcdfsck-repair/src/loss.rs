//! What is gone once a plan is carried out.

use etcdfsck_check::Key;
use schemars::JsonSchema;
use serde::Serialize;

/// Something that is lost when the plan is applied.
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
    /// Revisions whose keys can no longer be identified.
    pub revisions: Vec<RevisionRange>,
    /// WAL entries whose writes can no longer be identified.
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
    /// The key versions of `revisions`.
    Rows,
    /// The key versions of `revisions`, where the last range has no end and is given as the largest number.
    NewestRows,
    /// Leases, alarms, users and roles.
    Records,
    /// Nothing confirms that `keys` are the same as before.
    UnprovenKeys,
    /// `keys` may have been deleted.
    RevivedKeys,
    /// `keys` get the value of another copy, and nothing proves that this value is right.
    DisputedKeys,
    /// `keys` keep changes that came after lost writes.
    InexactReplay,
    /// A db page or a WAL entry differs from the result in `keys`, for no known reason.
    UnaccountedKeys,
    /// The requests of `entries`, for `keys`, are treated as refused, and no db confirms that.
    RefusedRequests,
    /// The revisions and version of `recounted_keys`.
    Counters,
    /// Old versions of keys.
    History,
    /// Keys of the v2 API.
    V2Keys,
    /// Nothing is known to be lost, but nothing proves that the data is complete.
    Unproven,
    /// Writes that only another copy has.
    NewerCopy,
    /// A copy that `prune` removes.
    PrunedCopy,
    /// Everything that was written after the change that `undo` reverses.
    LaterWrites,
    /// `keys` are deleted by `edit`, as requested.
    DeletedKeys,
    /// The current values of `keys`, which `edit` overwrites before it compacts.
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
        let message =
            "v2 keys are stored only in the .snap file and the WAL. Writes to v2 keys in the lost entries are gone.";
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
    /// The key keeps its current value, but nothing confirms that this value is right.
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
