//! `restore --replay` and `--rev`: any point in time.

use std::fs;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Member, Result, Series, Served, Workload, files, scratch};

use super::restore::{assert_serves, restore};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn every_series_comes_back_as_it_was_before_a_bad_delete() -> Result<()> {
    for series in Series::all_available() {
        let dir = scratch()?;
        let path = |name: &str| dir.path().join(name);
        let original = Member::new(series, path("old"))?;
        let server = original.start()?;
        let (client, mut workload) = (server.client(), Workload::new(series as u64));
        workload.run(client, 40)?;
        client.save_backup(&path("early.db"))?;
        workload.run(client, 20)?;
        workload.compact(client, 5)?;
        workload.run(client, 20)?;
        let lease = client.grant(7200)?;
        let revision = client.put_leased("/last/good", "write", lease)?.to_string();
        let before = Served::read(client)?;
        client.revoke(lease)?;
        client.delete_range([0], [0])?;
        client.put("/after", "the delete")?;
        client.save_backup(&path("late.db"))?;
        server.kill();
        fs::remove_file(files::db(&original.data_dir))?;

        let (old, member) = (original.data_dir.to_str().unwrap(), original.in_dir(path("rolled")));
        restore(&path("early.db"), &member, &["--replay", old, "--rev", &revision]).exits(0);
        assert_serves(member.start()?, &before, true)?;

        let member = original.in_dir(path("rewound"));
        restore(&path("late.db"), &member, &["--rev", "2"]).exits(1).says("compacted");
        restore(&path("late.db"), &member, &["--rev", "99999"]).exits(1).says("ends at revision");
        restore(&path("late.db"), &member, &["--rev", &revision]).exits(0);
        let server = member.start()?;
        assert!(server.client().time_to_live(lease)? > Some(0), "the revoked lease is back");
        assert_serves(server, &before, false)?;
    }
    Ok(())
}

#[test]
fn every_series_rolls_forward_to_the_end_of_its_log() -> Result<()> {
    for series in Series::all_available() {
        let fixture = Fixture::whole_log(series)?;
        let before = files::fingerprint(&fixture.data_dir)?;
        let member = Member::new(series, fixture.beside("rolled"))?;
        restore(&fixture.earlier_backup, &member, &["--replay", fixture.data_dir.to_str().unwrap()]).exits(0);
        assert_eq!(files::fingerprint(&fixture.data_dir)?, before);
        assert_serves(member.start()?, &fixture.served, true)?;
    }
    Ok(())
}

#[test]
fn a_purged_log_serves_if_it_reaches_back_to_the_backup() -> Result<()> {
    for series in Series::ALL {
        let fixture = Fixture::purged_log(series)?;
        let wal = fixture.data_dir.join("member/wal");
        let run = etcdfsck_json!("restore", fixture.backup, "--replay", wal, "--out", fixture.beside("new")).exits(0);
        assert_eq!(run.json()["revision"], fixture.served.revision);
    }
    Ok(())
}

#[test]
fn a_gap_between_backup_and_log_is_refused() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let dir = scratch()?;
    let (backup, out) = (dir.path().join("backup.db"), dir.path().join("new"));
    let member = Member::new(Series::V3_5, dir.path().join("old"))?;
    let server = member.start()?;
    server.client().put("a", "1")?;
    server.client().save_backup(&backup)?;
    server.client().fill_segment()?;
    server.client().put("b", "2")?;
    server.stop()?;
    fs::remove_file(&files::segments(&member.data_dir)?[0])?;
    etcdfsck!("restore", backup, "--replay", member.data_dir, "--out", out)
        .exits(1)
        .says("gap between the backup and the WAL");
    assert!(!out.exists());
    Ok(())
}

