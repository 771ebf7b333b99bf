//! Corrects and completes a draft from the log, and says whether that proves it.

use std::ops::RangeInclusive;

use etcdfsck_check::catalogue::backend::DB_STATE_DIFFERS;
use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::request::Topic;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::{Discrepancy, Origin, Refused, Replay, State, StoredState};
use etcdfsck_model::{End, Member};

use super::case::Case;
use super::draft::Draft;

/// One correction can uncover another: a changed key name hides its row from every later entry.
const ROUNDS: usize = 4;

/// A draft, and what is known to be wrong with it.
#[derive(Clone)]
pub(super) struct Damaged<'a> {
    pub draft: Draft<'a>,
    pub holes: Vec<RangeInclusive<Revision>>,
    /// Whether its leases, users and members could all be read.
    pub has_records: bool,
    /// From the member's own file. Another's consistent index may count the entries of another log.
    pub is_own: bool,
}

/// A draft that the log has corrected, up to the last committed entry that follows without a gap.
pub(super) struct Corrected<'a> {
    pub draft: Draft<'a>,
    pub steps: Vec<String>,
    /// Whether nothing about it had to be guessed, and no hole is left.
    pub is_proven: bool,
    /// Whether it owes nothing to the backend.
    pub is_from_log: bool,
    /// How many rows the log confirmed.
    pub confirmed: usize,
    pub refused: Vec<Refused>,
}

pub(super) fn correct<'a>(case: &Case<'a>, mut damaged: Damaged<'a>) -> Corrected<'a> {
    let (mut steps, mut has_guessed) = (Vec::new(), false);
    let mut rounds = 1..ROUNDS;
    loop {
        let replay = replay(case, &damaged);
        match rounds.next().and_then(|_| revise(case, &damaged, &replay, &mut steps, &mut has_guessed)) {
            Some(draft) => damaged.draft = draft,
            None => return conclude(case, &damaged, replay, steps, has_guessed),
        }
    }
}

fn replay<'r>(case: &Case<'r>, damaged: &'r Damaged<'r>) -> Replay<'r> {
    let (Draft { history, records, .. }, log) = (&damaged.draft, &case.member.log);
    let stored = StoredState {
        history,
        records,
        version: case.member.version,
        has_holes: !damaged.holes.is_empty(),
        follows_drift: true,
    };
    match Replay::run(log, stored) {
        // A log that begins at the first entry needs nothing from the backend, so it has the last word.
        replay if replay.has_drifted && replay.origin == Origin::Beginning => {
            Replay::from(log, StoredState { follows_drift: false, ..stored }, Origin::Beginning)
        }
        replay => replay,
    }
}

/// Mends what a replay builds on, the consistent index and the rows before its origin, so that it can run again.
fn revise<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    replay: &Replay<'_>,
    steps: &mut Vec<String>,
    has_guessed: &mut bool,
) -> Option<Draft<'a>> {
    let (draft, log) = (&damaged.draft, &case.member.log);
    let applied = draft.records.consistent_index;
    let is_too_high = case.end == End::IndexTooHigh && applied > log.last_index();
    if let Some(index) =
        replay.last_stored_write.filter(|index| is_too_high || *index > applied).filter(|_| damaged.has_records)
    {
        steps.push(format!(
            "Correct the consistent index from {applied} to {index}: the WAL shows that this entry wrote the last key \
             version."
        ));
        // The rows may instead be newer than the records, which would then lack what these entries did.
        let changes_records = |logged: Logged<'_>| !matches!(logged.topic, Topic::Keys | Topic::V2 | Topic::Nothing);
        *has_guessed |= log.entries(applied.saturating_add(1)..=index).any(changes_records);
        let mut draft = draft.clone();
        draft.records.consistent_index = index;
        draft.records.term = draft.records.term.and(log.term_at(index));
        return Some(draft);
    }

    let Origin::Anchor { revision, .. } = replay.origin else { return None };
    let (mut rows, mut corrected) = (None, 0);
    for discrepancy in &replay.discrepancies {
        if let Discrepancy::Differs { position, logged, .. } = discrepancy
            && logged.revision.main <= revision
        {
            // A value of another size is no decayed copy but an older version, whose successor's revision is not known.
            *has_guessed |= draft.history.row(*position).value.len() != logged.value.len() || !damaged.holes.is_empty();
            rows.get_or_insert_with(|| draft.history.rows().to_vec())[*position] = case.arena.store(logged)?;
            corrected += 1;
        }
    }
    let rows = rows?;
    steps.push(format!("Correct {} from the same writes in the WAL.", count(corrected, "old key version")));
    Some(draft.with_rows(rows))
}

