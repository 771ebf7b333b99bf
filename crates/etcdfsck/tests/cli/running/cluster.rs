//! `check --cluster`, and the commands that take an endpoint.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use etcdfsck_testkit::{Cluster, ROOT_PASSWORD, Result, Series, Served, files, scratch, wait_until};
use serde_json::{Value, json};

use super::{Secured, current_series, flip_value, old_value, text};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

/// The codes of each member's errors, by its name.
fn errors(run: &Run) -> Value {
    let mut by_name = json!({});
    for target in run.json()["targets"].as_array().unwrap() {
        let findings = target["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
        let name = target["member"]["name"].as_str().unwrap_or("unnamed");
        by_name[name] = findings.map(|finding| finding["code"].clone()).collect();
    }
    by_name
}

#[test]
fn a_flipped_bit_that_no_log_knows_of_is_outvoted_and_repaired_from_the_others() -> Result<()> {
    for (series, victim) in current_series().into_iter().zip(0..) {
        let mut secured = Secured::start_old(series, &[])?;
        secured.cluster.client(0).put("/new", "value")?;
        secured.cluster.settle()?;
        let sound = secured.check_cluster(&["-w", "json", "--fail-on", "warning"]).exits(0).json();
        assert!(sound["clusters"][0]["read"] == 3 && sound["clusters"][0]["quota_unknown"] == json!([]), "{sound}");
        assert!(sound["targets"].as_array().unwrap().iter().all(|it| it["coverage"]["verified"] == 301), "{sound}");

        let dir = secured.dir(victim);
        flip_value(secured.cluster.client(victim), &dir, "/old/123")?;
        assert_eq!(etcdfsck_json!("check", dir, "--live").exits(0).target()["coverage"]["unverified"], 300);
        let run = secured.check_cluster(&["-w", "json"]).exits(1);
        let mut expected = json!({"member-0": [], "member-1": [], "member-2": []});
        expected[format!("member-{victim}")] = json!(["member-diverged"]);
        assert_eq!(errors(&run), expected, "{run}");
        assert_eq!(run.findings()[0]["evidence"]["keys"], json!([{"key": "/old/123"}]));
        secured.check_cluster(&[]).exits(1).says(&format!("Cluster of 3 members: DIVERGED: member-{victim}\n"));

        secured.cluster.stop(victim)?;
        let peers = Vec::from_iter((0..3).filter(|index| *index != victim).map(|index| secured.url(index)));
        secured.run(&["repair", text(&dir), "--from", &peers.join(","), "--apply"]).exits(0);
        secured.cluster.start_all()?;
        secured.cluster.client(victim).probe_write()?;
        assert_eq!(
            Served::read(secured.cluster.client(victim))?.key("/old/123").unwrap().value,
            old_value(123).as_bytes()
        );
        secured.check_cluster(&[]).exits(0).says("no damage found, and all agree");
    }
    Ok(())
}

#[test]
fn trouble_that_is_no_damage_is_called_by_its_name() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let mut secured = Secured::start(Series::V3_5, 3, &["--quota-backend-bytes=400000"])?;
    let client = secured.cluster.client(0);
    wait_until("the quota is reached", || {
        Ok(client.put("/big", vec![b'x'; 20_000]).is_err() && !client.alarms()?.is_empty())
    })?;
    secured.cluster.settle()?;
    let run =
        secured.check_cluster(&[]).exits(1).says("an ALARM is raised on member-0, member-1, member-2; near the QUOTA");
    assert!(!run.stdout.contains("DAMAGE"), "{run}");
    let space = secured.run(&["space", &secured.url(1), "-w", "json"]).exits(0).json();
    assert!(space["quota"] == 400_000 && space["quota_assumed"] == false && space["nospace"] == true, "{space}");
    let listed = secured.run(&["member", "list", &secured.url(1), "-w", "json"]).exits(0).json();
    assert_eq!(listed["member_id"], format!("{:x}", secured.cluster.client(1).status()?.member_id));
    assert_eq!(listed["members"].as_array().unwrap().len(), 3);

    secured.cluster.kill(2);
    secured.cluster.leader()?;
    let run = secured.check_cluster(&["-w", "json"]).exits(1);
    assert!(
        errors(&run)["member-2"] == json!(["member-unreachable"]) && run.json()["clusters"][0]["read"] == 2,
        "{run}"
    );
    assert!(
        run.json()["targets"][2]["restart"] == "unknown" && run.json()["targets"][2]["coverage"].is_null(),
        "{run}"
    );

    secured.cluster.kill(1);
    wait_until("the leader is lost", || Ok(secured.cluster.client(0).status()?.leader == 0))?;
    secured
        .check_cluster(&[])
        .exits(1)
        .says("NO LEADER on member-0; COULD NOT READ member-1, member-2")
        .says("no value was compared");

    secured.cluster.kill(0);
    assert_eq!(secured.check_cluster(&["-w", "json"]).exits(2).json()["error"]["code"], "unreachable");
    secured.check_cluster(&["-w", "prometheus"]).exits(2).says("etcdfsck_check_success{scope=\"cluster\"} 0");
    Ok(())
}

