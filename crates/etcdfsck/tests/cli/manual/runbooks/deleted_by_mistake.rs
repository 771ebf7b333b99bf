use etcdfsck_testkit::{Result, Served};

use super::{Runbook, follow, quorum_lost};
use crate::manual::scene::{BACKUP, Scene};

const SETTINGS: &str = "/registry/configmaps/shop/settings";

#[test]
fn every_branch() -> Result<()> {
    follow("deleted-by-mistake", &[put_back, taken_back])
}

/// Deletes the orders and compacts, so that the backend no longer has them. Gives what was served before.
fn blunder(scene: &mut Scene) -> Result<Served> {
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    scene.write_orders(25..=35)?;
    let served = scene.served()?;
    scene.client(1).compact(scene.client(1).delete_range("/app/", "/app0")?)?;
    Ok(served)
}

fn put_back(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let object = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"settings","namespace":"shop"}}"#;
    scene.client(1).put(SETTINGS, object)?;
    scene.client(1).delete(SETTINGS)?;
    let served = blunder(scene)?;
    book.step(scene, "1")?.exits(0);
    book.step(scene, "2")?.exits(0).says(SETTINGS);
    book.step(scene, "2.2")?.exits(0).says("35 deleted keys").says_quoted("DELETED AT");
    book.step(scene, "3")?.exits(0);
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
