//! Times and names, on objects that carry made-up times, so that an hour passes at once.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Client, KeyValue, Member, Result, Series, files, scratch};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{items, text};
use crate::backups::gardener::{delta, events};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

/// 2026-03-01 12:00:00 UTC.
const NOON: i64 = 1_772_366_400;

fn time(second: i64) -> String {
    Timestamp::from_second(NOON + second).unwrap().to_string()
}

/// Writes an object at `second`, as an API server with a right clock would.
fn write(client: &Client, key: &str, second: i64, manager: &str, mut object: Value) -> Result<i64> {
    let (namespace, name) = key.rsplit_once('/').map(|(rest, name)| (rest.rsplit('/').next(), name)).unwrap();
    let key = format!("/registry/{key}");
    let old = client.get(&key)?.map(|old| serde_json::from_slice::<Value>(&old.value)).transpose()?;
    let created = old.map_or(json!(time(second)), |old| old["metadata"]["creationTimestamp"].clone());
    object["metadata"] = json!({"name": name, "namespace": namespace, "creationTimestamp": created,
        "managedFields": [{"manager": manager, "time": time(second)}]});
    client.put(key, object.to_string())
}

fn config_map(colour: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"colour": colour, "size": "9"}})
}

/// What happened, by the second in which it did.
struct Story {
    revisions: Vec<(i64, i64)>,
    overwrite: i64,
    at_100: Vec<KeyValue>,
}

/// Three nodes renew their leases for five minutes. The first is a day behind, and so is the API server on it.
/// `settings` is overwritten at second 102, `old` deleted at 53 and `doomed` at 203; then nothing happens for an hour.
fn tell(client: &Client, backups: &Path) -> Result<Story> {
    let mut story = Story { revisions: Vec::new(), overwrite: 0, at_100: Vec::new() };
    for second in 0..300 {
        let settings = |manager, colour| write(client, "configmaps/shop/settings", second, manager, config_map(colour));
        match (second, second % 10) {
            (_, node @ (0 | 4 | 7)) => {
                let shown = if node == 0 { second - 86_400 } else { second };
                let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"renewTime": time(shown)}});
                write(client, &format!("leases/kube-node-lease/node-{node}"), shown, "kubelet", lease)?;
            }
            (11, _) => _ = settings("helm", "green")?,
            (12, _) => _ = write(client, "configmaps/shop/old", second, "helm", config_map("old"))?,
            (13, _) => _ = write(client, "configmaps/other/doomed", second, "flux", config_map("doomed"))?,
            (15, _) => {
                let names = json!({"plural": "mice", "kind": "Mouse", "shortNames": ["mo"]});
                let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                    "spec": {"group": "a.test", "names": names}});
                write(
                    client,
                    "apiextensions.k8s.io/customresourcedefinitions/mice.a.test",
                    second,
                    "helm",
                    definition,
                )?;
            }
            (16 | 18, _) => {
                let group = if second == 16 { "a.test" } else { "b.test" };
                let mouse = json!({"apiVersion": format!("{group}/v1"), "kind": "Mouse"});
                write(client, &format!("{group}/mice/shop/jerry"), second, "helm", mouse)?;
            }
            (31, _) => client.save_backup(&backups.join("early.db"))?,
            (53, _) => _ = client.delete("/registry/configmaps/shop/old")?,
            (101, _) => story.at_100 = client.keys_at(story.revisions[98].1)?,
            (102, _) => story.overwrite = settings("night-job", "red")?,
            (203, _) => _ = client.delete("/registry/configmaps/other/doomed")?,
            _ => {}
        }
        story.revisions.push((second, client.revision()?));
    }
    client.delete("/registry/a.test/mice/shop/jerry")?;
    write(client, "configmaps/shop/late", 3900, "helm", config_map("late"))?;
    Ok(story)
}

fn in_zone(zone: &str, arguments: &[&str]) -> Run {
    Run::of(command().env("TZ", zone).args(arguments))
}

