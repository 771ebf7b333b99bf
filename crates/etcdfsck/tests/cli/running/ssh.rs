//! `ssh://`, through a real sshd.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Member, Result, Series, Served, Sshd, files, is_root, output, scratch, sweep_size};
use serde_json::Value;

use super::{Secured, current_series, old_value, text};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_6;
const AS_ASKED: &str = "sh -c \"$SSH_ORIGINAL_COMMAND\"";

fn run(sshd: &Sshd, arguments: &[&str]) -> Run {
    Run::of(command().env("PATH", sshd.path()).args(arguments))
}

fn url(host: &str, path: &Path) -> String {
    format!("ssh://{host}{}", path.display())
}

fn with_host(name: &str) -> Result<Sshd> {
    let sshd = Sshd::start()?;
    sshd.add_host(name)?;
    Ok(sshd)
}

#[test]
fn after_a_power_cut_one_compare_and_one_repair_on_each_host_bring_back_every_write() -> Result<()> {
    if !Sshd::available() {
        return Ok(());
    }
    let sshd = Sshd::start()?;
    let hosts = ["cp-0", "cp-1", "cp-2"];
    hosts.iter().try_for_each(|host| sshd.add_host(host))?;
    let outages = [
        [Damage::WalLostTail, Damage::DbZeroLeaf],
        [Damage::DbTruncated, Damage::WalZeroBlock],
        [Damage::DbBothMetasZeroed, Damage::DbMisplacedLeaf],
        [Damage::WalZeroBlock, Damage::WalZeroBlock],
        [Damage::DbGarbagePage, Damage::WalTruncated],
        [Damage::DbEmpty, Damage::SnapsAllMissing],
    ];
    let series = current_series();
    let cases = (0..sweep_size("ETCDFSCK_POWER_CUTS", 3) as usize).filter(|_| !series.is_empty());
    for case in cases {
        let (series, outage) = (series[(case + case / 6) % series.len()], outages[case % 6]);
        let mut secured = Secured::start_old(series, &["--snapshot-count=25"])?;
        let mut acknowledged =
            BTreeMap::from_iter((0..300).map(|number| (format!("/old/{number:03}"), old_value(number))));
        for number in 0..140 {
            let (key, value) = (format!("/new/{}", number % 90), format!("write number {number} ").repeat(12));
            let revision = secured.cluster.client(number % 3).put(&key, &value)?;
            acknowledged.insert(key, value);
            if number == 70 {
                secured.cluster.client(0).compact(revision)?;
            }
        }
        // A damaged tail is told from an unacknowledged one by the backend, which is written ten times a second.
        let commit = secured.cluster.client(0).status()?.commit_index;
        secured.cluster.await_backends(commit)?;
        secured.cluster.kill_all();
        let damaged = [case % 3, (case + 1) % 3];
        for (index, damage) in damaged.into_iter().zip(outage) {
            damage.apply(&secured.dir(index), (case + index) as u64)?;
        }

        let urls = [0, 1, 2].map(|index| url(hosts[index], &secured.dir(index)));
        let compared = run(&sshd, &["compare", &urls[0], &urls[1], &urls[2]]).exits(1);
        let steps = Vec::from_iter(compared.stdout.lines().skip_while(|line| !line.starts_with("Next")).skip(1));
        assert!(!steps.is_empty() && steps.len() <= 4, "{series:?} {outage:?}\n{compared}");
        for step in steps.chunks(2) {
            let index = hosts.iter().position(|host| step[0] == format!("On {host}:")).unwrap();
            let words = Vec::from_iter(step[1].split_whitespace().skip(1).chain(["--apply"]));
            assert!(damaged.contains(&index) && words[1] == text(&secured.dir(index)), "{compared}");
            println!("{series:?} {outage:?}\n{}", run(&sshd, &words).exits(0));
        }

        secured.cluster.start_all()?;
        secured.cluster.client(damaged[0]).probe_write()?;
        secured.cluster.settle()?;
        for index in 0..3 {
            let served = Served::read(secured.cluster.client(index))?;
            for (key, value) in &acknowledged {
                assert_eq!(served.key(key).map(|row| &row.value[..]), Some(value.as_bytes()), "{key} on {index}");
            }
        }
        secured.check_cluster(&[]).exits(0);
    }
    Ok(())
}

