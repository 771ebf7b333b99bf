//! Where a start gets its members from, and what it does with the changes that it replays.

use std::fs;
use std::path::Path;

use etcdfsck_format::schema::bucket;
use etcdfsck_testkit::Series::{V3_4, V3_5, V3_6, V3_7};
use etcdfsck_testkit::damage::{edit_bucket, survey_log};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Cluster, Member, Port, Result, Series, Verdict, files, for_each_case, scratch, wait_until};
use serde_json::json;

use super::defects::repair_for;
use super::{Release, V3_5_0, V3_5_37, V3_6_0, confirm, have, have_patches, predict};
use crate::codes::inputs::incident;
use crate::{etcdfsck, etcdfsck_json};

const PATIENT: &[&str] = &["--heartbeat-interval=20", "--election-timeout=400"];

/// A learner comes and goes, and the log after the snapshot has its removal.
#[derive(Debug)]
struct Visit {
    is_in_snapshot: bool,
    is_updated: bool,
    on_3_5_0: &'static str,
    on_3_6_0: &'static str,
}

#[test]
fn first_releases_cannot_replay_changes_of_a_removed_member() -> Result<()> {
    if !have_patches() {
        return Ok(());
    }
    let visits = [
        Visit { is_in_snapshot: false, is_updated: true, on_3_5_0: "starts", on_3_6_0: "refuses" },
        Visit { is_in_snapshot: true, is_updated: false, on_3_5_0: "refuses", on_3_6_0: "starts" },
        Visit { is_in_snapshot: true, is_updated: true, on_3_5_0: "refuses", on_3_6_0: "refuses" },
    ];
    for_each_case(&visits, |visit| {
        let (scratch, ports) = (scratch()?, [Port::reserve()?, Port::reserve()?]);
        let dir = &scratch.path().join("data");
        let member = Member::new(V3_5, dir)?;
        let server = member.clone().flag("--snapshot-count=10").start()?;
        let id = server.client().add_member(&ports[0].url(), true)?;
        for _ in 0..if visit.is_in_snapshot { 15 } else { 0 } {
            server.client().put("/kept", "v")?;
        }
        server.stop()?;
        let server = member.start()?;
        if visit.is_updated {
            server
                .client()
                .call("cluster/member/update", &json!({"ID": id.to_string(), "peerURLs": [ports[1].url()]}))?;
        }
        server.client().remove_member(id)?;
        server.client().put("/kept", "v")?;
        server.stop()?;

        confirm(dir, V3_5_37, "starts")?.exits(0);
        confirm(dir, V3_6, "starts")?.exits(0);
        confirm(dir, V3_5_0, visit.on_3_5_0)?;
        confirm(dir, V3_6_0, visit.on_3_6_0)?;
        repair_for(dir, if visit.on_3_6_0 == "refuses" { V3_6_0 } else { V3_5_0 })
    })
}

