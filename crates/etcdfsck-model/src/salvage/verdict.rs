//! Decides each key once the log has been replayed, and makes the result obey etcd's own rules.

use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::Lease;
use foldhash::{HashMap, HashSet};

use super::course::Replayed;
use super::evidence::{Evidence, Fate};
use super::pool::Place;
use super::scan::Condition;
use super::{Base, BaseOrigin, Doubt, Open, Tally};
use crate::backend::{Arena, History, Records, RowFault, StoredRow, row_faults};
use crate::replay::Keyspace;
use crate::{End, Member};

/// For a lease whose record is gone: long enough for its owner to come back and renew it.
const STAND_IN_TTL: i64 = 3600;

pub(super) struct Decided<'a> {
    pub history: History<'a>,
    pub records: Records,
    pub open: Open<'a>,
    pub tally: Tally,
}

/// Where a row of the result comes from.
#[derive(Clone, Copy)]
enum Witness {
    /// This position in the evidence.
    Page(usize),
    /// The entry of this index, and the position among the rows that the replay wrote.
    Entry { index: u64, written: usize },
}

struct Judge<'j, 'a> {
    evidence: &'j Evidence<'a>,
    replayed: &'j Replayed<'j>,
    /// Every row that counts so far, and the witness of each.
    history: History<'a>,
    witnesses: Vec<Witness>,
    /// The last revision at which a key can have been deleted without a trace in the pages or the log.
    traceless_until: i64,
    /// Whether a lease that the result lacks has probably ended, and whether it certainly has.
    has_newest_leases: bool,
    has_all_leases: bool,
    open: Open<'a>,
    /// Keys of which no row is to stay.
    gone: HashSet<&'a [u8]>,
}

pub(super) fn decide<'s, 'a: 's>(
    member: &Member<'a>,
    evidence: &Evidence<'a>,
    base: &Base<'a>,
    mut replayed: Replayed<'s>,
    arena: &'a Arena,
) -> Decided<'a> {
    let (applied, requests) = (base.records.consistent_index, &evidence.requests);
    let index = applied.max(requests.last).max(member.backend.records.consistent_index.min(member.log.last_index()));
    let mut open = Open::default();
    if base.origin != BaseOrigin::Remains {
        open.entries = requests.gaps(applied.saturating_add(1)..=index);
    }
    if let BaseOrigin::Other(other) = base.origin {
        open.has_unproven_records = evidence.ties.iter().any(|tie| tie.other == other && tie.through == 0);
    }
    let logged_to = replayed.state.keys.revision();
    if takes_rows_beyond(member, evidence, &replayed, applied) {
        open.outruns_log = applied > member.log.last_index()
            || (evidence.top() > logged_to && replayed.has_firm_end && requests.gaps(index..=index).is_empty());
        replayed.state.keys.adopt_up_to(evidence.top().max(evidence.compacted));
    }
    open.holes = replayed.covered.holes(last_possible_revision(evidence, &replayed, logged_to, index));

    let (rows, witnesses) = collect_rows(evidence, &replayed, arena);
    // The lease of a row that compaction has passed was granted long before any commit that is left.
    let has_newest_leases =
        base.origin == BaseOrigin::OwnFile || (base.origin != BaseOrigin::Remains && open.entries.is_empty());
    let mut judge = Judge {
        evidence,
        replayed: &replayed,
        history: History::new(rows),
        witnesses,
        traceless_until: traceless_until(evidence.compacted, &replayed.logged),
        has_newest_leases,
        has_all_leases: has_newest_leases && base.has_all_leases(evidence),
        open,
        gone: HashSet::default(),
    };
    judge.decide_keys(member, arena);
    let (rows, mut tally) = judge.remaining_rows();
    tally.refuted = replayed.ledger.refuted.clone();
    let Judge { mut open, history: judged, witnesses, .. } = judge;

    let state = replayed.state;
    open.refused = state.refused;
    let compacted = evidence.compacted.max(state.keys.compacted()).min(state.keys.revision());
    let mut records = Records {
        consistent_index: index,
        leases: state.leases,
        alarms: state.alarms,
        auth: state.auth,
        downgrade: state.downgrade,
        ..base.records.clone()
    };
    let mut history = compact(History::new(rows), state.keys.revision(), compacted, &mut records, &mut open);
    let mut judged = judged.rows().iter().zip(witnesses);
    for position in 0..history.rows().len() {
        let revision = history.rows()[position].revision();
        if let Some((_, Witness::Entry { written, .. })) = judged.find(|(row, _)| row.revision() == revision)
            && let Some(row) =
                arena.store(&Row { value: state.keys.written()[written].0.value, ..history.row(position) })
        {
            history.replace_value(position, row);
        }
    }
    provide_leases(&history, base, &mut records, &mut open);
    Decided { history, records, open, tally }
}

