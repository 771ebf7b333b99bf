//! How etcd comes by its members.
//!
//! 3.5.0, and 3.6 and later, begin with the backend's members and then replay the log from the snapshot. So they meet
//! changes that their list has long left behind.

use std::collections::BTreeSet;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, EntryType};
use etcdfsck_format::request::{Request, Topic};
use etcdfsck_model::cluster::{Cluster, Membership};
use etcdfsck_model::log::Logged;
use etcdfsck_model::{Member, Version};

use super::defects::avoidable;
use super::wal::Start;
use super::{Gate, NEVER_SERVES, refuses, wrong_data};
use crate::catalogue::directory::{MEMBER_UNKNOWN, MEMBERSHIP_DIFFERS, RELEASE_DEFECT};
use crate::passes::in_backend;
use crate::{Finding, Findings, Severity};

/// An entry that names a member, and that was valid when it was logged.
#[derive(Clone, Copy)]
struct Step {
    index: u64,
    id: u64,
    action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    AddVoter,
    AddLearner,
    Promote,
    Update,
    Remove,
    /// A member gives its name and client URLs, at each of its starts.
    Announce,
}

struct Replay<'a> {
    member: &'a Member<'a>,
    version: Version,
    start: &'a Start,
    /// The backend's members, and the index at which they are true.
    stored: &'a Membership,
    applied: u64,
    steps: Vec<Step>,
}

pub(super) fn replay(member: &Member<'_>, version: Version, start: &Start, findings: &mut Findings) -> Gate {
    if !version.trusts_backend_membership() || !member.backend.has_all_records() {
        return Ok(());
    }
    let records = &member.backend.records;
    let steps = read_steps(member, version, start);
    let replay =
        Replay { member, version, start, stored: &records.membership, applied: records.consistent_index, steps };
    replay.look_up_each_member(findings)?;
    replay.count_learners(findings)?;
    replay.follow_promotions(findings);
    replay.count_voters(findings)
}

/// Only a member that joined, or was one of several founders, has peers that can tell it who the voters are.
pub(super) fn elect(member: &Member<'_>) -> Gate {
    if member.cluster.conf_state.voters.is_empty() && member.is_sole_founder() { refuses(NEVER_SERVES) } else { Ok(()) }
}

