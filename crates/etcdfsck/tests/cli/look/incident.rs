//! Two incidents as an operator knows them, by the clock and by a namespace, against a real kube-apiserver.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{ApiServer, Member, Result, Series, files, scratch, wait_until};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::kubernetes::{DOOMED, content_of_shop, encryption_config, shop};
use super::{items, text};
use crate::{etcdfsck, etcdfsck_json};

/// Renews the leases of three nodes, of which one is an hour ahead.
fn heartbeat(api: &ApiServer) -> Result<()> {
    let lease = |(node, hours)| {
        let time = Timestamp::now() + SignedDuration::from_hours(hours);
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": node, "namespace": "kube-node-lease"},
            "spec": {"holderIdentity": node, "renewTime": format!("{time:.6}")}})
    };
    api.apply(&[("node-1", 0), ("node-2", 0), ("node-3", 1)].map(lease))
}

/// The start of a second that is later than all that has been written.
pub fn next_second() -> Result<Timestamp> {
    let time = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
    wait_until("the second is over", || Ok(Timestamp::now() >= time))?;
    Ok(time)
}

fn replace_settings(api: &ApiServer, file: &Path, manager: &str, data: &Value) -> Result<()> {
    let metadata = json!({"name": "settings", "namespace": "default"});
    fs::write(file, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}).to_string())?;
    let flags = [format!("--field-manager={manager}"), format!("--filename={}", file.display())];
    api.kubectl(&["replace", "--validate=false", &flags[0], &flags[1]]).map(drop)
}

fn settings(api: &ApiServer) -> Result<Value> {
    Ok(serde_json::from_str(&api.kubectl(&["get", "configmap/settings", "--output=jsonpath={.data}"])?)?)
}

