//! The result of `diff`: the verdict, a summary by prefix, the keys, and the findings.

use std::cmp::Reverse;
use std::io::Write;
use std::path::Path;

use anstyle::AnsiColor;
use etcdfsck_check::diff::{Counts, Diff, Difference, Fate, Move, Side, differing};
use etcdfsck_check::json::named;
use etcdfsck_check::words::{count, defuse, escape};
use etcdfsck_check::{Command, Findings, Hex, Key, Severity};
use etcdfsck_source::Kind;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::output::Output;
use crate::render;
use crate::render::table::Table;

const PREFIXES_SHOWN: usize = 15;

/// Whether a migration, restore or upgrade kept everything.
#[derive(Serialize, JsonSchema)]
pub struct Document<'a> {
    /// How NEW seems to have come from OLD.
    #[serde(rename = "move")]
    kind: Move,
    /// OLD, then NEW. The findings are on NEW.
    targets: [Described; 2],
    /// The revision at which NEW was read.
    compared_at_revision: i64,
    /// Of all keys.
    #[schemars(with = "NamedCounts")]
    totals: &'a Counts,
    /// The same by prefix.
    prefixes: Vec<Prefix<'a>>,
    /// The keys that differ, up to `--limit` for each `fate`.
    keys: Vec<Listed<'a>>,
    /// How many more there are.
    keys_omitted: u64,
    /// `check` for each side that is damaged.
    next: &'a [Command],
}

/// One side of the move.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "diff.side")]
pub struct Described {
    /// The path or endpoint, as given.
    path: String,
    /// What the path is.
    kind: Kind,
    /// The series that wrote the files, or the release of a live member.
    #[serde(rename = "etcd_version")]
    version: String,
    /// Null for a backup.
    cluster_id: Option<Hex>,
    /// Its revision.
    revision: i64,
    /// Its live keys.
    keys: u64,
    /// Its v2 keys; null where they cannot be read.
    v2_keys: Option<usize>,
    /// All of them are on NEW.
    findings: Findings,
}

/// The keys under one prefix, which is in `key`.
#[derive(Serialize, JsonSchema)]
struct Prefix<'a> {
    #[serde(flatten)]
    prefix: Key,
    /// Of the keys under it.
    #[schemars(with = "NamedCounts")]
    counts: &'a Counts,
}

/// A key that differs.
#[derive(Serialize, JsonSchema)]
struct Listed<'a> {
    #[serde(flatten)]
    difference: &'a Difference,
    #[serde(flatten)]
    values: Values,
}

#[derive(Default, Serialize, JsonSchema)]
struct Values {
    #[serde(flatten, serialize_with = "as_old_value")]
    #[schemars(with = "named::OldValue")]
    old: Option<Vec<u8>>,
    #[serde(flatten, serialize_with = "as_new_value")]
    #[schemars(with = "named::NewValue")]
    new: Option<Vec<u8>>,
}

impl Values {
    fn named(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        [("old", &self.old), ("new", &self.new)].into_iter().filter_map(|(side, value)| Some((side, value.as_deref()?)))
    }
}

fn as_old_value<S: Serializer>(value: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(|value| named::OldValue(value)).serialize(serializer)
}

fn as_new_value<S: Serializer>(value: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(|value| named::NewValue(value)).serialize(serializer)
}

/// How many keys have each `fate`. One that is absent means 0.
#[derive(JsonSchema)]
#[schemars(rename = "diff.counts", schema_with = "crate::schema::counts_by::<Fate>")]
struct NamedCounts;

impl Described {
    pub fn new(path: &Path, kind: Kind, version: String, side: &Side<'_>) -> Self {
        Self {
            path: path.to_string_lossy().into_owned(),
            kind,
            version,
            cluster_id: side.cluster_id.map(Hex),
            revision: side.revision,
            keys: side.key_count,
            v2_keys: side.v2.map(|store| store.keys().count()),
            findings: Findings::default(),
        }
    }
}

