//! The drawings, made of boxes placed by percentage so that they follow the width of the window.

use std::io::{self, Write};

use etcdfsck_check::LogSummary;
use etcdfsck_check::outline::{Cell, PageMap, Timeline};
use etcdfsck_check::words::{count, size, span};

use super::Text;
use crate::output::Output;

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", (100.0 * part as f64 / whole.max(1) as f64).min(100.0))
}

/// Pairs of a class and what it stands for.
pub fn legend(out: &mut Output, entries: &[(&str, &str)]) -> io::Result<()> {
    write!(out, r#"<p class="legend">"#)?;
    entries.iter().try_for_each(|(class, label)| write!(out, r#"<span><i class="{class}"></i>{label}</span>"#))?;
    writeln!(out, "</p>")
}

/// One lane for each index, since in a sound member most of them fall on the same spot.
pub fn timeline(out: &mut Output, timeline: &Timeline, log: &LogSummary, applied: Option<u64>) -> io::Result<()> {
    let first = log.first_index.unwrap_or(log.last_index);
    let start = applied.unwrap_or(u64::MAX).min(first.saturating_sub(1));
    let end =
        timeline.damage.iter().copied().chain(applied).chain([log.last_index, log.commit_index]).max().unwrap_or(0);
    let at = |index: u64| percent(index.saturating_sub(start), end.saturating_sub(start));
    let bar = |class: &str, after: u64, last: u64, title: &str| {
        let width = percent(last.saturating_sub(after), end.saturating_sub(start));
        format!(r#"<i class="{class}" style="left:{};width:{width}" title="{}"></i>"#, at(after), Text(title))
    };
    let tick = |class: &str, index: u64, title: &str| {
        format!(r#"<b class="{class}" style="left:{}" title="{}"></b>"#, at(index), Text(title))
    };
    let lane = |out: &mut Output, label: &str, marks: String, figure: String| {
        writeln!(
            out,
            r#"<div class="lane"><span>{label}</span><div class="track">{marks}</div><span>{figure}</span></div>"#
        )
    };
    // What lies beyond the log's end has no entries to stand on.
    let up_to = |label: &str, index: u64| {
        let beyond =
            (index > log.last_index).then(|| bar("damaged", log.last_index, index, "after the end of the WAL"));
        bar("light", start, index.min(log.last_index), &format!("{label} {index}")) + &beyond.unwrap_or_default()
    };

    writeln!(out, r#"<h2>The WAL</h2><figure class="timeline">"#)?;
    let runs = timeline.runs.iter().map(|run| {
        bar("solid", run.start().saturating_sub(1), *run.end(), &span("entry", "entries", run.start(), run.end()))
    });
    let cuts = timeline.segments.iter().skip(1).map(|(name, index)| tick("cut", index.saturating_sub(1), name));
    lane(out, "entries", runs.chain(cuts).collect(), format!("{first} to {}", log.last_index))?;
    let shown = timeline.snapshots.iter().filter(|index| **index >= start);
    let snapshots = shown.map(|index| tick("solid", *index, &format!("snapshot {index}"))).collect();
    lane(
        out,
        "snapshot",
        snapshots,
        if log.snapshot_index == 0 { "none".into() } else { log.snapshot_index.to_string() },
    )?;
    if let Some(applied) = applied {
        lane(out, "applied", up_to("applied", applied), applied.to_string())?;
    }
    lane(out, "commit", up_to("commit", log.commit_index), log.commit_index.to_string())?;
    let damage =
        timeline.damage.iter().map(|index| tick("damaged", *index, &format!("damage at entry {index}"))).collect();
    let figure = match timeline.damage[..] {
        [] => "none".into(),
        [index] => format!("at {index}"),
        _ => count(timeline.damage.len(), "place"),
    };
    lane(out, "damage", damage, figure)?;
    let segments = count(timeline.segments.len(), "WAL file");
    writeln!(
        out,
        "<figcaption>By entry number, at term {}. {segments}; a line marks where the next file begins.</figcaption></figure>",
        log.term
    )
}

pub fn page_map(out: &mut Output, map: &PageMap) -> io::Result<()> {
    write!(out, r#"<h2>The pages of the db</h2><figure><div class="pages">"#)?;
    let free_label = if map.is_partial { "free, or unreachable because of damage" } else { "free" };
    for (number, Cell { used, free, cut_off, damaged }) in (0_u64..).zip(&map.cells) {
        let first = number * map.pages_per_cell;
        let pages = span("page", "pages", first, first + used + free + cut_off - 1);
        let (class, state) = match (used, free) {
            _ if *damaged > 0 => ("damaged", format!("{damaged} damaged")),
            _ if *cut_off > 0 => ("absent", "beyond the end of the file".into()),
            (_, 0) => ("solid", "in use".into()),
            (0, _) => ("blank", "free".into()),
            _ => ("light", format!("{used} in use, {free} free")),
        };
        write!(out, r#"<i class="{class}" title="{pages}: {state}"></i>"#)?;
    }
    writeln!(out, "</div>")?;
    let any = |test: fn(&Cell) -> bool| map.cells.iter().any(test);
    let entries = [
        (true, ("solid", "in use")),
        (map.pages_per_cell > 1, ("light", "partly in use")),
        (true, ("blank", free_label)),
        (any(|cell| cell.damaged > 0), ("damaged", "damaged")),
        (any(|cell| cell.cut_off > 0), ("absent", "beyond the end of the file")),
    ];
    legend(out, &entries.into_iter().filter_map(|(applies, entry)| applies.then_some(entry)).collect::<Vec<_>>())?;
    let (pages, used) = (count(map.pages, "page"), map.cells.iter().map(|cell| cell.used).sum::<u64>());
    let (page_size, per_cell) = (size(map.page_size as u64), count(map.pages_per_cell, "page"));
    writeln!(
        out,
        "<figcaption>{pages} of {page_size} in file order, {used} in use. A square is {per_cell}.</figcaption></figure>"
    )
}

/// A row of a ranking: two amounts of bytes, stacked, as a share of `whole`.
pub fn share(out: &mut Output, name: &str, [solid, light]: [u64; 2], whole: u64, remark: &str) -> io::Result<()> {
    let (first, second) = (percent(solid, whole), percent(light, whole));
    write!(out, r#"<div class="lane share"><span>{}</span><div class="track">"#, Text(name))?;
    if solid > 0 {
        write!(out, r#"<i class="solid" style="width:{first}" title="{}"></i>"#, size(solid))?;
    }
    if light > 0 {
        write!(out, r#"<i class="light" style="left:{first};width:{second}" title="{}"></i>"#, size(light))?;
    }
    writeln!(out, "</div><span>{} <small>{}</small></span></div>", size(solid.saturating_add(light)), Text(remark))
}
