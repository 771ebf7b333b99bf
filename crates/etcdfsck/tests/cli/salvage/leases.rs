//! Clients that choose their lease IDs. etcd logs the grants, revokes and puts that it refuses, so a purged log does not
//! show which leases there were.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcdfsck_source::Files;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Client, Member, Result, Served, encode, files, for_each_case, scratch, sweep_size};
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SERIES, served_by, zero_page};
use crate::mutations::{Traceless, require_original_or_named_loss};
use crate::{etcdfsck, etcdfsck_json};

/// Granted in the part of the log that is purged.
const OLD_LEASES: [i64; 3] = [1, 2, 3];
const ALL_LEASES: [i64; 5] = [1, 2, 3, 4, 5];
/// Lives in which a guard or a revoke depends on a put that may have been refused, or on a key that compaction took.
const CHAINED_GUESSES: [u64; 3] = [61, 109, 120];
const TTL: i64 = 100_000;

/// A member whose log has lost its first segment.
struct Purged(TempDir);

impl Purged {
    fn new() -> Result<Self> {
        let root = scratch()?;
        let dir = root.path().join("start");
        let server = Member::new(SERIES, &dir)?.flag("--snapshot-count=20").start()?;
        let client = server.client();
        for id in OLD_LEASES {
            client.call("lease/grant", &json!({"ID": id, "TTL": TTL}))?;
        }
        fill(client, "/old", 20)?;
        client.fill_segment()?;
        // Entries that write nothing, for a snapshot in the new segment.
        for _ in 0..25 {
            client.call("kv/txn", &json!({"failure": [put("/never", 0)]}))?;
        }
        server.stop()?;
        fs::remove_file(&files::segments(&dir)?[0])?;
        Ok(Self(root))
    }

    /// Lets a copy live on. Gives its directory and what it served in the end.
    fn live(&self, name: &str, workload: impl FnOnce(&Client) -> Result<()>) -> Result<(PathBuf, Served)> {
        let dir = self.0.path().join(name);
        files::sparse_copy(&self.0.path().join("start"), &dir)?;
        let server = Member::new(SERIES, &dir)?.start()?;
        workload(server.client())?;
        // Otherwise freed pages would have most rows a second time.
        server.client().defragment()?;
        let served = Served::read(server.client())?;
        server.stop()?;
        etcdfsck!("check", dir, "--fail-on", "warning").exits(0);
        Ok((dir, served))
    }
}

fn fill(client: &Client, prefix: &str, keys: u32) -> Result<()> {
    for number in 0..keys {
        client.put(format!("{prefix}/{number}"), format!("{prefix}{number:0300}"))?;
    }
    Ok(())
}

fn put(key: &str, lease: i64) -> Value {
    json!({"request_put": {"key": encode(key), "value": encode(format!("{:0300}", fastrand::u64(..))), "lease": lease}})
}

fn if_absent(key: &str, success: Value, failure: Option<Value>) -> Value {
    let compare = json!({"key": encode(key), "target": "CREATE", "create_revision": 0});
    json!({"compare": [compare], "success": [success], "failure": Vec::from_iter(failure)})
}

/// Sends a request that etcd may refuse because of its lease.
fn attempt(client: &Client, rpc: &str, request: &Value) -> Result<()> {
    match client.call(rpc, request) {
        Err(error) if !format!("{error:#}").contains("etcdserver: ") => Err(error),
        _ => Ok(()),
    }
}

fn grant_again(client: &Client, id: i64) -> Result<()> {
    attempt(client, "lease/grant", &json!({"ID": id, "TTL": 2 * TTL}))
}

fn each_lost_leaf_is_mended_or_named(dir: &Path, served: &Served) -> Result<()> {
    let survey = survey_backend(&files::db(dir))?;
    // The root is the leaf that has the leases.
    for leaf in survey.leaves().into_iter().chain([survey.meta.root]) {
        let root = scratch()?;
        let copy = root.path().join("data");
        files::sparse_copy(dir, &copy)?;
        zero_page(&files::db(&copy), leaf)?;
        let repair = etcdfsck_json!("repair", copy, "--apply", "--accept-loss", "--no-undo").exits(0);
        require_original_or_named_loss(&copy, served, &repair, &Traceless::default())
            .with_context(|| format!("page {leaf}\n{repair}"))?;
    }
    Ok(())
}

