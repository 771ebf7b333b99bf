//! What the order of a key-by-key copy shows without any history: between two keys that are left, the copy took one
//! revision for each key that it put there.

use etcdfsck_model::{Birth, OrderedStart};

use super::side::{Fallible, Keys, Pair, Side, join};

/// How a copy stands to the OLD that it is held against. The later ones are the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// Whatever it lacks, OLD wrote after all that it has: it is a whole copy of OLD, or of an older backup.
    Whole,
    /// The last keys are gone, and compaction hides whether they had arrived.
    Hidden,
    /// It lacks the last keys, which are also OLD's newest. An older backup would look the same.
    StoppedOrOlder,
    /// It lacks keys that are older than some that it has.
    Gapped,
    Stopped,
}

/// Whether a key of OLD was part of the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copied {
    Yes,
    No,
    Unknown,
}

/// A key of either side.
#[derive(Clone, Copy, Default)]
struct Key {
    old: Option<Origin>,
    /// The revision that created it in NEW, if that lies in NEW's ordered start.
    copied_at: Option<i64>,
    is_equal: bool,
    /// NEW has never had OLD's value.
    is_foreign: bool,
}

#[derive(Clone, Copy)]
struct Origin {
    created: i64,
    written: i64,
    is_leased: bool,
}

/// OLD's keys between two that the copy has left, by position.
struct Gap {
    keys: Vec<usize>,
    /// How many revisions the copy can have spent on them.
    room: usize,
    /// The position of the key after them.
    end: usize,
}

/// Positions count the keys of both sides together, in order.
pub(super) struct Order {
    keys: Vec<Key>,
    copied: Vec<Copied>,
    /// The last key that is certain to be part of the copy.
    last_equal: usize,
    /// OLD had come at least this far when it was copied.
    source_revision: i64,
}

impl Order {
    /// `None` unless NEW began as a copy in key order.
    pub fn of(source: &dyn Keys, old: &Side<'_>, new: &Side<'_>) -> Fallible<Option<Self>> {
        let (mut keys, mut births) = (Vec::new(), Vec::new());
        join((source, old.revision), (new.keys, new.revision), |pair| {
            let (old, new) = pair.sides();
            if let Some(new) = new {
                births.push(Birth { key: keys.len(), created: new.create_revision, written: new.mod_revision });
            }
            let is_equal = matches!(pair, Pair::Both(old, new) if old.value == new.value);
            keys.push(Key {
                old: old.map(|old| Origin {
                    created: old.create_revision,
                    written: old.mod_revision,
                    is_leased: old.lease != 0,
                }),
                copied_at: new.map(|new| new.create_revision),
                is_equal,
                is_foreign: new.is_some_and(|new| old.is_none() || (new.version == 1 && !is_equal)),
            });
            Ok(())
        })?;
        Ok(OrderedStart::of(births, new.revision).and_then(|start| Self::new(keys, start)))
    }

    fn new(mut keys: Vec<Key>, start: OrderedStart<usize>) -> Option<Self> {
        for key in &mut keys {
            key.copied_at = key.copied_at.filter(|created| *created <= start.last);
        }
        let is_sure = |key: &Key| key.is_equal && key.copied_at.is_some();
        if 2 * keys.iter().filter(|key| is_sure(key)).count() < keys.iter().filter(|key| key.is_equal).count() {
            return None;
        }
        let last_equal = keys.iter().rposition(is_sure)?;
        // Whoever holds a lease puts the same value again and again.
        let lasting = keys.iter().filter(|key| is_sure(key)).filter_map(|key| key.old).filter(|old| !old.is_leased);
        let source_revision = lasting.map(|old| old.written).max().unwrap_or(0);
        let mut order = Self { copied: vec![Copied::Unknown; keys.len()], keys, last_equal, source_revision };
        let gaps = order.gaps(start.latest_end);
        order.rule_out(&gaps);
        order.confirm(&gaps);
        Some(order)
    }

    pub fn copied(&self, position: usize) -> Copied {
        self.copied.get(position).copied().unwrap_or(Copied::Unknown)
    }

    /// What it means that NEW lacks this key, or OLD's value of it.
    pub fn ending_if_lost(&self, position: usize) -> Ending {
        let Some(&Key { old: Some(old), copied_at, .. }) = self.keys.get(position) else { return Ending::Whole };
        let was_there = if copied_at.is_some() { old.written } else { old.created } <= self.source_revision;
        if old.is_leased {
            // It may have expired while the backup was being read.
            Ending::Whole
        } else if position < self.last_equal || copied_at.is_some() {
            if was_there { Ending::Gapped } else { Ending::Whole }
        } else if was_there {
            Ending::Stopped
        } else if self.keys[self.last_equal].old.is_some_and(|last| last.written >= self.source_revision) {
            Ending::StoppedOrOlder
        } else {
            // A copy would have had to stop at the very border between the older keys and the newer.
            Ending::Whole
        }
    }

