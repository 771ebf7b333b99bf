//! `wal`: the log's entries in file order, each with what it did.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use etcdfsck_check::Diagnosis;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::{Period, When};
use etcdfsck_check::view::{is_torn_tail, join, missing_from_log};
use etcdfsck_check::words::{count, defuse, escape, quote};
use etcdfsck_format::raft::SnapshotMark;
use etcdfsck_kube::{Keyring, Prefixes};
use etcdfsck_model::log::{Cause, Fault, Scan};
use etcdfsck_model::past::{Certainty, Item, Journal, Standing, Step, Timeline};
use etcdfsck_source::Kind as PathKind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::failure::Failure;
use crate::look::Place;
use crate::look::fields::{Change, display_as_in_json};
use crate::look::listing::{Listing, remark};
use crate::look::request::{Description, Kind};
use crate::look::times::{PeriodFlags, TimeColumn};
use crate::look::values::field_manager;
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    live: crate::live::LiveFlag,

    /// Only these raft indexes: N, FIRST..LAST, FIRST.. or ..LAST
    #[arg(long, value_name = "RANGE", value_parser = parse_range, default_value = "..", hide_default_value = true)]
    index: RangeInclusive<u64>,

    /// Only entries that name or change a key that begins with this
    #[arg(long)]
    prefix: Option<OsString>,

    /// Only entries that change this Kubernetes namespace or an object in it
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    period: PeriodFlags,

    /// Only these kinds of request; put and delete also select transactions that hold one
    #[arg(long, value_enum, value_delimiter = ',')]
    kind: Vec<Kind>,

    /// Only the requests of this user
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,

    /// Also show values. Passwords and tokens stay masked
    #[arg(long)]
    values: bool,
}

fn parse_range(text: &str) -> anyhow::Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once("..").or_else(|| text.split_once('-')).unwrap_or((text, text));
    let bound =
        |text: &str, open| if text.is_empty() { Ok(open) } else { text.parse().context("expected N or FIRST..LAST") };
    Ok(bound(first, 0)?..=bound(last, u64::MAX)?)
}

/// The entries that pass the filters in file order, with snapshot marks and damage between them.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    /// How many of them are entries.
    count: u64,
    /// The last entry known to be committed.
    commit_index: u64,
    /// The last entry that the backend has applied.
    consistent_index: u64,
    #[serde(flatten)]
    period: Period,
}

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
    record: &'static str,
    /// Its index.
    index: u64,
    /// Its term.
    term: u64,
    /// The segment.
    file: &'s str,
    /// The byte in it.
    offset: usize,
    /// What became of it.
    standing: Standing,
    /// When it was logged; only in a Kubernetes store.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<When>,
    /// The Kubernetes field manager behind its write, where the object tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<String>,
    #[serde(flatten)]
    user: Option<named::Requester<'s>>,
    /// What `--kind` selects.
    kind: Kind,
    /// What it asks for.
    request: &'s Description<'s>,
    /// Null for an overwritten entry.
    effect: Option<Outcome<'s>>,
}

#[derive(Serialize, JsonSchema)]
struct Outcome<'s> {
    /// How far the rest can be relied on.
    certainty: Certainty,
    /// Why it changed nothing.
    refused: Option<Cow<'static, str>>,
    /// For a transaction.
    branch: Option<Branch>,
    /// The revision that it made.
    revision: Option<i64>,
    /// The keys that it changed.
    writes: Vec<Written<'s>>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["then", "else"]))]
enum Branch {
    Then,
    Else,
}

display_as_in_json!(Branch);

#[derive(Serialize, JsonSchema)]
struct Written<'s> {
    /// What happened.
    operation: Change,
    #[serde(flatten)]
    key: named::Key<'s>,
}

/// A snapshot mark.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.snapshot")]
pub struct Snapshot<'s> {
    /// The mark of a raft snapshot.
    #[schemars(extend("const" = "snapshot"))]
    record: &'static str,
    /// Its index.
    index: u64,
    /// Its term.
    term: u64,
    /// The segment.
    file: &'s str,
    /// The byte in it.
    offset: usize,
}

/// A fault.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "wal.damage")]
pub struct Damage<'s> {
    /// A place that cannot be read as it is.
    #[schemars(extend("const" = "damage"))]
    record: &'static str,
    /// The segment.
    file: &'s str,
    /// The byte in it.
    offset: usize,
    /// What is wrong there.
    cause: &'static str,
    /// Whether its checksum shows what it was, so that it is listed.
    mended: bool,
    /// The byte at which reading goes on.
    resumes: Option<usize>,
}

