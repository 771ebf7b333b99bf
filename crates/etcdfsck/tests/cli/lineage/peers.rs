//! A cluster was restored under its old names, and the directories from before are still around.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::{Cluster, Result, Served, files, for_each_case, scratch};

use super::{SERIES, put_many};
use crate::{etcdfsck, etcdfsck_json};

/// How far each history went after the backup, and whether the abandoned one still has its early entries.
#[derive(Debug)]
struct Fork {
    abandoned_writes: usize,
    new_writes: usize,
    is_purged: bool,
}

const FORKS: [Fork; 3] = [
    Fork { abandoned_writes: 30, new_writes: 10, is_purged: false },
    Fork { abandoned_writes: 60, new_writes: 10, is_purged: true },
    Fork { abandoned_writes: 10, new_writes: 60, is_purged: true },
];

fn abandoned(cluster: &Cluster, index: usize) -> PathBuf {
    cluster.members[index].data_dir.with_extension("abandoned")
}

/// The stopped, restored cluster, and what it served.
fn restored(root: &Path, fork: &Fork) -> Result<(Cluster, Served)> {
    let (mut cluster, backup) = (Cluster::new(SERIES, root, 3, &[])?, root.join("backup"));
    cluster.start_all()?;
    put_many(cluster.client(0), "shared", 20, "v")?;
    cluster.client(0).save_backup(&backup)?;
    put_many(cluster.client(0), "abandoned", fork.abandoned_writes, "v")?;
    cluster.settle()?;
    cluster.stop_all()?;
    for (index, member) in cluster.members.iter().enumerate() {
        if fork.is_purged {
            // The edit begins a new log at the same index, which is what a purge leaves.
            etcdfsck!("member", "readdress", member.data_dir, "--rename=member-0=x", "--apply", "--no-undo").exits(0);
        }
        fs::rename(&member.data_dir, abandoned(&cluster, index))?;
        member.restore(&backup, &[])?;
    }
    cluster.start_all()?;
    put_many(cluster.client(0), "new", fork.new_writes, "v")?;
    let served = Served::read(cluster.client(0))?;
    cluster.settle()?;
    cluster.stop_all()?;
    Ok((cluster, served))
}

#[test]
fn a_voter_with_the_abandoned_backend_goes_by_its_peers_or_on_alone() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    for_each_case(&FORKS[1..], |fork| {
        let root = scratch()?;
        let (mut cluster, served) = restored(root.path(), fork)?;
        let [own, second, third] = [0, 1, 2].map(|index| cluster.members[index].data_dir.clone());
        fs::copy(files::db(&abandoned(&cluster, 0)), files::db(&own))?;
        let check = etcdfsck_json!("check", own).exits(1);
        assert!(check.codes("error").contains(&"two-histories".to_owned()), "{check}");
        let refusal = etcdfsck_json!("repair", own, "--apply", "--accept-loss").exits(1).json();
        assert_eq!(refusal["refusal"], "unsafe-for-cluster");

        let alone = cluster.members[0].in_dir(root.path().join("alone"));
        files::sparse_copy(&own, &alone.data_dir)?;
        etcdfsck!("member", "solo", alone.data_dir, "--apply").exits(1).says("/new/0");
        etcdfsck!("member", "solo", alone.data_dir, "--apply", "--accept-loss").exits(0);
        let server = alone.start()?;
        assert_eq!(server.client().keys_at(0)?.len(), 20 + fork.abandoned_writes);
        server.client().probe_write()?;
        server.stop()?;

        etcdfsck!("repair", own, "--from", second, "--from", third, "--apply").exits(1).says("/abandoned/0");
        etcdfsck!("repair", own, "--from", second, "--from", third, "--apply", "--accept-loss").exits(0);
        cluster.start_all()?;
        assert_eq!(Served::read(cluster.client(0))?.differences(&served), [""; 0]);
        Ok(())
    })
}

#[test]
fn a_member_that_is_only_far_behind_is_not_called_a_fork() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(SERIES, root.path(), 3, &[])?;
    cluster.start_all()?;
    put_many(cluster.client(0), "k", 10, "early")?;
    cluster.settle()?;
    cluster.stop(2)?;
    let leader = cluster.client(cluster.leader()?);
    put_many(leader, "k", 10, "late")?;
    leader.compact(leader.revision()?)?;
    cluster.settle()?;
    cluster.stop_all()?;
    let [first, second, behind] = [0, 1, 2].map(|index| cluster.members[index].data_dir.clone());
    for data in [&first, &second, &behind] {
        etcdfsck!("member", "readdress", data, "--rename=member-0=x", "--apply", "--no-undo").exits(0);
    }
    etcdfsck!("compare", first, second, behind).exits(0);
    etcdfsck!("member", "solo", first, "--from", second, "--from", behind).exits(0);
    fs::remove_file(files::db(&behind))?;
    etcdfsck!("repair", behind, "--from", first, "--from", second, "--apply", "--accept-loss").exits(0);
    cluster.start_all()?;
    assert_eq!(Served::read(cluster.client(2))?.differences(&Served::read(cluster.client(0))?), [""; 0]);
    Ok(())
}

#[test]
fn no_command_takes_a_directory_from_before_the_restore_for_a_peer() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    for_each_case(&FORKS, |fork| {
        let root = scratch()?;
        let (mut cluster, served) = restored(root.path(), fork)?;
        let [own, second, third] = [0, 1, 2].map(|index| cluster.members[index].data_dir.clone());
        let [old_second, old_third] = [1, 2].map(|index| abandoned(&cluster, index));

        etcdfsck!("compare", own, second, third).exits(0);
        let comparison = etcdfsck_json!("compare", own, second, old_third).exits(1);
        assert!(comparison.codes("error").contains(&"history-forked".to_owned()), "{comparison}");

        let before = files::fingerprint(&own)?;
        etcdfsck!("member", "solo", own, "--from", old_second, "--apply", "--accept-loss").exits(1);
        assert_eq!(files::fingerprint(&own)?, before);

        fs::remove_file(files::db(&own))?;
        let before = files::fingerprint(&own)?;
        etcdfsck!("repair", own, "--from", old_second, "--from", old_third, "--apply", "--accept-loss").exits(1);
        assert_eq!(files::fingerprint(&own)?, before);
        // Without the backend a fork cannot always be shown. It is then left out, and otherwise refused.
        for index in [0, 1] {
            let (copy, source) = (root.path().join(format!("copy-{index}")), abandoned(&cluster, index));
            files::sparse_copy(&own, &copy)?;
            let solo = etcdfsck!("member", "solo", copy, "--from", source, "--apply", "--accept-loss");
            let has_its_keys = || etcdfsck!("keys", copy).exits(0).says("/new/0").stdout.contains("/abandoned");
            assert!(solo.code == 1 || !has_its_keys(), "{solo}");
        }

        etcdfsck!("repair", own, "--from", second, "--from", third, "--apply").exits(0);
        cluster.start_all()?;
        assert_eq!(Served::read(cluster.client(0))?.differences(&served), [""; 0]);
        Ok(())
    })
}
