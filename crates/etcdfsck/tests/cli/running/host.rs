//! `check` without a path, a configuration as the path, and `restore --config`. Every search is under a `--root` of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Cluster, Damage, Member, Result, Series, files, scratch};
use serde_json::{Value, json};

use super::{Secured, text};
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_6;

fn write(root: &Path, path: &str, content: impl ToString) -> Result<()> {
    fs::create_dir_all(root.join(path).parent().unwrap())?;
    Ok(fs::write(root.join(path), content.to_string())?)
}

fn pod(command: &[String], host_paths: &[(&str, &str)]) -> Value {
    let numbered = || host_paths.iter().enumerate().map(|(number, paths)| (format!("v{number}"), paths));
    let volumes = Vec::from_iter(numbered().map(|(name, (host, _))| json!({"name": name, "hostPath": {"path": host}})));
    let mounts = Vec::from_iter(numbered().map(|(name, (_, inside))| json!({"name": name, "mountPath": inside})));
    json!({"kind": "Pod", "spec": {"hostNetwork": true, "volumes": volumes,
        "containers": [{"name": "etcd", "command": command, "volumeMounts": mounts}]}})
}

#[test]
fn each_distribution_is_found_by_what_starts_it() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    Damage::WalFlipEntry.apply(&fixture.data_dir, 1)?;
    let in_pod = |host| pod(&["etcd".into(), "--data-dir=/data".into()], &[(host, "/data")]).to_string();
    let k3s = |name| format!("var/lib/rancher/{name}/server/db/etcd");
    let unit = "[Service]\nExecStart=/usr/bin/etcd --data-dir /srv/etcd\n".to_owned();
    for (number, (file, content, data)) in [
        ("etc/kubernetes/manifests/etcd.yaml".to_owned(), in_pod("/srv/a"), "srv/a".to_owned()),
        ("etc/kubernetes/manifests/etcd-pod.yaml".into(), in_pod("/var/lib/etcd"), "var/lib/etcd".into()),
        (format!("{}/config", k3s("k3s")), format!("data-dir: /{}\n", k3s("k3s")), k3s("k3s")),
        (format!("{}/config", k3s("rke2")), format!("data-dir: /{}\n", k3s("rke2")), k3s("rke2")),
        ("etc/systemd/system/etcd-member.service".into(), unit, "srv/etcd".into()),
        ("etc/etcd/etcd.conf".into(), "ETCD_DATA_DIR=/srv/b\n".into(), "srv/b".into()),
    ]
    .into_iter()
    .enumerate()
    {
        let root = fixture.beside(&format!("host [{number}]"));
        files::sparse_copy(&fixture.data_dir, &root.join(&data))?;
        write(&root, &file, content)?;
        // A package that is installed and not used must raise no alarm.
        write(
            &root,
            "lib/systemd/system/etcd.service",
            "[Service]\nExecStart=/usr/bin/etcd --data-dir /var/lib/unused\n",
        )?;
        write(
            &root,
            "lib/systemd/system/etcd-backup.service",
            "[Service]\nExecStart=/usr/bin/etcdctl snapshot save x\n",
        )?;
        let run = etcdfsck_json!("check", "--root", root).exits(1);
        let found = run.json()["found"].take();
        assert!(found.as_array().unwrap().len() == 1 && found[0]["path"] == text(&root.join(&file)), "{run}");
        assert!(
            run.target()["path"] == text(&root.join(&data)) && run.codes("error").contains(&"wal-checksum".into()),
            "{run}"
        );
        assert_eq!(etcdfsck_json!("check", root.join(&file), "--root", root).exits(1).target(), run.target());
    }
    Ok(())
}

