//! Logs in which etcd refused requests: those convict no row, hide no damage, and are not applied by a rebuild.

use std::fs;
use std::path::Path;

use anyhow::Context;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Alarm, Client, Member, Result, Series, Served, encode, files, scratch};
use serde_json::json;

use super::rules::{LONG, SERIES, check_after_restore, restored_member, swap};
use crate::etcdfsck_json;

const SETTINGS: u32 = 60;

/// Puts every setting in order, and says how many were taken. `changed` differs by one bit from its usual value.
fn sync(client: &Client, changed: Option<u32>) -> usize {
    let mut taken = 0;
    for number in 0..SETTINGS {
        let address = if Some(number) == changed { number ^ 1 } else { number };
        taken += usize::from(client.put(format!("/setting/{number:02}"), format!("{LONG}{address}")).is_ok());
    }
    taken
}

fn sync_unchanged(client: &Client) -> Result<()> {
    assert_eq!(sync(client, None), SETTINGS as usize);
    Ok(())
}

#[test]
fn a_sync_that_an_alarm_or_auth_refused_convicts_no_row() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    check_after_restore(sync_unchanged, |client| {
        client.set_alarm(Alarm::NoSpace, true)?;
        assert_eq!(sync(client, Some(40)), 0);
        client.set_alarm(Alarm::NoSpace, false)
    })?;
    check_after_restore(sync_unchanged, |client| {
        client.add_user("job", "made-up", "/other/", "/other0")?;
        let admin = client.enable_auth()?;
        assert_eq!(sync(&admin.login("job", "made-up")?, Some(40)), 0);
        admin.disable_auth()
    })
}

#[test]
fn an_alarm_later_in_the_log_hides_no_damage_to_an_old_row() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = restored_member(root.path(), |client| client.put("/first", "1").map(drop))?;
    let server = member.start()?;
    sync_unchanged(server.client())?;
    server.client().set_alarm(Alarm::NoSpace, true)?;
    server.client().set_alarm(Alarm::NoSpace, false)?;
    server.client().compact(server.client().put("/other", "1")?)?;
    server.stop()?;
    etcdfsck_json!("check", member.data_dir).exits(0);

    let db = files::db(&member.data_dir);
    let row = survey_backend(&db)?.rows.into_iter().find(|row| row.key == b"/setting/01").context("no such row")?;
    files::flip_bit(&db, row.value_bytes.start + 3, 0)?;
    assert_eq!(etcdfsck_json!("check", member.data_dir).exits(1).codes("error"), ["db-row-differs"]);
    Ok(())
}

fn create_objects(client: &Client, generation: u32) -> Result<()> {
    for number in 0..SETTINGS {
        swap(client, &format!("/registry/configmaps/shop/item-{number}"), 0, &format!("{LONG}{generation}.{number}"))?;
    }
    Ok(())
}

#[test]
fn a_log_of_failed_creations_still_belongs_to_its_backend_and_its_backup() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = restored_member(root.path(), |client| create_objects(client, 1))?;
    let server = member.start()?;
    create_objects(server.client(), 2)?;
    let idle = root.path().join("idle.db");
    server.client().save_backup(&idle)?;
    server.stop()?;
    etcdfsck_json!("check", member.data_dir, "--fail-on", "warning").exits(0);

    let server = member.start()?;
    let revision = server.client().put("/later", "1")?;
    server.stop()?;
    assert_eq!(replayed_revision(&idle, &member)?, revision);
    Ok(())
}

/// The revision that etcd serves after `restore --replay`.
fn replayed_revision(backup: &Path, member: &Member) -> Result<i64> {
    let out = backup.with_extension("restored");
    etcdfsck_json!("restore", backup, "--replay", member.data_dir, "--out", out).exits(0);
    member.in_dir(out).start()?.client().revision()
}

/// Up to 3.4 neither the refused writes nor the disarming move the backup's consistent index.
#[test]
fn writes_that_an_alarm_refused_just_before_a_backup_stay_refused() -> Result<()> {
    if !Series::V3_4.available() {
        return Ok(());
    }
    let root = scratch()?;
    let (member, backup) = (Member::new(Series::V3_4, root.path().join("data"))?, root.path().join("backup.db"));
    let server = member.start()?;
    let client = server.client();
    client.set_alarm(Alarm::NoSpace, true)?;
    client.set_alarm(Alarm::NoSpace, false)?;
    sync_unchanged(client)?;
    client.set_alarm(Alarm::NoSpace, true)?;
    client.delete("/setting/00")?;
    assert_eq!(sync(client, Some(40)), 0);
    client.set_alarm(Alarm::NoSpace, false)?;
    client.save_backup(&backup)?;
    let revision = client.put("/later", "1")?;
    server.stop()?;
    assert_eq!(replayed_revision(&backup, &member)?, revision);
    Ok(())
}

