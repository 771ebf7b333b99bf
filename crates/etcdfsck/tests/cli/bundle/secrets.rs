//! Secrets and names that real servers were given, in every place where they end up.

use std::fs;

use anyhow::ensure;
use etcdfsck_testkit::fixtures::unpack;
use etcdfsck_testkit::{Boot, Member, Result, Series, files, for_each_case, isolated, scratch};
use serde_json::{Value, json};

use super::{Made, all_bytes, errors, holds, password_hashes};
use crate::{etcdfsck, etcdfsck_json};

/// Every secret has this in it, and every name the other.
const SECRET: &str = "Zq81xW";
const NAME: &str = "jabberwock";

/// A stopped member, and what it printed.
fn plant(member: &Member) -> Result<String> {
    let server = member.start()?;
    let client = server.client();
    for round in 0..30 {
        client.put(format!("/{NAME}/{}", round % 7), format!("{SECRET}{round} ").repeat(1 + round * round))?;
    }
    client.put_all([(format!("/{NAME}/twin-a"), SECRET), (format!("/{NAME}/twin-b"), SECRET)])?;
    client.delete_range(format!("/{NAME}/2"), format!("/{NAME}/5"))?;
    if member.series == Series::V3_4 {
        (0..15).try_for_each(|round| client.put_v2(&format!("/{NAME}/v2"), &format!("{SECRET}{round}")))?;
    }
    client.add_user(NAME, &format!("{SECRET}-password"), &format!("/{NAME}/"), &format!("/{NAME}0"))?;
    let root = client.enable_auth()?;
    client.login(NAME, &format!("{SECRET}-password"))?.put(format!("/{NAME}/own"), SECRET)?;
    root.disable_auth()?;
    client.compact(client.revision()? - 5)?;
    let log = server.log();
    server.stop()?;
    Ok(log)
}

#[test]
fn nothing_that_a_server_was_given_is_left() -> Result<()> {
    isolated(&[], plant_and_search)
}

fn plant_and_search() -> Result<()> {
    // 3.4 logs passwords in clear, and has the v2 API.
    let series = [Series::V3_4, Series::V3_7].into_iter().filter(|series| series.available());
    for_each_case(&Vec::from_iter(series), |series| {
        let room = scratch()?;
        let here = |name: &str| room.path().join(name);
        let mut member = Member::new(*series, here(NAME))?.flag("--snapshot-count=10");
        member.name = format!("{NAME}-1");
        member.flags.push(format!("--initial-cluster-token={SECRET}"));
        member.flags.push(format!("--advertise-client-urls=http://admin:{SECRET}@{NAME}.invalid:2379"));
        member.flags.extend((*series == Series::V3_4).then(|| "--enable-v2".to_owned()));
        let log = plant(&member)?;
        fs::write(here("etcd.log"), &log)?;
        fs::write(member.data_dir.join(format!("{NAME}.txt")), SECRET)?;
        let config = format!(
            "# {SECRET}\nDB_PASSWORD={SECRET}\nETCD_NAME={NAME}-1\nETCD_DATA_DIR={}\nETCD_SNAPSHOT_COUNT=10\n\
             ETCD_INITIAL_CLUSTER_TOKEN={SECRET}\nETCD_DISCOVERY=https://{NAME}.invalid/{SECRET}\n\
             ETCD_HEARTBEAT_INTERVAL={SECRET}\nETCD_ADVERTISE_CLIENT_URLS=http://admin:{SECRET}@{NAME}.invalid:2379\n",
            member.data_dir.display()
        );
        fs::write(here("etcd.conf"), config)?;
        let hashes = password_hashes(&all_bytes(&member.data_dir)?);
        ensure!(!hashes.is_empty() && log.contains(SECRET), "nothing was planted");

        let (config, log_file) = (here("etcd.conf").display().to_string(), here("etcd.log").display().to_string());
        for (room, hides_names) in [("plain", false), ("hidden", true)] {
            let mut flags = vec!["--config", &config, "--log", &log_file];
            flags.extend(hides_names.then_some("--hide-names"));
            let made = Made::of(&member.data_dir, &here(room), &flags)?;
            let bytes = all_bytes(&made.top)?;
            ensure!(!holds(&bytes, SECRET) && hashes.iter().all(|hash| !holds(&bytes, hash)), "{room} has a secret");
            ensure!(holds(&bytes, NAME) != hides_names, "{room}: the names");
            ensure!(made.says_all_was_kept(), "{}", made.document);
            ensure!(made.document["log_lines"] == log.lines().count(), "{}", made.document);
            ensure!(fs::read_to_string(made.top.join("etcd.conf"))?.contains("\nETCD_SNAPSHOT_COUNT=10\n"));
            ensure!(fs::read_to_string(made.top.join("etcd.log"))?.contains("ready to serve client requests"));

            // The log still proves every value, and etcd serves the twins as twins.
            let coverage = |path| etcdfsck_json!("check", path).exits(0).target()["coverage"].take();
            ensure!(coverage(&made.archive) == coverage(&member.data_dir));
            let server =
                Member::new(*series, made.data_dir())?.like(&member).flag("--advertise-client-urls=http://localhost:1");
            let keys = server.start()?.client().keys_at(0)?;
            let [.., other, left, right] = &keys[..] else { anyhow::bail!("{keys:?}") };
            ensure!(keys.len() == 7 && left.value == right.value && left.value == other.value);
            ensure!(keys[0].value != keys[1].value);
        }
        Ok(())
    })
}

