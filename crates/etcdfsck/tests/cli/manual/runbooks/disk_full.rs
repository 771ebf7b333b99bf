use etcdfsck_testkit::{Result, files, wait_until};

use super::{Runbook, follow};
use crate::manual::scene::Scene;

#[test]
fn every_branch() -> Result<()> {
    follow("disk-full", &[alone_with_stray_copies, a_cluster_over_its_quota])
}

fn over_quota(size: usize) -> Result<Scene> {
    let scene = Scene::new(size, &["--quota-backend-bytes=1048576"])?;
    wait_until("etcd raises NOSPACE", || {
        let _ = scene.client(1).put("/app/churn", "x".repeat(50_000));
        Ok(!scene.client(1).alarms()?.is_empty())
    })?;
    assert!(scene.client(1).probe_write().is_err());
    Ok(scene)
}

fn alone_with_stray_copies(book: &Runbook) -> Result<()> {
    let scene = &mut over_quota(1)?;
    let (served, data) = (scene.served()?, scene.data_dir(1));
    book.step(scene, "Confirm")?.exits(1).says_quoted("alarm-active").says("but an ALARM is raised");
    scene.host(1).stop()?;
    let strays = ["member.bak", "member.old"].map(|name| data.join(name));
    strays.iter().try_for_each(|stray| files::sparse_copy(&data.join("member"), stray))?;
    let left = || strays.iter().filter(|stray| stray.exists()).count();

    scene.run(1, "etcdfsck check /var/lib/etcd")?.exits(0).says(&format!("etcdfsck prune {}", data.display()));
    book.step(scene, "1")?.exits(0).says_quoted("leftovers").says_quoted("history").says_quoted("live data");
    book.step(scene, "2")?.exits(0);
    assert_eq!(left(), 2);
    book.step(scene, "2.2")?.exits(0);
    assert_eq!(left(), 1);

    let before = files::fingerprint(&data)?;
    book.step(scene, "3")?.exits(0).says_quoted("Done.");
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(&data)?, before);

    book.step(scene, "3.2")?.exits(0);
    book.step(scene, "4")?.exits(0);
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found");
    scene.assert_serves(&[1], &served)
}

fn a_cluster_over_its_quota(book: &Runbook) -> Result<()> {
    let scene = &mut over_quota(3)?;
    let served = scene.served()?;
    book.step(scene, "5")?.exits(0);
    book.step(scene, "Confirm")?.exits(0);
    scene.assert_serves(&[1, 2, 3], &served)
}
