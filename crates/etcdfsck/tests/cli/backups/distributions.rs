//! Each distribution's store, laid out as its source code does it, around real backups. Gardener has its own module.

use std::fs;

use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{Member, Result, Series, files};

use super::pack;
use super::stores::{Store, codes, flipped, saved, verdicts};
use crate::{etcdfsck, etcdfsck_json};

pub const META: &str =
    r#"{"etcdVersion":"3.5.16","timestamp":"1557253681","clusterSpec":{"memberCount":1,"etcdVersion":"3.5.16"}}"#;

#[test]
fn etcd_manager() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    let names = [3, 2, 1, 0].map(|hours| store.time(hours, "%FT%TZ-000977"));
    let data = |at: usize| format!("main/{}/etcd.backup.gz", names[at]);
    for at in [0, 1, 2] {
        store.write(&format!("main/{}/_etcd_backup.meta", names[at]), META)?;
    }
    store.expect(&data(0), "unusable backup-missing");
    store.add(&data(1), pack::gzip(&flipped(&saved.growing[1])), "unusable backup-checksum")?;
    store.add(&data(2), pack::gzip(&saved.growing[2]), "usable")?;
    store.add(&data(3), pack::gzip(&saved.growing[3]), "usable backup-unfinished")?;
    store.write("main/control/etcd-cluster-spec", r#"{"memberCount":1,"etcdVersion":"3.5.16"}"#)?;
    store.expected_of_store.push("manager-control-file");
    store.assert_verdicts(&etcdfsck_json!("audit", store.root()).exits(1), store.root(), &data(2));

    store.write("main/control/etcd-cluster-created", r#"{"timestamp":1557253681000000000}"#)?;
    for (backup, code) in [
        (&*names[2], "restore-command-pending"),
        (&names[1], "restore-command-dangling"),
        ("2019-05-07T18:28:01Z-000001", "restore-command-dangling"),
    ] {
        let command = format!(r#"{{"timestamp":"1557253681000000000","restoreBackup":{{"backup":"{backup}"}}}}"#);
        store.write("main/control/2019-05-07T18:28:01Z-000000/_command.json", command)?;
        assert_eq!(codes(&etcdfsck_json!("audit", store.root()).json()["findings"]), [code]);
    }
    Ok(())
}

#[test]
fn etcd_manager_with_v2_data() -> Result<()> {
    if !Series::V3_2.available() {
        return Ok(());
    }
    let (sample, mut store) = (fixtures::sample("etcd2")?, Store::new()?);
    store.write("2018-05-07T18:28:01Z-000001/_etcd_backup.meta", META.replace("3.5.16", "2.2.1"))?;
    let key = store.add(
        "2018-05-07T18:28:01Z-000001/etcd.backup.gz",
        pack::gzip(&pack::tar(&sample.path().join("etcd2/member-dir"), "member")),
        "usable",
    )?;
    let run = etcdfsck_json!("audit", store.root()).exits(0);
    store.assert_verdicts(&run, store.root(), &key);
    assert_eq!(run.target()["keys"], 96);

    let member = Member::new(Series::V3_2, store.beside("restored"))?;
    super::restore::restore(&store.root().join(key), &member, &[]).exits(0);
    let server = member.start()?;
    fn leaves(node: &serde_json::Value) -> usize {
        if node["dir"] == true { node["nodes"].as_array().into_iter().flatten().map(leaves).sum() } else { 1 }
    }
    assert_eq!(leaves(&server.client().http_get("/v2/keys/?recursive=true")?["node"]), 96);
    server.client().probe_write()
}

#[test]
fn k3s_and_rke2() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    // Two servers save at the same moment, and the later name may hold the earlier revision.
    let now = store.now.as_second();
    let name = |job: &str, ago: i64| format!("{job}-{}", now - ago);
    store.add(&format!("snapshots/{}", name("etcd-snapshot-node-1", 7201)), &saved.growing[1], "usable")?;
    store.add(&format!("snapshots/{}", name("etcd-snapshot-node-2", 7200)), &saved.growing[0], "usable")?;
    store.add(
        &format!("snapshots/{}", name("etcd-snapshot-node-1", 3600)),
        "disk full",
        "unusable backup-unrecognisable",
    )?;
    let newest = name("on-demand-node-1", 60);
    let best = store.add(&format!("snapshots/{newest}.zip"), pack::zip(&[(&newest, &saved.growing[2])]), "usable")?;
    store.write(&format!(".metadata/{newest}.zip"), "{}")?;
    let run = etcdfsck_json!("audit", store.root(), "--max-age", "30m").exits(1);
    store.assert_verdicts(&run, store.root(), &best);
    assert!(run.target()["distribution"] == "k3s" && run.json()["other_files"][0]["expected"] == true);
    Ok(())
}

#[test]
fn rke1() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    store.add(&store.time(1, "%FT%TZ_etcd"), &saved.growing[0], "usable")?;
    let name = store.time(0, "%FT%TZ_etcd");
    let entries =
        [(&*format!("/backup/{name}"), &saved.growing[1][..]), (&format!("/etc/kubernetes/{name}.rkestate"), b"{}")];
    let best = store.add(&format!("{name}.zip"), pack::zip(&entries), "usable")?;
    store.write("pki.bundle.tar.gz", pack::gzip(b"certificates"))?;
    let run = etcdfsck_json!("audit", store.root()).exits(0);
    store.assert_verdicts(&run, store.root(), &best);
    assert_eq!(run.target()["distribution"], "rke1");
    Ok(())
}

