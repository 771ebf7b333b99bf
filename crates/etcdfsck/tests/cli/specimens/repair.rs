//! `repair`, `prune` and `member` on the volumes, each judged by real etcd.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Result, files};
use serde_json::json;

use super::manager::{assert_serves, on_their_hosts, start, state};
use super::{FIRST_TOKEN, Specimen, lost_keys};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_lost_state_is_written_again() -> Result<()> {
    on_their_hosts(|| {
        // In the last two the trashcan has a directory as well, which is not the one to take.
        for (name, kept) in
            [("manager-one", 0), ("manager-upgraded", 40), ("manager-adopted", 0), ("manager-restored", 9)]
        {
            let specimen = Specimen::unpack(name)?;
            let (volume, before) = (specimen.volume(), state(&specimen.volume())?);
            files::truncate(&volume.join("state"), kept)?;
            let broken = files::fingerprint(&volume)?;
            assert_eq!(etcdfsck_json!("check", volume).exits(1).json()["next"][0][1], "repair");
            etcdfsck!("repair", volume, "--apply").exits(0);
            etcdfsck!("undo", volume, "--apply").exits(0);
            assert_eq!(files::fingerprint(&volume)?, broken);

            etcdfsck!("repair", volume, "--from", specimen.store(), "--apply").exits(0);
            etcdfsck!("check", volume).exits(0);
            let after = state(&volume)?;
            assert_eq!(after.etcd_version, before.etcd_version);
            assert_eq!(after.cluster.unwrap().token, before.cluster.unwrap().token);
            assert_serves(&[volume], &specimen.expected()?)?;
        }
        Ok(())
    })
}

#[test]
fn three_lost_states_are_written_again() -> Result<()> {
    on_their_hosts(|| {
        let specimen = Specimen::unpack("manager-three-grown")?;
        for volume in specimen.volumes() {
            fs::remove_file(volume.join("state"))?;
            etcdfsck!("repair", volume, "--apply").exits(0);
        }
        assert_serves(&specimen.volumes(), &specimen.expected()?)
    })
}

#[test]
fn the_retired_directory_comes_back_after_a_failed_restore() -> Result<()> {
    on_their_hosts(|| {
        let expected = Specimen::unpack("manager-upgraded")?.expected()?;
        for has_state in [true, false] {
            let specimen = Specimen::unpack("manager-restore-loop")?;
            let volume = specimen.volume();
            if !has_state {
                fs::write(volume.join("state"), "")?;
            }
            let before = files::fingerprint(&volume)?;
            etcdfsck!("repair", volume, "--from", specimen.store()).exits(0).says("_command.json before etcd-manager");
            assert_eq!(files::fingerprint(&volume)?, before);
            etcdfsck!("repair", volume, "--apply").exits(0);
            etcdfsck!("undo", volume, "--apply").exits(0);
            assert_eq!(files::fingerprint(&volume)?, before);

            etcdfsck!("repair", volume, "--apply").exits(0);
            etcdfsck!("check", volume, "--fail-on", "warning").exits(0);
            assert_eq!(state(&volume)?.cluster.unwrap().token, FIRST_TOKEN);
            assert_serves(&[volume], &expected)?;
        }
        Ok(())
    })
}

#[test]
fn what_was_written_to_a_partial_copy_is_named() -> Result<()> {
    on_their_hosts(|| {
        let bare = Specimen::unpack("manager-half-copied")?;
        assert_eq!(etcdfsck_json!("repair", bare.volume(), "--apply").exits(0).json()["losses"], json!([]));

        let specimen = Specimen::unpack("manager-half-copied-compacted")?;
        let refused = etcdfsck_json!("repair", specimen.volume(), "--apply").exits(1);
        assert_eq!(refused.json()["refusal"], "needs-accept-loss");
        assert_eq!(lost_keys(&refused), ["1", "2", "3"].map(|it| format!("/registry/configmaps/shop/later-{it}")));
        etcdfsck!("repair", specimen.volume(), "--apply", "--accept-loss").exits(0);
        for specimen in [bare, specimen] {
            etcdfsck!("diff", specimen.backup("19:13:05"), specimen.volume()).exits(0);
            let servers = start(&[specimen.volume()])?;
            let client = servers[0].client();
            assert_eq!((client.revision()?, client.keys_at(0)?.len(), client.leases()?.len()), (1168, 1057, 2));
            client.probe_write()?;
        }
        Ok(())
    })
}

#[test]
fn a_legacy_directory_is_adopted() -> Result<()> {
    on_their_hosts(|| {
        let expected = Specimen::unpack("manager-legacy")?.expected()?;
        for name in ["manager-legacy", "manager-not-adopted"] {
            let specimen = Specimen::unpack(name)?;
            etcdfsck!("repair", specimen.volume(), "--from", specimen.store(), "--apply").exits(0);
            etcdfsck!("check", specimen.volume(), "--fail-on", "warning").exits(0);
            assert_eq!(state(&specimen.volume())?.cluster.unwrap().token, "etcd-cluster-token-etcd");
            assert_serves(&[specimen.volume()], &expected)?;
        }
        Ok(())
    })
}

