//! Runs the command lines of `pinned/runs.txt`, each of which must keep its exit status.

use std::fs;

use etcdfsck_testkit::fixtures::{Fixture, sample, testdata};
use etcdfsck_testkit::{Damage, Result, Series, files};

use super::beside;
use crate::run::{Run, command};

fn run_all(format: &[&str]) -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let here = |name| fixture.beside(name);
    files::sparse_copy(&testdata("damaged"), &here("damaged"))?;
    files::sparse_copy(&sample("bootstrap")?.path().join("bootstrap/master-0"), &here("survivor"))?;
    fs::rename(Fixture::purged_log(Series::V3_5)?.data_dir, here("lossy"))?;
    files::truncate(&files::db(&here("lossy")), 4 * 4096)?;
    files::sparse_copy(&fixture.data_dir, &here("torn"))?;
    Damage::WalTornTail.apply(&here("torn"), 1)?;
    fs::write(here("data/member/snap/db.tmp.1"), "")?;
    fs::write(here("etcd.log"), "walpb: crc mismatch\n")?;
    fs::create_dir(here("empty"))?;
    fs::create_dir(here("store"))?;
    fs::copy(&fixture.backup, here("store/snapshot.db"))?;

    let mut broken = Vec::new();
    let runs = fs::read_to_string(beside("pinned/runs.txt"))?;
    for line in runs.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (status, arguments) = line.split_once(' ').unwrap();
        let format = if arguments.contains("-w ") { &[] } else { format };
        let run = Run::of(command().current_dir(here("")).args(arguments.split(' ')).args(format));
        broken.extend((run.code != status.parse::<i32>()?).then(|| format!("expected {status} from\n{run}")));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
    Ok(())
}

#[test]
fn with_text() -> Result<()> {
    run_all(&[])
}

#[test]
fn with_json() -> Result<()> {
    run_all(&["--format", "json"])
}
