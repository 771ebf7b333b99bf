//! What distributions ship or generate is clean.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Member, Result, Series, output, programs, scratch};
use serde_json::json;

use super::{Host, finds, refuses};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn kubeadm() -> Result<()> {
    if !programs::available("kubeadm") {
        return Ok(());
    }
    let tree = scratch()?;
    let (data, pki) = (tree.path().join("data"), tree.path().join("pki"));
    // Given a version and an address, it looks up neither. Nothing listens on or dials that address.
    let node = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.10"},
        "nodeRegistration": {"name": "node-1", "criSocket": format!("unix://{}/none", tree.path().display())},
    });
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.0",
        "certificatesDir": pki, "etcd": {"local": {"dataDir": data}},
    });
    fs::write(tree.path().join("kubeadm.yaml"), format!("{node}\n---\n{cluster}\n"))?;
    for phase in ["certs etcd-ca", "certs etcd-server", "certs etcd-peer", "etcd local --dry-run"] {
        let mut kubeadm = Command::new(programs::path("kubeadm", "kubeadm")?);
        // A dry run writes the manifest there, and not to /etc.
        kubeadm.env_clear().env("KUBEADM_INIT_DRYRUN_DIR", tree.path()).current_dir(tree.path());
        output(kubeadm.args(["init", "phase"]).args(phase.split(' ')).arg("--config=kubeadm.yaml"))?;
    }
    let (manifest, fixture) = (tree.path().join("etcd.yaml"), Fixture::whole_log(Series::V3_6)?);
    finds(etcdfsck_json!("check", "--config", manifest, "--allow-empty"), &[]);
    let (peer, members) = ("--initial-advertise-peer-urls=https://192.0.2.10:2380", "node-1=https://192.0.2.10:2380");
    etcdfsck!("restore", fixture.backup, "--out", data, "--name=node-1", peer, "--initial-cluster", members).exits(0);
    let run = finds(etcdfsck_json!("check", "--config", manifest), &[]);
    assert_eq!(run.target()["restart"], "starts", "{run}");

    let sound = fs::read_to_string(&manifest)?;
    fs::write(&manifest, sound.replace("http://127.0.0.1:2381", "http://127.0.0.1:2382"))?;
    finds(etcdfsck_json!("check", "--config", manifest), &["error config-probe"; 2]);
    fs::write(&manifest, sound)?;
    fs::copy(pki.join("etcd/peer.key"), pki.join("etcd/server.key"))?;
    refuses(etcdfsck_json!("check", "--config", manifest), "cert-key-mismatch");
    Ok(())
}

#[test]
fn debian_whose_file_of_variables_leaves_all_to_the_unit() -> Result<()> {
    if !programs::available("debian-unit") || !Series::V3_4.available() {
        return Ok(());
    }
    let tree = scratch()?;
    let (unit, variables) = (tree.path().join("lib/systemd/system/etcd.service"), tree.path().join("etc/default/etcd"));
    for (name, place) in [("etcd.service", &unit), ("etcd", &variables)] {
        fs::create_dir_all(place.parent().unwrap())?;
        fs::copy(programs::path("debian-unit", name)?, place)?;
    }
    fs::create_dir_all(tree.path().join("var/lib/etcd"))?;
    let data = tree.path().join("var/lib/etcd/default");
    Member::new(Series::V3_4, &data)?
        .flag("--initial-advertise-peer-urls=http://localhost:2380")
        .flag("--initial-cluster=member-0=http://localhost:2380")
        .start()?
        .stop()?;
    for file in [&unit, &variables] {
        let run = finds(etcdfsck_json!("check", "--config", file), &[]);
        assert!(run.target()["path"] == data.to_str().unwrap() && run.target()["restart"] == "starts", "{run}");
    }

    fs::write(&variables, "ETCD_NAME=another\n")?;
    finds(etcdfsck_json!("check", "--config", variables), &["warning config-name"]);
    // A unit that does not read the file has no say.
    let copy = tree.path().join("etc/default/etcd.old");
    fs::write(&copy, "# Nothing\n")?;
    etcdfsck!("check", "--config", copy).exits(2).says("give the unit");
    Ok(())
}

/// As in OpenShift 4, where `etcd-readyz` answers on port 9980.
#[test]
fn probes_that_a_sidecar_answers() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let host = Host::new(Series::V3_5)?;
    let check = |port: u16, sidecar: &str| {
        let probe = format!("{{httpGet: {{port: {port}, path: readyz, scheme: HTTPS}}}}");
        host.check_pod(&format!(
            "livenessProbe: {probe}\n    startupProbe: {probe}\n  - {{name: etcd-readyz, {sidecar}}}"
        ))
    };
    let missed = ["error config-probe"; 2];
    finds(check(9980, "ports: [{containerPort: 9980, name: readyz}]")?, &[]);
    finds(check(9980, "command: [sh, -c, 'exec readyz --listen-port=9980']")?, &[]);
    finds(check(9981, "ports: [{containerPort: 9980}]")?, &missed);
    finds(check(9980, "command: [readyz, '--target=https://localhost:9980']")?, &missed);
    // etcd has that port itself, and speaks no TLS on it.
    let own = host.client_port.number();
    finds(check(own, &format!("ports: [{{containerPort: {own}}}]"))?, &missed);
    Ok(())
}
