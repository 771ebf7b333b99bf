//! `prune` keeps a copy that holds a write which the member has lost, even where compaction hides the difference.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Member, Result, files, scratch};

use super::{SERIES, destroy_an_old_leaf, make_old, put_many};
use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json};

fn assert_goes_only_with_consent(data: &Path, copy: &Path, lost_key: &str) {
    etcdfsck!("prune", data, "--delete", "--keep=0", "--apply").exits(0);
    let plan = etcdfsck_json!("prune", data, "--delete", "--only", copy, "--apply").exits(1).json();
    assert!(copy.exists());
    let named = plan["losses"][0]["keys"].as_array().unwrap();
    assert!(named.iter().any(|key| key_of(key) == lost_key.as_bytes()), "{plan}");
    etcdfsck!("prune", data, "--delete", "--only", copy, "--apply", "--accept-loss").exits(0);
    assert!(!copy.exists());
}

#[test]
fn the_directory_from_before_a_restore_stays() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let [data, copy, backup] = ["data", "data.bak", "backup"].map(|name| root.path().join(name));
    let member = Member::new(SERIES, &data)?;
    let server = member.start()?;
    put_many(server.client(), "k", 20, "v")?;
    server.client().save_backup(&backup)?;
    put_many(server.client(), "orders", 10, "only here")?;
    server.stop()?;
    fs::rename(&data, &copy)?;
    member.restore(&backup, &[])?;
    let server = member.start()?;
    for round in 0..10 {
        put_many(server.client(), "k", 5, &round.to_string())?;
    }
    server.client().compact(server.client().revision()?)?;
    server.client().put("/later", "v")?;
    server.stop()?;
    assert_goes_only_with_consent(&data, &copy, "/orders/3");
    Ok(())
}

#[test]
fn a_copy_from_before_a_loss_stays_and_one_from_before_a_delete_goes() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let [data, copy, backup] = ["data", "data.bak", "backup"].map(|name| root.path().join(name));
    let member = Member::new(SERIES, &data)?;
    make_old(&member, &backup)?;
    member.start()?.stop()?;
    files::sparse_copy(&data, &copy)?;
    let server = member.start()?;
    server.client().delete("/old/1")?;
    server.client().compact(server.client().put("/old/2", "later")?)?;
    server.stop()?;
    etcdfsck!("prune", data, "--delete", "--keep=0", "--apply").exits(0);
    assert!(!copy.exists());

    files::sparse_copy(&data, &copy)?;
    destroy_an_old_leaf(&member)?;
    etcdfsck!("repair", data, "--apply", "--accept-loss", "--no-undo").exits(0);
    assert_goes_only_with_consent(&data, &copy, "/old/50");
    Ok(())
}
