use std::fs;

use etcdfsck_testkit::{ROOT_PASSWORD, Result, files, wait_until};

use super::{Runbook, follow};
use crate::manual::scene::{BACKUP, Scene};

const EDIT: &str = "--delete-prefix /registry/events/shop/";

#[test]
fn every_branch() -> Result<()> {
    follow("offline-edit", &[a_flood_on_three, a_corrupt_object, a_lost_password])
}

fn a_flood_on_three(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &["--quota-backend-bytes=1048576"])?, &[1, 2, 3]);
    let (served, mut number) = (scene.served()?, 0);
    wait_until("etcd raises NOSPACE", || {
        number += 1;
        let _ = scene.client(1).put(format!("/registry/events/shop/{number}"), "x".repeat(50_000));
        Ok(!scene.client(1).alarms()?.is_empty())
    })?;
    book.step_on_each(scene, all, "1")?;
    book.step(scene, "2")?.exits(0).says_quoted("has most of the live data or keys").says(EDIT);
    book.step(scene, "4")?.exits(0);
    for &node in all {
        book.step_on(scene, node, "4.2")?.exits(0).says_quoted("Fingerprint").says_quoted("Done.");
    }
    book.step_on_each(scene, all, "5")?;
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(all, &served)
}

fn a_corrupt_object(book: &Runbook) -> Result<()> {
    let (scene, key) = (&mut Scene::new(1, &[])?, "/registry/configmaps/shop/web");
    scene.client(1).put("/registry/namespaces/default", r#"{"apiVersion":"v1","kind":"Namespace"}"#)?;
    scene.client(1).put(key, r#"{"apiVersion":"v1","kind":"ConfigMap"}"#)?;
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    let served = scene.served()?;
    scene.client(1).put(key, "k8s\0 broken")?;
    book.step(scene, "1")?.exits(0);
    scene.run(1, "etcdfsck check /var/lib/etcd")?.says("kube-object-undecodable");

    let before = files::fingerprint(&scene.data_dir(1))?;
    scene.stand_in(EDIT, format!("--delete {key}"));
    book.step(scene, "3")?.exits(1).says_quoted("LOSES DATA").says(key);
    book.step(scene, "3.2")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);

    scene.stand_in(EDIT, format!("--put {key} --from {}", scene.path(1, BACKUP).display()));
    book.step(scene, "3.2")?.exits(0);
    book.step(scene, "5")?.exits(0);
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(&[1], &served)
}

fn a_lost_password(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let served = scene.served()?;
    scene.client(1).add_user("root", "forgotten", "\0", "\0")?;
    assert!(scene.client(1).enable_auth().is_err() && scene.client(1).probe_write().is_err());
    book.step(scene, "1")?.exits(0);
    scene.stand_in(EDIT, "--disable-auth");
    book.step(scene, "3.2")?.exits(0);
    book.step(scene, "5")?.exits(0);
    scene.assert_serves(&[1], &served)?;
    fs::write(scene.path(1, "/root/password"), format!("{ROOT_PASSWORD}\n"))?;
    book.step(scene, "6")?.exits(0);
    assert!(scene.client(1).probe_write().is_err());
    scene.client(1).login("root", ROOT_PASSWORD)?.probe_write()
}
