//! `audit` on the stores, and through restores by other tools.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Member, Result, Series, for_each_case, output, scratch};
use serde_json::Value;

use super::Specimen;
use crate::{etcdfsck, etcdfsck_json};

#[track_caller]
fn best_is(store: &Path, name: &str) -> Value {
    let run = etcdfsck_json!("audit", store);
    assert!(
        run.json()["best"].as_str().unwrap_or("none").contains(name),
        "expected {name}\n{}",
        etcdfsck!("audit", store)
    );
    run.json()
}

fn backup<'a>(audit: &'a Value, name: &str) -> &'a Value {
    audit["targets"].as_array().unwrap().iter().find(|target| target["key"].as_str().unwrap().contains(name)).unwrap()
}

fn codes(backup: &Value) -> Vec<&str> {
    backup["findings"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

#[test]
fn each_store_has_its_best_backup() -> Result<()> {
    let cases = [
        ("manager-one", "18:51:47"),
        ("manager-upgraded", "18:51:47"),
        ("manager-restore-pending", "18:53:40"),
        ("manager-restored", "18:53:54"),
        ("manager-restore-loop", "18:51:47"),
        ("manager-half-copied", "19:13:05"),
        ("manager-half-copied-compacted", "19:13:05"),
        ("manager-store-after-restore", "19:11:55"),
        ("manager-three", "18:54:31"),
        ("manager-three-grown", "18:57:41"),
        ("manager-adopted", "18:53:19"),
        ("manager-v2-adopted", "none"),
        ("manager-not-adopted", "none"),
        ("manager-formation-retried", "none"),
        ("gardener-busy", "Incr-00001664"),
        ("gardener-bumped-compacted", "Incr-1000001039"),
    ];
    for_each_case(&cases, |(name, best)| {
        best_is(&Specimen::unpack(name)?.store(), best);
        Ok(())
    })
}

#[test]
fn the_first_backup_after_the_managers_restore_is_best() -> Result<()> {
    let specimen = Specimen::unpack("manager-store-after-restore")?;
    for time in ["19:11:04", "19:11:14", "19:11:24", "19:11:35", "19:11:45", "19:11:55"] {
        fs::remove_dir_all(specimen.backup(time))?;
    }
    best_is(&specimen.store(), "19:10:54");
    fs::remove_dir_all(specimen.backup("19:10:54"))?;
    best_is(&specimen.store(), "19:10:48");
    Ok(())
}

#[test]
fn a_backup_of_a_partial_copy_is_not_usable() -> Result<()> {
    let audit = best_is(&Specimen::unpack("manager-half-copied-compacted")?.store(), "19:13:05");
    let partial = backup(&audit, "19:13:17");
    assert!(partial["usable"] == false && codes(partial).contains(&"backup-partial-copy"), "{partial}");
    Ok(())
}

/// With the old token the members keep their IDs, and only the indexes tell a restore from an old file.
#[test]
fn a_restore_by_any_tool_is_followed_at_once() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let flags: [&[&str]; 3] = [&[], &["--initial-cluster-token=new"], &["--bump-revision=1000000", "--mark-compacted"]];
    for_each_case(&flags, |flags| {
        let scratch = scratch()?;
        let (store, member) = (scratch.path().join("store"), Member::new(Series::V3_5, scratch.path().join("old"))?);
        let day = |day: u32| store.join(format!("etcd-2020-01-0{day}.db"));
        fs::create_dir(&store)?;
        let server = member.start()?;
        for number in 1..=4 {
            (0..20).try_for_each(|key| server.client().put(format!("/{key}/{number}"), format!("v{key}")).map(drop))?;
            server.client().save_backup(&day(number))?;
        }
        server.stop()?;
        fs::copy(day(1), day(5))?;
        best_is(&store, "01-04");

        fs::remove_file(day(5))?;
        let restored = member.in_dir(scratch.path().join("new"));
        restored.restore(&day(1), flags)?;
        let server = restored.start()?;
        for number in 5..=6 {
            server.client().save_backup(&day(number))?;
            best_is(&store, &format!("01-0{number}"));
            server.client().put("/after", "v")?;
        }
        Ok(())
    })
}

#[test]
fn a_backup_that_the_api_server_can_read_is_better() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let specimen = Specimen::unpack("manager-upgraded")?;
    let (store, dir) = (specimen.path("nightly"), specimen.path("restored"));
    fs::create_dir(&store)?;
    etcdfsck!("restore", specimen.volume(), "--out", dir).exits(0);
    let server = Member::new(Series::V3_6, dir)?.start()?;
    server.client().put("/registry/namespaces/kube-system", r#"{"apiVersion":"v1","kind":"Namespace"}"#)?;
    server.client().save_backup(&store.join("etcd-2020-01-01.db"))?;
    server.client().put("/registry/configmaps/shop/cm-00", b"k8s\0\xff\xff")?;
    server.client().save_backup(&store.join("etcd-2020-01-02.db"))?;
    assert_eq!(backup(&best_is(&store, "01-01"), "01-02")["usable"], true);
    Ok(())
}

/// kubespray keeps a v2 backup and a snapshot in one dated directory.
#[test]
fn a_v2_backup_without_a_key_bucket_is_no_damage() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (member, store) = (Member::new(Series::V3_5, scratch.path().join("data"))?, scratch.path().join("store"));
    let (server, folder) = (member.clone().flag("--snapshot-count=5").start()?, store.join("etcd-2020-01-01_10:00:00"));
    (0..12).try_for_each(|key| server.client().put(format!("/{key}"), "v").map(drop))?;
    fs::create_dir_all(&folder)?;
    server.client().save_backup(&folder.join("snapshot.db"))?;
    server.stop()?;
    let mut backup = Series::V3_5.etcdutl()?;
    output(
        backup.args(["backup", "--with-v3=false", "--data-dir"]).arg(&member.data_dir).arg("--backup-dir").arg(&folder),
    )?;
    etcdfsck!("audit", store, "--fail-on", "warning").exits(0);
    best_is(&store, "snapshot.db");
    Ok(())
}