#[test]
fn a_learner_is_read_under_a_password_and_one_that_never_started_is_named() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_6, root.path(), 1, &["--max-learners=2"])?;
    cluster.start_all()?;
    cluster.client(0).put("/kept", "value")?;
    let learner = cluster.add(true)?;
    cluster.settle()?;
    let check =
        |further: &[&str]| Run::of(crate::run::command().args(["check", "-w", "json", "--cluster"]).args(further));
    assert_eq!(check(&[cluster.client(learner).url()]).exits(0).json()["clusters"][0]["read"], 2);

    let as_root = cluster.client(0).enable_auth()?;
    let login = format!("--user=root:{ROOT_PASSWORD}");
    assert_eq!(check(&[as_root.url(), &login]).exits(0).json()["targets"][1]["coverage"]["verified"], 1);
    assert_eq!(check(&[as_root.url()]).exits(2).json()["error"]["code"], "permission-denied");

    as_root.add_member("http://127.0.0.1:1", true)?;
    check(&[as_root.url(), &login]).exits(1).says("has never started");
    Ok(())
}

/// Passes connections on to `url`, and drops each once `limit` bytes have come back.
fn dropping_proxy(url: &str, limit: u64) -> Result<String> {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0")?, url.trim_start_matches("http://").to_owned());
    let own = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        for client in listener.incoming() {
            let (mut client, server) = (client?, TcpStream::connect(&upstream)?);
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            std::thread::spawn(move || std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut server.take(limit), &mut client).and_then(|_| client.flush());
                client.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    });
    Ok(own)
}

#[test]
fn a_member_that_breaks_off_half_way_gets_no_verdict() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_6, root.path(), 2, &[])?;
    cluster.start_all()?;
    cluster.client(0).put("/big", vec![b'x'; 1_000_000])?;
    cluster.settle()?;
    let broken = dropping_proxy(cluster.client(1).url(), 300_000)?;
    etcdfsck!("check", broken).exits(2).says("transfer was interrupted");

    let run = etcdfsck_json!("check", "--cluster", format!("{},{broken}", cluster.client(0).url()))
        .exits(1)
        .says("transfer was interrupted");
    assert_eq!(errors(&run), json!({"member-0": [], "member-1": ["member-unreachable"]}));
    assert!(
        run.json()["clusters"][0]["common_revision"].is_null() && run.target()["coverage"]["verified"] == 0,
        "{run}"
    );
    Ok(())
}

/// Flips one bit wherever `text` is in the backend of a member that is stopped or idle.
fn flip_text(dir: &std::path::Path, text: &[u8], offset: usize) -> Result<()> {
    let db = files::db(dir);
    let bytes = std::fs::read(&db)?;
    let places = Vec::from_iter((0..bytes.len()).filter(|place| bytes[*place..].starts_with(text)));
    assert!(!places.is_empty());
    places.into_iter().try_for_each(|place| files::flip_bit(&db, (place + offset) as u64, 0))
}

