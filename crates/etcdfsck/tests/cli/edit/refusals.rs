//! What `edit` will not do. These need no server.

use std::fs;

use anyhow::Context;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Result, Series, files};

use super::{apply, deleted_keys, plan_on};
use crate::forge::commit_put;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn bad_arguments_and_damage_change_nothing() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, value, damaged) = (&fixture.data_dir, fixture.beside("value"), fixture.beside("damaged"));
    for key in ["/pods/shop/a", "/pods/shop-2/a", "/\0binary"] {
        commit_put(data, key, "x")?;
    }
    let untouched = files::fingerprint(data)?;
    fs::File::create(&value)?.set_len(11 << 20)?;
    etcdfsck!("edit", data, "--apply").exits(2);
    etcdfsck!("edit", data, "--delete-prefix=", "--apply", "--accept-loss").exits(2).says("is empty");
    etcdfsck!("edit", data, "--put=/a", "--apply").exits(2).says("--value-file");
    etcdfsck!("edit", data, "--put=/a", "--put=/b", "--value-file", value).exits(2).says("one --put");
    etcdfsck!("edit", data, "--put=/a", "--value-file", value).exits(2).says("too much");
    etcdfsck!("edit", data, "--plan", value).exits(2).says("not a complete plan");
    etcdfsck!("edit", fixture.backup, "--disable-auth").exits(2).says("restore");
    etcdfsck!("edit", data, "--delete=/pods/shop/a", "--delete=/pods/shop", "--apply", "--accept-loss")
        .exits(1)
        .says("There is no key \"/pods/shop\"");
    etcdfsck!("edit", data, "--delete-prefix=/typo/", "--apply", "--accept-loss").exits(1).says("No key begins");
    etcdfsck!("edit", data, "--delete-prefix=/pods/shop").exits(1).says("such as \"/pods/shop-2/a\"");
    etcdfsck!("edit", data, "--key-base64", "--delete-prefix=LwA=").exits(1).says("/\\x00binary");
    etcdfsck!("edit", data, "--disable-auth", "--apply").exits(0).says("off already");
    assert_eq!(files::fingerprint(data)?, untouched);

    files::sparse_copy(&testdata("damaged"), &damaged)?;
    let run = etcdfsck_json!("edit", damaged, "--delete-prefix=/shop/", "--apply", "--accept-loss").exits(1);
    assert_eq!(run.json()["next"][0][1], "repair", "{run}");
    Ok(())
}

#[test]
fn a_corrupt_object_is_replaced_only_by_one_that_can_be_read() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, value, key) = (&fixture.data_dir, fixture.beside("value"), "/registry/configmaps/shop/web");
    commit_put(data, "/registry/namespaces/default", r#"{"apiVersion":"v1","kind":"Namespace"}"#)?;
    commit_put(data, key, "k8s\0 broken")?;
    let is_reported = || etcdfsck_json!("check", data).codes("warning").contains(&"kube-object-undecodable".into());
    assert!(is_reported());
    fs::write(&value, "apiVersion: v1\nkind: ConfigMap\n")?;
    etcdfsck!("edit", data, "--put", key, "--value-file", value, "--apply").exits(1).says("could not read");
    fs::write(&value, r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"web"}}"#)?;
    etcdfsck!("edit", data, "--put", key, "--value-file", value, "--apply").exits(0);
    assert!(!is_reported());
    Ok(())
}

#[test]
fn one_of_several_is_edited_only_by_a_plan_that_fits() -> Result<()> {
    let fixture = Fixture::one_of_three(Series::V3_5)?;
    let peers = fixture.peers.as_ref().context("no peers")?;
    let (behind, [ahead, other]) = (&fixture.data_dir, &peers.data_dirs);
    let (plan, stale) = (fixture.beside("plan"), fixture.beside("stale"));
    let name = peers.served.keys.iter().find_map(|row| str::from_utf8(&row.key).ok().filter(|key| !key.contains('\0')));
    let delete = format!("--delete={}", name.context("no key is text")?);
    let untouched = files::fingerprint(ahead)?;
    plan_on(&[ahead], &[&delete], &plan).exits(1).says("not the only one").says("member solo");
    plan_on(&[ahead, &peers.later_backup], &[&delete], &plan).exits(1).says("does not count as a member");
    plan_on(&[ahead, ahead], &[&delete], &plan).exits(1).says("not the only one");
    etcdfsck!("edit", ahead, delete, "--from", behind, "--apply", "--accept-loss").exits(1).says("--save-plan");
    plan_on(&[ahead, behind], &["--put=/a"], &plan).exits(1).says("Every --from is a member");
    assert!(!plan.exists());

    files::sparse_copy(other, &stale)?;
    commit_put(other, "/after-the-copy", "x")?;
    plan_on(&[ahead, &stale], &[&delete], &plan).exits(0);
    plan_on(&[ahead, &stale], &["--compact"], &plan).exits(2).says("already exists, and may have been applied");
    etcdfsck!("edit", ahead, "--plan", plan, "--disable-auth").exits(2).says("different arguments");
    etcdfsck!("member", "remove", ahead, "--plan", plan).exits(2);
    etcdfsck!("edit", other, "--plan", plan, "--apply", "--accept-loss")
        .exits(1)
        .says("that the plan does not include");
    let foreign = Fixture::whole_log(Series::V3_5)?;
    etcdfsck!("edit", foreign.data_dir, "--plan", plan, "--apply", "--accept-loss").exits(1).says("is for cluster");
    assert_eq!(files::fingerprint(ahead)?, untouched);
    etcdfsck!("edit", ahead, delete, "--plan", plan, "--apply", "--accept-loss").exits(0);

    // Having missed that edit, it cannot take the next.
    apply(&stale, &plan);
    let next = fixture.beside("next");
    plan_on(&[ahead, &stale], &["--compact"], &next).exits(0);
    etcdfsck!("edit", behind, "--plan", next, "--apply").exits(1).says("apply the plan of that edit first");
    apply(behind, &plan);
    apply(behind, &next);
    Ok(())
}

