//! `keys` and `get` against what real servers served, and all Look commands on damaged input.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{
    Damage, KeyValue, Member, Result, Series, Workload, encode, files, for_each_case, scratch, sweep_size,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{bytes, items, text};
use crate::run::{self, Run};
use crate::{etcdfsck, etcdfsck_json};

pub(super) fn listed(run: &Run) -> Vec<KeyValue> {
    let row = |item: &Value| KeyValue {
        key: bytes(item, "key"),
        value: bytes(item, "value"),
        create_revision: item["create_revision"].as_i64().unwrap(),
        mod_revision: item["mod_revision"].as_i64().unwrap(),
        version: item["version"].as_i64().unwrap(),
        lease: item["lease"].as_str().map_or(0, |id| u64::from_str_radix(id, 16).unwrap().cast_signed()),
    };
    items(run, "keys").iter().filter(|item| item["api"] == "v3").map(row).collect()
}

fn sha256(value: &[u8]) -> String {
    Sha256::digest(value).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `ETCDFSCK_CORPUS` names another directory of `NAME.tar.xz` and `NAME.json` pairs.
#[test]
fn keys_and_get_agree_with_recorded_manifests() -> Result<()> {
    let corpus = env::var_os("ETCDFSCK_CORPUS").map_or_else(|| fixtures::testdata("corpus"), PathBuf::from);
    let names = fs::read_dir(&corpus)?.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let bases: Vec<_> = names.filter_map(|name| name.strip_suffix(".tar.xz").map(str::to_owned)).collect();
    assert!(bases.len() >= 2);
    for_each_case(&bases, |base| {
        let manifest: Value = serde_json::from_slice(&fs::read(corpus.join(format!("{base}.json")))?)?;
        let directory = fixtures::unpack(corpus.join(format!("{base}.tar.xz")).to_str().unwrap())?;
        let run = etcdfsck_json!("keys", directory.path(), "--values").exits(0);
        let as_in_manifest = |row: KeyValue| {
            json!({"key": encode(&row.key), "mod_revision": row.mod_revision, "create_revision": row.create_revision,
                   "version": row.version, "lease": row.lease, "sha256": sha256(&row.value)})
        };
        let rows: Vec<_> = listed(&run).into_iter().map(as_in_manifest).collect();
        assert!(manifest["keys"] == json!(rows) && run.json()["revision"] == manifest["revision"], "{base}");
        let v2 = items(&run, "keys").into_iter().filter(|item| item["api"] == "v2");
        let v2: BTreeMap<_, _> =
            v2.map(|item| (text(&item["key"]).to_owned(), sha256(&bytes(&item, "value")))).collect();
        assert_eq!(v2, serde_json::from_value::<Option<_>>(manifest["v2_keys"].clone())?.unwrap_or_default(), "{base}");

        let v3 = rows.iter().map(|row| (text(&row["key"]).to_owned(), text(&row["sha256"])));
        let all: Vec<_> = v3.chain(v2.iter().map(|(key, hash)| (encode(key), hash.as_str()))).collect();
        for (key, hash) in all.iter().step_by(all.len().div_ceil(sweep_size("ETCDFSCK_GETS", 12) as usize)) {
            assert_eq!(
                sha256(&etcdfsck!("get", directory.path(), "--key-base64", key).exits(0).stdout_bytes),
                *hash,
                "{base} {key}"
            );
        }
        let inspected = etcdfsck_json!("inspect", directory.path()).exits(0).json();
        assert!(manifest["hash_kv"].is_null() || inspected["served_hashkv"]["hash"] == manifest["hash_kv"], "{base}");
        assert_eq!(inspected["cluster_id"], manifest["cluster_id"]);
        println!("{base}: {} keys", all.len());
        Ok(())
    })
}

#[test]
fn every_series_lists_what_it_served() -> Result<()> {
    for_each_case(&Series::ALL, |series| {
        let fixture = Fixture::purged_log(*series)?;
        for path in [&fixture.data_dir, &fixture.backup] {
            assert!(listed(&etcdfsck_json!("keys", path, "--values").exits(0)) == fixture.served.keys, "{path:?}");
        }
        Ok(())
    })
}

#[test]
fn earlier_revisions_are_read_as_etcd_reads_them() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    // The backend commits only for the compaction, so most of the state is in the log alone.
    let member = Member::new(Series::V3_5, scratch.path().join("data"))?.flag("--backend-batch-interval=1h");
    let server = member.start()?;
    let (client, mut workload) = (server.client(), Workload::new(9));
    workload.run(client, 40)?;
    let oldest = client.put("marker", "old")?;
    client.compact(oldest)?;
    workload.run(client, 60)?;
    let newest = client.put("marker", "new")?;
    let served: Vec<_> =
        [oldest, (oldest + newest) / 2, newest].into_iter().map(|at| (at, client.keys_at(at))).collect();
    server.kill();

    let dir = &member.data_dir;
    for (revision, keys) in served {
        assert!(
            listed(&etcdfsck_json!("keys", dir, "--values", "--rev", revision.to_string()).exits(0)) == keys?,
            "{revision}"
        );
    }
    assert_eq!(etcdfsck!("get", dir, "marker").exits(0).stdout, "new");
    assert_eq!(etcdfsck!("get", dir, "marker", "--rev", oldest.to_string()).exits(0).stdout, "old");
    assert_eq!(etcdfsck!("keys", dir, "mark").exits(0).stdout, "marker\n");
    etcdfsck!("get", dir, "marker", "--rev", (oldest - 1).to_string()).exits(1).says("no value");
    etcdfsck!("get", files::db(dir), "marker", "--rev", "2").exits(1).says("is compacted");
    etcdfsck!("keys", dir, "--rev", (newest + 1).to_string()).exits(1).says("does not exist yet");
    assert_eq!(etcdfsck_json!("get", dir, "mark").exits(1).json()["found"], false);
    Ok(())
}

