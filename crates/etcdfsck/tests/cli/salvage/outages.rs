//! Old members whose tree walks, or seems to, and must not be believed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::unpack;
use etcdfsck_testkit::{Member, Result, Series, Served, files, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::zero_page;
use crate::repair_damage::is_named;
use crate::{etcdfsck, etcdfsck_json};

/// A member that was stopped dead, and what etcd serves on it undamaged.
struct Incident {
    root: TempDir,
    dir: PathBuf,
    series: Series,
    truth: Served,
}

impl Incident {
    fn open(name: &str, series: Series) -> Result<Option<Self>> {
        if !series.available() {
            return Ok(None);
        }
        let root = unpack(&format!("incidents/{name}.tar.xz"))?;
        let (dir, copy) = (root.path().join("data"), root.path().join("truth"));
        files::sparse_copy(&dir, &copy)?;
        Ok(Some(Self { truth: serve(series, &copy)?, root, dir, series }))
    }

    /// Repairs with consent, which has to be needed. Gives the keys that differ, all of which a loss must name.
    fn repair(&self) -> Result<(Value, BTreeSet<String>)> {
        etcdfsck!("repair", self.dir, "--apply").exits(1);
        let plan = etcdfsck_json!("repair", self.dir, "--apply", "--accept-loss").exits(0).json();
        let (after, mut differing) = (serve(self.series, &self.dir)?, BTreeSet::new());
        for key in after.differing_keys(&self.truth) {
            let revision = self.truth.key(key).map(|row| row.mod_revision);
            assert!(is_named(plan["losses"].as_array().unwrap(), key, revision), "{} {plan}", key.escape_ascii());
            differing.insert(String::from_utf8(key.to_vec())?);
        }
        assert_eq!(plan["key_counts"]["after"], after.keys.len());
        Ok((plan, differing))
    }
}

fn serve(series: Series, dir: &Path) -> Result<Served> {
    let server = Member::new(series, dir)?.start()?;
    let served = Served::read(server.client())?;
    server.client().probe_write()?;
    Ok(served)
}

fn keys_on_page(db: &Path, page: u64) -> Result<BTreeSet<String>> {
    let rows = survey_backend(db)?.rows.into_iter().filter(|row| row.page == page);
    Ok(rows.map(|row| String::from_utf8(row.key)).collect::<Result<_, _>>()?)
}

#[test]
fn an_old_root_whose_pages_were_reused_is_no_whole_commit() -> Result<()> {
    let Some(incident) = Incident::open("old-commit", Series::V3_5)? else { return Ok(()) };
    let db = files::db(&incident.dir);
    let on_page = keys_on_page(&db, 55)?;
    zero_page(&db, 55)?;

    let (plan, differing) = incident.repair()?;
    assert_eq!((differing.len(), &differing), (6, &on_page));
    assert_eq!(plan["losses"][0]["revisions"], json!([{"first": 302, "last": 307}]));
    Ok(())
}

#[test]
fn a_leaf_from_before_a_compaction_revives_no_key_that_the_log_deletes() -> Result<()> {
    let Some(incident) = Incident::open("stale-leaf", Series::V3_6)? else { return Ok(()) };
    files::overwrite(&files::db(&incident.dir), 9 * 4096, &fs::read(incident.root.path().join("page-9"))?)?;
    assert_eq!(incident.repair()?.1, BTreeSet::new());
    Ok(())
}

#[test]
fn a_swap_that_cites_a_lost_row_still_holds_and_so_do_those_after_it() -> Result<()> {
    let Some(incident) = Incident::open("unapplied-swaps", Series::V3_5)? else { return Ok(()) };
    let db = files::db(&incident.dir);
    let on_page = keys_on_page(&db, 14)?;
    zero_page(&db, 14)?;

    let (_, differing) = incident.repair()?;
    assert!(!differing.is_empty() && differing.is_subset(&on_page), "{differing:?}");
    Ok(())
}

/// The failed write looks like a success, and then the next guard proposes a start that is 11 revisions too early.
#[test]
fn a_log_is_not_begun_at_a_revision_from_which_it_cannot_reach_its_own_rows() -> Result<()> {
    let Some(incident) = Incident::open("conflict-after-shrink", Series::V3_4)? else { return Ok(()) };
    files::truncate(&files::db(&incident.dir), 384 << 10)?;
    let (_, differing) = incident.repair()?;
    assert!(differing.contains("/registry/pods/team-0/object-1051"), "{differing:?}");
    let served = serve(incident.series, &incident.dir)?;
    let value = |served: &Served| Some(served.key(b"/registry/leases/kube-node-lease/node-2")?.value.clone());
    assert!(value(&served).is_some() && value(&served) == value(&incident.truth));
    Ok(())
}

/// Their clients chose lease IDs, so it is not known which of their puts etcd refused.
#[test]
fn a_wrong_guess_that_the_count_of_revisions_hides_is_still_named() -> Result<()> {
    for (name, series, page) in [
        ("guess-near-log-start", Series::V3_5, 6),
        ("guesses-that-cancel", Series::V3_5, 13),
        ("refused-put-over-lost-row", Series::V3_6, 5),
        ("revoke-of-guessed-key", Series::V3_5, 3),
    ] {
        let Some(incident) = Incident::open(name, series)? else { continue };
        zero_page(&files::db(&incident.dir), page)?;
        incident.repair()?;
    }
    Ok(())
}

#[test]
fn check_and_keys_show_what_can_be_salvaged_under_a_lost_branch() -> Result<()> {
    let root = unpack("incidents/old-commit.tar.xz")?;
    let dir = root.path().join("data");
    let sound = etcdfsck!("keys", dir).exits(0).stdout.clone();
    for branch in survey_backend(&files::db(&dir))?.branches {
        zero_page(&files::db(&dir), branch)?;
    }
    let check = etcdfsck_json!("check", dir).exits(1).target();
    assert_eq!(check["salvageable"]["keys"], 4020);
    assert!(check["backend"]["keys"].as_u64().unwrap() < 100);
    etcdfsck!("check", dir).exits(1).says("4020 keys can be recovered");
    assert_eq!(etcdfsck!("keys", dir).stdout, sound);
    Ok(())
}

#[test]
fn the_last_backup_is_restored_as_far_as_it_can_be_read() -> Result<()> {
    let root = unpack("incidents/only-backup-damaged.tar.xz")?;
    let (backup, lone, scratch) = (root.path().join("bad.db"), root.path().join("db"), scratch()?);
    fs::copy(&backup, &lone)?;
    files::truncate(&lone, fs::metadata(&lone)?.len() - 32)?;
    for (name, source) in [("from-backup", &backup), ("from-db", &lone)] {
        let out = scratch.path().join(name);
        let refused = etcdfsck_json!("restore", source, "--out", out, "--skip-hash-check").exits(1).json();
        assert_eq!((&refused["refusal"], &refused["key_counts"]["after"]), (&json!("needs-accept-loss"), &json!(186)));
        assert!(!out.exists());

        let done = etcdfsck_json!("restore", source, "--out", out, "--accept-loss").exits(0).json();
        assert_eq!(done["losses"], refused["losses"]);
        assert_eq!(done["losses"][0]["revisions"], json!([{"first": 72, "last": 85}]));
        if Series::V3_5.available() {
            assert_eq!(serve(Series::V3_5, &out)?.keys.len(), 186);
        }
    }
    Ok(())
}

#[test]
fn a_tree_that_looks_sound_is_not_believed_where_damage_keeps_the_log_from_checking_it() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = unpack("incidents/leaf-as-top-and-torn-log.tar.xz")?;
    let dir = root.path().join("data");
    etcdfsck!("repair", dir, "--apply").exits(0);
    assert_eq!(serve(Series::V3_5, &dir)?.keys.len(), 400);
    Ok(())
}

