//! `history` and `undelete` on plain keys.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use etcdfsck_testkit::{Client, Member, Result, Series, encode, files, output, scratch};
use serde_json::{Value, json};

use super::{bytes, items, text};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

fn recovered(run: &Run, out: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let read = |item: &Value| (bytes(item, "key"), fs::read(out.join(text(&item["file"]))).unwrap());
    items(run, "deleted").iter().map(read).collect()
}

fn forget_history(client: &Client) -> Result<()> {
    client.compact(client.put("kept", "")?)?;
    client.defragment()
}

pub(super) fn put_back(client: &Client, out: &Path) -> Result<String> {
    let etcdctl = client.series().program("etcdctl")?;
    let path = format!("{}:{}", etcdctl.parent().unwrap().display(), std::env::var("PATH")?);
    let mut bash = Command::new("bash");
    bash.env_clear().env("PATH", path).env("ETCDCTL_ENDPOINTS", client.url()).env("ETCDCTL_COMMAND_TIMEOUT", "120s");
    output(bash.arg(out.join("put-back.sh")))
}

#[test]
fn any_key_comes_back_after_compaction_and_defragmentation() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (member, out) = (Member::new(Series::V3_5, scratch.path().join("data"))?, scratch.path().join("a/out"));
    let keys: [&[u8]; 9] = [
        b"../../escape",
        b"/tmp/escape",
        b"-f",
        b"nul\0\xff",
        b"'$(touch escape)'\"\\%s",
        b"a\nb\x1b[2J",
        b"..",
        &[b'x'; 3000],
        b"empty",
    ];
    let value = |key: &[u8]| if key == b"empty" { Vec::new() } else { [b"\0\xfe last \n", key, b"\n\n"].concat() };
    let deleted: BTreeMap<_, _> = keys.into_iter().map(|key| (key.to_vec(), value(key))).collect();
    let server = member.start()?;
    for (key, value) in &deleted {
        server.client().put(key, "first")?;
        server.client().put(key, value)?;
    }
    server.client().put("recreated", "first")?;
    server.client().delete_range([0], [0])?;
    server.client().put("recreated", "second")?;
    forget_history(server.client())?;
    server.stop()?;

    let dir = &member.data_dir;
    assert!(!etcdfsck!("undelete", dir).exits(0).says("9 deleted keys").stdout.contains(['\x1b', '\0']));
    etcdfsck!("undelete", dir, "no/such/prefix").exits(1);
    etcdfsck!("undelete", files::db(dir)).exits(1);
    etcdfsck!("undelete", dir, "--out", dir.join("member/../out")).exits(2).says("outside");
    assert_eq!(recovered(&etcdfsck_json!("undelete", dir, "--out", out).exits(0), &out), deleted);
    etcdfsck!("undelete", dir, "--out", out).exits(2).says("new or empty");
    let tree = files::fingerprint(&out)?;
    assert_eq!(tree.len(), deleted.len() + 3, "itself, values, the script: {tree:?}");
    for path in tree.keys() {
        assert_eq!(out.join(path).metadata()?.permissions().mode() & 0o077, 0, "{path:?}");
    }

    let server = member.start()?;
    server.client().put("-f", "written since")?;
    assert!(put_back(server.client(), &out)?.contains("already exists, not changed: -f"));
    for (key, value) in &deleted {
        let expected = if key == b"-f" { &b"written since"[..] } else { value };
        assert_eq!(server.client().get(key)?.unwrap().value, expected);
    }
    assert_eq!(files::fingerprint(&out)?, tree);
    Ok(())
}

/// The first speaks the v2 API unless it is told not to.
#[test]
fn the_script_works_with_an_old_and_a_new_etcdctl() -> Result<()> {
    for series in [Series::V3_3, Series::V3_7] {
        if !series.available() {
            continue;
        }
        let scratch = scratch()?;
        let (member, out) = (Member::new(series, scratch.path().join("data"))?, scratch.path().join("out"));
        let server = member.start()?;
        server.client().put("gone", "value")?;
        server.client().delete_range([0], [0])?;
        server.stop()?;

        etcdfsck!("undelete", member.data_dir, "--out", out).exits(0);
        let server = member.start()?;
        assert!(put_back(server.client(), &out)?.contains("put back: gone"));
        assert_eq!(server.client().get("gone")?.unwrap().value, b"value");
    }
    Ok(())
}

