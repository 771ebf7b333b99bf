//! Has real servers write `testdata/recorded` and `testdata/damaged` anew. Every recording differs.
//!
//! The arguments name what to record, such as `damaged` or `3.5-cluster`. Without any, it is everything.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail};
use etcdfsck_testkit::fixtures::{Recording, Shape, testdata};
use etcdfsck_testkit::{Client, Cluster, Member, Series, Served, Workload, files, scratch, wait_until};
use liblzma::write::XzEncoder;

const SNAPSHOT_FLAGS: [&str; 2] = ["--snapshot-count=100", "--max-snapshots=3"];

fn main() -> Result<()> {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names.push("damaged".to_owned());
        names.extend(Recording::all().iter().map(Recording::to_string));
    }
    for name in names {
        if name == "damaged" {
            record_damaged_sample()?;
        } else if let Some(recording) = Recording::all().into_iter().find(|it| it.to_string() == name) {
            record(recording)?;
        } else {
            bail!("there is no recording named {name}");
        }
    }
    Ok(())
}

fn record(recording: Recording) -> Result<()> {
    let root = scratch()?;
    match recording.shape {
        Shape::WholeLog | Shape::PurgedLog => record_sole_voter(recording, root.path())?,
        Shape::Cluster => record_cluster(recording, root.path())?,
    }
    pack(root.path(), &testdata(&recording.archive()))
}

fn record_sole_voter(recording: Recording, root: &Path) -> Result<()> {
    let mut member = Member::new(recording.series, root.join("data"))?;
    member.flags.extend(SNAPSHOT_FLAGS.map(String::from));
    let mut workload = Workload::new(recording.series as u64).with_keys(200);

    let server = member.start()?;
    write_first_half(server.client(), &mut workload, recording.shape, root)?;
    server.stop()?;

    let server = if recording.shape == Shape::PurgedLog { member.start_purging()? } else { member.start()? };
    write_second_half(server.client(), &mut workload, &member.data_dir, root)?;
    server.stop()
}

fn record_cluster(recording: Recording, root: &Path) -> Result<()> {
    let mut cluster = Cluster::new(recording.series, root, 3, &SNAPSHOT_FLAGS)?;
    let mut workload = Workload::new(100 + recording.series as u64).with_keys(200);

    cluster.start_all()?;
    write_first_half(cluster.client(0), &mut workload, recording.shape, root)?;
    cluster.settle()?;
    cluster.stop_all()?;

    start_purging(&mut cluster)?;
    write_second_half(cluster.client(0), &mut workload, &cluster.members[0].data_dir, root)?;
    cluster.settle()?;
    cluster.stop(0)?;

    cluster.leader()?;
    workload.run(cluster.client(1), 25)?;
    save_served(cluster.client(1), &root.join("served-later.json"))?;
    cluster.client(1).save_backup(&root.join("later.db"))?;
    cluster.settle()?;
    cluster.stop_all()?;

    // On copies, so that the recorded peers keep their history.
    let copies = scratch()?;
    for peer in &mut cluster.members[1..] {
        let copy = copies.path().join(&peer.name);
        files::sparse_copy(&peer.data_dir, &copy)?;
        peer.data_dir = copy;
    }
    cluster.start(&[1, 2])?;
    let client = cluster.client(1);
    client.compact(client.revision()?)?;
    client.save_backup(&root.join("compacted.db"))?;
    cluster.stop_all()
}

/// Starts every member and waits until each has purged its first segment.
fn start_purging(cluster: &mut Cluster) -> Result<()> {
    let mut first_segments = Vec::new();
    for member in &mut cluster.members {
        first_segments.push(files::segments(&member.data_dir)?.remove(0));
        member.flags.push("--max-wals=1".to_owned());
    }
    cluster.start_all()?;
    wait_until("etcd purges the oldest segments", || Ok(first_segments.iter().all(|segment| !segment.exists())))
}

/// Ends with a compaction and `earlier.db`.
fn write_first_half(client: &Client, workload: &mut Workload, shape: Shape, root: &Path) -> Result<()> {
    client.add_user("app", "made-up", "/app/", "/app0")?;
    for number in 0..10 {
        client.put(format!("/early/{number}"), workload.text(200))?;
    }
    workload.run(client, 150)?;
    if shape != Shape::WholeLog {
        client.fill_segment()?;
    }
    workload.run(client, 120)?;
    client.put("/large", workload.text(20_000))?;
    workload.compact(client, 80)?;
    client.save_backup(&root.join("earlier.db"))
}

/// Ends with `served.json` and `backup.db`.
fn write_second_half(client: &Client, workload: &mut Workload, data_dir: &Path, root: &Path) -> Result<()> {
    workload.run(client, 150)?;
    // The newest raft snapshot must not be the end of the log.
    while !(20..60).contains(&(client.status()?.commit_index - newest_snapshot(data_dir)?)) {
        workload.run(client, 1)?;
    }
    save_served(client, &root.join("served.json"))?;
    client.save_backup(&root.join("backup.db"))
}

fn save_served(client: &Client, file: &Path) -> Result<()> {
    Ok(fs::write(file, serde_json::to_vec(&Served::read(client)?)?)?)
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
