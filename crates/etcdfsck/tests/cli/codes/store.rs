//! Archives and backup stores.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Context;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Result, Series, encode};
use serde_json::json;

use super::inputs::SERIES;
use super::{Row, assert_no_findings, row};
use crate::backups::distributions::META;
use crate::backups::stores::Store;
use crate::backups::{gardener, pack};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json, forge};

const MANAGED_BACKUP: &str = "2019-05-07T18:28:01Z-000001";

pub const ROWS: &[Row] = &[
    row("container-truncated", || check_gzip(|gzip| gzip.truncate(gzip.len() / 2))),
    row("container-corrupt", || check_gzip(flip_the_gzip_checksum)),
    row("container-entry-skipped", archive_with_a_link),
    row("container-holds-more", archive_with_backups_below_its_member),
    row("backup-unrecognisable", || audit_after(|job| job.write("etcd-last.db", "No space left on device"))),
    row("backup-unreadable", backup_that_unpacks_past_the_limit),
    row("backup-missing", || audit_after(|job| job.write(&format!("{MANAGED_BACKUP}/_etcd_backup.meta"), META))),
    row("backup-unfinished", || audit_after(|job| job.write("etcd-last.db.part", &job.backups[0][..5000]))),
    row("backup-companion", || audit_after(|job| job.write("snapshot_2019-05-07_182801.db", &job.backups[0]))),
    row("backup-possibly-dirty", || audit_after(save_by_force_as_openshift)),
    row("backup-empty", || audit_after(|job| save_after_deleting(job, "\0", "\0"))),
    row("backup-keys-collapsed", || audit_after(|job| save_after_deleting(job, "/app/", "/large"))),
    row("backup-other-cluster", || audit_after(|job| save_from_another_cluster(job, 1))),
    row("backup-cluster-replaced", || audit_after(|job| save_from_another_cluster(job, 3))),
    row("backup-stuck", || audit_after(|job| job.save(NEXT_RUN, &job.backups[2]))),
    row("backup-revision-backwards", || audit_after(|job| job.save(NEXT_RUN, &job.backups[0]))),
    row("backup-gap", || audit_after(|job| job.save(0, &job.backups[2]))),
    row("backup-stale", job_that_has_stopped),
    row("no-usable-backup", store_with_one_cut_backup),
    row("delta-corrupt", || audit_gardener(1, |delta| delta[40] ^= 1)),
    row("delta-chain-broken", || audit_gardener(2, |_| {})),
    row("restore-command-dangling", || audit_managed(|store| order_restore(store, "2019-01-01T00:00:00Z-000001"))),
    row("restore-command-pending", || audit_managed(|store| order_restore(store, MANAGED_BACKUP))),
    row("manager-control-file", || audit_managed(lose_the_mark_of_creation)),
];

fn check_gzip(change: fn(&mut Vec<u8>)) -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    let mut gzip = pack::gzip(&fs::read(&fixture.backup)?);
    change(&mut gzip);
    let file = fixture.beside("backup.db.gz");
    fs::write(&file, gzip)?;
    Ok(etcdfsck_json!("check", file))
}

/// A gzip file ends with four bytes of checksum and four of length.
fn flip_the_gzip_checksum(gzip: &mut Vec<u8>) {
    let mut trailer = gzip.split_off(gzip.len() - 8);
    trailer[0] ^= 1;
    gzip.extend(trailer);
}

fn archive_with_a_link() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    symlink("member/snap/db", fixture.data_dir.join("db"))?;
    let archive = fixture.beside("member.tar");
    fs::write(&archive, pack::tar(&fixture.data_dir, "."))?;
    Ok(etcdfsck_json!("check", archive))
}

/// How many hours ago a job should have run for the fourth time.
const NEXT_RUN: i64 = 7;

/// An hourly job that has saved three sound backups of a recorded cluster.
struct Job {
    store: Store,
    cluster: Fixture,
    /// Oldest first.
    backups: Vec<Vec<u8>>,
}

impl Job {
    fn new() -> Result<Self> {
        let cluster = Fixture::one_of_three(SERIES)?;
        let job = Self { store: Store::new()?, backups: backups_of(&cluster)?, cluster };
        for (hours_ago, backup) in [NEXT_RUN + 3, NEXT_RUN + 2, NEXT_RUN + 1].into_iter().zip(&job.backups) {
            job.save(hours_ago, backup)?;
        }
        Ok(job)
    }

    fn save(&self, hours_ago: i64, backup: &[u8]) -> Result<()> {
        self.write(&format!("etcd-{}.db", self.store.time(hours_ago, "%Y%m%dT%H%M%S")), backup)
    }

    fn write(&self, key: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.store.write(key, bytes).map(drop)
    }
}

