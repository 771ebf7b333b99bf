//! The shape of a log and of a backend, small enough to draw whatever their size.

use std::ops::RangeInclusive;

use etcdfsck_model::Member;
use etcdfsck_model::log::{Event, Log};

use crate::{Finding, Severity};

/// A page map has at most this many cells.
const CELLS: u64 = 1536;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The stretches of readable entries.
    pub runs: Vec<RangeInclusive<u64>>,
    /// Each segment's name and first entry.
    pub segments: Vec<(String, u64)>,
    pub snapshots: Vec<u64>,
    /// For each damaged record, the index that was due next.
    pub damage: Vec<u64>,
}

impl Timeline {
    pub fn of(log: &Log<'_>) -> Self {
        let snapshots = log.valid_marks().map(|mark| mark.index).filter(|index| *index > 0).collect();
        let mut timeline = Self { runs: log.runs(), snapshots, ..Self::default() };
        for scan in &log.scans {
            let mut next = scan.segment.name.first_index.max(1);
            timeline.segments.push((scan.segment.blob.name().to_owned(), next));
            for (_, event) in &scan.events {
                match event {
                    Event::Entries(span) => next = span.last.saturating_add(1),
                    Event::Fault(_) => timeline.damage.push(next),
                    _ => {}
                }
            }
        }
        timeline.damage.dedup();
        timeline
    }
}

/// The backend's pages in file order, several to a cell if there are many.
#[derive(Clone, Debug)]
pub struct PageMap {
    pub page_size: usize,
    pub pages: u64,
    pub pages_per_cell: u64,
    pub cells: Vec<Cell>,
    /// Damage may have cut pages off from the tree, which then look free.
    pub is_partial: bool,
}

/// Counts of pages. A damaged one is counted as in use or free too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub used: u64,
    pub free: u64,
    /// The file ends before them.
    pub cut_off: u64,
    pub damaged: u64,
}

impl PageMap {
    /// Errors among `findings` that lie in the backend's file are marked too. `None` without any page.
    pub fn of(member: &Member<'_>, findings: &[Finding]) -> Option<Self> {
        let backend = &member.backend;
        let file = member.files.relative(member.backend_file?.path());
        let page_size = backend.geometry().page_size;
        let in_file = (backend.file.len() / page_size) as u64;
        let pages = backend.meta.map_or(in_file, |meta| meta.high_water);
        let pages_per_cell = pages.div_ceil(CELLS).max(1);
        let cell = |first: u64| {
            let end = first.saturating_add(pages_per_cell).min(pages);
            let present = first.min(in_file)..end.min(in_file);
            let used = present.clone().filter(|page| *page < 2 || backend.used.contains(*page as usize)).count() as u64;
            let present = present.end - present.start;
            Cell { used, free: present - used, cut_off: end - first - present, damaged: 0 }
        };
        let mut cells: Vec<_> =
            (0..pages.div_ceil(pages_per_cell)).map(|number| cell(number * pages_per_cell)).collect();

        let errors = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error && finding.file.as_ref() == Some(&file));
        let mut damaged: Vec<u64> = errors.filter_map(|finding| Some(finding.offset? / page_size as u64)).collect();
        damaged.extend(backend.page_faults.iter().map(|fault| fault.page));
        damaged.extend(backend.bad_rows.iter().map(|row| row.page));
        damaged.extend((0..).zip(backend.metas.0).filter(|(_, meta)| meta.is_err()).map(|(page, _)| page));
        damaged.sort_unstable();
        damaged.dedup();
        for page in damaged.into_iter().filter(|page| *page < pages.min(in_file)) {
            cells.get_mut((page / pages_per_cell) as usize).into_iter().for_each(|cell| cell.damaged += 1);
        }
        (pages > 0).then_some(Self { page_size, pages, pages_per_cell, cells, is_partial: !backend.is_whole() })
    }
}
