//! Sound files that trip a defect of some releases.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use etcdfsck_format::raft::EntryType;
use etcdfsck_format::schema::{bucket, name};
use etcdfsck_format::wal::LARGE_RECORD;
use etcdfsck_testkit::Series::{V3_3, V3_4, V3_5, V3_6};
use etcdfsck_testkit::damage::{edit_bucket, survey_log};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Client, Damage, Member, Result, Verdict, files, output, scratch};
use serde_json::json;

use super::{Release, V3_5_0, V3_5_37, V3_6_0, confirm, have, have_patches, predict};
use crate::codes::inputs::incident;
use crate::{etcdfsck, etcdfsck_json, forge};

const LARGE: usize = LARGE_RECORD as usize;

/// Repairs for `release` without a loss, after which it starts and there is nothing more to do.
pub fn repair_for(dir: &Path, release: impl Into<Release>) -> Result<()> {
    let release = release.into();
    let run = etcdfsck_json!("repair", dir, "--etcd-version", release.name()?, "--apply").exits(0);
    assert!(!run.stdout.contains("This does not fix"), "{run}");
    confirm(dir, release, "starts")?.exits(0);
    Ok(())
}

#[test]
fn a_large_record_stops_the_release_that_wrote_it() -> Result<()> {
    if !(have(&[V3_4]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    let member = Member::new(V3_4, dir)?.flag("--max-request-bytes=33554432");
    let server = member.start()?;
    server.client().put("/large", vec![b'v'; LARGE + 1000])?;
    server.client().put("/small", "v")?;
    let hash = server.client().hash_kv(0)?;
    server.stop()?;

    assert_eq!(etcdfsck_json!("check", dir).exits(1).says("3.5.5").codes("error"), ["release-defect"]);
    confirm(dir, V3_4, "refuses")?;
    confirm(dir, V3_5_0, "refuses")?;
    confirm(dir, V3_5_37, "starts")?.exits(0);
    predict(dir, "3.4.9", "starts").exits(0);
    // It is no damage, so the data can be had as it is.
    etcdfsck!("backup", dir, "--out", scratch.path().join("backup.db")).exits(0);

    etcdfsck!("repair", dir, "--apply").exits(0);
    etcdfsck!("check", dir, "--fail-on", "warning").exits(0);
    let server = member.start()?;
    assert_eq!(server.client().hash_kv(0)?, hash);
    server.client().probe_write()
}

#[test]
fn a_record_is_large_from_10_mib_with_its_padding() -> Result<()> {
    if !have_patches() {
        return Ok(());
    }
    let with_value_of = |length: usize| -> Result<(Fixture, u64)> {
        let fixture = Fixture::whole_log(V3_5)?;
        // etcd needs a header, with an ID.
        let request = [forge::field(4, &forge::put("/large", &vec![b'v'; length])), forge::field(100, &[8, 1])];
        forge::commit(&fixture.data_dir, &request.concat())?;
        let sizes = survey_log(&fixture.data_dir)?.into_iter().map(|record| record.frame.end - record.frame.start - 8);
        let largest = sizes.max().context("no record")?;
        Ok((fixture, largest))
    };
    let (large, size) = with_value_of(LARGE - 49)?;
    assert_eq!(size, LARGE_RECORD);
    let (below, size) = with_value_of(LARGE - 57)?;
    assert_eq!(size, LARGE_RECORD - 8);
    confirm(&below.data_dir, V3_5_0, "starts")?;
    confirm(&large.data_dir, V3_5_0, "refuses")?;
    assert_eq!(
        etcdfsck_json!("check", large.data_dir).exits(0).says("3.5.4 would refuse").codes("note"),
        ["patch-release"]
    );

    // The backend has yet to apply this one.
    repair_for(&large.data_dir, V3_5_0)?;
    assert_eq!(V3_5_0.start(&large.data_dir)?.client().revision()?, large.served.revision + 1);
    Ok(())
}

#[test]
fn a_voter_keeps_a_large_entry_that_may_be_committed() -> Result<()> {
    let fixture = Fixture::one_of_three(V3_4)?;
    let request = forge::field(4, &forge::put("/large", &vec![b'v'; LARGE]));
    forge::append_entry(&fixture.data_dir, EntryType::Normal, &request, false)?;
    predict(&fixture.data_dir, "3.4", "refuses");
    let run = etcdfsck_json!("repair", fixture.data_dir, "--apply", "--accept-loss").exits(1);
    assert_eq!(run.json()["refusal"], "unsafe-for-cluster");
    Ok(())
}

/// Neither release is a package. Real 3.4.8 exits on the recorded directory with this message.
#[test]
fn two_releases_cannot_read_a_purged_log() -> Result<()> {
    let recorded = incident("crc-bug-3.4.8")?;
    let dir = &recorded.path().join("a");
    let run = predict(dir, "3.4.8", "refuses").exits(1).says("The files are healthy. Run etcd 3.4.9");
    assert!(
        run.target()["restart_message"] == "walpb: crc mismatch" && run.codes("error") == ["release-defect"],
        "{run}"
    );
    etcdfsck!("repair", dir, "--etcd-version", "3.4.8", "--apply").exits(1).says("3.4.9");
    predict(dir, "3.4.7", "starts").exits(0);
    predict(dir, "3.4.9", "starts").exits(0);

    predict(&Fixture::purged_log(V3_3)?.data_dir, "3.3.21", "refuses").says("3.3.22");
    predict(&Fixture::whole_log(V3_3)?.data_dir, "3.3.21", "starts");
    Ok(())
}

/// None of these releases is a package; this follows their source.
#[test]
fn a_few_releases_test_the_mode_of_three_directories() -> Result<()> {
    let fixture = Fixture::whole_log(V3_4)?;
    let dir = &fixture.data_dir;
    let set_mode = |part: &str, mode| fs::set_permissions(dir.join(part), Permissions::from_mode(mode));
    let parts = [("", "refuses"), ("member", "refuses"), ("member/snap", "refuses"), ("member/wal", "starts")];
    for (part, verdict) in parts {
        parts.iter().try_for_each(|(other, _)| set_mode(other, 0o700))?;
        set_mode(part, 0o755)?;
        assert_eq!(predict(dir, "3.4.12", verdict).codes("error") == ["dir-mode"], verdict == "refuses");
        predict(dir, "3.4.13", "starts").exits(0);
    }
    Ok(())
}

#[test]
fn early_3_5_panics_over_a_backend_from_the_leader() -> Result<()> {
    if !have_patches() {
        return Ok(());
    }
    // As after a crash between the record of a leader's snapshot and the installing of its backend.
    let fixture = Fixture::whole_log(V3_5)?;
    let dir = &fixture.data_dir;
    let index = etcdfsck_json!("check", dir).target()["log"]["snapshot_index"].as_u64().context("no snapshot")?;
    fs::copy(files::db(dir), dir.join(format!("member/snap/{index:016x}.snap.db")))?;
    Damage::DbRolledBack.apply(dir, 1)?;

    confirm(dir, V3_5_0, "refuses")?.says("3.5.2");
    confirm(dir, V3_5_37, "starts")?.exits(0);
    confirm(dir, V3_6_0, "starts")?.exits(0);
    repair_for(dir, V3_5_0)?;
    assert_eq!(V3_5_0.boot(dir)?.judge(&fixture.served), Verdict::Starts);
    Ok(())
}

#[test]
fn an_interrupted_compaction_takes_the_revision_back() -> Result<()> {
    if !(have(&[V3_4]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    let server = Member::new(V3_4, dir)?.start()?;
    server.client().put("/kept", "v")?;
    server.client().put("/gone", "v")?;
    server.client().delete("/gone")?;
    server.client().compact(4)?;
    server.stop()?;
    edit_bucket(&files::db(dir), bucket::META, |meta| drop(meta.remove(name::FINISHED_COMPACTION)))?;

    for (release, verdict, revision) in
        [(V3_4.into(), "wrong-data", 2), (V3_5_0, "wrong-data", 2), (V3_5_37, "starts", 4)]
    {
        predict(dir, &release.name()?, verdict);
        let copy = scratch.path().join(release.name()?);
        files::sparse_copy(dir, &copy)?;
        assert_eq!(release.start(&copy)?.client().revision()?, revision, "{release:?}");
    }
    repair_for(dir, V3_4)?;
    assert_eq!(Member::new(V3_4, dir)?.start()?.client().revision()?, 4);
    Ok(())
}

#[test]
fn a_lease_with_a_negative_id_is_forgotten() -> Result<()> {
    if !have_patches() {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    let server = Member::new(V3_5, dir)?.start()?;
    server.client().call("lease/grant", &json!({"ID": "-5", "TTL": "3600"}))?;
    server.client().put_leased("/leased", "v", -5)?;
    server.stop()?;
    for (release, is_loaded) in [(V3_5_37, true), (V3_5_0, false)] {
        let warnings = predict(dir, &release.name()?, "starts").exits(0).codes("warning");
        assert_eq!(warnings, if is_loaded { &[][..] } else { &["release-defect"] });
        let server = release.start(dir)?;
        assert_eq!(server.client().leases()?.contains(&-5), is_loaded);
        server.stop()?;
    }
    Ok(())
}

/// It is no package; this follows its source.
#[test]
fn one_release_forgets_what_users_may_do() -> Result<()> {
    let fixture = Fixture::whole_log(V3_4)?;
    predict(&fixture.data_dir, "3.4.20", "starts");
    if !have(&[V3_4]) {
        return Ok(());
    }
    let server = Member::new(V3_4, &fixture.data_dir)?.start()?;
    server.client().add_user("limited", "made-up", "/a", "/b")?;
    server.client().enable_auth()?;
    server.stop()?;
    predict(&fixture.data_dir, "3.4.20", "wrong-data").exits(1).says("3.4.21");
    predict(&fixture.data_dir, "3.4.19", "starts").exits(0);
    predict(&fixture.data_dir, "3.4.21", "starts").exits(0);
    Ok(())
}

/// A member of 3.5 whose snapshot holds what `write` did through the v2 API, and whose log after it does not.
fn with_v2_snapshot(dir: &Path, write: impl FnOnce(&Client) -> Result<()>) -> Result<()> {
    let server = Member::new(V3_5, dir)?.flag("--enable-v2").flag("--snapshot-count=10").start()?;
    server.client().put("/v3", "kept")?;
    write(server.client())?;
    for _ in 0..25 {
        server.client().put("/v3", "kept")?;
    }
    server.stop()
}

#[test]
fn what_v2_auth_leaves_behind_stops_only_early_3_6() -> Result<()> {
    if !(have(&[V3_4]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    for is_emptied in [true, false] {
        let dir = &scratch.path().join(is_emptied.to_string());
        with_v2_snapshot(dir, |client| {
            let steps =
                ["user add root:pw", "auth enable", "-u root:pw auth disable", "user remove root", "role remove guest"];
            for step in &steps[..if is_emptied { 5 } else { 4 }] {
                let mut etcdctl = V3_4.etcdctl()?;
                etcdctl.env("ETCDCTL_API", "2").args(["--no-sync", "--total-timeout=60s", "--endpoints", client.url()]);
                output(etcdctl.args(step.split(' ')))?;
            }
            Ok(())
        })?;
        confirm(dir, V3_6, if is_emptied { "starts" } else { "refuses" })?.exits(i32::from(!is_emptied));
        assert_eq!(confirm(dir, V3_6_0, "refuses")?.codes("error"), ["v2-content"]);
        // Only the role `guest` is a loss.
        etcdfsck!("repair", dir, "--upgrade-to", "3.6.0", "--apply").exits(i32::from(!is_emptied));
    }
    confirm(&scratch.path().join("true"), V3_6_0, "starts").map(drop)
}

#[test]
fn hidden_v2_keys_get_past_3_6_and_are_dropped() -> Result<()> {
    if !have(&[V3_5, V3_6]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    with_v2_snapshot(dir, |client| client.put_v2("/_hidden/key", "made-up"))?;
    assert_eq!(confirm(dir, V3_6, "wrong-data")?.exits(1).codes("error"), ["v2-content"]);
    Ok(())
}
