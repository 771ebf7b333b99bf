//! Running members as targets and as sources.

use etcdfsck_testkit::{Cluster, Result, Series, Served, files, for_each_case, scratch, wait_until};
use serde_json::json;

use crate::codes::inputs::{flip_an_old_value, old_row};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

/// Three voters, of which member 0 is stopped and has no entry left for its oldest rows.
fn with_an_old_member(series: Series, root: &std::path::Path) -> Result<Cluster> {
    let mut cluster = Cluster::new(series, root, 3, &["--snapshot-count=25"])?;
    cluster.start_all()?;
    for number in 0..120 {
        cluster.client(1).put(format!("/early/{number}"), format!("{number:0200}"))?;
    }
    cluster.settle()?;
    cluster.stop(0)?;
    // This begins its log anew, as a purge would.
    etcdfsck!("member", "readdress", cluster.members[0].data_dir, "--rename", "member-0=old", "--apply", "--no-undo")
        .exits(0);
    cluster.start(&[0])?;
    for number in 0..10 {
        cluster.client(cluster.leader()?).put(format!("/late/{number}"), format!("late value {number}"))?;
    }
    cluster.settle()?;
    cluster.stop(0)?;
    Ok(cluster)
}

#[test]
fn a_voter_is_repaired_from_a_running_peer_and_rejoins() -> Result<()> {
    let cases = [(Series::V3_4, false), (Series::V3_5, true), (Series::V3_6, true), (Series::V3_7, true)];
    let cases: Vec<_> = cases.into_iter().filter(|(series, _)| series.available()).collect();
    for_each_case(&cases, |&(series, compacts)| {
        let root = scratch()?;
        let mut cluster = with_an_old_member(series, root.path())?;
        let (dir, leader) = (cluster.members[0].data_dir.clone(), cluster.leader()?);
        files::overwrite(&files::db(&dir), old_row(&files::db(&dir))?.page * 4096, &[0; 4096])?;
        let revision = cluster.client(leader).put("/early/0", "changed since")?;
        if compacts {
            cluster.client(leader).compact(revision)?;
        }
        let plan = etcdfsck_json!("repair", dir, "--from", cluster.client(leader).url(), "--apply").exits(0).json();
        assert_eq!(plan["losses"], json!([]));
        cluster.start(&[0])?;
        cluster.client(0).probe_write()?;
        cluster.settle()?;
        assert_eq!(Served::read(cluster.client(0))?.differences(&Served::read(cluster.client(leader))?), [""; 0]);
        Ok(())
    })
}

#[test]
fn every_endpoint_is_read_and_two_outvote_the_third() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = with_an_old_member(Series::V3_5, root.path())?;
    flip_an_old_value(&cluster.members[0].data_dir)?;
    cluster.start(&[0])?;
    cluster.settle()?;
    let urls = [1, 2, 0].map(|member| cluster.client(member).url().to_owned());

    let check = etcdfsck_json!("check", urls.join(","), "--etcd-version", "3.6").exits(0);
    let paths: Vec<_> =
        check.json()["targets"].as_array().unwrap().iter().map(|target| target["path"].clone()).collect();
    assert_eq!(json!(paths), json!(urls));
    assert_eq!(check.codes("warning"), ["v2-unknown"; 3]);

    let result = etcdfsck_json!("compare", urls.join(",")).exits(1).json();
    assert_eq!(result["divergences"][0]["right"], json!(urls[..2]));
    assert_ne!(result["best"], urls[2]);
    assert_eq!(result["next"], json!([]));

    // Two running members are proof enough.
    cluster.stop(0)?;
    let dir = &cluster.members[0].data_dir;
    let mut repair = command();
    repair.env("ETCDCTL_CACERT", "").args(["repair", "--apply", "--from", &urls[..2].join(",")]).arg(dir);
    Run::of(&mut repair).exits(0);
    assert_eq!(etcdfsck!("get", dir, "/early/0").exits(0).stdout, format!("{:0200}", 0));

    cluster.kill(1);
    wait_until("the leader is lost", || Ok(cluster.client(2).status()?.leader == 0))?;
    let run = etcdfsck!("check", urls[1]).exits(1).says("NO LEADER");
    assert!(!run.stdout.contains("DAMAGED"), "{run}");
    Ok(())
}