/// What `check` says, without the names that it was given.
fn diagnosis(run: &Run) -> Value {
    let mut target = run.target();
    (target["path"], target["next"]) = (Value::Null, Value::Null);
    target
}

#[test]
fn any_path_stays_text_and_gets_the_diagnosis_that_it_gets_here() -> Result<()> {
    if !Sshd::available() {
        return Ok(());
    }
    let (sshd, fixture) = (with_host("node")?, Fixture::whole_log(SERIES)?);
    Damage::WalFlipEntry.apply(&fixture.data_dir, 1)?;
    let dir = fixture.beside("-a b'\"; exit 9; $(exit 9) `exit 9` $HOME *\\\n&");
    fs::rename(&fixture.data_dir, &dir)?;
    let here = etcdfsck_json!("check", dir).exits(1);
    let there = run(&sshd, &["check", &url("node", &dir), "-w", "json"]).exits(1);
    assert_eq!(diagnosis(&there), diagnosis(&here));
    run(&sshd, &["check", &url("node", &dir)]).says("Go to node.");
    run(&sshd, &["repair", &url("node", &dir), "--apply"]).exits(2).says("run this command on that host");

    let user = output(Command::new("id").arg("-un"))?;
    let login = format!("{}@node:{}", user.trim(), sshd.port());
    run(&sshd, &["keys", &url(&login, &fixture.backup)]).exits(0).says("/early/0");
    let restored = fixture.beside("restored");
    run(&sshd, &["restore", &url("node", &fixture.backup), "--out", text(&restored)]).exits(0);

    let wal_dir = fixture.beside("log");
    fs::rename(restored.join("member/wal"), &wal_dir)?;
    run(&sshd, &["check", &url("node", &restored)]).exits(1).says("wal-missing");
    run(&sshd, &["check", &url("node", &restored), "--wal-dir", text(&wal_dir)]).exits(0);

    let store = fixture.beside("store");
    fs::create_dir(&store)?;
    files::sparse_copy(&fixture.backup, &store.join("etcd-2026-03-01T10:00:00Z.db"))?;
    run(&sshd, &["audit", &url("node", &store)]).exits(0).says("1 of 1 backup usable");
    let repair = ["repair", text(&dir), "--from", &url("node", &store)];
    run(&sshd, &repair).exits(0);
    Ok(())
}

#[test]
fn busybox_is_enough_and_the_zeros_stay_behind() -> Result<()> {
    if !Sshd::available() || !SERIES.available() {
        return Ok(());
    }
    let (sshd, root) = (Sshd::start()?, scratch()?);
    let (dir, tools, sent) = (root.path().join("data"), root.path().join("bin"), root.path().join("sent"));
    fs::create_dir(&tools)?;
    output(Command::new("busybox").args(["--install", "-s"]).arg(&tools))?;
    sshd.add_host_with("small", &format!("echo Welcome; PATH={} sh | tee {}", text(&tools), text(&sent)))?;
    sshd.add_host("node")?;
    sshd.add_host_with("plain", &format!("PATH={} exec sh", text(&tools)))?;
    let server = Member::new(SERIES, &dir)?.start()?;
    server.client().put("/kept", "value")?;
    for host in ["node", "plain"] {
        assert_eq!(run(&sshd, &["check", &url(host, &dir), "-w", "json"]).exits(2).json()["error"]["code"], "in-use");
    }
    // A member that writes nothing, as one without a quorum, can be read as it runs.
    server.pause()?;
    assert_eq!(run(&sshd, &["check", &url("plain", &dir), "--live", "-w", "json"]).exits(0).target()["running"], true);
    server.resume()?;
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| run(&sshd, &["check", &url("node", &dir), "--live"]));
        while !reader.is_finished() {
            server.client().put("/busy", "value").unwrap();
        }
        reader.join().unwrap().exits(2).says("etcd wrote to it while it was being copied");
    });
    server.kill();

    run(&sshd, &["check", &url("small", &dir)]).exits(0).says("no damage found");
    assert!(fs::metadata(files::segments(&dir)?.remove(0))?.len() >= 64_000_000);
    assert!(fs::metadata(sent)?.len() < 2_000_000);
    Ok(())
}

