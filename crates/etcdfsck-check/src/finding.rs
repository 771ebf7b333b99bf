//! One thing that a check noticed.

use std::path::PathBuf;

use base64::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::catalogue::{Code, Concern, Remedy, kubernetes};
use crate::json::{lossy_path, named};

/// How many findings of one code are kept for a target; the rest are counted.
const KEPT_PER_CODE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "common.severity", extend("closed" = ["error", "warning", "note"]))]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "common.finding")]
pub struct Finding {
    /// What kind of finding it is.
    #[serde(deserialize_with = "known_code")]
    pub code: &'static Code,
    /// The severity. It can differ from the usual severity of the code.
    pub severity: Severity,
    /// The file. The path is relative to the target if the file is inside the target.
    #[serde(serialize_with = "lossy_path")]
    pub file: Option<PathBuf>,
    /// The byte offset in that file.
    pub offset: Option<u64>,
    /// The line number, for a configuration file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// One sentence without its full stop. Never holds a stored value.
    pub message: String,
    /// Further sentences: what is at stake, what not to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The facts, for scripts.
    pub evidence: Evidence,
    /// What to do.
    pub next_step: String,
    /// How many further findings of this code were merged into this one.
    pub repeats: u64,
    /// Where they are not those of its code.
    #[serde(skip)]
    pub concern: Option<Concern>,
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

/// The facts of a finding, for scripts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "common.evidence")]
pub struct Evidence {
    /// The index of the WAL entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raft_index: Option<u64>,
    /// The revision, or the first of a range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// The last revision of that range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_revision: Option<i64>,
    /// The page of the db.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u64>,
    /// What should be there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// What is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<String>,
    /// The keys concerned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
}

/// An etcd key in JSON: `{"key": …}`, or `{"key_base64": …}` when it is not UTF-8. Can be flattened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(rename = "common.key", with = "named::Key")]
pub struct Key(pub Vec<u8>);

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        named::Key(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Form {
            Key(String),
            KeyBase64(String),
        }
        match Form::deserialize(deserializer)? {
            Form::Key(key) => Ok(Self(key.into_bytes())),
            Form::KeyBase64(key) => {
                base64::prelude::BASE64_STANDARD.decode(key).map(Self).map_err(serde::de::Error::custom)
            }
        }
    }
}

impl Finding {
    pub fn new(code: &'static Code, message: impl Into<String>) -> Self {
        Self {
            code,
            severity: code.severity,
            file: None,
            offset: None,
            line: None,
            message: message.into(),
            details: Vec::new(),
            evidence: Evidence::default(),
            next_step: code.next_step.to_owned(),
            repeats: 0,
            concern: None,
            remedy: None,
        }
    }

    pub fn concern(&self) -> Concern {
        self.concern.unwrap_or(self.code.concern)
    }

    pub fn remedy(&self) -> Remedy {
        self.remedy.unwrap_or(self.code.remedy)
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Whether stored data is wrong or missing.
    pub fn is_damage(&self) -> bool {
        self.is_error() && self.concern().is_damage()
    }

    /// Whether it is an error for the API server, and none for etcd.
    pub fn is_unreadable_object(&self) -> bool {
        self.is_error() && [&kubernetes::OBJECT_UNREADABLE, &kubernetes::OBJECT_UNDECODABLE].contains(&self.code)
    }

    pub fn about(self, concern: Concern) -> Self {
        Self { concern: Some(concern), ..self }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn in_file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    pub fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }

    pub fn line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn detail(mut self, sentence: impl Into<String>) -> Self {
        self.details.push(sentence.into());
        self
    }

    /// Replaces the catalogue's general advice with something for a person to do.
    pub fn next_step(self, step: impl Into<String>) -> Self {
        self.remedied_by(Remedy::Operator, step)
    }

    pub fn remedied_by(self, remedy: Remedy, step: impl Into<String>) -> Self {
        Self { remedy: Some(remedy), next_step: step.into(), ..self }
    }

    pub fn raft_index(mut self, index: u64) -> Self {
        self.evidence.raft_index = Some(index);
        self
    }

    pub fn revision(mut self, revision: i64) -> Self {
        self.evidence.revision = Some(revision);
        self
    }

    pub fn revisions(mut self, first: i64, last: i64) -> Self {
        self.evidence.last_revision = Some(last);
        self.revision(first)
    }

    pub fn page(mut self, page: u64) -> Self {
        self.evidence.page = Some(page);
        self
    }

    pub fn key(mut self, key: &[u8]) -> Self {
        self.evidence.keys.push(Key(key.to_vec()));
        self
    }

    pub fn expected(mut self, expected: impl ToString, found: impl ToString) -> Self {
        self.evidence.expected = Some(expected.to_string());
        self.evidence.found = Some(found.to_string());
        self
    }
}

/// A target's findings, worst first. Repeats are folded as they arrive, so damage cannot exhaust memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn push(&mut self, finding: Finding) {
        let is_like = |other: &Finding| other.code == finding.code && other.severity == finding.severity;
        let alike = self.0.iter().filter(|other| is_like(other)).count();
        match self.0.iter_mut().rfind(|other| is_like(other)) {
            Some(last) if alike >= KEPT_PER_CODE => last.repeats += 1 + finding.repeats,
            _ => self.0.insert(self.0.partition_point(|other| other.severity >= finding.severity), finding),
        }
    }

    pub fn worst(&self) -> Option<Severity> {
        self.0.first().map(|finding| finding.severity)
    }

    pub fn has_errors(&self) -> bool {
        self.worst() == Some(Severity::Error)
    }

    pub fn has(&self, code: &Code) -> bool {
        self.0.iter().any(|finding| finding.code == code)
    }
}

impl std::ops::Deref for Findings {
    type Target = [Finding];

    fn deref(&self) -> &[Finding] {
        &self.0
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.push(finding));
    }
}

impl FromIterator<Finding> for Findings {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        let mut all = Self::default();
        all.extend(findings);
        all
    }
}

impl IntoIterator for Findings {
    type Item = Finding;
    type IntoIter = std::vec::IntoIter<Finding>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn known_code<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Code, D::Error> {
    crate::catalogue::find(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("unknown code"))
}
