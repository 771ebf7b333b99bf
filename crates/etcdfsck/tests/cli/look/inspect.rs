//! `inspect` against upstream's tools.

use std::fs;

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, files, for_each_case, output};
use serde_json::{Value, json};

use super::{bytes, items, text};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn figures_equal_upstreams() -> Result<()> {
    for_each_case(&Series::all_available().collect::<Vec<_>>(), |&series| {
        let fixture = Fixture::whole_log(series)?;
        let upstream = |series: Series, arguments: &[&str]| -> Result<Value> {
            // Some of these tools write to the file.
            let copy = fixture.beside("copy.db");
            fs::copy(&fixture.backup, &copy)?;
            Ok(serde_json::from_str(&output(series.etcdutl()?.args(arguments).arg(copy).args(["-w", "json"]))?)?)
        };
        let ours = etcdfsck_json!("inspect", fixture.backup).exits(0).json();
        let status = upstream(series, &["snapshot", "status"])?;
        assert!(status.as_object().unwrap().len() >= 4);
        for (name, figure) in status.as_object().unwrap() {
            assert_eq!(&ours["snapshot_status"][name], figure, "{series} {name}");
        }
        let (oldest, newest) = (ours["compact_revision"].as_i64().unwrap(), fixture.served.revision);
        // Before 3.7 etcdutl has no hashkv, or one that panics on a key with a lease.
        for revision in [0, oldest, (oldest + newest) / 2]
            .iter()
            .filter(|_| series >= Series::V3_5 && Series::V3_7.available())
            .map(i64::to_string)
        {
            let ours = etcdfsck_json!("inspect", fixture.backup, "--rev", revision).exits(0).json();
            assert_eq!(
                ours["hashkv"],
                upstream(Series::V3_7, &["hashkv", "--rev", &revision])?,
                "{series} at {revision}"
            );
        }

        let (ours, served) = (etcdfsck_json!("inspect", fixture.data_dir).exits(0), &fixture.served);
        let names =
            |list, field| items(&ours, list).iter().map(|item| text(&item[field]).to_owned()).collect::<Vec<_>>();
        assert_eq!(names("users", "name"), served.users.keys().cloned().collect::<Vec<_>>());
        assert_eq!(names("members", "id"), [text(&ours.json()["member_id"])]);
        assert_eq!(
            (&ours.json()["revision"], &ours.json()["keys"]),
            (&json!(served.revision), &json!(served.keys.len()))
        );
        if let (Some(leases), Some(hash)) = (&served.leases, served.hash_kv) {
            assert_eq!(names("leases", "id"), leases.iter().map(|id| format!("{id:x}")).collect::<Vec<_>>());
            assert_eq!(ours.json()["served_hashkv"]["hash"], hash.hash, "{series}");
        }
        assert!(!ours.stdout.contains("$2a$"), "a password's hash is shown");
        Ok(())
    })
}

#[test]
fn a_page_shows_its_rows_and_what_points_at_it() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let survey = survey_backend(&files::db(&fixture.data_dir))?;
    let leaf = survey.leaves()[1];
    let run = etcdfsck_json!("inspect", fixture.data_dir, "--page", leaf.to_string()).exits(0);
    let keys: Vec<_> = items(&run, "elements").iter().map(|element| bytes(element, "key")).collect();
    assert_eq!(keys, survey.rows.iter().filter(|row| row.page == leaf).map(|row| row.key.clone()).collect::<Vec<_>>());
    let path: Vec<_> = items(&run, "path").iter().map(|step| step["page"].as_u64().unwrap()).collect();
    assert_eq!(path[..2], [survey.meta_page, survey.meta.root]);
    assert!(survey.branches.contains(path.last().unwrap()));
    etcdfsck!("inspect", fixture.data_dir, "--page", survey.meta_page.to_string()).exits(0).says("meta, in use");
    etcdfsck!("inspect", fixture.data_dir, "--page", u64::MAX.to_string()).exits(1).says("past the end");

    let page = Damage::DbZeroLeaf.apply(&fixture.data_dir, 1)?.offset.unwrap() / survey.meta.geometry.page_size as u64;
    etcdfsck!("inspect", fixture.data_dir, "--page", page.to_string())
        .exits(1)
        .says("all zeros")
        .says("bucket \"key\"");
    Ok(())
}
