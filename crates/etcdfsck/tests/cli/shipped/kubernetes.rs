//! The init container, and what a real API server says to the manifests.

use std::fs;

use etcdfsck_testkit::{ApiServer, Member, Result, Series, scratch};
use serde_json::json;

use super::{assert_guards_a_start, example, strings, yaml};

const PATCH: &str = "kubernetes/etcd+strategic.yaml";

#[test]
fn the_init_container_guards_a_start() -> Result<()> {
    let container = &yaml(PATCH)?["spec"]["initContainers"][0];
    assert_guards_a_start(&strings(&container["command"]), container["volumeMounts"][0]["mountPath"].as_str().unwrap())
}

#[test]
fn the_api_server_accepts_the_patched_pod_and_the_cron_job() -> Result<()> {
    if !(ApiServer::available() && Series::V3_6.available()) {
        return Ok(());
    }
    let dir = scratch()?;
    let etcd = Member::new(Series::V3_6, dir.path().join("data"))?.start()?;
    let api = ApiServer::start(etcd.client(), &[])?;
    let pod = dir.path().join("etcd.json");
    // The volume is named as in kubeadm's manifest.
    let plain = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": {
        "containers": [{"name": "etcd", "image": "etcd"}],
        "volumes": [{"name": "etcd-data", "hostPath": {"path": "/var/lib/etcd", "type": "DirectoryOrCreate"}}],
    }});
    fs::write(&pod, plain.to_string())?;
    let (plain, patch) =
        (format!("--filename={}", pod.display()), format!("--patch-file={}", example(PATCH).display()));
    fs::write(&pod, api.kubectl(&["patch", "--local", "--type=strategic", "--output=json", &plain, &patch])?)?;

    let cron_job = format!("--filename={}", example("kubernetes/audit-cronjob.yaml").display());
    let shown = "--output=jsonpath={.metadata.name} {.spec.initContainers[*].name};";
    let created = api.kubectl(&["create", "--namespace=kube-system", "--validate=strict", shown, &plain, &cron_job])?;
    assert_eq!(created.trim(), "etcd etcdfsck;etcd-backup-audit ;");
    Ok(())
}
