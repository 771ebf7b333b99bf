//! Gives revisions to inferred entries.
//!
//! Two things tell the revision of a put: a later transaction that is guarded by it, and a row that has outlasted
//! compaction. Either can mislead where inference is wrong, so it counts only if the entries up to the next such *pin*
//! can have made just the revisions in between.

use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_format::request::{Operand, Operation, Relation, Request, Topic};
use foldhash::{HashMap, HashSet};

use super::Certainty;
use crate::backend::History;
use crate::log::Logged;
use crate::replay::{Effect, Refusal};

pub(super) struct Inferred<'a> {
    pub logged: Logged<'a>,
    pub effect: Effect<'a>,
    pub certainty: Certainty,
}

/// Whether an entry made a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writes {
    No,
    /// Its outcome is unknown, or hangs on a key or lease that the log does not show.
    Maybe,
    /// Unless a guard was misjudged.
    Likely,
    Surely,
}

#[derive(Clone, Copy, Debug)]
struct Pin {
    position: usize,
    revision: i64,
}

/// The `mod_revision` that a transaction requires of `key`; 0 for its absence.
pub(super) fn guard_of(request: &Request<'_>, key: &[u8]) -> Option<i64> {
    let Request::Txn(txn) = request else { return None };
    let mut on_key =
        txn.compares.iter().filter(|it| it.range == KeyRange::single(key) && it.relation == Relation::Equal);
    on_key.find_map(|compare| match compare.operand {
        Operand::ModRevision(revision @ 0..) => Some(revision),
        Operand::CreateRevision(0) | Operand::Version(0) => Some(0),
        _ => None,
    })
}

/// The ranges that an entry deleted, or may have.
pub(super) fn deleted_ranges<'a>(request: &Request<'a>, effect: &Effect<'a>) -> Vec<KeyRange<'a>> {
    let mut ranges = Vec::new();
    let mut note = |operation: &Operation<'a>| {
        if let Operation::Delete(delete) = operation {
            ranges.push(delete.range);
        }
    };
    match (request, effect.succeeded) {
        _ if effect.refusal.is_some() => {}
        (Request::Txn(txn), Some(succeeded)) => {
            for operation in if succeeded { &txn.success } else { &txn.failure } {
                match operation {
                    Operation::Txn(nested) => nested.for_each_operation(&mut note),
                    _ => note(operation),
                }
            }
        }
        _ => request.for_each_operation(note),
    }
    ranges
}

/// `final_revision` is the one after the last entry, if that is known. Rows whose revision stays unknown keep 0.
pub(super) fn number(entries: &mut [Inferred<'_>], history: &History<'_>, final_revision: Option<i64>) {
    let (mut writes, mut pinned) = (Vec::with_capacity(entries.len() + 1), vec![None; entries.len()]);
    let mut granted = HashSet::default();
    // By key: the entry that last put it, with the value.
    let mut last_puts: HashMap<&[u8], (usize, &[u8])> = HashMap::default();
    for (position, entry) in entries.iter().enumerate() {
        let request = entry.logged.request().unwrap_or_default().request;
        // A delete writes only if its key was there.
        let was_surely_there = |row: &Row<'_>| {
            let last_put = last_puts.get(row.key).map(|(earlier, _)| *earlier);
            last_put.is_some_and(|earlier| writes[earlier] == Writes::Surely && !entries[earlier].has_a_lease())
        };
        let has_effect = entry.effect.rows.iter().any(|row| !row.tombstone || was_surely_there(row));
        if let Request::LeaseGrant(lease) = request {
            granted.insert(lease.id);
        }
        let has_its_leases = match request {
            Request::LeaseRevoke(id) => granted.contains(&id),
            _ => entry.effect.rows.iter().all(|row| row.lease == 0 || granted.contains(&row.lease)),
        };
        writes.push(match entry.writes(&request) {
            Writes::Surely | Writes::Likely if !has_its_leases => Writes::Maybe,
            Writes::Surely if entry.logged.topic == Topic::Keys && !has_effect => Writes::Maybe,
            other => other,
        });
        // A put that keeps a value which is not known has no row here, and yet gives its key a new revision.
        for put in entry.logged.puts().iter().filter(|put| put.ignore_value) {
            last_puts.remove(put.key);
        }
        for row in &entry.effect.rows {
            let guard = guard_of(&request, row.key).filter(|_| entry.effect.succeeded == Some(true));
            if let (Some((earlier, _)), Some(revision @ 1..)) = (last_puts.remove(row.key), guard) {
                pinned[earlier] = Some(revision);
            }
            if !row.tombstone && entry.certainty != Certainty::Unknown {
                last_puts.insert(row.key, (position, row.value));
            }
        }
    }
    if let Some(last) = final_revision {
        for (key, (position, value)) in last_puts {
            let row = history.newest_before(key, history.end_of(last)).map(|at| history.row(at));
            if let Some(row) = row.filter(|row| !row.tombstone && row.value == value) {
                pinned[position] = pinned[position].max(Some(row.revision.main));
            }
        }
        // As if one more entry followed.
        writes.push(Writes::Surely);
        pinned.push(last.checked_add(1));
    }
    let mut revisions = count_off(&writes, &pinned);
    if let (Some(last), Some(end)) = (final_revision, revisions.last_mut()) {
        *end = last.checked_add(1);
    }
    count_back_to_the_start(entries, &writes, &mut revisions);
    for (entry, revision) in entries.iter_mut().zip(revisions) {
        let Some(main) = revision.filter(|_| entry.certainty != Certainty::Unknown) else { continue };
        for (row, sub) in entry.effect.rows.iter_mut().zip(0..) {
            row.revision = Revision { main, sub };
            row.mod_revision = if row.tombstone { 0 } else { main };
        }
    }
}

