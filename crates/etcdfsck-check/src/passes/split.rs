//! Whether the member's own log and own backend are one history.
//!
//! Damage changes a few bytes, or takes rows away, or brings old pages back, whose rows are still right. It does not
//! make well-formed rows that no entry put, one after the other.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;

use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_model::backend::{History, Records};
use etcdfsck_model::log::Log;
use etcdfsck_model::replay::{Discrepancy, Origin, Replay, State, StoredState};
use etcdfsck_model::{End, Member};
use etcdfsck_source::{Files, Kind};

use super::in_backend;
use crate::Finding;
use crate::catalogue::log as codes;
use crate::words::shown_path;

/// Damage to a stretch of bytes can leave a wrong row at each of its ends.
const FOREIGN_IN_A_ROW: usize = 3;

/// How a member came to hold two histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// The backend has rows that this log never wrote, as when etcd has begun a new log over it.
    Rows,
    /// The backend comes from a restore, and the log from before that. The restore's own log may be in `member/wal`.
    Restore { has_own_log: bool },
}

/// What the log says about the rows that it should have written.
#[derive(Clone, Copy, Debug, Default)]
struct Signs {
    confirmed: usize,
    /// Rows that no entry puts, and keys that were created by another entry than the backend says.
    foreign: usize,
    /// The most of those rows without a confirmed one between them.
    foreign_in_a_row: usize,
    /// The log has puts that the backend should have applied, and the backend has another term or other members.
    has_other_records: bool,
    /// The backend lacks the log's last puts, and the log the backend's. That shows where a replay finds no anchor.
    ends_differ: bool,
}

impl Signs {
    /// The dangerous decision: if not, a repair corrects the backend from the log.
    fn show_two_histories(self) -> bool {
        self.foreign_in_a_row >= FOREIGN_IN_A_ROW
            || (self.confirmed == 0 && (self.foreign > 1 || self.has_other_records || self.ends_differ))
    }
}

pub(crate) fn find(member: &Member<'_>, replay: &Replay<'_>) -> Option<Split> {
    if member.files.kind != Kind::DataDir || member.backend.history.rows().is_empty() || member.is_outcast() {
        return None;
    }
    if let Some(restore) = restore_beside_old_log(member) {
        return Some(restore);
    }
    // Where etcd has cut its log and kept a copy, that copy explains the rows.
    (weigh(member, replay).show_two_histories() && member.cuts().is_empty()).then_some(Split::Rows)
}

pub(crate) fn describe(member: &Member<'_>, split: Split) -> Finding {
    let log = shown_path(&member.files.wal_dir);
    match split {
        Split::Rows => {
            let message = "The db and the WAL have different histories: the db holds writes that this WAL never made";
            in_backend(member, &codes::TWO_HISTORIES, message)
                .detail("A new WAL was started with an older db, or one of the two came from somewhere else.")
        }
        Split::Restore { has_own_log } => {
            let message = format!("The db comes from a restore, and the WAL in {log} is from before that restore");
            let finding = in_backend(member, &codes::WAL_BEFORE_RESTORE, message);
            if has_own_log { finding.detail("The restore wrote its own WAL, in member/wal.") } else { finding }
        }
    }
}

fn restore_beside_old_log(member: &Member<'_>) -> Option<Split> {
    let (log, records) = (&member.log, &member.backend.records);
    let applied = records.consistent_index;
    // Damage may have taken the record of the restore.
    let has_whole_start = log.scans.first()?.faults().all(|(offset, _)| log.last_index_before(0, offset) > applied);
    let lacks_restore = !log.is_born_from_restore() && has_whole_start;

    let inner = member.files.separate_wal_dir().map(|_| member.files.snap_dir.with_file_name("wal"));
    if let Some(inner) = inner.and_then(|path| Files::open(&path, None).ok()) {
        let own = Log::read(&inner.segments);
        // A log that was copied to the other place, and went on there, is the older of the two.
        if own.is_born_from_restore()
            && (own.snapshot_index()..=own.last_index()).contains(&applied)
            && (lacks_restore || last_written(&inner) > last_written(member.files))
            && !goes_on_from(log, &own)
        {
            return Some(Split::Restore { has_own_log: true });
        }
    }
    // No write is ever made in term 1, so rows at such an index came with a restore.
    let has_restores_snapshot = member.snapshots().any(|snapshot| (snapshot.index, snapshot.term) == (applied, 1));
    let is_fresh = has_restores_snapshot
        || (records.term == Some(1) && applied == records.membership.members.len() as u64 && applied > 0);
    (is_fresh && lacks_restore && log.last_index() > applied).then_some(Split::Restore { has_own_log: false })
}

fn last_written(files: &Files) -> Option<(i64, i64)> {
    let metadata = files.segments.last()?.blob.metadata();
    Some((metadata.mtime(), metadata.mtime_nsec()))
}

/// Whether `log` has the last entry of `earlier`, or is as yet no longer than that.
fn goes_on_from(log: &Log<'_>, earlier: &Log<'_>) -> bool {
    let last = earlier.entries(1..=u64::MAX).rfind(|logged| logged.term > 1 && !logged.entry().data.is_empty());
    match last {
        Some(last) => log.entry(last.index).is_some_and(|logged| logged.entry() == last.entry()),
        None => log.last_index() <= earlier.last_index(),
    }
}

