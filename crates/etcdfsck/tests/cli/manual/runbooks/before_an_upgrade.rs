use etcdfsck_testkit::{Result, Series, files, wait_until};

use super::{Runbook, follow};
use crate::manual::scene::Scene;

#[test]
fn every_branch() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    follow("before-an-upgrade", &[one_member_at_a_time])
}

fn one_member_at_a_time(book: &Runbook) -> Result<()> {
    let (scene, all) = (&mut Scene::new(3, &["--enable-v2"])?, &[1, 2, 3]);
    scene.client(1).put_v2("/coreos.com/network/config", "made-up")?;
    let served = scene.served()?;
    book.step(scene, "1")?.exits(0);
    for &node in all {
        book.step_on(scene, node, "2")?.exits(1).says_quoted("v2-content");
        book.step_on(scene, node, "3")?.exits(1).says_quoted("LOSES DATA");
        if node == 1 {
            let before = files::fingerprint(&scene.data_dir(1))?;
            book.step(scene, "3.2")?.exits(0);
            book.step(scene, "Go back")?.exits(0);
            assert_eq!(files::fingerprint(&scene.data_dir(1))?, before);
        }
        book.step_on(scene, node, "3.2")?.exits(0);
        book.step_on(scene, node, "4")?.exits(0);
    }
    for &node in all {
        book.step_on(scene, node, "2")?.exits(0).says_quoted("no damage found; etcd 3.6 will start");
        let member = &mut scene.host(node).member;
        member.series = Series::V3_6;
        member.flags.retain(|flag| flag != "--enable-v2");
        book.step_on(scene, node, "4")?.exits(0);
        if node == 1 {
            book.step(scene, "Go back.2")?.exits(0);
            scene.host(1).member.series = Series::V3_5;
            book.step(scene, "4")?.exits(0);
            scene.host(1).member.series = Series::V3_6;
            book.step(scene, "4")?.exits(0);
        }
    }
    book.step(scene, "Confirm")?.exits(0).says_quoted("Nothing was lost");
    scene.assert_serves(all, &served)?;

    wait_until("the cluster is at 3.6", || Ok(scene.client(1).http_get("/version")?["etcdcluster"] == "3.6.0"))?;
    // etcd answers from memory, and `--live` reads the files. A defragmentation commits the backend.
    scene.client(1).defragment()?;
    book.step(scene, "Go back.2")?.exits(1).says_quoted("version-too-old");
    Ok(())
}