#[test]
fn an_etcd_2_member_has_keys_and_history() -> Result<()> {
    let sample = fixtures::sample("etcd2")?;
    let dir = sample.path().join("etcd2/member-dir");
    let keys = items(&etcdfsck_json!("keys", dir, "--values").exits(0), "keys");
    assert_eq!(keys.len(), 96);
    for item in [&keys[0], &keys[95]] {
        assert_eq!(etcdfsck!("get", dir, text(&item["key"])).exits(0).stdout, item["value"]);
        let versions = items(&etcdfsck_json!("history", dir, text(&item["key"]), "--values").exits(0), "versions");
        let last = versions.last().unwrap();
        assert_eq!((&last["value"], &last["revision"]), (&item["value"], &item["mod_revision"]));
    }
    assert_eq!(etcdfsck!("keys", sample.path().join("etcd2/proxy-dir")).exits(0).stdout, "");
    Ok(())
}

fn look_at(path: &Path, key: &str) {
    for command in ["inspect", "wal", "undelete"] {
        etcdfsck!(command, path);
    }
    etcdfsck!("history", path, "--key-base64", key);
}

#[test]
fn damage_never_makes_a_partial_listing_pass_for_whole() -> Result<()> {
    let with_whole_log = [Damage::DbMissing, Damage::DbBothMetasZeroed, Damage::DbZeroLeaf, Damage::DbRolledBack];
    let cases: Vec<_> =
        Damage::all().map(|damage| (damage, true)).chain(with_whole_log.map(|damage| (damage, false))).collect();
    for_each_case(&cases, |&(damage, is_purged)| {
        let fixture = if is_purged { Fixture::purged_log(Series::V3_5)? } else { Fixture::whole_log(Series::V3_5)? };
        let harm = damage.apply(&fixture.data_dir, 1)?;
        let before = files::strict_fingerprint(&fixture.data_dir)?;
        look_at(&fixture.data_dir, &encode(harm.key.as_ref().unwrap_or(&fixture.served.keys[0].key)));
        let run = etcdfsck_json!("keys", fixture.data_dir, "--values");
        let is_right = listed(&run) == fixture.served.keys;
        match damage {
            // etcd would serve the flipped bit too. The log has the original, and `history` shows both.
            Damage::DbFlipKey => {}
            Damage::DbFlipValue => {
                let key = harm.key.unwrap();
                let run = etcdfsck_json!("history", fixture.data_dir, "--key-base64", encode(&key), "--values");
                let original = &fixture.served.key(&key).unwrap().value;
                assert!(
                    items(&run, "versions")
                        .iter()
                        .any(|it| it["operation"] == "put" && bytes(it, "value") == *original)
                );
            }
            // Garbage in the overflow of a large value leaves the file's structure sound.
            Damage::DbGarbagePage if run.code == 0 => assert_eq!(listed(&run).len(), fixture.served.keys.len()),
            // A whole log has everything that a backend can lose.
            _ if !is_purged => assert!(is_right, "{damage:?}\n{}", run.stderr),
            _ => assert!(is_right || (run.code == 1 && run.stderr.contains("incomplete: ")), "{damage:?} {is_purged}"),
        }
        assert_eq!(files::strict_fingerprint(&fixture.data_dir)?, before);
        Ok(())
    })
}

#[test]
fn lone_files_say_what_they_lack() -> Result<()> {
    let (whole, purged) = (Fixture::whole_log(Series::V3_6)?, Fixture::purged_log(Series::V3_6)?);
    let log = |fixture: &Fixture| fixture.data_dir.join("member/wal");
    assert!(listed(&etcdfsck_json!("keys", log(&whole), "--values").exits(0)) == whole.served.keys);
    etcdfsck!("keys", log(&purged)).exits(1).says("there is no db");
    etcdfsck!("wal", whole.backup).exits(2).says("contains no WAL");
    for path in [log(&purged), files::db(&purged.data_dir), files::snaps(&purged.data_dir)?.remove(0)] {
        look_at(&path, &encode(&purged.served.keys[0].key));
    }
    Ok(())
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let mut command = run::command();
    command.arg("wal").arg(&fixture.data_dir).args(["--values", "--format=jsonl"]);
    assert!(Run::of(&mut command).exits(0).stdout.len() > 1 << 17, "it must not fit in the pipe");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdout.take().unwrap().read_exact(&mut [0])?;
    let output = child.wait_with_output()?;
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    Ok(())
}
