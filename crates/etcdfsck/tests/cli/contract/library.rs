//! The public Rust API. This file compiles only while all of it is there.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use etcdfsck::{Error, Report, Restart};
use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Result, Series};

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
