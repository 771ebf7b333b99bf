//! `undelete`: the last values of deleted keys, from wherever they survive.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use etcdfsck_check::json::{lossy_path, named};
use etcdfsck_check::moment::{Period, When, in_words};
use etcdfsck_check::names::Names;
use etcdfsck_check::view::{View, hidden_rows, join, missing_from_log};
use etcdfsck_check::words::{count, defuse, escape};
use etcdfsck_check::{Diagnosis, Hex, Rows, Source};
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_kube::{Keyring, Prefixes};
use etcdfsck_model::Member;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::{
    Api, Certainty, DeletedKey, Deletion, Journal, KeyVersion, LastValue, Present, Timeline, deleted_keys,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::export::{Export, Written};
use crate::look::fields::{Place, lease_id};
use crate::look::listing::{Listing, remark};
use crate::look::objects::{ObjectFlags, suggest};
use crate::look::times::{PeriodFlags, TimeColumn};
use crate::look::values::{EncryptionFlag, field_manager};
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};
use crate::time::local_zone;

/// Text tells of the deletions of this many namespaces, the oldest first.
const NAMESPACES_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// Only the keys with this prefix, or one Kubernetes object as KIND/NAME
    #[arg(default_value = "", hide_default_value = true)]
    prefix: OsString,

    #[command(flatten)]
    key: KeyFlags,

    #[command(flatten)]
    objects: ObjectFlags,

    #[command(flatten)]
    period: PeriodFlags,

    /// Also search this backup or other member for deleted values (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// The new directory to write to. It gets the values, manifests, and a script that puts them back. Without this
    /// flag, the keys are only listed
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    encryption: EncryptionFlag,
}

/// Deleted keys whose last value can still be found, in order.
#[derive(Default, Serialize, JsonSchema)]
pub struct Summary {
    /// How many are listed.
    count: u64,
    /// How many more deleted keys have no value left.
    without_value: u64,
    /// With `--out`, the script that puts the values back.
    #[serde(serialize_with = "lossy_path")]
    script: Option<PathBuf>,
    /// The affected namespaces whose own deletion was requested, oldest first; absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deleted_namespaces: Vec<DeletedNamespace>,
    #[serde(flatten)]
    period: Period,
}

/// The start of the deletion of a namespace. It comes before any key in the namespace is deleted.
#[derive(Serialize, JsonSchema)]
struct DeletedNamespace {
    /// The namespace.
    name: String,
    /// The revision that made it `Terminating`; null if that write is gone. The revision before is the last good one.
    began_revision: Option<i64>,
    /// When the deletion was requested, by the API server's clock.
    #[schemars(extend("format" = "date-time"))]
    began_time: String,
    #[serde(skip)]
    in_words: String,
}

impl DeletedNamespace {
    fn new(key: &str, deletion: &Deletion) -> Self {
        let name = key.rsplit('/').next().unwrap_or_default();
        let (revision, time) = (deletion.revision, in_words(deletion.asked, &local_zone()));
        let way_back = match deletion.is_start {
            true => format!("{time}, at revision {revision}. For the state before that, use --rev {}", revision - 1),
            false => format!("{time}. For the state before that, use --at {}", deletion.asked),
        };
        Self {
            name: name.to_owned(),
            began_revision: deletion.is_start.then_some(revision),
            began_time: deletion.asked.to_string(),
            in_words: format!("The deletion of the namespace {} began at {way_back}", defuse(name)),
        }
    }
}

/// One deleted key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "undelete.key")]
pub struct Deleted<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
    /// The API that the key belongs to.
    api: Api,
    /// The revision of the value; null if it is unknown.
    revision: Option<i64>,
    /// The revision of the delete; null if it is unknown.
    deleted_revision: Option<i64>,
    /// The index of the WAL entry of the delete; null if it is unknown.
    deleted_index: Option<u64>,
    /// When it was deleted; only for Kubernetes data.
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted_time: Option<When>,
    /// When the value was written; only for Kubernetes data.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<When>,
    /// The Kubernetes field manager that last wrote it. The manager that deleted it is not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<String>,
    #[serde(flatten)]
    deleted_by: Option<named::DeletedBy<'a>>,
    /// The size of the value in bytes.
    size: usize,
    /// The lease that the key is attached to.
    lease: Option<Hex>,
    /// Where it was found.
    sources: Vec<Place>,
    /// How certain it is that the value was written.
    certainty: Certainty,
    /// Whether a later value may have existed.
    may_be_outdated: bool,
    #[serde(flatten)]
    written: Option<Written>,
}

/// What all listed keys are described with.
struct Context<'a> {
    timeline: &'a Timeline,
    keyring: &'a Keyring,
    /// The paths of the copies that are used.
    copies: Vec<&'a Path>,
}

