//! `restore` onto a volume, and `backup` into a store.

use std::fs;

use etcdfsck_testkit::{Member, Result, Series, files, output};
use serde_json::{Value, json};

use super::manager::{assert_serves, on_their_hosts, state};
use super::{Specimen, listed, lost_keys};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn one_node_keeps_its_leases_and_revisions() -> Result<()> {
    on_their_hosts(|| {
        let expected = Specimen::unpack("manager-one")?.expected()?;
        // The backup is of 3.5, and the second volume is quarantined and runs 3.6.
        for name in ["manager-one", "manager-restore-loop"] {
            let specimen = Specimen::unpack(name)?;
            let (volume, before) = (specimen.volume(), files::fingerprint(&specimen.volume())?);
            etcdfsck!("restore", specimen.backup("18:51:47"), "--out", volume).exits(0).says("To reverse this");
            etcdfsck!("undo", volume, "--apply").exits(0);
            assert_eq!(files::fingerprint(&volume)?, before);
            etcdfsck_json!("restore", specimen.backup("18:51:47"), "--out", volume).exits(0);
            etcdfsck!("check", volume).exits(0);
            assert_serves(&[volume], &expected)?;
        }
        Ok(())
    })
}

#[test]
fn later_writes_are_named_and_need_consent() -> Result<()> {
    let specimen = Specimen::unpack("manager-restore-pending")?;
    let (volume, before) = (specimen.volume(), files::fingerprint(&specimen.volume())?);
    let refused = etcdfsck_json!("restore", specimen.backup("18:53:40"), "--out", volume).exits(1);
    assert_eq!(lost_keys(&refused), ["1", "2", "3"].map(|it| format!("/registry/configmaps/shop/late-{it}")));
    assert_eq!(files::fingerprint(&volume)?, before);
    let rolled = etcdfsck_json!("restore", specimen.backup("18:53:40"), "--replay", volume, "--out", volume).exits(0);
    assert_eq!(rolled.json()["revision"], 171);
    Ok(())
}

/// Each `state` of the grown cluster lists only the nodes that were there when it joined.
#[test]
fn three_nodes_come_to_one_cluster() -> Result<()> {
    on_their_hosts(|| {
        let specimen = Specimen::unpack("manager-three-grown")?;
        let [a, b, c] = specimen.volumes();
        fs::remove_dir_all(a.join("data").join(state(&a)?.cluster.unwrap().token))?;
        fs::write(b.join("state"), "")?;
        // The third member had yet to start, and has no name in this one.
        etcdfsck!("restore", specimen.backup("18:57:41"), "--out", a).exits(2).says("--initial-cluster");
        let restore = |volume| etcdfsck_json!("restore", specimen.backup("18:58:02"), "--out", volume).exits(0).json();
        let first = restore(&a);
        // A node that was left out must not pass for a peer.
        etcdfsck!("check", a, c).exits(1).says("NOT ONE CLUSTER");
        assert_eq!([&restore(&b)["cluster_id"], &restore(&c)["cluster_id"]], [&first["cluster_id"]; 2]);
        etcdfsck!("check", a, b, c).exits(0);
        assert_serves(&specimen.volumes(), &specimen.expected()?)
    })
}

#[test]
fn a_blank_volume_asks_for_what_it_cannot_tell() -> Result<()> {
    on_their_hosts(|| {
        let (specimen, source) = (Specimen::unpack("manager-formation-retried")?, Specimen::unpack("manager-one")?);
        let (volume, backup) = (specimen.path("vol-c"), source.backup("18:51:47"));
        etcdfsck!("restore", backup, "--out", volume).exits(2).says("--initial-cluster-token");
        let members = "--initial-cluster=etcd-c=https://etcd-c.internal.demo.example:28380";
        etcdfsck!("restore", backup, "--out", volume, "--initial-cluster-token=t", members).exits(0);
        assert_serves(&[volume], &source.expected()?)
    })
}

/// The manager lists backups by their meta file, and gives the unpacked data to `snapshot restore` of that release.
#[test]
fn a_backup_into_the_store_is_as_the_manager_writes_one() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let specimen = Specimen::unpack("manager-restore-pending")?;
    let written = etcdfsck_json!("backup", specimen.volume(), "--out", specimen.store()).exits(0).json();
    let data = std::path::PathBuf::from(written["out"].as_str().unwrap());
    let meta = |folder: &std::path::Path| -> Result<Value> {
        let mut meta: Value = serde_json::from_slice(&fs::read(folder.join("_etcd_backup.meta"))?)?;
        meta["timestamp"].take().as_str().unwrap().parse::<i64>()?;
        Ok(meta)
    };
    assert_eq!(meta(data.parent().unwrap())?, meta(&specimen.backup("18:53:40"))?);
    let audit = etcdfsck_json!("audit", specimen.store()).exits(0).json();
    let own = audit["targets"].as_array().unwrap().iter().find(|target| target["path"] == written["out"]).unwrap();
    assert_eq!((&own["usable"], &own["distribution"]), (&json!(true), &json!("etcd-manager")));
    assert_eq!(audit["other_files"].as_array().unwrap().iter().find(|file| file["expected"] == false), None);

    output(std::process::Command::new("gzip").arg("--decompress").arg(&data))?;
    let member = Member::new(Series::V3_6, specimen.path("restored"))?;
    member.restore(&data.with_extension(""), &[])?;
    assert_eq!(listed(&member.start()?.client().keys_at(0)?), specimen.expected()?);
    Ok(())
}
