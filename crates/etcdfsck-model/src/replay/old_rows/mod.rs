//! Checks the rows that are older than the start of an exact replay.
//!
//! Compaction has thinned them out, so their entries cannot be counted off. A row is confirmed if a put has its key and
//! value. It is wrong only if a put that cannot have failed contradicts it, or if the log is shown to reach back beyond
//! it and still has no such put. Any other row stays unverified.

mod matching;
mod reach;

use std::collections::BTreeMap;

use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::Put;
use foldhash::HashSet;
use rayon::prelude::*;

use self::matching::Matches;
use self::reach::Reach;
use super::align::could_put;
use super::logged_puts::{LoggedPut, LoggedPuts};
use super::weight::{Scales, TELLING_VALUE};
use super::{Discrepancy, StoredState};
use crate::Bitmap;
use crate::backend::History;
use crate::hashed::hash;
use crate::log::Log;

/// How many puts of its key, or of its value, a row is held against.
const CANDIDATES: usize = 256;

/// The entries up to `index`, and the rows up to `revision`.
struct Stretch<'a> {
    log: &'a Log<'a>,
    history: &'a History<'a>,
    index: u64,
    revision: i64,
    /// The position after the last of those rows.
    end: usize,
    /// Entries before this one lie behind a gap. They may confirm a row, but not contradict one.
    unbroken_from: u64,
    scales: Scales<'a>,
    puts: LoggedPuts<'a>,
}

/// Marks the rows up to `revision` that the entries up to `index` confirm, and returns what they contradict.
pub(super) fn verify_old_rows<'a>(
    log: &'a Log<'a>,
    stored: &StoredState<'a>,
    index: u64,
    revision: i64,
    verified: &mut Bitmap,
) -> Vec<Discrepancy<'a>> {
    // The first record behind damage has no checksum to continue.
    let unchecked = u64::from(log.faults().any(|(.., fault)| fault.mended.is_none() && fault.resumes.is_some()));
    let run = log.runs().into_iter().find(|run| run.contains(&index));
    let stretch = Stretch {
        log,
        history: stored.history,
        index,
        revision,
        end: stored.history.end_of(revision),
        unbroken_from: run.map_or(u64::MAX, |run| run.start().saturating_add(unchecked)),
        scales: Scales::new(log, stored),
        puts: LoggedPuts::new(log),
    };
    let mut matches = matching::find(&stretch, verified);
    matches.missing.retain(|_, logged| !stretch.has_later_row_like(&logged.put));

    let mut wrong = BTreeMap::new();
    stretch.find_contradicted(&matches, verified, &mut wrong);
    stretch.find_unlogged(&matches, verified, &mut wrong);
    stretch.find_renamed(&matches, verified, &mut wrong);

    let mut found = Vec::new();
    for (position, writer) in wrong {
        let Some(LoggedPut { index, put }) = writer else {
            found.push(Discrepancy::Unexplained { position });
            continue;
        };
        matches.missing.remove(put.key);
        let logged = Row { key: put.key, value: put.value, lease: put.lease, ..stored.history.row(position) };
        found.push(Discrepancy::Differs { index, position, logged });
    }
    for (key, logged) in matches.missing {
        found.push(Discrepancy::KeyMissing { index: logged.index, key });
    }
    found
}

/// The rows that are wrong, by position, each with the put that wrote it if that is known.
type WrongRows<'a> = BTreeMap<usize, Option<LoggedPut<'a>>>;

impl<'a> Stretch<'a> {
    /// Newest rows that are neither what a sure put wrote, nor what any later put asks for.
    fn find_contradicted(&self, matches: &Matches<'a>, verified: &Bitmap, wrong: &mut WrongRows<'a>) {
        for (&position, sure) in &matches.sure_puts {
            if verified.contains(position) || !self.is_comparable(position, matches) {
                continue;
            }
            let row = self.history.row(position);
            let is_put_later = self.puts.of_both(row.key, row.value).last().is_some_and(|it| it.index > self.index);
            if !is_put_later && !self.has_later_row_like(&sure.put) {
                let twin = self.twin(&row).filter(|twin| twin.put.key != row.key || twin.index >= sure.index);
                wrong.insert(position, twin.or(Some(*sure)));
            }
        }
    }

    /// Rows within the reach of the log that no put asks for.
    fn find_unlogged(&self, matches: &Matches<'a>, verified: &mut Bitmap, wrong: &mut WrongRows<'a>) {
        let reach = Reach::of(self, matches, verified);
        for position in reach.with_a_twin..self.end {
            if verified.contains(position) || !self.is_comparable(position, matches) || wrong.contains_key(&position) {
                continue;
            }
            // A damaged row holds up the matching of the older rows of its key.
            let row = self.history.row(position);
            if self.puts.of_both(row.key, row.value).iter().take(CANDIDATES).any(|it| could_put(&it.put, &row)) {
                verified.insert(position);
                continue;
            }
            let twin = self.twin(&row);
            if twin.is_some() || position >= reach.beyond_doubt {
                wrong.insert(position, twin);
            }
        }
    }

