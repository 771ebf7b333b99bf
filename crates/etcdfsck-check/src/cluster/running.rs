//! `check --cluster`: the running members of one cluster, each held against the others.

use std::collections::BTreeSet;
use std::path::Path;

use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::Member;
use etcdfsck_source::{Files, Kind};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::compare::{compare, is_outrun};
use crate::catalogue::backend::ALARM_ACTIVE;
use crate::catalogue::{Remedy, Tool, cluster as codes};
use crate::words::{quote, size};
use crate::{Command, Coverage, Diagnosis, Finding, Findings, Hex, MemberSummary, Report, Restart, Severity};

/// A member that sent no backend.
pub struct Unseen {
    pub record: MemberRecord,
    /// Where it was sought.
    pub url: Option<String>,
    pub reason: String,
}

/// The results for the cluster as a whole.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "check.cluster")]
pub struct Survey {
    /// The number of voting members and learners.
    pub members: usize,
    /// How many members' db files were read completely.
    pub read: usize,
    /// The revision up to which all key versions were compared; null if no two members have a revision in common.
    pub common_revision: Option<i64>,
    /// Whether leases and alarms were compared. For that, the members must have applied the same entry.
    pub leases_compared: bool,
    /// The endpoints that did not report their quota.
    pub quota_unknown: Vec<String>,
}

/// The positions of those that were read so long before the others that compaction has left no common revision.
pub fn outrun(read: &[Diagnosis<'_>]) -> Vec<usize> {
    let members = Vec::from_iter(read.iter().map(|diagnosis| &diagnosis.member));
    (0..members.len()).filter(|at| members[*at].backend.is_whole() && is_outrun(members[*at], &members)).collect()
}

/// With a report for each member, those that were `read` first.
pub fn survey<'a>(read: &'a [Diagnosis<'a>], unseen: &[Unseen]) -> (Survey, Vec<Report>) {
    let members = Vec::from_iter(read.iter().map(|diagnosis| &diagnosis.member));
    let mut reports = compare(read).reports;
    let mut quota_unknown = Vec::new();
    for (report, member) in reports.iter_mut().zip(&members) {
        report.coverage = report.coverage.map(|_| cover(member, &members));
        if report.findings.has(&codes::MEMBER_DIVERGED) && report.restart == Restart::Starts {
            report.restart = Restart::Unknown;
        }
        // A running cluster with an alarm is refusing writes at this moment.
        let weigh =
            |finding: Finding| if finding.code == &ALARM_ACTIVE { finding.severity(Severity::Error) } else { finding };
        let findings = std::mem::take(&mut report.findings);
        let others = members.iter().filter(|other| !std::ptr::eq(**other, *member)).map(|other| other.files);
        let step = repair_from(others);
        report.add(findings.into_iter().map(|finding| for_running_member(weigh(finding), &step)));
        report.add(misplaced_peer(member, &members));
        match member.files.endpoint.as_ref().and_then(|endpoint| endpoint.quota) {
            Some(quota) => report.add(near_quota(member, quota)),
            None => quota_unknown.push(report.path.to_string_lossy().into_owned()),
        }
    }
    let of_cluster = reports.iter().find_map(|report| report.member.clone());
    reports.extend(unseen.iter().map(|member| unseen_report(member, of_cluster.as_ref())));

    let whole = Vec::from_iter(members.iter().filter(|member| member.backend.is_whole()));
    let is_compared = whole.len() > 1 && outrun(read).is_empty();
    let common_revision = whole.iter().map(|member| member.backend.revision()).min().filter(|_| is_compared);
    let applied = BTreeSet::from_iter(whole.iter().map(|member| member.backend.records.consistent_index));
    let counts_exactly = read.iter().all(|diagnosis| diagnosis.member.version.commits_index_with_data());
    let leases_compared = is_compared && applied.len() == 1 && counts_exactly;
    (Survey { members: reports.len(), read: read.len(), common_revision, leases_compared, quota_unknown }, reports)
}

fn for_running_member(finding: Finding, repair: &str) -> Finding {
    if !finding.is_error() || finding.code.remedy != Remedy::Run(Tool::Repair) {
        finding
    } else if finding.remedy() == Remedy::Offer(Tool::Repair) {
        // Nothing has shown that this is the member which is wrong.
        finding.next_step("Run `etcdfsck compare` on the data directories of all members. It also reads their WALs.")
    } else {
        finding.next_step(repair)
    }
}

/// No endpoint tells its data directory, so this is a sentence and no [`Command`] that a script could follow.
fn repair_from<'f>(others: impl Iterator<Item = &'f Files>) -> String {
    let mut command = Command::new(["repair", "DATA_DIR"]);
    let mut flags = &Vec::new();
    for other in others {
        command = command.with("--from").with_path(&other.name);
        flags = other.endpoint.as_ref().map_or(flags, |endpoint| &endpoint.flags);
    }
    let command = flags.iter().fold(command, Command::with);
    format!("Stop this member. Then run this on its host, with its data directory as DATA_DIR:  {command}")
}

