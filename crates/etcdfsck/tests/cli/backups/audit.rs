//! `audit` on a directory.

use std::collections::BTreeMap;
use std::fs;

use etcdfsck_testkit::{Result, files};

use super::stores::{MAX_AGE, Store, codes, flipped, saved, twenty, verdicts};
use crate::{etcdfsck, etcdfsck_json};

const STAMP: &str = "%FT%TZ";

#[test]
fn twenty_backups_get_exactly_the_right_verdicts() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let (store, best) = twenty(saved)?;
    let before = files::fingerprint(&store.root())?;
    let run = etcdfsck_json!("audit", store.root(), MAX_AGE).exits(1);
    assert_eq!(store.expected.len(), 20);
    store.assert_verdicts(&run, store.root(), &best);
    assert_eq!(run.json()["encryption_keys"], serde_json::json!(["aescbc:key-2031"]));
    assert_eq!(
        run.json()["other_files"].as_array().unwrap().iter().filter(|file| file["expected"] == false).count(),
        3
    );
    let text = etcdfsck!("audit", store.root())
        .exits(1)
        .says("DAMAGE found; 12 of 20 backups usable")
        .says("README.md (text)");
    assert!(!text.says(&format!("{best} --out DIR")).says("aescbc:key-2031").stdout.contains("value 3"));
    assert_eq!(files::fingerprint(&store.root())?, before);
    Ok(())
}

#[test]
fn only_fresh_data_counts_against_the_age_limit() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let store = Store::new()?;
    let add = |hours, bytes| store.write(&format!("{}.db", store.time(hours, STAMP)), bytes);
    add(30, &saved.growing[0])?;
    etcdfsck!("audit", store.root()).exits(0);
    etcdfsck!("audit", store.root(), "--max-age", "2d").exits(0);
    assert_eq!(etcdfsck_json!("audit", store.root(), "--max-age", "1d").exits(1).codes("error"), ["backup-stale"]);
    add(1, &saved.empty)?;
    add(0, &saved.growing[0])?;
    etcdfsck!("audit", store.root()).exits(0);
    etcdfsck!("audit", store.root(), "--fail-on", "warning").exits(1);
    etcdfsck!("audit", store.root(), "--max-age", "1d").exits(1).says("STALE");
    etcdfsck!("audit", store.root(), "--max-age", "1d", "--allow-idle").exits(0);
    Ok(())
}

#[test]
fn copies_of_a_collapsed_backup_are_not_fresh_either() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let store = Store::new()?;
    let backups = [(33, &saved.growing[11]), (32, &saved.growing[12]), (31, &saved.growing[13])];
    for (hours, bytes) in backups.into_iter().chain([(30, &saved.collapsed), (0, &saved.collapsed)]) {
        store.write(&format!("{}.db", store.time(hours, STAMP)), bytes)?;
    }
    assert_eq!(etcdfsck_json!("audit", store.root(), "--max-age", "1d").exits(1).codes("error"), ["backup-stale"]);
    Ok(())
}

#[test]
fn a_store_without_a_usable_backup_fails() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let store = Store::new()?;
    etcdfsck!("audit", store.root()).exits(2);
    store.write("notes.txt", "none yet")?;
    etcdfsck!("audit", store.root()).exits(1).says("NO USABLE BACKUP");
    let empty = store.write("snapshot.db", &saved.empty)?;
    for path in [store.root(), empty] {
        let run = etcdfsck_json!("audit", path).exits(1);
        assert!(run.json()["best"].is_null() && codes(&run.json()["findings"]) == ["no-usable-backup"], "{run}");
    }
    Ok(())
}

#[test]
fn two_jobs_for_two_clusters_may_share_a_directory() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    for at in 0..3 {
        let time = store.time(2 - at as i64, STAMP);
        store.add(&format!("main-{time}.db"), &saved.growing[at], "usable")?;
        store.add(&format!("events-{time}.db"), &saved.foreign[at], "usable")?;
    }
    let run = etcdfsck_json!("audit", store.root()).exits(0);
    assert_eq!((verdicts(&run), run.json()["sets"].as_array().unwrap().len()), (store.expected, 2));
    Ok(())
}