impl<'a> Deleted<'a> {
    fn new(gone: &'a DeletedKey<'_>, last: &LastValue<'_>, written: Option<Written>, context: &Context<'_>) -> Self {
        let deletion = gone.deletion.as_ref();
        let user = deletion.map_or(&[][..], |deletion| deletion.user);
        Self {
            key: named::Key(&gone.key),
            api: gone.api,
            revision: last.version.revision.map(|revision| revision.main),
            deleted_revision: deletion.and_then(|deletion| deletion.revision).map(|revision| revision.main),
            deleted_index: deletion.and_then(KeyVersion::log_index),
            deleted_time: When::of(gone.span(context.timeline)),
            time: When::of(context.timeline.span_of_version(&last.version)).filter(|_| gone.api == Api::V3),
            manager: field_manager(&gone.key, last.bytes(), None, context.keyring),
            deleted_by: (!user.is_empty()).then_some(named::DeletedBy(user)),
            size: last.bytes().len(),
            lease: lease_id(last.version.lease),
            sources: last.version.sources.iter().map(|source| Place::of(source, &context.copies)).collect(),
            certainty: last.version.certainty,
            may_be_outdated: last.may_be_outdated,
            written,
        }
    }

    fn write_text(&self, out: &mut Output, column: &TimeColumn, is_first: bool) -> io::Result<()> {
        if is_first {
            writeln!(out, "{:>14}  {}{:>7}  {:17}  KEY", "DELETED AT", column.heading(), "BYTES", "FOUND IN")?;
        }
        let by_index = || self.deleted_index.map(|index| format!("entry {index}"));
        let place = self.deleted_revision.map(|revision| format!("rev {revision}")).or_else(by_index);
        let remarks = [
            (self.api == Api::V2).then(|| "v2".into()),
            self.manager.as_ref().map(|manager| format!("last written by {}", defuse(manager))),
            (self.certainty == Certainty::Inferred).then(|| "inferred".into()),
            self.may_be_outdated.then(|| "may be outdated".into()),
        ];
        let remarks: String = remarks.into_iter().flatten().map(|remark| format!("  ({remark})")).collect();
        let (place, time) = (place.unwrap_or("?".into()), column.cell(self.deleted_time));
        let source = self.sources.first().map(Place::to_string).unwrap_or_default();
        let row = format!("{place:>14}  {time}{:>7}  {source:17}  {}{remarks}", self.size, escape(self.key.0));
        out.row_with_key(&row, self.key.0)
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    args.period.validate()?;
    let (given, keyring) = (args.key.bytes(&args.prefix)?, args.encryption.keyring()?);
    let (files, others) = (args.subject.open()?, args.subject.open_copies(&args.from)?);
    let inputs = Vec::from_iter([&files].into_iter().chain(&others));
    let mut export = args.out.as_ref().map(|directory| Export::plan(directory, &inputs, &keyring)).transpose()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let (member, arena) = (&diagnosis.member, Arena::default());
    let salvaged = diagnosis.salvage(&arena);
    let (sources, journal) = with_progress(|| (Source::vet_all(member, &others), Journal::of(member)));
    let (copies, unused) = usable(out, member, &sources)?;
    let whole = View::of(&diagnosis, salvaged.as_ref(), KeyRange::ALL);
    let present = Present { state: &whole.state, has_all_keys: whole.has_all_keys() };
    let mut prefixes = kubernetes_prefixes(&journal, present, export.is_some() || args.objects.is_given());
    copies.iter().for_each(|copy| prefixes.add(copy.backend.history.kubernetes_prefixes()));
    let names = Names::of([member].into_iter().chain(copies.iter().copied()), prefixes);
    let (selection, prefixes) = (args.objects.select(&names, &given)?, &names.prefixes);
    let is_wanted = |api, key: &[u8]| selection.contains(key) && args.key.includes(api);
    let (timeline, deleted) =
        with_progress(|| Timeline::beside(&journal, &keyring, || deleted_keys(&journal, present, &copies, &is_wanted)));
    let period = match args.period.resolve(out, &timeline)? {
        Ok(period) => period,
        Err(why) => return Ok(Listing::begin(out, "deleted")?.finish(&Summary::default(), &[why])?),
    };
    let paths = copies.iter().map(|copy| copy.files.name.as_path()).collect();
    let (context, column) =
        (Context { timeline: &timeline, keyring: &keyring, copies: paths }, TimeColumn::of(&timeline));

    // By key, each namespace that is concerned, with the revision of the oldest value that is listed in it.
    let mut namespaces = BTreeMap::new();
    for prefix in prefixes.iter() {
        let key = |name| format!("{}/namespaces/{name}", String::from_utf8_lossy(prefix));
        namespaces.extend(args.objects.namespace.as_ref().map(|name| (key(name), i64::MAX)));
    }
    let (mut listing, mut valueless) = (Listing::begin(out, "deleted")?, 0_u64);
    for gone in deleted.filter(|gone| period.may_hold(gone.span(&timeline))) {
        let Some(last) = &gone.last_value else {
            valueless += 1;
            continue;
        };
        let written =
            export.as_mut().map(|export| export.add(gone.api, &gone.key, last.bytes(), prefixes)).transpose()?;
        let (deleted, is_first) = (Deleted::new(&gone, last, written, &context), listing.len() == 0);
        listing.push(&deleted, |out| deleted.write_text(out, &column, is_first))?;
        if let Some(namespace) = prefixes.parse(&gone.key).and_then(|key| key.namespace_key()) {
            let oldest = namespaces.entry(namespace).or_insert(i64::MAX);
            *oldest = deleted.revision.unwrap_or(0).min(*oldest);
        }
    }

    let (found, is_text) = (listing.len(), listing.out.format == Format::Text);
    let deleted_namespaces = deleted_namespaces(&namespaces, &timeline);
    for (position, namespace) in deleted_namespaces.iter().take(NAMESPACES_NAMED).enumerate().filter(|_| is_text) {
        writeln!(listing.out, "{}{}", if position == 0 && found > 0 { "\n" } else { "" }, namespace.in_words)?;
    }
    if valueless > 0 {
        remark(listing.out, &format!("no value is left for {}", count(valueless, "more deleted key")))?;
    }
    let finished = export.filter(|_| found > 0).map(Export::finish).transpose()?;
    match &finished {
        None if found == 0 => {
            remark(listing.out, "no deleted value was found; an older backup may have it: add --from BACKUP")?;
            suggest(listing.out, &names, &given, args.objects.namespace.as_deref())?;
        }
        _ if !is_text => {}
        None => writeln!(listing.out, "\n{}. Add --out DIR to write the values.", count(found, "deleted key"))?,
        Some(finished) => finished.write_text(listing.out)?,
    }
    let (script, failures) = finished.map(|finished| (finished.script, finished.missing)).unzip();
    let view = View::of(&diagnosis, salvaged.as_ref(), selection.range());
    let damage = join([view.missing(0..=i64::MAX), view.missing_v2(), missing_from_log(member)]);
    let summary = Summary { count: found, without_value: valueless, script, deleted_namespaces, period };
    let exit = listing.finish(&summary, &join([damage, unused, failures.unwrap_or_default()]))?;
    Ok(if found == 0 { Exit::Problem } else { exit })
}

/// The copies that may be looked in, and why the others, or parts of these, may not.
fn usable<'a>(
    out: &mut Output,
    member: &'a Member<'a>,
    sources: &'a [Source<'a>],
) -> io::Result<(Vec<&'a Member<'a>>, Vec<String>)> {
    let (mut copies, mut missing) = (Vec::new(), Vec::new());
    for source in sources {
        let (name, rows) = (source.name(), source.rows_by_the_log_of(member));
        if !matches!(rows, Rows::Related | Rows::Unproven) {
            let flaw = source.flaw().unwrap_or("has a different history".into());
            missing
                .push(format!("{name} is not used, because it {flaw}. To read it separately, use `etcdfsck export`"));
            continue;
        }
        if rows == Rows::Unproven && !source.is_peer() {
            remark(out, &format!("{name} shares no key version with this member, so it may be from another cluster"))?;
        }
        missing.extend(hidden_rows(&source.diagnosis).map(|why| format!("in {name}, {why}")));
        copies.push(source.member());
    }
    Ok((copies, missing))
}

