//! Containers and standard input, as any command sees them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Result, Series, output, scratch, wait_until};

use super::pack;
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn check_reads_every_container_whatever_its_name() -> Result<()> {
    let (fixture, temporary) = (Fixture::whole_log(Series::V3_5)?, scratch()?);
    let (backup, file) = (fs::read(&fixture.backup)?, fixture.beside("misnamed.txt"));
    let nested = pack::zip(&[("notes", b"text"), ("deep/snapshot.db.zst", &pack::zstd(&backup))]);
    let directory = pack::gzip(&pack::tar(&fixture.beside(""), "data"));
    let compressed = [pack::gzip, pack::zlib, pack::zstd, pack::xz, pack::lzw].map(|pack| pack(&backup));
    for bytes in compressed.into_iter().chain([nested, directory]) {
        let check = |path: &str, bytes: &[u8]| -> Result<Run> {
            fs::write(&file, bytes)?;
            let mut check = command();
            check.args(["check", path, "-w", "json"]).env("TMPDIR", temporary.path()).stdin(File::open(&file)?);
            Ok(Run::of(&mut check))
        };
        for path in [file.to_str().unwrap(), "-"] {
            assert_eq!(check(path, &bytes)?.exits(0).target()["backend"]["revision"], fixture.served.revision);
            assert!(
                check(path, &bytes[..bytes.len() / 2])?.exits(1).codes("error").contains(&"container-truncated".into())
            );
        }
        assert_eq!(fs::read_dir(temporary.path())?.count(), 0, "scratch files are removed");
    }
    Ok(())
}

#[test]
fn a_backend_one_page_into_a_tar_file_is_not_taken_for_the_file_itself() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let (tree, archive) = (fixture.beside("tree"), fixture.beside("archive.tar"));
    // Seven directories and the file have a header of 512 bytes each.
    fs::create_dir_all(tree.join("a/b/c/d/e/f/g"))?;
    fs::copy(&fixture.backup, tree.join("a/b/c/d/e/f/g/backup.db"))?;
    let bytes = super::pack::tar(&tree, "a");
    assert_eq!(bytes[4096..4196], fs::read(&fixture.backup)?[..100]);
    fs::write(&archive, bytes)?;
    etcdfsck!("check", archive, "--fail-on", "warning").exits(0);
    Ok(())
}

#[test]
fn an_archive_must_hold_one_thing_to_check() -> Result<()> {
    let dir = scratch()?;
    let file = dir.path().join("archive.gz");
    let target = etcdfsck_json!("check", testdata("samples/openshift3.tar.xz")).exits(0).target();
    assert_eq!(target["backend"]["keys"], 136, "the member, not the strays inside it");
    etcdfsck!("check", testdata("samples/migration.tar.xz")).exits(2).says("holds 4 backups or data directories");
    fs::write(&file, pack::zip(&[("notes", b"text")]))?;
    etcdfsck!("check", file).exits(2).says("not an etcd");
    fs::write(&file, &pack::gzip(b"too little is left to tell")[..12])?;
    assert_eq!(etcdfsck_json!("check", file).exits(1).codes("error"), ["container-truncated"]);
    Ok(())
}

#[test]
fn the_cap_on_expansion_does_not_stop_an_audit() -> Result<()> {
    let (fixture, store) = (Fixture::whole_log(Series::V3_5)?, scratch()?);
    let backup = fs::read(&fixture.backup)?;
    fs::write(store.path().join("good.db.gz"), pack::gzip(&backup))?;
    fs::write(store.path().join("bomb.db.gz"), pack::gzip(&[backup, vec![0; 8 << 20]].concat()))?;
    let run = Run::of(
        command().args(["audit", "-w", "json"]).arg(store.path()).env("ETCDFSCK_MAX_UNPACKED_BYTES", "4000000"),
    );
    assert_eq!(run.exits(1).says("expands to more than").says("good.db.gz").codes("error"), ["backup-unreadable"]);
    Ok(())
}

#[test]
fn scratch_files_are_private_and_go_with_a_terminated_run() -> Result<()> {
    let temporary = scratch()?;
    let mut check = command().args(["check", "-"]).env("TMPDIR", temporary.path()).stdin(Stdio::piped()).spawn()?;
    let mut input = check.stdin.take().unwrap();
    input.write_all(&vec![1; 1 << 20])?;
    wait_until("the input is being copied", || Ok(fs::read_dir(temporary.path())?.count() == 1))?;
    assert_eq!(fs::read_dir(temporary.path())?.next().unwrap()?.metadata()?.mode() & 0o777, 0o700);
    output(Command::new("sh").arg("-c").arg(format!("kill -TERM {}", check.id())))?;
    assert!(!check.wait()?.success());
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    Ok(())
}

#[test]
fn repair_takes_no_values_from_a_backup_that_fails_a_checksum() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    fs::remove_file(fixture.data_dir.join("member/snap/db"))?;
    let (plain, source) = (fs::read(&fixture.backup)?, fixture.beside("source"));
    for mut bytes in [pack::gzip(&plain), plain] {
        fs::write(&source, &bytes)?;
        etcdfsck!("repair", fixture.data_dir, "--from", source).exits(0);
        let checksum = bytes.len() - 6;
        bytes[checksum] ^= 1;
        fs::write(&source, &bytes)?;
        etcdfsck!("repair", fixture.data_dir, "--from", source).exits(1).says("cannot be trusted");
    }
    Ok(())
}
