//! Gardener's chains. The deltas hold a real server's watch events, in Go's own JSON, as Gardener's do.

use std::fs;

use etcdfsck_testkit::{Client, Member, Process, Result, Series, Served, Workload, wait_until};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::pack;
use super::restore::{assert_serves, restore};
use super::stores::{Store, verdicts};
use crate::etcdfsck_json;

pub fn events(client: &Client, first: i64, last: i64) -> Result<Vec<Value>> {
    let mut watch = client.series().etcdctl()?;
    watch.args(["--endpoints", client.url(), "watch", "", "--prefix", "-w", "json", "--rev", &first.to_string()]);
    let (watch, mut events) = (Process::spawn(&mut watch)?, Vec::new());
    wait_until("the watch catches up", || {
        let responses: Vec<Value> = watch.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        events = responses.iter().flat_map(|response| response["Events"].as_array().cloned()).flatten().collect();
        Ok(events.last().is_some_and(|event: &Value| event["kv"]["mod_revision"] == last))
    })?;
    Ok(events)
}

pub fn delta(events: &[Value], first: i64, last: i64) -> Vec<u8> {
    let own = events.iter().filter(|event| (first..=last).contains(&event["kv"]["mod_revision"].as_i64().unwrap()));
    let elements: Vec<_> = own.map(|event| json!({"etcdEvent": event, "time": "2019-05-07T18:28:01Z"})).collect();
    let json = serde_json::to_vec(&elements).unwrap();
    [&json[..], &Sha256::digest(&json)].concat()
}

#[test]
fn chains_are_audited_and_restored() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let mut store = Store::new()?;
    let original = Member::new(Series::V3_5, store.beside("original"))?;
    let server = original.start()?;
    let (client, mut workload) = (server.client(), Workload::new(8));
    let known_lease = client.grant(7200)?;
    client.put("/before", "the full snapshot")?;
    workload.run(client, 30)?;
    client.put("/also/before", "it")?;
    client.save_backup(&store.beside("full"))?;
    let mut moments = vec![Served::read(client)?];
    client.put_leased("/on/known", "lease", known_lease)?;
    let new_lease = client.grant(7200)?;
    for round in 0..3 {
        workload.run(client, 20)?;
        client.put_leased("/on/new", format!("lease {round}"), new_lease)?;
        moments.push(Served::read(client)?);
    }
    let [full, one, two, three] = [0, 1, 2, 3].map(|at| moments[at].revision);
    // The revision in a full snapshot's name is read beforehand, so the first delta overlaps it.
    let (events, now) = (events(client, full, three)?, store.now.as_second());
    let name = |kind: &str, first: i64, last: i64, ago: i64, suffix: &str| {
        format!("v2/{kind}-{first:08}-{last:08}-{}{suffix}", now - ago)
    };
    store.add(&name("Full", 0, full - 1, 400, ".Z"), pack::lzw(&fs::read(store.beside("full"))?), "usable")?;
    let first = store.add(&name("Incr", full, one, 300, ".gz"), pack::gzip(&delta(&events, full, one)), "usable")?;
    let second =
        store.add(&name("Incr", one + 1, two, 200, ".zlib"), pack::zlib(&delta(&events, one + 1, two)), "usable")?;
    let third =
        store.add(&name("Incr", two + 1, three, 100, ".Z"), pack::lzw(&delta(&events, two + 1, three)), "usable")?;
    let unfinished = name("Full", 0, three, 50, "");
    store.write(&format!("{unfinished}/0000000001"), "a chunk")?;
    store.write(&format!("{unfinished}/0000000002"), "another")?;
    store.expect(&unfinished, "unusable backup-unfinished");
    store.assert_verdicts(&etcdfsck_json!("audit", store.root()).exits(0), store.root(), &third);
    server.stop()?;

    let member = original.in_dir(store.beside("whole"));
    restore(&store.root(), &member, &["--lease-ttl", "600"]).exits(0).says("3 deltas");
    let server = member.start()?;
    assert!(server.client().time_to_live(known_lease)? > Some(600), "the known lease keeps its TTL");
    assert!((Some(1)..=Some(601)).contains(&server.client().time_to_live(new_lease)?), "the new one still expires");
    assert_serves(server, &moments[3], false)?;
    let member = original.in_dir(store.beside("to-a-delta"));
    restore(&store.root().join(&second), &member, &[]).exits(0);
    assert_serves(member.start()?, &moments[2], false)?;

    let mut corrupt = delta(&events, one + 1, two);
    corrupt[40] ^= 1;
    store.add(&second, pack::zlib(&corrupt), "unusable delta-corrupt")?;
    store.expect(&third, "unusable delta-chain-broken");
    store.assert_verdicts(&etcdfsck_json!("audit", store.root()).exits(1), store.root(), &first);
    let member = original.in_dir(store.beside("to-the-break"));
    restore(&store.root(), &member, &[]).exits(1).says("SHA-256").says(&format!("--rev {one}"));
    fs::remove_file(store.root().join(&second))?;
    assert_eq!(verdicts(&etcdfsck_json!("audit", store.root()).exits(1))[&third], "unusable delta-chain-broken");
    restore(&store.root().join(&third), &member, &[]).exits(1).says(&format!("No delta holds revision {}", one + 1));
    restore(&store.root(), &member, &["--rev", &one.to_string()]).exits(0);
    assert_serves(member.start()?, &moments[1], false)
}
