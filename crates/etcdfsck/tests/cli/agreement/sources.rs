//! A source is taken for the same thing by `check`, `repair`, `member solo` and `compare`.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use etcdfsck_testkit::fixtures::{Fixture, Recording};
use etcdfsck_testkit::{Damage, Member, Result, Series, Verdict, files, for_each_case};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::walk::{follow, next_of, words};
use crate::codes::inputs::{archive_of, flip_an_old_value, flip_an_old_value_in, old_row};
use crate::{etcdfsck, etcdfsck_json, forge};

const SERIES: Series = Series::V3_5;

pub fn keys(path: &Path) -> Value {
    etcdfsck_json!("keys", path, "--values").exits(0).json()["keys"].take()
}

/// Gives a backup the SHA-256 of what it holds now, as if the member had been like that when it was saved.
pub fn reseal(backup: &Path) -> Result<()> {
    let bytes = fs::read(backup)?;
    let body = &bytes[..bytes.len() / 512 * 512];
    Ok(fs::write(backup, [body, &Sha256::digest(body)].concat())?)
}

fn serves_as_before(fixture: &Fixture) -> Result<()> {
    if fixture.series.available() {
        let verdict = Member::new(fixture.series, &fixture.data_dir)?.boot()?.judge(&fixture.served);
        ensure!(verdict == Verdict::Starts, "etcd: {verdict:?}");
    }
    Ok(())
}

#[test]
fn an_old_value_or_name_is_mended_from_the_members_own_backup_unasked() -> Result<()> {
    let cases: Vec<_> = Series::ALL.into_iter().flat_map(|series| [(series, false), (series, true)]).collect();
    for_each_case(&cases, |&(series, in_the_name)| {
        let fixture = Fixture::purged_log(series)?;
        let db = files::db(&fixture.data_dir);
        let row = old_row(&db)?;
        files::flip_bit(&db, if in_the_name { row.key_bytes.start + 1 } else { row.value_bytes.start }, 0)?;
        let check = etcdfsck_json!("check", fixture.data_dir, "--from", fixture.earlier_backup).exits(1);
        assert_eq!(check.codes("error"), ["copy-differs"]);
        let plan = follow(&fixture.beside(""), &next_of(&check)?[0])?.exits(0).json();
        assert_eq!((&plan["losses"], &plan["sources"][0]["used"]), (&json!([]), &json!(true)));
        serves_as_before(&fixture)
    })
}

#[test]
fn one_word_against_another_needs_consent_and_a_third_copy_settles_it() -> Result<()> {
    let fixture = Fixture::one_of_three(SERIES)?;
    let (dir, peers) = (&fixture.data_dir, fixture.peers.as_ref().context("no peers")?);
    let right = keys(dir);

    // The backup is the wrong one here, and nothing shows that.
    flip_an_old_value_in(&fixture.backup)?;
    reseal(&fixture.backup)?;
    let plan = etcdfsck_json!("repair", dir, "--from", fixture.backup, "--apply").exits(1).json();
    assert_eq!(plan["refusal"], "needs-accept-loss");
    assert_eq!(
        (&plan["losses"][0]["kind"], &plan["losses"][0]["keys"][0]["key"]),
        (&json!("disputed-keys"), &json!("/early/0"))
    );
    let check = etcdfsck_json!("check", dir, "--from", fixture.backup, "--from", peers.data_dirs[0]).exits(0);
    assert_eq!(check.codes("warning"), ["copy-differs"]);

    flip_an_old_value(dir)?;
    etcdfsck!("repair", dir, "--from", peers.later_backup, "--apply", "--accept-loss").exits(0);
    assert_eq!(keys(dir), right);
    Ok(())
}

#[test]
fn a_backup_that_fails_its_checksum_is_blamed_and_never_installed() -> Result<()> {
    let fixture = Fixture::purged_log(SERIES)?;
    let (dir, backup) = (&fixture.data_dir, &fixture.backup);
    flip_an_old_value_in(backup)?;
    let check = etcdfsck_json!("check", dir, "--from", backup).exits(0);
    assert_eq!(
        (check.target()["restart"].take(), check.codes("warning")),
        (json!("starts"), vec!["copy-damaged".into()])
    );
    assert_eq!(etcdfsck_json!("get", backup, "/early/0").exits(1).json()["missing"].as_array().map(Vec::len), Some(1));

    fs::remove_file(files::db(dir))?;
    for command in [&["repair"][..], &["member", "solo"]] {
        let arguments =
            [command, &[dir.to_str().unwrap(), "--from", backup.to_str().unwrap(), "--apply", "--accept-loss"]];
        let plan = super::walk::run_in(dir, &words(&arguments.concat())).exits(1).json();
        assert_eq!((&plan["refusal"], &plan["sources"][0]["used"]), (&json!("unrepairable"), &json!(false)));
    }
    // Nor when it lies in the directory.
    fs::copy(backup, dir.join("snapshot.db"))?;
    assert_eq!(etcdfsck_json!("repair", dir).exits(1).json()["sources"], json!([]));
    Ok(())
}

#[test]
fn solo_finds_and_takes_the_same_copies_as_repair() -> Result<()> {
    for is_named in [false, true] {
        for command in [&["repair"][..], &["member", "solo"]] {
            let fixture = Fixture::purged_log(SERIES)?;
            let mut arguments = [command, &["data", "--apply"]].concat();
            if is_named {
                arguments.extend(["--from", "backup.db"]);
            } else {
                files::sparse_copy(&fixture.data_dir.join("member"), &fixture.data_dir.join("member.bak"))?;
            }
            fs::remove_file(files::db(&fixture.data_dir))?;
            let plan = super::walk::run_in(&fixture.beside(""), &words(&arguments)).exits(0).json();
            assert_eq!((&plan["losses"], &plan["sources"][0]["used"]), (&json!([]), &json!(true)));
            serves_as_before(&fixture)?;
        }
    }
    Ok(())
}