/// Rows after the log's last write show writes whose entries are lost, but for two cases.
fn takes_rows_beyond(member: &Member<'_>, evidence: &Evidence<'_>, replayed: &Replayed<'_>, applied: u64) -> bool {
    let last = evidence.requests.last;
    // A voter's log has the entries that it may not yet call committed, and a restart would write them again.
    let are_still_to_come = !member.is_sole_voter() && member.log.last_index() > last;
    // The free pages of a backup can be newer than the backup.
    let (earlier, beyond) = evidence.facts.split_at(evidence.history.end_of(replayed.state.keys.revision()));
    let goes_on_from_the_log = earlier.last().is_some_and(|facts| facts.place != Place::Tree)
        && replayed.ledger.confirmed.contains(&(earlier.len() - 1));
    let are_of_old_cluster = member.log.is_born_from_restore()
        && !goes_on_from_the_log
        && member.log_end() == End::Clean
        && beyond.iter().all(|facts| matches!(facts.place, Place::Leaf | Place::Fragment));
    applied > last || !(are_still_to_come || are_of_old_cluster)
}

/// The highest revision that the store can have had after entry `index`. `i64::MAX` if nothing bounds it.
fn last_possible_revision(evidence: &Evidence<'_>, replayed: &Replayed<'_>, logged_to: i64, index: u64) -> i64 {
    let (revision, requests) = (replayed.state.keys.revision(), &evidence.requests);
    let after = |from: u64, at: i64| {
        let missing: u64 =
            requests.gaps(from.saturating_add(1)..=index).iter().map(|gap| gap.end() - gap.start() + 1).sum();
        at.saturating_add(requests.writes_between(from.saturating_add(1), u64::MAX)).saturating_add_unsigned(missing)
    };
    let by_marks = evidence.marks.iter().filter(|mark| mark.is_trusted).map(|mark| after(mark.index, mark.revision));
    let by_log = requests.runs.last().filter(|_| replayed.has_firm_end).map(|run| after(*run.end(), logged_to));
    by_marks.chain(by_log).min().unwrap_or(i64::MAX).max(revision)
}

fn traceless_until(compacted: i64, logged: &[RangeInclusive<i64>]) -> i64 {
    let mut until = compacted;
    for revisions in logged.iter().rev() {
        if revisions.contains(&until) {
            until = revisions.start() - 1;
        }
    }
    until
}

/// The adopted rows and the written ones in order. These get their values only if they outlast compaction.
/// An estimated version is counted back from the key's next real row.
fn collect_rows<'a>(
    evidence: &Evidence<'a>,
    replayed: &Replayed<'_>,
    arena: &'a Arena,
) -> (Vec<StoredRow<'a>>, Vec<Witness>) {
    let (keys, history) = (&replayed.state.keys, &evidence.history);
    let mut all: Vec<_> = keys.adopted().map(|position| (history.rows()[position], Witness::Page(position))).collect();
    let mut recounts: HashMap<&[u8], Recount<'_>> = HashMap::default();
    // The keys of which a later written row is below the compaction point.
    let mut overwritten: HashSet<&[u8]> = HashSet::default();
    for (written, &(mut row, index)) in keys.written().iter().enumerate().rev() {
        if replayed.ledger.forgotten.get(row.key).is_some_and(|gone_at| row.revision.main <= *gone_at) {
            continue;
        }
        if replayed.ledger.recounted_rows.contains(&row.revision) {
            let newest = || Recount { earlier: history.newest_before(row.key, usize::MAX), next: None };
            recounts.entry(row.key).or_insert_with(newest).correct(&mut row, history);
        }
        // Nearly all of an old member's log: replaced before the compaction, and shown by the pages to be gone.
        let main = row.revision.main;
        let is_compacted = main <= evidence.compacted && history.position_of(row.revision).is_none();
        if is_compacted && !overwritten.insert(row.key) && evidence.covered.has(main..=main) {
            continue;
        }
        all.extend(arena.store(&Row { value: &[], ..row }).map(|stored| (stored, Witness::Entry { index, written })));
    }
    all.sort_by_key(|(row, _)| row.revision());
    all.dedup_by_key(|(row, _)| row.revision());
    all.into_iter().unzip()
}

