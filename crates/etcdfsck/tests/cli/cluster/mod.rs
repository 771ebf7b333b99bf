//! `compare`, `member`, and `repair` from peers, on real clusters.

mod compare;
mod destroyed_entries;
mod follower;
mod member;
mod peers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::{Client, Cluster, Result, Series, Served, sweep_size};

use crate::etcdfsck;

/// Acknowledged writes, by key.
type Written = BTreeMap<String, String>;

/// The series given, or every one if `ETCDFSCK_CLUSTER_ALL_SERIES` is 1.
fn some_series(quick: &[Series]) -> Vec<Series> {
    let is_full = sweep_size("ETCDFSCK_CLUSTER_ALL_SERIES", 0) > 0;
    Series::ALL.into_iter().filter(|series| (is_full || quick.contains(series)) && series.available()).collect()
}

fn running(series: Series, root: &Path, size: usize) -> Result<Cluster> {
    let mut cluster = Cluster::new(series, root, size, &["--snapshot-count=25"])?;
    cluster.start_all()?;
    Ok(cluster)
}

fn dirs<const N: usize>(cluster: &Cluster) -> [PathBuf; N] {
    std::array::from_fn(|index| cluster.members[index].data_dir.clone())
}

fn write(client: &Client, prefix: &str, count: usize, written: &mut Written) -> Result<()> {
    for number in 0..count {
        let (key, value) = (format!("/{prefix}/{number:03}"), format!("the value of {prefix} number {number}"));
        client.put(&key, &value)?;
        written.insert(key, value);
    }
    Ok(())
}

fn assert_holds(served: &Served, written: &Written) {
    for (key, value) in written {
        assert_eq!(served.key(key).map(|row| row.value.as_slice()), Some(value.as_bytes()), "{key}");
    }
}

/// These members start and take a write, are sound when stopped, and after a second start serve equal data.
fn comes_back(cluster: &mut Cluster, indexes: &[usize], written: &Written) -> Result<()> {
    cluster.start(indexes)?;
    cluster.client(cluster.leader()?).probe_write()?;
    cluster.settle()?;
    cluster.stop_all()?;
    for &index in indexes {
        etcdfsck!("check", cluster.members[index].data_dir).exits(0);
    }
    cluster.start(indexes)?;
    cluster.settle()?;
    let first = Served::read(cluster.client(indexes[0]))?;
    assert_holds(&first, written);
    for &index in &indexes[1..] {
        assert_eq!(Served::read(cluster.client(index))?.differences(&first), [""; 0]);
    }
    Ok(())
}
