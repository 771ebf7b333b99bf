//! What is done when the truth is out of reach: the closest state that etcd can run, with every difference named.

use std::collections::BTreeSet;

use etcdfsck_check::words::{count, span};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Envelope, Operand, Operation, Put, Relation, Request, Topic};
use etcdfsck_format::schema::Lease;
use etcdfsck_model::backend::{RowFault, StoredRow, row_faults};
use etcdfsck_model::replay::State;
use etcdfsck_model::{End, Member};

use super::case::{Account, Case};
use super::correct::Corrected;
use super::draft::Draft;
use crate::loss::{Loss, LossKind, LostKey, RevisionRange};

/// For a lease whose record is gone: long enough for its owner to come back and renew it.
const STAND_IN_TTL: i64 = 3600;

/// For a backend that has lost its compaction point: the last one in the log that a store at `revision` can have had.
pub(super) fn compaction_point(member: &Member<'_>, revision: i64) -> i64 {
    let compactions = member.log.entries(1..=member.committed()).filter(|logged| logged.topic == Topic::Compaction);
    let points = compactions.filter_map(|logged| match logged.request().ok()?.request {
        Request::Compact(point) => Some(point),
        _ => None,
    });
    points.filter(|point| *point <= revision).max().unwrap_or(0)
}

pub(super) fn make_do<'a>(case: &Case<'a>, corrected: Corrected<'a>, account: &mut Account) -> Draft<'a> {
    let Corrected { left, homeless, doubtful, is_aligned, .. } = corrected;
    let mut draft = left.draft;
    if !left.holes.is_empty() {
        account.losses.push(name_holes(case, &draft, &left.holes));
    }
    if !left.has_records {
        account.losses.push(Loss::new(
            LossKind::Records,
            "Leases, alarms, users and roles could not all be read; those that the log does not hold are gone.",
        ));
    }
    let mut doubtful: BTreeSet<Vec<u8>> = doubtful.into_iter().collect();
    doubtful.extend(row_faults(&draft.history, &draft.records).iter().filter_map(|fault| match *fault {
        RowFault::BrokenChain { position } | RowFault::Uncompacted { position } if left.holes.is_empty() => {
            Some(draft.history.row(position).key.to_vec())
        }
        _ => None,
    }));

    if !is_aligned {
        if left.holes.is_empty() && case.member.log.first_index().is_some() {
            let message = "Nothing shows that the rows reach the start of the log. Keys written in between may be gone \
                           or have an older value.";
            account.losses.push(Loss::new(LossKind::NewestRows, message));
        }
        // Nothing says which entries the rows reflect. Applying them all leaves each key with its last logged value.
        draft.records.consistent_index =
            case.member.log.first_index().map_or(draft.records.consistent_index, |first| first - 1);
    } else if !homeless.is_empty() {
        let mut state = draft.state(case.member.version);
        for (key, value) in homeless.iter().filter(|(key, _)| draft.history.newest_before(key, usize::MAX).is_none()) {
            let request = Request::Put(Put { key, value, ..Put::default() });
            state.apply_request(state.index, &Envelope { request, ..Envelope::default() });
            doubtful.insert(key.clone());
        }
        let written = Some(state.keys.written().len()).filter(|written| *written > 0);
        account
            .steps
            .extend(written.map(|keys| format!("Put {} back from the log, under new revisions.", count(keys, "key"))));
        draft = draft.advanced_to(state, case.member, case.arena);
    }
    if !doubtful.is_empty() {
        let message = "The revision or value of these keys cannot be shown to be what it was.";
        let keys = doubtful.iter().map(|key| unproven_key(case, &draft, key));
        account.losses.push(Loss::new(LossKind::UnprovenKeys, message).with_keys(keys));
    }
    let draft = roll(case, draft, is_aligned, account);
    tidy(case, draft, account)
}

fn name_holes(case: &Case<'_>, draft: &Draft<'_>, holes: &super::correct::Holes) -> Loss {
    let range = |hole: &std::ops::RangeInclusive<Revision>| RevisionRange {
        first: hole.start().main.max(2),
        last: hole.end().main.min(draft.revision()).max(hole.start().main).max(2),
    };
    let is_open_ended = holes.last().is_some_and(|hole| hole.end().main == i64::MAX);
    let message = format!(
        "No whole copy is left of the rows of these revisions{}. Keys last written there may be gone or have an older value, and a key \
         deleted there may be back.",
        if is_open_ended { ", nor of any after them" } else { "" }
    );
    // What is left of a damaged row still names its key.
    let remains = case
        .member
        .backend
        .bad_rows
        .iter()
        .filter_map(|bad| Some((Revision::decode(bad.row_key)?.0, Row::key_of(bad.stored))));
    let state = draft.state(case.member.version);
    let is_not_made_up_for = |(revision, key): &(Revision, &[u8])| {
        !key.is_empty() && state.keys.versions(key).last().is_none_or(|row| row.revision < *revision)
    };
    let keys = remains.filter(is_not_made_up_for).map(|(_, key)| lost_key(draft, key));
    let kind = if is_open_ended { LossKind::NewestRows } else { LossKind::Rows };
    Loss { revisions: holes.iter().map(range).collect(), ..Loss::new(kind, message).with_keys(keys) }
}

