//! `export`: live keys of any moment, written as `undelete` writes deleted ones.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::json::{lossy_path, named};
use etcdfsck_check::moment::{Resolved, namespaces_being_deleted};
use etcdfsck_check::view::join;
use etcdfsck_check::words::escape;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::Api;
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::export::{Export, Written};
use crate::look::listing::{Listing, remark};
use crate::look::objects::{ObjectFlags, suggest};
use crate::look::reading::{Moment, Store};
use crate::look::values::EncryptionFlag;
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// Only the keys with this prefix, or one Kubernetes object as KIND/NAME
    #[arg(default_value = "", hide_default_value = true)]
    prefix: OsString,

    /// The new directory to write to. It gets the values, manifests, and a script that puts them back
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    objects: ObjectFlags,

    #[command(flatten)]
    moment: Moment,

    #[command(flatten)]
    key: KeyFlags,

    #[command(flatten)]
    encryption: EncryptionFlag,
}

/// The keys that were written, in order: v3, then v2.
#[derive(Default, Serialize, JsonSchema)]
pub struct Summary {
    /// The revision that was read; null if it is not available.
    revision: Option<i64>,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Resolved>,
    /// How many are listed.
    count: u64,
    /// The script that puts the values back; null if nothing was written.
    #[serde(serialize_with = "lossy_path")]
    script: Option<PathBuf>,
}

/// One key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "export.key")]
pub struct Exported<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
    /// The API that the key belongs to.
    api: Api,
    /// The revision of the value; for v2, the modified index. Null if it is unknown.
    revision: Option<i64>,
    /// The size of the value in bytes.
    size: usize,
    #[serde(flatten)]
    written: Written,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    let (given, keyring) = (args.key.bytes(&args.prefix)?, args.encryption.keyring()?);
    let files = args.subject.open()?;
    let log = args.moment.open_log(&files, &args.subject)?;
    let mut export = Export::plan(&args.out, &Vec::from_iter([&files].into_iter().chain(&log)), &keyring)?;
    let (diagnosis, old) = with_progress(|| (Diagnosis::of(&files), log.as_ref().map(Diagnosis::of)));
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let store = Store { diagnosis: &diagnosis, salvaged: salvaged.as_ref(), old: old.as_ref() };
    let names = store.names();
    let selection = args.objects.select(&names, &given)?;
    let reading = match store.read(out, &args.moment, &selection, &keyring)? {
        Ok(reading) => reading,
        Err(why) => return Ok(Listing::begin(out, "exported")?.finish(&Summary::default(), &[why])?),
    };
    let (with_v3, with_v2) = (args.key.includes(Api::V3), args.key.includes(Api::V2) && args.moment.is_now());
    let rows = || reading.rows(&selection).take_while(|_| with_v3);
    let nodes = diagnosis.member.cluster.store.keys().filter(|(key, _)| with_v2 && selection.contains(key.as_bytes()));

    let mut listing = Listing::begin(out, "exported")?;
    let mut write = |api, key: &[u8], value: &[u8], revision: i64| {
        let written = export.add(api, key, value, &names.prefixes)?;
        let revision = (revision > 0).then_some(revision);
        let exported = Exported { key: named::Key(key), api, revision, size: value.len(), written };
        anyhow::Ok(listing.push(&exported, |out| out.unwrapped(|out| writeln!(out, "{}", escape(key))))?)
    };
    for row in rows() {
        write(Api::V3, row.key, row.value, row.mod_revision)?;
    }
    for (key, node) in nodes {
        let value = node.value.as_deref().unwrap_or_default();
        write(Api::V2, key.as_bytes(), value.as_bytes(), node.modified_index.cast_signed())?;
    }

    let (count, revision) = (listing.len(), reading.revision);
    let finished = (count > 0).then(|| export.finish()).transpose()?;
    match &finished {
        None => {
            remark(listing.out, &format!("no such key was found for revision {revision}, so nothing was written"))?;
            suggest(listing.out, &names, &given, args.objects.namespace.as_deref())?;
        }
        Some(finished) if listing.out.format == Format::Text => finished.write_text(listing.out)?,
        Some(_) => {}
    }
    // Events are never put back, so the export is whole without them.
    let being_deleted = namespaces_being_deleted(rows(), &reading.view.state.keys, &names.prefixes);
    for sentence in reading.missing_events().into_iter().chain(being_deleted) {
        remark(listing.out, &sentence)?;
    }
    let (script, failures) = finished.map(|finished| (finished.script, finished.missing)).unzip();
    let missing = join([
        if with_v3 { reading.missing(0) } else { Vec::new() },
        if with_v2 { reading.view.missing_v2() } else { Vec::new() },
        failures.unwrap_or_default(),
    ]);
    let summary = Summary { revision: Some(revision), at: reading.at.clone(), count, script };
    let exit = listing.finish(&summary, &missing)?;
    Ok(if count == 0 { Exit::Problem } else { exit })
}
