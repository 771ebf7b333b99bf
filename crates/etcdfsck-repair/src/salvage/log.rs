//! Makes the log fit the backend: mended in place where that is enough, else rebased at the consistent index.
//!
//! A kept log stays a second copy of recent values, so rebasing is the last resort.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use etcdfsck_check::words::count;
use etcdfsck_format::ids;
use etcdfsck_format::raft::{Entry, EntryType, HardState, Identity};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::backend::Records;
use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::log::{Breach, Event, Scan};
use etcdfsck_model::{End, Member};

use super::case::{Account, Case, unsafe_for_voter};
use super::snaps::{self, SnapChanges};
use crate::build::{Rebase, reserve_room};
use crate::layout::Place;
use crate::loss::{Loss, LossKind};
use crate::plan::Plan;
use crate::refusal::Refusal;

pub(super) enum Treatment<'a> {
    /// Segments before `first` go; the others are patched, and cut where `end` is torn.
    Keep {
        first: usize,
        end: End,
        snaps: SnapChanges,
    },
    Rebase(Box<Rebase<'a>>),
}

pub(super) fn treat<'a>(
    case: &Case<'a>,
    applied: u64,
    must_rebase: bool,
    account: &mut Account,
) -> Result<Treatment<'a>, Refusal> {
    let member = case.member;
    if let Some(first) = first_segment_to_keep(case, applied).filter(|_| !must_rebase)
        && let Some(snaps) = snaps::mend(member)
    {
        return Ok(Treatment::Keep { first, end: case.end, snaps });
    }
    name_lost_end(case, applied, account);
    rebase(case, applied, account).map(|rebase| Treatment::Rebase(Box::new(rebase)))
}

pub(super) fn name_lost_end(case: &Case<'_>, applied: u64, account: &mut Account) {
    if case.end == End::Lost {
        let last = case.member.log.last_index().max(applied);
        account.losses.push(Loss::new(
            LossKind::LogEnd,
            format!(
                "The end of the WAL is missing. Any write after entry {last} was only in the WAL, and is lost. \
             It is not possible to know how many there were, if any."
            ),
        ));
    }
}

/// The log can stay if all its lasting damage lies in segments that the snapshot has made obsolete.
fn first_segment_to_keep(case: &Case<'_>, applied: u64) -> Option<usize> {
    let (log, snapshot) = (&case.member.log, case.member.log.snapshot_index());
    let after_faults = case.spoilt_segments().map(|number| number + 1);
    let after_breaches = log.irregularities.iter().map(|irregular| match irregular.breach {
        Breach::Sequence { .. } | Breach::Chain => irregular.segment,
        _ => irregular.segment + 1,
    });
    let first = after_faults.chain(after_breaches).max().unwrap_or(0);
    let kept = log
        .scans
        .get(first..)
        .filter(|kept| kept.first().is_some_and(|scan| scan.segment.name.first_index <= snapshot))?;
    let holds = |test: &dyn Fn(&Event) -> bool| kept.iter().flat_map(|scan| &scan.events).any(|(_, event)| test(event));
    let is_self_contained = holds(&|event| matches!(event, Event::Metadata(_)))
        && holds(&|event| matches!(event, Event::Snapshot(mark) if mark.index == snapshot));
    let fits = !case.member.version.has_backend() || (snapshot..=log.last_index()).contains(&applied) || applied == 0;
    (case.end != End::Lost && is_self_contained && fits).then_some(first)
}