#[test]
fn explain_reads_the_copy_of_a_log_as_the_original() -> Result<()> {
    let series = [Series::V3_3, Series::V3_6].into_iter().filter(|series| series.available());
    for_each_case(&Vec::from_iter(series), |series| {
        let fixture = etcdfsck_testkit::fixtures::Fixture::whole_log(*series)?;
        etcdfsck_testkit::Damage::WalFlipEntry.apply(&fixture.data_dir, 1)?;
        let Boot::Refuses(refusal) = Member::new(*series, &fixture.data_dir)?.boot()? else {
            anyhow::bail!("it starts")
        };
        let log = fixture.beside("etcd.log");
        fs::write(&log, refusal.log)?;
        let made =
            Made::of(&fixture.data_dir, &fixture.beside("b"), &["--hide-names", "--log", &log.to_string_lossy()])?;
        let matches = |log| etcdfsck_json!("explain", "--log", log).exits(1).json()["matches"].take();
        ensure!(matches(&made.top.join("etcd.log")) == matches(&log));
        Ok(())
    })
}

#[test]
fn a_kubernetes_store_stays_one_with_its_broken_object() -> Result<()> {
    let corpus = unpack("corpus/v35-kubernetes.tar.xz")?;
    let (dir, room) = (corpus.path(), scratch()?);
    let backup = room.path().join("backup.db");
    etcdfsck!("backup", dir, "--out", backup).exits(0);
    let key = "/registry/namespaces/kube-public";
    let value = etcdfsck!("get", backup, key).exits(0).stdout_bytes;
    let mut bytes = fs::read(&backup)?;
    bytes.truncate(bytes.len() - 32);
    let start = memchr::memmem::find(&bytes, &value[..value.len() - 1]).unwrap();
    bytes[start + 4] = 0xff;
    fs::write(&backup, bytes)?;
    assert_eq!(etcdfsck_json!("check", backup).codes("warning"), ["kube-object-undecodable", "backup-no-checksum"]);

    let made = Made::of(&backup, &room.path().join("b"), &["--hide-names"])?;
    assert_eq!(
        etcdfsck_json!("check", made.archive).codes("warning"),
        ["kube-object-undecodable", "backup-no-checksum"]
    );
    let findings: Value = serde_json::from_slice(&fs::read(made.top.join("findings.json"))?)?;
    assert_eq!(findings["original"]["findings"][0]["evidence"]["keys"], json!([{"key": key}]));
    Ok(())
}

/// Any sector may be replaced by a piece of a value, and a value may look like anything.
#[test]
fn a_value_in_the_place_of_structure_is_not_copied() -> Result<()> {
    let fixture = etcdfsck_testkit::fixtures::Fixture::whole_log(Series::V3_5)?;
    let foreign = SECRET.repeat(100);
    for (file, name) in [(files::db(&fixture.data_dir), "db"), (files::segments(&fixture.data_dir)?.remove(0), "wal")] {
        let sectors = files::read_written(&file)?.len() as u64 / 512;
        // Seven is coprime to the eight sectors of a page, so each part of a page has its turn.
        for sector in (1..sectors).step_by(7) {
            files::overwrite(&file, sector * 512, &foreign.as_bytes()[..512])?;
        }
        let made = Made::of(&fixture.data_dir, &fixture.beside(name), &[])?;
        assert!(!holds(&all_bytes(&made.top)?, SECRET), "{name}");
        assert_eq!(errors(&made.archive)["restart"], "refuses");
    }
    Ok(())
}