#[test]
fn a_cluster_that_was_replaced_by_a_small_one_does_not_become_the_best() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    let mut add = |hours, bytes, verdict| store.add(&format!("{}.db", store.time(hours, STAMP)), bytes, verdict);
    add(5, &saved.growing[11], "usable")?;
    add(4, &saved.growing[12], "usable")?;
    let best = add(3, &saved.growing[13], "usable")?;
    add(2, &saved.foreign[0], "usable backup-cluster-replaced backup-keys-collapsed backup-revision-backwards")?;
    add(1, &saved.foreign[1], "usable backup-keys-collapsed")?;
    add(0, &saved.foreign[2], "usable backup-keys-collapsed")?;
    store.assert_verdicts(&etcdfsck_json!("audit", store.root()).exits(0), store.root(), &best);
    Ok(())
}

#[test]
fn the_cache_skips_only_what_has_not_changed() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let (mut store, best) = twenty(saved)?;
    let (root, cache) = (store.root(), store.beside("cache"));
    let audit = || {
        let run = etcdfsck_json!("audit", root, MAX_AGE, "--cache", cache).exits(1);
        let cached = run.json()["targets"].as_array().unwrap().iter().filter(|target| target["cached"] == true).count();
        (run, cached)
    };
    let ((first, cached_first), (second, cached_second)) = (audit(), audit());
    assert_eq!((cached_first, cached_second, first.findings()), (0, 20, second.findings()));

    // Same size, same modification time.
    let (oldest, path) = store.expected.keys().next().map(|key| (key.clone(), root.join(key))).unwrap();
    let modified = path.metadata()?.modified()?;
    store.add(&oldest, flipped(&saved.growing[0]), "unusable backup-checksum")?;
    fs::File::open(&path)?.set_modified(modified)?;
    let (third, cached) = audit();
    store.assert_verdicts(&third, &root, &best);
    assert_eq!(cached, 19);

    files::truncate(&cache, 100)?;
    assert_eq!(audit().1, 0);
    etcdfsck!("audit", root, "--cache", path).exits(2).says("not an audit cache");
    Ok(())
}

#[test]
fn two_stuck_jobs_do_not_make_each_other_look_fresh() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    for hours in [9, 5, 0] {
        store.add(&format!("b-{}.db", store.time(hours + 1, STAMP)), &saved.growing[0], "")?;
        store.add(&format!("a-{}.db", store.time(hours, STAMP)), &saved.growing[1], "")?;
    }
    etcdfsck!("audit", store.root(), "--max-age", "3h").exits(1).says("backup-stale");
    Ok(())
}

#[test]
fn shards_divide_a_fleet_by_cluster() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    for cluster in 0..8 {
        for (hours, verdict) in [(1, "usable"), (0, "usable backup-stuck")] {
            store.add(&format!("cluster-{cluster}/{}.db", store.time(hours, STAMP)), &saved.growing[0], verdict)?;
        }
    }
    let shards =
        ["0/3", "1/3", "2/3"].map(|shard| verdicts(&etcdfsck_json!("audit", store.root(), "--shard", shard).exits(0)));
    assert!(shards.iter().map(BTreeMap::len).sum::<usize>() == 16 && shards.iter().all(|shard| shard.len() < 16));
    assert_eq!(shards.into_iter().flatten().collect::<BTreeMap<_, _>>(), store.expected);
    etcdfsck!("audit", store.root(), "--shard", "3/3").exits(2);
    Ok(())
}

#[test]
fn names_stay_text_in_metrics_and_tables() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let store = Store::new()?;
    store.write("a\"} 9\nfake{\\\x1b[2J/snapshot.db", &saved.growing[0])?;
    store.write("b/snapshot.db", flipped(&saved.growing[0]))?;
    assert!(!etcdfsck!("audit", store.root()).exits(1).stdout.contains('\x1b'));
    let metrics = etcdfsck!("audit", store.root(), "--format", "prometheus").exits(1).stdout;
    assert!(metrics.lines().all(|line| line.starts_with("# ") || line.starts_with("etcdfsck_audit_")), "{metrics}");
    let root = store.root().display().to_string();
    for sample in [
        format!(r#"etcdfsck_audit_success{{store="{root}"}} 0"#),
        format!(r#"etcdfsck_audit_usable_backups{{store="{root}",set="{root}/b"}} 0"#),
        format!(r#"etcdfsck_audit_best_keys{{store="{root}",set="{root}/a\"}} 9\\x0afake{{\\\\x1b[2J"}} 21"#),
        format!(r#"etcdfsck_audit_findings{{store="{root}",code="backup-checksum",severity="error"}} 1"#),
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample}\n{metrics}");
    }
    Ok(())
}
