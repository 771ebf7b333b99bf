use std::fs;

use etcdfsck_testkit::{ApiServer, Result, Served, wait_until};
use serde_json::{Value, json};

use super::{Runbook, follow, quorum_lost};
use crate::look::incident::next_second;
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
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    let copy_a_member = |scene: &mut Scene| {
        scene.client(1).compact(scene.client(1).revision()?)?;
        book.step(scene, "1")?.exits(0);
        wait_until("the API server has reconnected", || Ok(read().is_ok_and(|now| now != before)))
    };

    let time = next_second()?;
    scene.stand_in("14:00", time);
    scene.stand_in("14:05", time);
    server.apply(&[object("ConfigMap", json!({"colour": "red", "debug": "on"}))])?;
    copy_a_member(scene)?;
    book.step(scene, "7")?.exits(0).says("+  colour: red");
    book.step(scene, "7.2")?.exits(0).says_quoted("is revision").says("configmap/web replaced");
    assert_eq!(read()?, before);
    book.step(scene, "Confirm.2")?.exits(0);

    // No controller runs here, so the test does what the one for namespaces would.
    server.kubectl(&["delete", "namespace/shop", "--wait=false"])?;
    let terminating = scene.client(1).get("/registry/namespaces/shop")?.unwrap().mod_revision;
    server.kubectl(&["delete", "configmaps,secrets", "--namespace=shop", "--all"])?;
    let mut namespace: Value = serde_json::from_str(&server.kubectl(&["get", "namespace/shop", "--output=json"])?)?;
    namespace["spec"] = json!({});
    let file = scene.path(1, "/root/final.json");
    fs::write(&file, namespace.to_string())?;
    server.kubectl(&["replace", "--raw=/api/v1/namespaces/shop/finalize", "--filename", file.to_str().unwrap()])?;
    copy_a_member(scene)?;
    let listed = book.step(scene, "2")?.exits(0).says("/registry/secrets/shop/web");
    let revision = listed.says_quoted("For the state before that").after("use --rev ").to_owned();
    assert_eq!(revision, (terminating - 1).to_string());
    scene.stand_in("48210", revision);
    book.step(scene, "2.3")?.exits(0).says("/registry/secrets/shop/web");
    book.step(scene, "5.2")?.exits(0);
    scene.run(1, "etcdfsck get /root/rewound.db ns/shop --decode")?.exits(0).says("phase: Active");
    book.step(scene, "3")?.exits(0);
    book.step(scene, "4")?.exits(0).says("namespace/shop created").says("secret/web created");
    assert_eq!(read()?, before);

    fs::remove_dir_all(scene.path(1, "/root/rescued"))?;
    server.kubectl(&["delete", "configmaps,secrets", "--namespace=shop", "--all"])?;
    book.step(scene, "6")?.exits(0);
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
