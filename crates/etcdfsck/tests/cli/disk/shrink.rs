use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{
    Alarm, Client, Cluster, Damage, Member, Result, Series, Served, Workload, files, programs, scratch, wait_until,
};

use crate::{etcdfsck, etcdfsck_json};

const QUOTA: &str = "--quota-backend-bytes=2097152";

/// Rewrites a few keys until etcd raises NOSPACE, then sends more writes, which it logs and refuses.
fn fill(client: &Client) -> Result<()> {
    let mut round = 0;
    wait_until("the backend is over its quota", || {
        round += 1;
        let _ = client.put_all((0..20).map(|key| (format!("/churn/{key}"), format!("{round}").repeat(5000))));
        Ok(!client.alarms()?.is_empty())
    })?;
    assert!(client.put("/refused", "x").is_err() && client.grant(1000).is_err());
    Ok(())
}

#[test]
fn a_member_out_of_space_takes_writes_again_and_is_no_larger_than_etcd_makes_it() -> Result<()> {
    for series in Series::all_available() {
        let root = scratch()?;
        let (data, twin) = (root.path().join("data"), root.path().join("twin"));
        let member = Member::new(series, &data)?.flag(QUOTA).flag("--snapshot-count=50");
        let server = member.start()?;
        Workload::new(5).run(server.client(), 100)?;
        let lease = server.client().grant(100_000)?;
        server.client().put_leased("/leased", "x", lease)?;
        fill(server.client())?;
        let full = Served::read(server.client())?;
        // Half are killed, which leaves entries for `shrink` to apply.
        if (series as usize).is_multiple_of(2) {
            server.kill()
        } else {
            server.stop()?
        }
        files::sparse_copy(&data, &twin)?;

        let done = etcdfsck_json!("shrink", data, QUOTA, "--apply").exits(0).json();
        assert!(
            done["shrink"]["clears_nospace"] == true && done["shrink"]["compact_revision"] == full.revision,
            "{done}"
        );
        let ours = files::db(&data).metadata()?.len();
        assert_eq!(done["shrink"]["size_after"], ours);
        programs::bbolt_check(&files::db(&data))?;
        assert_eq!(etcdfsck_json!("shrink", data, "--apply").exits(0).json()["applied"], false);

        let server = member.in_dir(&twin).start()?;
        server.client().compact(full.revision)?;
        server.client().defragment()?;
        server.client().set_alarm(Alarm::NoSpace, false)?;
        let by_etcd = Served::read(server.client())?;
        server.stop()?;
        // Its pages, without the room that etcd reserves behind them.
        let theirs = etcdfsck_json!("space", twin).exits(0).json()["backend_size"].as_u64().unwrap();
        println!("etcd {series}: {} bytes become {ours}; by etcd {theirs}", done["shrink"]["size_before"]);
        assert!(ours <= theirs && theirs <= files::db(&twin).metadata()?.len());

        let server = member.start()?;
        let shrunk = Served::read(server.client())?;
        assert_eq!(shrunk.differences(&by_etcd), [""; 0], "{series}");
        assert!(shrunk.keys == full.keys && shrunk.leases == full.leases && shrunk.alarms.is_empty());
        server.client().put("/after", "x")?;
        server.client().revoke(lease)?;
        server.stop()?;
        etcdfsck!("check", data).exits(0);
        let server = member.start()?;
        assert!(server.client().get("/after")?.is_some() && server.client().get("/leased")?.is_none());
    }
    Ok(())
}

#[test]
fn rev_keeps_later_history_and_corrupt_stays_raised() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, revision) = (&fixture.data_dir, fixture.served.revision - 10);
    let member = Member::new(fixture.series, data)?;
    let server = member.start()?;
    let then = server.client().keys_at(revision)?;
    server.client().set_alarm(Alarm::NoSpace, true)?;
    server.client().set_alarm(Alarm::Corrupt, true)?;
    server.stop()?;

    etcdfsck!("shrink", data, "--rev", (revision + 11).to_string(), "--apply")
        .exits(2)
        .says("higher than the current revision");
    etcdfsck!("shrink", data, "--rev", revision.to_string(), "--apply")
        .exits(0)
        .says("CORRUPT alarm stays")
        .says("No space is freed on the undo record's disk");
    let server = member.start()?;
    assert_eq!(Vec::from_iter(server.client().alarms()?.into_iter().map(|(_, alarm)| alarm)), [Alarm::Corrupt]);
    assert_eq!(server.client().keys_at(revision)?, then);
    assert!(server.client().keys_at(revision - 1).is_err());
    Ok(())
}

#[test]
fn a_damaged_member_is_refused() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_6)?;
    Damage::DbFlipValue.apply(&fixture.data_dir, 1)?;
    let before = files::strict_fingerprint(&fixture.beside(""))?;
    etcdfsck!("shrink", fixture.data_dir, "--apply", "--accept-loss").exits(1).says("etcdfsck repair");
    assert_eq!(files::strict_fingerprint(&fixture.beside(""))?, before);
    Ok(())
}

#[test]
fn one_of_several_is_only_defragmented_and_stays_equal_to_its_peers() -> Result<()> {
    for series in [Series::V3_4, Series::V3_7].into_iter().filter(|series| series.available()) {
        let root = scratch()?;
        let mut cluster = Cluster::new(series, root.path(), 3, &[])?;
        cluster.start_all()?;
        let client = cluster.client(0);
        for round in 0..5 {
            client.put_all((0..20).map(|key| (format!("/churn/{key}"), format!("{round}").repeat(5000))))?;
        }
        client.compact(client.revision()? - 1)?;
        client.set_alarm(Alarm::NoSpace, true)?;
        cluster.settle()?;
        cluster.stop(2)?;
        let data = cluster.members[2].data_dir.clone();
        let log = files::fingerprint(&data.join("member/wal"))?;

        let refused = etcdfsck_json!("shrink", data, "--rev", "6", "--apply").exits(1).says("etcdctl compact 6");
        assert_eq!(refused.json()["refusal"], "unsafe-for-cluster");
        let done = etcdfsck_json!("shrink", data, "--apply").exits(0).says("etcdctl alarm disarm").json();
        assert!(
            done["applied"] == true && done["shrink"]["size_after"].as_u64() < done["shrink"]["size_before"].as_u64()
        );
        assert_eq!(files::fingerprint(&data.join("member/wal"))?, log);

        cluster.start_all()?;
        cluster.settle()?;
        assert_eq!(Served::read(cluster.client(2))?.differences(&Served::read(cluster.client(0))?), [""; 0]);
        assert_eq!(cluster.client(2).alarms()?.len(), 1);
        cluster.stop(2)?;
        assert_eq!(
            etcdfsck_json!("undo", data, "--apply", "--accept-loss").exits(1).json()["refusal"],
            "unsafe-for-cluster"
        );
    }
    Ok(())
}
