//! Revisions behind the last compaction, against what real servers served before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Client, KeyValue, Member, Result, Series, Workload, encode, files, scratch, sweep_size};
use fastrand::Rng;
use serde_json::{Value, json};

use super::keys::listed;
use super::undelete::{guarded, put_back};
use super::{bytes, items, text};
use crate::{etcdfsck, etcdfsck_json};

/// As API servers write: guarded by the revision that they read, which is sometimes stale. Events expire.
fn write_like_kubernetes(client: &Client, rng: &mut Rng, count: usize) -> Result<()> {
    let mut lease = client.grant(9000)?;
    for _ in 0..count {
        let (key, value) = (format!("/app/{}", rng.u8(..30)), format!("a value that is its own: {}", rng.u64(..)));
        let read = client.get(&key)?.map_or(0, |row| row.mod_revision);
        match rng.u8(..20) {
            0 => {
                client.revoke(lease)?;
                lease = client.grant(9000)?;
            }
            1 | 2 => {
                let key = encode(format!("/events/{}", rng.u64(..)));
                let put = json!({"request_put": {"key": key, "value": encode(value), "lease": lease.to_string()}});
                client.call(
                    "kv/txn",
                    &json!({"compare": [{"key": key, "target": "MOD", "mod_revision": 0}], "success": [put]}),
                )?;
            }
            3..=5 if read > 0 => _ = guarded(client, &key, read, None)?,
            6..=8 => {
                guarded(client, &key, read, Some(&value))?;
                guarded(client, &key, read, Some("the loser of a race"))?;
            }
            _ => _ = guarded(client, &key, read, Some(&value))?,
        }
    }
    client.revoke(lease)
}

/// How the answers for compacted revisions came out.
#[derive(Debug, Default)]
struct Tally {
    whole: usize,
    incomplete: usize,
    refused: usize,
    /// Of all three, the ones that lack or doubt more than the values that are older than the log.
    needlessly_so: usize,
}

/// Lets `write` fill a member whose log does not begin with an empty store, as after a purge, and compacts all of it.
fn go_back(seed: u64, tally: &mut Tally, write: &mut dyn FnMut(&Client, usize) -> Result<()>) -> Result<()> {
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let earlier = Member::new(Series::V3_6, path("earlier"))?.start()?;
    write(earlier.client(), 40)?;
    earlier.client().save_backup(&path("seed.db"))?;
    drop(earlier);
    let member = Member::new(Series::V3_6, path("data"))?;
    member.restore(&path("seed.db"), &[])?;
    let server = member.start()?;
    let first = server.client().revision()?;
    write(server.client(), 250)?;
    let last = server.client().revision()?;
    let asked = (first + seed as i64 % 12..last).step_by(12);
    let served: Vec<_> = asked.map(|revision| (revision, server.client().keys_at(revision))).collect();
    server.stop()?;
    let exact = revisions_of_entries(&member.data_dir);
    let server = member.start()?;
    server.client().compact(last)?;
    write(server.client(), 20)?;
    // Otherwise freed pages still hold most of the past.
    if seed.is_multiple_of(2) {
        server.client().defragment()?;
    }
    server.stop()?;

    let inferred = revisions_of_entries(&member.data_dir);
    for (index, revision) in &exact {
        assert!(
            inferred.get(index).is_none_or(|own| own == revision),
            "seed {seed}, entry {index} made revision {revision}"
        );
    }
    for (revision, served) in served {
        let run = etcdfsck_json!("keys", member.data_dir, "--values", "--rev", revision.to_string());
        let (shown, served) = (listed(&run), served?);
        // A count that the log does not tell is 0.
        let is_served = |row: &KeyValue| {
            let fits = |own: i64, real: i64| own == 0 || own == real;
            served.iter().any(|real| {
                (&real.key, &real.value) == (&row.key, &row.value)
                    && fits(row.mod_revision, real.mod_revision)
                    && fits(row.create_revision, real.create_revision)
                    && fits(row.version, real.version)
            })
        };
        let wrong: Vec<_> =
            shown.iter().filter(|row| !is_served(row)).map(|row| row.key.escape_ascii().to_string()).collect();
        let is_right = wrong.is_empty();
        assert!(is_right || run.stderr.contains("that cannot be confirmed"), "seed {seed}: {wrong:?}\n{run}");
        assert!(run.code == 1 || (is_right && shown.len() == served.len()), "seed {seed}\n{run}");
        let (logged, older): (Vec<_>, Vec<_>) = served.iter().partition(|real| real.mod_revision > first);
        let has_logged = logged.iter().all(|real| shown.iter().any(|row| row.key == real.key));
        tally.needlessly_so += usize::from(!has_logged || (older.is_empty() && run.code == 1));
        match run.code {
            0 => tally.whole += 1,
            _ if run.json()["revision"].is_null() => tally.refused += 1,
            _ => tally.incomplete += 1,
        }
    }
    Ok(())
}

fn revisions_of_entries(dir: &Path) -> BTreeMap<u64, i64> {
    let entries = items(&etcdfsck_json!("wal", dir).exits(0), "entries");
    entries.iter().filter_map(|entry| entry["index"].as_u64().zip(entry["effect"]["revision"].as_i64())).collect()
}

