//! The public Rust API. This file compiles only while all of it is there.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcdfsck::{Error, Report, Restart};
use etcdfsck_check::passes::backup::Aside;
use etcdfsck_source::Files;
use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Result, Series, files, scratch};

use crate::etcdfsck_json;

const _: fn(PathBuf) -> std::result::Result<Report, Error> = etcdfsck::check;
const _: fn(&Report) -> Restart = Report::restart;
const _: [Restart; 4] = [Restart::Starts, Restart::WrongData, Restart::Refuses, Restart::Unknown];
const _: () = {
    const fn report<T: Clone + Debug + serde::Serialize + Send + Sync + Unpin + 'static>() {}
    const fn restart<T: Copy + Debug + Eq + Send + Sync + Unpin + 'static>() {}
    const fn error<T: std::error::Error + Send + Sync + Unpin + 'static>() {}
    report::<Report>();
    restart::<Restart>();
    error::<Error>();
};

#[test]
fn the_library_says_what_the_command_says() -> Result<()> {
    let (healthy, damaged) = (Fixture::whole_log(Series::V3_5)?, testdata("damaged"));
    let cases: [(&Path, _, &[&str]); 2] =
        [(&healthy.data_dir, Restart::Starts, &[]), (&damaged, Restart::Refuses, &["wal-checksum"])];
    for (path, restart, codes) in cases {
        let report = etcdfsck::check(path)?;
        assert_eq!((report.restart(), &report.error_codes().collect::<Vec<_>>()[..]), (restart, codes));
        assert_eq!(serde_json::to_value(&report)?, etcdfsck_json!("check", path).target());
    }
    assert!(etcdfsck::check("no-such-path").unwrap_err().to_string().contains("no-such-path"));
    Ok(())
}

/// As when a program checks its backups with `par_iter`.
#[test]
fn a_checksum_is_computed_while_every_pool_thread_waits_for_it() -> Result<()> {
    let root = scratch()?;
    let backup = root.path().join("backup.db");
    std::fs::write(&backup, [std::fs::read(files::db(&testdata("damaged")))?, vec![0; 32]].concat())?;
    let (done, codes) = std::sync::mpsc::channel();
    rayon::spawn_broadcast(move |_| {
        let files = Files::open(&backup, None).unwrap();
        let finding = std::thread::scope(|scope| Aside::start(scope, &files)?.finish());
        done.send(finding.map(|finding| finding.code.name)).unwrap();
    });
    for _ in 0..rayon::current_num_threads() {
        assert_eq!(codes.recv_timeout(Duration::from_secs(120))?, Some("backup-checksum"));
    }
    Ok(())
}