/// A put or delete as Kubernetes sends it, which runs only if the key is at `revision`. Gives the store's revision.
pub(super) fn guarded(client: &Client, key: &str, revision: i64, value: Option<&str>) -> Result<i64> {
    let operation = match value {
        Some(value) => json!({"request_put": {"key": encode(key), "value": encode(value)}}),
        None => json!({"request_delete_range": {"key": encode(key)}}),
    };
    let compare = json!({"key": encode(key), "target": "MOD", "mod_revision": revision});
    client.call(
        "kv/txn",
        &json!({"compare": [compare], "success": [operation], "failure": [{"request_range": {"key": encode(key)}}]}),
    )?;
    client.revision()
}

#[test]
fn losers_of_races_are_left_out_when_the_log_cannot_be_replayed() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (backup, out) = (scratch.path().join("backup.db"), scratch.path().join("out"));
    let earlier = Member::new(Series::V3_6, scratch.path().join("earlier"))?.start()?;
    let old = earlier.client().put("old", "older than the log")?;
    let updated = earlier.client().put("updated", "older than the log")?;
    (0..20).try_for_each(|_| earlier.client().put("kept", "").map(drop))?;
    earlier.client().save_backup(&backup)?;
    drop(earlier);

    // A restored member's log does not begin with an empty store, just like a purged one.
    let member = Member::new(Series::V3_6, scratch.path().join("data"))?;
    member.restore(&backup, &[])?;
    let server = member.start()?;
    let client = server.client();
    guarded(client, "old", 0, Some("loser: it exists"))?;
    guarded(client, "old", old, None)?;
    let second = guarded(client, "updated", updated, Some("winner"))?;
    guarded(client, "updated", updated, Some("loser: too late"))?;
    guarded(client, "updated", second, None)?;
    guarded(client, "updated", second, Some("loser: it is gone"))?;
    let created = guarded(client, "new", 0, Some("winner"))?;
    guarded(client, "new", 0, Some("loser: it exists"))?;
    guarded(client, "new", created, None)?;
    let lease = client.grant(600)?;
    client.put_leased("leased", "winner", lease)?;
    client.revoke(lease)?;
    assert!(client.put_leased("leased", "loser: no such lease", lease).is_err());
    assert!(client.put_leased("never", "loser: there never was such a lease", 7).is_err());
    let undecidable = json!({"key": encode("kept"), "target": "VERSION", "version": 999});
    client
        .call("kv/txn", &json!({"compare": [undecidable], "success": [{"request_put": {"key": encode("never")}}]}))?;
    let compacted = client.put("kept", "at the compaction")?;
    client.put("kept", "after it")?;
    client.compact(compacted)?;
    client.defragment()?;
    server.stop()?;

    assert!(!etcdfsck!("wal", member.data_dir, "--kind", "compact").exits(0).stdout.contains("REFUSED"));
    etcdfsck!("history", member.data_dir, "never").exits(0).says("may not have taken effect");
    let run = etcdfsck_json!("undelete", member.data_dir, "--out", out).exits(0);
    assert_eq!(recovered(&run, &out), ["leased", "new", "updated"].map(|key| (key.into(), "winner".into())).into());
    assert!(items(&run, "deleted").iter().all(|item| item["certainty"] == "inferred"));
    assert_eq!(run.json()["without_value"], 1);
    Ok(())
}

