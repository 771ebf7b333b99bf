//! The JSON of exit status 2. `Run::of` holds each of these documents against `schema/error.json`.

use std::fs::{self, File};
use std::process::Command;

use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Port, Result, Series, files, output, scratch};
use serde_json::Value;

use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn each_cause_has_its_code_and_the_same_sentence_as_standard_error() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let here = |name| fixture.beside(name);
    fs::write(here("text"), "[not etcd's\n")?;
    fs::copy(&fixture.backup, here("one.db"))?;
    fs::copy(&fixture.backup, here("two.db"))?;
    output(Command::new("tar").current_dir(here("")).args(["-cf", "both.tar", "one.db", "two.db"]))?;
    files::sparse_copy(&fixture.data_dir, &here("held"))?;
    let held = File::open(files::db(&here("held")))?;
    held.lock()?;
    let closed = Port::reserve()?;

    let cases = [
        ("usage", "explain no-such-code"),
        ("usage", "keys data --key-base64 ?"),
        ("usage", "shrink data --rev 999999999"),
        ("usage", "restore one.db --out new --mark-compacted"),
        ("usage", "compare data data --wal-dir data"),
        ("usage", &format!("check {} --user root", closed.url())),
        ("not-found", "check absent"),
        ("not-found", "repair absent"),
        ("not-found", "audit absent"),
        ("not-found", "check --config absent"),
        ("not-etcd-data", "keys text"),
        ("unsuitable", "repair one.db"),
        ("unsuitable", "wal one.db"),
        ("unsuitable", "backup data --out one.db"),
        ("unsuitable", "audit data --cache text"),
        ("ambiguous", "check both.tar"),
        ("in-use", "check held"),
        ("in-use", "repair held"),
        ("bad-config", "keys data --encryption-config text"),
        ("unreachable", &format!("check {}", closed.url())),
        ("io", "explain --log data"),
    ];
    for (code, line) in cases {
        let run = Run::of(command().current_dir(here("")).args(line.split(' ')).args(["-w", "json"])).exits(2);
        let error = run.json()["error"].take();
        assert_eq!(error["code"], code, "{run}");
        assert_eq!(run.stderr, format!("etcdfsck: {}\n", error["message"].as_str().unwrap()));
    }
    Ok(())
}

#[test]
fn a_command_line_that_does_not_parse_gives_json_however_that_is_asked_for() {
    for format in ["--format json", "--format=json", "--write-out json", "-w json", "-w=json", "-wjson", "-w jsonl"] {
        for line in [format!("keys --bogus {format}"), format!("{format} keys"), format!("bogus -w text {format}")] {
            let run = Run::of(command().args(line.split(' '))).exits(2).says("Usage:");
            assert_eq!(run.json()["error"]["code"], "usage", "{run}");
            assert_eq!(run.stdout.lines().count() == 1, format.ends_with("jsonl"), "{run}");
        }
    }
    let message = etcdfsck_json!("keys").exits(2).json()["error"]["message"].take();
    assert_eq!(message, "the following required arguments were not provided: <PATH>");
    assert_eq!(etcdfsck!("keys", "--bogus", "--", "-w", "json").exits(2).stdout, "");
    assert_eq!(etcdfsck!("keys", "-w", "json", "-w", "text").exits(2).stdout, "");
    for flag in ["--help", "--version"] {
        let printed = command().args(["-w", "json", flag]).output().unwrap();
        assert!(printed.status.success() && printed.stdout == etcdfsck!(flag).stdout_bytes, "{printed:?}");
    }
}

#[test]
fn the_last_format_wins() {
    for line in ["explain -w text --format json", "-w text explain -w json", "-w html -w json explain"] {
        assert!(Run::of(command().args(line.split(' '))).exits(0).json()["codes"].is_array());
    }
    assert_eq!(etcdfsck!("-w", "json", "explain", "-w", "text").stdout, etcdfsck!("explain").stdout);
}

#[test]
fn check_gives_the_targets_that_it_could_open_beside_the_error() -> Result<()> {
    let root = scratch()?;
    let run = etcdfsck_json!("check", root.path().join("absent"), testdata("damaged")).exits(2);
    assert_eq!(run.json()["error"]["code"], "not-found");
    assert_eq!(run.codes("error"), ["wal-checksum"]);
    Ok(())
}

#[test]
fn a_listing_that_fails_half_way_ends_with_the_error() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    // Short values fit under this limit, but not the script that follows them.
    let undelete = |format| {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"ulimit -f 1; exec "$@""#, "sh", env!("CARGO_BIN_EXE_etcdfsck"), "undelete"]);
        Run::of(limited.arg(&fixture.data_dir).arg("--out").arg(fixture.beside(format)).args(["-w", format])).exits(2)
    };
    let document = undelete("json").json();
    let listed = document["deleted"].as_array().unwrap().len();
    assert!(listed > 0 && document["error"]["code"] == "io", "{document}");

    let lines = undelete("jsonl").stdout;
    assert_eq!(lines.lines().count(), listed + 1);
    assert_eq!(serde_json::from_str::<Value>(lines.lines().last().unwrap())?["error"]["code"], "io");

    let before_any = etcdfsck_json!("undelete", fixture.data_dir, "--out", fixture.backup.join("new")).exits(2);
    assert_eq!(before_any.json()["deleted"], Value::Array(Vec::new()));
    Ok(())
}

#[test]
fn no_error_quotes_a_password() -> Result<()> {
    let closed = Port::reserve()?;
    let (url, with_login) = (closed.url(), closed.url().replace("://", "://root:hunter2@"));
    let lines = [
        format!("check {with_login}"),
        format!("wal {with_login}"),
        format!("repair {with_login}"),
        format!("inspect {url} {with_login}"),
        format!("check {url} --user root:hunter2"),
        format!("inspect {url} --user root hunter2"),
        format!("check {url} --user root --password --hunter2"),
        format!("wal {url} --password=hunter2"),
    ];
    for line in lines {
        let run = Run::of(command().args(["-w", "json"]).args(line.split(' '))).exits(2);
        assert!(!run.stdout.contains("hunter2") && !run.stderr.contains("hunter2"), "{run}");
    }
    Ok(())
}
