//! Missed runs of a backup job, found without knowing its schedule or its retention.

use std::collections::BTreeMap;

use super::report::{Backup, BackupKind};
use crate::Finding;
use crate::catalogue::store::GAP;
use crate::words::duration;

/// How many intervals on each side say what is usual there.
const NEIGHBOURS: usize = 3;
const SHORTEST_SCHEDULE: i64 = 30;

pub(super) fn check(backups: &mut [Backup]) {
    let mut jobs: BTreeMap<String, Vec<&mut Backup>> = BTreeMap::new();
    // An idle cluster gets no deltas. A backup that came out damaged is still a run.
    let is_delta =
        |backup: &Backup| backup.name.gardener.map_or(backup.kind == BackupKind::Delta, |name| name.is_delta);
    for backup in backups.iter_mut().filter(|backup| !is_delta(backup)) {
        jobs.entry(backup.name.job.clone()).or_default().push(backup);
    }
    for mut runs in jobs.into_values() {
        runs.dedup_by_key(|backup| backup.time);
        let intervals: Vec<i64> =
            runs.windows(2).map(|pair| pair[0].time.duration_until(pair[1].time).as_secs()).collect();
        for (at, usual) in gaps(&intervals) {
            let (found, usual) = (duration(intervals[at]), duration(usual));
            let message =
                format!("No backup was taken in the {found} before this one; usually there is one every {usual}");
            runs[at + 1].findings.push(Finding::new(&GAP, message));
        }
    }
}

/// The intervals that are gaps, each with the usual length around it.
///
/// Retention makes older intervals longer, so a gap must stand out from both sides, and the oldest is never one.
fn gaps(intervals: &[i64]) -> Vec<(usize, i64)> {
    let is_steady =
        |pair: &&[i64]| pair[0] >= SHORTEST_SCHEDULE && pair[0].abs_diff(pair[1]) <= pair[0].unsigned_abs() / 10;
    // Backups taken on demand follow no schedule.
    if intervals.windows(2).filter(is_steady).count() * 3 < intervals.len() {
        return Vec::new();
    }
    let usual_around = |at: usize| {
        let (before, after) = (intervals[..at].iter().rev(), intervals[at + 1..].iter());
        median(before.take(NEIGHBOURS)).max(median(after.take(NEIGHBOURS)))
    };
    let candidates = (1..intervals.len()).map(|at| (at, usual_around(at)));
    candidates.filter(|(at, usual)| *usual >= SHORTEST_SCHEDULE && intervals[*at] * 4 > usual * 7).collect()
}

fn median<'a>(values: impl Iterator<Item = &'a i64>) -> i64 {
    let mut values: Vec<i64> = values.copied().collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::gaps;

    const HOUR: i64 = 3600;

    #[test]
    fn one_missed_run_is_a_gap() {
        assert_eq!(gaps(&[HOUR, HOUR + 5, HOUR - 5, 2 * HOUR, HOUR, HOUR]), [(3, HOUR)]);
        assert_eq!(gaps(&[HOUR, HOUR, HOUR, 9 * HOUR]), [(3, HOUR)]);
    }

    #[test]
    fn thinning_and_extra_runs_are_not() {
        let thinned = [[24 * HOUR; 5].as_slice(), &[7 * HOUR], &[HOUR; 6], &[1800], &[900; 4]].concat();
        assert_eq!(gaps(&thinned), []);
        assert_eq!(gaps(&[HOUR, HOUR, HOUR, 600, 3000, HOUR, HOUR, HOUR]), []);
        assert_eq!(gaps(&[500, 90_000, 4000, 700_000, 60]), []);
    }
}
