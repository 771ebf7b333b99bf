//! `check --etcd-version` against what that etcd really does, and the `repair` flags that prepare or mend a move.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use etcdfsck_format::raft::EntryType;
use etcdfsck_testkit::fixtures::{Fixture, sample};
use etcdfsck_testkit::{
    Cluster, Member, Port, Result, Series, Served, files, for_each_case, scratch, sweep_size, wait_until,
};

use crate::forge::{append_entry, field};
use crate::start::{Release, V3_5_0, V3_5_37, V3_6_0, V3_7_3, confirm, have, have_patches};
use crate::{etcdfsck, etcdfsck_json};

use Series::{V3_3, V3_4, V3_5, V3_6, V3_7};

/// Repairs for `series`, which must then serve `served`.
fn upgrade(dir: &Path, series: Series, served: &Served) -> Result<()> {
    etcdfsck!("repair", dir, "--upgrade-to", series.name(), "--apply", "--accept-loss").exits(0);
    confirm(dir, series, "starts")?.exits(0);
    let again = etcdfsck_json!("repair", dir, "--upgrade-to", series.name()).exits(0);
    assert_eq!(again.json()["steps"], serde_json::json!([]));
    let server = Member::new(series, dir)?.start()?;
    assert_eq!(Served::read(server.client())?.keys, served.keys);
    assert_eq!(server.client().members()?.len(), 1);
    Ok(())
}

/// Neighbouring series, or with `ETCDFSCK_ALL_SERIES=1` every pair.
#[test]
fn newer_releases_start_and_older_ones_refuse() -> Result<()> {
    let all: Vec<_> = Series::all_available().collect();
    let reach = if sweep_size("ETCDFSCK_ALL_SERIES", 0) > 0 { all.len() } else { 1 };
    let mut pairs = Vec::new();
    for to in all.iter().copied().map(Release::from).chain(Release::patches()) {
        let is_in_reach = |from: &&Series| (1..=reach).contains(&(**from as usize).abs_diff(to.series as usize));
        pairs.extend(all.iter().filter(is_in_reach).map(|from| (*from, to)));
    }
    for_each_case(&pairs, |&(from, to)| {
        let fixture = Fixture::whole_log(from)?;
        if to.series < from {
            assert!(confirm(&fixture.data_dir, to, "refuses")?.codes("error").contains(&"version-too-old".into()));
            etcdfsck!("repair", fixture.data_dir, "--upgrade-to", to.name()?, "--apply").exits(1);
        } else {
            confirm(&fixture.data_dir, to, "starts")?.exits(0);
        }
        Ok(())
    })
}

/// A member that is killed just after the last of its peers was upgraded has this entry, and no word of its commit.
#[test]
fn a_newer_cluster_version_that_may_be_committed_leaves_the_older_release_in_doubt() -> Result<()> {
    let raise = [field(100, &[1 << 3, 9]), field(1300, &field(1, b"3.6.0"))].concat();
    let voter = Fixture::one_of_three(V3_5)?;
    append_entry(&voter.data_dir, EntryType::Normal, &raise, false)?;
    let run = etcdfsck_json!("check", voter.data_dir, "--etcd-version", "3.5");
    assert!(run.target()["restart"] == "unknown" && run.codes("warning").contains(&"version-too-old".into()), "{run}");
    let unasked = etcdfsck!("check", voter.data_dir).says("etcd 3.6");
    assert!(!unasked.stdout.contains("version-too-old"), "{unasked}");

    // A sole voter commits it by itself, so here real etcd can show what follows.
    let alone = Fixture::whole_log(V3_5)?;
    append_entry(&alone.data_dir, EntryType::Normal, &raise, false)?;
    etcdfsck!("check", alone.data_dir).exits(0).says("etcd 3.6 will start");
    confirm(&alone.data_dir, V3_5, "refuses")?.exits(1);
    Ok(())
}

