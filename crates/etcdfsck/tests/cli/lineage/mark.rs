//! An edit outside the log leaves a gap that no earlier copy bridges.

use etcdfsck_testkit::{Alarm, Cluster, Member, Result, Series, Served, files, for_each_case, scratch};

use super::put_many;
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

const EDITS: [&[&str]; 3] =
    [&["shrink"], &["repair", "--bump-revision=1000"], &["member", "readdress", "--rename=member-0=renamed"]];

#[test]
fn a_backup_from_before_an_edit_does_not_lead_into_the_new_log() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available()), |&series| {
        let root = scratch()?;
        let member = Member::new(series, root.path().join("data"))?;
        let data = &member.data_dir;
        let server = member.start()?;
        put_many(server.client(), "k", 5, "first")?;
        put_many(server.client(), "k", 5, "second")?;
        server.client().set_alarm(Alarm::NoSpace, true)?;
        server.stop()?;

        for (round, edit) in EDITS.iter().enumerate() {
            let (backup, before) = (root.path().join(format!("{round}.db")), files::fingerprint(data)?);
            etcdfsck!("backup", data, "--out", backup).exits(0);
            let apply = || Run::of(command().args(*edit).arg(data).arg("--apply")).exits(0).says("Renumber entry");
            apply();
            etcdfsck!("undo", data, "--apply").exits(0);
            assert_eq!(files::fingerprint(data)?, before);
            apply();

            let server = member.start()?;
            put_many(server.client(), "k", 5, &format!("after edit {round}"))?;
            let served = Served::read(server.client())?;
            server.kill();
            etcdfsck!("check", data).exits(0);
            etcdfsck!("restore", backup, "--replay", data, "--out", root.path().join("out")).exits(1).says("gap");
            let server = member.start()?;
            assert_eq!(Served::read(server.client())?.differences(&served), [""; 0]);
            server.stop()?;
        }
        Ok(())
    })
}

#[test]
fn one_of_several_voters_keeps_its_indexes_until_it_is_the_only_one() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_6, root.path(), 3, &[])?;
    cluster.start_all()?;
    put_many(cluster.client(0), "k", 5, "v")?;
    cluster.stop_all()?;
    let data = cluster.members[0].data_dir.clone();
    let last_index = || etcdfsck_json!("check", data).exits(0).target()["log"]["last_index"].as_u64().unwrap();
    let before = last_index();
    etcdfsck!("member", "readdress", data, "--rename=member-1=renamed", "--apply").exits(0);
    assert_eq!(last_index(), before);

    let plan = root.path().join("plan");
    etcdfsck!("member", "solo", data, "--save-plan", plan, "--apply").exits(0);
    assert!(last_index() > 2_000_000);
    etcdfsck!("member", "solo", data, "--plan", plan).exits(0).says("nothing for");
    cluster.start(&[0])?;
    let newcomer = cluster.add(false)?;
    assert_eq!(cluster.client(newcomer).keys_at(0)?.len(), 5);
    Ok(())
}
