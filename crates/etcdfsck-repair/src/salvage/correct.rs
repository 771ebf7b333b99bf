//! Corrects and completes a draft from the log, and keeps track of what that leaves unproven.

use std::ops::RangeInclusive;

use etcdfsck_check::catalogue::backend::DB_STATE_DIFFERS;
use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::Topic;
use etcdfsck_model::backend::Records;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::{Discrepancy, Guide, Origin, Replay, State};
use etcdfsck_model::{End, Member};

use super::case::Case;
use super::draft::Draft;

/// One correction can uncover another: a changed key name hides its row from every later entry.
const ROUNDS: usize = 4;

pub(super) type Holes = Vec<RangeInclusive<Revision>>;

/// A draft, and what is known to be wrong with it.
#[derive(Clone)]
pub(super) struct Damaged<'a> {
    pub draft: Draft<'a>,
    pub holes: Holes,
    /// Whether its leases, users and members could all be read.
    pub has_records: bool,
    /// From the member's own file. Another's consistent index may count the entries of another log.
    pub is_own: bool,
    /// No copy is left to try, so a row with a guessed revision is better than none.
    pub is_last_resort: bool,
}

/// A draft that the log has corrected, up to the last committed entry that follows without a gap.
pub(super) struct Corrected<'a> {
    pub left: Damaged<'a>,
    pub steps: Vec<String>,
    /// Last values from the log of keys that have no row, with no revision known for them.
    pub homeless: Vec<(Vec<u8>, Vec<u8>)>,
    /// Keys whose rows are, or were made, other than what the log can prove.
    pub doubtful: Vec<Vec<u8>>,
    /// Whether the draft's newest row is known to be where the log left off.
    pub is_aligned: bool,
    /// How many rows the log confirmed.
    pub confirmed: usize,
}

impl Corrected<'_> {
    pub fn is_proven(&self) -> bool {
        self.is_aligned
            && self.left.holes.is_empty()
            && self.left.has_records
            && self.homeless.is_empty()
            && self.doubtful.is_empty()
    }
}

pub(super) fn correct<'a>(case: &Case<'a>, mut damaged: Damaged<'a>) -> Corrected<'a> {
    let (mut steps, mut doubtful) = (Vec::new(), Vec::new());
    let mut rounds = 1..ROUNDS;
    loop {
        let replay = replay(case, &damaged);
        match rounds.next().and_then(|_| revise(case, &damaged, &replay, &mut steps, &mut doubtful)) {
            Some(draft) => damaged.draft = draft,
            None => return conclude(case, &damaged, replay, steps, doubtful),
        }
    }
}

fn replay<'r>(case: &Case<'r>, damaged: &'r Damaged<'r>) -> Replay<'r> {
    let (Draft { history, records, .. }, log) = (&damaged.draft, &case.member.log);
    let guide = Guide {
        history,
        records,
        version: case.member.version,
        has_holes: !damaged.holes.is_empty(),
        follows_drift: true,
    };
    match Replay::run(log, guide) {
        // A log that begins at the first entry needs nothing from the backend, so it has the last word.
        replay if replay.has_drifted && replay.origin == Origin::Beginning => {
            Replay::from(log, Guide { follows_drift: false, ..guide }, Origin::Beginning, &mut |_, _, _| {})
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
    doubtful: &mut Vec<Vec<u8>>,
) -> Option<Draft<'a>> {
    let (draft, log) = (&damaged.draft, &case.member.log);
    let applied = draft.records.consistent_index;
    let is_too_high = case.end == End::IndexTooHigh && applied > log.last_index();
    if let Some(index) =
        replay.last_stored_write.filter(|index| is_too_high || *index > applied).filter(|_| damaged.has_records)
    {
        steps.push(format!(
            "Correct the consistent index from {applied} to {index}: the log shows that this entry wrote the last row."
        ));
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
            if draft.history.row(*position).value.len() != logged.value.len() || !damaged.holes.is_empty() {
                doubtful.push(logged.key.to_vec());
            }
            rows.get_or_insert_with(|| draft.history.rows().to_vec())[*position] = case.arena.store(logged)?;
            corrected += 1;
        }
    }
    let Some(rows) = rows else {
        return damaged.is_last_resort.then(|| refill(case, damaged, replay, revision, steps, doubtful))?;
    };
    steps.push(format!("Correct {} from the same writes in the log.", count(corrected, "old row")));
    Some(draft.with_rows(rows))
}