#[test]
fn history_names_the_source_of_each_version() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let member = Member::new(Series::V3_6, scratch.path().join("data"))?;
    let server = member.start()?;
    let client = server.client();
    // Enough rows that the commits after the compaction reuse only a few of the freed pages.
    let padded = |text: &str| format!("{text:900}");
    client.put_all((0..120).map(|number| (format!("gone/{number}"), padded(&number.to_string()))))?;
    let first = client.put("key", "first")?;
    assert_eq!(etcdfsck!("get", client.url(), "key", "--command-timeout=120s").exits(0).stdout, "first");
    client.delete("key")?;
    client.delete_range("gone/", "gone0")?;
    let second = client.put("key", "second")?;
    client.compact(second)?;
    server.stop()?;

    let versions = |path: &Path, key: &str| {
        let sources = |item: &Value| {
            item["sources"].as_array().unwrap().iter().map(|it| text(&it["source"]).to_owned()).collect::<Vec<_>>()
        };
        let listed = items(&etcdfsck_json!("history", path, key, "--values").exits(0), "versions");
        listed
            .iter()
            .map(|item| (item["revision"].as_i64().unwrap(), item["value"].clone(), sources(item)))
            .collect::<Vec<_>>()
    };
    let key = versions(&member.data_dir, "key");
    let changes: Vec<_> = key.iter().map(|(revision, value, _)| json!([revision, value])).collect();
    assert_eq!(json!(changes), json!([[first, "first"], [first + 1, null], [second, "second"]]));
    assert_eq!((key[0].2[0].as_str(), &key[2].2[..2]), ("log", &["backend", "log"].map(String::from)[..]));
    etcdfsck!("history", member.data_dir, "never").exits(1);

    let (db, out) = (files::db(&member.data_dir), scratch.path().join("out"));
    let run = etcdfsck_json!("undelete", db, "gone/", "--out", out).exits(0);
    let found = recovered(&run, &out);
    assert!(found.len() > 60 && items(&run, "deleted").iter().all(|item| item["may_be_outdated"] == true));
    for (key, value) in &found {
        assert_eq!(*value, padded(str::from_utf8(&key[5..])?).into_bytes());
    }
    let key = str::from_utf8(found.keys().next().unwrap())?;
    assert_eq!(versions(&db, key)[0].2, ["freed-page"]);
    assert_eq!(versions(&member.data_dir, key)[0].2, ["log", "freed-page"]);
    Ok(())
}

#[test]
fn v2_keys_come_back_too() -> Result<()> {
    if !Series::V3_4.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let member = Member::new(Series::V3_4, scratch.path().join("data"))?.flag("--enable-v2").flag("--snapshot-count=5");
    let (server, out) = (member.start()?, scratch.path().join("out"));
    let v2ctl = |arguments: &[&str]| {
        let mut etcdctl = Series::V3_4.etcdctl()?;
        output(
            etcdctl
                .env("ETCDCTL_API", "2")
                .args(["--total-timeout=120s", "--endpoints", server.client().url()])
                .args(arguments),
        )
    };
    for (key, value) in [("/dir/a", "first"), ("/dir/a", "it's last"), ("/dir/sub/b", "b"), ("/dirty", "stays")] {
        server.client().put_v2(key, value)?;
    }
    assert!(v2ctl(&["mk", "/dir/a", "refused"]).is_err());
    v2ctl(&["user", "add", "app:made-up-secret"])?;
    v2ctl(&["rm", "--recursive", "/dir"])?;
    server.stop()?;

    let run = etcdfsck_json!("undelete", member.data_dir, "--out", out).exits(0);
    assert_eq!(
        recovered(&run, &out),
        [("/dir/a".into(), "it's last".into()), ("/dir/sub/b".into(), "b".into())].into()
    );
    assert_eq!(items(&etcdfsck_json!("history", member.data_dir, "/dir/a").exits(0), "versions").len(), 3);
    let log = etcdfsck!("wal", member.data_dir, "--values").exits(0).says("REFUSED").says("/2/users/app").stdout;
    assert!(!log.contains("$2a$") && !log.contains("made-up-secret"));
    let server = member.start()?;
    put_back(server.client(), &out)?;
    assert_eq!(server.client().http_get("/v2/keys/dir/a")?["node"]["value"], "it's last");
    Ok(())
}
