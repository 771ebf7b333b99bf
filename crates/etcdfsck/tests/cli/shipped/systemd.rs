//! The drop-in for `etcd.service`.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::{Result, scratch};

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
