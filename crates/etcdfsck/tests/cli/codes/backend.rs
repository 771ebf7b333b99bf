//! The backend and backups.

use std::fs;
use std::path::Path;

use anyhow::Context;
use etcdfsck_format::Message;
use etcdfsck_format::mvcc::{self, Revision};
use etcdfsck_format::schema::{Alarm, bucket, name};
use etcdfsck_testkit::damage::{Bucket, survey_backend};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, files};

use super::inputs::{SERIES, check_after, check_damaged, check_edited, flip_an_old_value, incident};
use super::{Row, assert_no_findings, row};
use crate::run::Run;
use crate::{etcdfsck_json, forge};

const SHA_256_BYTES: u64 = 32;

pub const ROWS: &[Row] = &[
    row("db-missing", || check_damaged(Damage::DbMissing)),
    row("db-meta", || check_damaged(Damage::DbNewerMetaZeroed)),
    row("db-truncated", || check_damaged(Damage::DbTruncated)),
    row("db-page", || check_damaged(Damage::DbZeroLeaf)),
    row("db-freelist", zeroed_freelist),
    row("db-bucket", || check_edited(bucket::LEASE, garble_the_last_record)),
    row("db-row", || check_edited(bucket::KEY, garble_the_last_record)),
    row("db-revision-gap", || check_edited(bucket::KEY, lose_a_recent_revision)),
    row("db-key-history", || check_edited(bucket::KEY, append_a_second_version_of_no_key)),
    row("db-compaction-unfinished", || check_edited(bucket::META, forget_that_compaction_finished)),
    row("db-behind-snapshot", || check_damaged(Damage::DbRolledBack)),
    row("db-consistent-index", || check_damaged(Damage::DbIndexTooHigh)),
    row("db-row-differs", || check_damaged(Damage::DbFlipValue)),
    row("db-write-missing", || check_edited(bucket::KEY, lose_a_recent_revision)),
    row("db-write-refused", || Ok(etcdfsck_json!("check", incident("auth-revision-diverged")?.path().join("m2")))),
    row("db-row-unexplained", || check_edited(bucket::KEY, append_a_second_version_of_no_key)),
    row("db-state-differs", || check_edited(bucket::ALARM, add_an_alarm_that_was_never_raised)),
    row("replay-undecided", purged_log_with_scattered_leaves_lost),
    row("copy-differs", old_value_that_differs_from_the_backup),
    row("copy-ahead", backup_with_a_later_write),
    row("copy-damaged", backup_with_a_flipped_bit_as_source),
    row("copy-unrelated", backup_of_another_cluster),
    row("lease-missing", || check_edited(bucket::LEASE, Bucket::clear)),
    row("alarm-active", || check_after(forge::commit_alarm)),
    row("auth-inconsistent", || check_edited(bucket::ROLES, Bucket::clear)),
    row("backup-checksum", || check_backup(|backup, length| files::flip_bit(backup, length - 1, 0))),
    row("backup-truncated", || check_backup(|backup, length| files::truncate(backup, length - SHA_256_BYTES / 2))),
    row("backup-no-checksum", || check_backup(|backup, length| files::truncate(backup, length - SHA_256_BYTES))),
];

fn zeroed_freelist() -> Result<Run> {
    // Later series do not store their freelist.
    let fixture = Fixture::whole_log(Series::V3_2)?;
    let db = files::db(&fixture.data_dir);
    let meta = survey_backend(&db)?.meta;
    zero_page(&db, meta.freelist.context("no freelist")?)?;
    Ok(etcdfsck_json!("check", fixture.data_dir))
}

fn zero_page(db: &Path, page: u64) -> Result<()> {
    const PAGE_BYTES: usize = 4096;
    files::overwrite(db, page * PAGE_BYTES as u64, &[0; PAGE_BYTES])
}

fn garble_the_last_record(records: &mut Bucket) {
    records.last_entry().expect("the bucket has records").get_mut().fill(0xff);
}

fn lose_a_recent_revision(rows: &mut Bucket) {
    let lost = newest_revision(rows) - 5;
    rows.retain(|key, _| revision_of(key) != lost);
}

fn append_a_second_version_of_no_key(rows: &mut Bucket) {
    let main = newest_revision(rows) + 1;
    let row = mvcc::Row {
        revision: Revision { main, sub: 0 },
        tombstone: false,
        key: b"/never-put",
        value: b"value",
        create_revision: main - 1,
        mod_revision: main,
        version: 2,
        lease: 0,
    };
    let (mut key, mut value) = (Vec::new(), Vec::new());
    row.encode_key(&mut key);
    row.encode_value(&mut value);
    rows.insert(key, value);
}

fn newest_revision(rows: &Bucket) -> i64 {
    revision_of(rows.keys().next_back().expect("the backend has rows"))
}

fn revision_of(row_key: &[u8]) -> i64 {
    Revision::decode(row_key).expect("the row is sound").0.main
}

fn forget_that_compaction_finished(meta: &mut Bucket) {
    meta.remove(name::FINISHED_COMPACTION);
}

fn add_an_alarm_that_was_never_raised(alarms: &mut Bucket) {
    alarms.insert(Alarm { member_id: 1, kind: Alarm::CORRUPT }.encode_to_vec(), Vec::new());
}

/// The transactions in the log then compare keys whose rows are gone.
fn purged_log_with_scattered_leaves_lost() -> Result<Run> {
    let fixture = Fixture::purged_log(SERIES)?;
    let db = files::db(&fixture.data_dir);
    for leaf in survey_backend(&db)?.leaves().into_iter().step_by(2) {
        zero_page(&db, leaf)?;
    }
    Ok(etcdfsck_json!("check", fixture.data_dir))
}

fn old_value_that_differs_from_the_backup() -> Result<Run> {
    let fixture = Fixture::purged_log(SERIES)?;
    flip_an_old_value(&fixture.data_dir)?;
    Ok(etcdfsck_json!("check", fixture.data_dir, "--from", fixture.backup))
}

fn backup_with_a_later_write() -> Result<Run> {
    let (fixture, later) = (Fixture::whole_log(SERIES)?, Fixture::whole_log(SERIES)?);
    forge::commit_put(&later.data_dir, "/later", "x")?;
    crate::etcdfsck!("backup", later.data_dir, "--out", later.beside("later.db")).exits(0);
    Ok(etcdfsck_json!("check", fixture.data_dir, "--from", later.beside("later.db")))
}

fn backup_of_another_cluster() -> Result<Run> {
    let (own, other) = (Fixture::whole_log(SERIES)?, Fixture::one_of_three(SERIES)?);
    Ok(etcdfsck_json!("check", own.data_dir, "--from", other.backup))
}

/// `change` is given the backup and its length.
fn check_backup(change: fn(&Path, u64) -> Result<()>) -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    change(&fixture.backup, fs::metadata(&fixture.backup)?.len())?;
    Ok(etcdfsck_json!("check", fixture.backup))
}

#[test]
fn a_backend_that_is_only_written_anew_raises_nothing() -> Result<()> {
    assert_no_findings(&check_edited(bucket::KEY, |_| {})?);
    Ok(())
}

fn backup_with_a_flipped_bit_as_source() -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    files::flip_bit(&fixture.backup, fs::metadata(&fixture.backup)?.len() - 1, 0)?;
    Ok(etcdfsck_json!("check", fixture.data_dir, "--from", fixture.backup))
}
