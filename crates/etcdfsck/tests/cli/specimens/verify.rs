//! `check`, `diff` and `compare` on the volumes.

use std::fs;

use etcdfsck_testkit::{Result, files, for_each_case};
use serde_json::{Value, json};

use super::{FIRST_TOKEN, Specimen};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

fn finding(run: &Run, code: &str, severity: &str) -> Value {
    let found = run.findings().into_iter().find(|finding| finding["code"] == code && finding["severity"] == severity);
    found.unwrap_or_else(|| panic!("expected the {severity} {code}\n{run}"))
}

fn distinct(mut codes: Vec<String>) -> String {
    codes.sort();
    codes.dedup();
    codes.join(" ")
}

#[test]
fn each_volume_gets_its_verdict() -> Result<()> {
    let cases = [
        ("manager-one", 163, 52, "", ""),
        ("manager-upgraded", 168, 57, "", ""),
        ("manager-restore-pending", 171, 60, "", ""),
        ("manager-restored", 58, 57, "", "kube-no-lease manager-loss"),
        ("manager-quarantined", 168, 57, "", "manager-unfinished"),
        ("manager-restore-loop", 1, 0, "manager-loss", "manager-loss manager-unfinished"),
        ("manager-half-copied", 660, 659, "manager-loss", "manager-loss manager-unfinished"),
        ("manager-half-copied-compacted", 663, 662, "manager-loss", "manager-loss"),
        ("manager-formation-retried", 1, 0, "", "manager-unfinished"),
        ("manager-legacy", 163, 52, "", ""),
        ("manager-adopted", 165, 54, "", ""),
        ("manager-v2-adopted", 1, 0, "manager-v2", ""),
        ("manager-not-adopted", 1, 0, "manager-loss", "manager-leftover manager-loss"),
    ];
    for_each_case(&cases, |(name, revision, keys, errors, warnings)| {
        let run = etcdfsck_json!("check", Specimen::unpack(name)?.volume()).exits(i32::from(!errors.is_empty()));
        let backend = &run.target()["backend"];
        assert_eq!((&backend["revision"], &backend["keys"]), (&json!(revision), &json!(keys)));
        assert_eq!([distinct(run.codes("error")), distinct(run.codes("warning"))], [*errors, *warnings], "{run}");
        Ok(())
    })
}

#[test]
fn a_copy_that_stopped_is_found_with_and_without_history() -> Result<()> {
    for name in ["manager-half-copied", "manager-half-copied-compacted"] {
        let specimen = Specimen::unpack(name)?;
        let stop = "stopped before \"/registry/configmaps/bulk/k0660\"";
        etcdfsck!("check", specimen.volume()).exits(1).says("DATA IS MISSING").says("is missing 398 keys").says(stop);
        // The store has a backup of the partial copy, and two that are smaller than it.
        finding(&etcdfsck_json!("check", specimen.volume(), "--from", specimen.store()), "manager-loss", "error");
        let diff = etcdfsck_json!("diff", specimen.backup("19:13:05"), specimen.volume()).exits(1).json();
        assert_eq!((&diff["move"], &diff["totals"]["missing"]), (&json!("key-copy"), &json!(398)));
    }
    Ok(())
}

#[test]
fn a_complete_restore_of_an_older_backup_names_what_it_gave_up() -> Result<()> {
    let specimen = Specimen::unpack("manager-restored")?;
    let run = etcdfsck_json!("check", specimen.volume()).exits(0);
    let late = ["1", "2", "3"].map(|number| json!({"key": format!("/registry/configmaps/shop/late-{number}")}));
    assert!(run.findings().iter().any(|finding| finding["evidence"]["keys"] == json!(late)), "{run}");
    assert_eq!(
        etcdfsck_json!("backup", specimen.volume(), "--out", specimen.path("new.db")).exits(0).json()["keys"],
        57
    );
    assert_eq!(etcdfsck_json!("repair", specimen.volume()).exits(0).json()["steps"], json!([]));
    Ok(())
}

#[test]
fn an_upgrade_in_place_loses_nothing() -> Result<()> {
    let [old, new] = [Specimen::unpack("manager-one")?, Specimen::unpack("manager-upgraded")?];
    etcdfsck!("diff", old.volume(), new.volume()).exits(0).says("Nothing was lost");
    Ok(())
}

