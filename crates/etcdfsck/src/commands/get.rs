//! `get`: one value, as etcd would serve it.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use etcdfsck_check::words::{defuse_json, quote};
use etcdfsck_model::Member;
use etcdfsck_model::past::Api;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use super::keys::Listed;
use crate::commands::Exit;
use crate::look::listing::{Bytes, remark, report_missing};
use crate::look::values::DecodeFlags;
use crate::look::view::{View, join};
use crate::look::{At, KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
#[command(mut_arg("rev", |rev| rev.help("The value as it was at this revision")))]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// The whole key
    #[arg(value_name = "KEY")]
    name: OsString,

    #[command(flatten)]
    key: KeyFlags,

    #[command(flatten)]
    at: At,

    #[command(flatten)]
    decode: DecodeFlags,
}

#[derive(Serialize)]
struct Document<'a> {
    found: bool,
    #[serde(flatten)]
    listed: &'a Listed<'a>,
    revision: i64,
    missing: &'a [String],
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let (key, reader) = (args.key.bytes(&args.name)?, args.decode.reader(!args.decode.decode)?);
    let input = args.subject.open()?;
    let member = with_progress(|| Member::read(input.files()));
    let view = View::of(&member);
    let revision = match view.revision(args.at.rev) {
        Ok(revision) => revision,
        Err(why) => return not_found(out, &key, &why, &view.missing(0..=args.at.rev)),
    };
    let (with_v3, with_v2) = (args.key.includes(Api::V3), args.key.includes(Api::V2) && args.at.rev == 0);
    let row = view.state.keys.get_at(&key, revision).filter(|_| with_v3);
    let node = || member.cluster.store.keys().find(|(name, _)| with_v2 && name.as_bytes() == key);
    let (listed, mut missing) = if let Some(row) = row {
        (Listed::of_row(&row, &reader), view.missing(row.mod_revision..=revision))
    } else if let Some((name, node)) = node() {
        (Listed::of_node(name, node, &reader), view.missing_v2())
    } else {
        let why = format!("there is no key {}; `etcdfsck history` shows whether there was one", quote(&key));
        return not_found(out, &key, &why, &join([view.missing(0..=revision), view.missing_v2()]));
    };
    let shown = &listed.shown;
    missing.extend(shown.undecoded.clone());
    match (out.format, &shown.object, shown.value) {
        (Format::Json, Some(object), _) => write_as_kubectl(out, object)?,
        (Format::Json, ..) => out.json(&Document { found: true, listed: &listed, revision, missing: &missing })?,
        (_, None, Some(Bytes(_, value))) if !args.decode.decode && !io::stdout().is_terminal() => {
            out.write_all(value)?
        }
        _ => shown.write_text(out, "")?,
    }
    Ok(report_missing(out, &missing)?)
}

fn not_found(out: &mut Output, key: &[u8], why: &str, missing: &[String]) -> anyhow::Result<Exit> {
    if out.format == Format::Json {
        let mut document = serde_json::to_value(Bytes("key", key))?;
        (document["found"], document["reason"], document["missing"]) = (json!(false), json!(why), json!(missing));
        out.json(&document)?;
    }
    remark(out, why)?;
    report_missing(out, missing)?;
    Ok(Exit::Problem)
}

fn write_as_kubectl(out: &mut Output, object: &Value) -> anyhow::Result<()> {
    let mut text = Vec::new();
    object.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    ")))?;
    Ok(writeln!(out, "{}", defuse_json(str::from_utf8(&text)?))?)
}