#[test]
fn a_refused_second_grant_takes_neither_an_earlier_put_nor_the_ttl() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let purged = Purged::new()?;
    let (dir, before) = purged.live("data", |client| {
        fill(client, "/before", 45)?;
        client.put_leased("/leased", "value", 1)?;
        fill(client, "/after", 45)?;
        grant_again(client, 1)
    })?;
    let rows = survey_backend(&files::db(&dir))?.rows;
    zero_page(&files::db(&dir), rows.iter().find(|row| row.key == b"/leased").unwrap().page)?;

    etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(0);
    assert_eq!(served_by(&dir)?.differences(&before), [""; 0]);
    assert_eq!(etcdfsck_model::Member::read(&Files::open(&dir, None)?).served().leases[&1].ttl, TTL);
    Ok(())
}

#[test]
fn no_write_that_hangs_on_an_unknown_lease_is_lost_unnamed() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let purged = Purged::new()?;
    let (dir, served) = purged.live("in-the-last-leaf", |client| {
        fill(client, "/before", 25)?;
        client.put_leased("/leased", "value", 1)?;
        grant_again(client, 1)?;
        fill(client, "/after", 1)
    })?;
    each_lost_leaf_is_mended_or_named(&dir, &served)?;

    let (dir, served) = purged.live("in-the-other-branch", |client| {
        fill(client, "/before", 25)?;
        client.call("kv/txn", &if_absent("/old/0", put("/then", 0), Some(put("/else", 1))))?;
        fill(client, "/after", 25)?;
        grant_again(client, 1)?;
        client.compact(client.put("/old/0", "new")?)
    })?;
    each_lost_leaf_is_mended_or_named(&dir, &served)?;

    // Its other writes are all the same, so they also fit the rows of earlier ones.
    let (dir, served) = purged.live("refused-with-a-delete", |client| {
        for number in 0..20 {
            let delete = json!({"request_delete_range": {"key": encode(format!("/old/{number}"))}});
            attempt(client, "kv/txn", &json!({"success": [put("/refused", 5), delete]}))?;
            fill(client, "/after", 1)?;
        }
        Ok(())
    })?;
    each_lost_leaf_is_mended_or_named(&dir, &served)?;

    let mut seeds = BTreeSet::from(CHAINED_GUESSES);
    seeds.extend(0..sweep_size("ETCDFSCK_LEASE_LIVES", 6));
    let seeds = Vec::from_iter(seeds);
    for_each_case(&seeds, |&seed| {
        let (dir, served) = purged.live(&seed.to_string(), |client| write_at_random(client, seed))?;
        each_lost_leaf_is_mended_or_named(&dir, &served)?;
        Ok(fs::remove_dir_all(dir)?)
    })
}

fn write_at_random(client: &Client, seed: u64) -> Result<()> {
    const STEPS: u32 = 60;
    let mut rng = Rng::with_seed(seed);
    let compacts_at = rng.u32(STEPS / 2..STEPS * 3 / 2);
    for step in 0..STEPS {
        let (key, other) = (format!("/old/{}", rng.u8(..40)), format!("/new/{step}"));
        let lease = ALL_LEASES[rng.usize(..ALL_LEASES.len())];
        let maybe_lease = if rng.bool() { lease } else { 0 };
        match rng.u8(..20) {
            0..6 => attempt(client, "kv/put", &put(&other, 0)["request_put"])?,
            6..8 => attempt(client, "kv/put", &put(&key, 0)["request_put"])?,
            8..10 => attempt(client, "kv/put", &put(&other, lease)["request_put"])?,
            10..13 => attempt(client, "kv/put", &put(&key, lease)["request_put"])?,
            13..16 => {
                let failure = rng.bool().then(|| put(&other, lease));
                attempt(client, "kv/txn", &if_absent(&key, put(&key, maybe_lease), failure))?
            }
            16 => drop(client.delete(&key)?),
            17..19 if step > STEPS / 3 => grant_again(client, lease)?,
            19 if step > STEPS / 3 => attempt(client, "kv/lease/revoke", &json!({"ID": lease}))?,
            _ => {}
        }
        if step == compacts_at {
            client.compact(client.revision()?)?;
        }
    }
    ALL_LEASES.into_iter().try_for_each(|id| grant_again(client, id))
}