/// A value is verified if another member stores the same bytes at the same revision.
fn cover(member: &Member<'_>, all: &[&Member<'_>]) -> Coverage {
    let history = &member.backend.history;
    let others = all.iter().filter(|other| !std::ptr::eq(**other, member)).map(|other| &other.backend.history);
    let others = Vec::from_iter(others);
    let live = Vec::from_iter(history.live_positions().map(|position| &history.rows()[position]));
    let verified = live
        .par_iter()
        .filter(|row| {
            let mut copies = others.iter().filter_map(|other| other.rows().get(other.position_of(row.revision())?));
            copies.any(|copy| copy.stored() == row.stored())
        })
        .count();
    Coverage { live_values: live.len(), verified, unverified: live.len() - verified }
}

/// A peer URL, stored or served, that is not what most members serve.
fn misplaced_peer(member: &Member<'_>, all: &[&Member<'_>]) -> Option<Finding> {
    let served =
        Vec::from_iter(all.iter().filter_map(|other| other.files.endpoint.as_ref()).flat_map(|it| &it.members));
    let urls = |record: &MemberRecord| BTreeSet::from_iter(record.peer_urls.clone());
    let is_outvoted = |own: &&MemberRecord| {
        let views = Vec::from_iter(served.iter().filter(|other| other.id == own.id));
        views.iter().filter(|other| urls(other) != urls(own)).count() > views.len() / 2
    };
    let stored = member.backend.records.membership.members.values();
    let wrong = member.files.endpoint.as_ref()?.members.iter().chain(stored).find(is_outvoted)?;
    let message = format!("Its peer URLs for member {:x} differ from those that most members have", wrong.id);
    let step = "Set that member's URLs again, with `etcdctl member update`.";
    // Older releases leave stale URLs in the backend, and do not go by them.
    let severity = if member.version.trusts_backend_membership() { Severity::Error } else { Severity::Warning };
    Some(Finding::new(&codes::MEMBERS_DISAGREE, message).severity(severity).next_step(step))
}

fn near_quota(member: &Member<'_>, quota: u64) -> Option<Finding> {
    let used = member.backend.size();
    let message = format!("The db uses {} of a quota of {}", size(used), size(quota));
    (used >= quota / 5 * 4).then(|| Finding::new(&codes::QUOTA_NEAR, message).expected(quota, used))
}

fn unseen_report(Unseen { record, url, reason }: &Unseen, of_cluster: Option<&MemberSummary>) -> Report {
    let name = (!record.name.is_empty()).then(|| record.name.clone());
    let path = url.clone().unwrap_or_else(|| format!("{:x}", record.id));
    let member = of_cluster.map(|other| MemberSummary {
        id: Hex(record.id),
        name: name.clone(),
        sole_voter: other.voters == 1 && !record.is_learner,
        ..other.clone()
    });
    let mut report = Report {
        kind: Kind::Endpoint,
        restart: Restart::Unknown,
        restart_message: None,
        member,
        findings: Findings::default(),
        ..Diagnosis::of(&Files::absent(Path::new(&path))).report
    };
    let role = if record.is_learner { "Learner" } else { "Member" };
    let name = name.map_or_else(|| format!("{:x}", record.id), |name| quote(name.as_bytes()));
    report.add([Finding::new(&codes::MEMBER_UNREACHABLE, format!("{role} {name} was not read: {reason}"))]);
    report
}
