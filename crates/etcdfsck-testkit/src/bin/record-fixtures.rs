//! Has real servers write `testdata/recorded` and `testdata/damaged` anew. Every recording differs.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use etcdfsck_testkit::fixtures::testdata;
use etcdfsck_testkit::{Member, Series, Served, Workload, files, scratch};
use liblzma::write::XzEncoder;

fn main() -> Result<()> {
    record_damaged_sample()?;
    for series in Series::ALL {
        record(series, false)?;
        record(series, true)?;
    }
    Ok(())
}

fn record(series: Series, purged: bool) -> Result<()> {
    let root = scratch()?;
    let member = Member::new(series, root.path().join("data"))?.flag("--snapshot-count=100").flag("--max-snapshots=3");
    let mut workload = Workload::new(series as u64).with_keys(200);

    let server = member.start()?;
    server.client().add_user("app", "made-up", "/app/", "/app0")?;
    for number in 0..10 {
        server.client().put(format!("/early/{number}"), workload.text(200))?;
    }
    workload.run(server.client(), 150)?;
    if purged {
        server.client().fill_segment()?;
    }
    workload.run(server.client(), 120)?;
    server.client().put("/large", workload.text(20_000))?;
    workload.compact(server.client(), 80)?;
    server.client().save_backup(&root.path().join("earlier.db"))?;
    server.stop()?;

    let server = if purged { member.start_purging()? } else { member.start()? };
    workload.run(server.client(), 150)?;
    // The newest raft snapshot must not be the end of the log.
    while !(20..60).contains(&(server.client().status()?.commit_index - newest_snapshot(&member.data_dir)?)) {
        workload.run(server.client(), 1)?;
    }
    fs::write(root.path().join("served.json"), serde_json::to_vec(&Served::read(server.client())?)?)?;
    server.client().save_backup(&root.path().join("backup.db"))?;
    server.stop()?;

    let shape = if purged { "purged-log" } else { "whole-log" };
    pack(root.path(), &testdata(&format!("recorded/{series}-{shape}.tar.xz")))
}

fn newest_snapshot(data_dir: &Path) -> Result<u64> {
    let newest = files::snaps(data_dir)?.pop().context("no .snap file")?;
    let name = newest.file_stem().and_then(|name| name.to_str()?.split('-').next_back()).context("odd .snap name")?;
    Ok(u64::from_str_radix(name, 16)?)
}

fn pack(root: &Path, archive: &Path) -> Result<()> {
    let sparse = scratch()?;
    files::sparse_copy(root, sparse.path())?;
    let mut builder = tar::Builder::new(XzEncoder::new(File::create(archive)?, 6));
    builder.append_dir_all(".", sparse.path())?;
    builder.into_inner()?.finish()?;
    println!("recorded {}", archive.display());
    Ok(())
}

/// A plain directory, small enough to commit, with one flipped bit in a log entry.
/// Its files lack the zeros that etcd preallocates.
fn record_damaged_sample() -> Result<()> {
    let root = scratch()?;
    let mut member = Member::new(Series::V3_6, root.path().join("data"))?;
    member.name = "master-0".to_owned();
    let server = member.start()?;
    for number in 1..=60 {
        server
            .client()
            .put(format!("/shop/orders/{number:04}"), format!("order {number}: {} widgets", number * 7 % 13 + 1))?;
    }
    server.stop()?;

    let segment = files::segments(&member.data_dir)?.pop().context("no segment")?;
    let log = files::read_written(&segment)?;
    let value = log.windows(9).position(|bytes| bytes == b"order 42:").context("the put is not in the log")?;
    files::truncate(&segment, log.len() as u64)?;
    files::flip_bit(&segment, value as u64 + 6, 0)?;
    let db = files::db(&member.data_dir);
    files::truncate(&db, files::read_written(&db)?.len() as u64)?;

    let target = testdata("damaged");
    if target.exists() {
        fs::remove_dir_all(&target)?;
    }
    files::sparse_copy(&member.data_dir, &target)
}
