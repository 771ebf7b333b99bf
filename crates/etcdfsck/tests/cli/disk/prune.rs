use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{Damage, Member, Result, Series, Workload, files};
use serde_json::Value;

use super::{copy_from_backup, touch};
use crate::safety::places::on_own_disk;
use crate::safety::undo_dir;
use crate::{etcdfsck, etcdfsck_json};

fn leftover(plan: &Value, name: &str) -> Value {
    let mut all = plan["leftovers"].as_array().unwrap().iter();
    all.find(|leftover| Path::new(leftover["path"].as_str().unwrap()).ends_with(name)).expect(name).clone()
}

#[test]
fn the_openshift_sample_is_pruned_starts_clean_and_comes_back() -> Result<()> {
    let sample = fixtures::sample("openshift3")?;
    let data = sample.path().join("openshift3/var/lib/etcd");
    let strays = || {
        let mut tree = files::fingerprint(&data)?;
        tree.retain(|path, _| !path.starts_with("member"));
        Ok::<_, anyhow::Error>(tree)
    };
    let (untouched, before) = (files::strict_fingerprint(sample.path())?, strays()?);

    let plan = etcdfsck_json!("prune", data).exits(0).json();
    let shown = ["pre-upgrade-20180526200357", "post-3.0-20180526200403", "pre-upgrade-20181126012952"].map(|tag| {
        let copy = leftover(&plan, &format!("openshift-backup-{tag}"));
        assert!(copy["data"]["sound"] == true && copy["data"]["keys_only_here"] == 0, "{copy}");
        format!("{} {}", copy["data"]["keys"], copy["fate"].as_str().unwrap())
    });
    assert_eq!(shown, ["45 goes", "90 goes", "135 retained"]);
    assert_eq!(files::strict_fingerprint(sample.path())?, untouched);

    let boot = |dir: &Path| Member::new(Series::V3_2, dir)?.start();
    if Series::V3_2.available() {
        assert!(boot(&data)?.log().contains("invalid file"));
    }
    etcdfsck!("prune", data, "--keep", "0", "--apply").exits(0).says("is not freed while");
    assert_eq!(strays()?.len(), 1);
    if Series::V3_2.available() {
        let server = boot(&data)?;
        assert!(!server.log().contains("invalid file"));
        assert_eq!(server.client().keys_at(0)?.len(), 136);
        server.client().probe_write()?;
    }
    etcdfsck!("undo", data, "--apply").exits(0);
    assert_eq!(strays()?, before);
    Ok(())
}

#[test]
fn the_only_good_copy_survives_any_damage_to_the_member() -> Result<()> {
    for damage in
        [Damage::DbZeroLeaf, Damage::DbMissing, Damage::DbFlipValue, Damage::WalDirMissing, Damage::WalLostTail]
    {
        let fixture = Fixture::whole_log(Series::V3_5)?;
        let (data, copy) = (&fixture.data_dir, fixture.data_dir.join("member.bak"));
        files::sparse_copy(&data.join("member"), &copy)?;
        damage.apply(data, 1)?;
        let before = files::fingerprint(data)?;
        etcdfsck!("prune", data, "--keep", "0", "--apply", "--delete", "--accept-loss")
            .exits(1)
            .says("etcdfsck repair");
        etcdfsck!("prune", data, "--only", copy, "--apply", "--delete", "--accept-loss").exits(1);
        assert_eq!(files::fingerprint(data)?, before, "{damage:?}");
    }
    Ok(())
}

