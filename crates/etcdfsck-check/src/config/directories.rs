//! The directories that a configuration names, and whether etcd would find its data in them.

use std::path::{Path, PathBuf};

use etcdfsck_source::config::{Config, Doubt, Located, Setting};

use super::about;
use crate::Finding;
use crate::catalogue::config::{DATA_DIR, WAL_DIR};

#[derive(Default)]
pub struct Directories {
    /// `None` if etcd would find no member; a finding then says why.
    pub data: Option<PathBuf>,
    pub wal: Option<PathBuf>,
    pub findings: Vec<Finding>,
    /// The data directory has no member but would keep one, and no log is left of an earlier one.
    pub may_be_first_start: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{problem}; name the directory too, as {instead}")]
pub struct Unlocated {
    problem: String,
    instead: &'static str,
}

impl Unlocated {
    /// `setting` is the one that decides the directory, if there is one.
    fn new(flag: &str, written: &str, setting: Option<&Setting>, instead: &'static str) -> Self {
        let problem = match setting {
            Some(Setting { origin, doubt: Some(Doubt::Condition), .. }) => {
                format!("{origin}: {flag} depends on a condition, or on something that cannot be read")
            }
            Some(Setting { origin, .. }) => format!("{origin}: cannot tell where {written} is on this machine"),
            None => format!("cannot tell which {flag} etcd gets"),
        };
        Self { problem, instead }
    }
}

/// Looks up the directories that the user has not named.
pub fn directories(config: &Config, data: Option<&Path>, wal: Option<&Path>) -> Result<Directories, Unlocated> {
    let mut found =
        Directories { data: data.map(Path::to_owned), wal: wal.map(Path::to_owned), ..Directories::default() };
    if found.data.is_none() {
        found.find_data(config)?;
    }
    if found.wal.is_none() {
        found.find_wal(config)?;
    }
    found.may_be_first_start &= !found.wal.as_deref().is_some_and(holds_log);
    Ok(found)
}

impl Directories {
    fn find_data(&mut self, config: &Config) -> Result<(), Unlocated> {
        let written = config.data_dir_as_written();
        let deciding = config.data_dir_setting();
        let is_known = config.knows_data_dir();
        let finding = |message| about(config, "data-dir", &DATA_DIR, message);
        match config.locate(&written) {
            Located::Container if is_known => self.findings.push(
                finding(format!("The data directory {written} is not on a volume, so each start begins without data"))
                    .next_step("Mount the host's data directory there."),
            ),
            Located::Host(dir) if is_known && may_hold_data(&dir) => self.data = Some(dir),
            Located::Host(dir) if is_known => {
                let state = if dir.exists() { "holds no member" } else { "does not exist" };
                let mut finding = finding(format!("The data directory {} {state}", dir.display()))
                    .detail("etcd would start without any data.");
                if let Some(other) = member_near(&dir) {
                    finding = finding.detail(format!("There is a member in {}.", other.display()));
                }
                self.findings.push(finding);
                self.may_be_first_start = true;
            }
            _ => return Err(Unlocated::new("data-dir", &written, deciding, "`check DIR --config FILE`")),
        }
        Ok(())
    }

    fn find_wal(&mut self, config: &Config) -> Result<(), Unlocated> {
        let Some(setting) = config.get("wal-dir") else { return Ok(()) };
        let written = setting.value.clone();
        let problem = match config.locate(&written) {
            Located::Container if setting.is_known() => {
                Some(format!("The WAL directory {written} is not on a volume, so each start begins a new WAL"))
            }
            Located::Host(dir) if setting.is_known() => {
                let dir = self.wal.insert(dir);
                (!holds_log(dir)).then(|| format!("The WAL directory {} holds no WAL", dir.display()))
            }
            _ => return Err(Unlocated::new("wal-dir", &written, Some(setting), "--wal-dir")),
        };
        // Where there is no member at all, that has been said.
        if let (Some(problem), Some(data)) = (problem, &self.data) {
            let finding = about(config, "wal-dir", &WAL_DIR, problem);
            let usual = data.join("member/wal");
            self.findings.push(if holds_log(&usual) {
                finding.detail(format!("There is a WAL in {}.", usual.display()))
            } else {
                finding
            });
        }
        Ok(())
    }
}

/// Also if it cannot be looked into: opening it then gives the reason.
fn may_hold_data(dir: &Path) -> bool {
    holds_member(dir) || dir.join("proxy").is_dir() || dir.join("member").try_exists().is_err()
}

pub(super) fn holds_member(dir: &Path) -> bool {
    dir.join("member").is_dir()
}

pub(super) fn holds_log(dir: &Path) -> bool {
    entries(dir).any(|path| path.extension().is_some_and(|extension| extension == "wal"))
}

/// The directory that was probably meant: the parent, a child, or a sibling that is named as etcd names them.
fn member_near(dir: &Path) -> Option<PathBuf> {
    let parent = dir.parent().unwrap_or(dir);
    let siblings =
        entries(parent).filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("etcd")));
    [parent.to_owned()].into_iter().chain(entries(dir)).chain(siblings).filter(|path| holds_member(path)).min()
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
