//! The directory, membership and versions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, EntryType};
use etcdfsck_format::schema::{bucket, name};
use etcdfsck_testkit::damage::{Bucket, edit_bucket, swap_byte_order};
use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{BadDisk, Result, Series, files, scratch};

use super::inputs::{Identity, SERIES, check_after, check_edited, incident};
use super::{LeftOut, Row, row};
use crate::hostile::or_left_out;
use crate::run::Run;
use crate::safety::FENCE;
use crate::{etcdfsck_json, forge};

pub const ROWS: &[Row] = &[
    row("unreadable", bad_sector),
    row("write-unfinished", || check_after(|dir| Ok(fs::create_dir(dir.join(FENCE))?))),
    row("dir-empty", || check_after(|dir| Ok(fs::remove_dir_all(dir.join("member"))?))),
    row("dir-proxy", proxy),
    row("dir-owner", || check_after(|dir| set_mode(&files::db(dir), 0o400))),
    row("dir-mode", || check_after(|dir| set_mode(dir, 0o755))),
    row("stray-file", || check_after(|dir| files::sparse_copy(&files::db(dir), &dir.join("member/snap/db.bak")))),
    row("member-unknown", removed_member),
    row("membership-differs", backend_that_lacks_a_member),
    row("version-too-old", || check_for(&Fixture::whole_log(Series::V3_6)?.data_dir, "3.4")),
    row("version-skipped", || check_for(&Fixture::one_of_three(Series::V3_4)?.data_dir, "3.6")),
    row("v2-content", || check_for(fixtures::unpack("corpus/v34-v2-auth.tar.xz")?.path(), "3.6")),
    row("downgrade-enabled", || check_edited(bucket::CLUSTER, enable_a_downgrade)),
    row("v2-unknown", || Ok(etcdfsck_json!("check", Fixture::whole_log(SERIES)?.backup, "--etcd-version", "3.6"))),
    row("release-defect", || check_for(&Fixture::purged_log(Series::V3_4)?.data_dir, "3.4.8")),
    row("db-byte-order", || check_after(|dir| swap_byte_order(&files::db(dir)))),
    row("no-voter", || Ok(etcdfsck_json!("check", incident("log-without-members")?.path().join("a")))),
    row("start-fails", || check_after(forge::drop_hard_states)),
];

fn bad_sector() -> Result<Run> {
    let root = scratch()?;
    let (content, mounted) = (root.path().join("content"), root.path().join("disk"));
    files::sparse_copy(&fixtures::testdata("damaged"), &content.join("data"))?;
    let disk = or_left_out(BadDisk::new(&content, &mounted)).ok_or(LeftOut)?;
    let data_dir = mounted.join("data");
    disk.break_sector(&files::db(&data_dir), 0)?;
    let mut command = disk.mounts.command(env!("CARGO_BIN_EXE_etcdfsck"));
    Ok(Run::of(command.args(["check", "--format", "json"]).arg(data_dir)))
}

fn proxy() -> Result<Run> {
    let sample = fixtures::sample("etcd2")?;
    Ok(etcdfsck_json!("check", sample.path().join("etcd2/proxy-dir")))
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn removed_member() -> Result<Run> {
    let fixture = Fixture::one_of_three(SERIES)?;
    let node_id = Identity::of(&fixture.data_dir)?.id;
    let removal = ConfChange { id: 1, change: ConfChangeType::RemoveNode as i32, node_id, context: None };
    forge::append_entry(&fixture.data_dir, EntryType::ConfChange, &removal.encode_to_vec(), true)?;
    Ok(etcdfsck_json!("check", fixture.data_dir))
}

fn backend_that_lacks_a_member() -> Result<Run> {
    let fixture = Fixture::one_of_three(SERIES)?;
    edit_bucket(&files::db(&fixture.data_dir), bucket::MEMBERS, |members| drop(members.pop_last()))?;
    Ok(etcdfsck_json!("check", fixture.data_dir))
}

fn check_for(dir: &Path, etcd_version: &str) -> Result<Run> {
    Ok(etcdfsck_json!("check", dir, "--etcd-version", etcd_version))
}

fn enable_a_downgrade(cluster: &mut Bucket) {
    cluster.insert(name::DOWNGRADE.to_vec(), br#"{"target-version":"3.4.0","enabled":true}"#.to_vec());
}