#[test]
fn volumes_given_together_must_be_one_cluster() -> Result<()> {
    for (name, status) in [("manager-three", 0), ("manager-three-grown", 0), ("manager-split", 1)] {
        let specimen = Specimen::unpack(name)?;
        let [a, b, c] = specimen.volumes();
        let run = etcdfsck_json!("check", a, b, c).exits(status);
        assert_eq!(run.codes("error"), vec!["manager-disagrees"; 2 * status as usize]);
        etcdfsck!("compare", a, b, c).exits(status);
        etcdfsck!("check", b, c).exits(0);
    }
    let [one, other] = [Specimen::unpack("manager-adopted")?, Specimen::unpack("manager-one")?];
    etcdfsck!("check", one.volume(), other.volume()).exits(1).says("NOT ONE CLUSTER");
    Ok(())
}

#[test]
fn volumes_without_data_say_so() -> Result<()> {
    let specimen = Specimen::unpack("manager-formation-retried")?;
    let [_, b, c] = specimen.volumes();
    etcdfsck!("check", b).exits(1).says("has no directory").says("No directory here holds data");
    etcdfsck!("check", c).exits(1).says("new disk");
    etcdfsck!("check", c, "--allow-empty").exits(0);
    etcdfsck!("repair", b, "--apply").exits(1);
    Ok(())
}

#[test]
fn a_legacy_directory_that_was_passed_over_is_not_said_to_have_run_again() -> Result<()> {
    let run = etcdfsck!("check", Specimen::unpack("manager-not-adopted")?.volume()).exits(1);
    assert!(!run.says("never adopted").says("is missing 52 keys").stdout.contains("run again"));
    Ok(())
}

fn next_start(specimen: &Specimen) -> Run {
    etcdfsck_json!("check", specimen.volume(), "--from", specimen.store())
}

#[test]
fn the_store_tells_what_the_next_start_will_do() -> Result<()> {
    let sound = Specimen::unpack("manager-one")?;
    assert!(next_start(&sound).exits(0).findings().is_empty());
    fs::remove_file(sound.path("store/control/etcd-cluster-created"))?;
    finding(&next_start(&sound).exits(1).says("52 keys"), "manager-control-file", "error");

    let pending = Specimen::unpack("manager-restore-pending")?;
    let cost = finding(&next_start(&pending).exits(0).says("7 keys will lose"), "restore-command-pending", "warning");
    assert_eq!(cost["evidence"]["keys"].as_array().unwrap().len(), 3);
    fs::remove_file(pending.backup("18:53:40").join("_etcd_backup.meta"))?;
    finding(&next_start(&pending).exits(1), "restore-command-dangling", "error");
    etcdfsck!("audit", pending.store()).exits(1).says("restore-command-dangling");

    finding(&next_start(&Specimen::unpack("manager-restore-loop")?), "restore-command-dangling", "error");
    finding(&next_start(&Specimen::unpack("manager-legacy")?).exits(1), "manager-legacy", "error");
    let downgrade = Specimen::unpack("manager-upgraded")?;
    fs::write(downgrade.path("store/control/etcd-cluster-spec"), r#"{"memberCount":1,"etcdVersion":"3.5.16"}"#)?;
    finding(&next_start(&downgrade).exits(0).says("drops leases"), "manager-spec", "warning");
    Ok(())
}

/// What is missing may be due to the damage, and is then no reason to go back to older data.
#[test]
fn a_damaged_live_directory_is_not_taken_for_a_failed_copy() -> Result<()> {
    let specimen = Specimen::unpack("manager-restored")?;
    let live = specimen.path("vol-a/data/4TKd82_YaJ_UF-3_6l3bgQ");
    files::truncate(&files::db(&live), 8192)?;
    assert!(!etcdfsck_json!("check", specimen.volume()).exits(1).codes("error").contains(&"manager-loss".into()));
    etcdfsck!("repair", specimen.volume(), "--apply").exits(0);
    assert_eq!(etcdfsck_json!("check", specimen.volume()).exits(0).target()["backend"]["revision"], 58);
    assert!(specimen.path("vol-a/data-trashcan").join(FIRST_TOKEN).exists());
    assert!(!etcdfsck!("check", specimen.volume()).stdout.contains(".undo"));
    Ok(())
}
