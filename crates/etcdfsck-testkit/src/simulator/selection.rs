//! Which lives and cases a campaign runs.

use anyhow::{Context, Result, ensure};

use super::case::{Case, CaseName};
use super::life::{Life, LifeName};

/// If so many seeds give no case, a word is misspelt or the words exclude each other.
const SEEDS_WITHOUT_A_MATCH: u64 = 2000;

#[derive(Debug, Default)]
pub struct Selection {
    pub lives: Vec<LifeName>,
    /// If there are any, only these run.
    pub named_cases: Vec<CaseName>,
    /// Faults and sources that every case has to have.
    pub words: Vec<String>,
    pub count: usize,
    /// Each life's cases count up from this.
    pub first_seed: u64,
}

impl Selection {
    /// Sorts out names of series, lives, cases, faults and sources. Without any of the first three, all series run.
    pub fn of(names: &[String], lives_per_series: u64) -> Self {
        let mut selection = Self::default();
        let mut whole_series = Vec::new();
        for name in names {
            if let Ok(case) = name.parse::<CaseName>() {
                selection.add_life(case.life);
                selection.named_cases.push(case);
            } else if let Ok(life) = name.parse() {
                selection.add_life(life);
            } else if let Some(series) = LifeName::SERIES.into_iter().find(|series| series.name() == name) {
                whole_series.push(series);
            } else {
                selection.words.push(name.clone());
            }
        }
        if selection.lives.is_empty() && whole_series.is_empty() {
            whole_series.extend(LifeName::SERIES);
        }
        for number in 0..lives_per_series {
            for &series in &whole_series {
                selection.add_life(LifeName { series, number });
            }
        }
        selection
    }

    fn add_life(&mut self, life: LifeName) {
        if !self.lives.contains(&life) {
            self.lives.push(life);
        }
    }

    /// Takes the lives in turn, a seed at a time.
    pub(super) fn cases<'a>(&self, lives: &'a [Life]) -> Result<Vec<Case<'a>>> {
        let mut cases = Vec::new();
        for name in &self.named_cases {
            let life = lives.iter().find(|life| life.name == name.life).context("the case is of another life")?;
            cases.push(Case::new(life, name.seed));
        }
        if !cases.is_empty() {
            return Ok(cases);
        }
        let mut seed = self.first_seed;
        while cases.len() < self.count {
            for life in lives {
                let case = Case::new(life, seed);
                if self.words.iter().all(|word| case.matches(word)) {
                    cases.push(case);
                }
            }
            seed += 1;
            ensure!(!cases.is_empty() || seed - self.first_seed < SEEDS_WITHOUT_A_MATCH, "no case is {:?}", self.words);
        }
        cases.truncate(self.count);
        Ok(cases)
    }
}