    /// What it means that nothing shows what became of this key.
    pub fn ending_if_undecided(&self, position: usize) -> Ending {
        if position > self.last_equal { Ending::Hidden } else { Ending::Whole }
    }

    fn gaps(&self, latest_end: i64) -> Vec<Gap> {
        let room = |after: i64, last: i64| usize::try_from(last.saturating_sub(after)).unwrap_or(0);
        // An empty store is at revision 1.
        let (mut gaps, mut waiting, mut previous) = (Vec::new(), Vec::new(), 1);
        for (position, key) in self.keys.iter().enumerate() {
            if let Some(created) = key.copied_at {
                let room = room(previous, created.saturating_sub(1));
                gaps.push(Gap { keys: std::mem::take(&mut waiting), room, end: position });
                previous = created;
            } else if key.old.is_some() {
                waiting.push(position);
            }
        }
        gaps.push(Gap { keys: waiting, room: room(previous, latest_end), end: self.keys.len() });
        gaps
    }

    /// Marks the keys for which there was no room.
    fn rule_out(&mut self, gaps: &[Gap]) {
        let mut has_stopped = false;
        for gap in gaps {
            let is_due = |position: &&usize| self.ending_if_lost(**position) == Ending::Stopped;
            let mut candidates = gap.keys.clone();
            let room = if has_stopped { 0 } else { gap.room };
            has_stopped |= gap.keys.iter().filter(is_due).count() > room;
            if !has_stopped {
                // An older backup has the older keys.
                candidates.retain(|position| self.keys[*position].old.is_some_and(|old| !old.is_leased));
                candidates.sort_by_key(|position| self.keys[*position].old.map(|old| old.created));
            }
            for position in candidates.into_iter().skip(room) {
                self.copied[position] = Copied::No;
            }
        }
    }

    /// If the copy took exactly OLD's keys wherever that can be counted, it took those that have gone since.
    fn confirm(&mut self, gaps: &[Gap]) {
        let fits = |gap: &&Gap| {
            gap.room <= gap.keys.len()
                && gap.keys.iter().all(|position| self.copied[*position] != Copied::No)
                && self.keys.get(gap.end).is_some_and(|key| !key.is_foreign)
        };
        let counted = gaps.iter().take_while(fits).last().map(|gap| gap.end);
        let Some(end) = counted.filter(|end| *end >= self.last_equal) else { return };
        self.copied[..=end].fill(Copied::Yes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// OLD's keys were created in the order of `ages`. In `new`, a digit is the revision that created a key with OLD's
    /// value, and `-` a key that is gone.
    fn order(ages: &str, new: &str, revision: i64) -> Order {
        let number = |digit: char| digit.to_digit(36).map(i64::from);
        let (mut keys, mut births) = (Vec::new(), Vec::new());
        for (age, created) in ages.chars().filter_map(number).zip(new.chars().map(number)) {
            births.extend(created.map(|created| Birth { key: keys.len(), created, written: created }));
            let old = Some(Origin { created: age, written: age, is_leased: false });
            keys.push(Key { old, copied_at: created, is_equal: created.is_some(), is_foreign: false });
        }
        Order::new(keys, OrderedStart::of(births, revision).unwrap()).unwrap()
    }

    #[test]
    fn revisions_tell_which_keys_were_copied() {
        for (ages, new, revision, expected, ending) in [
            ("54321", "2-4-6", 9, "YYYYY", Ending::Whole),
            ("54321", "234--", 4, "YYYNN", Ending::Stopped),
            ("54321", "234--", 5, "YYY?N", Ending::Stopped),
            ("54321", "234--", 9, "YYY??", Ending::Whole),
            // An older backup lacks the newest key, wherever that sorts.
            ("12534", "23-45", 5, "??N??", Ending::Whole),
            ("21345", "2345-", 5, "YYYYN", Ending::StoppedOrOlder),
            ("41235", "2345-", 5, "YYYYN", Ending::Whole),
            ("42135", "23-45", 5, "??N??", Ending::Gapped),
            // There was a key in the copy that OLD does not have, so the count proves nothing.
            ("54321", "2-467", 9, "?????", Ending::Whole),
        ] {
            let order = order(ages, new, revision);
            let letter = |copied: &Copied| ['Y', 'N', '?'][*copied as usize];
            assert_eq!(order.copied.iter().map(letter).collect::<String>(), expected, "{ages} {new}");
            let lost = (0..5).filter(|position| order.copied(*position) == Copied::No);
            let worst = lost.map(|position| order.ending_if_lost(position)).max();
            assert_eq!(worst.unwrap_or(Ending::Whole), ending, "{ages} {new}");
        }
    }
}
