use std::fs;
use std::path::PathBuf;

use etcdfsck_testkit::{Result, files};

use super::{Runbook, follow};
use crate::manual::scene::Scene;
use crate::specimens::manager::{assert_serves, on_their_hosts, start};
use crate::specimens::{FIRST_TOKEN, Specimen};

const VOLUME: &str = "/mnt/master-main";
const STORE: &str = "/var/backups/etcd";

#[test]
fn every_branch() -> Result<()> {
    on_their_hosts(|| {
        follow("kops", &[a_migration, a_restore, a_restore_that_fails, nothing_but_backups, one_node_left])
    })
}

fn node(name: &str) -> Result<(Scene, PathBuf, Specimen)> {
    let (mut scene, specimen) = (Scene::new(1, &[])?, Specimen::unpack(name)?);
    scene.host(1).kill();
    let volume = scene.path(1, VOLUME);
    fs::rename(specimen.volume(), &volume)?;
    fs::rename(specimen.store(), scene.path(1, STORE))?;
    Ok((scene, volume, specimen))
}

fn delete_commands(scene: &Scene) -> Result<()> {
    for entry in fs::read_dir(scene.path(1, STORE).join("control"))? {
        let path = entry?.path();
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

fn a_migration(book: &Runbook) -> Result<()> {
    let (scene, volume, specimen) = &mut node("manager-legacy")?;
    let control = scene.path(1, STORE).join("control");
    fs::create_dir(&control)?;
    fs::write(control.join("etcd-cluster-spec"), r#"{"memberCount": 1, "etcdVersion": "3.2.21"}"#)?;
    book.step(scene, "1")?.exits(1).says_quoted("manager-legacy").says_quoted("manager-control-file");
    let before = files::fingerprint(volume)?;
    book.step(scene, "2")?.exits(0);
    book.step(scene, "Go back")?.exits(0);
    assert_eq!(files::fingerprint(volume)?, before);

    book.step(scene, "2")?.exits(0);
    book.step(scene, "Confirm")?.exits(1);
    fs::write(control.join("etcd-cluster-created"), "{}")?;
    book.step(scene, "Confirm")?.exits(0).says_quoted("no damage found");
    assert_serves(std::slice::from_ref(volume), &specimen.expected()?)?;
    book.step(scene, "3")?.exits(0);
    book.step(scene, "6.3")?.exits(0).says("restore-backup");
    book.step(scene, "6")?.exits(0).says("1 of 1 backup usable");
    Ok(())
}

fn a_restore(book: &Runbook) -> Result<()> {
    let (scene, _, _) = &mut node("manager-restore-pending")?;
    book.step(scene, "1")?.exits(0).says_quoted("restore-command-pending").says("WILL RESTORE a backup");
    let (scene, volume, _) = &mut node("manager-restored")?;
    book.step(scene, "3")?.exits(0).says_quoted("kube-no-lease").says("older backup");
    book.step(scene, "4")?.exits(0);
    assert!(volume.join("data-trashcan").join(FIRST_TOKEN).exists());
    Ok(())
}

fn a_restore_that_fails(book: &Runbook) -> Result<()> {
    let (scene, volume, _) = &mut node("manager-restore-loop")?;
    book.step(scene, "3")?.exits(1).says_quoted("DATA IS MISSING").says_quoted("restore-command-dangling");
    delete_commands(scene)?;
    book.step(scene, "5")?.exits(0);
    book.step(scene, "5.2")?.exits(0);
    book.step(scene, "Confirm")?.exits(0);
    assert_serves(std::slice::from_ref(volume), &Specimen::unpack("manager-upgraded")?.expected()?)
}

fn nothing_but_backups(book: &Runbook) -> Result<()> {
    let (scene, volume, _) = &mut node("manager-half-copied")?;
    fs::remove_dir_all(volume.join("data-trashcan"))?;
    delete_commands(scene)?;
    let best = book.step(scene, "6")?.exits(0).after("etcdfsck restore ").replace(" --out DIR", "");
    scene.stand_in("s3://etcd-backups/main/BEST", best);
    book.step(scene, "6.2")?.exits(0);
    book.step(scene, "Confirm")?.exits(0);
    let servers = start(std::slice::from_ref(volume))?;
    let client = servers[0].client();
    assert_eq!((client.revision()?, client.keys_at(0)?.len(), client.leases()?.len()), (1_000_001_168, 1057, 2));
    client.probe_write()
}

fn one_node_left(book: &Runbook) -> Result<()> {
    let (scene, volume, specimen) = &mut node("manager-three")?;
    book.step(scene, "7")?.exits(0).says("Empty the volumes");
    book.step(scene, "Confirm")?.exits(0);
    assert_serves(std::slice::from_ref(volume), &specimen.expected()?)
}