#[test]
fn openshift_3() -> Result<()> {
    let sample = fixtures::sample("openshift3")?;
    let dir = sample.path().join("openshift3/var/lib/etcd");
    let before = verdicts(&etcdfsck_json!("audit", dir).exits(0));
    assert!(before.len() == 3 && before.values().all(|verdict| verdict == "usable"), "{before:?}");
    let name = before.keys().next().unwrap();
    fs::write(dir.join(format!("{name}.tgz")), pack::gzip(&pack::tar(&dir, name)))?;
    // The live `db` is copied in after the log, and has moved on by then.
    let last = etcdfsck_json!("audit", dir).json()["best"].as_str().unwrap().to_owned();
    fs::copy(files::db(&dir), files::db(last.as_ref()))?;
    let run = etcdfsck_json!("audit", dir, "--fail-on", "warning").exits(0);
    let mut keys: Vec<_> =
        run.json()["targets"].as_array().unwrap().iter().map(|target| target["keys"].as_u64()).collect();
    keys.dedup();
    assert_eq!((verdicts(&run).len(), keys), (4, vec![Some(45), Some(90), Some(136)]));
    assert_eq!(etcdfsck_json!("restore", last, "--out", sample.path().join("new")).exits(0).json()["keys"], 136);
    Ok(())
}

#[test]
fn openshift_4() -> Result<()> {
    let Some(saved) = saved() else { return Ok(()) };
    let mut store = Store::new()?;
    fs::create_dir_all(store.beside("static-pod-resources/etcd-pod-3"))?;
    let resources = pack::gzip(&pack::tar(&store.beside(""), "static-pod-resources"));
    let times = [3, 2, 1, 0].map(|hours| store.time(hours, "%F_%H%M%S"));
    let [lost, good, cut, alone] = &times;
    let good = format!("{good}__POSSIBLY_DIRTY__");
    store.write(&format!("static_kuberesources_{lost}.tar.gz"), &resources)?;
    store.write(&format!("static_kuberesources_{good}.tar.gz"), &resources)?;
    store.write(&format!("static_kuberesources_{cut}.tar.gz"), &resources[..resources.len() - 9])?;
    store.expect(&format!("snapshot_{lost}.db"), "unusable backup-missing");
    let best = store.add(&format!("snapshot_{good}.db"), &saved.growing[0], "usable")?;
    store.add(&format!("snapshot_{cut}.db"), &saved.growing[1], "usable backup-companion")?;
    store.add(&format!("snapshot_{alone}.db"), &saved.growing[2], "usable backup-companion")?;
    let run = etcdfsck_json!("audit", store.root()).exits(1);
    store.assert_verdicts(&run, store.root(), &best);
    assert_eq!(run.codes("note"), ["backup-possibly-dirty"]);
    Ok(())
}

#[test]
fn kubeadm_and_other_copied_directories() -> Result<()> {
    let (fixture, mut store) = (Fixture::whole_log(Series::V3_6)?, Store::new()?);
    let keys = [1, 0].map(|hours| store.time(hours, "kubeadm-backup-etcd-%F-%H-%M-%S/etcd"));
    for key in &keys {
        fs::create_dir_all(store.root().join(key).parent().unwrap())?;
        files::sparse_copy(&fixture.data_dir, &store.root().join(key))?;
    }
    files::truncate(&files::db(&store.root().join(&keys[1])), 8192)?;
    store.expect(&keys[0], "usable");
    store.expect(&keys[1], "unusable db-page db-truncated");
    store.assert_verdicts(&etcdfsck_json!("audit", store.root()).exits(1), store.root(), &keys[0]);
    etcdfsck!("restore", store.root().join(&keys[1]), "--out", store.beside("new")).exits(1).says("repair");
    Ok(())
}
