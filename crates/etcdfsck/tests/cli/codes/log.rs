//! The log and its snapshots.

use std::path::Path;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, files};

use super::inputs::{check_after, check_damaged, incident};
use super::{Row, row};
use crate::run::Run;
use crate::{etcdfsck_json, forge};

pub const ROWS: &[Row] = &[
    row("wal-checksum", || check_damaged(Damage::WalFlipEntry)),
    row("wal-unreadable", || check_damaged(Damage::WalFlipLength)),
    row("wal-torn-tail", || check_damaged(Damage::WalTornTail)),
    row("wal-missing", || check_damaged(Damage::WalDirMissing)),
    row("wal-segment-missing", || check_after(add_a_segment_out_of_sequence)),
    row("wal-segment-empty", || check_damaged(Damage::WalLastSegmentEmpty)),
    row("wal-identity", || check_after(zero_the_head_of_the_log)),
    row("wal-raft-rule", || check_after(forge::append_earlier_term)),
    row("wal-entries-lost", || check_damaged(Damage::WalLostTail)),
    row("wal-entry-undecodable", || check_after(|dir| forge::commit(dir, &[0xff; 16]))),
    row("wal-entries-cut", || Ok(etcdfsck_json!("check", incident("log-cut-by-etcd")?.path().join("a")))),
    row("two-histories", || Ok(etcdfsck_json!("check", incident("new-log-over-old-backend")?.path().join("a")))),
    row("wal-before-restore", || {
        let root = incident("restore-beside-old-wal-dir")?;
        Ok(etcdfsck_json!("check", root.path().join("a"), "--wal-dir", root.path().join("w")))
    }),
    row("snap-damaged", || check_damaged(Damage::SnapFlip)),
    row("snap-missing", || check_damaged(Damage::SnapMissing)),
    row("snap-unconfirmed", log_that_ends_before_its_snapshot),
    // The early releases of 3.4 start from a `.snap` file that the log does not confirm.
    row("patch-release", log_that_ends_before_its_snapshot),
];

fn add_a_segment_out_of_sequence(dir: &Path) -> Result<()> {
    let first = &files::segments(dir)?[0];
    files::sparse_copy(first, &first.with_file_name("0000000000000002-0000000000001000.wal"))
}

fn zero_the_head_of_the_log(dir: &Path) -> Result<()> {
    files::overwrite(&files::segments(dir)?[0], 0, &[0; 512])
}

fn log_that_ends_before_its_snapshot() -> Result<Run> {
    let fixture = Fixture::whole_log(Series::V3_4)?;
    let segment = &files::segments(&fixture.data_dir)?[0];
    files::truncate(segment, files::read_written(segment)?.len() as u64 / 2)?;
    Ok(etcdfsck_json!("check", fixture.data_dir))
}