    /// A key that is proven to be missing may be there under a name with a flipped bit.
    fn find_renamed(&self, matches: &Matches<'a>, verified: &Bitmap, wrong: &mut WrongRows<'a>) {
        if matches.missing.is_empty() {
            return;
        }
        let mut rows_by_key: BTreeMap<&[u8], Vec<(usize, LoggedPut<'a>)>> = BTreeMap::new();
        let (history, end) = (self.history, self.end);
        let missing: HashSet<_> = matches.missing.keys().flat_map(|key| halves(key)).collect();
        let is_near =
            |position: &usize| halves(history.rows()[*position].key()).iter().any(|half| missing.contains(half));
        let open = history.par_positions(|position| position < end && !verified.contains(position));
        for position in open.filter(is_near).collect::<Vec<_>>() {
            let row = self.history.row(position);
            let twin = self.twin_by_name(&row).filter(|twin| matches.missing.contains_key(twin.put.key));
            if let Some(twin) = twin.filter(|_| !row.tombstone && row.value.len() >= TELLING_VALUE) {
                rows_by_key.entry(twin.put.key).or_default().push((position, twin));
            }
        }
        for rows in rows_by_key.into_values() {
            if let [(position, twin)] = rows[..] {
                wrong.insert(position, Some(twin));
            }
        }
    }

    /// The one put of which this row can be a decayed copy.
    fn twin(&self, row: &Row<'_>) -> Option<LoggedPut<'a>> {
        let puts = self.puts.of_key(row.key);
        let early_enough = puts[..puts.partition_point(|it| it.index <= self.last_possible_writer(row))].iter().rev();
        let has_its_shape = |it: &&LoggedPut<'a>| {
            it.index >= self.unbroken_from && (it.put.value.len(), it.put.lease) == (row.value.len(), row.lease)
        };
        let alike: Vec<_> = early_enough.take(CANDIDATES).filter(has_its_shape).collect();
        let flipped = alike.iter().copied().filter(|it| differ_by_one_bit(it.put.value, row.value));
        let otherwise_changed = alike.iter().copied().filter(|_| row.value.len() >= TELLING_VALUE);
        only(flipped).or_else(|| self.twin_by_name(row)).or_else(|| only(otherwise_changed))
    }

    fn twin_by_name(&self, row: &Row<'_>) -> Option<LoggedPut<'a>> {
        let indexes = self.unbroken_from..=self.last_possible_writer(row);
        let is_twin = |it: &&LoggedPut<'a>| {
            indexes.contains(&it.index) && it.put.lease == row.lease && differ_by_one_bit(it.put.key, row.key)
        };
        only(self.puts.of_value(row.value).iter().take(CANDIDATES).filter(is_twin))
    }

    /// Each later revision took an entry.
    fn last_possible_writer(&self, row: &Row<'_>) -> u64 {
        self.index.saturating_sub(self.revision.abs_diff(row.revision.main))
    }

    /// Whether the entry that wrote this row would hold its value.
    fn is_comparable(&self, position: usize, matches: &Matches<'_>) -> bool {
        let row = &self.history.rows()[position];
        !row.is_tombstone() && !row.is_bump() && !matches.copying.contains(row.key())
    }

    /// Where equal writes repeat, the stretch may end a little out of step, and a put's own row lie after it.
    fn has_later_row_like(&self, put: &Put<'_>) -> bool {
        let newest = self.history.newest_before(put.key, usize::MAX);
        let versions = std::iter::successors(newest, |position| self.history.previous(*position));
        versions
            .take_while(|position| *position >= self.end)
            .any(|position| could_put(put, &self.history.row(position)))
    }
}

/// Hashes of the bytes at even and at odd places. One flipped bit leaves one of the two as it was.
fn halves(key: &[u8]) -> [u64; 2] {
    [0, 1].map(|first| hash(&Vec::from_iter(key.iter().skip(first).step_by(2).copied())))
}

/// The first of these puts, unless another asks for something else.
fn only<'p, 'a: 'p>(mut puts: impl Iterator<Item = &'p LoggedPut<'a>>) -> Option<LoggedPut<'a>> {
    let first = *puts.next()?;
    puts.all(|other| (other.put.key, other.put.value) == (first.put.key, first.put.value)).then_some(first)
}
