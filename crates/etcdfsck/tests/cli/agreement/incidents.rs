//! States from public bug reports; `testdata/README.md` says what each is.

use etcdfsck_testkit::{Member, Result, Series, Served};
use serde_json::json;

use crate::codes::inputs::incident;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_member_that_was_removed_while_down_is_told_so() -> Result<()> {
    let root = incident("removed-while-down")?;
    let [first, second, removed] = ["m0", "m1", "m2"].map(|name| root.path().join(name));
    let run = etcdfsck_json!("compare", removed, first, second).exits(1);
    assert_eq!(run.codes("error"), ["member-unknown"]);
    assert_eq!(
        (&run.target()["findings"][0]["code"], &run.target()["restart"]),
        (&json!("member-unknown"), &json!("refuses"))
    );
    assert_ne!(run.json()["best"], json!(removed));
    assert_eq!(etcdfsck_json!("check", removed, "--from", first).exits(1).codes("error"), ["member-unknown"]);
    assert_eq!(etcdfsck_json!("repair", removed, "--from", first).exits(1).json()["refusal"], "unrepairable");
    Ok(())
}

#[test]
fn a_voter_without_its_first_segment_is_repaired_from_its_backend() -> Result<()> {
    let root = incident("first-segment-gone")?;
    let dir = root.path().join("m0");
    let check = etcdfsck_json!("check", dir).exits(1).says("0000000000000000-0000000000000000.wal");
    assert_eq!(check.codes("error"), ["wal-segment-missing"]);
    assert_eq!(etcdfsck_json!("repair", dir, "--apply").exits(0).json()["losses"], json!([]));
    let (before, after) = (check.target(), etcdfsck_json!("check", dir).exits(0).target());
    assert_eq!((&after["backend"]["keys"], &after["member"]), (&json!(95), &before["member"]));
    assert_eq!(
        (&after["log"]["term"], &after["log"]["last_index"]),
        (&before["log"]["term"], &before["log"]["last_index"])
    );
    Ok(())
}

#[test]
fn solo_takes_a_removed_member_back_under_its_own_name_and_url() -> Result<()> {
    let root = incident("removed-then-forced")?;
    let dir = root.path().join("m1");
    etcdfsck!("member", "solo", dir, "--apply").exits(0);
    let members = etcdfsck_json!("member", "list", dir).exits(0).json()["members"].take();
    assert_eq!((&members[0]["name"], &members[0]["peer_urls"]), (&json!("m1"), &json!(["http://127.0.0.1:21033"])));
    if Series::V3_6.available() {
        let server = Member::new(Series::V3_6, &dir)?.start()?;
        server.client().probe_write()?;
        assert_eq!(server.client().members()?[0].peer_urls, ["http://127.0.0.1:21033"]);
    }
    Ok(())
}

#[test]
fn a_backup_whose_checksum_was_never_written_can_be_restored() -> Result<()> {
    let root = incident("backup-zero-trailer")?;
    let (backup, out) = (root.path().join("z32.db"), root.path().join("restored"));
    etcdfsck!("check", backup).exits(1).says("all zeros").says("is intact").says("restore --skip-hash-check");
    etcdfsck!("restore", backup, "--out", out).exits(1).says("--skip-hash-check");
    assert_eq!(etcdfsck_json!("restore", backup, "--out", out, "--skip-hash-check").exits(0).json()["keys"], 300);
    Ok(())
}

#[test]
fn a_write_that_etcd_cut_from_its_log_is_no_wrong_data_and_no_loss() -> Result<()> {
    let root = incident("log-cut-by-etcd")?;
    let dir = root.path().join("a");
    let check = etcdfsck_json!("check", dir).exits(1);
    assert_eq!(
        (check.codes("error"), check.target()["restart"].take()),
        (vec!["wal-entries-cut".into()], json!("starts"))
    );
    assert_eq!(
        check.findings()[0]["evidence"],
        json!({"raft_index": 10, "revision": 7, "keys": [{"key": "zeros-here"}]})
    );
    assert_eq!(etcdfsck_json!("repair", dir, "--apply").exits(0).json()["losses"], json!([]));
    etcdfsck!("check", dir).exits(0);
    if Series::V3_5.available() {
        let server = Member::new(Series::V3_5, &dir)?.start()?;
        let served = Served::read(server.client())?;
        assert_eq!((served.revision, served.key("zeros-here").map(|row| row.value.len())), (7, Some(1024)));
        server.client().probe_write()?;
    }
    Ok(())
}
