//! An archive for a bug report, with the damage and without the values.
//!
//! ```text
//! Files ─▶ survey (what each byte is) ─▶ replace ─▶ copy ─▶ check again ─▶ archive
//! configuration, etcd's log, findings ─▶ text ─────────────────────────▶
//! ```
//!
//! Everything goes by allow-lists: a byte or a word is copied only if it is known to be harmless.

#![forbid(unsafe_code)]

mod archive;
mod copy;
mod findings;
mod replace;
mod survey;
mod text;

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};

use etcdfsck_check::{Diagnosis, Options, Report};
use etcdfsck_model::log::Log;
use etcdfsck_model::{Member, Version};
use etcdfsck_source::config::Config;
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::{Files, Kind};
pub use findings::{Difference, DifferenceKind};
use foldhash::HashSet;
use schemars::JsonSchema;
use serde::Serialize;

use crate::archive::Packing;
use crate::copy::{Surveyed, create};
use crate::replace::{Names, Relations, Replacer, SeenNames, Values};
use crate::text::Filter;

/// The one directory in the archive.
const TOP: &str = "etcdfsck-bundle";
/// Of `findings.json` and the layout beside it.
const FORMAT: u32 = 1;

pub struct Request<'a> {
    pub files: &'a Files,
    /// The etcd that will start, if the operator names it.
    pub version: Option<Version>,
    /// With what `check` says of the files under it.
    pub config: Option<(&'a Config, Report)>,
    /// What etcd printed.
    pub log: Option<Box<dyn BufRead + 'a>>,
    pub hide_names: bool,
}

/// A bundle that was written.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Bundle {
    /// The archive.
    #[serde(serialize_with = "etcdfsck_check::json::lossy_path")]
    pub out: PathBuf,
    /// Its size in bytes.
    pub size: u64,
    /// Whether the names of keys, users, members and hosts are replaced.
    pub names_hidden: bool,
    /// How many stored values were replaced, counting each copy of one.
    pub values_replaced: usize,
    /// How many settings it has; null without `--config`.
    pub settings: Option<usize>,
    /// How many lines of etcd's log it has; null without `--log`.
    pub log_lines: Option<u64>,
    /// How many errors `check` finds in the original files.
    pub errors: usize,
    /// Where `check` gives different results for the bundle and the original files. Empty if all damage was kept.
    pub not_kept: Vec<Difference>,
}

