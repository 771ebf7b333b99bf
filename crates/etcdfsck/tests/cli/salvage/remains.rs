//! What `repair` takes from freed and cut-off pages, where the log no longer tells which keys were deleted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Member, Result, Served, files, scratch};
use serde_json::Value;

use super::{SERIES, served_by, zero_page};
use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json};

/// A restored member, so that no entry explains its rows, whose file still has the pages from before a compaction.
/// The pages of the deletes themselves are gone, as if written over.
fn restored_after_deletes(scratch: &Path) -> Result<(PathBuf, Served)> {
    let (origin, dir, backup) = (scratch.join("origin"), scratch.join("data"), scratch.join("backup.db"));
    let server = Member::new(SERIES, &origin)?.start()?;
    let (client, key) = (server.client(), |number: u32| format!("/keys/{number:04}"));
    // Few enough rows for one batch of compaction: a second would reuse the pages that the first has freed.
    for number in 0..430 {
        client.put("/busy", "x")?;
        client.put(key(number), format!("{number:01500}"))?;
    }
    (0..430).filter(|number| number % 7 < 2).try_for_each(|number| client.delete(key(number)).map(drop))?;
    client.compact(client.revision()?)?;
    client.save_backup(&backup)?;
    server.stop()?;
    let member = Member::new(SERIES, &dir)?;
    member.restore(&backup, &[])?;
    let server = member.start()?;
    server.client().put("/later", "x")?;
    let served = Served::read(server.client())?;
    server.stop()?;
    wipe_freed_tombstones(&files::db(&dir))?;
    Ok((dir, served))
}

fn wipe_freed_tombstones(db: &Path) -> Result<()> {
    let (reachable, file) = (survey_backend(db)?.reachable, std::fs::read(db)?);
    let has_tombstone = |page: &[u8]| page.windows(10).any(|bytes| bytes == b"_\0\0\0\0\0\0\0\0t");
    let freed = (0..).zip(file.chunks(4096)).filter(|(id, page)| !reachable.contains(id) && has_tombstone(page));
    freed.into_iter().try_for_each(|(id, _)| files::overwrite(db, id * 4096, &[b'x'; 4096]))
}

fn named_keys(plan: &Value) -> BTreeSet<Vec<u8>> {
    plan["losses"].as_array().unwrap().iter().flat_map(|loss| loss["keys"].as_array().unwrap()).map(key_of).collect()
}

fn keys_of(served: &Served) -> BTreeSet<Vec<u8>> {
    served.keys.iter().map(|row| row.key.clone()).collect()
}

#[test]
fn a_deleted_key_stays_deleted_under_a_lost_branch_and_is_named_where_a_lost_leaf_brings_it_back() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (sound, before) = restored_after_deletes(scratch.path())?;
    let survey = survey_backend(&files::db(&sound))?;
    let repaired_without = |page: u64| -> Result<(Value, Served)> {
        let dir = scratch.path().join(page.to_string());
        files::sparse_copy(&sound, &dir)?;
        zero_page(&files::db(&dir), page)?;
        Ok((etcdfsck_json!("repair", dir, "--apply", "--accept-loss").exits(0).json(), served_by(&dir)?))
    };

    let (plan, after) = repaired_without(survey.branches[1])?;
    let extra = &keys_of(&after) - &keys_of(&before);
    assert!(before.keys.iter().all(|row| after.keys.contains(row)));
    // Only a freed page without a row of the busy key passes for a current one.
    assert!(extra.len() <= 2 && extra.is_subset(&named_keys(&plan)), "{extra:?} {plan}");

    let mut revived = 0;
    for leaf in survey.leaves().into_iter().skip(60).take(6) {
        let (plan, after) = repaired_without(leaf)?;
        let extra = &keys_of(&after) - &keys_of(&before);
        assert!(extra.is_subset(&named_keys(&plan)), "{extra:?} {plan}");
        revived += extra.len();
    }
    assert!(revived > 0, "no freed page held a deleted key");
    Ok(())
}

#[test]
fn a_commit_from_before_a_restore_is_no_sign_of_a_longer_log() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let (dir, before) = restored_after_deletes(scratch.path())?;
    (0..2).try_for_each(|meta| zero_page(&files::db(&dir), meta))?;
    etcdfsck!("repair", dir, "--apply").exits(0);
    assert_eq!(served_by(&dir)?.differences(&before), [""; 0]);
    Ok(())
}