#[test]
fn without_a_configuration_the_data_is_found_and_without_either_the_places_are_listed() -> Result<()> {
    let fixture = Fixture::whole_log(SERIES)?;
    let root = fixture.beside("host");
    fs::create_dir(&root)?;
    let run = etcdfsck_json!("check", "--root", root)
        .exits(2)
        .says("etc/kubernetes/manifests")
        .says("rancher/k3s")
        .says("proc/");
    assert_eq!(run.json()["error"]["code"], "not-found");

    files::sparse_copy(&fixture.data_dir, &root.join("var/lib/etcd"))?;
    etcdfsck!("check", "--root", root).exits(0).says("Found a data directory");
    // Another etcd does not hide one whose manifest was moved away.
    files::sparse_copy(&fixture.data_dir, &root.join("srv/other"))?;
    write(&root, "etc/etcd.env", "ETCD_DATA_DIR=/srv/other\n")?;
    etcdfsck!("check", "--root", root).says("Found a configuration file").says("Found a data directory");
    // A manifest that leads to no data is never passed over for data that lies elsewhere.
    let manifest = pod(&["etcd".into(), "--data-dir=/data".into()], &[("/mnt/gone", "/data")]);
    write(&root, "etc/kubernetes/manifests/etcd.yaml", manifest)?;
    etcdfsck!("check", "--root", root).exits(1).says("config-data-dir");

    let manifest = pod(&["etcd".into(), "--data-dir=/data".into()], &[("/var/lib/etcd", "/data")]);
    write(&root, "etc/kubernetes/manifests/etcd.yaml", manifest)?;
    write(
        &root,
        "etc/systemd/system/etcd-events.service",
        "[Service]\nExecStart=/usr/bin/etcd --data-dir /mnt/gone\n",
    )?;
    assert!(!etcdfsck!("check", "--root", root).says("Skipped a systemd unit").stdout.contains("config-data-dir"));
    fs::create_dir(root.join("etc/systemd/system/multi-user.target.wants"))?;
    symlink("../etcd-events.service", root.join("etc/systemd/system/multi-user.target.wants/etcd-events.service"))?;
    etcdfsck!("check", "--root", root).exits(1).says("config-data-dir");
    Ok(())
}

#[test]
fn both_volumes_of_etcd_manager_are_checked_and_not_held_against_each_other() -> Result<()> {
    let root = scratch()?;
    for (name, series) in [("mnt/master-vol-1", Series::V3_5), ("mnt/disks/master-vol-2", Series::V3_6)] {
        let (fixture, volume) = (Fixture::whole_log(series)?, root.path().join(name));
        files::sparse_copy(&fixture.data_dir, &volume.join("data").join(series.name()))?;
        write(&volume, "myid", "etcd-a")?;
    }
    let run = etcdfsck_json!("check", "--root", root.path());
    assert_eq!(run.json()["targets"].as_array().unwrap().len(), 2, "{run}");
    assert!(
        run.json()["found"][1]["what"] == "an etcd-manager volume" && !run.stdout.contains("manager-disagrees"),
        "{run}"
    );
    Ok(())
}

