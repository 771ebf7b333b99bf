//! `wal`: the log's entries in file order, each with what it did.

mod entry;
mod record;

use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use etcdfsck_check::Diagnosis;
use etcdfsck_check::moment::Period;
use etcdfsck_check::view::{is_torn_tail, join, missing_from_log};
use etcdfsck_check::words::{count, defuse};
use etcdfsck_format::raft::SnapshotMark;
use etcdfsck_kube::Keyring;
use etcdfsck_model::log::{Cause, Fault, Scan};
use etcdfsck_model::past::{Item, Journal, Timeline};
use etcdfsck_source::Kind as PathKind;
use schemars::JsonSchema;
use serde::Serialize;

use self::entry::{Background, Entries};
pub use self::record::Record;
use self::record::{Damage, Snapshot};
use crate::commands::Exit;
use crate::failure::Failure;
use crate::look::Place;
use crate::look::listing::{Listing, remark};
use crate::look::request::Kind;
use crate::look::times::{PeriodFlags, TimeColumn};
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

    /// Only entries that refer to or change a key with this prefix
    #[arg(long)]
    prefix: Option<OsString>,

    /// Only entries that change this Kubernetes namespace or an object in it
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    period: PeriodFlags,

    /// Only these kinds of request. put and delete also select transactions that contain a put or a delete
    #[arg(long, value_enum, value_delimiter = ',')]
    kind: Vec<Kind>,

    /// Only the requests of this user
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,

    /// Also show values. Passwords and tokens stay masked
    #[arg(long)]
    pub values: bool,
}

fn parse_range(text: &str) -> anyhow::Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once("..").or_else(|| text.split_once('-')).unwrap_or((text, text));
    let bound =
        |text: &str, open| if text.is_empty() { Ok(open) } else { text.parse().context("expected N or FIRST..LAST") };
    Ok(bound(first, 0)?..=bound(last, u64::MAX)?)
}

/// The entries that match the filters, in file order. Snapshot marks and damage are listed between them.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    /// How many of the listed records are entries.
    count: u64,
    /// The last entry known to be committed.
    commit_index: u64,
    /// The last WAL entry that was applied to the db.
    consistent_index: u64,
    #[serde(flatten)]
    period: Period,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    args.period.validate()?;
    let files = args.place.open(args.live)?;
    ensure!(
        !files.segments.is_empty() || files.kind == PathKind::DataDir,
        Failure::unsuitable(&args.place.path, "contains no WAL")
    );
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let member = &diagnosis.member;
    let journal = with_progress(|| Journal::of(member));
    let timeline = with_progress(|| Timeline::of(&journal, None, &Keyring::default()));
    let summary = |count, period| {
        let (commit_index, consistent_index) = (member.committed(), member.backend.records.consistent_index);
        Summary { count, commit_index, consistent_index, period }
    };
    let period = match args.period.resolve(out, &timeline)? {
        Ok(period) => period,
        Err(why) => return Ok(Listing::begin(out, "entries")?.finish(&summary(0, Period::default()), &[why])?),
    };
    let prefixes = member.backend.history.kubernetes_prefixes();
    let mut entries = Entries::new(Background { args, timeline: &timeline, period: &period, prefixes });
    let is_narrowed = args.prefix.is_some()
        || args.namespace.is_some()
        || args.period.is_given()
        || !args.kind.is_empty()
        || args.user.is_some();
    if out.format == Format::Text {
        writeln!(out, "{:>9} {:>4}  {}REQUEST  -> EFFECT", "INDEX", "TERM", TimeColumn::of(&timeline).heading())?;
    }
    let mut listing = Listing::begin(out, "entries")?;
    let (mut result, mut next_index, mut damaged) = (Ok(()), 0, 0_u64);
    journal.walk(&mut |item| {
        if result.is_err() || listing.out.is_closed() {
            return;
        }
        result = match item {
            Item::Entry(step) => {
                next_index = step.logged.index.saturating_add(1);
                entries.add(&step, &mut listing)
            }
            Item::Snapshot { scan, offset, mark }
                if !is_narrowed && mark.index > 0 && args.index.contains(&mark.index) =>
            {
                entries.flush(&mut listing).and_then(|()| push_snapshot(&mut listing, scan, offset, mark))
            }
            Item::Damage { scan, offset, fault } if args.index.contains(&next_index) => {
                let is_torn = is_torn_tail(member, fault);
                damaged += u64::from(fault.mended.is_none() && !is_torn);
                entries.flush(&mut listing).and_then(|()| push_damage(&mut listing, scan, offset, fault, is_torn))
            }
            Item::Snapshot { .. } | Item::Damage { .. } => Ok(()),
        };
    });
    result?;
    entries.flush(&mut listing)?;
    let entries = entries.count;
    if entries == 0 {
        remark(listing.out, "no entry matches")?;
    }
    let unreadable = (damaged > 0).then(|| format!("{} of the WAL cannot be read", count(damaged, "part")));
    let missing = join([missing_from_log(member), unreadable.into_iter().collect()]);
    let exit = listing.finish(&summary(entries, period), &missing)?;
    Ok(if entries == 0 { Exit::Problem } else { exit })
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
        _ if is_torn => "the last write is incomplete",
        Cause::ZeroLength => "there are zeros where a record should begin",
        Cause::Cut => "a record extends past the end of the file",
        Cause::Malformed | Cause::ShortRecord => "a record cannot be decoded",
        Cause::Checksum => "a record fails its checksum",
        Cause::WrongType => "the content of a record does not match its type",
    };
    let sequel = match (&fault.mended, fault.resumes) {
        (Some(_), _) => "it was recovered from its checksum, and is listed".into(),
        (None, Some(resumes)) => format!("reading continues at byte {resumes}"),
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
