//! A real kube-apiserver under its own `--etcd-prefix`, with key names as k3s makes them.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{ApiServer, Client, Member, Result, Series, encode, scratch};
use serde_json::{Value, json};

use crate::{etcdfsck, etcdfsck_json};

const PREFIX: &str = "/tenants/a.test";
const KEY_NAMES: [&str; 3] = ["aescbckey-2026-03-01T10:20:30Z", "key-2026-03-01T10:20:30+01:00", "team:key"];

fn encryption_config() -> Value {
    let resource = |resource: &str, provider: &str, name: &str| {
        let keys = json!({"keys": [{"name": name, "secret": encode([7; 32])}]});
        json!({"resources": [resource], "providers": [{provider: keys}, {"identity": {}}]})
    };
    let resources = [
        resource("secrets", "aescbc", KEY_NAMES[0]),
        resource("serviceaccounts", "secretbox", KEY_NAMES[1]),
        resource("endpoints", "aesgcm", KEY_NAMES[2]),
    ];
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
}

fn key(path: &str) -> String {
    format!("{PREFIX}/{path}")
}

fn fill(etcd: &Client, config: &Path) -> Result<()> {
    let flags = [&format!("--etcd-prefix={PREFIX}"), &format!("--encryption-provider-config={}", config.display())];
    // Without its compaction key, only the prefix shows that this is Kubernetes.
    let kubernetes = ApiServer::start(etcd, &[flags[0], flags[1], "--etcd-compaction-interval=0"])?;
    let object = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "web", "namespace": "default"}});
    kubernetes.apply(&["Secret", "ServiceAccount", "Endpoints", "ConfigMap"].map(object))?;
    kubernetes.kubectl(&["delete", "configmap", "web"])?;
    drop(kubernetes);
    assert!(etcd.get("compact_rev_key")?.is_none());
    for other in ["/app/namespaces/default", "/app/namespaces/kube-system", "/app/events/shop/opened"] {
        etcd.put(other, "another program's")?;
    }
    Ok(())
}

#[test]
fn another_prefix_and_key_names_with_colons() -> Result<()> {
    if !Series::V3_6.available() || !ApiServer::available() {
        return Ok(());
    }
    let root = scratch()?;
    let (config, backup) = (root.path().join("encryption.json"), root.path().join("backup.db"));
    fs::write(&config, encryption_config().to_string())?;
    let member = Member::new(Series::V3_6, root.path().join("data"))?;
    let (etcd, data) = (member.start()?, &member.data_dir);
    fill(etcd.client(), &config)?;
    etcd.client().save_backup(&backup)?;

    etcdfsck!("check", backup, "--fail-on=warning").exits(0);
    etcdfsck!("inspect", backup).says(KEY_NAMES[0]).says(KEY_NAMES[1]);
    for resource in ["secrets", "serviceaccounts", "services/endpoints"] {
        let key = key(&format!("{resource}/default/web"));
        etcdfsck!("get", backup, key, "--decode", "--encryption-config", config).exits(0).says("name: web");
    }
    etcdfsck!("space", backup, "--top=99").says(" secrets, 1 key").says(" kube-system, ");
    etcdfsck!("undelete", backup, "--namespace=default").exits(0).says(&key("configmaps/default/web"));
    etcdfsck!("restore", backup, "--out", root.path().join("restored")).exits(0).says("--bump-revision");

    let namespace = etcd.client().get(key("namespaces/default"))?.unwrap().value;
    etcd.client().put(key("masterleases/192.0.2.1"), namespace)?;
    etcd.client().put(key("a.test/widgets/default/cut"), "{\"kind\":")?;
    let url = etcd.client().url().to_owned();
    for (old, new) in [(backup.to_str().unwrap(), &*url), (&url, backup.to_str().unwrap())] {
        etcdfsck_json!("diff", old, new).says(&format!("\"{}\"", key("services/specs/")));
    }
    etcd.stop()?;
    let run = etcdfsck_json!("check", data);
    assert_eq!(
        [run.codes("error"), run.codes("warning")].concat(),
        ["kube-object-undecodable", "kube-no-lease"],
        "{run}"
    );
    assert!(!run.stdout.contains("/app/"), "{run}");
    etcdfsck!("get", data, key("a.test/widgets/default/cut"), "--decode").exits(1).says("JSON is broken");
    etcdfsck!("repair", data, "--reattach-leases").says("Attach 1 API server record");

    // Once all of it is deleted and compacted, only the WAL knows the prefix.
    let etcd = member.start()?;
    etcd.client().delete_range(key(""), format!("{PREFIX}0"))?;
    etcd.client().compact(etcd.client().put("/later", "value")?)?;
    etcd.client().defragment()?;
    etcd.stop()?;
    etcdfsck!("undelete", data, "--namespace=default").says(&key("secrets/default/web"));
    Ok(())
}
