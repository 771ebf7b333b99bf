//! Runs the binary: `etcdfsck!("check", dir).exits(0).stdout`, or `etcdfsck_json!("check", dir).exits(1).target()`.

use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::contract::schema;

/// Runs the binary with arguments of any mix of string and path types.
#[macro_export]
macro_rules! etcdfsck {
    ($($argument:expr),* $(,)?) => {
        $crate::run::Run::of($crate::run::command()$(.arg(&$argument))*)
    };
}

/// As `etcdfsck!`, with `--format json`.
#[macro_export]
macro_rules! etcdfsck_json {
    ($($argument:expr),+ $(,)?) => {
        $crate::etcdfsck!($($argument),+, "--format", "json")
    };
}

/// The binary, with none of the caller's environment but the place for temporary files.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_etcdfsck"));
    command.env_clear().env("TMPDIR", std::env::temp_dir()).stdin(Stdio::null());
    command
}

/// The bytes of `{"key": …}` or `{"key_base64": …}`.
pub fn key_of(object: &Value) -> Vec<u8> {
    let decoded = || BASE64_STANDARD.decode(object["key_base64"].as_str()?).ok();
    object["key"].as_str().map(Vec::from).or_else(decoded).unwrap_or_default()
}

/// A finished run. `Display` shows all of it, for the message of an assertion.
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
    command: String,
}

impl Run {
    /// Fails the test if the binary panics or is killed, or prints JSON that `schema/` does not describe.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the binary runs");
        let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
        let run = Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stdout_bytes: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            command: format!("etcdfsck {}", arguments.join(" ")),
        };
        assert!((0..=2).contains(&run.code), "crashed with {}\n{run}", output.status);
        let faults = schema::faults(&Vec::from_iter(arguments.iter().map(AsRef::as_ref)), run.code, &run.stdout);
        assert!(faults.is_empty(), "{}\n{run}", faults.join("\n"));
        run
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code}\n{self}");
        self
    }

    /// Asserts that `text` is in standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(json) = serde_json::from_str::<Value>(&self.stdout) else { panic!("expected JSON\n{self}") };
        assert!(json["schema"] == 1, "expected schema 1\n{self}");
        json
    }

    /// The first of `targets`.
    #[track_caller]
    pub fn target(&self) -> Value {
        self.json()["targets"][0].take()
    }

    /// The findings of all targets.
    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        let list = |field: &Value| field.as_array().cloned().unwrap_or_default();
        list(&self.json()["targets"]).iter().flat_map(|target| list(&target["findings"])).collect()
    }

    /// The codes of the findings that have this severity: `error`, `warning` or `note`.
    #[track_caller]
    pub fn codes(&self, severity: &str) -> Vec<String> {
        let findings = self.findings().into_iter().filter(|finding| finding["severity"] == severity);
        findings.map(|finding| finding["code"].as_str().unwrap_or_default().to_owned()).collect()
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "$ {}\n{}{}[exit status {}]", self.command, self.stdout, self.stderr, self.code)
    }
}
