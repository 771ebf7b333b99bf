//! The harness must be right before anything that it judges can be.

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Boot, Cluster, Member, Result, Series, Served, Workload, files, scratch};

#[test]
fn each_series_serves_its_fixture_and_refuses_a_broken_backend() -> Result<()> {
    for series in Series::all_available() {
        let fixture = Fixture::purged_log(series)?;
        let member = Member::new(series, &fixture.data_dir)?;
        let server = member.start()?;
        assert_eq!(Served::read(server.client())?.differences(&fixture.served), [""; 0], "{series}");
        Workload::new(1).run_under_auth(server.client(), 20)?;
        server.client().probe_write()?;
        assert_ne!(Served::read(server.client())?.differences(&fixture.served), [""; 0], "{series}");
        server.stop()?;

        files::overwrite(&files::db(&fixture.data_dir), 0, &[0; 8192])?;
        let Boot::Refuses(refusal) = member.boot()? else { panic!("{series} starts without meta pages") };
        assert!(refusal.line.contains("invalid database"), "{series}: {}", refusal.line);
    }
    Ok(())
}

#[test]
fn a_cluster_takes_a_learner_and_outlives_its_leader() -> Result<()> {
    if !Series::V3_7.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_7, root.path(), 2, &[])?;
    cluster.start_all()?;
    let learner = cluster.add(true)?;
    let first = cluster.leader()?;
    cluster.client(first).promote_member(cluster.client(learner).status()?.member_id)?;
    cluster.client(first).put("/before", "kill")?;
    cluster.settle()?;
    cluster.kill(first);
    assert!(cluster.client(cluster.leader()?).get("/before")?.is_some());
    cluster.stop_all()
}

#[test]
fn fingerprints_tell_a_copy_from_a_change() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let copy = fixture.beside("copy");
    files::sparse_copy(&fixture.data_dir, &copy)?;
    assert_eq!(files::fingerprint(&copy)?, files::fingerprint(&fixture.data_dir)?);
    assert_ne!(files::strict_fingerprint(&copy)?, files::strict_fingerprint(&fixture.data_dir)?);
    files::flip_bit(&files::segments(&copy)?[0], 63_000_000, 0)?;
    assert_ne!(files::fingerprint(&copy)?, files::fingerprint(&fixture.data_dir)?);
    Ok(())
}
