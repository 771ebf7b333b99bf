//! Gives revisions to inferred entries.
//!
//! Two things tell the revision of a put: a later transaction that is guarded by it, and a row that has outlasted
//! compaction. Either can mislead where inference is wrong, so it counts only if the entries up to the next such *pin*
//! can have made just the revisions in between.

use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::request::{Operand, Operation, Relation, Request, Topic};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Certainty;
use crate::backend::History;
use crate::replay::{Effect, Refusal};
use crate::rising::longest_rising;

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

/// Takes the entries of a stretch in order.
#[derive(Default)]
pub(super) struct Numbering<'a> {
    writes: Vec<Writes>,
    pinned: Vec<Option<i64>>,
    /// The positions of the entries that change an alarm or a user.
    gates: Vec<usize>,
    granted: HashSet<i64>,
    last_puts: HashMap<&'a [u8], LastPut<'a>>,
}

#[derive(Clone, Copy)]
struct LastPut<'a> {
    position: usize,
    value: &'a [u8],
    /// It cannot have failed, and no lease can have taken its key since.
    is_lasting: bool,
}

impl<'a> Numbering<'a> {
    pub fn add(&mut self, topic: Topic, request: &Request<'a>, effect: &Effect<'a>, certainty: Certainty) {
        let position = self.writes.len();
        if matches!(topic, Topic::Alarm | Topic::Auth) {
            self.gates.push(position);
        }
        if let Request::LeaseGrant(lease) = request {
            self.granted.insert(lease.id);
        }
        // A delete writes only if its key was there.
        let was_surely_there = |row: &Row<'_>| self.last_puts.get(row.key).is_some_and(|put| put.is_lasting);
        let has_effect = || effect.rows.iter().any(|row| !row.tombstone || was_surely_there(row));
        let has_its_leases = match request {
            Request::LeaseRevoke(id) => self.granted.contains(id),
            _ => effect.rows.iter().all(|row| row.lease == 0 || self.granted.contains(&row.lease)),
        };
        let writes = match Writes::of(topic, request, effect, certainty) {
            Writes::Surely | Writes::Likely if !has_its_leases => Writes::Maybe,
            Writes::Surely if topic == Topic::Keys && !has_effect() => Writes::Maybe,
            other => other,
        };
        self.writes.push(writes);
        self.pinned.push(None);
        // A put that keeps a value which is not known has no row here, and yet gives its key a new revision.
        request.for_each_operation(|operation| match operation {
            Operation::Put(put) if put.ignore_value => _ = self.last_puts.remove(put.key),
            _ => {}
        });
        let is_lasting = writes == Writes::Surely && effect.rows.iter().all(|row| row.lease == 0);
        for row in &effect.rows {
            let earlier = if row.tombstone || certainty == Certainty::Unknown {
                self.last_puts.remove(row.key)
            } else {
                self.last_puts.insert(row.key, LastPut { position, value: row.value, is_lasting })
            };
            let guard = guard_of(request, row.key).filter(|_| effect.succeeded == Some(true));
            if let (Some(earlier), Some(revision @ 1..)) = (earlier, guard) {
                self.pinned[earlier.position] = Some(revision);
            }
        }
    }

    /// The revision of each entry, as far as it is known. `final_revision` is the one after the last.
    pub fn finish(self, history: &History<'_>, final_revision: Option<i64>) -> Vec<Option<i64>> {
        let Self { mut writes, mut pinned, gates, last_puts, .. } = self;
        if let Some(last) = final_revision {
            let end = history.end_of(last);
            let pin = |(key, LastPut { position, value, .. }): (&[u8], LastPut<'_>)| {
                let row = history.row(history.newest_before(key, end)?);
                (!row.tombstone && row.value == value).then_some(Pin { position, revision: row.revision.main })
            };
            for Pin { position, revision } in last_puts.into_par_iter().filter_map(pin).collect::<Vec<_>>() {
                pinned[position] = pinned[position].max(Some(revision));
            }
            // As if one more entry followed.
            writes.push(Writes::Surely);
            pinned.push(last.checked_add(1));
        }
        let mut revisions = count_off(&writes, &pinned);
        if let (Some(last), Some(end)) = (final_revision, revisions.last_mut()) {
            *end = last.checked_add(1);
        }
        count_back_to_the_start(&gates, &writes, &mut revisions);
        revisions
    }
}

impl Writes {
    fn of<'a>(topic: Topic, request: &Request<'a>, effect: &Effect<'a>, certainty: Certainty) -> Self {
        let is_guarded = matches!(request, Request::Txn(txn) if !txn.compares.is_empty());
        let mut needs_its_key = false;
        request.for_each_operation(|operation| {
            needs_its_key |= matches!(operation, Operation::Put(put) if put.ignore_value || put.ignore_lease);
        });
        match (certainty, &effect.rows[..]) {
            _ if !topic.may_write_rows() => Self::No,
            (Certainty::Unknown, _) => Self::Maybe,
            _ if needs_its_key => Self::Maybe,
            // Which leases there were when the log began is a guess.
            _ if effect.refusal == Some(Refusal::UnknownLease) => Self::Maybe,
            _ if effect.refusal.is_some() => Self::No,
            (_, [_, ..]) if is_guarded => Self::Likely,
            (_, [_, ..]) => Self::Surely,
            _ if topic == Topic::LeaseRevoke => Self::Maybe,
            _ if deleted_ranges(request, effect).is_empty() => Self::No,
            _ => Self::Maybe,
        }
    }
}

/// The revision of each entry that the pins and the count between them agree on.
fn count_off(writes: &[Writes], pinned: &[Option<i64>]) -> Vec<Option<i64>> {
    let mut pins = Vec::new();
    for (position, revision) in pinned.iter().enumerate() {
        pins.extend(revision.map(|revision| Pin { position, revision }));
    }
    let rising = longest_rising(&pins, |earlier, later| earlier.revision < later.revision);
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
fn count_back_to_the_start(gates: &[usize], writes: &[Writes], revisions: &mut [Option<i64>]) {
    let Some(first) = revisions.iter().position(Option::is_some) else { return };
    let mut revision = revisions[first].unwrap_or(0);
    for at in (0..first).rev() {
        match writes[at] {
            _ if gates.binary_search(&at).is_ok() => return,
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
