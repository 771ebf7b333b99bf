//! `audit`: which of these backups would restore?

use std::io::{ErrorKind, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcdfsck_check::Severity;
use etcdfsck_check::audit::{Audit, Cache, Options, Shard, audit};
use etcdfsck_check::words::without_logins;
use etcdfsck_source::store;
use jiff::{SignedDuration, Timestamp};

use crate::commands::Exit;
use crate::failure::Failure;
use crate::look::values::EncryptionFlag;
use crate::output::{Format, Output, with_progress};
use crate::render::{self, prometheus};

/// Each job may hold one unpacked backup in the scratch directory.
const MOST_JOBS_BY_DEFAULT: NonZero<usize> = NonZero::new(4).expect("not zero");

#[derive(clap::Args)]
pub struct Args {
    /// A directory, ssh://HOST/DIR, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX
    store: PathBuf,

    /// Fail if a cluster's newest usable backup is older than this, such as 90m, 26h or 7d
    #[arg(long, value_name = "AGE", value_parser = crate::age::parse)]
    max_age: Option<SignedDuration>,

    /// Do not report backups with identical content as a stuck backup job
    #[arg(long)]
    allow_idle: bool,

    /// Cache results in this file. Backups that have not changed are then skipped for a week
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,

    /// Split the clusters into N shards, and audit only shard I. The first shard is 0
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<Shard>,

    /// How many backups to check at the same time [default: one for each core, up to 4]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<usize>>,

    #[command(flatten)]
    encryption: EncryptionFlag,

    /// When to exit with status 1
    #[arg(long, value_enum, default_value_t = FailOn::Error)]
    fail_on: FailOn,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    /// Any warning or error
    Warning,
    /// Any error
    Error,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Prometheus, Format::Html])?;
    let audit = match run_audit(args) {
        Ok(audit) => audit,
        Err(error) => {
            // An empty file of metrics would raise no alert.
            if out.format == Format::Prometheus {
                let store = without_logins(args.store.to_string_lossy().trim_end_matches('/'));
                prometheus::audit(out, &Audit::new(store, Timestamp::now()), args.shard, true)?;
            }
            return Err(error);
        }
    };
    let threshold = if args.fail_on == FailOn::Warning { Severity::Warning } else { Severity::Error };
    let fails = audit.worst() >= Some(threshold);
    match out.format {
        Format::Json => out.json(&audit)?,
        Format::Html => crate::html::audit::write(out, &audit)?,
        Format::Prometheus => prometheus::audit(out, &audit, args.shard, fails)?,
        _ => render::audit::write(out, &audit)?,
    }
    Ok(if fails { Exit::Problem } else { Exit::Fine })
}

fn run_audit(args: &Args) -> anyhow::Result<Audit> {
    let named = || args.store.display().to_string();
    let store = store::open(&args.store).with_context(named)?;
    let mut cache = args.cache.as_deref().map(load_cache).transpose()?.unwrap_or_default();
    let cores = std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
    let options = Options {
        now: Timestamp::now(),
        max_age: args.max_age,
        allow_idle: args.allow_idle,
        shard: args.shard,
        jobs: args.jobs.unwrap_or(cores.min(MOST_JOBS_BY_DEFAULT)),
        keyring: args.encryption.given()?,
    };
    let audit = with_progress(|| audit(&*store, &options, &mut cache)).with_context(named)?;
    // The verdicts stand without it: the next run only takes longer.
    if let Some(Err(error)) = args.cache.as_deref().map(|path| save_cache(&cache, path)) {
        crate::complain(&error);
    }
    Ok(audit)
}

fn load_cache(path: &Path) -> anyhow::Result<Cache> {
    anyhow::ensure!(path.is_file() || !path.exists(), Failure::unsuitable(path, "not a regular file"));
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.with_context(|| path.display().to_string())?,
    };
    Ok(Cache::parse(&bytes).ok_or_else(|| Failure::unsuitable(path, "exists and is not an audit cache"))?)
}

fn save_cache(cache: &Cache, path: &Path) -> anyhow::Result<()> {
    let save = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        // Renaming over a device such as /dev/null would destroy it.
        anyhow::ensure!(path.is_file() || !path.exists(), "not a regular file");
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(&serde_json::to_vec(cache)?)?;
        file.persist(&path)?;
        anyhow::Ok(())
    };
    save().with_context(|| format!("cannot save the cache {}", path.display()))
}

fn parse_shard(text: &str) -> Result<Shard, &'static str> {
    let parse = |(index, count): (&str, &str)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? });
    let shard = text.split_once('/').and_then(parse).filter(|shard| shard.index < shard.count.get());
    shard.ok_or("expected I/N with I from 0 to N-1, like JOB_COMPLETION_INDEX")
}
