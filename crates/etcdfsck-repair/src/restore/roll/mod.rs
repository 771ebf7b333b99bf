//! Rolling a backup forward through the log of a member that has outlived it.

mod doubts;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::catalogue::Concern;
use etcdfsck_check::words::{count, span};
use etcdfsck_model::log::MARK_STEP;
use etcdfsck_model::replay::{Refusal as Denial, Replay, State, StoredState};
use etcdfsck_model::{End, Kinship, Member, Overlap};

use self::doubts::Doubts;
use super::words::{refuse, stops_short, uncommitted_note};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::unconfirmed::Witnesses;

/// A few entries may all have been refused, and so have left no row to recognise.
const ENOUGH_WRITES: usize = 4;

/// Applies the old member's entries to `state`, the backup's, up to `revision` or the last that is committed.
///
/// Gives the reason, if there is one, why the two may be two histories although nothing shows that they are.
pub(super) fn forward<'a>(
    state: &mut State<'a>,
    backup: &Member<'_>,
    diagnosis: &'a Diagnosis<'a>,
    revision: Option<i64>,
    plan: &mut Plan<'_>,
) -> Result<Option<String>> {
    let old = &diagnosis.member;
    let (log, start, first_revision) = (&old.log, state.index, state.keys.revision());
    let is_tied = tie_to_log(backup, old)
        .map_err(|reason| refuse(format!("The WAL and the backup have different histories: {reason}.")))?;
    if log.last_index() < start {
        let last = log.last_index();
        return Err(refuse(format!(
            "The WAL ends at entry {last}, before the backup's entry {start}. Leave out --replay."
        )));
    }
    if log.reach_from(start) == start && log.last_index() > start {
        if log.begun_anew_at().is_some_and(|index| index > start && index.is_multiple_of(MARK_STEP)) {
            return Err(refuse(
                "There is a gap between the backup and the WAL: the member was changed outside its WAL after this \
                 backup, for example by `shrink`, `edit`, `repair` or `member`. Use a newer backup.",
            ));
        }
        let next = log.entries(start..=u64::MAX).find(|logged| logged.index > start);
        let missing = span("entry", "entries", start + 1, next.map_or(log.last_index(), |next| next.index - 1));
        return Err(refuse(format!(
            "There is a gap between the backup and the WAL: the WAL is missing {missing}, and skipping an entry \
             changes what later entries do. Use a newer backup, or another member's WAL."
        )));
    }

    let last = old.last_to_apply().min(log.reach_from(start));
    let is_there = |state: &State<'_>| revision.is_some_and(|revision| state.keys.revision() >= revision);
    state.act_as_writer_of(log);
    if backup.backend.records.term.is_none() && log.reach_from(start) == log.last_index() {
        state.take_alarms_from(log);
    }
    let mut doubts = Doubts::new(old, start, is_tied);
    for logged in log.entries(start.saturating_add(1)..=last) {
        if is_there(state) {
            break;
        }
        let before = state.keys.revision();
        let effect = state.apply(&logged);
        if effect.refusal == Some(Denial::Undecodable) {
            return Err(stops_short(format!("Entry {} cannot be decoded.", logged.index), before));
        }
        doubts.observe(&logged, &effect, state.refused.last());
    }
    // The backup's own rows would outvote the replayed ones.
    if [0, first_revision].into_iter().any(|after| contradicts_backend(state, old, after)) {
        return Err(refuse(
            "The WAL and the backup have different histories: the replay does not produce the key versions in the old \
             member's db.",
        ));
    }
    if !is_there(state) {
        if let Some(loss) = lost_beyond(state.index, diagnosis) {
            let reason = format!("The WAL can be replayed only up to entry {}. {loss}.", state.index);
            return Err(stops_short(reason, state.keys.revision()));
        }
        if has_gone_further(old, state.keys.revision()) {
            let (reached, theirs) = (state.keys.revision(), old.backend.revision());
            return Err(refuse(format!(
                "The replay ends at revision {reached}, but the old db is at {theirs}: the member was changed outside \
                 its WAL after this backup, for example by `shrink` or `repair`. Use a newer backup."
            )));
        }
        plan.notes.extend(uncommitted_note(old));
    }
    doubts.settle(state)?;
    let has_added = state.keys.revision() > first_revision;
    let doubt = lack_of_proof(backup, old, is_tied).filter(|_| has_added && !is_confirmed(state, old, first_revision));
    let witnesses = Witnesses { member: old, rows: &old.backend.history, others: &[] };
    plan.losses.extend(witnesses.loss(&state.refused, &state.keys));
    if state.index > start {
        let (entries, reached) = (span("entry", "entries", start + 1, state.index), state.keys.revision());
        plan.step(format!("Replayed {entries} of the WAL, from revision {first_revision} to {reached}."));
    } else {
        plan.step("The WAL has the same history as the backup, and adds nothing to it.");
    }
    if old.cluster.store.has_custom_content() {
        let keys = count(old.cluster.store.keys().count(), "v2 key");
        plan.note(format!("The old directory has {keys}. Backups do not hold v2 keys, so v2 keys are not restored."));
    }
    Ok(doubt)
}