/// Goes back through one key's rows.
struct Recount<'r> {
    /// Its newest row on any page that has not been passed.
    earlier: Option<usize>,
    /// The oldest that has, from a page or estimated.
    next: Option<Row<'r>>,
}

impl<'r> Recount<'r> {
    fn correct(&mut self, row: &mut Row<'r>, history: &History<'r>) {
        while let Some(position) = self.earlier.filter(|at| history.rows()[*at].main() > row.revision.main) {
            if self.next.is_none_or(|next| history.rows()[position].revision() <= next.revision) {
                self.next = Some(history.row(position));
            }
            self.earlier = history.previous(position);
        }
        if let Some(next) = self.next.filter(|next| next.version > 1 && next.create_revision <= row.revision.main) {
            (row.create_revision, row.version) = (next.create_revision, next.version - 1);
        }
        self.next = Some(*row);
    }
}

impl<'a> Judge<'_, 'a> {
    fn decide_keys(&mut self, member: &Member<'a>, arena: &'a Arena) {
        let log_start = self.replayed.logged.first().map_or(i64::MAX, |revisions| *revisions.start());
        let mut first_lost_write = self.open.holes.iter().map(|hole| *hole.start()).find(|first| *first >= log_start);
        for position in 0..self.witnesses.len() {
            let row = self.history.rows()[position];
            if self.history.next(position).is_some() || row.is_bump() {
                continue;
            }
            let doubt = match self.witnesses[position] {
                Witness::Page(found) => self.doubt_about_stored(position, found),
                Witness::Entry { index, .. } => self.doubt_about_written(row, index),
            };
            if doubt == Some(Doubt::Torn) && row.main() >= log_start {
                first_lost_write = Some(first_lost_write.map_or(row.main(), |first| first.min(row.main())));
            }
            let is_late = first_lost_write.is_some_and(|first| row.main() > first);
            if let Some(doubt) = doubt.or(is_late.then_some(Doubt::AfterLostWrites)) {
                self.open.keys.insert(row.key(), doubt);
            }
        }
        // The replay has left out the rows that were passed over, also by a page that may not be what it seems.
        let found = &self.evidence.history;
        for position in found.live_positions().filter(|at| self.evidence.facts[*at].fate == Fate::ProbablyRemoved) {
            let row = found.rows()[position];
            if self.history.newest(row.key()).is_none() {
                self.open.keys.entry(row.key()).or_insert(Doubt::Unproven);
            }
        }
        for key in &self.replayed.ledger.doubted {
            if let Some(row) = arena.store(&Row::deletion(Revision::default(), key)) {
                self.open.keys.entry(row.key()).or_insert(Doubt::Unproven);
            }
        }
        // What is left of a row that does not decode still names its key.
        for bad in &member.backend.bad_rows {
            let (key, revision) =
                (Row::key_of(bad.stored), Revision::decode(bad.row_key).map(|(revision, _)| revision));
            let is_lost = |revision: Revision| {
                self.open.holes.iter().any(|hole| hole.contains(&revision.main))
                    && self.history.newest(key).is_none_or(|newest| newest.revision < revision)
            };
            if !key.is_empty() && revision.is_some_and(is_lost) {
                self.open.keys.insert(key, Doubt::Torn);
            }
        }
        self.open.recounted.retain(|key| !self.open.keys.contains_key(key) && !self.gone.contains(key));
    }

    /// For the last row of a key, which is `found` in the evidence.
    fn doubt_about_stored(&mut self, position: usize, found: usize) -> Option<Doubt> {
        let (row, facts) = (self.history.rows()[position], self.evidence.facts[found]);
        let is_logged = self.replayed.ledger.confirmed.contains(&found);
        if row.is_tombstone() {
            let ends_a_value = self.history.previous(position).is_some();
            return (matches!(facts.place, Place::Untied(_)) && ends_a_value && !is_logged).then_some(Doubt::Unproven);
        }
        // A leaf that the newest tree does not lead to may have been replaced, and be older than its commit says.
        let Evidence { commits, compacted, is_calm, .. } = self.evidence;
        let has_newest_tree = || commits.iter().any(|it| it.key_root.is_some() && it.records.compacted() >= *compacted);
        let is_date_unsure =
            !is_calm && facts.place == Place::Leaf && facts.current_at < *compacted && has_newest_tree();
        let date = if is_date_unsure { 0 } else { facts.current_at };
        let may_be_deleted = row.main().max(date) < self.traceless_until;
        // What replaced it is not part of the result, so it was current when the result's log ends.
        let is_replaced_later =
            self.evidence.history.next(found).is_some_and(|next| next >= self.replayed.state.keys.cursor());
        if facts.fate != Fate::Kept && (is_replaced_later || (is_logged && self.is_last_in_the_log(row))) {
            return Some(Doubt::Unproven);
        }
        if facts.fate == Fate::Removed || (may_be_deleted && self.has_lost_its_lease(row) && self.has_all_leases) {
            self.gone.insert(row.key());
            return None;
        }
        if facts.fate == Fate::ProbablyRemoved
            || (may_be_deleted && self.has_lost_its_lease(row) && self.has_newest_leases)
        {
            self.gone.insert(row.key());
            return Some(Doubt::Unproven);
        }
        match (facts.condition, facts.place) {
            (Condition::Torn, _) => Some(Doubt::Torn),
            _ if may_be_deleted => Some(Doubt::MaybeDeleted),
            _ if self.has_lost_its_lease(row) && self.has_newest_leases && !self.evidence.is_calm && !is_logged => {
                Some(Doubt::MaybeDeleted)
            }
            _ if is_logged => None,
            _ if facts.is_disputed => Some(Doubt::Disputed),
            (Condition::Suspect | Condition::Unsure, _) | (_, Place::Untied(_) | Place::Fragment) => {
                Some(Doubt::Unproven)
            }
            _ => None,
        }
    }

    /// Whether the log has all that came after a row up to the compaction, and none of that can have changed its key.
    /// That outranks a page which passes the row over.
    fn is_last_in_the_log(&self, row: StoredRow<'_>) -> bool {
        row.main() > self.traceless_until && !self.replayed.ledger.at_stake.contains(row.key())
    }

    /// A creation fails only if its key is there already. So with no delete after it, the key exists whatever was guessed.
    fn is_lasting_creation(&self, row: StoredRow<'_>, index: u64) -> bool {
        row.row().version == 1
            && row.main() > self.traceless_until
            && self.evidence.history.newest(row.key()).is_none()
            && !self.evidence.requests.may_delete_after(index, row.row())
    }

    /// Revoking a lease deletes its keys.
    fn has_lost_its_lease(&self, row: StoredRow<'_>) -> bool {
        row.has_lease() && !self.replayed.state.leases.contains_key(&row.row().lease)
    }

    /// For the last row of a key, which only the log has.
    fn doubt_about_written(&mut self, row: StoredRow<'a>, index: u64) -> Option<Doubt> {
        let (Evidence { history, facts, covered, compacted, .. }, ledger) = (self.evidence, &self.replayed.ledger);
        if row.is_tombstone() {
            return None;
        }
        let was_removed_later = |at: usize| history.rows()[at].main() > row.main() && facts[at].fate == Fate::Removed;
        if history.newest_before(row.key(), usize::MAX).is_some_and(was_removed_later) {
            self.gone.insert(row.key());
            return None;
        }
        // The pages would have this row if it still counted.
        let is_passed_over = row.main() <= *compacted
            && covered.has(row.main()..=row.main())
            && history.position_of(row.revision()).is_none();
        if is_passed_over && (self.is_last_in_the_log(row) || self.is_lasting_creation(row, index)) {
            return Some(Doubt::Unproven);
        }
        if is_passed_over {
            self.gone.insert(row.key());
            return (!ledger.guessed.contains(&index) && row.main() >= self.traceless_until).then_some(Doubt::Unproven);
        }
        if ledger.recounted_rows.contains(&row.revision()) {
            self.open.recounted.insert(row.key());
        }
        (row.main() < self.traceless_until).then_some(Doubt::MaybeDeleted)
    }

    /// The old versions that compaction took, though a freed page or the log still has them. Those of a key that was
    /// deleted and put again would otherwise seem to have lasted until then. Each comes with its key's next row that stays.
    fn removed_versions(&self) -> HashMap<usize, usize> {
        let (Evidence { history: found, facts, covered, compacted, .. }, history) = (self.evidence, &self.history);
        let mut removed = HashMap::default();
        for position in (0..history.end_of(*compacted)).rev() {
            let later = history.next(position).map(|next| removed.get(&next).copied().unwrap_or(next));
            let Some(later) = later.filter(|at| history.rows()[*at].main() > *compacted) else { continue };
            let (row, next, main) = (history.row(position), history.row(later), history.rows()[position].main());
            let is_created_anew = !row.tombstone && !next.tombstone && next.create_revision > main;
            // With no delete since the compaction, it was deleted before.
            let was_deleted =
                is_created_anew && self.replayed.covered.has(compacted.saturating_add(1)..=next.revision.main);
            let is_removed = match self.witnesses[position] {
                Witness::Page(at) => was_deleted || (is_created_anew && facts[at].fate != Fate::Kept),
                Witness::Entry { .. } => {
                    was_deleted || (covered.has(main..=main) && found.position_of(row.revision).is_none())
                }
            };
            removed.extend(is_removed.then_some((position, later)));
        }
        removed
    }

    fn remaining_rows(&self) -> (Vec<StoredRow<'a>>, Tally) {
        let (mut rows, mut tally) = (Vec::new(), Tally::default());
        let removed = self.removed_versions();
        tally.tied = self.evidence.ties.iter().map(|tie| tie.other).collect();
        for position in self.history.positions(self.witnesses.len(), |_| true) {
            let (row, witness) = (&self.history.rows()[position], &self.witnesses[position]);
            let facts = if let Witness::Page(found) = witness { Some(self.evidence.facts[*found]) } else { None };
            if self.gone.contains(row.key())
                || removed.contains_key(&position)
                || facts.is_some_and(|facts| facts.condition == Condition::Torn)
            {
                continue;
            }
            rows.push(*row);
            // Rows that compaction is about to take are not worth a mention.
            if row.main() > self.evidence.compacted || self.history.is_live(position) {
                match facts.map(|facts| facts.place) {
                    Some(Place::Tree) => tally.from_tree += 1,
                    Some(Place::Leaf | Place::Fragment) => tally.from_loose_pages += 1,
                    Some(Place::Other(number) | Place::Untied(number)) => {
                        *tally.from_others.entry(number).or_default() += 1
                    }
                    None => tally.from_log += 1,
                }
            }
        }
        (rows, tally)
    }
}

