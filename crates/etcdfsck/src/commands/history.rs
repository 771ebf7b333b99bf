//! `history`: every version of one key that survives anywhere.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};

use etcdfsck_check::Diagnosis;
use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::{Period, Resolved, When};
use etcdfsck_check::view::{View, join, missing_from_log};
use etcdfsck_check::words::{defuse, escape, quote};
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::{Api, Certainty, Journal, KeyVersion, Past, Timeline};
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::fields::{Change, Place, lease_id};
use crate::look::listing::{Listing, remark};
use crate::look::objects::{NamespaceFlag, suggest};
use crate::look::reading::Store;
use crate::look::times::{At, PeriodFlags, TimeColumn};
use crate::look::values::{DecodeFlags, Reader, Shown, field_manager};
use crate::look::{KeyFlags, Subject, changes};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
#[command(mut_arg("rev", |rev| rev.help("Leave out the versions after this revision")))]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// The full key, or a Kubernetes object as KIND/NAME
    #[arg(value_name = "KEY")]
    name: OsString,

    #[command(flatten)]
    key: KeyFlags,

    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    at: At,

    #[command(flatten)]
    period: PeriodFlags,

    /// Show what each version changed. This prints values
    #[arg(long, conflicts_with = "values")]
    diff: bool,

    /// Also show the values
    #[arg(long)]
    values: bool,

    #[command(flatten)]
    decode: DecodeFlags,
}

/// Every version of one key that can still be found, oldest first.
#[derive(Serialize, JsonSchema)]
pub struct Summary<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Resolved>,
    #[serde(flatten)]
    period: Period,
}

/// One version of the key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "history.version")]
pub struct Listed<'a> {
    /// The API that the key belongs to.
    api: Api,
    /// What happened.
    operation: Change,
    /// The revision of the write; null if it is unknown.
    revision: Option<i64>,
    /// When it was written; only for Kubernetes data.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<When>,
    /// The Kubernetes field manager that wrote it, if the object records it.
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<String>,
    /// Present if this write marked the object for deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    begins_deletion: Option<bool>,
    /// The size of the value in bytes; null for a delete.
    size: Option<usize>,
    /// The lease that the key is attached to.
    lease: Option<Hex>,
    #[serde(flatten)]
    user: Option<named::Requester<'a>>,
    /// Where it was found.
    sources: Vec<Place>,
    /// How certain it is that this write happened.
    certainty: Certainty,
    /// False if the write is not committed until etcd restarts.
    committed: bool,
    /// With `--diff`, a unified diff from the version before. Absent for a delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
    #[serde(flatten)]
    shown: Shown<'a>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    args.period.validate()?;
    let (given, reader) = (args.key.bytes(&args.name)?, args.decode.reader(args.values)?);
    let files = args.subject.open()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let (member, arena) = (&diagnosis.member, Arena::default());
    let salvaged = diagnosis.salvage(&arena);
    let names = Store { diagnosis: &diagnosis, salvaged: salvaged.as_ref(), old: None }.names();
    let (key, reader) = (args.namespace.key(&names, &given)?, reader.with_prefixes(names.prefixes.clone()));
    let (timeline, past) = with_progress(|| {
        let journal = Journal::of(member);
        let past = || Past::of(&journal, |api, other| other == key && args.key.includes(api));
        Timeline::beside(&journal, reader.keyring(), || Vec::from_iter(past().into_keys()))
    });
    let (asked, period) = match (args.at.resolve(out, || &timeline)?, args.period.resolve(out, &timeline)?) {
        (Ok(asked), Ok(period)) => (asked, period),
        (Err(why), _) | (_, Err(why)) => {
            let summary = Summary { key: named::Key(&key), at: None, period: Period::default() };
            return Ok(Listing::begin(out, "versions")?.finish(&summary, &[why])?);
        }
    };

    let (column, mut listing) = (TimeColumn::of(&timeline), Listing::begin(out, "versions")?);
    let starts = timeline.deletions(&key).iter().filter(|deletion| deletion.is_start);
    let starts = BTreeSet::from_iter(starts.map(|start| start.revision));
    for ((api, _), versions) in &past {
        let is_later =
            |version: &KeyVersion<'_>| version.revision.is_some_and(|at| (1..at.main).contains(&asked.revision));
        let mut previous = None;
        for version in versions.iter().take_while(|version| !is_later(version)) {
            let span = if *api == Api::V3 { timeline.span_of_version(version) } else { Default::default() };
            if period.may_hold(span) {
                let mut listed = Listed::new(*api, &key, version, previous, &reader);
                listed.time = When::of(span);
                listed.begins_deletion = listed.revision.is_some_and(|at| starts.contains(&at)).then_some(true);
                if args.diff && version.value.is_some() {
                    listed.diff = Some(changes::between(&reader, &key, previous, version.value.as_deref()));
                    listed.shown = Shown::default();
                }
                let is_first = listing.len() == 0;
                listing.push(&listed, |out| listed.write_text(out, &column, is_first))?;
            }
            if version.certainty != Certainty::Unknown {
                previous = version.value.as_deref();
            }
        }
    }
    let is_empty = listing.len() == 0;
    if past.is_empty() {
        remark(listing.out, &format!("no version of the key {} was found", quote(&key)))?;
        suggest(listing.out, &names, &given, args.namespace.namespace.as_deref())?;
    } else if is_empty {
        remark(listing.out, &format!("no version of {} was found for that revision or time", quote(&key)))?;
    }
    let view = View::of(&diagnosis, salvaged.as_ref(), KeyRange::single(&key));
    let missing = join([view.missing(0..=i64::MAX), missing_from_log(member)]);
    let exit = listing.finish(&Summary { key: named::Key(&key), at: asked.at, period }, &missing)?;
    Ok(if is_empty { Exit::Problem } else { exit })
}

