//! Every finding code is raised by the binary, on an input made for it.
//!
//! Each file here has a table, `ROWS`. A new code needs a row in one of them: the code, and a function that makes the
//! input and runs a command on it with `--format json`.

mod backend;
mod cluster;
mod config;
mod directory;
pub mod inputs;
mod log;
mod migration;
mod store;
mod volume;

use std::collections::BTreeSet;
use std::fmt;

use anyhow::ensure;
use etcdfsck_testkit::{Result, for_each_case};
use serde_json::Value;

use crate::etcdfsck_json;
use crate::run::Run;

const TABLES: [&[Row]; 8] = [
    log::ROWS,
    backend::ROWS,
    directory::ROWS,
    cluster::ROWS,
    store::ROWS,
    migration::ROWS,
    volume::ROWS,
    config::ROWS,
];

struct Row {
    code: &'static str,
    run: fn() -> Result<Run>,
}

const fn row(code: &'static str, run: fn() -> Result<Run>) -> Row {
    Row { code, run }
}

impl fmt::Debug for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.code)
    }
}

/// The error of a row whose input this machine cannot make. The row has said so already, or has failed under CI.
#[derive(Debug)]
struct LeftOut;

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("left out")
    }
}

impl std::error::Error for LeftOut {}

fn rows() -> Vec<&'static Row> {
    TABLES.into_iter().flatten().collect()
}

#[test]
fn every_code_has_a_row() {
    let explained = etcdfsck_json!("explain").exits(0).json();
    let catalogue: BTreeSet<_> =
        explained["codes"].as_array().unwrap().iter().map(|entry| entry["code"].as_str().unwrap()).collect();
    let covered: BTreeSet<_> = rows().iter().map(|row| row.code).collect();

    let without_row: Vec<_> = catalogue.difference(&covered).collect();
    assert!(without_row.is_empty(), "no row in tests/cli/codes raises {without_row:?}");
    let unknown: Vec<_> = covered.difference(&catalogue).collect();
    assert!(unknown.is_empty(), "the catalogue does not have {unknown:?}");
}

#[test]
fn every_row_raises_its_code() -> Result<()> {
    for_each_case(&rows(), |row| {
        let run = match (row.run)() {
            Err(error) if error.is::<LeftOut>() => return Ok(()),
            outcome => outcome?,
        };
        ensure!(run.code != 2 && raises(&run, row.code), "it is not raised\n{run}");
        Ok(())
    })
}

fn raises(run: &Run, code: &str) -> bool {
    all_findings(run).iter().any(|finding| finding["code"] == code)
}

/// For the input that rows start from: what they raise must come from what they change.
#[track_caller]
fn assert_no_findings(run: &Run) {
    assert!(all_findings(run).is_empty(), "{run}");
}

fn all_findings(run: &Run) -> Vec<Value> {
    let mut findings = run.findings();
    // `audit` also has findings that are about no single target.
    if let Some(more) = run.json()["findings"].as_array() {
        findings.extend_from_slice(more);
    }
    findings
}