/// What etcd serves after a repair of `data`, from `backup.db` if there is one.
fn repaired(name: &str, series: Series) -> Result<Option<Served>> {
    if !series.available() {
        return Ok(None);
    }
    let root = unpack(&format!("incidents/{name}.tar.xz"))?;
    let (dir, backup) = (root.path().join("data"), root.path().join("backup.db"));
    if backup.exists() {
        etcdfsck!("repair", dir, "--from", backup, "--apply", "--accept-loss").exits(0);
    } else {
        etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(0);
    }
    serve(series, &dir).map(Some)
}

#[test]
fn guards_that_agree_by_chance_do_not_tie_in_writes_that_a_restore_threw_away() -> Result<()> {
    let Some(served) = repaired("abandoned-backup", Series::V3_4)? else { return Ok(()) };
    assert_eq!(served.key(b"/registry/configmaps/team-0/object-441").map(|row| row.mod_revision), Some(440));
    assert!(served.key(b"/registry/configmaps/team-1/object-225").is_none());
    Ok(())
}

#[test]
fn a_row_that_a_backup_confirms_still_refutes_a_tree_that_passes_it_over() -> Result<()> {
    let Some(served) = repaired("false-start-and-backup", Series::V3_7)? else { return Ok(()) };
    assert_eq!(served.keys.len(), 441);
    Ok(())
}

