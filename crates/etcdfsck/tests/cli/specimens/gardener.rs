//! A Gardener chain as the `PATH` of every command.

use std::fs;

use etcdfsck_testkit::{Member, Result, Series, files, for_each_case};
use serde_json::json;

use super::{Specimen, lines, listed};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn every_format_restores_to_every_revision() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let specimen = Specimen::unpack("gardener-formats")?;
    for_each_case(&["plain", "gzip", "lzw", "zlib"], |format| {
        let chain = specimen.store().join(format);
        for revision in [100, 165, 169, 170, 172, 174, 176, 178, 181] {
            let (rev, dir) = (format!("--rev={revision}"), specimen.path(&format!("{format}-{revision}")));
            let expected = lines(&specimen.path(&format!("expected/{format}.{revision}.txt")))?;
            let keys = etcdfsck_json!("keys", chain, rev).exits(0).json();
            assert_eq!(keys["keys"].as_array().unwrap().len(), expected.len(), "{revision}");
            if revision == 181 || *format == "gzip" {
                let restored = etcdfsck!("restore", chain, rev, "--out", dir).exits(0);
                assert_eq!(restored.stdout.contains("Gardener may undo this"), revision < 181, "{restored}");
                assert_eq!(listed(&Member::new(Series::V3_5, dir)?.start()?.client().keys_at(0)?), expected);
            }
        }
        Ok(())
    })
}

#[test]
fn a_chain_is_what_its_member_was() -> Result<()> {
    for (name, revision, keys) in [("gardener-busy", 1667, 76), ("gardener-bumped-compacted", 1_000_001_042, 75)] {
        let specimen = Specimen::unpack(name)?;
        let (chain, volume) = (specimen.store(), specimen.path("vol-g"));
        let backend = etcdfsck_json!("check", chain).exits(0).target()["backend"].take();
        assert_eq!((&backend["revision"], &backend["keys"]), (&json!(revision), &json!(keys)));
        etcdfsck!("diff", chain, volume).exits(0).says("Nothing was lost");
        etcdfsck!("diff", volume, chain).exits(0);
        etcdfsck!("compare", volume, chain).exits(0);
        assert_eq!(etcdfsck_json!("check", volume, "--from", chain).exits(0).target()["coverage"]["unverified"], 0);
        assert_eq!(etcdfsck_json!("inspect", chain).exits(0).json()["revision"], revision);
        etcdfsck!("space", chain).exits(0);
        etcdfsck!("backup", chain, "--out", specimen.path("whole.db")).exits(0);
        etcdfsck!("diff", volume, specimen.path("whole.db")).exits(0);
        let audit = etcdfsck_json!("audit", chain, "--fail-on", "warning").exits(0).json();
        assert!(audit["targets"].as_array().unwrap().iter().all(|backup| backup["usable"] == true));
        etcdfsck!("prune", volume, "--keep", "0", "--delete", "--apply").exits(0);
        assert!(volume.join("safe_guard").exists());
    }
    Ok(())
}

#[test]
fn the_deltas_have_a_past() -> Result<()> {
    let specimen = Specimen::unpack("gardener-formats")?;
    let chain = specimen.path("store/plain");
    let history = etcdfsck_json!("history", chain, "/registry/configmaps/shop/cm-10").exits(0).json();
    let last = history["versions"].as_array().unwrap().last().unwrap();
    assert_eq!((&last["revision"], &last["sources"][0]["source"]), (&json!(177), &json!("delta")));
    etcdfsck!("undelete", chain).exits(0).says("/registry/configmaps/shop/cm-11");
    etcdfsck!("get", chain, "/demo/leased-late").exits(0);
    let dropped = etcdfsck_json!("diff", chain, specimen.path("restored-by-gardener.etcd")).exits(1).json();
    assert_eq!(
        dropped["keys"].as_array().unwrap().iter().map(|key| &key["key"]).collect::<Vec<_>>(),
        ["/demo/leased-late"]
    );
    Ok(())
}

#[test]
fn a_broken_chain_is_never_shown_as_whole() -> Result<()> {
    let specimen = Specimen::unpack("gardener-busy")?;
    let (chain, delta) = (specimen.store(), specimen.path("store/h/v2/Incr-00001065-00001573-1798225475.gz"));
    assert_eq!(etcdfsck_json!("check", delta).exits(0).target()["backend"]["revision"], 1573);
    files::flip_bit(&delta, 500, 0)?;
    assert_eq!(etcdfsck_json!("check", chain).exits(1).codes("error"), ["delta-corrupt"]);
    fs::remove_file(&delta)?;
    assert_eq!(etcdfsck_json!("check", chain).exits(1).codes("error"), ["delta-chain-broken"]);
    etcdfsck!("keys", chain).exits(1).says("deltas ends at revision 1064");
    etcdfsck!("backup", chain, "--out", specimen.path("part.db")).exits(1);
    fs::remove_file(specimen.path("store/h/v2/Full-00000000-00000258-1798225469.gz"))?;
    etcdfsck!("check", chain).exits(1).says("No full snapshot");
    Ok(())
}

/// Gardener's job restores the chain into a member named `default`, and uploads a snapshot of that.
#[test]
fn a_compacted_full_snapshot_is_the_clusters_own() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let specimen = Specimen::unpack("gardener-bumped-compacted")?;
    etcdfsck!("restore", specimen.store(), "--out", specimen.path("scratch")).exits(0);
    let full = specimen.path("store/h/v2/Full-00000000-1000001042-1798226090");
    etcdfsck!("backup", specimen.path("scratch"), "--out", full).exits(0);
    assert_eq!(etcdfsck_json!("audit", specimen.store(), "--fail-on", "warning").exits(0).json()["best"], json!(full));
    Ok(())
}