/// Those of the salvaged `rows` that have ended up as the value of their key.
pub(super) fn name_revived(case: &Case<'_>, draft: &Draft<'_>, rows: &[StoredRow<'_>]) -> Option<Loss> {
    let is_live = |row: &&StoredRow<'_>| {
        draft.history.position_of(row.revision()).is_some_and(|position| draft.history.is_live(position))
    };
    let keys: Vec<_> = rows.iter().filter(is_live).map(|row| unproven_key(case, draft, row.key())).collect();
    let message = "These keys come from pages that nothing points to, which may be older than the last compaction. If one \
                   was changed or deleted since, that is undone.";
    (!keys.is_empty()).then(|| Loss::new(LossKind::RevivedKeys, message).with_keys(keys))
}

fn lost_key(draft: &Draft<'_>, key: &[u8]) -> LostKey {
    LostKey::new(key, draft.history.newest(key).filter(|row| !row.tombstone).map(|row| row.revision.main))
}

/// A key that keeps the row which the member serves now does not fall back.
fn unproven_key(case: &Case<'_>, draft: &Draft<'_>, key: &[u8]) -> LostKey {
    let (before, after) = (case.member.backend.history.newest(key), draft.history.newest(key));
    if case.member.backend.is_whole() && before.is_some() && before == after {
        return LostKey { unchanged: true, ..LostKey::new(key, None) };
    }
    lost_key(draft, key)
}

/// Applies every entry that a restart would, so that the log can be rebased at its end.
pub(super) fn roll_to_the_end<'a>(case: &Case<'a>, draft: Draft<'a>, account: &mut Account) -> Draft<'a> {
    roll(case, draft, true, account)
}

/// Applies the remaining entries, also across gaps. `is_exact`: the draft is the true state at its consistent index.
fn roll<'a>(case: &Case<'a>, draft: Draft<'a>, mut is_exact: bool, account: &mut Account) -> Draft<'a> {
    let (member, mut state) = (case.member, draft.state(case.member.version));
    let last = match case.end {
        End::Torn { .. } => member.log.reach_from(member.committed()),
        _ => member.last_to_apply(),
    };
    let (mut gaps, mut guessed) = (Vec::new(), 0);
    for logged in member.log.entries(state.index.saturating_add(1)..=last) {
        if logged.index != state.index + 1 {
            gaps.push(state.index + 1..=logged.index - 1);
            is_exact = false;
        }
        if is_exact {
            state.apply(&logged);
        } else {
            guessed += 1;
            assume_it_ran(&mut state, logged.index, logged.request().unwrap_or_default());
        }
    }
    if state.index < last {
        gaps.push(state.index + 1..=last);
        state.index = last;
    }
    if !gaps.is_empty() {
        let spans: Vec<_> = gaps.iter().map(|gap| span("entry", "entries", gap.start(), gap.end())).collect();
        let message = format!(
            "Neither the backend nor the log has {}. Whatever they wrote is lost, and their keys cannot be named.",
            spans.join(" and ")
        );
        account.losses.push(Loss::new(LossKind::Entries, message).with_entries(gaps));
    }
    if guessed > 0 {
        account.steps.push(format!("Apply the {} that the log still has on top.", count(guessed, "entry")));
        account.losses.push(Loss::new(
            LossKind::InexactReplay,
            "Entries are applied to another state than they first met, so their revisions differ, and a transaction may take the other branch.",
        ));
    }
    draft.advanced_to(state, member, case.arena)
}

/// The revisions that a client compared with, and the leases that it used, were right in a history that we lack.
fn assume_it_ran<'s>(state: &mut State<'s>, index: u64, mut envelope: Envelope<'s>) {
    match &mut envelope.request {
        Request::Txn(txn) => txn.compares.retain(|compare| {
            !matches!(
                (compare.relation, compare.operand),
                (Relation::Equal, Operand::ModRevision(1..) | Operand::CreateRevision(1..) | Operand::Version(1..))
            )
        }),
        Request::Compact(_) => envelope.request = Request::Empty,
        _ => {}
    }
    envelope.request.for_each_operation(|operation| {
        if let Operation::Put(Put { lease: id, .. }) = *operation
            && id != 0
        {
            state.leases.entry(id).or_insert(Lease { id, ttl: STAND_IN_TTL, remaining_ttl: 0 });
        }
    });
    state.apply_request(index, &envelope);
}

/// Makes the result obey etcd's own rules: no gap after the compaction point, and no key on a lease that is gone.
fn tidy<'a>(case: &Case<'a>, draft: Draft<'a>, account: &mut Account) -> Draft<'a> {
    let mut contents = draft.contents();
    let revision = |fault: &RowFault| {
        let (RowFault::Gap { position, .. } | RowFault::BrokenChain { position } | RowFault::Uncompacted { position }) =
            *fault;
        draft.history.rows()[position].main()
    };
    if let Some(point) = row_faults(&draft.history, &draft.records)
        .iter()
        .map(revision)
        .max()
        .filter(|point| *point > contents.keys.compacted())
    {
        contents.keys.compact(point);
        account.losses.push(Loss::new(
            LossKind::History,
            format!("Old versions up to revision {point} are compacted, as that history is incomplete."),
        ));
    }
    let orphaned: BTreeSet<i64> = contents
        .keys
        .live()
        .map(|row| row.lease)
        .filter(|id| *id != 0 && !contents.records.leases.contains_key(id))
        .collect();
    contents.records.leases.extend(orphaned.iter().map(|&id| (id, Lease { id, ttl: STAND_IN_TTL, remaining_ttl: 0 })));
    if !orphaned.is_empty() {
        account
            .steps
            .push(format!("Grant {} again, for an hour, that keys still name.", count(orphaned.len(), "lease")));
    }
    if account.losses.is_empty() {
        account.losses.push(Loss::new(LossKind::Unproven, "The backend could not be shown to be as it was."));
    }
    draft.replaced_by(contents, case.arena)
}
