//! The drop-in for `etcd.service`, and the daily check.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::{Member, Result, Series, output, scratch, script};

use super::{assert_guards_a_start, example};
use crate::run::{Run, command};
use crate::safety::tool_works;

const DROP_IN: &str = "systemd/etcdfsck.conf";
const DATA_DIR: &str = "${ETCD_DATA_DIR}";

#[test]
fn it_guards_a_start() -> Result<()> {
    let text = fs::read_to_string(example(DROP_IN))?;
    let words = Vec::from_iter(text.lines().find_map(|line| line.strip_prefix("ExecStartPre=")).unwrap().split(' '));
    assert_guards_a_start(&words, DATA_DIR)?;
    // systemd makes an empty argument of a variable that is not set. That must not pass for a first start.
    Run::of(command().args(words[1..].iter().map(|word| word.replace(DATA_DIR, "")))).exits(2);
    Ok(())
}

#[test]
fn systemd_accepts_it_once_the_program_is_installed() -> Result<()> {
    if !tool_works(Command::new("systemd-analyze").arg("--version")) {
        return Ok(());
    }
    let root = scratch()?;
    let (units, programs) = (root.path().join("etc/systemd/system"), root.path().join("usr/local/bin"));
    fs::create_dir_all(units.join("etcd.service.d"))?;
    fs::create_dir_all(&programs)?;
    fs::copy("/bin/true", programs.join("etcd"))?;
    fs::write(
        units.join("etcd.service"),
        "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/local/bin/etcd\n",
    )?;
    fs::copy(example(DROP_IN), units.join("etcd.service.d/etcdfsck.conf"))?;
    let verify = || -> Result<_> {
        let done =
            Command::new("systemd-analyze").args(["verify", "etcd.service", "--root"]).arg(root.path()).output()?;
        Ok((done.status.success(), String::from_utf8(done.stderr)?))
    };
    let (passes, complaints) = verify()?;
    assert!(!passes && complaints.contains("etcdfsck"), "{complaints}");
    fs::copy("/bin/true", programs.join("etcdfsck"))?;
    let (passes, complaints) = verify()?;
    assert!(passes && !complaints.contains("etcdfsck"), "{complaints}");
    Ok(())
}

#[test]
fn the_daily_check_publishes_its_metrics_whatever_it_finds() -> Result<()> {
    if !Series::V3_6.available() || !tool_works(Command::new("systemd-analyze").arg("--version")) {
        return Ok(());
    }
    let [service, timer] = ["service", "timer"].map(|kind| example(&format!("systemd/etcdfsck-check.{kind}")));
    output(Command::new("systemd-analyze").arg("verify").args([&service, &timer]))?;

    let root = scratch()?;
    let server = Member::new(Series::V3_6, root.path().join("data"))?.start()?;
    fs::create_dir(root.path().join("proc"))?;
    std::os::unix::fs::symlink(format!("/proc/{}", server.id()), root.path().join("proc/1"))?;
    // It must find no etcd but this test's.
    script(&root.path().join("etcdfsck"), &format!("exec {} \"$@\" --root .", env!("CARGO_BIN_EXE_etcdfsck")))?;
    let publish = |success: u8| -> Result<()> {
        for line in fs::read_to_string(&service)?.lines().filter_map(|line| line.strip_prefix("ExecStart=")) {
            let mut shell = Command::new("/bin/sh");
            shell.env_clear().env("PATH", root.path()).current_dir(root.path());
            let status = shell.args(["-c", line.trim_start_matches('-')]).output()?.status;
            assert!(status.success() || line.starts_with('-'), "{line}");
        }
        for scope in ["files", "cluster"] {
            let metrics = fs::read_to_string(root.path().join(format!("etcdfsck-{scope}.prom")))?;
            assert!(metrics.contains(&format!("etcdfsck_check_success{{scope=\"{scope}\"}} {success}")), "{metrics}");
        }
        Ok(())
    };
    publish(1)?;
    server.kill();
    publish(0)
}
