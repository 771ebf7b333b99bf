//! Whether a log still ends where it ended when etcd stopped. If not, its member may have forgotten a promise.

use etcdfsck_format::wal::LENGTH_WORD;

use super::{End, Member};
use crate::log::{EntryId, Event, Fault, JointLog};

/// No frame that holds a client's write is smaller. A hard state's is.
const SMALLEST_WRITE: usize = 48;
/// A write's frame exceeds the row that it leaves by at least this much.
const FRAME_OVER_ROW: usize = 32;
/// An entry's frame exceeds its data by at least this much.
const FRAME_OVER_DATA: usize = 24;

/// How far one of several members has come.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// The last entry that the member is known to have had, whether or not it can still be read.
    pub last: EntryId,
    /// It acknowledged no later entry, and its term and vote are the last that it stored.
    pub is_certain: bool,
}

impl Reach {
    /// `committed` holds whatever any log knows to be committed.
    pub fn of(member: &Member<'_>, committed: &JointLog<'_>) -> Self {
        let log = &member.log;
        let readable = log.last_index();
        let index = readable.max(log.state.commit);
        let own_term = log.term_at(readable).unwrap_or(0);
        let term = if index > readable { committed.term_at(index).unwrap_or(own_term) } else { own_term };

        let newest_entry = log.entries(0..=u64::MAX).next_back().and_then(|logged| log.place_of(logged.index));
        let newest_state = log.events().rfind(|(_, event)| matches!(event, Event::State(_))).map(|(place, _)| place);
        let is_ahead = member.backend.records.consistent_index > index;
        let end = member.log_end();
        let mut losses = log.losses();
        if let End::Torn { segment: torn_segment, offset: torn } = end {
            losses.retain(|(segment, offset, _)| (*segment, *offset) < (torn_segment, torn));
        }
        let is_state_current = newest_state.is_some()
            && (end != End::Lost || log.scans.last().is_some_and(|scan| scan.end > 0))
            && losses.last().is_none_or(|(segment, offset, _)| Some((*segment, *offset)) < newest_state);
        losses.retain(|(segment, offset, _)| Some((*segment, *offset)) > newest_entry);

        let has_been_further = is_ahead && end != End::IndexTooHigh;
        let is_certain = is_state_current && !has_been_further && hold_no_more(&losses, member, committed);
        Self { last: EntryId { term, index }, is_certain }
    }
}

/// Whether the damage after the last readable entry has room for the committed entries that are missing, and no other.
fn hold_no_more(losses: &[(usize, usize, &Fault)], member: &Member<'_>, committed: &JointLog<'_>) -> bool {
    let (readable, commit) = (member.log.last_index(), member.log.state.commit);
    let missing = commit.saturating_sub(readable);
    if losses.is_empty() {
        return missing == 0;
    }
    let sizes = losses.iter().map(|(_, offset, fault)| fault.resumes?.checked_sub(*offset));
    let Some(sizes) = sizes.collect::<Option<Vec<usize>>>() else { return false };
    let is_one_frame = |((.., fault), size): (&(usize, usize, &Fault), &usize)| {
        fault.claimed.checked_add(LENGTH_WORD as u64) == Some(*size as u64)
    };
    if losses.len() as u64 <= missing && losses.iter().zip(&sizes).all(is_one_frame) {
        return true;
    }
    let is_filled_by = |frames: usize| sizes.iter().sum::<usize>() < frames.saturating_add(SMALLEST_WRITE);
    let copies = committed.entries(readable.saturating_add(1)..=commit);
    is_filled_by(copies.map(|logged| (logged.entry().data.len() + FRAME_OVER_DATA).next_multiple_of(8)).sum())
        || missing > 0 && is_filled_by(frames_of_unlogged_rows(member))
}

/// The least room that the entries took whose rows are newer than every entry left.
fn frames_of_unlogged_rows(member: &Member<'_>) -> usize {
    let rows = member.backend.history.rows().get(member.replay().beyond).unwrap_or_default();
    let firsts = rows.iter().filter(|row| row.revision().sub == 0 && !row.is_tombstone());
    firsts.map(|row| (row.stored().len() + FRAME_OVER_ROW).next_multiple_of(8)).sum()
}
