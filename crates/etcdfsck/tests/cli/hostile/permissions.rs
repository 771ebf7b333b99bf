//! A read-only mount, and a user other than root.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use etcdfsck_testkit::{Mounts, Result, files, is_root, output, scratch};

use super::{BINARY, READERS, SEGMENT, damaged_in, or_left_out, run, run_under, words};
use crate::run::Run;

#[test]
fn on_a_read_only_mount_all_can_be_read_and_repaired_elsewhere() -> Result<()> {
    let root = scratch()?;
    let data = damaged_in(&root.path().join("disk"))?;
    let mounted = Mounts::new().and_then(|mounts| mounts.make_read_only(&root.path().join("disk")).map(|()| mounts));
    let Some(mounts) = or_left_out(mounted) else { return Ok(()) };
    let inside = |line| run_under(mounts.command("timeout"), line, &data);
    let before = files::strict_fingerprint(&data)?;
    for line in READERS {
        let (read_only, writable) = (inside(line), run(line, &data));
        assert_eq!((read_only.code, &read_only.stderr), (writable.code, &writable.stderr), "{read_only}");
    }
    assert_eq!(inside("check DIR").stdout, run("check DIR", &data).stdout);
    for line in ["repair DIR --apply", "repair DIR --apply --no-undo"] {
        inside(line).exits(2).says("Read-only file system").says("--out");
    }
    inside("repair DIR --out DIR/../../new").exits(0);
    run("check DIR", &root.path().join("new")).exits(0);
    assert_eq!(files::strict_fingerprint(&data)?, before);
    Ok(())
}

const USER: &str = "54321";

/// Runs a copy of the binary in `root`, since the user may not be able to reach the original.
struct User<'a>(&'a Path);

impl<'a> User<'a> {
    fn new(root: &'a Path) -> Result<Self> {
        ensure!(is_root(), "only root can act as another user");
        fs::set_permissions(root, Permissions::from_mode(0o1777))?;
        output(Command::new("install").arg(BINARY).arg(root))?;
        Ok(Self(root))
    }

    #[track_caller]
    fn run(&self, line: &str, dir: &Path) -> Run {
        let mut command = Command::new("setpriv");
        command.args(["--reuid", USER, "--regid", USER, "--clear-groups"]).arg(self.0.join("etcdfsck"));
        Run::of(command.args(words(line, dir)).env("TMPDIR", self.0).current_dir(self.0))
    }
}

fn set(tool: &str, setting: &str, path: &Path) -> Result<()> {
    output(Command::new(tool).args(["-R", setting]).arg(path)).map(drop)
}

#[test]
fn a_part_that_the_user_may_not_read_is_never_taken_for_damage_or_for_nothing() -> Result<()> {
    let root = scratch()?;
    let Some(user) = or_left_out(User::new(root.path())) else { return Ok(()) };
    let data = damaged_in(root.path())?;
    set("chown", &format!("{USER}:{USER}"), &data)?;
    let before = files::fingerprint(&data)?;
    let directories =
        ["", "member", "member/wal", "member/snap"].into_iter().flat_map(|name| [(name, 0), (name, 0o400)]);
    for (name, mode) in directories.chain([(SEGMENT, 0), ("member/snap/db", 0)]) {
        let (path, usual) = (data.join(name), data.join(name).metadata()?.permissions());
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        for line in ["check DIR --allow-empty", "keys DIR", "repair DIR --apply --accept-loss", "prune DIR --apply"] {
            user.run(line, &data).exits(2).says("Permission denied");
        }
        fs::set_permissions(&path, usual)?;
    }
    assert_eq!(files::fingerprint(&data)?, before);
    Ok(())
}

#[test]
fn only_the_owner_can_repair_in_place() -> Result<()> {
    let root = scratch()?;
    let Some(user) = or_left_out(User::new(root.path())) else { return Ok(()) };
    let data = damaged_in(root.path())?;
    // Without the right to write, and then without the right to give the new files their owner.
    for (rights, cause) in [("a+rX", "Permission denied"), ("a+w", "Operation not permitted")] {
        set("chmod", rights, &data)?;
        let before = files::fingerprint(&data)?;
        user.run("check DIR", &data).exits(1).says("wal-checksum");
        user.run("repair DIR --apply", &data).exits(2).says(cause).says("as root");
        user.run("repair DIR --out DIR.new", &data).exits(2).says("as root");
        assert_eq!(files::fingerprint(&data)?, before);
        assert!(!data.with_extension("undo").exists() && !data.with_extension("new").exists());
    }
    set("chmod", "go=", &data)?;
    set("chown", &format!("{USER}:{USER}"), &data)?;
    let before = files::fingerprint(&data)?;
    user.run("repair DIR --apply", &data).exits(0);
    user.run("check DIR", &data).exits(0);
    user.run("undo DIR --apply", &data).exits(0);
    assert_eq!(files::fingerprint(&data)?, before);
    Ok(())
}