/// What tells when an entry was logged, and by whom.
struct Background<'a> {
    timeline: Timeline,
    period: Period,
    column: TimeColumn,
    prefixes: Prefixes,
    /// The last logged value of each key so far.
    values: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a> Background<'a> {
    fn manager(&self, step: &Step<'_, 'a>) -> Option<String> {
        let row = step.effect.rows.iter().find(|row| !row.tombstone).filter(|_| !self.timeline.is_empty())?;
        field_manager(row.key, row.value, self.values.get(row.key).copied(), &Keyring::default())
    }

    fn follow(&mut self, step: &Step<'_, 'a>) {
        if !self.timeline.is_empty() && step.certainty != Certainty::Unknown {
            self.values.extend(step.effect.rows.iter().map(|row| (row.key, row.value)));
        }
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    args.period.validate()?;
    let files = args.place.open(args.live)?;
    ensure!(
        !files.segments.is_empty() || files.kind == PathKind::DataDir,
        Failure::unsuitable(&args.place.path, "holds no log")
    );
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let member = &diagnosis.member;
    let timeline = with_progress(|| Timeline::of(member, None, &Keyring::default()));
    let summary = |count, period| {
        let (commit_index, consistent_index) = (member.committed(), member.backend.records.consistent_index);
        Summary { count, commit_index, consistent_index, period }
    };
    let period = match args.period.resolve(out, &timeline)? {
        Ok(period) => period,
        Err(why) => return Ok(Listing::begin(out, "entries")?.finish(&summary(0, Period::default()), &[why])?),
    };
    let (column, prefixes) = (TimeColumn::of(&timeline), member.backend.history.kubernetes_prefixes());
    let mut background = Background { timeline, period, column, prefixes, values: HashMap::new() };
    let is_narrowed = args.prefix.is_some()
        || args.namespace.is_some()
        || args.period.is_given()
        || !args.kind.is_empty()
        || args.user.is_some();
    if out.format == Format::Text {
        writeln!(out, "{:>9} {:>4}  {}REQUEST  -> EFFECT", "INDEX", "TERM", background.column.heading())?;
    }
    let mut listing = Listing::begin(out, "entries")?;
    let (mut result, mut entries, mut next_index, mut damaged) = (Ok(()), 0_u64, 0, 0_u64);
    Journal::of(member).walk(&mut |item| {
        if result.is_err() || listing.out.is_closed() {
            return;
        }
        result = match item {
            Item::Entry(step) => {
                next_index = step.logged.index.saturating_add(1);
                let is_shown = push_entry(args, &background, &mut listing, &step);
                background.follow(&step);
                is_shown.map(|is_shown| entries += u64::from(is_shown))
            }
            Item::Snapshot { scan, offset, mark }
                if !is_narrowed && mark.index > 0 && args.index.contains(&mark.index) =>
            {
                push_snapshot(&mut listing, scan, offset, mark)
            }
            Item::Damage { scan, offset, fault } if args.index.contains(&next_index) => {
                let is_torn = is_torn_tail(member, fault);
                damaged += u64::from(fault.mended.is_none() && !is_torn);
                push_damage(&mut listing, scan, offset, fault, is_torn)
            }
            Item::Snapshot { .. } | Item::Damage { .. } => Ok(()),
        };
    });
    result?;
    if entries == 0 {
        remark(listing.out, "no entry matches")?;
    }
    let unreadable = (damaged > 0).then(|| format!("{} of the log cannot be read", count(damaged, "part")));
    let missing = join([missing_from_log(member), unreadable.into_iter().collect()]);
    let exit = listing.finish(&summary(entries, background.period), &missing)?;
    Ok(if entries == 0 { Exit::Problem } else { exit })
}

/// Says whether the entry passed the filters.
fn push_entry<'a>(
    args: &Args,
    background: &Background<'a>,
    listing: &mut Listing<'_>,
    step: &Step<'_, 'a>,
) -> io::Result<bool> {
    let (logged, user) = (&step.logged, step.envelope.user);
    if !args.index.contains(&logged.index) || args.user.as_ref().is_some_and(|wanted| wanted.as_encoded_bytes() != user)
    {
        return Ok(false);
    }
    let span = background.timeline.span_of_entry(logged.index);
    let is_in = |name: &String| {
        let mut objects = step.effect.rows.iter().filter_map(|row| background.prefixes.parse(row.key));
        objects.any(|object| object.belongs_to(name))
    };
    if !background.period.may_hold(span) || !args.namespace.as_ref().is_none_or(is_in) {
        return Ok(false);
    }
    let request = Description::of(&logged.entry(), &step.envelope.request, args.values);
    let effect = (step.standing != Standing::Overwritten).then(|| outcome(step));
    let touches = |prefix: &[u8]| {
        request.touches(prefix)
            || effect.iter().flat_map(|effect| &effect.writes).any(|write| write.key.0.starts_with(prefix))
    };
    let is_of_kind = args.kind.is_empty() || args.kind.iter().any(|kind| request.has_kind(*kind));
    if !is_of_kind || !args.prefix.as_ref().is_none_or(|prefix| touches(prefix.as_encoded_bytes())) {
        return Ok(false);
    }
    let listed = Listed {
        record: "entry",
        index: logged.index,
        term: logged.term,
        file: logged.scan.segment.blob.name(),
        offset: logged.offset,
        standing: step.standing,
        time: When::of(span),
        manager: background.manager(step),
        user: (!user.is_empty()).then_some(named::Requester(user)),
        kind: request.kind,
        request: &request,
        effect,
    };
    listing.push(&Record::Entry(&listed), |out| write_text(out, &listed, step, &background.column)).map(|()| true)
}

