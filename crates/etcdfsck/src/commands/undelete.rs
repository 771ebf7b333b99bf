//! `undelete`: the last values of deleted keys, from wherever they survive.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::Hex;
use etcdfsck_check::json::{lossy_path, named};
use etcdfsck_check::view::{View, join, missing_from_log};
use etcdfsck_check::words::{count, defuse, escape, shell_path};
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_kube::Prefixes;
use etcdfsck_model::Member;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::{Api, Certainty, DeletedKey, KeyVersion, LastValue, Present, deleted_keys};
use schemars::JsonSchema;
use serde::Serialize;

use super::history::sources_text;
use crate::commands::Exit;
use crate::look::export::{Export, Written};
use crate::look::fields::{Place, lease_id};
use crate::look::listing::{Listing, remark};
use crate::look::values::EncryptionFlag;
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

/// Keys without a manifest beyond this many are only counted.
const FAILURES_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// Only the keys that begin with this
    #[arg(default_value = "", hide_default_value = true)]
    prefix: OsString,

    #[command(flatten)]
    key: KeyFlags,

    /// Only this Kubernetes namespace and the objects in it
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    /// Write values, manifests and a script that puts them back to this new directory; without it, only list
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    encryption: EncryptionFlag,
}

/// Deleted keys whose last value survives, in order.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    /// How many are listed.
    count: u64,
    /// Further deleted keys of which no value is left.
    without_value: u64,
    /// With `--out`, the script that puts the values back.
    #[serde(serialize_with = "lossy_path")]
    script: Option<PathBuf>,
}

/// One deleted key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "undelete.key")]
pub struct Deleted<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
    /// The keyspace.
    api: Api,
    /// Of the value; null where no trace says.
    revision: Option<i64>,
    /// Of the delete; null likewise.
    deleted_revision: Option<i64>,
    /// The log entry of the delete; null likewise.
    deleted_index: Option<u64>,
    #[serde(flatten)]
    deleted_by: Option<named::DeletedBy<'a>>,
    /// Bytes of the value.
    size: usize,
    /// The lease that the key is attached to.
    lease: Option<Hex>,
    /// Where it was found.
    sources: Vec<Place>,
    /// How sure it is that the value was written.
    certainty: Certainty,
    /// Whether a later value may have existed.
    may_be_outdated: bool,
    #[serde(flatten)]
    written: Option<Written>,
}