pub(super) fn rebase<'a>(case: &Case<'a>, applied: u64, account: &mut Account) -> Result<Rebase<'a>, Refusal> {
    let (member, log) = (case.member, &case.member.log);
    let is_sole = member.is_sole_voter();
    let index = if member.version.has_backend() { applied } else { member.last_to_apply().max(member.cluster.index) };
    let cluster = match member.cluster_at(index).filter(|cluster| !cluster.membership.members.is_empty()) {
        Some(cluster) => cluster,
        None => piece_together(member, index, is_sole, account)?,
    };
    let mut entries = Vec::new();
    for entry in log.entries_after(index, u64::MAX).map(|logged| logged.entry()) {
        // An empty entry keeps its place, as a new leader's does.
        let is_dropped = case.diagnosis.undecodable.binary_search(&entry.index).is_ok();
        entries.push(if is_dropped { Entry { kind: EntryType::Normal, data: &[], ..entry } } else { entry }.into());
    }

    let records = &member.backend.records;
    let stored_term = records.term.filter(|_| records.consistent_index == index);
    let from_snapshot = || member.snapshots().find(|snapshot| snapshot.index == index).map(|snapshot| snapshot.term);
    let known_term = log.term_at(index).or(stored_term).or_else(from_snapshot).or((index == 0).then_some(0));
    let highest_term =
        member.snapshots().map(|snapshot| snapshot.term).chain(records.term).fold(log.state.term, u64::max);
    let next_term = log.entries(index..=u64::MAX).next().map(|logged| logged.term);
    if !is_sole
        && (known_term.is_none() || log.identity.is_none() || !knows_its_vote(member))
        && account.losses.is_empty()
    {
        return Err(unsafe_for_voter(
            "Its term, vote or ID was lost with the damaged part of the WAL, and must not be guessed.",
        ));
    }
    let state =
        if highest_term > log.state.term { HardState { term: highest_term, vote: 0, ..log.state } } else { log.state };
    let identity = log.identity.or_else(|| derive_identity(&cluster));
    let identity =
        identity.ok_or_else(|| unsafe_for_voter("Its WAL is gone, and no other file shows which member this is."))?;
    let term = known_term.or(next_term).unwrap_or(highest_term.max(1));
    Ok(Rebase { identity, cluster, term, state, entries, version: member.version })
}

/// The membership and v2 keys at `index`, when entries on the way there are gone.
fn piece_together(member: &Member<'_>, index: u64, is_sole: bool, account: &mut Account) -> Result<Cluster, Refusal> {
    let has_start =
        member.snapshots().any(|snapshot| snapshot.index <= index && Cluster::from_snapshot(&snapshot).is_some())
            || member.log.scans.first().is_some_and(|scan| scan.segment.name.first_index == 0);
    let mut cluster = member.cluster_near(index);
    if cluster.membership.members.is_empty() {
        cluster =
            Cluster { store: cluster.store, ..Cluster::from_membership(index, member.cluster.membership.clone()) };
    }
    cluster.membership.cluster_version =
        cluster.membership.cluster_version.max(member.backend.records.membership.cluster_version);
    if cluster.membership.members.is_empty() {
        let refusal = Refusal::unrepairable("No file shows who the members are.");
        return Err(refusal.instead("Restore from a backup with `etcdfsck restore`."));
    }
    let stored = &member.backend.records.membership.members;
    let role = |record: &MemberRecord| (record.id, record.is_learner, record.peer_urls.clone());
    if !is_sole
        && account.losses.is_empty()
        && !stored.values().map(role).eq(cluster.membership.members.values().map(role))
    {
        return Err(unsafe_for_voter("The lost entries may have changed the membership."));
    }
    if cluster.store.has_custom_content()
        || !member.version.has_backend()
        || member.log.entries(1..=u64::MAX).any(|logged| logged.writes_v2_key())
    {
        account.losses.push(Loss::of_v2_writes());
    } else if member.version.has_v2_store() && !has_start {
        let had_no_snapshot =
            member.log.identity.is_some() && member.log.snapshot_index() == 0 && member.snaps.is_empty();
        let place = if had_no_snapshot { "the start of the WAL" } else { "the .snap file" };
        let message = format!(
            "Any v2 keys were stored only in {place}, which is gone. Nothing shows that there were any, and no v3 key \
             depends on it."
        );
        // As after any other gap in the log of a voter: nothing suggests v2 keys, and its peers would still have them.
        if had_no_snapshot && !is_sole && !member.version.serves_v2_by_default() {
            account.notes.push(format!("{message} If etcd runs with --enable-v2, add --from for a peer's directory."));
        } else {
            account.losses.push(Loss::new(LossKind::V2Keys, message));
        }
    }
    Ok(cluster)
}