fn weigh(member: &Member<'_>, replay: &Replay<'_>) -> Signs {
    let (log, history) = (&member.log, &member.backend.history);
    let mut signs = Signs { confirmed: replay.verified.count(), ..Signs::default() };
    if signs.confirmed == 0 {
        signs.has_other_records = has_other_records(member) && replay.unmatched_puts(log) > 0;
        signs.ends_differ = member.has_applied_other_puts_than(member)
            && replay.has_unmatched_sure_put(log, StoredState::of(&member.backend, member.version));
        if replay.origin == Origin::Beginning {
            signs.foreign = foreign_creations(member);
        }
    }
    let suspects = suspects(member, replay);
    if suspects.is_empty() {
        return signs;
    }
    let mut unlogged: HashSet<(&[u8], &[u8])> =
        suspects.iter().map(|position| history.row(*position)).map(|row| (row.key, row.value)).collect();
    let mut keeps_value = HashSet::new();
    for put in log.entries(1..=u64::MAX).flat_map(|logged| logged.puts()) {
        unlogged.remove(&(put.key, put.value));
        keeps_value.extend(put.ignore_value.then_some(put.key));
    }
    // With rows missing, a replay may anchor too early, and take rows from before the log for ones that it should have
    // written. Those after a confirmed row are surely its own.
    let is_anchor_sure =
        replay.origin == Origin::Beginning || (member.backend.is_whole() && member.row_faults().is_empty());
    let mut positions = 0..history.rows().len();
    if !is_anchor_sure {
        positions.start = positions.clone().rfind(|at| replay.verified.contains(*at)).unwrap_or(positions.end);
    }
    let mut in_a_row = 0;
    for position in positions {
        if replay.verified.contains(position) {
            in_a_row = 0;
        } else if suspects.contains(&position) {
            let row = history.row(position);
            if unlogged.contains(&(row.key, row.value)) && !keeps_value.contains(row.key) {
                in_a_row += 1;
                signs.foreign += 1;
                signs.foreign_in_a_row = signs.foreign_in_a_row.max(in_a_row);
            }
        }
    }
    signs
}

/// The rows with a value that the log should account for and does not, but for those with one flipped bit.
fn suspects(member: &Member<'_>, replay: &Replay<'_>) -> BTreeSet<usize> {
    let (history, applied) = (&member.backend.history, member.backend.records.consistent_index);
    let (mut suspects, mut flipped) = (BTreeSet::new(), BTreeSet::new());
    for discrepancy in &replay.discrepancies {
        match *discrepancy {
            Discrepancy::Differs { position, logged, .. } => {
                let row = history.row(position);
                let is_flipped = (row.key == logged.key && differ_by_one_bit(row.value, logged.value))
                    || (row.value == logged.value && differ_by_one_bit(row.key, logged.key));
                if is_flipped { &mut flipped } else { &mut suspects }.insert(position);
            }
            Discrepancy::Unexplained { position } => _ = suspects.insert(position),
            _ => {}
        }
    }
    // Rows beyond a log that is whole. If it wrote those before, they are only newer pages under an older index.
    let is_covered = applied <= replay.state.index && member.log_end() == End::Clean;
    if is_covered
        && replay.verified.count() == 0
        && member.backend.is_whole()
        && member.row_faults().is_empty()
        && replay.state.index == member.log.last_index()
    {
        suspects.extend(replay.beyond.clone());
    }
    // An old page can bring back a row from before the log.
    if let Origin::Anchor { revision, .. } = replay.origin {
        suspects = suspects.split_off(&history.end_of(revision));
    }
    suspects.retain(|position| !history.rows()[*position].is_tombstone() && !flipped.contains(position));
    suspects
}

fn has_other_records(member: &Member<'_>) -> bool {
    let records = &member.backend.records;
    let stored = records.term.filter(|term| *term > 0);
    let terms = stored.zip(member.log.term_at(records.consistent_index));
    let (listed, own) = (&records.membership.members, &member.cluster.membership);
    let is_known = |id: &u64| own.members.contains_key(id) || own.removed.contains(id);
    // A restore by 3.4 leaves the members of the old cluster in the backend.
    let has_other_members = stored.is_some() && member.cluster_is_certain && !listed.is_empty();
    terms.is_some_and(|(stored, logged)| stored != logged) || (has_other_members && !listed.keys().any(is_known))
}

/// Compaction may have taken every row that a log from the first entry could be held against, but each key still says
/// at which revision it was created. Counts those that the log contradicts, if it confirms none.
fn foreign_creations(member: &Member<'_>) -> usize {
    let (history, empty) = (&member.backend.history, History::default());
    let mut state = State::at(&empty, &Records::default(), 1, member.version);
    state.apply_all(member.log.entries_after(0, member.committed()));
    let mut written = BTreeMap::<i64, BTreeSet<&[u8]>>::new();
    for (row, _) in state.keys.written() {
        written.entry(row.revision.main).or_default().insert(row.key);
    }
    let mut foreign = 0;
    for row in history.live_positions().map(|position| history.row(position)) {
        match written.get(&row.create_revision) {
            Some(keys) if keys.contains(row.key) => return 0,
            // Its own row speaks for a key that was written once.
            Some(_) if row.create_revision != row.revision.main => foreign += 1,
            _ => {}
        }
    }
    foreign
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_wrong_rows_are_damage_and_a_run_of_them_is_another_history() {
        for (confirmed, foreign, foreign_in_a_row, has_other_records, is_split) in [
            (0, 0, 0, false, false),
            (0, 1, 1, false, false),
            (0, 2, 0, false, true),
            (0, 0, 0, true, true),
            (50, 9, 2, false, false),
            (50, 3, 3, false, true),
            (50, 0, 0, true, false),
        ] {
            let signs = Signs { confirmed, foreign, foreign_in_a_row, has_other_records, ends_differ: false };
            assert_eq!(signs.show_two_histories(), is_split, "{signs:?}");
            assert_eq!(Signs { ends_differ: true, ..signs }.show_two_histories(), is_split || confirmed == 0);
        }
    }
}