#[test]
fn damage_in_the_log_must_be_accepted_by_naming_the_revision() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (segment, out) = (files::segments(&fixture.data_dir)?.remove(0), fixture.beside("new"));
    files::overwrite(&segment, files::read_written(&segment)?.len() as u64 * 9 / 10, &[0x55; 600])?;
    let refusal =
        etcdfsck_json!("restore", fixture.earlier_backup, "--replay", fixture.data_dir, "--out", out).exits(1).json();
    let advice = refusal["safe_steps"][0].as_str().unwrap();
    let revision = advice.trim_end_matches('.').rsplit(' ').next().unwrap();
    assert!(revision.parse::<i64>()? < fixture.served.revision && !out.exists());
    etcdfsck!("restore", fixture.earlier_backup, "--replay", fixture.data_dir, "--out", out, "--rev", revision)
        .exits(0);
    Ok(())
}

/// With the backend gone, nothing but the log's own shape shows that it went further.
#[test]
fn a_log_that_has_lost_its_end_is_not_replayed_as_if_whole() -> Result<()> {
    for is_cut in [true, false] {
        let fixture = Fixture::whole_log(Series::V3_5)?;
        let (segment, out) = (files::segments(&fixture.data_dir)?.remove(0), fixture.beside("new"));
        fs::remove_dir_all(fixture.data_dir.join("member/snap"))?;
        let written = files::read_written(&segment)?;
        let mut boundary = 0;
        while boundary < written.len() * 8 / 10 {
            let length = u64::from_le_bytes(written[boundary..][..8].try_into()?) as u32;
            boundary += 8 + (length as usize).next_multiple_of(8);
        }
        if is_cut {
            files::truncate(&segment, boundary as u64)?;
        } else {
            files::overwrite(&segment, boundary as u64 + 8, &vec![0x55; written.len() - boundary])?;
        }
        let (backup, old) = (&fixture.earlier_backup, fixture.data_dir.join("member/wal"));
        let refusal = etcdfsck_json!("restore", backup, "--replay", old, "--out", out).exits(1).json();
        let revision = refusal["safe_steps"][0].as_str().unwrap().trim_end_matches('.').rsplit(' ').next().unwrap();
        assert!(revision.parse::<i64>()? < fixture.served.revision && !out.exists());
        etcdfsck!("restore", backup, "--replay", old, "--out", out, "--rev", revision).exits(0);
    }
    Ok(())
}

#[test]
fn a_log_of_another_history_is_refused_even_with_the_same_ids() -> Result<()> {
    for series in [Series::V3_4, Series::V3_6].into_iter().filter(|series| series.available()) {
        let dir = scratch()?;
        let path = |name: &str| dir.path().join(name);
        let member = Member::new(series, path("first"))?;
        let live = |member: &Member, value: &str, writes: usize| {
            let server = member.start()?;
            (0..writes).try_for_each(|key| server.client().put(format!("/{key}"), value).map(drop))?;
            server.client().save_backup(&member.data_dir.with_extension("db"))?;
            server.stop()?;
            Result::<()>::Ok(fs::remove_file(files::db(&member.data_dir))?)
        };
        live(&member, "first", 12)?;
        live(&member.in_dir(path("twin")), "twin", 20)?;
        member.in_dir(path("restored")).restore(&path("first.db"), &[])?;
        live(&member.in_dir(path("restored")), "restored", 20)?;
        live(&Member::new(series, path("stranger"))?, "first", 20)?;
        for old in ["twin", "restored", "stranger"] {
            etcdfsck!("restore", path("first.db"), "--replay", path(old), "--out", path("new"))
                .exits(1)
                .says("have different histories");
        }
        assert!(!path("new").exists());
    }
    Ok(())
}

#[test]
fn a_change_outside_the_log_is_not_replayed_over() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, backup, out) = (&fixture.data_dir, fixture.beside("stopped.db"), fixture.beside("new"));
    etcdfsck!("backup", data, "--out", backup).exits(0);
    etcdfsck!("repair", data, "--bump-revision", "1000", "--apply").exits(0);
    let server = Member::new(Series::V3_5, data)?.start()?;
    server.client().put("/later", "write")?;
    server.stop()?;
    etcdfsck!("restore", backup, "--replay", data, "--out", out).exits(1).says("outside its WAL");
    Ok(())
}
