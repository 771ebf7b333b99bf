use std::fs;

use etcdfsck_testkit::{Client, KeyValue, Result, Served, files};

use super::{Runbook, follow};
use crate::manual::scene::Scene;

const SETTINGS: &str = "/registry/configmaps/shop/settings";
const EVENT: &str = "/registry/events/shop/started";

#[test]
fn every_branch() -> Result<()> {
    follow("after-a-migration", &[a_faithful_restore, a_copy_that_stopped, a_copy_without_leases])
}

/// A member with Kubernetes keys, whose directory is then put aside as the old side.
fn retired() -> Result<(Scene, Served)> {
    let mut scene = Scene::new(1, &[])?;
    let object = |kind| format!(r#"{{"apiVersion":"v1","kind":"{kind}","metadata":{{"name":"made-up"}}}}"#);
    scene.write_orders(1..=10)?;
    scene.client(1).put(SETTINGS, object("ConfigMap"))?;
    scene.client(1).put_leased(EVENT, object("Event"), scene.client(1).grant(3600)?)?;
    scene.client(1).save_backup(&scene.path(1, "/root/moved.db"))?;
    let served = scene.served()?;
    scene.host(1).stop()?;
    fs::rename(scene.data_dir(1), scene.path(1, "/var/lib/etcd.old"))?;
    Ok((scene, served))
}

fn copy<'a>(rows: impl IntoIterator<Item = &'a KeyValue>, client: &Client) -> Result<()> {
    rows.into_iter().try_for_each(|row| client.put(&row.key, &row.value).map(drop))
}

fn a_faithful_restore(book: &Runbook) -> Result<()> {
    let (scene, _) = &mut retired()?;
    let backup = scene.path(1, "/root/moved.db");
    scene.host(1).member.restore(&backup, &[])?;
    scene.run(1, "systemctl start etcd")?;
    scene.write_orders(31..=32)?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "2")?.exits(0).says_quoted("Nothing was lost");
    book.step(scene, "Confirm")?.exits(0);
    Ok(())
}

fn a_copy_that_stopped(book: &Runbook) -> Result<()> {
    let (scene, served) = &mut retired()?;
    scene.run(1, "systemctl start etcd")?;
    copy(served.keys.iter().take_while(|row| row.key != SETTINGS.as_bytes()), scene.client(1))?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "2")?.exits(1).says_quoted("diff-missing").says(SETTINGS);
    book.step(scene, "3")?.exits(0).says("kind: ConfigMap");
    book.step(scene, "3.2")?.exits(0);

    scene.host(1).stop()?;
    fs::remove_dir_all(scene.data_dir(1))?;
    let backup = scene.path(1, "/root/before.db");
    scene.host(1).member.restore(&backup, &[])?;
    scene.host(1).spawn()?;
    scene.assert_serves(&[1], served)
}

fn a_copy_without_leases(book: &Runbook) -> Result<()> {
    let (scene, served) = &mut retired()?;
    scene.run(1, "systemctl start etcd")?;
    copy(&served.keys, scene.client(1))?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "2")?.exits(1).says_quoted("diff-lease-lost").says_quoted("diff-revision-back");
    book.step(scene, "Confirm")?.exits(1).says_quoted("kube-no-lease");

    scene.host(1).stop()?;
    let before = files::fingerprint(&scene.data_dir(1))?;
    book.step(scene, "4")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);

    book.step(scene, "4")?.exits(0);
    book.step(scene, "4.2")?.exits(0);
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found");
    let mended = scene.served()?;
    assert!(mended.revision > served.revision && mended.key(EVENT).is_some_and(|row| row.lease != 0));
    scene.assert_serves(&[1], served)
}
