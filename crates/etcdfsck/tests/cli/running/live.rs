//! `--live` finds real damage, changes nothing, and serves the commands that look at the log.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::damage::{survey_backend, survey_log};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Member, Result, Series, Served, Server, files, output, scratch, wait_until};
use tempfile::TempDir;

use super::{Secured, current_series, flip_value, text};
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_6;

/// Its files have come to rest.
fn idle_member() -> Result<(TempDir, Server)> {
    let root = scratch()?;
    let server = Member::new(SERIES, root.path().join("data"))?.start()?;
    for number in 0..60 {
        server.client().put(format!("/app/{number:02}"), format!("value number {number} ").repeat(20))?;
    }
    server.client().delete("/app/07")?;
    let (db, applied) = (files::db(&server.member().data_dir), server.client().status()?.commit_index);
    wait_until("all is on disk", || Ok(survey_backend(&db).is_ok_and(|it| it.consistent_index >= applied)))?;
    Ok((root, server))
}

#[test]
fn a_flipped_bit_is_found_if_its_write_is_in_the_log() -> Result<()> {
    for series in current_series() {
        let secured = Secured::start(series, 1, &[])?;
        let (dir, client) = (secured.dir(0), secured.cluster.client(0));
        client.put_all((0..100).map(|number| (format!("/app/{number:02}"), "a value ".repeat(30))))?;
        let sound = etcdfsck_json!("check", dir, "--live").exits(0).target();
        assert!(sound["backend"]["keys"].as_u64() >= Some(100) && sound["coverage"]["unverified"] == 0, "{sound}");
        flip_value(client, &dir, "/app/05")?;
        client.put("/app/later", "etcd goes on")?;
        let run = etcdfsck_json!("check", dir, "--live").exits(1);
        assert!(
            run.findings()[0]["evidence"]["keys"][0]["key"] == "/app/05" && run.target()["restart"] == "wrong-data",
            "{run}"
        );
        // No script may be led to repair a running member.
        assert_eq!(run.json()["next"], serde_json::json!([]));
        etcdfsck!("check", dir, "--live")
            .says("Stop this member first")
            .says(&format!("etcdfsck repair {}\n", text(&dir)));
    }
    Ok(())
}

#[test]
fn damage_to_the_log_is_not_taken_for_a_write_in_progress() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let (_root, server) = idle_member()?;
    let dir = &server.member().data_dir;
    let (segment, records) = (&files::segments(dir)?[0], survey_log(dir)?);
    let entries = Vec::from_iter(records.iter().filter(|record| record.entry.is_some()));
    let (middle, last) = (entries[entries.len() / 2].frame.start, entries[entries.len() - 1].frame.start);
    let end = files::read_written(segment)?.len() as u64;
    for (offset, bytes, code) in [
        (middle + 60, vec![0x55], "wal-checksum"),
        (middle, vec![0; 512], "wal-unreadable"),
        (last + 24, vec![0x55], "wal-checksum"),
        (middle, vec![0; (end - middle) as usize], "wal-entries-lost"),
    ] {
        let before = files::read_range(segment, offset, bytes.len() as u64)?;
        files::overwrite(segment, offset, &bytes)?;
        let run = etcdfsck_json!("check", dir, "--live").exits(1);
        assert_eq!(run.codes("error")[0], code, "{run}");
        files::overwrite(segment, offset, &before)?;
    }
    etcdfsck!("check", dir, "--live", "--fail-on", "warning").exits(0);
    Ok(())
}

#[test]
fn a_stopped_member_gets_the_same_diagnosis_with_the_flag_as_without() -> Result<()> {
    for damage in Damage::all() {
        let fixture = Fixture::whole_log(SERIES)?;
        if damage.apply(&fixture.data_dir, 3).is_ok() {
            let usual = etcdfsck_json!("check", fixture.data_dir).json();
            assert_eq!(etcdfsck_json!("check", fixture.data_dir, "--live").json(), usual, "{damage:?}");
        }
    }
    Ok(())
}

#[test]
fn it_takes_no_lock_changes_nothing_and_is_never_assumed() -> Result<()> {
    if !SERIES.available() || !crate::safety::tool_works(Command::new("strace").args(["-o", "/dev/null", "true"])) {
        return Ok(());
    }
    let (root, server) = idle_member()?;
    let dir = &server.member().data_dir;
    server.pause()?;
    let (before, trace) = (files::strict_fingerprint(dir)?, root.path().join("trace"));
    let mut traced = Command::new("strace");
    traced.args(["-f", "-y", "-e", "trace=flock,fcntl", "-o"]).arg(&trace).arg(env!("CARGO_BIN_EXE_etcdfsck"));
    output(traced.arg("check").arg(dir).arg("--live"))?;
    let calls = fs::read_to_string(trace)?;
    assert!(calls.contains("F_GETLK") && !calls.contains("flock(") && !calls.contains("SETLK"), "{calls}");
    assert_eq!(files::strict_fingerprint(dir)?, before);
    server.resume()?;

    for command in ["check", "wal", "undelete", "space"] {
        assert_eq!(etcdfsck_json!(command, dir).exits(2).says("--live").json()["error"]["code"], "in-use");
    }
    etcdfsck!("repair", dir, "--live", "--apply").exits(2).says("stop it first");
    Ok(())
}

#[test]
fn the_log_of_a_running_member_can_be_looked_at_and_replayed() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let (root, server) = idle_member()?;
    let (dir, client) = (&server.member().data_dir, server.client());
    let (backup, restored) = (root.path().join("backup.db"), root.path().join("restored"));
    client.save_backup(&backup)?;
    client.put("/app/01", "rewritten")?;
    client.compact(client.revision()?)?;

    etcdfsck!("wal", dir, "--live").exits(0).says("/app/07");
    etcdfsck!("wal", dir.join("member/wal"), "--live").exits(0).says("/app/07");
    etcdfsck!("undelete", dir, "--live").exits(0).says("/app/07");
    etcdfsck!("history", dir, "/app/01", "--live", "--decode").exits(0).says("value number 1").says("rewritten");
    assert!(etcdfsck_json!("space", dir, "--live").exits(0).json()["parts"]["log"].as_u64() >= Some(64_000_000));
    etcdfsck!("check", dir, "--live", "--etcd-version", "3.5").exits(1).says("version-too-old");

    etcdfsck!("get", backup, "/app/01", "--replay", dir, "--live").exits(0).says("rewritten");
    etcdfsck!("diff", backup, dir, "--live").exits(0);
    etcdfsck!("bundle", dir, "--live", "--out", root.path().join("bug.tar.zst")).exits(0);
    etcdfsck!("restore", backup, "--replay", dir, "--out", restored).exits(2).says("--live");
    etcdfsck!("restore", backup, "--replay", dir, "--live", "--out", restored).exits(0);
    let copy = Member::new(SERIES, restored)?.start()?;
    assert_eq!(Served::read(copy.client())?.keys, Served::read(client)?.keys);
    copy.client().probe_write()
}
