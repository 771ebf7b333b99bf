//! Which fields of each command's JSON the snapshots record, and how they are written down.
//!
//! A field that is not listed here never changes a snapshot. Sentences are left out because they may change in any
//! release, and the figures of `room` because they depend on the file system.

use serde_json::Value;
use sha2::{Digest, Sha256};

use Field::{Count, Digested, Each, Grouped, Object, Plain};

/// One field of a JSON object, by its name, and how much of it to record.
pub enum Field {
    /// The value as it is, also if it is a short list or an object.
    Plain(&'static str),
    /// The length of a list.
    Count(&'static str),
    /// These fields of an object.
    Object(&'static str, &'static [Field]),
    /// These fields of each item of a list.
    Each(&'static str, &'static [Field]),
    /// The length of a list, and a digest of these fields of its items.
    Digested(&'static str, &'static [Field]),
    /// As `Each`, but of the items that agree in the first field, all after the first become a count and a digest.
    Grouped(&'static str, &'static [Field]),
}

pub const CHECK: &[Field] = &[Each("targets", CHECK_TARGET)];

const CHECK_TARGET: &[Field] = &[
    Plain("path"),
    Plain("kind"),
    Plain("restart"),
    Plain("assumed_version"),
    Object(
        "member",
        &[Plain("id"), Plain("cluster_id"), Plain("name"), Plain("voters"), Plain("sole_voter"), Plain("v2_keys")],
    ),
    Object(
        "log",
        &[Plain("term"), Plain("snapshot_index"), Plain("first_index"), Plain("commit_index"), Plain("last_index")],
    ),
    Object(
        "backend",
        &[
            Plain("consistent_index"),
            Plain("revision"),
            Plain("compact_revision"),
            Plain("keys"),
            Plain("rows"),
            Plain("size"),
        ],
    ),
    Object("coverage", &[Plain("live_values"), Plain("verified"), Plain("unverified")]),
    Grouped("findings", FINDING),
    Plain("next"),
];

const FINDING: &[Field] = &[
    Plain("code"),
    Plain("severity"),
    Plain("file"),
    Plain("offset"),
    Plain("repeats"),
    Object(
        "evidence",
        &[
            Plain("page"),
            Plain("raft_index"),
            Plain("revision"),
            Plain("last_revision"),
            Plain("expected"),
            Plain("found"),
            Digested("keys", &[Plain("key"), Plain("key_base64")]),
        ],
    ),
];

/// For `repair` and `member solo`.
pub const PLAN: &[Field] = &[
    Plain("command"),
    Plain("path"),
    Plain("refusal"),
    Count("steps"),
    Count("safe_steps"),
    Plain("next"),
    Each("sources", &[Plain("path"), Plain("used")]),
    Each("losses", LOSS),
    Plain("fingerprint"),
    Plain("applied"),
    Plain("out"),
    Plain("undo"),
    Plain("losses_file"),
    Count("room"),
];

const LOSS: &[Field] = &[
    Plain("kind"),
    Each("entries", &[Plain("first"), Plain("last")]),
    Digested("keys", &[Plain("key"), Plain("key_base64"), Plain("falls_back_to_revision")]),
    Each("revisions", &[Plain("first"), Plain("last")]),
];

pub const KEYS: &[Field] = &[Plain("revision"), Plain("count"), Digested("keys", LISTED_KEY), Count("missing")];

const LISTED_KEY: &[Field] = &[
    Plain("api"),
    Plain("key"),
    Plain("key_base64"),
    Plain("create_revision"),
    Plain("mod_revision"),
    Plain("version"),
    Plain("lease"),
    Plain("expires"),
    Plain("size"),
    Plain("value"),
    Plain("value_base64"),
];

pub const DIFF: &[Field] = &[
    Plain("move"),
    Plain("compared_at_revision"),
    Plain("totals"),
    Digested("prefixes", &[Plain("key"), Plain("key_base64"), Plain("counts")]),
    Digested("keys", &[Plain("key"), Plain("key_base64"), Plain("fate"), Plain("old_revision"), Plain("new_revision")]),
    Plain("keys_omitted"),
    Each("targets", DIFF_SIDE),
];

const DIFF_SIDE: &[Field] = &[
    Plain("path"),
    Plain("kind"),
    Plain("etcd_version"),
    Plain("cluster_id"),
    Plain("revision"),
    Plain("keys"),
    Plain("v2_keys"),
    Grouped("findings", FINDING),
];

/// A JSON value, reduced to the listed fields.
#[derive(PartialEq)]
pub enum Projected {
    Null,
    Text(String),
    Fields(Vec<(&'static str, Projected)>),
    List(Vec<Projected>),
}

pub fn project(object: &Value, fields: &[Field]) -> Projected {
    let mut projected = Vec::new();
    for field in fields {
        let (Plain(name) | Count(name) | Object(name, _) | Each(name, _) | Digested(name, _) | Grouped(name, _)) =
            field;
        projected.push((*name, project_value(&object[name], field)));
    }
    Projected::Fields(projected)
}

fn project_value(value: &Value, field: &Field) -> Projected {
    if value.is_null() {
        return Projected::Null;
    }
    let items = || value.as_array().expect("the field is a list");
    let each = |fields| items().iter().map(|item| project(item, fields)).collect::<Vec<_>>();
    match *field {
        Plain(_) => Projected::Text(value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        Count(_) => Projected::Text(items().len().to_string()),
        Object(_, fields) => project(value, fields),
        Each(_, fields) => Projected::List(each(fields)),
        Digested(_, fields) => Projected::Text(count_and_digest(&each(fields))),
        Grouped(_, fields) => Projected::List(fold_repeats(each(fields))),
    }
}

fn fold_repeats(items: Vec<Projected>) -> Vec<Projected> {
    let mut groups: Vec<Vec<Projected>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| group[0].first_field() == item.first_field()) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    let mut folded = Vec::new();
    for mut group in groups {
        let rest = group.split_off(1);
        folded.append(&mut group);
        if !rest.is_empty() {
            folded.push(Projected::Text(format!("+{}", count_and_digest(&rest))));
        }
    }
    folded
}

fn count_and_digest(items: &[Projected]) -> String {
    if items.is_empty() {
        return "0".to_owned();
    }
    let mut hasher = Sha256::new();
    for item in items {
        hasher.update(item.text());
    }
    let digest = hasher.finalize();
    format!("{}#{:02x}{:02x}{:02x}", items.len(), digest[0], digest[1], digest[2])
}

impl Projected {
    /// All of it, but for the fields that are null or absent.
    pub fn text(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Text(text) => text.clone(),
            Self::List(items) => format!("[{}]", items.iter().map(Self::text).collect::<Vec<_>>().join(" ")),
            Self::Fields(fields) => {
                let mut parts = Vec::new();
                for (name, value) in fields {
                    if !matches!(value, Self::Null) {
                        parts.push(format!("{name}={}", value.text()));
                    }
                }
                format!("{{{}}}", parts.join(" "))
            }
        }
    }

    /// As [`Self::text`], without the fields that `base` has too.
    pub fn changes_from(&self, base: &Self) -> String {
        match (self, base) {
            (Self::Fields(fields), Self::Fields(base_fields)) => {
                let mut parts = Vec::new();
                for ((name, value), (_, base_value)) in fields.iter().zip(base_fields) {
                    if value != base_value {
                        parts.push(format!("{name}={}", value.changes_from(base_value)));
                    }
                }
                format!("{{{}}}", parts.join(" "))
            }
            (Self::List(items), Self::List(base_items)) if items.len() == base_items.len() => {
                let parts: Vec<_> = items.iter().zip(base_items).map(|(item, base)| item.changes_from(base)).collect();
                format!("[{}]", parts.join(" "))
            }
            _ => self.text(),
        }
    }

    fn first_field(&self) -> Option<&Self> {
        match self {
            Self::Fields(fields) => fields.first().map(|(_, value)| value),
            _ => None,
        }
    }
}
