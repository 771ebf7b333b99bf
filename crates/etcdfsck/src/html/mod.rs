//! Reports as one page that needs no script and loads nothing. It names paths and keys, and never a value.

pub mod audit;
pub mod charts;
pub mod check;
pub mod space;

use std::fmt;
use std::io::{self, Write};

use anstyle::AnsiColor;
use etcdfsck_check::words::defuse;
use etcdfsck_check::{Finding, Findings};

use crate::output::Output;

/// Text that may come from the input. Nothing of that kind reaches the page but through this.
pub struct Text<T>(pub T);

impl<T: fmt::Display> fmt::Display for Text<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        defuse(&self.0.to_string()).chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\'' => write!(formatter, "&#{};", u32::from(character)),
            _ => fmt::Write::write_char(formatter, character),
        })
    }
}

pub fn page(
    out: &mut Output,
    command: &str,
    subject: &str,
    body: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<()> {
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>etcdfsck {command}: {}</title>
<style>
{}</style>
</head>
<body>
<header>etcdfsck {command}</header>"#,
        Text(subject),
        include_str!("style.css"),
    )?;
    body(out)?;
    let (version, now) = (env!("CARGO_PKG_VERSION"), jiff::Timestamp::now().strftime("%F %T UTC"));
    writeln!(
        out,
        "<footer>etcdfsck {version}, {now}. Nothing was modified. This page names paths and keys, and shows no stored value.</footer>"
    )?;
    writeln!(out, "</body>\n</html>")
}

/// The heading of a target, in the colour that the text report gives its verdict.
pub fn verdict(
    out: &mut Output,
    colour: AnsiColor,
    subject: &str,
    verdict: &str,
    remark: Option<String>,
) -> io::Result<()> {
    let class = match colour {
        AnsiColor::Red => "error",
        AnsiColor::Yellow => "warning",
        AnsiColor::Green => "good",
        _ => "note",
    };
    write!(out, r#"<div class="verdict {class}"><code>{}</code><h1>{}</h1>"#, Text(subject), Text(verdict))?;
    remark.iter().try_for_each(|remark| write!(out, "<p>{}</p>", Text(remark)))?;
    writeln!(out, "</div>")
}

/// Labelled figures; those without a value are left out.
pub fn facts<const N: usize>(out: &mut Output, facts: [(&str, Option<String>); N]) -> io::Result<()> {
    write!(out, r#"<dl class="facts">"#)?;
    for (label, value) in facts.iter().filter_map(|(label, value)| Some((label, value.as_ref()?))) {
        write!(out, "<div><dt>{label}</dt><dd>{}</dd></div>", Text(value))?;
    }
    writeln!(out, "</dl>")
}

/// Findings of one kind share a box, so that their advice stands once.
pub fn findings(out: &mut Output, findings: &Findings) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "<h2>Findings</h2>")?;
    }
    for (position, first) in findings.iter().enumerate() {
        let is_like = |other: &&Finding| other.code == first.code && other.severity == first.severity;
        if findings.iter().take(position).any(|other| is_like(&other)) {
            continue;
        }
        let (severity, code) = (first.severity.name(), first.code);
        write!(
            out,
            r#"<section class="finding {severity}"><h3><b>{severity}</b> {} <code>{}</code></h3>"#,
            Text(code.title),
            code.name
        )?;
        for finding in findings.iter().filter(is_like) {
            write!(out, "<p>{}.", Text(&finding.message))?;
            finding.details.iter().try_for_each(|detail| write!(out, " {}", Text(detail)))?;
            if let Some(file) = &finding.file {
                let offset = finding.offset.map(|offset| format!(" at byte {offset}")).unwrap_or_default();
                write!(out, "<small><code>{}</code>{offset}</small>", Text(file.display()))?;
            }
            write!(out, "</p>")?;
            if finding.repeats > 0 {
                write!(out, "<p>And {} more of this kind.</p>", finding.repeats)?;
            }
        }
        write!(out, "<p><strong>Next:</strong> {}</p>", prose(&first.next_step))?;
        writeln!(
            out,
            "<details><summary>What this means</summary><p>{}</p></details></section>",
            prose(code.explanation)
        )?;
    }
    Ok(())
}

/// The catalogue puts commands between backticks.
fn prose(text: &str) -> String {
    let part = |(position, part): (usize, &str)| {
        if position % 2 == 1 { format!("<code>{}</code>", Text(part)) } else { Text(part).to_string() }
    };
    text.split('`').enumerate().map(part).collect()
}
