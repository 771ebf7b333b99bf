//! `history`: every version of one key that survives anywhere.

use std::ffi::OsString;
use std::io::{self, Write};

use etcdfsck_check::Diagnosis;
use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::view::{View, join, missing_from_log};
use etcdfsck_check::words::{escape, quote};
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::{Api, Certainty, KeyVersion, Past, Source};
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::fields::{Change, Place, lease_id};
use crate::look::listing::{Listing, remark};
use crate::look::values::{DecodeFlags, Shown};
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// The whole key
    #[arg(value_name = "KEY")]
    name: OsString,

    #[command(flatten)]
    key: KeyFlags,

    /// Leave out the versions after this revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    rev: Option<i64>,

    /// Also show the values
    #[arg(long)]
    values: bool,

    #[command(flatten)]
    decode: DecodeFlags,
}

/// Every version of one key that survives, oldest first.
#[derive(Serialize, JsonSchema)]
pub struct Summary<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
}

/// One version of the key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "history.version")]
pub struct Listed<'a> {
    /// The keyspace.
    api: Api,
    /// What happened.
    operation: Change,
    /// Null where no trace says.
    revision: Option<i64>,
    /// Bytes of the value; null for a delete.
    size: Option<usize>,
    /// The lease that the key is attached to.
    lease: Option<Hex>,
    #[serde(flatten)]
    user: Option<named::Requester<'a>>,
    /// Where it was found.
    sources: Vec<Place>,
    /// How sure it is that this write took place.
    certainty: Certainty,
    /// False if only a restart commits it.
    committed: bool,
    #[serde(flatten)]
    shown: Shown<'a>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    let (key, reader) = (args.key.bytes(&args.name)?, args.decode.reader(args.values)?);
    let files = args.subject.open()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let member = &diagnosis.member;
    let reader = reader.with_prefixes(member.backend.history.kubernetes_prefixes());
    let past = Past::of(member, |api, other| other == key && args.key.includes(api));
    if !past.0.is_empty() && out.format == Format::Text {
        writeln!(out, "{:>10}  {:9} {:>8}  FOUND IN", "REVISION", "CHANGE", "BYTES")?;
    }
    let mut listing = Listing::begin(out, "versions")?;
    for ((api, _), versions) in &past.0 {
        let is_later = |version: &KeyVersion<'_>| {
            version.revision.zip(args.rev).is_some_and(|(at, last)| last > 0 && at.main > last)
        };
        for version in versions.iter().take_while(|version| !is_later(version)) {
            let revision = version.revision.map(|revision| revision.main);
            let listed = Listed {
                api: *api,
                operation: if version.value.is_some() { Change::Put } else { Change::Delete },
                revision,
                size: version.value.as_ref().map(|value| value.len()),
                lease: lease_id(version.lease),
                user: (!version.user.is_empty()).then_some(named::Requester(version.user)),
                sources: version.sources.iter().map(Place::of).collect(),
                certainty: version.certainty,
                committed: version.is_committed,
                shown: version.value.as_ref().map(|value| reader.show(&key, value, revision)).unwrap_or_default(),
            };
            listing.push(&listed, |out| write_text(out, *api, version, &listed))?;
        }
    }
    let is_empty = listing.len() == 0;
    if is_empty {
        remark(listing.out, &format!("no trace of the key {} is left", quote(&key)))?;
    }
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let view = View::of(&diagnosis, salvaged.as_ref(), KeyRange { key: &key, end: &[] });
    let missing = join([view.missing(0..=i64::MAX), missing_from_log(member)]);
    let exit = listing.finish(&Summary { key: named::Key(&key) }, &missing)?;
    Ok(if is_empty { Exit::Problem } else { exit })
}

fn write_text(out: &mut Output, api: Api, version: &KeyVersion<'_>, listed: &Listed<'_>) -> io::Result<()> {
    let revision = version.revision.map_or("?".into(), |revision| revision.main.to_string());
    let change = format!("{}{}", if api == Api::V2 { "v2 " } else { "" }, listed.operation);
    let size = listed.size.map_or("-".into(), |size| size.to_string());
    let remarks = [
        listed.lease.as_ref().map(|lease| format!("lease {lease}")),
        listed.user.map(|named::Requester(user)| format!("by {}", escape(user))),
        (version.certainty == Certainty::Inferred).then(|| "inferred".into()),
        (version.certainty == Certainty::Unknown).then(|| "may not have taken effect".into()),
        (!version.is_committed).then(|| "a restart commits it".into()),
    ];
    let remarks: String = remarks.into_iter().flatten().map(|remark| format!("; {remark}")).collect();
    writeln!(out, "{revision:>10}  {change:9} {size:>8}  {}{remarks}", sources_text(&version.sources))?;
    listed.shown.write_below(out)
}

pub(super) fn sources_text(sources: &[Source]) -> String {
    let name = |source: &Source| match source {
        Source::Backend => "backend".into(),
        Source::Delta => "delta".into(),
        Source::Log(index) => format!("log entry {index}"),
        Source::FreedPage(page) => format!("freed page {page}"),
        Source::Snapshot(index) => format!("snapshot {index}"),
    };
    sources.iter().map(name).collect::<Vec<String>>().join(", ")
}