/// Compacts at `point`, and further if history has a gap after it, which etcd's own never has.
fn compact<'a>(
    history: History<'a>,
    revision: i64,
    point: i64,
    records: &mut Records,
    open: &mut Open<'a>,
) -> History<'a> {
    let compacted_at = |history: &History<'a>, point: i64, records: &mut Records| {
        let stored = Some(point).filter(|point| *point > 0);
        (records.scheduled_compaction, records.finished_compaction) = (stored, stored);
        let keys = Keyspace::new(history, revision, point);
        let mut rows = history.rows().iter();
        History::new(keys.rows().filter_map(|kept| rows.find(|row| row.revision() == kept.revision).copied()).collect())
    };
    let history = compacted_at(&history, point, records);
    let faults = row_faults(&history, records).into_iter().map(|fault| {
        let (RowFault::Gap { position, .. } | RowFault::BrokenChain { position } | RowFault::Uncompacted { position }) =
            fault;
        history.rows()[position].main()
    });
    // The store's revision is that of its last row or its compaction point, and must not go back.
    let lost_top = (history.revision(point) < revision).then_some(revision);
    open.history_cut = faults.chain(lost_top).max().filter(|cut| *cut > point);
    match open.history_cut {
        Some(cut) => compacted_at(&history, cut, records),
        None => history,
    }
}

/// No key may name a lease that is not there, and no lease that was assumed may stay without a time to live.
fn provide_leases(history: &History<'_>, base: &Base<'_>, records: &mut Records, open: &mut Open<'_>) {
    for (id, lease) in &mut records.leases {
        // The backend knows a lease's minimum time to live, which its entry does not.
        lease.ttl = lease.ttl.max(base.records.leases.get(id).map_or(0, |stored| stored.ttl));
    }
    records.leases.retain(|id, lease| lease.ttl > 0 || base.records.leases.contains_key(id));
    for &(id, _) in history.leased().iter().filter(|(_, position)| history.is_live(*position as usize)) {
        if let Entry::Vacant(place) = records.leases.entry(id) {
            place.insert(Lease { id, ttl: STAND_IN_TTL, remaining_ttl: 0 });
            open.stand_in_leases += 1;
        }
    }
}
