use std::fs;

use etcdfsck_testkit::{Result, files};

use super::{Runbook, follow};
use crate::manual::scene::{BACKUP, Scene};

#[test]
fn every_branch() -> Result<()> {
    follow("nightly-audit", &[a_store_that_goes_bad])
}

fn a_store_that_goes_bad(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let (older, published) = (scene.path(1, "/var/backups/etcd/older.db"), "/var/lib/node_exporter/etcd-audit.prom");
    book.step(scene, "1")?.exits(1).says_quoted("no-usable-backup");
    scene.client(1).save_backup(&older)?;
    fs::File::open(&older)?.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(30 * 3600))?;
    book.step(scene, "1")?.exits(1).says_quoted("backup-stale");

    scene.write_orders(31..=35)?;
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    let served = scene.served()?;
    book.step(scene, "1")?.exits(0).says_quoted("Best").says(BACKUP);
    book.step(scene, "1.2")?.exits(0);
    book.step(scene, "2")?.exits(0);
    let gauges = fs::read_to_string(scene.path(1, published))?;

    files::truncate(&older, 5000)?;
    book.step(scene, "1")?.exits(1).says_quoted("NOT USABLE");
    book.step(scene, "2")?.exits(0);
    let success = |text: &str| text.lines().find(|line| line.starts_with("etcdfsck_audit_success"))?.chars().last();
    assert_eq!([success(&gauges), success(&fs::read_to_string(scene.path(1, published))?)], [Some('1'), Some('0')]);

    book.step(scene, "Confirm")?.exits(0).says_quoted("will start").says("35 keys");
    scene.host(1).stop()?;
    scene.host(1).member.data_dir = scene.path(1, "/root/drill");
    scene.host(1).spawn()?;
    scene.assert_serves(&[1], &served)?;
    scene.host(1).stop()?;
    book.step(scene, "Go back")?.exits(0);
    assert!(!scene.path(1, published).exists());
    Ok(())
}
