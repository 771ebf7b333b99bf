//! Whether a copy from after the end of the log comes from this log. IDs and indexes cannot tell: they also fit a
//! cluster that was restored from an earlier backup and went its own way.

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Operation, Put};

use super::Member;
use crate::backend::Arena;
use crate::replay::{Discrepancy, Keyspace, Replay, StoredState};
use crate::salvage::Salvaged;
use crate::{Pair, pair_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// It holds the very row of the log's last write.
    Shown,
    /// Nothing speaks against it, but a compaction may have hidden a fork.
    Possible,
    /// It lacks one of the log's last writes.
    Doubtful,
}

impl Member<'_> {
    pub fn sequel_in(&self, copy: &Member<'_>) -> Sequel {
        let (arena, theirs) = (Arena::default(), copy.served().keys);
        let salvaged = (!self.backend.is_whole()).then(|| Salvaged::of(self, &arena));
        let own = salvaged.as_ref().map_or_else(|| self.served(), |salvaged| salvaged.state(self.version)).keys;
        // Rows that salvage had to guess at would differ from any copy's.
        let is_exact = salvaged.as_ref().is_none_or(|it| it.open.keys.is_empty() && it.open.recounted.is_empty());
        let last_hole = salvaged.as_ref().and_then(|salvaged| salvaged.open.holes.last()).map_or(0, |hole| *hole.end());
        if is_exact && own.rows().last().is_some_and(|row| row.revision.main > last_hole) {
            return by_rows(&own, &theirs);
        }
        let replay = Replay::run(&self.log, StoredState::of(&copy.backend, self.version));
        if replay.discrepancies.iter().any(|discrepancy| matches!(discrepancy, Discrepancy::Differs { .. })) {
            return Sequel::Doubtful;
        }
        self.by_puts(&theirs)
    }

    /// Without a backend the log's writes have no revisions, and an equal value proves nothing.
    fn by_puts(&self, copy: &Keyspace<'_>) -> Sequel {
        for logged in self.log.entries(1..=self.committed()).rev() {
            // Only one branch of a transaction has run, so the best trace counts.
            let mut best = None;
            logged.request().unwrap_or_default().request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    best = best.max(Some(trace(copy, put)));
                }
            });
            match best {
                Some(Trace::Value) => break,
                Some(Trace::Nothing) => return Sequel::Doubtful,
                Some(Trace::Compacted) | None => {}
            }
        }
        Sequel::Possible
    }
}

fn by_rows<'a>(ours: &Keyspace<'a>, theirs: &Keyspace<'a>) -> Sequel {
    // A compaction takes a row only if it is a tombstone or has a successor, and then takes all older ones too.
    let may_be_compacted = |row: &Row<'_>| {
        let kept = theirs.get_at(row.key, theirs.compacted());
        row.revision.main <= theirs.compacted() && kept.is_none_or(|kept| kept.revision > row.revision)
    };
    let mut sequel = Sequel::Possible;
    for pair in pair_rows(ours.rows(), theirs.rows()) {
        match pair {
            Pair::Equal(_) => sequel = Sequel::Shown,
            Pair::OnlyOurs(row) if may_be_compacted(&row) => sequel = Sequel::Possible,
            Pair::OnlyOurs(_) | Pair::Differing { .. } => return Sequel::Doubtful,
            Pair::OnlyTheirs(_) => {}
        }
    }
    sequel
}

/// What a later copy has of one logged put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    Nothing,
    /// Another value of the key, from a time whose history is compacted.
    Compacted,
    Value,
}

fn trace(copy: &Keyspace<'_>, put: &Put<'_>) -> Trace {
    let versions = copy.versions(put.key);
    if versions.iter().any(|row| !row.tombstone && (put.ignore_value || row.value == put.value)) {
        Trace::Value
    } else if versions.iter().any(|row| row.revision.main <= copy.compacted()) {
        Trace::Compacted
    } else {
        Trace::Nothing
    }
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::mvcc::Revision;

    use super::*;
    use crate::backend::History;

    /// A letter puts that key at the next revision, and its capital deletes it.
    fn keyspace<'a>(empty: &'a History<'a>, writes: &'a str, compacted: i64) -> Keyspace<'a> {
        let mut keys = Keyspace::new(empty, 1, 0);
        for (letter, main) in writes.bytes().zip(2..) {
            let key = b"abc".chunks(1).find(|key| key[0] == letter.to_ascii_lowercase()).unwrap();
            let (revision, tombstone) = (Revision { main, sub: 0 }, letter.is_ascii_uppercase());
            keys.write(&[Row { revision, tombstone, key, mod_revision: main, ..Row::default() }], 1);
        }
        keys.compact(compacted);
        keys
    }

    #[test]
    fn only_the_row_of_the_last_write_shows_a_sequel() {
        let empty = History::default();
        for (ours, theirs, compacted, sequel) in [
            ("ab", "abcc", 0, Sequel::Shown),
            ("ab", "abaa", 5, Sequel::Shown),
            ("ab", "abbb", 5, Sequel::Possible),
            ("ab", "abBcc", 6, Sequel::Possible),
            ("ab", "accc", 0, Sequel::Doubtful),
            ("aba", "abccc", 6, Sequel::Doubtful),
            ("abA", "abccc", 6, Sequel::Doubtful),
        ] {
            let found = by_rows(&keyspace(&empty, ours, 0), &keyspace(&empty, theirs, compacted));
            assert_eq!(found, sequel, "{ours} {theirs}");
        }
    }
}
