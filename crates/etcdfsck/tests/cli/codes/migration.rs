//! What `diff` finds after a move, and the traces that a move leaves in Kubernetes data.

use std::path::Path;

use anyhow::Context;
use etcdfsck_format::schema::bucket;
use etcdfsck_testkit::damage::{Bucket, edit_bucket};
use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{Damage, Result, files};

use super::inputs::{SERIES, copy_beside, suffer};
use super::{Row, row};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json, forge};

pub const ROWS: &[Row] = &[
    row("diff-missing", restore_of_an_older_backup),
    row("diff-changed", || diff_after(|new| suffer(new, Damage::DbFlipValue))),
    row("diff-extra", restore_of_an_older_backup),
    row("diff-renumbered", same_puts_in_another_order),
    row("diff-undecided", later_deletes_that_were_compacted),
    row("diff-lease-lost", copy_key_by_key),
    row("diff-leases", || diff_after(|new| edit_bucket(&files::db(new), bucket::LEASE, Bucket::clear))),
    row("diff-revision-back", restore_of_an_older_backup),
    row("diff-auth", || diff_after(|new| edit_bucket(&files::db(new), bucket::USERS, Bucket::clear))),
    row("diff-alarm", || diff_after(forge::commit_alarm)),
    row("diff-v2", backup_of_a_member_with_v2_keys),
    row("diff-identity", restore_of_an_older_backup),
    row("diff-later-writes", || diff_after(|new| forge::commit_put(new, "/later", "value"))),
    row("diff-damaged", || diff_after(|new| suffer(new, Damage::DbZeroLeaf))),
    row("kube-no-lease", || check_kubernetes_after_put("/registry/masterleases/127.0.0.2", "")),
    row("kube-revision-back", || check_kubernetes_after_put("compact_rev_key", "1000000")),
    row("kube-object-undecodable", || check_kubernetes_after_put("/registry/configmaps/shop/text", "typed by hand")),
    row("kube-object-unreadable", check_without_the_identity_provider),
];

/// Compares a backup with its own member, after `change` was made to that.
fn diff_after(change: fn(&Path) -> Result<()>) -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    change(&fixture.data_dir)?;
    Ok(etcdfsck_json!("diff", fixture.backup, fixture.data_dir))
}

fn restore_of_an_older_backup() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    let new = fixture.beside("new");
    etcdfsck!("restore", fixture.earlier_backup, "--out", new).exits(0);
    Ok(etcdfsck_json!("diff", fixture.data_dir, new))
}

fn same_puts_in_another_order() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    let (old, new) = (&fixture.data_dir, &copy_beside(&fixture, "new")?);
    for (dir, key) in [(old, "/one"), (old, "/two"), (new, "/two"), (new, "/one")] {
        forge::commit_put(dir, key, "value")?;
    }
    Ok(etcdfsck_json!("diff", old, new))
}

fn later_deletes_that_were_compacted() -> Result<Run> {
    let fixture = Fixture::one_of_three(SERIES)?;
    let peers = fixture.peers.as_ref().context("it is a sole voter")?;
    Ok(etcdfsck_json!("diff", fixture.earlier_backup, peers.compacted_backup))
}

fn copy_key_by_key() -> Result<Run> {
    let sample = fixtures::sample("migration")?;
    let dirs = sample.path().join("migration");
    Ok(etcdfsck_json!("diff", dirs.join("before"), dirs.join("key-copy")))
}

fn backup_of_a_member_with_v2_keys() -> Result<Run> {
    let (member, elsewhere) = (fixtures::unpack("corpus/v34-v2-auth.tar.xz")?, files::scratch()?);
    let backup = elsewhere.path().join("backup.db");
    files::sparse_copy(&files::db(member.path()), &backup)?;
    Ok(etcdfsck_json!("diff", member.path(), backup))
}

fn check_kubernetes_after_put(key: &str, value: &str) -> Result<Run> {
    let member = fixtures::unpack("corpus/v35-kubernetes.tar.xz")?;
    forge::commit_put(member.path(), key, value)?;
    Ok(etcdfsck_json!("check", member.path()))
}

fn check_without_the_identity_provider() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    crate::forge::commit_put(&fixture.data_dir, "/registry/secrets/shop/login", r#"{"kind":"Secret"}"#)?;
    let config = fixture.beside("encryption.yaml");
    std::fs::write(&config, "resources: [{resources: [secrets], providers: [{kms: {name: vault}}]}]")?;
    Ok(etcdfsck_json!("check", fixture.data_dir, "--encryption-config", config))
}
