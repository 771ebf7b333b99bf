//! `diff`, on moves that real servers made.

mod live;
mod moves;

use etcdfsck_testkit::fixtures::{Fixture, sample};
use etcdfsck_testkit::{Damage, Result, Series, files};

use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

/// Asserts the kind of move, the error codes in any order, and the exit status that goes with them.
#[track_caller]
fn judges(run: Run, kind: &str, errors: &[&str]) -> Run {
    let (mut found, mut expected) = (run.codes("error"), errors.to_vec());
    found.sort();
    found.dedup();
    expected.sort_unstable();
    assert!(run.json()["move"] == kind && found == expected, "expected {kind} with {errors:?}\n{run}");
    run.exits(i32::from(!errors.is_empty()))
}

/// The listed keys, as `fate key`.
fn listed(run: &Run) -> Vec<String> {
    let line = |row: &serde_json::Value| format!("{} {}", row["fate"].as_str().unwrap(), row["key"].as_str().unwrap());
    run.json()["keys"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_three_outcomes_of_the_sample_migration() -> Result<()> {
    let sample = sample("migration")?;
    let dir = |name: &str| sample.path().join("migration").join(name);
    let untouched = files::strict_fingerprint(&dir("restored"))?;
    for (outcome, kind) in [("in-place", "same-history"), ("restored", "restore")] {
        let run = judges(etcdfsck_json!("diff", dir("before"), dir(outcome)), kind, &[]);
        assert_eq!(run.json()["totals"], serde_json::json!({"kept": 42}));
    }
    assert_eq!(files::strict_fingerprint(&dir("restored"))?, untouched);

    let copy = etcdfsck_json!("diff", dir("before"), dir("key-copy"));
    let copy = judges(copy, "key-copy", &["diff-lease-lost", "diff-revision-back"]);
    let keys = listed(&copy);
    let lost = |resource: &str| {
        keys.iter().filter(|key| key.starts_with(&format!("lease-lost /registry/{resource}/"))).count()
    };
    assert_eq!((keys.len(), lost("masterleases"), lost("events")), (3, 2, 1));
    etcdfsck!("diff", dir("before"), dir("key-copy"), "--data-only").exits(0).says("42 keys");

    let check = etcdfsck_json!("check", dir("key-copy")).exits(0);
    assert_eq!(check.codes("warning"), ["kube-no-lease"]);
    assert!(etcdfsck_json!("check", dir("before")).codes("warning").is_empty());
    Ok(())
}

#[test]
fn a_directory_and_its_backups() -> Result<()> {
    for series in [Series::V3_2, Series::V3_7] {
        let fixture = Fixture::whole_log(series)?;
        let run = judges(etcdfsck_json!("diff", fixture.data_dir, fixture.backup), "same-history", &[]);
        assert_eq!(run.json()["totals"]["kept"], fixture.served.keys.len());
        let behind = etcdfsck_json!("diff", fixture.data_dir, fixture.earlier_backup).exits(1);
        assert!(
            behind.json()["move"] == "same-history" && behind.codes("error").contains(&"diff-revision-back".into())
        );
    }
    Ok(())
}

#[test]
fn damage_is_never_taken_for_agreement() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    Damage::DbZeroLeaf.apply(&fixture.data_dir, 1)?;
    let run = etcdfsck_json!("diff", fixture.data_dir, fixture.data_dir).exits(1);
    assert_eq!(run.codes("error"), ["diff-damaged", "diff-damaged"]);
    etcdfsck!("diff", files::segments(&fixture.data_dir)?[0], fixture.backup).exits(2).says("contains no keyspace");
    Ok(())
}
