//! The revisions that hide nothing, and the holes between them.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::Revision;
use rayon::prelude::*;

use crate::backend::{History, StoredRow, merge_holes};

#[derive(Clone, Default)]
pub(super) struct Coverage {
    /// Sorted and apart, once finished.
    stretches: Vec<RangeInclusive<Revision>>,
}

impl Coverage {
    pub fn add(&mut self, stretch: RangeInclusive<Revision>) {
        match self.stretches.last_mut() {
            Some(last) if last.contains(stretch.start()) => *last = *last.start()..=*last.end().max(stretch.end()),
            _ => self.stretches.push(stretch),
        }
    }

    /// Joins the stretches. One that ends in a put of the Kubernetes API server ends its revision too, as that puts
    /// one key at a time.
    pub fn finish(&mut self, history: &History<'_>) {
        let rows = history.rows();
        let has_batches = rows.iter().any(|row| row.revision().sub > 0 && !row.is_tombstone());
        let prefixes = history.kubernetes_prefixes();
        let is_object = |row: &StoredRow<'_>| !row.is_tombstone() && prefixes.cover(row.key());
        self.stretches.par_iter_mut().with_min_len(1024).for_each(|stretch| {
            let end = *stretch.end();
            let is_put = || history.position_of(end).is_some_and(|position| is_object(&rows[position]));
            if !has_batches && end.sub == 0 && is_put() {
                *stretch = *stretch.start()..=end_of(end.main);
            }
        });
        self.add_revisions(0..=1);
    }

    /// Adds whole revisions, such as those that the log has written.
    pub fn add_revisions(&mut self, revisions: RangeInclusive<i64>) {
        if !revisions.is_empty() {
            self.stretches.push(Revision { main: *revisions.start(), sub: 0 }..=end_of(*revisions.end()));
        }
        self.stretches = merge_holes(std::mem::take(&mut self.stretches));
        self.stretches.dedup_by(|next, last| {
            let touches = next.start().before() == *last.end();
            if touches {
                *last = *last.start()..=*next.end();
            }
            touches
        });
        self.stretches.shrink_to_fit();
    }

    pub fn has(&self, revisions: RangeInclusive<i64>) -> bool {
        let (first, last) = (Revision { main: *revisions.start(), sub: 0 }, end_of(*revisions.end()));
        let stretch = self.stretches.get(self.stretches.partition_point(|stretch| *stretch.end() < first));
        revisions.is_empty() || stretch.is_some_and(|stretch| *stretch.start() <= first && last <= *stretch.end())
    }

    /// The revisions up to `last` that may have rows which are not known, in order and apart.
    pub fn holes(&self, last: i64) -> Vec<RangeInclusive<i64>> {
        let mut holes: Vec<RangeInclusive<i64>> = Vec::new();
        for (at, stretch) in self.stretches.iter().enumerate() {
            let end = *stretch.end();
            let first = if end.sub == i64::MAX { end.main.saturating_add(1) } else { end.main };
            let until = self.stretches.get(at + 1).map_or(last, |next| next.start().before().main.min(last));
            match holes.last_mut() {
                _ if first > until => {}
                Some(hole) if hole.end().saturating_add(1) >= first => *hole = *hole.start()..=until,
                _ => holes.push(first..=until),
            }
        }
        holes
    }
}

fn end_of(main: i64) -> Revision {
    Revision { main, sub: i64::MAX }
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::mvcc::Row;

    use super::*;
    use crate::backend::Arena;

    #[test]
    fn a_revision_is_a_hole_unless_all_of_it_is_covered() {
        let at = |main, sub| Revision { main, sub };
        let mut coverage = Coverage::default();
        for stretch in [at(5, 0)..=at(7, 2), at(7, 3)..=at(9, 1), at(12, 1)..=at(14, 4)] {
            coverage.add(stretch);
        }
        coverage.finish(&History::default());
        assert_eq!(coverage.holes(20), [2..=4, 9..=12, 14..=20]);
        assert!(coverage.has(5..=8) && !coverage.has(5..=9));

        coverage.add_revisions(9..=17);
        assert_eq!(coverage.holes(20), [2..=4, 18..=20]);
    }

    #[test]
    fn only_a_kubernetes_object_is_taken_to_end_its_revision() {
        let (arena, revision) = (Arena::default(), Revision { main: 2, sub: 0 });
        for (key, holes) in [("/registry/pods/a/b", vec![]), ("first of a batch", vec![2..=2])] {
            let row = Row {
                revision,
                key: key.as_bytes(),
                create_revision: 2,
                mod_revision: 2,
                version: 1,
                ..Row::default()
            };
            let mut coverage = Coverage::default();
            coverage.add(revision..=revision);
            coverage.finish(&History::new(vec![arena.store(&row).unwrap()]));
            assert_eq!(coverage.holes(2), holes);
        }
    }
}
