//! One outage of one life: the moment, the faults and the source, all chosen from the case's name.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use fastrand::Rng;

use super::faults::{Fault, Outage};
use super::life::{Kinship, Life, LifeName, SavedCopy, copy_path};
use super::rng_for;
use crate::files;

/// Such as `3.5-7/123`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaseName {
    pub life: LifeName,
    pub seed: u64,
}

impl fmt::Display for CaseName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.life, self.seed)
    }
}

impl FromStr for CaseName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (life, seed) = text.split_once('/').context("a case is named like 3.5-7/123")?;
        Ok(Self { life: life.parse()?, seed: seed.parse()? })
    }
}

/// What is offered with `--from`.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    None,
    /// The two other members, at the same moment.
    Peers,
    Copy(&'a SavedCopy),
}

impl Source<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no-source",
            Self::Peers => "peers",
            Self::Copy(copy) => match copy.kinship {
                Kinship::Earlier => "earlier",
                Kinship::Recent => "recent",
                Kinship::BeforeBreak => "before-break",
                Kinship::Abandoned => "abandoned",
                Kinship::Twin => "twin",
                Kinship::Stranger => "stranger",
            },
        }
    }

    /// Whether there is nothing to object to in it.
    pub fn is_right(self) -> bool {
        match self {
            Self::None | Self::Peers => true,
            Self::Copy(copy) => matches!(copy.kinship, Kinship::Earlier | Kinship::Recent),
        }
    }

    pub fn is_of_this_history(self) -> bool {
        self.is_right() || matches!(self, Self::Copy(copy) if copy.kinship == Kinship::BeforeBreak)
    }
}

#[derive(Debug)]
pub struct Case<'a> {
    pub name: CaseName,
    pub(super) life: &'a Life,
    pub(super) member: usize,
    pub(super) moment: usize,
    pub(super) faults: Vec<Fault>,
    pub(super) source: Source<'a>,
    /// The oldest moment whose blocks can turn up.
    first_moment: usize,
    damage_seed: u64,
}

/// A case written out.
#[derive(Debug)]
pub struct Scene {
    pub data_dir: PathBuf,
    pub sources: Vec<PathBuf>,
}

impl<'a> Case<'a> {
    pub fn new(life: &'a Life, seed: u64) -> Self {
        let name = CaseName { life: life.name, seed };
        let mut rng = rng_for(&name.to_string());
        let moment = rng.usize(1..life.notes.moments.len());
        Self {
            name,
            life,
            moment,
            member: rng.usize(0..life.members()),
            first_moment: moment.saturating_sub(rng.usize(1..=6)),
            faults: choose_faults(&mut rng),
            source: choose_source(life, moment, &mut rng),
            damage_seed: rng.u64(..),
        }
    }

    /// Writes the damaged directory and copies of its sources into `dir`.
    pub fn write(&self, dir: &Path) -> Result<Scene> {
        // Each has a parent of its own, so that the tool does not come upon a source that was not offered.
        let mut scene = Scene { data_dir: dir.join("host/data"), sources: Vec::new() };
        let last = self.frozen();
        files::sparse_copy(&last, &scene.data_dir)?;
        let earlier: Vec<_> = (self.first_moment..self.moment).map(|at| self.life.frozen(at, self.member)).collect();
        let rng = Rng::with_seed(self.damage_seed);
        let mut outage = Outage { dir: &scene.data_dir, last: &last, earlier: &earlier, rng };
        for &fault in &self.faults {
            outage.suffer(fault)?;
        }

        let originals = match self.source {
            Source::None => Vec::new(),
            Source::Peers => self.peers().map(|peer| self.life.frozen(self.moment, peer)).collect(),
            Source::Copy(copy) => vec![copy_path(&self.life.dir, &copy.name)],
        };
        fs::create_dir_all(dir.join("sources"))?;
        for original in originals {
            let source = dir.join("sources").join(original.file_name().context("a source has no name")?);
            files::sparse_copy(&original, &source)?;
            scene.sources.push(source);
        }
        Ok(scene)
    }

    /// Whether `word` is the name of its row in the report, of one of its faults or of its source.
    pub(super) fn matches(&self, word: &str) -> bool {
        word == self.kind() || word == self.source.name() || self.faults.iter().any(|fault| fault.name() == word)
    }

    /// Its row in the report.
    pub(super) fn kind(&self) -> &'static str {
        match self.faults[..] {
            [fault] => fault.name(),
            _ => "two-faults",
        }
    }

    pub(super) fn has_harmed_log(&self) -> bool {
        self.faults
            .iter()
            .any(|fault| matches!(fault, Fault::LostWrites | Fault::CopiedRunning | Fault::ZeroedLogBlock))
    }

    pub(super) fn has_harmed_backend(&self) -> bool {
        self.faults.iter().any(|fault| !matches!(fault, Fault::Killed | Fault::ZeroedLogBlock))
    }

    /// Whether there is nothing at all to complain of.
    pub(super) fn is_harmless(&self) -> bool {
        self.faults == [Fault::Killed] && self.source.is_right()
    }

    /// The member before the damage.
    pub fn frozen(&self) -> PathBuf {
        self.life.frozen(self.moment, self.member)
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.life.members()).filter(|&member| member != self.member)
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: Vec<_> = self.faults.iter().map(|fault| fault.name()).collect();
        write!(formatter, "{} {} {}", self.name, faults.join("+"), self.source.name())?;
        if self.life.members() > 1 {
            formatter.write_str(" (one of three)")?;
        }
        Ok(())
    }
}

fn choose_faults(rng: &mut Rng) -> Vec<Fault> {
    let timing = Fault::OF_TIMING[rng.usize(0..Fault::OF_TIMING.len())];
    let [media, more_media] = [(); 2].map(|()| Fault::OF_MEDIA[rng.usize(0..Fault::OF_MEDIA.len())]);
    match rng.u8(0..100) {
        0..8 => vec![Fault::Killed],
        8..48 => vec![timing],
        48..82 => vec![media],
        82..86 => vec![Fault::ZeroedLogBlock],
        86..95 => vec![timing, media],
        _ => vec![media, more_media],
    }
}

fn choose_source<'a>(life: &'a Life, moment: usize, rng: &mut Rng) -> Source<'a> {
    if life.members() > 1 && rng.bool() {
        return Source::Peers;
    }
    let wanted: &[Kinship] = match rng.u8(0..100) {
        0..32 => &[],
        32..52 => &[Kinship::Earlier],
        52..66 => &[Kinship::Recent],
        66..86 => &[Kinship::BeforeBreak, Kinship::Abandoned],
        86..96 => &[Kinship::Twin],
        _ => &[Kinship::Stranger],
    };
    let mut fitting = Vec::new();
    for copy in &life.notes.copies {
        let is_yet_to_come = copy.kinship == Kinship::Recent && copy.steps > life.notes.moments[moment];
        if wanted.contains(&copy.kinship) && !is_yet_to_come {
            fitting.push(copy);
        }
    }
    rng.choice(fitting).map_or(Source::None, Source::Copy)
}