#[test]
fn lineage_follows_the_rows_and_a_unique_copy_must_be_named() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = etcdfsck_testkit::scratch()?;
    let data = root.path().join("data");
    let member = Member::new(Series::V3_5, &data)?;
    // Runs the member, with its own IDs, on a copy of `from`.
    let branch = |from: &Path, name: &str, keys: &[&str]| {
        let dir = root.path().join(name);
        files::sparse_copy(&from.join("member"), &dir.join("member"))?;
        let server = member.in_dir(&dir).start()?;
        keys.iter().try_for_each(|key| server.client().put(key, name).map(drop))?;
        server.stop().map(|()| dir)
    };
    let server = member.start()?;
    Workload::new(4).run(server.client(), 40)?;
    server.client().put("/deleted-later", "x")?;
    server.stop()?;
    let older = branch(&data, "data.old", &[])?;
    branch(&older, "data.bak", &["/forked"])?;
    let server = member.start()?;
    for value in ["a", "b"] {
        server.client().put("/live", value)?;
    }
    server.client().delete("/deleted-later")?;
    server.client().compact(server.client().revision()? - 3)?;
    server.stop()?;
    let newer = branch(&data, "data.saved", &["/newer"])?;
    // With the same flags, a cluster founded anew has the same IDs.
    let server = member.in_dir(root.path().join("data.orig")).start()?;
    server.client().put("/refounded", "x")?;
    server.stop()?;

    let plan = etcdfsck_json!("prune", data, "--keep", "0", "--apply", "--delete", "--accept-loss").exits(0).json();
    let copies = ["data.old", "data.bak", "data.saved", "data.orig"].map(|name| leftover(&plan, name)["data"].take());
    assert_eq!(copies.each_ref().map(|data| &data["lineage"]), ["older", "other-history", "newer", "other-history"]);
    assert_eq!(copies.each_ref().map(|data| &data["keys_only_here"]), [1, 2, 1, 1]);
    assert!(copies.iter().all(|data| data["cluster_id"] == copies[0]["cluster_id"]));
    assert_eq!(
        ["data.old", "data.bak", "data.saved", "data.orig"].map(|name| root.path().join(name).exists()),
        [false, true, true, true]
    );

    let refused = etcdfsck_json!("prune", data, "--only", newer, "--apply").exits(1).json();
    assert!(
        refused["refusal"] == "needs-accept-loss"
            && refused["losses"][0]["keys"][0]["key"] == "/newer"
            && newer.exists()
    );
    etcdfsck!("prune", data, "--only", newer, "--apply", "--accept-loss").exits(0);
    assert!(!newer.exists() && root.path().join("data.bak").exists());
    // The record now holds the only copy, and is treated as that was.
    etcdfsck!("prune", data, "--keep", "0", "--apply", "--delete").exits(0);
    etcdfsck!("undo", data, "--apply").exits(0);
    assert!(newer.exists());
    Ok(())
}

#[test]
fn earlier_states_are_recognised_across_compaction_in_every_series() -> Result<()> {
    for series in Series::ALL {
        let fixture = Fixture::purged_log(series)?;
        let data = &fixture.data_dir;
        files::sparse_copy(&data.join("member"), &fixture.beside("data.old/member"))?;
        files::sparse_copy(&fixture.earlier_backup, &data.join("member/snap/db.bak"))?;
        let other = Fixture::whole_log(if series == Series::V3_2 { Series::V3_3 } else { Series::V3_2 })?;
        copy_from_backup(&other.backup, &data.join("member.other"))?;
        for is_compacted in [false, true] {
            if is_compacted {
                etcdfsck!("shrink", data, "--apply", "--no-undo").exits(0);
            }
            let plan = etcdfsck_json!("prune", data, "--keep", "0").exits(0).json();
            let copies = ["db.bak", "data.old", "member.other"].map(|name| leftover(&plan, name));
            let lineages = copies.each_ref().map(|copy| &copy["data"]["lineage"]);
            assert_eq!(lineages, ["older", "older", "other-history"], "{series}: {plan:#}");
            // With the tombstones and the log goes all that shows the earlier backup's keys to be deleted.
            let earlier = if is_compacted { "unique" } else { "goes" };
            assert_eq!(copies.each_ref().map(|copy| &copy["fate"]), [earlier, "goes", "unique"], "{series}: {plan:#}");
        }
    }
    Ok(())
}

#[test]
fn retention_keeps_the_newest_sound_copy_and_the_young() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let snap = fixture.data_dir.join("member/snap");
    for (name, backup, days) in [
        ("db.bak1", &fixture.earlier_backup, 40),
        ("db.bak2", &fixture.earlier_backup, 20),
        ("db.bak3", &fixture.backup, 0),
    ] {
        files::sparse_copy(backup, &snap.join(name))?;
        File::open(snap.join(name))?.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400))?;
    }
    files::flip_bit(&snap.join("db.bak3"), fixture.backup.metadata()?.len() - 1, 0)?;
    let fates = |flags: &[&str]| {
        let run =
            crate::run::Run::of(crate::run::command().args(["prune", "-w", "json"]).arg(&fixture.data_dir).args(flags));
        let plan = run.exits(0).json();
        ["db.bak1", "db.bak2", "db.bak3"].map(|name| leftover(&plan, name)["fate"].take())
    };
    assert_eq!(fates(&[]), ["goes", "retained", "goes"]);
    assert_eq!(fates(&["--keep", "2"]), ["retained", "retained", "goes"]);
    assert_eq!(fates(&["--keep", "0", "--older-than", "30d"]), ["goes", "retained", "retained"]);
    Ok(())
}

