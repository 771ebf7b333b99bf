//! Checks an etcd data directory or backup from a Rust program, as `etcdfsck check` does.
//!
//! ```
//! let report = etcdfsck::check("../../testdata/damaged")?;
//! assert_eq!(report.restart(), etcdfsck::Restart::Refuses);
//! assert_eq!(report.error_codes().collect::<Vec<_>>(), ["wal-checksum"]);
//! # Ok::<(), etcdfsck::Error>(())
//! ```

#![warn(missing_docs)]

use std::fmt;
use std::path::Path;

use etcdfsck_check::{Diagnosis, Severity};
use etcdfsck_source::{Files, SourceError};

/// Checks the etcd data at `path`, without writing to it. Damage is part of the report, never an error.
///
/// Files are mapped into memory: if one is truncated during the call, the process receives `SIGBUS`.
pub fn check(path: impl AsRef<Path>) -> Result<Report, Error> {
    let files = Files::open(path.as_ref(), None).map_err(Error)?;
    Ok(Report(Diagnosis::of(&files).into_full_report()))
}

/// What [`check`] found. It serialises to one element of `targets` in the command's JSON.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(transparent)]
pub struct Report(etcdfsck_check::Report);

impl Report {
    /// What etcd would do with these files.
    pub fn restart(&self) -> Restart {
        match self.0.restart {
            etcdfsck_check::Restart::Starts => Restart::Starts,
            etcdfsck_check::Restart::WrongData => Restart::WrongData,
            etcdfsck_check::Restart::Refuses => Restart::Refuses,
            etcdfsck_check::Restart::Unknown => Restart::Unknown,
        }
    }

    /// The stable code of each finding that is an error; none if the files are healthy.
    pub fn error_codes(&self) -> impl Iterator<Item = &str> {
        self.0.findings.iter().filter(|finding| finding.severity == Severity::Error).map(|finding| finding.code.name)
    }
}

/// The restart verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// It serves the right data and takes writes.
    Starts,
    /// It boots, but serves wrong data or drops writes.
    WrongData,
    /// It exits, panics or never serves.
    Refuses,
    /// The files are not enough to tell.
    Unknown,
}

/// The path could not be checked: it does not exist, is not etcd data, cannot be read, or is in use by etcd.
#[derive(Debug)]
pub struct Error(SourceError);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
