//! `get`: one value, as etcd would serve it.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use etcdfsck_check::Diagnosis;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::Resolved;
use etcdfsck_check::names::Selection;
use etcdfsck_check::view::{View, join};
use etcdfsck_check::words::{defuse_json, quote};
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::Api;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::keys::Listed;
use crate::commands::Exit;
use crate::look::listing::{remark, report_missing};
use crate::look::objects::{NamespaceFlag, suggest};
use crate::look::reading::{Moment, Store};
use crate::look::values::DecodeFlags;
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
#[command(mut_arg("rev", |rev| rev.help("Print the value as it was at this revision")))]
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
    moment: Moment,

    #[command(flatten)]
    decode: DecodeFlags,
}

/// One value.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Document<'a> {
    Found(Found<'a>),
    NotFound(NotFound<'a>),
    Object(KubernetesObject<'a>),
}

/// A key with its value.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "get.found", transform = without_object)]
pub struct Found<'a> {
    /// The key exists.
    #[schemars(extend("const" = true))]
    found: bool,
    #[serde(flatten)]
    listed: &'a Listed<'a>,
    /// The revision that was read.
    revision: i64,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<&'a Resolved>,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
    missing: &'a [String],
}

/// A decoded object is printed alone, and never as a field.
fn without_object(found: &mut schemars::Schema) {
    if let Some(Value::Object(fields)) = found.get_mut("properties") {
        fields.remove("object");
    }
}

/// No value.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "get.not_found")]
pub struct NotFound<'a> {
    /// The key does not exist, or the requested revision or time is not available.
    #[schemars(extend("const" = false))]
    found: bool,
    #[serde(flatten)]
    key: named::Key<'a>,
    /// Why no value was found.
    reason: &'a str,
    /// Why the key may exist although it was not found.
    missing: &'a [String],
}

/// With `--decode`, a Kubernetes object exactly as `kubectl get -o json` prints it. It has no `schema` field.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "get.object", extend("type" = "object", "required" = ["apiVersion", "kind"]))]
pub struct KubernetesObject<'a>(&'a Value);

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let (given, reader) = (args.key.bytes(&args.name)?, args.decode.reader(!args.decode.decode)?);
    let files = args.subject.open()?;
    let log = args.moment.open_log(&files, &args.subject)?;
    let (diagnosis, old) = with_progress(|| (Diagnosis::of(&files), log.as_ref().map(Diagnosis::of)));
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let store = Store { diagnosis: &diagnosis, salvaged: salvaged.as_ref(), old: old.as_ref() };
    let names = store.names();
    let key = args.namespace.key(&names, &given)?;
    let (selection, reader) = (Selection::single(&key), reader.with_prefixes(names.prefixes.clone()));
    let reading = match store.read(out, &args.moment, &selection, reader.keyring())? {
        Ok(reading) => reading,
        Err(why) => {
            let damage = View::of(&diagnosis, salvaged.as_ref(), selection.range()).missing(0..=i64::MAX);
            return not_found(out, &key, &why, &damage);
        }
    };
    let (with_v3, with_v2) = (args.key.includes(Api::V3), args.key.includes(Api::V2) && args.moment.is_now());
    let row = reading.rows(&selection).next().filter(|_| with_v3);
    let node = || diagnosis.member.cluster.store.keys().find(|(name, _)| with_v2 && name.as_bytes() == key);
    let (listed, mut missing) = if let Some(row) = row {
        (Listed::of_row(&row, &reader), reading.missing(row.mod_revision))
    } else if let Some((name, node)) = node() {
        (Listed::of_node(name, node, &reader), reading.view.missing_v2())
    } else {
        let missing = join([reading.missing(0), Vec::from_iter(reading.missing_events()), reading.view.missing_v2()]);
        let why = match (args.moment.is_now(), reading.revision) {
            (true, _) => {
                format!("there is no key {}; `etcdfsck history` shows whether it existed earlier", quote(&key))
            }
            (false, revision) => format!("no value of {} was found for revision {revision}", quote(&key)),
        };
        let exit = not_found(out, &key, &why, &missing)?;
        suggest(out, &names, &given, args.namespace.namespace.as_deref())?;
        return Ok(exit);
    };
    let (revision, at) = (reading.revision, reading.at.as_ref());
    let shown = &listed.shown;
    missing.extend(shown.undecoded.clone());
    match (out.format, &shown.object, shown.value) {
        (Format::Json, Some(object), _) => write_as_kubectl(out, &Document::Object(KubernetesObject(object)))?,
        (Format::Json, ..) => {
            out.json(&Document::Found(Found { found: true, listed: &listed, revision, at, missing: &missing }))?
        }
        (_, None, Some(named::Value(value))) if !args.decode.decode && !io::stdout().is_terminal() => {
            out.write_all(value)?
        }
        _ => shown.write_text(out, "")?,
    }
    Ok(report_missing(out, &missing)?)
}

fn not_found(out: &mut Output, key: &[u8], why: &str, missing: &[String]) -> anyhow::Result<Exit> {
    if out.format == Format::Json {
        out.json(&Document::NotFound(NotFound { found: false, key: named::Key(key), reason: why, missing }))?;
    }
    remark(out, why)?;
    report_missing(out, missing)?;
    Ok(Exit::Problem)
}

fn write_as_kubectl(out: &mut Output, object: &Document<'_>) -> anyhow::Result<()> {
    let mut text = Vec::new();
    object.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    ")))?;
    Ok(writeln!(out, "{}", defuse_json(str::from_utf8(&text)?))?)
}