#[test]
fn a_flipped_bit_outside_the_keys_is_found_too() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let mut secured = Secured::start(Series::V3_6, 3, &[])?;
    secured.cluster.client(0).add_user("reader", "made-up", "/readable", "/readablf")?;
    secured.cluster.client(0).grant(1_000_000)?;
    secured.cluster.await_backends(secured.cluster.client(0).status()?.commit_index)?;
    let (dir, peer_url) = (secured.dir(1), secured.cluster.members[2].peer_url.clone());
    let granted_ttl = [0x10, 0xc0, 0x84, 0x3d];
    for (text, offset, code) in [
        (b"/readable".as_slice(), 3, "member-diverged"),
        (b"$2a$04$", 20, "member-diverged"),
        (&granted_ttl, 1, "member-diverged"),
        (peer_url.as_bytes(), 8, "members-disagree"),
    ] {
        flip_text(&dir, text, offset)?;
        let run = secured.check_cluster(&["-w", "json"]).exits(1);
        assert_eq!(errors(&run), json!({"member-0": [], "member-1": [code], "member-2": []}), "{run}");
        let flipped = Vec::from_iter(text.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == offset)));
        flip_text(&dir, &flipped, offset)?;
    }

    secured.cluster.stop(1)?;
    flip_text(&dir, b"/readable", 3)?;
    secured.cluster.client(secured.cluster.leader()?).put("/later", "value")?;
    secured.run(&["repair", text(&dir), "--from", &secured.url(0), "--from", &secured.url(2), "--apply"]).exits(0);
    secured.cluster.start_all()?;
    secured.cluster.settle()?;
    secured.check_cluster(&[]).exits(0);
    Ok(())
}

#[test]
fn a_member_whose_revisions_have_drifted_takes_the_backend_of_its_running_peers() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    for is_compacted in [false, true] {
        let mut secured = Secured::start_old(Series::V3_6, &[])?;
        let dir = secured.dir(1);
        secured.cluster.stop(1)?;
        flip_text(&dir, b"/old/123", 1)?;
        secured.cluster.start_all()?;
        let client = secured.cluster.client(secured.cluster.leader()?);
        // On the one member this finds no key, and takes no revision.
        client.delete("/old/123")?;
        (0..5).try_for_each(|number| client.put(format!("/new/{number}"), "value").map(drop))?;
        if is_compacted {
            client.compact(client.revision()? - 3)?;
        }
        secured.cluster.settle()?;
        secured.check_cluster(&[]).exits(1).says("DIVERGED: member-1\n").says(&format!("--from {}", secured.url(2)));

        secured.cluster.stop(1)?;
        secured.cluster.client(secured.cluster.leader()?).put("/later", "value")?;
        let peers = format!("{},{}", secured.url(0), secured.url(2));
        secured.run(&["repair", text(&dir), "--from", &peers, "--apply"]).exits(1).says("/nld/123");
        secured.run(&["repair", text(&dir), "--from", &peers, "--apply", "--accept-loss"]).exits(0);
        secured.cluster.start_all()?;
        secured.cluster.client(1).probe_write()?;
        secured.cluster.settle()?;
        let [repaired, peer] = [1, 2].map(|index| Served::read(secured.cluster.client(index)));
        assert_eq!(repaired?.differences(&peer?), [""; 0]);
    }
    Ok(())
}

#[test]
fn of_two_sources_that_differ_neither_is_taken_without_consent() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let mut secured = Secured::start_old(Series::V3_6, &[])?;
    secured.cluster.client(0).put("/new", "value")?;
    secured.cluster.settle()?;
    let backup = secured.root.path().join("later.db");
    secured.cluster.client(2).save_backup(&backup)?;
    flip_value(secured.cluster.client(1), &secured.dir(1), "/old/123")?;
    secured.cluster.stop(0)?;
    let dirs = [0, 1, 2].map(|index| secured.dir(index));
    files::truncate(&files::db(&dirs[0]), 8192)?;
    let assert_disputed = |secured: &Secured, one: &str, other: &str| {
        for (first, second) in [(one, other), (other, one)] {
            let run =
                secured.run(&["repair", text(&dirs[0]), "--from", first, "--from", second, "-w", "json"]).exits(1);
            let loss = run.json()["losses"][0].take();
            assert!(loss["kind"] == "disputed-keys" && loss["keys"][0]["key"] == "/old/123", "{run}");
        }
    };
    secured.cluster.leader()?;
    assert_disputed(&secured, &secured.url(1), &secured.url(2));
    secured.cluster.stop_all()?;
    assert_disputed(&secured, text(&dirs[1]), text(&dirs[2]));
    etcdfsck!("compare", dirs[0], dirs[1], dirs[2]).exits(1).says("Next: Compare with a third copy");

    etcdfsck!("repair", dirs[0], "--from", dirs[2], "--from", dirs[1], "--from", backup, "--apply").exits(0);
    etcdfsck!("get", dirs[0], "/old/123").exits(0).says(&old_value(123));
    Ok(())
}
