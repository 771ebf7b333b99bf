//! `repair` takes what is missing from each kind of surviving copy, and says so when there is none.

mod leases;
mod outages;
mod remains;

use std::fs;
use std::path::Path;

use etcdfsck_testkit::damage::{survey_backend, survey_log};
use etcdfsck_testkit::fixtures::{Fixture, sample};
use etcdfsck_testkit::{Boot, Member, Result, Series, Served, encode, files, scratch};
use serde_json::json;

use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_5;

fn served_by(dir: &Path) -> Result<Served> {
    let server = Member::new(SERIES, dir)?.start()?;
    let served = Served::read(server.client())?;
    server.client().probe_write()?;
    Ok(served)
}

fn zero_page(db: &Path, page: u64) -> Result<()> {
    files::overwrite(db, page * 4096, &[0; 4096])
}

#[test]
fn a_backup_or_a_stray_copy_stands_in_for_a_lost_backend() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    for is_stray in [false, true] {
        let fixture = Fixture::purged_log(SERIES)?;
        let dir = &fixture.data_dir;
        fs::remove_file(files::db(dir))?;
        assert_eq!(etcdfsck_json!("repair", dir, "--apply").exits(1).json()["refusal"], "needs-accept-loss");
        if is_stray {
            fs::copy(&fixture.backup, dir.join("member/snap/db.tmp.1"))?;
            etcdfsck!("repair", dir, "--apply").exits(0).says("db.tmp.1");
        } else {
            etcdfsck!("repair", dir, "--apply", "--from", fixture.backup).exits(0).says("backup.db");
        }
        assert_eq!(served_by(dir)?.differences(&fixture.served), [""; 0]);
    }
    Ok(())
}

#[test]
fn a_backup_of_another_history_mends_nothing_and_verifies_nothing() -> Result<()> {
    let (fixture, other) = (Fixture::purged_log(SERIES)?, sample("migration")?);
    let (dir, other) = (&fixture.data_dir, other.path().join("migration/key-copy"));
    assert!(etcdfsck_json!("check", dir, "--from", other).exits(0).codes("warning").contains(&"copy-unrelated".into()));
    fs::remove_file(files::db(dir))?;
    let plan = etcdfsck_json!("repair", dir, "--from", other).exits(1).json();
    assert_eq!(plan["refusal"], "needs-accept-loss");
    assert!(!plan["steps"].to_string().contains("key-copy"), "{plan}");
    Ok(())
}

#[test]
fn a_backup_verifies_the_values_that_have_left_the_log() -> Result<()> {
    let fixture = Fixture::purged_log(SERIES)?;
    let (dir, db) = (&fixture.data_dir, files::db(&fixture.data_dir));
    assert_ne!(etcdfsck_json!("check", dir).exits(0).target()["coverage"]["unverified"], 0);
    assert_eq!(etcdfsck_json!("check", dir, "--from", fixture.backup).exits(0).target()["coverage"]["unverified"], 0);

    let rows = survey_backend(&db)?.rows;
    let oldest = rows.iter().find(|row| !row.value_bytes.is_empty()).unwrap();
    files::flip_bit(&db, oldest.value_bytes.start, 0)?;
    etcdfsck!("check", dir).exits(0);
    let found = etcdfsck_json!("check", dir, "--from", fixture.backup).exits(1).findings();
    assert_eq!(
        (&found[0]["code"], key_of(&found[0]["evidence"]["keys"][0])),
        (&json!("copy-differs"), oldest.key.clone())
    );
    Ok(())
}

#[test]
fn entries_that_etcd_cut_off_come_back_from_its_broken_copy() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(SERIES)?;
    let dir = &fixture.data_dir;
    let records = survey_log(dir)?;
    let victim = records.iter().rev().filter(|record| record.entry.is_some()).nth(10).unwrap();
    files::flip_bit(&victim.segment, victim.frame.start + 2, 4)?;
    Member::new(SERIES, dir)?.start()?.stop()?;
    assert!(etcdfsck_json!("check", dir).exits(1).codes("error").contains(&"wal-entries-lost".into()));

    etcdfsck!("repair", dir, "--apply").exits(0).says(".wal.broken");
    assert_eq!(served_by(dir)?.differences(&fixture.served), [""; 0]);
    Ok(())
}

