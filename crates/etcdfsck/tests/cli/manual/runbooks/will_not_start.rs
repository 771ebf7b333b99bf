use std::fs;

use etcdfsck_testkit::{Boot, Damage, Result, files};

use super::{Runbook, follow, quorum_lost};
use crate::manual::scene::{BACKUP, Scene};

#[test]
fn every_branch() -> Result<()> {
    follow("will-not-start", &[a_flipped_bit, a_wrong_setting, a_lost_backend, a_lost_log, one_of_three])
}

fn comes_back(book: &Runbook, scene: &mut Scene, nodes: &[usize]) -> Result<()> {
    book.step_on_each(scene, nodes, "7")?;
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found");
    Ok(())
}

fn a_flipped_bit(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let (served, data) = (scene.served()?, scene.data_dir(1));
    book.step(scene, "2")?.exits(0).says_quoted("etcd is running on it");
    book.step(scene, "1")?.exits(0);
    Damage::WalFlipEntry.apply(&data, 1)?;
    let Boot::Refuses(refusal) = scene.host(1).member.boot()? else { panic!("etcd starts") };
    fs::write(scene.path(1, "/var/log/etcd"), refusal.log)?;
    let damaged = files::fingerprint(&data)?;

    book.step(scene, "2")?.exits(1).says_quoted("WILL NOT START").says_quoted("walpb: crc mismatch");
    book.step(scene, "2.2")?.exits(1).says("wal-checksum");
    book.step(scene, "3")?.exits(0).says_quoted("plan for repair");
    book.step(scene, "4")?.exits(0).says("Next: start etcd");
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&data)?, damaged);

    book.step(scene, "4.2")?.exits(0);
    scene.host(1).member.data_dir = scene.path(1, "/mnt/spare/etcd");
    comes_back(book, scene, &[1])?;
    scene.assert_serves(&[1], &served)?;

    book.step(scene, "1")?.exits(0);
    scene.host(1).member.data_dir = data;
    book.step(scene, "4")?.exits(0);
    comes_back(book, scene, &[1])?;
    scene.assert_serves(&[1], &served)?;
    book.step(scene, "Go back")?.exits(1).says("--accept-loss");
    Ok(())
}

fn a_wrong_setting(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    book.step(scene, "1")?.exits(0);
    scene.host(1).member.data_dir = scene.path(1, "/var/lib/etcd-data");
    scene.host(1).write_config()?;
    book.step(scene, "2")?.exits(1).says("config-data-dir");
    scene.run(1, "etcdfsck repair /etc/etcd/etcd.conf")?.exits(2).says("does not exist");
    scene.host(1).member.data_dir = scene.path(1, "/var/lib/etcd");
    scene.host(1).write_config()?;
    book.step(scene, "2")?.exits(0).says_quoted("no damage found");

    fs::remove_dir_all(scene.path(1, "/var/lib/etcd/member"))?;
    book.step(scene, "2")?.exits(1).says("holds no member");
    scene.run(1, "etcdfsck check /var/lib/etcd")?.exits(1).says("dir-empty");
    book.step(scene, "3")?.exits(1).says_quoted("There is no member here");
    scene.run(1, "etcdfsck repair /var/lib/etcd --allow-empty")?.exits(0);
    Ok(())
}

fn a_lost_backend(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    // After a restore, as after a purge, the log does not hold the oldest keys.
    let first = scene.path(1, "/root/first.db");
    scene.client(1).save_backup(&first)?;
    scene.host(1).stop()?;
    fs::remove_dir_all(scene.data_dir(1))?;
    scene.host(1).member.restore(&first, &[])?;
    scene.run(1, "systemctl start etcd")?;
    scene.write_orders(31..=35)?;
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    scene.run(1, &format!("etcdfsck repair {BACKUP}"))?.exits(2).says("`etcdfsck restore`");
    scene.write_orders(36..=70)?;
    let served = scene.served()?;
    book.step(scene, "1")?.exits(0);
    Damage::DbMissing.apply(&scene.data_dir(1), 1)?;

    book.step(scene, "2")?.exits(1).says_quoted("failed to find database snapshot file");
    // The hint keeps the backup, which is not called unrelated for want of a backend to compare it with.
    let hinted = scene.run(1, &format!("etcdfsck check /var/lib/etcd --from {BACKUP}"))?.exits(1).stdout;
    assert!(hinted.trim_end().ends_with(BACKUP) && !hinted.contains("copy-unrelated"), "{hinted}");
    book.step(scene, "3")?.exits(1).says_quoted("repair LOSES DATA").says("--from");
    book.step(scene, "5")?.exits(0).says_quoted("plan for repair");
    book.step(scene, "5.2")?.exits(0);
    comes_back(book, scene, &[1])?;
    scene.assert_serves(&[1], &served)
}

fn a_lost_log(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(1, &[])?;
    let served = scene.served()?;
    book.step(scene, "1")?.exits(0);
    Damage::WalLostTail.apply(&scene.data_dir(1), 1)?;
    book.step(scene, "2")?.exits(1);
    book.step(scene, "3")?.exits(1).says_quoted("repair LOSES DATA");
    book.step(scene, "5.3")?.exits(0);
    comes_back(book, scene, &[1])?;
    scene.assert_serves(&[1], &served)
}

fn one_of_three(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &[])?, &[1, 2, 3]);
    let served = scene.served()?;
    book.step_on_each(scene, all, "1")?;
    Damage::WalLostTail.apply(&scene.data_dir(1), 1)?;
    book.step(scene, "3")?.exits(1).says_quoted("repair is REFUSED").says("one of several voting members");
    book.step(scene, "6.2")?.exits(1).says("--from ssh://node-3/");
    book.step(scene, "6.3")?.exits(0);
    comes_back(book, scene, all)?;
    scene.assert_serves(all, &served)?;

    scene.write_orders(31..=45)?;
    let served = scene.served()?;
    book.step_on(scene, 2, "1")?.exits(0);
    Damage::WalLostTail.apply(&scene.data_dir(2), 1)?;
    let printed = book.step_on(scene, 2, "2")?.exits(1);
    scene.stand_in("8e9e05c52164694d", printed.after("member node-2 (").split(')').next().unwrap_or_default());
    scene.await_service()?;
    book.step(scene, "6")?.exits(0);
    quorum_lost::add_node_2(&Runbook::open("quorum-lost")?, scene)?;
    book.step_on(scene, 2, "Confirm")?.exits(0);
    scene.assert_serves(all, &served)
}
