//! When `undo` goes ahead, asks and refuses. `shrink` stands for any write.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Cluster, Member, Result, Series, Served, Workload, files, scratch};

use super::undo_dir;
use crate::{etcdfsck, etcdfsck_json};

fn shrink(data: &Path) -> PathBuf {
    etcdfsck_json!("shrink", data, "--apply").exits(0).json()["undo"].as_str().expect("a record").into()
}

#[test]
fn writes_are_undone_newest_first_also_after_a_move() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    fs::write(data.join("member/snap/db.tmp.1"), "")?;
    let original = files::fingerprint(data)?;
    etcdfsck!("prune", data, "--apply").exits(0);
    let pruned = files::fingerprint(data)?;
    shrink(data);

    let moved = fixture.beside("moved");
    fs::rename(data, &moved)?;
    fs::rename(undo_dir(data), undo_dir(&moved))?;
    let untouched = files::strict_fingerprint(&fixture.beside(""))?;
    assert_eq!(etcdfsck_json!("undo", moved).exits(0).json()["applied"], false);
    assert_eq!(files::strict_fingerprint(&fixture.beside(""))?, untouched);

    for expected in [&pruned, &original, &original] {
        etcdfsck!("undo", moved, "--apply").exits(0);
        assert_eq!(&files::fingerprint(&moved)?, expected);
    }
    assert!(!undo_dir(&moved).exists() && !data.exists());
    Ok(())
}

#[test]
fn a_damaged_or_newer_record_is_not_used() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    let record = shrink(data);
    let shrunk = files::fingerprint(data)?;
    for file in ["record", "old/member/snap/db"] {
        files::flip_bit(&record.join(file), 200, 0)?;
        assert_eq!(etcdfsck_json!("undo", data, "--apply", "--accept-loss").exits(1).json()["refusal"], "unrepairable");
        files::flip_bit(&record.join(file), 200, 0)?;
    }
    files::overwrite(&record.join("record"), 0, b"etcdfsck-undo 2")?;
    etcdfsck!("undo", data, "--apply").exits(2).says("format 2");
    assert_eq!(files::fingerprint(data)?, shrunk);
    Ok(())
}

#[test]
fn once_a_sole_voter_has_run_undo_needs_consent_and_can_itself_be_undone() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    let original = files::fingerprint(data)?;
    shrink(data);
    let member = Member::new(fixture.series, data)?.flag("--snapshot-count=5");
    let server = member.start()?;
    Workload::new(2).run(server.client(), 20)?;
    server.stop()?;
    let written = files::fingerprint(data)?;

    assert_eq!(etcdfsck_json!("undo", data, "--apply").exits(1).json()["refusal"], "needs-accept-loss");
    assert_eq!(files::fingerprint(data)?, written);
    etcdfsck!("undo", data, "--apply", "--accept-loss").exits(0);
    assert_eq!(files::fingerprint(data)?, original);

    let copy = fixture.beside("copy");
    files::sparse_copy(data, &copy)?;
    assert_eq!(Served::read(member.in_dir(copy).start()?.client())?.differences(&fixture.served), [""; 0]);
    etcdfsck!("undo", data, "--apply").exits(0);
    assert_eq!(files::fingerprint(data)?, written);
    Ok(())
}

#[test]
fn once_one_of_several_voters_has_run_undo_is_always_refused() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_5, root.path(), 1, &[])?;
    cluster.start_all()?;
    Workload::new(3).run(cluster.client(0), 30)?;
    cluster.stop_all()?;
    // It is alone at the write, and is joined afterwards.
    let data = cluster.members[0].data_dir.clone();
    shrink(&data);
    cluster.start_all()?;
    cluster.add(false)?;
    cluster.client(1).probe_write()?;
    cluster.stop_all()?;

    let before = files::fingerprint(&data)?;
    let refused = etcdfsck_json!("undo", data, "--apply", "--accept-loss").exits(1);
    assert_eq!(refused.json()["refusal"], "unsafe-for-cluster");
    assert_eq!(files::fingerprint(&data)?, before);
    Ok(())
}

#[test]
fn hosts_with_the_same_paths_can_share_an_undo_directory() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, shared, away) = (&fixture.data_dir, fixture.beside("shared"), fixture.beside("away"));
    let bump = || etcdfsck!("repair", data, "--bump-revision", "9", "--apply", "--undo-dir", shared).exits(0);
    let before = files::fingerprint(data)?;
    bump();
    fs::rename(data, &away)?;
    etcdfsck!("restore", fixture.backup, "--out", data, "--initial-cluster-token", "other").exits(0);
    bump();
    fs::remove_dir_all(data)?;
    fs::rename(away, data)?;
    etcdfsck!("undo", data, "--apply", "--undo-dir", shared).exits(0);
    assert_eq!(files::fingerprint(data)?, before);
    Ok(())
}
