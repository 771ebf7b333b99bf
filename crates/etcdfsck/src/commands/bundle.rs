//! `bundle`: an archive for a bug report, with the damage and without the values.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcdfsck_bundle::{Bundle, Error, Request};
use etcdfsck_check::words::{count, shown_path, size};
use etcdfsck_check::{Options, config};
use etcdfsck_model::Version;
use etcdfsck_source::Files;
use etcdfsck_source::config::Config;

use super::Exit;
use crate::failure::Failure;
use crate::input::Input;
use crate::live;
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, a WAL directory or file, a .snap, a db, a backup, a volume or an endpoint
    #[arg(required_unless_present = "config")]
    path: Option<PathBuf>,

    /// The archive to write, which must not exist: .tar.gz, .tar.zst, .tar.xz, .tar or .zip
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Add the settings in this environment file, start script, etcd YAML file, systemd unit or static pod
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The directory to use as / for the paths in the configuration [default: the root of the tree that contains FILE]
    #[arg(long, value_name = "DIR", requires = "config")]
    root: Option<PathBuf>,

    /// Add etcd's log (plain, JSON or journald). Use - for standard input
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Replace the names of keys, users, members and hosts too
    #[arg(long)]
    hide_names: bool,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// The version of etcd that will start [default: the newest release of the minor version that wrote the files]
    #[arg(long, value_name = "X.Y[.Z]")]
    etcd_version: Option<Version>,

    #[command(flatten)]
    live: live::Flags,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let standard_input = Some(Path::new("-"));
    if args.path.as_deref() == standard_input && args.log.as_deref() == standard_input {
        anyhow::bail!(Failure::usage("PATH and --log cannot both be standard input"));
    }
    etcdfsck_bundle::vet_name(&args.out).map_err(|error| explain(error, &args.out))?;
    let log = args.log.as_deref().map(open_log).transpose()?;

    let config = args.config.as_deref().map(|file| Config::load(file, args.root.as_deref())).transpose()?;
    let locate = |config| config::directories(config, args.path.as_deref(), args.wal_dir.as_deref());
    let found = config.as_ref().map(locate).transpose()?;
    let (path, wal_dir) = found.as_ref().map_or((&args.path, &args.wal_dir), |found| (&found.data, &found.wal));
    let files = match path {
        Some(path) => Input::new(path, wal_dir.as_deref()).open(&args.live)?,
        None => Files::absent(args.config.as_deref().unwrap_or(Path::new(""))),
    };

    let version = args.etcd_version;
    let bundle = with_progress(|| {
        let options = Options { version, ..Options::default() };
        let config =
            config.as_ref().zip(found).map(|(it, found)| (it, config::check(it, found, &files, &options, &[])));
        etcdfsck_bundle::write(Request { files: &files, version, config, log, hide_names: args.hide_names }, &args.out)
    });
    let bundle = bundle.map_err(|error| explain(error, &args.out))?;
    match out.format {
        Format::Json => out.json(&bundle)?,
        _ => describe(&bundle, out)?,
    }
    Ok(Exit::Fine)
}

fn open_log(path: &Path) -> anyhow::Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path).with_context(|| path.display().to_string())?)))
}

fn explain(error: Error, out: &Path) -> anyhow::Error {
    match error {
        Error::UnknownEnding => Failure::usage(format!("--out {}: {error}", out.display())).into(),
        Error::Exists | Error::InsideInput => Failure::unsuitable(out, error).into(),
        Error::Write(_) => anyhow::Error::from(error).context(out.display().to_string()),
        Error::Log(_) => error.into(),
    }
}

fn describe(bundle: &Bundle, out: &mut Output) -> io::Result<()> {
    writeln!(out, "Wrote {} ({}). Nothing was modified.", shown_path(&bundle.out), size(bundle.size))?;
    let settings = bundle.settings.map(|settings| format!(", {}", count(settings, "setting"))).unwrap_or_default();
    let log = bundle.log_lines.map(|lines| format!(", {} of etcd's log", count(lines, "line"))).unwrap_or_default();
    writeln!(out, "  contains  the findings, the files{settings}{log}")?;
    let values = count(bundle.values_replaced, "value");
    writeln!(out, "  replaced  {values}, passwords, tokens, and every byte that could not be parsed")?;
    if bundle.names_hidden {
        writeln!(out, "  readable  sizes, revisions, IDs, and the length and order of names")?;
    } else {
        writeln!(out, "  readable  the names of keys, users, members and hosts. --hide-names replaces them too")?;
    }
    if !bundle.not_kept.is_empty() {
        writeln!(out, "\nThe bundle differs from the original. Its findings.json has the findings of the original.")?;
        bundle.not_kept.iter().try_for_each(|difference| writeln!(out, "  {}.", difference.message))
    } else if bundle.errors > 0 {
        writeln!(out, "\nThe damage is kept: check finds the same {} in the bundle.", count(bundle.errors, "error"))
    } else {
        writeln!(out, "\ncheck finds no error in the files, and none in the bundle.")
    }
}
