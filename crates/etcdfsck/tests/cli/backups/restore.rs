//! `restore` from one backup, judged by real servers and by upstream's own restore.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Cluster, Member, Result, Series, Served, Server, files};

use super::pack;
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

/// Makes `member`'s data directory, with the flags that it will start with.
pub fn restore(backup: &Path, member: &Member, flags: &[&str]) -> Run {
    let mut command = command();
    command.arg("restore").arg(backup).arg("--out").arg(&member.data_dir);
    command.args(["--name", &member.name, "--initial-advertise-peer-urls", &member.peer_url]);
    command.args(member.initial_cluster.iter().map(|members| format!("--initial-cluster={members}")));
    Run::of(command.args(flags))
}

/// Keys, revision and HashKV; with `records` also leases, users and alarms. Then it must take a write.
pub fn assert_serves(server: Server, expected: &Served, records: bool) -> Result<()> {
    let mut served = Served::read(server.client())?;
    if !records {
        served = Served { revision: served.revision, keys: served.keys, hash_kv: served.hash_kv, ..expected.clone() };
    }
    assert_eq!(served.differences(expected), Vec::<String>::new(), "on {}", server.member().series);
    server.client().probe_write()
}

#[test]
fn every_series_starts_alone_on_a_restored_directory() -> Result<()> {
    for series in Series::all_available() {
        let fixture = Fixture::whole_log(series)?;
        let member = Member::new(series, fixture.beside("restored"))?;
        fs::write(fixture.beside("backup.gz"), pack::gzip(&fs::read(&fixture.backup)?))?;
        restore(&fixture.beside("backup.gz"), &member, &[]).exits(0);
        etcdfsck!("check", member.data_dir, "--fail-on", "warning").exits(0);
        assert_serves(member.start()?, &fixture.served, true)?;
        member.start()?.client().probe_write()?;
    }
    Ok(())
}

#[test]
fn every_series_starts_as_three_members_with_upstreams_ids() -> Result<()> {
    for series in Series::all_available() {
        let fixture = Fixture::purged_log(series)?;
        let mut cluster = Cluster::new(series, &fixture.beside("cluster"), 3, &[])?;
        let token = "--initial-cluster-token=after-the-fire";
        for member in &cluster.members {
            restore(&fixture.backup, member, &[token]).exits(0);
        }
        let upstream = cluster.members[1].in_dir(fixture.beside("upstream"));
        upstream.restore(&fixture.backup, &[token])?;
        let ids = etcdfsck_json!("check", upstream.data_dir).target()["member"].take();

        cluster.start_all()?;
        let status = cluster.client(1).status()?;
        assert_eq!(
            [&ids["id"], &ids["cluster_id"]],
            [&format!("{:x}", status.member_id), &format!("{:x}", status.cluster_id)]
        );
        for index in 0..3 {
            assert_eq!(
                Served::read(cluster.client(index))?.differences(&fixture.served),
                Vec::<String>::new(),
                "{series}"
            );
        }
        assert_eq!(cluster.client(0).members()?.len(), 3);
        cluster.client(2).probe_write()?;
    }
    Ok(())
}

#[test]
fn a_bump_gives_what_upstreams_gives() -> Result<()> {
    for series in Series::all_available().filter(|series| *series >= Series::V3_5) {
        let fixture = Fixture::whole_log(series)?;
        let flags = ["--bump-revision=1000", "--mark-compacted"];
        let ours = Member::new(series, fixture.beside("ours"))?;
        let theirs = ours.in_dir(fixture.beside("theirs"));
        restore(&fixture.backup, &ours, &flags[..1]).exits(2);
        restore(&fixture.backup, &ours, &flags).exits(0);
        theirs.restore(&fixture.backup, &flags)?;
        let expected = Served::read(theirs.start()?.client())?;
        assert_eq!(expected.revision, fixture.served.revision + 1000);
        assert_serves(ours.start()?, &expected, true)?;
    }
    Ok(())
}

#[test]
fn the_log_can_go_to_a_directory_of_its_own() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let wal_dir = format!("--wal-dir={}", fixture.beside("disk/wal").display());
    let member = Member::new(Series::V3_6, fixture.beside("restored"))?.flag(&wal_dir);
    restore(&fixture.backup, &member.in_dir(&fixture.data_dir), &[&wal_dir]).exits(2).says("already exists");
    assert!(!fixture.beside("disk").exists());
    restore(&fixture.backup, &member, &[&wal_dir]).exits(0);
    assert_serves(member.start()?, &fixture.served, true)
}

#[test]
fn a_failed_restore_leaves_nothing() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let whole = fs::read(&fixture.backup)?;
    let (bad, out) = (fixture.beside("bad.db"), fixture.beside("new/data"));
    let mut wrong_digest = whole.clone();
    *wrong_digest.last_mut().unwrap() ^= 1;
    let packed = pack::gzip(&whole);
    for (bytes, complaint, passes_unhashed) in [
        (&wrong_digest[..], "backup-checksum", true),
        (&whole[..whole.len() - 32], "--skip-hash-check", true),
        (&whole[..3 * 4096], "damaged", false),
        (&packed[..packed.len() - 1], "container-truncated", false),
    ] {
        fs::write(&bad, bytes)?;
        let refusal = etcdfsck_json!("restore", bad, "--out", out).exits(1).says(complaint).json();
        assert!(refusal["refusal"] == "unrepairable" && refusal["applied"] == false && !fixture.beside("new").exists());
        etcdfsck!("restore", bad, "--data-dir", out, "--skip-hash-check=true").exits(if passes_unhashed {
            0
        } else {
            1
        });
        assert_eq!(fs::remove_dir_all(fixture.beside("new")).is_ok(), passes_unhashed);
    }
    let before = files::fingerprint(&fixture.data_dir)?;
    etcdfsck!("restore", fixture.backup, "--out", fixture.data_dir).exits(2).says("already exists");
    etcdfsck!("restore", fixture.backup, "--out", out, "--initial-cluster", "a=http://a:1").exits(2).says("--name");
    assert!(files::fingerprint(&fixture.data_dir)? == before && !out.exists());
    Ok(())
}
