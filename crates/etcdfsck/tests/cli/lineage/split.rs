//! A member whose own log and backend are two histories.

use std::fs;

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Member, Result, Series, Served, files, for_each_case, scratch};

use super::{SERIES, put_many};
use crate::agreement::sources::keys;
use crate::codes::inputs::incident;
use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_new_log_deletes_no_key_of_the_old_backend() -> Result<()> {
    let root = incident("new-log-over-old-backend")?;
    let data = root.path().join("a");
    let errors = etcdfsck_json!("check", data).exits(1).codes("error");
    assert!(errors.contains(&"two-histories".to_owned()) && !errors.contains(&"db-row-differs".to_owned()));
    let plan = etcdfsck_json!("repair", data, "--apply").exits(1).json();
    assert_eq!(key_of(&plan["losses"][0]["keys"][0]), b"/heartbeat");
    etcdfsck!("repair", data, "--apply", "--accept-loss").exits(0);
    etcdfsck!("check", data).exits(0);
    assert_eq!(keys(&data).as_array().unwrap().len(), 71);
    Ok(())
}

#[test]
fn either_history_can_be_kept_whole_whichever_is_longer() -> Result<()> {
    let mut cases = Vec::new();
    for series in [Series::V3_4, Series::V3_6].into_iter().filter(|series| series.available()) {
        cases.extend([(series, 10), (series, 20), (series, 40)]);
    }
    for_each_case(&cases, |&(series, logged_writes)| {
        let root = scratch()?;
        let path = |name: &str| root.path().join(name);
        let member = Member::new(series, path("data"))?;
        let live = |dir: &str, writes: usize| {
            let server = member.in_dir(path(dir)).start()?;
            put_many(server.client(), dir, writes, "v")?;
            let served = Served::read(server.client())?;
            server.stop().map(|()| served)
        };
        let (of_backend, of_log) = (live("twin", 20)?, live("data", logged_writes)?);
        fs::copy(files::db(&path("twin")), files::db(&path("data")))?;
        files::sparse_copy(&path("data"), &path("other-way"))?;

        let check = etcdfsck_json!("check", path("data")).exits(1);
        assert!(check.codes("error").contains(&"two-histories".to_owned()), "{check}");
        etcdfsck!("repair", path("data"), "--apply").exits(1).says("/data/0").says("To keep the WAL's history");
        etcdfsck!("repair", path("data"), "--apply", "--accept-loss").exits(0);
        fs::remove_file(files::db(&path("other-way")))?;
        etcdfsck!("repair", path("other-way"), "--apply").exits(0);

        for (dir, expected) in [("data", of_backend), ("other-way", of_log)] {
            let server = member.in_dir(path(dir)).start()?;
            assert_eq!(Served::read(server.client())?.differences(&expected), [""; 0]);
            server.client().probe_write()?;
            server.stop()?;
            etcdfsck!("check", path(dir)).exits(0);
        }
        Ok(())
    })
}

#[test]
fn lost_and_old_pages_beside_a_short_log_are_damage() -> Result<()> {
    for name in ["leaves-lost-after-bump", "old-page-as-root"] {
        let root = incident(name)?;
        let errors = etcdfsck_json!("check", root.path().join("data")).exits(1).codes("error");
        assert!(!errors.contains(&"two-histories".to_owned()), "{name}: {errors:?}");
    }
    Ok(())
}

/// As in a copy of a running member, whose log and meta page were read first.
#[test]
fn pages_that_are_newer_than_the_log_are_damage() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let (member, copy) = (Member::new(SERIES, root.path().join("data"))?, root.path().join("copy"));
    let server = member.start()?;
    put_many(server.client(), "early", 10, "v")?;
    server.stop()?;
    files::sparse_copy(&member.data_dir, &copy)?;
    let server = member.start()?;
    put_many(server.client(), "late", 10, "v")?;
    server.stop()?;

    let db = files::db(&copy);
    let index = survey_backend(&db)?.consistent_index;
    fs::copy(files::db(&member.data_dir), &db)?;
    files::overwrite(&db, survey_backend(&db)?.consistent_index_at, &index.to_be_bytes())?;
    let check = etcdfsck_json!("check", copy).exits(1);
    assert!(!check.codes("error").contains(&"two-histories".to_owned()), "{check}");
    Ok(())
}

#[test]
fn the_log_from_before_a_restore_is_not_applied_to_it() -> Result<()> {
    for series in [Series::V3_4, SERIES, Series::V3_7].into_iter().filter(|series| series.available()) {
        let root = scratch()?;
        let [data, wal, backup] = ["data", "wal", "backup"].map(|name| root.path().join(name));
        let member = Member::new(series, &data)?;
        let server = member.clone().flag(format!("--wal-dir={}", wal.display())).start()?;
        put_many(server.client(), "k", 10, "v")?;
        server.client().save_backup(&backup)?;
        server.client().delete_range("/k/", "/k0")?;
        server.stop()?;
        fs::remove_dir_all(&data)?;
        member.restore(&backup, &[])?;

        let before = files::fingerprint(root.path())?;
        let check = etcdfsck_json!("check", data, "--wal-dir", wal).exits(1);
        assert!(check.codes("error").contains(&"wal-before-restore".to_owned()), "{check}");
        etcdfsck!("repair", data, "--wal-dir", wal, "--apply", "--accept-loss")
            .exits(1)
            .says("To keep the restore")
            .says("To keep the WAL's history");
        assert_eq!(files::fingerprint(root.path())?, before);

        etcdfsck!("check", data).exits(0);
        for file in files::snaps(&data)?.into_iter().chain([files::db(&data)]) {
            fs::remove_file(file)?;
        }
        etcdfsck!("repair", data, "--wal-dir", wal, "--apply").exits(0);
        let server = member.flag(format!("--wal-dir={}", wal.display())).start()?;
        assert_eq!((server.client().revision()?, server.client().keys_at(0)?.len()), (12, 0));
    }
    Ok(())
}
