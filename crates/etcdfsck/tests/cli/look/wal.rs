//! `wal` against what real servers answered.

use etcdfsck_testkit::damage::survey_log;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{
    Alarm, Cluster, Damage, Member, ROOT_PASSWORD, Result, Series, encode, files, for_each_case, scratch, wait_until,
};
use serde_json::{Value, json};

use super::{items, text};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

fn entries(run: &Run) -> Vec<Value> {
    items(run, "entries").into_iter().filter(|item| item["record"] == "entry").collect()
}

#[test]
fn effects_are_those_that_clients_saw_and_secrets_stay_masked() -> Result<()> {
    let series: Vec<_> = [Series::V3_3, Series::V3_6].into_iter().filter(|series| series.available()).collect();
    for_each_case(&series, |&series| {
        let scratch = scratch()?;
        let server = Member::new(series, scratch.path().join("data"))?.flag("--snapshot-count=10").start()?;
        let (client, dir) = (server.client(), server.member().data_dir.clone());
        let put = |key: &str| json!([{"request_put": {"key": encode(key), "value": encode("made-up-value")}}]);
        let compare = json!([{"key": encode("/t/then"), "target": "VERSION", "version": 0}]);
        let txn = json!({"compare": compare, "success": put("/t/then"), "failure": put("/t/else")});
        client.call("kv/txn", &txn)?;
        client.call("kv/txn", &txn)?;
        let lease = client.grant(600)?;
        client.put_leased("/t/\x1b[2Jleased", "", lease)?;
        client.revoke(lease)?;
        client.set_alarm(Alarm::NoSpace, true)?;
        assert!(client.put("/t/full", "").is_err());
        client.set_alarm(Alarm::NoSpace, false)?;
        client.add_user("app", "made-up-secret", "/t/app", "/t/apq")?;
        let app = client.enable_auth()?.login("app", "made-up-secret")?;
        let revision = app.put("/t/app", "")?;
        assert!(app.put("/t/denied", "").is_err());
        server.stop()?;

        let listed = entries(&etcdfsck_json!("wal", dir, "--prefix", "/t/", "--kind", "put,lease").exits(0));
        let effect = |entry: &Value| {
            let effect = &entry["effect"];
            json!([effect["branch"], effect["revision"], effect["writes"][0]["key"], effect["refused"], entry["user"]])
        };
        let expected = json!([
            ["then", 2, "/t/then", null, null],
            ["else", 3, "/t/else", null, null],
            [null, 4, "/t/\x1b[2Jleased", null, null],
            [null, 5, "/t/\x1b[2Jleased", null, null],
            [null, null, null, "a NOSPACE alarm was raised", null],
            [null, revision, "/t/app", null, "app"],
            [null, null, null, "permission denied", "app"],
        ]);
        assert_eq!(json!(listed.iter().map(effect).collect::<Vec<_>>()), expected);
        assert_eq!(entries(&etcdfsck_json!("wal", dir, "--user", "app").exits(0)), listed[5..]);
        let index = listed[1]["index"].to_string();
        assert_eq!(entries(&etcdfsck_json!("wal", dir, "--index", index).exits(0)), listed[1..2]);
        etcdfsck!("wal", dir, "--user", "nobody").exits(1);

        let plain = etcdfsck!("wal", dir).exits(0).says("else branch, revision 3").says("--- snapshot").stdout;
        assert!(!plain.contains("made-up-value") && !plain.contains('\x1b'));
        for format in ["text", "json", "jsonl"] {
            let all = etcdfsck!("wal", dir, "--values", "--format", format)
                .exits(0)
                .says("made-up-value")
                .says("authenticate");
            for secret in ["made-up-secret", ROOT_PASSWORD, "$2a$", &encode("$2a")] {
                assert!(!all.stdout.contains(secret), "{secret}\n{all}");
            }
        }
        Ok(())
    })
}

#[test]
fn every_entry_is_listed_also_behind_damage() -> Result<()> {
    for fixture in [Fixture::whole_log(Series::V3_4)?, Fixture::purged_log(Series::V3_7)?] {
        let indexes = |run: &Run| entries(run).iter().map(|entry| entry["index"].as_u64().unwrap()).collect::<Vec<_>>();
        let written: Vec<_> = survey_log(&fixture.data_dir)?.iter().filter_map(|record| record.entry).collect();
        assert_eq!(indexes(&etcdfsck_json!("wal", fixture.data_dir).exits(0)), written);
        Damage::WalFlipEntry.apply(&fixture.data_dir, 1)?;
        assert_eq!(indexes(&etcdfsck_json!("wal", fixture.data_dir).exits(0).says("fails its checksum")), written);
    }
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let records = survey_log(&fixture.data_dir)?;
    let victim = records.iter().find(|record| record.entry == Some(40)).unwrap();
    files::overwrite(&victim.segment, victim.data.start, &[0xff; 8])?;
    let run = etcdfsck_json!("wal", fixture.data_dir).exits(1).says("the WAL is missing entry 40");
    assert_eq!(entries(&run).len(), records.iter().filter(|record| record.entry.is_some()).count() - 1);
    let all = items(&run, "entries");
    let damage = all.iter().position(|item| item["record"] == "damage").unwrap();
    assert_eq!((&all[damage - 1]["index"], &all[damage + 1]["index"]), (&json!(39), &json!(41)));
    Ok(())
}

#[test]
fn a_write_that_never_committed_is_marked_and_never_counts() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    // The leader must not notice that it is alone before it has logged the write.
    let mut cluster = Cluster::new(Series::V3_5, scratch.path(), 3, &["--election-timeout=3000"])?;
    cluster.start_all()?;
    let leader = cluster.leader()?;
    let others: Vec<_> = (0..3).filter(|member| *member != leader).collect();
    let (dir, client) = (cluster.members[leader].data_dir.clone(), cluster.client(leader).clone());
    client.put("key", "committed")?;
    others.iter().for_each(|other| cluster.kill(*other));
    let request = std::thread::spawn(move || client.put("key", "phantom"));
    wait_until("the leader logs the write", || {
        Ok(files::read_written(&files::segments(&dir)?[0])?.windows(7).any(|bytes| bytes == b"phantom"))
    })?;
    cluster.kill(leader);
    assert!(request.join().unwrap().is_err());
    let standing = || {
        let listed = entries(&etcdfsck_json!("wal", dir, "--values").exits(0));
        text(&listed.iter().find(|entry| entry["request"]["value"] == "phantom").unwrap()["standing"]).to_owned()
    };
    assert_eq!(standing(), "uncommitted");
    assert_eq!(etcdfsck!("get", dir, "key").exits(0).stdout, "committed");

    cluster.start(&others)?;
    cluster.client(others[0]).delete("key")?;
    cluster.start(&[leader])?;
    cluster.settle()?;
    cluster.kill_all();
    assert_eq!(standing(), "overwritten");
    assert!(!etcdfsck!("history", dir, "key", "--values").exits(0).says("committed").stdout.contains("phantom"));
    let out = scratch.path().join("out");
    let deleted = items(&etcdfsck_json!("undelete", dir, "--out", out).exits(0), "deleted");
    assert_eq!(std::fs::read(out.join(text(&deleted[0]["file"])))?, b"committed");
    Ok(())
}