/// Written as Kubernetes writes, then compacted and cut off from its first log segment.
#[test]
fn a_lost_leaf_of_kubernetes_data_comes_back_from_the_log_without_its_deleted_keys() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = scratch.path().join("data");
    let member = Member::new(SERIES, &dir)?.flag("--snapshot-count=20");
    let server = member.start()?;
    let client = server.client();
    client.put("/registry/namespaces/default", "")?;
    client.fill_segment()?;
    let key = |number: u32| format!("/registry/configmaps/default/{number:03}");
    for number in 0..60 {
        let (key, value) = (encode(key(number)), encode(format!("{number:0300}")));
        let absent = json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": 0});
        client.call(
            "kv/txn",
            &json!({"compare": [absent], "success": [{"request_put": {"key": key, "value": value}}]}),
        )?;
    }
    (0..60).step_by(3).try_for_each(|number| client.delete(key(number)).map(drop))?;
    client.compact(client.revision()?)?;
    (0..30).try_for_each(|number| client.put("/later", format!("{number}")).map(drop))?;
    client.defragment()?;
    let before = Served::read(client)?;
    server.stop()?;
    fs::remove_file(&files::segments(&dir)?[0])?;
    let rows = survey_backend(&files::db(&dir))?.rows;
    let page = rows.iter().find(|row| row.key == key(31).as_bytes()).unwrap().page;
    zero_page(&files::db(&dir), page)?;

    // The log has each of these writes, and the rows around them show which revision it took.
    etcdfsck!("repair", dir, "--apply").exits(0);
    assert_eq!(served_by(&dir)?.differences(&before), [""; 0]);
    Ok(())
}

#[test]
fn a_missing_log_is_a_loss_and_first_a_question_about_the_wal_directory() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    let (dir, wal) = (&fixture.data_dir, fixture.beside("wal"));
    fs::rename(dir.join("member/wal"), &wal)?;
    let before = files::strict_fingerprint(dir)?;
    etcdfsck!("repair", dir, "--apply").exits(1).says("--wal-dir").says("not possible to know");
    assert_eq!(etcdfsck_json!("repair", dir, "--apply", "--wal-dir", wal).exits(0).json()["steps"], json!([]));
    assert_eq!(files::strict_fingerprint(dir)?, before);
    Ok(())
}

#[test]
fn one_of_several_voters_never_forgets_entries_for_accept_loss_alone() -> Result<()> {
    let sample = sample("bootstrap")?;
    let dir = sample.path().join("bootstrap/master-0");
    let records = survey_log(&dir)?;
    let victim = &records[records.len() - 20];
    files::truncate(&victim.segment, victim.frame.start + 9)?;
    let before = files::strict_fingerprint(&dir)?;
    assert_eq!(
        etcdfsck_json!("repair", dir, "--apply", "--accept-loss").exits(1).json()["refusal"],
        "unsafe-for-cluster"
    );
    assert_eq!(files::strict_fingerprint(&dir)?, before);
    Ok(())
}

#[test]
fn a_v2_only_member_gets_its_log_and_snapshot_back_byte_for_byte() -> Result<()> {
    let sample = sample("etcd2")?;
    let dir = sample.path().join("etcd2/member-dir");
    let (segment, snap) = (files::segments(&dir)?.remove(0), files::snaps(&dir)?.pop().unwrap());
    let original = (fs::read(&segment)?, fs::read(&snap)?);
    let records = survey_log(&dir)?;
    files::flip_bit(&segment, records.iter().rfind(|record| record.entry.is_some()).unwrap().data.start + 9, 2)?;
    files::flip_bit(&snap, 200, 1)?;
    etcdfsck!("check", dir).exits(1);
    etcdfsck!("repair", dir, "--apply").exits(0);
    assert!((fs::read(&segment)?, fs::read(&snap)?) == original);

    files::truncate(&snap, 0)?;
    etcdfsck!("repair", dir, "--apply").exits(0).says("again, from the WAL");
    let target = etcdfsck_json!("check", dir, "--fail-on", "warning").exits(0).target();
    assert_eq!(target["member"]["v2_keys"], 96);
    Ok(())
}

#[test]
fn a_deleted_first_segment_is_an_error_that_costs_nothing() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = scratch.path().join("data");
    let member = Member::new(SERIES, &dir)?;
    let server = member.in_dir(&dir).flag("--snapshot-count=5").start()?;
    (0..20).try_for_each(|number| server.client().put(format!("/{number}"), "x").map(drop))?;
    server.stop()?;
    let server = member.start()?;
    server.client().fill_segment()?;
    server.client().put("/last", "x")?;
    let before = Served::read(server.client())?;
    server.stop()?;
    fs::remove_file(&files::segments(&dir)?[0])?;

    let checked = etcdfsck_json!("check", dir).exits(1);
    assert_eq!(
        (checked.codes("error"), &checked.target()["restart"]),
        (vec!["wal-segment-missing".into()], &json!("refuses"))
    );
    etcdfsck!("repair", dir, "--apply").exits(0);
    assert_eq!(served_by(&dir)?.differences(&before), [""; 0]);
    Ok(())
}

