//! Key-by-key copies of other shapes than the specimens', made as etcd-manager makes them, by real servers.

use std::fs;
use std::path::PathBuf;

use etcdfsck_format::Message;
use etcdfsck_source::manager::{Cluster, Node, State};
use etcdfsck_testkit::{Client, KeyValue, Member, Result, Series, for_each_case, scratch};

use crate::backups::pack::gzip;
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_5;

#[derive(Debug)]
struct Case {
    name: &'static str,
    /// Whether the source's keys are created in key order, as those of an earlier copy are.
    is_in_order: bool,
    /// What the source takes after the backup that is copied.
    after_backup: fn(&Client) -> Result<()>,
    copied: usize,
    after_copy: fn(&Client) -> Result<()>,
    check: i32,
    diff: i32,
    is_freed: bool,
}

const WHOLE: Case = Case {
    name: "whole",
    is_in_order: false,
    after_backup: |_| Ok(()),
    copied: 40,
    after_copy: |_| Ok(()),
    check: 0,
    diff: 0,
    is_freed: true,
};
const PARTIAL: Case = Case { name: "partial", copied: 30, check: 1, diff: 1, is_freed: false, ..WHOLE };
const OLDER: Case = Case { name: "older", diff: 1, is_freed: false, ..WHOLE };

fn key(number: usize) -> String {
    format!("/keys/{number:02}")
}

/// Deletes some keys, and rewrites others and the last.
fn live_on(client: &Client) -> Result<()> {
    [0, 7, 8, 20].iter().try_for_each(|number| client.delete(key(*number)).map(drop))?;
    [3, 39].iter().try_for_each(|number| client.put(key(*number), "rewritten").map(drop))
}

/// Takes more revisions than there are keys, none of which leaves a trace.
fn churn(client: &Client) -> Result<()> {
    (0..30).try_for_each(|_| client.put("/a-lock", "held").and_then(|_| client.delete("/a-lock")).map(drop))
}

#[test]
fn whole_partial_and_older_copies_are_told_apart_after_a_compaction() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let cases = [
        WHOLE,
        Case { name: "whole, and in use since", after_copy: live_on, ..WHOLE },
        PARTIAL,
        Case { name: "one short", copied: 39, ..PARTIAL },
        Case { name: "partial, of an earlier copy", is_in_order: true, ..PARTIAL },
        Case { name: "partial, and the last key made anew", after_copy: live_on, ..PARTIAL },
        Case { name: "partial, and many revisions since", after_copy: churn, ..PARTIAL },
        Case { name: "older, by a last key", after_backup: |client| client.put("/late", "v").map(drop), ..OLDER },
        Case { name: "older, by deletes and rewrites", after_backup: live_on, ..OLDER },
        Case { name: "older, and many revisions since", after_backup: live_on, after_copy: churn, ..OLDER },
    ];
    for_each_case(&cases, |case| {
        let scratch = scratch()?;
        let volume = copied(case, scratch.path().join("volume"))?;
        etcdfsck!("check", volume).exits(case.check);
        etcdfsck!("diff", volume.join("data-trashcan/old"), volume, "--data-only").exits(case.diff);
        let plan = etcdfsck_json!("repair", volume).json();
        assert_eq!(plan["steps"].as_array().unwrap().is_empty(), case.check == 0, "{}", case.name);
        etcdfsck!("prune", volume, "--delete", "--apply").exits(0);
        assert_eq!(!volume.join("data-trashcan/old").exists(), case.is_freed);
        Ok(())
    })
}

/// Only the backups can tell a copy that stopped before the newest keys from a restore of an older backup.
#[test]
fn the_store_settles_what_the_volume_cannot() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let case = Case { is_in_order: true, after_backup: |client| client.put(key(40), "v").map(drop), ..OLDER };
    let (volume, store) = (copied(&case, scratch.path().join("volume"))?, scratch.path().join("store"));
    etcdfsck!("check", volume).exits(1).says("With --from STORE");
    let folder = store.join("2020-01-01T00:00:00Z-000001");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("etcd.backup.gz"), gzip(&fs::read(volume.with_extension("db"))?))?;
    fs::create_dir(store.join("control"))?;
    fs::write(store.join("control/etcd-cluster-created"), "{}")?;
    etcdfsck!("check", volume, "--from", store).exits(0).says("The restore is complete");
    Ok(())
}

/// The backup that was copied lies beside the volume.
fn copied(case: &Case, volume: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&volume)?;
    let old = Member::new(SERIES, volume.join("data-trashcan/old"))?.flag("--initial-cluster-token=old");
    let server = old.start()?;
    for number in (0..40).map(|step| if case.is_in_order { step } else { step * 17 % 40 }) {
        server.client().put(key(number), format!("value {number}"))?;
    }
    let backup: Vec<KeyValue> = server.client().keys_at(0)?;
    server.client().save_backup(&volume.with_extension("db"))?;
    (case.after_backup)(server.client())?;
    server.client().compact(server.client().revision()?)?;
    server.kill();

    let new = old.in_dir(volume.join("data/new")).flag("--initial-cluster-token=new");
    let server = new.start()?;
    backup.iter().take(case.copied).try_for_each(|row| server.client().put(&row.key, &row.value).map(drop))?;
    (case.after_copy)(server.client())?;
    server.client().compact(server.client().revision()?)?;
    server.stop()?;

    let node = Node { name: new.name, peer_urls: vec![new.peer_url], ..Node::default() };
    let cluster = Cluster { token: "new".into(), nodes: vec![node], ..Cluster::default() };
    let state = State { cluster: Some(cluster), etcd_version: SERIES.release()?, ..State::default() };
    fs::write(volume.join("state"), state.encode_to_vec())?;
    Ok(volume)
}