#[test]
fn early_3_6_cannot_replay_the_replacement_of_a_promoted_member() -> Result<()> {
    if !have_patches() {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut cluster = Cluster::new(V3_6, scratch.path(), 1, PATIENT)?;
    cluster.start_all()?;
    let mut promoted = Vec::new();
    for _ in 0..2 {
        let index = cluster.add(true)?;
        promoted.push(cluster.client(index).status()?.member_id);
        cluster.client(cluster.leader()?).promote_member(promoted[index - 1])?;
        cluster.settle()?;
    }
    cluster.stop(1)?;
    // etcd wants to have seen the others for some seconds.
    wait_until("the member is removed", || Ok(cluster.client(0).remove_member(promoted[0]).is_ok()))?;
    cluster.client(0).put("/kept", "v")?;
    cluster.stop_all()?;

    let dir = &cluster.members[0].data_dir.clone();
    assert_eq!(confirm(dir, V3_6_0, "refuses")?.codes("error"), ["release-defect"]);
    // No package: real 3.6.3 panics with this message.
    predict(dir, "3.6.3", "refuses").says("failed to nodeToMember").says("3.6.4");
    etcdfsck_json!("check", dir).exits(0).says("3.6.3 would refuse");

    etcdfsck!("repair", dir, "--upgrade-to", "3.6.0", "--apply").exits(0);
    predict(dir, "3.6.0", "starts").exits(0);
    cluster.members[0].package = Some("3.6.0");
    cluster.start(&[0, 2])?;
    assert!(cluster.client(0).get("/kept")?.is_some() && cluster.client(0).members()?.len() == 2);
    cluster.client(0).probe_write()
}

#[test]
fn late_3_6_forgets_a_promotion_that_follows_an_update() -> Result<()> {
    if !have(&[V3_6]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut cluster = Cluster::new(V3_6, scratch.path(), 1, PATIENT)?;
    cluster.start_all()?;
    let index = cluster.add(true)?;
    let (id, url) = (cluster.client(index).status()?.member_id, &cluster.members[index].peer_url);
    cluster.client(0).call("cluster/member/update", &json!({"ID": id.to_string(), "peerURLs": [url]}))?;
    cluster.client(0).promote_member(id)?;
    cluster.client(0).put("/kept", "v")?;
    cluster.settle()?;
    cluster.stop_all()?;

    for member in &cluster.members {
        assert_eq!(etcdfsck_json!("check", member.data_dir).exits(0).codes("warning"), ["release-defect"]);
    }
    etcdfsck!("repair", cluster.members[0].data_dir, "--apply").exits(0);
    etcdfsck_json!("check", cluster.members[0].data_dir, "--fail-on", "warning").exits(0);
    cluster.start_all()?;
    assert_eq!([cluster.server(0).raft_voters()?.len(), cluster.server(index).raft_voters()?.len()], [2, 1]);
    Ok(())
}

#[test]
fn a_backend_that_lacks_the_member_stops_those_that_go_by_it() -> Result<()> {
    if !(have(&[V3_4, V3_7]) && have_patches()) {
        return Ok(());
    }
    // A restore by 3.4 writes the new member only into the `.snap` file.
    let fixture = Fixture::whole_log(V3_4)?;
    let restored = Member::new(V3_4, fixture.beside("restored"))?;
    restored.restore(&fixture.backup, &[])?;
    let dir = &restored.data_dir;
    confirm(dir, V3_5_37, "starts")?.exits(0);
    for release in [V3_5_0, V3_6_0, V3_6.into()] {
        confirm(dir, release, "refuses")?.says("member reconcile");
    }
    etcdfsck!("member", "reconcile", dir, "--apply").exits(0);
    confirm(dir, V3_5_0, "starts")?.exits(0);

    for_each_case(&[(V3_6, "reconcile"), (V3_7, "solo")], |&(series, command)| {
        let fixture = Fixture::whole_log(series)?;
        edit_bucket(&files::db(&fixture.data_dir), bucket::MEMBERS, |members| members.clear())?;
        confirm(&fixture.data_dir, series, "refuses")?.says(&format!("member {command}"));
        etcdfsck!("member", command, fixture.data_dir, "--apply").exits(0);
        assert_eq!(Release::from(series).boot(&fixture.data_dir)?.judge(&fixture.served), Verdict::Starts);
        Ok(())
    })
}

/// 3.4 stores its consistent index only with a write to a key.
#[test]
fn a_change_that_3_4_has_stored_too_early_never_reaches_the_raft_of_3_6() -> Result<()> {
    if !have(&[V3_4, V3_5, V3_6]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    Member::new(V3_4, dir)?.start()?.stop()?;
    confirm(dir, V3_5, "starts")?.exits(0);
    confirm(dir, V3_6, "refuses")?;
    repair_for(dir, V3_6)
}

#[test]
fn a_first_start_that_stored_no_member() -> Result<()> {
    let recorded = incident("log-without-members")?;
    let dir = &recorded.path().join("a");
    let run = etcdfsck_json!("check", dir, "--fail-on", "restart").exits(1).says("move `member` out of the directory");
    assert!(run.target()["restart"] == "refuses" && run.codes("error") == ["no-voter"], "{run}");
    etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(1).says("move `member` out of the directory");
    let series: Vec<_> = [V3_5, V3_6, V3_7].into_iter().filter(|series| series.available()).collect();
    for_each_case(&series, |&series| confirm(dir, series, "refuses").map(drop))
}

/// Leaves what a first start has written before its first hard state, or before its first entry, and no backend.
fn interrupt_first_start(dir: &Path, keeps_entries: bool) -> Result<()> {
    let records = survey_log(dir)?;
    let is_lost = |is_entry: bool, is_hard_state: bool| is_hard_state || (is_entry && !keeps_entries);
    let lost = records.iter().find(|record| is_lost(record.entry.is_some(), record.is_hard_state)).expect("an entry");
    files::truncate(&lost.segment, lost.frame.start)?;
    files::truncate(&lost.segment, 64_000_000)?;
    Ok(fs::remove_file(files::db(dir))?)
}

#[test]
fn a_first_start_that_committed_no_member() -> Result<()> {
    if !have(&[V3_5]) {
        return Ok(());
    }
    let fixture = Fixture::whole_log(V3_5)?;
    let dir = &fixture.data_dir;
    interrupt_first_start(dir, true)?;
    files::snaps(dir)?.iter().try_for_each(fs::remove_file)?;
    assert!(confirm(dir, V3_5, "refuses")?.codes("error").contains(&"no-voter".into()));
    Ok(())
}

#[test]
fn peers_tell_a_member_without_members_who_they_are() -> Result<()> {
    const SERIES: Series = V3_6;
    if !have(&[SERIES]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut cluster = Cluster::new(SERIES, scratch.path(), 3, PATIENT)?;
    // It begins alone, so that it has acknowledged nothing.
    let (dir, mut early) = (cluster.members[2].data_dir.clone(), cluster.members[2].spawn()?);
    wait_until("it campaigns", || Ok(early.log().contains("is starting a new election")))?;
    early.process().terminate().ok();
    drop(early);
    interrupt_first_start(&dir, false)?;
    let run = etcdfsck_json!("check", dir, "--fail-on", "restart").exits(0);
    assert_eq!(run.codes("warning"), ["no-voter"]);

    cluster.start(&[0, 1])?;
    cluster.start(&[2])?;
    cluster.client(2).probe_write()
}
