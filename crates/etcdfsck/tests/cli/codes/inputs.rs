//! Inputs and steps that several tables share.

use std::path::{Path, PathBuf};

use anyhow::Context;
use etcdfsck_testkit::damage::{Bucket, StoredRow, edit_bucket, survey_backend};
use etcdfsck_testkit::fixtures::{Fixture, unpack};
use etcdfsck_testkit::{Damage, Result, Series, files};
use tempfile::TempDir;

use crate::etcdfsck_json;
use crate::run::Run;

pub const SERIES: Series = Series::V3_5;

/// Checks a sole voter after `change` was made to its directory.
pub fn check_after(change: impl FnOnce(&Path) -> Result<()>) -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    change(&fixture.data_dir)?;
    Ok(etcdfsck_json!("check", fixture.data_dir))
}

pub fn check_damaged(damage: Damage) -> Result<Run> {
    check_after(|dir| suffer(dir, damage))
}

pub fn check_edited(bucket: &[u8], edit: impl FnOnce(&mut Bucket)) -> Result<Run> {
    check_after(|dir| edit_bucket(&files::db(dir), bucket, edit))
}

pub fn suffer(dir: &Path, damage: Damage) -> Result<()> {
    damage.apply(dir, 1).map(drop)
}

/// Flips a bit in a live value whose put a purged log no longer has.
pub fn flip_an_old_value(dir: &Path) -> Result<()> {
    flip_an_old_value_in(&files::db(dir))
}

pub fn flip_an_old_value_in(db: &Path) -> Result<()> {
    files::flip_bit(db, old_row(db)?.value_bytes.start, 0)
}

/// The row of `/early/0`, which every recording begins with.
pub fn old_row(db: &Path) -> Result<StoredRow> {
    survey_backend(db)?.rows.into_iter().find(|row| row.key == b"/early/0").context("the recording lacks its first key")
}

/// Unpacks one of `testdata/incidents`.
pub fn incident(name: &str) -> Result<TempDir> {
    unpack(&format!("incidents/{name}.tar.xz"))
}

/// A tar file with the fixture's data directory and its backup at these places.
pub fn archive_of(fixture: &Fixture, data_dir: &str, backup: &str) -> Result<PathBuf> {
    let (tree, archive) = (fixture.beside("tree"), fixture.beside("node.tar"));
    for (from, to) in [(&fixture.data_dir, tree.join(data_dir)), (&fixture.backup, tree.join(backup))] {
        std::fs::create_dir_all(to.parent().context("no parent")?)?;
        files::sparse_copy(from, &to)?;
    }
    std::fs::write(&archive, crate::backups::pack::tar(&tree, "."))?;
    Ok(archive)
}

/// The directories of the three members of a recorded cluster.
pub fn members(fixture: &Fixture) -> Result<[PathBuf; 3]> {
    let [second, third] = fixture.peers.as_ref().context("it is a sole voter")?.data_dirs.clone();
    Ok([fixture.data_dir.clone(), second, third])
}

pub fn copy_beside(fixture: &Fixture, name: &str) -> Result<PathBuf> {
    let copy = fixture.beside(name);
    files::sparse_copy(&fixture.data_dir, &copy)?;
    Ok(copy)
}

/// What a directory has stored about its own member.
pub struct Identity {
    pub id: u64,
    pub name: String,
    pub peer_url: String,
}

impl Identity {
    pub fn of(dir: &Path) -> Result<Self> {
        let list = etcdfsck_json!("member", "list", dir).json();
        let members = list["members"].as_array().context("no members")?;
        let own = members.iter().find(|member| member["id"] == list["member_id"]).context("it is not listed")?;
        Ok(Self {
            id: u64::from_str_radix(own["id"].as_str().context("no ID")?, 16)?,
            name: own["name"].as_str().context("no name")?.to_owned(),
            peer_url: own["peer_urls"][0].as_str().context("no peer URL")?.to_owned(),
        })
    }
}
