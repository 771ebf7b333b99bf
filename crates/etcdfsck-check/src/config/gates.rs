//! The flags that open or close one of the checks that etcd makes of its data at start.
//!
//! A diagnosis is for etcd's defaults. Each of these flags makes a release behave in one point like its neighbour, so the
//! neighbour's diagnosis says what happens instead.

use etcdfsck_model::Version;
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Setting};

use crate::catalogue::directory::{MEMBERSHIP_DIFFERS, V2_CONTENT, VERSION_TOO_OLD};
use crate::catalogue::{Concern, Remedy};
use crate::{Diagnosis, Finding, Findings, Options, Restart, Severity};

const SKIP_CHECK: &str = "write-only-skip-check";

pub(super) fn diagnose<'a>(config: &Config, files: &'a Files, options: &Options<'a>) -> Diagnosis<'a> {
    let mut diagnosis = Diagnosis::new(files, options);
    let as_release = |version| Diagnosis::new(files, &Options { version: Some(version), ..*options }).report;

    let mut findings = Findings::default();
    let mut is_opened = false;
    for finding in diagnosis.findings().iter() {
        match opening_flag(config, &diagnosis, finding) {
            Some(flag) => {
                is_opened = true;
                let finding = finding.clone().severity(Severity::Note).about(Concern::Setup);
                findings
                    .push(finding.remedied_by(Remedy::Nothing, format!("No action is needed while {flag} is set.")));
            }
            None => findings.push(finding.clone()),
        }
    }
    if is_opened {
        let report = &mut diagnosis.report;
        report.restart_message = None;
        if !findings.iter().any(is_blocker) {
            // The later checks were not reached. All three flags lead to what 3.5 does.
            let other = as_release(Version::newest_of(3, 5));
            if other.findings.has(&VERSION_TOO_OLD) && !diagnosis.version.has_v2_store() {
                // 3.6 has run on these files, so 3.5 stops at their version and tells nothing.
                report.restart = if findings.has_errors() { Restart::Unknown } else { Restart::Starts };
            } else {
                if !findings.has_errors() && other.restart != Restart::Starts {
                    findings.extend(other.findings.into_iter().filter(Finding::is_error));
                }
                (report.restart, report.restart_message) = (other.restart, other.restart_message);
            }
        }
        report.findings = Findings::default();
        report.add(findings);
    }

    if refuses_v2_content_early(config, diagnosis.version) {
        let other = as_release(Version::newest_of(3, 6));
        if let Some(finding) = other.findings.iter().find(|finding| is_v2_content_of_snapshot(finding)) {
            let advice = "Set v2-deprecation to not-yet, or run `etcdfsck repair --upgrade-to 3.6`.";
            diagnosis.report.add([finding.clone().remedied_by(Remedy::Operator, advice)]);
            (diagnosis.report.restart, diagnosis.report.restart_message) = (Restart::Refuses, None);
        }
    }
    diagnosis
}

/// Whether it stops this release in particular.
fn is_blocker(finding: &Finding) -> bool {
    finding.is_error()
        && (matches!(finding.concern(), Concern::Version | Concern::Fit) || finding.code == &MEMBERSHIP_DIFFERS)
}

/// The flag, if it is set, with which etcd starts in spite of `finding`.
fn opening_flag(config: &Config, diagnosis: &Diagnosis<'_>, finding: &Finding) -> Option<&'static str> {
    const NEXT_VERSION: &str = "next-cluster-version-compatible";
    let Diagnosis { member, version, .. } = diagnosis;
    if !finding.is_error() {
        return None;
    }
    if finding.code == &VERSION_TOO_OLD {
        let is_one_series_down =
            version.series() == (3, 4) && member.version.series() == (3, 5) && !version.predates_flag(NEXT_VERSION);
        return (is_one_series_down && config.is_on(NEXT_VERSION)).then_some(NEXT_VERSION);
    }
    if is_v2_content_of_snapshot(finding) {
        let is_skipped = config.known("v2-deprecation").is_some_and(|stage| stage.value == SKIP_CHECK);
        let can_skip = version.series() == (3, 6) && version.v2_deprecation_stages().contains(&SKIP_CHECK);
        return (is_skipped && can_skip).then_some("v2-deprecation");
    }
    // Where the backend lists others than raft does, more is wrong than their number.
    let listed = &member.backend.records.membership;
    let raft = &member.cluster.conf_state;
    let is_true = listed.learners().count() == raft.learners.len() && listed.voters().count() == raft.voters.len();
    let limit =
        config.known("max-learners").and_then(Setting::as_number).and_then(|limit| usize::try_from(limit).ok())?;
    (finding.code == &MEMBERSHIP_DIFFERS && is_true && (2..=limit).contains(&raft.learners.len()))
        .then_some("max-learners")
}

/// v2 requests after the snapshot have an index, and no flag lets those pass.
fn is_v2_content_of_snapshot(finding: &Finding) -> bool {
    finding.code == &V2_CONTENT && finding.is_error() && finding.evidence.raft_index.is_none()
}

/// 3.5 can be told to refuse what 3.6 will.
fn refuses_v2_content_early(config: &Config, version: Version) -> bool {
    let stage = config.known("v2-deprecation").map(|stage| stage.value.as_str());
    version.series() == (3, 5) && matches!(stage, Some("write-only" | "write-only-drop-data" | "gone"))
}
