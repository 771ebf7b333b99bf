//! The rows among themselves: no revision missing since the compaction, and each key's versions in step.

use etcdfsck_model::Member;
use etcdfsck_model::backend::{RowFault, is_schedule_wrong};

use super::{at_row, capitalise, in_backend};
use crate::Findings;
use crate::catalogue::backend as codes;
use crate::words::{quote, span};

pub(crate) fn check(member: &Member<'_>, faults: &[RowFault], findings: &mut Findings) {
    let (history, records) = (&member.backend.history, &member.backend.records);
    // What follows from a bad page is told with that page.
    for fault in faults.iter().filter(|_| member.backend.is_whole()) {
        findings.push(match *fault {
            RowFault::Gap { first, position } => {
                let next = history.rows()[position].revision();
                let last = if next.sub == 0 { next.main - 1 } else { next.main };
                let revisions = capitalise(&span("revision", "revisions", first.main, last));
                let message = format!(
                    "{revisions}: key versions are missing, although nothing after {} was compacted",
                    records.compacted()
                );
                in_backend(member, &codes::DB_REVISION_GAP, message).revisions(first.main, last)
            }
            RowFault::BrokenChain { position } => {
                let row = history.row(position);
                let was = match history.previous(position).map(|previous| history.row(previous)) {
                    Some(old) if !old.tombstone => {
                        format!("version {} created at revision {}", old.version, old.create_revision)
                    }
                    _ => "no earlier version".to_owned(),
                };
                let is = if row.tombstone {
                    "a delete".to_owned()
                } else {
                    format!("version {} created at revision {}", row.version, row.create_revision)
                };
                at_row(
                    member,
                    position,
                    &codes::DB_KEY_HISTORY,
                    format!("Key {} at revision {}: {is} follows {was}", quote(row.key), row.revision),
                )
            }
            RowFault::Uncompacted { position } => {
                let row = history.row(position);
                let message = format!(
                    "Key {} has a version at revision {} that an earlier compaction should have removed",
                    quote(row.key),
                    row.revision
                );
                at_row(member, position, &codes::DB_KEY_HISTORY, message)
            }
        });
    }
    match (records.finished_compaction, records.scheduled_compaction) {
        (_, Some(scheduled)) if is_schedule_wrong(&member.backend, &member.log) => {
            let message = format!("A compaction up to revision {scheduled} is scheduled, but was never requested");
            findings.push(
                in_backend(member, &codes::DB_STATE_DIFFERS, message).detail("etcd would drop that history at start."),
            );
        }
        (finished, Some(scheduled)) if finished < Some(scheduled) => {
            findings.push(in_backend(
                member,
                &codes::DB_COMPACTION_UNFINISHED,
                format!("Compaction up to revision {scheduled} has not finished"),
            ));
        }
        (finished, scheduled) if finished > scheduled && member.backend.has_all_records() => {
            findings.push(in_backend(
                member,
                &codes::DB_BUCKET,
                "A compaction is recorded as finished, but was never scheduled",
            ));
        }
        _ => {}
    }
}
