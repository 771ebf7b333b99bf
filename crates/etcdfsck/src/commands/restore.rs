//! `restore`: a new data directory from a backup, at any revision that it or a surviving log reaches.

use std::path::{Path, PathBuf, absolute};

use clap::value_parser;
use etcdfsck_check::Hex;
use etcdfsck_model::UNKNOWN_LEASE_TTL;
use etcdfsck_repair::restore::{Founding, Names, OnVolume, Order, Restored, Target, restore};
use etcdfsck_source::config::Config;

use crate::commands::Exit;
use crate::documents::fix::{BackupDocument, RestoreDocument};
use crate::failure::Failure;
use crate::input::hint_at_live;
use crate::live::LiveFlag;
use crate::output::{Format, Output, with_progress};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// A backup (plain, compressed or archived), a copied data directory, or a Gardener delta or directory
    backup: PathBuf,

    /// The data directory to write, which must not exist or must be empty. Or an etcd-manager volume
    #[arg(long, visible_alias = "data-dir", value_name = "DIR")]
    out: PathBuf,

    /// Replay the WAL in this data directory or WAL directory on top of the backup
    #[arg(long, value_name = "OLD_DIR")]
    replay: Option<PathBuf>,

    #[command(flatten)]
    live: LiveFlag,

    /// Take the name, the URLs, the members and the token from etcd's configuration, as `check --config` reads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Stop at this revision [default: the newest]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..))]
    rev: Option<i64>,

    /// Like --rev, but by time (Kubernetes data only): 14:05, '2026-03-01 14:05:30 UTC' or '20m ago'
    #[arg(long, value_name = "TIME", conflicts_with = "rev", value_parser = crate::time::parse)]
    at: Option<jiff::ZonedDateTime>,

    /// The TTL for leases that keys use but the backup does not have. This happens with deltas, or with an earlier
    /// --rev
    #[arg(long, value_name = "SECONDS", default_value_t = UNKNOWN_LEASE_TTL, value_parser = value_parser!(i64).range(1..=9_000_000_000))]
    lease_ttl: i64,

    /// Confirm that you accept the losses that restore lists, for example when the backup or db is damaged
    #[arg(long)]
    accept_loss: bool,

    /// On a volume: where undo records are kept [default: next to its data directory]
    #[arg(long, value_name = "PATH")]
    undo_dir: Option<PathBuf>,

    /// On a volume: do not save an undo record. Use this when the disk is full
    #[arg(long, conflicts_with = "undo_dir")]
    no_undo: bool,

    #[command(flatten)]
    upstream: Upstream,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in etcdutl snapshot restore")]
struct Upstream {
    /// This member's name [default: default]
    #[arg(long)]
    name: Option<String>,

    /// All members, as NAME=URL,... [default: only this member]
    #[arg(long, value_name = "MEMBERS")]
    initial_cluster: Option<String>,

    /// The token that is used to compute the member and cluster IDs [default: etcd-cluster]
    #[arg(long, value_name = "TOKEN")]
    initial_cluster_token: Option<String>,

    /// This member's peer URLs [default: those in --initial-cluster, or http://localhost:2380]
    #[arg(long, value_name = "URLS")]
    initial_advertise_peer_urls: Option<String>,

    /// Write the WAL to this directory instead of the data directory
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// Accept a missing or wrong SHA-256; pages and records are still checked
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    skip_hash_check: bool,

    /// Raise the revision by N, so that clients notice the restore; needs --mark-compacted
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(i64).range(0..))]
    bump_revision: i64,

    /// Compact at the raised revision; needs --bump-revision
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    mark_compacted: bool,

    /// Has no effect, because the new db is not memory-mapped while it is written
    #[arg(long = "initial-memory-map-size", value_name = "BYTES")]
    _initial_memory_map_size: Option<u64>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let flags = &args.upstream;
    anyhow::ensure!(
        (flags.bump_revision > 0) == flags.mark_compacted,
        Failure::usage("--bump-revision and --mark-compacted must be used together")
    );
    let config = args.config.as_deref().map(|file| Config::load(file, None)).transpose()?;
    let wal_dir = flags.wal_dir.clone().or_else(|| configured_wal_dir(config.as_ref()?, &args.out));
    let target = target(args, config.as_ref(), wal_dir.as_deref())?;
    let order = Order {
        backup: &args.backup,
        out: &args.out,
        skip_hash_check: flags.skip_hash_check,
        bump_revision: flags.bump_revision,
        replay: args.replay.as_deref(),
        is_replay_live: args.live.live,
        members_from: args.config.as_deref().filter(|_| flags.initial_cluster.is_none()),
        // As everywhere in etcd, 0 means the newest.
        revision: args.rev.filter(|revision| *revision > 0),
        time: args.at.as_ref(),
        lease_ttl: args.lease_ttl,
        accept_loss: args.accept_loss,
    };
    let Restored { outcome, identity, at } =
        with_progress(|| restore(&order, target)).map_err(|error| hint_at_live(error.into()))?;
    match out.format {
        Format::Json => out.json(&RestoreDocument {
            written: BackupDocument::new(&outcome),
            member_id: Hex(identity.map_or(0, |identity| identity.member_id)),
            cluster_id: Hex(identity.map_or(0, |identity| identity.cluster_id)),
            at,
        })?,
        _ => render::fix::made(out, &outcome)?,
    }
    Ok(render::fix::exit(&outcome))
}

/// etcd looks there only for the log of its own data directory.
fn configured_wal_dir(config: &Config, out: &Path) -> Option<PathBuf> {
    let is_own = absolute(config.data_dir()?).ok()? == absolute(out).ok()?;
    config.path("wal-dir").filter(|_| is_own)
}

fn target<'a>(args: &Args, config: Option<&Config>, wal_dir: Option<&'a Path>) -> anyhow::Result<Target<'a>> {
    let flags = &args.upstream;
    let mut names = Names {
        name: flags.name.clone(),
        initial_cluster: flags.initial_cluster.clone(),
        peer_urls: flags.initial_advertise_peer_urls.clone(),
        token: flags.initial_cluster_token.clone(),
    };
    if let Some(config) = config {
        names = names.or_from(config).map_err(Failure::usage)?;
    }
    match with_progress(|| OnVolume::lock(&args.out, names.clone(), args.undo_dir.clone(), args.no_undo))? {
        Some(_) if wal_dir.is_some() => anyhow::bail!(Failure::usage("etcd-manager does not support --wal-dir")),
        Some(volume) => Ok(Target::Volume(volume.into())),
        None => {
            let founding = Founding::of(&names).map_err(Failure::usage)?;
            Ok(Target::New { founding, wal_dir })
        }
    }
}
