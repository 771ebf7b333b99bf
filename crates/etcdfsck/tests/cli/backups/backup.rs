//! `backup`, judged by upstream's restore.

use std::fs;
use std::os::unix::fs::MetadataExt;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Member, Result, Series, Served, Workload, files, scratch};

use super::restore::assert_serves;
use crate::etcdfsck;

#[test]
fn upstream_restores_it_with_the_writes_that_db_lacks() -> Result<()> {
    for series in Series::all_available() {
        let dir = scratch()?;
        let path = |name: &str| dir.path().join(name);
        let (member, mut workload) = (Member::new(series, path("old"))?, Workload::new(3));
        let server = member.start()?;
        workload.run(server.client(), 30)?;
        etcdfsck!("backup", member.data_dir, "--out", path("backup.db")).exits(2).says("in use");
        server.stop()?;
        fs::copy(files::db(&member.data_dir), path("trailing.db"))?;
        let server = member.start()?;
        workload.run(server.client(), 30)?;
        let served = Served::read(server.client())?;
        server.kill();
        // As after a crash that came before the backend's next commit.
        fs::copy(path("trailing.db"), files::db(&member.data_dir))?;

        let before = files::fingerprint(&member.data_dir)?;
        etcdfsck!("backup", member.data_dir, "--out", path("backup.db"))
            .exits(0)
            .says("which would be missing from a copy of `db`");
        assert_eq!(
            (files::fingerprint(&member.data_dir)?, path("backup.db").metadata()?.mode() & 0o777),
            (before, 0o600)
        );
        let restored = member.in_dir(path("restored"));
        restored.restore(&path("backup.db"), &[])?;
        assert_serves(restored.start()?, &served, true)?;
    }
    Ok(())
}

#[test]
fn it_neither_overwrites_nor_seals_damage() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    etcdfsck!("backup", fixture.data_dir, "--out", fixture.backup).exits(2).says("already exists");
    etcdfsck!("backup", fixture.data_dir, "--out", fixture.data_dir.join("backup.db")).exits(2).says("inside");
    files::overwrite(&fixture.backup, fixture.backup.metadata()?.len() - 8, b"mismatch")?;
    files::truncate(&files::db(&fixture.data_dir), 8192)?;
    let before = files::fingerprint(&fixture.beside(""))?;
    for source in [&fixture.data_dir, &fixture.backup] {
        etcdfsck!("backup", source, "--out", fixture.beside("new.db")).exits(1).says("is damaged");
    }
    assert_eq!(files::fingerprint(&fixture.beside(""))?, before);
    Ok(())
}
