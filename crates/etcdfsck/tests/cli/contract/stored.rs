//! Files of format 1 that the first release wrote. They are never written anew: every later release must use them.

use std::fs;

use etcdfsck_testkit::fixtures::{Fixture, sample, testdata, unpack};
use etcdfsck_testkit::{Result, Series, files};
use serde_json::{Value, json};

use super::beside;
use crate::{etcdfsck, etcdfsck_json};

/// The archive holds `testdata/damaged` as `/var/lib/etcd` after `repair --apply`, and its `etcd.undo`.
#[test]
fn an_undo_record_reverses_its_repair() -> Result<()> {
    let root = unpack("../crates/etcdfsck/tests/cli/contract/stored/undo-1.tar.xz")?;
    let data = root.path().join("etcd");
    etcdfsck!("check", data).exits(0);
    let plan = etcdfsck_json!("undo", data).exits(0).json();
    assert!(plan["steps"][0].as_str().unwrap().contains("Reverse the `repair`") && plan["losses"] == json!([]));
    // The record gives the files back to root, which nobody else may do.
    if crate::safety::tool_works(std::process::Command::new("chown").arg("0:0").arg(&data)) {
        etcdfsck!("undo", data, "--apply").exits(0);
        let contents = |dir| -> Result<Vec<_>> {
            [vec![files::db(dir)], files::segments(dir)?].concat().iter().map(|file| Ok(fs::read(file)?)).collect()
        };
        assert!(contents(&data)? == contents(&testdata("damaged"))?);
    }
    Ok(())
}

/// The same repair, killed after its journal was committed and before the first file was replaced.
#[test]
fn a_journal_lets_its_interrupted_repair_be_finished() -> Result<()> {
    let root = unpack("../crates/etcdfsck/tests/cli/contract/stored/journal-1.tar.xz")?;
    let data = root.path().join("etcd");
    assert_eq!(etcdfsck_json!("check", data).exits(1).codes("error"), ["write-unfinished"]);
    etcdfsck!("repair", data, "--apply").exits(0).says("Finish the interrupted `repair`");
    assert_eq!(etcdfsck_json!("check", data).exits(0).target()["coverage"]["verified"], 60);
    etcdfsck!("undo", data).exits(0).says("Reverse the `repair`");
    Ok(())
}

/// Both were saved on the sample `bootstrap`.
#[test]
fn saved_member_plans_give_the_same_membership() -> Result<()> {
    for (edit, voters) in [("remove", 1), ("readdress", 2)] {
        let root = sample("bootstrap")?;
        let (data, plan) = (root.path().join("bootstrap/master-0"), root.path().join("plan"));
        let text = fs::read_to_string(beside(&format!("stored/{edit}-1.plan")))?;
        // A copy, since a plan that belongs to another user is refused.
        fs::write(&plan, &text)?;
        etcdfsck!("member", edit, data, "--plan", plan, "--apply").exits(0);

        let saved: Value = serde_json::from_str(text.split_once('\n').unwrap().1)?;
        assert_eq!(etcdfsck_json!("member", "list", data).exits(0).json()["fingerprint"], saved["fingerprint"]);
        assert_eq!(etcdfsck_json!("check", data).exits(0).target()["member"]["voters"], voters);
    }
    Ok(())
}

/// It was saved on the same sample.
#[test]
fn a_saved_edit_gives_the_same_data() -> Result<()> {
    let root = sample("bootstrap")?;
    let (data, plan) = (root.path().join("bootstrap/master-0"), root.path().join("plan"));
    fs::write(&plan, fs::read(beside("stored/edit-1.plan"))?)?;
    etcdfsck!("edit", data, "--plan", plan, "--apply", "--accept-loss").exits(0);
    assert_eq!(etcdfsck!("get", data, "/added").exits(0).stdout, "a value");
    etcdfsck!("get", data, "/kubernetes.io/configmaps/openshift-etcd/etcd-pod").exits(1);
    Ok(())
}

/// The cache knows one sound and one corrupt backup.
#[test]
fn an_audit_cache_is_taken_over_and_its_verdicts_can_be_read() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (store, cache) = (fixture.beside("store"), fixture.beside("cache"));
    fs::create_dir(&store)?;
    fs::copy(&fixture.backup, store.join("snapshot.db"))?;
    let stored = fs::read_to_string(beside("stored/audit-1.cache"))?;
    fs::write(&cache, &stored)?;
    assert_eq!(etcdfsck_json!("audit", store, "--cache", cache).exits(0).target()["cached"], false);

    // An entry holds for a week and for one inode, so the stored verdicts go under the entry that was just made.
    let (fresh, stored): (Value, Value) = (serde_json::from_slice(&fs::read(&cache)?)?, serde_json::from_str(&stored)?);
    let location = store.join("snapshot.db").display().to_string();
    for (name, usable) in [("sound.db", true), ("corrupt.db", false)] {
        let mut entry = stored["entries"][format!("store/{name}")].clone();
        for field in ["checked", "fingerprint"] {
            entry[field] = fresh["entries"][&location][field].clone();
        }
        let (release, entries) = (&fresh["release"], json!({&location: entry}));
        fs::write(&cache, format!(r#"{{"etcdfsck_audit_cache":1,"release":{release},"entries":{entries}}}"#))?;
        let target = etcdfsck_json!("audit", store, "--cache", cache).target();
        assert_eq!((&target["cached"], &target["usable"]), (&json!(true), &json!(usable)), "{name}");
    }
    Ok(())
}
