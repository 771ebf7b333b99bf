use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, Workload, files, for_each_case, scratch};
use serde_json::json;

use super::{Written, comes_back, dirs, running, some_series, write};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn lag_across_compactions_is_not_divergence() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_4, Series::V3_7]), |&series| {
        let (root, mut workload) = (scratch()?, Workload::new(5));
        let mut cluster = running(series, root.path(), 3)?;
        workload.run_eventful(cluster.client(1), 60)?;
        cluster.kill(0);
        let leader = cluster.client(cluster.leader()?);
        workload.run(leader, 40)?;
        leader.compact(leader.put("/last", "write")?)?;
        cluster.stop_all()?;
        let ([behind, second, third], untouched) = (dirs(&cluster), files::strict_fingerprint(root.path())?);

        let run = etcdfsck_json!("compare", behind, second, third).exits(0);
        let document = run.json();
        assert!(
            run.target()["findings"].as_array().unwrap().iter().any(|finding| finding["code"] == "member-lags"),
            "{run}"
        );
        assert_ne!(document["targets"][0]["compact_revision"], document["targets"][1]["compact_revision"]);
        assert!([json!(second), json!(third)].contains(&document["best"]), "{run}");
        assert_eq!((&document["divergences"], &document["writes_may_be_missing"]), (&json!([]), &json!(false)));
        etcdfsck!("compare", behind, second).exits(0).says("No acknowledged write can be missing");
        etcdfsck!("compare", behind, behind).exits(0).says("could be missing").says("member-repeated");
        assert_eq!(files::strict_fingerprint(root.path())?, untouched);
        Ok(())
    })
}

#[test]
fn a_diverged_backend_is_named_and_mended_from_the_right_side() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 30, &mut written)?;
        cluster.settle()?;
        cluster.stop_all()?;
        let ([odd, second, third], logged) = (dirs(&cluster), root.path().join("logged"));
        files::sparse_copy(&odd, &logged)?;
        let key = String::from_utf8(Damage::DbFlipValue.apply(&logged, 1)?.key.unwrap())?;
        let document = etcdfsck_json!("compare", logged, second).exits(1).json();
        let divergence = &document["divergences"][0];
        assert_eq!((&divergence["supported_by"], &divergence["right"]), (&json!("log"), &json!([second])));
        assert_eq!(divergence["keys"], json!([{"key": key}]));
        assert_eq!(divergence["first_revision"], key["/all/".len()..].parse::<i64>()? + 2);
        assert_eq!(document["best"], json!(second));

        // An edit rebases the logs, which leaves the members as each other's only witnesses.
        for dir in [&odd, &second, &third] {
            etcdfsck!("member", "readdress", dir, "--rename", "member-0=renamed", "--apply").exits(0);
        }
        let row = etcdfsck_testkit::damage::survey_backend(&files::db(&odd))?.rows.swap_remove(7);
        files::flip_bit(&files::db(&odd), row.value_bytes.start, 0)?;
        etcdfsck!("compare", odd, second).exits(1).says("No majority and no available WAL");
        etcdfsck!("repair", odd, "--from", second, "--apply").exits(1).says("/all/007").says("--accept-loss");
        etcdfsck!("compare", odd, second, third).exits(1).says("the majority supports");
        etcdfsck!("repair", second, "--from", odd, "--from", third).exits(0).says("nothing for").says("has diverged");
        etcdfsck!("repair", odd, "--from", second, "--from", third, "--apply").exits(0);
        etcdfsck!("compare", odd, second, third).exits(0);
        comes_back(&mut cluster, &[0, 1, 2], &written)
    })
}

#[test]
fn a_forced_new_cluster_is_another_history() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5]), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3)?;
        cluster.stop(0)?;
        write(cluster.client(cluster.leader()?), "majority", 5, &mut Written::new())?;
        cluster.stop_all()?;
        let forced = cluster.members[0].clone().flag("--force-new-cluster").start()?;
        write(forced.client(), "minority", 5, &mut Written::new())?;
        forced.stop()?;
        let [forced, other] = dirs(&cluster);
        let run = etcdfsck_json!("compare", forced, other).exits(1);
        assert_eq!((run.codes("error"), run.json()["best"].is_null()), (vec!["history-forked".to_owned(); 2], true));
        etcdfsck!("member", "solo", other, "--from", forced, "--apply")
            .exits(1)
            .says("the same IDs but different histories");
        Ok(())
    })
}

#[test]
fn members_of_different_clusters_are_called_that() -> Result<()> {
    let (one, other) = (Fixture::whole_log(Series::V3_5)?, Fixture::whole_log(Series::V3_6)?);
    etcdfsck!("compare", one.data_dir, other.data_dir).exits(1).says("DIFFERENT CLUSTERS");
    etcdfsck!("compare", one.data_dir, one.earlier_backup).exits(0);
    etcdfsck!("compare", one.data_dir).exits(2);
    Ok(())
}

#[test]
fn each_damaged_member_gets_its_repair() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_6]), |&series| {
        let root = scratch()?;
        let mut cluster = running(series, root.path(), 3)?;
        Workload::new(5).run(cluster.client(cluster.leader()?), 60)?;
        cluster.stop_all()?;
        let [first, second, third] = dirs(&cluster);
        for dir in [&first, &second] {
            files::truncate(&files::db(dir), 8192)?;
        }
        let repair = |dir: &std::path::Path| format!("\n  etcdfsck repair {} --from", dir.display());
        let run = etcdfsck!("compare", first, second, third).exits(1).says(&repair(&first)).says(&repair(&second));
        assert!(!run.stdout.contains(&repair(&third)), "{run}");
        Ok(())
    })
}