/// Puts the logged last values of keys without a row into the holes before `origin`, in the order of their entries.
/// The values are right; a revision is only where the key's next row states it, or the hole leaves no choice.
fn refill<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    replay: &Replay<'_>,
    origin: i64,
    steps: &mut Vec<String>,
    doubtful: &mut Vec<Vec<u8>>,
) -> Option<Draft<'a>> {
    let history = &damaged.draft.history;
    let absent = replay.discrepancies.iter().filter_map(|discrepancy| match *discrepancy {
        Discrepancy::KeyMissing { index, key, value, .. } => Some((index, key, value)),
        _ => None,
    });
    let mut absent: Vec<_> = absent.collect();
    absent.sort_unstable();
    let last = origin.min(damaged.draft.records.compacted());
    let places =
        damaged.holes.iter().flat_map(|hole| (hole.start().main.max(2)..=hole.end().main.min(last)).take(absent.len()));
    let mut places = places.filter(|main| history.positions_of(*main).is_empty()).peekable();
    let (mut rows, mut free) = (history.rows().to_vec(), None);
    for &(_, key, value) in &absent {
        // With more keys than revisions, the rest share the last one, as a transaction's would.
        free = places.peek().copied().or(free);
        let Some(free) = free else { break };
        let first = std::iter::successors(history.newest_before(key, usize::MAX), |at| history.previous(*at)).last();
        let next = first.map(|position| history.row(position)).filter(|next| next.version > 1);
        let (main, create_revision, version) = match next {
            Some(next) if next.version == 2 => (next.create_revision, next.create_revision, 1),
            Some(next) => (free.max(next.create_revision), next.create_revision, next.version - 1),
            None => (free, free, 1),
        };
        places.next_if_eq(&main);
        let sub = rows[history.rows().len()..].iter().filter(|row| row.main() == main).count() as i64;
        let row = Row {
            revision: Revision { main, sub },
            key,
            value,
            create_revision,
            mod_revision: main,
            version,
            ..Row::default()
        };
        if main <= last && history.positions_of(main).is_empty() {
            rows.extend(case.arena.store(&row));
            doubtful.push(key.to_vec());
        }
    }
    let added = Some(rows.len() - history.rows().len()).filter(|added| *added > 0)?;
    steps.push(format!("Put the last values of {} back from the log.", count(added, "key")));
    rows.sort_by_key(|row| row.revision());
    Some(damaged.draft.with_rows(rows))
}

