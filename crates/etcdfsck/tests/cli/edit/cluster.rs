//! Members stay equal wherever each had stopped, and whichever are edited.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::fixtures::{Fixture, Recording};
use etcdfsck_testkit::{
    Cluster, ROOT_PASSWORD, Result, Series, Served, Server, encode, files, for_each_case, scratch, wait_until,
};
use serde_json::json;

use super::{append_put, apply, deleted_keys, dirs, go_on_together, plan_on, served_by, some_series};
use crate::{etcdfsck, etcdfsck_json};

const RECENT: [Series; 3] = [Series::V3_5, Series::V3_6, Series::V3_7];
const DELETE: [&str; 1] = ["--delete-prefix=/flood/"];

fn running(series: Series, root: &Path, size: usize, flags: &[&str]) -> Result<Cluster> {
    let mut cluster = Cluster::new(series, root, size, &[&["--snapshot-count=25"], flags].concat())?;
    cluster.start_all()?;
    for number in 0..20 {
        cluster.client(0).put(format!("/flood/{number}"), "rubbish")?;
        cluster.client(0).put(format!("/kept/{number}"), format!("value number {number}"))?;
    }
    cluster.settle()?;
    Ok(cluster)
}

fn has_flood(served: &Served) -> bool {
    served.keys.iter().any(|row| row.key.starts_with(b"/flood/"))
}

/// It has met the others, and serves nothing.
fn is_turned_away(server: Server) -> Result<()> {
    wait_until("the peers turn it away", || Ok(server.log().contains("cluster ID mismatch")))?;
    assert!(!server.log().contains("ready to serve client requests"));
    Ok(())
}

#[test]
fn three_start_equal_after_a_lost_root_password() -> Result<()> {
    // The members of 3.3 come out of their logs with different auth revisions.
    for_each_case(&some_series(&[&[Series::V3_3][..], &RECENT].concat(), Series::V3_2), |&series| {
        let (root, user) = (scratch()?, ("shop", "made-up"));
        let mut cluster = running(series, root.path(), 3, &[])?;
        cluster.client(0).add_user(user.0, user.1, "/kept/", "/kept0")?;
        let leader = cluster.leader()?;
        let client = cluster.client(leader).clone();
        client.enable_auth()?;
        cluster.stop((leader + 1) % 3)?;

        // The member that lags has to refuse and accept the same writes.
        let shop = client.login(user.0, user.1)?;
        shop.put("/kept/allowed", "x")?;
        assert!(shop.put("/denied", "x").is_err() && client.put("/anonymous", "x").is_err());
        let admin = client.login("root", ROOT_PASSWORD)?;
        let before = Served::read(&client)?;
        admin.call("auth/user/changepw", &json!({"name": "root", "password": "forgotten"}))?;
        assert!(client.login("root", ROOT_PASSWORD).is_err());
        cluster.stop_all()?;

        let (dirs, plan) = (dirs(&cluster), root.path().join("plan"));
        assert_eq!(plan_on(&dirs, &["--disable-auth"], &plan).exits(0).json()["losses"], json!([]));
        for dir in &dirs {
            etcdfsck!("edit", dir, "--plan", plan, "--apply").exits(0).says("Switch authentication off");
        }
        cluster.start_all()?;
        let expected = Served { auth_enabled: false, ..before };
        assert_eq!(served_by(&cluster, &[0, 1, 2])?.differences(&expected), [""; 0]);

        cluster.client(1).call("auth/user/changepw", &json!({"name": "root", "password": ROOT_PASSWORD}))?;
        let admin = cluster.client(1).enable_auth()?;
        for index in 0..3 {
            assert!(cluster.client(index).put("/anonymous", "x").is_err());
            cluster.client(index).login(user.0, user.1)?.put("/kept/again", "x")?;
        }
        // From 3.6 the harness cannot ask for a member's status with auth on.
        admin.disable_auth()?;
        go_on_together(&mut cluster)
    })
}

