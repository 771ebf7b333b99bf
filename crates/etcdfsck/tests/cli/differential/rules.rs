//! Single rules of the replay, each on a real server.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Client, Member, Result, Series, Served, encode, files, fixtures, scratch};
use serde_json::json;

use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json, forge};

pub const SERIES: Series = Series::V3_6;
pub const LONG: &str = r#"{"state":"ready","zone":"north","labels":["storage","ingress"],"address":"192.0.2."#;

pub fn swap(client: &Client, key: &str, cited: i64, value: &str) -> Result<()> {
    let guard = json!({"key": encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": cited});
    let put = json!({"request_put": {"key": encode(key), "value": encode(value)}});
    client.call("kv/txn", &json!({"compare": [guard], "success": [put]})).map(drop)
}

/// The first log has `before`, and a restore takes it away as a purge would.
pub fn restored_member(root: &Path, before: fn(&Client) -> Result<()>) -> Result<Member> {
    let (member, backup) = (Member::new(SERIES, root.join("old"))?, root.join("backup.db"));
    let server = member.start()?;
    before(server.client())?;
    server.client().save_backup(&backup)?;
    server.kill();
    let member = member.in_dir(root.join("new"));
    member.restore(&backup, &[])?;
    Ok(member)
}

pub fn check_after_restore(before: fn(&Client) -> Result<()>, after: fn(&Client) -> Result<()>) -> Result<()> {
    for compacts in [false, true] {
        let root = scratch()?;
        let member = restored_member(root.path(), before)?;
        let server = member.start()?;
        after(server.client())?;
        if compacts {
            server.client().compact(server.client().put("/other", "1")?)?;
        }
        server.stop()?;
        etcdfsck_json!("check", member.data_dir, "--fail-on", "warning").exits(0);
    }
    Ok(())
}

#[test]
fn failed_creations_convict_no_row_with_a_similar_name_or_value() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    check_after_restore(
        |client| (0..100).try_for_each(|node| swap(client, &format!("/node/{node:02}"), 0, "up")),
        |client| {
            (0..100).step_by(2).try_for_each(|node| swap(client, &format!("/node/{node:02}"), 0, "up"))?;
            (0..150).try_for_each(|standby| swap(client, "/leader", 0, &format!("candidate-{standby}")))
        },
    )?;
    // All but the last few register again, in order, and one of them with an address that differs by one bit.
    check_after_restore(
        |client| (0..60).try_for_each(|node| swap(client, &format!("/node/{node:02}"), 0, &format!("{LONG}{node}"))),
        |client| {
            let address = |node| format!("{LONG}{}", if node == 40 { 41 } else { node });
            (0..55).try_for_each(|node| swap(client, &format!("/node/{node:02}"), 0, &address(node)))
        },
    )
}

#[test]
fn a_swap_that_lost_its_race_at_the_start_of_the_log_convicts_no_row() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    check_after_restore(
        |client| swap(client, "/node", client.put("/node", "new")?, &format!("{LONG}2")),
        |client| (0..70).try_for_each(|_| swap(client, "/node", 2, &format!("{LONG}3"))),
    )
}

#[test]
fn a_put_whose_lease_the_log_has_granted_convicts_the_first_row() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = restored_member(root.path(), |client| client.put("/first", "1").map(drop))?;
    let server = member.start()?;
    let client = server.client();
    client.put_leased("/leased", LONG, client.grant(100_000)?)?;
    client.compact(client.put("/other", "1")?)?;
    server.stop()?;

    let db = files::db(&member.data_dir);
    let row = survey_backend(&db)?.rows.into_iter().find(|row| row.key == b"/leased").expect("its row");
    files::flip_bit(&db, row.value_bytes.start + 3, 0)?;
    assert_eq!(etcdfsck_json!("check", member.data_dir).exits(1).codes("error"), ["db-row-differs"]);
    Ok(())
}