#[test]
fn whatever_goes_wrong_on_the_way_is_said_and_is_no_verdict() -> Result<()> {
    if !Sshd::available() {
        return Ok(());
    }
    let (sshd, fixture) = (with_host("node")?, Fixture::whole_log(SERIES)?);
    let (dir, asked) = (&fixture.data_dir, fixture.beside("asked"));
    fs::create_dir_all(fixture.beside("notes/lost+found"))?;
    run(&sshd, &["check", &url("node", &fixture.beside("notes"))]).exits(1).says("dir-empty");
    fs::write(fixture.beside("notes/text"), "no etcd data")?;
    sshd.add_host_with("drops", "sh | head -c 3000; kill -9 $PPID")?;
    sshd.add_host_with("cuts", "sh | head -c 3000")?;
    sshd.add_host_with("no-shell", "echo This account is not available.")?;
    let code_of = |url: &str| run(&sshd, &["check", url, "-w", "json"]).exits(2).json()["error"]["code"].take();
    for (url, code) in [
        (url("drops", dir), "unreachable"),
        (url("cuts", dir), "io"),
        (url("no-shell", dir), "io"),
        (url("stranger", dir), "unreachable"),
        (url("node", &dir.join("absent")), "not-found"),
        (url("node", &fixture.beside("notes")), "not-etcd-data"),
        (url("-oProxyCommand=true", dir), "usage"),
    ] {
        assert_eq!(code_of(&url), code, "{url}");
    }
    etcdfsck!("check", "ssh://node").exits(2).says("names no directory");
    if !is_root() {
        return Ok(());
    }
    // Without --sudo the account is an ordinary one.
    let unprivileged = "setpriv --reuid=nobody --regid=nogroup --clear-groups sh";
    let login = format!(
        "echo \"$SSH_ORIGINAL_COMMAND\" > {}; cd /; [ \"$SSH_ORIGINAL_COMMAND\" = sh ] && exec {unprivileged}; exec {AS_ASKED}",
        text(&asked)
    );
    sshd.add_host_with("guarded", &login)?;
    run(&sshd, &["check", &url("guarded", dir)]).exits(2).says("--sudo");
    run(&sshd, &["check", &url("guarded", dir), "--sudo"]).exits(0);
    assert_eq!(fs::read_to_string(asked)?, "sudo -n sh\n");
    Ok(())
}

#[test]
fn the_printed_repair_names_each_peers_wal_directory() -> Result<()> {
    if !Sshd::available() {
        return Ok(());
    }
    let (sshd, fixture) = (with_host("node")?, Fixture::one_of_three(SERIES)?);
    sshd.add_host("other")?;
    let dirs = crate::codes::inputs::members(&fixture)?;
    Damage::WalLostTail.apply(&dirs[1], 1)?;
    let mut compare = vec!["compare".to_owned()];
    for (dir, host) in dirs.iter().zip(["other", "node", "other"]) {
        let wal_dir = dir.with_extension("log");
        fs::rename(dir.join("member/wal"), &wal_dir)?;
        compare.extend([url(host, dir), format!("--wal-dir={}", text(&wal_dir))]);
    }
    let compared = run(&sshd, &Vec::from_iter(compare.iter().map(String::as_str))).exits(1);
    let printed = compared.stdout.lines().last().unwrap();
    run(&sshd, &Vec::from_iter(printed.split_whitespace().skip(1).chain(["--apply"]))).exits(0);
    run(&sshd, &Vec::from_iter(compare.iter().map(String::as_str))).exits(0);
    Ok(())
}