impl<'a> Deleted<'a> {
    fn new(gone: &'a DeletedKey<'_>, last: &LastValue<'_>, written: Option<Written>) -> Self {
        let deletion = gone.deletion.as_ref();
        let user = deletion.map_or(&[][..], |deletion| deletion.user);
        Self {
            key: named::Key(&gone.key),
            api: gone.api,
            revision: last.version.revision.map(|revision| revision.main),
            deleted_revision: deletion.and_then(|deletion| deletion.revision).map(|revision| revision.main),
            deleted_index: deletion.and_then(KeyVersion::log_index),
            deleted_by: (!user.is_empty()).then_some(named::DeletedBy(user)),
            size: last.bytes().len(),
            lease: lease_id(last.version.lease),
            sources: last.version.sources.iter().map(Place::of).collect(),
            certainty: last.version.certainty,
            may_be_outdated: last.may_be_outdated,
            written,
        }
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    let (prefix, keyring) = (args.key.bytes(&args.prefix)?, args.encryption.keyring()?);
    let files = args.subject.open()?;
    let mut export = args.out.as_ref().map(|directory| Export::plan(directory, &files, keyring)).transpose()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let member = &diagnosis.member;
    let end = KeyRange::prefix_end(&prefix);
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let view = View::of(&diagnosis, salvaged.as_ref(), KeyRange { key: &prefix, end: &end });
    let present = Present { state: &view.state, has_all_keys: view.has_all_keys() };
    let tells_objects_apart = args.namespace.is_some() || export.is_some();
    let prefixes = if tells_objects_apart { kubernetes_prefixes(member, present) } else { Prefixes::default() };
    let is_in_namespace = |key: &[u8]| {
        args.namespace.as_ref().is_none_or(|name| prefixes.parse(key).is_some_and(|key| key.belongs_to(name)))
    };
    let is_wanted = |api, key: &[u8]| key.starts_with(&prefix) && args.key.includes(api) && is_in_namespace(key);

    let (mut listing, mut failures, mut valueless) = (Listing::begin(out, "deleted")?, Vec::new(), 0_u64);
    for gone in deleted_keys(member, present, is_wanted) {
        let Some(last) = &gone.last_value else {
            valueless += 1;
            continue;
        };
        let written =
            export.as_mut().map(|export| export.add(gone.api, &gone.key, last.bytes(), &prefixes)).transpose()?;
        if let Some(Written { no_manifest: Some(why), .. }) = &written {
            failures.push(format!("no manifest for {}: {why}", escape(&gone.key)));
        }
        let deleted = Deleted::new(&gone, last, written);
        let is_first = listing.len() == 0;
        listing.push(&deleted, |out| write_text(out, &deleted, &last.version, is_first))?;
    }

    let found = listing.len();
    if valueless > 0 {
        remark(listing.out, &format!("of {} no value is left", count(valueless, "further deleted key")))?;
    }
    let next = export.filter(|_| found > 0).map(Export::finish).transpose()?;
    match &next {
        None if found == 0 => {
            remark(listing.out, "no deleted value was found; an older backup may have it: `etcdfsck get BACKUP KEY`")?
        }
        _ if listing.out.format != Format::Text => {}
        None => writeln!(listing.out, "\n{}. Add --out DIR to write the values.", count(found, "deleted key"))?,
        Some((summary, script)) => {
            writeln!(listing.out, "\n{}\nNext, read it and then run:  bash {}", defuse(summary), shell_path(script))?
        }
    }
    if let Some(further) = failures.len().checked_sub(FAILURES_NAMED + 1) {
        failures.truncate(FAILURES_NAMED);
        failures.push(format!("no manifest for {}", count(further + 1, "further object")));
    }
    let missing = join([view.missing(0..=i64::MAX), view.missing_v2(), missing_from_log(member), failures]);
    let summary = Summary { count: found, without_value: valueless, script: next.map(|(_, script)| script) };
    let exit = listing.finish(&summary, &missing)?;
    Ok(if found == 0 { Exit::Problem } else { exit })
}

/// Where a whole cluster was deleted and compacted away, only its deleted namespaces tell its prefix.
fn kubernetes_prefixes<'a>(member: &'a Member<'a>, present: Present<'_, 'a>) -> Prefixes {
    let keys = &present.state.keys;
    let mut prefixes = keys.kubernetes_prefixes();
    if !prefixes.iter().any(|prefix| keys.has_cluster_under(prefix)) {
        let deleted: Vec<_> = deleted_keys(member, present, |_, key| Prefixes::is_marker(key)).collect();
        let markers = deleted.iter().filter_map(|gone| Some((&gone.key[..], gone.last_value.as_ref()?.bytes())));
        prefixes.add(Prefixes::find(markers));
    }
    prefixes
}

fn write_text(out: &mut Output, deleted: &Deleted<'_>, version: &KeyVersion<'_>, is_first: bool) -> io::Result<()> {
    if is_first {
        writeln!(out, "{:>14} {:>8}  {:20}  KEY", "DELETED AT", "BYTES", "VALUE FOUND IN")?;
    }
    let by_index = || deleted.deleted_index.map(|index| format!("entry {index}"));
    let when =
        deleted.deleted_revision.map(|revision| format!("rev {revision}")).or_else(by_index).unwrap_or("?".into());
    let remarks = [
        (deleted.api == Api::V2, "v2"),
        (version.certainty == Certainty::Inferred, "inferred"),
        (deleted.may_be_outdated, "may be outdated"),
    ];
    let remarks: String =
        remarks.iter().filter(|(applies, _)| *applies).map(|(_, remark)| format!("  ({remark})")).collect();
    let source = sources_text(version.sources.get(..1).unwrap_or_default());
    writeln!(out, "{when:>14} {:>8}  {source:20}  {}{remarks}", deleted.size, escape(deleted.key.0))
}