#[test]
fn without_the_start_of_the_log_an_answer_is_right_or_says_that_it_may_not_be() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let (mut guarded, mut mixed) = (Tally::default(), Tally::default());
    let first = sweep_size("ETCDFSCK_GOING_BACK_FIRST_SEED", 0);
    for seed in first..first + sweep_size("ETCDFSCK_GOING_BACK_SEEDS", 1) {
        let (mut rng, mut workload) = (Rng::with_seed(seed), Workload::new(seed).with_keys(30));
        go_back(seed, &mut guarded, &mut |client, count| write_like_kubernetes(client, &mut rng, count))?;
        go_back(seed, &mut mixed, &mut |client, count| workload.run(client, count))?;
    }
    println!("guarded: {guarded:?}; mixed: {mixed:?}");
    assert!(guarded.whole > 0 && guarded.needlessly_so == 0, "{guarded:?}");
    Ok(())
}

#[test]
fn a_whole_log_or_a_backup_gives_any_revision_and_a_backup_gives_deleted_keys() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let member = Member::new(Series::V3_5, path("data"))?;
    let server = member.start()?;
    let (client, mut workload) = (server.client(), Workload::new(3));
    for key in ["/kept", "/gone/a", "/gone/b"] {
        client.put(key, format!("the value of {key}"))?;
    }
    workload.run_eventful(client, 80)?;
    let early = client.put("/marker", "early")?;
    let mut served = vec![(early, client.keys_at(early)?)];
    client.save_backup(&path("early.db"))?;
    client.put("/gone/b", "newer than the backup")?;
    workload.run(client, 60)?;
    let late = client.put("/marker", "late")?;
    served.push((late, client.keys_at(late)?));
    client.delete_range("/gone/", "/gone0")?;
    client.compact(client.put("/marker", "last")?)?;
    client.defragment()?;
    client.save_backup(&path("late.db"))?;
    server.stop()?;

    let dir = &member.data_dir;
    for (revision, keys) in &served {
        let rev = format!("--rev={revision}");
        assert!(listed(&etcdfsck_json!("keys", dir, "--values", rev).exits(0)) == *keys);
        for backup in ["early.db", "late.db"] {
            assert!(listed(&etcdfsck_json!("keys", path(backup), "--replay", dir, "--values", rev).exits(0)) == *keys);
        }
        let restored = member.in_dir(path(&format!("restored-{revision}")));
        etcdfsck!("restore", dir, rev, "--out", restored.data_dir).exits(0);
        let server = restored.start()?;
        assert!(server.client().keys_at(0)? == *keys && server.client().revision()? == *revision);
        server.client().probe_write()?;
        etcdfsck!("keys", path("late.db"), rev).exits(1).says("is compacted");
    }
    assert_eq!(etcdfsck!("get", path("early.db"), "/marker", "--replay", dir).exits(0).stdout, "last");
    etcdfsck!("get", path("early.db"), "/marker", "--replay", path("late.db")).exits(2).says("contains no WAL");

    let other = Member::new(Series::V3_5, path("other"))?.start()?;
    for key in ["/gone/of", "/gone/another", "/gone/cluster"] {
        other.client().put(key, "")?;
    }
    other.client().save_backup(&path("other.db"))?;
    etcdfsck!("export", dir, "--rev", late.to_string(), "--out", path("exported")).exits(0);
    put_back(other.client(), &path("exported"))?;
    for row in &served[1].1 {
        assert_eq!(other.client().get(&row.key)?.unwrap().value, row.value);
    }
    drop(other);
    etcdfsck!("keys", path("other.db"), "--replay", dir).exits(1).says("have different histories");
    etcdfsck!("undelete", dir, "/gone/", "--from", path("other.db")).exits(1).says("has a different history");

    etcdfsck!("undelete", path("late.db"), "/gone/").exits(1).says("--from BACKUP");
    // Alone, the later backup cannot tell that one of the two was written again.
    for (subject, second, may_be_outdated) in
        [("late.db", "the value of /gone/b", true), ("data", "newer than the backup", false)]
    {
        let out = path(&format!("from-{subject}"));
        let run =
            etcdfsck_json!("undelete", path(subject), "/gone/", "--from", path("early.db"), "--out", out).exits(0);
        let deleted = items(&run, "deleted");
        let values: Vec<_> =
            deleted.iter().map(|item| fs::read_to_string(out.join(text(&item["file"]))).unwrap()).collect();
        assert_eq!(values, ["the value of /gone/a", second]);
        assert!(deleted.iter().all(|item| item["may_be_outdated"] == may_be_outdated), "{run}");
    }
    // What only a later copy has is not deleted.
    let run = etcdfsck_json!("undelete", path("early.db"), "--from", path("late.db"));
    let (deleted, alone) = (items(&run, "deleted"), items(&etcdfsck_json!("undelete", path("early.db")), "deleted"));
    let keys = |items: &[Value]| items.iter().map(|item| bytes(item, "key")).collect::<BTreeSet<_>>();
    assert_eq!(keys(&deleted), keys(&alone));
    assert_eq!(files::fingerprint(&path("exported"))?.len(), served[1].1.len() + 3, "itself, values, the script");
    Ok(())
}
