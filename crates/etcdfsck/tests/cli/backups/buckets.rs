//! Object stores. Every run gets keys and a loopback endpoint: without them the client would look for a cloud's own.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Port, Process, Result, Series, files, programs, wait_until};
use serde_json::json;

use super::stores::{MAX_AGE, Store, codes, saved, twenty, verdicts};
use super::{flaky_server, pack};
use crate::run::{Run, command};
use crate::specimens::Specimen;

const KEY_ID: &str = "made-up-key";
const SECRET: &str = "made-up-secret";

/// The binary, with all three providers pointed at `endpoint`.
pub(super) fn client(endpoint: &str) -> Command {
    assert!(endpoint.starts_with("http://127.0.0.1:"));
    let google = json!({
        "gcs_base_url": endpoint, "disable_oauth": true, "private_key": "", "private_key_id": "", "client_email": "",
    });
    let mut command = command();
    command.envs([
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", &google.to_string()),
        ("AZURE_STORAGE_ENDPOINT", endpoint),
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_ACCOUNT_KEY", "bWFkZS11cA=="),
    ]);
    command
}

/// A real S3 server with `store` as its bucket of that name.
fn serve(store: &Store) -> Result<(Process, Port)> {
    let (port, mut rclone) = (Port::reserve()?, Command::new(programs::path("rclone", "rclone")?));
    let address = format!("127.0.0.1:{}", port.number());
    rclone.env_clear().env("HOME", store.beside("home")).args(["serve", "s3", "--addr", &address]);
    let server = Process::spawn(rclone.arg(format!("--auth-key={KEY_ID},{SECRET}")).arg(store.beside("")))?;
    wait_until("the S3 server listens", || Ok(TcpStream::connect(&address).is_ok()))?;
    Ok((server, port))
}

#[test]
fn twenty_backups_get_the_same_verdicts_from_a_real_s3_server() -> Result<()> {
    let Some(saved) = saved().filter(|_| programs::available("rclone")) else { return Ok(()) };
    let (store, best) = twenty(saved)?;
    let (_server, port) = serve(&store)?;
    for cached in [false, true] {
        let mut audit = client(&port.url());
        audit.args(["audit", "s3://store", MAX_AGE, "-w", "json", "--cache"]).arg(store.beside("cache"));
        let run = Run::of(&mut audit).exits(1);
        store.assert_verdicts(&run, "s3://store", &best);
        assert_eq!(run.target()["cached"], cached);
    }
    let run = |arguments: &[&str]| Run::of(client(&port.url()).args(arguments));
    run(&["check", &format!("s3://store/{best}")]).exits(0);
    run(&["restore", &format!("s3://store/{best}"), "--out", store.beside("new").to_str().unwrap()]).exits(0);
    run(&["check", "s3://store/absent.db"]).exits(2);
    run(&["audit", "s3://absent"]).exits(2);
    let denied =
        Run::of(client(&port.url()).env("AWS_SECRET_ACCESS_KEY", "another-secret").args(["audit", "s3://store"]));
    assert!(!denied.exits(2).stderr.contains("another-secret"));
    Ok(())
}

#[test]
fn prefixes_hold_data_directories_and_names_with_colons() -> Result<()> {
    if !programs::available("rclone") {
        return Ok(());
    }
    let (fixture, mut store) = (Fixture::whole_log(Series::V3_7)?, Store::new()?);
    let name = store.time(1, "%FT%TZ-000001");
    let key = format!("{name}/etcd.backup.gz");
    store.write(&format!("a b/{key}"), pack::gzip(&std::fs::read(&fixture.earlier_backup)?))?;
    store.write(&format!("a b/{name}/_etcd_backup.meta"), "{}")?;
    store.write("a b-other/snapshot.db", "outside the prefix")?;
    for segment in files::segments(&fixture.data_dir)? {
        files::truncate(&segment, files::read_written(&segment)?.len() as u64 + 4096)?;
    }
    files::sparse_copy(&fixture.data_dir, &store.root().join("a b/copy"))?;
    std::fs::File::open(files::db(&store.root().join("a b/copy")))?.set_modified(std::time::SystemTime::now())?;
    store.expect(&key, "usable");
    store.expect("copy", "usable");
    let (_server, port) = serve(&store)?;
    let run = |arguments: &[&str]| Run::of(client(&port.url()).args(arguments).args(["-w", "json"])).exits(0);
    store.assert_verdicts(&run(&["audit", "s3://store/a b/"]), "s3://store/a b", "copy");
    assert_eq!(run(&["check", "s3://store/a b/copy"]).target()["backend"]["revision"], fixture.served.revision);
    Ok(())
}

