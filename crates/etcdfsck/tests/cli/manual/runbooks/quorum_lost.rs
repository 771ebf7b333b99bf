use std::fs;

use etcdfsck_testkit::{Result, Served, files, wait_until};

use super::{Runbook, follow};
use crate::manual::scene::{BACKUP, Scene};

#[test]
fn every_branch() -> Result<()> {
    follow("quorum-lost", &[one_of_three, two_of_five, none])
}

fn one_of_three(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(3, &[])?;
    let served = scene.served()?;
    (2..=3).for_each(|node| scene.host(node).kill());
    book.step(scene, "1")?.exits(0);
    let before = files::fingerprint(&scene.data_dir(1))?;
    scene.run(1, "etcdfsck check /var/lib/etcd")?.exits(0).says("only while 2 of its 3 voting members run");
    book.step(scene, "2")?.exits(0).says("3 voting members");
    book.step(scene, "3")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);

    book.step(scene, "3")?.exits(0);
    book.step(scene, "6")?.exits(0);
    scene.assert_serves(&[1], &served)?;
    add_node_2(book, scene)?;
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(&[1, 2], &served)
}

pub fn add_node_2(book: &Runbook, scene: &mut Scene) -> Result<()> {
    let added = book.step(scene, "7")?.exits(0);
    scene.stand_in("91bc3c398fb3c146", added.after("Member ").split_whitespace().next().unwrap_or_default());
    let setting = |name: &str| added.after(&format!("ETCD_INITIAL_{name}=")).trim_matches('"').to_owned();
    let member = &mut scene.host(2).member;
    member.initial_cluster = Some(setting("CLUSTER"));
    member.flags.push(format!("--initial-cluster-state={}", setting("CLUSTER_STATE")));
    scene.await_service()?;
    book.step_on(scene, 2, "7.2")?.exits(0);
    wait_until("the learner has caught up", || Ok(book.step(scene, "7.3")?.last.code == 0))?;
    scene.await_service()
}

fn two_of_five(book: &Runbook) -> Result<()> {
    let (scene, left) = (&mut Scene::new(5, &[])?, &[1, 2]);
    let served = scene.served()?;
    (3..=5).for_each(|node| scene.host(node).kill());
    book.step_on_each(scene, left, "1")?;
    book.step(scene, "2.2")?.exits(0).says_quoted("agree").says_quoted("Best survivor");
    book.step(scene, "4")?.exits(0);
    book.step_on_each(scene, left, "4.2")?;
    book.step_on_each(scene, left, "6")?;
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(left, &served)
}

fn none(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &[])?, &[1, 2, 3]);
    let backed_up = scene.served()?;
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    scene.write_orders(31..=35)?;
    let latest = scene.served()?;
    book.step(scene, "5")?.exits(0).says(BACKUP);
    restore(book, scene, BACKUP, &backed_up)?;

    book.step_on_each(scene, all, "1")?;
    book.step_on_each(scene, all, "Go back.2")?;
    book.step_on_each(scene, all, "6")?;
    scene.assert_serves(all, &latest)
}

/// Step 5 with a backup that is on `node-1`, as far as "Confirm".
pub fn restore(book: &Runbook, scene: &mut Scene, backup: &str, expected: &Served) -> Result<()> {
    let (all, bytes) = (&[1, 2, 3], fs::read(scene.path(1, backup))?);
    book.step_on_each(scene, all, "1")?;
    for &node in all {
        fs::write(scene.path(node, BACKUP), &bytes)?;
        book.step_on(scene, node, "5.2")?.exits(0).says_quoted("restore done");
        book.step_on(scene, node, "5.3")?.exits(0);
    }
    book.step_on_each(scene, all, "6")?;
    assert!(scene.served()?.revision > 1_000_000_000);
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(all, expected)
}