impl Replay<'_> {
    /// etcd panics on a member that is not in its list.
    fn look_up_each_member(&self, findings: &mut Findings) -> Gate {
        let version = self.version;
        let mut listed: BTreeSet<u64> = self.stored.members.keys().copied().collect();
        let mut removed = self.stored.removed.clone();
        for &step in &self.steps {
            let is_listed = listed.contains(&step.id);
            let changes_the_list = step.index > self.applied || version.repeats_applied_member_changes();
            match step.action {
                Action::Announce if !is_listed && !removed.contains(&step.id) => {
                    findings.push(self.missing_row(step.id).raft_index(step.index));
                    return refuses("failed to update; member unknown");
                }
                Action::Promote | Action::Update if !is_listed && version.panics_on_change_of_removed_member() => {
                    findings.push(self.outdated(step, Version::panics_on_change_of_removed_member));
                    return refuses("invalid memory address or nil pointer dereference");
                }
                Action::Remove if !is_listed && version.panics_on_repeated_removal() && !self.is_own(step.id) => {
                    findings.push(self.outdated(step, Version::panics_on_repeated_removal));
                    return refuses("unexpected removal of unknown remote peer");
                }
                Action::AddVoter | Action::AddLearner if changes_the_list => {
                    listed.insert(step.id);
                }
                Action::Remove if changes_the_list => {
                    listed.remove(&step.id);
                    removed.insert(step.id);
                }
                _ => {}
            }
        }

        // The last announcement is its own. A member that has yet to learn of its addition gets that entry first.
        let Some(own) = self.member.id() else { return Ok(()) };
        let has_joined = self.member.cluster.membership.members.contains_key(&own);
        if !has_joined || listed.contains(&own) || removed.contains(&own) {
            return Ok(());
        }
        findings.push(self.missing_row(own));
        refuses(if version.takes_voters_from_backend() { NEVER_SERVES } else { "failed to update; member unknown" })
    }

    /// A promotion that is skipped leaves a learner too many, so that the next learner is turned away.
    fn count_learners(&self, findings: &mut Findings) -> Gate {
        if !self.version.skips_promotion_of_removed_member() {
            return Ok(());
        }
        let applied = &self.steps[..self.steps.partition_point(|step| step.index <= self.applied)];
        let mut skipped: Option<Step> = None;
        for (position, &step) in applied.iter().enumerate() {
            let is_listed = self.stored.members.contains_key(&step.id);
            match (step.action, skipped) {
                (Action::Promote, None) if !is_listed => skipped = Some(step),
                (Action::Remove, Some(promotion)) if promotion.id == step.id => skipped = None,
                (Action::AddLearner, Some(promotion)) if is_listed => {
                    findings.push(self.outdated(promotion, Version::skips_promotion_of_removed_member));
                    return turn_away(step.id, &applied[position..]);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// etcd starts and lists the member as a voter, but its raft counts a learner from then on.
    fn follow_promotions(&self, findings: &mut Findings) {
        if !self.version.forgets_promotion_after_update() {
            return;
        }
        let mut updated = BTreeSet::new();
        for &Step { index, id, action } in self.steps.iter().filter(|step| step.index <= self.applied) {
            if action == Action::Update {
                updated.insert(id);
            } else if action == Action::Promote && updated.contains(&id) && self.stored.members.contains_key(&id) {
                let message = format!(
                    "At its next start etcd {} forgets that entry {index} made member {id:x} a voting member",
                    self.version
                );
                let finding = Finding::new(&RELEASE_DEFECT, message).raft_index(index).severity(Severity::Warning);
                findings.push(avoidable(finding, self.version, Version::forgets_promotion_after_update));
            }
        }
    }

    /// Up to 3.4 the backend's members can be ahead of its consistent index. A release that tests new entries against
    /// them takes those entries for invalid, and keeps them from raft.
    fn count_voters(&self, findings: &mut Findings) -> Gate {
        if !self.version.validates_member_changes_by_backend() || !self.member.is_sole_voter() {
            return Ok(());
        }
        let mut voters: BTreeSet<u64> =
            self.start.cluster.iter().flat_map(|cluster| &cluster.conf_state.voters).copied().collect();
        let (mut first_refused, mut logged) = (None, NEVER_SERVES);
        for step in &self.steps {
            let is_stored = match step.action {
                Action::AddVoter => {
                    self.stored.members.contains_key(&step.id) || self.stored.removed.contains(&step.id)
                }
                Action::Promote | Action::Remove => self.stored.removed.contains(&step.id),
                _ => continue,
            };
            if is_stored && step.index > self.applied {
                first_refused.get_or_insert(step.index);
                if voters.is_empty() {
                    logged = "removed all voters";
                }
            } else if step.action == Action::Remove {
                voters.remove(&step.id);
            } else {
                voters.insert(step.id);
            }
        }
        let Some(index) = first_refused else { return Ok(()) };
        if voters.iter().eq(&self.member.cluster.conf_state.voters) {
            return Ok(());
        }
        let message = format!(
            "The db already shows the change of voting members in entry {index}, so etcd {} skips it",
            self.version
        );
        let finding = in_backend(self.member, &RELEASE_DEFECT, message).raft_index(index);
        findings.push(avoidable(finding, self.version, Version::validates_member_changes_by_backend));
        refuses(logged)
    }

    fn is_own(&self, id: u64) -> bool {
        self.member.id() == Some(id)
    }

    fn missing_row(&self, id: u64) -> Finding {
        let message =
            format!("etcd {} uses the member list in the db, which does not have member {id:x}", self.version);
        let finding = in_backend(self.member, &MEMBERSHIP_DIFFERS, message).severity(Severity::Error);
        // Once raft has counted the backend's members, no other copy can correct them.
        if self.member.version.takes_voters_from_backend() {
            return finding.remedied_by(MEMBER_UNKNOWN.remedy, MEMBER_UNKNOWN.next_step);
        }
        finding
    }

    fn outdated(&self, step: Step, has_defect: fn(Version) -> bool) -> Finding {
        let (Step { index, id, .. }, version) = (step, self.version);
        let message =
            format!("etcd {version} cannot replay entry {index}: it is about member {id:x}, which has been removed");
        avoidable(Finding::new(&RELEASE_DEFECT, message).raft_index(index), version, has_defect)
    }
}

/// The announcement of a member that was turned away leaves half a record, on which the next change panics.
fn turn_away(id: u64, later: &[Step]) -> Gate {
    let mut since_announced = later.iter().skip_while(|step| step.id != id || step.action != Action::Announce);
    if since_announced.any(|step| step.action != Action::Announce) {
        refuses("failed to nodeToMember")
    } else {
        wrong_data(format!("it drops member {id:x} from its raft configuration"))
    }
}

fn read_steps(member: &Member<'_>, version: Version, start: &Start) -> Vec<Step> {
    let in_snapshot = start.cluster.as_ref().map(|cluster| cluster.membership.clone());
    let mut cluster = Cluster::from_membership(start.index, in_snapshot.unwrap_or_default());
    let mut steps = Vec::new();
    let entries = member.log.entries_after(start.index, member.last_to_apply());
    for logged in entries.filter(|logged| matches!(logged.topic, Topic::Cluster | Topic::V2)) {
        let (entry, index) = (logged.entry(), logged.index);
        if entry.kind != EntryType::ConfChange {
            steps.extend(announced_by(&logged, version).map(|id| Step { index, id, action: Action::Announce }));
            continue;
        }
        let Ok(change) = ConfChange::decode(entry.data) else { continue };
        let id = change.node_id;
        let was_member = cluster.membership.members.contains_key(&id);
        if !cluster.apply(&entry, member.admitted()) {
            continue;
        }
        let action = match cluster.membership.members.get(&id) {
            None => Action::Remove,
            Some(_) if change.change == ConfChangeType::UpdateNode as i32 => Action::Update,
            Some(_) if was_member => Action::Promote,
            Some(record) if record.is_learner => Action::AddLearner,
            Some(_) => Action::AddVoter,
        };
        steps.push(Step { index, id, action });
    }
    steps
}

fn announced_by(logged: &Logged<'_>, version: Version) -> Option<u64> {
    match logged.request().ok()?.request {
        Request::MemberAttributes(set) => Some(set.member_id),
        Request::V2(request) if request.method == "PUT" && version.applies_v2_announcements() => {
            let id = request.path.strip_prefix(b"/0/members/")?.strip_suffix(b"/attributes")?;
            u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok()
        }
        _ => None,
    }
}
