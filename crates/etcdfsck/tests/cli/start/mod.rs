//! Directories on which some releases start and others do not, with the verdict for each held against that release.

mod backend;
mod defects;
mod members;

use std::path::Path;

use etcdfsck_testkit::{Boot, Member, Result, Series, Server, files, programs, scratch, wait_until};

use crate::etcdfsck_json;
use crate::run::Run;

/// An etcd that tests can run: the one that stands for its series, or another patch release.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub series: Series,
    patch: Option<&'static str>,
}

pub const V3_5_0: Release = Release { series: Series::V3_5, patch: Some("3.5.0") };
pub const V3_5_37: Release = Release { series: Series::V3_5, patch: Some("3.5.37") };
pub const V3_6_0: Release = Release { series: Series::V3_6, patch: Some("3.6.0") };
pub const V3_7_3: Release = Release { series: Series::V3_7, patch: Some("3.7.3") };

impl From<Series> for Release {
    fn from(series: Series) -> Self {
        Self { series, patch: None }
    }
}

impl Release {
    /// The first releases of 3.5 and 3.6, and the newest of 3.5.
    pub fn patches() -> impl Iterator<Item = Self> {
        [V3_5_0, V3_5_37, V3_6_0].into_iter().filter(|release| release.available())
    }

    pub fn available(self) -> bool {
        self.series.available() && self.patch.is_none_or(programs::available)
    }

    /// What `--etcd-version` wants.
    pub fn name(self) -> Result<String> {
        self.patch.map_or_else(|| self.series.release(), |patch| Ok(patch.to_owned()))
    }

    /// A sole voter that runs this release.
    pub fn on(self, dir: &Path) -> Result<Member> {
        let mut member = Member::new(self.series, dir)?;
        member.package = self.patch;
        Ok(member)
    }

    pub fn start(self, dir: &Path) -> Result<Server> {
        self.on(dir)?.start()
    }

    pub fn boot(self, dir: &Path) -> Result<Boot> {
        self.on(dir)?.boot()
    }
}

pub fn have(all: &[Series]) -> bool {
    all.iter().all(|series| series.available())
}

pub fn have_patches() -> bool {
    Release::patches().count() == 3
}

/// Asserts that the verdict for a release, which need not be at hand, is `expected`.
#[track_caller]
pub fn predict(dir: &Path, release: &str, expected: &str) -> Run {
    let run = etcdfsck_json!("check", dir, "--etcd-version", release);
    assert!(run.target()["restart"] == expected, "expected {expected} on {release}\n{run}");
    run
}

/// Asserts that the verdict is `expected`, and that the release does just that on a copy, in the predicted words.
pub fn confirm(dir: &Path, release: impl Into<Release>, expected: &str) -> Result<Run> {
    let release = release.into();
    let run = predict(dir, &release.name()?, expected);
    let copy = scratch()?;
    files::sparse_copy(dir, &copy.path().join("data"))?;
    let mut server = release.on(&copy.path().join("data"))?.spawn()?;
    if expected != "refuses" {
        server.ready()?.client().probe_write()?;
        return Ok(run);
    }
    let predicted = run.target()["restart_message"].as_str().unwrap_or_default().to_owned();
    // A structured log has the message and its error in two fields.
    let is_logged = |log: &str| predicted.split(": ").all(|part| log.contains(part));
    let serves = |log: &str| log.contains("ready to serve client requests");
    wait_until("etcd gives up", || {
        Ok(server.process().exit_status()?.is_some() || is_logged(&server.log()) || serves(&server.log()))
    })?;
    let log = server.log();
    assert!(is_logged(&log) && !serves(&log), "{release:?} does not refuse with {predicted:?}:\n{log}");
    Ok(run.exits(1))
}