#[test]
fn a_time_is_a_revision_in_every_command_and_a_name_is_a_key() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let member = Member::new(Series::V3_5, path("data"))?;
    let server = member.start()?;
    let story = tell(server.client(), scratch.path())?;
    let newest = server.client().revision()?;
    let changes = events(server.client(), 2, newest)?;
    server.client().save_backup(&path("whole.db"))?;
    server.client().compact(newest)?;
    server.client().save_backup(&path("late.db"))?;
    server.stop()?;
    let dir = &member.data_dir;

    for (second, _) in story.revisions.iter().filter(|(second, _)| second % 23 == 22) {
        let at = etcdfsck_json!("keys", dir, "--at", time(*second)).exits(0).json()["at"].take();
        let uncertainty = at["uncertainty_seconds"].as_i64().unwrap();
        let [oldest, truth] = [second - uncertainty, second - 1].map(|second| story.revisions[second as usize].1);
        assert!(uncertainty <= 15 && (oldest..=truth).contains(&at["revision"].as_i64().unwrap()), "{second}: {at}");
        assert!(at["last_possible_revision"].as_i64().unwrap() >= truth, "{second}: {at}");
    }
    for (second, why) in [(-86_300, "begin after"), (-5, "begin after"), (2000, "Use --rev"), (4000, "end at")] {
        etcdfsck_json!("get", dir, "cm/settings", "-n", "shop", "--at", time(second)).exits(1).says(why);
    }
    etcdfsck!("keys", path("late.db"), "--at", time(100)).exits(1).says("is compacted");
    etcdfsck!("keys", dir, "--at", time(100), "--rev", "5").exits(2);

    let (berlin, data) = ("CET-1CEST,M3.5.0,M10.5.0/3", dir.to_str().unwrap());
    in_zone(berlin, &["get", data, "configmap/settings", "-n", "shop", "--at", "2026-03-01 13:01:42"])
        .exits(0)
        .says("green")
        .says("2026-03-01 13:01:42 CET is revision");
    in_zone(berlin, &["history", data, "cm/settings", "-n", "shop", "--diff"])
        .exits(0)
        .says("2026-03-01 13:01:43 CET ±1s")
        .says("manager night-job")
        .says("    -  colour: green\n    +  colour: red\n");
    assert!(!etcdfsck!("history", dir, "cm/settings", "-n", "shop").exits(0).stdout.contains("green"));
    let revisions = |flag: &str, second| {
        let run = etcdfsck_json!("history", dir, "cm/settings", "-n", "shop", flag, time(second)).exits(0);
        items(&run, "versions").iter().map(|version| version["revision"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    let first = story.revisions[11].1;
    assert_eq!(
        [revisions("--since", 60), revisions("--until", 60), revisions("--at", 102)],
        [[story.overwrite], [first], [first]]
    );
    let logged = etcdfsck_json!("wal", dir, "-n", "shop", "--since", time(40), "--until", time(150)).exits(0);
    let writes: Vec<_> = items(&logged, "entries").iter().map(|it| json!([it["kind"], it["manager"]])).collect();
    assert_eq!(json!(writes), json!([["delete", null], ["put", "night-job"]]));
    let deleted = etcdfsck_json!("undelete", dir, "--since", time(100), "--until", time(250)).exits(0);
    let [doomed] = &items(&deleted, "deleted")[..] else { panic!("{deleted}") };
    assert_eq!((text(&doomed["key"]), text(&doomed["manager"])), ("/registry/configmaps/other/doomed", "flux"));
    assert_eq!(doomed["deleted_time"], json!({"earliest": time(197), "latest": time(206)}));
    etcdfsck!("undelete", dir, "--since", time(9000)).exits(1).says("the known times end at");
    etcdfsck!("wal", dir, "--since", time(9), "--until", time(8)).exits(2);

    for (name, namespace, hint) in [
        ("cm/setings", "shop", "did you mean configmaps/settings -n shop?"),
        ("cm/settings", "default", "did you mean configmaps/settings -n shop?"),
        ("secret/settings", "shop", "did you mean configmaps/settings -n shop?"),
        ("/registry/configmap/shop/settings", "shop", "did you mean \"/registry/configmaps/shop/settings\"?"),
    ] {
        etcdfsck!("get", dir, name, "-n", namespace).exits(1).says(hint);
        etcdfsck!("history", dir, name, "-n", namespace).exits(1).says(hint);
    }
    assert!(!etcdfsck!("get", dir, "cm/old", "-n", "shop").exits(1).stderr.contains("did you mean"));
    assert_eq!(
        etcdfsck_json!("history", dir, "mo/jerry", "-n", "shop").exits(0).json()["key"],
        "/registry/a.test/mice/shop/jerry"
    );
    assert_eq!(etcdfsck_json!("get", dir, "mice/jerry", "-n", "shop").exits(2).json()["error"]["code"], "ambiguous");
    etcdfsck!("get", dir, "mice.b.test/jerry", "-n", "shop").exits(0).says("b.test/v1");

    // A chain whose newest full snapshot has compacted that time away.
    let (base, at) = (story.revisions[31].1, time(100));
    fs::create_dir_all(path("chain/v2"))?;
    fs::copy(path("early.db"), path(&format!("chain/v2/Full-00000000-{base:08}-1")))?;
    fs::write(path(&format!("chain/v2/Incr-{:08}-{newest:08}-2", base + 1)), delta(&changes, base + 1, newest))?;
    fs::copy(path("late.db"), path(&format!("chain/v2/Full-00000000-{newest:08}-3")))?;
    let replay = format!("--replay={data}");
    let sources =
        [("whole.db", None), ("data", None), ("chain", None), ("early.db", Some(&replay)), ("late.db", Some(&replay))];
    for (source, flag) in sources {
        let restored = member.in_dir(path(&format!("from-{source}")));
        let mut restore = command();
        restore.arg("restore").arg(path(source)).args(flag).args(["--at", &at, "--format=json", "--out"]);
        let run = Run::of(restore.arg(&restored.data_dir)).exits(0);
        assert_eq!(run.json()["at"]["revision"], run.json()["revision"]);
        assert!(restored.start()?.client().keys_at(0)? == story.at_100, "{run}");
    }
    etcdfsck!("restore", path("early.db"), "--at", at, "--out", path("none")).exits(1).says("the known times end at");
    assert!(!path("none").exists());

    let revision = story.revisions[98].1;
    let hash = |flag: &str, value: &str| {
        etcdfsck_json!("inspect", path("whole.db"), flag, value).exits(0).json()["hashkv"].take()
    };
    assert_eq!(hash("--at", &at), hash("--rev", &revision.to_string()));
    etcdfsck!("restore", path("whole.db"), "--out", path("shrunk")).exits(0);
    let before = files::fingerprint(&path("shrunk"))?;
    etcdfsck!("shrink", path("shrunk"), "--at", time(9000), "--apply").exits(1);
    assert_eq!(files::fingerprint(&path("shrunk"))?, before);
    etcdfsck!("shrink", path("shrunk"), "--at", at, "--apply").exits(0);
    assert_eq!(etcdfsck_json!("inspect", path("shrunk")).exits(0).json()["compact_revision"], revision);
    Ok(())
}