/// As a restore with `--replay` does it, for a command that only reads. Gives what is in doubt about the result.
pub fn roll_for_reading<'a>(
    state: &mut State<'a>,
    backup: &Member<'_>,
    old: &'a Diagnosis<'a>,
    revision: Option<i64>,
) -> Result<Vec<String>, String> {
    let mut plan = Plan::default();
    match forward(state, backup, old, revision, &mut plan) {
        Ok(doubt) => Ok(doubt.into_iter().chain(plan.losses.into_iter().map(|loss| loss.message)).collect()),
        Err(Error::Refused(Refusal { reason, ways_on, .. })) => {
            Err(ways_on.iter().fold(reason, |sentences, way_on| format!("{sentences} {way_on}")))
        }
        Err(error) => Err(error.to_string()),
    }
}

/// A backend does not name its cluster, and a restore can give the same IDs to a new history. So this compares content.
///
/// Whether the log's entries wrote rows of the backup, or else what shows that they are two histories.
fn tie_to_log(backup: &Member<'_>, old: &Member<'_>) -> Result<bool, String> {
    let (backend, log) = (&backup.backend, &old.log);
    let (index, theirs) = (backend.records.consistent_index, &old.cluster.membership);
    let knows = |id: &u64| old.id() == Some(*id) || theirs.members.contains_key(id) || theirs.removed.contains(id);
    let ours = &backend.records.membership.members;
    if !ours.is_empty() && !theirs.members.is_empty() && !ours.keys().any(knows) {
        return Err("they have no member in common".into());
    }
    if let Some((ours, theirs)) = backend.records.term.filter(|term| *term > 0).zip(log.term_at(index))
        && ours != theirs
    {
        return Err(format!("entry {index} has term {ours} in the backup and term {theirs} in the WAL"));
    }
    let Some(run) = log.runs().into_iter().find(|run| run.contains(&index)) else { return Ok(false) };
    let replay = Replay::run(log, StoredState::of(backend, backup.version));
    if !replay.discrepancies.is_empty() || !replay.beyond.is_empty() || !replay.fits_index(index) {
        return Err(format!("the WAL entries up to {index} do not produce the backup's key versions"));
    }
    let writes = log.entries(*run.start()..=index).filter(|logged| logged.topic.may_write_rows());
    let is_recognisable = backend.revision() > backend.records.compacted().max(1)
        && replay.has_unmatched_sure_put(log, StoredState::of(backend, backup.version));
    if is_recognisable && replay.last_stored_write.is_none() && writes.take(ENOUGH_WRITES).count() == ENOUGH_WRITES {
        return Err(format!(
            "none of the WAL entries up to {index} wrote the backup's revision {}",
            backend.revision()
        ));
    }
    Ok(replay.verified.count() > 0)
}

/// Why the backup and the log may be two histories, although nothing shows that they are.
fn lack_of_proof(backup: &Member<'_>, old: &Member<'_>, is_tied: bool) -> Option<String> {
    let (log, start) = (&old.log, backup.backend.records.consistent_index);
    if log.may_hide_edit_at(start) {
        return Some(format!(
            "etcdfsck began this WAL at entry {start}, and the backup is at the same entry. If etcdfsck changed the \
             data at that point, as `shrink` or a revision bump does, and the backup is from before that change, the \
             replay produces different data than etcd had."
        ));
    }
    let is_empty = backup.backend.revision() <= 1 && log.first_index() == Some(1) && !log.is_born_from_restore();
    (!is_tied && !is_empty).then(|| {
        "No WAL entry wrote a key version that is in the backup, and no old db confirms the replay. If the member was \
         restored or changed outside its WAL after this backup, the replay produces different data than etcd had."
            .to_owned()
    })
}

/// Whether the old backend has rows that the replay wrote, and none otherwise.
fn is_confirmed(state: &State<'_>, old: &Member<'_>, after: i64) -> bool {
    let replayed = state.keys.rows().filter(|row| row.revision.main > after);
    Overlap::of(replayed, old.backend.history.decoded()).kinship() == Kinship::Same
}

/// The old backend is often why there is a restore, so a few wrong rows in it prove nothing.
fn contradicts_backend(state: &State<'_>, old: &Member<'_>, after: i64) -> bool {
    let replayed = state.keys.rows().filter(|row| row.revision.main > after);
    Overlap::of(replayed, old.backend.history.decoded()).kinship() == Kinship::Other
}

/// In a damaged backend, a single row beyond `revision` may be part of the damage.
fn has_gone_further(old: &Member<'_>, revision: i64) -> bool {
    let (backend, history) = (&old.backend, &old.backend.history);
    history.rows().len() - history.end_of(revision) > 1 || (backend.is_whole() && backend.revision() > revision)
}

/// Why there may have been committed entries after `index`.
fn lost_beyond(index: u64, diagnosis: &Diagnosis<'_>) -> Option<String> {
    let old = &diagnosis.member;
    let known = old.last_to_apply().max(old.backend.records.consistent_index);
    if known > index {
        return Some(format!("The member had already reached entry {known}"));
    }
    let mut damage =
        diagnosis.findings().iter().filter(|finding| finding.is_error() && finding.concern() == Concern::Log);
    if let Some(finding) = damage.find(|finding| finding.evidence.raft_index.is_some_and(|at| at > index)) {
        Some(finding.message.clone())
    } else if old.log_end() == End::Lost {
        Some("The end of the WAL is damaged, and the damage may hide later entries".into())
    } else {
        let is_open = old.log_may_have_gone_on() && !old.backend.has_all_records();
        is_open.then(|| {
            "The last WAL file is truncated or the next one is missing, and no db shows where the WAL ended".into()
        })
    }
}
