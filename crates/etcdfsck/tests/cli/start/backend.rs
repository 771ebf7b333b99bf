//! Backends that bbolt, or the etcd on top of it, does not get through.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use etcdfsck_format::bolt::Metas;
use etcdfsck_format::schema::{bucket, name};
use etcdfsck_testkit::Series::{V3_2, V3_4, V3_5, V3_6, V3_7};
use etcdfsck_testkit::damage::{Bucket, edit_bucket, survey_backend, swap_byte_order};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Boot, Damage, Member, Result, Verdict, files, for_each_case, scratch};

use super::defects::repair_for;
use super::{Release, V3_5_0, V3_5_37, confirm, have, have_patches, predict};
use crate::codes::inputs::incident;
use crate::{etcdfsck, etcdfsck_json};

/// No package of 3.4 has bbolt 1.3.7, so 3.5.37 shows what that does with the same file.
#[test]
fn newer_bbolt_tests_the_order_of_keys() -> Result<()> {
    if !(have(&[V3_4]) && have_patches()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let dir = &scratch.path().join("data");
    let server = Member::new(V3_4, dir)?.start()?;
    for number in 0..12 {
        server.client().put(format!("/key/{number}"), "v".repeat(200))?;
    }
    server.stop()?;
    // Revision 5 becomes 69, in every copy of its page.
    let mut file = fs::read(files::db(dir))?;
    let row_key = [&5_u64.to_be_bytes()[..], b"_", &[0; 8]].concat();
    while let Some(at) = file.windows(row_key.len()).position(|window| window == row_key) {
        file[at + 7] ^= 0x40;
    }
    fs::write(files::db(dir), file)?;

    confirm(dir, V3_4, "wrong-data")?;
    confirm(dir, V3_5_0, "wrong-data")?;
    confirm(dir, V3_5_37, "refuses")?;
    predict(dir, "3.4.24", "refuses");
    etcdfsck_json!("check", dir).exits(1).says("3.4.23 would start with wrong data");
    Ok(())
}

fn is_native(db: &Path) -> Result<bool> {
    Ok(Metas::decode(&fs::read(db)?).current().context("no meta page")?.geometry.is_native())
}

#[test]
fn a_backend_of_the_other_byte_order_is_converted() -> Result<()> {
    if !have(&[V3_6]) {
        return Ok(());
    }
    let fixture = Fixture::purged_log(V3_6)?;
    let (dir, restored) = (&fixture.data_dir, &fixture.beside("restored"));
    swap_byte_order(&files::db(dir))?;
    assert_eq!(confirm(dir, V3_6, "refuses")?.codes("error"), ["db-byte-order"]);

    // A backup is for the machines that it came from.
    let backup = &fixture.beside("foreign.db");
    etcdfsck!("backup", dir, "--out", backup).exits(0);
    assert!(!is_native(backup)?);
    assert!(Member::new(V3_6, fixture.beside("upstream"))?.restore(backup, &[]).is_err());
    etcdfsck!("check", backup).exits(1).says("CANNOT USE").says("etcdfsck restore");
    etcdfsck!("restore", backup, "--out", restored).exits(0).says("-endian");
    etcdfsck!("repair", dir, "--apply").exits(0).says("-endian");
    for dir in [restored, dir] {
        etcdfsck!("check", dir, "--fail-on", "warning").exits(0);
        assert_eq!(Member::new(V3_6, dir)?.boot()?.judge(&fixture.served), Verdict::Starts);
    }
    Ok(())
}

#[test]
fn a_source_of_the_other_byte_order_does_not_pass_it_on() -> Result<()> {
    if !have(&[V3_5]) {
        return Ok(());
    }
    let fixture = Fixture::purged_log(V3_5)?;
    let (dir, source) = (&fixture.data_dir, &fixture.beside("foreign.db"));
    fs::copy(files::db(dir), source)?;
    swap_byte_order(source)?;
    Damage::DbMissing.apply(dir, 1)?;
    etcdfsck!("repair", dir, "--from", source, "--apply").exits(0);
    assert_eq!(Member::new(V3_5, dir)?.boot()?.judge(&fixture.served), Verdict::Starts);
    Ok(())
}

#[test]
fn a_freelist_of_pages_past_the_end() -> Result<()> {
    let recorded = incident("freelist-past-end")?;
    let dir = &recorded.path().join("a");
    let run = predict(dir, "3.2", "refuses").says("above high water mark (17)");
    assert!(run.codes("error").iter().all(|code| code == "db-freelist"), "{run}");
    if have(&[V3_2]) {
        confirm(dir, V3_2, "refuses")?;
        repair_for(dir, V3_2)?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Listed {
    Root,
    Itself,
    MetaPage,
    PastTheEnd,
}

#[test]
fn one_wrong_page_in_a_freelist() -> Result<()> {
    if !have(&[V3_2, V3_4, V3_6]) {
        return Ok(());
    }
    let cases = [
        (Listed::Root, V3_2, "refuses"),
        (Listed::Root, V3_6, "refuses"),
        (Listed::Itself, V3_2, "refuses"),
        // Whether etcd gets to these before it serves depends on the sizes of its commits.
        (Listed::MetaPage, V3_4, "unknown"),
        (Listed::PastTheEnd, V3_2, "unknown"),
    ];
    for_each_case(&cases, |&(listed, series, verdict)| {
        let fixture = Fixture::whole_log(V3_2)?;
        let db = files::db(&fixture.data_dir);
        let meta = survey_backend(&db)?.meta;
        let freelist = meta.freelist.context("no freelist")?;
        let page = match listed {
            Listed::Root => meta.root,
            Listed::Itself => freelist,
            Listed::MetaPage => 1,
            Listed::PastTheEnd => meta.high_water + 1000,
        };
        // The first ID follows the header of the page.
        files::overwrite(&db, meta.geometry.offset(freelist) + 16, &page.to_ne_bytes())?;
        predict(&fixture.data_dir, &series.release()?, verdict).exits(1);
        if verdict == "refuses" {
            let boot = Member::new(series, &fixture.data_dir)?.boot_within(Duration::from_secs(10))?;
            ensure!(matches!(boot, Boot::Refuses(_)), "etcd starts");
        }
        Ok(())
    })
}

#[test]
fn a_record_that_does_not_decode_stops_the_releases_that_read_it() -> Result<()> {
    if !(have(&[V3_6]) && have_patches()) {
        return Ok(());
    }
    // Without a key, the first record is spoilt.
    let records: [(&[u8], Option<&[u8]>); 7] = [
        (bucket::LEASE, None),
        (bucket::ALARM, Some(&[0xff; 3])),
        (bucket::USERS, None),
        (bucket::MEMBERS, None),
        (bucket::MEMBERS, Some(b"abc")),
        (bucket::CLUSTER, Some(name::CLUSTER_VERSION)),
        (bucket::CLUSTER, Some(name::DOWNGRADE)),
    ];
    let releases: [Release; 4] = [V3_5_0, V3_5.into(), V3_5_37, V3_6.into()];
    let cases: Vec<_> = releases.iter().flat_map(|release| records.map(|record| (*release, record))).collect();
    for_each_case(&cases, |&(release, (bucket, key))| {
        let fixture = Fixture::whole_log(release.series)?;
        edit_bucket(&files::db(&fixture.data_dir), bucket, |rows: &mut Bucket| {
            let key = key.map(<[u8]>::to_vec).or_else(|| rows.keys().next().cloned()).expect("a record");
            rows.insert(key, vec![0xff; 9]);
        })?;
        let run = etcdfsck_json!("check", fixture.data_dir, "--etcd-version", release.name()?).exits(1);
        let truth = release.boot(&fixture.data_dir)?.judge(&fixture.served);
        let is_refused = matches!(truth, Verdict::Refuses(_));
        ensure!((run.target()["restart"] == "refuses") == is_refused, "etcd: {truth:?}\n{run}");
        Ok(())
    })
}

#[test]
fn a_backup_is_too_new_for_the_releases_that_read_its_versions() -> Result<()> {
    if !(have(&[V3_7]) && have_patches()) {
        return Ok(());
    }
    let cases = [(V3_7, V3_6.into(), "refuses"), (V3_6, V3_5_0, "refuses"), (V3_6, V3_5_37, "starts")];
    for_each_case(&cases, |&(series, release, verdict)| {
        let fixture = Fixture::whole_log(series)?;
        let run = predict(&fixture.backup, &release.name()?, verdict);
        ensure!(run.codes("error").contains(&"version-too-old".into()) == (verdict == "refuses"), "{run}");
        let restored = Member::new(release.series, fixture.beside("restored"))?;
        restored.restore(&fixture.backup, &[])?;
        let truth = release.boot(&restored.data_dir)?;
        ensure!(matches!(truth, Boot::Refuses(_)) == (verdict == "refuses"), "etcd: {truth:?}");
        Ok(())
    })
}

#[test]
fn a_running_member_cannot_go_back_a_series() -> Result<()> {
    if !have(&[V3_5, V3_6]) {
        return Ok(());
    }
    let scratch = scratch()?;
    let member = Member::new(V3_6, scratch.path().join("data"))?;
    let server = member.start()?;
    server.client().put("/kept", "v")?;
    etcdfsck!("check", member.client_url(), "--etcd-version", "3.5")
        .exits(1)
        .says("version-too-old")
        .says("CANNOT USE");
    server.stop()?;
    confirm(&member.data_dir, V3_5, "refuses").map(drop)
}
