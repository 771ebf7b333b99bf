//! One member as it would be once it had applied all of the best log.

use std::collections::BTreeSet;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::words::shown_path;
use etcdfsck_model::replay::State;
use etcdfsck_model::{Member, Version};
use sha2::{Digest, Sha256};

use super::saved::BestLog;
use crate::build::Rebase;
use crate::membership::Rewrite;
use crate::refusal::Refusal;

pub(super) struct Arrival<'a> {
    pub member: &'a Member<'a>,
    pub state: State<'a>,
    /// With the members and v2 keys at that entry, and no entry after it.
    pub log: Rebase<'a>,
    /// Set if the entries have changed it.
    pub new_cluster_version: Option<Version>,
    /// What its backend had wrong about the members.
    pub reconciled: Vec<String>,
}

/// A member's log from its consistent index on. Only a sound member with a v3 backend can be edited.
pub(super) fn require_editable<'a>(diagnosis: &'a Diagnosis<'a>) -> Result<Rewrite<'a>, Refusal> {
    let rewrite = Rewrite::of(diagnosis)?;
    if !diagnosis.member.version.has_backend() || diagnosis.member.backend.meta.is_none() {
        let reason = format!("{} has no v3 db, and v2 keys cannot be edited.", shown_path(&diagnosis.report.path));
        return Err(Refusal::unrepairable(reason).instead("Change them with etcdctl, on the running cluster."));
    }
    rewrite.require_own_membership()?;
    Ok(rewrite)
}

impl<'a> Arrival<'a> {
    /// Its own entries count only as far as it knows them to be committed. `None` if `best` does not go on from there.
    pub fn of(
        diagnosis: &'a Diagnosis<'a>,
        best: &'a BestLog,
        members: &BTreeSet<u64>,
    ) -> Result<Option<Self>, Refusal> {
        let mut rewrite = require_editable(diagnosis)?;
        let reconciled = rewrite.reconcile();
        let (member, mut log) = (&diagnosis.member, rewrite.log);
        log.entries.clear();

        let (committed, old_version) = (member.committed(), log.cluster.membership.cluster_version);
        let admitted = member.admitted() | members;
        let mut state = State::of(&member.backend, member.version);
        let own = member.log.entries_after(state.index, committed).map(|logged| logged.entry());
        let carried = best.entries.iter().filter(|saved| saved.index > committed).map(|saved| saved.entry());
        for entry in own.chain(carried) {
            if state.index.checked_add(1) != Some(entry.index) {
                return Ok(None);
            }
            state.apply_entry(&entry);
            log.cluster.apply(&entry, &admitted);
        }
        if state.index != best.last_index {
            return Ok(None);
        }
        let new_cluster_version = log.cluster.membership.cluster_version.filter(|new| Some(*new) != old_version);
        Ok(Some(Self { member, state, log, new_cluster_version, reconciled }))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.state, &self.log)
    }
}

/// Equal on members that will serve the same, and do the same with every later entry.
///
/// It leaves out what healthy members disagree on: lease times, a tombstone at the compaction point, and up to 3.4
/// password hashes.
pub(super) fn fingerprint(state: &State<'_>, log: &Rebase<'_>) -> String {
    let State { keys, leases, alarms, auth, .. } = state;
    let mut hash = Sha256::new();
    let mut add = |bytes: &[u8]| {
        hash.update((bytes.len() as u64).to_be_bytes());
        hash.update(bytes);
    };
    add(&keys.revision().to_be_bytes());
    add(&keys.compacted().to_be_bytes());
    let mut encoded = Vec::new();
    for row in keys.rows().filter(|row| !row.tombstone || row.revision.main > keys.compacted()) {
        row.encode_key(&mut encoded);
        add(&encoded);
        row.encode_value(&mut encoded);
        add(&encoded);
    }
    add(b"leases");
    for id in leases.keys() {
        add(&id.to_be_bytes());
    }
    add(b"alarms");
    for alarm in alarms {
        add(&alarm.member_id.to_be_bytes());
        add(&alarm.kind.to_be_bytes());
    }
    add(&[auth.enabled.into()]);
    add(&auth.revision.to_be_bytes());
    for (name, user) in &auth.users {
        add(b"user");
        add(name);
        for role in &user.roles {
            add(role);
        }
    }
    for (name, role) in &auth.roles {
        add(b"role");
        add(name);
        for permission in BTreeSet::from_iter(&role.permissions) {
            add(&permission.access.to_be_bytes());
            add(&permission.key);
            add(&permission.range_end);
        }
    }
    add(b"members");
    for record in log.cluster.membership.members.values() {
        add(&record.id.to_be_bytes());
        add(&[record.is_learner.into()]);
    }
    hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