#[test]
fn what_a_failed_first_start_leaves_counts_as_empty() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = scratch.path().join("data");
    let boot = Member::new(SERIES, &dir)?.flag("--initial-cluster-state=existing").boot()?;
    assert!(matches!(boot, Boot::Refuses(_)) && files::db(&dir).exists());
    assert_eq!(etcdfsck_json!("check", dir).exits(1).codes("error"), ["dir-empty"]);
    etcdfsck!("check", dir, "--allow-empty", "--fail-on", "restart").exits(0);
    Ok(())
}

#[test]
fn a_lost_backend_does_not_hide_a_lost_end_of_the_log() -> Result<()> {
    for is_cut in [false, true] {
        let fixture = Fixture::whole_log(SERIES)?;
        let dir = &fixture.data_dir;
        let records = survey_log(dir)?;
        let kept = records.iter().rev().filter(|record| record.is_hard_state).nth(5).unwrap();
        files::truncate(&kept.segment, kept.frame.end)?;
        fs::remove_file(files::db(dir))?;
        if is_cut {
            etcdfsck!("repair", dir).exits(1).says("The end of the WAL is missing");
        } else {
            // Zeros leave no trace, but a newer backup shows that there was more.
            files::truncate(&kept.segment, 64_000_000)?;
            etcdfsck!("repair", dir, "--from", fixture.backup)
                .exits(1)
                .says("backup.db")
                .says("The end of the WAL is missing");
        }
    }
    Ok(())
}

#[test]
fn a_backup_that_has_more_than_the_repair_would_keep_is_offered_for_a_restore() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    let (dir, restored) = (&fixture.data_dir, fixture.beside("restored"));
    fs::remove_dir_all(dir.join("member/wal"))?;
    let survey = etcdfsck_testkit::damage::survey_backend(&files::db(dir))?;
    let page_size = survey.meta.geometry.page_size;
    for leaf in survey.leaves() {
        files::overwrite(&files::db(dir), leaf * page_size as u64, &vec![0; page_size])?;
    }
    let advice = format!("etcdfsck restore {} --out NEW_DIR", fixture.backup.display());
    etcdfsck!("repair", dir, "--from", fixture.backup).exits(1).says(&advice);
    etcdfsck!("restore", fixture.backup, "--out", restored).exits(0);
    assert_eq!(etcdfsck_json!("check", restored).exits(0).target()["backend"]["keys"], fixture.served.keys.len());
    Ok(())
}

#[test]
fn a_backup_is_not_placed_in_the_log_of_its_own_restore_by_its_old_index() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (dir, backup) = (scratch.path().join("data"), scratch.path().join("backup.db"));
    let member = Member::new(SERIES, &dir)?;
    let server = member.start()?;
    (0..8).try_for_each(|number| server.client().put(format!("/old/{number}"), "x").map(drop))?;
    server.client().save_backup(&backup)?;
    server.stop()?;
    fs::remove_dir_all(&dir)?;
    member.restore(&backup, &[])?;
    let server = member.start()?;
    server.client().delete("/old/3")?;
    let lease = server.client().grant(100_000)?;
    (0..20).try_for_each(|number| server.client().put_leased(format!("/new/{number}"), "y", lease).map(drop))?;
    let before = Served::read(server.client())?;
    server.stop()?;
    fs::remove_file(files::db(&dir))?;

    etcdfsck!("repair", dir, "--apply", "--from", backup).exits(1);
    etcdfsck!("repair", dir, "--apply", "--accept-loss", "--from", backup).exits(0);
    assert_eq!(served_by(&dir)?.keys, before.keys);
    Ok(())
}

#[test]
fn sound_entries_behind_zeros_are_no_torn_write() -> Result<()> {
    let sample = sample("bootstrap")?;
    let dir = sample.path().join("bootstrap/master-0");
    let records = survey_log(&dir)?;
    let (last, entry) = (records.last().unwrap(), records.iter().rfind(|record| record.entry.is_some()).unwrap());
    let frame = files::read_range(&entry.segment, entry.frame.start, entry.frame.end - entry.frame.start)?;
    files::overwrite(&last.segment, last.frame.end + 1024, &frame)?;
    assert!(etcdfsck_json!("check", dir).exits(1).codes("error").contains(&"wal-unreadable".into()));
    Ok(())
}