#[test]
fn repair_picks_its_backups_from_a_bucket() -> Result<()> {
    if !programs::available("rclone") {
        return Ok(());
    }
    let (fixture, store) = (Fixture::whole_log(Series::V3_6)?, Store::new()?);
    let stranger = Fixture::one_of_three(Series::V3_5)?;
    store.write("main/2026-03-01.db.gz", pack::gzip(&std::fs::read(&fixture.backup)?))?;
    store.write("main/2026-03-02.db", std::fs::read(&stranger.backup)?)?;
    let (_server, port) = serve(&store)?;
    std::fs::remove_file(files::db(&fixture.data_dir))?;
    let mut repair = client(&port.url());
    let plan = Run::of(repair.arg("repair").arg(&fixture.data_dir).args(["--from", "s3://store/main", "-w", "json"]));
    let sources = plan.exits(0).json()["sources"].take();
    assert!(sources[0]["path"] == "s3://store/main/2026-03-01.db.gz" && sources[1].is_null(), "{sources}");
    Ok(())
}

#[test]
fn pages_are_followed_faults_retried_and_bad_objects_passed() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let objects = BTreeMap::from([
        ("a.db".to_owned(), std::fs::read(&fixture.earlier_backup)?),
        ("b//odd".to_owned(), vec![1]),
        ("c.db/".to_owned(), Vec::new()),
        ("forbidden.db".to_owned(), vec![1]),
        ("z.db.gz".to_owned(), pack::gzip(&std::fs::read(&fixture.backup)?)),
    ]);
    for url in ["s3://store", "gs://store", "az://store"] {
        let run = Run::of(client(&flaky_server::start(objects.clone())?).args(["audit", url, "-w", "json"])).exits(1);
        let verdicts: Vec<_> = verdicts(&run).into_iter().map(|(key, verdict)| format!("{key} {verdict}")).collect();
        assert_eq!(verdicts, ["a.db usable", "forbidden.db unusable backup-unreadable", "z.db.gz usable"], "{run}");
        assert!(
            codes(&run.json()["findings"]) == ["backup-unreadable"] && run.json()["findings"][0]["file"] == "b//odd"
        );
    }
    Ok(())
}

#[test]
fn the_stores_of_etcd_manager_and_gardener_work_from_a_real_s3_server() -> Result<()> {
    if !programs::available("rclone") {
        return Ok(());
    }
    let (store, manager, gardener) =
        (Store::new()?, Specimen::unpack("manager-restore-pending")?, Specimen::unpack("gardener-busy")?);
    files::sparse_copy(&manager.store(), &store.root().join("main"))?;
    files::sparse_copy(&gardener.store(), &store.root().join("shoot"))?;
    let (_server, port) = serve(&store)?;
    let run = |arguments: &[&str]| Run::of(client(&port.url()).args(arguments));
    let volume = manager.volume().display().to_string();
    run(&["check", &volume, "--from", "s3://store/main"]).exits(0).says("loses the current value of 3 keys");
    run(&["check", "s3://store/shoot"]).exits(0).says("revision 1667");
    run(&["backup", &volume, "--out", "s3://store/shoot"]).exits(2);

    let written = run(&["backup", &volume, "--out", "s3://store/main", "-w", "json"]).exits(0).json();
    let folder = written["out"].as_str().unwrap().trim_end_matches("/etcd.backup.gz");
    run(&["diff", &volume, folder]).exits(0);
    assert!(store.root().join(folder.trim_start_matches("s3://store/")).join("_etcd_backup.meta").exists());
    Ok(())
}