impl<'a> Listed<'a> {
    fn new(api: Api, key: &[u8], version: &'a KeyVersion<'_>, previous: Option<&[u8]>, reader: &Reader) -> Self {
        let (revision, value) = (version.revision.map(|revision| revision.main), version.value.as_deref());
        Self {
            api,
            operation: if value.is_some() { Change::Put } else { Change::Delete },
            revision,
            time: None,
            manager: value.and_then(|value| field_manager(key, value, previous, reader.keyring())),
            begins_deletion: None,
            size: value.map(<[u8]>::len),
            lease: lease_id(version.lease),
            user: (!version.user.is_empty()).then_some(named::Requester(version.user)),
            sources: version.sources.iter().map(|source| Place::of(source, &[])).collect(),
            certainty: version.certainty,
            committed: version.is_committed,
            diff: None,
            shown: value.map(|value| reader.show(key, value, revision)).unwrap_or_default(),
        }
    }

    fn write_text(&self, out: &mut Output, column: &TimeColumn, is_first: bool) -> io::Result<()> {
        if is_first {
            writeln!(out, "{:>10}  {}{:9} {:>8}  FOUND IN", "REVISION", column.heading(), "CHANGE", "BYTES")?;
        }
        let revision = self.revision.map_or("?".into(), |revision| revision.to_string());
        let change = format!("{}{}", if self.api == Api::V2 { "v2 " } else { "" }, self.operation);
        let size = self.size.map_or("-".into(), |size| size.to_string());
        let remarks = [
            self.begins_deletion.map(|_| "marked for deletion".into()),
            self.manager.as_ref().map(|manager| format!("manager {}", defuse(manager))),
            self.lease.as_ref().map(|lease| format!("lease {lease}")),
            self.user.map(|named::Requester(user)| format!("by {}", escape(user))),
            (self.certainty == Certainty::Inferred).then(|| "inferred".into()),
            (self.certainty == Certainty::Unknown).then(|| "may not have taken effect".into()),
            (!self.committed).then(|| "a restart commits it".into()),
        ];
        let remarks: String = remarks.into_iter().flatten().map(|remark| format!("; {remark}")).collect();
        let sources = self.sources.iter().map(Place::to_string).collect::<Vec<_>>().join(", ");
        writeln!(out, "{revision:>10}  {}{change:9} {size:>8}  {sources}{remarks}", column.cell(self.time))?;
        out.unwrapped(|out| match self.diff.as_deref() {
            Some("") => writeln!(out, "    # no change in the content that is shown"),
            Some(diff) => diff.lines().try_for_each(|line| writeln!(out, "    {line}")),
            None => self.shown.write_below(out),
        })
    }
}
