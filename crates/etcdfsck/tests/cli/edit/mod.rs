//! `edit`, judged by real servers.

mod alone;
mod cluster;
mod flood;
mod refusals;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use etcdfsck_format::raft::EntryType;
use etcdfsck_testkit::{Cluster, Result, Series, Served, sweep_size};
use serde_json::Value;

use crate::forge::{append_entry, field, put};
use crate::run::{Run, command, key_of};
use crate::{etcdfsck, etcdfsck_json};

fn is_sweep() -> bool {
    sweep_size("ETCDFSCK_CLUSTER_ALL_SERIES", 0) > 0
}

/// The series given, or in a sweep every one from `oldest` on.
fn some_series(quick: &[Series], oldest: Series) -> Vec<Series> {
    let is_wanted = |series: &Series| quick.contains(series) || (is_sweep() && *series >= oldest);
    Series::ALL.into_iter().filter(|series| is_wanted(series) && series.available()).collect()
}

fn dirs(cluster: &Cluster) -> Vec<PathBuf> {
    cluster.members.iter().map(|member| member.data_dir.clone()).collect()
}

/// Plans on the first of `dirs`, from the others.
fn plan_on(dirs: &[impl AsRef<Path>], arguments: &[&str], file: &Path) -> Run {
    let mut edit = command();
    edit.arg("edit").arg(dirs[0].as_ref()).args(arguments);
    for other in &dirs[1..] {
        edit.arg("--from").arg(other.as_ref());
    }
    Run::of(edit.arg("--save-plan").arg(file).args(["--accept-loss", "--format", "json"]))
}

#[track_caller]
fn apply(dir: &Path, plan: &Path) -> Value {
    let document = etcdfsck_json!("edit", dir, "--plan", plan, "--apply", "--accept-loss").exits(0).json();
    assert_eq!(document["applied"], true);
    document
}

fn deleted_keys(document: &Value) -> BTreeSet<Vec<u8>> {
    lost_keys(document, "deleted-keys")
}

fn lost_keys(document: &Value, kind: &str) -> BTreeSet<Vec<u8>> {
    let losses = document["losses"].as_array().into_iter().flatten().filter(|loss| loss["kind"] == kind);
    losses.flat_map(|loss| loss["keys"].as_array().into_iter().flatten()).map(key_of).collect()
}

/// What these running members serve, which must be the same: revision, keys, HashKV, leases, users and alarms.
fn served_by(cluster: &Cluster, indexes: &[usize]) -> Result<Served> {
    cluster.settle()?;
    let first = Served::read(cluster.client(indexes[0]))?;
    for &index in &indexes[1..] {
        assert_eq!(Served::read(cluster.client(index))?.differences(&first), [""; 0], "member {index}");
    }
    Ok(first)
}

/// Each of three running members takes a write, and they are equal and sound afterwards.
fn go_on_together(cluster: &mut Cluster) -> Result<()> {
    for index in 0..3 {
        cluster.client(index).probe_write()?;
    }
    assert!(served_by(cluster, &[0, 1, 2])?.alarms.is_empty());
    cluster.stop_all()?;
    let dirs = dirs(cluster);
    etcdfsck!("compare", dirs[0], dirs[1], dirs[2]).exits(0).says("agree");
    Ok(())
}

/// Logs a put with the header that etcd insists on, and that the backend has yet to apply.
fn append_put(dir: &Path, key: &str, is_committed: bool) -> Result<()> {
    let request = [field(4, &put(key, b"only in the log")), field(100, &[1 << 3, 1])].concat();
    append_entry(dir, EntryType::Normal, &request, is_committed).map(drop)
}