impl<'a> Document<'a> {
    /// Looks up the listed keys' values if given the sides to read them from.
    pub fn new(
        [old, new]: [Described; 2],
        diff: &'a Diff<'_>,
        values_from: Option<(&Side<'_>, &Side<'_>)>,
    ) -> anyhow::Result<Self> {
        let listed = |difference: &'a Difference| {
            let key = &difference.key.0;
            let values = match values_from {
                Some((old, new)) => {
                    Values { old: diff.source.get(key, old.revision)?, new: new.keys.get(key, diff.compared_at)? }
                }
                None => Values::default(),
            };
            Ok(Listed { difference, values })
        };
        let keys = diff
            .tally
            .differences
            .iter()
            .map(listed)
            .collect::<Result<Vec<_>, _>>()
            .map_err(anyhow::Error::from_boxed)?;
        let prefixes =
            diff.tally.by_prefix.iter().map(|(prefix, counts)| Prefix { prefix: Key(prefix.clone()), counts });
        Ok(Self {
            kind: diff.kind,
            targets: [old, Described { findings: diff.findings.clone(), ..new }],
            compared_at_revision: diff.compared_at,
            totals: &diff.tally.totals,
            prefixes: prefixes.collect(),
            keys_omitted: diff.tally.differing() - keys.len() as u64,
            keys,
            next: &diff.next,
        })
    }

    pub fn print(&self, out: &mut Output, data_only: bool) -> anyhow::Result<()> {
        let [_, Described { findings, .. }] = &self.targets;
        let (colour, verdict) = match findings.worst() {
            Some(Severity::Error) if !self.next.is_empty() && differing(self.totals) == 0 => {
                (AnsiColor::Red, "OLD or NEW is DAMAGED, so this comparison proves nothing")
            }
            Some(Severity::Error) => (AnsiColor::Red, "NEW DIFFERS from OLD"),
            Some(Severity::Warning) => (AnsiColor::Yellow, "No loss found, but see the warnings"),
            _ if data_only => (AnsiColor::Green, "NEW has all of OLD's keys and values"),
            _ => (AnsiColor::Green, "Nothing was lost"),
        };
        let kind = match self.kind {
            Move::SameHistory => "the same history",
            Move::Restore => "a restore",
            Move::KeyCopy => "a key-by-key copy",
            Move::V2ToV3 => "a migration from v2 to v3",
            Move::Unrelated => "no common history",
        };
        writeln!(out, "{} ({kind})", out.paint(colour.on_default().bold(), verdict))?;
        for (name, side) in ["OLD", "NEW"].iter().zip(&self.targets) {
            let Described { version, revision, .. } = side;
            let v2_keys = side.v2_keys.filter(|keys| *keys > 0).map(|keys| format!(", {}", count(keys, "v2 key")));
            let facts = format!(
                "etcd {version}, revision {revision}, {}{}",
                count(side.keys, "key"),
                v2_keys.unwrap_or_default()
            );
            writeln!(out, "  {name} {}: {}", defuse(&side.path), defuse(&facts))?;
        }
        self.print_prefixes(out)?;
        out.unwrapped(|out| self.print_keys(out))?;
        render::findings(out, findings)?;
        writeln!(out, "\nCompared with NEW at revision {}. Nothing was modified.", self.compared_at_revision)?;
        if let Some(command) = self.next.first() {
            writeln!(out, "Next:  {command}")?;
        } else if let Some(worst) = findings.first().filter(|worst| worst.severity > Severity::Note) {
            writeln!(out, "Next: {}", defuse(&worst.next_step))?;
        }
        Ok(())
    }

    fn print_prefixes(&self, out: &mut Output) -> std::io::Result<()> {
        if self.prefixes.is_empty() {
            return Ok(());
        }
        let mut worst_first: Vec<_> = self.prefixes.iter().collect();
        worst_first.sort_by_key(|prefix| Reverse((differing(prefix.counts), prefix.counts.get(&Fate::Kept))));
        let row = |name: String, counts: &Counts| {
            let numbers = self.totals.keys().map(|fate| counts.get(fate).map(u64::to_string).unwrap_or_default());
            std::iter::once(name).chain(numbers).collect::<Vec<_>>()
        };
        let mut table = Table::new(std::iter::once("prefix").chain(self.totals.keys().map(|fate| fate.name())));
        table.numbers = 1..self.totals.len() + 1;
        for Prefix { prefix: Key(prefix), counts } in worst_first.iter().take(PREFIXES_SHOWN) {
            table.add_row(row(if prefix.is_empty() { "(other)".into() } else { escape(prefix) }, counts));
        }
        table.add_row(row(
            match self.prefixes.len() {
                1 => "all".to_owned(),
                several => format!("all {several} prefixes"),
            },
            self.totals,
        ));
        writeln!(out)?;
        table.write(out)
    }

    fn print_keys(&self, out: &mut Output) -> std::io::Result<()> {
        if !self.keys.is_empty() {
            writeln!(out)?;
        }
        for Listed { difference, values } in &self.keys {
            writeln!(out, "{:<10}  {}", difference.fate.name(), escape(&difference.key.0))?;
            values.named().try_for_each(|(side, value)| writeln!(out, "       {side}  {}", escape(value)))?;
        }
        if self.keys_omitted > 0 {
            writeln!(out, "And {} more; --limit 0 lists all.", self.keys_omitted)?;
        }
        Ok(())
    }
}