#[test]
fn links_foreign_files_and_directories_in_use_are_never_taken() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    let elsewhere = fixture.beside("elsewhere");
    for copy in [&elsewhere, &data.join("member.bak1"), &data.join("member.bak2"), &data.join("member.bak3")] {
        files::sparse_copy(&data.join("member"), copy)?;
    }
    symlink(&elsewhere, data.join("member.old"))?;
    touch(&data.join("member.bak1/ca.key"))?;
    let running = File::open(data.join("member.bak2/snap/db"))?;
    running.lock()?;
    symlink(&elsewhere, data.join("member.bak3/link"))?;
    touch(&data.join("notes"))?;

    etcdfsck!("prune", data, "--keep", "0", "--apply", "--delete").exits(0);
    assert!(!data.join("member.bak3").exists() && elsewhere.join("snap/db").exists());
    let before = files::fingerprint(data)?;
    for name in ["member.old", "member.bak1", "member.bak2", "notes", "member", "member/snap/db"] {
        etcdfsck!("prune", data, "--only", data.join(name), "--apply", "--delete", "--accept-loss")
            .exits(1)
            .says("cannot be pruned");
    }
    assert_eq!(files::fingerprint(data)?, before);
    Ok(())
}

#[test]
fn no_mount_point_is_crossed() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let script = r#"
        mkdir -p "$D/member.bak" "$D/etcd_perf.0.0/disk"
        mount --bind "$M/member" "$D/member.bak"; mount --bind "$M" "$D/etcd_perf.0.0/disk"
        exits 0 prune "$D" --keep 0 --apply --delete; diff -r "$D/member" "$M/member""#;
    let Some(said) = on_own_disk(&fixture.data_dir, script)? else { return Ok(()) };
    assert_eq!(said.matches("a mount point").count(), 2, "{said}");
    Ok(())
}

#[test]
fn old_undo_records_go_only_with_delete() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    etcdfsck!("shrink", data, "--rev", (fixture.served.revision - 5).to_string(), "--apply").exits(0);
    etcdfsck!("shrink", data, "--apply").exits(0);
    let records = || fs::read_dir(undo_dir(data)).map_or(0, Iterator::count);
    etcdfsck!("prune", data, "--keep", "0", "--apply").exits(0);
    assert_eq!(records(), 2);
    etcdfsck!("prune", data, "--apply", "--delete").exits(0).says("0001-shrink");
    assert_eq!(records(), 1);
    etcdfsck!("prune", data, "--keep", "0", "--apply", "--delete").exits(0);
    assert_eq!(records(), 0);
    Ok(())
}

#[test]
fn an_operators_files_protect_the_archive_or_directory_that_holds_them() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let data = &fixture.data_dir;
    fs::write(fixture.beside("ca.key"), "the only copy")?;
    for (name, more) in [("member.bak.tar", &[][..]), ("member.old.tar", &["../ca.key"])] {
        let mut tar = std::process::Command::new("tar");
        etcdfsck_testkit::output(tar.current_dir(data).args(["-cSf", name, "member"]).args(more))?;
    }
    let plan = etcdfsck_json!("prune", data, "--keep", "0", "--delete", "--apply").exits(0).json();
    assert_eq!(leftover(&plan, "member.old.tar")["fate"], "protected");
    assert!(data.join("member.old.tar").exists() && !data.join("member.bak.tar").exists());
    Ok(())
}

#[test]
fn a_log_that_was_set_aside_with_writes_of_its_own_is_unique() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (data, fork) = (&fixture.data_dir, fixture.beside("fork"));
    files::sparse_copy(data, &fork)?;
    for (dir, writes) in [(&fork, 1), (data, 5)] {
        let server = Member::new(Series::V3_5, dir)?.start()?;
        (0..writes).try_for_each(|_| server.client().put("/written", format!("{writes}")).map(drop))?;
        server.stop()?;
    }
    fs::rename(fork.join("member/wal"), data.join("member/wal.broken.1"))?;
    assert_eq!(leftover(&etcdfsck_json!("prune", data).json(), "wal.broken.1")["fate"], "unique");
    Ok(())
}