#[test]
fn a_running_member_gives_its_directory_endpoint_and_certificates() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let mut secured = Secured::start(SERIES, 3, &[])?;
    secured.cluster.client(0).put("/kept", "value")?;
    secured.cluster.settle()?;
    let patient = "--dial-timeout=2m";

    let by_process = scratch()?;
    fs::create_dir(by_process.path().join("proc"))?;
    for id in [secured.cluster.server(1).id(), std::process::id()] {
        symlink(format!("/proc/{id}"), by_process.path().join(format!("proc/{id}")))?;
    }
    let run = etcdfsck_json!("check", "--root", by_process.path()).exits(0);
    assert!(run.json()["found"][0]["what"] == "a running process" && run.target()["running"] == true, "{run}");
    assert_eq!(run.target()["path"], text(&secured.dir(1)));
    etcdfsck!("check", "--cluster", "--root", by_process.path(), patient).exits(0).says("Cluster of 3 members");

    // A second cluster on the host, as under kOps.
    let events = Member::new(SERIES, by_process.path().join("events"))?.start()?;
    symlink(format!("/proc/{}", events.id()), by_process.path().join(format!("proc/{}", events.id())))?;
    let run = etcdfsck_json!("check", "--cluster", "--root", by_process.path(), patient).exits(0);
    assert!(run.json()["clusters"].as_array().unwrap().len() == 2 && run.json()["targets"][3].is_object(), "{run}");
    fs::remove_dir_all(&events.member().data_dir)?;
    etcdfsck!("check", "--root", by_process.path()).exits(1).says("config-data-dir");

    // As kubeadm has it, with the test's directory for the host's /.
    let (root, member) = (secured.root.path().to_owned(), secured.cluster.members[0].clone());
    let mut command =
        vec!["etcd".to_owned(), format!("--name={}", member.name), "--data-dir=/host/member-0".to_owned()];
    command.extend(["listen", "initial-advertise"].map(|flag| format!("--{flag}-peer-urls={}", member.peer_url)));
    command.extend(member.flags.iter().map(|flag| flag.replace(text(&root), "/host")));
    write(&root, "etc/kubernetes/manifests/etcd.yaml", pod(&command, &[("/", "/host")]))?;
    let manifest = root.join("etc/kubernetes/manifests/etcd.yaml");
    etcdfsck!("check", "--root", root).exits(0).says("Found a static pod").says("etcd is running on it");
    etcdfsck!("check", "--cluster", "--root", root, patient).exits(0).says("all agree");
    etcdfsck!("check", manifest, "--cluster", "--root", root, patient).exits(0).says("all agree");
    etcdfsck!("check", manifest, "--root", root).exits(2).says("--live");
    secured.cluster.stop(0)?;
    assert_eq!(etcdfsck_json!("check", "--root", root).exits(0).target()["running"], false);
    Ok(())
}

fn settings(member: &Member, initial_cluster: &str) -> String {
    let Member { name, peer_url, data_dir, .. } = member;
    format!(
        "ETCD_NAME={name}\nETCD_DATA_DIR={0}\nETCD_WAL_DIR={0}-wal\nETCD_INITIAL_CLUSTER={initial_cluster}\n\
         ETCD_INITIAL_ADVERTISE_PEER_URLS={peer_url}\nETCD_INITIAL_CLUSTER_TOKEN=restored\n",
        data_dir.display()
    )
}

#[test]
fn restore_takes_the_names_urls_and_wal_directory_from_a_configuration() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(SERIES)?;
    let root = scratch()?;
    let mut cluster = Cluster::new(SERIES, root.path(), 2, &[])?;
    for member in &mut cluster.members {
        let file = root.path().join(format!("{}.conf", member.name));
        fs::write(&file, settings(member, member.initial_cluster.as_ref().unwrap()))?;
        etcdfsck!("restore", fixture.backup, "--config", file, "--out", member.data_dir).exits(0);
        member.flags.push(format!("--wal-dir={}-wal", member.data_dir.display()));
        etcdfsck!("keys", file).exits(0).says("/early/0");
        etcdfsck!("repair", file).exits(0).says("nothing for repair to do");
    }
    cluster.start_all()?;
    assert!(cluster.client(1).get("/early/0")?.is_some() && cluster.client(1).members()?.len() == 2);
    cluster.client(1).probe_write()?;

    // kubeadm's first host knows only itself.
    let (backup, first, file) = (root.path().join("backup.db"), &cluster.members[0], root.path().join("first.conf"));
    cluster.client(0).save_backup(&backup)?;
    fs::write(&file, settings(first, &format!("{}={}", first.name, first.peer_url)))?;
    etcdfsck!("restore", backup, "--config", file, "--out", root.path().join("new"))
        .exits(0)
        .says("1 of the backup's 2 voting members");
    fs::write(&file, "#!/bin/sh\nexec etcd --name \"$(hostname)\"\n")?;
    etcdfsck!("restore", backup, "--config", file, "--out", root.path().join("other")).exits(2).says("give --name");
    Ok(())
}
