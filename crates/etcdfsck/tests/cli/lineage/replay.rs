//! `restore --replay` where the log goes on from the backup's index, and nothing else ties the two.

use std::fs;
use std::path::Path;

use etcdfsck_format::schema::{bucket, name};
use etcdfsck_testkit::damage::{edit_bucket, survey_backend};
use etcdfsck_testkit::{Alarm, Client, Member, Result, encode, files, scratch};
use serde_json::json;

use super::{SERIES, make_old, put_many};
use crate::agreement::sources::{keys, reseal};
use crate::etcdfsck;

/// As the Kubernetes API server writes.
fn swap(client: &Client, key: &str) -> Result<()> {
    let (revision, key) = (client.get(key)?.map_or(0, |it| it.mod_revision), encode(key));
    let guard = json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision.to_string()});
    let put = json!({"request_put": {"key": key, "value": encode(revision.to_string())}});
    client.call("kv/txn", &json!({"compare": [guard], "success": [put]})).map(drop)
}

/// Makes the backup lead into the log that an edit has just begun, as it does where the edit left no mark.
fn hide_mark(backup: &Path, data: &Path) -> Result<()> {
    let index = survey_backend(&files::db(data))?.consistent_index;
    edit_bucket(backup, bucket::META, |meta| {
        meta.insert(name::CONSISTENT_INDEX.to_vec(), index.to_be_bytes().to_vec());
    })?;
    reseal(backup)
}

#[test]
fn writes_that_etcd_took_after_an_unmarked_edit_are_not_dropped_unnamed() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    for is_shrunk in [true, false] {
        let root = scratch()?;
        let [data, backup, out] = ["data", "backup", "out"].map(|name| root.path().join(name));
        let member = Member::new(SERIES, &data)?;
        let server = member.start()?;
        put_many(server.client(), "k", 5, "v")?;
        server.client().set_alarm(Alarm::NoSpace, is_shrunk)?;
        server.stop()?;
        etcdfsck!("backup", data, "--out", backup).exits(0);
        if is_shrunk {
            etcdfsck!("shrink", data, "--apply").exits(0);
        } else {
            etcdfsck!("repair", data, "--bump-revision=1000", "--apply").exits(0);
        }
        hide_mark(&backup, &data)?;

        let server = member.start()?;
        (0..3).try_for_each(|_| swap(server.client(), "/k/1"))?;
        server.stop()?;
        fs::remove_file(files::db(&data))?;
        etcdfsck!("restore", backup, "--replay", data, "--out", out).exits(1).says("the replay drops").says("/k/1");
        assert!(!out.exists());
    }
    Ok(())
}

#[test]
fn a_backup_that_no_entry_wrote_needs_the_old_backend_or_the_operators_word() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let path = |name: &str| root.path().join(name);
    let member = Member::new(SERIES, path("data"))?;
    make_old(&member, &path("start"))?;
    let server = member.start()?;
    server.client().save_backup(&path("idle"))?;
    server.client().put("/first", "v")?;
    server.client().save_backup(&path("written"))?;
    let revision = server.client().put("/second", "v")?.to_string();
    server.stop()?;
    let expected = keys(&member.data_dir);

    etcdfsck!("restore", path("idle"), "--replay", path("data"), "--out", path("confirmed")).exits(0);
    fs::remove_file(files::db(&member.data_dir))?;
    etcdfsck!("restore", path("written"), "--replay", path("data"), "--out", path("tied")).exits(0);
    etcdfsck!("restore", path("idle"), "--replay", path("data"), "--out", path("accepted"))
        .exits(1)
        .says(&format!("--rev {revision}"));
    etcdfsck!("restore", path("idle"), "--replay", path("data"), "--out", path("accepted"), "--rev", revision).exits(0);
    for out in ["confirmed", "tied", "accepted"] {
        assert_eq!(keys(&path(out)), expected, "{out}");
    }
    Ok(())
}
