//! What `check` says of the original, held against what it says of the copy.

use std::path::PathBuf;

use etcdfsck_check::catalogue::Code;
use etcdfsck_check::{Evidence, Finding, Key, Report, Restart, Severity};
use schemars::JsonSchema;
use serde::Serialize;

use crate::text::Filter;

/// One way in which the bundle does not show the damage of the original.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Difference {
    /// What differs.
    pub kind: DifferenceKind,
    /// The finding, unless the difference is in the verdict.
    pub code: Option<&'static Code>,
    /// Its severity.
    pub severity: Option<Severity>,
    /// In one sentence, without its full stop.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DifferenceKind {
    /// Only the original has the finding.
    Lost,
    /// Only the bundle has it.
    Added,
    /// What etcd would do.
    Verdict,
    /// Data that is not in the bundle.
    LeftOut,
}

impl Difference {
    pub(crate) fn new(kind: DifferenceKind, message: impl Into<String>) -> Self {
        Self { kind, code: None, severity: None, message: message.into() }
    }
}

/// The errors and warnings that only one of the two has, once for each code, and their verdicts.
pub(crate) fn differences(original: &Report, copy: &Report) -> Vec<Difference> {
    let mut differences: Vec<Difference> = Vec::new();
    for (kind, own, other, place) in
        [(DifferenceKind::Lost, original, copy, "original"), (DifferenceKind::Added, copy, original, "bundle")]
    {
        for finding in own.findings.iter().filter(|finding| finding.severity > Severity::Note) {
            let is_told = differences.iter().any(|told| (told.kind, told.code) == (kind, Some(finding.code)));
            if !is_told && !other.findings.iter().any(|twin| is_same(finding, twin)) {
                let Code { name, title, .. } = finding.code;
                let message = format!("Only the {place} has {}[{name}]: {title}", finding.severity.name());
                differences.push(Difference {
                    kind,
                    code: Some(finding.code),
                    severity: Some(finding.severity),
                    message,
                });
            }
        }
    }
    if original.restart != copy.restart {
        let message =
            format!("etcd {} on the original, and {} on the bundle", verb(original.restart), verb(copy.restart));
        differences.push(Difference::new(DifferenceKind::Verdict, message));
    }
    differences
}

fn verb(restart: Restart) -> &'static str {
    match restart {
        Restart::Starts => "starts",
        Restart::WrongData => "serves wrong data",
        Restart::Refuses => "does not start",
        Restart::Unknown => "may or may not start",
    }
}

fn is_same(left: &Finding, right: &Finding) -> bool {
    let place = |finding: &Finding| {
        let Evidence { raft_index, revision, last_revision, page, .. } = finding.evidence;
        (finding.code, finding.severity, finding.offset, raft_index, revision, last_revision, page)
    };
    place(left) == place(right)
}

/// The report on the original, fit to be shared.
///
/// A message quotes what it takes for a key, which in a damaged file may be a piece of a value. So each finding has the
/// words of its twin in the copy, or else goes through the filter.
pub(crate) fn shareable(original: &Report, copy: Option<&Report>, path: PathBuf, filter: &Filter<'_>) -> Report {
    let mut twins: Vec<&Finding> = copy.iter().flat_map(|copy| copy.findings.iter()).collect();
    let findings = original.findings.iter().map(|finding| {
        let shared = match twins.iter().position(|twin| is_same(finding, twin)) {
            Some(position) => twins.remove(position).clone(),
            None => filtered(finding, filter),
        };
        // The fitted step names the real directory.
        Finding { repeats: finding.repeats, ..shared }.next_step(finding.code.next_step)
    });
    let mut report = Report { path, findings: findings.collect(), next: Vec::new(), ..original.clone() };
    report.restart_message = original.restart_message.as_deref().map(|message| filter.sentence(message));
    if let Some(member) = &mut report.member {
        member.name = member.name.as_deref().map(|name| filter.host(name));
    }
    report
}

fn filtered(finding: &Finding, filter: &Filter<'_>) -> Finding {
    let sentence = |text: &String| filter.sentence(text);
    let evidence = &finding.evidence;
    Finding {
        file: finding.file.as_ref().map(|file| filter.path(&file.to_string_lossy()).into()),
        message: sentence(&finding.message),
        details: finding.details.iter().map(sentence).collect(),
        evidence: Evidence {
            expected: evidence.expected.as_ref().map(sentence),
            found: evidence.found.as_ref().map(sentence),
            keys: evidence.keys.iter().filter_map(|key| Some(Key(filter.names.key(&key.0)?.to_vec()))).collect(),
            ..*evidence
        },
        ..finding.clone()
    }
}
