//! A member whose own log and backend are two histories. One is kept whole; neither corrects the other.

use std::collections::BTreeMap;

use etcdfsck_check::catalogue::{Concern, Tool};
use etcdfsck_check::words::shell_path;
use etcdfsck_check::{Advice, Command, Diagnosis, Split};
use etcdfsck_format::raft::HardState;
use etcdfsck_format::request::{Operation, Topic};
use etcdfsck_model::backend::Records;
use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::replay::Keyspace;
use etcdfsck_model::{Member, Tie};

use crate::build::{Contents, Rebase, mark_break};
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;

/// As after any other loss.
const KUBERNETES_BUMP: i64 = 1_000_000_000;

/// Keeps the backend of a sole voter, and begins a new log.
pub(crate) fn plan<'a>(diagnosis: &'a Diagnosis<'a>, split: Split, bump: Option<i64>) -> Result<Plan<'a>, Refusal> {
    let member = &diagnosis.member;
    let (mut plan, mut contents) = (Plan { voters: Voters::Sole, ..Plan::default() }, Contents::of(&member.backend));
    let mut rebase = set_log_aside(diagnosis, split, &mut contents.records, &mut plan)?;
    // Entries that stay may be guarded by revisions.
    let by_default = (contents.keys.is_kubernetes() && rebase.entries.is_empty()).then_some(KUBERNETES_BUMP);
    if let Some(by) = bump.or(by_default).filter(|by| *by > 0) {
        if !rebase.entries.is_empty() {
            let refusal = Refusal::unrepairable(
                "The revision can be raised only after the WAL and the db have the same history again.",
            );
            return Err(refusal.advising(Advice::Run(diagnosis.report.subject.command(Tool::Repair))));
        }
        contents.bump_revision(by);
        let raised = contents.keys.revision();
        plan.step(format!(
            "Raise the revision to {raised} and compact up to it, so that clients list their keys again."
        ));
    }
    plan.steps.extend(mark_break(&mut rebase, &mut contents.records));
    contents.put_into(&mut plan);
    rebase.put_into(&mut plan, Some(member.files));
    Ok(plan)
}

/// Whether a peer shows that the log is the cluster's. The backend then has to go, as one that has diverged.
pub(crate) fn is_settled_by_peers(diagnosis: &Diagnosis<'_>) -> bool {
    let log = &diagnosis.member.log;
    let last = log.entries(1..=diagnosis.member.committed()).rfind(|logged| logged.topic == Topic::Keys);
    let Some(last) = last.filter(|_| diagnosis.split == Some(Split::Rows)) else { return false };
    diagnosis.sources.iter().filter(|source| source.is_peer() && source.tie == Some(Tie::Shown)).any(|peer| {
        let theirs = peer.member().log.entry(last.index);
        peer.diagnosis.split.is_none() && theirs.is_some_and(|theirs| theirs.entry() == last.entry())
    })
}

/// The keys of a backend that goes, which no peer has like that.
pub(crate) fn loss_of_backend(diagnosis: &Diagnosis<'_>) -> Loss {
    let peers = diagnosis.sources.iter().filter(|source| source.is_peer());
    let theirs: Vec<_> = peers.map(|peer| peer.member().served().keys).collect();
    let history = &diagnosis.member.backend.history;
    let mut keys = Vec::new();
    for row in history.live_positions().map(|position| history.row(position)) {
        if !theirs.iter().any(|keys| keys.versions(row.key).iter().any(|version| version.value == row.value)) {
            keys.push(LostKey::new(row.key, None));
        }
    }
    let message =
        "The db has a different history than the WAL that the peers share. The db's version of these keys is lost.";
    Loss::new(LossKind::DisputedKeys, message).with_keys(keys)
}

/// The log that goes with the backend as it is. `records` are that backend's, and are made to fit.
pub(crate) fn set_log_aside<'a>(
    diagnosis: &'a Diagnosis<'a>,
    split: Split,
    records: &mut Records,
    plan: &mut Plan<'a>,
) -> Result<Rebase<'a>, Refusal> {
    let member = &diagnosis.member;
    if let Split::Restore { has_own_log } = split {
        return Err(choose_restore_or_log(diagnosis, has_own_log));
    }
    if !member.is_sole_voter() {
        return Err(unsafe_for_voter(diagnosis));
    }
    let is_sound = member.backend.is_whole() && diagnosis.error_in(Concern::Pages).is_none();
    let rebase =
        if is_sound && member.row_faults().is_empty() { continued(member).or_else(|| anew(member)) } else { None };
    let Some(rebase) = rebase else {
        let reason =
            "The WAL and the db have different histories, and the db cannot be used alone in its current state.";
        return Err(Refusal::unrepairable(reason).instead(keep_backend(member)).instead(keep_log(member, split)));
    };

    let kept = member.state_at(rebase.entries.last().map_or(0, |entry| entry.index)).keys;
    plan.step("Keep the db as it is, and remove the WAL: they have different histories.");
    plan.losses.push(loss_of_log(member, &kept));
    let mut stores = member.snapshots().filter_map(|snapshot| Cluster::from_snapshot(&snapshot));
    if rebase.cluster.store.has_custom_content() || stores.any(|cluster| cluster.store.has_custom_content()) {
        plan.losses.push(Loss::of_v2_writes());
    }
    plan.note(
        "If the db's own WAL still exists, for example on a disk that is not mounted, put that WAL back instead.",
    );
    plan.before_accepting = Some(Advice::Person { what: keep_log(member, split), command: None });

    records.consistent_index = rebase.cluster.index;
    records.term = records.term.map(|_| rebase.term);
    records.conf_state = records.term.map(|_| rebase.cluster.conf_state.clone());
    records.membership.members.clone_from(&rebase.cluster.membership.members);
    records.membership.removed.clone_from(&rebase.cluster.membership.removed);
    Ok(rebase)
}