#[test]
fn the_best_tail_is_kept_and_a_deposed_leaders_is_dropped() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_4, Series::V3_7], Series::V3_2), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3, &[])?;
        let (dirs, plan, deposed) = (dirs(&cluster), root.path().join("plan"), cluster.leader()?);
        cluster.kill(deposed);
        append_put(&dirs[deposed], "/deposed", false)?;
        let leader = cluster.leader()?;
        let (client, third) = (cluster.client(leader), 3 - leader - deposed);
        let lease = client.grant(3600)?;
        client.put_leased("/flood/leased", "x", lease)?;
        client.compact(client.put("/kept/0", "newer")?)?;
        let revision = client.put_leased("/kept/leased", "x", lease)?;
        cluster.stop_all()?;
        append_put(&dirs[leader], "/tail", false)?;
        append_put(&dirs[leader], "/flood/tail", false)?;

        let planned = plan_on(&[&dirs[deposed], &dirs[third], &dirs[leader]], &DELETE, &plan).exits(0);
        let planned = planned.says("Drop this member's entr").says("from the best WAL").json();
        assert_eq!(deleted_keys(&planned).len(), 22);
        for dir in &dirs {
            let document = apply(dir, &plan);
            assert_eq!((&document["edit"], deleted_keys(&document)), (&planned["edit"], deleted_keys(&planned)));
        }
        cluster.start_all()?;
        let served = served_by(&cluster, &[0, 1, 2])?;
        assert!(served.key("/tail").is_some() && served.key("/deposed").is_none() && !has_flood(&served));
        assert_eq!((served.revision, served.keys.len()), (revision + 3, 22));
        // The history is there for a client that goes on watching.
        assert_eq!(cluster.client(deposed).keys_at(revision)?.len(), 42);
        cluster.client(deposed).revoke(lease)?;
        assert!(cluster.client(third).get("/kept/leased")?.is_none());
        go_on_together(&mut cluster)
    })
}

#[test]
fn a_member_left_out_is_turned_away_and_then_takes_the_leaders_backend() -> Result<()> {
    for_each_case(&some_series(&RECENT, Series::V3_2), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3, &["--quota-backend-bytes=1048576"])?;
        let mut numbers = 0..;
        wait_until("etcd raises NOSPACE", || {
            let _ = cluster.client(0).put(format!("/flood/large-{:?}", numbers.next()), "x".repeat(50_000));
            Ok(!cluster.client(0).alarms()?.is_empty())
        })?;
        cluster.settle()?;
        cluster.stop(2)?;
        cluster.client(cluster.leader()?).delete("/kept/0")?;
        cluster.settle()?;
        cluster.stop_all()?;
        let (dirs, plan) = (dirs(&cluster), root.path().join("plan"));
        for _ in 0..20 {
            append_put(&dirs[2], "/deposed", false)?;
        }

        plan_on(&dirs[..2], &DELETE, &plan).exits(0);
        for dir in &dirs[..2] {
            apply(dir, &plan);
        }
        // kubeadm has each member compare its hash with its peers' at every start.
        for member in cluster.members.iter_mut().filter(|_| series >= Series::V3_4) {
            let is_gate = series >= Series::V3_6;
            let flag =
                if is_gate { "--feature-gates=InitialCorruptCheck" } else { "--experimental-initial-corrupt-check" };
            member.flags.push(format!("{flag}=true"));
        }
        cluster.start(&[0, 1])?;
        cluster.client(0).put("/meanwhile", "x")?;
        is_turned_away(cluster.members[2].spawn()?)?;

        etcdfsck!("edit", dirs[2], "--plan", plan, "--apply").exits(1).says("--accept-loss");
        assert_eq!(apply(&dirs[2], &plan)["edit"]["waits_for_leader"], true);
        etcdfsck!("edit", dirs[2], "--plan", plan, "--apply")
            .exits(0)
            .says("The plan is already applied on this member");
        cluster.start(&[2])?;
        let served = served_by(&cluster, &[0, 1, 2])?;
        assert!(served.key("/meanwhile").is_some() && served.keys.len() == 20 && !has_flood(&served));
        go_on_together(&mut cluster)
    })
}