/// The last row also matches a delete at the start of the log, which leads a search in order astray.
#[test]
fn rows_beyond_the_consistent_index_are_found_whatever_else_they_match() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = restored_member(root.path(), |client| client.put("/flag", "1").map(drop))?;
    let server = member.start()?;
    let client = server.client();
    client.delete("/flag")?;
    (0..30).try_for_each(|node| client.put(format!("/node/{node}"), format!("{LONG}{node}")).map(drop))?;
    client.put("/flag", "2")?;
    client.delete("/absent")?;
    client.delete("/flag")?;
    server.stop()?;

    let db = files::db(&member.data_dir);
    let survey = survey_backend(&db)?;
    files::overwrite(&db, survey.consistent_index_at, &(survey.consistent_index - 1).to_be_bytes())?;
    assert_eq!(etcdfsck_json!("check", member.data_dir).exits(1).codes("error"), ["db-consistent-index"]);
    Ok(())
}

#[test]
fn a_rebuild_names_a_denied_write_unless_a_backend_confirms_it() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(SERIES, root.path().join("data"))?;
    let (early, late) = (root.path().join("early.db"), root.path().join("late.db"));
    let server = member.start()?;
    server.client().add_user("app", "made-up", "/app/", "/app0")?;
    let admin = server.client().enable_auth()?;
    admin.put("/before", "1")?;
    admin.save_backup(&early)?;
    // A mistyped range, which etcd logs and refuses, must not make the later writes look outdated.
    let typo = json!({"permType": "READ", "key": encode("/b"), "range_end": encode("/a")});
    assert!(admin.call("auth/role/grant", &json!({"name": "app", "perm": typo})).is_err());
    assert!(admin.login("app", "made-up")?.put("/forbidden", "1").is_err());
    admin.put("/after", "1")?;
    admin.save_backup(&late)?;
    let served = Served::read(&admin)?;
    server.stop()?;

    let (dir, out) = (&member.data_dir, root.path().join("restored"));
    etcdfsck_json!("restore", early, "--replay", dir, "--out", root.path().join("confirmed")).exits(0);
    fs::remove_file(files::db(dir))?;
    for run in
        [etcdfsck_json!("repair", dir, "--apply"), etcdfsck_json!("restore", early, "--replay", dir, "--out", out)]
    {
        let losses = run.exits(1).json()["losses"].clone();
        assert_eq!(losses.as_array().map(Vec::len), Some(1), "{losses}");
        assert_eq!(losses[0]["kind"], "refused-requests");
        assert_eq!(key_of(&losses[0]["keys"][0]), b"/forbidden");
    }
    etcdfsck_json!("repair", dir, "--from", late, "--out", root.path().join("from-late")).exits(0);
    etcdfsck_json!("repair", dir, "--apply", "--accept-loss").exits(0);
    assert_eq!(Served::read(member.start()?.client())?.differences(&served), [""; 0]);
    Ok(())
}

/// etcd logs a checkpoint only every five minutes, so this one is forged, and a real server applies it.
#[test]
fn a_rebuild_keeps_the_checkpoint_of_a_lease() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(SERIES, root.path().join("data"))?;
    let server = member.start()?;
    server.client().call("lease/grant", &json!({"ID": 5, "TTL": 100_000}))?;
    server.stop()?;
    let (id, remaining) = ([1 << 3, 5], [2 << 3, 120]);
    let (header, checkpoint) = (forge::field(100, &id), forge::field(1, &[id, remaining].concat()));
    forge::commit(&member.data_dir, &[forge::field(11, &checkpoint), header].concat())?;
    for is_rebuilt in [false, true] {
        if is_rebuilt {
            etcdfsck_json!("check", member.data_dir).exits(0);
            fs::remove_file(files::db(&member.data_dir))?;
            etcdfsck_json!("repair", member.data_dir, "--apply").exits(0);
        }
        let server = member.start()?;
        server.client().put("/key", "1")?;
        assert!(server.client().time_to_live(5)?.is_some_and(|ttl| ttl <= 121));
        server.stop()?;
    }
    Ok(())
}

#[test]
fn the_log_sides_with_the_members_that_took_the_writes_which_one_refused() -> Result<()> {
    let root = fixtures::unpack("incidents/auth-revision-diverged.tar.xz")?;
    let [first, second, diverged] = ["m0", "m1", "m2"].map(|name| root.path().join(name));
    etcdfsck_json!("check", first, "--fail-on", "warning").exits(0);
    etcdfsck!("check", diverged, "--fail-on", "warning").exits(1).says("refused 20 committed writes");
    etcdfsck!("compare", second, diverged).exits(1).says("The WAL supports");
    Ok(())
}