/// The deletions that ended a namespace in which a listed value lay. One that came after them is another namespace.
fn deleted_namespaces(namespaces: &BTreeMap<String, i64>, timeline: &Timeline) -> Vec<DeletedNamespace> {
    let mut all = Vec::new();
    for (key, oldest_value) in namespaces {
        let concerns_it = |deletion: &&Deletion| deletion.recreated.is_none_or(|anew| anew > *oldest_value);
        all.extend(timeline.deletions(key.as_bytes()).iter().filter(concerns_it).map(|deletion| (key, deletion)));
    }
    all.sort_by_key(|(_, deletion)| deletion.revision);
    all.into_iter().map(|(key, deletion)| DeletedNamespace::new(key, deletion)).collect()
}

/// Where a whole cluster was deleted and compacted away, only its deleted namespaces tell its prefix.
fn kubernetes_prefixes<'a>(journal: &Journal<'a>, present: Present<'_, 'a>, is_needed: bool) -> Prefixes {
    let keys = &present.state.keys;
    let mut prefixes = keys.kubernetes_prefixes();
    if is_needed && !prefixes.iter().any(|prefix| keys.has_cluster_under(prefix)) {
        let deleted: Vec<_> = deleted_keys(journal, present, &[], &|_, key| Prefixes::is_marker(key)).collect();
        let markers = deleted.iter().filter_map(|gone| Some((&gone.key[..], gone.last_value.as_ref()?.bytes())));
        prefixes.add(Prefixes::find(markers));
    }
    prefixes
}