impl<'a> Inferred<'a> {
    fn has_a_lease(&self) -> bool {
        self.effect.rows.iter().any(|row| row.lease != 0)
    }

    fn writes(&self, request: &Request<'a>) -> Writes {
        let is_guarded = matches!(request, Request::Txn(txn) if !txn.compares.is_empty());
        let needs_its_key = || self.logged.puts().iter().any(|put| put.ignore_value || put.ignore_lease);
        match (self.certainty, &self.effect.rows[..]) {
            _ if !self.logged.topic.may_write_rows() => Writes::No,
            (Certainty::Unknown, _) => Writes::Maybe,
            _ if needs_its_key() => Writes::Maybe,
            // Which leases there were when the log began is a guess.
            _ if self.effect.refusal == Some(Refusal::UnknownLease) => Writes::Maybe,
            _ if self.effect.refusal.is_some() => Writes::No,
            (_, [_, ..]) if is_guarded => Writes::Likely,
            (_, [_, ..]) => Writes::Surely,
            _ if self.logged.topic == Topic::LeaseRevoke => Writes::Maybe,
            _ if deleted_ranges(request, &self.effect).is_empty() => Writes::No,
            _ => Writes::Maybe,
        }
    }
}

/// The revision of each entry that the pins and the count between them agree on.
fn count_off(writes: &[Writes], pinned: &[Option<i64>]) -> Vec<Option<i64>> {
    let mut pins = Vec::new();
    for (position, revision) in pinned.iter().enumerate() {
        pins.extend(revision.map(|revision| Pin { position, revision }));
    }
    let rising = super::clocks::longest_rising(&pins, |earlier, later| earlier.revision < later.revision);
    let mut revisions = vec![None; writes.len()];
    for pair in rising.windows(2) {
        let (first, last) = (pins[pair[0]], pins[pair[1]]);
        let between = || (first.position + 1..last.position).filter(|at| writes[*at] != Writes::No);
        let is_certain = |at: &usize| writes[*at] != Writes::Maybe;
        let (fewest, most) = (between().filter(is_certain).count() as i64, between().count() as i64);
        let made = last.revision.saturating_sub(first.revision) - 1;
        if made < fewest || made > most {
            continue;
        }
        (revisions[first.position], revisions[last.position]) = (Some(first.revision), Some(last.revision));
        // Where only some of the doubtful entries wrote, the count holds from each end up to the first of them.
        let wrote = || between().filter(|at| made > fewest || is_certain(at));
        for (at, step) in wrote().take_while(|at| made == most || is_certain(at)).zip(1..) {
            revisions[at] = Some(first.revision + step);
        }
        for (at, step) in wrote().rev().take_while(is_certain).zip(1..) {
            revisions[at] = Some(last.revision - step);
        }
    }
    revisions
}

/// Before the first pin nothing checks the count, so it goes only over writes that cannot have failed.
fn count_back_to_the_start(entries: &[Inferred<'_>], writes: &[Writes], revisions: &mut [Option<i64>]) {
    let Some(first) = revisions.iter().position(Option::is_some) else { return };
    let mut revision = revisions[first].unwrap_or(0);
    for at in (0..first).rev() {
        match writes[at] {
            _ if matches!(entries[at].logged.topic, Topic::Alarm | Topic::Auth) => return,
            Writes::No => {}
            Writes::Surely if revision > 2 => {
                revision -= 1;
                revisions[at] = Some(revision);
            }
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry is `w` for a write, `?` for one in doubt, `-` for none, or the revision that it is pinned to.
    fn counted(entries: &str) -> String {
        let kind = |word| match word {
            "?" => Writes::Maybe,
            "-" => Writes::No,
            _ => Writes::Likely,
        };
        let writes: Vec<_> = entries.split(' ').map(kind).collect();
        let pinned: Vec<_> = entries.split(' ').map(|word| word.parse().ok()).collect();
        let word = |revision: &Option<i64>| revision.map_or(".".to_owned(), |revision| revision.to_string());
        count_off(&writes, &pinned).iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn pins_count_only_where_the_entries_between_them_fit() {
        for (entries, expected) in [
            ("10 w - w 13", "10 11 . 12 13"),
            ("10 ? w 12", "10 . 11 12"),
            ("10 ? w 13", "10 11 12 13"),
            ("10 w ? w ? w 15", "10 11 . . . 14 15"),
            ("10 w w 12", ". . . ."),
            ("10 w 20", ". . ."),
            ("3 w 10 11", ". . 10 11"),
            ("10 11 5 13 14", "10 11 12 13 14"),
            ("10 11 5 12 13", "10 11 . 12 13"),
            ("w 10", ". ."),
        ] {
            assert_eq!(counted(entries), expected, "{entries}");
        }
    }
}
