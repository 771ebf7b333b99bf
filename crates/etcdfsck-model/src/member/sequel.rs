//! Whether a copy from after the end of the log comes from this log. IDs and indexes cannot tell: they also fit a
//! cluster that was restored from an earlier backup and went its own way.

use etcdfsck_format::request::{Operation, Put};

use super::Member;
use crate::replay::{Discrepancy, Guide, Keyspace, Replay};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// It holds the log's last writes, or has overwritten them.
    Shown,
    /// Nothing speaks for it or against it.
    Possible,
    /// It lacks one of the log's last writes. The key may have been deleted since, or the histories fork.
    Doubtful,
}

/// What a later copy has of one logged put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    Nothing,
    /// Another value of the key, from a time whose history is compacted.
    Overwritten,
    Row,
}

fn trace(copy: &Keyspace<'_>, put: &Put<'_>) -> Trace {
    let versions = copy.versions(put.key);
    if versions.iter().any(|row| !row.tombstone && (put.ignore_value || row.value == put.value)) {
        Trace::Row
    } else if versions.iter().any(|row| row.revision.main <= copy.compacted()) {
        Trace::Overwritten
    } else {
        Trace::Nothing
    }
}

impl Member<'_> {
    pub fn sequel_in(&self, copy: &Member<'_>) -> Sequel {
        let replay = Replay::run(&self.log, Guide::of(&copy.backend, self.version));
        if replay.discrepancies.iter().any(|discrepancy| matches!(discrepancy, Discrepancy::Differs { .. })) {
            return Sequel::Doubtful;
        }
        let keys = copy.served().keys;
        for logged in self.log.entries(1..=self.committed()).rev() {
            // Only one branch of a transaction has run, so the best trace counts.
            let mut best = None;
            logged.request().unwrap_or_default().request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    best = best.max(Some(trace(&keys, put)));
                }
            });
            match best {
                Some(Trace::Row) => return Sequel::Shown,
                Some(Trace::Nothing) => return Sequel::Doubtful,
                Some(Trace::Overwritten) | None => {}
            }
        }
        Sequel::Possible
    }
}
