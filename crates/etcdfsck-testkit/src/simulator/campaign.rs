//! Many cases on many lives, in parallel.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::ThreadPoolBuilder;
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use super::case::Case;
use super::life::{Life, LifeName};
use super::record::record;
use super::report::{Report, failure_line};
use super::rng_for;
use super::selection::Selection;
use super::tool::Tool;
use super::trial::try_case;

#[derive(Debug)]
pub struct Campaign {
    pub tool: Tool,
    /// Where lives are kept. Those that are missing are recorded.
    pub lives_dir: PathBuf,
    pub selection: Selection,
    /// Real etcd boots on about one case in so many; 0 for none.
    pub boot_every: u64,
    pub jobs: usize,
}

impl Campaign {
    /// `on_failure` gets the line of each failing case as soon as it is known.
    pub fn run(&self, on_failure: impl Fn(&str) + Sync) -> Result<Report> {
        fs::create_dir_all(&self.lives_dir)?;
        let pool = ThreadPoolBuilder::new().num_threads(self.jobs).build()?;
        let names = self.selection.lives.par_iter().with_max_len(1);
        let lives: Vec<_> = pool.install(|| names.map(|&name| self.life(name)).collect::<Result<_>>())?;
        let cases = self.selection.cases(&lives)?;

        let try_one = |case: &Case<'_>| {
            let wants_boot =
                self.boot_every > 0 && rng_for(&format!("boot {}", case.name)).u64(0..self.boot_every) == 0;
            let outcome = try_case(case, &self.tool, wants_boot).with_context(|| case.to_string())?;
            if let Some(line) = failure_line(case, &outcome) {
                on_failure(&line);
            }
            Ok(outcome)
        };
        let outcomes: Vec<_> = pool.install(|| cases.par_iter().with_max_len(1).map(try_one).collect::<Result<_>>())?;
        let mut report = Report::default();
        for (case, outcome) in cases.iter().zip(&outcomes) {
            report.add(case, outcome);
        }
        Ok(report)
    }

    fn life(&self, name: LifeName) -> Result<Life> {
        if !self.lives_dir.join(name.to_string()).exists() {
            // On a loaded machine an election can cut a request short, and nobody knows whether it was applied.
            let attempt = || record(name, &self.lives_dir, &self.tool);
            attempt().or_else(|_| attempt()).with_context(|| format!("recording {name}"))?;
        }
        Life::load(&self.lives_dir, name)
    }
}