#[test]
fn a_row_that_runs_into_the_padding_of_another_leaf_hides_none_of_its_rows() -> Result<()> {
    let Some(served) = repaired("row-behind-foreign-page", Series::V3_4)? else { return Ok(()) };
    assert_eq!(served.key(b"/registry/configmaps/team-0/object-286").map(|row| row.mod_revision), Some(286));
    Ok(())
}

#[test]
fn a_backup_that_goes_on_from_a_sound_sole_voter_brings_its_later_writes() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [dir, copy, backup] = ["data", "copy", "backup.db"].map(|name| scratch.path().join(name));
    let member = Member::new(Series::V3_5, &dir)?;
    let server = member.start()?;
    (0..20).try_for_each(|number| server.client().put(format!("/early/{number}"), "x").map(drop))?;
    server.stop()?;
    files::sparse_copy(&dir, &copy)?;
    let server = member.start()?;
    server.client().put("/later", "x")?;
    server.client().save_backup(&backup)?;
    let truth = Served::read(server.client())?;
    server.stop()?;

    etcdfsck!("check", dir, "--from", backup).exits(0);
    assert_eq!(etcdfsck_json!("check", copy, "--from", backup).exits(1).codes("error"), ["copy-ahead"]);
    etcdfsck!("repair", copy, "--from", backup, "--apply", "--accept-loss").exits(0);
    etcdfsck!("check", copy, "--from", backup).exits(0);
    assert_eq!(serve(Series::V3_5, &copy)?.keys, truth.keys);
    Ok(())
}

#[test]
fn a_request_that_writes_nothing_does_not_tie_a_restored_member_to_its_old_history() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [old, dir, early, late] = ["old", "data", "early.db", "late.db"].map(|name| scratch.path().join(name));
    let member = Member::new(Series::V3_5, &old)?;
    let server = member.start()?;
    for backup in [&early, &late] {
        (0..20).try_for_each(|number| server.client().put(format!("/keys/{number}"), "x").map(drop))?;
        server.client().save_backup(backup)?;
    }
    server.stop()?;
    fs::remove_dir_all(&old)?;
    member.restore(&early, &[])?;
    let server = member.start()?;
    server.client().delete("/nothing")?;
    server.stop()?;
    fs::rename(&old, &dir)?;
    etcdfsck!("check", dir, "--from", late).exits(0);
    Ok(())
}

#[test]
fn a_delete_that_was_refused_under_earlier_permissions_is_not_replayed() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = unpack("incidents/refused-delete.tar.xz")?;
    let dir = root.path().join("data");
    etcdfsck!("repair", dir, "--apply", "--accept-loss").exits(0);
    let server = Member::new(Series::V3_5, &dir)?.start()?;
    assert_eq!(server.client().login("root", "p")?.get("secret")?.map(|row| row.value), Some(b"keep me".to_vec()));
    Ok(())
}
