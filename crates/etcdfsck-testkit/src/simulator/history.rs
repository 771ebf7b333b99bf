//! Every acknowledged write of a life, and the state after each.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::value::Value;

/// One acknowledged request that changed something.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The store's revision afterwards.
    pub revision: i64,
    /// The commit index afterwards: its entry, or a later one. 0 once a restore has begun a new log.
    pub index: u64,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Put { key: String, value: Value, lease: i64 },
    Delete { key: String },
    Set { record: Record, content: String },
    Remove { record: Record },
}

/// What etcd stores beside keys. A user's content is its roles, a role's is its ranges, and a lease has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Record {
    Lease(i64),
    User(String),
    Role(String),
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease(id) => write!(formatter, "lease {id:x}"),
            Self::User(name) => write!(formatter, "user {name}"),
            Self::Role(name) => write!(formatter, "role {name}"),
        }
    }
}

/// What etcd keeps about a key beside its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamps {
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub value: Value,
    pub stamps: Stamps,
}

/// What a step made of one key or record.
#[derive(Clone, Debug)]
pub struct Version<T> {
    pub step: usize,
    /// `None` for a delete.
    pub content: Option<T>,
}

/// The versions of one key or record, oldest first.
#[derive(Clone, Debug)]
pub struct Timeline<T>(Vec<Version<T>>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Timeline<T> {
    /// The last change among the first `steps` steps.
    pub fn version_after(&self, steps: usize) -> Option<&Version<T>> {
        self.0[..self.0.partition_point(|version| version.step < steps)].last()
    }

    pub fn after(&self, steps: usize) -> Option<&T> {
        self.version_after(steps)?.content.as_ref()
    }

    pub fn during(&self, steps: Range<usize>) -> impl Iterator<Item = &Version<T>> {
        self.0.iter().filter(move |version| steps.contains(&version.step))
    }

    pub fn now(&self) -> Option<&T> {
        self.0.last()?.content.as_ref()
    }
}

/// A state is named by the number of steps that lead to it.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub steps: Vec<Step>,
    pub keys: BTreeMap<String, Timeline<Row>>,
    pub records: BTreeMap<Record, Timeline<String>>,
    /// The revisions at which each value was put.
    revisions: HashMap<Value, Vec<i64>>,
}

impl History {
    pub fn of(steps: Vec<Step>) -> Self {
        let mut history = Self::default();
        for step in steps {
            history.push(step);
        }
        history
    }

    pub fn push(&mut self, step: Step) {
        let (number, revision) = (self.steps.len(), step.revision);
        for change in step.changes.iter().cloned() {
            match change {
                Change::Put { key, value, lease } => {
                    let timeline = self.keys.entry(key).or_default();
                    let (create_revision, version) = match timeline.now() {
                        Some(old) => (old.stamps.create_revision, old.stamps.version + 1),
                        None => (revision, 1),
                    };
                    let stamps = Stamps { create_revision, mod_revision: revision, version, lease };
                    timeline.0.push(Version { step: number, content: Some(Row { value, stamps }) });
                    self.revisions.entry(value).or_default().push(revision);
                }
                Change::Delete { key } => {
                    self.keys.entry(key).or_default().0.push(Version { step: number, content: None });
                }
                Change::Set { record, content } => {
                    self.records.entry(record).or_default().0.push(Version { step: number, content: Some(content) });
                }
                Change::Remove { record } => {
                    self.records.entry(record).or_default().0.push(Version { step: number, content: None });
                }
            }
        }
        self.steps.push(step);
    }

    pub fn row(&self, key: &str) -> Option<&Row> {
        self.keys.get(key)?.now()
    }

    /// The keys that are live now and begin with `prefix`.
    pub fn live(&self, prefix: &str) -> Vec<&str> {
        let from_prefix = self.keys.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        from_prefix.filter(|(_, timeline)| timeline.now().is_some()).map(|(key, _)| key.as_str()).collect()
    }

    /// The revision of a value that was put exactly once.
    pub fn revision_of(&self, value: Value) -> Option<i64> {
        match self.revisions.get(&value)?[..] {
            [revision] => Some(revision),
            _ => None,
        }
    }

    pub fn has_written(&self, value: Value) -> bool {
        self.revisions.contains_key(&value)
    }
}
