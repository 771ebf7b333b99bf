//! `keys`: the keys that etcd would serve.

use std::ffi::OsString;
use std::io::{self, Write};

use etcdfsck_check::Diagnosis;
use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::moment::Resolved;
use etcdfsck_check::view::join;
use etcdfsck_check::words::{count, escape};
use etcdfsck_format::mvcc::Row;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::cluster::V2Node;
use etcdfsck_model::past::Api;
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::fields::lease_id;
use crate::look::listing::{Listing, remark};
use crate::look::objects::{ObjectFlags, suggest};
use crate::look::reading::{Moment, Store};
use crate::look::values::{DecodeFlags, Reader, Shown};
use crate::look::{KeyFlags, Subject};
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    /// List only the keys with this prefix, or one Kubernetes object as KIND/NAME
    #[arg(default_value = "", hide_default_value = true)]
    prefix: OsString,

    #[command(flatten)]
    key: KeyFlags,

    #[command(flatten)]
    objects: ObjectFlags,

    #[command(flatten)]
    moment: Moment,

    /// Also show revisions, version, lease and size
    #[arg(long, short)]
    long: bool,

    /// Also show the values
    #[arg(long)]
    values: bool,

    #[command(flatten)]
    decode: DecodeFlags,
}

/// The keys that etcd would serve, in order: v3, then v2.
#[derive(Default, Serialize, JsonSchema)]
pub struct Summary {
    /// The revision that was read; absent if the revision in `--rev` is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<i64>,
    /// How many keys are listed; absent if the revision in `--rev` is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    /// The revision that `--at` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Resolved>,
}

/// One live key.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "keys.key")]
pub struct Listed<'a> {
    #[serde(flatten)]
    key: named::Key<'a>,
    /// The API that the key belongs to.
    api: Api,
    /// For v2, the created index. At a compacted revision, this, `mod_revision` and `version` are 0 if not in the WAL.
    create_revision: i64,
    /// For v2, the modified index.
    pub mod_revision: i64,
    /// The number of writes since the key was created; null for v2.
    version: Option<i64>,
    /// The lease that the key is attached to.
    lease: Option<Hex>,
    /// When a v2 key with a TTL expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    expires: Option<String>,
    /// The size of its value in bytes.
    size: usize,
    #[serde(flatten)]
    pub shown: Shown<'a>,
}

impl<'a> Listed<'a> {
    pub fn of_row(row: &Row<'a>, reader: &Reader) -> Self {
        Self {
            key: named::Key(row.key),
            api: Api::V3,
            create_revision: row.create_revision,
            mod_revision: row.mod_revision,
            version: Some(row.version),
            lease: lease_id(row.lease),
            expires: None,
            size: row.value.len(),
            shown: reader.show(row.key, row.value, Some(row.mod_revision)),
        }
    }

    pub fn of_node(key: &'a str, node: &'a V2Node, reader: &Reader) -> Self {
        let value = node.value.as_deref().unwrap_or_default().as_bytes();
        let row = Row {
            key: key.as_bytes(),
            value,
            create_revision: node.created_index.cast_signed(),
            mod_revision: node.modified_index.cast_signed(),
            ..Row::default()
        };
        Self {
            api: Api::V2,
            version: None,
            expires: node.expires.map(|time| time.to_string()),
            ..Self::of_row(&row, reader)
        }
    }

    fn write_text(&self, out: &mut Output, long: bool) -> io::Result<()> {
        let key = escape(self.key.0);
        if long {
            let version = self.version.map_or("v2".to_owned(), |version| version.to_string());
            let lease = self.lease.map(|id| id.to_string()).or(self.expires.clone()).unwrap_or("-".into());
            let (created, modified) = (self.create_revision, self.mod_revision);
            let row = format!("{created:>10} {modified:>10} {version:>8} {lease:>16} {:>8}  {key}", self.size);
            out.row_with_key(&row, self.key.0)?;
        } else {
            out.unwrapped(|out| writeln!(out, "{key}"))?;
        }
        out.unwrapped(|out| self.shown.write_below(out))
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Jsonl])?;
    let (given, reader) = (args.key.bytes(&args.prefix)?, args.decode.reader(args.values)?);
    let files = args.subject.open()?;
    let log = args.moment.open_log(&files, &args.subject)?;
    let (diagnosis, old) = with_progress(|| (Diagnosis::of(&files), log.as_ref().map(Diagnosis::of)));
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let store = Store { diagnosis: &diagnosis, salvaged: salvaged.as_ref(), old: old.as_ref() };
    let names = store.names();
    let selection = args.objects.select(&names, &given)?;
    let reader = reader.with_prefixes(names.prefixes.clone());
    let reading = match store.read(out, &args.moment, &selection, reader.keyring())? {
        Ok(reading) => reading,
        Err(why) => return Ok(Listing::begin(out, "keys")?.finish(&Summary::default(), &[why])?),
    };
    let (with_v3, with_v2) = (args.key.includes(Api::V3), args.key.includes(Api::V2) && args.moment.is_now());
    let rows = reading.rows(&selection).take_while(|_| with_v3);
    let nodes = diagnosis.member.cluster.store.keys().filter(|(key, _)| with_v2 && selection.contains(key.as_bytes()));

    if args.long && out.format == Format::Text {
        writeln!(out, "{:>10} {:>10} {:>8} {:>16} {:>8}  KEY", "CREATED", "MODIFIED", "VERSION", "LEASE", "BYTES")?;
    }
    let (mut listing, mut undecoded, mut v2_keys) = (Listing::begin(out, "keys")?, 0_u64, 0_u64);
    let nodes = nodes.inspect(|_| v2_keys += 1).map(|(key, node)| Listed::of_node(key, node, &reader));
    for listed in rows.map(|row| Listed::of_row(&row, &reader)).chain(nodes) {
        undecoded += u64::from(listed.shown.undecoded.is_some());
        listing.push(&listed, |out| listed.write_text(out, args.long))?;
        if listing.out.is_closed() {
            break;
        }
    }
    if v2_keys > 0 && v2_keys < listing.len() && listing.out.format == Format::Text && !args.long {
        remark(
            listing.out,
            &format!("the last {} from the v2 API", count(v2_keys, "key") + if v2_keys == 1 { " is" } else { " are" }),
        )?;
    }
    if listing.len() == 0 && args.objects.namespace.is_some() {
        suggest(listing.out, &names, &given, args.objects.namespace.as_deref())?;
    }
    let missing = join([
        if with_v3 { reading.missing(0) } else { Vec::new() },
        Vec::from_iter(reading.missing_events()),
        if with_v2 { reading.view.missing_v2() } else { Vec::new() },
        (undecoded > 0)
            .then(|| format!("{} could not be fully decoded", count(undecoded, "object")))
            .into_iter()
            .collect(),
    ]);
    let summary = Summary { revision: Some(reading.revision), count: Some(listing.len()), at: reading.at.clone() };
    Ok(listing.finish(&summary, &missing)?)
}
