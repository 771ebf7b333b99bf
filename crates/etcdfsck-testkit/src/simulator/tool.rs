//! Runs the `etcdfsck` under test. The simulator knows it only by its exit status and its JSON.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::reading::{JsonKey, Reading};
use crate::process::PATIENCE;

#[derive(Clone, Debug)]
pub struct Tool(PathBuf);

/// What a Fix command says.
#[derive(Debug, Deserialize)]
pub struct Plan {
    pub applied: bool,
    pub refusal: Option<String>,
    pub reason: Option<String>,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Deserialize)]
pub struct Loss {
    pub kind: String,
    pub keys: Vec<JsonKey>,
    pub revisions: Vec<Revisions>,
    pub entries: Vec<Revisions>,
}

#[derive(Debug, Deserialize)]
pub struct Revisions {
    pub first: i64,
    pub last: i64,
}

struct Answer {
    is_success: bool,
    json: Vec<u8>,
}

impl Tool {
    pub fn new(binary: &Path) -> Result<Self> {
        Ok(Self(binary.canonicalize().with_context(|| binary.display().to_string())?))
    }

    /// `None` if `check` exits 0, and otherwise the codes of its errors.
    pub(super) fn check(&self, dir: &Path, sources: &[PathBuf]) -> Result<Option<String>> {
        let answer = self.run(&["check"], dir, sources)?;
        if answer.is_success {
            return Ok(None);
        }
        let report: serde_json::Value = serde_json::from_slice(&answer.json)?;
        let findings = report["targets"][0]["findings"].as_array().context("check has no findings")?;
        let errors = findings.iter().filter(|finding| finding["severity"] == "error");
        Ok(Some(errors.filter_map(|finding| finding["code"].as_str()).collect::<Vec<_>>().join(" ")))
    }

    /// Runs a Fix command with `--apply --no-undo`.
    pub(super) fn apply(&self, command: &[&str], dir: &Path, sources: &[PathBuf]) -> Result<Plan> {
        let answer = self.run(&[command, &["--apply", "--no-undo"]].concat(), dir, sources)?;
        let plan: Plan = serde_json::from_slice(&answer.json).context("the plan's JSON")?;
        ensure!(answer.is_success == plan.refusal.is_none(), "the exit status of {command:?} belies its plan");
        Ok(plan)
    }

    /// A fix in the course of a life, which has to work.
    pub(super) fn fix(&self, command: &[&str], dir: &Path) -> Result<()> {
        let plan = self.apply(&[command, &["--accept-loss"]].concat(), dir, &[])?;
        ensure!(plan.refusal.is_none(), "{command:?} is refused: {}", plan.reason.unwrap_or_default());
        Ok(())
    }

    pub(super) fn read(&self, dir: &Path) -> Result<Reading> {
        let keys = self.run(&["keys", "--values", "--api=v3"], dir, &[])?;
        Reading::parse(&keys.json, &self.run(&["inspect"], dir, &[])?.json).context("the JSON of keys or inspect")
    }

    /// Any exit status but 0 and 1 is an error, and so is a hang.
    fn run(&self, words: &[&str], dir: &Path, sources: &[PathBuf]) -> Result<Answer> {
        let mut command = Command::new("timeout");
        command.arg(PATIENCE.as_secs().to_string()).arg(&self.0).args(words).arg(dir).arg("--format=json");
        for source in sources {
            command.arg("--from").arg(source);
        }
        let output = command.stdin(Stdio::null()).output()?;
        if !matches!(output.status.code(), Some(0 | 1)) {
            let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
            let words_said: Vec<_> = said.split_whitespace().take(50).collect();
            bail!("{} ends with {}: {}", words[0], output.status, words_said.join(" "));
        }
        Ok(Answer { is_success: output.status.success(), json: output.stdout })
    }
}