#[test]
fn a_voter_is_mended_from_a_later_snapshot_of_a_peer_or_told_why_not() -> Result<()> {
    for_each_case(&Recording::CLUSTER_SERIES, |&series| {
        for is_compacted in [false, true] {
            let fixture = Fixture::one_of_three(series)?;
            let (dir, peers) = (&fixture.data_dir, fixture.peers.as_ref().context("no peers")?);
            let snapshot = if is_compacted { &peers.compacted_backup } else { &peers.later_backup };
            let own = keys(dir);
            files::overwrite(&files::db(dir), old_row(&files::db(dir))?.page * 4096, &[0; 4096])?;
            let run = etcdfsck_json!("repair", dir, "--from", snapshot, "--apply");
            let source = run.json()["sources"][0].take();
            if is_compacted && series < Series::V3_5 {
                ensure!(run.code == 1 && source["used"] == false && source["reason"].is_string(), "{run}");
                continue;
            }
            ensure!(run.code == 0 && source["used"] == true, "{run}");
            etcdfsck!("check", dir, "--from", snapshot).exits(0);
            assert_eq!(keys(dir), if is_compacted { keys(snapshot) } else { own });
        }
        Ok(())
    })
}

#[test]
fn rewinding_is_offered_only_where_it_works() -> Result<()> {
    for damage in Damage::all() {
        let fixture = Fixture::one_of_three(SERIES)?;
        damage.apply(&fixture.data_dir, 3)?;
        let plan = etcdfsck_json!("repair", fixture.data_dir).json();
        if plan["refusal"] == "unsafe-for-cluster" {
            let is_offered = plan["safe_steps"].to_string().contains("--rewind-voter");
            let rewound = etcdfsck_json!("repair", fixture.data_dir, "--rewind-voter", "--apply", "--accept-loss");
            assert_eq!(is_offered, rewound.code == 0, "{damage:?}: {plan}\n{rewound}");
        }
    }
    Ok(())
}

#[test]
fn two_of_three_backups_outvote_the_third() -> Result<()> {
    let fixture = Fixture::purged_log(SERIES)?;
    let [bad, second, third] = ["bad.db", "second.db", "third.db"].map(|name| fixture.beside(name));
    for copy in [&bad, &second, &third] {
        fs::copy(&fixture.backup, copy)?;
    }
    flip_an_old_value_in(&bad)?;
    reseal(&bad)?;
    let result = etcdfsck_json!("compare", bad, second, third).exits(1).json();
    assert_eq!(result["divergences"][0]["right"], json!([second, third]));
    assert_eq!((&result["best"], &result["next"]), (&json!(second), &json!([])));
    // The same file twice is one copy.
    assert_eq!(etcdfsck_json!("compare", bad, second, second).exits(1).json()["divergences"][0]["right"], Value::Null);
    Ok(())
}

#[test]
fn diff_rejects_what_check_rejects() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    Damage::WalTruncated.apply(&fixture.data_dir, 1)?;
    let run = etcdfsck_json!("diff", fixture.data_dir, fixture.backup).exits(1);
    assert_eq!(run.codes("error"), ["diff-damaged"]);
    assert_eq!(next_of(&run)?, [words(&["check", fixture.data_dir.to_str().unwrap()])]);
    Ok(())
}

#[test]
fn an_entry_that_does_not_decode_stops_etcd_and_is_dropped_with_consent() -> Result<()> {
    let unknown_request = forge::field(7777, b"");
    let cases: Vec<_> =
        Series::ALL.into_iter().flat_map(|series| [(series, &[0xff; 16][..]), (series, &unknown_request)]).collect();
    for_each_case(&cases, |&(series, garbage)| {
        let fixture = Fixture::purged_log(series)?;
        let dir = &fixture.data_dir;
        forge::commit(dir, garbage)?;
        assert_eq!(etcdfsck_json!("check", dir).exits(1).target()["restart"], "refuses");
        if series.available() {
            let copy = fixture.beside("copy");
            files::sparse_copy(dir, &copy)?;
            let verdict = Member::new(series, copy)?.boot()?.judge(&fixture.served);
            ensure!(verdict.name() == "refuses", "etcd: {verdict:?}");
        }
        assert_eq!(etcdfsck_json!("repair", dir, "--apply").exits(1).json()["losses"][0]["kind"], "entries");
        etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(0);
        serves_as_before(&fixture)
    })
}

#[test]
fn a_snapshot_cannot_clear_an_upgrade_to_3_6() -> Result<()> {
    let backup = |series, to| {
        Ok::<_, anyhow::Error>(etcdfsck_json!("check", Fixture::whole_log(series)?.backup, "--etcd-version", to))
    };
    let run = backup(Series::V3_5, "3.6")?;
    assert_eq!((run.target()["restart"].take(), run.codes("warning")), (json!("unknown"), vec!["v2-unknown".into()]));
    for (series, to) in [(Series::V3_4, "3.5"), (Series::V3_6, "3.7")] {
        assert_eq!(backup(series, to)?.target()["restart"], "starts");
    }
    Ok(())
}

#[test]
fn an_archive_never_hides_a_data_directory_behind_a_backup() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    let archive = archive_of(&fixture, "var/lib/etcd", "root/snapshot.db")?;
    assert_eq!(etcdfsck_json!("check", archive).exits(2).json()["error"]["code"], "ambiguous");
    Ok(())
}