#[test]
fn a_damaged_retired_directory_is_repaired_first() -> Result<()> {
    let specimen = Specimen::unpack("manager-restore-loop")?;
    let retired = specimen.path("vol-a/data-trashcan").join(FIRST_TOKEN);
    files::flip_bit(&files::segments(&retired)?[0], 5000, 0)?;
    let refused = etcdfsck_json!("repair", specimen.volume(), "--apply").exits(1).json();
    assert_eq!(refused["next"][0][2], json!(retired));
    etcdfsck!("repair", retired, "--apply").exits(0);
    etcdfsck!("repair", specimen.volume(), "--apply").exits(0);
    assert_eq!(etcdfsck_json!("check", specimen.volume()).exits(0).target()["backend"]["revision"], 168);
    Ok(())
}

#[test]
fn a_directory_that_is_gone_is_a_loss() -> Result<()> {
    let specimen = Specimen::unpack("manager-restored")?;
    fs::remove_dir_all(specimen.path("vol-a/data/4TKd82_YaJ_UF-3_6l3bgQ"))?;
    assert_eq!(etcdfsck_json!("repair", specimen.volume(), "--apply").exits(1).json()["refusal"], "needs-accept-loss");
    Ok(())
}

#[test]
fn going_back_needs_consent_wherever_a_later_directory_may_be_gone() -> Result<()> {
    for (name, loses_state) in [("manager-adopted", false), ("manager-restored", true)] {
        let specimen = Specimen::unpack(name)?;
        let volume = specimen.volume();
        for dir in fs::read_dir(volume.join("data"))? {
            fs::remove_dir_all(dir?.path().join("member"))?;
        }
        if loses_state {
            fs::write(volume.join("state"), "")?;
        }
        let plan = etcdfsck_json!("repair", volume, "--apply").exits(1).json();
        assert!(plan["refusal"] == "needs-accept-loss" && plan["losses"][0]["kind"] == "unproven", "{name}: {plan}");
    }
    Ok(())
}

fn trashcan(volume: &Path) -> Vec<String> {
    let entries = fs::read_dir(volume.join("data-trashcan")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect()
}

#[test]
fn prune_keeps_each_directory_that_has_what_the_member_lacks() -> Result<()> {
    for (name, left) in [
        ("manager-restored", &[FIRST_TOKEN][..]),
        ("manager-restore-loop", &[FIRST_TOKEN]),
        ("manager-half-copied", &[FIRST_TOKEN]),
        ("manager-half-copied-compacted", &[FIRST_TOKEN]),
        ("manager-not-adopted", &[]),
        ("manager-adopted", &[]),
    ] {
        let specimen = Specimen::unpack(name)?;
        etcdfsck!("prune", specimen.volume(), "--keep", "0", "--delete", "--apply").exits(0);
        assert_eq!(trashcan(&specimen.volume()), left, "{name}");
        assert_eq!(specimen.path("vol-a/var/etcd/data/member").exists(), name == "manager-not-adopted");
    }
    Ok(())
}

#[test]
fn prune_frees_a_directory_whose_keys_and_values_have_arrived() -> Result<()> {
    on_their_hosts(|| {
        // The cluster as it was when the restored backup was taken, without the three later writes.
        let (specimen, source) = (Specimen::unpack("manager-restored")?, Specimen::unpack("manager-upgraded")?);
        let (volume, retired) = (specimen.volume(), specimen.path("vol-a/data-trashcan").join(FIRST_TOKEN));
        fs::remove_dir_all(&retired)?;
        fs::rename(source.path("vol-a/data").join(FIRST_TOKEN), &retired)?;
        let server = start(std::slice::from_ref(&volume))?.remove(0);
        server.client().put("/registry/configmaps/shop/cm-01", "{}")?;
        server.client().compact(server.client().delete("/registry/configmaps/shop/cm-02")?)?;
        server.stop()?;
        etcdfsck!("prune", volume, "--delete", "--apply").exits(0).says("The live member has each of its keys");
        assert!(trashcan(&volume).is_empty());
        Ok(())
    })
}

#[test]
fn advice_fits_the_manager() -> Result<()> {
    on_their_hosts(|| {
        let specimen = Specimen::unpack("manager-three")?;
        let [a, b, _] = specimen.volumes();
        etcdfsck!("member", "readdress", b, "--rename", "etcd-b=other", "--apply").exits(1).says("Leave out --rename");
        let moved = etcdfsck!("member", "readdress", b, "--map", "etcd-c.internal.demo.example=c.example").exits(0);
        let solo = etcdfsck!("member", "solo", a, "--apply").exits(0).says("Empty the volumes of the other nodes");
        assert!([moved, solo].iter().all(|run| !run.stdout.contains("--initial-")));
        assert_serves(&[a], &specimen.expected()?)
    })
}