fn conclude<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    replay: Replay<'_>,
    mut steps: Vec<String>,
    mut has_guessed: bool,
) -> Corrected<'a> {
    let (draft, member) = (&damaged.draft, case.member);
    let applied = draft.records.consistent_index;
    let is_misplaced =
        !damaged.is_own && replay.unmatched_puts(&member.log) > 0 && draft.revision() > draft.records.compacted();
    let has_top = damaged.holes.last().is_none_or(|hole| hole.end().main < i64::MAX);
    // If the last rows are lost, only its content ties a row to an entry, and clients repeat their writes.
    let is_ambiguous = !has_top && !replay.has_unique_match(&member.log, &draft.history);
    let Replay { origin, mut state, discrepancies, beyond, undecided, perhaps_taken, has_drifted, verified, .. } =
        replay;
    let (from_index, from_revision) = match origin {
        Origin::Beginning => (0, 0),
        Origin::Anchor { index, revision } => (index, revision),
    };
    let (reached, reaches_applied) = (state.keys.revision(), state.index >= applied);
    let is_aligned = (origin == Origin::Beginning || from_index < applied || has_top) && !is_misplaced && !is_ambiguous;

    let mut differing = 0;
    for discrepancy in &discrepancies {
        match *discrepancy {
            Discrepancy::Differs { .. } if !has_drifted => differing += 1,
            Discrepancy::RowMissing { .. } => {}
            _ => has_guessed = true,
        }
    }
    has_guessed |= state.keys.written().iter().any(|(_, index)| undecided.binary_search(index).is_ok());
    let may_be_lost = |revision: &i64| {
        let next_hole = damaged.holes.partition_point(|hole| hole.end().main < *revision);
        damaged.holes.get(next_hole).is_some_and(|hole| hole.start().main <= *revision)
    };
    has_guessed |= perhaps_taken.iter().any(may_be_lost);
    has_guessed |= reaches_applied && case.end != End::Lost && !beyond.is_empty();
    state.keys.adopt_up_to(draft.revision());
    state.keys.compact(draft.records.compacted());
    let added = state.keys.written().iter().filter(|(row, _)| {
        row.revision.main > state.keys.compacted() || state.keys.versions(row.key).first() == Some(row)
    });
    match (differing, added.count().saturating_sub(differing)) {
        (0, 0) => {}
        (0, added) => steps.push(format!("Take {} from the WAL.", count(added, "key version"))),
        (differing, 0) => steps.push(format!("Correct {} from the WAL.", count(differing, "key version"))),
        (differing, added) => {
            steps.push(format!("Correct {} and take {added} more from the WAL.", count(differing, "key version")))
        }
    }

    // With rows missing before its origin, a replay can take other branches than etcd did, and so proves nothing.
    let starts_whole = (origin == Origin::Beginning && (verified.count() > 0 || !may_predate_the_log(member)))
        || damaged.holes.iter().all(|hole| hole.start().main > from_revision);
    let is_closed = |hole: &RangeInclusive<Revision>| {
        starts_whole && is_aligned && (hole.end().main <= reached || (reaches_applied && reached >= draft.revision()))
    };
    let has_all_rows = is_aligned && damaged.holes.iter().all(is_closed);
    if !reaches_applied {
        state = keep_records(state, draft, damaged.has_records);
    } else if damaged.has_records {
        prefer_stored_records(case, draft, &mut state, &mut steps);
    }
    let refused = std::mem::take(&mut state.refused);
    let mut next = draft.advanced_to(state, member, case.arena);
    let has_records = damaged.has_records || (origin == Origin::Beginning && reaches_applied);
    if !damaged.has_records {
        next.take_cluster_from(member);
    }
    Corrected {
        draft: next,
        steps,
        is_proven: has_all_rows && has_records && !has_guessed,
        is_from_log: origin == Origin::Beginning && reaches_applied,
        confirmed: verified.count(),
        refused,
    }
}

/// Whether there may have been rows that no entry wrote: restored ones, or v2 keys that `etcdctl migrate` converted.
fn may_predate_the_log(member: &Member<'_>) -> bool {
    let first_v3_write =
        member.log.entries(1..=u64::MAX).find(|logged| logged.topic == Topic::Keys).map(|logged| logged.index);
    let last_v2_write = member.log.entries(1..=u64::MAX).rfind(Logged::writes_v2_key).map(|logged| logged.index);
    member.snapshots().any(|snapshot| snapshot.term == 1)
        || last_v2_write.is_some_and(|v2| first_v3_write.is_none_or(|v3| v2 < v3))
}

/// The log ends before the backend does, so all but the rows stay as stored.
fn keep_records<'s>(mut state: State<'s>, draft: &Draft<'_>, has_records: bool) -> State<'s> {
    state.index = draft.records.consistent_index;
    if has_records {
        (state.leases, state.alarms, state.auth) =
            (draft.records.leases.clone(), draft.records.alarms.clone(), draft.records.auth.clone());
        state.downgrade = draft.records.downgrade.clone();
    }
    state
}

/// The backend knows things that entries do not: a lease's minimum TTL, and up to 3.4 the password hashes.
fn prefer_stored_records(case: &Case<'_>, draft: &Draft<'_>, state: &mut State<'_>, steps: &mut Vec<String>) {
    let records = &draft.records;
    let is_changed = |topic| {
        case.member
            .log
            .entries(records.consistent_index.saturating_add(1)..=state.index)
            .any(|logged| logged.topic == topic)
    };
    if case.diagnosis.findings().has(&DB_STATE_DIFFERS) {
        steps.push("Take leases, alarms, users and roles from the WAL.".to_owned());
    } else if !is_changed(Topic::Auth) {
        state.auth = records.auth.clone();
    }
    for (id, lease) in &mut state.leases {
        lease.ttl = lease.ttl.max(records.leases.get(id).map_or(0, |stored| stored.ttl));
    }
}
