//! The page of `space`.

use std::io::{self, Write};

use anstyle::AnsiColor;
use etcdfsck_check::space::{KeyUsage, Ranking};
use etcdfsck_check::words::{count, quote, size};

use crate::commands::space::Report;
use crate::html::{charts, facts, page, verdict};
use crate::output::Output;

pub fn write(out: &mut Output, report: &Report) -> io::Result<()> {
    let space = &report.space;
    let (backend, quota) = (space.backend_size, report.quota);
    let colour = if backend > quota {
        AnsiColor::Red
    } else if report.missing.is_empty() {
        AnsiColor::Cyan
    } else {
        AnsiColor::Yellow
    };
    let summary = format!("{} in all; the db is {}", size(report.total), report.share_of_quota());
    let mut remarks: Vec<String> = report.quota_remarks().into_iter().map(String::from).collect();
    if !report.missing.is_empty() {
        remarks.push("Part of the db is damaged. That part is counted as free pages here.".into());
    }
    page(out, "space", &report.path, |out| {
        if report.nospace {
            remarks.insert(0, format!("{summary}."));
            verdict(out, AnsiColor::Red, &report.path, Report::ALARM, Some(remarks.join(" ")))?;
        } else {
            verdict(out, colour, &report.path, &summary, (!remarks.is_empty()).then(|| remarks.join(" ")))?;
        }
        facts(
            out,
            [
                ("db size", Some(size(backend))),
                ("Quota", Some(size(quota))),
                ("Keys", Some(space.keys.keys.to_string())),
                ("Stored versions", Some(space.keys.rows.to_string())),
                ("shrink would free", report.shrink.map(|figures| size(figures.freed))),
                ("prune --delete would free", report.prune_frees.map(size)),
            ],
        )?;
        writeln!(out, "<h2>By part</h2><figure>")?;
        for (name, bytes) in space.parts.named().into_iter().filter(|(_, bytes)| *bytes > 0) {
            charts::share(out, name, [bytes, 0], report.total, "")?;
        }
        writeln!(out, "</figure>")?;
        groups(out, "By prefix", &space.prefixes, "(no prefix)")?;
        groups(out, "By Kubernetes kind", &space.kinds, "")?;
        groups(out, "By namespace", &space.namespaces, "(cluster-wide)")?;
        keys(out, "Largest keys", &space.largest)?;
        keys(out, "Most rewritten keys", &space.most_rewritten)?;
        report.page_map.iter().try_for_each(|map| charts::page_map(out, map))
    })
}

fn groups(out: &mut Output, title: &str, ranking: &Ranking, unnamed: &str) -> io::Result<()> {
    let top = ranking
        .top
        .iter()
        .map(|group| (if group.name.is_empty() { unnamed } else { &group.name }.to_owned(), group.usage));
    let rest =
        (ranking.other_groups > 0).then(|| (format!("({})", count(ranking.other_groups, "other")), ranking.others));
    let rows = top.chain(rest).map(|(name, usage)| (name, [usage.live, usage.history], count(usage.keys, "key")));
    chart(out, title, &rows.collect::<Vec<_>>())
}

fn keys(out: &mut Output, title: &str, keys: &[KeyUsage]) -> io::Result<()> {
    let row = |KeyUsage { key, usage, .. }: &KeyUsage| {
        (quote(&key.0), [usage.live, usage.history], count(usage.rows, "version"))
    };
    chart(out, title, &keys.iter().map(row).collect::<Vec<_>>())
}

fn chart(out: &mut Output, title: &str, rows: &[(String, [u64; 2], String)]) -> io::Result<()> {
    let Some(largest) = rows.iter().map(|(_, [live, history], _)| live + history).max() else { return Ok(()) };
    writeln!(out, "<h2>{title}</h2><figure>")?;
    rows.iter().try_for_each(|(name, bytes, remark)| charts::share(out, name, *bytes, largest, remark))?;
    charts::legend(out, &[("solid", "live"), ("light", "history")])?;
    writeln!(out, "</figure>")
}