#[test]
fn v2_keys_in_the_log_or_the_snapshot() -> Result<()> {
    if !(have(&[V3_7]) && have_patches()) {
        return Ok(());
    }
    for (writes_after, on_3_7) in [(0, "refuses"), (30, "wrong-data")] {
        let scratch = scratch()?;
        let dir = scratch.path().join("data");
        let server = Member::new(V3_5, &dir)?.flag("--enable-v2").flag("--snapshot-count=20").start()?;
        server.client().put("/v3", "kept")?;
        server.client().put_v2("/coreos.com/network/config", "made-up")?;
        (0..writes_after).try_for_each(|_| server.client().put("/v3", "kept").map(drop))?;
        let served = Served::read(server.client())?;
        server.stop()?;
        assert_eq!(files::snaps(&dir)?.is_empty(), writes_after == 0);

        confirm(&dir, V3_5, "starts")?.exits(0);
        assert_eq!(confirm(&dir, V3_6, "refuses")?.says("--upgrade-to 3.6").codes("error"), ["v2-content"]);
        confirm(&dir, V3_5_37, "starts")?.exits(0);
        confirm(&dir, V3_6_0, "refuses")?;
        confirm(&dir, V3_7, on_3_7)?.exits(1);

        let before = files::fingerprint(scratch.path())?;
        let refused = etcdfsck_json!("repair", dir, "--upgrade-to", "3.6", "--apply").exits(1);
        assert!(refused.json()["refusal"] == "needs-accept-loss" && !refused.stdout.contains("made-up"), "{refused}");
        assert_eq!(files::fingerprint(scratch.path())?, before);

        upgrade(&dir, if writes_after == 0 { V3_7 } else { V3_6 }, &served)?;
        let mut beside = fs::read_dir(scratch.path())?.map(|entry| entry.unwrap().path());
        let saved = beside.find(|path| path.extension().is_some_and(|end| end == "v2-keys")).expect("a saved file");
        let mut document = serde_json::from_slice::<serde_json::Value>(&fs::read(&saved)?)?;
        assert!(document["kind"] == "etcdfsck v2 keys" && document["format"] == 1, "{document}");
        let keys = document["keys"].take();
        assert_eq!(
            keys,
            serde_json::json!([{"key": "/coreos.com/network/config", "value": "made-up", "expires": null}])
        );
        assert_eq!(saved.metadata()?.permissions().mode() & 0o777, 0o600);
    }
    Ok(())
}

#[test]
fn zombies_of_a_restore_by_3_4() -> Result<()> {
    if !(have(&[V3_4, V3_7]) && have_patches()) {
        return Ok(());
    }
    let fixture = Fixture::whole_log(V3_4)?;
    let restored = Member::new(V3_4, fixture.beside("restored"))?;
    restored.restore(&fixture.backup, &[])?;
    let dir = &restored.data_dir;
    let server = restored.on(V3_5).start()?;
    let served = Served::read(server.client())?;
    server.stop()?;

    assert_eq!(confirm(dir, V3_5, "starts")?.exits(0).codes("warning"), ["membership-differs"]);
    confirm(dir, V3_5_0, "starts")?;
    confirm(dir, V3_5_37, "starts")?.exits(0);
    confirm(dir, V3_6_0, "starts")?.exits(1);
    confirm(dir, V3_6, "starts")?.exits(1);
    confirm(dir, V3_7, "refuses")?.says("no quorum");
    let on_3_6 = restored.on(V3_6).in_dir(fixture.beside("on-3.6"));
    files::sparse_copy(dir, &on_3_6.data_dir)?;
    assert_eq!(on_3_6.start()?.client().members()?.len(), 2);
    upgrade(dir, V3_7, &served)
}

