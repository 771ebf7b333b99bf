use std::collections::BTreeSet;

use etcdfsck_testkit::{Result, files};

use super::{Runbook, follow};
use crate::manual::scene::Scene;

#[test]
fn every_branch() -> Result<()> {
    follow("addresses-changed", &[all_three_move])
}

fn all_three_move(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &[])?, &[1, 2, 3]);
    scene.client(1).put("/app/primary", "127.0.0.1")?;
    let served = scene.served()?;
    book.step_on_each(scene, all, "1")?;
    book.step(scene, "2")?.exits(0).says("/app/primary");

    let before = files::fingerprint(&scene.data_dir(1))?;
    book.step(scene, "3")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);

    let mut fingerprints = BTreeSet::new();
    for &node in all {
        let printed = book.step_on(scene, node, "3")?.exits(0).says_quoted("Done.");
        fingerprints.insert(printed.after("ingerprint").to_owned());
        scene.host(node).write_config()?;
        book.step_on(scene, node, "4")?.exits(1).says_quoted("MISCONFIGURED");
        let member = &mut scene.host(node).member;
        member.peer_url = member.peer_url.replace("127.0.0.", "127.1.0.");
    }
    assert_eq!(fingerprints.len(), 1, "{fingerprints:?}");
    scene.list_peers();
    all.iter().try_for_each(|&node| scene.host(node).write_config())?;
    book.step_on_each(scene, all, "4")?;
    book.step_on_each(scene, all, "5")?;
    scene.await_service()?;
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found").says("http://127.1.0.3:");
    scene.assert_serves(all, &served)?;

    book.step(scene, "1")?.exits(0);
    book.step(scene, "Go back")?.exits(1).says_quoted("REFUSED");
    Ok(())
}
