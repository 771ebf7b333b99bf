use etcdfsck_testkit::{Alarm, Result, files};

use super::{Runbook, follow};
use crate::manual::scene::Scene;
use crate::running::flip_value;

#[test]
fn every_branch() -> Result<()> {
    follow("member-diverged", &[one_of_three, two_of_three])
}

fn one_of_three(book: &Runbook) -> Result<()> {
    let scene = &mut Scene::new(3, &[])?;
    let served = scene.served()?;
    flip_value(scene.client(1), &scene.data_dir(1), "/app/orders/7")?;
    scene.client(2).set_alarm(Alarm::Corrupt, true)?;
    book.step(scene, "1")?.exits(1).says_quoted("DIVERGED").says("/app/orders/7");
    book.step(scene, "2")?.exits(0);
    let before = files::fingerprint(&scene.data_dir(1))?;
    book.step(scene, "3")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);
    book.step(scene, "3")?.exits(0);
    book.step(scene, "3.2")?.exits(0);
    book.step(scene, "5")?.exits(0);
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found, and all agree");
    scene.assert_serves(&[1, 2, 3], &served)
}

fn two_of_three(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &[])?, &[1, 2, 3]);
    let served = scene.served()?;
    flip_value(scene.client(2), &scene.data_dir(2), "/app/orders/7")?;
    flip_value(scene.client(3), &scene.data_dir(3), "/app/orders/9")?;
    book.step(scene, "1")?.exits(1).says("node-2, node-3");
    book.step_on_each(scene, all, "4")?;
    let printed = book.step(scene, "4.2")?.exits(1).says_quoted("The WAL supports");
    for node in [2, 3] {
        let command = printed.text.split(&format!("On node-{node}:\n")).nth(1).unwrap().lines().next().unwrap();
        scene.run_as_printed(node, &format!("{command} --apply")).exits(0);
    }
    book.step_on_each(scene, all, "4.3")?;
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(all, &served)
}
