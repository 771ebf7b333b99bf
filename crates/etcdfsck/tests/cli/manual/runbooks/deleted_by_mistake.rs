use etcdfsck_testkit::{ApiServer, Result, Served, wait_until};
use serde_json::json;

use super::{Runbook, follow, quorum_lost};
use crate::manual::scene::{BACKUP, Scene};

#[test]
fn every_branch() -> Result<()> {
    if !ApiServer::available() {
        return Ok(());
    }
    follow("deleted-by-mistake", &[objects_put_back, keys_put_back, taken_back])
}

/// Deletes the orders and compacts, so that the backend no longer has them. Gives what was served before.
fn blunder(scene: &mut Scene) -> Result<Served> {
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    scene.write_orders(25..=35)?;
    let served = scene.served()?;
    scene.client(1).compact(scene.client(1).delete_range("/app/", "/app0")?)?;
    Ok(served)
}

fn objects_put_back(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let server = ApiServer::start(scene.client(1), &[])?;
    scene.install("kubectl", &server.kubectl_command()?)?;
    let object = |kind, data| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "web", "namespace": "shop"}, "data": data});
    server.apply(&[
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
        object("ConfigMap", json!({"colour": "green"})),
        object("Secret", json!({"password": "bWFkZS11cA=="})),
    ])?;
    let read = || server.kubectl(&["get", "configmaps,secrets", "--namespace=shop", "-o=jsonpath={..data}"]);
    let before = read()?;
    assert!(before.contains("green"), "{before}");
    server.kubectl(&["delete", "configmaps,secrets", "--namespace=shop", "--all"])?;
    scene.client(1).compact(scene.client(1).revision()?)?;

    book.step(scene, "1")?.exits(0);
    wait_until("the API server has reconnected", || Ok(read().is_ok_and(|now| now != before)))?;
    book.step(scene, "2")?.exits(0).says("/registry/secrets/shop/web");
    book.step(scene, "3")?.exits(0);
    book.step(scene, "4")?.exits(0).says("secret/web created");
    assert_eq!(read()?, before);
    Ok(())
}

fn keys_put_back(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let served = blunder(scene)?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "2")?.exits(1).says_quoted("no deleted value was found");
    book.step(scene, "2.2")?.exits(0).says("35 deleted keys").says_quoted("DELETED AT");
    book.step(scene, "3.2")?.exits(0);
    assert!(!book.step(scene, "Confirm")?.exits(0).text.contains("/app/orders/"));
    book.step(scene, "4")?.exits(0).says("put back: /app/orders/35");
    book.step(scene, "Confirm")?.exits(0).says("/app/orders/35");
    book.step(scene, "Confirm.2")?.exits(0);
    assert!(!scene.path(1, "/root/rescued").exists());
    scene.assert_serves(&[1], &served)
}

fn taken_back(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(3, &[])?;
    let served = blunder(scene)?;
    scene.client(1).put("/later", "given up")?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "5")?.exits(0).says(&format!(" {} ", served.revision + 1));
    scene.stand_in("48210", served.revision);
    book.step(scene, "5.2")?.exits(0);
    quorum_lost::restore(&Runbook::open("quorum-lost")?, scene, "/root/rewound.db", &served)
}