fn backups_of(cluster: &Fixture) -> Result<Vec<Vec<u8>>> {
    let later = &cluster.peers.as_ref().context("it is a sole voter")?.later_backup;
    Ok(vec![fs::read(&cluster.earlier_backup)?, fs::read(&cluster.backup)?, fs::read(later)?])
}

fn audit_after(change: fn(&Job) -> Result<()>) -> Result<Run> {
    let job = Job::new()?;
    change(&job)?;
    Ok(etcdfsck_json!("audit", job.store.root()))
}

fn save_by_force_as_openshift(job: &Job) -> Result<()> {
    job.write("snapshot_2019-05-07_182801__POSSIBLY_DIRTY__.db", &job.backups[0])
}

fn save_after_deleting(job: &Job, key: &str, end: &str) -> Result<()> {
    let (dir, backup) = (&job.cluster.data_dir, job.cluster.beside("after-the-delete.db"));
    forge::commit_delete(dir, key, end)?;
    etcdfsck!("backup", dir, "--out", backup).exits(0);
    job.save(NEXT_RUN, &fs::read(backup)?)
}

fn save_from_another_cluster(job: &Job, runs: usize) -> Result<()> {
    let backups = backups_of(&Fixture::one_of_three(Series::V3_6)?)?;
    for (run, backup) in backups[..runs].iter().enumerate() {
        job.save(NEXT_RUN - run as i64, backup)?;
    }
    Ok(())
}

fn job_that_has_stopped() -> Result<Run> {
    let job = Job::new()?;
    Ok(etcdfsck_json!("audit", job.store.root(), "--max-age", "2h"))
}

fn backup_that_unpacks_past_the_limit() -> Result<Run> {
    let job = Job::new()?;
    job.write("etcd-last.db.gz", pack::gzip(&job.backups[2]))?;
    let mut audit = command();
    audit.args(["audit", "--format", "json"]).arg(job.store.root()).env("ETCDFSCK_MAX_UNPACKED_BYTES", "10000");
    Ok(Run::of(&mut audit))
}

fn store_with_one_cut_backup() -> Result<Run> {
    let (store, fixture) = (Store::new()?, Fixture::whole_log(SERIES)?);
    store.write("etcd.db", &fs::read(&fixture.backup)?[..20_000])?;
    Ok(etcdfsck_json!("audit", store.root()))
}

/// A full snapshot, and a delta with one put that comes `distance` revisions after it.
fn audit_gardener(distance: i64, change: fn(&mut [u8])) -> Result<Run> {
    let (store, fixture) = (Store::new()?, Fixture::whole_log(SERIES)?);
    let full = fixture.served.revision;
    store.write(&format!("v2/Full-00000000-{full:08}-{}", store.time(1, "%s")), fs::read(&fixture.backup)?)?;

    let revision = full + distance;
    let put = json!({"key": encode("/new"), "create_revision": revision, "mod_revision": revision, "version": 1});
    let mut delta = gardener::delta(&[json!({"kv": put})], revision, revision);
    change(&mut delta);
    store.write(&format!("v2/Incr-{revision:08}-{revision:08}-{}", store.time(0, "%s")), delta)?;
    Ok(etcdfsck_json!("audit", store.root()))
}

/// A sound store of etcd-manager's with one backup, after `change` was made to it.
fn audit_managed(change: fn(&Store) -> Result<()>) -> Result<Run> {
    let (store, fixture) = (Store::new()?, Fixture::whole_log(SERIES)?);
    store.write(&format!("{MANAGED_BACKUP}/etcd.backup.gz"), pack::gzip(&fs::read(&fixture.backup)?))?;
    store.write(&format!("{MANAGED_BACKUP}/_etcd_backup.meta"), META)?;
    store.write("control/etcd-cluster-spec", r#"{"memberCount":1,"etcdVersion":"3.5.16"}"#)?;
    store.write("control/etcd-cluster-created", r#"{"timestamp":1557253681000000000}"#)?;
    change(&store)?;
    Ok(etcdfsck_json!("audit", store.root()))
}

fn lose_the_mark_of_creation(store: &Store) -> Result<()> {
    Ok(fs::remove_file(store.root().join("control/etcd-cluster-created"))?)
}

fn order_restore(store: &Store, backup: &str) -> Result<()> {
    let order = json!({"timestamp": "1557253681000000000", "restoreBackup": {"backup": backup}});
    store.write("control/2019-05-08T09:00:00Z-000000/_command.json", order.to_string()).map(drop)
}

#[test]
fn unchanged_stores_raise_nothing() -> Result<()> {
    assert_no_findings(&audit_after(|_| Ok(()))?);
    assert_no_findings(&audit_gardener(1, |_| {})?);
    assert_no_findings(&audit_managed(|_| Ok(()))?);
    Ok(())
}

fn archive_with_backups_below_its_member() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    let archive = super::inputs::archive_of(&fixture, "db/etcd", "db/snapshots/nightly")?;
    Ok(etcdfsck_json!("check", archive))
}