#[test]
fn a_config_map_comes_back_by_time_alone_and_a_namespace_from_a_backup() -> Result<()> {
    if !Series::V3_6.available() || !ApiServer::available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let (config, backup) = (path("encryption.json"), path("backup.db"));
    fs::write(&config, encryption_config("made-up-key-of-thirty-two-bytes!"))?;
    fs::write(path("kept.yaml"), include_str!("kept.yaml"))?;
    fs::write(path("shop.json"), json!({"apiVersion": "v1", "kind": "List", "items": shop()}).to_string())?;
    let member = Member::new(Series::V3_6, path("data"))?;
    let etcd = member.start()?;
    let api = ApiServer::start(etcd.client(), &[&format!("--encryption-provider-config={}", config.display())])?;
    let create = |file: &str| api.kubectl(&["create", "--validate=false", "--filename", path(file).to_str().unwrap()]);
    create("kept.yaml")?;
    api.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd/widgets.example.test"])?;
    create("shop.json")?;
    api.kubectl(&["create", "configmap", "settings", "--from-literal=colour=grey"])?;
    heartbeat(&api)?;
    let mut shop_before = content_of_shop(&api)?;
    etcd.client().fill_segment()?;
    heartbeat(&api)?;
    etcd.client().save_backup(&backup)?;

    let good = json!({"colour": "green"});
    next_second()?;
    replace_settings(&api, &path("object.json"), "helm", &good)?;
    heartbeat(&api)?;
    let overwritten_at = next_second()?;
    replace_settings(&api, &path("object.json"), "night-job", &json!({"colour": "red", "debug": "on"}))?;
    let overwritten_by = Timestamp::now();
    let overwrite = etcd.client().get("/registry/configmaps/default/settings")?.unwrap().mod_revision;
    heartbeat(&api)?;

    // No controller runs here, so the test does what the one for namespaces would.
    next_second()?;
    api.kubectl(&["delete", "namespace/shop", "--wait=false"])?;
    let terminating = etcd.client().get("/registry/namespaces/shop")?.unwrap().mod_revision;
    heartbeat(&api)?;
    api.kubectl(&["delete", DOOMED, "--all", "--namespace=shop", "--wait=false"])?;
    let mut namespace: Value = serde_json::from_str(&api.kubectl(&["get", "namespace/shop", "--output=json"])?)?;
    namespace["spec"] = json!({});
    fs::write(path("final.json"), namespace.to_string())?;
    let file = format!("--filename={}", path("final.json").display());
    api.kubectl(&["replace", "--validate=false", "--raw=/api/v1/namespaces/shop/finalize", &file])?;
    assert_eq!(etcd.client().get("/registry/namespaces/shop")?, None);
    heartbeat(&api)?;
    etcd.client().compact(etcd.client().revision()?)?;
    etcd.client().defragment()?;
    heartbeat(&api)?;
    etcd.stop()?;
    // As on any old member, the start of the log is gone.
    let (copy, at) = (path("copy"), overwritten_at.to_string());
    files::sparse_copy(&member.data_dir, &copy)?;
    fs::remove_file(&files::segments(&copy)?[0])?;
    let _etcd = member.start()?;

    let found = etcdfsck_json!("history", copy, "cm/settings", "--since", at, "--diff").exits(0);
    let version = items(&found, "versions").pop().unwrap();
    assert_eq!((&version["revision"], text(&version["manager"])), (&json!(overwrite), "night-job"), "{found}");
    assert!(text(&version["diff"]).contains("-  colour: green\n+  colour: red\n"), "{found}");
    let [earliest, latest] =
        ["earliest", "latest"].map(|end| text(&version["time"][end]).parse::<Timestamp>().unwrap());
    assert!((overwritten_at..=overwritten_by).contains(&earliest) && latest > overwritten_at, "{found}");
    let logged = etcdfsck_json!("wal", copy, "--since", at, "--prefix", "/registry/configmaps/default/").exits(0);
    assert_eq!(items(&logged, "entries").pop().unwrap()["manager"], "night-job", "{logged}");

    let exported = etcdfsck_json!("export", copy, "cm/settings", "--at", at, "--out", path("settings")).exits(0);
    let resolved = exported.json()["at"].take();
    println!("{}overwritten at revision {overwrite}", exported.stderr);
    assert!(resolved["uncertainty_seconds"].as_i64().unwrap() <= 15, "{exported}");
    let rolled = etcdfsck_json!("export", backup, "cm/settings", "--replay", copy, "--at", at, "--out", path("rolled"));
    assert_eq!(rolled.exits(0).json()["at"], resolved);
    assert_eq!(files::fingerprint(&path("rolled"))?, files::fingerprint(&path("settings"))?);
    wait_until("the API server has reconnected", || Ok(settings(&api).is_ok()))?;
    api.kubectl(&["replace", "--validate=false", &format!("--filename={}", path("settings/kubernetes").display())])?;
    assert_eq!(settings(&api)?, good);
    // That is what the wrong node's clock showed then.
    let ahead = (overwritten_at + SignedDuration::from_hours(1)).to_string();
    etcdfsck!("get", copy, "cm/settings", "--at", ahead).exits(1).says("the known times end at");

    let deleted = etcdfsck_json!("undelete", copy, "-n", "shop", "--from", backup).exits(0);
    assert_eq!(deleted.json()["deleted_namespaces"][0]["began_revision"], terminating, "{deleted}");
    let is_current =
        |item: &Value| item["may_be_outdated"] == false && item["deleted_revision"].as_i64() > Some(terminating);
    assert!(items(&deleted, "deleted").iter().filter(|item| is_current(item)).count() >= shop().len(), "{deleted}");
    etcdfsck!("history", copy, "ns/shop").exits(0).says("marked for deletion");
    let restore = |revision: i64, out: &str| {
        etcdfsck!("restore", backup, "--replay", copy, "--rev", revision.to_string(), "--out", path(out)).exits(0)
    };
    restore(terminating + 1, "too-late").says(&format!("use --rev {}.", terminating - 1));
    assert!(!restore(terminating - 1, "in-time").stdout.contains("being deleted"));
    etcdfsck!("get", path("in-time"), "namespace/shop", "--decode").exits(0).says("phase: Active");
    // These values are older than the log, and compacted.
    etcdfsck!("export", copy, "-n", "shop", "--rev", (terminating - 1).to_string(), "--out", path("part"))
        .exits(1)
        .says("/registry/deployments/shop/web");

    etcdfsck!("export", backup, "-n", "shop", "--out", path("locked")).exits(1).says("aescbc key \"key1\"");
    etcdfsck!("export", backup, "-n", "shpo", "--out", path("none")).exits(1).says("did you mean -n shop?");
    etcdfsck!("export", backup, "-n", "shop", "--out", path("shop"), "--encryption-config", config).exits(0);
    api.kubectl(&["apply", &format!("--filename={}", path("shop/kubernetes").display())])?;
    assert!(shop_before.remove("ReplicaSet").is_some(), "its controller makes it anew, so it is set aside");
    assert_eq!((content_of_shop(&api)?, shop_before.len()), (shop_before.clone(), 6));
    let kinds = etcdfsck!("keys", backup, "-n", "shop", "--kind", "deploy,Widget").exits(0);
    assert_eq!(kinds.stdout, "/registry/deployments/shop/web\n/registry/example.test/widgets/shop/web\n");
    Ok(())
}
