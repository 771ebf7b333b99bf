use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{output, programs};

/// A minor release line of etcd that tests can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Series {
    V3_2,
    V3_3,
    V3_4,
    V3_5,
    V3_6,
    V3_7,
}

impl Series {
    pub const ALL: [Self; 6] = [Self::V3_2, Self::V3_3, Self::V3_4, Self::V3_5, Self::V3_6, Self::V3_7];

    pub fn name(self) -> &'static str {
        match self {
            Self::V3_2 => "3.2",
            Self::V3_3 => "3.3",
            Self::V3_4 => "3.4",
            Self::V3_5 => "3.5",
            Self::V3_6 => "3.6",
            Self::V3_7 => "3.7",
        }
    }

    /// Gets the servers of this series if need be. See [`programs::available`] for when they cannot be had.
    pub fn available(self) -> bool {
        programs::available(self.name())
    }

    pub fn all_available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|series| series.available())
    }

    pub fn program(self, name: &str) -> Result<PathBuf> {
        programs::path(self.name(), name)
    }

    /// The exact release that runs, such as `3.5.16`: what `--etcd-version` wants.
    pub fn release(self) -> Result<String> {
        let text = output(Command::new(self.program("etcd")?).arg("--version"))?;
        Ok(text.lines().next().and_then(|line| line.split(' ').next_back()).unwrap_or_default().to_owned())
    }

    /// This series' etcdctl, set to the v3 API.
    pub fn etcdctl(self) -> Result<Command> {
        let mut command = Command::new(self.program("etcdctl")?);
        command.env_clear();
        if self < Self::V3_4 {
            command.env("ETCDCTL_API", "3");
        }
        Ok(command)
    }

    /// The program that has `snapshot status` and `snapshot restore`: etcdutl, or etcdctl before 3.5.
    pub fn etcdutl(self) -> Result<Command> {
        if self < Self::V3_5 { self.etcdctl() } else { Ok(Command::new(self.program("etcdutl")?)) }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
