//! Disks with ever less room: for the member, for the result, for scratch copies and for standard output.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Mounts, Result, Series, files, output, scratch};

use super::{damaged_in, or_left_out, run, run_under, sound_in, words};
use crate::run::{self, Run};

const PAGE: u64 = 4096;

fn small_disk(at: &Path) -> Option<Mounts> {
    or_left_out(Mounts::new().and_then(|mounts| mounts.small_disk(at, 4 << 20).map(|()| mounts)))
}

/// Fills the file system of `dir` up to this many free pages.
fn leave_free(dir: &Path, pages: u64) -> Result<()> {
    let filler = dir.join("filler");
    assert!(fs::write(&filler, vec![1; 5 << 20]).is_err());
    files::truncate(&filler, filler.metadata()?.len() - pages * PAGE)
}

#[test]
fn a_write_is_whole_or_absent_whatever_room_is_left() -> Result<()> {
    let root = scratch()?;
    let (template, disk) = (damaged_in(root.path())?, root.path().join("disk"));
    sound_in(&root.path().join("sound"))?;
    let Some(mounts) = small_disk(&disk) else { return Ok(()) };
    let (data, reached) = (disk.join("data"), mounts.reach(&disk));
    let lines = [
        ("repair DIR --apply", "data"),
        ("repair DIR --out DIR.new", "data.new"),
        ("backup DIR/../../sound/data --out DIR.db", "data.db"),
        ("restore DIR/../../sound/data/member/snap/db --skip-hash-check --out DIR.restored", "data.restored"),
    ];
    for (line, result) in lines {
        files::sparse_copy(&template, &reached.join("data"))?;
        let mut refusals = 0;
        for pages in (0..).step_by(3) {
            leave_free(&reached, pages)?;
            let before = files::fingerprint(&reached)?;
            let write = run_under(mounts.command("timeout"), &format!("{line} --format json"), &data);
            if write.code == 0 {
                break;
            }
            assert_eq!(write.exits(1).json()["refusal"], "no-space");
            assert_eq!(files::fingerprint(&reached)?, before, "{line} with {pages} free pages");
            refusals += 1;
        }
        assert!(refusals > 0);
        // With no room at all, the result can still be read.
        leave_free(&reached, 0)?;
        run_under(mounts.command("timeout"), "check DIR", &disk.join(result)).exits(0);
        fs::remove_dir_all(reached.join("data"))?;
        fs::remove_file(reached.join("filler"))?;
    }
    Ok(())
}

#[test]
fn a_disk_without_free_inodes_is_a_full_disk() -> Result<()> {
    let root = scratch()?;
    let disk = root.path().join("disk");
    let Some(mounts) = small_disk(&disk) else { return Ok(()) };
    let before = files::fingerprint(&damaged_in(&mounts.reach(&disk))?)?;
    let fewest = files::fingerprint(&mounts.reach(&disk))?.len();
    for inodes in fewest.. {
        output(mounts.command("mount").args(["-o", &format!("remount,nr_inodes={inodes}")]).arg(&disk))?;
        let repair = run_under(mounts.command("timeout"), "repair DIR/data --apply --format json", &disk);
        if repair.code == 0 {
            assert!(inodes > fewest);
            break;
        }
        assert_eq!(repair.exits(1).json()["refusal"], "no-space");
        assert_eq!(files::fingerprint(&mounts.reach(&disk.join("data")))?, before);
    }
    Ok(())
}

#[test]
fn a_full_scratch_directory_is_never_blamed_on_the_backup() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (store, disk) = (fixture.beside("store"), fixture.beside("disk"));
    let Some(mounts) = small_disk(&disk) else { return Ok(()) };
    fs::create_dir(&store)?;
    output(Command::new("tar").arg("-cSf").arg(store.join("member.tar")).arg("-C").arg(&fixture.data_dir).arg("."))?;
    for (line, failure) in [("check DIR/member.tar", 2), ("audit DIR", 1)] {
        let with_room = |pages| {
            leave_free(&mounts.reach(&disk), pages)?;
            let mut timeout = mounts.command("timeout");
            timeout.env("TMPDIR", &disk);
            let run = run_under(timeout, line, &store);
            assert_eq!(mounts.reach(&disk).read_dir()?.count(), 1, "a scratch copy is left\n{run}");
            assert!(!run.stdout.contains("holds no backup"), "{run}");
            anyhow::Ok(run.code == 0 || run.exits(failure).says("set TMPDIR to").code == 0)
        };
        // The search ends at the least room that will do, where the copy fits and nothing more.
        let (mut too_little, mut enough) = (0, 1000);
        assert!(!with_room(too_little)? && with_room(enough)?);
        while enough - too_little > 1 {
            let pages = too_little.midpoint(enough);
            *(if with_room(pages)? { &mut enough } else { &mut too_little }) = pages;
        }
    }
    Ok(())
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_no_signal() -> Result<()> {
    let root = scratch()?;
    let data = damaged_in(root.path())?;
    let before = files::fingerprint(root.path())?;
    let mut limited = Command::new("prlimit");
    limited.args(["--fsize=8192", "timeout"]);
    run_under(limited, "repair DIR --apply", &data).exits(2).says("File too large");
    assert_eq!(files::fingerprint(root.path())?, before);
    run("repair DIR --apply", &data).exits(0);
    Ok(())
}

#[test]
fn a_plan_that_cannot_be_printed_is_not_carried_out() -> Result<()> {
    let root = scratch()?;
    let data = damaged_in(root.path())?;
    let before = files::fingerprint(root.path())?;
    for line in ["check DIR", "keys DIR", "repair DIR --apply"] {
        let full = File::options().write(true).open("/dev/full")?;
        Run::of(run::command().args(words(line, &data)).stdout(full)).exits(2).says("No space left");
    }
    assert_eq!(files::fingerprint(root.path())?, before);
    Ok(())
}
