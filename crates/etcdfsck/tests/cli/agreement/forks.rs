//! Copies that look like witnesses and are none: those of a history that went another way, and those of the damage.

use std::fs;

use anyhow::Context;
use etcdfsck_format::schema::bucket;
use etcdfsck_testkit::damage::edit_bucket;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Member, Result, Series, files, scratch};
use serde_json::json;

use super::sources::{keys, reseal};
use crate::codes::inputs::{flip_an_old_value, flip_an_old_value_in, old_row};
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_5;

/// A member with a wrong old value, which its last backup has too.
fn backed_up_while_damaged() -> Result<Fixture> {
    let fixture = Fixture::purged_log(SERIES)?;
    flip_an_old_value(&fixture.data_dir)?;
    flip_an_old_value_in(&fixture.backup)?;
    reseal(&fixture.backup)?;
    Ok(fixture)
}

#[test]
fn a_copy_of_the_damage_does_not_outvote_a_good_backup() -> Result<()> {
    let fixture = backed_up_while_damaged()?;
    let bare = fixture.beside("bare.db");
    fs::copy(files::db(&fixture.data_dir), &bare)?;
    for copy in [&fixture.backup, &bare] {
        let check = etcdfsck_json!("check", fixture.data_dir, "--from", fixture.earlier_backup, "--from", copy);
        assert_eq!(check.exits(1).codes("error"), ["copy-differs"]);
    }
    Ok(())
}

#[test]
fn a_backup_of_the_damage_does_not_bring_it_back_unasked() -> Result<()> {
    let fixture = backed_up_while_damaged()?;
    etcdfsck!("repair", fixture.data_dir, "--from", fixture.earlier_backup, "--apply").exits(0);
    let plan = etcdfsck_json!("repair", fixture.data_dir, "--from", fixture.backup, "--apply").exits(1).json();
    assert_eq!(plan["losses"][0]["kind"], "disputed-keys");
    Ok(())
}

#[test]
fn another_value_is_not_taken_for_decay() -> Result<()> {
    let fixture = Fixture::purged_log(SERIES)?;
    let backup = &fixture.earlier_backup;
    files::overwrite(backup, old_row(backup)?.value_bytes.start, b"??")?;
    reseal(backup)?;
    let plan = etcdfsck_json!("repair", fixture.data_dir, "--from", backup, "--apply").exits(1).json();
    assert_eq!(plan["losses"][0]["kind"], "disputed-keys");
    Ok(())
}

#[test]
fn a_fork_replaces_no_row_even_where_it_makes_the_same_write_again() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [first, dir, start, abandoned] =
        ["first", "data", "start.db", "abandoned.db"].map(|name| scratch.path().join(name));
    let mut member = Member::new(SERIES, &first)?;
    let server = member.start()?;
    for number in 0..20 {
        server.client().put(format!("/old/{number}"), "x")?;
    }
    server.client().save_backup(&start)?;
    for (key, value) in [("/config", "v1"), ("/order/1", "x"), ("/ready", "true")] {
        server.client().put(key, value)?;
    }
    server.client().save_backup(&abandoned)?;
    server.stop()?;

    member.data_dir.clone_from(&dir);
    member.restore(&start, &[])?;
    let server = member.start()?;
    for (key, value) in [("/config", "v2"), ("/order/2", "x"), ("/ready", "true")] {
        server.client().put(key, value)?;
    }
    server.stop()?;
    // As after a purge, no entry is left to speak for the member.
    Damage::WalDirMissing.apply(&dir, 0)?;
    etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(0);

    let before = files::fingerprint(&dir)?;
    for source in [&abandoned, &first] {
        let plan = etcdfsck_json!("repair", dir, "--from", source, "--apply", "--accept-loss").exits(1).json();
        assert_eq!((&plan["refusal"], &plan["sources"][0]["used"]), (&json!("unrepairable"), &json!(false)));
    }
    assert_eq!(files::fingerprint(&dir)?, before);
    Ok(())
}

#[test]
fn a_whole_log_does_not_give_way_to_a_fork_that_has_run_further() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let mut member = Member::new(SERIES, path("first"))?;
    // Each run but the first begins with a restore, and each saves a backup before its last writes.
    for (name, from, before, after) in
        [("first", None, 20, 0), ("data", Some("first"), 20, 5), ("fork", Some("data"), 60, 0)]
    {
        member.data_dir = path(name);
        if let Some(from) = from {
            member.restore(&path(&format!("{from}.db")), &[])?;
        }
        let server = member.start()?;
        for number in 0..before {
            server.client().put(format!("/{name}/{number}"), number.to_string())?;
        }
        server.client().save_backup(&path(&format!("{name}.db")))?;
        for number in 0..after {
            server.client().put(format!("/acknowledged/{number}"), "x")?;
        }
        server.stop()?;
    }
    let (dir, acknowledged) = (path("data"), keys(&path("data")));
    fs::remove_file(files::db(&dir))?;
    let plan = etcdfsck_json!("repair", dir, "--from", path("fork.db"), "--from", path("data.db"), "--apply");
    assert_eq!(plan.exits(0).json()["losses"], json!([]));
    assert_eq!(keys(&dir), acknowledged);
    Ok(())
}

#[test]
fn a_voter_takes_no_backup_unasked_that_may_lack_its_last_write() -> Result<()> {
    for is_forked in [false, true] {
        let fixture = Fixture::one_of_three(SERIES)?;
        let backup = &fixture.peers.as_ref().context("no peers")?.later_backup;
        if is_forked {
            // From the member's last write on, the backup has other values.
            let last = fixture.served.revision.to_be_bytes();
            edit_bucket(backup, bucket::KEY, |rows| {
                for (_, stored) in rows.iter_mut().filter(|(key, _)| key[..8] >= last[..] && key.len() == 17) {
                    // The last of two values for a field counts.
                    stored.extend(crate::forge::field(5, b"forked"));
                }
            })?;
            reseal(backup)?;
        }
        fs::remove_file(files::db(&fixture.data_dir))?;
        let plan = etcdfsck_json!("repair", fixture.data_dir, "--from", backup).json();
        // Without a backend, nothing gives the last write a revision to be found by.
        assert_eq!(plan["refusal"], if is_forked { "unsafe-for-cluster" } else { "needs-accept-loss" }, "{plan}");
    }
    Ok(())
}

#[test]
fn a_restored_member_is_not_cleared_by_the_directory_that_its_damage_came_from() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let fixture = backed_up_while_damaged()?;
    let member = Member::new(SERIES, fixture.beside("restored"))?;
    member.restore(&fixture.backup, &[])?;
    member.start()?.stop()?;
    let check = etcdfsck_json!("check", member.data_dir, "--from", fixture.earlier_backup, "--from", fixture.data_dir);
    assert_eq!(check.exits(1).codes("error"), ["copy-differs"]);
    Ok(())
}
