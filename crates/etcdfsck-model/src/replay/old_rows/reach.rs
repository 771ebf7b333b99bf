//! Which old rows the log is shown to cover. Only those can be wrong for lacking an entry.

use super::Stretch;
use super::matching::Matches;
use crate::Bitmap;

/// So many witnesses have to be older than a row: few if a put differs from it only as decay would make it.
const WITNESSES_WITH_A_TWIN: usize = 3;
const WITNESSES_WITHOUT: usize = 24;

/// Two positions among the rows. An entry of the log wrote every row from there on.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub beyond_doubt: usize,
    /// Enough for a row that has a twin in the log.
    pub with_a_twin: usize,
}

impl Reach {
    pub fn of(stretch: &Stretch<'_>, matches: &Matches<'_>, verified: &Bitmap) -> Self {
        let proven = by_sure_puts(stretch, matches, verified);
        let is_open = |position: &usize| !verified.contains(*position) && stretch.is_comparable(*position, matches);
        // The search for witnesses is dear, and on a healthy member no open row follows a match.
        let oldest = matches.weighty.iter().map(|found| found.position).min().unwrap_or(proven);
        if !(oldest..proven).any(|position| is_open(&position)) {
            return Self { beyond_doubt: proven, with_a_twin: proven };
        }
        let witnesses = witnesses(stretch, matches);
        let after = |count: usize| {
            let Some(witness) = witnesses.len().checked_sub(count).map(|at| witnesses[at]) else { return proven };
            // If most rows after them lack an entry, it is the witnesses that are wrong.
            let is_believable = (witness..proven).filter(is_open).count() <= witnesses.len();
            if is_believable { witness.min(proven) } else { proven }
        };
        let beyond_doubt = after(WITNESSES_WITHOUT);
        Self { beyond_doubt, with_a_twin: after(WITNESSES_WITH_A_TWIN).min(beyond_doubt) }
    }
}

/// A put that cannot have failed wrote the newest row of its key, or a later entry did.
fn by_sure_puts(stretch: &Stretch<'_>, matches: &Matches<'_>, verified: &Bitmap) -> usize {
    let mut oldest = stretch.end;
    for (&newest, logged) in &matches.sure_puts {
        let is_confirmed = verified.contains(newest) && !stretch.history.rows()[newest].is_tombstone();
        if newest < oldest && is_confirmed && !stretch.has_later_row_like(&logged.put) {
            oldest = newest;
        }
    }
    oldest
}

/// Rows whose value only one request has, newest first. They stand in the order of their entries, and never more
/// revisions apart than entries.
fn witnesses(stretch: &Stretch<'_>, matches: &Matches<'_>) -> Vec<usize> {
    let mut witnesses = Vec::new();
    let (mut later_revision, mut later_writes) = (stretch.revision.saturating_add(1), -1);
    for found in &matches.weighty {
        let row = stretch.history.row(found.position);
        let distance = later_revision.saturating_sub(row.revision.main);
        if (1..=found.writes_after - later_writes).contains(&distance) && stretch.puts.is_unique(row.value) {
            witnesses.push(found.position);
            (later_revision, later_writes) = (row.revision.main, found.writes_after);
        }
    }
    witnesses
}