/// A new log that has caught up with the backend's index takes effect from there on, so its last entries stay.
fn continued<'a>(member: &'a Member<'a>) -> Option<Rebase<'a>> {
    let (log, records) = (&member.log, &member.backend.records);
    let applied = records.consistent_index;
    let newest = member.backend.history.rows().iter().rfind(|row| !row.is_tombstone())?.row();
    let last_puts = log.entries(1..=applied).rev().map(|logged| logged.puts()).find(|puts| !puts.is_empty())?;
    let has_caught_up = records.term.is_none_or(|term| Some(term) == log.term_at(applied))
        && last_puts.iter().any(|put| (put.key, put.value) == (newest.key, newest.value));
    Rebase::at(member, applied).filter(|_| has_caught_up)
}

/// The member stays who the log says it is, since that goes with the flags that it runs under.
fn anew<'a>(member: &'a Member<'a>) -> Option<Rebase<'a>> {
    let (log, records) = (&member.log, &member.backend.records);
    let identity = log.identity.filter(|own| member.cluster.membership.members.contains_key(&own.member_id))?;
    let index = records.consistent_index.max(log.last_index());
    let term = log.state.term.max(records.term.unwrap_or(0)).max(1);
    let state = HardState { term, vote: if term == log.state.term { log.state.vote } else { 0 }, commit: index };
    let cluster = Cluster { index, ..member.cluster.clone() };
    Some(Rebase { identity, cluster, term, state, entries: Vec::new(), version: member.version })
}

/// Names each key whose last put or delete in the log is not what the backend has.
fn loss_of_log(member: &Member<'_>, kept: &Keyspace<'_>) -> Loss {
    let log = &member.log;
    let mut last_values = BTreeMap::new();
    for logged in log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Keys) {
        logged.request().unwrap_or_default().request.for_each_operation(|operation| match operation {
            Operation::Put(put) => _ = last_values.insert(put.key, Some(put.value)),
            Operation::Delete(delete) if delete.range.end.is_empty() => _ = last_values.insert(delete.range.key, None),
            _ => {}
        });
    }
    let mut keys = Vec::new();
    for (key, value) in last_values {
        let row = kept.get(key);
        if row.map(|row| row.value) != value {
            keys.push(LostKey { unchanged: row.is_some(), ..LostKey::new(key, None) });
        }
    }
    let message = "The writes that only this WAL has are dropped. If this WAL was begun on top of the existing db, \
                   etcd never acknowledged them. Any data that only the db's own WAL held is lost too.";
    let entries = log.first_index().map(|first| first..=log.last_index());
    Loss::new(LossKind::Entries, message).with_keys(keys).with_entries(entries)
}

fn choose_restore_or_log(diagnosis: &Diagnosis<'_>, has_own_log: bool) -> Refusal {
    let (member, log) = (&diagnosis.member, shell_path(&diagnosis.member.files.wal_dir));
    let refusal = Refusal::unrepairable(format!(
        "The db comes from a restore, and the WAL in {log} is from before that restore. Applying the WAL would repeat \
         the changes that the restore was meant to undo."
    ));
    let refusal = if has_own_log {
        let what = format!(
            "To keep the restore, start etcd without --wal-dir, or replace the files in {log} with those in \
             member/wal. To check the directory with its own WAL:"
        );
        refusal.offering(what, Command::new(["check"]).with_path(&diagnosis.report.path))
    } else {
        refusal.instead(
            "To keep the restore, run it again into an empty directory, and an empty --wal-dir if etcd has one.",
        )
    };
    refusal.instead(keep_log(member, Split::Restore { has_own_log }))
}

fn unsafe_for_voter(diagnosis: &Diagnosis<'_>) -> Refusal {
    Refusal::unsafe_for_cluster(
        "This is, or may be, one of several voting members, and its WAL and db have different histories. Only its \
         peers can show which history is the cluster's.",
    )
    .instead(
        "If the other members have quorum: remove this member with etcdctl, empty its directory, and add it again.",
    )
    .instead(
        "If the other members have no quorum: stop them all, and repair with a --from for each member's directory.",
    )
    .offering(
        "If the other members are permanently gone, keep this db and make this member the only member:",
        diagnosis.report.subject.command(Tool::Solo),
    )
}

fn keep_backend(member: &Member<'_>) -> String {
    let log = shell_path(&member.files.wal_dir);
    format!("To keep the db, move the files in {log} out of the data directory, and repair again.")
}

fn keep_log(member: &Member<'_>, split: Split) -> String {
    let backend = match split {
        Split::Rows => shell_path(&member.files.snap_dir.join("db")),
        // Its .snap file would make the log seem to begin with a restore.
        Split::Restore { .. } => format!("the files in {}", shell_path(&member.files.snap_dir)),
    };
    format!(
        "To keep the WAL's history instead, move {backend} out of the data directory, and repair again. If old WAL \
         files were purged, add --from with a backup."
    )
}
