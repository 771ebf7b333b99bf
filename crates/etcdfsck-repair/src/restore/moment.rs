//! The revision to restore, where a time is given.

use etcdfsck_check::Diagnosis;
use etcdfsck_check::moment::Resolved;
use etcdfsck_kube::Keyring;
use etcdfsck_model::Member;
use etcdfsck_model::past::{Journal, Timeline};
use etcdfsck_source::store::chain::Deltas;
use jiff::ZonedDateTime;

use super::Order;
use super::source::Source;
use crate::error::{Error, Result};
use crate::refusal::Refusal;

/// `source` is opened at its newest revision. Of a chain it becomes the part that holds the revision found.
pub(super) fn resolve(
    order: &Order<'_>,
    time: &ZonedDateTime,
    source: &mut Source,
    old: Option<&Diagnosis<'_>>,
) -> Result<Resolved> {
    let is_chain = source.newest.is_some();
    loop {
        if is_chain {
            source.files.deltas = Some(Deltas { changes: std::mem::take(&mut source.changes), ..Deltas::default() });
        }
        let backup = Member::read(&source.files);
        let timeline = Timeline::of(&Journal::of(&backup), old.map(|old| &old.member), &Keyring::default());
        let resolved = Resolved::of(&timeline, time);
        let (compacted, base) = (backup.backend.records.compacted(), backup.backend.revision());
        let is_held = resolved.as_ref().is_ok_and(|resolved| resolved.revision >= compacted);
        let is_later = timeline.span(compacted).latest.is_some_and(|latest| latest < time.timestamp());
        drop(backup);
        // The full snapshot before this one has deltas for what this one has compacted.
        if is_chain && !is_held && !is_later {
            let older = Source::open(order.backup, Some(base - 1), order.skip_hash_check);
            if let Some(older) = older.ok().filter(|older| Member::read(&older.files).backend.revision() < base) {
                *source = older;
                continue;
            }
        }
        let resolved = resolved.map_err(|why| Error::Refused(Refusal::for_lack_of(&why)))?;
        if is_chain {
            *source = Source::open(order.backup, Some(resolved.revision), order.skip_hash_check)?;
        }
        return Ok(resolved);
    }
}
