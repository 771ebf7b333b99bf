//! Follows `next` as a script would.

use std::path::Path;

use anyhow::{Context, ensure};
use etcdfsck_testkit::Result;
use serde_json::Value;

use crate::run::{Run, command};

/// No advice takes more commands than this to reach its end.
const LONGEST_WALK: usize = 8;

/// The words after the program's name.
pub type Words = Vec<String>;

/// With `--format json`, in `root`.
pub fn run_in(root: &Path, words: &[String]) -> Run {
    Run::of(command().current_dir(root).args(words).args(["--format", "json"]))
}

/// The commands in `next`, without their format.
pub fn next_of(run: &Run) -> Result<Vec<Words>> {
    let commands: Vec<Words> = serde_json::from_value(run.json()["next"].take()).context("no `next`")?;
    let strip = |words: Words| {
        let inner =
            words.strip_prefix(&["etcdfsck".to_owned()])?.strip_suffix(&["--format", "json"].map(String::from))?;
        Some(inner.to_vec())
    };
    commands.into_iter().map(|words| strip(words).with_context(|| format!("an odd command in\n{run}"))).collect()
}

pub fn writes(words: &[String]) -> bool {
    words.iter().any(|word| word == "--apply")
}

/// Runs `first`, and then each `next`, until there is none. Gives the last run.
pub fn follow(root: &Path, first: &[String]) -> Result<Run> {
    let (mut words, mut since_the_last_write) = (first.to_vec(), Vec::new());
    for _ in 0..LONGEST_WALK {
        let run = run_in(root, &words);
        ensure!(run.code != 2, "advice does not run:\n{run}");
        ensure!(!since_the_last_write.contains(&words), "advice goes in a circle:\n{run}");
        since_the_last_write.push(words);
        if run.json()["applied"] == true {
            since_the_last_write.clear();
        }
        match next_of(&run)?.into_iter().next() {
            Some(next) => words = next,
            None => return Ok(run),
        }
    }
    anyhow::bail!("advice does not end, from {first:?}")
}

/// Whether a result tells a person what to do.
pub fn asks_for_a_person(run: &Run) -> bool {
    let has_steps = run.json()["safe_steps"].as_array().is_some_and(|steps| !steps.is_empty());
    let has_error = |finding: &Value| finding["severity"] == "error";
    let own = run.json()["findings"].as_array().cloned().unwrap_or_default();
    has_steps || run.findings().iter().chain(&own).any(has_error)
}

pub fn words(words: &[&str]) -> Words {
    words.iter().map(|word| (*word).to_owned()).collect()
}