/// `findings.json`.
#[derive(Serialize)]
struct Manifest<'a> {
    etcdfsck_bundle: u32,
    etcdfsck_version: &'static str,
    names_hidden: bool,
    original: Report,
    not_kept: &'a [Difference],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the name must end in .tar.gz, .tar.zst, .tar.xz, .tar or .zip")]
    UnknownEnding,
    #[error("it already exists")]
    Exists,
    #[error("it would be inside the directory that is read")]
    InsideInput,
    #[error("cannot read etcd's log")]
    Log(#[source] io::Error),
    #[error("cannot write the bundle")]
    Write(#[from] io::Error),
}

/// Fails at once if no bundle can go to `out`.
pub fn vet_name(out: &Path) -> Result<(), Error> {
    Packing::of(out).ok_or(Error::UnknownEnding)?;
    if out.symlink_metadata().is_ok() { Err(Error::Exists) } else { Ok(()) }
}

/// Writes the archive `out`, which appears whole or not at all. No original byte reaches the disk on the way.
pub fn write(request: Request<'_>, out: &Path) -> Result<Bundle, Error> {
    let Request { files, version, config, log, hide_names } = request;
    let packing = Packing::of(out).ok_or(Error::UnknownEnding)?;
    let scratch = scratch_beside(out, files)?;
    let top = scratch.path().join(TOP);

    let diagnosis = Diagnosis::new(files, &Options { version, ..Options::default() });
    let member = &diagnosis.member;
    let broken: Vec<_> = files.broken.iter().map(|copy| Log::read(std::slice::from_ref(copy))).collect();
    let scans: Vec<_> = [&member.log].into_iter().chain(&broken).flat_map(|log| &log.scans).collect();
    let surveyed = Surveyed::new(files, &scans);
    let mut seen = SeenNames::default();
    let values_replaced = surveyed.note_names(&mut seen);
    if let Some((config, _)) = &config {
        text::config::note_names(config, &mut seen);
    }
    let values = Values::new(Relations::of(member, &diagnosis.report))?;
    let replacer = Replacer { names: Names::new(seen, hide_names), values };
    let filter = Filter::new(&replacer, known_ids(member));
    let copied = surveyed.write(&top, &replacer, &filter)?;

    // The copy has no running member and no volume to say which release it is for.
    let is_version_declared = version.is_some() || files.endpoint.is_some() || files.volume.is_some();
    let options = Options { version: is_version_declared.then_some(diagnosis.version), ..Options::default() };
    let reopened = Files::open(&copied, None).ok();
    let of_copy = reopened.as_ref().map(|copy| Diagnosis::new(copy, &options).report);
    let mut not_kept = left_out(files);
    match &of_copy {
        Some(of_copy) => not_kept.extend(findings::differences(&diagnosis.report, of_copy)),
        None => not_kept
            .push(Difference::new(DifferenceKind::Verdict, "The copy is too damaged to be recognised as etcd data")),
    }

    let original = config.as_ref().map_or(&diagnosis.report, |(_, report)| report);
    let path = copied.strip_prefix(&top).unwrap_or(Path::new("")).to_owned();
    let manifest = Manifest {
        etcdfsck_bundle: FORMAT,
        etcdfsck_version: env!("CARGO_PKG_VERSION"),
        names_hidden: hide_names,
        original: findings::shareable(original, of_copy.as_ref(), path, &filter),
        not_kept: &not_kept,
    };
    let json = serde_json::to_string_pretty(&manifest).map_err(io::Error::from)?;
    writeln!(create(&top.join("findings.json"))?, "{}", etcdfsck_check::words::defuse_json(&json))?;
    if let Some((config, _)) = &config {
        create(&top.join("etcd.conf"))?.write_all(text::config::copy(config, &filter).as_bytes())?;
    }
    let copy_log = |log| text::log::copy(log, &filter, BufWriter::new(create(&top.join("etcd.log"))?));
    let log_lines = log.map(copy_log).transpose()?;

    let size = publish(&top, packing, scratch.path(), out)?;
    Ok(Bundle {
        out: out.to_owned(),
        size,
        names_hidden: hide_names,
        values_replaced,
        settings: config.map(|(config, _)| config.parsed().count()),
        log_lines,
        errors: diagnosis.findings().iter().filter(|finding| finding.is_error()).count(),
        not_kept,
    })
}

fn scratch_beside(out: &Path, files: &Files) -> Result<Scratch, Error> {
    let parent = out.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")).canonicalize()?;
    let volume = files.volume.as_ref().map(|volume| &volume.root);
    let inputs = [&files.root, &files.wal_dir].into_iter().chain(volume).filter(|_| files.path().is_dir());
    if inputs.filter_map(|input| input.canonicalize().ok()).any(|input| parent.starts_with(input)) {
        return Err(Error::InsideInput);
    }
    Ok(Scratch::inside(&parent)?)
}

/// Returns the size of the archive.
fn publish(top: &Path, packing: Packing, scratch: &Path, out: &Path) -> Result<u64, Error> {
    let archive = tempfile::NamedTempFile::new_in(scratch)?;
    packing.pack(top, TOP, archive.as_file())?;
    archive.as_file().sync_all()?;
    let file: File = archive.persist_noclobber(out).map_err(|failure| match failure.error.kind() {
        io::ErrorKind::AlreadyExists => Error::Exists,
        _ => Error::Write(failure.error),
    })?;
    Ok(file.metadata()?.len())
}

/// The IDs that the files hold anyway.
fn known_ids(member: &Member<'_>) -> HashSet<u64> {
    let records = &member.backend.records;
    let mut ids = HashSet::from_iter(member.membership().all_ids());
    ids.extend(records.membership.all_ids());
    ids.extend(member.log.identity.iter().flat_map(|identity| [identity.member_id, identity.cluster_id]));
    ids.extend(records.leases.keys().map(|id| id.cast_unsigned()));
    ids
}

fn left_out(files: &Files) -> Vec<Difference> {
    let parts = [
        (files.kind == Kind::Empty, "There is no member to copy, so check cannot open the bundle"),
        (files.volume.is_some(), "Only the live data directory of the etcd-manager volume is in the bundle"),
        (files.deltas.is_some(), "Only the full snapshot of the Gardener chain is in the bundle"),
    ];
    let missing = parts.into_iter().filter(|(is_missing, _)| *is_missing);
    missing.map(|(_, message)| Difference::new(DifferenceKind::LeftOut, message)).collect()
}
