//! The audit CronJob's script, under the BusyBox that its image has.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Result, Series, files, output, scratch};

use super::{strings, yaml};
use crate::safety::tool_works;

/// Stands in for a Pushgateway. Gives its URL, and each request's first line and body.
fn gateway() -> Result<(String, Receiver<(String, String)>)> {
    let (listener, (sender, pushes)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || -> Result<()> {
        loop {
            let mut stream = BufReader::new(listener.accept()?.0);
            let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let mut body = String::new();
            stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body)?;
            sender.send((head[0].clone(), body))?;
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        }
    });
    Ok((url, pushes))
}

/// Runs every pod of one Job. Gives the worst exit status, the logs, and the metrics that were pushed.
fn run_job(store: &Path) -> Result<(i32, String, String)> {
    let job = &yaml("kubernetes/audit-cronjob.yaml")?["spec"]["jobTemplate"]["spec"];
    let container = &job["template"]["spec"]["containers"][0];
    let (bin, (url, pushes)) = (scratch()?, gateway()?);
    let busybox = output(Command::new("sh").args(["-c", "command -v busybox"]))?;
    for (name, program) in
        [("sh", busybox.trim()), ("wget", busybox.trim()), ("etcdfsck", env!("CARGO_BIN_EXE_etcdfsck"))]
    {
        symlink(program, bin.path().join(name))?;
    }
    let (mut worst, mut logs, mut metrics) = (0, String::new(), String::new());
    for index in 0..job["completions"].as_u64().unwrap() {
        let (words, volume) = ([strings(&container["command"]), strings(&container["args"])].concat(), scratch()?);
        let mut pod = Command::new(bin.path().join(words[0]));
        pod.args(&words[1..]).env_clear().env("PATH", bin.path()).env("JOB_COMPLETION_INDEX", index.to_string());
        for variable in container["env"].as_array().unwrap() {
            match variable["name"].as_str().unwrap() {
                name @ "STORE" => pod.env(name, store),
                name @ "PUSHGATEWAY" => pod.env(name, &url),
                name @ "TMPDIR" => pod.env(name, volume.path()),
                name => panic!("the test has no stand-in for {name}"),
            };
        }
        let done = pod.output()?;
        worst = worst.max(done.status.code().unwrap());
        logs += str::from_utf8(&[done.stdout, done.stderr].concat())?;
        for (request, body) in pushes.try_iter() {
            assert_eq!(request, format!("POST /metrics/job/etcd-backup-audit/shard/{index} HTTP/1.1"));
            assert!(body.contains(&format!("shard=\"{index}\"")), "{body}");
            metrics += &body;
        }
    }
    Ok((worst, logs, metrics))
}

#[test]
fn it_fails_and_reports_unless_the_store_is_sound() -> Result<()> {
    if !tool_works(Command::new("busybox").arg("true")) {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let (store, backup) = (fixture.beside("store"), fixture.beside("store/main/snapshot.db"));
    let successes = |metrics: &str| {
        let samples = metrics.lines().filter(|line| line.starts_with("etcdfsck_audit_success{"));
        (samples.clone().filter(|line| line.ends_with(" 1")).count(), samples.count())
    };
    let (status, logs, metrics) = run_job(&store)?;
    assert_eq!((status, successes(&metrics)), (2, (0, 4)), "{logs}");
    let none_usable = |line: &&str| line.starts_with("etcdfsck_audit_usable_backups{") && line.ends_with(" 0");
    assert_eq!(metrics.lines().filter(none_usable).count(), 4, "{metrics}");

    fs::create_dir_all(store.join("main"))?;
    let (status, logs, metrics) = run_job(&store)?;
    assert_eq!(status, 1, "an empty store is no first start\n{logs}");
    assert!(metrics.lines().any(|line| none_usable(&line)), "{metrics}");

    fs::write(&backup, fs::read(&fixture.backup)?)?;
    let (status, logs, metrics) = run_job(&store)?;
    assert_eq!((status, successes(&metrics)), (0, (4, 4)), "{logs}");
    assert_eq!(metrics.matches("etcdfsck_audit_usable_backups{").count(), 1, "one shard has the cluster\n{metrics}");

    files::flip_bit(&backup, 20_000, 0)?;
    let (status, logs, metrics) = run_job(&store)?;
    assert_eq!((status, successes(&metrics)), (1, (3, 4)), "{logs}");
    assert!(logs.contains("error[") && metrics.contains("severity=\"error\"} 1"), "{logs}{metrics}");
    Ok(())
}
