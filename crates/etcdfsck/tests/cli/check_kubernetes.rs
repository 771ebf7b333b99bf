//! `check` on what a real kube-apiserver wrote.

use anyhow::Context;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{ApiServer, Member, Result, Series, files, scratch, wait_until};
use serde_json::{Value, json};

use crate::etcdfsck_json;
use crate::run::key_of;

const KEY: &[u8] = b"/registry/configmaps/default/settings-7";

#[test]
fn a_compacted_and_purged_store_is_clean_and_a_flipped_bit_in_it_is_found() -> Result<()> {
    if !Series::V3_6.available() || !ApiServer::available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(Series::V3_6, root.path().join("data"))?.flag("--snapshot-count=50");
    let etcd = member.start()?;
    let kubernetes = ApiServer::start(etcd.client(), &["--etcd-compaction-interval=1s"])?;
    kubernetes.apply(&objects("first"))?;
    etcd.client().fill_segment()?;
    kubernetes.apply(&objects("second"))?;
    let cut = etcd.client().revision()?;
    wait_until("kube-apiserver compacts", || Ok(etcd.client().keys_at(cut - 1).is_err()))?;
    kubernetes.apply(&objects("third"))?;
    kubernetes.kubectl(&["delete", "configmap", "settings-1", "settings-2"])?;
    drop(kubernetes);
    etcd.stop()?;
    member.start_purging()?.stop()?;

    let run = etcdfsck_json!("check", member.data_dir, "--fail-on", "warning").exits(0);
    assert_eq!(run.target()["restart"], "starts", "{run}");

    let db = files::db(&member.data_dir);
    let row = survey_backend(&db)?.rows.into_iter().rfind(|row| row.key == KEY).context("no such row")?;
    // Inside the text of the value, where the object still decodes.
    files::flip_bit(&db, row.value_bytes.end - 12, 0)?;
    let run = etcdfsck_json!("check", member.data_dir).exits(1);
    assert_eq!(run.target()["restart"], "wrong-data", "{run}");
    let finding = &run.findings()[0];
    assert_eq!(finding["code"], "db-row-differs", "{run}");
    assert_eq!(key_of(&finding["evidence"]["keys"][0]), KEY, "{run}");
    assert_eq!(finding["evidence"]["revision"], row.revision, "{run}");
    assert!(finding["evidence"]["raft_index"].is_u64(), "{run}");
    Ok(())
}

fn objects(edition: &str) -> Vec<Value> {
    let object = |kind: &str, name: String, field: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {"notes": format!("the {edition} edition of {name}")}});
    let pair = |number| {
        [
            object("ConfigMap", format!("settings-{number}"), "data"),
            object("Secret", format!("login-{number}"), "stringData"),
        ]
    };
    (0..20).flat_map(pair).collect()
}