#[test]
fn members_that_differ_already_are_not_edited() -> Result<()> {
    let fixture = Fixture::one_of_three(Series::V3_5)?;
    let (behind, [sound, wrong]) = (&fixture.data_dir, &fixture.peers.as_ref().context("no peers")?.data_dirs);
    let (db, plan) = (files::db(wrong), fixture.beside("plan"));
    // Its entry is purged, so the member's own files show nothing wrong.
    let is_live = |key: &[u8], revision| {
        let peers = fixture.peers.iter();
        peers.filter_map(|peers| peers.served.key(key)).any(|row| row.mod_revision == revision)
    };
    let rows = survey_backend(&db)?.rows;
    let row =
        rows.iter().find(|row| !row.value_bytes.is_empty() && is_live(&row.key, row.revision)).context("no row")?;
    files::flip_bit(&db, row.value_bytes.start, 0)?;
    etcdfsck!("check", wrong).exits(0);

    plan_on(&[sound, wrong], &["--compact"], &plan).exits(1).says("their data already differs");
    plan_on(&[sound, behind], &["--compact"], &plan).exits(0);
    etcdfsck!("edit", wrong, "--plan", plan, "--apply").exits(1).says("its data already differs");
    Ok(())
}

#[test]
fn a_member_that_no_log_reaches_is_left_to_the_leader_unless_it_could_elect_one() -> Result<()> {
    let fixture = Fixture::one_of_three(Series::V3_6)?;
    let (behind, [ahead, other]) = (&fixture.data_dir, &fixture.peers.as_ref().context("no peers")?.data_dirs);
    // This drops the entries that the first member lacks, as a purge would.
    for dir in [ahead, other] {
        commit_put(dir, "/late", "x")?;
        etcdfsck!("member", "readdress", dir, "--rename=member-2=renamed", "--apply").exits(0);
    }
    let plan = fixture.beside("plan");
    plan_on(&[ahead, behind], &["--compact"], &plan).exits(1).says("cannot be applied to 2 voting members");
    let planned = plan_on(&[behind, ahead, other], &["--delete=/late"], &plan).exits(0).says("Delete the key").json();
    // It is the cluster's loss that is agreed to here, though this member never had the key.
    assert_eq!(deleted_keys(&planned), [Vec::from("/late")].into());
    assert_eq!(planned["edit"]["waits_for_leader"], true);
    for (dir, waits) in [(behind, true), (ahead, false), (other, false)] {
        assert_eq!(apply(dir, &plan)["edit"]["waits_for_leader"], waits);
        etcdfsck!("check", dir).exits(0);
    }
    Ok(())
}

#[test]
fn an_edit_is_not_planned_anew_on_each_member() -> Result<()> {
    let fixture = Fixture::one_of_three(Series::V3_5)?;
    let (behind, [first, second]) = (&fixture.data_dir, &fixture.peers.as_ref().context("no peers")?.data_dirs);
    let (plan, again) = (fixture.beside("plan"), fixture.beside("again"));
    plan_on(&[first, second, behind], &["--compact", "--apply"], &plan).exits(0);
    for dirs in [[second, first, behind], [behind, second, first]] {
        let run = plan_on(&dirs, &["--compact", "--apply"], &again).exits(1).says("would split the cluster");
        assert_eq!(run.json()["refusal"], "unsafe-for-cluster");
    }
    let run = plan_on(&[first, second, behind], &["--compact", "--apply"], &plan).exits(1).says("only one of the two");
    assert!(!run.stdout.contains("solo") && !again.exists(), "{run}");

    apply(second, &plan);
    // A member that has missed one edit does not hold up the next.
    plan_on(&[first, second, behind], &["--put=/a", "--value-file", "/dev/null"], &again).exits(0);
    apply(behind, &plan);
    etcdfsck!("compare", first, second, behind).exits(0).says("agree");
    Ok(())
}

#[test]
fn a_damaged_member_is_repaired_from_an_undo_record_and_takes_the_plan() -> Result<()> {
    let fixture = Fixture::one_of_three(Series::V3_5)?;
    let (behind, [edited, damaged]) = (&fixture.data_dir, &fixture.peers.as_ref().context("no peers")?.data_dirs);
    let (plan, records) = (fixture.beside("plan"), fixture.beside("records"));
    fs::remove_file(files::db(damaged))?;
    plan_on(&[edited, behind], &["--compact", "--apply", &format!("--undo-dir={}", records.display())], &plan).exits(0);
    apply(behind, &plan);

    etcdfsck!("edit", damaged, "--plan", plan, "--apply").exits(1).says("`old` in its undo record");
    let old = fs::read_dir(&records)?.next().context("no record")??.path().join("old");
    etcdfsck!("repair", damaged, "--from", old, "--apply").exits(0);
    apply(damaged, &plan);
    etcdfsck!("compare", edited, behind, damaged).exits(0).says("agree");
    Ok(())
}