#[test]
fn metrics_say_so_where_there_is_no_backup_or_no_store() -> Result<()> {
    let scratch = scratch()?;
    for (store, status) in [(scratch.path().to_owned(), 1), (scratch.path().join("wrong"), 2)] {
        let metrics = etcdfsck!("audit", store, "--format", "prometheus").exits(status).stdout;
        let sample = metrics.lines().find(|line| line.starts_with("etcdfsck_audit_usable_backups{"));
        assert!(sample.is_some_and(|sample| sample.ends_with(" 0")), "{metrics}");
    }
    Ok(())
}

#[test]
fn a_folder_around_the_data_is_looked_into_or_explained() -> Result<()> {
    let (manager, gardener) = (Specimen::unpack("manager-three")?, Specimen::unpack("gardener-busy")?);
    assert_eq!(etcdfsck_json!("check", manager.backup("18:54:31")).exits(0).target()["backend"]["keys"], 52);
    assert_eq!(etcdfsck_json!("check", gardener.path("vol-g")).exits(0).target()["backend"]["keys"], 76);
    etcdfsck!("check", manager.store()).exits(2).says("etcdfsck audit");
    etcdfsck!("check", manager.path("")).exits(2).says("vol-b");

    let debian = gardener.path("var-lib-etcd");
    fs::create_dir(&debian)?;
    fs::rename(gardener.path("vol-g/new.etcd"), debian.join("default"))?;
    etcdfsck!("shrink", debian, "--apply").exits(0);
    assert!(debian.join("default.undo").is_dir() && !debian.join("member").exists());

    let ancient = gardener.path("ancient");
    fs::create_dir_all(ancient.join("snapshot"))?;
    ["conf", "log"].iter().try_for_each(|name| fs::write(ancient.join(name), "{}"))?;
    assert_eq!(etcdfsck_json!("check", ancient).exits(2).says("etcd 0.4").json()["error"]["code"], "not-etcd-data");
    Ok(())
}