#[test]
fn a_rebuild_that_may_drop_a_user_by_guessing_the_patch_release_says_so() -> Result<()> {
    if !Series::V3_4.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(Series::V3_4, root.path().join("data"))?;
    let server = member.start()?;
    server.client().put("/key", "1")?;
    server.client().call("auth/user/add", &json!({"name": "app", "password": "long".repeat(20)}))?;
    let served = Served::read(server.client())?;
    server.stop()?;

    fs::remove_file(files::db(&member.data_dir))?;
    let guessed = etcdfsck_json!("repair", member.data_dir, "--apply").exits(1).json();
    assert_eq!(guessed["losses"][0]["kind"], "refused-requests");
    etcdfsck_json!("repair", member.data_dir, "--apply", "--etcd-version", member.release()?).exits(0);
    assert_eq!(Served::read(member.start()?.client())?.users, served.users);
    Ok(())
}

/// Each user has random grants, and tries to write beside every range whose end is not above its start.
#[test]
fn a_rebuild_denies_the_same_odd_ranges_as_the_server() -> Result<()> {
    const KEYS: u8 = 8;
    let key = |number: u8| encode(format!("/{number}"));
    for series in [Series::V3_4, Series::V3_6, Series::V3_7].into_iter().filter(|series| series.available()) {
        let (root, mut rng) = (scratch()?, fastrand::Rng::with_seed(1));
        let member = Member::new(series, root.path().join("data"))?;
        let server = member.start()?;
        let admin = server.client().enable_auth()?;
        for user in (0..8).map(|number| format!("user-{number}")) {
            admin.add_user(&user, "made-up", "/out/", "/out0")?;
            for _ in 0..rng.u8(3..10) {
                let start = if rng.u8(0..10) == 0 { String::new() } else { key(rng.u8(0..KEYS)) };
                let end = if rng.bool() { String::new() } else { key(rng.u8(0..=KEYS)) };
                let grant = json!({"name": user, "perm": {"permType": "READWRITE", "key": start, "range_end": end}});
                // Newer releases refuse some of these.
                let _ = admin.call("auth/role/grant", &grant);
            }
            let client = admin.login(&user, "made-up")?;
            for start in 0..KEYS {
                for end in 0..=start + 1 {
                    let delete = json!({"request_delete_range": {"key": key(start), "range_end": key(end)}});
                    let put = json!({"request_put": {"key": encode(format!("/out/{user}/{start}-{end}"))}});
                    let _ = client.call("kv/txn", &json!({"success": [delete, put]}));
                }
            }
        }
        admin.put("/last", "1")?;
        let served = Served::read(&admin)?;
        assert!((50..300).contains(&served.keys.len()), "{} writes were taken", served.keys.len());
        server.stop()?;
        fs::remove_file(files::db(&member.data_dir))?;
        let release = member.release()?;
        etcdfsck_json!("repair", member.data_dir, "--apply", "--accept-loss", "--etcd-version", release).exits(0);
        assert_eq!(Served::read(member.start()?.client())?.differences(&served), [""; 0], "{series:?}");
    }
    Ok(())
}

/// A restored log names no series, and up to 3.5 clearing one kind of alarm lifts the other too.
#[test]
fn a_rebuild_of_a_restored_member_takes_the_series_from_its_backup() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = restored_member(root.path(), |client| client.put("/first", "1").map(drop))?;
    let (server, backup) = (member.start()?, root.path().join("newer.db"));
    let client = server.client();
    client.put("/second", format!("{LONG}2"))?;
    client.save_backup(&backup)?;
    client.set_alarm(Alarm::Corrupt, true)?;
    client.set_alarm(Alarm::NoSpace, true)?;
    client.set_alarm(Alarm::Corrupt, false)?;
    assert!(client.put("/refused", "1").is_err());
    client.set_alarm(Alarm::NoSpace, false)?;
    let served = Served::read(client)?;
    server.stop()?;
    fs::remove_file(files::db(&member.data_dir))?;
    etcdfsck_json!("repair", member.data_dir, "--from", backup, "--apply", "--accept-loss").exits(0);
    assert_eq!(Served::read(member.start()?.client())?.differences(&served), [""; 0]);
    Ok(())
}
