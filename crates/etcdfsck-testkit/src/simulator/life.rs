//! A recorded life as it lies on disk: `life.json`, `moment-N/member-M` and `copies/NAME`.

use std::collections::HashMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::history::{Change, History, Step};
use super::value::Value;
use crate::Series;

const NOTES: &str = "life.json";

/// Such as `3.5-7`. It seeds all that the life does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifeName {
    pub series: Series,
    pub number: u64,
}

impl LifeName {
    pub const SERIES: [Series; 4] = [Series::V3_4, Series::V3_5, Series::V3_6, Series::V3_7];
}

impl fmt::Display for LifeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.series, self.number)
    }
}

impl FromStr for LifeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (series, number) = text.split_once('-').context("a life is named like 3.5-7")?;
        let series = Self::SERIES.into_iter().find(|known| known.name() == series);
        Ok(Self { series: series.context("lives are of etcd 3.4 to 3.7")?, number: number.parse()? })
    }
}

/// How a backup or an old directory relates to the life's last history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kinship {
    /// From after the last break, before the first moment.
    Earlier,
    /// From among the moments.
    Recent,
    /// Of this history, from before a restore, a bump or a shrink.
    BeforeBreak,
    /// Of the writes that a restore threw away.
    Abandoned,
    /// Of another life under the same member and cluster IDs.
    Twin,
    /// Of another life under other IDs.
    Stranger,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedCopy {
    pub name: String,
    pub kinship: Kinship,
    /// How many steps its history had.
    pub steps: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// The life in a line, for people.
    pub script: String,
    /// One for each member.
    pub peer_ports: Vec<u16>,
    pub steps: Vec<Step>,
    /// How many steps were acknowledged at each frozen moment.
    pub moments: Vec<usize>,
    pub copies: Vec<SavedCopy>,
    /// The values that other histories have put, with their revisions.
    pub alien_values: HashMap<Value, i64>,
}

impl Notes {
    pub fn save(&self, life_dir: &Path) -> Result<()> {
        Ok(fs::write(life_dir.join(NOTES), serde_json::to_vec(self)?)?)
    }
}

#[derive(Debug)]
pub struct Life {
    pub name: LifeName,
    pub(super) dir: PathBuf,
    /// Its steps have moved into `history`.
    pub(super) notes: Notes,
    pub(super) history: History,
}

impl Life {
    pub fn load(lives: &Path, name: LifeName) -> Result<Self> {
        let dir = lives.join(name.to_string());
        let text = fs::read(dir.join(NOTES)).with_context(|| format!("no life in {}", dir.display()))?;
        let mut notes: Notes = serde_json::from_slice(&text)?;
        let history = History::of(std::mem::take(&mut notes.steps));
        Ok(Self { name, dir, notes, history })
    }

    pub fn describe(&self) -> &str {
        &self.notes.script
    }

    /// Every value that was put, one after the other. They are text.
    pub fn values(&self) -> String {
        let mut values = Vec::new();
        for change in self.history.steps.iter().flat_map(|step| &step.changes) {
            if let Change::Put { value, .. } = change {
                values.extend(value.bytes());
            }
        }
        String::from_utf8_lossy(&values).into_owned()
    }

    pub fn members(&self) -> usize {
        self.notes.peer_ports.len()
    }

    pub(super) fn frozen(&self, moment: usize, member: usize) -> PathBuf {
        frozen_dir(&self.dir, moment, member)
    }
}

pub fn frozen_dir(life_dir: &Path, moment: usize, member: usize) -> PathBuf {
    life_dir.join(format!("moment-{moment:02}/member-{member}"))
}

pub fn copy_path(life_dir: &Path, name: &str) -> PathBuf {
    life_dir.join("copies").join(name)
}