/// Whether the last hard state that can be read is the last that was written.
fn knows_its_vote(member: &Member<'_>) -> bool {
    member.log.events().rev().find_map(|(_, event)| match event {
        Event::State(_) => Some(true),
        Event::Fault(fault) if fault.mended.is_none() && fault.resumes.is_some() => Some(false),
        _ => None,
    }) == Some(true)
}

/// A cluster's ID is a hash of its founders' IDs, so this is the old one if the sole voter founded it alone.
fn derive_identity(cluster: &Cluster) -> Option<Identity> {
    let ([member_id], []) = (&cluster.conf_state.voters[..], &cluster.conf_state.learners[..]) else { return None };
    Some(Identity { member_id: *member_id, cluster_id: ids::cluster_id([*member_id]) })
}

impl<'a> Treatment<'a> {
    /// The backend records the term of its consistent index too.
    pub fn align(&self, records: &mut Records) {
        if let Self::Rebase(rebase) = self {
            records.term = records.term.map(|_| rebase.term);
        }
    }

    pub fn put_into(self, plan: &mut Plan<'a>, member: &'a Member<'a>) {
        match self {
            Self::Rebase(rebase) => {
                let index = rebase.cluster.index;
                let holder = if member.version.has_backend() { "The db" } else { "The .snap file" };
                let kept = match rebase.entries.len() {
                    0 => String::new(),
                    kept => format!(", and keep the {} after it", count(kept, "entry")),
                };
                plan.step(format!(
                    "Begin a new WAL and .snap file at entry {index}{kept}. {holder} replaces the old WAL up to entry \
                     {index}."
                ));
                if member.log.identity.is_none() {
                    plan.note(format!(
                        "The cluster ID was lost with the WAL. It is now {:x}. This is the same as the old ID if this \
                         member created the cluster alone.",
                        rebase.identity.cluster_id
                    ));
                }
                rebase.put_into(plan, Some(member.files));
            }
            Self::Keep { first, end, snaps } => {
                for (number, scan) in member.log.scans.iter().enumerate() {
                    let tear = match end {
                        End::Torn { segment, offset } if segment == number => Some(offset),
                        _ => None,
                    };
                    keep_segment(plan, scan, number < first, tear);
                }
                for (name, content, step) in snaps {
                    plan.step(step);
                    match content {
                        Some(bytes) => plan.put_bytes(Place::snap(name), bytes),
                        None => plan.remove(Place::snap(name)),
                    }
                }
            }
        }
    }
}

fn keep_segment<'a>(plan: &mut Plan<'a>, scan: &'a Scan<'a>, is_obsolete: bool, tear: Option<usize>) {
    let name = scan.segment.file_name();
    if is_obsolete || scan.events.is_empty() {
        let reason = if is_obsolete { "the snapshot and the db already hold all of its data" } else { "it is empty" };
        plan.step(format!("Remove {name}: {reason}."));
        return plan.remove(Place::wal(name));
    }
    let end = tear.unwrap_or(scan.end);
    let patches: Vec<_> = scan
        .faults()
        .filter_map(|(offset, fault)| Some((offset, fault.mended.as_deref()?)))
        .filter(|(offset, _)| *offset < end)
        .collect();
    plan.steps.extend(patches.iter().map(|(offset, _)| {
        format!("Correct the record at byte {offset} of {name}: its checksum shows what the original content was.")
    }));
    plan.steps.extend(tear.map(|offset| {
        format!("Remove the incomplete write from the end of {name}, at byte {offset}; it was never acknowledged.")
    }));
    if patches.is_empty() && tear.is_none() {
        return;
    }
    plan.put(Place::wal(name), end as u64, move |file: &mut File| -> io::Result<()> {
        let bytes = scan.segment.blob.bytes();
        file.write_all_at(bytes.get(..end).unwrap_or(bytes), 0)?;
        patches.iter().try_for_each(|(offset, frame)| file.write_all_at(frame, *offset as u64))?;
        if scan.padded && end < bytes.len() { reserve_room(file) } else { Ok(()) }
    });
}
