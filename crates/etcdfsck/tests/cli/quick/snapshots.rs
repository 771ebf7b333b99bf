//! Records the exit status and JSON of five commands on every case, so that any change to them shows in a diff.
//!
//! There is a file in `snapshots/` for each fixture, with a line for each run. The line of a damaged case has only the
//! fields that differ from those of the undamaged one. `12#ab34cd` is a list of 12 items with their digest.
//!
//! To accept a change, run this and read what `git diff --word-diff` shows:
//!
//!     INSTA_UPDATE=always cargo test --workspace --test cli quick::snapshots

use std::fmt::Write;
use std::panic::catch_unwind;
use std::path::Path;

use anyhow::ensure;
use etcdfsck_testkit::Result;
use rayon::prelude::*;

use super::cases::Case;
use super::projection::{self, Field, Projected, project};
use crate::etcdfsck_json;
use crate::run::Run;

/// What one run printed.
struct Outcome {
    command: &'static str,
    status: i32,
    json: Projected,
}

#[test]
fn output_is_as_recorded() -> Result<()> {
    let cases = Case::all()?;
    let mut changed = Vec::new();
    for cases in cases.chunk_by(|one, other| one.fixture == other.fixture) {
        let (fixture, lines) = (cases[0].fixture.as_str(), describe(cases)?);
        // One run shows the differences of all fixtures.
        if catch_unwind(|| assert_snapshot(fixture, &lines)).is_err() {
            changed.push(fixture);
        }
    }
    ensure!(changed.is_empty(), "the output for {} has changed", changed.join(", "));
    Ok(())
}

fn assert_snapshot(fixture: &str, lines: &str) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(fixture, lines);
    });
}

/// The snapshot of one fixture's cases.
fn describe(cases: &[Case]) -> Result<String> {
    let outcomes = cases.par_iter().map(run_commands).collect::<Result<Vec<_>>>()?;
    let undamaged = &outcomes[0];
    let mut lines = String::new();
    for (case, outcomes) in cases.iter().zip(&outcomes) {
        for (outcome, base) in outcomes.iter().zip(undamaged) {
            let json = if case.damage.is_some() { outcome.json.changes_from(&base.json) } else { outcome.json.text() };
            writeln!(lines, "{} {} exit={} {json}", case.variant, outcome.command, outcome.status)?;
        }
        lines.push('\n');
    }
    Ok(lines)
}

fn run_commands(case: &Case) -> Result<Vec<Outcome>> {
    let scene = case.make()?;
    let (dir, root) = (&scene.data_dir, scene.root());
    let old = scene.recorded.as_ref().map_or(dir, |fixture| &fixture.backup);
    Ok(vec![
        Outcome::of("check", &etcdfsck_json!("check", dir), projection::CHECK, root)?,
        Outcome::of("repair", &etcdfsck_json!("repair", dir), projection::PLAN, root)?,
        Outcome::of("solo", &etcdfsck_json!("member", "solo", dir), projection::PLAN, root)?,
        Outcome::of("keys", &etcdfsck_json!("keys", dir, "--values"), projection::KEYS, root)?,
        Outcome::of("diff", &etcdfsck_json!("diff", old, dir), projection::DIFF, root)?,
    ])
}

impl Outcome {
    fn of(command: &'static str, run: &Run, fields: &[Field], root: &Path) -> Result<Self> {
        if run.stdout.is_empty() {
            return Ok(Self { command, status: run.code, json: Projected::Null });
        }
        let mut stdout = run.stdout.clone();
        for spelling in [&root.canonicalize()?, root] {
            stdout = stdout.replace(&*spelling.to_string_lossy(), ".");
        }
        Ok(Self { command, status: run.code, json: project(&serde_json::from_str(&stdout)?, fields) })
    }
}