/// 3.5.1 to 3.5.19 leave a promoted member's row as it was.
#[test]
fn learners_that_were_promoted_long_ago() -> Result<()> {
    if !(have(&[V3_7]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut cluster = Cluster::new(V3_5, scratch.path(), 1, &["--heartbeat-interval=20", "--election-timeout=400"])?;
    cluster.start_all()?;
    for _ in 0..2 {
        cluster.add(true)?;
        let learner = cluster.client(0).members()?.into_iter().find(|member| member.learner).expect("a learner");
        cluster.client(cluster.leader()?).promote_member(learner.id)?;
        cluster.settle()?;
    }
    cluster.client(0).put("/kept", "value")?;
    cluster.settle()?;
    cluster.stop_all()?;
    for release in [V3_6_0, V3_6.into(), V3_7.into()] {
        confirm(&cluster.members[0].data_dir, release, "refuses")?.says("2 learners");
    }

    for member in &mut cluster.members {
        etcdfsck!("repair", member.data_dir, "--upgrade-to", "3.6", "--apply").exits(0);
        etcdfsck!("check", member.data_dir, "--etcd-version", "3.6").exits(0);
        let unsafe_here = etcdfsck_json!("repair", member.data_dir, "--bump-revision", "5", "--apply").exits(1);
        assert_eq!(unsafe_here.json()["refusal"], "unsafe-for-cluster");
        member.series = V3_6;
    }
    cluster.start_all()?;
    let members = cluster.client(0).members()?;
    assert!(members.len() == 3 && members.iter().all(|member| !member.learner));
    assert!(cluster.client(1).get("/kept")?.is_some());
    cluster.client(2).probe_write()
}

#[test]
fn a_downgrade_that_etcd_has_prepared() -> Result<()> {
    if !(have(&[V3_4]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = scratch.path().join("data");
    let member = Member::new(V3_6, &dir)?;
    let server = member.start()?;
    server.client().put("/kept", "value")?;
    server.stop()?;
    // With no snapshot yet, nothing that 3.4 reads names a version.
    confirm(&dir, V3_4, "starts")?.exits(1).says("will not notice");
    for release in [V3_5_0, V3_5.into(), V3_5_37] {
        confirm(&dir, release, "refuses")?;
    }

    let server = member.start()?;
    server.client().etcdctl(&["downgrade", "enable", "3.5"])?;
    wait_until("the storage is downgraded", || Ok(server.client().http_get("/version")?["storage"] == "3.5.0"))?;
    wait_until("etcd takes a snapshot", || {
        server.client().put("/kept", "value").and_then(|_| Ok(!files::snaps(&dir)?.is_empty()))
    })?;
    server.stop()?;
    for release in [V3_5.into(), V3_6.into()].into_iter().chain(Release::patches()) {
        confirm(&dir, release, "starts")?.exits(0);
    }
    confirm(&dir, V3_4, "refuses").map(drop)
}

#[test]
fn a_downgrade_shuts_out_the_release_that_it_leaves() -> Result<()> {
    if !have(&[V3_5]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = scratch.path().join("data");
    let server = Member::new(V3_5, &dir)?.start()?;
    server.client().put("/kept", "value")?;
    // 3.5 applies this request, but never answers it.
    let _ = server.client().call("maintenance/downgrade", &serde_json::json!({"action": "ENABLE", "version": "3.4.0"}));
    server.stop()?;
    assert_eq!(confirm(&dir, V3_5, "refuses")?.codes("error"), ["downgrade-enabled"]);
    etcdfsck!("repair", dir, "--upgrade-to", "3.5", "--apply").exits(1).says("downgrade");
    Ok(())
}

#[test]
fn early_3_7_cannot_read_the_announcements_of_3_5() -> Result<()> {
    if !(have(&[V3_5, V3_6, V3_7]) && V3_7_3.available()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    // The way that upstream prescribes, but too quick for a snapshot.
    for series in [V3_5, V3_6] {
        let server = Member::new(series, dir)?.start()?;
        server.client().put("/kept", "value")?;
        server.stop()?;
    }
    confirm(dir, V3_7, "starts")?.exits(0);
    assert_eq!(confirm(dir, V3_7_3, "refuses")?.codes("error"), ["v2-content"]);
    etcdfsck!("repair", dir, "--upgrade-to", V3_7_3.name()?, "--apply").exits(0);
    confirm(dir, V3_7_3, "starts")?.exits(0);
    Ok(())
}

#[test]
fn one_member_skips_a_series_while_the_others_run() -> Result<()> {
    let cases = [(V3_3, V3_5, true), (V3_4, V3_6, false), (V3_5, V3_7, true)];
    for_each_case(
        &Vec::from_iter(cases.into_iter().filter(|&(from, to, _)| have(&[from, to]))),
        |&(from, to, works)| {
            let scratch = scratch()?;
            let mut cluster = Cluster::new(from, scratch.path(), 3, &[])?;
            cluster.start_all()?;
            cluster.client(0).put("/kept", "value")?;
            cluster.settle()?;
            cluster.stop(0)?;
            let run = etcdfsck_json!("check", cluster.members[0].data_dir, "--etcd-version", to.release()?);
            let (severity, verdict) = if works { ("warning", "starts") } else { ("error", "wrong-data") };
            assert!(run.codes(severity) == ["version-skipped"] && run.target()["restart"] == verdict, "{run}");

            cluster.leader()?;
            let skipper = cluster.members[0].on(to).spawn()?;
            if works {
                return skipper.ready()?.client().probe_write();
            }
            let has_panicked = |peer| cluster.server(peer).log().contains("panic: not implemented");
            wait_until("both peers panic", || Ok(has_panicked(1) && has_panicked(2)))
        },
    )
}

#[test]
fn leases_and_revision_are_given_back_to_a_copy() -> Result<()> {
    if !have(&[Series::V3_2, V3_5]) {
        return Ok(());
    }
    let sample = sample("migration")?;
    let [before, copy] = ["before", "key-copy"].map(|name| sample.path().join("migration").join(name));
    etcdfsck!("repair", copy, "--reattach-leases", "--apply").exits(0).says("2 API server records");
    assert_eq!(etcdfsck_json!("diff", before, copy).codes("error"), ["diff-revision-back"]);
    etcdfsck!("repair", copy, "--reattach-leases", "--bump-revision", "1000", "--apply").exits(0);
    etcdfsck!("check", copy, "--fail-on", "warning").exits(0);
    etcdfsck!("diff", before, copy).exits(0);

    for series in [Series::V3_2, V3_5] {
        let server = Member::new(series, &copy)?.start()?;
        let client = server.client();
        assert!(client.revision()? >= 1045 && client.keys_at(43).is_err());
        let event = client.get("/registry/events/app/e1")?.expect("the event");
        assert!(client.time_to_live(event.lease)?.is_some_and(|ttl| ttl > 3000));
        if series == V3_5 {
            wait_until("the dead API servers expire", || Ok(client.keys_at(0)?.len() == 40))?;
            client.probe_write()?;
        }
        server.stop()?;
    }
    etcdfsck!("check", copy).exits(0);
    Ok(())
}

#[test]
fn a_learner_is_enough_to_forbid_an_edit_of_the_keys() -> Result<()> {
    if !have(&[V3_5]) {
        return Ok(());
    }
    let (scratch, never_started) = (scratch()?, Port::reserve()?);
    let dir = scratch.path().join("data");
    let server = Member::new(V3_5, &dir)?.start()?;
    server.client().put("/registry/masterleases/192.0.2.1", "x")?;
    server.client().add_member(&never_started.url(), true)?;
    server.stop()?;
    let run = etcdfsck_json!("repair", dir, "--reattach-leases", "--apply").exits(1);
    assert_eq!(run.json()["refusal"], "unsafe-for-cluster");
    Ok(())
}