fn conclude<'a>(
    case: &Case<'a>,
    damaged: &Damaged<'a>,
    replay: Replay<'_>,
    mut steps: Vec<String>,
    mut doubtful: Vec<Vec<u8>>,
) -> Corrected<'a> {
    let (draft, member) = (&damaged.draft, case.member);
    let applied = draft.records.consistent_index;
    let is_misplaced =
        !damaged.is_own && replay.unmatched_puts(&member.log) > 0 && draft.revision() > draft.records.compacted();
    let Replay { origin, mut state, discrepancies, beyond, undecided, has_drifted, verified, .. } = replay;
    let (from_index, from_revision) = match origin {
        Origin::Beginning => (0, 0),
        Origin::Anchor { index, revision } => (index, revision),
    };
    let (reached, reaches_applied) = (state.keys.revision(), state.index >= applied);
    let has_top = damaged.holes.last().is_none_or(|hole| hole.end().main < i64::MAX);
    let is_aligned = (origin == Origin::Beginning || from_index < applied || has_top) && !is_misplaced;

    let (mut homeless, mut differing) = (Vec::new(), 0);
    for discrepancy in &discrepancies {
        match *discrepancy {
            Discrepancy::Differs { logged, .. } if has_drifted => doubtful.push(logged.key.to_vec()),
            Discrepancy::Differs { .. } => differing += 1,
            Discrepancy::RowMissing { .. } => {}
            Discrepancy::KeyMissing { key, value, is_certain, .. } => {
                homeless.push((key.to_vec(), value.to_vec(), is_certain))
            }
            Discrepancy::Skipped { logged, .. } => doubtful.push(logged.key.to_vec()),
            Discrepancy::Unexplained { position } => doubtful.push(draft.history.row(position).key.to_vec()),
        }
    }
    let guessed = |(_, index): &&(Row<'_>, u64)| undecided.binary_search(index).is_ok();
    doubtful.extend(state.keys.written().iter().filter(guessed).map(|(row, _)| row.key.to_vec()));
    if reaches_applied && case.end != End::Lost {
        doubtful.extend(beyond.map(|position| draft.history.row(position).key.to_vec()));
    }
    let added = state.keys.written().iter().filter(|(row, _)| {
        row.revision.main > state.keys.compacted() || state.keys.versions(row.key).first() == Some(row)
    });
    match (differing, added.count().saturating_sub(differing)) {
        (0, 0) => {}
        (0, added) => steps.push(format!("Take {} from the log.", count(added, "row"))),
        (differing, 0) => steps.push(format!("Correct {} from the log.", count(differing, "row"))),
        (differing, added) => {
            steps.push(format!("Correct {} and take {added} more from the log.", count(differing, "row")))
        }
    }

    // With rows missing before its origin, a replay can take other branches than etcd did, and so proves nothing.
    let starts_whole = (origin == Origin::Beginning && (verified.count() > 0 || !may_predate_the_log(member)))
        || damaged.holes.iter().all(|hole| hole.start().main > from_revision);
    let is_closed = |hole: &RangeInclusive<Revision>| {
        starts_whole && is_aligned && (hole.end().main <= reached || (reaches_applied && reached >= draft.revision()))
    };
    let holes: Holes = damaged.holes.iter().filter(|hole| !is_closed(hole)).cloned().collect();
    let homeless = homeless.into_iter().filter(|(.., is_certain)| *is_certain || !holes.is_empty());
    let homeless = homeless.map(|(key, value, _)| (key, value)).collect();
    state.keys.adopt_up_to(draft.revision());
    state.keys.compact(draft.records.compacted());
    if !reaches_applied {
        state = keep_records(state, draft, damaged.has_records);
    } else if damaged.has_records {
        prefer_stored_records(case, draft, &mut state, &mut steps);
    }
    let mut next = draft.advanced_to(state, member, case.arena);
    let has_records = damaged.has_records || (origin == Origin::Beginning && reaches_applied);
    if !damaged.has_records {
        cluster_records(member, &mut next.records);
    }
    Corrected {
        left: Damaged { draft: next, holes, has_records, ..*damaged },
        steps,
        homeless,
        doubtful,
        is_aligned,
        confirmed: verified.count(),
    }
}

/// Fills in the members and versions that a backend keeps, from the `.snap` file and the log.
fn cluster_records(member: &Member<'_>, records: &mut Records) {
    let index = records.consistent_index;
    let cluster = member.cluster_at(index).unwrap_or_else(|| member.cluster.clone());
    if member.version.stores_term() {
        records.term = Some(member.log.term_at(index).or(records.term).unwrap_or(member.log.state.term));
        records.conf_state = Some(cluster.conf_state);
    }
    records.storage_version =
        records.storage_version.or(cluster.membership.cluster_version.filter(|version| !version.has_v2_store()));
    records.membership = cluster.membership;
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
        steps.push("Take leases, alarms, users and roles from the log.".to_owned());
    } else if !is_changed(Topic::Auth) {
        state.auth = records.auth.clone();
    }
    for (id, lease) in &mut state.leases {
        lease.ttl = lease.ttl.max(records.leases.get(id).map_or(0, |stored| stored.ttl));
    }
}