fn outcome<'s>(step: &Step<'s, '_>) -> Outcome<'s> {
    let written =
        |key, is_put| Written { operation: if is_put { Change::Put } else { Change::Delete }, key: named::Key(key) };
    let rows = step.effect.rows.iter().map(|row| written(row.key, !row.tombstone));
    let nodes = step.v2_changes.iter().map(|(key, node)| written(key.as_bytes(), node.is_some()));
    let ignored = step.was_ignored.then_some("its condition does not hold".into());
    Outcome {
        certainty: step.certainty,
        refused: step.effect.refusal.map(|refusal| refusal.to_string().into()).or(ignored),
        branch: step
            .effect
            .succeeded
            .filter(|_| step.effect.refusal.is_none())
            .map(|succeeded| if succeeded { Branch::Then } else { Branch::Else }),
        revision: step.revision(),
        writes: rows.chain(nodes).collect(),
    }
}

fn write_text(out: &mut Output, listed: &Listed<'_>, step: &Step<'_, '_>, column: &TimeColumn) -> io::Result<()> {
    write!(out, "{:>9} {:>4}  {}{}", listed.index, listed.term, column.cell(listed.time), listed.request)?;
    if let Some(manager) = &listed.manager {
        write!(out, " (manager {})", defuse(manager))?;
    }
    if let Some(named::Requester(user)) = listed.user {
        write!(out, " (by {})", escape(user))?;
    }
    let mut parts = Vec::new();
    match step.standing {
        Standing::Committed => {}
        Standing::Uncommitted => parts.push("UNCOMMITTED".to_owned()),
        Standing::Overwritten => parts.push("OVERWRITTEN".to_owned()),
    }
    if let Some(effect) = &listed.effect {
        parts.extend(effect.refused.as_ref().map(|why| format!("REFUSED: {why}")));
        parts.extend(effect.branch.map(|branch| format!("took {branch}")));
        parts.extend(effect.revision.map(|revision| format!("revision {revision}")));
        let deleted = || effect.writes.iter().filter(|write| write.operation == Change::Delete);
        match (deleted().next(), deleted().count()) {
            (Some(only), 1) if listed.kind == Kind::Lease => parts.push(format!("deleted {}", quote(only.key.0))),
            (None, _) if listed.kind != Kind::Delete || effect.refused.is_some() => {}
            (None, _) if step.certainty != Certainty::Exact => parts.push("deleted whatever was there".into()),
            (_, keys) => parts.push(format!("deleted {}", count(keys, "key"))),
        }
        match step.certainty {
            Certainty::Inferred if !parts.is_empty() => parts.push("inferred".into()),
            Certainty::Unknown if listed.kind != Kind::Member => parts.push("outcome unknown".into()),
            _ => {}
        }
    }
    writeln!(out, "{}{}", if parts.is_empty() { "" } else { "  -> " }, parts.join(", "))
}

fn push_snapshot(listing: &mut Listing<'_>, scan: &Scan<'_>, offset: usize, mark: &SnapshotMark) -> io::Result<()> {
    let SnapshotMark { index, term, .. } = *mark;
    let record = Record::Snapshot(Snapshot { record: "snapshot", index, term, file: scan.segment.blob.name(), offset });
    listing.push(&record, |out| writeln!(out, "{:15} --- snapshot at index {index}, term {term}", ""))
}

fn push_damage(
    listing: &mut Listing<'_>,
    scan: &Scan<'_>,
    offset: usize,
    fault: &Fault,
    is_torn: bool,
) -> io::Result<()> {
    let cause = match fault.cause {
        _ if is_torn => "the last write was cut short",
        Cause::ZeroLength => "zeros stand where a record should begin",
        Cause::Cut => "a record runs past the end of the file",
        Cause::Malformed | Cause::ShortRecord => "a record does not decode",
        Cause::Checksum => "a record fails its checksum",
        Cause::WrongType => "a record is not what its type says",
    };
    let sequel = match (&fault.mended, fault.resumes) {
        (Some(_), _) => "its checksum shows what it was, so it is listed".into(),
        (None, Some(resumes)) => format!("reading goes on at byte {resumes}"),
        (None, None) => "nothing readable follows in this file".to_owned(),
    };
    let file = scan.segment.blob.name();
    let record = Record::Damage(Damage {
        record: "damage",
        file,
        offset,
        cause,
        mended: fault.mended.is_some(),
        resumes: fault.resumes,
    });
    listing.push(&record, |out| writeln!(out, "{:15} !!! {} at byte {offset}: {cause}; {sequel}", "", defuse(file)))
}