#[test]
fn a_majority_left_unedited_goes_on_unharmed() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5], Series::V3_2), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3, &[])?;
        cluster.stop_all()?;
        let (dirs, plan) = (dirs(&cluster), root.path().join("plan"));
        plan_on(&dirs[..2], &DELETE, &plan).exits(0);
        apply(&dirs[0], &plan);

        let edited = cluster.members[0].spawn()?;
        cluster.start(&[1, 2])?;
        cluster.client(1).put("/meanwhile", "x")?;
        is_turned_away(edited)?;
        let served = served_by(&cluster, &[1, 2])?;
        assert!(served.key("/meanwhile").is_some() && served.keys.len() == 41);
        cluster.stop_all()?;
        for dir in &dirs[1..] {
            let run = etcdfsck_json!("edit", dir, "--plan", plan, "--apply", "--accept-loss").exits(1);
            assert_eq!(run.says("that the plan does not include").json()["refusal"], "unsafe-for-cluster");
        }
        Ok(())
    })
}

#[test]
fn a_learner_gets_the_edit_like_a_voter() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_6], Series::V3_4), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 1, &[])?;
        cluster.add(true)?;
        cluster.settle()?;
        let learner = cluster.client(1).status()?.member_id;
        cluster.stop_all()?;
        let (dirs, plan) = (dirs(&cluster), root.path().join("plan"));
        etcdfsck!("edit", dirs[0], DELETE[0], "--apply", "--accept-loss").exits(1).says("--save-plan");
        plan_on(&dirs[1..], &DELETE, &plan).exits(1).says("not the only one");
        plan_on(&dirs[..1], &DELETE, &plan).exits(0);
        for dir in &dirs {
            apply(dir, &plan);
        }
        cluster.start_all()?;
        cluster.client(0).promote_member(learner)?;
        assert!(!has_flood(&served_by(&cluster, &[0, 1])?));
        Ok(())
    })
}

/// Their logs are purged, and the first member lags.
#[test]
fn old_members_take_two_edits_in_a_row_and_undo_both() -> Result<()> {
    for_each_case(&Recording::CLUSTER_SERIES, |&series| {
        let fixture = Fixture::one_of_three(series)?;
        let peers = fixture.peers.as_ref().expect("a cluster");
        let dirs = [&fixture.data_dir, &peers.data_dirs[0], &peers.data_dirs[1]];
        let untouched = dirs.map(|dir| files::fingerprint(dir).ok());
        let keys = &peers.served.keys;
        for (name, row, more) in [("first", &keys[0], "--compact"), ("second", &keys[1], "--disable-auth")] {
            let (plan, delete) = (fixture.beside(name), format!("--delete={}", encode(&row.key)));
            plan_on(&dirs, &["--key-base64", &delete, more], &plan).exits(0);
            for dir in dirs {
                assert_eq!(deleted_keys(&apply(dir, &plan)), [row.key.clone()].into());
            }
            etcdfsck!("compare", dirs[0], dirs[1], dirs[2]).exits(0).says("agree");
        }
        let listed = etcdfsck_json!("keys", dirs[0], "--api=v3").exits(0).json();
        assert_eq!(listed["keys"].as_array().map(Vec::len), Some(keys.len() - 2));
        for dir in dirs.iter().chain(&dirs) {
            etcdfsck!("undo", dir, "--apply").exits(0);
        }
        assert!(dirs.map(|dir| files::fingerprint(dir).ok()) == untouched);
        Ok(())
    })
}

/// The backup has the very index at which the old log ended.
#[test]
fn no_backup_is_rolled_forward_past_the_edit() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_6], Series::V3_2), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3, &[])?;
        let leader = cluster.leader()?;
        cluster.stop_all()?;
        let (dirs, [plan, backup, out]) =
            (dirs(&cluster), ["plan", "backup.db", "out"].map(|name| root.path().join(name)));
        etcdfsck!("backup", dirs[leader], "--out", backup).exits(0);
        plan_on(&dirs, &DELETE, &plan).exits(0);
        for dir in &dirs {
            apply(dir, &plan);
        }
        cluster.start_all()?;
        go_on_together(&mut cluster)?;
        etcdfsck!("check", dirs[0], "--from", backup).exits(0);
        etcdfsck!("restore", backup, "--replay", dirs[0], "--out", out).exits(1);

        fs::remove_file(files::db(&dirs[0]))?;
        etcdfsck!("repair", dirs[0], "--from", backup, "--apply").exits(1);
        etcdfsck!("repair", dirs[0], "--from", backup, "--from", dirs[1], "--apply").exits(0);
        cluster.start_all()?;
        assert!(!has_flood(&served_by(&cluster, &[0, 1, 2])?));
        Ok(())
    })
}
